"""Logs of tail probabilities that have no closed form, accurate where the probability underflows."""

from collections.abc import Callable
from functools import cache

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.kernels.graph import Op
from thetahat.kernels.ops import LOG_2, LOG_ROOT_2PI, exp, expit, log1mexp, log1p, numerical, softplus
from thetahat.kernels.stable import log_beta, log_gamma_density, log_rising_ratio

STEP = 1e-4  # balances truncation and rounding in a second difference
UNDERFLOW = 1e-250


def flattened(function: Callable[..., Array]) -> Callable[..., Array]:
    """Let a function of equally long vectors take anything that broadcasts."""

    def call(*args: Real) -> Array:
        arrays = np.broadcast_arrays(*args)
        return function(*(np.asarray(a, float).ravel() for a in arrays)).reshape(arrays[0].shape)[()]

    return call


def _fraction(first: Array, term: Callable[[int], tuple[Real, Real]]) -> Array:
    """first + a1 / (b1 + a2 / (b2 + ...)), where term(j) gives aj and bj. Far in a tail, 80 terms are ample."""
    total = 0.0
    for j in range(80, 0, -1):
        numerator, denominator = term(j)
        total = numerator / (denominator + total)
    return first + total


def _gamma_fraction(a: Array, x: Array, lower: bool) -> Array:
    if lower:
        return _fraction(a, lambda j: (-(a + j // 2) * x if j % 2 else j // 2 * x, a + j))
    return _fraction(x + 1 - a, lambda j: (j * (a - j), x + 2 * j + 1 - a))


@flattened
def _log_gamma_tail(a: Array, w: Array, side: Array) -> Array:
    x = a * np.exp(w)
    # Near the median either tail serves; for a small shape the median is about 2^(-1/a).
    below = np.where(a < 1, a * (np.log(a) + w) < -LOG_2, w < 0)
    result = np.empty_like(x)
    for lower, rows, function in ((True, below, scipy.special.gammainc), (False, ~below, scipy.special.gammaincc)):
        shape, value, logged = a[rows], x[rows], w[rows]
        tail = np.log(function(shape, value))
        # SciPy's series stops short in the tails of a huge shape.
        far = (tail < np.where(shape > 1e5, -12.0, np.log(UNDERFLOW))) | (lower & (value < UNDERFLOW))
        if (far := far & np.isfinite(logged) & (value < np.inf)).any():
            fraction = _gamma_fraction(shape[far], value[far], lower)
            tail[far] = log_gamma_density(shape[far], logged[far]) - np.log(fraction)
        result[rows] = tail
    result = np.where(below == (side < 0), result, log1mexp(result))
    if (tiny := ~below & (x < UNDERFLOW)).any():
        lower_tail = a[tiny] * (np.log(a[tiny]) + w[tiny]) - scipy.special.gammaln(a[tiny] + 1)
        result[tiny] = np.where(side[tiny] < 0, lower_tail, log1mexp(lower_tail))
    return result


# The tail of log(G / a) beyond w, where G is a standard gamma variable: lower for side -1, upper for 1.
log_gamma_tail: Op = numerical(
    "log_gamma_tail",
    _log_gamma_tail,
    steps={0: lambda a, w, side: STEP * a},
    exact={1: lambda a, w, side: -side * exp(log_gamma_density(a, w) - log_gamma_tail(a, w, side))},
)


def _log_logit_beta_density(a: Real, b: Real, s: Real) -> Real:
    return -a * softplus(-s) - b * softplus(s) - log_beta(a, b)


def _beta_fraction(a: Array, b: Array, x: Array) -> Array:
    def term(j: int) -> tuple[Array, float]:
        m = j // 2
        top = -(a + m) * (a + b + m) if j % 2 else m * (b - m)
        return top * x / ((a + j - 1) * (a + j)), 1.0

    return a * _fraction(np.ones_like(x), term)


def _beta_lower(a: Array, b: Array, s: Array) -> Array:
    # Past one half, x has lost digits that 1 - x still holds; that matters only very near 1.
    near_one = s > 7
    tail: Array = scipy.special.betainc(a, b, expit(s))
    tail[near_one] = scipy.special.betaincc(b[near_one], a[near_one], expit(-s[near_one]))
    return tail


@flattened
def _log_beta_tail(a: Array, b: Array, s: Array) -> Array:
    tail = _beta_lower(a, b, s)
    result: Array = np.log(tail)
    if (most := tail > 0.99).any():
        result[most] = np.log1p(-_beta_lower(b[most], a[most], -s[most]))
    if (far := ((tail < UNDERFLOW) | (s < -600)) & np.isfinite(s)).any():
        a, b, s = a[far], b[far], s[far]
        result[far] = _log_logit_beta_density(a, b, s) - np.log(_beta_fraction(a, b, expit(s)))
    return result


def _beta_step(own: Real, other: Real) -> Real:
    return STEP * own / (1 + own * other / (own + other)) ** 0.5


# The log of the regularised incomplete beta function, at the x whose logit is s.
log_beta_tail: Op = numerical(
    "log_beta_tail",
    _log_beta_tail,
    steps={0: lambda a, b, s: _beta_step(a, b), 1: lambda a, b, s: _beta_step(b, a)},
    exact={2: lambda a, b, s: exp(_log_logit_beta_density(a, b, s) - log_beta_tail(a, b, s))},
)


def log_student_density(z: Real, df: Real) -> Real:
    """The log density of Student's t."""
    return log_rising_ratio(df / 2, 0.5) - LOG_ROOT_2PI - (df + 1) / 2 * log1p(z * z / df)


@flattened
def _log_student_tail(z: Array, df: Array) -> Array:
    smaller = np.log(scipy.special.stdtr(df, -np.abs(z)))
    if (far := smaller < np.log(UNDERFLOW)).any():
        smaller[far] = _log_beta_tail(df[far] / 2, 0.5, np.log(df[far]) - 2 * np.log(np.abs(z[far]))) - LOG_2
    return np.where(z < 0, smaller, log1mexp(smaller))


# The log CDF of Student's t.
log_student_tail: Op = numerical(
    "log_student_tail",
    _log_student_tail,
    steps={1: lambda z, df: STEP * df},
    exact={0: lambda z, df: exp(log_student_density(z, df) - log_student_tail(z, df))},
)

FADED = 45.0  # a fall in a log density after which the rest of a tail adds nothing


def fading_distance(slope: Array, curvature: Real) -> Array:
    """How far a log density that falls at least this fast must run to have faded."""
    return 2 * FADED / (slope + np.sqrt(slope * slope + 2 * FADED * curvature))


@cache
def _gauss_legendre() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(40)
    return (nodes + 1) / 2, weights / 2


def log_outward_integral(log_density: Callable[..., Real], x: Array, distance: Array, *shapes: Array) -> Array:
    """The log of the integral of a smooth, falling density from x over a signed distance.

    The rule is fixed, not adaptive, so the result is smooth enough to difference.
    """
    (nodes, weights), result = _gauss_legendre(), np.empty_like(x)
    for first in range(0, len(x), 1024):
        rows = (slice(first, first + 1024), None)
        terms = log_density(x[rows] + distance[rows] * nodes, *(shape[rows] for shape in shapes))
        result[rows[0]] = terms[:, 0] + np.log(np.exp(terms - terms[:, :1]) @ weights)
    return np.where(np.isnan(result) & ~np.isnan(x), -np.inf, result + np.log(np.abs(distance)))
