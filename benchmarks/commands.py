"""Times each command and function, on a tiny and a very large input. Prints a Markdown table.

    python -m benchmarks.commands [study] [midi] [audio] [text] [symbols] [real]

A function is timed on its second call in this process, so with its imports and kernels ready.
A command is a new process. Inputs are drawn afresh, so `data` finds none of them in the cache.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import optuna
import soundfile

import rnnstudy
from benchmarks.kills import COMMAND
from benchmarks.report import FAMILIES, STUDIES, fate
from tests.data.examples import midi_file, note
from tests.report.invented import invent

Case = tuple[str, list, Callable[[], object]]  # a title, a process's arguments, and the same here
CHANCE = np.random.default_rng()  # unseeded, so that no input is in the cache from an earlier run


def midi(large: bool) -> tuple[str, str]:
    Path("midi").mkdir()
    for number in range(3000 if large else 10):
        pitches = CHANCE.integers(40, 90, 400 if large else 20).tolist()
        notes = [event for at, key in enumerate(pitches) for event in note(key, at, at + 2)]
        Path(f"midi/{number}.mid").write_bytes(midi_file(notes))
    return "midi", "mid"


def audio(large: bool) -> tuple[str, str]:
    Path("audio").mkdir()
    for number in range(600 if large else 6):
        sound = CHANCE.uniform(-0.5, 0.5, 48_000 if large else 2000)
        soundfile.write(f"audio/{number}.wav", sound, 16_000)
    return "audio", "wav"


def text(large: bool) -> tuple[str, str]:
    letters = CHANCE.integers(0x410, 0x450, 20_000_000 if large else 2000, "<u2")
    Path("a.txt").write_text(letters.tobytes().decode("utf-16-le"), encoding="utf-8")
    return "a.txt", "txt"


def symbols(large: bool) -> tuple[str, str]:
    words = np.array([f"word{number}" for number in range(300)])
    np.savez("a.npz", CHANCE.choice(words, (200_000 if large else 20, 20)))
    return "a.npz", "npz"


def real(large: bool) -> tuple[str, str]:
    np.savez("a.npz", CHANCE.normal(size=(2000 if large else 10, 200, 32)))
    return "a.npz", "npz"


SOURCES = {kind.__name__: kind for kind in (midi, audio, text, symbols, real)}


def data_cases(kind: str, large: bool) -> Iterator[Case]:
    source, ending = SOURCES[kind](large)
    Path("t.yaml").write_text(f"{{data: {source}, hidden_size: 32, epochs: 1, batch_size: 32}}")
    yield "data", [COMMAND, "data", source], lambda: rnnstudy.describe(source, quiet=True)
    yield "train", [COMMAND, "train", "t.yaml"], lambda: rnnstudy.train("t.yaml", quiet=True)
    model = next(Path("runs").rglob("best.ckpt"))
    words = [COMMAND, "evaluate", model, source]
    yield "evaluate", words, lambda: rnnstudy.evaluate(model, source, quiet=True)
    out, frames = f"out.{ending}", 20_000 if large else 100
    words = [COMMAND, "sample", model, "--out", out, "--frames", str(frames)]
    yield "sample", words, lambda: rnnstudy.sample(model, out, frames=frames, quiet=True)


def study_cases(large: bool) -> Iterator[Case]:
    sweep = f"sweep: {{hidden_size: {list(range(20, 300 if large else 21))}}}"
    Path("s.yaml").write_text(f"data: jsb_chorales\n{FAMILIES}\n{sweep}")
    yield "check", [COMMAND, "check", "s.yaml"], lambda: rnnstudy.check("s.yaml")
    folder = invent(Path("runs"), f"name: s\n{STUDIES['families' if large else 'small']}", fate)
    yield "status", [COMMAND, "status", folder], lambda: rnnstudy.status(folder)
    words = [COMMAND, "best", folder, "--data", "jsb_chorales"]
    yield "best", words, lambda: rnnstudy.best(folder)
    yield "report", [COMMAND, "report", folder], lambda: rnnstudy.write_report(folder)
    calls = {f"{row}_frame": f"{row}_frame('runs/s')" for row in ("arms", "trials", "curves")}
    for title, call in {
        **calls,
        "ui, with MLflow empty": "ui().stop()",
        "ui": "ui().stop()",
    }.items():
        code = f"import rnnstudy; rnnstudy.{call}"
        yield title, [sys.executable, "-c", code], lambda code=code: exec(code)


def seconds(work: Callable, *arguments: object, **options: object) -> str:
    start = time.perf_counter()
    work(*arguments, **options)
    return f"{time.perf_counter() - start:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", default=["study", *SOURCES])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(
        "| Input | Work | Tiny, command | Tiny, function | Large, command |\n|---|---|--:|--:|--:|"
    )
    for kind in parser.parse_args().kinds:
        rows: dict[str, list[str]] = {}
        for large in False, True:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                cases = study_cases(large) if kind == "study" else data_cases(kind, large)
                for title, words, function in cases:
                    row = rows.setdefault(title, [])
                    row.append(seconds(subprocess.run, words, check=True, capture_output=True))
                    if not large:
                        function()
                        row.append(seconds(function))
        for title, row in rows.items():
            print(f"| {' | '.join([kind, title, *row])} |", flush=True)


if __name__ == "__main__":
    main()
