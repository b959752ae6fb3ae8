"""Families of positive values whose upper tail follows a power law."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from thetahat.aliases import Real
from thetahat.families.continuous import standard
from thetahat.families.continuous.extremes import Gumbel
from thetahat.families.continuous.lifetimes import Exponential, Weibull
from thetahat.families.continuous.standard import LogLocationScale, PowerScale, Standard, Transformed
from thetahat.families.continuous.symmetric import Logistic
from thetahat.families.domains import nonnegative, positive, scale
from thetahat.families.hints import At, Chart, Limit, Values
from thetahat.families.summary import Summary
from thetahat.kernels.ops import exp, gammaln, log, log1mexp, log1p, log_cexpexp, softplus, where
from thetahat.kernels.stable import log_rising_ratio


def _from_raw(first: Real, second: Real, tail_index: Real) -> tuple[Real, Real]:
    """The mean and variance from two raw moments, which exist only below the tail index."""
    return np.where(tail_index > 1, first, np.inf), np.where(tail_index > 2, second - first**2, np.inf)


class LogLogistic(LogLocationScale):
    """The distribution whose log is logistic (Fisk), with median `scale`."""

    name = "loglogistic"
    density = "(shape / y) t / (1 + t)^2, t = (y / scale)^shape"
    scipy_equivalent = "fisk(shape, scale=scale)"
    parameters = {"shape": positive, "scale": scale}
    variable = standard.LOGISTIC
    support, far_limit = positive, Logistic
    single_peaked = True

    def moments(self, at: At) -> tuple[Real, Real]:
        return _from_raw(at.scale / np.sinc(1 / at.shape), at.scale**2 / np.sinc(2 / at.shape), at.shape)


class Frechet(LogLocationScale):
    """The Frechet (inverse Weibull) distribution."""

    name = "frechet"
    density = "(shape / y) t exp(-t), t = (y / scale)^(-shape)"
    scipy_equivalent = "invweibull(shape, scale=scale)"
    parameters = {"shape": positive, "scale": scale}
    variable = standard.LARGEST_EXTREME
    support, far_limit = positive, Gumbel
    single_peaked = True

    def moments(self, at: At) -> tuple[Real, Real]:
        first, second = (at.scale**order * np.exp(gammaln(1 - order / at.shape)) for order in (1, 2))
        return _from_raw(first, second, at.shape)


class Pareto(PowerScale):
    """The Pareto distribution: a power law with tail index `shape`, from `scale` up."""

    name = "pareto"
    density = "shape scale^shape / y^(shape + 1), y >= scale"
    scipy_equivalent = "pareto(shape, scale=scale)"
    parameters = {"shape": positive, "scale": scale}
    variable = standard.EXPONENTIAL
    support, pinned = positive, {"scale": "low"}
    pins_only_cut = True
    moving_support = closed_form = True
    single_peaked = True

    def ends(self, at: At) -> tuple[Real, Real]:
        return at.scale, np.inf

    def restore(self, z: Real, at: At) -> Real:
        return at.scale * np.exp(z / at.shape)

    def moments(self, at: At) -> tuple[Real, Real]:
        return _from_raw(at.scale * at.shape / (at.shape - 1), at.scale**2 * at.shape / (at.shape - 2), at.shape)

    def start(self, y: Summary) -> Values:
        bottom = y.known.get("scale", 0.8 * np.minimum(y.low, y.quantile(0)))
        return {"shape": 1 / np.abs(y.mean(np.log(y.x / bottom))), "scale": bottom}


class Lomax(Transformed):
    """The Pareto distribution moved to start at zero (Pareto type II)."""

    name = "lomax"
    density = "(shape / scale) (1 + y / scale)^(-shape - 1)"
    scipy_equivalent = "lomax(shape, scale=scale)"
    parameters = {"shape": positive, "scale": scale}
    variable = standard.EXPONENTIAL
    support = nonnegative
    unbounded = "With zeros in the data, the density can shrink onto them. Give the zeros as left-censored values."

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        return at.shape * log1p(x / at.scale), log(at.shape) - log(at.scale) - log1p(x / at.scale)

    def restore(self, z: Real, at: At) -> Real:
        return at.scale * np.expm1(z / at.shape)

    def moments(self, at: At) -> tuple[Real, Real]:
        mean = at.scale / (at.shape - 1)
        return _from_raw(mean, 2 * mean * at.scale / (at.shape - 2), at.shape)

    def start(self, y: Summary) -> Values:
        width = y.known.get("scale", 3 * np.maximum(y.median(), y.spread() / 4))
        return {"shape": 1 / y.mean(np.log1p(y.x / width)), "scale": width}

    def more_starts(self, y: Summary) -> list[Values]:
        widths = [y.quantile(0), y.quantile(0.1), y.quantile(0.3), 20 * y.mean()]
        return [self.start(y.knowing(scale=width)) for width in widths]

    def limits(self) -> Sequence[Limit]:
        return [Limit(Exponential(), {"shape": np.inf, "scale": np.inf}, slopes={"scale": ("rate", -1)})]


def _from_burr(log_power: Real, log_k: Real, centre: Real, **ends: Real) -> Sequence[Real]:
    c = exp(log_power) * (1 + exp(-log_k))
    return c, exp(log_k), exp(centre + softplus(log_k) / c)


def _to_burr(c: Real, k: Real, scale: Real, **ends: Real) -> Sequence[Real]:
    return np.log(c * k / (1 + k)), np.log(k), np.log(scale) - np.log1p(k) / c


class Burr(PowerScale):
    """The Burr type XII (Singh-Maddala) distribution, with tail index `c` * `k`."""

    name = "burr"
    density = "(c k / y) t (1 + t)^(-k - 1), t = (y / scale)^c"
    scipy_equivalent = "burr12(c, k, scale=scale)"
    parameters = {"c": positive, "k": positive, "scale": scale}
    support, swept = positive, "k"
    # The first and last coordinates tend to the parameters of the Weibull or the Pareto as k runs off.
    charts = (Chart(("c", "k", "scale"), _from_burr, _to_burr),)

    def as_scipy(self, at: At) -> Any:
        # SciPy's t overflows where the upper tail is exp(-709 k), which a small k leaves far above zero.
        return None if np.any(at.k < 0.05) else super().as_scipy(at)

    def power(self, at: At) -> Real:
        return at.c

    def standard(self, at: At) -> Standard:
        def inverse(q: Real) -> Real:
            hazard = -np.log1p(-q) / at.k
            return hazard + log1mexp(-hazard)

        return Standard(
            lambda z: log(at.k) - softplus(-z) - at.k * softplus(z),
            lambda z: log_cexpexp(log(at.k) + where(z < -36, z, log(softplus(z)))),
            lambda z: -at.k * softplus(z),
            inverse,
            left_rate=1.0,
        )

    def moments(self, at: At) -> tuple[Real, Real]:
        first, second = (
            at.scale**order * np.exp(gammaln(1 + r) + log_rising_ratio(at.k, -r) - r * np.log(at.k))
            for order, r in ((1, 1 / at.c), (2, 2 / at.c))
        )
        return _from_raw(first, second, at.c * at.k)

    def start(self, y: Summary) -> Values:
        k, logs = y.known.get("k", 1.0), y.logs()
        low, middle, high = (self.standard(At(k=k)).inverse(q) for q in (0.25, 0.5, 0.75))
        c = (high - low) / (2 * logs.spread())
        return {"c": c, "k": k, "scale": np.exp(logs.quantile(0.5) - middle / c)}

    def more_starts(self, y: Summary) -> list[Values]:
        return [self.start(y.knowing(k=k)) for k in (0.01, 0.04, 0.12, 0.35, 3.0, 15.0, *[5e-4] * y.detrended)]

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        return at.k < 0.15

    def limits(self) -> Sequence[Limit]:
        return [
            Limit(Weibull(), {"k": np.inf, "scale": np.inf}, {"c": "shape"}, slopes={"scale": ("scale", 1)}),
            Limit(Pareto(), {"c": np.inf, "k": 0.0}),
        ]
