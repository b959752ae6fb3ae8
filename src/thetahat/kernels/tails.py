"""Logs of tail probabilities that have no closed form, accurate where the probability underflows.

Each is the density at its point, times the integral of the density's fall from there outward, away from the
mode; the other tail is the complement. The derivatives in a shape come from the same nodes as the value.
"""

# A derivative rule names the op that it belongs to.
# mypy: disable-error-code="has-type"

import inspect
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy

from thetahat.aliases import Real
from thetahat.kernels.graph import Node, Op, Rule
from thetahat.kernels.integrals import Integral
from thetahat.kernels.ops import (
    LOG_2,
    LOG_ROOT_2PI,
    arctan,
    cos,
    digamma,
    exp,
    expit,
    expm1,
    i0e,
    log,
    log1mexp,
    log1p,
    log_ndtr,
    macro,
    maximum,
    minimum,
    sin,
    softplus,
    sqrt,
    where,
)
from thetahat.kernels.precision import LARGE_IN_NUMBERS
from thetahat.kernels.stable import log_gamma_density, log_i0e, log_logit_beta_density, log_rising_ratio

FADED = 36.0  # a fall in a log density after which the rest of a tail adds nothing
TINY_SHAPE = 0.02  # below it, nearly all the mass lies to the left, and a plain complement would lose the rest
LEAST_PLAIN, MOST_PLAIN = 1e-200, 0.995  # between these a probability and its complement both hold their digits


class _Tail(Op):
    """A log tail whose derivative in its point, the argument at `position`, is known to be `slope`.

    Plain numbers need no derivatives, so they take the `shortcut`. It gives the values, and where they are in doubt.
    """

    def __init__(self, position: int, slope: Rule, shortcut: Rule | None, formula: Rule) -> None:
        known = Op(f"{formula.__name__}_slope", "macro", slope)
        super().__init__(formula.__name__, "macro", formula, {position: known.node})
        self.shortcut = shortcut
        for shape in set(range(len(inspect.signature(formula).parameters))) - {position}:
            first = self.derived(shape)
            self.partials[shape], first.partials[position] = first.node, known.derived(shape).node

    def __call__(self, *args: Real) -> Real:
        if not self.shortcut or Node in map(type, args):
            return super().__call__(*args)
        values, doubtful = self.shortcut(*args)
        if doubtful.all():
            return self.function(*args)
        if doubtful.any():
            values[doubtful] = self.function(
                *(np.broadcast_to(arg, values.shape)[doubtful] if np.ndim(arg) else arg for arg in args)
            )
        return values


def _tail(position: int, slope: Rule, shortcut: Rule | None = None) -> Callable[[Rule], Op]:
    return partial(_Tail, position, slope, shortcut)


def _from_probability(p: Real, is_wanted: Real, out_of_range: Real) -> tuple[Real, Real]:
    """The log of a probability from SciPy or of its complement, and where either has lost digits."""
    return np.where(is_wanted, np.log(p), np.log1p(-p)), out_of_range | (p < LEAST_PLAIN) | (p > MOST_PLAIN)


def _either_tail(near: Real, is_wanted: Real) -> Real:
    """The log tail that was integrated, or its complement."""
    return where(is_wanted, near, log1mexp(near))


def _fading_distance(slope: Real, curvature: Real) -> Real:
    """Where a log density has faded, if its curvature dies away no faster than exp(-t)."""
    # Its fall is at least slope t + curvature t^2 / (2 + t). Dividing by the rate first keeps the square in range.
    rate = slope + curvature
    half = (slope - FADED / 2) / rate
    return 2 * FADED / rate / (half + sqrt(half * half + 2 * FADED / rate))


@Integral
def _log_gamma_rise(t: Real, start: Real, step: Real) -> Real:
    """Over [0, 1], log Gamma(start + step) - log Gamma(start), to full relative accuracy however small the step."""
    return step * digamma(start + step * t)


@Integral
def _gamma_fall(t: Real, a: Real, ratio: Real, lift: Real) -> Real:
    return exp(a * (t - ratio * expm1(t)) + lift * t)


@Integral
def _gamma_shortfall(t: Real, a: Real, x: Real) -> Real:
    """How far the density of log G lies below the pure exponential that it approaches on the left."""
    return exp(-a * t) * expm1(-x * exp(-t))


def _gamma_shortcut(a: Real, w: Real, side: Real) -> tuple[Real, Real]:
    x = a * np.exp(w)
    return _from_probability(scipy.special.gammainc(a, x), side < 0, (a > LARGE_IN_NUMBERS) | (x < LEAST_PLAIN))


