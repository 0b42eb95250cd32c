"""Kills `rnnstudy run` at random moments, and compares how it ends with an undisturbed run.

python benchmarks/kills.py [--kills 20] [--seed 0]
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import psutil

from pipeline.record import Record

COMMAND = str(Path(sys.executable).with_name("rnnstudy"))
MARK = "KILLS_MARK"  # inherited by every process that a command starts

STUDY = """
name: kills
data: bach_chorales
settings:
  hidden_size: 96
  epochs: 100
  patience: null
  weight_noise: {choice: [0, 0.05]}
  learning_rate: {log_uniform: [1e-3, 1e-2]}
compare: {gru: {cell: gru}, lstm: {cell: lstm}}
search: {trials: 6, sampler: random, pruner: none}
confirm: {seeds: 2}
"""


def strays(mark: str, seconds: float = 15) -> list[str]:
    """The commands of the processes with this mark that are still alive after a while."""
    deadline = time.monotonic() + seconds
    while (found := marked(mark)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [" ".join(process.cmdline())[:200] for process in found]


def marked(mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(MARK) == mark:
                found.append(process)
    return found


def results(record: Record) -> list[tuple]:
    """Each trial's identity, settings and outcome, with its whole curve."""
    return sorted(
        (t.id, t.seed, t.status, t.superseded, t.valid_nll, t.test_nll, repr(t.config), curve)
        for t in record.trials.values()
        if (curve := [(e.epoch, e.train_nll, e.valid_nll) for e in record.curve(t)]) is not None
    )


def mlflow_faults(record: Record, uri: str) -> list[str]:
    """How MLflow departs from one ended run for each trial and search, with each step once."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(record.name).experiment_id])
    found = Counter(run.data.tags.get("trial_id") or run.data.tags["search_id"] for run in runs)
    keys = {*found, *record.trials, *record.searches}
    faults = [f"{key} has {found[key]} runs" for key in keys if found[key] != 1]
    for run in runs:
        if run.info.status != "FINISHED":
            faults.append(f"{run.info.run_name} is {run.info.status}")
        if trial := record.trials.get(run.data.tags.get("trial_id")):
            history = client.get_metric_history(run.info.run_id, "valid_nll")
            logged = sorted((point.step, point.value) for point in history)
            if logged != [(epoch.epoch, epoch.valid_nll) for epoch in record.curve(trial)]:
                faults.append(f"{trial.id} has steps {[step for step, _ in logged]}")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, mark = random.Random(options.seed), uuid.uuid4().hex
    environment = os.environ | {MARK: mark, "RNNSTUDY_CHECKPOINT_SECONDS": "0.3"}
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
        environment.pop(name, None)

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "kills.yaml").write_text(STUDY)

        def start(workspace: str) -> subprocess.Popen:
            command = [COMMAND, "run", "kills.yaml", "--workspace", workspace]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            return subprocess.Popen(command, cwd=folder, env=environment, **quiet)

        began = time.time()
        faults = ["the undisturbed run failed"] if start("calm").wait() else []
        calm = Record(folder / "calm/kills")
        # Kills fall in the start-up too, and leave each run a fair share of the training.
        training = max(trial.ended for trial in calm.trials.values()) - began
        start_up = min(calm.curve(trial)[0].timestamp for trial in calm.trials.values()) - began
        for kill in range(1, options.kills + 1):
            process = start("rough")
            delay = start_up + chance.uniform(0, 1.5 * (training - start_up) / options.kills)
            delay = chance.uniform(0, start_up) if kill % 4 == 1 else delay
            number = chance.choice([signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT])
            time.sleep(delay)
            process.send_signal(number)
            if process.wait() == 0:
                faults.append(f"the study had ended before kill {kill}")
            faults += [f"after kill {kill}, still alive: {command}" for command in strays(mark)]
            rough = folder / "rough/kills"
            trials = Record(rough).trials.values() if (rough / "record.json").exists() else []
            counts = dict(Counter(trial.status for trial in trials))
            print(f"{kill:2}: {number.name} after {delay:.2f} s: {counts}", flush=True)
        if start("rough").wait():
            faults.append("the last run failed")

        record = Record(folder / "rough/kills")
        faults += [f"still alive: {command}" for command in strays(mark)]
        faults += mlflow_faults(record, f"sqlite:///{folder}/rough/mlflow.db")
        if record.state != "complete" or results(record) != results(calm):
            faults.append("the results differ from the undisturbed run's")
    passed = f"All {len(record.trials)} trials equal the undisturbed run's, each once in MLflow."
    print("\n".join(faults) or passed)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
