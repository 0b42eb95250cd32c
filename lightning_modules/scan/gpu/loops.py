"""The forward and backward kernels of a traced step. Each program takes one piece through time.

Pieces share no memory, so programs never wait for each other, and no sum depends on their order.
Each frame has a row, in slots of `width` floats, in these tensors:

- `gates`, and for the backward kernel `errors`, the loss's gradient at the output;
- `states`: what its step wrote. The steps before the window have rows before the first;
- `tape`: what the forward kernel saves, then what the backward kernel finds.

Each slot is written once. `places` holds each piece's length, then each step's first row, from
`depth` steps before the window. Rows are counted in 64 bits.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lightning_modules.scan.gpu.emit import load_constants, loop, name, span_of, statements
from lightning_modules.scan.gpu.jit import Kernel, Kind, make_kernel
from lightning_modules.scan.gpu.products import Products
from lightning_modules.scan.graph import Node, ancestors
from lightning_modules.scan.trace import Backward, Step


class _Load(NamedTuple):
    tensor: str
    slot: int
    shift: str = ""  # of the step whose row it is, as source
    wide: bool = True


class Loops:
    """`backward` is None for a frozen cell. `reads` is the cell's: (state, steps back)."""

    def __init__(
        self, step: Step, backward: Backward | None, reads: Sequence[tuple[int, int]]
    ) -> None:
        self._step, self._reads, self.span = step, reads, span_of(step.size)
        self._saved = step.saved(backward) if backward else []
        # The gates' gradients lie together, and so does all that is to be summed over frames.
        self.tape = [*self._saved, *(backward.gates if backward else ())]
        self.gates = slice(len(self._saved), len(self.tape))
        if backward:
            self.tape += [*backward.vectors.values(), *(backward.flow or ())]
        self.sums = slice(self.gates.stop, len(self.tape))
        if backward:
            sides = [s for outer in backward.matrices + backward.flow_matrices for s in outer[1:]]
            delayed = [n for n, (_, back) in zip(backward.reads, reads, strict=True) if back > 1]
            present = set(self.tape)
            self.tape += [node for node in dict.fromkeys(sides + delayed) if node not in present]
        self.slots = {node: slot for slot, node in enumerate(self.tape)}
        everything = ancestors([*step.written, *(backward.roots if backward else ())])
        self.packed = list(dict.fromkeys(n.detail for n in everything if n.op == "product"))
        self.room = 0  # floats for each program
        self.forward = self._forward()
        self.backward = self._backward(backward) if backward else None

    def _old(self, position: int) -> _Load:
        state, back = self._reads[position]
        return _Load("states", state, " - 1" if back == 1 else f" - delay{position}")

    def _forward(self) -> Kernel:
        step, states = self._step, range(len(self._step.written))
        loads = {name(gate): _Load("gates", slot) for slot, gate in enumerate(step.gates)}
        # The last step's states stay in registers, in place of the load that would fetch them.
        carried, start = {}, []
        for position, (read, (state, back)) in enumerate(zip(step.reads, self._reads, strict=True)):
            if back > 1:
                loads[name(read)] = self._old(position)
            else:
                carried[read] = f"state{state}"
        start.append("before = tl.load(firsts - 1) + piece")
        start += [f"state{i} = tl.load({_at('states', i, 'before')}, live, 0.0)" for i in states]
        end = []
        for i, node in enumerate(step.written):
            end += [f"tl.store({_at('states', i)}, {name(node)}, live)", f"state{i} = {name(node)}"]
        start.append("kept = unit < width * keep")
        end += [f"tl.store({_at('tape', i)}, {name(n)}, kept)" for i, n in enumerate(self._saved)]
        known = dict.fromkeys(step.gates + step.reads, "") | carried
        return self._kernel([*step.written, *self._saved], known, loads, start, end, back=False)

    def _backward(self, backward: Backward) -> Kernel:
        step, outputs = self._step, self.tape[self.gates.start :] + backward.reads
        sources = {node: self._old(position) for position, node in enumerate(step.reads)}
        sources |= {node: _Load("states", state) for state, node in enumerate(step.written)}
        sources |= {n: _Load("tape", slot, wide=n.wide) for slot, n in enumerate(self._saved)}
        errors = [step.graph.input("error", state) for state in range(len(step.written))]
        used = set(ancestors(outputs, sources))
        loads = {name(node): load for node, load in sources.items() if node in used}
        loads["above"] = _Load("errors", 0)
        # A state's error comes from the output, and from each later step that read it.
        terms: list[list[str]] = [["above"], *([] for _ in errors[1:])]
        start, end = [], []
        for position, (state, back) in enumerate(self._reads):
            returned, node = f"returned{position}", backward.reads[position]
            terms[state].append(returned)
            if back > 1:
                loads[returned] = _Load("tape", self.slots[node], f" + delay{position}")
            else:
                start.append(f"{returned} = tl.full([{self.span}], 0.0, tl.float32)")
                end.append(f"{returned} = {name(node)}")
        for slot in range(self.gates.start, len(self.tape)):
            end.append(f"tl.store({_at('tape', slot)}, {name(self.tape[slot])}, live)")
        known = dict.fromkeys(sources, "") | dict(zip(errors, map(" + ".join, terms), strict=True))
        return self._kernel(outputs, known, loads, start, end, back=True)

    def _kernel(
        self,
        outputs: list[Node],
        known: dict[Node, str],
        loads: dict[str, _Load],
        start: list[str],
        end: list[str],
        *,
        back: bool,
    ) -> Kernel:
        """`known` has each step's inputs: an expression, or "" for one that `loads` names."""
        step, fixed = self._step, {}
        for node in ancestors(outputs, known):
            role, i = node.detail if node.op == "input" and node not in known else (None, 0)
            if role == "vector":
                fixed[node] = f"tl.load(vector{i}{' + unit, live, 0.0' if node.wide else ''})"
            elif role == "width":
                fixed[node] = "width.to(tl.float32)"
            elif role == "time":
                known[node] = "(start + t).to(tl.float32)"
        inputs = {*known, *fixed}
        made = [n for n in ancestors(outputs, inputs) if n.op == "product" and n not in inputs]
        products = Products(made, self.packed, self.span)
        self.room = max(self.room, products.operands * self.span)
        slots = {"gates": len(step.gates), "states": len(step.written), "errors": 1}
        prelude = [
            "piece = tl.program_id(0).to(tl.int64)",
            f"unit = tl.arange(0, {self.span})",
            "live = unit < width",
            "pitch = width.to(tl.int64)",
            *(f"{tensor}_row = pitch * {count}" for tensor, count in slots.items()),
            f"tape_row = pitch * {len(self.tape)}",
            "length = tl.load(places + piece)",
            "firsts = places + tl.num_programs(0) + depth",
            *(f"{name(node)} = {source}" for node, source in fixed.items()),
            *load_constants(outputs, inputs),
            *products.prelude(),
            *start,
            f"ahead = {'length - 1' if back else 'length * 0'}",
        ]
        # A step's loads are issued one step early, so that their latency hides behind its work.
        # Even a delayed value is then a whole step old, and so behind a barrier.
        shares = products.operands or any(steps > 1 for _, steps in self._reads)
        each_step = [
            "t = ahead",
            "row = next_row",
            *(f"{target} = next_{target}" for target in loads),
            "ahead = " + ("tl.maximum(t - 1, 0)" if back else "tl.minimum(t + 1, length - 1)"),
            *_fetch(loads),
            *(f"{name(node)} = {source}" for node, source in known.items() if source),
            *statements(outputs, inputs, products),
            *end,
            *(["tl.debug_barrier()"] if shares else []),
        ]
        tensors = ["errors" if back else "gates", "states", "tape", "room", "places", "constants"]
        tensors += [f"vector{i}" for i in range(len(step.vectors))]
        numbers = ["start", "depth", "keep", *(f"delay{i}" for i in range(len(self._reads)))]
        arguments: dict[str, Kind] = {"matrices": products.kind}
        arguments |= dict.fromkeys(tensors, "tensor")
        arguments |= {"width": "int32", **dict.fromkeys(numbers, "int64")}
        body = [*prelude, *_fetch(loads), *loop("for _ in range(0, length):", each_step)]
        return make_kernel(arguments, body, products.warps)


def _at(tensor: str, slot: int, row: str = "row", *, wide: bool = True) -> str:
    offset = f"{row} * {tensor}_row" + (f" + pitch * {slot}" if slot else "")
    return f"{tensor} + ({offset})" + (" + unit" if wide else "")


def _fetch(loads: dict[str, _Load]) -> list[str]:
    """Loads for the step `ahead`, as `next_row` and `next_<target>`. After a piece's end, zeros."""
    lines = []
    for i, shift in enumerate(dict.fromkeys(["", *(load.shift for load in loads.values())])):
        row, step, mask = f"next_row{i or ''}", f"ahead{shift}", "live"
        if "+" in shift:
            lines.append(f"lanes{i} = unit < tl.where({step} < length, width, 0)")
            step, mask = f"tl.minimum({step}, length - 1)", f"lanes{i}"
        lines.append(f"{row} = tl.load(firsts + ({step})) + piece")
        for target, (tensor, slot, its_shift, wide) in loads.items():
            if its_shift == shift:
                place, rest = _at(tensor, slot, row, wide=wide), f", {mask}, 0.0" * wide
                lines.append(f"next_{target} = tl.load({place}{rest})")
    return lines
