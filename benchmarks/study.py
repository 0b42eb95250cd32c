"""Times the whole `rnnstudy run` command beside the usual assembly, on every core of the machine.

    RNNSTUDY_DATA=FOLDER python benchmarks/study.py [jsb_chorales] [nottingham]

Both train a tanh net of 100 units, a GRU of 46 and an LSTM of 36, in equal numbers, with no
pruning, and log to MLflow's SQLite store. rnnstudy's time includes its report; its cache is warm.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from loopback import loopback_environment

from lightning_modules.cache import cache_folder
from pipeline.record import Record

SETS = {"jsb_chorales": ("JSB_Chorales.mat", 24, 30), "nottingham": ("Nottingham.mat", 12, 10)}
STUDY = """
name: timed
data: {data}
settings:
  epochs: {epochs}
  patience: null
  batch_size: 8
  optimizer: adam
  learning_rate: {{log_uniform: [1e-3, 1e-2]}}
  clip: norm
  clip_threshold: 1
compare:
  tanh: {{cell: tanh, hidden_size: 100}}
  gru: {{cell: {{name: gru, reset: after}}, hidden_size: 46}}
  lstm: {{cell: lstm, hidden_size: 36}}
search: {{trials: {trials}, pruner: none}}
confirm: {{seeds: 0}}
per_trial: {{gpus: 0}}
"""


def timed(command: list, folder: Path) -> float:
    folder.mkdir(exist_ok=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "MLFLOW_"))}
    environment |= loopback_environment(folder) | {"RNNSTUDY_CACHE": str(cache_folder(""))}
    start = time.perf_counter()
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if ran.returncode:
        sys.exit(ran.stdout + ran.stderr)
    return time.perf_counter() - start


def ours(folder: Path, data: str, trials: int, epochs: int) -> tuple[float, dict]:
    folder.mkdir()
    (folder / "timed.yaml").write_text(STUDY.format(data=data, trials=trials // 3, epochs=epochs))
    seconds = timed([Path(sys.executable).with_name("rnnstudy"), "run", "timed.yaml"], folder)
    done = Record(folder / "runs/timed").trials.values()
    best = min(trial.score for trial in done)
    return seconds, {"epochs": sum(trial.epochs for trial in done), "valid_nll": best}


def usual(folder: Path, data: str, trials: int, epochs: int) -> tuple[float, dict]:
    script = Path(__file__).with_name("usual_assembly.py").absolute()
    rolls = Path(os.environ["RNNSTUDY_DATA"]).absolute() / SETS[data][0]
    seconds = timed([sys.executable, script, rolls, folder, str(trials), str(epochs)], folder)
    return seconds, json.loads((folder / "summary.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS), help=" or ".join(SETS))
    parser.add_argument("--trials", type=int, help="in all; a multiple of 3")
    parser.add_argument("--epochs", type=int)
    options = parser.parse_args()
    if "RNNSTUDY_DATA" not in os.environ:
        parser.error("set RNNSTUDY_DATA to the folder that holds the published .mat files")
    os.environ["RNNSTUDY_DATA"] = str(Path(os.environ["RNNSTUDY_DATA"]).absolute())

    print("| Study | Usual assembly | rnnstudy | Ratio | Best validation NLL, usual / rnnstudy |")
    print("|---|---|---|---|---|")
    for data in options.sets:
        trials, epochs = options.trials or SETS[data][1], options.epochs or SETS[data][2]
        with tempfile.TemporaryDirectory() as temporary:
            ours(Path(temporary, "warm-up"), data, 3, 1)
            fast, our_work = ours(Path(temporary, "ours"), data, trials, epochs)
            slow, their_work = usual(Path(temporary, "usual"), data, trials, epochs)
        if not our_work["epochs"] == their_work["epochs"] == trials * epochs:
            sys.exit(f"The two did not train the same epochs: {our_work}, {their_work}")
        print(
            f"| {data}, {trials} trials x {epochs} epochs | {slow:.1f} s | {fast:.1f} s "
            f"| {slow / fast:.1f}x | {their_work['valid_nll']:.2f} / {our_work['valid_nll']:.2f} |"
        )


if __name__ == "__main__":
    main()
