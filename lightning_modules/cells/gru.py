"""The gated recurrent unit (Cho et al. 2014)."""

import torch
from torch import Tensor

from lightning_modules.cells.base import Cell, Gates


class GRU(Cell):
    gates = ("reset", "update", "candidate")

    def __init__(self, size: int, *, reset: str, keep_bias: float) -> None:
        super().__init__(size)
        self.reset, self.update, self.candidate = self.matrix(), self.matrix(), self.matrix()
        self.inner_bias = self.vector() if reset == "after" else None
        self.keep_bias = keep_bias

    def initialise(self, weight: Tensor, bias: Tensor) -> None:
        super().initialise(weight, bias)
        sign = -1 if self.inner_bias is None else 1
        bias[self.gates.index("update")] += sign * self.keep_bias

    def step(self, x: Gates, h: Tensor) -> Tensor:
        reset = torch.sigmoid(x.reset + h @ self.reset)
        update = torch.sigmoid(x.update + h @ self.update)
        if self.inner_bias is None:
            return torch.lerp(h, torch.tanh(x.candidate + (reset * h) @ self.candidate), update)
        # torch.nn.GRU's form, in which the update gate weighs the old state.
        candidate = torch.tanh(x.candidate + reset * (h @ self.candidate + self.inner_bias))
        return torch.lerp(candidate, h, update)
