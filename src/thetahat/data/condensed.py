"""A few hundred weighted values with nearly the same likelihood as a large sample, for any smooth density."""

import numpy as np

from thetahat.aliases import Array

MOST_EXACT = 320  # distinct values that are kept as they are
MOST_BUMPS = 3
AROUND = 4  # windows on each side of one, which give its background
# Where bins end: at quantiles, at ranks that thin out from each end, after the widest gaps, at even steps, and
# across each bump.
QUANTILES, TAIL_CUTS, WIDEST_GAPS, EVEN_CUTS, BUMP_CUTS = 80, 16, 24, 48, 13


def bumps(x: Array) -> list[tuple[float, float]]:
    """The stretches of sorted values that are the most surprisingly dense for their surroundings."""
    found: list[tuple[float, float, float]] = []
    size = max(8, len(x) // 8192)
    while size * (2 * AROUND + 1) < len(x) and size <= max(32, len(x) // 64):  # any wider shows in ordinary bins
        marks, reach = x[:: size // 2], 2 * AROUND
        low, high = marks[reach : -reach - 2], marks[reach + 2 : -reach]
        background = np.minimum(low - marks[: len(low)], marks[-len(low) :] - high) / AROUND
        ratio = np.where((low < high) & (high - low < background), background / (high - low), 1.0)
        gain = size * (np.log(ratio) - 1 + 1 / ratio)
        found += [(gain[i], low[i], high[i]) for i in np.argsort(-gain)[: 2 * MOST_BUMPS] if gain[i] > np.log(len(low))]
        size *= 2
    kept: list[tuple[float, float]] = []
    for _, first, last in sorted(found, reverse=True):
        if all(last < start or first > stop for start, stop in kept):
            kept.append((first, last))
    return kept[:MOST_BUMPS]


def _bin_starts(x: Array, gaps: Array) -> Array:
    """The first row of each bin of sorted values."""
    tails = np.geomspace(1, max(len(x) / QUANTILES, 6), TAIL_CUTS).astype(int)
    quantiles = np.linspace(0, len(x), QUANTILES, endpoint=False).astype(int)
    after_gaps = np.argpartition(gaps, -WIDEST_GAPS)[-WIDEST_GAPS:] + 1
    cuts = [x[np.r_[tails, len(x) - tails, quantiles, after_gaps]], np.linspace(x[0], x[-1], EVEN_CUTS)]
    cuts += [np.linspace(2 * low - high, 2 * high - low, BUMP_CUTS) for low, high in bumps(x)]
    return np.unique(x.searchsorted(np.minimum(np.concatenate(cuts), x[-1])))


def condense(values: Array, weights: Array | None, whole: bool) -> tuple[Array, Array]:
    """Sorted values and their weights.

    Each bin becomes two values with its mean and variance. Bins are narrow in the tails and at bumps,
    and end at the widest gaps, so a small cluster keeps its own where a random subsample would lose it.
    """
    if weights is None:
        x, weights = np.sort(values), np.ones(len(values))
    else:
        x, weights = values[order := values.argsort()], weights[order]
    gaps = np.diff(x)
    if np.count_nonzero(gaps) < MOST_EXACT:
        firsts = np.r_[0, np.flatnonzero(gaps) + 1]
        return x[firsts], np.add.reduceat(weights, firsts)
    firsts = _bin_starts(x, gaps)
    sizes, totals = np.diff(firsts, append=len(x)), np.add.reduceat(weights, firsts)
    low, high = x[firsts], x[firsts + sizes - 1]
    offsets = x - low.repeat(sizes)
    mean = np.add.reduceat(weights * offsets, firsts) / totals
    sd = np.sqrt(np.maximum(np.add.reduceat(weights * offsets**2, firsts) / totals - mean**2, 0))
    pairs = np.clip(low + mean + [[-1], [1]] * sd, low, high).T.ravel()
    points, places = np.unique(np.rint(pairs) if whole else pairs, return_inverse=True)
    return points, np.bincount(places, totals.repeat(2) / 2)