@_tail(1, lambda a, w, side: -side * exp(log_gamma_density(a, w) - log_gamma_tail(a, w, side)), _gamma_shortcut)
def log_gamma_tail(a: Real, w: Real, side: Real) -> Real:
    """The tail of log(G / a) beyond w, where G is a standard gamma variable: lower for side -1, upper for 1."""
    ratio, excess = exp(w), a * expm1(w)
    x, below = a * ratio, excess < 1
    tiny = where(below, a < TINY_SHAPE, 0.0)
    # The lower tail takes one step of the recurrence in a, so that what is left falls at least like exp(-t).
    lift = where(below, 1.0, 0.0)
    reach = _fading_distance(abs(excess - lift), x)
    length = where(below, -reach, log1p((FADED + a * reach) / x))
    area = _gamma_fall(where(tiny, 0.0, length), a, ratio, lift)
    near = log_gamma_density(a, w) + log(where(below, 1 / a - ratio * area, area))
    shortfall = log1p(a * _gamma_shortfall(tiny * FADED, a, x)) - _log_gamma_rise(tiny * 1.0, 1.0, a)
    near = where(tiny, a * (log(a) + w) + shortfall, where(x == np.inf, -np.inf, near))
    return _either_tail(near, below == (side < 0))


@Integral
def _beta_fall(t: Real, a: Real, b: Real, x: Real) -> Real:
    return exp(a * t - (a + b) * log1p(x * expm1(t)))


@Integral
def _beta_shortfall(t: Real, a: Real, b: Real, x: Real) -> Real:
    """How far the density of log X lies from the pure exponential that it approaches on the left."""
    return exp(-a * t) * expm1((b - 1) * log1p(-x * exp(-t)))


def _turned(a: Real, b: Real, s: Real) -> tuple[Real, Real, Real, Real]:
    """Whether the point is below the middle, and the arguments that put it there: those of 1 - X if need be."""
    below = s < log((a + 1) / (b + 1))
    return below, where(below, a, b), where(below, b, a), where(below, s, -s)


def _beta_shortcut(a: Real, b: Real, s: Real, side: Real) -> tuple[Real, Real]:
    below, a, b, s = _turned(a, b, s)
    x = 1 / (1 + np.exp(-s))
    out_of_range = (a + b > LARGE_IN_NUMBERS) | (x < LEAST_PLAIN)
    return _from_probability(scipy.special.betainc(a, b, x), below == (side < 0), out_of_range)


def _beta_slope(a: Real, b: Real, s: Real, side: Real) -> Real:
    return -side * exp(log_logit_beta_density(a, b, s) - log_beta_tail(a, b, s, side))


@_tail(2, _beta_slope, _beta_shortcut)
def log_beta_tail(a: Real, b: Real, s: Real, side: Real) -> Real:
    """The tail of a beta variable beyond the x whose logit is s: lower for side -1, upper for 1."""
    density = log_logit_beta_density(a, b, s)
    below, a, b, s = _turned(a, b, s)  # as for the gamma, this lower tail takes one step in a
    x, rest, tiny, total = expit(s), expit(-s), a < TINY_SHAPE, a + b + 1
    reach = _fading_distance(abs((a + 1) * rest - b * x), total * x * rest)
    reach = where(tiny, 0.0, minimum(reach, log1p(expm1((FADED + b * reach) / total) / rest)))
    # The fall is written in the smaller of x and 1 - x, which holds its digits.
    left = s < 0
    area = _beta_fall(where(left, -reach, reach), where(left, a + 1, b), where(left, b, a + 1), minimum(x, rest))
    near = density + log1p((a + b) * x * where(left, -area, area)) - log(a)
    constant = _log_gamma_rise(tiny * 1.0, b + 1, a) - _log_gamma_rise(tiny * 1.0, 1.0, a) - log1p(a / b)
    near = where(tiny, constant - a * softplus(-s) + log1p(a * _beta_shortfall(tiny * FADED, a, b, x)), near)
    return _either_tail(where(s == -np.inf, -np.inf, near), below == (side < 0))


def log_student_density(z: Real, df: Real) -> Real:
    """The log density of Student's t."""
    return log_rising_ratio(df / 2, 0.5) - LOG_ROOT_2PI - (df + 1) / 2 * log1p(z * z / df)


@_tail(0, lambda z, df: exp(log_student_density(z, df) - log_student_tail(z, df)))
def log_student_tail(z: Real, df: Real) -> Real:
    """The log CDF of Student's t."""
    both = log_beta_tail(df / 2, 0.5, log(df) - 2 * log(maximum(abs(z), 1e-100)), -1.0)
    return _either_tail(both - LOG_2, z < 0)


def log_skew_normal_density(z: Real, shape: Real) -> Real:
    """The log density of the standard skew normal."""
    return LOG_2 - 0.5 * z * z - LOG_ROOT_2PI + log_ndtr(shape * z)


