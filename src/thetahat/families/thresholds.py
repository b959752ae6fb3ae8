"""An end of the support that must stay clear of the data, searched for as the log of its gap to the nearest value.

`side` is 1 for an end below the data and -1 for one above it.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from thetahat.aliases import Real
from thetahat.families.hints import Chart
from thetahat.families.summary import Summary
from thetahat.kernels.ops import exp


def from_gap(side: float, log_gap: Real, *, low: Real, high: Real) -> Sequence[Real]:
    """The end that lies this far from the data."""
    return [(low if side > 0 else high) - side * exp(log_gap)]


def to_gap(side: float, end: Real, *, low: Real, high: Real) -> Sequence[Real]:
    """The inverse of `from_gap`."""
    return [np.log(low - end if side > 0 else end - high)]


def gap_chart(name: str, side: float) -> Chart:
    """The chart for a parameter that is such an end."""
    return Chart((name,), partial(from_gap, side), partial(to_gap, side))


def first_step(y: Summary, side: float) -> Real:
    """The distance between the two values nearest the end, or the data's spread if that is less."""
    excess = side * (y.x - (y.low if side > 0 else y.high))
    return np.minimum(np.where(excess > 0, excess, np.inf).min(axis=0), y.spread())


def least_log_gap(y: Summary, side: float) -> Real:
    """Nearer than this there is only a spike, or a peak that rounding hides."""
    nearest = np.maximum(1e-8 * first_step(y, side), 1e-12 * np.abs(y.low if side > 0 else y.high))
    return np.log(np.minimum(nearest, 1e-5 * y.spread()))
