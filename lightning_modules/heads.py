"""How a read-out's outputs score and sample a frame.

The methods that return an NLL are traced for the fused path, like a cell's step, so they keep to
element-wise arithmetic and reductions over the last axis.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from lightning_modules.sequences import Layout

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_WRONG_SQUARED_ERROR = 0.04


class Head(ABC):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.outputs = layout.outputs

    @abstractmethod
    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        """[rows, 1], from outputs and dense targets (symbols one-hot)."""

    @abstractmethod
    def sample(self, output: Tensor, temperature: float) -> Tensor:
        """Dense frames."""

    def initial_bias(self, targets: Tensor) -> Tensor:
        """The outputs to start from, so that the first updates need not learn the base rates."""
        return torch.zeros(self.outputs)

    def wrong(self, output: Tensor, target: Tensor) -> Tensor | None:
        """bool [rows], for the heads of tasks that have a right answer."""
        return None

    @property
    def blind_nll(self) -> float:
        """The NLL of zero outputs on a target of ones: the scale of a net that knows nothing."""
        target = torch.ones(1, self.layout.outputs)
        return self.nll(torch.zeros(1, self.outputs), target).item()


class Bernoulli(Head):
    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        return (softplus(output) - target * output).sum(-1, keepdim=True)

    def sample(self, output: Tensor, temperature: float) -> Tensor:
        return torch.bernoulli(torch.sigmoid(output / temperature))

    def initial_bias(self, targets: Tensor) -> Tensor:
        return torch.logit((targets.sum(0) + 0.5) / (len(targets) + 1))


class Categorical(Head):
    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        return output.logsumexp(-1, keepdim=True) - (target * output).sum(-1, keepdim=True)

    def sample(self, output: Tensor, temperature: float) -> Tensor:
        symbols = torch.multinomial(torch.softmax(output / temperature, -1), 1)[:, 0]
        return one_hot(symbols, self.outputs).to(output.dtype)

    def initial_bias(self, targets: Tensor) -> Tensor:
        log_counts = torch.log(targets.sum(0) + 0.5)
        return log_counts - log_counts.mean()

    def wrong(self, output: Tensor, target: Tensor) -> Tensor:
        return (output.argmax(-1) != target.argmax(-1)) | output.isnan().any(-1)


class Regression(Head):
    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        return (0.5 * (output - target) ** 2 + _HALF_LOG_TWO_PI).sum(-1, keepdim=True)

    def sample(self, output: Tensor, temperature: float) -> Tensor:
        return output + temperature * torch.randn_like(output)

    def initial_bias(self, targets: Tensor) -> Tensor:
        return targets.mean(0)

    def wrong(self, output: Tensor, target: Tensor) -> Tensor:
        return ~((output - target) ** 2 <= _WRONG_SQUARED_ERROR).all(-1)


class Mixture(Head):
    """Diagonal Gaussians. Outputs are [1 + 2 x dimensions, components]: logits, means, spreads."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.outputs = (1 + 2 * layout.outputs) * layout.components

    def split(self, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits [rows, components], and means and spreads [rows, dimensions, components]."""
        dimensions = self.layout.outputs
        blocks = output.reshape(len(output), 1 + 2 * dimensions, self.layout.components)
        return blocks[:, 0], blocks[:, 1 : 1 + dimensions], blocks[:, 1 + dimensions :]

    def scale(self, spread: Tensor) -> Tensor:
        return self.layout.min_scale + softplus(spread)

    def component_nll(self, mean: Tensor, spread: Tensor, target: Tensor) -> Tensor:
        scale = self.scale(spread)
        return 0.5 * ((target - mean) / scale) ** 2 + torch.log(scale) + _HALF_LOG_TWO_PI

    def mixed_nll(self, logits: Tensor, components: Tensor) -> Tensor:
        joint = (logits - components).logsumexp(-1, keepdim=True)
        return logits.logsumexp(-1, keepdim=True) - joint

    def nll(self, output: Tensor, target: Tensor) -> Tensor:
        logits, means, spreads = self.split(output)
        return self.mixed_nll(logits, self.component_nll(means, spreads, target[..., None]).sum(1))

    def sample(self, output: Tensor, temperature: float) -> Tensor:
        logits, means, spreads = self.split(output)
        chosen = torch.multinomial(torch.softmax(logits / temperature, -1), 1)
        draws = means + temperature * self.scale(spreads) * torch.randn_like(means)
        return draws.take_along_dim(chosen[:, None], -1)[..., 0]

    def initial_bias(self, targets: Tensor) -> Tensor:
        # Components start at unlike scales, from loud to quiet, so that they learn apart.
        bias = torch.zeros(1, self.outputs)
        self.split(bias)[2][:] = torch.linspace(1, -4, self.layout.components)
        return bias[0]


def head_for(layout: Layout) -> Head:
    kinds: dict[str, type[Head]] = {
        "binary": Bernoulli,
        "categorical": Categorical,
        "regression": Regression,
        "real": Mixture,
    }
    return kinds[layout.kind](layout)
