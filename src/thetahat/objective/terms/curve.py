"""The normal log-likelihood of a curve. Without error bars, the variance is the mean squared residual."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.kernels.ops import LOG_ROOT_2PI
from thetahat.objective.parameters import LinkedParameters
from thetahat.objective.terms.curve_rows import Curve, Tangent
from thetahat.objective.terms.term import Likelihood

CORNER_WIDTH = 1e-6  # over which a corner is rounded, in standard errors
JUMP = 1e-3  # in a row's slopes over that width, as a share of the steepest, from which the row has a corner


class ShearedParameters(LinkedParameters):
    """Linked values that are `centre + shear @ theta`, so that coordinates can be uncorrelated where values are not."""

    def __init__(self, curve: Curve, centre: Array, shear: Array) -> None:
        super().__init__({name: curve.ranges[name] for name in curve.names})
        self.centre, self.shear = centre, shear

    def linked(self, theta: Array) -> Array:
        """The values on their links' scales."""
        return self.centre + theta @ self.shear.T

    def locate(self, values: Array) -> Array:
        """The coordinates of each row of values."""
        return np.linalg.solve(self.shear, (self.scale.forward(values)[0] - self.centre).T).T

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        values, jacobian = super().report(self.linked(theta), which)
        return values, jacobian @ self.shear


