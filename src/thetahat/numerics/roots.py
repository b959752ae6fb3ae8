"""The least value at which a rising condition holds, for many conditions at once."""

from collections.abc import Callable

import numpy as np

from thetahat.aliases import Array

Condition = Callable[[Array], Array]


def bisect(holds: Condition, low: Array, high: Array) -> Array:
    """Search the integers above `low`, up to `high`, at which the condition is taken to hold."""
    while (low + 1 < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        reached = holds(middle) & (middle > low)
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


def least_count(holds: Condition, shape: tuple[int, ...]) -> Array:
    """Search the whole numbers from 0 to 2^62."""
    low, high = np.full(shape, -1), np.full(shape, 4)
    while (short := ~holds(high * 1.0) & (high < 2**62)).any():
        low, high = np.where(short, high, low), np.where(short, high << 4, high)
    return bisect(lambda count: holds(count * 1.0), low, high) * 1.0


def least_double(holds: Condition, shape: tuple[int, ...]) -> Array:
    """Search all doubles, by their rank: that takes 64 steps whatever their size."""

    def number(rank: Array) -> Array:
        return np.asarray(np.where(rank < 0, rank ^ np.int64(2**63 - 1), rank)).view(float)

    top = np.float64(np.inf).view(np.int64)
    return number(bisect(lambda rank: holds(number(rank)), np.full(shape, -top), np.full(shape, top)))
