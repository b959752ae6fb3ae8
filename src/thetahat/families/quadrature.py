"""Tail probabilities and quantiles from a log density alone, in any units, for many sets of parameters at once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.errors import DataError
from thetahat.families.domains import Domain
from thetahat.families.user_function import parameter_sets


def _clenshaw_curtis(order: int) -> tuple[Array, Array]:
    """Points and weights on [0, 1]. The ends are among the points, so a steep or sudden fall is seen."""
    angles = np.pi * np.arange(order + 1) / order
    degrees = np.arange(order + 1)
    integrals = np.zeros(order + 1)
    integrals[::2] = 1 / (1 - degrees[::2] ** 2)
    return (1 - np.cos(angles)) / 2, np.linalg.solve(np.cos(np.outer(degrees, angles)), integrals)


POINTS, WEIGHTS = _clenshaw_curtis(24)
COARSE = _clenshaw_curtis(12)[1]
DISTANCES = np.exp2(np.r_[-200:-40:8, -40:40:2, 40:201:8])
EDGES = np.array([0, 1, 2, 3, 4, 6, 10, 18, 40, 100, 300])
BLOCK, SETS_AT_ONCE, MOST_TERMS = 4096, 1024, 2**21


class Areas:
    """The area under a density on each of many panels, for each row of `sets`.

    The support is mapped to the real line, u, and then u = centre + width * sinh(t).
    """

    def __init__(self, density: Callable[..., Array], support: Domain, sets: Array) -> None:
        self.density, self.support, self.link, self.sets = density, support, support.link, sets
        every = np.arange(len(sets))
        self.reach = self._reach(support.low, 1), self._reach(support.high, -1)
        # A narrow peak, a jump or a corner is likely to be at the value of a parameter.
        marks = np.clip(np.nan_to_num(self.link.forward(sets)), *self.reach)
        self.centre = self._peak(marks)
        around = np.clip(self.centre[:, None] + np.r_[-DISTANCES, DISTANCES], *self.reach)
        gaps = np.abs(around - self.centre[:, None])
        self.width = np.maximum(gaps[every, (self._in_u(around, every) + np.log(gaps)).argmax(axis=1)], 1e-300)
        self.first, self.last = (np.clip(self._to_t(end, every), -300, 300) for end in self.reach)
        edges = np.c_[np.tile(np.r_[-EDGES[1:], EDGES], (len(sets), 1)), self._to_t(marks.T, every).T]
        edges = np.sort(np.clip(edges, self.first[:, None], self.last[:, None]), axis=1)
        owner = every.repeat(edges.shape[1] - 1)
        owner, starts, stops, areas = self._split(owner, owner, edges[:, :-1].ravel(), edges[:, 1:].ravel(), 60.0)
        order = np.lexsort((starts, owner))
        self.owner, self.starts, self.stops, self.areas = owner[order], starts[order], stops[order], areas[order]
        self.bounds = self.owner.searchsorted(np.arange(len(sets) + 1))
        place = np.arange(len(order)) - self.bounds[self.owner]
        table = np.full((len(sets), place.max(initial=0) + 3), -np.inf)
        table[self.owner, place + 1] = self.areas
        table[:, 0], table[:, -1] = self._beyond(self.first, every, -1), self._beyond(self.last, every, 1)
        rising, falling = (np.logaddexp.accumulate(side, axis=1) for side in (table, table[:, ::-1]))
        self.total = rising[:, -1]
        self.before, self.after = rising[self.owner, place], falling[:, ::-1][self.owner, place + 2]

    def _reach(self, end: float, inward: int) -> float:
        """How far u can go before x is lost in the rounding of an end."""
        if np.isinf(end):
            return -inward * (1e300 if self.link.name == "identity" else 690.0)
        return float(self.link.forward(end + inward * max(1e-300, 1e-12 * abs(end))))

    def _in_u(self, u: Array, owner: Array) -> Array:
        x, (low, high) = self.link.inverse(u), (self.support.low, self.support.high)
        values = self.density(x, *(self.sets[0] if len(self.sets) == 1 else self.sets[owner].T[:, :, None]))
        for end in filter(np.isfinite, (low, high)):
            values = values + np.log(np.abs(x - end))
        values = values - np.log(high - low) if np.isfinite(high - low) else values
        return np.where(np.isfinite(values), values, -np.inf)

    def _to_t(self, u: Real, owner: Array) -> Array:
        return np.arcsinh((u - self.centre[owner]) / self.width[owner])

    def _in_t(self, t: Array, owner: Array) -> Array:
        width = self.width[owner, None]
        return self._in_u(self.centre[owner, None] + width * np.sinh(t), owner) + np.log(width * np.cosh(t))

    def _peak(self, marks: Array) -> Array:
        every = np.arange(len(marks))
        beside = np.multiply.outer(marks, 1 + np.array([0, -1e-9, 1e-9])).reshape(len(marks), -1)
        u = np.clip(np.c_[np.tile(np.r_[-DISTANCES, DISTANCES], (len(marks), 1)), beside], *self.reach)
        for _ in range(16):
            values = self._in_u(u, every)
            best = u[every, values.argmax(axis=1)][:, None]
            left, right = np.where(u < best, u, -np.inf).argmax(axis=1), np.where(u > best, u, np.inf).argmin(axis=1)
            if (values.max(axis=1) < 1 + np.minimum(values[every, left], values[every, right])).all():
                break
            u = np.c_[best, np.linspace(u[every, left], u[every, right], 16, axis=1)]
        return best[:, 0]

    def _beyond(self, t: Array, owner: Array, side: int) -> Array:
        """The log area past t, where the density has settled into a power law."""
        u = self.centre[owner] + self.width[owner] * np.sinh(t)
        if self.link.name == "identity":
            here, inner = self._in_t(np.c_[t, t - side], owner).T
        else:
            here, inner = self._in_u(np.c_[u, u - side], owner).T
        return np.where(here > -np.inf, here - np.log(np.maximum(inner - here, 1e-300)), -np.inf)

    def _rule(self, owner: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
        """The log area of each panel, and its relative error beyond what rounding explains."""
        areas, errors = np.empty(len(owner)), np.empty(len(owner))
        for first in range(0, len(owner), BLOCK):
            some = slice(first, first + BLOCK)
            length = stops[some] - starts[some]
            values = self._in_t(starts[some, None] + length[:, None] * POINTS, owner[some])
            top = np.maximum(values.max(axis=1), -1e308)
            heights = np.exp(values - top[:, None])
            fine = heights @ WEIGHTS
            areas[some] = top + np.log(fine * np.abs(length))
            errors[some] = np.abs(heights[:, ::2] @ COARSE / fine - 1) - 1e-15 * np.abs(top)
        return areas, errors

    def _split(self, job: Array, owner: Array, starts: Array, stops: Array, depth: float) -> tuple[Array, ...]:
        """Halve panels until each is accurate or `depth` below its job's largest: their jobs, ends and log areas."""
        done, largest = [], np.full(job.max(initial=0) + 1, -np.inf)
        for level in range(48):
            areas, errors = self._rule(owner, starts, stops)
            best = largest.copy()
            np.maximum.at(best, job, areas)
            again = (errors > 1e-8) & (areas > best[job] - depth) & (level < 47)
            # Where many panels of one job fail, the density is noisy, and halving would never end.
            again &= (np.bincount(job[again], minlength=len(best))[job] < 40) | (errors > 1e-3) & (level < 12)
            np.maximum.at(largest, job[~again], areas[~again])
            done.append([part[~again] for part in (job, starts, stops, areas)])
            if not again.any():
                break
            middle = (starts[again] + stops[again]) / 2
            job, owner = np.tile(job[again], 2), np.tile(owner[again], 2)
            starts, stops = np.r_[starts[again], middle], np.r_[middle, stops[again]]
        return tuple(map(np.concatenate, zip(*done, strict=True)))

    def _panel(self, levels: Array, wanted: Array, owner: Array) -> Array:
        """The last panel of each owner whose level is not above the one wanted."""
        low, high = self.bounds[owner], self.bounds[owner + 1] - 1
        while (low < high).any():
            middle = (low + high + 1) // 2
            fits = (levels[middle] <= wanted) | (low == high)
            low, high = np.where(fits, middle, low), np.where(fits, high, middle - 1)
        return low

    def _outward(self, t: Array, owner: Array, panel: Array, side: int) -> Array:
        edge, rest = (self.stops, self.after) if side > 0 else (self.starts, self.before)
        return np.logaddexp(self._rule(owner, t, edge[panel])[0], rest[panel]) - self.total[owner]

    def tail(self, x: Array, owner: Array, side: int) -> Array:
        """The log probability below x (side -1) or above it (side 1)."""
        t = self._to_t(self.link.forward(x), owner)
        inside = np.clip(np.nan_to_num(t), self.first[owner], self.last[owner])
        panel, result = self._panel(self.starts, inside, owner), np.empty(len(x))
        smaller = np.where(self.before[panel] < self.after[panel], -1, 1)
        for way, end in ((-1, self.first), (1, self.last)):
            rows = np.flatnonzero(smaller == way)
            result[rows] = self._outward(inside[rows], owner[rows], panel[rows], way)
            if len(far := rows[result[rows] < -30]):
                job, _, _, areas = self._split(np.arange(len(far)), owner[far], inside[far], end[owner[far]], 36.0)
                sums = self._beyond(end[owner[far]], owner[far], way)
                np.logaddexp.at(sums, job, areas)
                result[far] = sums - self.total[owner[far]]
            if len(past := rows[(t[rows] != inside[rows]) & np.isfinite(t[rows])]):
                result[past] = self._beyond(t[past], owner[past], way) - self.total[owner[past]]
        return _on_side(result, smaller == side)

    def quantile(self, q: Array, owner: Array) -> Array:
        """Newton's method on the log of the smaller tail, kept inside the panel that holds the answer."""
        t = np.empty(len(q))
        for side, rows in ((-1, np.flatnonzero(q <= 0.5)), (1, np.flatnonzero(~(q <= 0.5)))):
            own, goal = owner[rows], np.log(q[rows]) if side < 0 else np.log1p(-q[rows])
            levels = self.before if side < 0 else -np.logaddexp(self.after, self.areas)
            panel = self._panel(levels, -side * (goal + self.total[own]), own)
            low, high = self.starts[panel], self.stops[panel]
            point, live = (low + high) / 2, np.arange(len(rows))
            for _ in range(60):
                here, who = point[live], own[live]
                tail = self._outward(here, who, panel[live], side)
                miss = side * (tail - goal[live])
                low[live], high[live] = np.where(miss > 0, here, low[live]), np.where(miss > 0, high[live], here)
                moved = here + miss * np.exp(tail + self.total[who] - self._in_t(here[:, None], who)[:, 0])
                fits = (moved >= low[live]) & (moved <= high[live])
                point[live] = np.where(fits, moved, (low[live] + high[live]) / 2)
                if not len(live := live[~(fits & (np.abs(miss) < 1e-7))]):
                    break
            t[rows] = point
        return self.link.inverse(self.centre[owner] + self.width[owner] * np.sinh(t))


