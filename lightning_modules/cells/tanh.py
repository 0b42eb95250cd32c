"""The plain recurrent net (Elman 1990)."""

import torch
from torch import Tensor

from lightning_modules.cells.base import Cell, Gates, scale_to_radius


class Tanh(Cell):
    def __init__(
        self, size: int, *, init_scale: float | None, spectral_radius: float | None
    ) -> None:
        super().__init__(size)
        self.init_scale = init_scale
        self.spectral_radius = spectral_radius
        self.recurrent = self.matrix()

    def initialise(self, weight: Tensor, bias: Tensor) -> None:
        super().initialise(weight, bias)
        if self.init_scale is not None:
            weight.normal_(0, self.init_scale)
            self.recurrent.normal_(0, self.init_scale)
        if self.spectral_radius is not None:
            scale_to_radius(self.recurrent, self.spectral_radius)

    def initialise_readout(self, weight: Tensor, bias: Tensor) -> None:
        if self.init_scale is not None:
            weight.normal_(0, self.init_scale)
            bias.zero_()

    def step(self, x: Gates, h: Tensor) -> Tensor:
        return torch.tanh(x.candidate + h @ self.recurrent)
