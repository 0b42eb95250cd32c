import torch

from lightning_modules.cells import Cell


class MinimalGated(Cell):
    """A GRU with one gate in place of two (Zhou et al. 2016)."""

    gates = ("forget", "candidate")

    def __init__(self, size):
        super().__init__(size)
        self.forget = self.matrix()
        self.candidate = self.matrix()

    def step(self, x, h):
        forget = torch.sigmoid(x.forget + h @ self.forget)
        candidate = torch.tanh(x.candidate + (forget * h) @ self.candidate)
        return (1 - forget) * h + forget * candidate
