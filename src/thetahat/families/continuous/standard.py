"""Standard variables, and the base of the families that are a rising function of one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from thetahat.aliases import Real
from thetahat.families.hints import At, Values
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.kernels import ops
from thetahat.kernels.ops import LOG_ROOT_2PI, arctan, exp, log, log1mexp, log1p, log_cexpexp, log_ndtr, softplus, where
from thetahat.kernels.stable import log_gamma_density
from thetahat.kernels.tails import log_gamma_tail, log_student_density, log_student_tail

Formula = Callable[[Real], Real]


@dataclass(frozen=True)
class Standard:
    """A variable with no location or scale."""

    log_density: Formula
    log_lower: Formula
    log_upper: Formula
    inverse: Formula
    left_rate: Real = np.inf  # the a for which the density behaves as exp(a z) far to the left


def symmetric(log_density: Formula, log_lower: Formula, inverse: Formula, left_rate: float = np.inf) -> Standard:
    """A variable that is symmetric about zero."""
    return Standard(log_density, log_lower, lambda z: log_lower(-z), inverse, left_rate)


def _cauchy_lower(z: Real) -> Real:
    return where(
        z < -1, log(arctan(-1 / z) / np.pi), log1p(where(z > 1, -arctan(1 / z), arctan(z) - np.pi / 2) / np.pi)
    )


NORMAL = symmetric(lambda z: -0.5 * z * z - LOG_ROOT_2PI, log_ndtr, lambda q: scipy.special.ndtri(q))
LOGISTIC = symmetric(lambda z: z - 2 * softplus(z), lambda z: -softplus(-z), ops.logit, left_rate=1.0)
CAUCHY = symmetric(
    lambda z: -log1p(z * z) - np.log(np.pi),
    _cauchy_lower,
    lambda q: np.sin(np.pi * (q - 0.5)) / np.sin(np.pi * np.minimum(q, 1 - q)),
)
LARGEST_EXTREME = Standard(
    lambda z: -z - exp(-z), lambda z: -exp(-z), lambda z: log_cexpexp(-z), lambda q: -np.log(-np.log(q))
)
SMALLEST_EXTREME = Standard(
    lambda z: z - exp(z), log_cexpexp, lambda z: -exp(z), lambda q: np.log(-np.log1p(-q)), left_rate=1.0
)
EXPONENTIAL = Standard(lambda z: -z, lambda z: log1mexp(-z), lambda z: -z, lambda q: -np.log1p(-q))


def student(df: Real) -> Standard:
    """Student's t."""
    return symmetric(
        lambda z: log_student_density(z, df), lambda z: log_student_tail(z, df), lambda q: scipy.special.stdtrit(df, q)
    )


def log_gamma(shape: Real, sign: float = 1.0) -> Standard:
    """sign * log(G / shape), where G is a standard gamma variable."""

    def inverse(q: Real) -> Real:
        g = (scipy.special.gammaincinv if sign > 0 else scipy.special.gammainccinv)(shape, q)
        underflowed = ((np.log(q) if sign > 0 else np.log1p(-q)) + scipy.special.gammaln(shape + 1)) / shape
        return sign * np.where(g > 1e-290, np.log(g / shape), underflowed - np.log(shape))

    return Standard(
        lambda z: log_gamma_density(shape, sign * z),
        lambda z: log_gamma_tail(shape, sign * z, -sign),
        lambda z: log_gamma_tail(shape, sign * z, sign),
        inverse,
        left_rate=shape if sign > 0 else np.inf,
    )


class Transformed(Model):
    """A family whose value is a rising function of a standard variable."""

    variable: Standard

    def standard(self, at: At) -> Standard:
        """The standard variable. A family gives this in place of `variable` where that has a shape of its own."""
        return self.variable

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        """The standard value z for x, and log(dz / dx)."""
        raise NotImplementedError

    def restore(self, z: Real, at: At) -> Real:
        """The x for a standard value."""
        raise NotImplementedError

    def log_density(self, x: Real, at: At) -> Real:
        z, log_slope = self.reduce(x, at)
        return self.standard(at).log_density(z) + log_slope

    def log_lower(self, x: Real, at: At) -> Real:
        return self.standard(at).log_lower(self.reduce(x, at)[0])

    def log_upper(self, x: Real, at: At) -> Real:
        return self.standard(at).log_upper(self.reduce(x, at)[0])

    def inverse(self, q: Real, at: At) -> Real:
        return self.restore(self.standard(at).inverse(q), at)


class LocationScale(Transformed):
    """location + scale * z, where those are the first two parameters."""

    def _frame(self, at: At) -> list[Real]:
        return [getattr(at, name) for name in list(self.parameters)[:2]]

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        location, scale = self._frame(at)
        return (x - location) / scale, -log(scale)

    def restore(self, z: Real, at: At) -> Real:
        location, scale = self._frame(at)
        return location + scale * z


class PowerScale(Transformed):
    """scale * exp(z / power): a location-scale family in log x."""

    def power(self, at: At) -> Real:
        """The reciprocal of the scale of log x."""
        return at.shape

    def log_scale(self, at: At) -> Real:
        """The location of log x."""
        return log(at.scale)

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        return self.power(at) * (log(x) - self.log_scale(at)), log(self.power(at)) - log(x)

    def restore(self, z: Real, at: At) -> Real:
        return np.exp(self.log_scale(at) + z / self.power(at))

    def edge_power(self, at: At) -> Real:
        return self.power(at) * self.standard(at).left_rate


class LogLocationScale(PowerScale):
    """A family of `shape` and `scale` whose logs follow its `far_limit`, and which takes its start from that."""

    far_limit: type[LocationScale]

    def start(self, y: Summary) -> Values:
        logs = y.logs()
        logs.known = {"scale": 1 / y.known["shape"]} if "shape" in y.known else {}
        guess = self.far_limit().start(logs)
        return {"shape": 1 / guess["scale"], "scale": np.exp(guess["loc"])}
