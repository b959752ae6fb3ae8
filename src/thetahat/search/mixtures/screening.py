"""Climb from many starts on a mixture's small sample, and choose the few that are worth a climb on every row."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.problem import resolution
from thetahat.search.climb import climb
from thetahat.search.mixtures.starts import MANY_PEAKS, rebalanced, scattered, windowed
from thetahat.search.newton import Runs
from thetahat.search.newton_step import CONVERGED, ESCAPED

if TYPE_CHECKING:
    from thetahat.search.mixtures.plan import MixtureSearch

FLAT = 1e-6  # no finer than the verdict's, or a slow run that it repeats would stop short of where it got here
MOST_LEADS = 3
MOST_ROUNDS = 3  # of moving one component of the best mixture


class Screening(NamedTuple):
    """The starts that are worth a full climb, and each member's best run on the way to them."""

    starts: Array
    theta: Array
    heading: Array
    unsettled: Array


class _Tries:
    """Starts, (starts, count, size), with their runs and the heights of these, which are -inf where unusable."""

    def __init__(self, trial: MixtureSearch, starts: Array) -> None:
        self.trial, self.starts = trial, starts
        self.runs = runs = climb(trial.problem, starts, flat=FLAT)
        unusable = trial.degenerate(runs.theta, runs.which, runs.status == CONVERGED) | (runs.status >= ESCAPED)
        self.heights = np.where(unusable, -np.inf, runs.sums[:, 0]).reshape(-1, trial.count)

    def add(self, starts: Array) -> None:
        """Try more starts, (starts, size), of a lone problem."""
        more = _Tries(self.trial, starts[:, None])
        self.starts, self.heights = np.vstack([self.starts, more.starts]), np.vstack([self.heights, more.heights])
        self.runs = Runs.joined([self.runs, more.runs])

    def widen(self, rng: np.random.Generator) -> None:
        """Move components of the best mixture about while that gains, and scatter starts if all lead to spikes."""
        trial = self.trial
        for _ in range(MOST_ROUNDS if trial.counted[0] <= MANY_PEAKS and not trial.heir_of else 0):
            best = self.heights.max()
            run = self.heights.argmax() if best > -np.inf else self.runs.sums[:, 0].argmax()
            theta = self.runs.theta[run]
            self.add(rebalanced(trial, theta) if trial.slots else windowed(trial, theta, rng))
            if not self.heights.max() > best + 1e-3 * resolution(trial.problem):
                break
        if not self.heights.max() > -np.inf:
            self.add(scattered(trial, rng))

    def leads(self, margin: float) -> Array:
        """The runs to follow up, (leads, count): the best, the best peak, and those within `margin` of the best."""
        heights, settled = self.heights, self.runs.status.reshape(self.heights.shape) == CONVERGED
        # Among equal peaks the first start's comes first, and it is the user's.
        ranks = np.argsort(-np.round(heights / (1e-5 * resolution(self.trial.problem))), axis=0, kind="stable")
        if self.trial.count > 1:
            return np.vstack([ranks[0], np.where(settled, heights, -np.inf).argmax(axis=0)])
        heights, settled, kept = heights[:, 0], settled[:, 0], [ranks[0, 0]]
        if not settled[kept[0]] and heights[kept[0]] > -np.inf:
            # This run will start again. From a high start, on the ridge where components merge, rounding picks the way.
            tied = np.flatnonzero(~settled & (heights > heights[kept[0]] - 1e-5 * resolution(self.trial.problem)))
            kept = [tied[self.trial.likelihood.evaluate(self.starts[tied, 0], self.runs.which[tied])[:, 0].argmin()]]
        for run in ranks[(settled & (heights > -np.inf))[ranks]]:
            close = heights[kept[0]] - heights[run] < margin and heights[kept[-1]] - heights[run] > 1e-3 * margin
            if not settled[kept].any() or (close and len(kept) < MOST_LEADS):
                kept.append(run)
        return np.array(kept)[:, None]

    def escapee(self) -> int | None:
        """The highest run that beat the rest by passing a wall, where a component may be on the way to a limit."""
        trial, runs = self.trial, self.runs
        if trial.count > 1 or not any(own.limits() for own in trial.component_hints.own):
            return None
        higher = np.flatnonzero((runs.status == ESCAPED) & (runs.sums[:, 0] > self.heights.max()))
        if len(higher) and trial.shrinks.any():
            higher = higher[~trial.degenerate(runs.theta[higher], runs.which[higher], np.zeros(len(higher), bool))]
        return int(higher[runs.sums[higher, 0].argmax()]) if len(higher) else None


def screen(search: MixtureSearch) -> Screening:
    """What the search of the small sample finds, with like components in order."""
    trial, count, members = search.trial, search.count, np.arange(search.count)
    tries = _Tries(trial, search.raw_starts)
    if count == 1 and len(search.active) > 1:
        tries.widen(np.random.default_rng(search.seed))
    runs, raw = tries.runs, tries.starts.reshape(-1, search.size)
    chosen = (tries.leads(4 * resolution(trial.problem) if search.abridged else 0) * count + members).ravel()
    theta, settled = runs.theta[chosen], runs.status[chosen] == CONVERGED
    order = search.order(theta, runs.which[chosen])
    # The verdict has to see an unsettled run travel, so that one starts again.
    starts = search.permuted(np.where(settled[:, None], theta, raw[chosen]), order)
    if not search.abridged and count == 1 and settled[0]:
        # The history needs a path. With the components in order, this start may lead elsewhere, so the peak stays.
        starts = np.vstack([search.permuted(raw[chosen[:1]], order[:1]), starts])
    if (run := tries.escapee()) is None:
        best = chosen[:count]
        ends, ahead, order = runs.theta[best], runs.theta[best] + runs.heading[best], order[:count]
        unsettled = ~settled[:count] & (tries.heights.ravel()[best] > -np.inf)
    else:
        ends, ahead, order = raw[[run]], runs.theta[[run]], search.order(raw[[run]], members)
        unsettled = np.array([True])
    ends, ahead = search.permuted(ends, order), search.permuted(ahead, order)
    return Screening(starts.reshape(-1, count, search.size), ends, ahead - ends, unsettled)
