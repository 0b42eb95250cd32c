"""Looks inside a network, and samples from it. These are short jobs, done on the eager loop."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lightning_modules.batches import Batch, Window, window
from lightning_modules.engines.autograd import dense_frames, eager_scans, run_layers, torch_threads
from lightning_modules.network import Network
from lightning_modules.sequences import Sequences

_FLOW_PIECES = 32
_FLOW_STEPS = 100  # for data in which every frame is scored. A task is followed to its start


def _dense(network: Network, frames: np.ndarray, width: int) -> Tensor:
    return dense_frames(torch.tensor(frames), width, network.weight.dtype).to(network.weight.device)


def _inputs(network: Network, sequences: Sequences, rows: Window) -> Tensor:
    inputs = _dense(network, sequences.input_frames[rows.inputs[0]], network.layout.inputs)
    inputs[rows.inputs[0] < 0] = 0
    return inputs


def _run(network: Network, inputs: Tensor, rows: Window, watch: bool = False) -> tuple:
    network.eval()
    histories = [None] * len(network.layers)
    passes = run_layers(network, eager_scans(network), inputs, rows, histories, watch=watch)
    return network.read_out(passes[-1].output, inputs), passes


@torch.no_grad()
def predict(network: Network, sequences: Sequences, piece: int, frames: int) -> Tensor:
    """The outputs for the first frames of one piece."""
    rows = window(Batch(sequences, np.array([piece]), np.zeros(1, np.int64)), 0, frames)
    return _run(network, _inputs(network, sequences, rows), rows)[0]


@torch.enable_grad()
def gradient_flow(network: Network, sequences: Sequences) -> np.ndarray:
    """The size of the gradient that one frame's NLL sends to the states k = 0, 1, ... steps back.

    It is the root mean square, over pieces, of the norm over all layers' states.
    """
    pieces, ends = flow_frames(sequences)
    order = np.argsort(-ends, kind="stable")
    pieces, ends = pieces[order], ends[order]
    # The pieces up to their chosen frames, as sequences of their own with that frame scored.
    starts = sequences.offsets[pieces]
    frames = np.concatenate([np.arange(s, s + end) for s, end in zip(starts, ends, strict=True)])
    last = starts + ends - 1 if sequences.scored is None else (pieces + 1) * sequences.scored - 1
    heads = Sequences(
        offsets=np.cumsum([0, *ends]),
        targets=sequences.input_frames[frames],
        inputs=None if sequences.inputs is None else sequences.inputs[frames],
        scored=1,
    )
    members = np.arange(len(pieces))
    rows = window(Batch(heads, members, np.zeros_like(members)), 0, int(ends[0]))
    outputs, passes = _run(network, _inputs(network, heads, rows), rows, watch=True)
    targets = _dense(network, sequences.targets[last[rows.targets[1]]], network.layout.outputs)
    nll = network.head.nll(outputs[rows.targets[2]], targets).sum()
    errors = torch.autograd.grad(nll, [scanned.probe for scanned in passes])
    squares = torch.cat(errors, 1).double().square().sum((1, 2))
    steps = np.repeat(np.arange(len(rows.first) - 1), np.diff(rows.first))
    back = ends[rows.inputs[1]] - 1 - steps
    mean = np.bincount(back, squares.cpu().numpy()) / np.bincount(back)
    return np.sqrt(mean[: int(np.median(ends))])


def flow_frames(sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """Which pieces `gradient_flow` reads, and how many frames of each."""
    pieces = np.unique(np.linspace(0, len(sequences) - 1, _FLOW_PIECES).astype(np.int64))
    lengths = sequences.lengths[pieces]
    if sequences.scored is not None:
        return pieces, lengths
    # Ends are staggered, so that neither a closing chord nor one phase of a clock stands for all.
    ends = np.minimum(lengths, _FLOW_STEPS + 16)
    return pieces, ends - np.arange(len(pieces)) % np.clip(ends // 4, 1, 16)


@torch.no_grad()
def generate(
    network: Network,
    prefix: np.ndarray,
    frames: int,
    seed: int,
    temperature: float,
    on_frame: Callable[[int], None] = lambda done: None,
) -> np.ndarray:
    """Samples the frames that follow `prefix`, which may be empty, in its dtype.

    A frame's input is the last `layout.inputs` values before it, zeros at the start.
    """
    layout = network.layout
    values = _dense(network, prefix, layout.outputs).flatten()
    values = torch.cat([values.new_zeros(layout.inputs), values])
    inputs = values.unfold(0, layout.inputs, layout.outputs)
    rows = Window(0, np.arange(len(inputs) + 1), np.empty(0), np.empty(0))
    new = np.empty((frames, *prefix.shape[1:]), prefix.dtype)
    # Threads gain nothing on single rows, and on a busy machine they wait for each other.
    with torch_threads(1), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        outputs, passes = _run(network, inputs, rows)
        steps, last = list(zip(network.layers, passes, strict=True)), inputs[-1:]
        for done in range(frames):
            on_frame(done)
            frame = network.head.sample(outputs[-1:].cpu(), temperature)
            new[done] = frame.argmax().item() if prefix.ndim == 1 else frame[0].numpy()
            state = last = torch.cat([last, frame.to(last)], 1)[:, -layout.inputs :]
            time = last.new_full((1, 1), len(inputs) + done)
            for layer, scanned in steps:
                state = scanned.step(layer(state), time)
            outputs = network.read_out(state, last)
    return new
