"""What extends a study and what is refused. Trials end with made-up results, and no Ray starts."""

import contextlib
import math
import re
import socket
import socketserver
import threading
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_modules.errors import InputError
from pipeline.record import Record, leaderboard
from pipeline.record.writer import Writer
from pipeline.search import check_workspace, continuing, run_study
from pipeline.search.agenda import Agenda
from pipeline.search.events import Listener
from pipeline.study import read_study
from tests.record.results import result
from tests.search.harness import write_rolls

BOTH = ("search", "confirm")
STUDY = """
name: s
data: rolls.json
settings: {epochs: 9, learning_rate: {log_uniform: [1e-4, 1e-1]}}
compare: {gru: {cell: gru}, "my cell": {cell: "mine.py:Mine"}}
search: {trials: 3, sampler: random, min_epochs: 1}
confirm: {seeds: 2}
"""


class Desk:
    def __init__(self, root):
        self.root, self.folder = root, root / "runs/s"
        (root / "study.yaml").write_text(STUDY)
        (root / "mine.py").write_text("class Mine: ...")
        write_rolls(root / "rolls.json")

    @contextlib.contextmanager
    def open(self, *sets, redo=()):
        study = read_study(self.root / "study.yaml", sets)
        with Writer(self.folder, "s") as record:
            plans, _ = continuing.adopt(record, study, set(redo), Listener(None, None, None))
            continuing.note_run(record, study)
            yield Agenda(record, plans, study.search.max_minutes)

    def run(self, *sets, redo=(), nll=lambda trial: trial.config["learning_rate"], most=None):
        """Ends up to `most` trials, and returns them. With `most`, one more is left running."""
        ended = []
        with self.open(*sets, redo=redo) as agenda:
            while (trial := agenda.take(BOTH)) and len(ended) != most:
                ended.append(end(agenda, trial, nll(trial)))
        return ended

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


def end(agenda, trial, nll):
    if nll is None:
        trial = agenda.record.fail(trial, "a bug")
    else:
        trial = agenda.record.end(trial, result([nll], assess=trial.stage == "confirm"))
    agenda.ended(trial, 1.0)
    return trial


def draws(record):
    return {t.id: (t.seed, t.config) for t in record.trials.values() if t.stage == "search"}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def test_searches_take_turns_and_a_finished_study_has_nothing_to_do(desk):
    ended = desk.run()
    assert [trial.arm for trial in ended] == ["gru", "my cell"] * 5
    assert [trial.stage for trial in ended] == ["search"] * 6 + ["confirm"] * 4
    assert Record(desk.folder).state == "complete"
    before = desk.files()
    assert run_study(read_study(desk.root / "study.yaml"), desk.folder) is False
    assert desk.files() == before


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 6)), max_size=4))
def test_neither_interruption_nor_extension_changes_a_draw(tmp_path_factory, runs):
    straight, broken = (Desk(tmp_path_factory.mktemp("desk")) for _ in range(2))
    straight.run("search.trials=5")
    for trials, most in runs:
        broken.run(f"search.trials={trials}", most=most)
    broken.run("search.trials=5")

    expected, found = Record(straight.folder), Record(broken.folder)
    assert found.state == "complete"
    assert draws(found) == draws(expected)
    for one, other in zip(leaderboard(found), leaderboard(expected), strict=True):
        assert one.winner.id == other.winner.id
        assert [t.seed for t in one.confirms] == [t.seed for t in other.confirms]


@pytest.mark.parametrize(
    ("change", "added"),
    [
        ("search.trials=4", {"search": 2}),
        ("confirm.seeds=3", {"confirm": 2}),
        ("compare.lstm={cell: lstm}", {"search": 3, "confirm": 2}),
        ("data=[{source: addition, length: 20}]", {"search": 6, "confirm": 4}),
        ("search.trials=1", {}),
        ("confirm.seeds=0", {}),
        ("per_trial.cpus=2", {}),
        ("search.max_minutes=5", {}),
        ("settings.device=cpu", {}),
    ],
)
def test_a_change_that_extends_the_study_or_changes_nothing(desk, change, added):
    desk.run()
    assert Counter(trial.stage for trial in desk.run(change, nll=lambda trial: 9)) == added
    record = Record(desk.folder)
    assert record.state == "complete"
    assert not any(trial.superseded for trial in record.trials.values())


def test_a_new_sweep_value_extends_the_study(desk):
    desk.run("sweep={layers: [1]}")
    assert {trial.at["layers"] for trial in desk.run("sweep={layers: [2, 1]}")} == {2}


def test_a_new_winner_supersedes_the_old_confirm_trials(desk):
    old = {t.id for t in desk.run() if (t.stage, t.arm) == ("confirm", "gru")}
    new = desk.run("search.trials=4", nll=lambda trial: 1e-9 if trial.arm == "gru" else 9)
    record = Record(desk.folder)
    assert {trial.id for trial in record.trials.values() if trial.superseded} == old
    best = leaderboard(record)[0]
    assert [trial.id for trial in best.confirms] == [trial.id for trial in new[2:]]
    assert (best.seeds, best.valid_nll) == (2, 1e-9)


