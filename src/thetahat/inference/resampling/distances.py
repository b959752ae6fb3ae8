"""How far samples are from distributions, measured on the probability scale, for many samples at once.

Each row is carried through its own CDF. An exact value lands on a point; a count or a censored row
covers a range, over which its weight is spread evenly. Under the model, the rows together are uniform.
The results have a row for each sample, and columns for Kolmogorov-Smirnov, Cramer-von Mises,
Anderson-Darling and Pearson's chi-squared.
"""

import numpy as np

from thetahat.aliases import Array

MARGIN = 1e-15  # of the probability scale, which the integrals leave out at each end
NARROW = 1e-8  # a range of probability that is treated as a point


def cell_count(nobs: float) -> int:
    """Equally likely cells for Pearson's statistic: 2 n^(2/5), but with five rows expected in each."""
    return int(np.clip(min(2 * nobs**0.4, nobs / 5), 2, 100))


def _pearson(shares: Array, expected: Array | float, nobs: float) -> Array:
    return nobs * np.where(shares == expected, 0, (shares - expected) ** 2 / expected).sum(axis=1)


def _binned(index: Array, share: Array | None, cells: int) -> Array:
    """The total share in each cell, for each sample."""
    count, rows = index.shape
    flat = (index + np.arange(count)[:, None] * cells).ravel()
    totals = np.bincount(flat, None if share is None else share.ravel(), count * cells)
    return totals.reshape(count, cells) / (rows if share is None else 1)


def of_points(log_lower: Array, log_upper: Array, share: Array | None, nobs: float, cells: int) -> Array:
    """The distances of exact values, from their log tails in rising order. `share` is None for equal weights."""
    rows, u = log_lower.shape[1], np.exp(log_lower)
    step = 1 / rows if share is None else share
    middle = (np.arange(rows) + 0.5) / rows if share is None else share.cumsum(axis=1) - share / 2
    gap = u - middle
    ks = (np.abs(gap) + step / 2).max(axis=1)
    cvm = (step * (gap * gap + step * step / 12)).sum(axis=1)
    terms = step * (middle * log_lower + (1 - middle) * log_upper)
    if not np.isfinite(ad := terms.sum(axis=1)).all():
        # A value on an end of the support is there by construction, and is moved in by half a step.
        lower, upper = (np.where(tail > -np.inf, tail, np.log(step / 2)) for tail in (log_lower, log_upper))
        ad = (step * (middle * lower + (1 - middle) * upper)).sum(axis=1)
    index = np.clip((u * cells).astype(np.int64), 0, cells - 1)
    chi2 = _pearson(_binned(index, share, cells), 1 / cells, nobs)
    return np.column_stack([ks, nobs * cvm, -nobs * (1 + 2 * ad), chi2])


def of_ranges(lower: Array, upper: Array, share: Array, nobs: float, cells: int) -> Array:
    """The distances of rows that cover the probabilities from `lower` to `upper`."""
    count = len(lower)
    lower, upper = (np.clip(end, MARGIN, 1 - MARGIN) for end in (lower, upper))
    wide = upper - lower > NARROW
    slope, jump = np.where(wide, share / (upper - lower), 0), np.where(wide, 0, share)
    # The first cut is a hair below every row, so that it is sorted first.
    cuts = np.broadcast_to(np.clip(np.arange(cells + 1) / cells, 0.999 * MARGIN, 1 - MARGIN), (count, cells + 1))
    knots, level = np.concatenate([cuts, lower, upper], axis=1), np.zeros(cuts.shape)
    order = knots.argsort(axis=1) + np.arange(count)[:, None] * knots.shape[1]
    knots = knots.take(order)
    slope = np.concatenate([level, slope, -slope], axis=1).take(order).cumsum(axis=1)[:, :-1]
    jump = np.concatenate([level, jump, np.zeros(jump.shape)], axis=1).take(order)[:, :-1]
    first, last = knots[:, :-1], knots[:, 1:]
    width = last - first
    reached = (jump + slope * width).cumsum(axis=1)
    # Between two knots, the sample's CDF less the uniform one runs straight from `start` to `end`.
    end, rise = reached - last, slope - 1
    start = end - rise * width
    ks = np.where(width > 0, np.maximum(np.abs(start), np.abs(end)), 0).max(axis=1)
    cvm = (width * (start * start + start * end + end * end)).sum(axis=1) / 3
    at_zero, at_one = start - rise * first, end + rise * (1 - last)
    ad = at_zero**2 * np.log1p(width / first) + at_one**2 * np.log1p(width / (1 - last)) - rise * rise * width
    is_cut = order[:, 1:] % knots.shape[1] <= cells
    below = reached[is_cut].reshape(count, cells)[:, :-1]
    chi2 = _pearson(np.diff(below, axis=1, prepend=0, append=1), 1 / cells, nobs)
    return np.column_stack([ks, nobs * cvm, nobs * np.maximum(ad.sum(axis=1), 0), chi2])


def of_classes(values: Array, share: Array, edges: Array, below: Array, nobs: float) -> Array:
    """Pearson's statistic for counts in the classes that end at `edges`, where the CDF is `below`."""
    observed = _binned(edges.searchsorted(values), share, len(edges) + 1)
    return _pearson(observed, np.diff(below, axis=1, prepend=0, append=1), nobs)
