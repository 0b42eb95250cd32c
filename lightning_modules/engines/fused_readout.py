"""The read-out on the fused path: products, with a rectifier and dropout between each two."""

import random
from typing import Any

import numpy as np

from lightning_modules.engines.fused_layer import View
from lightning_modules.network import Network, activation
from lightning_modules.scan.cpu.buffers import Rows
from lightning_modules.scan.cpu.frames import drop_out, gather, scatter
from lightning_modules.scan.cpu.products import ZEROS, Factors, add_column_sums, add_outer, multiply
from lightning_modules.scan.cpu.rowwise import RowKernel
from lightning_modules.scan.derivatives import pull_back
from lightning_modules.scan.graph import Graph


class FusedReadout:
    """What all threads share: each stage's weights, as kernels read them."""

    def __init__(self, network: Network, values: View, factors: Factors) -> None:
        self.network = network
        self.biases = [values(bias) for _, bias in network.stages]
        self.direct = [values(weight) for weight in network.direct]
        self.factors, self.transposed = [], []
        for index, (weight, bias) in enumerate(network.stages):
            matrix = values(weight), len(bias)
            self.factors.append(factors.dense(*matrix, transposed=False, learned=True))
            passes_back = index > 0 or not network.frozen
            self.transposed.append(
                factors.dense(*matrix, transposed=True, learned=True) if passes_back else None
            )


class ReadoutPass:
    """One thread's buffers and gradients. `backward` follows the last `forward`."""

    def __init__(self, fused: FusedReadout, gradient: View, chance: random.Random) -> None:
        network = fused.network
        self._fused, self._chance = fused, chance
        self._gradients = [(gradient(weight), gradient(bias)) for weight, bias in network.stages]
        self._direct = [gradient(weight) for weight in network.direct]
        self._outputs = [Rows(len(bias)) for _, bias in network.stages]
        self._width = len(network.stages[0][1])
        self._errors = [Rows(self._width) for _ in network.stages[1:]]
        if self._errors:
            graph = Graph()
            total: Any = graph.input("total")
            error, active = graph.input("error"), activation(total)
            self._rectify = RowKernel(self._width, [total], [active])  # type: ignore[list-item]
            slope = pull_back([(active, error)], [total])[total]  # type: ignore[list-item]
            self._unrectify = RowKernel(self._width, [total, error], [slope])

    def forward(self, top: np.ndarray, heard: np.ndarray, rate: float) -> np.ndarray:
        """`heard` is the frames' inputs, for a direct path. `rate` is the dropout's."""
        fused, rows = self._fused, top
        self._heard, self._rate, self._inputs, self._keys = heard, rate, [], []
        for index, factor in enumerate(fused.factors):
            base, outputs = fused.biases[index], self._outputs[index](len(top))
            if index:
                self._rectify(rows, rows)
                if rate:
                    self._keys.append(self._chance.getrandbits(63))
                    drop_out(rows, self._width, rate, self._keys[-1], rows)
            if fused.direct:
                gather(heard, fused.direct[index], base, outputs)
                base = outputs
            multiply(factor, rows, base, outputs)
            self._inputs.append(rows)
            rows = outputs
        return rows

    def backward(self, errors: np.ndarray, top_errors: np.ndarray) -> None:
        """Adds to the gradients, and writes `top_errors` if the layers learn."""
        for index in range(len(self._inputs) - 1, -1, -1):
            rows, (weight, bias) = self._inputs[index], self._gradients[index]
            add_outer(rows, errors, weight)
            if self._direct:
                scatter(self._heard, errors, self._direct[index], bias)
            else:
                add_column_sums(errors, bias)
            below = self._errors[index - 1](len(rows)) if index else top_errors
            if (transposed := self._fused.transposed[index]) is not None:
                multiply(transposed, errors, ZEROS, below)
            if index:
                # A rectifier's slope can be read off its output, also after dropout has scaled it.
                self._unrectify(rows, below, below)
                if self._rate:
                    drop_out(below, self._width, self._rate, self._keys[index - 1], below)
            errors = below
