"""The clockwork net (Koutnik et al. 2014): group k updates every 2**k steps."""

import torch
from torch import Tensor

from lightning_modules.cells.base import Cell, Gates


class Clockwork(Cell):
    def __init__(self, size: int, *, groups: int) -> None:
        super().__init__(size)
        self.narrowest = groups
        group = torch.arange(size) * groups // size
        self.periods = 2.0**group
        self.recurrent = self.matrix()
        self.masks["recurrent"] = group[:, None] >= group  # from itself and from slower groups

    def step(self, x: Gates, h: Tensor) -> Tensor:
        return torch.tanh(x.candidate + h @ self.recurrent)
