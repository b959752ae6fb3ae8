"""One part's share of a column: what it shows of the column's type, and its cells as numbers or as labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import show
from thetahat.data.files import cells as notation
from thetahat.data.files.names import tidy
from thetahat.data.files.options import not_utf8
from thetahat.data.files.texts import Texts
from thetahat.data.files.totals import Digest, digest
from thetahat.errors import DataError

if TYPE_CHECKING:
    from thetahat.data.files.parts import Part

Use = Literal["any", "labels", "text"]  # "labels" may be numbers, where those lose nothing of the text
SAMPLE = 200  # cells
MOST_SPELLINGS = 2000
DITTO_MARKS = ('"', "''", '-"-', "〃", "″", "”", "„")
CODE = r"^\s*-?(0[0-9]|[0-9]{16})[0-9]*\s*$"  # digits that a number would lose
# The ways to write a column such that each cell can be had back from its value.
STYLES: dict[str, Callable[[str], bool]] = {
    "truth": lambda cell: cell.casefold() in ("true", "false"),
    "digits": lambda cell: cell.removeprefix("-").isdecimal(),
    "shortest": lambda cell: notation.is_number(cell) and _is_written_by(show, cell),
    "with a point": lambda cell: notation.is_number(cell) and _is_written_by(repr, cell),
}


@dataclass
class Survey:
    """What one part shows of a column. It is small, whatever the part's size."""

    numbers: float = 0  # about how many cells are numbers
    words: float = 0  # and how many are neither numbers, limits nor missing
    has_gaps: bool = False  # whether some cells are empty
    styles: set[str] = field(default_factory=lambda: set(STYLES))
    spellings: set[str] = field(default_factory=set)  # some distinct cells
    marked: dict[str, str] = field(default_factory=dict)  # some cells that hold a point or a comma, and their places
    marks: set[str] = field(default_factory=set)  # the decimal marks that other columns prove
    decimal: str | None = None  # if it is known already
    semicolons: bool = False  # whether they divide the cells, as they do where a comma is the decimal mark
    strings: bool = False  # whether the file says that cells which look like numbers are text
    declared: Literal["text", "other", None] = None  # the type that a Parquet file gives the column
    levels: Sequence[Any] | None = None
    totals: Digest | None = None
    notes: Sequence[str] = ()
    size: int = 0


class Column:
    """A column of a part."""

    part: Part

    def census(self) -> tuple[float, float]:
        """About how many cells are numbers, and how many are words."""
        raise NotImplementedError

    def survey(self, use: Use) -> Survey:
        """The evidence for the column's type."""
        raise NotImplementedError

    def numbers(self, decimal: str, truths: bool, advice: str = "") -> Array:
        """The values, with NaN for what is missing. Words such as yes and no count if the column holds `truths`."""
        raise NotImplementedError

    def values(self) -> Array:
        """The cells of a column whose type the file declares."""
        raise NotImplementedError

    def labels(self) -> tuple[list[str | None], Array]:
        """The text of each distinct cell, or None if it is missing, and each row's place among them."""
        raise NotImplementedError

    def as_text(self) -> TextColumn:
        """The cells as they would stand in a text file."""
        raise NotImplementedError


