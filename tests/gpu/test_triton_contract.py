"""The Triton path against the eager loop in float64: the checks that the CPU kernels pass."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lightning_modules.engines.gpu import triton_engine
from lightning_modules.scan import derivatives
from lightning_modules.scan.gpu import emit, update
from lightning_modules.scan.gpu.jit import make_kernel
from lightning_modules.scan.graph import REDUCTIONS, Graph
from lightning_modules.sequences import Layout
from tests.gpu.device import DEVICE, needs_triton
from tests.models.contract import (
    CELLS,
    WIDTHS,
    assert_agrees,
    assert_close,
    dataset,
    gradients,
    make_model,
    reference,
    saturate,
    sequences,
    whole_batch,
)

pytestmark = needs_triton

# The interpreter takes milliseconds for a frame. The first piece outlasts the longest delay.
SHORT = {"lengths": (7, 1, 2)} if DEVICE == "cpu" else {}
MUSIC = dataset(**SHORT)
UNBOUNDED = ("lstm-no_input_activation", "normalised", "assorted")
STREAMED = 150  # at this width no cell's matrices stay in registers


def engine_of(model):
    return triton_engine(model.network.to(DEVICE), model.settings)


def check(model, split=MUSIC.train, **options):
    exact = reference(model)
    assert_agrees(engine_of(model), exact, split, **options)


@pytest.mark.parametrize("cell", CELLS)
def test_triton_outputs_and_gradients_at_awkward_widths(cell):
    # Each LSTM variant takes one width in registers and one streamed, to spare the interpreter.
    for width in WIDTHS[2:] if cell.startswith("lstm-") else (*WIDTHS, STREAMED):
        check(make_model(CELLS[cell], hidden_size=width))


@pytest.mark.parametrize("cell", CELLS)
def test_triton_stacked_layers_with_the_regulariser_and_carried_state(cell):
    check(make_model(CELLS[cell], layers=2, flow_weight=3.0), span=4)


@pytest.mark.parametrize("cell", ["gru", "skip", "assorted"])
def test_triton_streamed_matrices_with_the_regulariser_and_short_windows(cell):
    check(make_model(CELLS[cell], hidden_size=STREAMED, flow_weight=3.0), span=2)


@pytest.mark.parametrize("cell", [cell for cell in CELLS if cell not in UNBOUNDED])
def test_triton_saturated_gates(cell):
    check(saturate(make_model(CELLS[cell], hidden_size=46)))


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    cell=st.sampled_from(["tanh", "gru", "skip", "esn"]),
    width=st.integers(1, 300) | st.sampled_from([1, 32, 33, 64, 128, 129, 256]),
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=4),
    keys=st.integers(1, 140),
    span=st.integers(1, 6),
)
def test_triton_any_shape(cell, width, lengths, keys, span):
    data = dataset(inputs=keys, outputs=keys, lengths=lengths)
    check(make_model(CELLS[cell], data, hidden_size=width), data.train, span=span)


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "scored"),
    [
        ("categorical", 65, 65, None),
        ("categorical", 6, 4, 1),
        ("real", 20, 10, None),
        ("real", 1, 1, None),
        ("real", 17, 17, None),  # too many dimensions for the head's kernel
        ("regression", 2, 1, 1),
    ],
)
def test_triton_other_heads(kind, inputs, outputs, scored):
    data = dataset(kind, inputs, outputs, scored=scored, **SHORT)
    check(make_model("tanh", data, flow_weight=1.0), data.train)


@pytest.mark.parametrize("data", [MUSIC, dataset("categorical", 6, 4, scored=1, **SHORT)])
def test_triton_deep_and_direct_read_out(data):
    check(make_model("tanh", data, readout_layers=1, direct=True), data.train)


def test_triton_shifted_pieces():
    split = sequences(Layout(kind="binary", inputs=88, outputs=88), lengths=[4, 3, 2])
    split.targets[:, :20] = split.targets[:, -20:] = 0
    check(make_model("tanh"), split, shifts=[-19, 3, 20])


@pytest.mark.parametrize("cell", ["tanh", "lstm", "gru", "clockwork"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_triton_sees_a_non_finite_weight(cell, poison):
    model = make_model(CELLS[cell])
    with torch.no_grad():
        next(p for p in model.network.layers[0].cell.parameters() if p.dim() == 2)[0, 0] = poison
    engine = engine_of(model)
    assert np.isnan(engine.score(MUSIC.valid).nll)
    (step,) = engine.train(whole_batch(MUSIC.train), 0.1, 0.0)
    assert not step.norm.isfinite()


def test_triton_dropout_masks_the_gradient_as_it_masked_the_states():
    model = make_model("gru", layers=2, dropout=0.4, input_dropout=0.3)
    engine, batch, bias = engine_of(model), whole_batch(MUSIC.train), model.network.layers[0].bias

    def measure(step):
        engine.seed(5)
        with torch.no_grad():
            bias.add_(step)
        return gradients(engine, batch)

    slope = measure(0)[0, "stack.0.bias"].clone()
    step = 0.02 * slope / slope.norm()
    rise = (measure(step)[0, "nll"] - measure(-2 * step)[0, "nll"]) / len(MUSIC.train.targets)
    assert rise == pytest.approx(2 * float((slope * step).sum()), rel=0.02)


@pytest.mark.parametrize(
    "rule",
    [
        {"optimizer": "adam", "clip": "norm", "weight_noise": 0.1},
        {"optimizer": "rmsprop", "clip": "element", "momentum": 0.5, "weight_decay": 0.1},
        {"optimizer": "sgd", "clip": "none"},
        {"optimizer": "sgd", "clip": "norm", "momentum": 0.9},
    ],
)
def test_triton_updates_as_the_reference_does_and_skips_what_is_not_finite(rule, monkeypatch):
    monkeypatch.setattr(update, "_PROGRAMS", 2)  # so that a program takes several blocks
    model = make_model(CELLS["clockwork"], **rule)
    exact, engine = reference(model), engine_of(model)
    start = exact.weights.values.clone()
    huge = 1e25 if rule["clip"] != "none" else 1  # its square overflows float32
    for scale, steps in [(1, 0), (np.nan, 0), (1e-3, 0), (huge, 0), (np.inf, 0), (1, 10**6)]:
        gradient = scale * torch.randn(len(start))
        measures = []
        for each in (engine, exact):
            each.optimizer.steps += steps
            each.perturb()
            each.weights.gradient.copy_(gradient)
            measures.append(torch.stack([x.double() for x in each.update(0.01)]))
        if np.isfinite(scale):
            assert_close(*measures)
        assert measures[0][0].isfinite() == np.isfinite(scale)
        assert_close(engine.weights.values.cpu() - start, exact.weights.values - start)
        assert_close(engine.optimizer.moments, exact.optimizer.moments)
    assert engine.optimizer.steps == 4 + 10**6


@pytest.mark.parametrize("function", ["tanh", "sigmoid", "softplus"])
def test_triton_functions_keep_their_relative_precision(function):
    sizes = torch.logspace(-12, 1.2, 2046)
    x = torch.cat([sizes, -sizes, torch.tensor([0, torch.nan, torch.inf, -torch.inf])]).to(DEVICE)
    source = Graph().input("x")
    result = getattr(source, function)()
    body = [
        f"unit = tl.arange(0, {len(x)})",
        f"{emit.name(source)} = tl.load(x + unit)",
        *emit.statements([result], {source}),
        f"tl.store(y + unit, {emit.name(result)})",
    ]
    y = torch.empty_like(x)
    make_kernel({"x": "tensor", "y": "tensor"}, body, 4)(1, x, y)
    expected = getattr(torch.nn.functional, function)(x.double())
    torch.testing.assert_close(y.double(), expected, rtol=2e-6, atol=0, equal_nan=True)


def test_triton_has_a_form_for_every_primitive():
    assert set(emit._FORMS) == {*derivatives._PARTIALS, *REDUCTIONS}
