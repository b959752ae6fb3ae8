"""The rows of one file or several as a table. A column is read, and its faults reported, only when it is used."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import Place
from thetahat.data.excerpts import joined_values
from thetahat.data.files.codes import Coded
from thetahat.data.files.columns import Column, Survey, TextColumn, Use
from thetahat.data.files.kinds import Kind, decide
from thetahat.data.files.parts import Part, place
from thetahat.data.table import Table

FACTOR = re.compile(r"\bC\(\s*(?:`([^`]+)`|([\w.]+))\s*(?=[,)])")
MOST_MARKS = 100  # missing cells of a column whose text is kept for messages


class FileInput(Coded):
    """What files have in common whether they are read whole or in parts: one type for each column."""

    is_settled = False  # whether this is one part of a larger input, which has decided the types

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts, self.names = parts, copy.copy(parts[0].names)
        self.uses: dict[str, Use] = {self.own(name): "text" for name in parts[0].file.options.labels}
        self.kinds: dict[tuple[str, Use], Kind] = {}
        self.derived: dict[str, Callable[[FileTable], Array]] = {}
        self.sizes: list[int] = []  # of the parts, once they have been read
        self.remarks: dict[str, None] = {}
        self.remark(parts, [part.notes for part in parts])

    def own(self, name: str) -> str:
        """The first file's spelling of a name."""
        with self.parts[0].file.blamed():
            return self.names.find(name)

    @property
    def notes(self) -> list[str]:
        """What a user should know of how the input was read, so far."""
        return list(self.remarks)

    def remark(self, parts: Sequence[Part], notes: Sequence[Sequence[str]]) -> None:
        """Take over the notes of some parts."""
        for part, own in zip(parts, notes, strict=True):
            self.remarks |= dict.fromkeys(note if part.file.alone else f"In {part.file.name}: {note}" for note in own)

    def with_labels(self, names: Collection[str], as_text: bool = False) -> Any:
        """The same input, in which these columns are labels: numbers only if those lose nothing of the text."""
        wanted = {self.own(name) for name in names if name in self.names} - {*self.derived}
        wanted = {name for name in wanted if self.uses.get(name) not in ("text", as_text or "labels")}
        if self.is_settled or not wanted:
            return self
        view = copy.copy(self)
        view.uses = self.uses | dict.fromkeys(wanted, "text" if as_text else "labels")
        return view

    def for_fit(self, arguments: Sequence[object], by: object) -> Any:
        """The input with labels in the columns of `by`, and in those that formulas name only as in C(g)."""
        formulas = " ".join(argument for argument in arguments if isinstance(argument, str) and "~" in argument)
        names = [quoted or bare for quoted, bare in FACTOR.findall(formulas)]
        names += [
            name for name in (by[: len(self.names)] if isinstance(by, list | tuple) else [by]) if isinstance(name, str)
        ]
        rest = FACTOR.sub("", formulas)
        return self.with_labels([name for name in names if not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", rest)])

    def key(self, name: str) -> tuple[str, Use]:
        """A column's name and its use."""
        return (name := self.own(name)), self.uses.get(name, "any")

    def kind(self, name: str) -> Kind:
        """A column's type."""
        self.settle([name])
        return self.kinds[self.key(name)]

    def settle(self, names: Sequence[str]) -> None:
        """Decide the types of some columns, in one pass."""
        if keys := [key for key in dict.fromkeys(map(self.key, names)) if key not in self.kinds]:
            for key, surveys in zip(keys, self.surveys(keys), strict=True):
                self.remark(self.parts, [survey.notes for survey in surveys])
                self.sizes[:] = [survey.size for survey in surveys]
                self.kinds[key] = decide(*key, self.parts, surveys)
                self.remarks |= dict.fromkeys(self.kinds[key].notes)

    def surveys(self, keys: Sequence[tuple[str, Use]]) -> Iterable[Sequence[Survey]]:
        """For each column and its use, a survey of each part."""
        raise NotImplementedError


class FileTable(FileInput, Table):  # type: ignore[misc]
    """Parts that are held in memory."""

    from_text = True

    def __init__(self, parts: Sequence[Part]) -> None:
        firsts = np.cumsum([0, *(len(part.lines) for part in parts)])
        super().__init__(parts)
        self.size = int(firsts[-1])
        self.marks: dict[int, str] = {}  # what stood in the missing cells met so far
        self.read: dict[Any, Array] = {}
        self.held: dict[str, list[Column]] = {}
        places = [partial(place, part.unit, part.lines, part.file.name) for part in parts]
        self.place = partial(_place, places, firsts, self.marks)

    def __len__(self) -> int:
        return self.size

    def shares(self, name: str) -> list[Column]:
        """Each part's share of a column."""
        if (name := self.own(name)) not in self.held:
            self.held[name] = [part.column(name) for part in self.parts]
        return self.held[name]

    def surveys(self, keys: Sequence[tuple[str, Use]]) -> list[list[Survey]]:
        return [[share.survey(use) for share in self.shares(name)] for name, use in keys]

    def holds_numbers(self, name: str) -> bool:
        """Whether a column has values, and most of them are numbers."""
        index = self.names.index(name)
        numbers, words = self.parts[0].column(index).census()
        return numbers >= words and numbers > 0 and self.uses.get(name) != "text"

    def levels(self, name: str) -> Sequence[Any] | None:
        """The order of a Parquet file's categories, or that of the values of labels such as 0.50 and 10.00."""
        return None if name in self.derived else self.kind(name).levels

    def column(self, name: str) -> Array:
        """Numbers if most cells are numbers, and otherwise labels, with None for what is missing."""
        if name in self.derived:
            return self.numbers(name)
        if (key := self.key(name)) not in self.read:
            self.read[key] = self._column(*key)
        return self.read[key]

    def _column(self, name: str, use: Use) -> Array:
        holds = self.kind(name).holds
        if holds in ("text", "truths"):
            return self._joined(name, lambda column: _labels(column, holds == "truths"))
        if holds == "declared":
            values = self._joined(name, lambda column: column.values())
        else:
            values = self.numbers(
                name, f" If it holds labels, say so with {self.parts[0].file.options.adding('labels', name)}."
            )
        if values.dtype.kind != "f" or (use == "any" and holds == "declared"):
            return values
        absent = np.isnan(values)
        if not ((np.rint(values) == values) & (np.abs(values) < (2**31 if use == "any" else 2**53)) | absent).all():
            return values
        if not absent.any():
            return values if holds == "declared" else values.astype(np.int64)
        return values if use == "any" else np.where(absent, np.array(None), np.nan_to_num(values).astype(np.int64))

    def numbers(self, name: str, advice: str = "") -> Array:
        """A column of numbers, with NaN for what is missing. `advice` ends the message about a cell that is neither."""
        if name in self.derived:
            return self.derived[name](self)
        if (name := self.own(name)) not in self.read:
            kind = self.kind(name)
            self.read[name] = self._joined(name, lambda c: c.numbers(kind.decimal(c.part.file), kind.wordy, advice))
        return self.read[name]

    def _joined(self, name: str, read: Callable[[Column], Array]) -> Array:
        """A column from each part's share. What stands in its first missing cells is kept, for the messages."""
        pieces, first = [], 0
        for column in self.shares(name):
            pieces.append(values := read(column))
            if isinstance(column, TextColumn) and values.dtype.kind == "f":
                rows = np.flatnonzero(np.isnan(values))[:MOST_MARKS]
                cells = zip((rows + first).tolist(), column.texts[rows].cells, strict=True)
                self.marks |= {row: cell.strip() for row, cell in cells}
            first += len(values)
        return pieces[0] if len(pieces) == 1 else joined_values([piece for piece in pieces if len(piece)] or pieces)

    def computed(self, label: str, function: Callable[[FileTable], Array], names: Sequence[str]) -> Array:
        return function(self)


def _labels(column: Column, truths: bool) -> Array:
    labels, codes = column.labels()
    if not truths:
        return np.array(labels, object)[codes]
    return np.array([label and label.casefold() == "true" for label in labels], object if None in labels else bool)[
        codes
    ]


def _place(places: Sequence[Place], firsts: Array, marks: Mapping[int, str], row: int) -> str:
    index = int(firsts.searchsorted(row, side="right")) - 1
    return places[index](row - int(firsts[index])) + (f" ({marks[row]!r})" if marks.get(row) else "")
