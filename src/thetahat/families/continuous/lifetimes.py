"""Families of positive values with light or moderate tails: lifetimes and waiting times."""

from collections.abc import Collection, Sequence

import numpy as np

from thetahat.aliases import Real
from thetahat.families.continuous import standard
from thetahat.families.continuous.extremes import GumbelMin
from thetahat.families.continuous.far_tails import PowerTail, WaldTail
from thetahat.families.continuous.standard import LogLocationScale, PowerScale, Transformed
from thetahat.families.continuous.symmetric import Normal
from thetahat.families.domains import nonnegative, positive, real, scale
from thetahat.families.hints import At, Limit, Values
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.kernels.ops import expm1, gammaln, log, log_difference, log_ndtr, log_sum_exp, sqrt
from thetahat.kernels.stable import log_scaled_ndtr


class Exponential(Transformed):
    """The exponential distribution, with mean 1 / `rate`."""

    name = "exponential"
    density = "rate exp(-rate y)"
    scipy_equivalent = "expon(scale=1 / rate)"
    parameters = {"rate": positive}
    variable = standard.EXPONENTIAL
    support, closed_form = nonnegative, True
    pins_only_cut = True  # once it is shifted, since it has no memory
    single_peaked = True
    linear_in_y = "rate"

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        return at.rate * x, log(at.rate)

    def restore(self, z: Real, at: At) -> Real:
        return z / at.rate

    def moments(self, at: At) -> tuple[Real, Real]:
        return 1 / at.rate, 1 / at.rate**2

    def start(self, y: Summary) -> Values:
        return {"rate": 1 / y.mean()}


class Weibull(LogLocationScale):
    """The Weibull distribution: 63% of values lie below `scale`, and the hazard rises if `shape` exceeds 1."""

    name = "weibull"
    density = "(shape / y) t exp(-t), t = (y / scale)^shape"
    scipy_equivalent = "weibull_min(shape, scale=scale)"
    parameters = {"shape": positive, "scale": scale}
    variable = standard.SMALLEST_EXTREME
    support, far_limit = positive, GumbelMin
    single_peaked = True

    def moments(self, at: At) -> tuple[Real, Real]:
        mean = at.scale * np.exp(gammaln(1 + 1 / at.shape))
        return mean, mean**2 * np.expm1(gammaln(1 + 2 / at.shape) - 2 * gammaln(1 + 1 / at.shape))

    def tail_limits(self) -> Sequence[Limit]:
        return [Limit(PowerTail(), {"shape": 0.0, "scale": 0.0})]


class LogNormal(PowerScale):
    """The distribution whose log is normal, with mean `meanlog` and standard deviation `sdlog`."""

    name = "lognormal"
    density = "exp(-z^2 / 2) / (y sdlog sqrt(2 pi)), z = (log y - meanlog) / sdlog"
    scipy_equivalent = "lognorm(sdlog, scale=exp(meanlog))"
    parameters = {"meanlog": real, "sdlog": positive}
    variable = standard.NORMAL
    support, closed_form, far_limit = positive, True, Normal
    far_axes = {"meanlog": (1, 0), "sdlog": (0, -1)}
    single_peaked = True

    def power(self, at: At) -> Real:
        return 1 / at.sdlog

    def log_scale(self, at: At) -> Real:
        return at.meanlog

    def moments(self, at: At) -> tuple[Real, Real]:
        mean = np.exp(at.meanlog + at.sdlog**2 / 2)
        return mean, mean**2 * np.expm1(at.sdlog**2)

    def start(self, y: Summary) -> Values:
        logs = np.log(y.x)
        meanlog = y.known.get("meanlog", y.mean(logs))
        return {"meanlog": meanlog, "sdlog": np.sqrt(y.mean((logs - meanlog) ** 2))}

    def tail_limits(self) -> Sequence[Limit]:
        return [Limit(PowerTail(), {"meanlog": -np.inf, "sdlog": np.inf})]


