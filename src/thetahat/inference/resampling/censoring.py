"""How a sample came to be censored, estimated from its rows, so that simulated values can be censored alike."""

from collections.abc import Mapping

import numpy as np

from thetahat.aliases import Array


class _Limits:
    """Each row's limit on one side: known where the row is censored, and otherwise only known to be `reach` or more.

    An unknown limit is drawn from the Kaplan-Meier estimate of the limits, given that much: the
    conditional bootstrap. A row is under observation only above its `entry`.
    """

    def __init__(self, reach: Array, known: Array, entry: Array) -> None:
        limits, counts = np.unique(reach[known], return_counts=True)
        self.reach, self.limits = reach, np.append(limits, np.inf)
        if not len(limits):
            return
        # Searches for nearby values are several times quicker, so the rows are taken in order.
        unknown = np.flatnonzero(~known)
        self.unknown = unknown[reach[unknown].argsort(kind="stable")]
        at_risk = counts + np.sort(entry).searchsorted(limits) - np.sort(reach).searchsorted(limits, "right")
        chance = counts / np.maximum(at_risk, counts)
        self.hazard = np.concatenate(([0.0], np.cumsum(-np.log(np.maximum(1 - chance, 1e-20)))))
        self.passed = self.hazard[limits.searchsorted(reach[self.unknown])]

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        if len(self.limits) == 1:
            return self.limits
        limits = np.tile(self.reach, (count, 1))
        hazards = self.passed + rng.standard_exponential((count, len(self.unknown)))
        limits[:, self.unknown] = self.limits[self.hazard[1:].searchsorted(hazards, "right")]
        return limits


class Censoring:
    """The limits and inspection times of some rows. `window` holds their truncation limits."""

    def __init__(self, columns: Mapping[str, Array], window: tuple[Array, Array]) -> None:
        lower, upper = self.lower, self.upper = columns["y"], columns["upper"]
        right = upper == np.inf
        left = (lower == -np.inf) & ~right
        self.closed = ~(left | right)
        first, last = (np.broadcast_to(end, lower.shape) for end in window)
        self.right = _Limits(np.where(right, lower, upper), right, first)
        self.left = _Limits(-np.where(left, upper, lower), left, -last)
        self.inspected_once = not self.closed.any() and left.any() and right.any()
        self.ranged = self.closed & (lower < upper)
        self.bins = self._shared_bins()

    def _shared_bins(self) -> Array | None:
        """The ranges, where they are the classes of one table and not each row's own."""
        if not self.ranged.any():
            return None
        bins = np.unique([self.lower[self.ranged], self.upper[self.ranged]], axis=1)
        exact, widths = self.lower[self.lower == self.upper], bins[1] - bins[0]
        overlap = (bins[1, :-1] > bins[0, 1:] + 1e-9 * widths[1:]).any()
        rounded = not len(exact) and np.ptp(widths) <= 1e-6 * widths[0]
        return None if overlap or rounded or self._bin_of(exact, bins)[1].any() else bins

    @staticmethod
    def _bin_of(values: Array, bins: Array) -> tuple[Array, Array]:
        """The first class that reaches up to each value, and whether the value lies in it."""
        index = bins[1].searchsorted(values)
        return index, values > np.append(bins[0], np.inf)[index]

    def apply(self, values: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The lower and upper ends that would have been recorded for (replicates, rows) values."""
        if self.inspected_once:
            left = right = np.where(self.upper == np.inf, self.lower, self.upper)
        else:
            left, right = -self.left.draw(rng, len(values)), self.right.draw(rng, len(values))
        lower, upper = self._coarsen(values, rng) if self.ranged.any() else (values, values)
        below, above = values <= left, values > right
        lower = np.where(below, -np.inf, np.where(above, right, np.maximum(lower, left)))
        return lower, np.where(below, left, np.where(above, np.inf, np.minimum(upper, right)))

    def _coarsen(self, values: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        if self.bins is not None:
            index, inside = self._bin_of(values, self.bins)
            starts, ends = np.append(self.bins[0], np.inf), np.append(self.bins[1], -np.inf)
            between = (values, values) if (self.lower == self.upper).any() else (ends[index - 1], starts[index])
            return np.where(inside, starts[index], between[0]), np.where(inside, ends[index], between[1])
        # Each row is inspected at the pace of its own range. An open-ended row borrows another's.
        widths = self.upper - self.lower
        width = np.where(self.closed, widths, rng.choice(widths[self.closed], values.shape))
        anchor = np.where(self.lower > -np.inf, self.lower, np.where(self.upper < np.inf, self.upper, 0.0))
        steps = np.ceil((values - anchor) / width)
        lower, upper = anchor + (steps - 1) * width, anchor + steps * width
        return np.where(width > 0, lower, values), np.where(width > 0, upper, values)
