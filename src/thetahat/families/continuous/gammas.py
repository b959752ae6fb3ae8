"""The gamma distribution, the families that are a power of it, and the beta."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy

from thetahat.aliases import Real
from thetahat.families.continuous import standard
from thetahat.families.continuous.far_tails import StretchedTail
from thetahat.families.continuous.lifetimes import LogNormal
from thetahat.families.continuous.standard import PowerScale, Standard
from thetahat.families.continuous.symmetric import Normal
from thetahat.families.domains import positive, scale, unit
from thetahat.families.hints import At, Chart, Limit, Values, Walls
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.kernels.graph import Node
from thetahat.kernels.ops import exp, log, log1mexp, log1p, logit, power, weigh
from thetahat.kernels.precision import by_size
from thetahat.kernels.stable import log_beta, log_gamma_peak, log_logit_beta_density, log_rising_ratio
from thetahat.kernels.tails import log_beta_tail


def gamma_shape(y: Summary, values: Real) -> Real:
    """The maximum likelihood shape of gamma-distributed values, to within 1.5% (Minka's approximation)."""
    ratio = values / y.mean(values)
    gap = y.mean(ratio - 1 - np.log(ratio))
    return (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)


class _GammaPower(PowerScale):
    """A family in which x^exponent is a gamma variable. `log_scale` is the log of its mean, over the exponent."""

    support = positive
    exponent = 1
    single_peaked = True

    def gamma_shape(self, at: At) -> Real:
        return at.shape

    def power(self, at: At) -> Real:
        return float(abs(self.exponent))

    def standard(self, at: At) -> Standard:
        return standard.log_gamma(self.gamma_shape(at), np.sign(self.exponent))

    def log_density(self, x: Real, at: At) -> Real:
        general = partial(super().log_density, x, at)
        shape, centre = self.gamma_shape(at), self.exponent * self.log_scale(at)
        if not (isinstance(x, Node) and isinstance(shape * centre, Node)):
            return general()
        # The same, spelled so that a kernel finds the sufficient statistics log x and x^exponent.
        excess = power(x, self.exponent) * exp(-centre) - 1 - (self.exponent * log(x) - centre)
        return by_size(shape, log_gamma_peak(shape) - shape * excess + log(self.power(at)) - log(x), general)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        shape = self.gamma_shape(at)
        values = np.exp(self.log_scale(at)) * (rng.standard_gamma(shape, size) / shape) ** (1 / self.exponent)
        return np.clip(values, np.finfo(float).tiny, np.finfo(float).max)


class Gamma(_GammaPower):
    """The gamma distribution, with mean `shape` * `scale`."""

    name = "gamma"
    density = "y^(shape - 1) exp(-y / scale) / (Gamma(shape) scale^shape)"
    scipy_equivalent = "gamma(shape, scale=scale)"
    parameters = {"shape": positive, "scale": scale}
    far_limit, far_axes = Normal, {"shape": (0, 2), "scale": (1, -2)}
    linear_in_y = "scale"

    def log_scale(self, at: At) -> Real:
        return log(at.shape) + log(at.scale)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.shape * at.scale, at.shape * at.scale**2

    def start(self, y: Summary) -> Values:
        shape = y.known.get("shape", y.mean() / y.known["scale"] if "scale" in y.known else gamma_shape(y, y.x))
        return {"shape": shape, "scale": y.mean() / shape}


class ChiSquared(_GammaPower):
    """The chi-squared distribution with `df` degrees of freedom."""

    name = "chi_squared"
    density = "y^(df / 2 - 1) exp(-y / 2) / (Gamma(df / 2) 2^(df / 2))"
    scipy_equivalent = "chi2(df)"
    parameters = {"df": positive}

    def gamma_shape(self, at: At) -> Real:
        return at.df / 2

    def log_scale(self, at: At) -> Real:
        return log(at.df)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.df, 2 * at.df

    def start(self, y: Summary) -> Values:
        return {"df": np.exp(y.logs().mean()) + 0.7}


class InverseGamma(_GammaPower):
    """The distribution of `scale` over a standard gamma variable."""

    name = "inverse_gamma"
    density = "scale^shape y^(-shape - 1) exp(-scale / y) / Gamma(shape)"
    scipy_equivalent = "invgamma(shape, scale=scale)"
    parameters = {"shape": positive, "scale": scale}
    exponent, far_limit, far_axes = -1, Normal, {"shape": (0, 2), "scale": (1, 2)}

    def log_scale(self, at: At) -> Real:
        return log(at.scale) - log(at.shape)

    def moments(self, at: At) -> tuple[Real, Real]:
        mean = at.scale / (at.shape - 1)
        return np.where(at.shape > 1, mean, np.inf), np.where(at.shape > 2, mean**2 / (at.shape - 2), np.inf)

    def start(self, y: Summary) -> Values:
        shape = y.known.get("shape", gamma_shape(y, 1 / y.x))
        return {"shape": shape, "scale": shape / y.mean(1 / y.x)}


class Nakagami(_GammaPower):
    """The Nakagami distribution: its square is gamma, with mean `spread`."""

    name = "nakagami"
    density = "2 (shape / spread)^shape y^(2 shape - 1) exp(-shape y^2 / spread) / Gamma(shape)"
    scipy_equivalent = "nakagami(shape, scale=sqrt(spread))"
    parameters = {"shape": positive, "spread": positive}
    exponent, far_limit, far_axes = 2, Normal, {"shape": (0, 2), "spread": (2, 0)}

    def log_scale(self, at: At) -> Real:
        return log(at.spread) / 2

    def moments(self, at: At) -> tuple[Real, Real]:
        ratio = log_rising_ratio(at.shape, 0.5)
        return np.sqrt(at.spread) * np.exp(ratio), -at.spread * np.expm1(2 * ratio)

    def start(self, y: Summary) -> Values:
        return {"shape": gamma_shape(y, y.x**2), "spread": y.mean(y.x**2)}


class PowerFunction(PowerScale):
    """A density that is a power of y up to `scale`: what a generalised gamma becomes as its power grows."""

    name = "power_function"
    density = "exponent y^(exponent - 1) / scale^exponent"
    scipy_equivalent = "powerlaw(exponent, scale=scale)"
    parameters = {"exponent": positive, "scale": scale}
    variable = Standard(lambda z: z, lambda z: z, log1mexp, np.log, left_rate=1.0)  # minus an exponential
    support, moving_support, pinned = positive, True, {"scale": "high"}
    pins_only_cut = True
    single_peaked = True

    def power(self, at: At) -> Real:
        return at.exponent

    def ends(self, at: At) -> tuple[Real, Real]:
        return 0.0, at.scale

    def inverse(self, q: Real, at: At) -> Real:
        return at.scale * q ** (1 / at.exponent)

    def start(self, y: Summary) -> Values:
        top = y.known.get("scale", 1.2 * y.high)
        return {"exponent": 1 / np.abs(y.mean(np.log(top / y.x))), "scale": top}


def _from_prentice(log_shape: Real, log_width: Real, centre: Real, **ends: Real) -> Sequence[Real]:
    log_power = -log_width - log_shape / 2
    return exp(log_shape), exp(log_power), exp(centre - log_shape * exp(-log_power))


def _to_prentice(shape: Real, power: Real, scale: Real, **ends: Real) -> Sequence[Real]:
    return np.log(shape), -np.log(power) - np.log(shape) / 2, np.log(scale) + np.log(shape) / power


class GeneralizedGamma(PowerScale):
    """Stacy's generalised gamma: (y / `scale`)^`power` is a standard gamma variable."""

    name = "generalized_gamma"
    density = "power t^shape exp(-t) / (y Gamma(shape)), t = (y / scale)^power"
    scipy_equivalent = "gengamma(shape, power, scale=scale)"
    parameters = {"shape": positive, "power": positive, "scale": scale}
    support, swept = positive, "shape"
    # The location and width of log y barely move along the ridge that the named parameters follow.
    charts = (Chart(("shape", "power", "scale"), _from_prentice, _to_prentice),)

    def standard(self, at: At) -> Standard:
        return standard.log_gamma(at.shape)

    def power(self, at: At) -> Real:
        return at.power

    def log_scale(self, at: At) -> Real:
        return log(at.scale) + log(at.shape) / at.power

    def moments(self, at: At) -> tuple[Real, Real]:
        first, second = (log_rising_ratio(at.shape, order / at.power) for order in (1, 2))
        mean = np.exp(self.log_scale(at) + first)
        return mean, mean**2 * np.expm1(second - 2 * first)

    def start(self, y: Summary) -> Values:
        logs = y.logs()
        mean, sd = logs.mean_sd()
        shape = y.known.get("shape", 1 / np.minimum(np.maximum(-logs.skewness(), 0.25), 1.2) ** 2)
        exponent = y.known.get("power", np.sqrt(1 / shape + 1 / (shape * shape + shape / 2 + 0.5)) / sd)
        pull = np.log(y.mean(np.exp(np.minimum(exponent * (logs.x - mean), 700))) / shape)
        return {"shape": shape, "power": exponent, "scale": np.exp(mean + pull / exponent)}

    def more_starts(self, y: Summary) -> list[Values]:
        shapes = (0.02, 0.06, 0.15, 0.4, 1.0, 4.0, 30.0, *[1e-3] * y.detrended)
        return [self.start(y.knowing(shape=shape)) for shape in shapes]

    def limits(self) -> Sequence[Limit]:
        return [
            Limit(LogNormal(), {"shape": np.inf, "power": 0.0, "scale": 0.0}, slopes={"scale": ("meanlog", 1)}),
            Limit(PowerFunction(), {"shape": 0.0, "power": np.inf}),
        ]

    def tail_limits(self) -> Sequence[Limit]:
        return [Limit(StretchedTail(), {"shape": 0.0})]

    def walls(self, y: Summary) -> Walls:
        return {"shape": (np.log(1e-14), np.log(1e9))}


class Beta(Model):
    """The beta distribution on (0, 1), with mean `a` / (`a` + `b`)."""

    name = "beta"
    density = "y^(a - 1) (1 - y)^(b - 1) / B(a, b)"
    scipy_equivalent = "beta(a, b)"
    parameters = {"a": positive, "b": positive}
    support = unit
    single_peaked = True

    def log_density(self, x: Real, at: At) -> Real:
        low, high = log(x), log1p(-x)
        quick = weigh(at.a - 1, low) + weigh(at.b - 1, high) - log_beta(at.a, at.b)
        return by_size(at.a + at.b, quick, lambda: log_logit_beta_density(at.a, at.b, low - high) - low - high)

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        return log_beta_tail(at.a, at.b, logit(x), side)

    def inverse(self, q: Real, at: At) -> Real:
        x = scipy.special.betaincinv(at.a, at.b, q)
        lost = np.isnan(x) & ~np.isnan(q)  # SciPy gives up far in a tail
        return np.where(lost, super().inverse(q, at), x) if lost.any() else x

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return np.clip(rng.beta(at.a, at.b, size), np.finfo(float).tiny, 1 - 2.0**-53)

    def moments(self, at: At) -> tuple[Real, Real]:
        total = at.a + at.b
        return at.a / total, at.a * at.b / (total**2 * (total + 1))

    def start(self, y: Summary) -> Values:
        mean, sd = y.mean_sd()
        total = np.maximum(mean * (1 - mean) / sd**2 - 1, 0.05)
        return {"a": mean * total, "b": (1 - mean) * total}

    def edge_power(self, at: At) -> Real:
        return at.a
