"""Expressions over rows of units, and the torch operations that can be written in them.

A node stands in for a tensor while a function is traced. It is *wide*, [rows, width], or *narrow*:
one number for each row, which broadcasts. Truth values are 0 and 1.
"""

import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

REDUCTIONS = ("sum", "peak")


class Untraceable(Exception):
    """A function used something that kernels cannot be made from. The message names it."""


class Graph:
    """Makes nodes. Equal expressions are one node, and a node is younger than its arguments."""

    def __init__(self, stand_in: Callable[[Any], Any] = lambda value: value) -> None:
        self.stand_in = stand_in  # gives a parameter's node or matrix, and anything else as it is
        self._nodes: dict[Hashable, Node] = {}
        # Numbers reach a kernel when it runs, so that a new value does not need a new kernel.
        self.constants: list[float] = []

    def node(
        self, op: str, *args: Any, detail: Hashable = None, wide: bool | None = None
    ) -> "Node":
        nodes = tuple(self.lift(arg) for arg in args)
        if wide is None:
            wide = any(node.wide for node in nodes)
        key = (op, tuple(node.index for node in nodes), detail, wide)
        return self._nodes.setdefault(key, Node(self, len(self._nodes), op, nodes, detail, wide))

    def input(self, role: str, position: int = 0, *, wide: bool = True) -> "Node":
        return self.node("input", detail=(role, position), wide=wide)

    def variable(self) -> "Node":
        """A constant whose value is set before each call: `constants[node.detail]`."""
        self.constants.append(float("nan"))
        return self.node("constant", detail=len(self.constants) - 1)

    def lift(self, value: Any) -> "Node":
        value = self.stand_in(value)
        if isinstance(value, Node):
            return value
        if not isinstance(value, int | float):
            raise Untraceable(f"a {type(value).__name__} where a row of units was expected")
        if value not in self.constants:
            self.constants.append(float(value))
        return self.node("constant", detail=self.constants.index(value))


class _StandIn:
    """Torch's functions accept these in place of tensors."""

    @classmethod
    def __torch_function__(cls, func: Callable, types: Any, args: tuple, kwargs: Any = None) -> Any:
        return call(func, args, kwargs or {})


@dataclass(frozen=True)
class Matrix(_StandIn):
    """A square recurrent matrix, by its position among the cell's."""

    position: int
    transposed: bool = False

    @property
    def T(self) -> "Matrix":
        return Matrix(self.position, not self.transposed)

    def t(self) -> "Matrix":
        return self.T


def _operator(op: str, *, swap: bool = False) -> Callable[["Node", Any], Any]:
    def apply(node: "Node", other: Any) -> Any:
        return node.graph.node(op, *((other, node) if swap else (node, other)))

    return apply


def _function(op: str) -> Callable[["Node"], "Node"]:
    return lambda node: node.graph.node(op, node)