class Gompertz(Transformed):
    """The Gompertz distribution, whose hazard grows by a factor e over each `scale`."""

    name = "gompertz"
    density = "(shape / scale) exp(z - shape (exp(z) - 1)), z = y / scale"
    scipy_equivalent = "gompertz(shape, scale=scale)"
    parameters = {"shape": positive, "scale": scale}
    variable = standard.EXPONENTIAL
    support = nonnegative

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        return at.shape * expm1(x / at.scale), log(at.shape) - log(at.scale) + x / at.scale

    def restore(self, z: Real, at: At) -> Real:
        return at.scale * np.log1p(z / at.shape)

    def start(self, y: Summary) -> Values:
        mean, sd = y.mean_sd()
        width = y.known.get("scale", np.maximum(sd / np.maximum(1.3 - sd / mean * 1.2, 0.2), y.high / 300))
        return {"shape": 1 / y.mean(np.expm1(y.x / width)), "scale": width}

    def limits(self) -> Sequence[Limit]:
        return [Limit(Exponential(), {"shape": np.inf, "scale": np.inf}, slopes={"scale": ("rate", -1)})]


class BirnbaumSaunders(Transformed):
    """The fatigue life distribution, with median `scale`."""

    name = "birnbaum_saunders"
    density = "phi((r - 1 / r) / shape) (r + 1 / r) / (2 shape y), r = sqrt(y / scale)"
    scipy_equivalent = "fatiguelife(shape, scale=scale)"
    parameters = {"shape": positive, "scale": scale}
    variable = standard.NORMAL
    support, far_limit, far_axes = positive, Normal, {"shape": (0, -1), "scale": (1, 0)}

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        log_slope = log(x + at.scale) - 1.5 * log(x) - 0.5 * log(at.scale) - log(at.shape) - np.log(2)
        return (x - at.scale) / (at.shape * sqrt(at.scale) * sqrt(x)), log_slope

    def restore(self, z: Real, at: At) -> Real:
        return at.scale * np.exp(2 * np.arcsinh(at.shape * z / 2))

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.scale * (1 + at.shape**2 / 2), (at.shape * at.scale) ** 2 * (1 + 1.25 * at.shape**2)

    def start(self, y: Summary) -> Values:
        middle = np.sqrt(y.mean() / y.mean(1 / y.x))
        return {"shape": np.sqrt(y.mean((y.x - middle) ** 2 / y.x) / middle), "scale": middle}

    def more_starts(self, y: Summary) -> list[Values]:
        return [{"shape": shape, "scale": y.quantile(q)} for q in (0, 0.5, 1) for shape in (1.0, 15.0)]

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        return "shape" not in free  # with both free, a complete sample has one peak (Balakrishnan and Zhu, 2014)


class InverseGaussian(Model):
    """The inverse Gaussian (Wald) distribution, with variance `mean`^3 / `shape`."""

    name = "inverse_gaussian"
    density = "sqrt(shape / (2 pi y^3)) exp(-shape (y - mean)^2 / (2 mean^2 y))"
    scipy_equivalent = "invgauss(mean / shape, scale=shape)"
    parameters = {"mean": scale, "shape": positive}
    support, closed_form, far_limit = positive, True, Normal
    far_axes = {"mean": (1, 0), "shape": (1, 2)}
    forgives_outliers = True

    def log_density(self, x: Real, at: At) -> Real:
        deviance = at.shape * ((x - at.mean) / at.mean) ** 2 / x
        return 0.5 * (log(at.shape) - 3 * log(x) - np.log(2 * np.pi) - deviance)

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        root = sqrt(at.shape / x)
        z = root * (x - at.mean) / at.mean
        reflection = log_scaled_ndtr(-root * (x + at.mean) / at.mean) - z * z / 2
        return log_sum_exp(log_ndtr(z), reflection) if side < 0 else log_difference(log_ndtr(-z), reflection)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return rng.wald(at.mean, at.shape, size)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.mean, at.mean**3 / at.shape

    def start(self, y: Summary) -> Values:
        mean = y.known.get("mean", y.mean())
        return {"mean": mean, "shape": 1 / y.mean((y.x / mean - 1) ** 2 / y.x)}

    def tail_limits(self) -> Sequence[Limit]:
        return [Limit(WaldTail(), {"mean": 0.0, "shape": 0.0})]
