"""What `data=` may be besides a table in memory: files, and Dask data frames."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from thetahat.data.files.kinds import Kind, Survey
from thetahat.data.files.opening import files_at, parts_of, text_bytes
from thetahat.data.files.parts import Names, Part, ReadOptions
from thetahat.data.files.table import Derivation, FileInput, FileTable, Key
from thetahat.data.partitions.mapping import DaskPartitions, Partitions, Reader
from thetahat.data.table import Table

# Inputs up to these sizes are read whole, so that every feature works on them.
WHOLE_BYTES = 64 * 2**20
WHOLE_ROWS = 2**21


class Source:
    """Columns by name, too large to read at once."""

    names: list[str]

    def select(self, names: Sequence[str]) -> Partitions:
        """The rows of some columns."""
        raise NotImplementedError


class Files(FileInput, Source):  # type: ignore[misc]
    """Files that are read part by part, by this process or by the workers of a Dask `client`."""

    client: Any = None

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__(parts)
        self.needs: dict[str, Sequence[str]] = {}

    def __repr__(self) -> str:
        return f"<files read in {len(self.parts):,} parts: {', '.join(self.names[:20])}>"

    def computed(self, label: str, function: Derivation, *names: str) -> str:
        self.names += [label] * (label not in self.derived)
        self.derived[label], self.needs[label] = function, names
        return label

    def _partitions(self, names: Sequence[str], readers: Sequence[Reader], sizes: Sequence[int]) -> Partitions:
        if self.client is None:
            return Partitions(names, readers, np.array(sizes))
        return DaskPartitions(names, readers, np.array(sizes), self.client)

    def surveys(self, keys: Sequence[Key]) -> Iterable[Sequence[Survey]]:
        tables = self._partitions([], [partial(_fresh, part) for part in self.parts], [])
        return zip(*tables.map(partial(_surveys, keys)), strict=True)

    def select(self, names: Sequence[str]) -> Partitions:
        self.settle(stored := [own for name in names for own in self.needs.get(name, [name])])
        kinds = {key: self.kinds[key] for key in map(self.key, stored)}
        sizes = {part: size for part, size in zip(self.parts, self.sizes, strict=True) if size} or {self.parts[0]: 0}
        readers = [partial(_table, part, self.names, kinds, self.derived) for part in sizes]
        return self._partitions(names, readers, list(sizes.values()))

    def head(self) -> FileTable:
        """The first part, from which to tell what the columns hold."""
        return _fresh(self.parts[0])


def _fresh(part: Part) -> FileTable:
    """A part as a table, whose rows are forgotten with it."""
    return FileTable([copy.copy(part)])


def _surveys(keys: Sequence[Key], table: FileTable) -> list[Survey]:
    return [survey for (survey,) in table.surveys(keys)]


def _table(part: Part, names: Names, kinds: Mapping[Key, Kind], derived: dict[str, Derivation]) -> Table:
    """A part as a table whose columns have the types of the whole input."""
    table = _fresh(part)
    for name, _ in kinds:  # in the thread that reads ahead
        getattr(table.shares(name)[0], "array", None)
    table.names, table.kinds, table.uses, table.derived = names, dict(kinds), dict(kinds.keys()), derived
    table.is_settled = True
    return table


def open_data(data: Any) -> Table | Source:
    """A table for files that are small, and a source for those that are not or for a Dask data frame."""
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | os.PathLike):
        from thetahat.data.partitions.dask_input import DaskFrame

        return DaskFrame(data)
    small = text_bytes(files := files_at(data, ReadOptions())) <= WHOLE_BYTES
    parts = parts_of(files, keep=small)
    small = small and sum(len(part) for part in parts if hasattr(part, "schema")) <= WHOLE_ROWS
    return FileTable(parts) if small else Files(parts)
