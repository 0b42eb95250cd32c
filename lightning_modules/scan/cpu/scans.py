"""The forward and backward scans of a traced step: a loop over time around its emitted block.

Each frame has a row in three arrays, in slots of one padded width:

- `tape`: its gates, which the backward scan replaces with their gradients, then what the forward
  scan saves, and the factors of the weight gradients;
- `states`: what its step wrote. `past` rows come first, and hold the steps before the window;
- `errors`: the loss's gradient at those states, laid out alike.

`table` holds, in order: each matrix's entry and its transpose's, each vector's address, the address
of each vector's gradient, and each read's delay.
"""

from collections.abc import Callable

from numba import float32, int64

from lightning_modules.scan.cpu.emit import Block, Output, Place, compile_kernel, indent
from lightning_modules.scan.cpu.jit import array
from lightning_modules.scan.cpu.products import ENTRY
from lightning_modules.scan.graph import Matrix, Node, ancestors
from lightning_modules.scan.trace import Backward, Step

_ARGUMENTS = {
    **dict.fromkeys(["width", "pitch"], int64),
    "addresses": array(int64, 1),
    "constants": array(float32, 1),
    "zero_row": array(float32, 2),
    "firsts": array(int64, 1),
    **dict.fromkeys(["start", "past"], int64),
    **dict.fromkeys(["room", "tape", "states"], array(float32, 2)),
}


class Scans:
    """`backward` is None for a frozen cell. `sources` is the state that each read looks at."""

    def __init__(self, step: Step, backward: Backward | None, sources: list[int]) -> None:
        self._step, self._sources = step, sources
        self._vectors_at = 2 * ENTRY * len(step.matrices)
        self.slots: dict[Node, int] = {}  # on the tape, once both scans have run
        self.tape_slots = len(step.gates)
        self.scratch_slots = 0
        self.matrices_used: set[Matrix] = set()
        saved = step.saved(backward) if backward else []
        self.forward = self._forward(saved)
        self.backward = self._backward(backward, saved) if backward else None

    def _keep(self, node: Node) -> Output:
        self.slots[node] = self.tape_slots
        self.tape_slots += 1
        return Output(node, _tape(self.slots[node]))

    def _inputs(self) -> dict[Node, Place | str]:
        step = self._step
        known: dict[Node, Place | str] = {}
        for node in ancestors(step.written):
            role, position = node.detail if node.op == "input" else (None, 0)
            if role == "read":
                known[node] = Place(f"old{position}", "state_row", self._sources[position])
            elif role == "vector":
                known[node] = Place(f"vector{position}")
            elif role in ("time", "width"):
                known[node] = "splat(start + t)" if role == "time" else "splat(width)"
        return known

    def _forward(self, saved: list[Node]) -> Callable:
        step = self._step
        known = self._inputs() | {gate: _tape(slot) for slot, gate in enumerate(step.gates)}
        outputs = [
            Output(node, Place("new", "state_row", i)) for i, node in enumerate(step.written)
        ]
        return self._compile(outputs + [self._keep(node) for node in saved], known, backward=False)

    def _backward(self, backward: Backward, saved: list[Node]) -> Callable:
        step = self._step
        known = self._inputs()
        for state, node in enumerate(step.written):
            known[node] = Place("new", "state_row", state)
            known[step.graph.input("error", state)] = Place("error", "state_row", state)
        known |= {node: _tape(self.slots[node]) for node in saved}
        outputs = [Output(node, _tape(slot)) for slot, node in enumerate(backward.gates)]
        self.slots |= {node: slot for slot, node in enumerate(backward.gates)}
        for outer in backward.matrices + backward.flow_matrices:
            outputs += [self._keep(side) for side in outer[1:] if side not in self.slots]
        for position, node in enumerate(backward.reads):
            place = Place(f"returned{position}", "state_row", self._sources[position])
            outputs.append(Output(node, place, "add"))
        for position, node in backward.vectors.items():
            outputs.append(Output(node, Place(f"gradient{position}"), "add"))
        for name, node in zip(("penalty", "terms"), backward.flow or (), strict=False):
            outputs.append(Output(node, Place(name), "add"))
        return self._compile(outputs, known, backward=True)

    def _entry(self, matrix: Matrix) -> int:
        self.matrices_used.add(matrix)
        return ENTRY * (2 * matrix.position + matrix.transposed)

    def _compile(self, outputs: list[Output], known: dict, *, backward: bool) -> Callable:
        block = Block(outputs, known, self._entry)
        self.scratch_slots = max(self.scratch_slots, block.slots)
        vectors, reads = range(len(self._step.vectors)), range(len(self._sources))
        gradients_at = self._vectors_at + len(vectors)
        setup = [
            "table, zeros = pointer(addresses), pointer(zero_row)",
            "scratch, scratch_row = pointer(room), room.shape[1]",
            "tape_row, state_row, steps = tape.shape[1], states.shape[1], len(firsts) - 1",
            *(f"vector{i} = floats_at(table[{self._vectors_at + i}])" for i in vectors),
            *(f"delay{i} = table[{gradients_at + len(vectors) + i}]" for i in reads),
        ]
        each_step = [
            "rows = firsts[t + 1] - firsts[t]",
            "frames = shift(pointer(tape), firsts[t] * tape_row)",
            "new = shift(pointer(states), (past + firsts[t]) * state_row)",
        ]
        for i in reads:
            row = f"firsts[t - delay{i}] if t >= delay{i} else (t - delay{i}) * firsts[1]"
            each_step.append(f"earlier{i} = (past + ({row})) * state_row")
            each_step.append(f"old{i} = shift(pointer(states), earlier{i})")
        if not backward:
            loop = ["for t in range(steps):", *indent(each_step + block.lines)]
            return compile_kernel(_ARGUMENTS, setup + block.prelude + loop)
        setup += [f"gradient{i} = floats_at(table[{gradients_at + i}])" for i in vectors]
        each_step += [
            "error = shift(pointer(errors), (past + firsts[t]) * state_row)",
            *(f"returned{i} = shift(pointer(errors), earlier{i})" for i in reads),
        ]
        if any(output.place.pointer == "penalty" for output in outputs):
            each_step.append("penalty = shift(pointer(flow), 2 * t); terms = shift(penalty, 1)")
        loop = ["for t in range(steps - 1, -1, -1):", *indent(each_step + block.lines)]
        # `flow` is [steps, 2], zero on entry: each step's penalty, and its count of terms.
        arguments = _ARGUMENTS | dict.fromkeys(["errors", "flow"], array(float32, 2))
        return compile_kernel(arguments, setup + block.prelude + loop)


def _tape(slot: int) -> Place:
    return Place("frames", "tape_row", slot)
