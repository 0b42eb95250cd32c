"""Connections that skip over time (Lin et al. 1996)."""

import torch
from torch import Tensor

from lightning_modules.cells.base import Cell, Gates, share_of


class Skip(Cell):
    def __init__(self, size: int, *, delay: int, long_only: float) -> None:
        super().__init__(size)
        self.delays = [("h", delay)]
        self.short, self.long = self.matrix(), self.matrix()
        self.masks["short"] = (torch.arange(size) >= share_of(size, long_only)).expand(size, size)

    def step(self, x: Gates, h: Tensor, delayed: Tensor) -> Tensor:
        return torch.tanh(x.candidate + h @ self.short + delayed @ self.long)
