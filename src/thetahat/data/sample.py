"""A sample: aligned columns, cut into one or more groups of rows that are fitted separately."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.kernels.threads import spread

Evaluator = TypeVar("Evaluator")

SCAN_BLOCK = 65_536
PILOT_FROM = 8192  # below this many rows, a subsample saves nothing
GOLDEN = (np.sqrt(5) - 1) / 2


def scan(values: Array) -> tuple[float, float, Any]:
    """The least and greatest value (NaN if any is), and a checksum, in one pass through memory."""
    if len(values) <= SCAN_BLOCK:
        return np.minimum.reduce(values), np.maximum.reduce(values), None

    def some(first: int) -> tuple[float, float, int]:
        block = values[first : first + SCAN_BLOCK]
        return np.minimum.reduce(block), np.maximum.reduce(block), int(np.add.reduce(block.view(np.uint64)))

    lows, highs, sums = zip(*spread(some, range(0, len(values), SCAN_BLOCK)), strict=True)
    return np.min(lows), np.max(highs), sums


def all_whole(values: Array) -> bool:
    """Whether every value is a whole number, checked block by block."""
    blocks = [values[first : first + SCAN_BLOCK] for first in range(0, len(values), SCAN_BLOCK)]
    return all(spread(lambda block: (np.rint(block) == block).all(), blocks))


def segment_sums(values: Array, offsets: Array) -> Array:
    """The sum over each segment, which may be empty."""
    if len(offsets) == 2:
        return np.add.reduce(values, keepdims=True, dtype=float)
    filled, sums = offsets[1:] > offsets[:-1], np.zeros(len(offsets) - 1)
    sums[filled] = np.add.reduceat(values, offsets[:-1][filled], dtype=float)
    return sums


def spread_rows(size: int, count: int) -> Array:
    """`count` of `size` rows, one from each stretch, so that neither sorting nor a cycle biases them."""
    steps = np.arange(count)
    jitter = steps * steps * GOLDEN
    return ((steps + (jitter - np.floor(jitter))) * (size / count)).astype(np.int64)


@dataclass(frozen=True)
class Part:
    """The rows of one kind: "exact", "right", "left" or "interval". `rows` is None where it is all of them."""

    kind: str
    columns: Mapping[str, Array]
    offsets: Array
    nobs: Array
    rows: Array | None = None


class Sample:
    """Float64 columns with rows along the last axis. Group `b` is the rows `offsets[b]:offsets[b + 1]`.

    "y" is the value. With censoring it is the lower end, and "upper" the upper. "weights" is
    optional, and a parameter may have "given:name" (its value), "design:name" and "offset:name".
    """

    in_memory = True  # false where the rows are in partitions, and `columns` can be listed but not read

    def __init__(self, columns: Mapping[str, Array], offsets: Array | None = None, scanned: Any = None) -> None:
        self.columns, self.size = columns, len(columns["y"])
        self.offsets = np.array([0, self.size]) if offsets is None else offsets
        self.count = len(self.offsets) - 1
        self.sizes = self.offsets[1:] - self.offsets[:-1]
        self.nobs = segment_sums(columns["weights"], self.offsets) if "weights" in columns else self.sizes * 1.0
        self.censored, self.checksum = "upper" in columns, scanned and scanned[2]
        # The support must reach down to `low` and up to `high`, or some row is impossible.
        if scanned:
            self.low, self.high = np.array(scanned[:1]), np.array(scanned[1:2])
        else:
            self.low = np.minimum.reduceat(columns.get("upper", columns["y"]), self.offsets[:-1])
            self.high = np.maximum.reduceat(columns["y"], self.offsets[:-1])

    def verify(self) -> None:
        """Large values are not copied, so check that the caller has not changed them since the fit."""
        if self.checksum and scan(self.columns["y"])[2] != self.checksum:
            raise DataError("The data array was changed after it was fitted. Fit it again, or fit a copy.")

    def total(self, bind: Callable[[Sample], Evaluator]) -> Evaluator:
        """The function that `bind` makes for these rows. A sample in many partitions adds up one for each."""
        return bind(self)

    def take(self, rows: Array, offsets: Array | None = None) -> Sample:
        """Some rows, as one group or cut at `offsets`."""
        return Sample({name: column.take(rows, axis=-1) for name, column in self.columns.items()}, offsets)

    def near(self, points: Array, count: int) -> Array:
        """Values that include the `count` nearest to each of some points."""
        return self.columns["y"]

    def about_median(self) -> Sample:
        """A sample in memory with the same median, and the same mean distance from it."""
        return self

    def groups(self, chosen: Array) -> Sample:
        """Some of the groups."""
        offsets = np.concatenate(([0], self.sizes[chosen].cumsum()))
        rows = np.arange(offsets[-1]) + (self.offsets[chosen] - offsets[:-1]).repeat(self.sizes[chosen])
        return self.take(rows, offsets)

    def renamed(self, parameters: Mapping[str, str]) -> Sample:
        """The same rows, with the columns of some parameters under other names."""
        keys = {key: key.partition(":") for key in self.columns}
        return Sample(
            {k + c + parameters.get(p, p): self.columns[key] for key, (k, c, p) in keys.items()}, self.offsets
        )

    def pilot(self, least: int = 1024) -> Sample | None:
        """A subsample on which to find the maximum roughly, if the sample is large enough to need one."""
        count = max(min(self.size // 32, 8192), least)
        if self.count > 1 or self.size <= max(PILOT_FROM, 4 * count):
            return None
        pilot = self.take(spread_rows(self.size, count))
        pilot.low, pilot.high = self.low, self.high
        return pilot

    @cached_property
    def parts(self) -> list[Part]:
        """The rows, split by how they are censored."""
        if not self.censored:
            return [Part("exact", self.columns, self.offsets, self.nobs)]
        lower, upper = self.columns["y"], self.columns["upper"]
        exact, right = lower == upper, upper == np.inf
        left = (lower == -np.inf) & ~right
        parts = []
        for kind, mask in (("exact", exact), ("right", right), ("left", left), ("interval", ~(exact | right | left))):
            if len(rows := np.flatnonzero(mask)):
                unused = {"left": "y", "interval": ""}.get(kind, "upper")
                columns = {name: column.take(rows, axis=-1) for name, column in self.columns.items() if name != unused}
                offsets = rows.searchsorted(self.offsets)
                nobs = segment_sums(columns["weights"], offsets) if "weights" in columns else np.diff(offsets) * 1.0
                parts.append(Part(kind, columns, offsets, nobs, rows))
        return parts

    @cached_property
    def kinds(self) -> dict[str, Array]:
        """The weight of each kind of row that is present, for each group."""
        return {part.kind: part.nobs for part in self.parts}


def collapse_ties(part: Part) -> Part:
    """The same part with equal rows merged into weights, where there are enough to matter."""
    names = [name for name in part.columns if name != "weights"]
    first = part.columns[names[0]]
    least = 512 if part.kind == "exact" else 32  # a tail costs far more than a density
    if len(part.offsets) > 2 or len(first) < least or len(names) > 3 or any(part.columns[n].ndim > 1 for n in names):
        return part
    seen = spread_rows(len(first), min(len(first), 256))
    if len(np.unique(sum((j + GOLDEN) * part.columns[name][seen] for j, name in enumerate(names)))) > 0.6 * len(seen):
        return part
    if len(first) > 4 * SCAN_BLOCK:
        # Block by block, so that memory stays flat; what is left of them all is merged again.
        starts = range(0, len(first), SCAN_BLOCK)
        pieces = spread(lambda i: _merged({n: c[i : i + SCAN_BLOCK] for n, c in part.columns.items()}, names), starts)
        columns = _merged({n: np.concatenate([piece[n] for piece in pieces]) for n in (*names, "weights")}, names)
    else:
        columns = _merged(part.columns, names)
    return Part(part.kind, columns, np.array([0, len(columns["weights"])]), part.nobs)


def _merged(columns: Mapping[str, Array], names: list[str]) -> dict[str, Array]:
    """The distinct rows of some columns, with their total weights."""
    size = len(columns[names[0]])
    levels, indices = zip(*(_levels(columns[name]) for name in names), strict=True)
    shape = [len(values) for values in levels]
    if np.prod(shape, dtype=float) > 4 * size + SCAN_BLOCK:
        return {"weights": np.ones(size), **columns}
    codes = indices[0] if len(names) == 1 else np.ravel_multi_index(indices, shape)
    weights = np.bincount(codes, columns.get("weights")).astype(float)
    present = np.flatnonzero(weights)
    distinct = zip(names, levels, np.unravel_index(present, shape), strict=True)
    return {name: values[index] for name, values, index in distinct} | {"weights": weights[present]}


def _levels(values: Array) -> tuple[Array, Array]:
    """Sorted values that include all of these, and the index of each."""
    low, high = values.min(), values.max()
    if low >= 0 and high <= len(values) and ((index := values.astype(np.int64)) == values).all():
        return np.arange(high + 1), index
    levels = np.unique(values)
    return levels, levels.searchsorted(values)
