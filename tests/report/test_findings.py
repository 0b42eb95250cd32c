"""What the report says of records whose results are known."""

import re

import pytest

from pipeline.record import Record, leaderboard
from pipeline.report.advice import advice
from pipeline.report.contests import contests
from pipeline.report.files import plan_charts
from pipeline.report.findings import finding, findings
from pipeline.report.importances import importances
from tests.report.invented import CPU, Fate, invent, tuned

THREE = "data: jsb_chorales\nsettings: {epochs: 20}\ncompare: [tanh, gru, lstm]\n"
NLLS = {"tanh": 8.41, "gru": 8.0, "lstm": 8.001}


@pytest.fixture
def study(tmp_path):
    return lambda text, fate: Record(invent(tmp_path, text, fate))


def said(record):
    return " ".join(text for _, text in findings(record))


def test_a_clear_gap_has_its_interval_and_a_tie_is_called_one(study):
    text = said(study(THREE, lambda trial: Fate(nll=NLLS[trial.arm])))
    pattern = r"gru is better than tanh by (.+) nats \(95%: (.+) to (.+)\); no clear .* from lstm\."
    gap, low, high = map(float, re.fullmatch(pattern, text).groups())
    assert 0.38 < low <= gap <= high < 0.44


@pytest.mark.parametrize("seeds", [0, 1])
def test_with_too_few_seeds_it_cannot_tell(study, seeds):
    text = said(study(f"{THREE}confirm: {{seeds: {seeds}}}", lambda t: Fate(nll=NLLS[t.arm])))
    assert "cannot tell" in text
    assert "95%" not in text


def test_the_test_split_never_picks_the_leader(study):
    record = study(THREE, lambda t: Fate(nll=NLLS[t.arm], test_shift=-1.0 * (t.arm == "tanh")))
    assert said(record).startswith("gru leads on validation, but on test is worse than tanh by 0.5")


def test_a_diverged_seed_is_said_beside_the_mean(study):
    def fate(trial):
        lost = (trial.arm, trial.stage, trial.index) == ("gru", "confirm", 2)
        return Fate(nll=NLLS[trial.arm], status="diverged" if lost else "complete")

    assert "For gru: 1 of 5 seeds diverged, and the mean is of the rest." in said(
        study(THREE, fate)
    )


def test_a_task_is_told_by_seeds_solved_and_the_longest_length(study):
    def fate(trial):
        return Fate(nll=1, solved=trial.at["data.length"] <= {"lstm": 50, "tanh": 20}[trial.arm])

    text = "data: addition\ncompare: [tanh, lstm]\nsweep: {data.length: [20, 50, 100]}"
    record = study(text, fate)
    ((_, lengths),) = findings(record)
    _, at_50, at_100 = map(finding, contests(record))
    assert lengths.endswith("50 for lstm; 20 for tanh.")
    assert at_50.startswith("lstm solved the task on 5 of 5 seeds")
    assert at_50.endswith("lstm succeeds clearly more often than tanh.")
    assert at_100 == "No seed of tanh or lstm solved the task."


def test_no_solver_goes_unnamed_and_no_interval_reaches_under_zero(study):
    arms = ", ".join(f"arm{number}: {{}}" for number in range(11))
    text = f"data: temporal_order\ncompare: {{{arms}}}\nconfirm: {{seeds: 2}}"
    record = study(text, lambda trial: Fate(nll=0.1 + trial.index, solved=True))
    ((_, said),) = findings(record)
    assert all(f"arm{number} " in said for number in range(11))
    assert {standing.test_nll.low for standing in leaderboard(record)} == {0}


def test_each_piece_of_advice_goes_to_the_arm_that_needs_it(study):
    text = """
data: jsb_chorales
settings: {epochs: 20, learning_rate: {log_uniform: [1e-3, 0.1]}}
search: {trials: 40}
compare:
  sound: {}
  edge: {learning_rate: {log_uniform: [1e-4, 1e-2]}}
  late: {}
  wild: {learning_rate: {log_uniform: [0.1, 100]}}
"""

    def fate(trial):
        found = tuned(trial)
        found.best_at = 1.0 if trial.arm == "late" else 0.5
        return found

    (contest,) = contests(study(text, fate))
    given = {each.problem: {entrant.arm for entrant, _ in each.cases} for each in advice(contest)}
    assert given["Mostly diverged."] == {"wild"}
    assert given["Still improving at the last epoch."] == {"late"}
    assert given["The winner is at the edge of a range."] - {"wild"} == {"edge"}


def test_the_setting_that_decides_is_the_important_one(study):
    ranges = "{learning_rate: {log_uniform: [1e-4, 1]}, dropout: {uniform: [0, 0.5]}, epochs: 3}"
    (contest,) = contests(
        study(f"data: nottingham\nsettings: {ranges}\nsearch: {{trials: 80}}", tuned)
    )
    assert importances(contest.entrants[0])["learning_rate"] > 0.7


@pytest.mark.parametrize(
    ("search", "valid"),
    [("sampler: random, pruner: none", True), ("sampler: random", False), ("pruner: none", False)],
)
def test_expected_best_is_drawn_only_for_independent_trials(study, search, valid):
    rate = "{learning_rate: {log_uniform: [1e-3, 0.1]}, epochs: 3}"
    record = study(f"data: nottingham\nsettings: {rate}\nsearch: {{{search}}}", tuned)
    titles = {panel.title for chart in plan_charts(contests(record)) for panel in chart.panels}
    assert ("Expected best" in titles) == valid


def test_times_from_unlike_devices_say_so_and_an_arm_keeps_its_colour(study):
    gpu = type(CPU)(device="H100", instruction_set="sm_90", scan="triton", threads=1)

    def fate(trial):
        flipped = -1 if trial.data == "nottingham" else 1
        return Fate(
            nll=20 + flipped * NLLS[trial.arm], conditions=gpu if trial.arm == "gru" else CPU
        )

    record = study(THREE.replace("jsb_chorales", "[jsb_chorales, nottingham]"), fate)
    first, second = (chart for chart in plan_charts(contests(record)) if chart.kind == "nll-time")
    assert first.note == "Timed under unlike conditions"
    assert first.legend[1][0].startswith("gru: H100 (sm_90), triton scan")
    assert first.legend == second.legend
    assert len({style.colour for _, style in first.legend}) == 3
