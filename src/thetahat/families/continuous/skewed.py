"""Skewed families on the real line."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import scipy

from thetahat.aliases import Real
from thetahat.families.continuous import standard
from thetahat.families.continuous.far_tails import BoundedTail, ExponentialTail, GammaTail
from thetahat.families.continuous.lifetimes import Exponential, LogNormal
from thetahat.families.continuous.magnitudes import HalfNormal
from thetahat.families.continuous.standard import Transformed
from thetahat.families.continuous.symmetric import Normal
from thetahat.families.domains import location, positive, real, scale
from thetahat.families.hints import At, Chart, Limit, Values, Walls, expression
from thetahat.families.model import Model
from thetahat.families.shifted import Mirrored, Shifted
from thetahat.families.summary import Summary
from thetahat.kernels.ops import (
    LOG_ROOT_2PI,
    exp,
    log,
    log1mexp,
    log1p,
    log_difference,
    log_ndtr,
    log_sum_exp,
    sign,
    sqrt,
    where,
)
from thetahat.kernels.stable import arcsinh, log1p_remainder, log_scaled_ndtr, stirling_error
from thetahat.kernels.tails import log_gamma_tail, log_skew_normal_density, log_skew_normal_tail

NEEDLE = 3e-3  # a width that is nothing beside the distance to the next value


class SkewNormal(Model):
    """Azzalini's skew normal: normal at `shape` 0, half-normal at infinity."""

    name = "skew_normal"
    density = "2 phi(z) Phi(shape z) / scale, z = (y - loc) / scale"
    scipy_equivalent = "skewnorm(shape, loc, scale)"
    parameters = {"loc": location, "scale": scale, "shape": real}
    swept = "shape"

    def log_density(self, x: Real, at: At) -> Real:
        return log_skew_normal_density((x - at.loc) / at.scale, at.shape) - log(at.scale)

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        return log_skew_normal_tail(side * (at.loc - x) / at.scale, -side * at.shape)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        folded, plain = np.abs(rng.standard_normal(size)), rng.standard_normal(size)
        return at.loc + at.scale * (at.shape * folded + plain) / np.hypot(1, at.shape)

    def moments(self, at: At) -> tuple[Real, Real]:
        lean = np.sqrt(2 / np.pi) * at.shape / np.hypot(1, at.shape)
        return at.loc + at.scale * lean, at.scale**2 * (1 - lean**2)

    def start(self, y: Summary) -> Values:
        mean, sd = y.mean_sd()
        ratio = np.cbrt(np.minimum(np.maximum(y.skewness(), -0.9), 0.9) / (2 - np.pi / 2))
        delta = np.sqrt(np.pi / 2) * ratio / np.hypot(1, ratio)
        shape = y.known.get("shape", delta / np.sqrt(1 - delta**2))
        unit_mean, unit_variance = self.moments(At(loc=0, scale=1, shape=shape))
        width = sd / np.sqrt(unit_variance)
        return {"loc": mean - width * unit_mean, "scale": width, "shape": shape}

    def starts(self, y: Summary) -> list[Values]:
        # Part of a sample says little about which way the whole is skewed.
        return [self.start(y)] if y.complete else [self.start(y.knowing(shape=shape)) for shape in (2.0, -2.0)]

    def more_starts(self, y: Summary) -> list[Values]:
        sizes = (1.0, 3.0, 10.0, 40.0, *[1000.0] * y.detrended)
        return [self.start(y.knowing(shape=side * size)) for size in sizes for side in (1, -1)]

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        return (abs(at.shape) < 0.7) | (len(free) < 3)

    def limits(self) -> Sequence[Limit]:
        return [
            Limit(Shifted(HalfNormal()), {"shape": np.inf}, {"loc": "shift", "scale": "sigma"}),
            Limit(Mirrored(HalfNormal()), {"shape": -np.inf}, {"loc": "shift", "scale": "sigma"}),
        ]

    def tail_limits(self) -> Sequence[Limit]:
        return [Limit(ExponentialTail(), {"loc": -np.inf, "scale": np.inf, "shape": 0.0})]


def _from_median(median: Real, log_slope: Real, tilt: Real, log_b: Real, **ends: Real) -> Sequence[Real]:
    up, down = exp(tilt), exp(-tilt)
    width = exp(log_slope + log_b) / (up + down)
    return median + width * (up - down), 2 * width, tilt * exp(log_b), exp(log_b)


def _to_median(loc: Real, scale: Real, a: Real, b: Real, **ends: Real) -> Sequence[Real]:
    return loc - scale * np.sinh(a / b), np.log(scale * np.cosh(a / b) / b), a / b, np.log(b)


