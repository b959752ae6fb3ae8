"""The search for a mixture's peaks: many ways to share the rows among components, each improved by EM.

A partition is an array of responsibilities, (components, rows); many advance together. The first are
seeded afresh. Later ones take the best so far, dissolve one component and found it elsewhere.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from thetahat.aliases import Array

# One EM step: from partitions to their log-likelihoods (-inf where degenerate) and the next partitions.
Step = Callable[[Array], tuple[Array, Array]]

MOST_ROUNDS = 6
PATIENCE = 500  # cycles
SAME = 0.02  # the share of a component in which two partitions must differ to count as two


def accelerated(
    step: Step, state: Array, cycles: int, project: Callable[[Array], Array], tolerance: float
) -> tuple[Array, Array]:
    """EM with squared extrapolation (SQUAREM), for each state along the first axis until it gains under `tolerance`."""
    state, heights = state.copy(), np.full(len(state), -np.inf)
    active = np.arange(len(state))
    for cycle in range(cycles):
        start = state[active]
        first, once = step(start)
        plain, twice = step(once)
        slope = once - start
        bend = twice - once - slope
        ratio = np.einsum("skn,skn->s", slope, slope) / np.einsum("skn,skn->s", bend, bend)
        stride = np.fmin(np.fmax(np.sqrt(ratio), 1), 2.0 * 3**cycle)[:, None, None]
        leapt, after = step(project(start + stride * (2 * slope + stride * bend)))
        better = leapt >= plain
        twice[better], reached = after[better], np.where(better, leapt, plain)
        gain, state[active], heights[active] = np.abs(reached - first), twice, reached
        # A run that is far behind, and gains too slowly to catch up, is not worth finishing.
        moving = (gain > tolerance) & np.isfinite(reached) & (reached + PATIENCE * (gain + tolerance) > heights.max())
        if not len(active := active[moving]):
            break
    return heights, state


def _as_partitions(shares: Array) -> Array:
    shares = np.maximum(shares, 1e-100)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def dissolved(partition: Array, j: int) -> Array:
    """The partition in which the other components have shared out the rows of component j."""
    rest = partition.copy()
    rest[j] = 1e-9 * np.delete(partition, j, axis=0).sum(axis=0)  # a trace, so that it still has a density
    return rest / rest.sum(axis=0)


def founded(partition: Array, j: int, rows: Array, share: float = 0.9) -> Array:
    """The partition in which component j has left its place, and holds this `share` of each of the marked `rows`."""
    moved = dissolved(partition, j) * (1 - share * rows)
    moved[j] = np.maximum(share * rows, 1e-100)
    return moved


class Partitions:
    """Proposes partitions of weighted `points`, (columns, rows), among k components.

    Each of `hints` marks some rows that may deserve a component of their own.
    """

    def __init__(
        self, points: Array, weights: Array, k: int, rng: np.random.Generator, hints: Sequence[Array] = ()
    ) -> None:
        self.share, self.k, self.rng, self.hints = weights / weights.sum(), k, rng, hints
        centred = points - (points @ self.share)[:, None]
        self.points = centred / np.maximum(np.sqrt(centred**2 @ self.share), 1e-300)[:, None]
        self.least = min(3 * len(points) + 1, len(weights))  # rows on which a component can be founded

    def _pick(self, odds: Array) -> int:
        reached = odds.cumsum()
        return min(int(reached.searchsorted(self.rng.random() * reached[-1])), len(odds) - 1)

    def _distances(self, centre: Array) -> Array:
        offsets = self.points - centre[:, None]
        return np.einsum("dn,dn->n", offsets, offsets)

    def _by_centres(self, tries: int) -> Array:
        """The nearest of k centres, each the best of some `tries` far from those before it (k-means++)."""
        distances = [self._distances(self.points[:, self._pick(self.share)])]
        for _ in range(self.k - 1):
            nearest = np.min(distances, axis=0)
            options = [self._distances(self.points[:, self._pick(self.share * nearest)]) for _ in range(tries)]
            distances.append(min(options, key=lambda option: np.minimum(option, nearest) @ self.share))
        return np.argmin(distances, axis=0)

    def _by_slices(self, values: Array, sizes: Array) -> Array:
        """Consecutive stretches of some values, holding these shares of the rows."""
        order, labels = values.argsort(kind="stable"), np.empty(len(values), int)
        middles = self.share[order].cumsum() - self.share[order] / 2
        labels[order] = np.minimum(sizes.cumsum().searchsorted(middles), self.k - 1)
        return labels

    def fresh(self, count: int) -> Array:
        """Partitions by equal slices, by rings, by nearest centre and by random slices, in any order."""
        even, labels = np.full(self.k, 1 / self.k), []
        for i in range(count):
            if i < 2:
                found = self._by_slices(self._distances(0 * self.points[:, 0]) if i else self.points[0], even)
            elif i % 3:
                found = self._by_centres(3 if i % 3 == 1 else 1)
            else:
                found = self._by_slices(self.points[i // 3 % len(self.points)], self.rng.dirichlet(np.ones(self.k)))
            labels.append(self.rng.permutation(self.k)[found] if i else found)
        return _as_partitions((np.array(labels)[:, None] == np.arange(self.k)[:, None]) + self._faint(0.0))

    def _faint(self, members: Array | float) -> Array:
        """A trace of every row, so that a component founded on tied rows starts with some width."""
        return np.full(len(self.share), 1e-6 + 1e-3 * np.sum(self.share * members))

    def _newcomer(self, partition: Array, move: int) -> Array:
        """The rows that a new component takes: one side or the core of another, or a neighbourhood."""
        if move % 2:
            # Rows are picked evenly, not by weight, since a condensed sample keeps more of them in sparse places.
            distances = self._distances(self.points[:, self.rng.integers(len(self.share))])
            size = self.least * max(len(distances) / self.k / self.least, 1) ** self.rng.random()
            return 0.9 * (distances <= np.partition(distances, int(size) - 1)[int(size) - 1])
        host = partition[self._pick(np.sqrt(partition @ self.share))]
        share = host * self.share / (host @ self.share)
        offsets = self.points - (self.points @ share)[:, None]
        if move % 6 == 4:
            distances = np.einsum("dn,dn->n", offsets, offsets)
            return host * np.exp(-2 * np.nan_to_num(distances / (distances @ share)))
        side = offsets[:, self._pick(share)] @ offsets
        side = (offsets @ (share * side)) @ offsets  # a step of the power method turns it towards the long axis
        return host * (side > self.rng.uniform(0, 1.2) * np.sqrt(side**2 @ share))

    def varied(self, parents: Array, count: int) -> Array:
        """The first parent with each component moved to each hint, and `count` parents with one moved at random."""
        children = [founded(parents[0], j, hint) for hint, j in product(self.hints, range(self.k))]
        for move in range(len(children), len(children) + count):
            gone = int(self.rng.integers(self.k))
            child = dissolved(parents[self._pick(0.4 ** np.arange(len(parents)))], gone)
            taken = self._newcomer(child, move)
            child *= 1 - taken
            child[gone] = taken + 1e-3 * self._faint(taken)
            children.append(child)
        return _as_partitions(np.nan_to_num(children))

    def distinct(self, heights: Array, partitions: Array, most: int, alike: bool) -> list[int]:
        """The best partitions that differ; if the components are `alike`, by more than their order."""
        kept: list[int] = []
        marks = (partitions * self.share) @ np.vstack([np.ones_like(self.share), self.points, self.points**2]).T
        marks[:, :, 1:] /= marks[:, :, :1]
        marks[:, :, 0] = np.log(marks[:, :, 0]) / 4
        marks = np.sort(marks, axis=1) if alike else marks
        for i in np.argsort(-heights, kind="stable"):
            if len(kept) == most or not heights[i] > -np.inf:
                break
            if not (np.abs(marks[kept] - marks[i]).max(axis=(1, 2), initial=0) < SAME).any():
                kept.append(i)
        return kept

    def explore(
        self, step: Step, count: int, most: int, alike: bool, tolerance: float, first: Array | None = None
    ) -> tuple[Array, Array]:
        """The `most` best partitions and their log-likelihoods, from rounds of `count` while they improve.

        The `first` round is of fresh partitions, unless it is given.
        """
        heights, pool = np.empty(0), np.empty((0, self.k, len(self.share)))
        proposed = self.fresh(count) if first is None else first
        for _ in range(MOST_ROUNDS):
            best = heights.max(initial=-np.inf)
            reached, improved = accelerated(step, proposed, 4, _as_partitions, tolerance)
            ahead = self.distinct(reached, improved, max(count // 4, 1), alike)
            if ahead:
                reached[ahead], improved[ahead] = accelerated(step, improved[ahead], 6, _as_partitions, tolerance)
            heights, pool = np.concatenate([heights, reached]), np.concatenate([pool, improved])
            kept = self.distinct(heights, pool, most, alike)
            heights, pool = heights[kept], pool[kept]
            if kept and heights[0] < best + 30 * tolerance:
                break
            proposed = self.varied(pool, count) if kept else self.fresh(count)
        return heights, pool
