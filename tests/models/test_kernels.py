"""The fused CPU path against the eager loop in float64."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_modules.engines import fused
from lightning_modules.sequences import Layout
from tests.models.contract import (
    CELLS,
    OWN,
    WIDTHS,
    assert_agrees,
    dataset,
    gradients,
    make_model,
    reference,
    saturate,
    sequences,
    whole_batch,
)

MUSIC = dataset()
# Saturation would make these chaotic: nothing squashes their inputs.
UNBOUNDED = ("lstm-no_input_activation", "normalised", "assorted")


def check(model, split=MUSIC.train, **options):
    exact = reference(model)
    assert model.engine.name == "numba"
    assert_agrees(model.engine, exact, split, **options)


@pytest.mark.parametrize("cell", CELLS)
def test_outputs_and_gradients_at_awkward_widths(cell):
    for width in WIDTHS:
        check(make_model(CELLS[cell], hidden_size=width))


@pytest.mark.parametrize("cell", CELLS)
def test_stacked_layers_with_the_regulariser_and_carried_state(cell):
    check(make_model(CELLS[cell], layers=2, flow_weight=3.0), span=4)


@pytest.mark.parametrize("cell", [cell for cell in CELLS if cell not in UNBOUNDED])
def test_saturated_gates(cell):
    check(saturate(make_model(CELLS[cell], hidden_size=46)))


@settings(max_examples=25)
@given(
    cell=st.sampled_from(["tanh", "gru", "skip", "clockwork", "esn"]),
    width=st.integers(3, 150) | st.sampled_from([16, 32, 48, 64, 128, 144]),
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=20),
    keys=st.integers(1, 140),
    span=st.integers(1, 12),
)
def test_any_shape(cell, width, lengths, keys, span):
    data = dataset(inputs=keys, outputs=keys, lengths=lengths)
    check(make_model(CELLS[cell], data, hidden_size=width), data.train, span=span)


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "scored"),
    [
        ("categorical", 65, 65, None),
        ("categorical", 6, 4, 1),
        ("real", 20, 10, None),
        ("real", 1, 1, None),
        ("regression", 2, 1, 1),
    ],
)
def test_other_heads(kind, inputs, outputs, scored):
    data = dataset(kind, inputs, outputs, scored=scored)
    check(make_model("gru", data, flow_weight=1.0), data.train)


@pytest.mark.parametrize("cell", ["gru", "esn"])
@pytest.mark.parametrize(
    "data", [dataset(lengths=[600, 3]), dataset("categorical", 6, 4, scored=1)]
)
@pytest.mark.parametrize(
    "readout",
    [
        {"direct": True},
        {"readout_layers": 1},
        {"readout_layers": 2, "readout_size": 150, "direct": True},
    ],
)
def test_other_read_outs(cell, data, readout):
    check(make_model(cell, data, **readout), data.train)


def test_more_frames_than_any_block():
    data = dataset(lengths=[700, 300, 20])
    check(make_model("gru", data, hidden_size=150), data.train)


def test_shifted_pieces():
    split = sequences(Layout(kind="binary", inputs=88, outputs=88), lengths=[9, 5, 4])
    split.targets[:, :20] = split.targets[:, -20:] = 0
    check(make_model("tanh"), split, shifts=[-19, 3, 20])


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_share_the_work_and_change_nothing(threads, monkeypatch):
    monkeypatch.setattr(fused, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(fused, "_WEIGHTS_PER_THREAD", 1)
    model = make_model("gru", threads=threads, layers=2, flow_weight=2.0)
    assert len(model.engine.divide(whole_batch(MUSIC.train))) == threads
    check(model, span=5)


@pytest.mark.parametrize("cell", ["tanh", "lstm", "gru", "clockwork"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_non_finite_weight_is_seen(cell, poison):
    model = make_model(CELLS[cell])
    with torch.no_grad():
        next(p for p in model.network.layers[0].cell.parameters() if p.dim() == 2)[0, 0] = poison
    assert np.isnan(model.score(MUSIC.valid).nll)
    (update,) = model.engine.train(whole_batch(MUSIC.train), 0.1, 0.0)
    assert not np.isfinite(update.norm)


@pytest.mark.parametrize("readout_layers", [0, 2])
def test_dropout_masks_the_gradient_as_it_masked_the_states(readout_layers):
    model = make_model(
        "gru", layers=2, dropout=0.4, input_dropout=0.3, readout_layers=readout_layers
    )
    split = dataset(lengths=[400, 300, 300]).train  # enough for the rectifiers' kinks to even out
    engine, batch, bias = model.engine, whole_batch(split), model.network.layers[0].bias

    def measure(step):
        engine.seed(5)
        with torch.no_grad():
            bias.add_(step)
        return gradients(engine, batch)

    slope = measure(0)[0, "stack.0.bias"].clone()
    step = 0.02 * slope / slope.norm()
    rise = (measure(step)[0, "nll"] - measure(-2 * step)[0, "nll"]) / len(split.targets)
    assert rise == pytest.approx(2 * float((slope * step).sum()), rel=0.02)


@pytest.mark.parametrize(
    ("name", "reason"), [("Sine", "sin"), ("Zoneout", "training"), ("Aliased", "in-place")]
)
def test_a_step_without_kernels_runs_eagerly_and_says_why(name, reason):
    model = make_model(f"{OWN}:{name}")
    assert model.engine.name == "eager"
    (note,) = model.notes
    assert reason in note
    assert np.isfinite(model.score(MUSIC.valid).nll)


OTHER_PROCESSOR = """
from lightning_modules.scan.cpu.target import TILE_ROWS
from tests.models.test_kernels import CELLS, check, dataset, make_model
assert TILE_ROWS == 6
check(make_model("gru", hidden_size=46, layers=2, flow_weight=1.0), span=5)
check(make_model(CELLS["esn"], hidden_size=100))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs narrower x86 code")
@pytest.mark.parametrize("processor", ["haswell", "x86-64"])
def test_other_instruction_sets(processor, pytestconfig):
    """AVX2, and four-lane registers without masked loads, as on Arm."""
    environment = os.environ | {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-c", OTHER_PROCESSOR]
    subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, check=True, timeout=300)