class CurveLikelihood(Likelihood):
    """The Hessian is Gauss and Newton's, as in the classical covariance, plus the curvature of any corner.

    With `full_hessian` it includes the curvature of the curve itself, for a minimum that their steps do not settle on.
    """

    def __init__(self, curve: Curve, parameters: ShearedParameters, near: Tangent, full_hessian: bool) -> None:
        self.full_hessian = full_hessian
        self.curve, self.parameters, self.family = curve, parameters, curve.family
        self.rows, self.nobs = np.array([curve.y.size]), np.array([float(curve.y.size)])
        self._near = near

    def tangent(self, theta: Array) -> tuple[Tangent, Array]:
        """The curve's linear approximation, and the derivative of its parameters in the coordinates."""
        linked, scale = self.parameters.linked(theta), self.parameters.scale
        self._near = self.curve.tangent(scale.inverse(linked), self._near)
        if not self.curve.is_bounded:
            return self._near, self.parameters.shear
        return self._near, np.exp(scale.log_slope(linked))[:, None] * self.parameters.shear

    def loglik(self, rss: float) -> float:
        """The log-likelihood for a residual sum of squares."""
        curve, count, variance = self.curve, self.curve.y.size, self.curve.variance(rss)
        misfit = rss if curve.errors.known else count
        return -count * (LOG_ROOT_2PI + np.log(variance) / 2) - misfit / 2 - curve.errors.log_scale

    @property
    def is_costly(self) -> bool:
        return not self.curve.trace

    def evaluate(self, theta: Array, which: Array) -> Array:
        return np.array([self._sums(point) for point in theta])

    def _sums(self, theta: Array) -> Array:
        tangent, change = self.tangent(theta)
        tangent, corners = self.rounded(tangent)
        if tangent.least_singular_value > 1e-3:
            gradient, information = tangent.pull @ change, change.T @ tangent.gram @ change
        else:  # the products must be taken after the shear, or they lose what it is there to keep
            slopes = change.T @ tangent.slopes
            gradient, information = slopes @ tangent.residuals, slopes @ slopes.T
        if corners is not None:
            information += change.T @ corners @ change
        elif tangent.offset < 8 * tangent.rounding:  # no step could show a gain
            gradient = 0 * gradient
        elif self.full_hessian:
            information -= change.T @ self._curvature(tangent, change)
        if self.curve.is_bounded:  # on the way to a bound, the link's own curvature is all that is left
            _, slope, bend = self.parameters.scale.forward(tangent.values)
            information += np.diag(np.fmax(tangent.pull * bend / slope**3, 0))
        variance = self.curve.variance(tangent.rss)
        return np.concatenate([[self.loglik(tangent.rss)], gradient / variance, -information.ravel() / variance])

    def _curvature(self, tangent: Tangent, change: Array) -> Array:
        """The residuals times the curve's second derivatives: in each parameter, and along each column of `change`."""
        curve, columns = self.curve, []
        for axis in change.T:
            step = 1e-5 / np.abs(axis / (np.abs(tangent.values) + np.abs(curve.near_start))).max()
            ahead, behind = (curve.tangent(tangent.values + way * step * axis, tangent).slopes for way in (1, -1))
            smooth = np.abs(axis @ (ahead - behind)) <= JUMP * (np.abs(axis) @ np.abs(ahead)).max()
            columns.append((ahead - behind) @ (smooth * tangent.residuals) / (2 * step))
        return np.nan_to_num(np.column_stack(columns))

    def rounded(self, tangent: Tangent) -> tuple[Tangent, Array | None]:
        """The tangent with any corner close by rounded off, and what that adds to J'J.

        A row with a corner is the greater, or the lesser, of its tangents on either side. Where those nearly meet, a
        parabola joins them, on which Newton's method can come to rest. This needs only the curve's values.
        """
        curve = self.curve
        if tangent.steps is None and curve.trace and not curve.trace.kernels.has_corners:
            return tangent, None
        height = max(CORNER_WIDTH * np.sqrt(curve.variance(tangent.rss)), 1e6 * tangent.rounding)
        move = height / tangent.lengths / np.sqrt(np.arange(curve.size) + 0.7)  # in no simple ratio
        room = np.minimum(tangent.values - curve.low, curve.high - tangent.values)
        size = np.abs(tangent.values) + np.abs(curve.start)
        move = np.where((move < np.minimum(room / 2, np.where(size, 1e-3 * size, 1e-3))), move, 0)
        # Numerical steps shrink until they clear any corner.
        if not np.isfinite(tangent.rss) or (tangent.steps is not None and (tangent.steps > 4 * move).all()):
            return tangent, None
        ahead, behind = (curve.tangent(tangent.values + way * move, tangent) for way in (1, -1))
        jumps = ahead.slopes - behind.slopes
        rise = move @ jumps
        rows = np.flatnonzero(np.abs(rise) > JUMP * (move @ np.abs(ahead.slopes)).max())
        if not len(rows):
            return tangent, None
        jumps, width, way = jumps[:, rows], np.abs(rise[rows]) / 2, np.sign(rise[rows])
        front = -ahead.residuals[rows] - move @ ahead.slopes[:, rows]
        back = -behind.residuals[rows] + move @ behind.slopes[:, rows]
        gap = front - back
        side = np.clip(gap / width, -1, 1)
        misses, slopes = -tangent.residuals, (ahead.slopes + behind.slopes) / 2
        misses[rows] += way * width * (1 - np.abs(side)) ** 2 / 4
        slopes[:, rows] += way * side * jumps / 2
        bends = np.maximum(way * misses[rows], 0) * (np.abs(side) < 1) / (2 * width)
        return Tangent(curve, tangent.values, curve.target + misses, slopes, None), (jumps * bends) @ jumps.T

    def unit_scores(self, theta: Array) -> tuple[Array, Array]:
        tangent, change = self.tangent(theta)
        scores = (tangent.slopes * tangent.residuals).T @ change / self.curve.variance(tangent.rss)
        return scores, np.ones(self.curve.y.size)

    def calibrated(self, drop: Any, degrees: Any) -> Any:
        """With an estimated variance, the drop of the F test, which is exact for a curve that is linear."""
        count, spare = self.curve.y.size, self.curve.y.size - self.curve.size
        if self.curve.errors.known:
            return drop
        tail = scipy.special.gammaincc(degrees / 2, drop)
        return -count / 2 * np.log(scipy.special.betaincinv(spare / 2, degrees / 2, tail))

    def verify(self) -> None:
        self.curve.verify()
