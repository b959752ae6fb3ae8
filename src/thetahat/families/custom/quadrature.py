"""Tail probabilities and quantiles from a log density alone, in any units, for many sets of parameters at once."""

from collections.abc import Callable
from functools import partial

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.errors import DataError
from thetahat.families.custom.function import parameter_sets
from thetahat.families.custom.panels import FAR_TAIL, Panels, on_side
from thetahat.families.custom.summation import Sums
from thetahat.families.domains import Domain
from thetahat.numerics.quadrature import clenshaw_curtis

POINTS, WEIGHTS = clenshaw_curtis(24)
COARSE = clenshaw_curtis(12)[1]
DISTANCES = np.exp2(np.r_[-200:-40:8, -40:40:2, 40:201:8])  # at which the peak and its width are looked for
EDGES = np.array([0, 1, 2, 3, 4, 6, 10, 18, 40, 100, 300])  # of the first panels, in t on each side of the peak
SETS_AT_ONCE = 1024


class Areas(Panels):
    """The area under a density on each of many panels, for each row of `sets`.

    The support is mapped to the real line, u, and then u = centre + width * sinh(t).
    """

    def __init__(self, density: Callable[..., Array], support: Domain, sets: Array) -> None:
        super().__init__(density, support, sets)
        self.link, every = support.link, np.arange(len(sets))
        self.reach = self._reach(support.low, 1), self._reach(support.high, -1)
        # A narrow peak, a jump or a corner is likely to be at the value of a parameter.
        marks = np.clip(np.nan_to_num(self.link.forward(sets)), *self.reach)
        self.centre = self._peak(marks)
        around = np.clip(self.centre[:, None] + np.r_[-DISTANCES, DISTANCES], *self.reach)
        gaps = np.abs(around - self.centre[:, None])
        self.width = np.maximum(gaps[every, (self._in_u(around, every) + np.log(gaps)).argmax(axis=1)], 1e-300)
        self.first, self.last = (np.clip(self._to_t(end, every), -EDGES[-1], EDGES[-1]) for end in self.reach)
        edges = np.c_[np.tile(np.r_[-EDGES[1:], EDGES], (len(sets), 1)), self._to_t(marks.T, every).T]
        panels = self._cover(every, np.clip(edges, self.first[:, None], self.last[:, None]))
        self._keep(panels, self._beyond(self.first, every, -1), self._beyond(self.last, every, 1))

    def _reach(self, end: float, inward: int) -> float:
        """How far u can go before x is lost in the rounding of an end."""
        if np.isinf(end):
            return -inward * (1e300 if self.link.name == "identity" else 690.0)
        return float(self.link.forward(end + inward * max(1e-300, 1e-12 * abs(end))))

    def _in_u(self, u: Array, owner: Array) -> Array:
        x, (low, high) = self.link.inverse(u), (self.support.low, self.support.high)
        values = self._log_density(x, owner)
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
        values = self._in_t(starts[:, None] + (stops - starts)[:, None] * POINTS, owner)
        top = np.maximum(values.max(axis=1), -1e308)
        heights = np.exp(values - top[:, None])
        fine = heights @ WEIGHTS
        errors = np.abs(heights[:, ::2] @ COARSE / fine - 1) - 1e-15 * np.abs(top)
        return top + np.log(fine * np.abs(stops - starts)), errors

    def _outward(self, t: Array, owner: Array, panel: Array, side: int) -> Array:
        edge, rest = (self.stops, self.after) if side > 0 else (self.starts, self.before)
        return np.logaddexp(self._measure(owner, t, edge[panel])[0], rest[panel]) - self.total[owner]

    def tail(self, x: Array, owner: Array, side: int) -> Array:
        t = self._to_t(self.link.forward(x), owner)
        inside = np.clip(np.nan_to_num(t), self.first[owner], self.last[owner])
        panel, result = self._panel(self.starts, inside, owner), np.empty(len(x))
        smaller = np.where(self.before[panel] < self.after[panel], -1, 1)
        for way, end in ((-1, self.first), (1, self.last)):
            rows = np.flatnonzero(smaller == way)
            result[rows] = self._outward(inside[rows], owner[rows], panel[rows], way)
            if len(far := rows[result[rows] < FAR_TAIL]):
                own = owner[far]
                mass = np.logaddexp(self._afresh(own, inside[far], end[own]), self._beyond(end[own], own, way))
                result[far] = mass - self.total[own]
            if len(past := rows[(t[rows] != inside[rows]) & np.isfinite(t[rows])]):
                result[past] = self._beyond(t[past], owner[past], way) - self.total[owner[past]]
        return on_side(result, smaller == side)

    def quantile(self, q: Array, owner: Array) -> Array:
        """Newton's method on the log of the smaller tail, kept inside the panel that holds the answer."""
        t = np.empty(len(q))
        for side, rows in ((-1, np.flatnonzero(q <= 0.5)), (1, np.flatnonzero(~(q <= 0.5)))):
            own, goal = owner[rows], np.log(q[rows]) if side < 0 else np.log1p(-q[rows])
            levels = self.before if side < 0 else -np.logaddexp(self.after, self.masses)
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
