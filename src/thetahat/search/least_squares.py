"""Nonlinear least squares: SciPy's trust regions come near, and Gauss-Newton steps finish and check the answer."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import Error, NoMaximum, NotConverged, NotIdentified
from thetahat.numerics.differences import Stencil
from thetahat.objective.terms.curve import Curve

SINGULAR = 1e-9  # below this, numerical derivatives cannot tell the Jacobian's columns apart
DIGITS = 1e-10  # a step that is this share of each coordinate is not worth taking
WILD = 1e60  # stands for a residual or a slope that is not a number, or whose square would not be
NEAR_STARTS, FAR_STARTS, FAR_CANDIDATES = 6, 4, 300


class Point:
    """Some coordinates, with the linear approximation of the curve there."""

    def __init__(self, curve: Curve, theta: Array, near: Point | None = None) -> None:
        self.curve, self.theta = curve, theta
        self.stencil: Stencil = curve.around(theta, near.stencil if near else None)
        self.residuals, self.jacobian = curve.target - self.stencil.value, curve.jacobian(self.stencil)
        self.rss = float(np.fmin(self.residuals @ self.residuals, np.inf))
        self.lengths = np.maximum(np.sqrt(np.einsum("ij,ij->j", self.jacobian, self.jacobian)), 1e-300)
        left, self.singular, self.right = np.linalg.svd(self.jacobian / self.lengths, full_matrices=False)
        self.kept = self.singular > SINGULAR
        along = (self.residuals @ left)[self.kept] if self.rss < np.inf else np.zeros(self.kept.sum())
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


def _units(curve: Curve, theta: Array) -> Array:
    """The size of each coordinate, where it has units."""
    return np.where(curve.linear & (theta != 0), np.abs(theta), 1.0)


def _finished(curve: Curve, theta: Array) -> Point:
    """Gauss-Newton steps, which go on where the sum of squares has no digits left to show a gain."""
    point = Point(curve, theta)
    for _ in range(30):
        if (np.abs(point.step) <= DIGITS * np.abs(point.theta)).all() and point.level:
            break
        further = Point(curve, point.theta + point.step, point)
        if point.beats(further) or not further.offset < 0.95 * point.offset:
            break
        point = further
    return point


class _Descent:
    """SciPy's solvers from one start. They see each coordinate as 1 plus its move, in units of its size there."""

    def __init__(self, curve: Curve, start: Array) -> None:
        self.curve, self.start, self.unit = curve, start, _units(curve, start)
        self.height, self.ones = float(np.linalg.norm(curve.target)) or 1.0, np.ones(curve.size)

    def _theta(self, z: Array) -> Array:
        return self.start + self.unit * (z - 1)

    def _misses(self, z: Array) -> Array:
        misses = (self.curve.heights(*self._theta(z)) - self.curve.target) / self.height
        return misses if misses @ misses < WILD else np.clip(np.nan_to_num(misses, nan=WILD), -WILD, WILD)

    def _slopes(self, z: Array) -> Array:
        return np.clip(self.curve.jacobian(self.curve.around(self._theta(z))) * self.unit / self.height, -WILD, WILD)

    def quick(self) -> Point:
        """With MINPACK's own differences, which take a quarter of the calls, and serve unless the units are awkward."""
        options = {"ftol": 1e-12, "xtol": 1e-10, "maxfev": 40 * (self.curve.size + 1), "factor": 1.0}
        z = scipy.optimize.leastsq(self._misses, self.ones, full_output=True, diag=self.ones, **options)[0]
        return _finished(self.curve, self._theta(z))

    def careful(self, scaled_by_start: bool, most: int) -> Point:
        """With accurate slopes, and trust regions in units of the start or else of the Jacobian."""
        if not self.curve.rss(self.start) < np.inf:
            return Point(self.curve, self.start)
        method, scale = ("trf", 1.0) if scaled_by_start else ("lm", "jac")
        options = {"ftol": 1e-15, "xtol": 1e-14, "gtol": 1e-15, "max_nfev": most}
        z = scipy.optimize.least_squares(self._misses, self.ones, self._slopes, method=method, x_scale=scale, **options)
        return _finished(self.curve, self._theta(z.x))


