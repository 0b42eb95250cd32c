"""A head's NLL and its gradient in one kernel, traced from the head's own methods."""

import functools
from typing import Any

from torch import Tensor

from lightning_modules.heads import Head, Mixture
from lightning_modules.scan.derivatives import pull_back
from lightning_modules.scan.gpu.emit import load_constants, name, span_of, statements
from lightning_modules.scan.gpu.jit import Kind, make_kernel
from lightning_modules.scan.graph import Graph

# A program holds a frame's outputs in registers, and a mixture's dimensions are unrolled.
_MOST_OUTPUTS, _MOST_DIMENSIONS = 4096, 16


def fits(head: Head) -> bool:
    too_long = isinstance(head, Mixture) and head.layout.outputs > _MOST_DIMENSIONS
    return head.outputs <= _MOST_OUTPUTS and not too_long


class HeadKernel:
    def __init__(self, head: Head, like: Tensor) -> None:
        graph, dimensions = Graph(), head.layout.outputs
        width = head.layout.components if isinstance(head, Mixture) else head.outputs
        blocks: list[Any] = [graph.input("output", i) for i in range(head.outputs // width)]
        nll: Any
        if isinstance(head, Mixture):
            targets: list[Any] = [graph.input("target", i, wide=False) for i in range(dimensions)]
            terms = map(head.component_nll, blocks[1:], blocks[1 + dimensions :], targets)
            nll = head.mixed_nll(blocks[0], functools.reduce(lambda a, b: a + b, terms))
            loads = {node: f"targets + row * {dimensions} + {i}" for i, node in enumerate(targets)}
        else:
            target: Any = graph.input("target")
            nll = head.nll(blocks[0], target)
            loads = {target: f"targets + row * {width} + unit, live, 0.0"}
        scale = graph.input("scale", wide=False)
        gradients = pull_back([(nll, scale)], blocks)
        places = {b: f"row * {head.outputs} + {i * width} + unit" for i, b in enumerate(blocks)}
        loads |= {block: f"outputs + {place}, live, 0.0" for block, place in places.items()}
        results, known = [nll, *(gradients[block] for block in blocks)], {*loads, scale}
        body = [
            "row = tl.program_id(0).to(tl.int64)",
            f"unit = tl.arange(0, {span_of(width)})",
            f"live = unit < {width}",
            f"{name(scale)} = scale",
            *(f"{name(node)} = tl.load({source})" for node, source in loads.items()),
            *load_constants(results, known),
            *statements(results, known),
            f"tl.store(nll + row, {name(nll)})",
            *(f"tl.store(errors + {at}, {name(gradients[b])}, live)" for b, at in places.items()),
        ]
        tensors = ("outputs", "targets", "nll", "errors", "constants")
        arguments: dict[str, Kind] = dict.fromkeys(tensors, "tensor")
        warps = max(1, span_of(width) // 256)
        self.kernel = make_kernel(arguments | {"scale": "float32"}, body, warps)
        self._constants = like.new_tensor(graph.constants)

    def __call__(self, outputs: Tensor, targets: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """Each row's NLL, and `scale` times its gradient."""
        nll, errors = outputs.new_empty(len(outputs)), outputs.new_empty(outputs.shape)
        inputs = outputs.contiguous(), targets.contiguous()
        self.kernel(len(outputs), *inputs, nll, errors, self._constants, scale)
        return nll, errors
