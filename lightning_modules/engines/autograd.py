"""Runs a network in torch, on any device and dtype, around whichever scan it is given."""

import functools
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout

from lightning_modules.batches import Window
from lightning_modules.engines.base import Cut, Engine
from lightning_modules.network import Network
from lightning_modules.scan.eager import EagerPass, Scan, Scanned
from lightning_modules.sequences import ReservoirStates, Sequences
from lightning_modules.settings import Settings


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
    for layer, scan, history in zip(network.layers, scans, histories, strict=True):
        below = dropout(passes[-1].output, rate, rate > 0) if passes else inputs
        passes.append(scan(layer(below), window, history, watch))
    return passes


def eager_scans(network: Network) -> list[Scan]:
    return [functools.partial(EagerPass, layer.cell) for layer in network.layers]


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
        self._slots = {id(p): flat.view(flat.gradient, p) for p in flat.parameters}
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

    def backpropagate(
        self, cuts: Sequence[Cut], frames: int, flow_weight: float
    ) -> tuple[Tensor, Tensor]:
        (cut,) = cuts
        top, targets, passes = self.forward(cut, training=True, watch=flow_weight > 0)
        nll = self.network.head.nll(self._read_out(top, cut), targets).sum()
        (nll / frames).backward()
        gradients = {id(p): p.grad for p in self.weights.parameters if p.grad is not None}
        self.network.zero_grad()
        penalty = torch.zeros_like(nll)
        if flow_weight > 0 and passes:
            flows = [scanned.flow() for scanned in passes]
            terms = torch.stack([flow.terms for flow in flows]).sum().clamp(min=1)
            penalty = torch.stack([flow.penalty for flow in flows]).sum() / terms
            for matrix, gradient in (pair for flow in flows for pair in flow.gradients):
                if id(matrix) in gradients:
                    gradients[id(matrix)].addcdiv_(gradient, terms, value=flow_weight)
        torch._foreach_copy_([self._slots[key] for key in gradients], list(gradients.values()))
        return nll.detach(), penalty

    @torch.no_grad()
    def update(self, rate: float) -> tuple[Tensor, Tensor]:
        weights, optimizer = self.weights, self.optimizer
        gradient = weights.gradient.where(weights.free, 0)
        weights.gradient.zero_()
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
    def evaluate(self, cut: Cut, lane: int) -> tuple[np.ndarray, Tensor, Tensor]:
        top, targets, _ = self.forward(cut)
        outputs = self._read_out(top, cut)
        return self.network.head.nll(outputs, targets)[:, 0].cpu().numpy(), outputs, targets

    @torch.no_grad()
    def top_states(self, cut: Cut, lane: int) -> np.ndarray:
        return self.forward(cut)[0].cpu().numpy()

    def forward(
        self, cut: Cut, *, training: bool = False, watch: bool = False
    ) -> tuple[Tensor, Tensor, list[Scanned]]:
        """The read-out's inputs for all rows, the scored rows' targets, and each layer's pass."""
        network, settings, sequences = self.network, self.settings, cut.batch.sequences
        network.train(training)
        rate = settings.dropout * training
        inputs, targets = self._on_device(sequences)
        top = self._rows(inputs, cut.window.inputs, cut, network.layout.inputs)
        passes: list[Scanned] = []
        if not isinstance(sequences, ReservoirStates):
            top = dropout(top, settings.input_dropout, training)
            passes = run_layers(
                network, self.scans, top, cut.window, cut.histories, rate=rate, watch=watch
            )
            if cut.continues:
                cut.histories[:] = [scanned.history() for scanned in passes]
            top = passes[-1].output
        scored = self._rows(targets, cut.window.targets, cut, network.layout.outputs)
        return dropout(top, rate, training), scored, passes

    def _read_out(self, top: Tensor, cut: Cut) -> Tensor:
        if cut.batch.sequences.scored is not None:
            top = top[self._send(cut.window.targets[2])]
        return torch.addmm(self.network.bias, top, self.network.weight)

    def _on_device(self, sequences: Sequences) -> list[Tensor]:
        if sequences not in self._resident:
            arrays = [a for a in (sequences.inputs, sequences.targets) if a is not None]
            tensors = [torch.tensor(a, device=self.weights.values.device) for a in arrays]
            self._resident[sequences] = [tensors[0], tensors[-1]]
        return self._resident[sequences]

    def _rows(self, frames: Tensor, places: np.ndarray, cut: Cut, width: int) -> Tensor:
        index = self._send(places[0])
        rows = dense_frames(frames[index], width, self.weights.values.dtype)
        if cut.batch.shifts.any():
            shifts = self._send(cut.batch.shifts[places[1]])
            rows = rows.gather(
                1, (torch.arange(width, device=rows.device) - shifts[:, None]) % width
            )
        return rows.where(index[:, None] >= 0, 0) if (places[0] < 0).any() else rows

    def _send(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(indices).to(self.weights.values.device, non_blocking=True)
