"""Leaky integration in some of the units (Bengio, Boulanger-Lewandowski and Pascanu 2013)."""

import torch
from torch import Tensor, nn

from lightning_modules.cells.base import Cell, Gates, share_of


class Leaky(Cell):
    leaks: Tensor

    def __init__(
        self, size: int, *, fraction: float, time_constants: tuple[float, float], learned: bool
    ) -> None:
        super().__init__(size)
        self.time_constants = time_constants
        self.recurrent = self.matrix()
        self.register_buffer("leaks", (torch.arange(size) < share_of(size, fraction)).float())
        # A logit, so that the share of the old state that is kept stays in (0, 1) as it learns.
        self.memory = nn.Parameter(torch.zeros(size), requires_grad=learned)
        self.masks["memory"] = self.leaks > 0

    def initialise(self, weight: Tensor, bias: Tensor) -> None:
        super().initialise(weight, bias)
        shortest, longest = self.time_constants
        rate = torch.empty(self.size).uniform_(1 / longest, 1 / shortest)
        self.memory.copy_(-torch.logit(rate, eps=1e-7))

    def step(self, x: Gates, h: Tensor) -> Tensor:
        kept = self.leaks * torch.sigmoid(self.memory)
        return torch.lerp(torch.tanh(x.candidate + h @ self.recurrent), h, kept)
