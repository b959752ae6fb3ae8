"""A curve that the user wrote, with its data: heights and slopes in units of the errors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.families.custom.function import call, name_of, read_only
from thetahat.families.domains import Domain
from thetahat.kernels.capture import Trace, capture
from thetahat.numerics.differences import Axis, Stencil
from thetahat.objective.terms.function import UserFunction

MOST_MAGNITUDE = 1e140  # squared residuals must be numbers
# The most that a step may change a curve, as a share of its height; and bend it, as a share of that change.
MOVE, BEND = 1e-2, 1e-3
UNSEEN = 1e-14  # a bend that the rounding of the height explains
SINGULAR = 1e-9  # below this, numerical derivatives cannot tell the Jacobian's columns apart
BLOCK = 2**16  # heights that are computed in one call


class Errors:
    """What is known of the errors: nothing, a bar for each value, or the Cholesky `factor` of their covariance."""

    def __init__(self, bars: Array | None = None, factor: Array | None = None) -> None:
        self.bars, self.factor, self.known = bars, factor, bars is not None

    def whitened(self, values: Array) -> Array:
        """Values, along the last axis, in units in which the errors are independent and of one size."""
        if self.factor is not None:
            return scipy.linalg.solve_triangular(self.factor, values.T, lower=True, check_finite=False).T
        return values if self.bars is None else values / self.bars.ravel()

    def coloured(self, values: Array) -> Array:
        """The inverse of `whitened`, for one vector."""
        if self.factor is not None:
            return self.factor @ values
        return values if self.bars is None else values * self.bars.ravel()

    @cached_property
    def log_scale(self) -> float:
        """Half the log determinant of the covariance."""
        scales = self.bars if self.factor is None else self.factor.diagonal()
        return 0.0 if scales is None else float(np.log(scales).sum())


class CurveStencil(Stencil):
    """Steps over which the curve moves visibly and is still nearly straight."""

    most_cuts, least_ulps = 8, 16

    @cached_property
    def _height(self) -> float:
        return float(np.abs(self.value).max()) + 1e-300

    def excess(self, below: Array, above: Array) -> Array:
        moved, bent = np.abs(above - below).max(), np.abs(above + below).max()
        crooked = np.fmin(bent / moved / BEND, np.sqrt(bent / self._height / UNSEEN))
        return np.maximum(moved / self._height / MOVE, crooked)

    def is_rough(self, axis: Axis) -> bool:
        """Whether the outer steps reach a corner."""
        _, far_below, below, above, far_above = axis
        fourth = np.abs(far_above + far_below - 4 * (above + below)).max()
        return fourth > BEND**2 * np.abs(above - below).max() + 10 * UNSEEN * self._height


def _products(rows: Array) -> Array:
    """`rows @ rows.T`, for which BLAS is slow where the rows are few and long."""
    if not 0 < len(rows) < 6 or rows.shape[1] < BLOCK // 16:
        return rows @ rows.T
    products = np.empty((len(rows), len(rows)))
    for i, j in combinations_with_replacement(range(len(rows)), 2):
        products[i, j] = products[j, i] = rows[i] @ rows[j]
    return products


class Tangent:
    """The linear approximation of a curve at some `values`. `slopes` has a row for each parameter."""

    def __init__(self, curve: Curve, values: Array, heights: Array, slopes: Array, steps: Array | None) -> None:
        self.values, self.slopes, self.steps, self.residuals = values, slopes, steps, curve.target - heights
        self.rss = float(np.fmin(self.residuals @ self.residuals, np.inf))
        self.gram, self.pull = _products(slopes), slopes @ self.residuals
        self.lengths = np.maximum(np.sqrt(self.gram.diagonal()), 1e-300)
        self.rounding = curve.rounding + 4e-16 * float(np.abs(values) @ self.lengths)  # of the heights, as a length

    @cached_property
    def _axes(self) -> tuple[Array, Array, Array]:
        """The scaled Jacobian's singular values and right vectors, and the residuals along its left vectors."""
        if not np.isfinite(self.gram.sum() + self.rss) or not len(self.values):
            return np.empty(0), np.empty((0, len(self.values))), np.empty(0)
        squares, right = np.linalg.eigh(self.gram / self.lengths / self.lengths[:, None])
        if squares[0] > 1e-5:  # the normal equations have digits to spare
            return np.sqrt(squares), right.T, (self.pull / self.lengths) @ right / np.sqrt(squares)
        left, singular, right = np.linalg.svd(self.slopes.T / self.lengths, full_matrices=False)
        kept = singular > SINGULAR
        return singular[kept], right[kept], (self.residuals @ left)[kept]

    @property
    def idle(self) -> Array:
        """Which parameters have no slope in any row, as the place of a jump has none."""
        return self.gram.diagonal() == 0

    @property
    def rank(self) -> int:
        """How many combinations of the parameters move the curve."""
        return len(self._axes[0])

    @property
    def least_singular_value(self) -> float:
        """Near 1 where the parameters act independently, and near 0 where they can stand in for each other."""
        return float(self._axes[0].min(initial=1.0))

    @cached_property
    def offset(self) -> float:
        """The length of the part of the residuals that a step could still remove."""
        return float(np.linalg.norm(self._axes[2]))

    @property
    def is_level(self) -> bool:
        """Whether no step can remove any more of the residuals."""
        return bool(self.rss < np.inf and self.offset <= 1e-6 * np.sqrt(self.rss) + 8 * self.rounding)

    @property
    def step(self) -> Array:
        """Gauss and Newton's step."""
        singular, right, along = self._axes
        return (along / singular) @ right / self.lengths

    @cached_property
    def inverse(self) -> Array:
        """The inverse of J'J, in the directions that move the curve."""
        root = self._axes[1] / self._axes[0][:, None] / self.lengths
        return root.T @ root


