"""The check on first use, the fall-back, and the choice between paths."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from lightning_modules.engines import audition, choice, gpu
from lightning_modules.scan.gpu import cudnn, emit
from lightning_modules.settings import Settings
from pipeline.trial import run_trial
from tests.gpu.device import DEVICE, needs_interpreter, needs_triton
from tests.models.contract import CELLS, OWN, dataset, make_model

DATA = dataset(lengths=(5, 3, 2))


@pytest.fixture(autouse=True)
def fresh(monkeypatch, tmp_path):
    monkeypatch.setattr(audition, "_faults", {})
    monkeypatch.setattr(audition, "RACE_STEPS", 2)
    monkeypatch.setattr(audition, "_RACE_ROUNDS", 1)
    monkeypatch.setattr(audition, "cache_folder", lambda name: tmp_path)


@pytest.fixture
def with_cudnn(monkeypatch):
    monkeypatch.setattr(choice, "_has_cudnn", lambda network: True)


def choose(cell, scan=None, **settings):
    model = make_model(cell, batch_size=1, **settings)
    engine, notes = choice.choose_for_gpu(model.network.to(DEVICE), model.settings, scan)
    return engine.name, notes


def trial(scan, device="cpu", **settings):
    fixed = {"hidden_size": 9, "epochs": 2, "batch_size": 2, "device": device}
    return run_trial(Settings.from_mapping(fixed | settings), DATA, 0, scan=scan, assess=True)


@needs_interpreter
def test_triton_trial_is_recorded_as_such_and_learns_as_the_eager_loop_does():
    ours, eager = (trial(scan, cell="gru", flow_weight=0.5) for scan in ("triton", "eager"))
    assert (ours.conditions.scan, ours.notes) == ("triton", [])
    for figure in ("train_nll", "valid_nll", "grad_norm", "flow_penalty", "clipped_fraction"):
        actual, expected = ([getattr(e, figure) for e in r.history] for r in (ours, eager))
        assert actual == pytest.approx(expected, rel=1e-3)
    assert ours.assessment.test_nll == pytest.approx(eager.assessment.test_nll, rel=1e-4)


@needs_triton
@pytest.mark.parametrize(
    ("op", "form", "cause"),
    [
        ("tanh", "{0}", "the score differs"),
        ("sum", "tl.sum({0}, 0)", "differs"),  # lets the lanes beyond the row's end in
        ("sqrt", "{0}", "the first update differs"),
        ("tanh", "tl.no_such_function({0})", "no_such_function"),
    ],
)
def test_triton_kernel_that_is_wrong_or_does_not_compile_is_not_used(op, form, cause, monkeypatch):
    monkeypatch.setitem(emit._FORMS, op, form)
    name, (note,) = choose("leaky")
    assert name == "eager"
    assert note.startswith("leaky runs on the slow eager loop, because Triton kernels failed")
    assert cause in note
    assert "\n" not in note


@needs_interpreter
def test_triton_fall_back_is_in_the_trials_result(monkeypatch):
    monkeypatch.setitem(emit._FORMS, "tanh", "{0}")
    result = trial("triton", cell="leaky")
    assert (result.conditions.scan, len(result.notes)) == ("eager", 1)
    assert result.valid_nll == trial("eager", cell="leaky").valid_nll


@needs_triton
def test_triton_check_runs_the_nets_own_kernels_once_and_leaves_no_trace(monkeypatch):
    checked, check = [], audition._disagreement
    monkeypatch.setattr(audition, "_disagreement", lambda e: checked.append(e) or check(e))
    for delay in (5000, 7):
        model = make_model({"name": "skip", "delay": delay}, layers=2, dropout=0.5, flow_weight=1.0)
        network = model.network.to(DEVICE)
        weights = {name: value.clone() for name, value in network.state_dict().items()}
        random = torch.get_rng_state()
        engine, _ = choice.choose_for_gpu(network, model.settings, None)
        assert set(engine.kernels) == set(checked[0].kernels)
        assert network.layers[0].cell.depth == delay
        assert torch.equal(random, torch.get_rng_state())
        torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)
    assert len(checked) == 1


@needs_triton
def test_triton_check_does_not_blame_a_kernel_for_a_chaotic_net():
    assert choose({"name": "tanh", "init_scale": 50.0}, "triton") == ("triton", [])


@needs_triton
@pytest.mark.usefixtures("with_cudnn")
def test_triton_or_cudnn_by_speed_then_by_the_kept_verdict_unless_one_is_named(monkeypatch):
    seconds = {"triton": 2.0, "cudnn": 1.0}
    monkeypatch.setattr(audition, "_seconds", lambda engine, batch: seconds[engine.name])
    assert choose("tanh") == ("cudnn", [])
    assert choose("tanh", "triton") == ("triton", [])
    assert choose("tanh", flow_weight=1.0) == ("triton", [])
    seconds["triton"] = 1.05  # too close to call
    assert choose("tanh", hidden_size=18) == ("triton", [])
    assert choose("tanh", "cudnn", hidden_size=18) == ("cudnn", [])
    assert choose("tanh") == ("cudnn", [])


@needs_interpreter
def test_triton_races_the_eager_loop_at_large_widths(monkeypatch):
    monkeypatch.setattr(choice, "EAGER_RACES_FROM", 17)
    monkeypatch.setattr(audition, "_RACE_ROUNDS", 2)
    assert choose("leaky") == ("eager", [])  # which is far faster than the interpreter
    monkeypatch.setattr(choice, "WIDEST_KERNEL", 16)
    assert "stop at 16 units" in choose("leaky")[1][0]


@needs_triton
@pytest.mark.usefixtures("with_cudnn")
def test_triton_takes_over_from_a_cudnn_that_disagrees(monkeypatch):
    weights = cudnn.CudnnScan._weights
    monkeypatch.setattr(cudnn.CudnnScan, "_weights", lambda scan: [w / 2 for w in weights(scan)])
    name, (note,) = choose("tanh", "cudnn")
    assert name == "triton"
    assert "cuDNN failed a check" in note


@needs_interpreter
def test_triton_leaves_an_untraceable_cell_to_the_eager_loop():
    model = make_model(f"{OWN}:Sine", scan="triton")
    assert model.engine.name == "eager"
    assert "its step uses the operation sin" in model.notes[0]


@pytest.mark.parametrize("scan", ["triton", "cudnn"])
def test_a_path_recorded_on_a_gpu_is_not_taken_on_a_cpu(scan, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    assert make_model(CELLS["tanh"], scan=scan).engine.name == "numba"


WITHOUT_TRITON = """
import sys
sys.modules["triton"] = None
from lightning_modules.engines import choice
from tests.models.contract import dataset, make_model
assert make_model("tanh").engine.name == "numba"
choice._has_cudnn = lambda network: True
for cell in ("leaky", "tanh"):
    model = make_model(cell)
    engine, notes = choice.choose_for_gpu(model.network, model.settings, None)
    assert engine.score(dataset().valid).nll > 0
    print(engine.name, *notes)
"""


def test_everything_runs_without_triton(pytestconfig):
    command = [sys.executable, "-c", WITHOUT_TRITON]
    said = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=300)
    cause = "because Triton kernels failed a check: triton is not installed."
    assert said.splitlines() == [
        f"eager leaky runs on the slow eager loop, {cause}",
        f"cudnn tanh runs on cuDNN, {cause}",
    ]


@needs_triton
def test_triton_scores_fewer_pieces_at_once_under_a_long_delay():
    def history_floats(delay):
        model = make_model({"name": "skip", "delay": delay}, hidden_size=100)
        engine = gpu.triton_engine(model.network.to(DEVICE), model.settings)
        return np.prod([engine.scoring_pieces, delay, 100])

    assert max(map(history_floats, (2, 100, 1000, 10_000))) <= 2**25
