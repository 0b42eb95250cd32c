"""Runs a network on a CPU with no autograd: a few dozen kernel calls make a whole update."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_modules.batches import Batch
from lightning_modules.engines.base import Cut, Engine
from lightning_modules.engines.fused_lane import Lane
from lightning_modules.engines.fused_layer import FusedLayer, View
from lightning_modules.engines.fused_readout import FusedReadout
from lightning_modules.network import Network
from lightning_modules.scan.cpu.buffers import aligned
from lightning_modules.scan.cpu.passes import add_noise, merge_gradients
from lightning_modules.scan.cpu.products import Factors
from lightning_modules.scan.cpu.rowwise import RowKernel
from lightning_modules.scan.cpu.target import TILE_ROWS, padded
from lightning_modules.scan.graph import Graph
from lightning_modules.settings import Settings

# Waking a thread takes about as long as this many multiply-adds, or a pass over this many weights.
_WORK_PER_THREAD, _WEIGHTS_PER_THREAD = 2_000_000, 100_000
# A net with fewer weights stays in cache, so its frames should too: it runs a batch part by part.
_CACHED_WEIGHTS, _CACHED_ROWS = 150_000, 2560


class FusedEngine(Engine):
    """Raises `Untraceable` for a cell that kernels cannot be made from."""

    name = "numba"
    scoring_pieces, scoring_rows = 32, 512

    def __init__(self, network: Network, settings: Settings, threads: int = 1) -> None:
        super().__init__(network, settings)
        self._factors = Factors()
        self._flow = self.flow_weight > 0
        flat = self.weights
        self._values, self._free = flat.values.numpy(), flat.free.numpy().view(np.uint8)
        self._clean = aligned(len(self._values)) if settings.weight_noise else self._values
        self._steps = self.optimizer.steps.numpy()
        # Each lane's gradient of the NLL and, if it is on, of the regulariser.
        kinds = 1 + self._flow
        self._parts = aligned(threads * kinds * len(self._values)).reshape(threads * kinds, -1)
        flat.gradient = torch.from_numpy(self._parts[0])
        values = self._view(self._values)
        layers = [
            FusedLayer(layer, values, self._factors, flow=self._flow, lowest=index == 0)
            for index, layer in enumerate(network.layers)
        ]
        readout = FusedReadout(network, values, self._factors)
        self._lanes = [
            Lane(network, settings, layers, readout, (self._view(own[0]), self._view(own[-1])))
            for own in self._parts.reshape(threads, kinds, -1)
        ]
        self._pool = ThreadPoolExecutor(
            threads, initializer=torch.set_flush_denormal, initargs=(True,)
        )
        shares = max(1, min(threads, len(self._values) // _WEIGHTS_PER_THREAD))
        size = padded(-(-len(self._values) // shares))
        self._shares = [slice(at, at + size) for at in range(0, len(self._values), size)]
        self._rules = [self._compile_rule(share) for share in self._shares]
        self._to_merge = [(self._parts[:, share], self._free[share]) for share in self._shares]
        self._part_weights = np.ones(len(self._parts))
        self._busy = 1  # the lanes that the last batch was divided among
        self._measure = 0.0, 0.0  # the last gradient's norm and peak

    def _view(self, buffer: np.ndarray) -> View:
        def view(tensor: Tensor) -> np.ndarray:
            if tensor.requires_grad:
                whole = self.weights.padded_view(torch.from_numpy(buffer), tensor).numpy()
            else:
                *rows, columns = tensor.shape or (1,)
                whole = aligned(math.prod(rows) * padded(columns)).reshape(*rows, -1)
                whole[..., :columns] = tensor.numpy()
            return whole.reshape(len(whole) if whole.ndim > 1 else 1, -1)

        return view

    def _compile_rule(self, share: slice) -> tuple[RowKernel, list[np.ndarray]]:
        graph = Graph()
        numbers: list[Any] = [graph.variable() for _ in ("norm", "size", "correction")]
        moments = list(self.optimizer.moments.numpy())
        inputs: list[Any] = [graph.input("flat", i) for i in range(2 + len(moments))]
        new: list[Any] = self.optimizer.apply(inputs[0], inputs[1], inputs[2:], *numbers)
        flats = [self._clean, self._parts[0], *moments, self._values, *moments, self._parts[0]]
        arrays = [flat[None, share] for flat in flats]
        return RowKernel(arrays[0].size, inputs, [*new, graph.lift(0).widened()]), arrays

    def _in_threads(self, work: Callable[..., Any], count: int, *arguments: Any) -> list[Any]:
        if count == 1:
            return [work(0, *arguments)]
        others = [self._pool.submit(work, lane, *arguments) for lane in range(1, count)]
        try:
            return [work(0, *arguments), *(other.result() for other in others)]
        finally:
            for other in others:  # no kernel may outlive the buffers that it writes on
                other.exception()

    def _refresh(self) -> None:
        shares = len(self._shares)
        self._in_threads(self._factors.refresh, shares, shares)

    def seed(self, seed: int) -> None:
        for number, lane in enumerate(self._lanes):
            lane.random.seed(f"{seed} {number}")

    def divide(self, batch: Batch) -> list[Batch]:
        pieces, weights = len(batch.pieces), len(self._values)
        if pieces == 1:
            return [batch]
        steps = min(batch.steps, self.settings.bptt_steps or batch.steps)
        lanes = max(1, min(len(self._lanes), pieces, pieces * steps * weights // _WORK_PER_THREAD))
        # Dealt in turn, so that the lanes have like work. Part k goes to lane k % lanes.
        hand = -(-pieces // lanes)
        if weights < _CACHED_WEIGHTS:
            hand = min(hand, TILE_ROWS * max(1, _CACHED_ROWS // (TILE_ROWS * steps)))
        size = lanes * hand
        self._busy = lanes
        return [
            batch.part(slice(start + lane, start + size, lanes))
            for start in range(0, pieces, size)
            for lane in range(min(lanes, pieces - start))
        ]

    def perturb(self) -> None:
        if deviation := self.settings.weight_noise:

            def work(lane: int) -> None:
                share, key = self._shares[lane], self._lanes[lane].random.getrandbits(63)
                add_noise(
                    self._values[share], self._clean[share], self._free[share], deviation, key
                )

            self._in_threads(work, len(self._shares))
        self._refresh()

    def backpropagate(
        self, cuts: Sequence[Cut], frames: int, flow_weight: float
    ) -> tuple[float, float]:
        lanes = min(self._busy, len(cuts))
        nll = penalty = terms = squares = peak = 0.0
        for lane in self._in_threads(self._run_lane, lanes, lanes, cuts, 1 / frames):
            for own in lane:
                nll, penalty, terms = nll + own[0], penalty + own[1], terms + own[2]
        if self._flow:
            self._part_weights[1::2] = flow_weight / (terms or 1)
        weights = self._part_weights[: lanes * (1 + self._flow)]
        for own in self._in_threads(self._merge, len(self._shares), weights):
            squares, peak = squares + own[0], max(peak, own[1])
        self._measure = math.sqrt(squares), peak
        return nll, penalty / (terms or 1)

    def _run_lane(self, lane: int, lanes: int, cuts: Sequence[Cut], scale: float) -> list[tuple]:
        return [self._lanes[lane].backpropagate(cut, scale) for cut in cuts[lane::lanes]]

    def _merge(self, share: int, weights: np.ndarray) -> tuple[float, float]:
        parts, free = self._to_merge[share]
        return merge_gradients(parts, weights, free)

    def update(self, rate: float) -> tuple[float, float]:
        norm, peak = self._measure
        if norm == math.inf and peak < math.inf:  # only the squares overflowed
            norm = float(np.linalg.norm(self._parts[0].astype(np.float64)))
        if not math.isfinite(norm):
            self._parts[0] = 0
            self._values[:] = self._clean
            return norm, peak
        self._steps[()] = step = self._steps.item() + 1
        size, correction = self.optimizer.factors(min(rate, 1e36), step)
        self._in_threads(self._apply, len(self._rules), min(norm, 3e38), size, correction)
        return norm, peak

    def _apply(self, share: int, norm: float, size: float, correction: float) -> None:
        rule, arrays = self._rules[share]
        rule.constants[0], rule.constants[1], rule.constants[2] = norm, size, correction
        rule(*arrays)

    def evaluate(self, cut: Cut, lane: int) -> tuple[np.ndarray, Tensor, Tensor]:
        nll, outputs, targets = self._lanes[lane].evaluate(cut)
        outputs, targets = (
            outputs[:, : self.network.head.outputs],
            targets[:, : self.network.layout.outputs],
        )
        return nll, torch.from_numpy(outputs), torch.from_numpy(targets)

    def top_states(self, cut: Cut, lane: int) -> np.ndarray:
        return self._lanes[lane].top_states(cut)[:, : self.network.size]

    def spread(self, work: Callable[[Any, int], Any], items: Sequence[Any]) -> None:
        lanes = min(len(self._lanes), len(items))
        with flushing_denormals():
            self._refresh()
            self._in_threads(lambda lane: [work(item, lane) for item in items[lane::lanes]], lanes)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Vanishing gradients pass through the denormal numbers, which are many times slower."""
    was_flushing = bool(np.array(1, np.int32).view(np.float32) * np.float32(1) == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
