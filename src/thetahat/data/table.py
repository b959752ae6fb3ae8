"""Named columns from any data frame, a dict or a file."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.alignment import RowIndex, index_of, require_aligned
from thetahat.data.arrays import Place, as_vector, by_position, exact_array
from thetahat.data.labels import declared_order
from thetahat.errors import DataError, require_choice


class Table:
    """Columns by name, and the words for a row's place in them."""

    row_index: RowIndex = None

    def __init__(self, source: Any, place: Place = by_position) -> None:
        self.place = place
        self._fetched: dict[str, Any] = {}
        if isinstance(source, np.ndarray) and source.dtype.names:
            source = {name: source[name] for name in source.dtype.names}
        if isinstance(source, Mapping) or type(source).__module__.partition(".")[0] == "pandas" and source.ndim == 2:
            self.source, self.names = source, list(source.keys())
            if isinstance(source, Mapping):
                self.row_index = require_aligned({f"column {name!r}": column for name, column in source.items()})
            else:
                self.row_index = index_of(source)
            return
        import narwhals

        try:
            self.source = narwhals.from_native(source, eager_only=True)
        except TypeError:
            raise DataError(
                f"data is a {type(source).__name__}; it must be a pandas, Polars or PyArrow table, a dict of "
                "columns, or a path."
            ) from None
        self.names = self.source.columns

    def __len__(self) -> int:
        if not isinstance(self.source, Mapping):
            return len(self.source)
        return len(self.column(self.names[0])) if self.names else 0

    def __repr__(self) -> str:
        return (
            f"<table of {len(self):,} rows: {', '.join(map(str, self.names[:20]))}{', ...' * (len(self.names) > 20)}>"
        )

    def _native(self, name: str) -> Any:
        # A data frame builds a new object each time that it is asked for a column.
        if name not in self._fetched:
            column = self.source[name]
            self._fetched[name] = column.to_native() if hasattr(type(column), "to_native") else column
        return self._fetched[name]

    def column(self, name: str) -> Array:
        """A column of any kind of value."""
        require_choice("column", name, self.names)
        if self.names.count(name) > 1:
            raise DataError(f"{self.names.count(name)} columns are called {name!r}. Rename all but one.")
        return np.atleast_1d(exact_array(self._native(name), f"column {name!r}"))

    def numbers(self, name: str) -> Array:
        """A column of numbers, with NaN for what is missing."""
        return as_vector(self.column(name), f"Column {name!r}", self.place)

    def with_labels(self, names: Collection[str], as_text: bool = False) -> Table:
        """The same rows, of which these columns are wanted as labels. Only a file leaves a column's type open."""
        return self

    def levels(self, name: str) -> Sequence[Any] | None:
        """The declared order of a pandas categorical, Polars enum or Arrow dictionary column."""
        return declared_order(self._native(name))

    def decimal_marks(self, name: str) -> set[str]:
        """Those that a file's column may be written with. Labels that are not from a file have none."""
        return set()


def as_table(data: Any) -> Table | None:
    """The table for a `data=` argument."""
    if data is None or isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        from thetahat.data.files.opening import read_whole

        return read_whole(data)
    return Table(data)


def require_table(table: Table | None, name: str) -> Table:
    """The table in which to look up a column."""
    if table is None:
        raise DataError(f"{name!r} refers to a column, but there is no table. Pass one as data=.")
    return table


def resolve(value: Any, table: Table | None, name: str) -> Array:
    """The numbers that an argument stands for: its own, or a column's."""
    return require_table(table, value).numbers(value) if isinstance(value, str) else as_vector(value, name)
