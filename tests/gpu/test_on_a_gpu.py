"""What only a real card can show. The other tests in this folder run on it too."""

import pytest
import torch

from lightning_modules.engines import gpu
from lightning_modules.engines.autograd import AutogradEngine
from lightning_modules.settings import Settings
from pipeline.trial import run_trial
from tests.gpu.device import needs_gpu
from tests.models.contract import (
    CELLS,
    assert_agrees,
    dataset,
    gradients,
    make_model,
    reference,
    whole_batch,
)

pytestmark = needs_gpu


def on_the_card(model, make=gpu.triton_engine):
    return make(model.network.cuda(), model.settings)


@pytest.mark.parametrize("width", [36, 227, 600])
@pytest.mark.parametrize("cell", ["lstm", "gru", "skip", "assorted"])
def test_triton_agrees_and_repeats_bit_for_bit_on_a_full_card(cell, width):
    """A missing barrier shows as an error that moves."""
    data = dataset(lengths=[150, *(1 + piece % 20 for piece in range(300))])
    model = make_model(CELLS[cell], data, hidden_size=width, flow_weight=1.0)
    exact, engine = reference(model), on_the_card(model)
    if cell != "assorted":  # among so many values, one falls on the other side of a kink
        assert_agrees(engine, exact, data.train)
    first, *others = (gradients(engine, whole_batch(data.train)) for _ in range(10))
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


@pytest.mark.parametrize("make", [gpu.triton_engine, gpu.cudnn_engine, AutogradEngine])
def test_triton_cudnn_and_eager_updates_never_wait_for_the_card(make):
    flow = {} if make is gpu.cudnn_engine else {"flow_weight": 1.0}
    model = make_model("lstm", layers=2, bptt_steps=5, weight_noise=0.1, dropout=0.1, **flow)
    engine, batch = on_the_card(model, make), whole_batch(dataset().train)
    engine.train(batch, 0.01, engine.flow_weight)
    torch.cuda.set_sync_debug_mode("error")
    try:
        updates = engine.train(batch, 0.01, engine.flow_weight)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(update.norm.isfinite() for update in updates)


def test_triton_addresses_a_tape_of_over_two_billion_floats():
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB of free memory")
    one = dataset(inputs=2, outputs=2, lengths=[100])
    model = make_model("lstm", one, hidden_size=64)
    engine = on_the_card(model)
    copies = 2**31 // (100 * 64 * len(engine.scans[0].loops.tape)) + 1000
    many = type(one.train).from_pieces([one.train.targets] * copies)
    expected, actual = (gradients(engine, whole_batch(split)) for split in (one.train, many))
    for key in expected.keys() - {(0, "nll")}:
        assert (actual[key] - expected[key]).norm() <= 1e-2 * expected[key].norm(), key


@pytest.mark.parametrize("scan", ["triton", "cudnn", "eager", None])
def test_triton_and_other_trials_repeat_and_match_the_cpus(scan):
    def trial(device, scan):
        fixed = {"cell": "lstm", "hidden_size": 36, "epochs": 5, "batch_size": 4, "device": device}
        return run_trial(Settings.from_mapping(fixed), dataset(), 0, scan=scan, assess=True)

    result = trial("cuda", scan)
    assert result.conditions.scan in ([scan] if scan else ["triton", "cudnn"])
    assert not result.notes
    assert trial("cuda", result.conditions.scan).valid_nll == result.valid_nll
    on_cpu = trial("cpu", None)
    assert result.valid_nll == pytest.approx(on_cpu.valid_nll, rel=1e-3)
    assert result.assessment.test_nll == pytest.approx(on_cpu.assessment.test_nll, rel=1e-3)
