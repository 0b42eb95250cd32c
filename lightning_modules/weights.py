"""All trainable weights in one buffer, so that noise, clipping and an update are one pass each."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from lightning_modules.network import Network
from lightning_modules.scan.cpu.target import padded


class FlatWeights:
    """Makes a network's trainable parameters views of `values`. `gradient` is laid out alike.

    Each parameter's last axis is padded to whole vectors. `free` marks the entries that may change:
    padding and masked weights are not free, and stay zero.
    """

    def __init__(self, network: Network) -> None:
        parameters = {n: p for n, p in network.named_parameters() if p.requires_grad}
        self._places: dict[int, tuple[slice, tuple[int, ...]]] = {}
        end = 0
        for parameter in parameters.values():
            *rows, columns = parameter.shape or (1,)
            shape = (*rows, padded(columns))
            self._places[id(parameter)] = (slice(end, end + math.prod(shape)), shape)
            end += math.prod(shape)
        self.values = network.weight.detach().new_zeros(end)
        self.gradient = torch.zeros_like(self.values)
        self.free = torch.zeros_like(self.values, dtype=torch.bool)
        masks = network.masks
        for name, parameter in parameters.items():
            self.view(self.free, parameter).copy_(masks.get(name, torch.tensor(True)))
            parameter.data = self.view(self.values, parameter).copy_(parameter.detach())
        self.parameters = list(parameters.values())

    def padded_view(self, buffer: Tensor, parameter: Tensor) -> Tensor:
        """The part of a flat `buffer` that belongs to `parameter`, with its padding."""
        span, shape = self._places[id(parameter)]
        return buffer[span].view(shape)

    def view(self, buffer: Tensor, parameter: Tensor) -> Tensor:
        whole = self.padded_view(buffer, parameter)
        return whole[..., : parameter.shape[-1]] if parameter.dim() else whole[0]


class WeightAverage:
    """An exponential moving average of flat weights over updates. A decay of 0 turns it off."""

    def __init__(self, values: Tensor, decay: float) -> None:
        self._values, self._decay = values, decay
        self.mean = values.clone() if decay else values[:0].clone()
        self.updates = 0

    def follow(self) -> None:
        if self._decay:
            self.updates += 1
            # Normalised as Adam's moments are, so that the initial weights are no part of it.
            self.mean.lerp_(self._values, (1 - self._decay) / (1 - self._decay**self.updates))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """The network has the averaged weights meanwhile."""
        if not self._decay:
            yield
            return
        latest = self._values.clone()
        self._values.copy_(self.mean)
        try:
            yield
        finally:
            self._values.copy_(latest)
