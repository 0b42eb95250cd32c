"""From a gradient to new weights: clipping, the optimisers and the schedules."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from lightning_modules.settings import Settings

Number = TypeVar("Number", float, Tensor)

# torch.optim's defaults.
_BETA1, _BETA2, _ALPHA, _EPSILON = 0.9, 0.999, 0.99, 1e-8
_PLATEAU_EPOCHS = 4
# The regulariser leaves out the frames whose error signal has a smaller squared norm.
_FLOW_FLOOR = 1e-20


class Optimizer:
    """The update rule and its state. Each rule equals its namesake in `torch.optim`.

    `apply` is element-wise, so that it runs as it stands on any device, and is traced for CPUs.
    """

    def __init__(self, settings: Settings, weights: Tensor) -> None:
        self.settings = settings
        count = (settings.optimizer != "sgd") + (
            settings.optimizer == "adam" or settings.momentum > 0
        )
        self.moments = weights.new_zeros(count, len(weights))
        self.steps = weights.new_zeros((), dtype=torch.float64)

    def factors(self, rate: float, step: Number) -> tuple[Number | float, Number | float]:
        """The step's size and the correction of the second moment, at an update counted from 1."""
        if self.settings.optimizer != "adam":
            return rate, 1.0
        return rate / (1 - _BETA1**step), (1 - _BETA2**step) ** -0.5

    def apply(
        self,
        weights: Tensor,
        gradient: Tensor,
        moments: Sequence[Tensor],
        norm: Tensor,
        size: Tensor | float,
        correction: Tensor | float,
    ) -> list[Tensor]:
        """The new weights, then the new moments."""
        settings, limit = self.settings, self.settings.clip_threshold
        if settings.clip == "norm":
            gradient = gradient * (limit / norm).clamp(max=1)
        elif settings.clip == "element":
            gradient = gradient.clamp(-limit, limit)
        if settings.weight_decay:
            gradient = gradient + settings.weight_decay * weights
        direction, new = gradient, []
        if settings.optimizer == "adam":
            new = [moments[0].lerp(gradient, 1 - _BETA1), moments[1].lerp(gradient**2, 1 - _BETA2)]
            direction = new[0] / (new[1].sqrt() * correction + _EPSILON)
        elif settings.optimizer == "rmsprop":
            new = [moments[0].lerp(gradient**2, 1 - _ALPHA)]
            direction = gradient / (new[0].sqrt() + _EPSILON)
        if len(new) < len(moments):
            direction = settings.momentum * moments[-1] + direction
            new.append(direction)
        return [weights - size * direction, *new]


def learning_rate(settings: Settings, epoch: int, valid_nlls: Sequence[float]) -> float:
    """The rate for an epoch, counted from 0, given the validation NLLs before it."""
    progress = min(1, epoch / settings.epochs)
    factor = 1.0
    if settings.schedule == "linear":
        factor = 1 - progress
    elif settings.schedule == "cosine":
        factor = (1 + math.cos(math.pi * progress)) / 2
    elif settings.schedule == "plateau":
        best, waited = math.inf, 0
        for nll in valid_nlls:
            best, waited = (nll, 0) if nll < best else (best, waited + 1)
            if waited == _PLATEAU_EPOCHS:
                factor, waited = factor / 2, 0
    return settings.learning_rate * factor


def flow_terms(errors: Sequence[Tensor], returned: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each frame's term of the information-flow regulariser, and whether it counts: [rows, 1].

    `errors` are the loss's gradients at the states that a step writes, and `returned` what the
    step passes back to those that it reads (Pascanu, Mikolov and Bengio 2013).
    """
    incoming, outgoing = (
        sum((part**2 for part in parts[1:]), parts[0] ** 2).sum(-1, keepdim=True)
        for parts in (errors, returned)
    )
    counts = incoming > _FLOW_FLOOR
    # The inner `where`s keep a zero out of the division, and out of the root's derivative.
    squared = outgoing / torch.where(counts, incoming, 1.0)
    ratio = torch.where(squared > 0, torch.where(squared > 0, squared, 1.0).sqrt(), 0.0)
    return torch.where(counts, (ratio - 1) ** 2, 0.0), counts
