"""What is left of a family when data that is truncated from below lies far out in its upper tail.

Most have infinite mass without the truncation limit, which is therefore one of their parameters.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from thetahat.aliases import Real
from thetahat.families.domains import location, positive, real, scale
from thetahat.families.hints import At, Values, Walls
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.families.thresholds import gap_chart
from thetahat.kernels.ops import LOG_2, exp, log, log1mexp, sqrt
from thetahat.kernels.stable import log_mills_share
from thetahat.kernels.tails import log_gamma_tail

LOWER, UPPER = "truncation_lower", "truncation_upper"  # a uniform has a `lower` and an `upper` of its own
_ANY_LOWER, _POSITIVE_LOWER = ({LOWER: replace(domain, role="data")} for domain in (real, positive))
REACH = 1e4  # a length this many times the data's spread, or this many times less, belongs to another limit


def _log_exponential_integral(log_z: Real) -> Real:
    """log E1(z), as the tail of a gamma variable whose shape has all but vanished."""
    shape = 2.0**-60
    return log_gamma_tail(shape, log_z - np.log(shape), 1.0) - np.log(shape)


def _within_reach(y: Summary) -> tuple[Real, Real]:
    return np.log(y.spread() / REACH), np.log(np.maximum(y.high - y.low, y.spread()) * REACH)


def _mean_excess(y: Summary) -> Real:
    return np.abs(y.mean(y.x - y.known[LOWER]))


def _below_the_limit(y: Summary) -> Real:
    return np.broadcast_to(y.known[LOWER], y.x.shape).min(axis=0) - y.spread()


class FarTail(Model):
    """A curve, scaled to have unit area above the truncation limit."""

    def log_height(self, x: Real, at: At) -> Real:
        """The log of the curve."""
        raise NotImplementedError

    def log_area(self, x: Real, at: At) -> Real:
        """The log of the area under the curve above x."""
        raise NotImplementedError

    def log_density(self, x: Real, at: At) -> Real:
        return self.log_height(x, at) - self.log_area(at.truncation_lower, at)

    def log_upper(self, x: Real, at: At) -> Real:
        return self.log_area(x, at) - self.log_area(at.truncation_lower, at)

    def window(self, at: At) -> tuple[Real, Real]:
        return at.truncation_lower, np.inf

    def ends(self, at: At) -> tuple[Real, Real]:
        return self.window(at)


class ExponentialTail(FarTail):
    """An exponential excess: the far tail of a normal or skew normal distribution."""

    name = "exponential_tail"
    density, scipy_equivalent = "rate exp(-rate (y - lower))", "expon(truncation_lower, 1 / rate)"
    parameters = {"rate": positive, **_ANY_LOWER}
    single_peaked = True

    def log_height(self, x: Real, at: At) -> Real:
        return self.log_area(x, at) + log(at.rate)

    def log_area(self, x: Real, at: At) -> Real:
        return -at.rate * (x - at.truncation_lower)

    def inverse(self, q: Real, at: At) -> Real:
        return at.truncation_lower - np.log1p(-q) / at.rate

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.truncation_lower + 1 / at.rate, at.rate**-2

    def start(self, y: Summary) -> Values:
        return {"rate": 1 / _mean_excess(y)}


class PowerTail(FarTail):
    """A power law: the far tail of a lognormal or Weibull distribution."""

    name = "power_tail"
    density, scipy_equivalent = "index lower^index / y^(index + 1)", "pareto(index, scale=truncation_lower)"
    parameters = {"index": positive, **_POSITIVE_LOWER}
    support = positive
    single_peaked = True

    def log_height(self, x: Real, at: At) -> Real:
        return self.log_area(x, at) + log(at.index) - log(x)

    def log_area(self, x: Real, at: At) -> Real:
        return -at.index * (log(x) - log(at.truncation_lower))

    def inverse(self, q: Real, at: At) -> Real:
        return at.truncation_lower * np.exp(-np.log1p(-q) / at.index)

    def moments(self, at: At) -> tuple[Real, Real]:
        mean = np.where(at.index > 1, at.truncation_lower * at.index / (at.index - 1), np.inf)
        return mean, np.where(at.index > 2, mean**2 / (at.index * (at.index - 2)), np.inf)

    def start(self, y: Summary) -> Values:
        return {"index": 1 / np.abs(y.mean(np.log(y.x / y.known[LOWER])))}


class ParetoTail(FarTail):
    """A power law from an `origin` below the limit: the far tail of Student's t, or of a heavy-tailed GEV."""

    name = "pareto_tail"
    density = "index (lower - origin)^index / (y - origin)^(index + 1)"
    scipy_equivalent = "pareto(index, origin, truncation_lower - origin)"
    parameters = {"index": positive, "origin": location, **_ANY_LOWER}

    def log_height(self, x: Real, at: At) -> Real:
        return self.log_area(x, at) + log(at.index) - log(x - at.origin)

    def log_area(self, x: Real, at: At) -> Real:
        return -at.index * log(x - at.origin)

    def inverse(self, q: Real, at: At) -> Real:
        return at.truncation_lower + (at.truncation_lower - at.origin) * np.expm1(-np.log1p(-q) / at.index)

    def start(self, y: Summary) -> Values:
        origin = _below_the_limit(y)
        return {"index": 1 / np.abs(y.mean(np.log((y.x - origin) / (y.known[LOWER] - origin)))), "origin": origin}

    def walls(self, y: Summary) -> Walls:
        return {"origin": (y.low - 300 * _mean_excess(y), np.inf)}