class Curve(UserFunction):
    """Methods take the `values` of the parameters themselves, and never call the function outside their ranges."""

    def __init__(
        self,
        function: Callable[..., Any],
        start: Mapping[str, float],
        ranges: Mapping[str, Domain],
        fixed: Mapping[str, Any],
        x: Array,
        y: Array,
        errors: Errors,
        may_trace: bool = True,
    ) -> None:
        super().__init__(function, start, ranges, fixed, may_trace)
        self.family, self.x, self.y, self.errors = name_of(function, "curve"), read_only(x), y, errors
        self.target = errors.whitened(y.ravel())
        if (size := np.abs(self.target).max()) and not 1 / MOST_MAGNITUDE < size < MOST_MAGNITUDE:
            raise DataError(
                f"The largest value of {'y / sigma' if errors.known else 'y'} is {size:.3g} in size; a curve takes "
                f"sizes from {1 / MOST_MAGNITUDE:g} to {MOST_MAGNITUDE:g}. Change the units."
            )
        self.rounding = 4e-16 * float(np.linalg.norm(self.target))
        self.at_start = self.fitted(self.start)
        if len(wrong := np.flatnonzero(~np.isfinite(self.at_start))):
            raise DataError(
                f"The result of {name_of(self.function)} is {str(self.at_start[wrong[0]]).replace('nan', 'NaN')} in "
                f"row {wrong[0]} at the start ({self.place(self.start)}), but must be finite. Try another start."
            )

    def changed(self, start: Array, held: Mapping[str, float] | None = None, **data: Any) -> Curve:
        """The same curve from another start, with more parameters `held`, or with another `x`, `y` or `errors`."""
        held = held or {}
        free = {name: value for name, value in zip(self.names, start.tolist(), strict=True) if name not in held}
        same: dict[str, Any] = {"x": self.x, "y": self.y, "errors": self.errors, "may_trace": self.may_trace}
        return Curve(self.function, free, self.ranges, {**self.fixed, **held}, **same | data)

    def subsample(self, count: int) -> Curve:
        """The curve on about so many rows; or this one, if it has few more or its rows depend on each other."""
        if self.y.size < 4 * count or self.y.ndim > 1 or self.errors.factor is not None:
            return self
        stride = self.y.size // count
        rows = np.arange(count) * stride + np.random.default_rng(0).integers(stride, size=count)
        errors = Errors(None if self.errors.bars is None else self.errors.bars[rows])
        for axis in [axis for axis, length in enumerate(self.x.shape) if length == self.y.size]:
            try:
                some = self.changed(self.start, x=self.x.take(rows, axis), y=self.y[rows], errors=errors)
            except DataError:
                continue
            if np.allclose(some.at_start, self.at_start[rows], rtol=1e-12, atol=0):
                return some
        return self

    def fitted(self, values: Array) -> Array:
        """The curve at each row, in the units of y."""
        heights = call(self.function, self.x, **self.named(values))
        if heights.shape != self.y.shape and heights.ndim:
            raise DataError(
                f"The result of {name_of(self.function)} has shape {heights.shape} and y has shape {self.y.shape}; "
                "they must be the same."
            )
        return heights.flatten() if heights.ndim else np.full(self.y.size, heights)  # the function may reuse its array

    def heights(self, values: Array) -> Array:
        """The curve at each row, in units of the errors; NaN outside the parameters' ranges."""
        if self.is_bounded and not ((self.low <= values) & (values <= self.high)).all():
            return np.full(self.y.size, np.nan)
        return self.errors.whitened(self.fitted(values))

    def many_heights(self, points: Array) -> Array:
        """The heights for each row of `points`, brought within the parameters' ranges."""
        points = np.clip(points, self.low, self.high)
        if self.trace is None or self.y.size > BLOCK // 8:
            return np.array([self.heights(point) for point in points]).reshape(len(points), self.y.size)
        heights, count = np.empty((len(points), self.y.size)), BLOCK // self.y.size
        for first in range(0, len(points), count):
            some = points[first : first + count].T[:, :, None]
            heights[first : first + count] = self.trace.kernels.values.numpy(*some, 1.0, *self.trace.columns)[0]
        return self.errors.whitened(heights)

    def rss(self, values: Array) -> float:
        """The residual sum of squares; inf where the curve is not finite."""
        residuals = self.target - self.heights(values)
        return float(np.fmin(residuals @ residuals, np.inf))

    @cached_property
    def trace(self) -> Trace | None:
        """The curve's graph, if it gives the function's own values."""
        trace = capture(lambda *p: self.function(self.x, **self.named(p)), self.size) if self.may_trace else None
        if trace is None or trace.kernels.is_summed or len(trace.columns[0]) != self.y.size:
            return None
        return (
            trace if self.agrees(trace.rows(self.near_start, slopes=False)[0], self.fitted(self.near_start)) else None
        )

    def tangent(self, values: Array, near: Tangent | None = None) -> Tangent:
        """The curve's linear approximation. The numerical steps of one close by save a search."""
        if near and (near.values == values).all():
            return near
        return self._exact(values) or self._differenced(values, near)

    def _exact(self, values: Array) -> Tangent | None:
        if self.trace is None:
            return None
        rows = self.errors.whitened(self.trace.rows(values))
        tangent = Tangent(self, values, rows[0], rows[1:], None)
        # A rule can fail where the function does not, as that of x ** b does at x = 0.
        return tangent if np.isfinite(tangent.pull.sum()) else None

    def _differenced(self, values: Array, near: Tangent | None) -> Tangent:
        steps = near.steps if near and near.steps is not None else 1e-3 * np.where(values, np.abs(values), 1.0)
        room = np.minimum(values - self.low, self.high - values) / 32
        stencil = CurveStencil(lambda *point: self.heights(np.array(point)), list(values), list(room), list(steps))
        slopes = np.array([stencil.slope(i) for i in range(self.size)]).reshape(self.size, self.y.size)
        slopes = slopes if np.isfinite(slopes).all() else np.nan_to_num(slopes, posinf=0, neginf=0)
        return Tangent(self, values, stencil.value, slopes, np.array([stencil.axis(i)[0] for i in range(self.size)]))

    def variance(self, rss: float) -> float:
        """The most likely variance of the whitened errors. Residuals that are only rounding count as all alike."""
        return 1.0 if self.errors.known else max(rss, (16 * self.rounding) ** 2, 1e-290) / self.y.size

    def verify(self) -> None:
        """Raise if the function no longer gives what it did."""
        if not np.array_equal(self.fitted(self.start), self.at_start):
            raise DataError(f"{self.family} reads a value that has changed since the fit. Restore it, or fit again.")
