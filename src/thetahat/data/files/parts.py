"""A file is read in parts, each of which any process can read on its own. A small file has one."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from thetahat.aliases import Array
from thetahat.data.files.cells import proven_marks
from thetahat.data.files.columns import Column, TextColumn
from thetahat.data.files.names import Names
from thetahat.data.files.options import ReadOptions
from thetahat.data.files.texts import Texts
from thetahat.data.files.totals import summary_labels
from thetahat.errors import DataError

MARK_CELLS = 800  # in which to look for the decimal mark of a table


@dataclass(frozen=True, eq=False)
class File:
    """A file's path, or its bytes. `name` is what messages call it, if anything."""

    source: Path | bytes
    options: ReadOptions
    name: str = ""
    alone: bool = True  # whether it is the whole input
    constants: Mapping[str, str] = field(default_factory=dict)  # the columns that its folders' names give
    stamp: tuple[int, int] | None = None

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """The bytes, if they are what they were."""
        with (
            self.blamed(),
            io.BytesIO(self.source) if isinstance(self.source, bytes) else open(self.source, "rb") as file,
        ):
            if self.stamp and stamp(os.fstat(file.fileno())) != self.stamp:
                raise DataError(f"{self.name or self.source!s} has changed since the fit began. Fit it again.")
            yield file

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the file's name on whatever goes wrong in reading it."""
        try:
            yield
        except OSError as error:
            raise DataError(f"Cannot read {self.name or 'the file'}: {error.strerror or error}.") from None
        except DataError as error:
            raise (error if self.name in str(error) else type(error)(f"In {self.name}: {error}")) from None

    def leaving_out(self, *lines: int) -> str:
        """The way to leave lines out, for a message. The option would take the same lines from every file."""
        return f"with {self.options.adding('skip_lines', *lines)}" if self.alone else "of the file"


def stamp(status: os.stat_result) -> tuple[int, int]:
    """What tells whether a file is still the same."""
    return status.st_size, status.st_mtime_ns


class Part:
    """Some rows of a file. What is read is kept, so work on a `copy.copy` to stay in flat memory."""

    unit = "line"
    separator = ""
    lines: Sequence[int] | Array  # each row's place in the file

    def __init__(self, file: File, names: Sequence[str], notes: Sequence[str] = ()) -> None:
        self.file, self.width, self.notes = file, len(names), tuple(notes)
        self.names = Names([*names, *(name for name in file.constants if name not in names)])

    def note(self, note: str) -> None:
        """Add to what a user should know of how the part was read."""
        self.notes += (note,) * (note not in self.notes)

    def column(self, name: str | int) -> Column:
        """A column, by its name or its position."""
        with self.file.blamed():
            index = name if isinstance(name, int) else self.names.index(self.names.find(name))
        return self._column(index) if index < self.width else self._constant(self.names[index])

    def _column(self, index: int) -> Column:
        raise NotImplementedError

    def _constant(self, name: str) -> Column:
        cell, edges = Texts.of([self.file.constants[name]]).raw[:-1], np.arange(len(self.lines) + 1)
        return TextColumn(self, name, Texts(cell * len(edges) + b"\n", edges[:-1] * len(cell), edges[1:] * len(cell)))

    def place(self, row: int) -> str:
        """A row's place in words."""
        return place(self.unit, self.lines, self.file.name, row)

    @cached_property
    def called(self) -> dict[int, str]:
        """The rows with a label such as "Total", and those labels."""
        return {}

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that cells in the first rows can only be read with."""
        return set()


class TextPart(Part):
    """Rows whose cells are text."""

    def texts(self, index: int, rows: Array | slice = slice(None)) -> Texts:
        """The cells of a column."""
        raise NotImplementedError

    def _column(self, index: int) -> Column:
        return TextColumn(self, self.names[index], self.texts(index))

    @cached_property
    def called(self) -> dict[int, str]:
        return summary_labels(self.texts, self.width, len(self.lines))

    @cached_property
    def marks(self) -> set[str]:
        rows = slice(max(MARK_CELLS // self.width, 5))
        return set(proven_marks(cell for index in range(self.width) for cell in self.texts(index, rows).cells))


def place(unit: str, lines: Sequence[int] | Array, name: str, row: int) -> str:
    """The place of a row of a part, in words."""
    return f"{unit} {lines[row]}" + (f" of {name}" if name else "")