@dataclass(frozen=True, eq=False, repr=False)
class Node(_StandIn):
    """Methods are named as torch's are, which is how the tracer finds them."""

    graph: Graph
    index: int
    op: str
    args: tuple["Node", ...]
    detail: Any
    wide: bool

    # Primitives: each has a derivative, and a form in each emitter.
    add = __add__ = __radd__ = _operator("add")
    mul = __mul__ = __rmul__ = _operator("mul")
    sub = __sub__ = _operator("sub")
    rsub = __rsub__ = _operator("sub", swap=True)
    div = __truediv__ = _operator("div")
    rdiv = __rtruediv__ = _operator("div", swap=True)
    gt = __gt__ = _operator("greater")
    lt = __lt__ = _operator("greater", swap=True)
    ge = __ge__ = _operator("at_least")
    le = __le__ = _operator("at_least", swap=True)
    eq = __eq__ = _operator("equal")  # type: ignore[assignment]
    neg = __neg__ = _function("neg")
    abs = __abs__ = _function("abs")
    sigmoid, tanh, softplus = _function("sigmoid"), _function("tanh"), _function("softplus")
    exp, log, sqrt, floor = (
        _function("exp"),
        _function("log"),
        _function("sqrt"),
        _function("floor"),
    )

    def where(self, condition: Any, other: Any) -> "Node":
        return self.graph.node("where", condition, self, other)

    def matmul(self, matrix: Matrix) -> "Node":
        matrix = self.graph.stand_in(matrix)
        if not isinstance(matrix, Matrix):
            raise Untraceable("a product with something other than a recurrent matrix")
        return self.graph.node("product", self.widened(), detail=matrix)

    mm = __matmul__ = matmul

    def sum(self, dim: int | None = None, keepdim: bool = False) -> "Node":
        if dim not in (-1, 1) or not keepdim or not self.wide:
            raise Untraceable("a reduction other than over the units, with keepdim=True")
        return self.graph.node("sum", self, wide=False)

    def widened(self) -> "Node":
        return self if self.wide else self.graph.node("copy", self, wide=True)

    def detach(self) -> "Node":
        return self.graph.node("detach", self)

    # Everything else is written in the primitives. NaN passes through each, as it does in torch.
    def linear(self, weight: Matrix, bias: "Node | None" = None) -> "Node":
        return self @ weight.T if bias is None else self @ weight.T + bias

    def lerp(self, end: "Node", weight: Any) -> "Node":
        return self + weight * (end - self)

    def pow(self, exponent: float) -> "Node":
        if not isinstance(exponent, int | float) or abs(exponent) not in (0.5, 1, 2, 3, 4):
            raise Untraceable("a power other than 0.5, 1, 2, 3 or 4")
        if exponent < 0:
            return 1 / self.pow(-exponent)
        return (
            self.sqrt() if exponent == 0.5 else functools.reduce(Node.mul, [self] * int(exponent))
        )

    __pow__ = pow
    square = functools.partialmethod(pow, 2)
    rsqrt = functools.partialmethod(pow, -0.5)
    reciprocal = functools.partialmethod(pow, -1)

    def remainder(self, divisor: Any) -> "Node":
        return self - (self / divisor).floor() * divisor

    __mod__ = remainder

    def clamp(self, min: Any = None, max: Any = None) -> "Node":
        above = self if min is None else self.graph.node("where", self < min, min, self)
        return above if max is None else self.graph.node("where", above > max, max, above)

    clip = clamp

    def maximum(self, other: "Node") -> "Node":
        return self.where(self > other, other.where(self < other, (self + other) * 0.5))

    def minimum(self, other: "Node") -> "Node":
        return -(-self).maximum(-other)

    def relu(self, inplace: bool = False) -> "Node":
        return self.graph.node("where", self <= 0, 0, self)

    def leaky_relu(self, negative_slope: float = 0.01, inplace: bool = False) -> "Node":
        return self.where(self > 0, self * negative_slope)

    def hardtanh(self, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> "Node":
        return self.clamp(min_val, max_val)

    def hardsigmoid(self, inplace: bool = False) -> "Node":
        return (self / 6 + 0.5).clamp(0, 1)

    def silu(self, inplace: bool = False) -> "Node":
        return self * self.sigmoid()

    def softsign(self) -> "Node":
        return self / (1 + self.abs())

    def mean(self, dim: int | None = None, keepdim: bool = False) -> "Node":
        return self.sum(dim, keepdim) / self.graph.input("width", wide=False)

    def layer_norm(
        self, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> "Node":
        centred = self - self.mean(-1, True)
        normal = centred * ((centred**2).mean(-1, True) + eps) ** -0.5
        scaled = normal if weight is None else normal * weight
        return scaled if bias is None else scaled + bias

    def logsumexp(self, dim: int, keepdim: bool = False) -> "Node":
        peak = self.graph.node("peak", self, wide=False)
        return peak + (self - peak).exp().sum(dim, keepdim).log()

    def softmax(self, dim: int, _stacklevel: int = 3, dtype: None = None) -> "Node":
        return (self - self.logsumexp(dim, True)).exp()

    def __hash__(self) -> int:
        return id(self)

    def __bool__(self) -> NoReturn:
        raise Untraceable("a Python condition on a tensor's value")

    def __ne__(self, other: object) -> Any:
        return 1 - self.eq(other)

    def _in_place(self, other: Any) -> NoReturn:
        # Other names for the same tensor would see the change, and a trace would not.
        raise Untraceable("an in-place operator such as +=")

    __iadd__ = __isub__ = __imul__ = __itruediv__ = _in_place


def call(func: Callable, args: tuple, kwargs: dict[str, Any]) -> Any:
    """A torch function or method, on nodes and matrices."""
    name = getattr(getattr(func, "__self__", None), "__name__", "")  # a property, such as `T`
    if func.__name__ == "__get__" and hasattr(args[0], name):
        return getattr(args[0], name)
    name = name if func.__name__ == "__get__" else func.__name__
    name = name.strip("_") if name.startswith("__") else name
    if name == "where" and not hasattr(func, "__objclass__"):  # the function, not the method
        return args[0].graph.node("where", *args, **kwargs)
    if not callable(getattr(args[0], name, None)):
        raise Untraceable(f"the operation {name}")
    return getattr(args[0], name)(*args[1:], **kwargs)


def ancestors(roots: Iterable[Node], known: Iterable[Node] = ()) -> list[Node]:
    """The roots and all that they are made from, oldest first, not looking behind `known` nodes."""
    ends, found, waiting = set(known), set(), list(roots)
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            waiting.extend(() if node in ends else node.args)
    return sorted(found, key=lambda node: node.index)
