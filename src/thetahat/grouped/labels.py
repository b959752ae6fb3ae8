"""From `by=` to groups: their labels, in order, and the rows of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas

from thetahat.aliases import Array
from thetahat.data.arrays import as_array, list_places
from thetahat.data.excerpts import Columns, Rows, copied
from thetahat.data.table import Table, require_table
from thetahat.errors import DataError
from thetahat.grouped.inputs import names_columns


@dataclass(frozen=True)
class Grouping:
    """Group `g` has the labels `labels[name][g]` and the rows `order[offsets[g]:offsets[g + 1]]`.

    `order` is None where the rows are in that order already.
    """

    labels: Mapping[str, Array]
    offsets: Array
    order: Array | None

    @property
    def sizes(self) -> Array:
        """How many rows each group has."""
        return np.diff(self.offsets)

    def span(self, first: int, last: int) -> Rows:
        """The rows of the groups from `first` up to `last`."""
        rows = slice(int(self.offsets[first]), int(self.offsets[last]))
        return rows if self.order is None else self.order[rows]

    def rows(self, groups: Array) -> Rows:
        """The rows of some groups, given in rising order."""
        if groups[-1] - groups[0] == len(groups) - 1:
            return self.span(groups[0], groups[-1] + 1)
        sizes = self.offsets[groups + 1] - self.offsets[groups]
        rows = np.arange(sizes.sum()) + (self.offsets[groups + 1] - sizes.cumsum()).repeat(sizes)
        return rows if self.order is None else self.order[rows]


def label_sources(by: Any, table: Table) -> dict[str, Any]:
    """The parts of `by=` by name: each is a column's name, or labels of its own."""
    if isinstance(by, Mapping) or (hasattr(by, "columns") and getattr(by, "ndim", 2) == 2):
        names = by.keys() if isinstance(by, Mapping) else getattr(by, "column_names", by.columns)
        parts = {str(name): by[name] for name in names}
    else:
        listed = isinstance(by, list | tuple) and len(by) > 0
        arrays = listed and any(not isinstance(p, str | bytes | tuple) and hasattr(p, "__len__") for p in by[:8])
        several, parts = arrays or names_columns(by, table), {}
        for j, part in enumerate(by if several else [by], 1):
            name = part if isinstance(part, str) else getattr(part, "name", None)
            usable = isinstance(name, str) and name and name not in parts
            parts[str(name) if usable else f"group_{j}" if several else "group"] = part
    if not parts:
        raise DataError("by= is empty. Give a column's name, a list of names, or a label for each row.")
    return parts


def label_table(by: Any, table: Table) -> Table:
    """The labels of every row, with a column for each part of `by=`."""
    columns, levels = {}, {}
    for name, part in label_sources(by, table).items():
        if isinstance(part, str):
            found = require_table(table if table.names else None, part)
            columns[name], levels[name] = found.column(part), found.levels(part)
            continue
        tuples = isinstance(part, list | tuple) and any(isinstance(label, tuple) for label in part[:1])
        values = np.fromiter(part, object) if tuples else _labels(part)
        if values.ndim != 1:
            raise DataError(
                f"by= has shape {values.shape}, but must be a column's name, a list of names, or a label for each row."
            )
        columns[name], levels[name] = values, Table({name: part}).levels(name)
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise DataError(f"The parts of by= differ in length ({sorted(lengths)}); each needs a label for every row.")
    return Columns(columns, levels, table.place)


def _labels(part: Any) -> Array:
    values = as_array(part)
    # NumPy would turn the numbers and NaN in a list of text into text.
    return np.array(part, object) if values.dtype.kind == "U" and isinstance(part, list | tuple) else values


def group_rows(labels: Table, missing: str) -> Grouping:
    """The groups, sorted by label. Rows without a label are refused or left out, as `missing` says."""
    codes: Any = None
    for name in labels.names:
        own, count = _codes(labels.column(name), labels.levels(name))
        if len(absent := np.flatnonzero(own < 0)) and missing == "raise":
            raise DataError(
                f"The label {name!r} is missing in {list_places(absent, labels.place)}, so the group is unknown. Fill "
                "in the labels, or leave those rows out with missing='drop'."
            )
        if codes is None:
            codes = own
        else:
            both = np.where((codes < 0) | (own < 0), -1, codes * count + own)
            codes = pandas.factorize(both, sort=True)[0] - (both.min(initial=0) < 0)
    counts = np.bincount(codes + 1, minlength=1)
    offsets = np.concatenate(([0], counts[1:][counts[1:] > 0].cumsum()))
    order = None
    if counts[0] or (codes[1:] < codes[:-1]).any():
        order = _stable_order(codes + 1)[counts[0] :]
    firsts = offsets[:-1] if order is None else order[offsets[:-1]]
    return Grouping(copied(labels, labels.names, firsts).source, offsets, order)


def _stable_order(codes: Array) -> Array:
    """Sort 16 bits at a time, which NumPy does by radix and several times as fast as whole integers."""
    order = codes.astype(np.uint16).argsort(kind="stable")
    for shift in range(16, int(codes.max()).bit_length(), 16):
        order = order[(codes >> shift).astype(np.uint16)[order].argsort(kind="stable")]
    return order


def _codes(values: Array, levels: Sequence[Any] | None) -> tuple[Array, int]:
    """Each label's rank, or -1 where it is missing, and a bound on the ranks."""
    if values.dtype.kind in "iuUS" and len(values):
        # Labels usually come in runs, and only the first of each run needs looking up.
        heads = np.flatnonzero(np.concatenate(([True], values[1:] != values[:-1])))
        if 4 * len(heads) < len(values):
            ranks, count = _codes(values[heads], levels)
            return ranks.repeat(np.diff(heads, append=len(values))), count
    try:
        codes, distinct = pandas.factorize(values, sort=levels is None)
    except TypeError as error:
        raise DataError(f"The labels in by= must be text, numbers or dates that can be sorted ({error}).") from None
    if levels is None:
        return codes, len(distinct)
    return np.append(pandas.Index(levels).get_indexer(distinct), -1)[codes], len(levels)
