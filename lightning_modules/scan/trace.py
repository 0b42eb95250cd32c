"""A cell's step as expressions, with its backward step. Every kernel is made from these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

from lightning_modules.cells import Cell
from lightning_modules.gradients import flow_terms
from lightning_modules.scan.derivatives import pull_back, push_forward
from lightning_modules.scan.graph import Graph, Matrix, Node, Untraceable, ancestors, call

# Cheaper to compute again in the backward step than to keep for every frame.
_CHEAP = {"add", "sub", "mul", "neg", "copy", "where", "greater", "at_least", "equal", "floor"}


class Outer(NamedTuple):
    """A matrix's gradient gains `left.T @ right`, taken over all frames after the scan."""

    matrix: int
    left: Node
    right: Node


@dataclass(frozen=True)
class Backward:
    """Expressions in the forward step's values and the inputs ("error", state)."""

    gates: list[Node]
    reads: list[Node]
    vectors: dict[int, Node]  # by position, to be summed over frames
    matrices: list[Outer]
    # The information-flow regulariser, when asked for: (term, whether it counts), both narrow, and
    # the gradient of the terms' sum.
    flow: tuple[Node, Node] | None
    flow_matrices: list[Outer]

    @property
    def roots(self) -> list[Node]:
        sides = [side for outer in self.matrices + self.flow_matrices for side in outer[1:]]
        return [*self.gates, *self.reads, *self.vectors.values(), *sides, *(self.flow or ())]


class Step:
    """Inputs are ("gate", i), ("read", i), ("vector", i), ("time", 0) and ("width", 0).

    Raises `Untraceable` if the step uses something that kernels cannot be made from.
    """

    def __init__(self, cell: Cell) -> None:
        self.graph = Graph(self._stand_in)
        self.size = cell.size
        self.matrices: list[Tensor] = []
        self.vectors: list[Tensor] = []  # each of `size` numbers, or of one
        self.gates = [self.graph.input("gate", i) for i in range(len(cell.gates))]
        self.reads = [self.graph.input("read", i) for i in range(len(cell.reads))]
        # Read now: while tracing, even a shape would go to the stand-ins.
        self._shapes = {id(t): tuple(t.shape) for t in (*cell.parameters(), *cell.buffers())}
        self._seen: dict[int, Any] = {}
        self.written = self._trace(cell, training=True)
        if list(map(id, self._trace(cell, training=False))) != list(map(id, self.written)):
            raise Untraceable("a step that differs from call to call, or in training")

    def _trace(self, cell: Cell, training: bool) -> list[Node]:
        time = self.graph.input("time", wide=False)
        was_training = cell.training
        try:
            cell.train(training)
            with _StandIns(self._stand_in):
                written = cell.advance(self.gates, self.reads, time)  # type: ignore[arg-type]
            return [self.graph.lift(state).widened() for state in written]
        except Untraceable:
            raise
        except (
            Exception
        ) as error:  # the step runs on tensors, so it is the stand-ins that fell short
            raise Untraceable(f"an operation that cannot be traced ({error})") from error
        finally:
            cell.train(was_training)

    def _stand_in(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        shape = self._shapes.get(id(value))
        if shape is None:
            raise Untraceable("a tensor that is not one of its parameters or buffers")
        if id(value) not in self._seen:
            if shape == (self.size, self.size):
                self._seen[id(value)] = Matrix(len(self.matrices))
                self.matrices.append(value)
            elif shape in ((), (1,), (self.size,)):
                wide = shape == (self.size,)
                self._seen[id(value)] = self.graph.input("vector", len(self.vectors), wide=wide)
                self.vectors.append(value)
            else:
                raise Untraceable(f"a parameter of shape {list(shape)}")
        return self._seen[id(value)]

    def backward(self, *, flow: bool) -> Backward:
        graph, zero = self.graph, self.graph.lift(0)
        errors = [graph.input("error", state) for state in range(len(self.written))]
        products = [
            node
            for node in ancestors(self.written)
            if node.op == "product" and self.matrices[node.detail.position].requires_grad
        ]
        learned = {i: self._seen[id(v)] for i, v in enumerate(self.vectors) if v.requires_grad}
        sources = [*self.gates, *self.reads, *learned.values(), *products]
        gradients = pull_back(zip(self.written, errors, strict=True), sources)
        reads = [gradients.get(read, zero).widened() for read in self.reads]

        def outers(lefts: dict[Node, Node]) -> list[Outer]:
            found = []
            for product in products:
                if product in gradients and product.args[0] in lefts:
                    sides = lefts[product.args[0]].widened(), gradients[product].widened()
                    order = -1 if product.detail.transposed else 1
                    found.append(Outer(product.detail.position, *sides[::order]))
            return found

        terms, flow_matrices = None, []
        if flow:
            # Copies, so that only the returned signal is differentiated, and activations are not.
            returned = [graph.node("copy", read, detail=i) for i, read in enumerate(reads)]
            terms = flow_terms(errors, returned)  # type: ignore[arg-type]
            slopes = pull_back([(terms[0], graph.lift(1))], returned)  # type: ignore[list-item]
            # The gradient of <slope, error @ Jacobian> at a matrix pairs the error that reaches its
            # product with the rate at which the product's operand moves along the slopes.
            directions = {r: slopes[copy] for r, copy in zip(self.reads, returned, strict=True)}
            flow_matrices = outers(push_forward(directions, self.written))
        return Backward(
            gates=[gradients.get(gate, zero).widened() for gate in self.gates],
            reads=reads,
            vectors={i: gradients[node] for i, node in learned.items() if node in gradients},
            matrices=outers({product.args[0]: product.args[0] for product in products}),
            flow=terms,  # type: ignore[arg-type]
            flow_matrices=flow_matrices,
        )

    def saved(self, backward: Backward) -> list[Node]:
        """The forward values to keep for each frame, beside the states, for the backward step."""
        forward = set(ancestors(self.written))
        saved = {side for outer in backward.matrices for side in outer[1:] if side in forward}
        at_hand = saved | set(self.written)
        for node in ancestors(backward.roots, known=forward):
            if node not in forward:
                continue
            inputs = ancestors([node], known=at_hand | {n for n in forward if n.op not in _CHEAP})
            missing = [
                n
                for n in inputs
                if n not in at_hand
                and n.op not in (*_CHEAP, "constant")
                and (n.op != "input" or n.detail[0] == "gate")
            ]
            # Keep what the value is made from if that is no more, since others may share it.
            kept = missing if len(missing) <= 1 else [node]
            saved.update(kept)
            at_hand.update(kept)
        return sorted(saved, key=lambda node: node.index)


class _StandIns(TorchFunctionMode):
    """Sends every torch call to the nodes, also one on parameters alone."""

    def __init__(self, stand_in: Callable[[Any], Any]) -> None:
        super().__init__()
        self._stand_in = stand_in

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        named = {key: self._stand_in(value) for key, value in (kwargs or {}).items()}
        return call(func, tuple(map(self._stand_in, args)), named)
