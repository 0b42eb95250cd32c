"""Whatever happens to the driver, a node or the MLflow server, the study ends as if nothing had."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from itertools import pairwise

import pytest

from benchmarks.kills import mlflow_faults, results, strays
from pipeline.record import Record
from pipeline.tracking import Ledger
from tests.search.harness import Bench, Nodes, wait_for

EPOCHS = 12
OFTEN = {"RNNSTUDY_CHECKPOINT_SECONDS": "0.1"}
RUN = ("run", "study.yaml")


def plan(bench):
    settings = {"epochs": EPOCHS, "learning_rate": {"log_uniform": [1e-3, 1e-1]}, "dropout": 0.1}
    search = {"trials": 3, "sampler": "random", "pruner": "none"}
    arms = {"a": bench.rigged(pause=0.08), "b": bench.rigged(pause=0.08) | {"weight_noise": 0.05}}
    bench.write(arms, settings, search=search, confirm={"seeds": 2})


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with contextlib.closing(Bench(tmp_path_factory.mktemp("undisturbed"))) as bench:
        plan(bench)
        bench.run("per_trial.cpus=0.25")
    found = results(Record(bench.folder))
    assert len(found) == 10
    return found


def check_end(bench, undisturbed, uri=None):
    record = Record(bench.folder)
    assert record.state == "complete"
    assert results(record) == undisturbed
    assert not mlflow_faults(record, uri or f"sqlite:///{bench.home}/runs/mlflow.db")
    assert not list(bench.folder.rglob("resume.bin"))


def has_checkpoint(bench):
    return any(bench.folder.glob("trials/*/resume.bin"))


def test_the_driver_is_killed(bench, undisturbed):
    plan(bench)
    chance, finished = random.Random(0), {}
    for number in signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGKILL:
        before = sum(len(bench.epochs(trial)) for trial in bench.trials())
        process = bench.start(*RUN, command=True, **OFTEN)
        wait_for(lambda: sum(len(bench.epochs(t)) for t in bench.trials()) > before + 12)  # noqa: B023
        time.sleep(chance.uniform(0, 0.3))
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # as Ctrl-C does
        bench.finish(process, -number if number == signal.SIGKILL else 130)
        assert not strays(bench.mark)
        assert Record(bench.folder).state == "interrupted"
        finished = {t.id: bench.epochs(t) for t in bench.trials("complete")} | finished

    with (bench.folder / "journal.log").open("a") as journal:
        journal.write('{"op_code":4,"worker_id":"cut off by a pow')
    bench.run(*RUN, command=True)
    check_end(bench, undisturbed)
    trained = {trial.id: bench.epochs(trial) for trial in bench.trials()}
    assert finished
    assert all(trained[id] == epochs for id, epochs in finished.items())
    restarts = [b[0] for e in trained.values() for a, b in pairwise(e) if a[1] != b[1]]
    assert max(restarts) > 1, "no trial went on from a checkpoint"


def test_nodes_come_and_go_and_share_no_files(bench, undisturbed):
    plan(bench)
    with contextlib.closing(Nodes(bench)) as nodes:
        head = nodes.add(num_cpus=1)
        (bench.notes / "hold").write_text(head)  # so the second node trains before the work is done
        process = bench.start(*RUN, command=True, **nodes.joining, **OFTEN)
        wait_for(bench.trials)
        second = nodes.add(num_cpus=1)
        wait_for(lambda: bench.trials("complete"))
        wait_for(lambda: has_checkpoint(bench))
        nodes.remove(second)
        (bench.notes / "hold").unlink()
        assert "was lost" in bench.finish(process)
        assert {trial.node for trial in bench.trials()} == {head, second}
        assert nodes.process.poll() is None
        assert nodes.add(num_cpus=1), "the study stopped the cluster"
    check_end(bench, undisturbed)

    # On a laptop, with neither the data nor the cell's file.
    laptop = bench.home.with_name("laptop")
    shutil.move(bench.home / "runs", laptop)
    shutil.rmtree(bench.home)
    bench.home = laptop
    output = bench.run("rerun", "s", "--arm", "b", "--workspace", ".", "--json", command=True)
    again = json.loads(output[output.index("{") :])
    assert again["valid_nll"] == pytest.approx(again["recorded_valid_nll"], abs=1e-6)


@contextlib.contextmanager
def mlflow_server(folder, port):
    store = ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--workers", "1"]
    server = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "mlflow",
            "server",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
            *store,
        ],
        cwd=folder,
        env=os.environ
        | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(answers)
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_the_mlflow_server_stops_and_starts_again(bench, undisturbed, tmp_path):
    plan(bench)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    uri, hold = f"http://127.0.0.1:{port}", bench.notes / "hold"
    with mlflow_server(tmp_path, port):
        process = bench.start(*RUN, command=True, MLFLOW_TRACKING_URI=uri)
        wait_for(lambda: bench.trials("complete"))
        hold.touch()
        wait_for(lambda: len(Ledger.read(bench.folder).runs) > 2)
        done = len(bench.trials("complete"))
    hold.unlink()
    wait_for(lambda: len(bench.trials("complete")) >= done + 2)  # with the server down
    hold.touch()
    with mlflow_server(tmp_path, port):
        assert process.poll() is None
        hold.unlink()
        bench.finish(process)
        check_end(bench, undisturbed, uri)
