"""A curve that the user wrote, with its data."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.estimate.user_objective import UserProblem
from thetahat.families.user_function import call, name_of, read_only
from thetahat.kernels.ops import LOG_ROOT_2PI
from thetahat.kernels.stencil import Stencil


class CurveStencil(Stencil):
    """Steps over which the curve moves visibly and is still nearly straight."""

    @cached_property
    def _height(self) -> float:
        return float(np.abs(self.value).max()) + 1e-300

    def excess(self, below: Array, above: Array) -> Array:
        moved, bent = np.abs(above - below).max(), np.abs(above + below).max()
        crooked = np.fmin(bent / moved / 1e-3, np.sqrt(bent / self._height / 1e-11))
        return np.full(self.value.shape, np.maximum(moved / self._height / 1e-2, crooked))


class Curve(UserProblem):
    """The normal log-likelihood of a curve. Without error bars, the variance is the mean squared residual."""

    def __init__(self, x: Any, y: Array, sigma: Array | None, *args: Any) -> None:
        super().__init__(*args)
        self.x, self.y, self.sigma = x, y, sigma
        self.rows, self.nobs = np.array([y.size]), np.array([float(y.size)])
        self.scale = np.ones(y.size) if sigma is None else sigma.ravel()
        self.target = y.ravel() / self.scale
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
        return values.ravel() / self.scale

    def residuals(self, theta: Array) -> Array:
        """The data less the curve, in units of the error bars."""
        return self.target - self.heights(*theta)

    def rss(self, theta: Array) -> float:
        """The residual sum of squares; inf where the curve is not finite."""
        return float(np.nan_to_num(np.sum(self.residuals(theta) ** 2), nan=np.inf, posinf=np.inf))

    def _around(self, theta: Array) -> Stencil:
        guesses = np.where(self.linear & (theta != 0), 1e-3 * np.abs(theta), 1e-3)
        return CurveStencil(self.heights, list(theta), list(self.ceilings), list(guesses))

    def jacobian(self, theta: Array) -> Array:
        """The derivative of each row's height in each coordinate."""
        stencil = self._around(theta)
        slopes = np.array([stencil.slope(i) for i in range(self.size)]).reshape(self.size, self.y.size)
        return np.nan_to_num(slopes.T, posinf=0, neginf=0)

    def _variance(self, residuals: Array) -> float:
        return 1.0 if self.sigma is not None else max(float(np.mean(residuals**2)), 1e-300)

    def evaluate(self, theta: Array, which: Array) -> Array:
        """The Hessian is Gauss and Newton's, as in the classical covariance."""
        rows = []
        for point in theta:
            residuals, jacobian = self.residuals(point), self.jacobian(point)
            variance = self._variance(residuals)
            each = LOG_ROOT_2PI + np.log(variance) / 2 + residuals**2 / variance / 2 + np.log(self.scale)
            rows.append(
                np.r_[-each.sum(), residuals @ jacobian / variance, (-jacobian.T @ jacobian / variance).ravel()]
            )
        return np.array(rows)

    def frame(self, theta: Array, which: Array) -> Array:
        unit = [np.sqrt(self._variance(self.residuals(t)) / (self.jacobian(t) ** 2).mean(axis=0)) for t in theta]
        return np.concatenate([np.where(np.isfinite(unit), unit, 1.0), theta - np.inf, theta + np.inf], axis=1)

    def row_scores(self, theta: Array) -> tuple[Array, Array]:
        residuals = self.residuals(theta)
        return self.jacobian(theta) * (residuals / self._variance(residuals))[:, None], np.ones(self.y.size)

    def verify(self) -> None:
        if not np.array_equal(self.heights(*self.first), self.at_start):
            raise DataError(f"{self.family} reads a value that has changed since the fit. Restore it, or fit again.")
