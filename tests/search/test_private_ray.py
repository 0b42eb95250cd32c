"""Studies on the Ray that `run` starts for itself."""

import ipaddress
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from optuna.trial import TrialState

from benchmarks.kills import marked
from pipeline.record import Record, leaderboard
from tests.search.harness import Guarded, wait_for

RATE = {"learning_rate": {"log_uniform": [1e-3, 1e-1]}}


def test_the_guard_refuses_what_goes_beyond_loopback(tmp_path):
    guarded = Guarded(tmp_path / "log")
    # Only the audit events are raised here, so no call would be made even without the guard.
    script = """
import sys
for event in [("socket.connect", None, ("127.0.0.1", 1)),
              ("socket.connect", None, ("192.0.2.1", 1)),
              ("socket.getaddrinfo", "localhost"), ("socket.getaddrinfo", "host.invalid")]:
    try:
        sys.audit(*event)
    except PermissionError:
        print(event[-1])
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=guarded.environment)
    assert output.decode().splitlines() == ["('192.0.2.1', 1)", "host.invalid"]
    assert len(guarded.logged("refused")) == 2


def test_the_whole_command_stays_on_loopback_and_keeps_its_folder_to_itself(bench):
    bench.write({"a": bench.rigged()}, confirm={"seeds": 2})
    (bench.notes / "hold").touch()
    process = bench.start("run", "study.yaml", command=True)
    wait_for(lambda: any(map(bench.epochs, bench.trials())))

    # Ray's compiled parts are beyond the guard, so look at every process's sockets as well.
    sockets = [s for p in marked(bench.mark) for s in psutil.Process(p.pid).net_connections()]
    ends = [ipaddress.ip_address(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end]
    assert len(ends) > 10
    assert all((getattr(end, "ipv4_mapped", None) or end).is_loopback for end in ends)
    assert Record(bench.folder).state == "running"
    assert "already running" in bench.run(status=2)

    (bench.notes / "hold").unlink()
    output = bench.finish(process)
    guarded = "\n".join(bench.logged("guarding"))
    assert all(name in guarded for name in ("rnnstudy", "agent.py", "pipeline.tracking"))
    assert not any(word in output for word in ("INFO", "WARNING", "Warning", "pid="))
    assert not (Path.home() / ".ray").exists()
    assert not (Path.home() / "ray_results").exists()
    assert Record(bench.folder).state == "complete"

    bench.log.write_text("")
    bench.run()
    assert "agent.py" not in bench.log.read_text(), "a finished study started Ray"


def test_trials_rank_by_their_best_epoch_and_keep_its_weights(bench):
    scripts = {"choice": ["dips", "steady", "nan"]}  # (5, 1, 4), (3, 2, 2) and NaN
    search = {"trials": 20, "sampler": "random", "pruner": "none"}
    bench.write({"a": bench.rigged(act=scripts)}, search=search)
    bench.run()

    record = Record(bench.folder)
    (search,) = record.searches.values()
    outcomes = {(t.params["cell.act"], t.status, t.valid_nll) for t in record.trials.values()}
    assert outcomes == {
        ("dips", "complete", 1),
        ("steady", "complete", 2),
        ("nan", "diverged", None),
    }
    winner = record.winner(search)
    assert (winner.params["cell.act"], winner.best_epoch) == ("dips", 2)
    kept = torch.load(record.checkpoint(winner))["state_dict"]
    second, third = (torch.load(bench.notes / f"{winner.seed}-{epoch}.pt") for epoch in (2, 3))
    assert all(torch.equal(kept[name], second[name]) for name in second)
    assert not all(torch.equal(kept[name], third[name]) for name in third)
    learnt = {(t.params["cell.act"], t.state, t.value) for t in record.optuna_study(search).trials}
    complete, pruned = TrialState.COMPLETE, TrialState.PRUNED
    assert learnt == {("dips", complete, 1), ("steady", complete, 2), ("nan", pruned, None)}


def test_each_search_has_its_own_ladder_and_only_confirm_sees_the_test_split(bench):
    arms = {"fast": RATE, "<b>=1+1 & 50%_x": {"learning_rate": {"log_uniform": [1e-6, 1e-5]}}}
    confirm = {"seeds": 2, "per_trial": {"cpus": 0.5}}
    bench.write(arms, {"epochs": 8}, search={"trials": 12, "min_epochs": 2}, confirm=confirm)
    bench.run()

    record = Record(bench.folder)
    fast, slow = leaderboard(record)
    assert (fast.search.arm, slow.search.arm) == tuple(arms)
    for standing in fast, slow:
        trials = record.trials_of(standing.search, "search")
        assert len(trials) == 12
        assert {t.epochs for t in trials if t.status == "complete"} == {8}
        assert {t.epochs for t in trials if t.status == "pruned"} in ({2}, {2, 6})
        assert all(t.test_nll is None and record.assessment(t) is None for t in trials)
        states = [t.state.name.lower() for t in record.optuna_study(standing.search).trials]
        assert states == [t.status for t in trials]
        assert [t.config for t in standing.confirms] == [standing.winner.config] * 2
        assert len({t.seed for t in trials + standing.confirms}) == 14
        assert standing.test_nll.low < standing.test_nll.mean < standing.test_nll.high
    last_search = max(t.ended for t in record.trials.values() if t.stage == "search")
    assert all(t.started > last_search for t in fast.confirms + slow.confirms)


def test_a_faulty_trial_fails_alone_or_is_tried_again(bench):
    acts = ["none", "raise", "fill_gpu", "die", "freeze_once", "hang_once"]
    bench.write({act: bench.rigged(act=act) for act in acts})
    output = bench.run(RNNSTUDY_STALL_SECONDS="3")

    trials = {trial.arm: trial for trial in bench.trials()}
    assert len(bench.trials()) == len(acts)
    assert [act for act in acts if trials[act].status == "failed"] == ["raise", "fill_gpu", "die"]
    assert trials["raise"].error == "ZeroDivisionError: a bug in the cell"
    assert "GPU memory" in trials["fill_gpu"].error
    assert "per_trial.gpus" in output
    assert len(bench.epochs(trials["die"])) == 3
    for act in "freeze_once", "hang_once":
        assert [epoch for epoch, *_ in bench.epochs(trials[act])] == [1, 2, 1, 2, 3]
        assert [epoch.epoch for epoch in Record(bench.folder).curve(trials[act])] == [1, 2, 3]
    assert "stopped reporting" in output


def test_a_worker_killed_for_memory_fails_its_trial_and_not_the_study(bench):
    bench.write({"a": bench.rigged()})
    (bench.notes / "hold").touch()
    # Ray's own memory monitor, told that the machine is always too full.
    full = {"RAY_memory_usage_threshold": "0.0001", "RAY_memory_monitor_refresh_ms": "250"}
    bench.run(**full)
    (trial,) = bench.trials("failed")
    assert "lack of memory, 3 times" in trial.error


def test_a_bug_in_every_trial_stops_the_study_early(bench):
    bench.write({"a": bench.rigged(act="raise")}, RATE, search={"trials": 20})
    output = bench.run(status=1)
    assert output.count("a bug in the cell") == 1
    assert 4 <= len(bench.trials("failed")) < 20


def test_a_full_disk_stops_the_study_and_a_time_limit_leaves_even_budgets(bench):
    arms = {"quick": bench.rigged(), "slow": bench.rigged(pause=0.1)}
    search = {"trials": 10_000, "pruner": "none", "max_minutes": 0.04}
    bench.write(arms, RATE, search=search, confirm={"seeds": 1})
    assert "No space left on device" in bench.run(status=1, GUARD_FULL="-s001")
    assert Record(bench.folder).state == "interrupted"

    assert "max_minutes has passed" in bench.run()
    record = Record(bench.folder)
    assert record.state == "complete"
    assert record.search_seconds == pytest.approx(2.4, abs=1.0)
    quick, slow = leaderboard(record)
    assert quick.counts == slow.counts
    assert 0 < quick.counts["complete"] < 100
    assert (quick.seeds, slow.seeds) == (1, 1)


def test_a_budget_too_small_for_the_data_is_bad_input(bench):
    bench.write({"tiny": {"parameter_budget": 10}})
    assert "rolls / tiny: parameter_budget" in bench.run(status=2)