@pytest.mark.parametrize(
    ("sets", "edit", "named"),
    [
        (["settings.epochs=10"], None, "epochs was 9 and is now 10 (in gru, my cell)"),
        (["compare.gru.dropout=0.5"], None, "dropout was 0 and is now 0.5 (in gru)"),
        (["search.seed=1"], None, "search.seed was 0 and is now 1"),
        (
            [],
            lambda root: (root / "mine.py").write_text("class Mine: 1"),
            "mine.py:Mine has changed",
        ),
        ([], lambda root: write_rolls(root / "rolls.json", 1), "the content of rolls has changed"),
    ],
)
def test_any_other_change_is_refused_and_loses_nothing(desk, sets, edit, named):
    desk.run(most=4)
    if edit:
        edit(desk.root)
    before = desk.files()
    with pytest.raises(InputError, match=re.escape(named) + "(?s:.*)--name NEW.*--redo"):
        desk.run(*sets)
    assert desk.files().items() >= before.items()


def test_redo_sets_one_arm_aside(desk):
    desk.run(most=6)
    with pytest.raises(InputError, match="Did you mean gru"):
        desk.run(redo=["gur"])
    desk.run("compare.gru.dropout=0.5", redo=["gru"])
    record = Record(desk.folder)
    counts = Counter((t.arm, t.superseded, t.config["dropout"]) for t in record.trials.values())
    assert counts == {("gru", True, 0): 4, ("gru", False, 0.5): 5, ("my cell", False, 0): 5}
    assert record.state == "complete"
    assert len(leaderboard(record)) == 2


def test_an_arm_that_leaves_the_file_keeps_its_results_and_can_return(desk):
    desk.run(most=3)
    assert {trial.arm for trial in desk.run("compare={gru: {cell: gru}}")} == {"gru"}
    record = Record(desk.folder)
    assert (record.state, len(leaderboard(record))) == ("complete", 2)
    assert [trial.index for trial in desk.run()] == [1, 2, 0, 1]


@pytest.mark.parametrize("mended", ["class Mine: ...", "class Mine: 'mended'"])
def test_an_arm_that_only_failed_starts_again_with_its_whole_budget(desk, mended):
    desk.run(nll=lambda trial: 1 if trial.arm == "gru" else None)
    (desk.root / "mine.py").write_text(mended)
    assert [trial.arm for trial in desk.run()] == ["my cell"] * 5
    assert [standing.counts for standing in leaderboard(Record(desk.folder))] == [
        {"complete": 3}
    ] * 2


def test_the_ladder_outlives_the_driver(desk):
    with desk.open() as agenda:
        first, other_arm, second = (agenda.take(BOTH) for _ in range(3))
        assert not agenda.should_prune(first, 1, 5.0)
    with desk.open() as agenda:
        assert [agenda.take(BOTH).id for _ in range(3)] == [first.id, other_arm.id, second.id]
        assert not agenda.should_prune(other_arm, 1, 50.0)
        assert agenda.should_prune(second, 1, 6.0)
    with desk.open() as agenda:
        assert agenda.should_prune(second, 1, 6.0)
        assert not agenda.should_prune(first, 1, 5.0)


def test_a_leader_that_diverges_does_not_prune_away_every_other_trial(desk):
    with desk.open() as agenda:
        first, _, second = (agenda.take(BOTH) for _ in range(3))
        agenda.should_prune(first, 1, 5.0)
        end(agenda, first, float("nan"))
        assert not agenda.should_prune(second, 1, 6.0)


@pytest.mark.parametrize("trials", [40, 320])
def test_tpe_homes_in_and_keeps_away_from_divergence(desk, trials):
    def nll(trial):
        rate = trial.config["learning_rate"]
        return float("nan") if rate > 0.01 else abs(math.log(rate / 0.001))

    sets = ("compare={gru: {cell: gru}}", "search.sampler=tpe", f"search.trials={trials}")
    last = desk.run(*sets, "confirm.seeds=0", nll=nll)[-20:]
    # At random, a third would diverge, and a fifth would come this close.
    assert sum(trial.status == "diverged" for trial in last) <= 3
    assert sum(trial.score < 0.7 for trial in last) >= 9


def test_a_time_limit_cuts_to_an_even_budget_and_a_larger_one_goes_on(desk):
    with desk.open("search.max_minutes=1") as agenda:
        *first_three, running = (agenda.take(BOTH) for _ in range(4))
        for trial, nll in zip(first_three, (5, 5, 1), strict=True):
            end(agenda, trial, nll)
        agenda.record.search_seconds = 60
        assert agenda.cut() == 1
    assert {trial.stage for trial in desk.run("search.max_minutes=1")} == {"confirm"}
    record = Record(desk.folder)
    assert record.state == "complete"
    assert [standing.winner.valid_nll for standing in leaderboard(record)] == [5, 5]

    again = desk.run("search.max_minutes=2", nll=lambda trial: 9)[0]
    assert (again.seed, again.config) == (running.seed, running.config)
    winners = {s.search.arm: s.winner.valid_nll for s in leaderboard(Record(desk.folder))}
    assert winners == {"gru": 1, "my cell": 5}


def test_a_workspace_in_a_jobs_temporary_copy_is_refused(tmp_path):
    with pytest.raises(InputError, match="absolute path on the head node"):
        check_workspace(tmp_path / "runtime_resources/working_dir_files/_ray_pkg_0f3a/runs/s")


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "127.0.0.1", "127.0.0.1:{closed}"])
def test_a_wrong_address_is_said_at_once(desk, address):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = address.format(closed=unused.getsockname()[1])
        with pytest.raises(InputError, match=re.escape(address)):
            run_study(read_study(desk.root / "study.yaml"), desk.folder, address=address)


def test_a_dashboards_port_is_said_at_once(desk):
    class Dashboard(socketserver.StreamRequestHandler):
        def handle(self):
            self.rfile.readline()
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Dashboard) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = "{}:{}".format(*server.server_address)
        with pytest.raises(InputError, match="dashboard"):
            run_study(read_study(desk.root / "study.yaml"), desk.folder, address=address)
