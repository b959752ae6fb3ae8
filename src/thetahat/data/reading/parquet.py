"""Parquet files, of which only the columns that are used are read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thetahat.aliases import Array
from thetahat.data.arrays import by_position, unrounded
from thetahat.data.reading.names import Names
from thetahat.data.table import Table
from thetahat.errors import DataError

if TYPE_CHECKING:
    import polars


class ParquetTable(Table):
    """The columns of a Parquet file, given as its path or its bytes. Rows are counted from 0."""

    def __init__(self, source: Path | bytes) -> None:
        self.source, self.place = source, by_position
        self.loaded: dict[str, Array] = {}
        self.schema = self._query(lambda frame: frame.collect_schema())
        self.names: Names = Names(self.schema)

    def _query(self, ask: Callable[[polars.LazyFrame], Any]) -> Any:
        import polars

        try:
            return ask(polars.scan_parquet(self.source, glob=False))
        except (polars.exceptions.PolarsError, OSError) as error:
            raise DataError(f"Cannot read the Parquet file: {error}. Write it again.") from None

    def __len__(self) -> int:
        import polars

        return self._query(lambda frame: frame.select(polars.len()).collect().item())

    def holds_numbers(self, name: str) -> bool:
        """Whether a column's type is numeric."""
        return self.schema[name].is_numeric()

    def column(self, name: str) -> Array:
        """A column of any kind of value."""
        import polars

        if (name := self.names.find(name)) not in self.loaded:
            series = self._query(lambda frame: frame.select(polars.nth(self.names.index(name))).collect().to_series())
            series = series.cast(float) if series.dtype.is_decimal() else series
            self.loaded[name] = unrounded(series.to_numpy(), series)
        return self.loaded[name]

    def levels(self, name: str) -> Sequence[Any] | None:
        """The declared order of an enum column."""
        import polars

        dtype = self.schema[self.names.find(name)]
        return list(dtype.categories) if isinstance(dtype, polars.Enum) else None
