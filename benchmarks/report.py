"""Time and size of the report, on invented records of several shapes. Prints a Markdown table.

    python -m benchmarks.report [small] [families] [deep] [wide]

Each time is the least of three fresh processes, imports included: first without PDFs, as `run`
writes the report, then with them, as `rnnstudy report` does.
"""

import argparse
import dataclasses
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna

from pipeline.record import Record, Trial
from tests.report.invented import Fate, invent, tuned

RATE = "learning_rate: {log_uniform: [1e-4, 1]}"
RANGES = f"""{RATE}, clip_threshold: {{log_uniform: [0.1, 10]}}, dropout: {{uniform: [0, 0.5]}},
  weight_noise: {{choice: [0, 0.075]}}, batch_size: {{log_integer: [1, 32]}}"""
FAMILIES = """compare:
  tanh: {cell: tanh, flow_weight: {log_uniform: [0.01, 10]}}
  lstm: {cell: lstm}
  gru: {cell: gru}
  leaky: {cell: {name: leaky, fraction: {uniform: [0.1, 0.5]}}}
  skip: {cell: {name: skip, delay: {choice: [2, 4, 8]}}}
  clockwork: {cell: {name: clockwork, groups: {integer: [2, 4]}}}
  esn: {cell: {name: esn, spectral_radius: {uniform: [0.1, 1]}}}"""
STUDIES = {
    "small": """data: jsb_chorales
settings: {epochs: 30, learning_rate: {log_uniform: [1e-3, 0.1]}}
compare: {tanh: {cell: tanh}, gru: {cell: gru}, lstm: {cell: lstm}}
search: {trials: 8}
confirm: {seeds: 3}""",
    "families": f"""data: [jsb_chorales, nottingham, musedata, piano_midi]
settings: {{epochs: 100, {RANGES}}}
{FAMILIES}
search: {{trials: 67}}""",
    "deep": f"""data: jsb_chorales
settings: {{epochs: 100, {RANGES}}}
compare: {{gru: {{cell: gru}}}}
search: {{trials: 1995, sampler: random, pruner: none}}""",
    "wide": f"""data: [temporal_order, addition, multiplication, permutation]
settings: {{epochs: 100, {RATE}}}
{FAMILIES}
sweep: {{data.length: [20, 50, 100, 200, 400]}}
search: {{trials: 10}}""",
}


def fate(trial: Trial) -> Fate:
    solved = trial.seed % 400 >= trial.at.get("data.length", 400)
    return dataclasses.replace(found := tuned(trial), solved=solved and found.status == "complete")


def seconds(folder: Path, pdf: bool) -> float:
    code = f"import sys, pipeline; pipeline.write_report(sys.argv[1], pdf={pdf})"
    times = []
    for _ in range(3):
        shutil.rmtree(folder / "figures", ignore_errors=True)
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code, folder], check=True)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", default=list(STUDIES))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(
        "| Study | Searches | Trials | Figures | Seconds | With PDFs | Page, MB | All files, MB |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in parser.parse_args().shapes:
        with tempfile.TemporaryDirectory() as workspace:
            pieces = 10_000 if name == "wide" else 100
            folder = invent(Path(workspace), f"name: {name}\n{STUDIES[name]}", fate, pieces)
            record, before = Record(folder), set(folder.rglob("*"))
            plain, with_pdfs = seconds(folder, pdf=False), seconds(folder, pdf=True)
            sizes = {path: path.stat().st_size / 1e6 for path in set(folder.rglob("*")) - before}
            figures = sum(path.suffix == ".svg" for path in sizes)
            print(
                f"| {name} | {len(record.searches)} | {len(record.trials):,} | {figures} "
                f"| {plain:.1f} | {with_pdfs:.1f} | {sizes[folder / 'report.html']:.1f} "
                f"| {sum(sizes.values()):.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
