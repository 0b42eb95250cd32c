"""Optimisers, clipping, schedules, the regulariser, and the measure of gradient flow."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from lightning_modules import probes
from lightning_modules.batches import TrainingBatches
from lightning_modules.gradients import learning_rate
from lightning_modules.sequences import Sequences
from lightning_modules.settings import Settings
from tests.models.contract import (
    CELLS,
    OWN,
    assert_close,
    dataset,
    gradients,
    make_model,
    reference,
    whole_batch,
)

MUSIC = dataset()
BATCH = whole_batch(MUSIC.train)
SCANS = pytest.mark.parametrize("scan", ["eager", "numba"])


@SCANS
@pytest.mark.parametrize(
    ("settings", "peer"),
    [
        ({"optimizer": "sgd", "clip": "none"}, torch.optim.SGD),
        ({"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1}, torch.optim.SGD),
        ({"optimizer": "rmsprop", "clip": "element"}, torch.optim.RMSprop),
        ({"optimizer": "rmsprop", "momentum": 0.5}, torch.optim.RMSprop),
        ({"optimizer": "adam"}, torch.optim.Adam),
        ({"optimizer": "adam", "weight_decay": 0.1, "clip": "element"}, torch.optim.Adam),
    ],
)
def test_updates_equal_torch_optim(settings, peer, scan):
    model = make_model("tanh", scan=scan, clip_threshold=0.05, **settings)
    start, twin = copy.deepcopy(model.network), reference(model)
    named = dict(twin.network.named_parameters())
    options = {key: settings[key] for key in ("momentum", "weight_decay") if key in settings}
    optimizer = peer(named.values(), lr=0.004, **options)
    for _ in range(5):
        model.engine.train(BATCH, 0.004, 0)
        found = gradients(twin, BATCH)
        for name, parameter in named.items():
            parameter.grad = found[0, name].clone()
        if model.settings.clip == "norm":
            nn.utils.clip_grad_norm_(named.values(), 0.05)
        elif model.settings.clip == "element":
            nn.utils.clip_grad_value_(named.values(), 0.05)
        optimizer.step()
        optimizer.zero_grad()
    for name, before in start.named_parameters():
        moved = model.network.get_parameter(name) - before
        assert (moved - (named[name] - before)).norm() <= 1e-3 * moved.norm(), name


@SCANS
@pytest.mark.parametrize(("clip", "norm"), [("norm", 2), ("element", np.inf)])
@pytest.mark.parametrize("readout", [1, 1e22])
def test_a_clipped_sgd_step_moves_by_rate_times_threshold(scan, clip, norm, readout):
    """Also when the gradient is so large that its square overflows."""
    model = make_model("gru", scan=scan, optimizer="sgd", clip=clip, clip_threshold=0.02)
    with torch.no_grad():
        model.network.weight *= readout
    before = model.engine.weights.values.clone()
    model.engine.train(BATCH, 0.5, 0)
    moved = torch.linalg.vector_norm(model.engine.weights.values - before, norm)
    assert moved == pytest.approx(0.5 * 0.02, rel=1e-4)


@SCANS
def test_a_non_finite_update_is_skipped_and_leaves_no_trace(scan):
    data = dataset("real", 3, 3)
    poisoned = Sequences(offsets=data.train.offsets, targets=data.train.targets.copy())
    poisoned.targets[4] = np.nan
    skipping, plain = (
        make_model("tanh", data, scan=scan, weight_noise=0.1).engine for _ in range(2)
    )
    (update,) = skipping.train(whole_batch(poisoned), 0.01, 0)
    assert not np.isfinite(float(update.norm))
    for engine in (skipping, plain):
        engine.seed(0)
        engine.train(whole_batch(data.train), 0.01, 0)
    assert torch.equal(skipping.weights.values, plain.weights.values)


@SCANS
@pytest.mark.parametrize("cell", ["clockwork", "skip-long_only"])
def test_masked_weights_stay_zero_and_noise_is_taken_off(scan, cell):
    model = make_model(CELLS[cell], scan=scan, weight_noise=0.5, flow_weight=1.0)
    before = model.engine.weights.values.clone()
    model.engine.train(BATCH, 1e-3, 1.0)
    assert 0 < (model.engine.weights.values - before).abs().max() < 1.1e-3
    for name, mask in model.network.masks.items():
        assert not model.network.get_parameter(name)[~mask].any()


@SCANS
def test_the_weight_average_is_a_normalised_exponential_mean(scan):
    engine, seen = make_model("tanh", scan=scan, weight_average=0.5).engine, []
    for _ in range(3):
        engine.train(BATCH, 0.1, 0)
        seen.append(engine.weights.values.clone())
    with engine.average.in_place():
        assert_close(engine.weights.values, (seen[0] + 2 * seen[1] + 4 * seen[2]) / 7)
    assert torch.equal(engine.weights.values, seen[2])


@SCANS
def test_the_regulariser_equals_its_formula(scan):
    model = make_model("tanh", scan=scan, flow_weight=2.0)
    w = {name: p.detach().double().numpy() for name, p in model.network.named_parameters()}
    recurrent, penalties, slopes = w["stack.0.cell.recurrent"], [], []
    for piece in np.split(MUSIC.train.targets.astype(float), MUSIC.train.offsets[1:-1]):
        states = [np.zeros(17)]
        for x in [np.zeros(88), *piece[:-1]]:
            states.append(
                np.tanh(
                    x @ w["stack.0.weight"][:, 0] + w["stack.0.bias"][0] + states[-1] @ recurrent
                )
            )
        b = 0
        for h, target in zip(states[:0:-1], piece[::-1], strict=True):
            surprise = 1 / (1 + np.exp(-h @ w["weight"] - w["bias"])) - target
            delta = b + w["weight"] @ surprise / len(MUSIC.train.targets)
            a = delta * (1 - h**2)
            b = a @ recurrent.T
            r = np.linalg.norm(b) / np.linalg.norm(delta)
            penalties.append((r - 1) ** 2)
            slopes.append(
                2 * (r - 1) * np.outer(b, a) / (np.linalg.norm(b) * np.linalg.norm(delta))
            )
    found, plain = (gradients(m.engine, BATCH) for m in (model, make_model("tanh", scan=scan)))
    assert_close(found[0, "flow"], np.mean(penalties))
    for name in w:
        extra = 2.0 * np.mean(slopes, 0) if name.endswith("recurrent") else 0
        assert_close(found[0, name], plain[0, name] + torch.as_tensor(extra), name)


@SCANS
def test_the_regulariser_is_finite_where_no_gradient_flows(scan):
    model = make_model("tanh", scan=scan, flow_weight=1.0)
    with torch.no_grad():
        model.network.layers[0].cell.recurrent.zero_()
    found = gradients(model.engine, BATCH)
    assert found[0, "flow"] == 1
    assert all(value.isfinite().all() for value in found.values())
    with torch.no_grad():
        model.network.weight.zero_()
    assert gradients(model.engine, BATCH)[0, "flow"] == 0


@SCANS
@pytest.mark.parametrize("cell", ["lstm", "skip-long_only", "clockwork"])
def test_truncation_carries_state_delays_and_clock(scan, cell):
    model = make_model(CELLS[cell], scan=scan, bptt_steps=3, layers=2)
    whole = model.score(MUSIC.train).piece_nll.sum()
    updates = model.engine.train(BATCH, 0.0, 0)
    assert len(updates) == 5
    assert sum(float(update.nll) for update in updates) == pytest.approx(whole, rel=1e-5)


@SCANS
def test_truncation_updates_only_where_a_frame_is_scored(scan):
    data = dataset("categorical", 6, 4, lengths=[9, 9, 5], scored=1)
    model = make_model("gru", data, scan=scan, bptt_steps=2)
    updates = model.engine.train(whole_batch(data.train), 0.0, 0)
    assert [update.frames for update in updates] == [1, 2]
    total = model.score(data.train).piece_nll.sum()
    assert sum(float(update.nll) for update in updates) == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize(
    ("schedule", "peer", "options"),
    [
        ("linear", "LinearLR", {"start_factor": 1, "end_factor": 0, "total_iters": 30}),
        ("cosine", "CosineAnnealingLR", {"T_max": 30}),
        ("plateau", "ReduceLROnPlateau", {"factor": 0.5, "patience": 3, "threshold": 0}),
    ],
)
def test_schedules_equal_torch(schedule, peer, options):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler = getattr(torch.optim.lr_scheduler, peer)(optimizer, **options)
    nlls = (np.random.default_rng(0).random(30) + np.linspace(2, 1, 30)).tolist()
    settings = Settings(schedule=schedule, learning_rate=0.1, epochs=30)
    for epoch, nll in enumerate(nlls):
        assert learning_rate(settings, epoch, nlls[:epoch]) == pytest.approx(
            optimizer.param_groups[0]["lr"]
        )
        optimizer.step()
        scheduler.step(*[nll] * (schedule == "plateau"))
    assert optimizer.param_groups[0]["lr"] < 0.1


def test_an_epoch_holds_each_piece_once_and_no_shift_loses_a_note():
    pieces = [np.eye(88, dtype=np.uint8)[keys] for keys in ([1, 40], [40, 86, 3], [44])]
    loader, seen = (
        TrainingBatches(Sequences.from_pieces(pieces), 2, 5, seed=0),
        {0: set(), 1: set(), 2: set()},
    )
    for loader.epoch in range(100):
        (batches,) = loader
        assert sorted(piece for batch in batches for piece in batch.pieces) == [0, 1, 2]
        for batch in batches:
            for piece, shift in zip(batch.pieces, batch.shifts, strict=True):
                seen[piece].add(shift)
    assert seen == {0: set(range(-1, 6)), 1: set(range(-3, 2)), 2: set(range(-5, 6))}


def test_gradient_flow_equals_autograd():
    data = dataset(lengths=[12, 9, 12, 10])
    network = make_model("tanh", data).network.double()
    (layer,), squares = network.layers, []
    for piece, end in zip(*probes.flow_frames(data.valid), strict=True):
        frames = torch.tensor(data.valid.targets[data.valid.offsets[piece] :][:end]).double()
        states = [torch.zeros(17).double()]
        for x in [torch.zeros(88).double(), *frames[:-1]]:
            states.append(
                torch.tanh(
                    x @ layer.weight[:, 0] + layer.bias[0] + states[-1] @ layer.cell.recurrent
                )
            )
        logits = states[-1] @ network.weight + network.bias
        nll = nn.functional.binary_cross_entropy_with_logits(logits, frames[-1], reduction="sum")
        squares.append([g.square().sum() for g in torch.autograd.grad(nll, states[:0:-1])][:8])
    flow = probes.gradient_flow(network, data.valid)
    assert flow[:8] == pytest.approx(np.sqrt(np.mean(squares, 0)))


def test_a_linear_recurrence_decays_by_its_factor():
    data = dataset("categorical", 6, 4, lengths=[30] * 5, scored=1)
    network = make_model(f"{OWN}:Linear", data).network
    with torch.no_grad():
        network.layers[0].cell.recurrent.copy_(0.8 * torch.linalg.qr(torch.randn(17, 17)).Q)
    flow = probes.gradient_flow(network, data.valid)
    assert flow / flow[0] == pytest.approx(0.8 ** np.arange(30), rel=1e-4)
