"""Which peaks of a mixture's likelihood are artefacts.

A component that shrinks onto one value makes the likelihood infinite, and one that sits on a few
values which happen to lie close makes a tall, meaningless peak. A small cluster far from the rest
is real. Every measure here is a ratio or a count, so units do not matter.
"""

import numpy as np

from thetahat.aliases import Array

FEW = 5.5  # rows
NARROW = 0.1  # a component's width over that of the component in which it lies
TINY, SLIM = 3.5, 0.2  # the same two limits, for a component of two or three rows
CLUMP, CHANCE = 10.0, 10.0  # the rows that may lie close by chance, and the log-likelihood that they can gain
ISOLATED = 0.05  # rows that the other components expect beyond a cluster that is far from them


def counted(nobs: Array, rows: Array, least_weight: float) -> Array:
    """The rows that a sample stands for. Scaling every weight must not change what is a few rows."""
    return np.maximum(nobs / max(least_weight, 1.0), rows)


def spiked(
    x: Array, counts: Array, logs: Array, weights: Array, shares: Array, shrinks: Array, positive: bool, slopes: Array
) -> Array:
    """Whether each run has a degenerate component, among those that `shrinks` marks.

    The values `x` and their `counts` are (runs, rows), or one row for all runs. `logs`, the components'
    log densities, and the responsibilities `shares` are (runs, components, rows). `weights` is (runs, components).
    In a `positive` family, small values lie close as a matter of course, so they are also compared in their logs.
    `slopes` counts each component's coefficients beyond its intercepts.
    """
    held = shares * counts[:, None]
    sizes = held.sum(axis=2)
    # A width that suits any family: one over the density at a typical row.
    widths = np.exp(-np.einsum("skn,skn->sk", held, np.where(shares > 1e-100, logs, 0.0)) / sizes)
    limits = np.where(sizes < TINY, SLIM, NARROW)
    narrow = widths < limits * widths.max(axis=1, keepdims=True)
    found = np.zeros(len(logs), bool)
    # From here on, arrays have a row for each suspect: component j of some run.
    run, j = np.nonzero((narrow | ~(widths > 1e-3 * np.ptp(x, axis=1, keepdims=True))) & shrinks & (sizes > 1e-3))
    if not len(run):
        return found
    x, counts = x[run % len(x)], counts[run % len(counts)]
    own, size, each, total = held[run, j], sizes[run, j], np.arange(len(run)), counts.sum(axis=1)
    mode = np.where(own > 1e-3 * own.max(axis=1, keepdims=True), logs[run, j], -np.inf).argmax(axis=1)
    on_one_value = (own * (x == x[each, mode, None])).sum(axis=1) > 0.99 * size
    # The share of all rows that each other component expects within its own width of the suspect.
    around = np.nan_to_num(weights[run] * np.exp(logs[run, :, mode]) * widths[run])
    around[each, j] = 0
    host = around.argmax(axis=1)
    ratio = widths[run, j] / widths[run, host]
    if positive:
        log_x = np.log(np.where(x > 0, x, 1.0))
        lead = ((held[run, host] / sizes[run, host, None] - own / size[:, None]) * log_x).sum(axis=1)
        ratio *= np.exp(np.where((size < TINY) | (x <= 0).any(axis=1), 0.0, np.fmax(lead, 0)))
    inside = (total * around.sum(axis=1) > 4 * ISOLATED) & (ratio < limits[run, j])
    gain = total * np.log1p(-weights[run, j]) - (np.log1p(-np.minimum(shares[run, j], 1 - 1e-16)) * counts).sum(axis=1)
    # Each slope can take a trend through one more row, chosen among them all, and a repeat of a row comes with it.
    distinct, spent = (shares[run, j] * (counts > 0)).sum(axis=1), slopes[j]
    gain = np.where(spent, gain * distinct / size - spent * np.log((counts > 0).sum(axis=1)), gain)
    size = np.where(spent, distinct - spent, size)
    by_chance = (size < CLUMP) & (gain < CHANCE)
    found[run[on_one_value | (inside & ((size < FEW) | by_chance))]] = True
    return found