class JohnsonSU(Transformed):
    """Johnson's unbounded family: `a` + `b` asinh((y - `loc`) / `scale`) is standard normal."""

    name = "johnson_su"
    density = "b phi(a + b asinh z) / (scale sqrt(1 + z^2)), z = (y - loc) / scale"
    scipy_equivalent = "johnsonsu(a, b, loc, scale)"
    parameters = {"loc": location, "scale": scale, "a": real, "b": positive}
    variable = standard.NORMAL
    # The median, and the quantiles' slope there, barely move along the ridges that lead to the three limits.
    charts = (Chart(("loc", "scale", "a", "b"), _from_median, _to_median, familiar=True),)
    forgives_outliers = True
    unbounded = "The density shrinks onto one value as the scale and b fall to 0. Use 'student_t' or 'skew_normal'."

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        z = (x - at.loc) / at.scale
        return at.a + at.b * arcsinh(z), log(at.b) - log(at.scale) - 0.5 * log1p(z * z)

    def restore(self, z: Real, at: At) -> Real:
        return at.loc + at.scale * np.sinh((z - at.a) / at.b)

    def moments(self, at: At) -> tuple[Real, Real]:
        spread, tilt = at.b**-2.0, at.a / at.b
        variance = at.scale**2 / 2 * np.expm1(spread) * (np.exp(spread) * np.cosh(2 * tilt) + 1)
        return at.loc - at.scale * np.exp(spread / 2) * np.sinh(tilt), variance

    def _start_at(self, y: Summary, loc: Real, width: float) -> Values:
        loc, stretch = y.known.get("loc", loc), y.known.get("scale", width * y.spread() * y.known.get("b", 1))
        mean, sd = y.of(np.arcsinh((y.x - loc) / stretch)).mean_sd()
        return {"loc": loc, "scale": stretch, "a": -mean * y.known.get("b", 1 / sd), "b": 1 / sd}

    def start(self, y: Summary) -> Values:
        return self._start_at(y, y.quantile(0.5), 2.0)

    def more_starts(self, y: Summary) -> list[Values]:
        inside = [
            self._start_at(y, y.quantile(q), width) for q in (0.03, 0.25, 0.5, 0.75, 0.97) for width in (0.2, 2.0)
        ]
        clumps = [y.densest(first, first + 0.45) for first in (0, 0.275, 0.55)]
        if len(y.x) <= 15:  # among so few, any two neighbours can hold a peak
            clumps = [((low + high) / 2, high - low) for low, high in pairwise(np.sort(y.x, axis=0))]
        inside += [self._start_at(y, clump, width / y.spread() / 3) for clump, width in clumps]
        return [*inside, *(self._start_at(y, loc, 0.2) for loc in (y.low - y.spread(), y.high + y.spread()))]

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        return (at.b < 0.6) | ((at.b > 10) & (nobs < 1000)) | (len(free) < 4)

    def walls(self, y: Summary) -> Walls:
        return {"b": (-np.inf, np.log(1e6))}  # further towards the normal limit, a + b asinh z cancels

    def degenerate(self, at: At, y: Summary) -> Real:
        if not np.any(at.scale < NEEDLE * y.spread()):
            return False
        # With only one value near the centre, the likelihood is convex in the log scale and has no peak.
        distance = np.abs(y.x.reshape(len(y.x), -1) - at.loc)
        nearest = distance.min(axis=0)
        return np.maximum(nearest, at.scale) < NEEDLE * np.where(distance > nearest, distance, np.inf).min(axis=0)

    def limits(self) -> Sequence[Limit]:
        derives = {"b": expression("1 / sdlog")}
        return [
            Limit(Normal(), {"scale": np.inf, "a": 0.0, "b": np.inf}, {"loc": "mu"}),
            Limit(Shifted(LogNormal()), {"scale": 0.0, "a": -np.inf}, {"loc": "shift"}, derives),
            Limit(Mirrored(LogNormal()), {"scale": 0.0, "a": np.inf}, {"loc": "shift"}, derives),
        ]


