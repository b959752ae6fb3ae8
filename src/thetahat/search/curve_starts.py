"""Starts for a curve: the minimum that its own start leads to and, where that is in doubt, those of a wide search."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, permutations

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.objective.terms.curve_rows import Curve, Tangent
from thetahat.search.curve_symmetry import Symmetries
from thetahat.search.least_squares import Descent, Projection, is_lower, polished, sizes

PILOT_ROWS = 2000
REACH = 4.0  # in standard errors: the region in which the curve must be smooth, or else is searched closely
ROUGH = 0.5  # third differences across that region, as a share of the second, from which it is not
PATTERN = 2.5  # in standard errors: a correlation between neighbouring residuals that suggests a better fit
SCAN, FINEST_SCAN, CLOSE_SCAN = 48, 3072, 161  # values of one parameter
SPAN = 8.0  # the factor by which a scan goes either way
SCATTERED, FAR_CANDIDATES = 6, 300
ALIAS = 0.3  # in errors, over all rows together: a difference between curves that the data cannot see
FEW = 4  # parameters. With more, even a minimum that looks sound often has a better one beside it.
MOST_ROUNDS = 4
MOST_HEIGHTS = 2e7  # for one scan, which bounds the time where the rows cannot be subsampled
FINALISTS = 4


class CurveSearch:
    """The minima that are found, of which `best` is the lowest."""

    def __init__(self, curve: Curve, wide: bool) -> None:
        self.curve, self.pilot = curve, curve.subsample(PILOT_ROWS)
        self.symmetries = Symmetries(self.pilot)
        self.best = polished(curve, Descent(self.pilot, curve.start).quick())
        if not self._is_regular(self.best):
            self.best = polished(curve, Descent(curve, curve.start).careful(300))
        self.rivals: list[Tangent] = []
        # If the user's start leads to a minimum, a fit in which parameters run away is taken for a spike.
        self.needs_full_rank = self._is_regular(self.best)
        first, is_rough = self.best, self._is_rough()
        if wide and (is_rough or curve.size > FEW or not self.needs_full_rank or self._has_pattern()):
            self._search_widely()
            is_rough = self._is_rough()
        if is_rough:
            self._search_closely()
        may_have_twin = self.best is not first or curve.size >= FEW or (first.values * curve.start <= 0).any()
        if may_have_twin and (nearest := self.symmetries.nearest(self.best)) is not self.best.values:
            self.best = curve.tangent(nearest)

    def starts(self) -> Array:
        """The best values, then those of any descent that stopped close behind it and short of a minimum."""
        ceiling = self.best.rss + self.curve.variance(self.best.rss)
        stopped = [each for each in self.rivals if each.rss < ceiling and not (each.is_level or self._is_far(each))]
        if self.best.is_level:  # the same minimum again is no news
            stopped = [each for each in stopped if each.rss > self.best.rss * (1 + 1e-7)]
        stopped.sort(key=lambda each: each.rss)
        return np.array([each.values for each in (self.best, *stopped[:FINALISTS])])

    @property
    def projection(self) -> Projection:
        """The linear parameters, on the pilot's rows."""
        return self.symmetries.projection

    def jumps(self, point: Tangent) -> Array:
        """Which parameters are the places of jumps: they have no slope, but the fit is worse far to either side."""
        jumps, curve = point.idle.copy(), self.curve
        for j in np.flatnonzero(jumps).tolist():
            move = (np.ptp(curve.x) + sizes(point.values)) * (np.arange(curve.size) == j)
            sides = (np.clip(point.values + way * move, curve.low, curve.high) for way in (-1, 1))
            jumps[j] = all(is_lower(curve, point.rss, curve.rss(side)) for side in sides)
        return jumps

    def _is_regular(self, point: Tangent) -> bool:
        """Whether a descent has come to an isolated minimum, inside the ranges or on their bounds."""
        if point.rank + self.jumps(point).sum() == self.curve.size and point.is_level:
            return True
        with suppress(DataError):
            if ends := bounds_reached(self.curve, point.values):
                rest = self.curve.changed(point.values, ends)
                point = polished(rest, rest.start)
                return point.rank == rest.size and point.is_level
        return False

    def _directions(self) -> Array:
        """For each parameter, a move of one standard error, with the others following as the data has them."""
        cov = self.best.inverse * self.curve.variance(self.best.rss)
        return np.nan_to_num(cov / np.sqrt(cov.diagonal())[:, None])

    def _is_rough(self) -> bool:
        """Whether the curve has a corner or a sharp bend within the region that the data allows."""
        if self.best.idle.any():
            return True
        points = self.best.values + np.multiply.outer(np.linspace(-REACH, REACH, 5), self._directions())
        heights = self.pilot.many_heights(points.reshape(-1, self.curve.size)).reshape(5, self.curve.size, -1)
        second = np.diff(heights, 2, axis=0)
        third = np.abs(second[1:] - second[:-1]).max(axis=(0, 2))
        if self.pilot is not self.curve and self.curve.trace and self.curve.trace.kernels.has_corners:
            return True  # the pilot may have no row so near to the corner
        return not (third <= ROUGH * np.abs(second).max(axis=(0, 2)) + 100 * self.best.rounding).all()

    def _has_pattern(self) -> bool:
        """Whether the residuals hold something that another minimum could explain."""
        x, residuals, rss = self.curve.x, self.best.residuals, self.best.rss
        if np.sqrt(rss) < 100 * self.best.rounding:
            return False
        if x.shape != residuals.shape or rss > len(x) * self.curve.target.var() / 2:
            return True
        if not (x[1:] >= x[:-1]).all():
            residuals = residuals[x.argsort()]
        return any(abs(residuals[lag:] @ residuals[:-lag]) > PATTERN * rss / np.sqrt(len(x)) for lag in (1, 2))

    def _offer(self, values: Array) -> None:
        """Keep the end of a descent if it is the best so far, or close to that."""
        curve = self.curve
        margin = curve.variance(self.best.rss) * (1 if self.pilot is curve else 30 * curve.y.size / PILOT_ROWS)
        rss = curve.rss(values)
        if not rss < self.best.rss + margin:
            return
        seen = [each for each in (self.best, *self.rivals) if abs(each.rss - rss) < 1e-8 * rss]
        distance = self.symmetries.distance
        if any(each.is_level and distance(each.values) < 1.001 * distance(values) for each in seen):
            return
        point = polished(curve, values)
        if is_lower(curve, point.rss, self.best.rss) and not point.is_level:
            point = polished(curve, Descent(curve, point.values).careful(60))
        if self.needs_full_rank and not self._is_regular(point) and not self._is_cornered(point):
            return
        is_nearer = distance(point.values) < distance(self.best.values)
        if self._is_alias(point):
            if is_nearer:
                self.best, self.rivals = point, []
            return
        if is_lower(curve, self.best.rss, point.rss):
            wins = False
        elif is_lower(curve, point.rss, self.best.rss):
            wins = True
        else:
            wins = self._is_regular(point) and (is_nearer or not self._is_regular(self.best))
        self.rivals.append(self.best if wins else point)
        self.best = point if wins else self.best

    def _is_alias(self, point: Tangent) -> bool:
        """Whether a far minimum is the best one's curve again, as a higher frequency is where x is evenly spaced."""
        best, error = self.best, np.sqrt(self.curve.variance(self.best.rss))
        if np.linalg.norm(point.residuals - best.residuals) > ALIAS * error:
            return False
        return self._is_far(point) and self._is_regular(point) and self._is_regular(best)

    def _is_far(self, point: Tangent) -> bool:
        """Whether a point is many standard errors from the best one."""
        distance = np.linalg.norm((point.values - self.best.values) @ self.best.slopes)
        return bool(distance > 10 * REACH * np.sqrt(self.curve.variance(self.best.rss)))

    def _is_cornered(self, point: Tangent) -> bool:
        """Whether a descent has stopped although the parameters are well told apart, as it does on a corner."""
        moves = np.abs(point.step) / (np.abs(point.values) + sizes(self.curve.start))
        return point.rank == self.curve.size and point.least_singular_value > 1e-3 and bool((moves < 1).all())

    def _search_widely(self) -> None:
        curve, rng = self.curve, np.random.default_rng(0)
        if self.projection.linear.all() and self._is_regular(self.best):
            return
        for start in self._scanned(curve.start):
            self._offer(Descent(self.pilot, start).quick())
        centre = curve.start
        for _ in range(MOST_ROUNDS):
            before = self.best.rss
            moved, centre = centre is not self.best.values, self.best.values
            for start in (*(self._scanned(centre) if moved else ()), *self._scattered(rng), *self._split(rng)):
                self._offer(Descent(self.pilot, start).quick())
            # A pattern that is left may need several parameters to move at once, which only luck will do.
            if not is_lower(curve, self.best.rss * (1 + 1e-6), before) and not (
                len(self.symmetries.terms) > 1 and self._has_pattern()
            ):
                break
        for values in self._far_descents(rng):
            self._offer(values)

    def _scanned(self, centre: Array) -> Iterator[Array]:
        """The lowest dips along each parameter that is not linear: over multiples of it, and over the range of x."""
        x = self.pilot.x
        for j in np.flatnonzero(~self.projection.linear).tolist():
            value = centre[j] or 1.0
            grids: list[Callable[[int], Array]] = [partial(np.geomspace, value / SPAN, value * SPAN)]
            if x.size and x.min() <= self.curve.start[j] <= x.max():  # it may be a place
                grids.append(partial(np.linspace, x.min(), x.max()))
            for grid in grids:
                count = SCAN
                while True:
                    points = np.where(np.arange(len(centre)) == j, grid(count)[:, None], centre)
                    dips = _dips(*self.projection(points))
                    # So many dips mean that the grid is stepping over others, as it does for a frequency.
                    if len(dips) < count / 12 or count >= min(FINEST_SCAN, MOST_HEIGHTS / self.pilot.y.size / 4):
                        break
                    count *= 4
                yield from dips[: 2 if count == SCAN else 4]

    def _scattered(self, rng: np.random.Generator) -> Array:
        """Points round the user's start, the more of them the more parameters are not linear."""
        start, count = self.curve.start, SCATTERED * (np.count_nonzero(~self.projection.linear) - 1)
        if count < 1:
            return np.empty((0, len(start)))
        noise = rng.normal(size=(4 * count, len(start))) * np.geomspace(0.1, 1, 4 * count)[:, None]
        points = np.where(rng.random(noise.shape) < 0.7, start * np.exp(noise), start + sizes(start) * noise)
        points, rss = self.projection(np.where(start == 0, 3 * noise, points))
        return points[rss.reshape(count, 4).argmin(axis=1) + 4 * np.arange(count)]

    def _split(self, rng: np.random.Generator) -> Iterator[Array]:
        """Points at which one term has left its place to share that of another, which may be doing the work of two."""
        for one, other in islice(permutations(self.symmetries.terms, 2), 30):
            if len(one) == len(other):
                points, both = np.tile(self.best.values, (SCAN // 4, 1)), np.r_[one, other]
                points[:, one] = points[:, other]
                points[:, both] += 0.5 * self._scales()[np.r_[other, other]] * rng.normal(size=(len(points), len(both)))
                points, rss = self.projection(points)
                yield points[rss.argmin()]

    def _scales(self) -> Array:
        """For each parameter of a term, the move that changes the term by half its own size."""
        scales, effects = sizes(self.best.values), np.abs(self.best.values) * self.best.lengths
        for term in self.symmetries.terms:
            scales[term] = effects[term][self.projection.linear[term]] / self.best.lengths[term] / 2
        return np.nan_to_num(scales, posinf=0)

    def _far_descents(self, rng: np.random.Generator) -> Iterator[Array]:
        """While there is no regular minimum: long descents, then some from starts orders of magnitude away."""
        pilot, start = self.pilot, self.curve.start
        if self._is_regular(self.best) or self._is_cornered(self.best):
            return
        noise = rng.normal(size=(FAR_CANDIDATES, len(start))) * rng.uniform(1, 12, (FAR_CANDIDATES, 1))
        far, rss = self.projection(np.where(start != 0, start * np.exp(noise), noise))
        descents = [
            (start, 1500, False),
            (self.projection(start[None])[0][0], 300, False),
            (self.best.values, 1000, True),
        ]
        for point, most, scaled_by_start in (*descents, *((point, 200, True) for point in far[rss.argsort()[:4]])):
            yield Descent(pilot, point).careful(most, scaled_by_start)
            if self._is_regular(self.best):
                return

    def _search_closely(self) -> None:
        """Between corners the sum of squares has many small dips, so the region that the data allows is combed."""
        curve = self.curve
        projection = self.projection if self.pilot is curve else Projection(curve)
        count = int(np.clip(MOST_HEIGHTS / 20 / curve.y.size, 9, CLOSE_SCAN))
        for j in np.flatnonzero(self.best.idle).tolist():  # a jump is tried in every gap near it
            places = np.unique(curve.x)
            gaps = (places[1:] + places[:-1]) / 2
            gaps = np.sort(gaps[np.abs(gaps - self.best.values[j]).argsort()[: 8 * count]])
            points = np.where(np.arange(curve.size) == j, gaps[:, None], self.best.values)
            for start in _dips(*projection(points))[:FINALISTS]:
                self._offer(Descent(curve, start).quick())
        for reach in (REACH, REACH / 8):
            for direction in self._directions()[~projection.linear & ~self.best.idle]:
                points, rss = projection(self.best.values + np.outer(np.linspace(-reach, reach, count), direction))
                for start in _dips(points, rss, self.best.rss + 2 * curve.variance(self.best.rss))[:FINALISTS]:
                    self._offer(Descent(curve, start).quick())


def _dips(points: Array, rss: Array, ceiling: float = np.inf) -> Array:
    """The points of a scan that are below their neighbours and `ceiling`, the lowest first."""
    padded = np.r_[np.inf, rss, np.inf]
    dips = np.flatnonzero((rss < padded[:-2] * (1 - 1e-10)) & (rss <= padded[2:] * (1 + 1e-10)) & (rss < ceiling))
    return points[dips[rss[dips].argsort()]]


def bounds_reached(curve: Curve, values: Array) -> dict[str, float]:
    """The parameters that have run up against a bound, on which the fit is no worse, with those bounds."""
    ends = np.where(values - curve.low < curve.high - values, curve.low, curve.high)
    near = np.isfinite(ends) & (np.abs(values - ends) < 1e-3 * np.abs(curve.start - ends))
    reached: dict[str, float] = {}
    rss = curve.rss(values) if near.any() else np.nan
    for j in np.flatnonzero(near).tolist():
        if not is_lower(curve, rss, curve.rss(np.where(np.arange(curve.size) == j, ends, values))):
            reached[curve.names[j]] = np.float64(ends[j])
    return reached
