"""Nonlinear least squares: SciPy's trust regions come near, and Gauss-Newton steps finish and check the answer."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import NoMaximum, NotConverged, NotIdentified
from thetahat.estimate.curve import Curve

SINGULAR = 1e-9  # below this, numerical derivatives cannot tell the Jacobian's columns apart
NEAR_STARTS, FAR_STARTS, FAR_CANDIDATES = 6, 4, 300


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


def _linear_parameters(curve: Curve) -> list[int]:
    """Parameters in which the curve is jointly linear."""
    chosen: list[int] = []
    base = curve.first + 0.01 * _sizes(curve) * (curve.first == 0)
    for j in np.flatnonzero(curve.linear).tolist():
        move = np.where(
            np.isin(np.arange(curve.size), [*chosen, j]), _sizes(curve) * np.sqrt(np.arange(curve.size) + 0.3), 0
        )
        here, near, far = (curve.heights(*(base + k * move)) for k in (0, 1, 2))
        own = curve.heights(*(base + move * (np.arange(curve.size) == j))) - here
        if np.abs(far - 2 * near + here).max() < 1e-9 * np.abs(own).max():
            chosen.append(j)
    return chosen


def _sizes(curve: Curve) -> Array:
    return np.where(curve.linear & (curve.first != 0), np.abs(curve.first), 1.0)


def _projected(curve: Curve, start: Array, linear: list[int]) -> Array:
    """The start with the linear parameters at their best values for the others."""
    here, moves = curve.heights(*start), np.diag(_sizes(curve))[linear]
    columns = np.array([curve.heights(*(start + move)) - here for move in moves]).reshape(
        len(linear), len(curve.target)
    )
    lengths = np.maximum(np.linalg.norm(columns, axis=1), 1e-300)
    if not linear or not np.isfinite(lengths.sum() + here.sum()):
        return start
    return start + np.linalg.lstsq(columns.T / lengths, curve.target - here, rcond=1e-10)[0] / lengths @ moves


def _attempts(curve: Curve) -> Iterator[Point]:
    """Runs from the start, from points near it, and from the best of many that are orders of magnitude away."""
    first, rng, linear = curve.first, np.random.default_rng(0), _linear_parameters(curve)
    yield _descend(curve, first, False, 1500)
    yield _descend(curve, _projected(curve, first, linear), False, 300)

    def scattered(spread: float) -> Array:
        noise = rng.normal(size=curve.size) * spread
        return np.where(curve.linear & (first != 0), first * np.exp(noise), first + noise)

    for attempt in range(NEAR_STARTS):
        yield _descend(curve, scattered(0.1 + attempt / 4), attempt % 2 == 0, 200)
    far = [_projected(curve, scattered(rng.uniform(1, 12)), linear) for _ in range(FAR_CANDIDATES)]
    for start in sorted(far, key=curve.rss)[:FAR_STARTS]:
        yield _descend(curve, start, True, 200)


def _signed_like_start(curve: Curve, best: Point) -> Point:
    """Of equal fits that differ only in signs, as a width can, the one whose signs are the start's."""
    flipped = np.flatnonzero(curve.linear & (best.theta * curve.first < 0))
    subsets = (subset for count in range(len(flipped), 0, -1) for subset in combinations(flipped, count))
    for subset in islice(subsets, 256):
        theta = np.where(np.isin(np.arange(curve.size), subset), -best.theta, best.theta)
        if np.abs(curve.heights(*theta) - curve.heights(*best.theta)).max() <= curve.rounding:
            return Point(curve, theta)
    return best


def least_squares(curve: Curve) -> Point:
    """The minimum that the start leads to; if it leads to none, the best that other starts do. It may be unsettled."""
    best = _descend(curve, curve.first, True, 1000)
    for point in () if best.settled else _attempts(curve):
        if point.beats(best) or (point.settled and not best.beats(point)):
            best = point
        if best.settled:
            break
    return _signed_like_start(curve, best)


def failure(curve: Curve, best: Point) -> Exception:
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
