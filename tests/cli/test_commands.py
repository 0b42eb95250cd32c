"""A user's way through the commands, on one small real study."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import pipeline
import rnnstudy
from benchmarks.kills import mlflow_faults
from pipeline.record import Record
from pipeline.tracking.owner import user_of
from pipeline.tracking.store import open_store
from tests.browser import needs_chromium, open_page
from tests.report.invented import AWKWARD

LOCAL_KEYS = {"valid_nll", "test_nll", "epochs", "seconds", "hidden_size", "parameters"}


def test_run_ends_with_the_leaderboard_and_the_next_commands(done, command):
    for arm in command("status", "runs/s", "--json")["arms"]:
        (row,) = (line for line in done.output.splitlines() if line.startswith(arm["arm"] + "  "))
        assert "{mean:.3f}".format(**arm["test_nll"]) in row
        assert "{low:.3f} to {high:.3f}".format(**arm["test_nll"]) in row
    for text in "fixed rate", str(done.folder), "runs/s/report.html", "rnnstudy rerun runs/s":
        assert text in done.output
    assert command("status", "runs/s") in done.output


def test_a_users_own_pipeline_on_the_path_hides_nothing(done):
    path = os.pathsep.join([str(done.home), done.environment["PYTHONPATH"]])  # as in a Ray job
    assert "hidden_size: 8" in done.run("best", "runs/s", command=True, PYTHONPATH=path)


NOTEBOOK = """
import sys
import pipeline, rnnstudy
assert rnnstudy.arms_frame("runs/s").shape[0] == 2
assert rnnstudy.write_report("runs/s", pdf=False).exists()
try:
    rnnstudy.best("runs/s", arm="none")
except rnnstudy.InputError as error:
    print(error)
