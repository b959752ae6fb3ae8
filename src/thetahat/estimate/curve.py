"""Nonlinear least squares: SciPy's trust regions come near, and Gauss-Newton steps finish and check the answer."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import DataError, NoMaximum, NotConverged, NotIdentified
from thetahat.estimate.user_objective import UserProblem
from thetahat.families.user_function import call, name_of, read_only
from thetahat.kernels.ops import LOG_ROOT_2PI
from thetahat.kernels.stencil import Stencil

SINGULAR = 1e-9  # below this, numerical derivatives cannot tell the Jacobian's columns apart
SCATTERED_STARTS = 12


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
                f"The result of {name_of(self.function)} is {str(self.at_start[wrong[0]]).replace('nan', 'NaN')} in row "
                f"{wrong[0]} at the start ({self.place(self.first)}), but must be finite there. Choose another start."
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


class Point:
    """Some coordinates, with the linear approximation of the curve there."""

    def __init__(self, curve: Curve, theta: Array) -> None:
        self.curve, self.theta, self.rss = curve, theta, curve.rss(theta)
        jacobian = curve.jacobian(theta)
        self.lengths = np.maximum(np.linalg.norm(jacobian, axis=0), 1e-300)
        left, self.singular, self.right = np.linalg.svd(jacobian / self.lengths, full_matrices=False)
        self.kept = self.singular > SINGULAR
        along = np.nan_to_num(curve.residuals(theta) @ left[:, self.kept])
        self.step = (along / self.singular[self.kept]) @ self.right[self.kept] / self.lengths
        self.offset = float(np.linalg.norm(along))  # the part of the residuals that a step could still remove

    @property
    def level(self) -> bool:
        """Whether no step can remove any more of the residuals."""
        rounding = self.curve.rounding + 4e-16 * float(np.abs(self.theta) @ self.lengths)
        return self.rss < np.inf and self.offset <= 1e-6 * np.sqrt(self.rss) + 8 * rounding

    @property
    def settled(self) -> bool:
        """Whether this is an isolated minimum."""
        return self.level and bool(self.kept.all())

    def beats(self, other: Point) -> bool:
        """Whether the fit is better by more than rounding."""
        return np.sqrt(self.rss) < np.sqrt(other.rss) * (1 - 1e-8) - 8 * self.curve.rounding

    def inverse_information(self) -> Array:
        """The inverse of J'J, without forming it."""
        root = self.right / self.singular[:, None] / self.lengths
        return root.T @ root


def _descend(curve: Curve, start: Array, scaled_by_start: bool, most: int) -> Point:
    """One run of SciPy's solver, in units of the start or of the Jacobian, then Gauss-Newton steps."""
    unit = np.where(curve.linear & (start != 0), np.abs(start), 1.0)
    size = float(np.linalg.norm(curve.target)) or 1.0
    theta = start
    if curve.size and curve.rss(start) < np.inf:
        theta = start + unit * (
            scipy.optimize.least_squares(
                lambda z: np.clip(
                    np.nan_to_num(-curve.residuals(start + unit * (z - 1)) / size, nan=1e60), -1e60, 1e60
                ),
                np.ones(curve.size),
                lambda z: np.clip(curve.jacobian(start + unit * (z - 1)) * unit / size, -1e60, 1e60),
                method="trf" if scaled_by_start else "lm",
                x_scale=1.0 if scaled_by_start else "jac",
                ftol=1e-15,
                xtol=1e-14,
                gtol=1e-15,
                max_nfev=most,
            ).x
            - 1
        )
    point = Point(curve, theta)
    for _ in range(30):
        further = Point(curve, point.theta + point.step)
        if point.beats(further) or not further.offset < 0.95 * point.offset:
            break
        point = further
    return point


def _attempts(curve: Curve) -> Iterator[Point]:
    first = curve.first
    yield _descend(curve, first, False, 1500)
    rng = np.random.default_rng(0)
    for attempt in range(SCATTERED_STARTS):
        noise = rng.normal(size=curve.size) * (0.1 + attempt / 6)
        start = np.where(curve.linear & (first != 0), first * np.exp(noise), first + noise)
        yield _descend(curve, start, attempt % 2 == 0, 200)


def least_squares(curve: Curve) -> Point:
    """The minimum that the start leads to; if it leads to none, the best that starts near it do."""
    best = _descend(curve, curve.first, True, 1000)
    if not best.settled:
        for point in _attempts(curve):
            if point.beats(best) or (point.settled and not best.beats(point)):
                best = point
            if best.settled:
                break
    if best.settled:
        return best
    raise _failure(curve, best)


def _failure(curve: Curve, best: Point) -> Exception:
    where = f"{curve.place(best.theta)}, with a residual sum of squares of {best.rss:.6g}"
    if not best.level:
        return NotConverged(f"The solver gave up on the curve at {where} that was still falling. Try another start.")
    loose = np.abs(best.right[~best.kept]).max(axis=0) > 1e-3
    names = ", ".join(name for name, flag in zip(curve.names, loose, strict=True) if flag)
    if Point(curve, curve.first).kept.sum() > best.kept.sum():
        return NoMaximum(
            f"The fit keeps improving until the curve no longer depends on {names} separately ({where}). Try another "
            "start, fix one of them, or use a simpler curve."
        )
    return NotIdentified(
        f"The data cannot tell apart the values of {names}: many give the same curve. Fix one of them, or use a "
        "simpler curve."
    )
