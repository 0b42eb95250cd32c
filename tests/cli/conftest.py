import contextlib
import json
from pathlib import Path

import pytest

from pipeline.cli import main
from tests.report.invented import AWKWARD
from tests.search.harness import Bench


@pytest.fixture(scope="session")
def done(tmp_path_factory):
    """A user's folder after `rnnstudy run`, with what that printed as `output`."""
    with contextlib.closing(Bench(tmp_path_factory.mktemp("cli"))) as bench:
        arms = {"gru": {}, AWKWARD: {"cell": "tanh", "flow_weight": 0.375}}
        rate = {"log_uniform": [1e-3, 1e-1]}
        settings = {"learning_rate": rate, "clip_threshold": 0.625, "dropout": 0.1, "epochs": 5}
        bench.write(arms, settings, search={"trials": 2, "pruner": "none"}, confirm={"seeds": 2})
        bench.output = bench.run("run", "study.yaml", command=True)
        yield bench


@pytest.fixture
def command(done, capsys, monkeypatch):
    """Runs a command in that folder. Returns its JSON, its output, or the message of its error."""
    monkeypatch.chdir(done.home)

    def run(*words, status=0):
        assert main([str(w) if isinstance(w, Path) else w for w in words]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in words else out

    return run
