"""Each family against something independent, and what every cell must do."""

import numpy as np
import pytest
import torch
from reservoirpy.nodes import Reservoir
from scipy.special import expit
from torch import nn

from lightning_modules import probes
from lightning_modules.batches import Window
from lightning_modules.errors import InputError
from lightning_modules.network import build_network, trial_size
from lightning_modules.scan.eager import EagerPass
from lightning_modules.sequences import Layout, Sequences
from lightning_modules.settings import Settings
from tests.models.contract import (
    CELLS,
    EXAMPLE,
    VARIANTS,
    assert_close,
    dataset,
    gradients,
    make_model,
    whole_batch,
)

MUSIC = dataset()
KEYS = MUSIC.layout
SCANS = pytest.mark.parametrize("scan", ["eager", "numba"])


def pieces_of(split):
    return np.split(split.targets, split.offsets[1:-1])


def delayed(piece):
    return np.concatenate([np.zeros((1, piece.shape[1])), piece[:-1]]).astype(np.float32)


def states_of(model):
    return np.split(model.engine.reservoir_states(MUSIC.train).inputs, MUSIC.train.offsets[1:-1])


@SCANS
@pytest.mark.parametrize(
    ("cell", "kind", "order"),
    [
        ("tanh", nn.RNN, ["candidate"]),
        ("lstm", nn.LSTM, ["input", "forget", "candidate", "output"]),
        ("gru-after", nn.GRU, ["reset", "update", "candidate"]),
    ],
)
def test_outputs_and_gradients_equal_torch_nn(cell, kind, order, scan):
    model = make_model(CELLS[cell], layers=2, scan=scan)
    ours = {n: p.detach().double().requires_grad_() for n, p in model.network.named_parameters()}
    theirs = {}
    for k, layer in enumerate(model.network.layers):
        at, own = [layer.cell.gates.index(gate) for gate in order], f"stack.{k}.cell."
        names = {"tanh": ["recurrent"], "lstm": [f"recurrent.{g}" for g in order]}.get(cell, order)
        hidden_bias = [
            torch.zeros(17 * (len(order) - 1)),
            ours.get(own + "inner_bias", torch.zeros(17)),
        ]
        theirs |= {
            f"weight_ih_l{k}": ours[f"stack.{k}.weight"][:, at].flatten(1).T,
            f"bias_ih_l{k}": ours[f"stack.{k}.bias"][at].flatten(),
            f"weight_hh_l{k}": torch.cat([ours[own + name].T for name in names]),
            f"bias_hh_l{k}": torch.cat(hidden_bias).double(),
        }
    peer, total = kind(88, 17, num_layers=2).double(), 0
    for piece, states in zip(pieces_of(MUSIC.train), states_of(model), strict=True):
        output, _ = torch.func.functional_call(peer, theirs, torch.tensor(delayed(piece)).double())
        assert_close(states, output)
        logits = output @ ours["weight"] + ours["bias"]
        total -= (
            torch.distributions.Bernoulli(logits=logits)
            .log_prob(torch.tensor(piece).double())
            .sum()
        )
    (total / len(MUSIC.train.targets)).backward()
    found = gradients(model.engine, whole_batch(MUSIC.train))
    assert_close(found[0, "nll"], total)
    for name, parameter in ours.items():
        assert_close(found[0, name], parameter.grad, name)


@SCANS
@pytest.mark.parametrize("density", [0.1, 1.0])
def test_reservoir_states_equal_reservoirpy(scan, density):
    cell = {"name": "esn", "leak_rate": 0.3, "density": density}
    model = make_model(cell, hidden_size=50, scan=scan)
    (layer,) = model.network.layers
    weights = {"W": layer.cell.recurrent.T, "Win": layer.weight[:, 0].T, "bias": layer.bias[0]}
    for piece, states in zip(pieces_of(MUSIC.train), states_of(model), strict=True):
        peer = Reservoir(lr=0.3, **{name: w.double().numpy() for name, w in weights.items()})
        assert_close(states, peer.run(delayed(piece).astype(np.float64)))


def lstm_by_hand(variant, w, xs):
    h = c = np.zeros(17)
    old = {gate: np.zeros(17) for gate in ("input", "forget", "output")}
    for x in xs:

        def gate(name, cell, x=x, h=h, old=old):
            if variant == f"no_{name}_gate":
                return 1
            total = x[name] + h @ w[f"recurrent.{name}"]
            if variant != "no_peepholes":
                total += w[f"peephole.{name}"] * cell
            if variant == "full_gate_recurrence":
                total += sum(old[source] @ w[f"between.{source}_{name}"] for source in old)
            return expit(total)

        z = x["candidate"] + h @ w["recurrent.candidate"]
        i = gate("input", c)
        f = 1 - i if variant == "coupled" else gate("forget", c)
        c = f * c + i * (z if variant == "no_input_activation" else np.tanh(z))
        o = gate("output", c)
        h = o * (c if variant == "no_output_activation" else np.tanh(c))
        old = {"input": i, "forget": f, "output": o}
        yield h


