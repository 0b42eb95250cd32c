"""A Numba type for a vector of floats, with the instructions that kernels are written in.

Numba's own loop vectoriser gives up on these short loops of unknown length, and cannot keep a tile
of a matrix product in registers. The instructions are LLVM's portable ones, not a processor's.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from lightning_modules.scan.cpu.target import LANES

FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)
_LANE = ir.Constant(INTS, list(range(LANES)))


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, front_end_type: Any) -> None:
        super().__init__(manager, front_end_type, FLOATS)


vector = _Vector()
floats = types.CPointer(types.float32)


def instruction(returns: Any) -> Callable[[Callable], Callable[..., Any]]:
    """Makes `emit(builder, *values)` callable in kernels, without the builder.

    `returns` is a Numba type, or a function of the arguments' types. Integers arrive as int64.
    """

    def define(emit: Callable) -> Callable[..., Any]:
        def typing(context: Any, *given: Any) -> Any:
            kinds = [types.int64 if isinstance(kind, types.Integer) else kind for kind in given]

            def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return emit(builder, *values) or context.get_dummy_value()

            return (returns if isinstance(returns, types.Type) else returns(*kinds))(*kinds), lower

        typing.__name__, typing.__signature__ = emit.__name__, inspect.signature(emit)  # type: ignore[attr-defined]
        return intrinsic(typing)

    return define


def broadcast(builder: Any, value: Any) -> Any:
    kind = ir.VectorType(value.type, LANES)
    one = builder.insert_element(ir.Constant(kind, None), value, INT32(0))
    return builder.shuffle_vector(one, one, ir.Constant(INTS, None))


def as_vector(builder: Any, value: Any) -> Any:
    if value.type == FLOATS:
        return value
    if isinstance(value.type, ir.IntType):
        return broadcast(builder, builder.sitofp(value, FLOAT))
    return broadcast(builder, value if value.type == FLOAT else builder.fptrunc(value, FLOAT))


def call_llvm(builder: Any, name: str, returns: Any, *values: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, values, **flags)


def vector_at(builder: Any, pointer: Any, index: Any) -> Any:
    kind = ir.VectorType(pointer.type.pointee, LANES)
    return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())


def _within(builder: Any, column: Any, width: Any) -> Any:
    """Which lanes, counted from `column`, lie in [0, width)."""
    start, end = (broadcast(builder, builder.trunc(value, INT32)) for value in (column, width))
    return builder.icmp_unsigned("<", builder.add(start, _LANE), end)


def _is_whole(builder: Any, column: Any, width: Any) -> Any:
    fits = builder.icmp_signed("<=", builder.add(column, INT64(LANES)), width)
    return builder.and_(fits, builder.icmp_signed(">=", column, INT64(0)))


def _as_floats(builder: Any, loaded: Any) -> Any:
    return loaded if loaded.type == FLOATS else builder.uitofp(loaded, FLOATS)


def _pointer(context: Any, array: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), lower


pointer: Callable[..., Any] = intrinsic(_pointer)


@instruction(floats)
def floats_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, FLOAT.as_pointer())


@instruction(lambda pointer, count: pointer)
def shift(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [count])


@instruction(types.CPointer(types.int32))
def as_integers(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, INT32.as_pointer())


@instruction(vector)
def splat(builder: Any, number: Any) -> Any:
    return as_vector(builder, number)


@instruction(vector)
def load(builder: Any, pointer: Any, index: Any) -> Any:
    """Floats, or bytes as floats."""
    return _as_floats(builder, builder.load(vector_at(builder, pointer, index), align=1))


@instruction(types.none)
def store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    builder.store(value, vector_at(builder, pointer, index), align=4)


@instruction(vector)
def load_within(builder: Any, row: Any, column: Any, width: Any) -> Any:
    """Zeros for the lanes outside the row, whose memory is not touched."""
    place = vector_at(builder, row, column)
    kind = place.type.pointee
    result = cgutils.alloca_once(builder, kind)
    with builder.if_else(_is_whole(builder, column, width)) as (whole, part):
        with whole:
            builder.store(builder.load(place, align=1), result)
        with part:
            name = f"masked.load.v{LANES}{kind.element.intrinsic_name}.p0"
            lanes, zeros = _within(builder, column, width), ir.Constant(kind, None)
            builder.store(call_llvm(builder, name, kind, place, INT32(1), lanes, zeros), result)
    return _as_floats(builder, builder.load(result))


@instruction(types.none)
def store_within(builder: Any, row: Any, column: Any, width: Any, value: Any) -> None:
    place = vector_at(builder, row, column)
    with builder.if_else(_is_whole(builder, column, width)) as (whole, part):
        with whole:
            builder.store(value, place, align=4)
        with part:
            name, lanes = f"masked.store.v{LANES}f32.p0", _within(builder, column, width)
            call_llvm(builder, name, ir.VoidType(), value, place, INT32(4), lanes)


@instruction(vector)
def within(builder: Any, column: Any, width: Any, value: Any, padding: Any) -> Any:
    return builder.select(_within(builder, column, width), value, as_vector(builder, padding))


@instruction(types.float32)
def first(builder: Any, value: Any) -> Any:
    return builder.extract_element(value, INT32(0))


@instruction(types.float32)
def total(builder: Any, value: Any) -> Any:
    name = f"vector.reduce.fadd.v{LANES}f32"
    return call_llvm(builder, name, FLOAT, FLOAT(-0.0), value, fastmath=("reassoc",))


@instruction(types.float32)
def largest(builder: Any, value: Any) -> Any:
    """Of lanes that hold no NaN."""
    return call_llvm(builder, f"vector.reduce.fmax.v{LANES}f32", FLOAT, value, fastmath=("nnan",))


@instruction(types.int64)
def nonzero_lanes(builder: Any, value: Any) -> Any:
    lanes = builder.fcmp_unordered("!=", value, ir.Constant(FLOATS, None))
    return builder.zext(builder.bitcast(lanes, ir.IntType(LANES)), INT64)


@instruction(types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.true_bit)


@instruction(vector)
def where(builder: Any, condition: Any, yes: Any, no: Any) -> Any:
    holds = builder.fcmp_unordered("!=", condition, ir.Constant(FLOATS, None))
    return builder.select(holds, as_vector(builder, yes), as_vector(builder, no))


@instruction(vector)
def with_sign(builder: Any, size: Any, sign: Any) -> Any:
    return call_llvm(builder, f"copysign.v{LANES}f32", FLOATS, size, sign)


def _unary(name: str) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        return call_llvm(builder, f"{name}.v{LANES}f32", FLOATS, value)

    return instruction(vector)(emit)


sqrt, absolute, floor = _unary("sqrt"), _unary("fabs"), _unary("floor")


@instruction(vector)
def shifted_bits(builder: Any, value: Any, left: Any) -> Any:
    """The floats whose bits are `value`'s, moved left."""
    count = broadcast(builder, builder.trunc(left, INT32))
    return builder.bitcast(builder.shl(builder.bitcast(value, INTS), count), FLOATS)


