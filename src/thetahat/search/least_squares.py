"""Descents of a curve's sum of squares by SciPy's trust regions and by variable projection. They propose starts."""

from __future__ import annotations

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.objective.terms.curve_rows import BLOCK, Curve, Tangent

DIGITS = 1e-10  # a step that is this share of each value is not worth taking
WILD = 1e60  # stands for a residual or a slope that is not a number, or whose square would not be


def sizes(values: Array) -> Array:
    """The size of each value, or 1 where it is zero."""
    return np.where(values != 0, np.abs(values), 1.0)


def inside(curve: Curve, values: Array, share: float = 1e-3) -> Array:
    """The values, with each that is on or past a bound put this share of the way from there to its start."""
    ends = np.clip(values, curve.low, curve.high)
    return np.where((values <= curve.low) | (values >= curve.high), ends + share * (curve.start - ends), values)


def is_lower(curve: Curve, rss: float, other: float) -> bool:
    """Whether one sum of squares is less than another by more than rounding."""
    return bool(np.sqrt(rss) < np.sqrt(other) * (1 - 1e-9) - 8 * curve.rounding)


def polished(curve: Curve, values: Array) -> Tangent:
    """Gauss-Newton steps, which go on where the sum of squares has no digits left to show a gain."""
    here = curve.tangent(values)
    for _ in range(60):
        step = here.step
        if (np.abs(step) <= DIGITS * np.abs(here.values)).all() and here.offset**2 < 1e-12 * here.rss:
            break
        if not ((curve.low < here.values + step) & (here.values + step < curve.high)).all():
            break
        further = curve.tangent(here.values + step, here)
        if is_lower(curve, here.rss, further.rss) or not further.offset < 0.95 * here.offset:
            break
        here = further
    return here


class Descent:
    """SciPy's solvers from one start. They see each parameter as 1 plus its move, in units of its size there."""

    def __init__(self, curve: Curve, start: Array) -> None:
        self.curve, self.start, self.unit = curve, inside(curve, start), sizes(start)
        self.height, self.ones = curve.rounding / 4e-16 or 1.0, np.ones(curve.size)

    def _values(self, z: Array) -> Array:
        values = self.start + self.unit * (z - 1)
        return np.clip(values, self.curve.low, self.curve.high) if self.curve.is_bounded else values

    def _misses(self, z: Array) -> Array:
        misses = (self.curve.heights(self._values(z)) - self.curve.target) / self.height
        return misses if misses @ misses < WILD else np.clip(np.nan_to_num(misses, nan=WILD), -WILD, WILD)

    def _slopes(self, z: Array) -> Array:
        return np.clip(self.curve.tangent(self._values(z)).slopes.T * self.unit / self.height, -WILD, WILD)

    def quick(self) -> Array:
        """With MINPACK's own differences, which serve unless the units are awkward. It stops at any bound."""
        options = {"ftol": 1e-12, "xtol": 1e-10, "maxfev": 40 * (self.curve.size + 1), "factor": 1.0}
        values = self._values(
            scipy.optimize.leastsq(self._misses, self.ones, full_output=True, diag=self.ones, **options)[0]
        )
        if self.curve.is_bounded and ((values == self.curve.low) | (values == self.curve.high)).any():
            return Descent(self.curve, values).careful(200)
        return values

    def careful(self, most: int, scaled_by_start: bool = True) -> Array:
        """With accurate slopes, and trust regions in units of the start or else of the Jacobian."""
        curve = self.curve
        if not curve.rss(self.start) < np.inf:
            return self.start
        options = {
            "jac": "3-point" if curve.is_bounded else self._slopes,  # SciPy's differences are one-sided at a bound
            "bounds": tuple(1 + (end - self.start) / self.unit for end in (curve.low, curve.high)),
            "method": "trf" if scaled_by_start or curve.is_bounded else "lm",
            "x_scale": 1.0 if scaled_by_start else "jac",
        }
        tolerances = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-15, "max_nfev": most}
        return self._values(scipy.optimize.least_squares(self._misses, self.ones, **options, **tolerances).x)


class Projection:
    """Variable projection: the `linear` parameters, in which the curve is jointly linear, at their best values."""

    def __init__(self, curve: Curve) -> None:
        self.curve, self.linear, places = curve, np.zeros(curve.size, bool), np.arange(curve.size)
        self.moves = np.minimum(sizes(curve.start), (curve.high - curve.start) / 4) * (0.6 + 0.4 * np.sin(places + 1))
        base = curve.near_start
        for j in places.tolist():
            own, together = self.moves * (places == j), self.moves * (self.linear | (places == j))
            here, near, far, alone = curve.many_heights(
                np.array([base, base + together, base + 2 * together, base + own])
            )
            self.linear[j] = np.abs(far - 2 * near + here).max() < 1e-9 * np.abs(alone - here).max()

    def columns(self, points: Array) -> tuple[Array, Array, Array]:
        """The points with the linear parameters at their starts, the heights there, and what each one's move adds."""
        points = np.where(self.linear, self.curve.start, inside(self.curve, points))
        moves = np.vstack([np.zeros(len(self.moves)), np.diag(self.moves)[self.linear]])
        heights = self.curve.many_heights((points[:, None] + moves).reshape(-1, len(self.moves)))
        heights = heights.reshape(len(points), len(moves), -1)
        return points, heights[:, 0], heights[:, 1:] - heights[:, :1]

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """The points with their linear parameters projected, and the sum of squares at each."""
        if len(points) > (most := max(4 * BLOCK // self.curve.y.size, 1)):
            parts = [self(points[first : first + most]) for first in range(0, len(points), most)]
            return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
        points, heights, columns = self.columns(points)
        residuals, gram = self.curve.target - heights, columns @ columns.transpose(0, 2, 1)
        gram = np.nan_to_num(gram, posinf=0, neginf=0)
        ridge = (1e-12 * gram + 1e-290) * np.eye(gram.shape[1])  # columns may coincide or vanish
        shares = np.linalg.solve(gram + ridge, columns @ residuals[:, :, None])[:, :, 0]
        points[:, self.linear] += shares * self.moves[self.linear]
        points = inside(self.curve, points)
        shares = (points - self.curve.start)[:, self.linear] / self.moves[self.linear]
        residuals -= (shares[:, None] @ columns)[:, 0]
        return points, np.fmin(np.einsum("ij,ij->i", residuals, residuals), np.inf)
