"""A sample: aligned columns, cut into one or more groups of rows that are fitted separately."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from thetahat.aliases import Array
from thetahat.data import median
from thetahat.data.scanning import BLOCK, Scan, blocks, scan
from thetahat.errors import DataError
from thetahat.kernels.runners.threads import spread

Evaluator = TypeVar("Evaluator")

KINDS = ("exact", "right", "left", "interval")  # of row, by how it is censored
PILOT_FROM = 8192  # below this many rows, a subsample saves nothing
LEAST_PILOT, MOST_PILOT, PILOT_SHARE = 1024, 8192, 32  # a subsample is one row in 32, within these limits
GOLDEN = (np.sqrt(5) - 1) / 2


def pilot_size(size: int, least: int = LEAST_PILOT) -> int:
    """How many of `size` rows a subsample takes."""
    return min(max(min(size // PILOT_SHARE, MOST_PILOT), least), size)


def segment_rows(offsets: Array, chosen: Array) -> Array:
    """The rows of some segments, one segment after another."""
    sizes = offsets[chosen + 1] - offsets[chosen]
    return np.arange(sizes.sum()) + (offsets[chosen + 1] - sizes.cumsum()).repeat(sizes)


def segment_sums(values: Array, offsets: Array) -> Array:
    """The sum over each segment, which may be empty."""
    if len(offsets) == 2:
        return np.add.reduce(values, keepdims=True, dtype=float)
    filled, sums = offsets[1:] > offsets[:-1], np.zeros(len(offsets) - 1)
    sums[filled] = np.add.reduceat(values, offsets[:-1][filled], dtype=float)
    return sums


@lru_cache(maxsize=8)
def spread_rows(size: int, count: int) -> Array:
    """`count` of `size` rows, one from each stretch, so that neither sorting nor a cycle biases them."""
    steps = np.arange(count)
    jitter = steps * steps * GOLDEN
    rows = ((steps + (jitter - np.floor(jitter))) * (size / count)).astype(np.int64)
    rows.flags.writeable = False  # it is shared
    return rows


def renamed_key(key: str, parameters: Mapping[str, str]) -> str:
    """A column's key, such as "design:mu", once some parameters have other names."""
    kind, colon, name = key.partition(":")
    return kind + colon + parameters.get(name, name)


@dataclass(frozen=True)
class Part:
    """The rows of one of the `KINDS`. `rows` is None where it is all of them."""

    kind: str
    columns: Mapping[str, Array]
    offsets: Array
    nobs: Array
    rows: Array | None = None


class Sample:
    """Float64 columns with rows along the last axis. Group `b` is the rows `offsets[b]:offsets[b + 1]`.

    "y" is the value. With censoring it is the lower end, and "upper" the upper. "weights" is
    optional, and a parameter may have "given:name" (its value), "design:name" and "offset:name".
    A design with a factor of many levels is a `CodedMatrix`, which stands in for the array.
    """

    in_memory = True  # false where the rows are in partitions, and `columns` can be listed but not read

    def __init__(self, columns: Mapping[str, Array], offsets: Array | None = None, scanned: Scan | None = None) -> None:
        self.columns, self.size = columns, len(columns["y"])
        self.offsets = np.array([0, self.size]) if offsets is None else offsets
        self.count = len(self.offsets) - 1
        self.sizes = self.offsets[1:] - self.offsets[:-1]
        self.nobs = segment_sums(columns["weights"], self.offsets) if "weights" in columns else self.sizes * 1.0
        self.censored, self.checksum = "upper" in columns, None
        # The support must reach down to `low` and up to `high`, or some row is impossible.
        if scanned:
            low, high, self.checksum = scanned
            self.low, self.high = np.array([low]), np.array([high])
        else:
            self.low = np.minimum.reduceat(columns.get("upper", columns["y"]), self.offsets[:-1])
            self.high = np.maximum.reduceat(columns["y"], self.offsets[:-1])

    def verify(self) -> None:
        """Large values are not copied, so check that the caller has not changed them since the fit."""
        if self.checksum and scan(self.columns["y"]).checksum != self.checksum:
            raise DataError("The data array was changed after it was fitted. Fit it again, or fit a copy.")

    def total(self, bind: Callable[[Sample], Evaluator]) -> Evaluator:
        """The function that `bind` makes for these rows. A sample in many partitions adds up one for each."""
        return bind(self)

    def take(self, rows: Array, offsets: Array | None = None) -> Sample:
        """Some rows, as one group or cut at `offsets`."""
        return Sample({name: column.take(rows, axis=-1) for name, column in self.columns.items()}, offsets)

    def distinct(self) -> Sample:
        """One group with equal rows merged into weights, in order of value. Repeats and order then leave no trace."""
        keys = ["y", *(key for key in self.columns if key not in ("y", "weights"))]
        lines = [c if isinstance(c := self.columns[key], np.ndarray) else c.as_keys() for key in keys]
        # A design's basis leaves equal rows apart in their last digits.
        lines = [line.round(10) if line.ndim > 1 else line for line in lines]
        _, firsts, places = np.unique(np.vstack(lines), True, True, axis=1)
        weights = np.bincount(places.ravel(), self.columns.get("weights")).astype(float)
        merged = Sample({**self.take(firsts).columns, "weights": weights})
        merged.low, merged.high = self.low, self.high
        return merged

    def near(self, points: Array, count: int) -> Array:
        """Values that include the `count` nearest to each of some points."""
        return self.columns["y"]

    def about_median(self) -> Sample:
        """A sample in memory with the same median, and the same mean distance from it."""
        if self.count > 1 or self.size <= 2 * BLOCK:
            return self
        # A subsample brackets the median to four standard errors, and one pass keeps only the rows between.
        count = int(self.size ** (2 / 3))
        low, high = median.bracket(self.take(spread_rows(self.size, count)).columns, 2 / np.sqrt(count))

        def pooled(rows: slice) -> median.Rows:
            return median.pooled_outside({key: column[rows] for key, column in self.columns.items()}, low, high)

        found = median.narrowed(spread(pooled, blocks(self.size)), low, high)
        return self if found is None else Sample(found)

    def groups(self, chosen: Array) -> Sample:
        """Some of the groups."""
        return self.take(segment_rows(self.offsets, chosen), np.concatenate(([0], self.sizes[chosen].cumsum())))

    def renamed(self, parameters: Mapping[str, str]) -> Sample:
        """The same rows, with the columns of some parameters under other names."""
        return Sample({renamed_key(key, parameters): column for key, column in self.columns.items()}, self.offsets)

    def pilot(self, least: int = LEAST_PILOT) -> Sample | None:
        """A subsample on which to find the maximum roughly, if the sample is large enough to need one."""
        count = pilot_size(self.size, least)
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
        for kind, mask in zip(KINDS, (exact, right, left, ~(exact | right | left)), strict=True):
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