@instruction(vector)
def exponent(builder: Any, value: Any) -> Any:
    """floor(log2(value)), for positive normal numbers."""
    field = builder.lshr(builder.bitcast(value, INTS), ir.Constant(INTS, 23))
    return builder.sitofp(builder.sub(field, ir.Constant(INTS, 127)), FLOATS)


@instruction(vector)
def uniform(builder: Any, key: Any, position: Any) -> Any:
    """Draws in (0, 1) that depend only on a 64-bit key and each lane's position."""
    bits = builder.add(broadcast(builder, builder.trunc(position, INT32)), _LANE)
    key = builder.mul(key, INT64(0x9E3779B97F4A7C15))  # so that near keys differ in both halves
    for half in (key, builder.lshr(key, INT64(32))):
        bits = builder.xor(bits, broadcast(builder, builder.trunc(half, INT32)))
        # Each half of the key is followed by MurmurHash3's finaliser.
        for distance, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            bits = builder.xor(bits, builder.lshr(bits, ir.Constant(INTS, distance)))
            bits = builder.mul(bits, ir.Constant(INTS, factor))
    odd = builder.or_(builder.lshr(bits, ir.Constant(INTS, 8)), ir.Constant(INTS, 1))
    return builder.fmul(builder.sitofp(odd, FLOATS), ir.Constant(FLOATS, 2.0**-24))


def _define_operator(function: Callable, emit: Callable) -> None:
    """For two vectors, or a vector and a number."""

    @type_callable(function)
    def typing(context: Any) -> Callable:
        return lambda left, right: vector if vector in (left, right) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(as_vector(builder, value) for value in values))

    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable:
    # `contract` allows fused multiply-adds, and nothing that would lose a NaN or an infinity.
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=("contract",))


def _comparison(relation: str) -> Callable:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return builder.uitofp(builder.fcmp_ordered(relation, left, right), FLOATS)

    return emit


for _name, _llvm_name in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_operator(getattr(operator, _name), _arithmetic(_llvm_name))
for _name, _relation in (("gt", ">"), ("lt", "<"), ("ge", ">="), ("eq", "==")):
    _define_operator(getattr(operator, _name), _comparison(_relation))
