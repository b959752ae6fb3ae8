"""Compound functions in forms that keep their accuracy, and that of their derivatives, near a limit."""

import numpy as np

from thetahat.aliases import Real
from thetahat.kernels.graph import Node, symbol
from thetahat.kernels.ops import (
    LOG_ROOT_2PI,
    exp,
    expm1,
    gammaln,
    i0e,
    log,
    log1p,
    log_ndtr_over_bell,
    macro,
    minimum,
    polynomial,
    power,
    sqrt,
    where,
)

# Solvers round off a kink over this width, in the data's units. Zero leaves it sharp.
SMOOTHING = symbol("smoothing")


@macro()
def stirling_error(r: Real) -> Real:
    """What Stirling's formula leaves of log Gamma(a), in r = 1 / a so that a may be infinite."""
    # A small a is carried eight steps up by the recurrence, to where the series holds. No call stops vectorisation.
    a, large = 1 / r, r < 1 / 8
    rising = a * (a + 7)
    steps = (a + 7.5) * log(a + 8) + (a - 0.5) * log(r) - log(polynomial(rising, (0, 720, 252, 28, 1))) - 8
    r = where(large, r, 1 / (a + 8))
    series = polynomial(r * r, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156))
    return r * series + where(large, 0.0, steps)


def log_factorial(x: Real) -> Real:
    """log(x!). In a kernel it comes from Stirling's formula, which vectorises."""
    if not isinstance(x, Node):
        return gammaln(x + 1)
    return where(x < 2, 0.0, (x + 0.5) * log(x) - x + LOG_ROOT_2PI + stirling_error(1 / x))


def log_rising_ratio(a: Real, b: Real) -> Real:
    """log(Gamma(a + b) / (Gamma(a) a^b)), which tends to 0 as a grows."""
    return (a + b - 0.5) * log1p(b / a) - b + stirling_error(1 / (a + b)) - stirling_error(1 / a)


def log_beta(a: Real, b: Real) -> Real:
    """log B(a, b), without the cancellation of three log-gammas."""
    return -log_logit_beta_peak(a, b) - a * log1p(b / a) - b * log1p(a / b)


def log_gamma_peak(shape: Real) -> Real:
    """The log density of log(G / shape) at its mode, 0, where G is a standard gamma variable."""
    return 0.5 * log(shape) - LOG_ROOT_2PI - stirling_error(1 / shape)


def log_gamma_density(shape: Real, w: Real) -> Real:
    """The log density of w = log(G / shape)."""
    return log_gamma_peak(shape) - shape * _exp_excess(w)


def log_logit_beta_peak(a: Real, b: Real) -> Real:
    """The log density of the logit of a beta variable at its mode, log(a / b)."""
    errors = stirling_error(1 / a) + stirling_error(1 / b) - stirling_error(1 / (a + b))
    return -LOG_ROOT_2PI - 0.5 * log(1 / a + 1 / b) - errors


def log_logit_beta_density(a: Real, b: Real, s: Real) -> Real:
    """The log density of the logit of a beta variable, measured from its mode so that large shapes lose nothing."""
    # In terms of the smaller shape, whose share of the two is held to full precision.
    first = a < b
    small, step = where(first, a, b), where(first, 1.0, -1.0) * (s - (log(a) - log(b)))
    share, near = small / (a + b), minimum(step, 300.0)
    return log_logit_beta_peak(a, b) + small * step - (a + b) * (log1p(share * expm1(near)) + (step - near))


@macro(expm1)
def _exp_excess(w: Real) -> Real:
    return expm1(w) - w


@macro()
def log1p_remainder(t: Real) -> Real:
    """(log1p(t) - t) / t^2."""
    return where(abs(t) < 0.02, polynomial(t, [-((-1) ** j) / (j + 2) for j in range(10)]), (log1p(t) / t - 1) / t)


@macro()
def _log1p_ratio_slope(t: Real) -> Real:
    series = polynomial(t, [-((-1) ** j) * (j + 1) / (j + 2) for j in range(7)])
    return where(abs(t) < 0.005, series, (1 / (1 + t) - log1p(t) / t) / t)


