"""Writes expressions as Triton source, for a program that holds one whole row in its registers.

A wide node is a vector of a power-of-two span, of which the `live` lanes are units. The other lanes
may hold anything, NaN included, so whatever reads across lanes masks them first.
"""

from collections.abc import Callable, Collection, Sequence

from lightning_modules.scan.graph import Node, ancestors
from lightning_modules.scan.stages import plan

# The last line of a form is its value, and {t} names its temporaries. NaN goes through each form.
# Triton's own division and root are approximate, which a clock's remainder cannot bear, and its
# tanh and log1p come from a library that the interpreter lacks.
_FORMS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "tl.div_rn({0}, {1})",
    "neg": "-{0}",
    "greater": "({0} > {1}).to(tl.float32)",
    "at_least": "({0} >= {1}).to(tl.float32)",
    "equal": "({0} == {1}).to(tl.float32)",
    "where": "tl.where({0} == 0.0, {2}, {1})",
    "copy": "tl.where(live, {0}, 0.0)",
    "detach": "{0}",
    "sqrt": "tl.sqrt_rn({0})",
    **{op: f"tl.{op}({{0}})" for op in ("abs", "exp", "log", "floor")},
    "sigmoid": """{t}e = tl.exp(-tl.abs({0}))
        tl.where({0} > 0.0, 1.0, {t}e) / ({t}e + 1.0)""",
    # Near zero 1 - exp cancels, so a series takes over.
    "tanh": """{t}e = tl.exp(tl.abs({0}) * -2.0)
        {t}f = (1.0 - {t}e) / ({t}e + 1.0)
        {t}q = {0} * {0}
        {t}s = ((({t}q * (62 / 2835) - 17 / 315) * {t}q + 2 / 15) * {t}q - 1 / 3) * {t}q + 1.0
        tl.where({t}q < 0.0625, {0} * {t}s, tl.where({0} < 0.0, -{t}f, {t}f))""",
    # The second term gives back what rounding 1 + e lost.
    "softplus": """{t}e = tl.exp(-tl.abs({0}))
        {t}u = {t}e + 1.0
        tl.where({0} > 0.0, {0}, 0.0) + (tl.log({t}u) + ({t}e - ({t}u - 1.0)) / {t}u)""",
    "sum": "tl.sum(tl.where(live, {0}, 0.0), 0)",
    "peak": "tl.max(tl.where(live, {0}, -3.4e38), 0)",
}


def name(node: Node) -> str:
    return f"v{node.index}"


def span_of(width: int) -> int:
    """The lanes that hold a row: at least a warp's."""
    return max(32, 1 << (width - 1).bit_length())


def load_constants(outputs: Sequence[Node], known: Collection[Node]) -> list[str]:
    """Reads the tensor `constants`. Belongs before any loop around the `statements`."""
    return [
        f"{name(node)} = tl.load(constants + {node.detail})"
        for node in ancestors(outputs, known)
        if node.op == "constant" and node not in known
    ]


def statements(
    outputs: Sequence[Node],
    known: Collection[Node],
    multiply: Callable[[list[Node]], list[str]] | None = None,
) -> list[str]:
    """Gives each output's `name` its value, from those of the `known` nodes and the constants.

    `multiply` writes products that do not depend on each other.
    """
    lines = []
    for stage in plan(outputs, known).stages:
        if stage.products:
            assert multiply is not None
            lines += multiply(stage.products)
        for node in stage.nodes + stage.reductions:
            form = _FORMS[node.op].format(*map(name, node.args), t=name(node))
            *temporaries, value = map(str.strip, form.splitlines())
            lines += [*temporaries, f"{name(node)} = {value}"]
    return lines


def loop(header: str, body: Sequence[str]) -> list[str]:
    return [header, *(f"    {line}" for line in body)]
