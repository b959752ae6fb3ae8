"""Tables made of some rows of other tables. Each row keeps the place that it had in the input."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.alignment import RowIndex
from thetahat.data.arrays import EXACT_INTEGERS, Place, Rows, through
from thetahat.data.files.cells import TRUTH, number
from thetahat.data.labels import encode
from thetahat.data.table import Table
from thetahat.errors import DataError

Marks = Mapping[str, set[str]]


class Columns(Table):
    """Arrays by name, with the declared order of those that hold labels. It pickles if `place` does.

    Labels that were cut from a file keep its decimal `marks`, and its rule that "yes" or "2.50" is a number where one
    is needed.
    """

    def __init__(
        self, columns: Mapping[str, Array], levels: Mapping[str, Any], place: Place, marks: Marks | None = None
    ) -> None:
        super().__init__(columns, place)
        self.declared, self.marks = levels, marks or {}

    def adding(self, columns: Mapping[str, Array]) -> Columns:
        """The same rows with more columns."""
        return Columns({**self.source, **columns}, self.declared, self.place, self.marks)

    def numbers(self, name: str) -> Array:
        if (marks := self.decimal_marks(name)) and (labels := self.column(name)).dtype.kind == "O":
            values = {label: np.nan if label is None else _value(str(label), marks) for label in set(labels)}
            if None not in values.values():
                return np.fromiter(map(values.__getitem__, labels), float, len(labels))
        return super().numbers(name)

    def levels(self, name: str) -> Sequence[Any] | None:
        return self.declared.get(name)

    def decimal_marks(self, name: str) -> set[str]:
        return self.marks.get(name, set())


def _value(label: str, marks: set[str]) -> float | None:
    """The number that a label stands for, unless the marks leave that unclear."""
    values = {number(label, mark) for mark in marks} - {None}
    return values.pop() if len(values) == 1 else TRUTH.get(label.casefold())


class Excerpt(Table):
    """Some rows of a table, cut out only when a column is asked for. `converted` is shared between excerpts."""

    def __init__(self, whole: Table, rows: Rows, converted: dict[Any, Any]) -> None:
        self.whole, self.rows, self.converted = whole, rows, converted
        self.names, self.place = whole.names, through(whole.place, rows)

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start if isinstance(self.rows, slice) else len(self.rows)

    @property
    def row_index(self) -> RowIndex:  # type: ignore[override]
        index = self.whole.row_index
        return index[self.rows] if hasattr(index, "__getitem__") else index  # type: ignore[index]

    def _full(self, name: str, column: Array) -> Array:
        if len(column) != (size := len(self.whole)):
            raise DataError(
                f"Column {name!r} has {len(column):,} rows and the table has {size:,}; they must be as many."
            )
        return column

    def column(self, name: str) -> Array:
        if name not in self.converted:
            self.converted[name] = self._full(name, self.whole.column(name))
        return self.converted[name][self.rows]

    def numbers(self, name: str) -> Array:
        if (key := (name, float)) not in self.converted:
            try:
                self.converted[key] = self._full(name, self.whole.numbers(name))
            except DataError:  # the fault may lie in other rows
                self.converted[key] = None
        return super().numbers(name) if self.converted[key] is None else self.converted[key][self.rows]

    def levels(self, name: str) -> Sequence[Any] | None:
        return self.whole.levels(name)

    def with_labels(self, names: Collection[str], as_text: bool = False) -> Table:
        whole = self.whole.with_labels(names, as_text)
        return self if whole is self.whole else Excerpt(whole, self.rows, {})


def copied(table: Table, names: Sequence[str], rows: Rows | None = None) -> Columns:
    """Some columns and rows, holding no reference to the rest."""
    levels = {name: table.levels(name) for name in names}
    columns = {name: table.column(name) if rows is None else table.column(name)[rows] for name in names}
    return Columns(columns, levels, through(table.place, rows), {name: table.decimal_marks(name) for name in names})


def joined(tables: Sequence[Table], names: Sequence[str]) -> Columns:
    """The rows of several tables, one after another."""
    tables = [table for table in tables if len(table)] or tables[:1]
    columns = {name: joined_values([table.column(name) for table in tables]) for name in names}
    levels = {name: joined_levels([table.levels(name) for table in tables]) for name in names}
    marks = {name: {mark for table in tables for mark in table.decimal_marks(name)} for name in names}
    return Columns(columns, levels, joined_places(tables), marks)


def joined_values(pieces: Sequence[Array]) -> Array:
    """One column from its pieces. Numbers stay numbers where another piece holds text, and none is rounded."""
    kinds = {"f" if piece.dtype.kind in "biu" else piece.dtype.kind for piece in pieces}
    if len(kinds) == 1:
        whole = np.concatenate(pieces)
        integers = (piece for piece in pieces if piece.dtype.kind in "iu")
        if whole.dtype.kind != "f" or not any((np.abs(piece) >= EXACT_INTEGERS).any() for piece in integers):
            return whole
    return np.concatenate(pieces, dtype=object)


def joined_levels(orders: Sequence[Sequence[Any] | None]) -> Sequence[Any] | None:
    """The declared order of a column's labels: that of a piece which has them all, or else the sorted one."""
    declared = [order for order in orders if order is not None]
    if len(declared) < len(orders):
        return None
    longest = max([list(order) for order in declared], key=len)
    if all(list(filter(set(order).__contains__, longest)) == list(order) for order in declared):
        return longest
    return encode([label for order in declared for label in order])[0]


def joined_places(tables: Sequence[Table]) -> Place:
    """The places of the rows of several tables, one after another."""
    return partial(_joined_place, [table.place for table in tables], np.cumsum([0, *map(len, tables[:-1])]))


def _joined_place(places: Sequence[Place], firsts: Array, row: int) -> str:
    index = int(firsts.searchsorted(row, side="right")) - 1
    return places[index](row - int(firsts[index]))
