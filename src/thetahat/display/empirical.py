"""The distribution that data shows with no model: the empirical CDF, Kaplan-Meier and Turnbull."""

from dataclasses import dataclass

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import spread_rows

MOST_TURNBULL_ROWS = 20_000
MOST_TURNBULL_WORK = 2e7  # rows times iterations


@dataclass(frozen=True)
class Empirical:
    """A step function that reaches `cdf` at `x`. Turnbull's mass lies anywhere from `start` to `x`.

    `variance` is Greenwood's, of log(1 - cdf). `end` is the last value at which anything is known.
    """

    name: str
    x: Array
    cdf: Array
    start: Array
    end: float
    variance: Array | None = None

    @property
    def before(self) -> Array:
        """The height just before each step."""
        return np.concatenate(([0.0], self.cdf[:-1]))[: len(self.cdf)]

    @property
    def ranged(self) -> Array:
        """Which steps are spread over a range."""
        return self.start < np.nextafter(self.x, -np.inf)

    def points(self, most: int = 400) -> tuple[Array, Array]:
        """Values and their plotting positions: halfway up a step, as in (i - 1/2) / n, but at the top of a range."""
        shown = self.thinned(most)
        x, p = self.x[shown], np.where(self.ranged, self.cdf, (self.before + self.cdf) / 2)[shown]
        return x[p < 1 - 1e-13], p[p < 1 - 1e-13]

    def quantile(self, q: Array | list[float]) -> Array:
        """The first step at or above each share of the mass that is seen."""
        return self.x[np.minimum(self.cdf.searchsorted(np.multiply(q, self.cdf[-1])), len(self.x) - 1)]

    def thinned(self, most: int = 600) -> Array:
        """The places of at most `most` steps that draw the same picture, the extreme ones among them."""
        if (size := len(self.x)) <= most:
            return np.arange(size)
        tail = np.geomspace(1, size / 2, most // 4).astype(int) - 1
        return np.unique(np.concatenate([tail, size - 1 - tail, np.linspace(0, size - 1, most // 2).astype(int)]))


def tally(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """The distinct values in order, and the weight of each."""
    if weights is None:
        return np.unique(values, return_counts=True)
    levels, index = np.unique(values, return_inverse=True)
    return levels, np.bincount(index, weights, len(levels))


def estimate(lower: Array, upper: Array, weights: Array | None = None, entry: Array | None = None) -> Empirical:
    """The estimate that suits rows with `lower` < y <= `upper`, each seen only because y > `entry`."""
    exact = lower == upper
    if entry is None and exact.all():
        x, mass = tally(lower, weights)
        return Empirical("data", x, np.cumsum(mass) / mass.sum(), x, x[-1])
    if (exact | (upper == np.inf)).all():
        return kaplan_meier(lower, exact, weights, entry)
    return turnbull(lower, upper, weights, entry)


def kaplan_meier(time: Array, event: Array, weights: Array | None, entry: Array | None) -> Empirical:
    """The product-limit estimate. A row is at risk after its entry, up to and including its time."""

    def from_here_on(values: Array) -> Array:
        levels, mass = tally(values, weights)
        return np.append(np.cumsum(mass[::-1])[::-1], 0.0)[levels.searchsorted(x)]

    x, events = tally(time[event], None if weights is None else weights[event])
    at_risk = from_here_on(time) - (0 if entry is None else from_here_on(np.minimum(entry, time)))
    hazard = np.clip(events / at_risk, 0, 1)
    with np.errstate(divide="ignore"):
        variance = np.cumsum(hazard / (at_risk * (1 - hazard)))
    return Empirical("Kaplan-Meier", x, 1 - np.cumprod(1 - hazard), x, float(time.max()), variance)


def turnbull(lower: Array, upper: Array, weights: Array | None, entry: Array | None) -> Empirical:
    """The self-consistent estimate, by EM over the intervals that can hold mass."""
    size, name = len(lower), "Turnbull"
    rows = np.stack([lower, upper, np.full(size, -np.inf) if entry is None else entry], axis=1)
    weights = np.ones(size) if weights is None else weights
    if size > MOST_TURNBULL_ROWS:
        chosen = spread_rows(size, MOST_TURNBULL_ROWS)
        rows, weights, name = rows[chosen], weights[chosen], f"Turnbull, {MOST_TURNBULL_ROWS:,} of the rows"
    rows, index = np.unique(rows, axis=0, return_inverse=True)
    weights = np.bincount(index.ravel(), weights)
    lower, upper, entered = (rows[:, j] for j in range(3))
    lower = np.where(lower == upper, np.nextafter(lower, -np.inf), np.maximum(lower, entered))
    # Mass can lie only from a lower end to an upper end (or an entry) with no other end between.
    closing = np.concatenate([upper, entered[entered > -np.inf]])
    ends = np.unique(np.concatenate([lower, closing]))
    holds = np.isin(ends[:-1], lower) & np.isin(ends[1:], closing)
    start, x = ends[:-1][holds], ends[1:][holds]
    first, last, seen_from = start.searchsorted(lower), x.searchsorted(upper, "right"), start.searchsorted(entered)
    mass, slots = np.full(len(x), 1 / len(x)), len(x) + 1
    for _ in range(min(int(MOST_TURNBULL_WORK / len(rows)), 5000)):
        below = np.append(0.0, mass.cumsum())
        share = weights / np.maximum(below[last] - below[first], 1e-300)
        pull = np.bincount(first, share, slots) - np.bincount(last, share, slots)
        exposure = np.bincount(seen_from, weights / np.maximum(1 - below[seen_from], 1e-300), slots)
        mass = mass * np.maximum(pull.cumsum()[:-1], 0) / np.maximum(exposure.cumsum()[:-1], 1e-300)
        mass /= mass.sum()
        if np.abs(mass.cumsum() - below[1:]).max() < 1e-8:
            break
    kept = (mass > 1e-6 / len(x)) & (x < np.inf)
    finite = ends[np.isfinite(ends)]
    return Empirical(name, x[kept], np.minimum(mass.cumsum()[kept], 1), start[kept], float(finite[-1]))