@macro(lambda z, k: 1 / (1 + k * z), lambda z, k: z * z * _log1p_ratio_slope(k * z))
def log1p_over(z: Real, k: Real) -> Real:
    """log1p(k z) / k, which is z at k = 0."""
    return where(abs(k) < 1e-150, z, log1p(k * z) / k)


def expm1_over(z: Real, k: Real) -> Real:
    """expm1(k z) / k, the inverse of `log1p_over`."""
    return where(abs(k) < 1e-150, z, expm1(k * z) / k)


@macro(lambda z: 1 / sqrt(1 + z * z))
def arcsinh(z: Real) -> Real:
    """The inverse hyperbolic sine, from functions that vectorise."""
    size = abs(z)
    value = log1p(size + size / (1 / size + sqrt(1 + 1 / (size * size))))
    return where(z < 0, -value, value)


def _mills_series(z: Real) -> Real:
    return polynomial(1 / (z * z), (0, -1, 5 / 2, -37 / 3, 353 / 4, -4081 / 5, 55205 / 6))


@macro()
def log_scaled_ndtr(z: Real) -> Real:
    """log_ndtr(z) + z^2 / 2, for z <= 0."""
    return where(z < -30, _mills_series(z) - log(-z) - LOG_ROOT_2PI, log_ndtr_over_bell(z))


@macro()
def log_mills_share(z: Real) -> Real:
    """The log of the normal CDF over its bound, the density over -z. It is for z < 0, and tends to 0 far out."""
    return where(z < -30, _mills_series(z), log_ndtr_over_bell(z) + log(-z) + LOG_ROOT_2PI)


@macro()
def log_i0e(x: Real) -> Real:
    """log I0(x) - x, for x >= 0."""
    series = polynomial(1 / x, (0, 1 / 8, 1 / 16, 25 / 384, 13 / 128, 1073 / 5120))
    return where(x > 300, series - 0.5 * log(x) - LOG_ROOT_2PI, log(i0e(x)))


@macro()
def log_hurwitz(s: Real, q: Real) -> Real:
    """The log of the sum of (q + j)^-s over j >= 0, by the Euler-Maclaurin formula."""
    end = q + 10
    rest, rising = end / (s - 1) + 0.5, s / end
    for j, weight in enumerate((1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000)):
        rest = rest + weight * rising
        rising = rising * ((s + 2 * j + 1) / end) * ((s + 2 * j + 2) / end)
    terms = sum(exp(-s * log1p(j / q)) for j in range(1, 10))
    return log1p(terms + rest * exp(-s * log1p(10 / q))) - s * log(q)


def _rounded_square(distance: Real, scale: Real) -> Real:
    return (distance / scale) ** 2 + ((SMOOTHING / scale) ** 2 + 1e-120)


def _kink_bend(distance: Real, scale: Real, exponent: Real) -> Real:
    square = _rounded_square(distance, scale)
    rounded = exponent * power(square, exponent / 2) / square * (1 + (exponent - 2) * (distance / scale) ** 2 / square)
    # A sharp kink has all its curvature at one point, so its mean under the model stands in.
    expected = exponent * exponent * exp(gammaln(2 - 1 / exponent) - gammaln(1 / exponent))
    return where(SMOOTHING > 0, rounded, where(exponent > 0.5, expected, 1.0)) / scale**2


@macro(_kink_bend)
def _kink_slope(distance: Real, scale: Real, exponent: Real) -> Real:
    square = _rounded_square(distance, scale)
    return exponent * distance / scale**2 * power(square, exponent / 2) / square


@macro(_kink_slope)
def _kink(distance: Real, scale: Real, exponent: Real) -> Real:
    return power(_rounded_square(distance, scale), exponent / 2)


def kinked_power(distance: Real, scale: Real, exponent: Real) -> Real:
    """|distance / scale| ^ exponent, for a density proportional to the exponential of its negative."""
    if any(isinstance(value, Node) for value in (distance, scale, exponent)):
        return _kink(distance, scale, exponent)
    return np.abs(distance / scale) ** exponent