class BoundedTail(FarTail):
    """A power of the distance to an upper `end`: the far tail of a GEV or Pearson III distribution that has one."""

    name = "bounded_tail"
    density = "power (end - y)^(power - 1) / (end - lower)^power"
    scipy_equivalent = "beta(1, power, truncation_lower, end - truncation_lower)"
    parameters = {"power": positive, "end": location, **_ANY_LOWER}
    moving_support, swept, end_parameters = True, "end", {"end": "high"}
    charts = (gap_chart("end", -1),)

    def log_height(self, x: Real, at: At) -> Real:
        return self.log_area(x, at) + log(at.power) - log(at.end - x)

    def log_area(self, x: Real, at: At) -> Real:
        return at.power * log(at.end - x)

    def ends(self, at: At) -> tuple[Real, Real]:
        return at.truncation_lower, at.end

    def inverse(self, q: Real, at: At) -> Real:
        return at.truncation_lower - (at.end - at.truncation_lower) * np.expm1(np.log1p(-q) / at.power)

    def _start_at(self, y: Summary, gap: float) -> Values:
        end = y.high + gap * y.spread()
        return {"power": 1 / np.abs(y.mean(np.log((end - y.known[LOWER]) / (end - y.x)))), "end": end}

    def start(self, y: Summary) -> Values:
        return self._start_at(y, 1.0)

    def more_starts(self, y: Summary) -> list[Values]:
        return [self._start_at(y, gap) for gap in (0.02, 0.15, 6.0)]

    def walls(self, y: Summary) -> Walls:
        return {"end": _within_reach(y)}

    def irregular(self, at: At, free: Collection[str]) -> tuple[Real, str]:
        return at.power <= 2, "with a power of 2 or less the largest value pins down the end of the support"


class GammaTail(FarTail):
    """A gamma curve of shape 0 that starts at `origin`: the far tail of a Pearson III whose skew grows."""

    name = "gamma_tail"
    density = "exp(-z) / (z scale E1(z at the limit)), z = (y - origin) / scale"
    parameters = {"origin": location, "scale": scale, **_ANY_LOWER}

    def log_height(self, x: Real, at: At) -> Real:
        return (at.origin - x) / at.scale - log(x - at.origin)

    def log_area(self, x: Real, at: At) -> Real:
        return _log_exponential_integral(log(x - at.origin) - log(at.scale))

    def start(self, y: Summary) -> Values:
        return {"origin": _below_the_limit(y), "scale": 2 * _mean_excess(y)}

    def walls(self, y: Summary) -> Walls:
        return {"origin": (y.low - 30 * _mean_excess(y), np.inf), "scale": _within_reach(y)}


class CliffTail(FarTail):
    """A plateau that falls away at `edge`: one flank of a generalised normal whose shape grows."""

    name = "cliff_tail"
    density = "exp(-exp(z)) / (scale E1(exp(z at the limit))), z = (y - edge) / scale"
    parameters = {"edge": location, "scale": scale, **_ANY_LOWER}

    def log_height(self, x: Real, at: At) -> Real:
        return -exp((x - at.edge) / at.scale) - log(at.scale)

    def log_area(self, x: Real, at: At) -> Real:
        return _log_exponential_integral((x - at.edge) / at.scale)

    def start(self, y: Summary) -> Values:
        edge = y.quantile(0.75)
        return {"edge": edge, "scale": np.maximum(y.high - edge, y.spread())}

    def walls(self, y: Summary) -> Walls:
        return {"scale": (np.log(y.spread() / 300), np.log(30 * np.maximum(y.high - y.low, y.spread())))}


class StretchedTail(FarTail):
    """A stretched exponential over y: the far tail of a generalised gamma whose shape vanishes."""

    name = "stretched_tail"
    density = "power exp(-t) / (y E1(t at the limit)), t = (y / scale)^power"
    parameters = {"power": positive, "scale": scale, **_POSITIVE_LOWER}
    support = positive

    def log_height(self, x: Real, at: At) -> Real:
        return log(at.power) - log(x) - exp(at.power * (log(x) - log(at.scale)))

    def log_area(self, x: Real, at: At) -> Real:
        return _log_exponential_integral(at.power * (log(x) - log(at.scale)))

    def start(self, y: Summary) -> Values:
        cliff = CliffTail().start(y.of(np.log(y.x), np.log(y.low), np.log(y.high)))
        return {"power": 1 / cliff["scale"], "scale": np.exp(cliff["edge"])}

    def walls(self, y: Summary) -> Walls:
        narrowest, widest = CliffTail().walls(y.of(np.log(y.x), np.log(y.low), np.log(y.high)))["scale"]
        return {"power": (-widest, -narrowest)}


class WaldTail(FarTail):
    """A power of -3/2 that decays over `scale`: the far tail of an inverse Gaussian distribution."""

    name = "wald_tail"
    density = "z^(-3 / 2) exp(-z) / (scale Gamma(-1 / 2, lower / scale)), z = y / scale"
    parameters = {"scale": scale, **_POSITIVE_LOWER}
    support = positive
    single_peaked = True

    def log_height(self, x: Real, at: At) -> Real:
        return -x / at.scale - 1.5 * log(x)

    def log_area(self, x: Real, at: At) -> Real:
        z = x / at.scale
        return LOG_2 - z - 0.5 * log(x) + log1mexp(log_mills_share(-sqrt(2 * z)))

    def start(self, y: Summary) -> Values:
        return {"scale": 2 * _mean_excess(y)}


FAR_TAILS = (ExponentialTail, PowerTail, ParetoTail, BoundedTail, GammaTail, CliffTail, StretchedTail, WaldTail)
