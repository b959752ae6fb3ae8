"""A distribution's mass on adjoining panels, which are halved until each is accurate. All masses are logs."""

from collections.abc import Callable

import numpy as np

from thetahat.aliases import Array
from thetahat.families.domains import Domain
from thetahat.numerics.roots import bisect

BLOCK = 4096  # panels that are measured at once
ACCURACY = 1e-8  # between a panel's rule and a coarser one, which is far more than the error of the finer
MOST_HALVINGS = 47
NOISY = 40  # panels of one job that fail together, where the density is noisy and halving would never end
DEPTH = 60.0  # below the largest panel, at which one need not be accurate
FAR_TAIL, FAR_DEPTH = -30.0, 36.0  # a tail below the first is measured afresh, to the second as its depth


class Panels:
    """The panels of each row of `sets`, its `owner`, in order. `bounds` says where each owner's begin.

    `before` and `after` are the masses on either side of a panel, and `total` is each owner's whole.
    """

    def __init__(self, density: Callable[..., Array], support: Domain, sets: Array) -> None:
        self.density, self.support, self.sets = density, support, sets

    def tail(self, x: Array, owner: Array, side: int) -> Array:
        """The log probability at or below x (side -1) or above it (side 1)."""
        raise NotImplementedError

    def quantile(self, q: Array, owner: Array) -> Array:
        """The smallest value whose CDF reaches q."""
        raise NotImplementedError

    def _rule(self, owner: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
        """The mass of each panel, and its relative error beyond what rounding explains."""
        raise NotImplementedError

    def _middle(self, starts: Array, stops: Array) -> Array:
        return (starts + stops) / 2

    def _log_density(self, x: Array, owner: Array) -> Array:
        """The user's function on a row of points for each owner."""
        return self.density(x, *(self.sets[0] if len(self.sets) == 1 else self.sets[owner].T[:, :, None]))

    def _measure(self, owner: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
        """`_rule`, a block at a time."""
        masses, errors = np.empty(len(owner)), np.empty(len(owner))
        for first in range(0, len(owner), BLOCK):
            some = slice(first, first + BLOCK)
            masses[some], errors[some] = self._rule(owner[some], starts[some], stops[some])
        return masses, errors

    def _split(self, job: Array, owner: Array, starts: Array, stops: Array, depth: float) -> tuple[Array, ...]:
        """Halve panels until each is accurate or `depth` below its job's largest: their jobs, ends and masses."""
        done, largest = [], np.full(job.max(initial=0) + 1, -np.inf)
        for level in range(MOST_HALVINGS + 1):
            masses, errors = self._measure(owner, starts, stops)
            best = largest.copy()
            np.maximum.at(best, job, masses)
            again = (errors > ACCURACY) & (masses > best[job] - depth) & (level < MOST_HALVINGS)
            noisy = np.bincount(job[again], minlength=len(best))[job] >= NOISY
            again &= ~noisy | (errors > 1e-3) & (level < 12)
            np.maximum.at(largest, job[~again], masses[~again])
            done.append([part[~again] for part in (job, starts, stops, masses)])
            if not again.any():
                break
            middle = self._middle(starts[again], stops[again])
            job, owner = np.tile(job[again], 2), np.tile(owner[again], 2)
            starts, stops = np.r_[starts[again], middle], np.r_[middle, stops[again]]
        return tuple(map(np.concatenate, zip(*done, strict=True)))

    def _cover(self, owner: Array, edges: Array) -> tuple[Array, ...]:
        """Accurate panels between a row of edges for each owner, in order: their owners, ends and masses."""
        owner, edges = owner.repeat(edges.shape[1] - 1), np.sort(edges, axis=1)
        owner, starts, stops, masses = self._split(owner, owner, edges[:, :-1].ravel(), edges[:, 1:].ravel(), DEPTH)
        order = np.lexsort((stops, starts, owner))
        return owner[order], starts[order], stops[order], masses[order]

    def _afresh(self, owner: Array, starts: Array, stops: Array) -> Array:
        """The mass of each range, accurate however small it is beside the whole."""
        job, _, _, masses = self._split(np.arange(len(owner)), owner, starts, stops, FAR_DEPTH)
        sums = np.full(len(owner), -np.inf)
        np.logaddexp.at(sums, job, masses)
        return sums

    def _keep(self, panels: tuple[Array, ...], below: Array | float, above: Array | float) -> None:
        """Add up panels that are in order within each owner, with the mass that lies outside them at each end."""
        order = np.argsort(panels[0], kind="stable")
        self.owner, self.starts, self.stops, self.masses = (part[order] for part in panels)
        self.bounds = self.owner.searchsorted(np.arange(len(self.sets) + 1))
        place = np.arange(len(order)) - self.bounds[self.owner]
        table = np.full((len(self.sets), place.max(initial=0) + 3), -np.inf)
        table[self.owner, place + 1], table[:, 0], table[:, -1] = self.masses, below, above
        rising, falling = (np.logaddexp.accumulate(side, axis=1) for side in (table, table[:, ::-1]))
        self.total = rising[:, -1]
        self.before, self.after = rising[self.owner, place], falling[:, ::-1][self.owner, place + 2]

    def _panel(self, levels: Array, wanted: Array, owner: Array) -> Array:
        """The last panel of each owner whose level is not above the one wanted, or else its first."""
        if len(self.sets) == 1:
            return np.maximum(levels.searchsorted(wanted, side="right") - 1, 0)
        return bisect(lambda panel: ~(levels[panel] <= wanted), self.bounds[owner], self.bounds[owner + 1]) - 1


def on_side(log_tail: Array, same: Array) -> Array:
    """A log probability where `same`, and elsewhere the log of its complement."""
    log_tail = np.minimum(log_tail, 0.0)
    return np.where(same, log_tail, np.log1p(-np.exp(log_tail)))
