"""A row times a recurrent matrix, as Triton source. No tensor cores, so no digits are lost to TF32.

`matrices` is [matrices, span, span], padded with zeros, and has a transpose as a matrix of its own.
"""

from collections.abc import Sequence

from lightning_modules.scan.gpu.emit import loop, name
from lightning_modules.scan.gpu.jit import Kind
from lightning_modules.scan.graph import Matrix, Node

# Half of a multiprocessor's registers. Beyond it the matrices are streamed through the cache.
_RESIDENT_FLOATS = 32_768
_RESIDENT_WARPS, _FLOATS_PER_WARP = 8, 2048
# A turn of a streaming loop loads this many floats, from this many matrices at most. It takes
# about so many in flight to hide the cache's latency, and their sums need as many registers again.
_STREAM_WARPS, _STREAM_FLOATS, _STREAM_PRODUCTS = 16, 16_384, 4


class Products:
    """The products of one kernel. Streamed ones need `room`: `operands` spans for each program."""

    def __init__(self, products: Sequence[Node], packed: Sequence[Matrix], span: int) -> None:
        self._span = span
        self._entries = {node.detail: packed.index(node.detail) for node in products}
        floats = len(self._entries) * span**2
        self.resident = floats <= _RESIDENT_FLOATS
        warps = min(_RESIDENT_WARPS, 1 << (floats // (2 * _FLOATS_PER_WARP)).bit_length())
        self.warps = warps if self.resident else _STREAM_WARPS
        # Wide loads would deal a row out four units to a thread, and each slot of the tape would
        # have to be dealt again, between two barriers. Only streaming is worth that.
        self.kind: Kind = "tensor" if self.resident else "aligned"
        operands = () if self.resident else dict.fromkeys(node.args[0] for node in products)
        self._slots = {operand: slot for slot, operand in enumerate(operands)}
        self._stored: set[Node] = set()
        self.operands = len(self._slots)

    def prelude(self) -> list[str]:
        span = self._span
        if self.resident:
            return [
                f"w{entry} = tl.load({self._rows(entry, 'unit[:, None]')})"
                for entry in self._entries.values()
            ]
        return [
            f"own = room + piece * {self.operands * span}",
            "filled = (unit < (width + 3) // 4 * 4)[None, :]",  # so that loads stay 16 bytes wide
        ]

    def __call__(self, products: list[Node]) -> list[str]:
        operands = list(dict.fromkeys(node.args[0] for node in products))
        if self.resident:
            # The sum of one row changes nothing. It keeps the compiler from loading a delayed
            # operand anew in every thread that needs it, which runs out of registers.
            column = "{0}m = tl.sum(tl.where(live, {0}, 0.0)[None, :], 0)[:, None]"
            return [
                *(column.format(name(a)) for a in operands),
                *(
                    f"{name(p)} = tl.sum({name(p.args[0])}m * w{self._entries[p.detail]}, 0)"
                    for p in products
                ),
            ]
        # A register cannot be indexed, so operands go through memory, to be read by other threads.
        # The caller ends each step with a barrier too, before the next one writes over them.
        lines = [
            f"tl.store({self._place(a)} + unit, tl.where(live, {name(a)}, 0.0))"
            for a in operands
            if a not in self._stored
        ]
        self._stored.update(operands)
        lines.append("tl.debug_barrier()")
        for at in range(0, len(products), _STREAM_PRODUCTS):
            lines += self._stream(products[at : at + _STREAM_PRODUCTS])
        return lines

    def _stream(self, products: list[Node]) -> list[str]:
        span, k = self._span, f"{name(products[0])}k"
        rows = min(span, _STREAM_FLOATS // span >> (len(products) - 1).bit_length())
        turn = [f"{k}s = (tl.arange(0, {rows}) + {k})[:, None]"]
        for a in dict.fromkeys(node.args[0] for node in products):
            turn.append(f"{k}{name(a)} = tl.load({self._place(a)} + {k}s)")
        for p in products:
            tile = f"tl.load({self._rows(self._entries[p.detail], f'{k}s')}, filled, 0.0)"
            turn.append(f"{name(p)}t = {name(p)}t + {k}{name(p.args[0])} * {tile}")
        return [
            *(f"{name(p)}t = tl.full([{rows}, {span}], 0.0, tl.float32)" for p in products),
            *loop(f"for {k} in range(0, width, {rows}):", turn),
            *(f"{name(p)} = tl.sum({name(p)}t, 0)" for p in products),
        ]

    def _place(self, operand: Node) -> str:
        return f"own + {self._slots[operand] * self._span}"

    def _rows(self, entry: int, rows: str) -> str:
        return f"matrices + {entry * self._span**2} + ({rows} * {self._span} + unit[None, :])"