class Sums:
    """`Areas` for a family of whole numbers: the probabilities, added term by term."""

    def __init__(self, density: Callable[..., Array], support: Domain, sets: Array) -> None:
        self.density, self.sets, self.low, count = density, sets, support.low, 64
        while True:
            x = np.arange(self.low, min(self.low + count, support.high + 1))
            terms = self._terms(x, np.arange(len(sets)))
            self.total = scipy.special.logsumexp(terms, axis=1)
            settled = ~(terms[:, -1] >= np.minimum(self.total - 75, terms[:, -2])) | (terms[:, -1] == -np.inf)
            if settled.all() or len(x) < count or 4 * count * len(sets) > 4 * MOST_TERMS:
                break
            count *= 4
        # What is left of a heavy tail falls as a power.
        power = (terms[:, len(x) // 2] - terms[:, -1]) / np.log(x[-1] / x[len(x) // 2]) - 1
        rest = np.where(settled | (len(x) < count), -np.inf, terms[:, -1] + np.log(x[-1] / np.maximum(power, 1e-300)))
        self.total = np.logaddexp(self.total, rest)
        self.lower = np.logaddexp.accumulate(terms, axis=1) - self.total[:, None]
        self.upper = np.logaddexp.accumulate(np.c_[rest, terms[:, :0:-1]], axis=1)[:, ::-1] - self.total[:, None]
        self.high = support.high

    def _terms(self, x: Array, owner: Array) -> Array:
        values = self.density(x + np.zeros((len(owner), 1)), *self.sets[owner].T[:, :, None])
        return np.where(np.isfinite(values), values, -np.inf)

    def tail(self, x: Array, owner: Array, side: int) -> Array:
        """The log probability at or below x (side -1) or above it (side 1)."""
        place = np.clip(np.nan_to_num(x - self.low), 0, self.lower.shape[1] - 1).astype(int)
        lower, upper = self.lower[owner, place], self.upper[owner, place]
        if self.high == np.inf and len(far := np.flatnonzero(upper < -40)):
            terms = self._terms(x[far, None] + np.arange(1, 400), owner[far])
            upper[far] = scipy.special.logsumexp(terms, axis=1) - self.total[owner[far]]
        return _on_side(np.minimum(lower, upper), (lower < upper) == (side < 0))

    def quantile(self, q: Array, owner: Array) -> Array:
        """The smallest value whose CDF reaches q."""
        result = np.empty(len(q))
        for index, levels in enumerate(self.lower):
            result[owner == index] = self.low + levels[:-1].searchsorted(np.log(q[owner == index]) - 4e-15)
        return result


def _on_side(log_tail: Array, same: Array) -> Array:
    log_tail = np.minimum(log_tail, 0.0)
    return np.where(same, log_tail, np.log1p(-np.exp(log_tail)))


class Integrated:
    """What follows from a log density of (x, *parameters), for any arrays that broadcast."""

    def __init__(self, density: Callable[..., Array], support: Domain) -> None:
        if support.whole and support.low == -np.inf:
            raise DataError("A family of whole numbers needs a smallest value, such as that of th.counts.")
        self.table = partial(Sums if support.whole else Areas, density, support)

    def _apply(self, method: Callable[..., Array], values: Real, parameters: tuple[Real, ...]) -> Array:
        shape = np.broadcast_shapes(np.shape(values), *map(np.shape, parameters))
        flat, (sets, owner) = np.broadcast_to(values, shape).ravel(), parameter_sets(parameters, shape)
        result = np.empty(len(flat))
        for first in range(0, len(sets), SETS_AT_ONCE):
            rows = (owner >= first) & (owner < first + SETS_AT_ONCE)
            result[rows] = method(self.table(sets[first : first + SETS_AT_ONCE]), flat[rows], owner[rows] - first)
        return result.reshape(shape)

    def log_total(self, *parameters: Real) -> Array:
        """The log of the whole integral, which is zero for a density."""
        return self._apply(lambda table, _, owner: table.total[owner], 0.0, parameters)

    def log_tail(self, side: int, x: Real, *parameters: Real) -> Array:
        """log P(Y <= x) for side -1, and log P(Y > x) for side 1."""
        return self._apply(lambda table, x, owner: table.tail(x, owner, side), x, parameters)

    def quantile(self, q: Real, *parameters: Real) -> Array:
        """The quantile, for 0 < q < 1."""
        return self._apply(lambda table, q, owner: table.quantile(q, owner), q, parameters)