def others_by_hand(cell, w, xs):
    past = [np.zeros(17)] * 5
    for t, x in enumerate(xs):
        h = past[-1]
        if cell == "gru":
            z, r = (expit(x[gate] + h @ w[gate]) for gate in ("update", "reset"))
            new = (1 - z) * h + z * np.tanh(x["candidate"] + (r * h) @ w["candidate"])
        elif cell.startswith("leaky"):
            alpha = expit(w["memory"]) * (np.arange(17) < (8 if cell == "leaky-learned" else 4))
            new = alpha * h + (1 - alpha) * np.tanh(x["candidate"] + h @ w["recurrent"])
        elif cell == "skip":
            new = np.tanh(x["candidate"] + h @ w["short"] + past[-3] @ w["long"])
        elif cell == "skip-long_only":
            short = (h @ w["short"]) * (np.arange(17) >= 8)
            new = np.tanh(x["candidate"] + short + past[-5] @ w["long"])
        else:
            new = h.copy()
            for k, (low, high) in enumerate([(0, 6), (6, 12), (12, 17)]):
                if t % 2**k == 0:
                    heard = h[low:] @ w["recurrent"][low:, low:high]
                    new[low:high] = np.tanh(x["candidate"][low:high] + heard)
        past.append(new)
        yield new


OTHERS = ["gru", "leaky", "leaky-learned", "skip", "skip-long_only", "clockwork"]


@pytest.mark.parametrize("cell", OTHERS + [f"lstm-{variant}" for variant in VARIANTS])
def test_equations(cell):
    model = make_model(CELLS[cell], scan="eager")
    (layer,) = model.network.layers
    w = {name: p.detach().double().numpy() for name, p in layer.cell.named_parameters()}
    for piece, states in zip(pieces_of(MUSIC.train), states_of(model), strict=True):
        projected = (
            np.tensordot(delayed(piece), layer.weight.detach(), 1) + layer.bias.detach().numpy()
        )
        xs = [dict(zip(layer.cell.gates, x.astype(np.float64), strict=True)) for x in projected]
        by_hand = others_by_hand(cell, w, xs) if cell in OTHERS else lstm_by_hand(cell[5:], w, xs)
        assert_close(states, np.array(list(by_hand)))


@pytest.mark.parametrize("cell", CELLS)
def test_gradcheck(cell):
    cell = make_model(CELLS[cell], hidden_size=4).network.layers[0].cell.double()
    rows = Window(0, np.array([0, 2, 4, 6, 7, 8, 9, 10]), None, None)
    gates = torch.randn(10, len(cell.gates), 4, dtype=torch.float64, requires_grad=True)
    learned = [p for p in cell.parameters() if p.requires_grad]

    def run(gates, *_):
        return EagerPass(cell, gates, rows, None, False).output

    assert torch.autograd.gradcheck(run, (gates, *learned), fast_mode=True)


@pytest.mark.parametrize("cell", CELLS)
def test_a_frame_affects_only_later_predictions(cell):
    network = make_model(CELLS[cell]).network
    changed = Sequences(offsets=MUSIC.test.offsets, targets=MUSIC.test.targets.copy())
    changed.targets[7] ^= 1
    before, after = (probes.predict(network, split, 0, 13) for split in (MUSIC.test, changed))
    assert torch.equal(before[:8], after[:8])
    assert not torch.allclose(before[8], after[8])


@pytest.mark.parametrize("cell", CELLS)
def test_nll_ignores_batch_size_order_and_windows(cell):
    model = make_model(CELLS[cell], layers=2)
    together = model.score(MUSIC.test).piece_nll
    model.engine.scoring_pieces, model.engine.scoring_rows = 1, 2
    backwards = model.score(Sequences.from_pieces(pieces_of(MUSIC.test)[::-1]))
    assert backwards.piece_nll[::-1] == pytest.approx(together, rel=1e-5)


@pytest.mark.parametrize(
    ("cell", "recurrent"),
    [
        ("tanh", 89 * 17 + 17 * 17),
        ("lstm", 4 * (89 * 17 + 17 * 17)),
        ("lstm-coupled", 3 * (89 * 17 + 17 * 17) + 2 * 17),
        ("gru-after", 3 * (89 * 17 + 17 * 17) + 17),
        ("leaky", 89 * 17 + 17 * 17),
        ("leaky-learned", 89 * 17 + 17 * 17 + 8),
        ("skip-long_only", 89 * 17 + 17 * 17 + 17 * 9),
        ("clockwork", 89 * 17 + 6 * 17 + 6 * 11 + 5 * 5),
        ("esn", 0),
    ],
)
def test_parameter_count(cell, recurrent):
    settings = Settings.from_mapping({"cell": CELLS[cell], "hidden_size": 17})
    assert trial_size(settings, KEYS, None) == (17, recurrent + 18 * 88)


