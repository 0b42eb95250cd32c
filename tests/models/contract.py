"""Every cell and option, small data, and the checks that any fast path must pass."""

import copy
from pathlib import Path
from typing import get_args

import numpy as np
import torch

from lightning_modules.batches import Batch, window
from lightning_modules.engines.autograd import AutogradEngine
from lightning_modules.engines.base import Cut
from lightning_modules.model import SequenceModel
from lightning_modules.options import LSTMOptions
from lightning_modules.sequences import Dataset, Layout, Sequences
from lightning_modules.settings import Settings

OWN = Path(__file__).with_name("own_cells.py")
EXAMPLE = Path(__file__).parents[2] / "docs/examples/minimal_gated.py"
VARIANTS = get_args(LSTMOptions.__annotations__["variant"])
CELLS = {
    "tanh": "tanh",
    "lstm": "lstm",
    **{f"lstm-{v}": {"name": "lstm", "peepholes": True, "variant": v} for v in VARIANTS},
    "gru": "gru",
    "gru-after": {"name": "gru", "reset": "after"},
    "leaky": "leaky",
    "leaky-learned": {"name": "leaky", "learned": True, "fraction": 0.5},
    "skip": {"name": "skip", "delay": 3},
    "skip-long_only": {"name": "skip", "delay": 5, "long_only": 0.5},
    "clockwork": {"name": "clockwork", "groups": 3},
    "esn": {"name": "esn", "leak_rate": 0.6},
    "example": f"{EXAMPLE}:MinimalGated",
    "normalised": f"{OWN}:Normalised",
    "assorted": f"{OWN}:Assorted",
}
WIDTHS = (5, 17, 46, 100)
LENGTHS = (13, 1, 7, 2, 13, 9, 4, 11, 3, 6, 8)


def sequences(layout, lengths=LENGTHS, seed=0, scored=None):
    random = np.random.default_rng(seed)
    frames = sum(lengths)
    count = frames if scored is None else scored * len(lengths)
    if layout.kind == "binary":
        targets = (random.random((count, layout.outputs)) < 0.08).astype(np.uint8)
    elif layout.kind == "categorical":
        targets = random.integers(layout.outputs, size=count, dtype=np.int32)
    else:
        targets = random.standard_normal((count, layout.outputs), np.float32)
    inputs = None
    if scored is not None or layout.inputs != layout.outputs:
        inputs = random.standard_normal((frames, layout.inputs), np.float32)
    offsets = np.cumsum([0, *lengths])
    return Sequences(offsets=offsets, targets=targets, inputs=inputs, scored=scored)


def dataset(kind="binary", inputs=88, outputs=88, lengths=LENGTHS, scored=None):
    layout = Layout(kind=kind, inputs=inputs, outputs=outputs)
    train, valid, test = (sequences(layout, lengths, seed, scored) for seed in range(3))
    domain = "music" if outputs == 88 else "arrays"
    return Dataset(domain=domain, layout=layout, train=train, valid=valid, test=test)


def make_model(cell, data=None, *, seed=0, threads=1, scan=None, **settings):
    """With every free weight disturbed, so that no term hides behind a zero."""
    data = data or dataset()
    settings = Settings.from_mapping({"cell": cell, "hidden_size": 17, **settings})
    path = Path(settings.cell.name.rpartition(":")[0])
    source = None if settings.cell.built_in else path.read_text()
    torch.manual_seed(seed)
    model = SequenceModel(settings, data.layout, cell_source=source, threads=threads, scan=scan)
    model.use(data, seed)
    masks = model.network.masks
    with torch.no_grad():
        for name, parameter in model.network.named_parameters():
            if parameter.dim() != 2 or name.endswith("bias") or "direct" in name:
                parameter += 0.2 * torch.randn_like(parameter) * masks.get(name, 1)
    return model


def reference(model):
    """The eager loop in float64, on a copy of the weights."""
    return AutogradEngine(copy.deepcopy(model.network).cpu().double(), model.settings)


def whole_batch(split, shifts=None):
    order = np.argsort(-split.lengths, kind="stable")
    return Batch(split, order, np.zeros_like(order) if shifts is None else np.array(shifts))


def gradients(engine, batch, span=None):
    """For each window: its NLL, its flow penalty, and every trainable parameter's gradient."""
    parts = [(part, [None] * len(engine.network.layers)) for part in engine.divide(batch)]
    span, flat, found = span or batch.steps, engine.weights, {}
    for start in range(0, batch.steps, span):
        cuts = [Cut(p, window(p, start, start + span), h) for p, h in parts if start < p.steps]
        frames = sum(cut.window.targets.shape[1] for cut in cuts)
        engine.perturb()
        losses = engine.backpropagate(cuts, frames, engine.flow_weight)
        found[start, "nll"], found[start, "flow"] = (torch.tensor(float(x)) for x in losses)
        for name, parameter in engine.network.named_parameters():
            if parameter.requires_grad:
                found[start, name] = flat.view(flat.gradient.where(flat.free, 0), parameter)
        flat.gradient.zero_()
    return found


def assert_close(actual, expected, name=""):
    actual, expected = (torch.as_tensor(x).detach().cpu().double() for x in (actual, expected))
    error, size = (actual - expected).norm(), expected.norm()
    assert error <= 1e-4 * size + 1e-6, f"{name}: error {error:.2e} against a norm of {size:.2e}"


def assert_agrees(engine, exact, split, span=None, shifts=None):
    """States, scores and all gradients of `engine`, against those of the `reference`."""
    batch = whole_batch(split, shifts)
    if split.scored is None:
        assert_close(*(e.reservoir_states(split).inputs for e in (engine, exact)), "states")
    assert_close(engine.score(split).piece_nll, exact.score(split).piece_nll, "scores")
    actual, expected = gradients(engine, batch, span), gradients(exact, batch, span)
    assert actual.keys() == expected.keys()
    for key in expected:
        assert_close(actual[key], expected[key], key)


def saturate(model):
    """Drives about half of the gates far into their flat ends."""
    with torch.no_grad():
        for layer in model.network.layers:
            layer.bias += (
                120 * torch.randn_like(layer.bias).sign() * (torch.rand_like(layer.bias) < 0.5)
            )
    return model
