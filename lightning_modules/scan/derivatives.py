"""Reverse and forward derivatives of traced expressions."""

from collections.abc import Callable, Iterable
from typing import Any

from lightning_modules.scan.graph import Node, ancestors

# For each argument: (d, result, *arguments) -> d times the partial derivative, or None if that is
# zero. The Jacobians are diagonal, so one rule serves both directions.
_PARTIALS: dict[str, list[Callable[..., Any] | None]] = {
    "copy": [lambda d, y, a: d],
    "add": [lambda d, y, a, b: d, lambda d, y, a, b: d],
    "sub": [lambda d, y, a, b: d, lambda d, y, a, b: -d],
    "mul": [lambda d, y, a, b: d * b, lambda d, y, a, b: d * a],
    "div": [lambda d, y, a, b: d / b, lambda d, y, a, b: -(d / b) * y],
    "neg": [lambda d, y, a: -d],
    "abs": [lambda d, y, a: d * ((a > 0) - (a < 0))],
    "sigmoid": [lambda d, y, a: d * (y * (1 - y))],
    "tanh": [lambda d, y, a: d * (1 - y * y)],
    "softplus": [lambda d, y, a: d * a.sigmoid()],
    "exp": [lambda d, y, a: d * y],
    "log": [lambda d, y, a: d / a],
    "sqrt": [lambda d, y, a: d / (y + y)],
    "where": [
        None,
        lambda d, y, c, a, b: d.where(c, 0),
        lambda d, y, c, a, b: d.graph.node("where", c, 0, d),
    ],
    # `peak` only ever shifts the exponents of a sum that does not depend on the shift.
    **{op: [None, None] for op in ("greater", "at_least", "equal")},
    **{op: [None] for op in ("floor", "detach", "peak")},
}


def _add(totals: dict[Node, Node], node: Node, term: Node) -> None:
    totals[node] = totals[node] + term if node in totals else term


def pull_back(seeds: Iterable[tuple[Node, Node]], sources: Iterable[Node]) -> dict[Node, Node]:
    """Gradients, row by row, at the nodes that lead from `sources` to the (output, seed) pairs."""
    gradients: dict[Node, Node] = {}
    for output, seed in seeds:
        _add(gradients, output, seed)
    nodes, active = ancestors(gradients), set(sources)
    for node in nodes:
        if not active.isdisjoint(node.args):
            active.add(node)
    for node in reversed(nodes):
        for position, arg in enumerate(node.args if node in gradients else ()):
            d = gradients[node]
            if arg not in active:
                continue
            if node.op == "product":
                _add(gradients, arg, d @ node.detail.T)
            elif node.op == "sum":
                _add(gradients, arg, d)
            elif rule := _PARTIALS[node.op][position]:
                term = rule(d, node, *node.args)
                broadcast = node.wide and not arg.wide
                _add(gradients, arg, term.widened().sum(-1, True) if broadcast else term)
    return gradients


def push_forward(directions: dict[Node, Node], outputs: Iterable[Node]) -> dict[Node, Node]:
    """How fast each node up to `outputs` changes as inputs move along their `directions`."""
    rates = dict(directions)
    for node in ancestors(outputs):
        for position, arg in enumerate(node.args):
            if arg not in rates:
                continue
            if node.op == "product":
                _add(rates, node, rates[arg] @ node.detail)
            elif node.op == "sum":
                _add(rates, node, rates[arg].widened().sum(-1, True))
            elif rule := _PARTIALS[node.op][position]:
                _add(rates, node, rule(rates[arg], node, *node.args))
    return rates