@Integral
def _skew_normal_fall(t: Real, start: Real, half_square: Real, sinh: Real, cosh: Real) -> Real:
    """The rest of Owen's integral, exp(-z^2 cosh(v)^2 / 2) / cosh(v), from the v whose sinh is the shape."""
    grown = expm1(start + t)
    rise = grown * (grown * (0.5 * (cosh + sinh)) + sinh) / (1 + grown)
    return exp(-half_square * rise * (rise + 2 * cosh)) / (cosh + rise)


@macro(
    lambda z, a: exp(log_skew_normal_density(z, a) - log_skew_normal_tail(z, a)),
    lambda z, a: -exp(-z * z * (1 + a * a) / 2 - log_skew_normal_tail(z, a)) / (np.pi * (1 + a * a)),
)
def log_skew_normal_tail(z: Real, shape: Real) -> Real:
    """The log CDF of the standard skew normal."""
    size, sinh, cosh = abs(z), abs(shape), sqrt(1 + shape * shape)
    gain = 2 * FADED / maximum(z * z, 1e-30)  # in the squares of both, by the time that the integrand has faded
    growth = gain / (sinh + sqrt(sinh * sinh + gain)) + gain / (cosh + sqrt(cosh * cosh + gain))
    reach, held = log1p(growth / (sinh + cosh)), (0.5 * z * z, sinh, cosh)
    approach = where(reach > 2.4, reach - 2, 0.0)  # near z = 0 a long slope ends in a cliff, which gets its own nodes
    area = _skew_normal_fall(approach, 0.0, *held) + _skew_normal_fall(reach - approach, approach, *held)
    short = log(area / np.pi) - 0.5 * (z * cosh) ** 2
    # The two tails beyond this size add up to those of the normal.
    both = LOG_2 + log_ndtr(-size)
    near = where((z < 0) == (shape < 0), both + log1mexp(minimum(short - both, -LOG_2)), short)
    return _either_tail(where(both == -np.inf, -np.inf, near), z < 0)


def _rice_hazard(z: Real, signal: Real, side: Real) -> Real:
    return exp(log(z) - (z - signal) ** 2 / 2 + log_i0e(z * signal) - log_rice_tail(z, signal, side))


@Integral
def _rice_fall(t: Real, z: Real, signal: Real) -> Real:
    return (1 + t / z) * exp(-t * (z - signal + 0.5 * t)) * i0e((z + t) * signal)


@macro(
    lambda z, signal, side: -side * _rice_hazard(z, signal, side),
    # The factor is I1 / I0.
    lambda z, signal, side: side * _rice_hazard(z, signal, side) * (1 + log_i0e.partial(0, [z * signal])),
)
def log_rice_tail(z: Real, signal: Real, side: Real) -> Real:
    """The tail beyond z of a Rice variable with unit noise: lower for side -1, upper for 1."""
    mode = signal + 1 / (1 + signal)  # roughly
    below, slope = z < mode, minimum(maximum(abs(z - mode) - 1, 0.0), 1e150)
    reach = 2 * FADED / (slope + sqrt(slope * slope + 1.8 * FADED))  # the curvature is at least 0.9
    area = abs(_rice_fall(where(below, -minimum(reach, z), reach), z, signal))
    return _either_tail(log(z) - (z - signal) ** 2 / 2 + log(area), below == (side < 0))


def log_von_mises_density(angle: Real, kappa: Real) -> Real:
    """The log density of the von Mises distribution about 0."""
    return -2 * kappa * sin(angle / 2) ** 2 - log_i0e(kappa) - 2 * LOG_ROOT_2PI


@Integral
def _von_mises_fall(t: Real, angle: Real, kappa: Real) -> Real:
    return exp(-2 * kappa * sin(angle + t / 2) * sin(t / 2))


@_tail(0, lambda angle, kappa: -exp(log_von_mises_density(angle, kappa) - log_von_mises_tail(angle, kappa)))
def log_von_mises_tail(angle: Real, kappa: Real) -> Real:
    """The log of the probability between an angle and pi."""
    size = abs(angle)
    # The density has faded once the squared sine of half the angle has grown by `gain`.
    sine, cosine = sin(size / 2), cos(size / 2)
    gain = minimum(FADED / (2 * kappa), cosine * cosine)
    far_sine, far_cosine = sqrt(sine * sine + gain), sqrt(maximum(cosine * cosine - gain, 0.0))
    # The difference of the two half angles, in a form that does not cancel.
    reach = 2 * arctan(gain / (far_sine * cosine + far_cosine * sine) / (far_cosine * cosine + far_sine * sine))
    area = _von_mises_fall(reach, size, kappa)
    return _either_tail(log_von_mises_density(size, kappa) + log(area), angle > 0)
