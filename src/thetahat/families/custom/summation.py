"""Tail probabilities and quantiles of whole numbers, from their log probabilities alone."""

from collections.abc import Callable

import numpy as np

from thetahat.aliases import Array
from thetahat.families.custom.panels import DEPTH, FAR_TAIL, Panels, on_side
from thetahat.families.domains import Domain
from thetahat.numerics.roots import least_count

STRIDES = 32  # across a panel that is too wide to add term by term
SINGLES = 2 * STRIDES  # terms that are added one by one, at the least
MOST_SINGLES, MOST_SINGLES_EACH = 2**16, 1024  # of all the sets together, unless that leaves each with fewer
REACH = 2.0**34  # beyond which differences of `gammaln` are mostly rounding, so the tail is taken as a power law
SLACK = 4e-15  # by which a rounded CDF may fall short of the level that it reaches


class Sums(Panels):
    """A panel holds the whole numbers from its start to just below its stop. The first hold one each."""

    def __init__(self, density: Callable[..., Array], support: Domain, sets: Array) -> None:
        super().__init__(density, support, sets)
        every, count = np.arange(len(sets)), SINGLES
        self.end = min(support.low + REACH, support.high + 1)
        marks = np.clip(np.floor(np.nan_to_num(sets)), support.low, self.end - 1)  # where another peak is likely
        at_marks = self._terms(marks, every)
        while True:
            x = np.arange(support.low, min(support.low + count, self.end))
            terms = self._terms(x + np.zeros((len(sets), 1)), every)
            marked = (marks > x[-1]) & (at_marks > terms.max(axis=1, keepdims=True) - DEPTH)
            wide = np.flatnonzero((~_dies_away(terms) | marked.any(axis=1)) & (x[-1] + 1 < self.end))
            if not len(wide) or 4 * count > max(MOST_SINGLES / len(sets), MOST_SINGLES_EACH):
                break
            count *= 4
        singles = every.repeat(len(x)), np.tile(x, len(sets)), np.tile(x + 1, len(sets)), terms.ravel()
        doubling = np.tile(support.low + np.exp2(np.arange(np.log2(count), np.log2(REACH) + 1)), (len(wide), 1))
        further = self._cover(wide, np.clip(np.c_[doubling, marks[wide]], x[-1] + 1, self.end))
        above = np.full(len(sets), -np.inf)
        above[wide] = self._beyond(np.full(len(wide), self.end), wide)
        self._keep(tuple(map(np.concatenate, zip(singles, further, strict=True))), -np.inf, above)

    def _terms(self, x: Array, owner: Array) -> Array:
        values = self._log_density(x, owner)
        return np.where(np.isfinite(values) & (x <= self.support.high), values, -np.inf)

    def _middle(self, starts: Array, stops: Array) -> Array:
        return np.floor((starts + stops) / 2)

    def _rule(self, owner: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
        """Trapezoid sums over long strides, extrapolated to a stride of one as Romberg's are to zero; then the rest."""
        # An odd stride cannot miss every other value.
        stride = np.maximum((stops - starts - STRIDES) // SINGLES * 2 + 1, 0)[:, None]
        strided = starts[:, None] + stride * np.arange(STRIDES + 1)
        rest = strided[:, -1:] + np.arange(SINGLES)
        used = np.c_[np.broadcast_to(stride > 0, strided.shape), rest < stops[:, None]]
        values = np.where(used, self._terms(np.c_[strided, np.minimum(rest, stops[:, None])], owner), -np.inf)
        top = np.maximum(values.max(axis=1), -1e308)
        heights, singles = np.split(np.exp(values - top[:, None]), [STRIDES + 1], axis=1)
        skips = 2 ** np.arange(5)
        sums = np.column_stack([k * np.trapezoid(heights[:, ::k]) for k in skips]) * stride
        squares, wanted = skips**2, np.maximum(stride, 1) ** -2.0
        for order in range(1, len(skips)):  # Neville's scheme
            coarse, near, far = sums[:, 1], squares[:-order], squares[order:]
            sums = sums[:, :-1] + (sums[:, :-1] - sums[:, 1:]) * (near - wanted) / (far - near)
        total = sums[:, 0] + (heights[:, 0] - heights[:, -1]) / 2 + singles.sum(axis=1)
        return top + np.log(total), np.abs(sums[:, 0] - coarse) / total - 1e-15 * np.abs(top)

    def _beyond(self, x: Array, owner: Array) -> Array:
        """The mass from x on, where the terms have settled into a power law."""
        if self.support.high < np.inf:
            return np.full(len(x), -np.inf)
        here, inner = self._terms(np.c_[x, x // 2], owner).T
        power = np.maximum((inner - here) / np.log(2) - 1, 1e-300)
        return np.where(here > -np.inf, here + np.log(x) - np.log(power), -np.inf)

    def _far_above(self, x: Array, owner: Array) -> Array:
        """The mass above x, accurate however small it is."""
        terms = self._terms(x[:, None] + np.arange(1, SINGLES + 1), owner)
        mass, slow = np.logaddexp.reduce(terms, axis=1), ~_dies_away(terms)
        start, owner = x[slow] + SINGLES + 1, owner[slow]
        further = np.minimum(16 * start, min(self.support.high + 1, 1e300))
        stop = np.maximum(further, np.maximum(start, self.end))
        rest = np.logaddexp(self._afresh(owner, start, stop), self._beyond(stop, owner))
        mass[slow] = np.logaddexp(mass[slow], rest)
        return mass

    def tail(self, x: Array, owner: Array, side: int) -> Array:
        x = np.clip(np.nan_to_num(x, posinf=0), self.support.low, self.support.high)
        panel = self._panel(self.starts, x, owner)
        starts, stops, total = self.starts[panel], self.stops[panel], self.total[owner]
        lower, upper = np.logaddexp(self.before[panel], self.masses[panel]), self.after[panel]
        if len(cut := np.flatnonzero(x + 1 < stops)):
            own, place = owner[cut], x[cut] + 1
            lower[cut] = np.logaddexp(self.before[panel[cut]], self._measure(own, starts[cut], place)[0])
            upper[cut] = np.logaddexp(upper[cut], self._measure(own, place, stops[cut])[0])
        if len(far := np.flatnonzero((lower - total < FAR_TAIL) & (stops - starts > 1))):
            lower[far] = self._afresh(owner[far], np.full(len(far), float(self.support.low)), x[far] + 1)
        if len(far := np.flatnonzero((upper - total < FAR_TAIL) | (x >= stops))):
            upper[far] = self._far_above(x[far], owner[far])
        return on_side(np.minimum(lower, upper) - total, (lower < upper) == (side < 0))

    def quantile(self, q: Array, owner: Array) -> Array:
        goal = np.log(q) - SLACK
        panel = self._panel(self.before, goal + self.total[owner], owner)
        x = self.starts[panel]
        if len(wide := np.flatnonzero(self.stops[panel] - x > 1)):
            x[wide] += least_count(lambda k: self.tail(x[wide] + k, owner[wide], -1) >= goal[wide], wide.shape)
        return x


def _dies_away(terms: Array) -> Array:
    """For each row of consecutive terms, whether those that follow can be neglected."""
    last, earlier = terms[:, -2:].max(axis=1), terms[:, -4:-2].max(axis=1, initial=-np.inf)
    return (last < np.minimum(terms.max(axis=1) - DEPTH, earlier)) | (last == -np.inf) & (terms.max(axis=1) > -np.inf)
