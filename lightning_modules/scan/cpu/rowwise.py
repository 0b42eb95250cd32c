"""Compiles a function of rows that has no recurrence: a head's NLL, or an optimiser's update."""

from collections.abc import Sequence

import numpy as np
from numba import float32, int64

from lightning_modules.scan.cpu.buffers import Rows
from lightning_modules.scan.cpu.emit import Block, Output, Place, compile_kernel, indent
from lightning_modules.scan.cpu.jit import array
from lightning_modules.scan.cpu.target import padded
from lightning_modules.scan.graph import Node

_BLOCK_ROWS = 16


class RowKernel:
    """Called with a [rows, columns] array for each input, then for each output.

    An output is a node, or (node, "add") to add to its array. Arrays may be unpadded column ranges,
    as long as a vector can be read past their end. One instance serves one thread.
    """

    def __init__(
        self, width: int, inputs: Sequence[Node], outputs: Sequence[Node | tuple[Node, str]]
    ) -> None:
        count = len(inputs) + len(outputs)
        places = [Place(f"at{i}", f"stride{i}") for i in range(count)]
        known: dict[Node, Place | str] = dict(zip(inputs, places, strict=False))
        graph = inputs[0].graph
        known[graph.input("width", wide=False)] = "splat(width)"
        pairs = [output if isinstance(output, tuple) else (output, "set") for output in outputs]
        block = Block(
            [
                Output(node, place, mode, exact=True)  # type: ignore[arg-type]
                for (node, mode), place in zip(pairs, places[len(inputs) :], strict=True)
            ],
            known,
        )
        arrays = dict.fromkeys(["room", *(f"a{i}" for i in range(count))], array(float32, 2))
        self._kernel = compile_kernel(
            {"width": int64, "pitch": int64, "constants": array(float32, 1), **arrays},
            [
                "scratch, scratch_row = pointer(room), room.shape[1]",
                *(f"stride{i} = a{i}.strides[0] // 4" for i in range(count)),
                *block.prelude,
                f"for start in range(0, len(a0), {_BLOCK_ROWS}):",
                f"    rows = min({_BLOCK_ROWS}, len(a0) - start)",
                *(f"    at{i} = shift(pointer(a{i}), start * stride{i})" for i in range(count)),
                *indent(block.lines),
            ],
        )
        self.constants = np.array(graph.constants, np.float32)
        room = Rows(block.slots * padded(width))(_BLOCK_ROWS)
        self._fixed = (width, padded(width), self.constants, room)

    def __call__(self, *arrays: np.ndarray) -> None:
        self._kernel(*self._fixed, *arrays)
