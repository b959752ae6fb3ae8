"""One part's share of a column: its cells as numbers or as labels, and the message for a cell that is neither.

Arrays pass between NumPy and Arrow as buffers, because the usual calls import pandas and would double the start.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetahat.aliases import Array
from thetahat.data.files.cells import STARTS_AS_NUMBER, TRUTH, is_number, number, split_limit, tidy
from thetahat.errors import DataError

if TYPE_CHECKING:
    from thetahat.data.files.parts import Part

SAMPLE = 200  # cells
DITTO_MARKS = ('"', "''", '-"-', "〃", "″", "”", "„")
UNSTORED = "=formula"  # stands for a workbook's formula whose result is not in the file
BARE_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
NONDETECT = re.compile(r"(?i)[<>].*|n[./]?d\.?|b[dq]l|b?lo[dq]|tntc|trace|(not |non-?|un)detect(ed)?|censored")
NOT_UTF8 = (
    "is not UTF-8. Name the encoding: read_table(encoding='cp1252') is that of a CSV file from Excel in Western "
    "Europe or the Americas."
)


def strings(cells: Iterable[str]) -> pa.Array:
    """An Arrow array of some text."""
    encoded = [cell.encode(errors="replace") for cell in cells]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.LargeStringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def take(array: pa.Array, rows: Array) -> pa.Array:
    """Some rows of an Arrow array."""
    return array.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows.astype(np.int64))]))


def as_mask(truths: pa.Array) -> Array:
    """Arrow's truth values as NumPy's."""
    return np.from_dlpack(truths.cast("uint8")).view(bool)


class Column:
    """Cells of text. `typed` is "numbers" or "strings" where the file says which its digits are."""

    def __init__(self, part: Part, name: str, texts: pa.Array, typed: str = "") -> None:
        self.part, self.name, self.texts, self.typed, self.options = part, name, texts, typed, part.file.options
        self.parsed: dict[str, tuple[Array, Array]] = {}

    def cells(self, rows: Array) -> list[str]:
        """The text in some rows."""
        return [cell.strip() for cell in take(self.texts, rows).to_pylist()]

    def rows_matching(self, pattern: str) -> Array:
        """The rows in which a pattern is found."""
        return np.flatnonzero(as_mask(pc.match_substring_regex(self.texts, pattern)))

    @cached_property
    def filled(self) -> Array:
        """The rows that are not empty."""
        return np.flatnonzero(np.from_dlpack(pc.binary_length(self.texts)))

    @cached_property
    def sample(self) -> list[str]:
        """Cells from all along the column that are not missing."""
        cells = self.cells(self.filled[:: max(len(self.filled) // SAMPLE, 1)])
        return [tidy(c) for c in cells if not self.options.is_missing(c)] or list(filter(None, self.distinct[0]))

    def census(self) -> tuple[float, float]:
        """About how many cells are numbers, and how many are neither numbers, limits nor missing."""
        scale, others = len(self.filled) / max(len(self.sample), 1), [c for c in self.sample if not is_number(c)]
        return scale * (len(self.sample) - len(others)), scale * sum(not is_number(split_limit(c)[1]) for c in others)

    def parse(self, decimal: str) -> tuple[Array, Array]:
        """The values, and the rows that are neither numbers nor missing."""
        if decimal not in self.parsed:
            values = _bare_numbers(self.texts, decimal)
            rows = np.flatnonzero(np.isnan(values))
            others = take(self.texts, rows).dictionary_encode()  # gaps, and numbers as people write them
            found = [np.nan if self.options.is_missing(c) else number(c, decimal) for c in others.dictionary.tolist()]
            codes: Array = np.from_dlpack(others.indices)
            values[rows] = np.array(found, float)[codes]
            for mark in self.options.na or ():  # a mark such as -999 would pass for a value
                values[values == np.array(number(str(mark), decimal), float)] = np.nan
            self.parsed[decimal] = values, rows[np.array([value is None for value in found], bool)[codes]]
        return self.parsed[decimal]

    def numbers(self, decimal: str, wordy: bool, advice: str = "") -> Array:
        """The values, with NaN for what is missing. Words such as yes and no count in a `wordy` column."""
        if wordy:
            labels, codes = self.labels()
            truths = [TRUTH.get(label.casefold()) if label else np.nan for label in labels]
            if None not in truths:
                return np.array(truths)[codes]
        values, dirty = self.parse(decimal)
        if len(dirty):
            others = f" ({len(dirty):,} cells of the column are not numbers.)" if len(dirty) > 1 else ""
            raise self.refusal(dirty, self.fault(dirty, wordy) + advice + others)
        self._remember_gaps(np.isnan(values))
        return values

    def _remember_gaps(self, missing: Array) -> None:
        rows = np.flatnonzero(missing)[:SAMPLE]
        self.part.gaps.update(zip(rows.tolist(), self.cells(rows), strict=True))

    @cached_property
    def distinct(self) -> tuple[list[str | None], Array]:
        """The text of each distinct cell, or None if it is missing, and each row's place among them."""
        encoded = self.texts.dictionary_encode()
        labels = [None if self.options.is_missing(cell) else tidy(cell) for cell in encoded.dictionary.tolist()]
        return labels, np.from_dlpack(encoded.indices)

    def labels(self) -> tuple[list[str | None], Array]:
        """The `distinct` cells, if each can be a label."""
        labels, codes = self.distinct
        for code, label in enumerate(labels):
            if label and (label in (*DITTO_MARKS, UNSTORED) or ("\ufffd" in label and not self.options.encoding)):
                raise self.refusal(np.flatnonzero(codes == code), "which is a ditto mark. Write the label out.")
        self._remember_gaps(np.array([label is None for label in labels], bool)[codes])
        return labels, codes

    def refusal(self, rows: Array, fault: str) -> DataError:
        """The error for the first of some rows: the `fault`, unless it is that the cell could not be read at all."""
        (cell,), place = self.cells(rows[:1]), self.part.place(rows[0])
        if cell == UNSTORED:
            return DataError(
                f"Column {self.name!r} has a formula in {place} whose result is not stored in the file. Open the "
                "workbook in a spreadsheet program, let it calculate, and save it."
            )
        if "\ufffd" in cell and not self.options.encoding:
            return DataError(f"Column {self.name!r} in {place} ({cell[:60]!r}) {NOT_UTF8}")
        return DataError(f"Column {self.name!r} is {cell[:60]!r} in {place}, {fault}")

    def fault(self, dirty: Array, wordy: bool = False) -> str:
        """Why the first of some cells is not a number, and what to do."""
        (cell,), name = self.cells(dirty[:1]), self.name
        skip = self.part.file.leaving_out(int(self.part.lines[dirty[0]]))
        if is_number(cell):
            return "which has a different decimal mark from the rest. Write every number in the same way."
        if is_number(split_limit(cell)[1]):
            return f"which is a limit and not a value. Fit it as censored, with th.Censored(*table.ranges({name!r}))."
        if tidy(cell).casefold() == name.casefold():
            return f"which repeats the header. Leave that {self.part.unit} out {skip}."
        if re.fullmatch(r"[\d.,]+ ?(-|–|to) ?[\d.,]+", cell):
            return "which is a band. To fit bands, put their ends in two columns for th.Censored to read."
        if STARTS_AS_NUMBER.match(cell):
            return (
                "which is not a plain number. Write it as one, in the unit of the others; if it is marked as censored, "
                "write it as in <0.05 or 17+."
            )
        if NONDETECT.fullmatch(cell):
            return "which says that the value is beyond a limit. Write the limit in its place, as in <0.05 or >100."
        if wordy:
            return (
                "and holds labels, not numbers. If one of them marks an event, name it with "
                f"table.equals({name!r}, 'CODE'); otherwise choose another column."
            )
        if dirty.tolist() == [0]:
            return f"which is not a number. Correct it, or leave out a row of units {skip}."
        missing = self.options.adding("na", cell)
        return f"which is not a number. Correct it, or if nothing is known of it, count it as missing with {missing}."


def _bare_numbers(texts: pa.Array, decimal: str) -> Array:
    """The value of each cell that is a number as programs write it, and NaN for any other."""
    if decimal == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    texts = pc.ascii_trim_whitespace(texts) if b" " in texts.buffers()[2].to_pybytes() else texts
    with suppress(pa.ArrowInvalid):  # Arrow converts all or none
        return np.from_dlpack(texts.cast("float64")).copy()
    values, bare = np.full(len(texts), np.nan), pc.match_substring_regex(texts, BARE_NUMBER)
    values[as_mask(bare)] = np.from_dlpack(texts.filter(bare).cast("float64"))
    return values
