"""A file, what the user says of it, and its parts, each of which any process can read on its own."""

import io
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from thetahat.aliases import Array
from thetahat.data.arrays import Place
from thetahat.data.files.cells import MISSING, plain, tidy
from thetahat.data.files.columns import Column, strings
from thetahat.errors import DataError, require_choice, unknown

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
FORMULA_FUNCTIONS = ("C", "I", "Q")  # for which a column called "c" must not stand in


@dataclass
class ReadOptions:
    """The keyword arguments of `read_table`, which describes them."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: Collection[int] = ()
    sheet: str | None = None
    encoding: str | None = None
    na: Collection[str] | None = None
    labels: Collection[str] = ()
    keep_totals: bool = False
    multiline: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            require_choice("decimal mark", self.decimal, (".", ","))
        if self.separator is not None:
            self.separator = separator = SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator) != 1 or separator in '"\r\n' or not separator.isascii():
                raise DataError(f"The separator is {separator!r}, but must be one character, 'tab' or 'space'.")
        for name in ("skip_lines", "na", "labels"):
            if isinstance(value := getattr(self, name), str | int):
                setattr(self, name, (value,))
        self.absent = MISSING if self.na is None else {"", *(plain(str(mark)).casefold() for mark in self.na)}

    def is_missing(self, cell: str) -> bool:
        """Whether a cell counts as missing."""
        return plain(cell).casefold() in self.absent

    def adding(self, option: str, *values: object) -> str:
        """The call that gives an option more values, for a message."""
        return f"read_table({option}={list(dict.fromkeys([*(getattr(self, option) or ()), *values]))})"


@dataclass(frozen=True, eq=False)
class File:
    """A file's path, or its bytes. `name` is what messages call it, if anything."""

    source: Path | bytes
    options: ReadOptions
    name: str = ""
    alone: bool = True  # whether it is the whole input
    constants: Mapping[str, str] = field(default_factory=dict)  # the columns that its folders' names give
    stamp: tuple[int, int] | None = None  # its size and time of change
    notes: tuple[str, ...] = ()  # on how the whole input was found

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """The bytes, if they are what they were. Whatever goes wrong in reading them gets the file's name."""
        try:
            with io.BytesIO(self.source) if isinstance(self.source, bytes) else open(self.source, "rb") as binary:
                if self.stamp and self.stamp != ((now := os.fstat(binary.fileno())).st_size, now.st_mtime_ns):
                    raise DataError(f"{self.name} has changed since the fit began. Fit it again.")
                yield binary
        except OSError as error:
            raise DataError(f"Cannot read {self.name or 'the file'}: {error.strerror or error}.") from None
        except DataError as error:
            raise self.blamed(error) from None

    def blamed(self, error: DataError) -> DataError:
        """An error that names the file."""
        return error if self.name in str(error) else type(error)(f"In {self.name}: {error}")

    def leaving_out(self, *lines: int) -> str:
        """The way to leave lines out, for a message. The option would take the same lines from every file."""
        return f"with {self.options.adding('skip_lines', *lines)}" if self.alone else "of the file"


class Names(list[str]):
    """A file's column names. An exact name comes first; failing that, case and spacing are ignored."""

    def _matches(self, name: object) -> list[str]:
        if (exact := [own for own in self if own == name]) or name in FORMULA_FUNCTIONS or not isinstance(name, str):
            return exact
        return [own for own in self if tidy(own).casefold() == tidy(name).casefold()]

    def __contains__(self, name: object) -> bool:
        return bool(self._matches(name))

    def find(self, name: str, file: File) -> str:
        """The file's own spelling of a name."""
        if not (matches := self._matches(name)):
            raise file.blamed(unknown("column", name, self))
        if len(matches) > 1:
            raise file.blamed(DataError(f"{len(matches)} columns are called {name!r}. Rename all but one."))
        return matches[0]


class Part:
    """Some rows of a file. What is read is kept, so work on a `copy.copy` to stay in flat memory."""

    unit = "line"
    separator = ""
    lines: Sequence[int] | Array  # each row's place in the file

    def __init__(self, file: File, names: Sequence[str], notes: Sequence[str] = ()) -> None:
        self.file, self.width, self.notes = file, len(names), tuple(notes)
        self.names = Names([*names, *(name for name in file.constants if name not in names)])

    def __len__(self) -> int:
        return len(self.lines)

    def stored(self, index: int) -> Column:
        """One of the `width` columns that the file holds."""
        raise NotImplementedError

    def column(self, name: str) -> Column:
        """A column of the file, or one that its folder's name gives."""
        if (index := self.names.index(name := self.names.find(name, self.file))) < self.width:
            return self.stored(index)
        return Column(self, name, pa.repeat(strings([self.file.constants[name]])[0], len(self)))

    @cached_property
    def gaps(self) -> dict[int, str]:
        """What stood in some of the missing cells met so far, by row."""
        return {}

    @cached_property
    def place(self) -> Place:
        """A row's place in words. It pickles without the cells."""
        return partial(_place, self.unit, self.lines, self.file.name, self.gaps)


def _place(unit: str, lines: Sequence[int] | Array, name: str, gaps: Mapping[int, str], row: int) -> str:
    return f"{unit} {lines[row]}" + (f" of {name}" if name else "") + (f" ({gaps[row]!r})" if gaps.get(row) else "")