class TextColumn(Column):
    """Cells of text. `typed` is "numbers" or "strings" where the file says which its digits are."""

    def __init__(self, part: Part, name: str, texts: Texts, typed: str = "") -> None:
        self.part, self.name, self.texts, self.typed, self.options = part, name, texts, typed, part.file.options
        self.parsed: dict[str, tuple[Array, Array]] = {}

    def as_text(self) -> TextColumn:
        return self

    @cached_property
    def _sample(self) -> dict[int, str]:
        """Cells from all along the column that are not missing, by row."""
        filled = np.flatnonzero(self.texts.ends > self.texts.starts)
        rows = filled[:: max(len(filled) // SAMPLE, 1)]
        cells = zip(rows.tolist(), self.texts[rows].cells, strict=True)
        found = {row: notation.plain(cell) for row, cell in cells if not self.options.is_missing(cell)}
        if found or len(rows) == len(filled):
            return found
        distinct, codes = self.texts.distinct
        firsts = zip(np.unique(codes, return_index=True)[1].tolist(), distinct, strict=True)
        return {row: notation.plain(cell) for row, cell in firsts if not self.options.is_missing(cell)}

    def census(self) -> tuple[float, float]:
        others = [cell for cell in self._sample.values() if not notation.is_number(cell)]
        words = sum(not notation.is_limit(cell) for cell in others)
        scale = np.count_nonzero(self.texts.ends > self.texts.starts) / max(len(self._sample), 1)
        return scale * (len(self._sample) - len(others)), scale * words

    def survey(self, use: Use) -> Survey:
        numbers, words = self.census()
        found = Survey(numbers, words, spellings=set(self._sample.values()), strings=self.typed == "strings")
        found.decimal = "." if self.typed == "numbers" else self.options.decimal
        found.has_gaps = bool((self.texts.ends == self.texts.starts).any())
        found.semicolons = self.part.separator == ";"
        marked = self._marked() if numbers and not found.decimal else {}
        proofs = notation.proven_marks(marked.values())
        found.marked = {cell: self.part.place(row) for row, cell in reversed(marked.items())}
        found.marks = self.part.marks if marked and not proofs else set()
        digits = all(map(STYLES["digits"], found.spellings))
        if use != "any" or words > numbers or found.strings or (digits and len(self.texts.rows_matching(CODE))):
            cells = [tidy(cell) for cell in self.texts.distinct[0] if not self.options.is_missing(cell)]
            found.spellings = {*cells[:MOST_SPELLINGS], *sorted(cells, key=len)[-1:]}
        else:
            cells = list(found.spellings)
        found.styles = {style for style, holds in STYLES.items() if all(map(holds, cells))}
        values = np.full(len(self.texts), np.nan)
        if numbers:
            guess = found.decimal or max(".,", key=lambda mark: (proofs[mark], found.marks == {mark}))
            values, dirty = self._parse(guess)
            found.spellings.update(map(tidy, self.texts[dirty[:SAMPLE]].cells))
        if not self.options.keep_totals and len(self.texts):
            found.totals = digest(values, self.part)
        found.size, found.notes = len(self.texts), self.part.notes
        return found

    def _marked(self) -> dict[int, str]:
        """Cells with a point or a comma, among them one that proves which is the decimal mark if any does."""
        marked = {row: cell for row, cell in self._sample.items() if "." in cell or "," in cell}
        if notation.proven_marks(marked.values()) or not len(rows := self.texts.rows_matching("[.,]")):
            return marked
        telling = rows[self.texts[rows].rows_matching(r"[.,]([0-9]{0,2}|[0-9]{4,})\s*$|[.,].*[.,]|^[-\s]*0")[:SAMPLE]]
        rows = np.union1d(rows[:SAMPLE], telling)
        return dict(zip(rows.tolist(), map(notation.plain, self.texts[rows].cells), strict=True))

    def _parse(self, decimal: str) -> tuple[Array, Array]:
        """The values, and the rows that are neither numbers nor missing."""
        if decimal not in self.parsed:
            values = self.texts.floats(decimal)
            rows = np.flatnonzero(np.isnan(values))
            cells, codes = self.texts[rows].distinct  # what people write: gaps, and marks between the thousands
            found = [
                np.nan if self.options.is_missing(c) else notation.number(notation.plain(c), decimal) for c in cells
            ]
            values[rows] = np.array(found, float)[codes]
            for mark in self.options.na or ():  # a mark such as -999 would pass for a value
                if (code := notation.number(str(mark), decimal)) is not None:
                    values[values == code] = np.nan
            self.parsed[decimal] = values, rows[np.array([value is None for value in found], bool)[codes]]
        return self.parsed[decimal]

    def numbers(self, decimal: str, truths: bool, advice: str = "") -> Array:
        if truths:
            labels, codes = self.labels()
            if all(label is None or label.casefold() in notation.TRUTH for label in labels):
                return np.array([label and notation.TRUTH[label.casefold()] for label in labels], float)[codes]
        values, dirty = self._parse(decimal)
        if len(dirty):
            others = f" ({len(dirty):,} cells of the column are not numbers.)" if len(dirty) > 1 else ""
            raise self.refusal(int(dirty[0]), self._fault(dirty, truths) + advice + others)
        return values

    def labels(self) -> tuple[list[str | None], Array]:
        cells, codes = self.texts.distinct
        labels = [None if self.options.is_missing(cell) else tidy(cell) for cell in cells]
        for code, label in enumerate(labels):
            if label in DITTO_MARKS:
                raise self.refusal(int(np.argmax(codes == code)), "which is a ditto mark. Write the label out.")
            if label and (label == notation.UNSTORED or ("\ufffd" in label and not self.options.encoding)):
                raise self.refusal(int(np.argmax(codes == code)), "")
        return labels, codes

    def cell(self, row: int) -> str:
        """The text in a row."""
        return self.texts[row : row + 1].cells[0].strip()

    def refusal(self, row: int, fault: str) -> DataError:
        """The error for a cell: the `fault`, unless it is that the cell could not be read at all."""
        cell, place = self.cell(row), self.part.place(row)
        if cell == notation.UNSTORED:
            return DataError(
                f"Column {self.name!r} has a formula in {place} whose result is not stored in the file. Open the "
                "workbook in a spreadsheet program, let it calculate, and save it."
            )
        if "\ufffd" in cell and not self.options.encoding:
            return not_utf8(f"Column {self.name!r} in {place} ({cell[:60]!r})")
        return DataError(f"Column {self.name!r} is {cell[:60]!r} in {place}, {fault}")

    def _fault(self, dirty: Array, holds_words: bool) -> str:
        """Why the first of some cells is not a number, and what to do."""
        cell, name, part = self.cell(dirty[0]), self.name, self.part
        skip = part.file.leaving_out(int(part.lines[dirty[0]]))
        if notation.is_number(cell):
            return "which has a different decimal mark from the rest. Write every number in the same way."
        if notation.is_limit(cell):
            return f"which is a limit and not a value. Fit it as censored, with th.Censored(*table.ranges({name!r}))."
        if tidy(cell).casefold() == name.casefold():
            return f"which repeats the header. Leave that {part.unit} out {skip}."
        if re.fullmatch(r"[\d.,]+ ?(-|–|to) ?[\d.,]+", cell):
            return (
                "which is a band and not a value. To fit bands, put their ends in two columns for th.Censored to read."
            )
        if notation.looks_numeric(cell):
            return (
                "which is not a plain number. Write it as one, in the unit of the others; if it is marked as censored, "
                "write it as in <0.05 or 17+."
            )
        if holds_words:
            return (
                "and holds labels, not numbers. If one of them marks an event, name it with "
                f"table.equals({name!r}, 'CODE'); otherwise choose another column."
            )
        if dirty.tolist() == [0] and len(self.texts) > 1 and not notation.is_nondetect(cell):
            return f"which is not a number. Correct it, or leave out a row of units {skip}."
        if notation.is_nondetect(cell):
            return "which says that the value is beyond a limit. Write the limit in its place, as in <0.05 or >100."
        return (
            "which is not a number. Correct it, or if nothing is known of the value, count it as missing with "
            f"{self.options.adding('na', cell)}."
        )


def _is_written_by(write: Callable[[float], str], cell: str) -> bool:
    value = notation.number(cell := cell.replace(",", "."), ".")
    return value is not None and write(value + 0.0) == cell
