"""Runs studies as real processes, each under the guard in `guard/`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np

from benchmarks.kills import COMMAND, MARK, marked, strays
from benchmarks.loopback import loopback_environment
from pipeline.record import Record

HERE = Path(__file__).parent

# The driver alone, without the seconds that MLflow and the report add to the command.
DRIVER = """
import sys
from lightning_modules.errors import InputError
from pipeline.search import StudyFailed, run_study
from pipeline.study import read_study
try:
    run_study(read_study("study.yaml", sys.argv[1:]), "runs/s", on_note=print)
    assert not {"mlflow", "torch"} & set(sys.modules), "the driver is slow to start"
except (InputError, StudyFailed) as error:
    print(error)
    sys.exit(2 if isinstance(error, InputError) else 1)
"""


def write_rolls(path, seed=0):
    chance = np.random.default_rng(seed)

    def pieces(count):
        roots = [50 + chance.integers(0, 5, chance.integers(4, 12)) for _ in range(count)]
        return [[[int(root), int(root) + 7] for root in piece] for piece in roots]

    path.write_text(json.dumps({"train": pieces(12), "valid": pieces(4), "test": pieces(5)}))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return found


class Guarded:
    """Starts processes under the guard, and checks afterwards what they did and left behind."""

    def __init__(self, log):
        self.mark, self.log = uuid.uuid4().hex, log
        self.log.touch()
        guard = {"PYTHONPATH": str(HERE / "guard"), "GUARD_LOG": str(log), MARK: self.mark}
        # MLflow keeps its telemetry off by itself under these, which would hide a leak.
        hushed = ("MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK", "PYTEST_CURRENT_TEST", "CI")
        self.environment = {k: v for k, v in os.environ.items() if k not in hushed} | guard

    def logged(self, word):
        return [line for line in self.log.read_text().splitlines() if line.startswith(word)]

    def close(self):
        left = strays(self.mark)
        for process in marked(self.mark):
            process.kill()
        assert not left
        assert not self.logged("refused")


class Bench(Guarded):
    """A user's folder, with their data and their cell. `notes` is where that cell may write."""

    def __init__(self, root):
        super().__init__(root / "guard.log")
        self.home, self.notes = root / "user", root / "notes"
        self.folder = self.home / "runs/s"
        self.environment["RIGGED_NOTES"] = str(self.notes)
        self.home.mkdir()
        self.notes.mkdir()
        write_rolls(self.home / "rolls.json")
        shutil.copy(HERE / "rigged.py", self.home)
        (self.home / "pipeline.py").write_text("raise ImportError('the user has their own')")

    def rigged(self, **options):
        return {"cell": {"name": "rigged.py:Rigged", **options}}

    def write(self, compare, settings=(), **sections):
        shared = {"hidden_size": 8, "epochs": 3, "patience": None, **dict(settings)}
        study = {"name": "s", "data": "rolls.json", "settings": shared, "compare": compare}
        text = json.dumps(study | {"confirm": {"seeds": 0}} | sections)
        (self.home / "study.yaml").write_text(text)

    def start(self, *arguments, command=False, **environment):
        program = [COMMAND] if command else [sys.executable, "-P", "-u", "-c", DRIVER]
        return subprocess.Popen(
            [*program, *arguments],
            cwd=self.home,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, status=0, **options):
        return self.finish(self.start(*arguments, **options), status)

    def finish(self, process, status=0):
        output = process.communicate(timeout=300)[0]
        assert process.returncode == status, output
        assert "Traceback" not in output
        return output

    def trials(self, status=None):
        if not (self.folder / "record.json").exists():
            return []
        return [t for t in Record(self.folder).trials.values() if status in (None, t.status)]

    def epochs(self, trial):
        """(epoch, process, visible GPUs) for each epoch that a rigged trial really trained."""
        path = self.notes / f"{trial.seed}.epochs"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(int(e), int(pid), gpus.strip("'")) for e, pid, gpus in map(str.split, lines)]


class Nodes(Guarded):
    """A cluster whose nodes lack the product, and may not touch the user's folder."""

    def __init__(self, bench):
        self.root = Path(tempfile.mkdtemp(dir="/tmp"))  # Ray's socket paths must be short
        super().__init__(self.root / "guard.log")
        shared = loopback_environment(self.root) | {"RAY_TMPDIR": str(self.root)}
        apart = {"GUARD_PRIVATE": str(bench.home), "GUARD_BARE": "1"}
        self.process = subprocess.Popen(
            [sys.executable, "-P", HERE / "nodes.py"],
            cwd=self.root,
            env=self.environment | shared | apart | {"RIGGED_NOTES": str(bench.notes)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.joining = shared  # the environment of a driver that joins it

    def _ask(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self.process.stdout.readline().split()

    def add(self, **resources):
        node, self.joining["RAY_ADDRESS"] = self._ask(resources)
        return node

    def remove(self, node):
        assert self._ask(node) == ["removed"]

    def close(self):
        self.process.communicate(timeout=60)
        try:
            super().close()
        finally:
            shutil.rmtree(self.root, ignore_errors=True)
