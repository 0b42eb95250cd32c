"""Allocation of logical GPUs, which Ray hands out whether or not the cards exist."""

import contextlib
from collections import Counter

from tests.search.harness import Nodes, wait_for

RATE = {"learning_rate": {"log_uniform": [1e-3, 1e-1]}}


def test_trials_share_gpus_and_see_only_their_own(bench):
    with contextlib.closing(Nodes(bench)) as nodes:
        nodes.add(num_cpus=12, num_gpus=2)
        bench.write({"a": bench.rigged()}, RATE, search={"trials": 9, "pruner": "none"})

        output = bench.run("per_trial.gpus=3", status=2, **nodes.joining)
        assert "1 CPU and 3 GPUs, which no node can give" in output
        assert "12 CPUs and 2 GPUs" in output

        (bench.notes / "hold").touch()
        cpu_confirm = ("confirm.seeds=1", "confirm.per_trial.gpus=0")
        process = bench.start(*cpu_confirm, **nodes.joining)
        wait_for(lambda: sum(bool(bench.epochs(trial)) for trial in bench.trials()) == 8, 240)
        seen = {trial.id: bench.epochs(trial)[0][2] for trial in bench.trials()}
        assert Counter(seen.values()) == {"0": 4, "1": 4}
        (bench.notes / "hold").unlink()
        assert "1 CPU and 0.25 GPU each, 8 at a time" in bench.finish(process)

    *searched, ninth, confirmed = bench.trials("complete")
    assert {t.id: (t.gpu, t.shared_by) for t in searched} == {id: (g, 4) for id, g in seen.items()}
    assert bench.epochs(ninth)[0][1] in {bench.epochs(trial)[0][1] for trial in searched}
    assert (confirmed.gpu, bench.epochs(confirmed)[0][2]) == (None, "")
