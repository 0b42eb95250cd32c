"""What a cell declares, and what the scans may assume of it."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn


class Gates(SimpleNamespace):
    """A frame's projected input, bias included: one [rows, size] attribute for each gate."""


class Cell(nn.Module):
    """One step of a recurrence, in plain torch. The input and read-out weights are not its job.

    A subclass declares its parameters in `__init__`, which should be cheap, because it is called
    for many widths to fit a parameter budget. States start at zero, and the first is the output.
    """

    gates: Sequence[str] = ("candidate",)
    states: Sequence[str] = ("h",)
    # (state, d): `step` receives that state as it was d steps back, after the states themselves.
    delays: Sequence[tuple[str, int]] = ()
    # Nothing in the layer learns, its input weights included.
    frozen: bool = False
    # The fewest units with which the cell is what it says.
    narrowest: int = 1

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        # By parameter name: the entries that exist. The others stay zero and are not counted.
        self.masks: dict[str, Tensor] = {}
        # [size], if set: a unit updates at multiples of its period, and otherwise keeps its value.
        self.periods: Tensor | None
        self.register_buffer("periods", None)
        self._matrices: list[nn.Parameter] = []

    def matrix(self) -> nn.Parameter:
        """A recurrent matrix, used as `h @ matrix`: rows are sources and columns are targets."""
        self._matrices.append(nn.Parameter(torch.empty(self.size, self.size)))
        return self._matrices[-1]

    def vector(self, value: float = 0.0) -> nn.Parameter:
        """One learned number for each unit."""
        return nn.Parameter(torch.full((self.size,), float(value)))

    def initialise(self, weight: Tensor, bias: Tensor) -> None:
        """Draws the matrices, and the layer's `weight` [inputs, gates, size]. `bias` is zero."""
        for tensor in (weight, *self._matrices):
            tensor.uniform_(-(self.size**-0.5), self.size**-0.5)

    def initialise_readout(self, weight: Tensor, bias: Tensor) -> None:
        """May redraw the read-out that follows the last layer."""

    def step(self, x: Gates, *states: Any, **_: Any) -> Tensor | Sequence[Tensor]:
        """The new states, each [rows, size], from the previous ones."""
        raise NotImplementedError(f"{type(self).__name__} has no step method")

    @property
    def reads(self) -> list[tuple[int, int]]:
        """(index of the state, steps back) for each of `step`'s arguments after `x`."""
        delayed = [(self.states.index(state), steps) for state, steps in self.delays]
        return [(index, 1) for index in range(len(self.states))] + delayed

    @property
    def depth(self) -> int:
        """How many steps of history the cell needs."""
        return max(steps for _, steps in self.reads)

    def advance(
        self, gates: Sequence[Tensor], reads: Sequence[Tensor], time: Tensor
    ) -> list[Tensor]:
        """`step` under the cell's clock. `time` is [rows, 1], and counts from a piece's start."""
        new = self.step(Gates(**dict(zip(self.gates, gates, strict=True))), *reads)
        written = list(new) if isinstance(new, Sequence) else [new]
        if self.periods is None:
            return written
        due = time % self.periods == 0
        return [torch.where(due, state, old) for state, old in zip(written, reads, strict=False)]


def scale_to_radius(matrix: Tensor, radius: float) -> None:
    matrix *= radius / torch.linalg.eigvals(matrix).abs().max()


def share_of(size: int, fraction: float) -> int:
    """How many units a fraction stands for. A fraction above zero is never rounded to none."""
    return max(round(fraction * size), int(fraction > 0))
