"""From `by=` to groups: their labels, in order, and the rows of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import Rows, exact_array, list_places
from thetahat.data.excerpts import Columns
from thetahat.data.labels import declared_order, encode, is_mixed, of_one_type
from thetahat.data.sample import segment_rows
from thetahat.data.table import Table, require_table
from thetahat.errors import DataError
from thetahat.models.inputs import names_columns

LEAST_RUN = 4  # the mean length from which runs of equal labels are worth finding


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
        rows = segment_rows(self.offsets, groups)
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
        values = np.fromiter(part, object) if tuples else exact_array(part)
        if values.ndim != 1:
            raise DataError(
                f"by= has shape {values.shape}, but must be a column's name, a list of names, or a label for each row."
            )
        columns[name], levels[name] = values, declared_order(part)
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise DataError(f"The parts of by= differ in length ({sorted(lengths)}); each needs a label for every row.")
    return Columns(columns, levels, table.place)


def group_rows(labels: Table, missing: str) -> Grouping:
    """The groups, sorted by label. Rows without a label are refused or left out, as `missing` says."""
    columns = [labels.column(name) for name in labels.names]
    for name, column in zip(labels.names, columns, strict=True):
        if column.ndim != 1:
            raise DataError(f"Column {name!r} has shape {column.shape}, but must have one label for each row.")
    heads = _run_heads(columns)
    lengths = None if heads is None else np.diff(heads, append=len(labels))
    ranked = []
    for j, name in enumerate(labels.names):
        distinct, codes = encode(columns[j] if heads is None else columns[j][heads])
        if (levels := labels.levels(name)) is None and columns[j].dtype.kind == "O" and is_mixed(distinct):
            columns[j] = of_one_type(columns[j])
            distinct, codes = encode(columns[j])
        ranked.append(_ranks(distinct, codes, levels))
    for name, (own, _) in zip(labels.names, ranked, strict=True):
        if missing == "raise" and (own < 0).any():
            absent = np.flatnonzero((own < 0).repeat(1 if lengths is None else lengths))
            raise DataError(
                f"The label {name!r} is missing in {list_places(absent, labels.place)}, so the group is unknown. Fill "
                "in the labels, or leave those rows out with missing='drop'."
            )
    codes = ranked[0][0]
    for own, count in ranked[1:]:
        both = np.where((codes < 0) | (own < 0), -1, codes * count + own)
        codes = encode(both)[1] - (both.min(initial=0) < 0)
    counts = np.bincount(codes + 1, lengths, minlength=1).astype(int)  # rows without a label come first
    offsets = np.concatenate(([0], counts[1:][counts[1:] > 0].cumsum()))
    order = None
    if counts[0] or (codes[1:] < codes[:-1]).any():
        order = _stable_order(codes + 1 if lengths is None else (codes + 1).repeat(lengths))[counts[0] :]
    firsts = offsets[:-1] if order is None else order[offsets[:-1]]
    return Grouping({name: column[firsts] for name, column in zip(labels.names, columns, strict=True)}, offsets, order)


def _run_heads(columns: Sequence[Array]) -> Array | None:
    """The first row of each run of equal labels, which alone needs looking up. None unless runs are long."""
    if not len(columns[0]) or any(column.dtype.kind not in "iuUS" for column in columns):
        return None
    changes = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.r_[0, np.flatnonzero(changes) + 1] if LEAST_RUN * np.count_nonzero(changes) < len(changes) else None


def _stable_order(codes: Array) -> Array:
    """Sort 16 bits at a time, which NumPy does by radix and several times as fast as whole integers."""
    order = codes.astype(np.uint16).argsort(kind="stable")
    for shift in range(16, int(codes.max()).bit_length(), 16):
        order = order[(codes >> shift).astype(np.uint16)[order].argsort(kind="stable")]
    return order


def _ranks(distinct: Sequence[Any], codes: Array, levels: Sequence[Any] | None) -> tuple[Array, int]:
    """Each label's rank, or -1 where it is missing, and a bound on the ranks."""
    if levels is None:
        return codes, len(distinct)
    import pandas

    return np.append(pandas.Index(levels).get_indexer(distinct), -1)[codes], len(levels)
