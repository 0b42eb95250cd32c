import math

import pytest

from pipeline.record import Record, leaderboard, status
from pipeline.record.writer import Writer
from tests.record.results import add_search, begin, result


@pytest.fixture
def writer(tmp_path):
    with Writer(tmp_path, "s") as opened:
        yield opened


def add_arm(writer, arm, searched, confirmed, domain="music"):
    search = add_search(writer, arm, trials=len(searched), seeds=len(confirmed), domain=domain)
    for index, outcome in enumerate(searched):
        writer.end(begin(writer, search, index), outcome)
    for index, outcome in enumerate(confirmed):
        writer.end(begin(writer, search, index, writer.winner(search)), outcome)


def seed(valid_nll, test_nll=8.0, solved_in=None):
    return result([valid_nll], assess=True, test_nll=test_nll, solved_in=solved_in)


def test_arms_rank_by_confirmed_validation_nll_and_never_by_test_nll(writer):
    add_arm(writer, "lucky", [result([1])], [seed(6, 2), seed(8, 4)])
    add_arm(writer, "sound", [result([4])], [seed(4, 8), seed(6, 9), seed(math.nan)])
    add_arm(writer, "once", [result([1])], [seed(9)])
    add_arm(writer, "unstable", [result([1])], [seed(math.nan)])
    add_arm(writer, "hopeless", [result([math.nan])], [])

    arms = status(Record(writer.folder))["arms"]
    assert [(a["arm"], a["valid_nll"], a["seeds"], a["diverged"]) for a in arms] == [
        ("sound", 5, 2, 1),
        ("lucky", 7, 2, 0),
        ("once", 9, 1, 0),
        ("unstable", None, 0, 1),
        ("hopeless", None, 0, 0),
    ]
    test_nll = arms[0]["test_nll"]
    assert test_nll["low"] < 8 < test_nll["mean"] == 8.5 < 9 < test_nll["high"]
    assert arms[2]["test_nll"] == {"mean": 8, "low": None, "high": None}
    assert (arms[4]["best_trial"], arms[4]["test_nll"]) == (None, None)


def test_tasks_rank_by_solved_and_then_by_updates(writer):
    searched = [result([0.01]), result([0.5], solved_in=900), result([0.6], solved_in=300)]
    add_arm(writer, "never", [result([0.01])], [seed(0.01), seed(0.01)], "task")
    add_arm(writer, "half", searched, [seed(0.1, solved_in=10), seed(math.nan)], "task")
    add_arm(writer, "late", searched, [seed(0.2, solved_in=n) for n in (800, 900)], "task")
    add_arm(writer, "soon", searched, [seed(0.3, solved_in=n) for n in (100, 200)], "task")

    standings = leaderboard(Record(writer.folder))
    assert [(s.search.arm, s.solved, s.updates_to_solve) for s in standings] == [
        ("soon", 2, 150),
        ("late", 2, 850),
        ("half", 1, 10),
        ("never", 0, None),
    ]
    assert standings[0].winner.updates_to_solve == 300
