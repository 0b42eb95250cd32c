"""Measuring, clipping and applying a gradient in two kernels, traced from the optimiser's rule."""

from typing import Any

import torch
from torch import Tensor

from lightning_modules.gradients import Optimizer
from lightning_modules.scan.gpu.emit import load_constants, loop, name, statements
from lightning_modules.scan.gpu.jit import Kernel, Kind, make_kernel
from lightning_modules.scan.graph import Graph, Node
from lightning_modules.weights import FlatWeights

_BLOCK, _PROGRAMS, _WARPS = 1024, 256, 4
# Only the device knows how many updates were skipped, so it looks the step's factors up in a table.
# By its end they no longer change in float32.
_TABLE_STEPS = 32_768

# `partial` holds each program's sum of squares, then each one's peak, then the count of steps. In
# float64, so that a huge gradient is clipped rather than taken for an infinite one.
_ARGUMENTS: dict[str, Kind] = {
    "gradient": "tensor",
    "free": "tensor",
    "partial": "tensor",
    "steps": "tensor",
    "count": "int64",
}
_START = ["program = tl.program_id(0).to(tl.int64)", "programs = tl.num_programs(0).to(tl.int64)"]


def _over_blocks(body: list[str]) -> list[str]:
    return loop(
        f"for block in range(program * {_BLOCK}, count, programs * {_BLOCK}):",
        [
            f"at = tl.arange(0, {_BLOCK}).to(tl.int64) + block",
            "live = at < count",
            "slope = tl.load(gradient + at, live & (tl.load(free + at, live, 0) != 0), 0.0)",
            *body,
        ],
    )


def _measuring() -> Kernel:
    each_block = [
        "squares = squares + slope.to(tl.float64) * slope.to(tl.float64)",
        "peaks = tl.maximum(peaks, tl.abs(slope))",
    ]
    body = [
        *_START,
        f"squares = tl.full([{_BLOCK}], 0.0, tl.float64)",
        f"peaks = tl.full([{_BLOCK}], 0.0, tl.float32)",
        *_over_blocks(each_block),
        "tl.store(partial + program, tl.sum(squares, 0))",
        f"tl.store(partial + {_PROGRAMS} + program, tl.max(peaks, 0).to(tl.float64))",
        f"tl.store(partial + {2 * _PROGRAMS}, tl.load(steps), program == 0)",
    ]
    return make_kernel(_ARGUMENTS, body, _WARPS)


def _applying(optimizer: Optimizer, graph: Graph) -> Kernel:
    numbers: list[Any] = [graph.input("number", i, wide=False) for i in range(3)]
    flats: list[Any] = [graph.input("flat", i) for i in range(2 + len(optimizer.moments))]
    weights, gradient, *moments = flats
    new: list[Any] = optimizer.apply(weights, gradient, moments, *numbers)
    known: set[Node] = {*numbers, *flats}
    places = [f"moments + count.to(tl.int64) * {i} + at" for i in range(len(moments))]
    each_block = [
        f"{name(gradient)} = slope",
        f"{name(weights)} = tl.load(clean + at, live, 0.0)",
        *(f"{name(m)} = tl.load({at}, live, 0.0)" for m, at in zip(moments, places, strict=True)),
        *statements(new, known),
        *(
            f"tl.store({at}, tl.where(finite, {name(value)}, {name(old)}), live)"
            for at, value, old in zip(
                ["values + at", *places], new, [weights, *moments], strict=True
            )
        ),
    ]
    norm, size, correction = map(name, numbers)
    body = [
        *_START,
        f"others = tl.arange(0, {_PROGRAMS})",
        "norm = tl.sqrt(tl.sum(tl.load(partial + others, others < programs, 0.0), 0))",
        f"peak = tl.max(tl.load(partial + {_PROGRAMS} + others, others < programs, 0.0), 0)",
        f"taken = tl.load(partial + {2 * _PROGRAMS})",
        "finite = norm < 1e300",
        f"entry = table + 2 * tl.minimum(taken.to(tl.int64), {_TABLE_STEPS - 1})",
        f"{norm} = tl.minimum(norm.to(tl.float32), 3e38)",
        f"{size} = tl.load(entry) * rate",
        f"{correction} = tl.load(entry + 1)",
        *load_constants(new, known),
        *_over_blocks(each_block),
        "tl.store(steps, taken + finite.to(tl.float64), program == 0)",
        "tl.store(measures, norm, program == 0)",
        "tl.store(measures + 1, peak, program == 0)",
    ]
    tensors = ("clean", "values", "moments", "measures", "table", "constants")
    arguments: dict[str, Kind] = dict.fromkeys(tensors, "tensor")
    return make_kernel(_ARGUMENTS | arguments | {"rate": "float32"}, body, _WARPS)


class UpdateKernels:
    def __init__(self, optimizer: Optimizer, weights: FlatWeights) -> None:
        self._optimizer, self._weights = optimizer, weights
        graph, values = Graph(), weights.values
        self.kernels = [_measuring(), _applying(optimizer, graph)]
        self._constants = values.new_tensor([*graph.constants, 0])
        steps = torch.arange(1, _TABLE_STEPS + 1, dtype=torch.float64)
        factors = [steps * 0 + factor for factor in optimizer.factors(1.0, steps)]
        self._table = torch.stack(factors, 1).to(values)
        self._partial = values.new_zeros(2 * _PROGRAMS + 1, dtype=torch.float64)
        self._free = weights.free.view(torch.uint8)

    def __call__(self, clean: Tensor, rate: float) -> tuple[Tensor, Tensor]:
        """Sets the weights to `clean`, updated if the gradient is finite. Returns (norm, peak)."""
        optimizer, values = self._optimizer, self._weights.values
        programs = min(_PROGRAMS, -(-len(values) // _BLOCK))
        shared = self._weights.gradient, self._free, self._partial, optimizer.steps, len(values)
        moments = optimizer.moments if len(optimizer.moments) else values  # never a null pointer
        measures = self._partial.new_empty(2)
        measure, apply = self.kernels
        measure(programs, *shared)
        fixed = self._table, self._constants
        apply(programs, *shared, clean, values, moments, measures, *fixed, min(float(rate), 1e36))
        return measures[0], measures[1]
