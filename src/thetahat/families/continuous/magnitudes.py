"""The lengths of normal vectors: half-normal, Rayleigh and Rice."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from thetahat.aliases import Real
from thetahat.families.continuous import standard
from thetahat.families.continuous.standard import Standard, Transformed
from thetahat.families.continuous.symmetric import Normal
from thetahat.families.domains import nonnegative, positive, scale
from thetahat.families.hints import At, Limit, Values
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.kernels.ops import LOG_2, LOG_ROOT_2PI, log, log1mexp, log_ndtr, where
from thetahat.kernels.stable import log_i0e
from thetahat.kernels.tails import log_rice_tail


def _half_normal_lower(z: Real) -> Real:
    return where(z < 1e-3, log(z - z**3 / 6 + z**5 / 40) + LOG_2 - LOG_ROOT_2PI, log1mexp(LOG_2 + log_ndtr(-z)))


class HalfNormal(Transformed):
    """The absolute value of a normal variable with mean 0 and standard deviation `sigma`."""

    name = "half_normal"
    density = "sqrt(2 / pi) exp(-y^2 / (2 sigma^2)) / sigma"
    scipy_equivalent = "halfnorm(scale=sigma)"
    parameters = {"sigma": scale}
    variable = Standard(
        lambda z: standard.NORMAL.log_density(z) + LOG_2,
        _half_normal_lower,
        lambda z: where(z < 1e-3, log1mexp(_half_normal_lower(z)), LOG_2 + log_ndtr(-z)),
        lambda q: np.sqrt(2) * scipy.special.erfinv(q),
    )
    support, closed_form = nonnegative, True
    single_peaked = True

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        return x / at.sigma, -log(at.sigma)

    def restore(self, z: Real, at: At) -> Real:
        return at.sigma * z

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.sigma * np.sqrt(2 / np.pi), at.sigma**2 * (1 - 2 / np.pi)

    def start(self, y: Summary) -> Values:
        return {"sigma": np.sqrt(y.mean(y.x**2))}


class Rayleigh(Transformed):
    """The length of a two-dimensional normal vector with mean 0, and standard deviation `scale` on each axis."""

    name = "rayleigh"
    density = "y exp(-y^2 / (2 scale^2)) / scale^2"
    scipy_equivalent = "rayleigh(scale=scale)"
    parameters = {"scale": scale}
    variable = standard.EXPONENTIAL
    support, closed_form = positive, True
    single_peaked = True

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        return (x / at.scale) ** 2 / 2, log(x) - 2 * log(at.scale)

    def restore(self, z: Real, at: At) -> Real:
        return at.scale * np.sqrt(2 * z)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.scale * np.sqrt(np.pi / 2), at.scale**2 * (2 - np.pi / 2)

    def start(self, y: Summary) -> Values:
        return {"scale": np.sqrt(y.mean(y.x**2) / 2)}

    def edge_power(self, at: At) -> Real:
        return 2.0


class Rice(Model):
    """The length of a two-dimensional normal vector whose mean has length `nu`, with `sigma` on each axis."""

    name = "rice"
    density = "(y / sigma^2) exp(-(y^2 + nu^2) / (2 sigma^2)) I0(y nu / sigma^2)"
    scipy_equivalent = "rice(nu / sigma, scale=sigma)"
    parameters = {"nu": replace(nonnegative, role="scale"), "sigma": scale}
    support, far_limit, far_axes = positive, Normal, {"nu": (1, 0), "sigma": (1, -1)}

    def log_density(self, x: Real, at: At) -> Real:
        return log(x) - 2 * log(at.sigma) - ((x - at.nu) / at.sigma) ** 2 / 2 + log_i0e(x * at.nu / at.sigma**2)

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        return log_rice_tail(x / at.sigma, at.nu / at.sigma, side)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return np.hypot(rng.normal(at.nu, at.sigma, size), rng.normal(0, at.sigma, size))

    def moments(self, at: At) -> tuple[Real, Real]:
        k = (at.nu / at.sigma) ** 2 / 4
        mean = at.sigma * np.sqrt(np.pi / 2) * ((1 + 2 * k) * scipy.special.i0e(k) + 2 * k * scipy.special.i1e(k))
        return mean, np.where(k > 1e5, at.sigma**2 * (1 - 1 / (8 * k)), 2 * at.sigma**2 + at.nu**2 - mean**2)

    def start(self, y: Summary) -> Values:
        power, spread = y.of(y.x**2).mean_sd()
        noise = np.minimum((spread / power) ** 2, 0.9)
        signal = np.sqrt(1 - noise)
        return {"nu": np.sqrt(power * signal), "sigma": np.sqrt(power * noise / (1 + signal) / 2)}

    def more_starts(self, y: Summary) -> list[Values]:
        return [{"nu": y.median(), "sigma": 1.5 * y.spread()}]

    def limits(self) -> Sequence[Limit]:
        return [Limit(Rayleigh(), {"nu": 0.0}, {"sigma": "scale"})]

    def edge_power(self, at: At) -> Real:
        # A strong signal keeps the data far from the edge.
        return np.where(at.nu < 3 * at.sigma, 2.0, np.inf)