def test_a_deep_read_out_is_a_perceptron_on_the_state_and_the_input():
    network = make_model("tanh", readout_layers=2, readout_size=9, direct=True).network
    linear = [nn.Linear(17 + 88, 9), nn.Linear(9 + 88, 9), nn.Linear(9 + 88, 88)]
    rows, inputs = states, _ = torch.randn(6, 17 + 88).split([17, 88], 1)
    for peer, (weight, bias), direct in zip(linear, network.stages, network.direct, strict=True):
        peer.weight.data, peer.bias.data = torch.cat([weight, direct]).T, bias
        outputs = peer(torch.cat([rows, inputs], 1))
        rows = outputs.relu()
    torch.testing.assert_close(network.read_out(states, inputs), outputs)
    assert network.count() == 106 * 17 + sum(p.numel() for p in nn.ModuleList(linear).parameters())


@pytest.mark.parametrize("cell", [cell for cell in CELLS if ".py" not in str(CELLS[cell])])
@pytest.mark.parametrize("budget", [5_000, 20_000])
def test_a_budget_gives_the_widest_net_that_fits(cell, budget):
    def size(**width):
        return trial_size(
            Settings.from_mapping({"cell": CELLS[cell], "layers": 2, **width}), KEYS, None
        )

    width, count = size(parameter_budget=budget)
    assert count <= budget < size(hidden_size=width + 1)[1]
    assert size(parameter_budget=count) == (width, count)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"parameter_budget": 100}, "too small"),
        ({"hidden_size": 16_000, "layers": 60}, "more than"),
        ({"cell": "esn", "parameter_budget": 400_000_000}, "more than"),
        ({"cell": {"name": "clockwork", "groups": 9}, "hidden_size": 8}, "at least 9 units"),
    ],
)
def test_impossible_sizes(settings, message):
    with pytest.raises(InputError, match=message):
        trial_size(Settings.from_mapping(settings), KEYS, None)


def drawn(cell, size=120):
    network = build_network(Settings.from_mapping({"cell": cell, "hidden_size": size}), KEYS, None)
    torch.manual_seed(0)
    network.initialise(torch.tensor(MUSIC.train.targets).float())
    return network.requires_grad_(False)


@pytest.mark.parametrize("name", ["tanh", "esn"])
def test_spectral_radius(name):
    matrix = drawn({"name": name, "spectral_radius": 1.3}).layers[0].cell.recurrent
    assert abs(np.linalg.eigvals(matrix.double().numpy())).max() == pytest.approx(1.3, rel=1e-4)
    assert (matrix != 0).float().mean() == pytest.approx(0.1 if name == "esn" else 1, rel=1e-3)


def test_init_scale_covers_every_weight_and_zeroes_the_biases():
    for name, weight in drawn({"name": "tanh", "init_scale": 0.1}).named_parameters():
        assert weight.square().mean().sqrt() == pytest.approx(
            0 if "bias" in name else 0.1, rel=0.03
        )


def test_leaky_time_constants_lie_in_their_range():
    cell = drawn({"name": "leaky", "time_constants": [3, 40]}).layers[0].cell
    constants = 1 / (1 - cell.memory[:30].sigmoid())
    assert 3 <= constants.min() < 4
    assert 20 < constants.max() <= 40.01


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x.candidate", "x.candidat", r"mine.py:18: AttributeError.*candidat"),
        ("def step(self, x, h):", "def step(self, x, h)", r"mine.py:16: expected ':'"),
        ("class MinimalGated", "class MinimalGate", "Did you mean MinimalGate"),
        ("forget * candidate", "forget * candidate, h", "one .rows, size. tensor for each"),
        ("import torch", "import tourch", "mine.py:1: ModuleNotFoundError"),
    ],
)
def test_a_mistake_in_a_users_cell_is_named(old, new, message):
    settings = Settings.from_mapping({"cell": "mine.py:MinimalGated"})
    with pytest.raises(InputError, match=message):
        trial_size(
            settings,
            Layout(kind="binary", inputs=3, outputs=3),
            EXAMPLE.read_text().replace(old, new),
        )


@pytest.mark.parametrize("cell", ["lstm", "skip", "clockwork"])
def test_frames_drawn_one_by_one_are_those_that_a_whole_pass_predicts(cell):
    model, start = make_model(CELLS[cell], layers=2, direct=True), MUSIC.train.targets[:3]
    model.network.bias.data.zero_()  # so that about half of the keys sound
    piece = np.concatenate(
        [start, probes.generate(model.network, start, 20, seed=0, temperature=1e-9)]
    )
    outputs = probes.predict(model.network, Sequences.from_pieces([piece]), 0, len(piece))
    assert len(np.unique(piece, axis=0)) > 10
    assert np.array_equal(piece[3:], outputs[3:] > 0)
