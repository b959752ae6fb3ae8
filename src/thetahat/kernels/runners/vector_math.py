"""What compiled kernels call: functions that vectorise, an accumulator, and the rest of SciPy's.

Numba's own `exp` and `log` are calls into the C library, one value at a time. These are branch-free
polynomials that LLVM inlines and runs on whole vectors. Importing this module imports Numba.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, njit, types
from scipy import special

_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inlined: Any = njit(forceinline=True, error_model="numpy", **_NO_WRAPPERS)
intrinsic: Any = extending.intrinsic

LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the high part has 32 trailing zero bits
ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
EXP_SERIES = tuple(1 / math.factorial(k) for k in range(2, 14))
LOG_SERIES = tuple(2 / k for k in range(3, 23, 2))


@intrinsic
def _bits(context: Any, x: Any) -> Any:
    return types.int64(types.float64), lambda _, builder, sig, args: builder.bitcast(args[0], ir.IntType(64))


@intrinsic
def _from_bits(context: Any, x: Any) -> Any:
    return types.float64(types.int64), lambda _, builder, sig, args: builder.bitcast(args[0], ir.DoubleType())


@intrinsic
def accumulate(context: Any, total: Any, value: Any) -> Any:
    """An addition that may be reordered, so that a sum vectorises and nothing else is reordered."""
    signature = types.float64(types.float64, types.float64)
    return signature, lambda _, builder, sig, args: builder.fadd(*args, flags=("reassoc", "contract"))


@intrinsic
def select(context: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, with no branch."""
    signature = types.float64(types.boolean, types.float64, types.float64)
    return signature, lambda _, builder, sig, args: builder.select(*args)


@intrinsic(prefer_literal=True)
def scratch(context: Any, size: Any) -> Any:
    """Room on the stack for a fixed number of values, which LLVM knows to overlap with no array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(ir.DoubleType(), size.literal_value)
        room.align = 64
        return room

    return types.CPointer(types.float64)(size), generate


def _estrin(coefficients: tuple[float, ...]) -> Any:
    """A polynomial, constant term first, evaluated pairwise so that its operations overlap."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms, power = [ir.DoubleType()(c) for c in coefficients], args[0]
        while len(terms) > 1:
            products = [builder.fmul(high, power, flags=("contract",)) for high in terms[1::2]]
            pairs = [
                builder.fadd(low, high, flags=("contract",)) for low, high in zip(terms[::2], products, strict=False)
            ]
            terms, power = pairs + terms[2 * len(pairs) :], builder.fmul(power, power)
        return terms[0]

    def polynomial(context: Any, x: Any) -> Any:
        return types.float64(types.float64), generate

    return intrinsic(polynomial)


_exp_series, _log_series = _estrin(EXP_SERIES), _estrin(LOG_SERIES)


@inlined
def _exp_parts(x: float) -> tuple[float, float, float]:
    """exp(x) as (1 + small) * a * b. Two powers of two reach the subnormals and infinity."""
    x = select(x > 710.0, 710.0, select(x < -746.0, -746.0, x))
    rounded = x * (1 / math.log(2)) + ROUNDER
    k, whole = rounded - ROUNDER, _bits(rounded) - _bits(ROUNDER)
    r = (x - k * LN2_HIGH) - k * LN2_LOW
    half = whole >> 1
    return r + r * r * _exp_series(r), _from_bits((half + 1023) << 52), _from_bits((whole - half + 1023) << 52)


@inlined
def exp(x: float) -> float:
    """The exponential, to about an ulp."""
    small, a, b = _exp_parts(x)
    return (1.0 + small) * a * b


@inlined
def expm1(x: float) -> float:
    """exp(x) - 1, to about two ulp."""
    small, a, b = _exp_parts(x)
    return select(x > 40.0, (1.0 + small) * a * b, small * (a * b) + (a * b - 1.0))


@inlined
def _log_near(x: float, residue: float | None) -> float:
    """log(x + residue), for a residue below an ulp of x."""
    subnormal = x < 2.0**-1022
    bits = _bits(select(subnormal, x * 2.0**54, x))
    whole = (bits - ROOT_HALF_BITS) >> 52
    f = _from_bits(bits - (whole << 52)) - 1.0
    if residue is not None:
        f += select(whole < 60, residue * _from_bits((1023 - whole) << 52), 0.0)
    k = _from_bits(_bits(ROUNDER) + whole) - ROUNDER - select(subnormal, 54.0, 0.0)
    s = f / (2.0 + f)
    value = k * LN2_HIGH + (f - (s * (f - s * s * _log_series(s * s)) - k * LN2_LOW))
    edge = select(x == 0.0, -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), value, edge)


@inlined
def log(x: float) -> float:
    """The natural logarithm, to about an ulp."""
    return _log_near(x, None)


@inlined
def log1p(x: float) -> float:
    """log(1 + x), to about an ulp."""
    total = 1.0 + x
    return _log_near(total, x - (total - 1.0))


def _interpolated(function: Any, middle: float, degree: int) -> Any:
    """A smooth function on [0, inf], as a polynomial in (x - middle) / (x + middle) through SciPy's own values."""
    chebyshev = np.polynomial.chebyshev
    series = chebyshev.chebinterpolate(lambda t: function(middle * (1 + t) / (1 - t)), degree)
    polynomial = _estrin(tuple(chebyshev.cheb2poly(series).tolist()))
    return inlined(lambda x: polynomial(1.0 - 2 * middle / (x + middle)))


_erfcx = _interpolated(lambda x: (1 + 2 * x) * special.erfcx(x), 3.75, 22)
_i0e = _interpolated(lambda x: np.sqrt(1 + x) * special.i0e(x), 6.0, 40)
_i1e = _interpolated(lambda x: (1 + x) ** 1.5 * special.i1e(x) / x, 6.0, 40)


@inlined
def erfcx(x: float) -> float:
    """exp(x^2) erfc(x)."""
    value = _erfcx(abs(x)) / (1.0 + 2.0 * abs(x))
    return select(x < 0.0, 2.0 * exp(x * x) - value, value)


@inlined
def i0e(x: float) -> float:
    """exp(-|x|) I0(x)."""
    return _i0e(abs(x)) / math.sqrt(1.0 + abs(x))


@inlined
def i1e(x: float) -> float:
    """exp(-|x|) I1(x)."""
    return _i1e(abs(x)) * (x / (1.0 + abs(x))) / math.sqrt(1.0 + abs(x))


@cache
def scipy_function(name: str) -> Any:
    """The C entry point of a `scipy.special` function of one double, linked by name so that callers can be cached."""
    from scipy.special import cython_special

    exported = cython_special.__pyx_capi__
    # A function with complex and real versions is exported once for each, under a prefixed name.
    entry = next(
        key
        for key in exported
        if key.removeprefix("__pyx_fuse_").lstrip("0123456789") == name and '"double (double,' in repr(exported[key])
    )
    binding.add_symbol(f"thetahat_{name}", extending.get_cython_function_address(cython_special.__name__, entry))
    return types.ExternalFunction(f"thetahat_{name}", types.float64(types.float64, types.intc))
