"""Elementary functions of a vector, each within a few units in float32's last place.

NaN goes through all of them: a comparison with NaN is false, so no clamp replaces it.
"""

import math
from typing import Any

from lightning_modules.scan.cpu.jit import inlined
from lightning_modules.scan.cpu.vectors import (
    absolute,
    exponent,
    shifted_bits,
    sqrt,
    uniform,
    where,
    with_sign,
)

# Adding this rounds to a whole number, and leaves it in the low bits with an exponent's bias.
_ROUNDER = 1.5 * 2**23 + 127
# ln 2 in two parts, of which the first multiplies a small whole number exactly.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


@inlined
def _exp_parts(x: Any) -> tuple[Any, Any]:
    """(s, p), where s is a power of two and exp(x) = s * (1 + p). For x up to 89."""
    x = where(x < -88.0, -88.0, x)
    biased = x * (1 / math.log(2)) + _ROUNDER
    n = biased - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    square = r * r
    series = (r * (1 / 6) + 0.5) + square * ((r * (1 / 120) + 1 / 24) + square * (1 / 717))
    return shifted_bits(biased, 23), r + square * series


@inlined
def _twice_atanh(s: Any) -> Any:
    """log((1 + s) / (1 - s)), for |s| up to a third."""
    q = s * s
    tail = (q * (2 / 13) + 2 / 11) * q + 2 / 9
    return s * ((((tail * q + 2 / 7) * q + 2 / 5) * q + 2 / 3) * q + 2.0)


@inlined
def _exp_of_minus_size(x: Any) -> Any:
    scale, part = _exp_parts(0.0 - absolute(x))
    return scale * part + scale


@inlined
def exp(x: Any) -> Any:
    scale, part = _exp_parts(where(x > 89.0, 89.0, x))
    return scale * (part + 1.0)


@inlined
def sigmoid(x: Any) -> Any:
    small = _exp_of_minus_size(x)
    return where(x > 0.0, 1.0, small) / (small + 1.0)


@inlined
def softplus(x: Any) -> Any:
    small = _exp_of_minus_size(x)
    return where(x > 0.0, x, 0.0) + _twice_atanh(small / (small + 2.0))


@inlined
def tanh(x: Any) -> Any:
    scale, part = _exp_parts(absolute(x) * -2.0)
    less_one = scale * part + (scale - 1.0)  # keeps its relative precision near zero
    return with_sign(less_one / (less_one + 2.0), x)


@inlined
def log(x: Any) -> Any:
    n = exponent(x * math.sqrt(2))
    n = where(n > 126.0, 126.0, n)
    mantissa = x * shifted_bits(_ROUNDER - n, 23)
    finite = n * math.log(2) + _twice_atanh((mantissa - 1.0) / (mantissa + 1.0))
    positive = where(x == math.inf, x, finite)
    return where(x > 0.0, positive, where(x == 0.0, -math.inf, math.nan))


@inlined
def normal(key: int, position: int) -> Any:
    """Box and Muller's transform. The sine over half a turn is distributed as over a whole one."""
    radius = sqrt(log(uniform(key, 2 * position)) * -2.0)
    angle = (uniform(key, 2 * position + 16) - 0.5) * math.pi
    q = angle * angle
    sine = (((q * (1 / 362880) - 1 / 5040) * q + 1 / 120) * q - 1 / 6) * q + 1.0
    return radius * angle * sine
