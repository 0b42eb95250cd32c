"""A head's NLL and its gradient as kernels, traced from the head's own methods."""

from typing import Any

import numpy as np

from lightning_modules.heads import Head, Mixture
from lightning_modules.scan.cpu.buffers import Rows
from lightning_modules.scan.cpu.rowwise import RowKernel
from lightning_modules.scan.derivatives import pull_back
from lightning_modules.scan.graph import Graph


class FusedHead:
    """For a head whose outputs and targets line up, column by column."""

    def __init__(self, head: Head) -> None:
        graph = Graph()
        inputs: list[Any] = [graph.input("output"), graph.input("target")]
        nll: Any = head.nll(*inputs)
        self._scale = graph.variable()
        gradient = pull_back([(nll, self._scale)], inputs[:1])[inputs[0]]
        self._kernel = RowKernel(head.outputs, inputs, [nll, gradient])

    def __call__(
        self,
        outputs: np.ndarray,
        targets: np.ndarray,
        scale: float,
        nll: np.ndarray,
        errors: np.ndarray,
    ) -> None:
        """Writes each row's NLL, and `scale` times its gradient. A scale of 0 needs no gradient."""
        self._kernel.constants[self._scale.detail] = scale
        self._kernel(outputs, targets, nll, errors)


class FusedMixture:
    """The components lie across the lanes, and the dimensions are taken one at a time."""

    def __init__(self, head: Mixture) -> None:
        self._width, self._dimensions = head.layout.components, head.layout.outputs
        self._totals, self._total_errors = Rows(self._width), Rows(self._width)
        graph = Graph()
        mean, spread, logits, total, error = (graph.input("block", i) for i in range(5))
        one: list[Any] = [mean, spread, graph.input("target", wide=False)]
        term: Any = head.component_nll(*one)
        nll: Any = head.mixed_nll(logits, total)  # type: ignore[arg-type]
        self._scale = graph.variable()
        outer = pull_back([(nll, self._scale)], [logits, total])
        inner = pull_back([(term, error)], [mean, spread])
        self._add_term = RowKernel(self._width, one, [(term, "add")])
        self._mix = RowKernel(self._width, [logits, total], [nll, outer[logits], outer[total]])
        self._term_errors = RowKernel(self._width, [*one, error], [inner[mean], inner[spread]])

    def __call__(
        self,
        outputs: np.ndarray,
        targets: np.ndarray,
        scale: float,
        nll: np.ndarray,
        errors: np.ndarray,
    ) -> None:
        totals, total_errors = self._totals(len(outputs)), self._total_errors(len(outputs))
        totals.fill(0)
        columns = [
            ((1 + d) * self._width, (1 + self._dimensions + d) * self._width, targets[:, d:])
            for d in range(self._dimensions)
        ]
        for mean, spread, target in columns:
            self._add_term(outputs[:, mean:], outputs[:, spread:], target, totals)
        self._mix.constants[self._scale.detail] = scale
        self._mix(outputs, totals, nll, errors, total_errors)
        for mean, spread, target in columns if scale else ():
            inputs = outputs[:, mean:], outputs[:, spread:], target, total_errors
            self._term_errors(*inputs, errors[:, mean:], errors[:, spread:])


def fuse_head(head: Head) -> FusedHead | FusedMixture:
    return FusedMixture(head) if isinstance(head, Mixture) else FusedHead(head)
