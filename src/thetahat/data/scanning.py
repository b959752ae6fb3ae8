"""What one pass over a column tells: its ends, and a checksum by which a later change to it shows."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from thetahat.aliases import Array
from thetahat.kernels.runners.engine import Switch
from thetahat.kernels.runners.threads import spread

BLOCK = 65_536  # rows that stay in cache together
STRETCH = 8 * BLOCK  # rows that a thread scans in one compiled call
MAGNITUDE = 2**63 - 1  # the bits of a float other than its sign


class Scan(NamedTuple):
    """The ends are NaN if any value is. Values of one block or less have no checksum, since a copy costs less."""

    low: float
    high: float
    checksum: bytes | None


def blocks(size: int, step: int = BLOCK) -> list[slice]:
    """`size` rows, cut into stretches of `step`."""
    return [slice(first, first + step) for first in range(0, size, step)]


def scan(values: Array) -> Scan:
    """The ends and checksum of contiguous float64 values."""
    if len(values) <= BLOCK:
        return Scan(np.minimum.reduce(values), np.maximum.reduce(values), None)
    if compiled := _SWITCH.choose(_SWITCH.begin(), 0.0):
        found = np.concatenate(spread(lambda rows: _compiled(compiled, values[rows]), blocks(len(values), STRETCH)))
        lows, highs, sums = found[:, 0].view(float), found[:, 1].view(float), found[:, 2]
    else:
        began = perf_counter()
        each = spread(lambda rows: _plain(values[rows]), blocks(len(values)))
        lows, highs, sums = map(np.array, zip(*each, strict=True))
        _SWITCH.charge(perf_counter() - began)
    ends = np.concatenate((lows, highs))
    return Scan(ends.min(), ends.max(), sums.tobytes())


def _plain(block: Array) -> tuple[float, float, int]:
    return np.minimum.reduce(block), np.maximum.reduce(block), np.add.reduce(block.view(np.int64))


def _compiled(fused: Callable[[Array, Array], None], values: Array) -> Array:
    found = np.empty(3 * -(-len(values) // BLOCK), np.int64)
    fused(values.view(np.int64), found)
    return found.reshape(-1, 3)


def _fused(bits: Array, found: Array) -> None:
    """`_plain` for each block in one loop, on the bits of the values: integer comparisons vectorise."""
    for j in range(len(found) // 3):
        block = bits[j * BLOCK : (j + 1) * BLOCK]
        low, high, total = MAGNITUDE, ~MAGNITUDE, np.uint64(0)
        for i in range(len(block)):
            # With the magnitude of a negative value flipped, bits sort as floats do, and NaN lies beyond infinity.
            key = block[i] ^ (block[i] >> 63 & MAGNITUDE)
            low, high, total = min(low, key), max(high, key), total + np.uint64(block[i])
        found[3 * j] = low ^ (low >> 63 & MAGNITUDE)
        found[3 * j + 1] = high ^ (high >> 63 & MAGNITUDE)
        found[3 * j + 2] = total


def _compile() -> Callable[..., None]:
    from thetahat.kernels.runners.cache import jit

    return jit(_fused, ["indices", "out indices"])


def _is_compiled() -> bool:
    from thetahat.kernels.runners.cache import has_machine_code

    return has_machine_code(__file__)


_SWITCH = Switch(_compile, _is_compiled)


def all_whole(values: Array) -> bool:
    """Whether every value is a whole number, checked block by block."""
    return all(spread(lambda rows: (np.rint(values[rows]) == values[rows]).all(), blocks(len(values))))
