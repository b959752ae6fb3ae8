"""Files cut into batches of rows, each of which any process can read on its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.excerpts import Columns
from thetahat.data.files import TEXT_SUFFIXES, Dialect, parse_rows, read_table, sniff
from thetahat.data.reading.names import Names
from thetahat.data.table import Table
from thetahat.errors import DataError

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
BATCH_ROWS = 2**20  # of Parquet
BATCH_BYTES = 2**23  # of text


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name on whatever goes wrong in reading it."""
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
    except DataError as error:
        raise (error if str(path) in str(error) else DataError(f"In {path}: {error}")) from None


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _place(path: Path, unit: str, numbers: Sequence[int], row: int) -> str:
    return f"{unit} {numbers[row]} of {path}"


@dataclass(frozen=True)
class Batch:
    """At most `size` rows of a file that has the columns `names`. `stamp` tells whether it is still the same."""

    path: Path
    stamp: tuple[int, int]
    names: Names
    first: int
    size: int

    def read(self, names: Sequence[str]) -> Table:
        """A table with at least these columns."""
        with reading(self.path):
            if _stamp(self.path) != self.stamp:
                raise DataError(f"{self.path} has changed since the fit began. Fit it again.")
            return self._table({name: self.names.find(name) for name in names})

    def _table(self, spellings: dict[str, str]) -> Table:
        raise NotImplementedError


class ParquetBatch(Batch):
    """The rows from number `first`."""

    def _table(self, spellings: dict[str, str]) -> Table:
        import polars

        columns = [polars.nth(self.names.index(own)).alias(name) for name, own in spellings.items()]
        try:
            frame = polars.scan_parquet(self.path, glob=False).select(columns).slice(self.first, self.size).collect()
        except polars.exceptions.PolarsError as error:
            raise DataError(f"Cannot read {self.path} from row {self.first}: {error}. Write it again.") from None
        place = partial(_place, self.path, "row", range(self.first, self.first + self.size))
        levels = {name: list(kind.categories) for name, kind in frame.schema.items() if isinstance(kind, polars.Enum)}
        return Columns({series.name: _values(series) for series in frame}, levels, place)


def _values(series: Any) -> Array:
    import polars

    if series.dtype not in (polars.String, polars.Categorical, polars.Enum):
        return (series.cast(float) if series.dtype.is_decimal() else series).to_numpy()
    # One Python string for each label, and not for each row.
    labels = (series := series.cast(str)).drop_nulls().unique()
    codes = series.cast(polars.Enum(labels)).to_physical().cast(int).fill_null(-1)
    return np.array([*labels, None], object)[codes.to_numpy()]


@dataclass(frozen=True)
class TextBatch(Batch):
    """The lines from number `first`, which are the bytes in `span`."""

    dialect: Dialect
    span: range

    def _table(self, spellings: dict[str, str]) -> Table:
        with self.path.open("rb") as file:
            file.seek(self.span.start)
            table = parse_rows(file.read(len(self.span)), self.dialect, self.first)
        table.place = partial(_place, self.path, "line", table.lines)  # type: ignore[attr-defined]
        return table


def batches_of(path: Path) -> list[Batch]:
    """The batches that make up a file."""
    path, suffix = path.absolute(), path.suffix.lower()
    with reading(path):
        stamp = _stamp(path)
        if suffix in TEXT_SUFFIXES:
            return list(_text_batches(path, stamp))
        if suffix not in PARQUET_SUFFIXES:
            raise DataError(f"{path} cannot be read in batches. Convert it to Parquet or CSV.")
        table = read_table(path)
        names, rows = Names(table.names), len(table)
    return [ParquetBatch(path, stamp, names, i, min(BATCH_ROWS, rows - i)) for i in range(0, rows, BATCH_ROWS)]


def _text_batches(path: Path, stamp: tuple[int, int]) -> Iterator[Batch]:
    dialect = sniff(path)
    # Only the end of the file can hold a row of totals.
    inner = replace(dialect, options=replace(dialect.options, keep_totals=True))
    start, line = dialect.start, dialect.first_line
    with path.open("rb") as file:
        while start < stamp[0]:
            file.seek(start)
            block = file.read(BATCH_BYTES)
            last = start + len(block) >= stamp[0]
            length = len(block) if last else _whole_records(block, dialect.separator.encode(), line)
            lines = int(np.count_nonzero(np.frombuffer(block, np.uint8, length) == ord("\n")))
            size, span = lines + (last and not block.endswith(b"\n")), range(start, start + length)
            yield TextBatch(path, stamp, Names(dialect.names), line, size, dialect if last else inner, span)
            start, line = start + length, line + lines


def _whole_records(block: bytes, separator: bytes, line: int) -> int:
    """The length of a block up to its last line break that is not inside a quoted cell."""
    end = block.rfind(b"\n") + 1
    if b'"' in block:
        codes = np.frombuffer(b"\n" + block[:end], np.uint8)
        quotes = np.flatnonzero(codes == ord('"'))
        # A mark in the middle of a cell, as in 5" disk, opens nothing; one that opens a cell follows a separator.
        opens = np.isin(codes[quotes - 1], list(b'\n "' + separator))
        if not opens[::2].all():
            quotes = quotes[_effective(opens)]
        breaks = np.flatnonzero(codes == ord("\n"))
        end = int(breaks[quotes.searchsorted(breaks) % 2 == 0][-1])
    if not end:
        raise DataError(
            f"The row in line {line} is over {BATCH_BYTES:,} bytes long. Look for a quotation mark that is not closed, "
            "and end each line with a line feed."
        )
    return end


def _effective(may_open: Array) -> list[int]:
    """The quotation marks that open or close a cell."""
    marks: list[int] = []
    for mark, opens in enumerate(may_open.tolist()):
        if opens or len(marks) % 2:
            marks.append(mark)
    return marks
