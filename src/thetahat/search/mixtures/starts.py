"""Starts for a lone mixture of single numbers, from a search over partitions of its rows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from thetahat.aliases import Array
from thetahat.data.condensed import condense
from thetahat.families.hints import At, Values
from thetahat.families.spikes import spiked
from thetahat.families.summary import Summary
from thetahat.models import predictors
from thetahat.models.composites.components import normalise
from thetahat.search.mixtures.em import assemble, component_logs, expect, for_all_runs, maximise
from thetahat.search.mixtures.soft_partitions import Partitions, dissolved, founded

if TYPE_CHECKING:
    from thetahat.search.mixtures.plan import MixtureSearch

MANY_PEAKS = 1000  # rows up to which a sample has shallow peaks that compete with the plain ones
MOST_MOVES = 1440  # starts on a stretch of the values, times the square of their components
SIZES = (2, 3, 4, 5, 6, 8, 10, 13, 17, 24, 34, 50, 75, 110, 170, 260)  # among few values, each may make a peak
LIGHT = 0.02  # a share so small that the start lies above the ridge on which two components are one
SMALL = 10  # rows of a component that has another peak for each value that it takes in or leaves out
CROWDS = 3  # stretches of each size that get a start


class _QuickEM:
    """EM on many partitions at once, whose M step is each family's own quick start."""

    def __init__(self, search: MixtureSearch, condensed: bool) -> None:
        self.search, self.mixture, self.active, summary = search, search.mixture, search.active, search.summary
        self.by_row = [
            name for name, value in summary.known.items() if np.ndim(value) and name in self.mixture.parameters
        ]
        self.known = {**summary.known, **{name: summary.known[name][:, None] for name in self.by_row}}
        self.x, self.share = search.model.in_base_units(summary.x, At(**search.plain_guess)), summary.share
        if condensed and not self.by_row:
            self.x, self.share = condense(self.x, self.share, self.mixture.discrete)
        self.counts = self.share * search.counted[0]

    def guess(self, partitions: Array) -> Values:
        """The M step."""
        x, ends = self.x, np.ones(len(partitions))
        columns = np.broadcast_to(x[:, None], (len(x), len(partitions)))
        y = Summary(columns, self.share[:, None], x.min() * ends, x.max() * ends, self.known, False)
        return self.search.component_hints.guess(y, {j: partitions[:, place].T for place, j in enumerate(self.active)})

    def logs(self, partitions: Array) -> tuple[Array, Array]:
        """After an M step, the active components' log densities, (runs, components, rows), and their log weights."""
        guess, runs = self.guess(partitions), len(partitions)
        at = At(
            **{name: value.T if name in self.by_row else np.reshape(value, (-1, 1)) for name, value in guess.items()}
        )
        logs, weights = component_logs(self.mixture, at, {"y": self.x})
        logs = np.broadcast_to(logs, (runs, self.mixture.k, len(self.x)))[:, self.active]
        return logs, np.broadcast_to(weights, (runs, self.mixture.k, 1))[:, self.active]

    def step(self, partitions: Array) -> tuple[Array, Array]:
        """The log-likelihoods, which are -inf where degenerate, and the next partitions."""
        logs, weights = self.logs(partitions)
        heights = normalise(shares := logs + weights, 1) @ self.counts
        if (shrinks := self.search.shrinks[self.active]).any():
            rows, parts = (self.x[None], self.counts[None]), (logs, np.exp(weights[:, :, 0]), shares)
            heights[spiked(*rows, *parts, shrinks, self.search.positive, np.zeros(len(shrinks)))] = -np.inf
        return np.where(heights < np.inf, heights, -np.inf), shares

    def starts(self, partitions: Array) -> Array:
        """The coordinates that partitions lead to."""
        partitions = blurred(partitions, self.share) if self.mixture.discrete else partitions
        return assemble(self.search, self.guess(partitions), {}, len(partitions))


