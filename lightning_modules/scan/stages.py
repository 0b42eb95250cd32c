"""Orders expressions into passes over the units, which products and reductions separate."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from lightning_modules.scan.graph import REDUCTIONS, Node, ancestors


@dataclass
class Stage:
    products: list[Node] = field(default_factory=list)  # first, each over all rows
    nodes: list[Node] = field(default_factory=list)  # then one element-wise pass, oldest first
    reductions: list[Node] = field(default_factory=list)  # totalled in that pass, for later stages


@dataclass
class Plan:
    stages: list[Stage]
    ready: dict[Node, int]  # the first stage whose pass can use each node
    crossing: list[Node]  # what must be in memory, because its maker and a user are not one pass


def plan(outputs: Sequence[Node], known: Collection[Node]) -> Plan:
    """Each element-wise node goes in the first pass that needs it. Constants count as known."""
    nodes = ancestors(outputs, known)
    made = [node for node in nodes if node not in known and node.op != "constant"]
    ready = dict.fromkeys(nodes, 0)
    for node in made:
        ready[node] = max(ready[arg] for arg in node.args) + _is_barrier(node)
    needed = {node: ready[node] for node in outputs}
    users: dict[Node, set[int]] = {node: set() for node in nodes}
    stages = [Stage() for _ in range(max(ready.values()) + 1)]
    crossing: list[Node] = []
    for node in reversed(made):
        if not _is_barrier(node):
            ready[node] = needed[node]
        where = ready[node] - _is_barrier(node)  # the pass that must supply the arguments
        for arg in node.args:
            needed[arg] = min(needed.get(arg, where), where)
            users[arg].add(-1 if node.op == "product" else where)
        if node.op == "product":
            stages[ready[node]].products.insert(0, node)
        else:
            stage = stages[where]
            (stage.reductions if node.op in REDUCTIONS else stage.nodes).insert(0, node)
        if _is_barrier(node) or users[node] - {where}:
            crossing.insert(0, node)
    return Plan(stages, ready, crossing)


def _is_barrier(node: Node) -> bool:
    return node.op == "product" or node.op in REDUCTIONS
