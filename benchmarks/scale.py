"""How the driver copes with many trials, and with many workers. It runs in this process.

    python benchmarks/scale.py trials [2000]    memory and pace from first to last, and `status`
    python benchmarks/scale.py workers [256]    the driver's load, at one epoch a second from each

Trials are real but tiny. Each of the many workers is a process, and needs about 60 MB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from pipeline.search import Progress, run_study
from pipeline.study import read_study

STUDY = """
name: scale
data: rolls.json
settings:
  hidden_size: 4
  epochs: 9
  patience: null
  learning_rate: {log_uniform: [1e-3, 1e-1]}
  clip_threshold: {log_uniform: [0.1, 10]}
compare: {tiny: {cell: tanh}}
confirm: {seeds: 0}
per_trial: {gpus: 0}
"""
# Each epoch ends on the next whole second of its trial, so that a few cores can play many workers.
PACED = """
import time
import torch
from lightning_modules.cells import Cell
from lightning_modules.model import SequenceModel

class Paced(Cell):
    def __init__(self, size):
        super().__init__(size)
        self.recurrent = self.matrix()

    def step(self, x, h):
        return torch.tanh(x.candidate + h @ self.recurrent)

def paced_score(model, *arguments, score=SequenceModel.score):
    time.sleep((vars(model).setdefault("phase", time.time()) - time.time()) % 1)
    return score(model, *arguments)

SequenceModel.score = paced_score
"""


def many_trials(folder: Path, count: int) -> None:
    samples = []  # trials done, seconds, bytes

    def sample(progress: Progress) -> None:
        if progress.running:
            samples.append((progress.done, time.perf_counter(), psutil.Process().memory_info().rss))

    study = read_study(folder / "study.yaml", [f"search.trials={count}"])
    run_study(study, folder / "scale", on_progress=sample)
    done, seconds, memory = np.array(samples).T
    marks = np.linspace(count / 20, count, 6)
    pace = np.diff(np.interp(marks, done, seconds)) / np.diff(marks)
    grown = np.ptp(np.interp(marks[[0, -1]], done, memory)) / np.ptp(marks)
    print(f"{count:,} trials in one TPE search with ASHA: {seconds[-1] - seconds[0]:.0f} s")
    print("Milliseconds a trial, fifth by fifth:", *(f"{1000 * each:.1f}" for each in pace))
    print(f"The driver's memory grew by {grown / 1000:.0f} kB a trial")

    start = time.perf_counter()
    command = [Path(sys.executable).with_name("rnnstudy"), "status", folder / "scale", "--json"]
    trials = json.loads(subprocess.check_output(command))["trials"]
    outcomes = dict(Counter(trial["status"] for trial in trials))
    print(f"status --json took {time.perf_counter() - start:.2f} s: {outcomes}")


def many_workers(folder: Path, count: int, seconds: float = 20) -> None:
    from pipeline.search.dispatch import Dispatcher

    (folder / "paced.py").write_text(PACED)
    os.environ["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": count})
    sets = [f"search.trials={count}", "search.pruner=none", "settings.epochs=100000"]
    study = read_study(folder / "study.yaml", [*sets, f"compare.tiny.cell={folder}/paced.py:Paced"])
    receive, training, tally, began = Dispatcher.receive, set(), Counter(), []

    def counted(dispatcher: Dispatcher, key: str, report) -> None:
        receive(dispatcher, key, report)
        if began:
            tally.update(reports=1, epochs=len(report.epochs))
        elif report.epochs and key not in training:
            training.add(key)
            if len(training) == count:
                began.extend([time.perf_counter(), time.process_time()])

    def measure() -> None:
        wall, busy = time.perf_counter() - began[0], time.process_time() - began[1]
        print(f"{count} workers: {tally['epochs'] / wall:.0f} epochs a second,", end=" ")
        print(
            f"in {tally['reports'] / wall:.0f} reports, on {busy / wall:.0%} of the driver's core"
        )
        print(f"So its limit is about {tally['reports'] / busy:.0f} reports a second")

    def tick(dispatcher: Dispatcher, tick=Dispatcher.tick) -> None:
        tick(dispatcher)
        if began and time.perf_counter() - began[0] > seconds:
            measure()
            raise KeyboardInterrupt

    with mock.patch.multiple(Dispatcher, receive=counted, tick=tick), suppress(KeyboardInterrupt):
        run_study(study, folder / "scale", on_note=print)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["trials", "workers"])
    parser.add_argument("count", type=int, nargs="?")
    options = parser.parse_args()
    os.environ.pop("RAY_ADDRESS", None)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        notes = np.random.default_rng(0).integers(60, 66, (3, 8, 6, 2)).tolist()
        rolls = dict(zip(("train", "valid", "test"), notes, strict=True))
        (folder / "rolls.json").write_text(json.dumps(rolls))
        (folder / "study.yaml").write_text(STUDY)
        if options.what == "trials":
            many_trials(folder, options.count or 2000)
        else:
            many_workers(folder, options.count or 256)


if __name__ == "__main__":
    main()
