"""Symmetric families on the real line, and on the circle."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from thetahat.aliases import Real
from thetahat.families.continuous import standard
from thetahat.families.continuous.far_tails import LOWER, UPPER, CliffTail, ExponentialTail, ParetoTail
from thetahat.families.continuous.standard import LocationScale, Standard
from thetahat.families.domains import location, positive, scale
from thetahat.families.hints import At, Limit, Values, Walls, expression
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.kernels.graph import Node
from thetahat.kernels.ops import LOG_2, cos, exp, gammaln, log, log1mexp, log1p, sin, where
from thetahat.kernels.precision import by_size
from thetahat.kernels.stable import kinked_power
from thetahat.kernels.tails import log_gamma_tail, log_von_mises_density, log_von_mises_tail
from thetahat.numerics.quadrature import gauss_legendre

# Heavy tails let each cluster of values hold a peak of its own.
CLUSTERS = np.linspace(0.02, 0.98, 17)


class Normal(LocationScale):
    """The normal distribution, with mean `mu` and standard deviation `sigma`."""

    name = "normal"
    density = "exp(-z^2 / 2) / (sigma sqrt(2 pi)), z = (y - mu) / sigma"
    scipy_equivalent = "norm(mu, sigma)"
    parameters = {"mu": location, "sigma": scale}
    variable = standard.NORMAL
    closed_form = True
    single_peaked = True

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.mu, at.sigma**2

    def start(self, y: Summary) -> Values:
        mu = y.known["mu"] if "mu" in y.known else y.mean()
        return {"mu": mu, "sigma": np.sqrt(y.mean((y.x - mu) ** 2))}

    def tail_limits(self) -> Sequence[Limit]:
        return [Limit(ExponentialTail(), {"mu": -np.inf, "sigma": np.inf})]


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom, centred on `mu` and scaled by `sigma`."""

    name = "student_t"
    density = "(1 + z^2 / df)^(-(df + 1) / 2) / (sigma sqrt(df) B(df / 2, 1 / 2)), z = (y - mu) / sigma"
    scipy_equivalent = "t(df, mu, sigma)"
    parameters = {"mu": location, "sigma": scale, "df": positive}
    forgives_outliers = True
    unbounded = "With a small df, the density can shrink onto a few tied values. Fix df, as in th.StudentT(df=4)."

    def standard(self, at: At) -> Standard:
        return standard.student(at.df)

    def moments(self, at: At) -> tuple[Real, Real]:
        variance = np.where(at.df > 2, at.sigma**2 * at.df / (at.df - 2), np.where(at.df > 1, np.inf, np.nan))
        return np.where(at.df > 1, at.mu, np.nan), variance

    def start(self, y: Summary) -> Values:
        return {"mu": y.quantile(0.5), "sigma": 1.35 * y.spread(), "df": 4.0}

    def more_starts(self, y: Summary) -> list[Values]:
        mean, sd = y.mean_sd()
        narrow = [{"mu": y.quantile(q), "sigma": y.spread() / 4, "df": 1.0} for q in CLUSTERS]
        clump, width = y.densest()
        return [{"mu": mean, "sigma": sd, "df": 30.0}, {"mu": clump, "sigma": width / 2, "df": 0.4}, *narrow]

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        return (at.df < 1.2) | ("sigma" not in free)

    def limits(self) -> Sequence[Limit]:
        return [Limit(Normal(), {"df": np.inf})]

    def tail_limits(self) -> Sequence[Limit]:
        return [Limit(ParetoTail(), {"sigma": 0.0}, {"mu": "origin", "df": "index"})]


class Cauchy(LocationScale):
    """The Cauchy distribution, with median `loc` and half interquartile range `scale`."""

    name = "cauchy"
    density = "1 / (pi scale (1 + z^2)), z = (y - loc) / scale"
    scipy_equivalent = "cauchy(loc, scale)"
    parameters = {"loc": location, "scale": scale}
    variable = standard.CAUCHY
    forgives_outliers = True
    unbounded = "Where half of the values are tied, the density shrinks onto them. Give rounded values as intervals."

    def moments(self, at: At) -> tuple[Real, Real]:
        return np.nan, np.nan

    def start(self, y: Summary) -> Values:
        return {"loc": y.quantile(0.5), "scale": y.spread()}

    def more_starts(self, y: Summary) -> list[Values]:
        return [{"loc": y.quantile(q), "scale": y.spread()} for q in np.linspace(0.01, 0.99, 50)]

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        return "scale" not in free