class ExGaussian(Model):
    """A normal variable (`mu`, `sigma`) plus an exponential one with mean `tau`."""

    name = "ex_gaussian"
    density = "exp(r^2 / 2 - r z) Phi(z - r) / tau, z = (y - mu) / sigma, r = sigma / tau"
    scipy_equivalent = "exponnorm(tau / sigma, mu, sigma)"
    parameters = {"mu": location, "sigma": scale, "tau": scale}
    swept = "sigma"

    def _delayed(self, x: Real, at: At) -> tuple[Real, Real]:
        """z, and the log of the probability that the exponential delay carries a value past x."""
        z, ratio = (x - at.mu) / at.sigma, at.sigma / at.tau
        direct = ratio * (ratio / 2 - z) + log_ndtr(z - ratio)
        return z, where(z - ratio < -5, log_scaled_ndtr(z - ratio) - z * z / 2, direct)

    def log_density(self, x: Real, at: At) -> Real:
        return self._delayed(x, at)[1] - log(at.tau)

    def log_lower(self, x: Real, at: At) -> Real:
        z, delayed = self._delayed(x, at)
        return log_difference(log_ndtr(z), delayed)

    def log_upper(self, x: Real, at: At) -> Real:
        z, delayed = self._delayed(x, at)
        return where(z < -3, log1mexp(self.log_lower(x, at)), log_sum_exp(log_ndtr(-z), delayed))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return rng.normal(at.mu, at.sigma, size) + rng.exponential(at.tau, size)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.mu + at.tau, at.sigma**2 + at.tau**2

    def _start_at(self, y: Summary, share: Real) -> Values:
        mean, sd = y.mean_sd()
        return {"mu": mean - share * sd, "sigma": sd * np.sqrt(1 - share**2), "tau": share * sd}

    def start(self, y: Summary) -> Values:
        return self._start_at(y, np.cbrt(np.minimum(np.maximum(y.skewness() / 2, 0.02), 0.85)))

    def more_starts(self, y: Summary) -> list[Values]:
        edge = y.quantile(0.03)
        sharp = [{"mu": edge, "sigma": width * y.spread(), "tau": y.mean() - edge} for width in (0.002, 0.02, 0.2)]
        return [*sharp, *(self._start_at(y, share) for share in (0.3, 0.7, 0.95))]

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        return (at.tau < 0.7 * at.sigma) | (at.tau > 4 * at.sigma) | (len(free) < 3)

    def limits(self) -> Sequence[Limit]:
        return [
            Limit(Normal(), {"tau": 0.0}),
            Limit(Shifted(Exponential()), {"sigma": 0.0}, {"mu": "shift"}, {"tau": expression("1 / rate")}),
        ]


class Pearson3(Model):
    """A shifted gamma distribution, named by its mean `mu`, standard deviation `sigma` and skewness `skew`."""

    name = "pearson3"
    density = "that of mu + sigma (G - a) skew / 2, where G is standard gamma with shape a = 4 / skew^2"
    scipy_equivalent = "pearson3(skew, mu, sigma)"
    parameters = {"mu": location, "sigma": scale, "skew": real}
    moving_support, swept = True, "skew"
    unbounded = (
        "The skew runs past 2 in size, where the end of the support closes on the nearest value, and there is no "
        "peak on the way. Fix the skew."
    )

    def log_density(self, x: Real, at: At) -> Real:
        z = (x - at.mu) / at.sigma
        t = z * at.skew / 2
        return z * z * log1p_remainder(t) - log1p(t) - stirling_error(at.skew**2 / 4) - LOG_ROOT_2PI - log(at.sigma)

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        z, skew = side * (x - at.mu) / at.sigma, side * at.skew
        t = z * skew / 2
        # Near the normal, a saddlepoint formula is exact to rounding and smooth through zero skew.
        deviate = z * sqrt(-2 * log1p_remainder(t)) + skew * (1 / 6 - t / 72)
        return where(abs(skew) < 1e-3, log_ndtr(-deviate), log_gamma_tail(4 / skew**2, log1p(t), sign(skew)))

    def ends(self, at: At) -> tuple[Real, Real]:
        end = at.mu - 2 * at.sigma / at.skew
        return where(at.skew > 0, end, -np.inf), where(at.skew < 0, end, np.inf)

    def outside(self, x: Real, at: At) -> Real:
        return 0.0  # the log is NaN there, which a solver refuses just as well

    def inverse(self, q: Real, at: At) -> Real:
        shape, z = 4 / at.skew**2, scipy.special.ndtri(q)
        g = np.where(at.skew > 0, scipy.special.gammaincinv(shape, q), scipy.special.gammainccinv(shape, q))
        near_normal = z + at.skew * (z * z - 1) / 6 + at.skew**2 * (z**3 - 7 * z) / 144
        return at.mu + at.sigma * np.where(np.abs(at.skew) < 1e-3, near_normal, (g - shape) * at.skew / 2)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.mu, at.sigma**2

    def start(self, y: Summary) -> Values:
        mean, sd = y.mean_sd()
        skew = y.known.get("skew", np.minimum(np.maximum(y.skewness(), -1.2), 1.2))
        reach = np.maximum(skew * (mean - y.low), skew * (mean - y.high)) / 2
        return {"mu": mean, "sigma": np.maximum(sd, 1.05 * reach), "skew": skew}

    def more_starts(self, y: Summary) -> list[Values]:
        sizes = (0.3, 0.8, 1.3, 1.65, 1.9, *(() if y.is_plain else (3.0, 6.0)))
        return [self.start(y.knowing(skew=side * size)) for size in sizes for side in (1, -1)]

    def tail_limits(self) -> Sequence[Limit]:
        return [
            Limit(BoundedTail(), {"mu": -np.inf, "sigma": np.inf}, derives={"skew": expression("-2 / power**0.5")}),
            Limit(GammaTail(), {"sigma": 0.0, "skew": np.inf}, {"mu": "origin"}),
        ]

    def walls(self, y: Summary) -> Walls:
        return {"skew": (-2.0, 2.0)} if y.is_plain else {}

    def irregular(self, at: At, free: Collection[str]) -> tuple[Real, str]:
        return at.skew**2 >= 2, "with a skew of sqrt(2) or more in size, the nearest value pins down the threshold"
