"""Runs a network in torch, on any device and dtype, around whichever scan it is given."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout

from lightning_modules.batches import Window
from lightning_modules.engines.base import Cut, Engine
from lightning_modules.network import Layer, Network
from lightning_modules.scan.eager import EagerPass, Scanned
from lightning_modules.sequences import ReservoirStates, Sequences
from lightning_modules.settings import Settings


class Scan(Protocol):
    def __call__(
        self, inputs: Tensor, window: Window, history: Tensor | None, watch: bool
    ) -> Scanned:
        """Runs one layer over `inputs` [rows, inputs], from `history` (None: zeros)."""


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Does not wait for the device, as a copy from memory that is not pinned may."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


@contextmanager
def full_precision() -> Iterator[None]:
    """Keeps float32 products from TF32, which is cuDNN's default and costs three digits."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.rnn]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def dense_frames(frames: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """[rows, width], with symbols one-hot."""
    if frames.dim() == 1:
        frames = frames[:, None] == torch.arange(width, device=frames.device)
    return frames.to(dtype)


def run_layers(
    network: Network,
    scans: Sequence[Scan],
    inputs: Tensor,
    window: Window,
    histories: Sequence[Tensor | None],
    *,
    rate: float = 0.0,
    watch: bool = False,
) -> list[Scanned]:
    """Each layer's pass, with dropout at `rate` between layers."""
    passes: list[Scanned] = []
    for _, scan, history in zip(network.layers, scans, histories, strict=True):
        below = dropout(passes[-1].output, rate, rate > 0) if passes else inputs
        passes.append(scan(below, window, history, watch))
    return passes


def eager_scans(network: Network) -> list[Scan]:
    def scan(layer: Layer, inputs: Tensor, *rest: Any) -> Scanned:
        return EagerPass(layer.cell, layer(inputs), *rest)

    return [functools.partial(scan, layer) for layer in network.layers]


