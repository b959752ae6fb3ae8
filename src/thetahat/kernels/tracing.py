"""Trace a function that a user wrote with NumPy and `scipy.special`."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from thetahat.aliases import Real
from thetahat.kernels import ops
from thetahat.kernels.graph import CONSTANT, TRACEABLE, Node, as_node, second_order, symbol
from thetahat.kernels.ops import exp, expm1, gammaln, log, log1p, macro, sign, sqrt, where
from thetahat.kernels.runners.threads import silenced
from thetahat.kernels.stable import arcsinh, log_beta


def arguments(count: int) -> list[Node]:
    """The symbols with which a function is traced."""
    return [symbol(f"argument {i}") for i in range(count)]


def trace(function: Callable[..., Real], count: int) -> Node | None:
    """The graph of a function of `count` values, or None if it does something that only numbers can."""
    try:
        with silenced():
            return as_node(function(*arguments(count)))
    except Exception:  # a real mistake shows again when the function is called with numbers
        return None


def differentiable(graph: Node, variables: Sequence[Node]) -> bool:
    """Whether every function in a graph has two derivatives."""
    return trace(lambda: second_order(graph, variables)[0], 0) is not None


def _times_log(logarithm: Callable[[Real], Real], slope: Callable[[Real], Real]) -> Callable[[Node, Node], Real]:
    """SciPy's xlogy: zero where the factor is, yet with the product's derivatives there."""

    @macro(lambda a, b: logarithm(b), lambda a, b: a * slope(b))
    def times_log(a: Real, b: Real) -> Real:
        return where(a == 0, 0.0, a * logarithm(b))

    return lambda a, b: a * logarithm(b) if a.op is CONSTANT else times_log(a, b)


@macro(lambda z: 1 / _cosh(z) ** 2)
def _tanh(z: Real) -> Real:
    less = expm1(-2 * abs(z))
    return -sign(z) * less / (2 + less)


@macro(lambda z: 2 / np.sqrt(np.pi) * exp(-z * z))
def _erf(z: Real) -> Real:
    square = z * z
    series = z * ops.polynomial(square, (1, -1 / 3, 1 / 10, -1 / 42, 1 / 216, -1 / 1320)) * (2 / np.sqrt(np.pi))
    return where(square < 0.01, series, sign(z) * (1 - ops.erfcx(abs(z)) * exp(-square)))


def _cosh(z: Real) -> Real:
    return (exp(z) + exp(-z)) / 2


TRACEABLE.update(
    positive=operator.pos,
    not_equal=operator.ne,
    logical_and=lambda a, b: where(a, where(b, 1.0, 0.0), 0.0),
    logical_or=lambda a, b: where(a, 1.0, where(b, 1.0, 0.0)),
    logical_not=lambda a: where(a, 0.0, 1.0),
    fabs=abs,
    square=lambda z: z * z,
    float_power=ops.power,
    hypot=lambda a, b: sqrt(a * a + b * b),
    clip=lambda z, low, high: ops.minimum(ops.maximum(z, low), high),
    exp2=lambda z: exp(ops.LOG_2 * z),
    log2=lambda z: log(z) / ops.LOG_2,
    log10=lambda z: log(z) / np.log(10),
    tan=lambda z: ops.sin(z) / ops.cos(z),
    sinh=lambda z: (expm1(z) - expm1(-z)) / 2,
    cosh=_cosh,
    tanh=_tanh,
    arcsinh=arcsinh,
    arctanh=lambda z: (log1p(z) - log1p(-z)) / 2,
    erf=_erf,
    erfc=lambda z: 2 * ops.ndtr(-z / ops.ROOT_HALF),
    logit=ops.logit,
    log_expit=lambda z: -ops.softplus(-z),
    xlogy=_times_log(log, lambda b: 1 / b),
    xlog1py=_times_log(log1p, lambda b: 1 / (1 + b)),
    gamma=lambda z: exp(gammaln(z)) * where(z < 0, 1 + 4 * ops.floor(z / 2) - 2 * ops.floor(z), 1.0),
    loggamma=gammaln,
    betaln=log_beta,
    beta=lambda a, b: exp(log_beta(a, b)),
    i0=lambda z: ops.i0e(z) * exp(abs(z)),
    i1=lambda z: ops.i1e(z) * exp(abs(z)),
)
