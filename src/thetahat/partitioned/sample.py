"""A sample whose rows stay in their partitions. Only sums, and a subsample to start from, come back."""

from __future__ import annotations

import copy
from collections import Counter, UserDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NoReturn

import numpy as np

from thetahat.aliases import Array
from thetahat.data.median import SLACK, Rows, pooled_outside
from thetahat.data.partitions.mapping import Partitions
from thetahat.data.sample import KINDS, LEAST_PILOT, Sample, pilot_size, renamed_key, spread_rows
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.models.predictors import joined_rows
from thetahat.partitioned.reading import Reading

TALLIED = 2048  # counts below this are tallied in the first pass, and need no other


def needs_all_rows(what: str = "This") -> DataError:
    """The refusal of something that is not a sum over rows."""
    return DataError(
        f"{what} needs all the rows in memory, but the data is read in partitions. Load the columns, or a random "
        "sample of the rows, into a data frame and fit that."
    )


def positions(sizes: Array, count: int) -> list[Array]:
    """`count` rows spread over all the partitions, numbered within each."""
    rows, ends = spread_rows(int(sizes.sum()), count), sizes.cumsum()
    return [
        some - first for some, first in zip(np.split(rows, rows.searchsorted(ends[:-1])), ends - sizes, strict=True)
    ]


def concatenated(pieces: Sequence[Rows]) -> dict[str, Array]:
    """The columns of several samples, of which some may have no censored row."""
    keys = dict.fromkeys(key for piece in pieces for key in piece)
    return {key: joined_rows([piece.get(key, piece["y"]) for piece in pieces]) for key in keys}


class _Elsewhere(UserDict[str, Array]):
    """Columns that can be listed but not read."""

    def __getitem__(self, key: str) -> Array:
        raise needs_all_rows() if key in self else KeyError(key)


@dataclass
class Totals:
    """What is known of some rows without holding them."""

    size: int = 0
    dropped: int = 0
    low: float = np.inf
    high: float = -np.inf
    whole: bool = True
    kinds: Counter[str] = field(default_factory=Counter)  # the weight of each kind of row
    # How often each count occurs; None unless the rows are nothing but small counts.
    tally: Array | None = field(default_factory=partial(np.zeros, TALLIED, int))

    @classmethod
    def of(cls, sample: Sample, dropped: int) -> Totals:
        """The totals of rows that are in memory."""
        ends = [sample.columns[key] for key in ("y", "upper") if key in sample.columns]
        whole = all((np.rint(end[:8]) == end[:8]).all() and (np.rint(end) == end).all() for end in ends)
        low, high, tally = sample.low[0], sample.high[0], None
        if whole and len(sample.columns) == 1 and low >= 0 and high < TALLIED:
            tally = np.bincount(ends[0].astype(int), minlength=TALLIED)
        kinds = Counter({kind: nobs[0] for kind, nobs in sample.kinds.items()})
        return cls(sample.size, dropped, low, high, whole, kinds, tally)

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            self.size + other.size,
            self.dropped + other.dropped,
            min(self.low, other.low),
            max(self.high, other.high),
            self.whole and other.whole,
            self.kinds + other.kinds,
            None if self.tally is None or other.tally is None else self.tally + other.tally,
        )