class Logistic(LocationScale):
    """The logistic distribution, with mean `loc`."""

    name = "logistic"
    density = "exp(-z) / (scale (1 + exp(-z))^2), z = (y - loc) / scale"
    scipy_equivalent = "logistic(loc, scale)"
    parameters = {"loc": location, "scale": scale}
    variable = standard.LOGISTIC
    single_peaked = True

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.loc, (np.pi * at.scale) ** 2 / 3

    def start(self, y: Summary) -> Values:
        mean = y.mean()
        return {"loc": mean, "scale": y.mean(np.abs(y.x - mean)) / (2 * LOG_2)}


class Laplace(LocationScale):
    """The double exponential distribution, with median `loc` and mean absolute deviation `scale`."""

    name = "laplace"
    density = "exp(-|y - loc| / scale) / (2 scale)"
    scipy_equivalent = "laplace(loc, scale)"
    parameters = {"loc": location, "scale": scale}
    variable = standard.symmetric(
        lambda z: -abs(z) - LOG_2,
        lambda z: where(z < 0, z - LOG_2, log1p(-0.5 * exp(-z))),
        lambda q: np.where(q < 0.5, np.log(2 * q), -np.log(2 - 2 * q)),
    )
    closed_form, kink = True, "loc"
    single_peaked = True

    def log_density(self, x: Real, at: At) -> Real:
        return -kinked_power(x - at.loc, at.scale, 1.0) - log(at.scale) - LOG_2

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.loc, 2 * at.scale**2

    def start(self, y: Summary) -> Values:
        loc = y.known["loc"] if "loc" in y.known else y.median()
        return {"loc": loc, "scale": y.mean(np.abs(y.x - loc))}

    def walls(self, y: Summary) -> Walls:
        # Past a truncation limit the likelihood is level, and lower than just inside it.
        lower, upper = y.known.get(LOWER, -np.inf) + 0 * y.x, y.known.get(UPPER, np.inf) + 0 * y.x
        return {"loc": (lower.min(axis=0), upper.max(axis=0))}


class Uniform(Model):
    """The uniform distribution from `lower` to `upper`."""

    name = "uniform"
    density = "1 / (upper - lower)"
    scipy_equivalent = "uniform(lower, upper - lower)"
    parameters = {"lower": location, "upper": location}
    moving_support = closed_form = True
    pinned = {"lower": "low", "upper": "high"}
    pins_only_cut = True
    single_peaked = True

    def log_density(self, x: Real, at: At) -> Real:
        return -log(at.upper - at.lower)

    def log_lower(self, x: Real, at: At) -> Real:
        return log(x - at.lower) - log(at.upper - at.lower)

    def log_upper(self, x: Real, at: At) -> Real:
        return log(at.upper - x) - log(at.upper - at.lower)

    def ends(self, at: At) -> tuple[Real, Real]:
        return at.lower, at.upper

    def inverse(self, q: Real, at: At) -> Real:
        return at.lower + q * (at.upper - at.lower)

    def moments(self, at: At) -> tuple[Real, Real]:
        return (at.lower + at.upper) / 2, (at.upper - at.lower) ** 2 / 12

    def conflict(self, known: Values) -> tuple[Real, str]:
        return known.get("lower", -np.inf) >= known.get("upper", np.inf), "lower must be below upper"

    def start(self, y: Summary) -> Values:
        return {"lower": y.quantile(0) - y.spread(), "upper": y.quantile(1) + y.spread()}