def _linear_parameters(curve: Curve) -> list[int]:
    """Parameters in which the curve is jointly linear."""
    chosen: list[int] = []
    units, places = _units(curve, curve.first), np.arange(curve.size)
    base = curve.first + 0.01 * units * (curve.first == 0)
    for j in np.flatnonzero(curve.linear).tolist():
        move = np.where(np.isin(places, [*chosen, j]), units * np.sqrt(places + 0.3), 0)  # in no simple ratio
        here, near, far = (curve.heights(*(base + k * move)) for k in (0, 1, 2))
        own = curve.heights(*(base + move * (places == j))) - here
        if np.abs(far - 2 * near + here).max() < 1e-9 * np.abs(own).max():
            chosen.append(j)
    return chosen


def _projected(curve: Curve, start: Array, linear: list[int]) -> Array:
    """The start with the linear parameters at their best values for the others."""
    here, moves = curve.heights(*start), np.diag(_units(curve, curve.first))[linear]
    if not linear:
        return start
    columns = np.array([curve.heights(*(start + move)) - here for move in moves])
    lengths = np.maximum(np.linalg.norm(columns, axis=1), 1e-300)
    if not np.isfinite(lengths.sum() + here.sum()):
        return start
    return start + np.linalg.lstsq(columns.T / lengths, curve.target - here, rcond=1e-10)[0] / lengths @ moves


def _attempts(curve: Curve) -> Iterator[Point]:
    """Runs from the start, from points near it, and from the best of many that are orders of magnitude away."""
    first, rng, linear = curve.first, np.random.default_rng(0), _linear_parameters(curve)
    yield _Descent(curve, first).careful(False, 1500)
    yield _Descent(curve, _projected(curve, first, linear)).careful(False, 300)

    def scattered(spread: float) -> Array:
        noise = rng.normal(size=curve.size) * spread
        return np.where(curve.linear & (first != 0), first * np.exp(noise), first + noise)

    for attempt in range(NEAR_STARTS):
        yield _Descent(curve, scattered(0.1 + attempt / 4)).careful(attempt % 2 == 0, 200)
    far = [_projected(curve, scattered(rng.uniform(1, 12)), linear) for _ in range(FAR_CANDIDATES)]
    for start in sorted(far, key=curve.rss)[:FAR_STARTS]:
        yield _Descent(curve, start).careful(True, 200)


def _signed_like_start(curve: Curve, best: Point) -> Point:
    """Of equal fits that differ only in signs, as a width can, the one whose signs are the start's."""
    flipped = np.flatnonzero(curve.linear & (best.theta * curve.first < 0))
    subsets = (subset for count in range(len(flipped), 0, -1) for subset in combinations(flipped, count))
    for subset in islice(subsets, 256):
        theta = np.where(np.isin(np.arange(curve.size), subset), -best.theta, best.theta)
        if np.abs(curve.heights(*theta) - curve.heights(*best.theta)).max() <= curve.rounding:
            return Point(curve, theta)
    return best


def _off_a_saddle(curve: Curve, best: Point) -> Point:
    """A symmetry can hold a coordinate at its start, where the slope is zero although that is no minimum."""
    reach = np.sqrt(best.rss) / best.lengths
    unmoved = np.abs(best.theta - curve.first) < 1e-6 * reach
    if not (best.settled and unmoved.any()):
        return best
    other = _Descent(curve, best.theta + 0.01 * reach * unmoved).careful(True, 200)
    return other if other.beats(best) else best


def least_squares(curve: Curve) -> Point:
    """The minimum that the start leads to; if it leads to none, the best that other starts do. It may be unsettled."""
    if not curve.size:
        return Point(curve, curve.first)
    if not (best := _Descent(curve, curve.first).quick()).settled:
        best = _Descent(curve, curve.first).careful(True, 1000)
    for point in () if best.settled else _attempts(curve):
        if point.beats(best) or (point.settled and not best.beats(point)):
            best = point
        if best.settled:
            break
    return _signed_like_start(curve, _off_a_saddle(curve, best))


def failure(curve: Curve, best: Point) -> Error:
    """Why a point that has not settled is no estimate."""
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
