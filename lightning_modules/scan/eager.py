"""A cell's step in a Python loop, on any device and dtype. The reference for the fused scans."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lightning_modules.batches import Window
from lightning_modules.cells import Cell
from lightning_modules.gradients import flow_terms


class Flow(NamedTuple):
    """One layer's share of the information-flow regulariser, summed over a window's frames."""

    penalty: Tensor
    terms: Tensor  # how many frames count
    gradients: list[tuple[Tensor, Tensor]]  # (recurrent matrix, gradient of `penalty`)


class Scanned(Protocol):
    """One layer's pass over a window."""

    output: Tensor  # [rows, size]

    def history(self) -> Tensor:
        """[depth, pieces in the last step, states, size]: what the next window starts from."""

    def flow(self) -> Flow:
        """After the backward pass, if the scan was watched."""


class EagerPass:
    def __init__(
        self, cell: Cell, gates: Tensor, window: Window, history: Tensor | None, watch: bool
    ) -> None:
        self._cell, self._gates = cell, gates
        sizes = np.diff(window.first).tolist()
        steps = window.start + torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        self._time = steps[:, None].to(gates, non_blocking=True)
        shape = (len(cell.states), cell.size)
        if history is None:
            history = gates.new_zeros(1, sizes[0], *shape).expand(cell.depth, -1, -1, -1)
        self._past = deque((list(states.unbind(1)) for states in history), maxlen=cell.depth)
        # [rows, states, size]: a zero added to each written state, whose gradient is its error.
        self.probe = gates.new_zeros(len(gates) if watch else 0, *shape, requires_grad=watch)
        probes = self.probe.split(sizes) if watch else [None] * len(sizes)
        self._sources = cell.reads
        self._reads: list[list[Tensor]] = []
        self.output = torch.cat(
            [*map(self.step, gates.split(sizes), self._time.split(sizes), probes)]
        )

    def step(self, x: Tensor, time: Tensor, probe: Tensor | None = None) -> Tensor:
        """The output of one more step. `x` is [rows, gates, size]."""
        reads = [self._past[-back][state][: len(x)] for state, back in self._sources]
        written = self._cell.advance(x.unbind(1), reads, time)
        if probe is not None:
            written = [s + zero for s, zero in zip(written, probe.unbind(1), strict=True)]
            self._reads.append(reads)
        self._past.append(written)
        return written[0]

    def history(self) -> Tensor:
        running = len(self._past[-1][0])
        return torch.stack([torch.stack(states, 1)[:running] for states in self._past]).detach()

    def flow(self) -> Flow:
        assert self.probe.grad is not None
        errors = self.probe.grad.unbind(1)
        reads = [
            torch.cat(steps).detach().requires_grad_() for steps in zip(*self._reads, strict=True)
        ]
        with _ImmediateProducts():
            written = self._cell.advance(self._gates.detach().unbind(1), reads, self._time)
        signal = torch.stack([(s * e).sum() for s, e in zip(written, errors, strict=True)]).sum()
        returned = torch.autograd.grad(signal, reads, create_graph=True, materialize_grads=True)
        terms, counts = flow_terms(errors, returned)
        penalty = terms.sum()
        matrices = [p for p in self._cell.parameters() if p.dim() == 2 and p.requires_grad]
        gradients = (
            torch.autograd.grad(penalty, matrices, materialize_grads=True) if matrices else ()
        )
        return Flow(penalty.detach(), counts.sum(), list(zip(matrices, gradients, strict=True)))


class _ImmediateProducts(TorchFunctionMode):
    """Makes a product's value blind to its matrix, while its Jacobian still depends on it.

    The regulariser's gradient then treats all activations as constants, as its authors define it.
    """

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func.__name__.strip("_") not in ("matmul", "mm", "linear"):
            return func(*args, **(kwargs or {}))
        rows, matrix, *bias = args
        value = func(rows, matrix.detach(), *bias, **(kwargs or {}))
        return value + func(rows - rows.detach(), matrix - matrix.detach())
