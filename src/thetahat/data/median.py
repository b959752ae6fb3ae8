"""A few weighted rows with the median of a large sample, and the same mean distance from it."""

from collections.abc import Mapping, Sequence

import numpy as np

from thetahat.aliases import Array

Rows = Mapping[str, Array]  # "y", and perhaps "weights"

SLACK = 1e-9  # of the total weight, for rounding in its running sum


def bracket(rows: Rows, margin: float) -> tuple[float, float]:
    """The quantiles at one half, less and plus `margin`."""
    if "weights" not in rows:
        values = np.sort(rows["y"])
        reached = np.arange(1.0, len(values) + 1)
    else:
        order = rows["y"].argsort()
        values, reached = rows["y"][order], rows["weights"][order].cumsum()
    low, high = values.take(reached.searchsorted(reached[-1] * np.array([0.5 - margin, 0.5 + margin])), mode="clip")
    return low, high


def pooled_outside(rows: Rows, low: float, high: float) -> Rows:
    """The distinct values from `low` to `high` with their weights, and each side's weight at its mean."""
    y, weights = rows["y"], rows.get("weights")
    below, above = y < low, y > high
    inside = np.flatnonzero(below == above)
    if weights is None:
        values, totals = np.unique(y[inside], return_counts=True)
    else:
        values, places = np.unique(y[inside], return_inverse=True)
        totals = np.bincount(places, weights[inside])
    pieces: list[Rows] = [{"y": values, "weights": totals * 1.0}]
    for side, end, limits in ((below, low, (-np.inf, 0.0)), (above, high, (0.0, np.inf))):
        if total := float(np.count_nonzero(side) if weights is None else weights @ side):
            beyond = y - end  # summed apart from the end, so that a large offset costs no digits
            beyond.clip(*limits, out=beyond)
            pieces.append(_at_mean(end, float(beyond.sum() if weights is None else weights @ beyond) / total, total))
    return _joined(pieces)


def _at_mean(end: float, shift: float, total: float) -> Rows:
    """A weight shared between the two floats round `end + shift`, so that its mean is not rounded."""
    near = end + shift
    rest = shift - (near - end)
    other = np.nextafter(near, np.copysign(np.inf, rest))
    share = min(rest / (other - near), 0.5)
    return {"y": np.array([near, other]), "weights": total * np.array([1 - share, share])}


def narrowed(pieces: Sequence[Rows], low: float, high: float) -> Rows | None:
    """The least that must be kept of pieces pooled outside `low` and `high`; None unless the median is between."""
    rows = _joined(pieces)
    first, last = bracket(rows, SLACK)
    return pooled_outside(rows, first, last) if low <= first and last <= high else None


def _joined(pieces: Sequence[Rows]) -> Rows:
    return {key: np.concatenate([piece[key] for piece in pieces]) for key in ("y", "weights")}