class PartitionedSample(Sample):
    """One group of rows in partitions, of which `each` has the totals.

    `drawn` is a subsample of rows spread over the input. `rare` holds rows that such a subsample may
    lack and a regression cannot do without.
    """

    in_memory = False

    def __init__(
        self, rows: Partitions, reading: Reading, each: Sequence[Totals], drawn: Rows, rare: Sequence[Sample]
    ) -> None:
        totals = sum(each, Totals())
        self.rows, self.reading, self.rare = rows, reading, rare
        self.counts = np.array([own.size for own in each])  # of each partition's rows that are fitted
        # Where rows were left out, those drawn are no longer evenly spread over the rest.
        self.drawn = Sample(drawn) if (self.counts == rows.sizes).all() else None
        self.size, self.count, self.whole, self.tally = totals.size, 1, totals.whole, totals.tally
        self.offsets, self.sizes = np.array([0, self.size]), np.array([self.size])
        self.kinds = {kind: np.array([totals.kinds[kind]]) for kind in KINDS if kind in totals.kinds}
        self.nobs = np.array([totals.kinds.total()])
        self.low, self.high = np.array([totals.low]), np.array([totals.high])
        self.censored = self.kinds.keys() != {"exact"}
        self.checksum = None  # each batch of a file checks for itself that it has not changed
        self.columns = _Elsewhere.fromkeys(drawn, np.empty(0))

    def total(self, bind: Callable[[Sample], Any]) -> Any:
        if self.tally is not None:
            values = np.flatnonzero(self.tally)
            return bind(Sample({"y": values * 1.0, "weights": self.tally[values] * 1.0}))

        def evaluate(*arguments: Any) -> Any:
            return sum(self.rows.map(partial(_total, self.reading, bind, arguments)))

        return evaluate

    def pilot(self, least: int = LEAST_PILOT) -> Sample:
        count = pilot_size(self.size, least)
        if self.drawn is None or self.drawn.size != count:
            found = self.rows.map(partial(_drawn, self.reading), positions(self.counts, count))
            self.drawn = Sample(concatenated(list(chain(*found))))
        rare = [some.columns for some in self.rare] if count < self.size else []
        pilot = Sample(concatenated([self.drawn.columns, *rare]))
        pilot.low, pilot.high = self.low, self.high
        return pilot

    def _gathered(self, pick: Callable[[Rows], Rows]) -> Rows:
        """What a function picks from each stretch of the rows."""
        return concatenated(list(chain(*self.rows.map(partial(_picked, self.reading, pick)))))

    def near(self, points: Array, count: int) -> Array:
        nearest = partial(_nearest, points, count)
        return nearest(self._gathered(nearest))["y"]

    def about_median(self) -> Sample:
        """Two passes: one counts the rows between the subsample's values, and one keeps those in the median's bin."""
        edges = np.concatenate(([-np.inf], np.unique(self.pilot().columns["y"]), [np.inf]))
        reached = self.total(partial(_binned, edges))().cumsum()
        first, last = reached.searchsorted(reached[-1] * np.array([0.5 - SLACK, 0.5 + SLACK]))
        return Sample(self._gathered(partial(pooled_outside, low=edges[first], high=edges[last + 1])))

    def renamed(self, parameters: Mapping[str, str]) -> PartitionedSample:
        other = copy.copy(self)
        other.reading = replace(self.reading, renames=(*self.reading.renames, parameters))
        other.drawn = self.drawn and self.drawn.renamed(parameters)
        other.rare = [some.renamed(parameters) for some in self.rare]
        other.columns = _Elsewhere.fromkeys((renamed_key(key, parameters) for key in self.columns), np.empty(0))
        return other

    def groups(self, chosen: Array) -> Sample:
        return self if len(chosen) == 1 else self.take(chosen)

    def take(self, rows: Array, offsets: Array | None = None) -> NoReturn:
        raise needs_all_rows()

    @property
    def parts(self) -> NoReturn:
        raise needs_all_rows()


def _total(reading: Reading, bind: Callable[[Sample], Any], arguments: Sequence[Any], table: Table) -> Any:
    return sum(bind(sample)(*arguments) for sample in reading.samples(table))


def rows_of(sample: Sample, rows: Array) -> dict[str, Array]:
    """The columns at those of `rows` that the sample has."""
    rows = rows[(rows >= 0) & (rows < sample.size)]
    return {key: column.take(rows, axis=-1) for key, column in sample.columns.items()}


def _drawn(reading: Reading, table: Table, rows: Array) -> list[dict[str, Array]]:
    pieces = []
    for sample in reading.samples(table):
        pieces.append(rows_of(sample, rows))
        rows = rows - sample.size
    return pieces


def _binned(edges: Array, sample: Sample) -> Callable[[], Array]:
    return lambda: np.histogram(sample.columns["y"], edges, weights=sample.columns.get("weights"))[0]


def _picked(reading: Reading, pick: Callable[[Rows], Rows], table: Table) -> list[Rows]:
    return [pick(sample.columns) for sample in reading.samples(table)]


def _nearest(points: Array, count: int, rows: Rows) -> Rows:
    if len(values := np.unique(rows["y"])) > count:
        values = values[np.unique([np.abs(values - point).argpartition(count)[:count] for point in points])]
    return {"y": values}
