"""What `data=` may be besides a table in memory: files, and Dask data frames."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import Place
from thetahat.data.excerpts import joined_levels, joined_places, joined_values
from thetahat.data.files import TEXT_SUFFIXES, read_table
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.partitioned.batches import PARQUET_SUFFIXES, Batch, batches_of, reading
from thetahat.partitioned.partitions import DaskPartitions, Partitions

# Inputs up to these sizes are read whole, so that every feature works on them.
WHOLE_BYTES = 64 * 2**20
WHOLE_ROWS = 2**21
STREAMED = (*PARQUET_SUFFIXES, *TEXT_SUFFIXES)


class Source:
    """Columns by name, too large to read at once."""

    names: list[str]

    def select(self, names: Sequence[str]) -> Partitions:
        """The rows of some columns."""
        raise NotImplementedError

    def head(self) -> Table:
        """The first partition, from which to tell what the columns hold."""
        raise NotImplementedError


class Files(Source):
    """Parquet or delimited text files, read in batches by this process or by the workers of a Dask `client`."""

    def __init__(self, paths: Sequence[Path], client: Any = None) -> None:
        self.client = client
        self.batches: list[Batch] = [batch for path in paths for batch in batches_of(path)]
        if not self.batches:
            raise DataError(f"{paths[0]} has no rows, so there is nothing to fit.")
        self.names = self.batches[0].names

    def select(self, names: Sequence[str]) -> Partitions:
        readers = [partial(batch.read, names) for batch in self.batches]
        sizes = np.array([batch.size for batch in self.batches])
        if self.client is None:
            return Partitions(names, readers, sizes)
        return DaskPartitions(names, readers, sizes, self.client)

    def head(self) -> Table:
        return self.batches[0].read(self.names)


class Stacked(Table):
    """The tables of some small files, one after another. A column is read when it is first asked for."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.tables = {path: _named_table(path) for path in paths}
        self.names = self.tables[paths[0]].names
        self.place = joined_places(list(self.tables.values()))

    @property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        return [f"In {path}: {note}" for path, table in self.tables.items() for note in table.notes]

    def __len__(self) -> int:
        return sum(map(len, self.tables.values()))

    def _each(self, read: Callable[[Table], Any]) -> list[Any]:
        found = []
        for path, table in self.tables.items():
            with reading(path):
                found.append(read(table))
        return found

    def column(self, name: str) -> Array:
        return joined_values(self._each(lambda table: table.column(name)))

    def numbers(self, name: str) -> Array:
        return np.concatenate(self._each(lambda table: table.numbers(name)))

    def holds_numbers(self, name: str) -> bool:
        return next(iter(self.tables.values())).holds_numbers(name)

    def levels(self, name: str) -> Sequence[Any] | None:
        return joined_levels(self._each(lambda table: table.levels(name)))


def _named_table(path: Path) -> Table:
    with reading(path):
        table = read_table(path)
    table.place = partial(_in_file, path, table.place)
    return table


def _in_file(path: Path, place: Place, row: int) -> str:
    return f"{place(row)} of {path}"


def find_files(path: str | os.PathLike[str]) -> list[Path]:
    """The files that a path stands for, in order: itself, the tables in a folder, or the matches of a glob."""
    if not (text := os.path.expanduser(path)):
        raise DataError("data is an empty path. Give the path of a file, a folder or a glob.")
    path = Path(text)
    if os.path.isdir(path):
        found = [file for file in path.iterdir() if file.suffix.lower() in STREAMED]
    elif os.path.exists(path) or not set(text) & set("*?["):
        return [path]
    else:
        found = [Path(match) for match in glob.glob(text, recursive=True)]
    if not (found := sorted(file for file in found if file.is_file())):
        raise DataError(f"No Parquet or CSV file matches {text!r}. Check the folder and the pattern.")
    return found


def _too_large(paths: Sequence[Path]) -> bool:
    if not all(path.suffix.lower() in STREAMED and os.path.isfile(path) for path in paths):
        return False
    text = sum(path.stat().st_size for path in paths if path.suffix.lower() in TEXT_SUFFIXES)
    rows = accumulate(len(_named_table(path)) for path in paths if path.suffix.lower() in PARQUET_SUFFIXES)
    return text > WHOLE_BYTES or any(total > WHOLE_ROWS for total in rows)


def open_data(data: Any) -> Table | Source:
    """A table for files that are small, and a source for those that are not or for a Dask data frame."""
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | os.PathLike):
        from thetahat.partitioned.dask_input import DaskFrame

        return DaskFrame(data)
    if _too_large(paths := find_files(data)):
        return Files(paths)
    return _named_table(paths[0]) if len(paths) == 1 else Stacked(paths)