assert sys.modules["pipeline"] is pipeline and pipeline.OWN and sys.path[0] == ""
"""


def test_a_notebook_keeps_its_own_pipeline_beside_rnnstudy(done, tmp_path):
    shutil.copytree(done.folder, tmp_path / "runs/s")
    (tmp_path / "pipeline.py").write_text("OWN = True")
    said = subprocess.check_output([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, text=True)
    assert "the study has none such" in said


def test_status_as_json(command):
    found = command("status", "runs/s", "--json")
    assert found["state"] == "complete"
    stages = [(trial["stage"], trial["test_nll"] is None) for trial in found["trials"]]
    assert sorted(stages) == [("confirm", False)] * 4 + [("search", True)] * 4
    assert len({trial["mlflow_run_id"] for trial in found["trials"]} - {None}) == 8
    trials = {trial["id"]: trial for trial in found["trials"]}
    for arm in found["arms"]:
        own = [t for t in trials.values() if (t["arm"], t["stage"]) == (arm["arm"], "search")]
        assert trials[arm["best_trial"]]["valid_nll"] == min(trial["valid_nll"] for trial in own)
        assert (arm["seeds"], arm["diverged"], arm["at"]) == (2, 0, {})


def test_mlflow_holds_each_trial_under_its_search(done, command):
    record, client = Record(done.folder), open_store(done.folder.parent)
    assert not mlflow_faults(record, client.tracking_uri)
    for entry in command("status", "runs/s", "--json")["trials"]:
        trial, run = record.trials[entry["id"]], client.get_run(entry["mlflow_run_id"])
        flow = trial.arm == AWKWARD
        assert run.data.params["clip_threshold"] == "0.625"
        assert float(run.data.params["flow_weight"]) == 0.375 * flow
        assert ("flow_penalty" in run.data.metrics) == flow
        assert run.data.metrics["best_valid_nll"] == trial.valid_nll
        assert run.data.metrics.get("test_nll") == trial.test_nll
        stamps = [
            point.timestamp for point in client.get_metric_history(run.info.run_id, "seconds")
        ]
        assert stamps == [round(1000 * epoch.timestamp) for epoch in record.curve(trial)]
        parent = client.get_run(run.data.tags["mlflow.parentRunId"])
        assert parent.data.tags["arm"] == run.data.tags["arm"] == trial.arm
        files = {file.path for file in client.list_artifacts(run.info.run_id)}
        assert ("best.ckpt" in files) == (
            trial.stage == "confirm" or run.data.tags["winner"] == "true"
        )
    files = " ".join(file.path for file in client.list_artifacts(parent.info.run_id))
    assert "report.html" in files
    assert "nll-time.png" in files


def test_the_winner_trains_again_to_the_recorded_figure(command, tmp_path):
    status = command("status", "runs/s", "--json")
    winner = next(t for t in status["trials"] if t["id"] == status["arms"][0]["best_trial"])
    (file := tmp_path / "best.yaml").write_text(command("best", "runs/s"))
    for words in ("rerun", "runs/s"), ("rerun", winner["mlflow_run_id"]), ("train", file):
        again = command(*words, "--json")
        assert again.keys() >= LOCAL_KEYS
        assert again["valid_nll"] == pytest.approx(winner["valid_nll"], abs=1e-6)
        assert again.get("recorded_valid_nll") == (
            winner["valid_nll"] if "rerun" in words else None
        )
        assert Path(again["checkpoint"]).exists()
    logged = open_store(Path("runs").absolute()).get_run(again["mlflow_run_id"])
    assert (logged.info.status, logged.data.metrics["test_nll"]) == ("FINISHED", again["test_nll"])


def test_a_run_id_is_enough_without_the_studys_folder_and_a_change_is_named(
    done, command, tmp_path
):
    trial = command("status", "runs/s", "--json")["trials"][-1]
    shutil.copytree("runs", tmp_path / "moved", ignore=shutil.ignore_patterns("s", "local-trials"))
    words = "rerun", trial["mlflow_run_id"], "--workspace", tmp_path / "moved"
    assert command(*words, "--json")["test_nll"] == pytest.approx(trial["test_nll"], abs=1e-6)
    uri = open_store(tmp_path / "moved").get_run(trial["mlflow_run_id"]).info.artifact_uri
    assert uri.startswith((tmp_path / "moved").as_uri())
    assert "Unlike the recorded trial: --set epochs=1" in command(*words, "--set", "epochs=1")


def test_a_studys_folder_stands_for_its_winners_checkpoint(command, tmp_path):
    for arm in command("status", "runs/s", "--json")["arms"]:
        scored = command("evaluate", "runs/s", "rolls.json", f"--arm={arm['arm']}", "--json")
        winner = Record("runs/s").trials[arm["best_trial"]]
        assert scored["valid_nll"] == pytest.approx(winner.valid_nll, abs=1e-5)
    checkpoint = Record("runs/s").checkpoint(winner)
    command("sample", "runs/s", f"--arm={winner.arm}", "--out", tmp_path / "a.mid")
    command("sample", checkpoint, "--out", tmp_path / "b.mid")
    assert (tmp_path / "a.mid").read_bytes() == (tmp_path / "b.mid").read_bytes()
    assert "one model" in command("evaluate", checkpoint, "rolls.json", "--arm=gru", status=2)


@needs_chromium
def test_the_link_that_ui_prints_shows_runs_settings_and_curves(done, command):
    server = done.start("ui", command=True)
    try:
        link = next(line for line in server.stdout if line.startswith("s: "))[3:].strip()
        assert command("rerun", "runs/s", "--json")["mlflow_run_id"]  # beside the open database
        with open_page(link) as (page, _, _):
            page.get_by_text(f"{AWKWARD} confirm 2").wait_for()
            row = page.get_by_role("row").filter(has_text="0.375").first
            assert {"norm", "0.625"} <= set(row.get_by_role("gridcell").all_inner_texts())
            page.goto(f"{link}&compareRunsMode=CHART")
            page.reload()
            card = page.get_by_test_id("experiment-view-compare-runs-card")
            card = card.filter(has_text="valid_nll").filter(has_text="seconds").first
            card.locator(".scatterlayer path.js-line").nth(7).wait_for(state="attached")
    finally:
        server.terminate()
        done.finish(server, 130)


def first_line_of_answer(port, family, user):
    """The socket is made as `user`, which is all that the server can know of its client."""
    own = os.geteuid()
    os.seteuid(user)
    try:
        client = socket.socket(family)
    finally:
        os.seteuid(own)
    with client:
        client.connect(("::ffff:" * (family == socket.AF_INET6) + "127.0.0.1", port))
        client.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return client.makefile("rb").readline()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its sockets' owners")
def test_a_client_is_known_only_while_it_is_connected():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            ends = client.getsockname(), server.getsockname()
            assert user_of(*ends) == os.geteuid()
        assert user_of(*ends) is None


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="takes root on Linux")
def test_the_ui_serves_its_owner_and_no_other_user(done):
    families = [socket.AF_INET, *[socket.AF_INET6] * Path("/proc/net/tcp6").exists()]
    with pipeline.ui(done.folder.parent) as interface:
        port = urlsplit(interface.address).port
        for family in families:
            assert b" 200 " in first_line_of_answer(port, family, 0)
            assert b" 403 " in first_line_of_answer(port, family, 65534)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run nowhere.yaml", "nowhere.yaml"),
        ("run study.yaml --set epochs=7", "--redo gru"),
        ("check study.yaml --set learnig_rate=1", "Did you mean learning_rate?"),
        ("status runs", "runs/s"),
        ("best runs/s --arm grue", "Did you mean gru?"),
        ("best runs/s --at layers=2", "layers is not swept"),
        ("train study.yaml", "study.yaml:1"),
        ("rerun runs/s --set hidden_size=0", "hidden_size must be"),
        (f"rerun {'0' * 32}", "Cannot get run"),
        ("ui --workspace runs/s", "Did you mean"),
    ],
)
def test_bad_input_is_said_briefly(command, words, message):
    lines = command(*words.split(), status=2).splitlines()
    said = [line for line in lines if not line.startswith(("s: ", "Results: "))]
    assert message in " ".join(said)
    assert len(said) <= 2


def test_a_diverged_local_trial_is_a_failure(command):
    wild = "--set", "learning_rate=1e6", "--set", "clip=none", "--set", "optimizer=sgd"
    assert "diverged" in command("rerun", "runs/s", *wild, status=1)


@pytest.mark.parametrize("words", [["status", "runs/s"], ["best", "runs/s"], ["--help"]])
def test_commands_that_only_read_import_nothing_heavy(done, words):
    code = "import sys, pipeline.cli; sys.exit(pipeline.cli.main(sys.argv[1:]))"
    python = [sys.executable, "-P", "-X", "importtime", "-c", code]
    imports = subprocess.run(
        [*python, *words], cwd=done.home, capture_output=True, check=True
    ).stderr
    names = {line.rpartition("|")[2].strip() for line in imports.decode().splitlines()}
    assert "pipeline.cli" in names
    assert not names & {"torch", "ray", "mlflow", "numba", "matplotlib", "pandas"}


def test_every_exported_function_exists():
    assert dir(rnnstudy) == dir(pipeline)
    assert all(callable(getattr(rnnstudy, name)) for name in pipeline.__all__)