class AutogradEngine(Engine):
    """No method of an update reads a number back from the device."""

    scoring_pieces, scoring_rows = 256, 32_768

    def __init__(
        self, network: Network, settings: Settings, scans: Sequence[Scan] = (), name: str = "eager"
    ) -> None:
        super().__init__(network, settings)
        self.name = name
        self.scans = scans or eager_scans(network)
        self._clean = self.weights.values
        flat = self.weights
        # Where the parameters' entries lie in the flat buffers, so that one call fills them all.
        entries = torch.arange(len(flat.values), device=flat.values.device)
        self._entries = torch.cat([flat.view(entries, p).flatten() for p in flat.parameters])
        self._resident: WeakKeyDictionary[Sequences, list[Tensor]] = WeakKeyDictionary()

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def perturb(self) -> None:
        if self.settings.weight_noise:
            values = self.weights.values
            self._clean = values.clone()
            values.addcmul_(
                torch.randn_like(values), self.weights.free, value=self.settings.weight_noise
            )

    @full_precision()
    def backpropagate(
        self, cuts: Sequence[Cut], frames: int, flow_weight: float
    ) -> tuple[Tensor, Tensor | float]:
        (cut,) = cuts
        top, inputs, targets, passes = self.forward(cut, training=True, watch=flow_weight > 0)
        outputs = self._read_out(top, inputs, cut, self.settings.dropout)
        nll = self._send_back(outputs, targets, frames)
        gradients = {}
        for p in self.weights.parameters:
            gradients[id(p)], p.grad = torch.zeros_like(p) if p.grad is None else p.grad, None
        penalty = nll * 0 if self.flow_weight else 0.0  # all of a trial's are of one type
        if flow_weight > 0 and passes:
            flows = [scanned.flow() for scanned in passes]
            terms = torch.stack([flow.terms for flow in flows]).sum().clamp(min=1)
            penalty = torch.stack([flow.penalty for flow in flows]).sum() / terms
            for matrix, gradient in (pair for flow in flows for pair in flow.gradients):
                gradients[id(matrix)].addcdiv_(gradient, terms, value=flow_weight)
        joined = torch.cat([gradient.flatten() for gradient in gradients.values()])
        self.weights.gradient.index_copy_(0, self._entries, joined)
        return nll, penalty

    def _send_back(self, outputs: Tensor, targets: Tensor, frames: int) -> Tensor:
        """Back-propagates the NLL over `frames`, and returns its sum."""
        nll = self.network.head.nll(outputs, targets).sum()
        (nll / frames).backward()
        return nll.detach()

    @torch.no_grad()
    def update(self, rate: float) -> tuple[Tensor, Tensor]:
        weights, optimizer = self.weights, self.optimizer
        gradient = weights.gradient.where(weights.free, 0)
        # In float64, so that a huge gradient is clipped rather than taken for an infinite one.
        norm = torch.linalg.vector_norm(gradient, dtype=torch.float64)
        finite = norm.isfinite()
        moments = list(optimizer.moments)
        factors = optimizer.factors(rate, optimizer.steps + 1)
        new = optimizer.apply(self._clean, gradient, moments, norm, *factors)
        for value, old, out in zip(
            new, [self._clean, *moments], [weights.values, *moments], strict=True
        ):
            torch.where(finite, value, old, out=out)
        optimizer.steps += finite
        return norm, torch.linalg.vector_norm(gradient, torch.inf)

    @torch.no_grad()
    @full_precision()
    def evaluate(self, cut: Cut, lane: int) -> tuple[np.ndarray, Tensor, Tensor]:
        top, inputs, targets, _ = self.forward(cut)
        outputs = self._read_out(top, inputs, cut)
        return self.network.head.nll(outputs, targets)[:, 0].cpu().numpy(), outputs, targets

    @torch.no_grad()
    @full_precision()
    def top_states(self, cut: Cut, lane: int) -> np.ndarray:
        return self.forward(cut)[0].cpu().numpy()

    def forward(
        self, cut: Cut, *, training: bool = False, watch: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, list[Scanned]]:
        """All rows' top states and inputs, the scored rows' targets, and each layer's pass."""
        network, settings, sequences = self.network, self.settings, cut.batch.sequences
        if network.training != training:
            network.train(training)
        rate = settings.dropout * training
        inputs, targets = self._on_device(sequences)
        places = cut.window.inputs, cut.window.targets
        sent = send(np.concatenate([rows[0] for rows in places]), inputs.device)
        frames = sent.split([rows.shape[1] for rows in places])
        top = inputs = self._rows(inputs[frames[0]], cut, places[0][1], network.layout.inputs)
        passes: list[Scanned] = []
        if not isinstance(sequences, ReservoirStates):
            inputs = dropout(inputs, settings.input_dropout, training)
            passes = run_layers(
                network, self.scans, inputs, cut.window, cut.histories, rate=rate, watch=watch
            )
            if cut.continues:
                cut.histories[:] = [scanned.history() for scanned in passes]
            top = passes[-1].output
        targets = self._rows(targets[frames[1]], cut, places[1][1], network.layout.outputs)
        return dropout(top, rate, training), inputs, targets, passes

    def _read_out(self, top: Tensor, inputs: Tensor, cut: Cut, rate: float = 0.0) -> Tensor:
        if cut.batch.sequences.scored is not None:
            rows = send(cut.window.targets[2], top.device)
            top, inputs = top.index_select(0, rows), inputs.index_select(0, rows)
        return self.network.read_out(top, inputs, rate)

    def _on_device(self, sequences: Sequences) -> list[Tensor]:
        """The inputs and the targets. Frame -1, which pieces without inputs start on, is blank."""
        if sequences not in self._resident:
            device, targets = self.weights.values.device, sequences.targets
            if sequences.inputs is None:
                blank = np.full_like(targets[:1], -1 if targets.ndim == 1 else 0)
                tensors = [torch.from_numpy(np.concatenate([targets, blank])).to(device)] * 2
            else:
                tensors = [torch.tensor(a, device=device) for a in (sequences.inputs, targets)]
            self._resident[sequences] = tensors
        return self._resident[sequences]

    def _rows(self, frames: Tensor, cut: Cut, members: np.ndarray, width: int) -> Tensor:
        rows = dense_frames(frames, width, self.weights.values.dtype)
        if cut.batch.shifts.any():
            shifts = send(cut.batch.shifts[members], rows.device)
            keys = torch.arange(width, device=rows.device)
            rows = rows.gather(1, (keys - shifts[:, None]) % width)
        return rows
