"""Cells as users might write them. The tests load this file as text."""

import torch
import torch.nn.functional as F
from torch import nn

from lightning_modules.cells import Cell


class Normalised(Cell):
    """Reductions, a nested module, a transposed matrix and a learned scalar."""

    def __init__(self, size):
        super().__init__(size)
        self.linear = nn.Linear(size, size)
        self.norm = nn.LayerNorm(size)
        self.gain = nn.Parameter(torch.tensor(0.5))

    def step(self, x, h):
        mixed = self.norm(x.candidate + 0.3 * self.linear(h))
        return self.gain * F.softsign(mixed) + torch.softmax(h, -1)


class Assorted(Cell):
    """Most of the other operations, a shared matrix, a delayed second state, and a clock."""

    gates = ("a", "b")
    states = ("h", "m")
    delays = (("m", 3),)

    def __init__(self, size, slope=0.2):
        super().__init__(size)
        self.slope = slope
        self.shared, self.other = self.matrix(), self.matrix()
        self.offset = self.vector(0.3)
        self.periods = 1.0 + torch.arange(size) % 3

    def step(self, x, h, m, old):
        a = F.leaky_relu(x.a + h @ self.shared, self.slope).clamp(max=2)
        b = F.silu(x.b + torch.matmul(old, self.other.T)) / (1 + x.a**2)
        c = torch.where(a > 0.1, torch.log(1 + a.square()), -torch.exp(-b.abs()))
        new = torch.maximum(torch.tanh(c @ self.shared), 0.5 * m) - F.softplus(self.offset) * 0.2
        return F.hardtanh(0.5 * (new + torch.relu(b).add(1).sqrt()) - 0.5), new.tanh() + 0.1 * x.a


class Sine(Cell):
    """No kernel has a sine."""

    def __init__(self, size):
        super().__init__(size)
        self.recurrent = self.matrix()

    def step(self, x, h):
        return torch.sin(x.candidate + h @ self.recurrent)


class Zoneout(Sine):
    def step(self, x, h):
        new = torch.tanh(x.candidate + h @ self.recurrent)
        return new if self.training else 0.9 * new + 0.1 * h


class Aliased(Sine):
    def step(self, x, h):
        total = before = h @ self.recurrent
        total += x.candidate
        return torch.tanh(before)


class Linear(Sine):
    def step(self, x, h):
        return x.candidate + h @ self.recurrent
