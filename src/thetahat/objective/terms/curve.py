"""A curve that the user wrote, with its data."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.families.custom.function import call, name_of, read_only
from thetahat.kernels.ops import LOG_ROOT_2PI
from thetahat.numerics.differences import Stencil
from thetahat.objective.plan import plan_from
from thetahat.objective.problem import Problem
from thetahat.objective.terms.function import UserFunction

MOST_MAGNITUDE = 1e140  # squared residuals must be numbers
# The most that a step may change a curve, as a share of its height; and bend it, as a share of that change.
MOVE, BEND = 1e-2, 1e-3
UNSEEN = 1e-14  # a bend that the rounding of the height explains


class CurveStencil(Stencil):
    """Steps over which the curve moves visibly and is still nearly straight."""

    @cached_property
    def _height(self) -> float:
        return float(np.abs(self.value).max()) + 1e-300

    def excess(self, below: Array, above: Array) -> Array:
        moved, bent = np.abs(above - below).max(), np.abs(above + below).max()
        crooked = np.fmin(bent / moved / BEND, np.sqrt(bent / self._height / UNSEEN))
        return np.maximum(moved / self._height / MOVE, crooked)


class Curve(UserFunction):
    """The normal log-likelihood of a curve. Without error bars, the variance is the mean squared residual."""

    def __init__(self, x: Array, y: Array, sigma: Array | None, *args: Any) -> None:
        super().__init__(*args)
        self.x, self.y, self.sigma = x, y, sigma
        self.rows, self.nobs = np.array([y.size]), np.array([float(y.size)])
        self.scale = np.ones(y.size) if sigma is None else sigma.ravel()
        self.target = y.ravel() / self.scale
        if (size := np.abs(self.target).max()) and not 1 / MOST_MAGNITUDE < size < MOST_MAGNITUDE:
            raise DataError(
                f"The largest value of {'y' if sigma is None else 'y / sigma'} is {size:.3g} in size; a curve takes "
                f"sizes from {1 / MOST_MAGNITUDE:g} to {MOST_MAGNITUDE:g}. Change the units."
            )
        self.rounding = 4e-16 * float(np.linalg.norm(self.target))
        self.at_start = self.heights(*self.first)
        if len(wrong := np.flatnonzero(~np.isfinite(self.at_start))):
            raise DataError(
                f"The result of {name_of(self.function)} is {str(self.at_start[wrong[0]]).replace('nan', 'NaN')} in "
                f"row {wrong[0]} at the start ({self.place(self.first)}), but must be finite. Try another start."
            )

    def heights(self, *theta: float) -> Array:
        """The curve at each row, in units of its error bar."""
        values = call(self.function, read_only(self.x), **self.named(theta))
        if values.shape != self.y.shape and values.ndim:
            raise DataError(
                f"The result of {name_of(self.function)} has shape {values.shape} and y has shape {self.y.shape}; "
                "they must be the same."
            )
        return values.ravel() / self.scale  # a copy, in case the function reuses its array

    def residuals(self, theta: Array) -> Array:
        """The data less the curve, in units of the error bars."""
        return self.target - self.heights(*theta)

    def rss(self, theta: Array) -> float:
        """The residual sum of squares; inf where the curve is not finite."""
        residuals = self.residuals(theta)
        return float(np.fmin(residuals @ residuals, np.inf))

    def around(self, theta: Array, like: Stencil | None = None) -> Stencil:
        """The curve near some coordinates. The steps of a stencil close by save a search."""
        steps = self.first_steps(theta) if like is None else [like.axis(i)[0] for i in range(self.size)]
        return CurveStencil(self.heights, list(theta), list(self.ceilings), steps)

    def jacobian(self, stencil: Stencil) -> Array:
        """The derivative of each row's height in each coordinate."""
        slopes = np.array([stencil.slope(i) for i in range(self.size)]).reshape(self.size, self.y.size).T
        return slopes if np.isfinite(slopes).all() else np.nan_to_num(slopes, posinf=0, neginf=0)

    def _variance(self, residuals: Array) -> float:
        return 1.0 if self.sigma is not None else max(float(residuals @ residuals) / len(residuals), 1e-300)

    def _linearised(self, theta: Array) -> tuple[Array, Array]:
        stencil = self.around(theta)
        return self.target - stencil.value, self.jacobian(stencil)

    def sums(self, residuals: Array, jacobian: Array) -> Array:
        """A row of `evaluate`. The Hessian is Gauss and Newton's, as in the classical covariance."""
        variance = self._variance(residuals)
        value = -len(residuals) * (LOG_ROOT_2PI + np.log(variance) / 2) - residuals @ residuals / variance / 2
        value -= 0.0 if self.sigma is None else np.log(self.scale).sum()
        return np.concatenate([[value], residuals @ jacobian / variance, -(jacobian.T @ jacobian).ravel() / variance])

    def evaluate(self, theta: Array, which: Array) -> Array:
        return np.array([self.sums(*self._linearised(point)) for point in theta])

    @property
    def problem(self) -> Problem:
        """The problem of maximising this likelihood."""
        return Problem(self.parameters, self, plan_from(self.first[None])._replace(frame=self._frame))

    def _frame(self, theta: Array, which: Array) -> Array:
        unit = [np.sqrt(self._variance(r) / (slopes**2).mean(axis=0)) for r, slopes in map(self._linearised, theta)]
        return np.concatenate([np.where(np.isfinite(unit), unit, 1.0), theta - np.inf, theta + np.inf], axis=1)

    def unit_scores(self, theta: Array) -> tuple[Array, Array]:
        residuals, jacobian = self._linearised(theta)
        return jacobian * (residuals / self._variance(residuals))[:, None], np.ones(self.y.size)

    def verify(self) -> None:
        if not np.array_equal(self.heights(*self.first), self.at_start):
            raise DataError(f"{self.family} reads a value that has changed since the fit. Restore it, or fit again.")