class GeneralizedNormal(Model):
    """The exponential power distribution: Laplace at `shape` 1, normal at 2, uniform at infinity."""

    name = "generalized_normal"
    density = "exp(-|z|^shape) / (2 scale Gamma(1 + 1 / shape)), z = (y - loc) / scale"
    scipy_equivalent = "gennorm(shape, loc, scale)"
    parameters = {"loc": location, "scale": scale, "shape": positive}
    kink = "loc"
    forgives_outliers = True
    unbounded = "As the shape falls to 0, the density shrinks onto one value. Fix the shape, or use 'student_t'."

    def log_density(self, x: Real, at: At) -> Real:
        return -kinked_power(x - at.loc, at.scale, at.shape) - log(at.scale) - gammaln(1 + 1 / at.shape) - LOG_2

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        distance = side * (x - at.loc)
        w = at.shape * (log(abs(distance)) - log(at.scale)) + log(at.shape)
        outer = log_gamma_tail(1 / at.shape, w, 1.0) - LOG_2
        centre = log(0.5 - distance * exp(-gammaln(1 + 1 / at.shape)) / (2 * at.scale))
        return where(distance == 0, centre, where(distance > 0, outer, log1mexp(outer)))

    def inverse(self, q: Real, at: At) -> Real:
        w = -standard.log_gamma(1 / at.shape, -1).inverse(2 * np.minimum(q, 1 - q))
        return at.loc + at.scale * np.sign(q - 0.5) * np.exp((w - np.log(at.shape)) / at.shape)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.loc, at.scale**2 * np.exp(gammaln(3 / at.shape) - gammaln(1 / at.shape))

    def start(self, y: Summary) -> Values:
        centre = y.median()
        return {"loc": centre, "scale": 1.5 * y.mean(np.abs(y.x - centre)), "shape": 1.6}

    def more_starts(self, y: Summary) -> list[Values]:
        middle, half = (y.quantile(0) + y.quantile(1)) / 2, (y.quantile(1) - y.quantile(0)) / 2
        # A fixed scale or a formula rules out the uniform limit, and leaves a peak on the way to it.
        shapes = (4.0, 12.0, 300.0, 1e4) if "scale" in y.known else (4.0, 12.0, *[300.0] * y.detrended)
        flat = [{"loc": middle, "scale": half, "shape": shape} for shape in shapes]
        # Incomplete data may be one flank of a distribution whose centre is out of sight.
        ends = [] if y.complete else [middle - half - y.spread() / 2, middle + half + y.spread() / 2]
        flanks = [
            {"loc": loc, "scale": abs(y.median() - loc) * k ** (1 / k), "shape": k} for loc in ends for k in (0.4, 3.0)
        ]
        (clump, width), lumpy = y.densest(), y.is_lumpy(len(y.x))
        peaked = {"loc": np.where(lumpy, clump, y.median()), "scale": np.where(lumpy, width / 30, y.spread())}
        return [*flat, peaked | {"shape": np.where(lumpy, 0.3, 0.8)}, *flanks]

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        return (at.shape > 5) | ("scale" not in free)

    def is_smooth(self, at: At) -> Real:
        return at.shape > 1.25

    def walls(self, y: Summary) -> Walls:
        return {"shape": (np.log(0.1), np.inf)}

    def irregular(self, at: At, free: Collection[str]) -> tuple[Real, str]:
        return (at.shape <= 0.5) & ("loc" in free), "with a shape of 0.5 or less, loc has infinite information"

    def limits(self) -> Sequence[Limit]:
        derives = {"loc": expression("(lower + upper) / 2"), "scale": expression("(upper - lower) / 2")}
        return [Limit(Uniform(), {"shape": np.inf}, derives=derives)]

    def tail_limits(self) -> Sequence[Limit]:
        return [Limit(CliffTail(), {"loc": -np.inf, "scale": np.inf, "shape": np.inf})]


class VonMises(Model):
    """The von Mises distribution of angles in radians. Its CDF runs from `mu` - pi to `mu` + pi."""

    name = "von_mises"
    density = "exp(kappa cos(y - mu)) / (2 pi I0(kappa))"
    scipy_equivalent = "vonmises(kappa, mu)"
    parameters = {"mu": location, "kappa": positive}
    forgives_outliers = True

    def log_density(self, x: Real, at: At) -> Real:
        general = partial(log_von_mises_density, x - at.mu, at.kappa)
        if not isinstance(x, Node):
            return general()
        # The same, spelled so that a kernel finds the sufficient statistics cos x and sin x.
        quick = at.kappa * (cos(x) * cos(at.mu) + sin(x) * sin(at.mu) - 1) + log_von_mises_density(0.0, at.kappa)
        return by_size(at.kappa, quick, general)

    def density_anywhere(self, x: Real, at: At) -> Real:
        return self.log_density(x, at)

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        return log_von_mises_tail(side * (x - at.mu), at.kappa)

    def ends(self, at: At) -> tuple[Real, Real]:
        return at.mu - np.pi, at.mu + np.pi

    def canonical(self, x: Real, at: At) -> Real:
        return at.mu + _wrapped(x - at.mu)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return at.mu + rng.vonmises(0, at.kappa, size)

    def moments(self, at: At) -> tuple[Real, Real]:
        # Gauss's rule on one side of `mu`, as far out as there is any mass.
        angles, weights = gauss_legendre(np.multiply.outer([0, 1], np.minimum(np.pi, 14 / np.sqrt(at.kappa))), 48)
        mass = weights * np.exp(-2 * at.kappa * np.sin(angles / 2) ** 2)
        return at.mu, (mass * angles**2).sum(axis=0) / mass.sum(axis=0)

    def start(self, y: Summary) -> Values:
        mu = y.known.get("mu", np.arctan2(y.mean(np.sin(y.x)), y.mean(np.cos(y.x))))
        gap = np.minimum(2 * y.mean(np.sin((y.x - mu) / 2) ** 2), 0.99)  # from 1 to the mean cosine
        length = 1 - gap
        return {"mu": mu, "kappa": length * (2 - length**2) / (gap * (1 + length))}

    def tidy(self, at: At) -> Values:
        return {"mu": _wrapped(at.mu)}


def _wrapped(angle: Real) -> Real:
    return angle - 2 * np.pi * np.ceil(angle / (2 * np.pi) - 0.5)
