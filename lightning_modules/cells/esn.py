"""The echo state network (Jaeger 2001): a random, frozen reservoir under a learned read-out."""

import torch
from torch import Tensor

from lightning_modules.cells.base import Cell, Gates, scale_to_radius, share_of


class ESN(Cell):
    frozen = True

    def __init__(
        self,
        size: int,
        *,
        spectral_radius: float,
        leak_rate: float,
        input_scale: float,
        density: float,
    ) -> None:
        super().__init__(size)
        self.spectral_radius = spectral_radius
        self.leak_rate = leak_rate
        self.input_scale = input_scale
        self.density = density
        self.recurrent = self.matrix()

    def initialise(self, weight: Tensor, bias: Tensor) -> None:
        weight.uniform_(-self.input_scale, self.input_scale)
        # Every unit hears as many others, so there is always a cycle, and a radius to scale.
        sources = (
            torch.rand(self.size, self.size).topk(share_of(self.size, self.density), 0).indices
        )
        self.recurrent.zero_().scatter_(0, sources, torch.randn(sources.shape))
        scale_to_radius(self.recurrent, self.spectral_radius)

    def step(self, x: Gates, h: Tensor) -> Tensor:
        return torch.lerp(h, torch.tanh(x.candidate + h @ self.recurrent), self.leak_rate)