def screened(search: MixtureSearch, rng: np.random.Generator, dense: list[tuple[float, float]]) -> Array:
    """The best ends of many runs of quick EM. Some try the `dense` ranges."""
    em, k, rows = _QuickEM(search, condensed=True), len(search.active), search.counted[0]
    x = em.x
    spans_decades = search.mixture.support.low == 0 and x.max() > 30 * np.median(x)
    points = np.log(x + x[x > 0].min()) if spans_decades else x  # clusters of such values show in their logs
    hints = [(x >= low) & (x <= high) for low, high in dense]
    partitions = Partitions(points[None], em.share, k, rng, hints)
    # A small sample has more peaks, and each costs less to find.
    count = min(k * (24 if rows < 2000 else 10 if rows < 20_000 else 6), 96)
    pool = partitions.explore(em.step, count, 2 + count // 5, search.alike, 0.01)[1]
    if hints and len(pool):  # in a large sample, EM's slow approach can hide what a narrow component gains
        pool = np.concatenate([pool, em.step(partitions.varied(pool, 0))[1]])
    if not (search.exact_steps and len(pool)):
        pool = np.concatenate([pool, partitions.fresh(3 * k)])
    if not search.shrinks.any():  # a few extra values at either end of the range may deserve a component
        moves = product(range(k), (x == x.min(), x == x.max()), (0.9, LIGHT))
        pool = np.concatenate([pool, [founded(pool[0], *move) for move in moves]])
    return em.starts(pool)


def blurred(partitions: Array, share: Array, trace: float = 1e-2) -> Array:
    """Partitions in which each component has a `trace` of every row.

    The verdict knows an edge, such as a rate of zero, by seeing a run travel there, so none may start on it.
    """
    partitions = partitions + trace * (partitions @ share)[..., None]
    return partitions / partitions.sum(axis=-2, keepdims=True)


def windowed(search: MixtureSearch, best: Array, rng: np.random.Generator) -> Array:
    """Starts in which one component of the `best` mixture has moved to a stretch of the sorted values.

    Newton's method climbs these directly: EM with a rough M step drifts off a shallow peak before it is seen.
    """
    em, k = _QuickEM(search, condensed=False), len(search.active)
    partition = _partition(search, best[None])[search.active]
    # With two like components, it makes no difference which of them moves.
    movers = range(1 if search.alike and k == 2 else k)
    rests = np.array([dissolved(partition, j) for j in movers])
    backgrounds = normalise(np.add(*em.logs(rests)), 1)
    even, moves = _even(em.x, em.share), []
    regrown = [window for shares in partition[search.shrinks[search.active]] for window in _regrown(em.x, shares)]
    for j, background in zip(movers, backgrounds, strict=True):
        # Only a component that can shrink has a use for a few close values. Ties make many windows the same.
        crowded = _crowded(em.x, em.counts, background) if search.shrinks[search.active[j]] else ()
        windows = (*crowded, *regrown, *even)
        moves += [(j, window) for window in {window.tobytes(): window for window in windows}.values()]
    chosen = (moves[i] for i in np.sort(rng.permutation(len(moves))[: max(MOST_MOVES // k**2, 20)]))
    return em.starts(np.array([founded(partition, j, window) for j, window in chosen]))


def rebalanced(search: MixtureSearch, best: Array) -> Array:
    """Starts in which each component of the `best` mixture in turn takes the doubtful rows from the others."""
    partition, k = _partition(search, best[None]), search.mixture.k
    odds = np.array([np.where(np.arange(k) == j, factor, 1.0) for j in search.active for factor in (30, 1e4)])
    partitions = partition * odds[:, :, None]
    return _fitted(search, partitions / partitions.sum(axis=1, keepdims=True))


def _even(x: Array, share: Array) -> list[Array]:
    """Overlapping stretches that each hold a third or a seventh of the rows."""
    order, ranks = x.argsort(), np.empty(len(x))
    ranks[order] = share[order].cumsum() - share[order] / 2
    windows = (abs(ranks * parts - middle / 2) <= 0.5 for parts in (3, 7) for middle in range(1, 2 * parts))
    return [window for window in windows if window.any()]


def _crowded(x: Array, counts: Array, logs: Array) -> Iterator[Array]:
    """For each of a range of sizes, the stretches of values that hold the most rows beyond what a density expects."""
    values, firsts, places = np.unique(x, return_index=True, return_inverse=True)
    counts, logs = np.bincount(places, counts), np.clip(logs[firsts], -700, 700)
    seen = np.r_[0, counts.cumsum()]
    due = seen[-1] * np.r_[0, (np.diff(values) * np.exp((logs[1:] + logs[:-1]) / 2)).cumsum()]
    for size in (size for size in SIZES if size < 0.4 * len(values)):
        held = seen[size:] - seen[:-size]
        # The values of a stretch span one gap fewer than their number; it is given one more on each side.
        expected = np.maximum(due[size - 1 :] - due[: 1 - size], 1e-12) * (size + 1) / (size - 1)
        gain = np.where(held > expected, held * np.log(held / expected) - held + expected, 0.0)  # Poisson's
        for _ in range(CROWDS):
            if not gain[first := int(gain.argmax())] > 0:
                break
            yield (x >= values[first]) & (x <= values[first + size - 1])
            gain[max(first - size + 1, 0) : first + size] = 0


def _regrown(x: Array, shares: Array) -> Iterator[Array]:
    """The stretch that a small component holds, with a value or two more or fewer at either end."""
    values, held = np.unique(x), x[shares > 0.5]
    if not 0 < len(held) <= SMALL:
        return
    first, last = values.searchsorted([held.min(), held.max()])
    for low, high in product(range(first - 2, first + 2), range(last - 1, last + 3)):
        if 0 <= low < high < len(values):
            yield (x >= values[low]) & (x <= values[high])


def scattered(search: MixtureSearch, rng: np.random.Generator) -> Array:
    """Many starts that EM has not touched, for when it has slid from every other onto a spike."""
    y, k = search.summary, len(search.active)
    partitions = Partitions(y.x[None], y.share, k, rng)
    fresh = partitions.fresh(12 * k)
    guesses = []
    for partition in np.concatenate([fresh, partitions.varied(fresh[::-1], 12 * k)]):
        shares = dict(zip(search.active, blurred(partition, y.share, 10 ** rng.uniform(-3, -0.5)), strict=True))
        guesses.append(search.locate({**search.plain_guess, **search.component_hints.guess(y, shares)})[0])
    return search.before_truncation(np.array(guesses))


def refitted(search: MixtureSearch, rng: np.random.Generator, count: int) -> Array:
    """Starts from fitting each component to its part of the rows, as formulas and censoring need."""
    columns, k = search.sample.columns, len(search.active)
    x = search.stand_ins
    weights = columns.get("weights", np.ones(len(x)))
    shares = Partitions(x[None], weights, k, rng).fresh(count)
    if designs := [column for key, column in columns.items() if key.startswith("design:")]:
        residuals = predictors.residuals(predictors.stacked([np.ones((1, len(x))), *designs]), x)
        # Lines that cross share no slice of the values or the residuals, so some start from a few random rows each.
        few = rng.random((count, k, len(x))) < (3 + max(map(len, designs))) / len(x)
        shares = np.concatenate(
            [shares[::2], Partitions(residuals[None], weights, k, rng).fresh(count // 2), few + 1e-3]
        )
    whole = np.zeros((len(shares), search.mixture.k, len(x)))
    whole[:, search.active] = shares
    return maximise(search, whole)


def inherited(search: MixtureSearch, parent: MixtureSearch, theta: Array) -> Array:
    """The start for a limit: each component fitted to the rows that it holds in the `parent`, at `theta`."""
    return _fitted(search, _partition(parent, theta)[None])


def merged(search: MixtureSearch, fuller: MixtureSearch, theta: Array) -> Array:
    """Starts from a mixture that has one component more, with each that could be the spare one dissolved in turn."""
    (gone,), partition = set(fuller.active) - set(search.active), _partition(fuller, theta)
    partitions = []
    for j in fuller.active:
        if fuller.kinds[j] == fuller.kinds[gone]:
            partitions.append(rest := dissolved(partition, j))
            rest[[j, gone]] = rest[[gone, j]]
    return _fitted(search, np.array(partitions))


def _partition(search: MixtureSearch, theta: Array) -> Array:
    """The responsibilities for a lone problem's small sample, at one row of coordinates."""
    return expect(search, theta, np.zeros(1, int), for_all_runs(search.small))[2][0]


def _fitted(search: MixtureSearch, partitions: Array) -> Array:
    weights = search.sample.columns.get("weights", np.ones(search.sample.size))
    return maximise(search, blurred(partitions, weights / weights.sum()) if search.model.discrete else partitions)
