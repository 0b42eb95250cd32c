"""Writes expressions as Numba source: loops over a block of rows, and vectors within each row."""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from lightning_modules.scan.cpu import functions, products, vectors
from lightning_modules.scan.cpu.jit import kernel
from lightning_modules.scan.cpu.target import LANES
from lightning_modules.scan.graph import Matrix, Node, ancestors
from lightning_modules.scan.stages import Stage, plan

_FORMS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "{} * -1.0",
    "greater": "{} > {}",
    "at_least": "{} >= {}",
    "equal": "{} == {}",
    "where": "where({}, {}, {})",
    "abs": "absolute({})",
    "copy": "{}",
    "detach": "{}",
    **{op: op + "({})" for op in ("sigmoid", "tanh", "softplus", "exp", "log", "sqrt", "floor")},
}
# Each reduction's start, its step over the lanes within the row, and its end.
_REDUCTIONS = {
    "sum": ("0.0", "{total} + {value}", "total"),
    "peak": ("-math.inf", "where({value} > {total}, {value}, {total})", "largest"),
}


class Place(NamedTuple):
    """Where a node's rows are, as source text. A narrow node is the first float of each."""

    pointer: str
    stride: str = "0"
    slot: int = 0  # in padded widths from the row's start

    @property
    def start(self) -> str:
        return f"shift({self.pointer}, {self.slot} * pitch)" if self.slot else self.pointer


class Output(NamedTuple):
    node: Node
    place: Place
    mode: Literal["set", "add"] = "set"
    exact: bool = False  # the place has no padding to write on


class Block:
    """Source that computes `outputs` for `rows` rows of `width` units, padded to `pitch`.

    `known` gives each input's place, or an expression for a number. The source also uses
    `constants`, `scratch` (`slots` wide, with `scratch_row`), and for products `table` and `zeros`.
    """

    def __init__(
        self,
        outputs: Sequence[Output],
        known: dict[Node, Place | str],
        entry: Callable[[Matrix], int] | None = None,
    ) -> None:
        self._plan = plan([output.node for output in outputs], known)
        self._places = dict(known)
        self._entry = entry
        self._outputs = list(outputs)
        self.slots = 0
        for node in self._plan.crossing:
            self._house(node)
        self.prelude = []  # belongs before any loop around the block
        for node in ancestors([output.node for output in outputs], known):
            if node.op == "constant":
                self._places[node] = f"c{node.detail}"
                self.prelude.append(f"c{node.detail} = splat(constants[{node.detail}])")
        self.lines: list[str] = []
        for number, stage in enumerate(self._plan.stages):
            self.lines += map(self._product, stage.products)
            self.lines += self._pass(number, stage)

    def _house(self, node: Node) -> None:
        """Gives a node that crosses stages a place: its own output if that can hold it."""
        for position, output in enumerate(self._outputs):
            if output.node is node and output.mode == "set" and not output.exact:
                self._places[node] = self._outputs.pop(position).place
                return
        self._places[node] = Place("scratch", "scratch_row", self.slots)
        self.slots += 1

    def _product(self, node: Node) -> str:
        a, c = self._places[node.args[0]], self._places[node]
        assert isinstance(a, Place)
        assert isinstance(c, Place)
        assert self._entry is not None
        entry = f"shift(table, {self._entry(node.detail)})"
        return f"product({entry}, rows, {a.start}, {a.stride}, {c.start}, {c.stride}, zeros, 0)"

    def _pass(self, number: int, stage: Stage) -> list[str]:
        stores = [o for o in self._outputs if self._plan.ready[o.node] == number]
        stores += [Output(n, self._places[n]) for n in stage.nodes if n in self._places]  # type: ignore[arg-type]
        if not stores and not stage.reductions:
            return []
        # Narrow values are handled around the loop over a row's vectors, and wide ones inside it.
        # All loads come before all stores, so an output may overwrite an input.
        before: list[str] = []
        inside: list[str] = []
        after: list[str] = []
        names: dict[Node, str] = {}
        rows: dict[Place, str] = {}
        j = f"j{number}"

        def row(place: Place) -> str:
            if place not in rows:
                rows[place] = f"p{number}_{len(rows)}"
                offset = f"row{number} * {place.stride} + {place.slot} * pitch"
                before.append(f"{rows[place]} = shift({place.pointer}, {offset})")
            return rows[place]

        def define(node: Node, expression: str) -> None:
            names[node] = f"v{number}_{len(names)}"
            (inside if node.wide else before).append(f"{names[node]} = {expression}")

        def value(node: Node) -> str:
            if node not in names:
                place = self._places[node]
                if isinstance(place, str):
                    return place
                define(node, f"load({row(place)}, {j})" if node.wide else f"splat({row(place)}[0])")
            return names[node]

        for node in stage.nodes:
            define(node, _FORMS[node.op].format(*map(value, node.args)))
        for position, node in enumerate(stage.reductions):
            start, step, end = _REDUCTIONS[node.op]
            total, lanes = (
                f"t{number}_{position}",
                f"within({j}, width, {value(node.args[0])}, {start})",
            )
            before.append(f"{total} = splat({start})")
            inside.append(f"{total} = {step.format(total=total, value=lanes)}")
            after.append(f"{row(self._places[node])}[0] = {end}({total})")  # type: ignore[arg-type]
        for output, name in [(output, value(output.node)) for output in stores]:
            into = row(output.place)
            if not output.node.wide:
                after.append(f"{into}[0] {'+=' if output.mode == 'add' else '='} first({name})")
                continue
            new = f"load({into}, {j}) + {name}" if output.mode == "add" else name
            exact = f"store_within({into}, {j}, width, {new})"
            inside.append(exact if output.exact else f"store({into}, {j}, {new})")
        loop = [f"for {j} in range(0, width, {LANES}):", *indent(inside)] if inside else []
        return [f"for row{number} in range(rows):", *indent([*before, *loop, *after])]


def indent(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def compile_kernel(arguments: dict[str, Any], body: Sequence[str]) -> Callable:
    """`arguments` maps names to Numba types."""
    source = "\n".join([f"({', '.join(arguments)}):", *indent(body)])
    return _compile(source, tuple(arguments.values()))


@functools.cache
def _compile(source: str, argument_types: tuple) -> Callable:
    name = f"kernel_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    names = {**vars(vectors), **vars(functions), "product": products.product, "math": math}
    names["__name__"] = __name__
    exec(compile(f"def {name}{source}", f"<{name}>", "exec"), names)
    return kernel(*argument_types)(names[name])
