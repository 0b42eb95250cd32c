"""A layer's scan on its Triton kernels, as one node of torch's autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_modules.batches import Window
from lightning_modules.engines.autograd import send
from lightning_modules.network import Layer
from lightning_modules.scan.eager import Flow
from lightning_modules.scan.gpu.jit import Kernel
from lightning_modules.scan.gpu.loops import Loops
from lightning_modules.scan.trace import Outer, Step


class TritonScan:
    """Raises `Untraceable` for a cell that kernels cannot be made from."""

    def __init__(self, layer: Layer, *, flow: bool) -> None:
        self.layer, self.step = layer, Step(layer.cell)
        self.backward = None if layer.cell.frozen else self.step.backward(flow=flow)
        self.loops = loops = Loops(self.step, self.backward, layer.cell.reads)
        self.constants = layer.weight.new_tensor([*self.step.graph.constants, 0])
        self.matrices = layer.weight.new_zeros(len(loops.packed) or 1, loops.span, loops.span)

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for kernel in (self.loops.forward, self.loops.backward) if kernel]

    def __call__(
        self, inputs: Tensor, window: Window, history: Tensor | None, watch: bool
    ) -> "TritonPass":
        return TritonPass(self, self.layer(inputs), window, history)


class TritonPass:
    """The weights must stay as they are until its backward pass, which reads the scan's copy."""

    def __init__(
        self, scan: TritonScan, gates: Tensor, window: Window, history: Tensor | None
    ) -> None:
        # The graph holds `_frames` and not `self`, since a cycle would keep each update's memory.
        self._frames = frames = _Frames(scan, gates, window, history)
        if torch.is_grad_enabled() and scan.backward:
            self.output = _Scan.apply(frames, gates, *scan.step.matrices, *scan.step.vectors)
        else:
            with torch.no_grad():
                self.output = frames.forward(gates, keep=False)

    def history(self) -> Tensor:
        frames = self._frames
        firsts = frames.firsts[-frames.depth - 1 :]
        rows = frames.past + firsts[:-1, None] + np.arange(firsts[-1] - firsts[-2])
        return frames.states[send(rows, frames.states.device)]

    def flow(self) -> Flow:
        frames, scan = self._frames, self._frames.scan
        assert scan.backward is not None
        gradients = frames.outer_products(scan.backward.flow_matrices)
        matrices = [(scan.step.matrices[i], gradient) for i, gradient in gradients.items()]
        return Flow(frames.sums[-2, 0], frames.sums[-1, 0], matrices)


class _Frames:
    """The memory of one pass, laid out as `loops` describes."""

    def __init__(
        self, scan: TritonScan, gates: Tensor, window: Window, history: Tensor | None
    ) -> None:
        cell, first = scan.layer.cell, window.first
        self.scan, self.depth, self._start = scan, cell.depth, int(window.start)
        self._pieces = pieces = int(first[1])
        self.past = self.depth * pieces
        self.firsts = np.concatenate([np.arange(-self.past, 0, pieces), first])
        lengths = np.searchsorted(-np.diff(first), -np.arange(pieces))
        self._places = send(np.concatenate([lengths, self.firsts]), gates.device)
        self.states = gates.new_empty(self.past + len(gates), len(cell.states), cell.size)
        before = self.states[: self.past].unflatten(0, (self.depth, pieces))
        if history is None:
            before.zero_()
        else:
            before.copy_(history[:, :pieces])
        self._room = gates.new_empty(pieces * scan.loops.room + 1)

    def forward(self, gates: Tensor, *, keep: bool) -> Tensor:
        scan, size = self.scan, self.scan.step.size
        if packed := scan.loops.packed:
            own = scan.step.matrices
            each = [own[m.position].T if m.transposed else own[m.position] for m in packed]
            scan.matrices[:, :size, :size] = torch.stack(each)
        self._vectors = [vector.float().contiguous() for vector in scan.step.vectors]
        shape = (len(gates), len(scan.loops.tape), size)
        self._tape = gates.new_empty(shape) if keep else self._room
        self._launch(scan.loops.forward, gates, keep)
        return self.states[self.past :, 0]

    def backward(self, errors: Tensor) -> list[Tensor | None]:
        """The gradients of the gates, the matrices and the vectors."""
        step, backward, loops = self.scan.step, self.scan.backward, self.scan.loops
        assert backward is not None
        assert loops.backward is not None
        self._launch(loops.backward, errors, True)
        if loops.sums.stop > loops.sums.start:
            self.sums = self._tape[:, loops.sums].sum(0)
        matrices = self.outer_products(backward.matrices)
        vectors = {
            i: self.sums[slot, : step.vectors[i].numel()].view_as(step.vectors[i])
            for slot, i in enumerate(backward.vectors)
        }
        return [
            self._tape[:, loops.gates],
            *map(matrices.get, range(len(step.matrices))),
            *map(vectors.get, range(len(step.vectors))),
        ]

    def outer_products(self, outers: list[Outer]) -> dict[int, Tensor]:
        """By matrix. Each is one product over all frames."""
        slots, columns = self.scan.loops.slots, self._tape.unbind(1)
        totals: dict[int, Tensor] = {}
        for matrix, left, right in outers:
            factors = columns[slots[left]].T, columns[slots[right]]
            earlier = totals.get(matrix)
            totals[matrix] = torch.mm(*factors) if earlier is None else earlier.addmm_(*factors)
        return totals

    def _launch(self, kernel: Kernel, source: Tensor, keep: bool) -> None:
        scan = self.scan
        kernel(
            self._pieces,
            scan.matrices,
            source.contiguous(),
            self.states[self.past :],
            self._tape,
            self._room,
            self._places,
            scan.constants,
            *self._vectors,
            scan.step.size,
            self._start,
            self.depth,
            int(keep),
            *(back for _, back in scan.layer.cell.reads),
        )


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frames: _Frames, gates: Tensor, *weights: Tensor) -> Tensor:
        ctx.frames = frames
        return frames.forward(gates, keep=True)

    @staticmethod
    def backward(ctx: Any, *errors: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.frames.backward(*errors)
