"""The posterior of one parameter, as a table of its density."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.data.arrays import as_floats, show
from thetahat.errors import DataError
from thetahat.families.links import Scale

FINE = 16_385  # points at which the interpolated density is added up
NEGLIGIBLE = 80.0  # a drop in the log density past which it counts as zero
FAR = np.array([10.0, 15.0])  # in logs: a tail that does not fall between these distances never converges


@dataclass(frozen=True, eq=False)
class Marginal:
    """A distribution between `low` and `high`, known at even `steps` t.

    The value at t is centre + width * sinh(t) on the link scale, so the points reach far into heavy tails.
    `log_mass` is the log of the density in t, up to a constant.
    """

    low: float
    high: float
    centre: float
    width: float
    steps: Array
    log_mass: Array

    def __repr__(self) -> str:
        return f"<posterior with mean {self.mean():.6g} and sd {self.var() ** 0.5:.6g}>"

    @cached_property
    def _scale(self) -> Scale:
        return Scale(np.array(self.low), np.array(self.high))

    def values(self, steps: Array) -> Array:
        """The parameter at some steps."""
        return self._scale.inverse(self.centre + self.width * np.sinh(steps))

    def unfinished(self, terms: Array | None = None) -> Array:
        """For the lower and the upper tail, whether the sum of `terms`, or of the mass, fails to converge."""
        logs = self.log_mass if terms is None else np.log(np.abs(terms))
        distance = self.steps
        if np.isfinite([self.low, self.high]).any():  # the line is a logarithm already
            distance, logs = self.width * np.sinh(self.steps), logs - np.log(np.cosh(self.steps))
        reach = np.outer([-1, 1], FAR * max(1.0, self.width**2 / 8) if distance is not self.steps else FAR)
        near, far = np.interp(reach, distance, logs, left=-np.inf, right=-np.inf).T
        return (far > near - 0.02) & (far > logs.max() - 25)

    @cached_property
    def _moments(self) -> tuple[float, float]:
        with np.errstate(all="ignore"):
            values, log_mass = self.values(self.steps), self.log_mass - scipy.special.logsumexp(self.log_mass)
            middle = values[log_mass.argmax()]

            def terms(about: float, power: int) -> Array:
                size = np.exp(log_mass + power * np.log(np.abs(values - about)))
                return np.where(log_mass > -np.inf, np.sign(values - about) ** power * size, 0.0)

            def diverges(about: float, power: int) -> Array:
                return np.isinf([self.low, self.high]) & self.unfinished(terms(about, power))

            if (sides := diverges(middle, 1)).any():
                return float(np.array([-np.inf, np.inf])[sides].sum()), np.inf
            mean = float(middle + terms(middle, 1).sum())
            return mean, np.inf if diverges(mean, 2).any() else float(terms(mean, 2).sum())

    def mean(self) -> float:
        """The mean: inf where it diverges, NaN where it is undefined."""
        return self._moments[0]

    def var(self) -> float:
        """The variance: inf where it diverges."""
        return self._moments[1]

    @cached_property
    def _table(self) -> tuple[Array, Array, Array]:
        """Fine steps, the density in them, and its integral."""
        height = self.log_mass - self.log_mass.max()
        first, last = np.flatnonzero(height > -NEGLIGIBLE)[[0, -1]]
        some = slice(max(first - (height[first - 1] > -np.inf), 0), last + 2)
        steps, height = self.steps[some], np.maximum(height[some], -2 * NEGLIGIBLE)
        fine = np.linspace(steps[0], steps[-1], FINE)
        # A spline overshoots next to a cliff, so it is held near the straight line.
        ceiling = np.interp(fine, steps, height) + 0.5
        density = np.exp(np.minimum(scipy.interpolate.CubicSpline(steps, height)(fine), ceiling))
        reached = scipy.integrate.cumulative_trapezoid(density, fine, initial=0)
        return fine, density / reached[-1], reached / reached[-1]

    def _steps_of(self, x: Any) -> tuple[Array, Array]:
        u, slope, _ = self._scale.forward(np.clip(as_floats(x, "x"), self.low, self.high))
        return np.arcsinh((u - self.centre) / self.width), slope / np.hypot(self.width, u - self.centre)

    def pdf(self, x: Any) -> Real:
        """The density."""
        with np.errstate(all="ignore"):
            steps, slope = self._steps_of(x)
            density = np.interp(steps, *self._table[:2], left=0, right=0)
            return np.where(density == 0, 0.0, density * slope)[()]

    def cdf(self, x: Any) -> Real:
        """The probability that the parameter is at most x."""
        with np.errstate(all="ignore"):
            return np.interp(self._steps_of(x)[0], self._table[0], self._table[2])

    def sf(self, x: Any) -> Real:
        """The probability that the parameter exceeds x."""
        return 1 - self.cdf(x)

    def quantile(self, q: Any) -> Real:
        """The value with probability q below it."""
        q = as_floats(q, "q")
        if (wrong := (q < 0) | (q > 1)).any():
            raise DataError(f"A quantile needs a probability from 0 to 1, not {show(q[wrong].flat[0])}.")
        with np.errstate(all="ignore"):
            inside = self.values(np.interp(q, self._table[2], self._table[0]))
        return np.where(q == 0, self.low, np.where(q == 1, self.high, inside))[()]
