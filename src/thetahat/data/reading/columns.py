"""A table whose cells are text. A column is read, and its faults reported, only when it is used."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import EXACT_INTEGERS
from thetahat.data.reading import cells as notation
from thetahat.data.reading.layout import HEAD_ROWS
from thetahat.data.reading.names import Names, tidy
from thetahat.data.reading.options import ReadOptions
from thetahat.data.reading.texts import Texts
from thetahat.data.reading.totals import Summary, Totals
from thetahat.data.table import Table
from thetahat.errors import DataError

BELOW, ABOVE = "<≤", ">≥"
LIMIT_SIGN = rf"^\s*[{BELOW}{ABOVE}]=?"


class TextTable(Table):
    """Columns of text.

    `lines` holds each row's place in the file, and `notes` what a user should know of how it was read.
    """

    def __init__(
        self,
        names: Sequence[str],
        columns: Sequence[Texts],
        lines: Sequence[int],
        options: ReadOptions,
        unit: str = "line",
        notes: Sequence[str] = (),
    ) -> None:
        self.names: Names = Names(names)
        self.source, self.lines, self.options, self.unit = columns, lines, options, unit
        self.notes: list[str] = list(notes)
        self.absent = (
            notation.MISSING if options.na is None else {"", *(notation.plain(mark).casefold() for mark in options.na)}
        )
        self.labelled = {self.names.find(name) for name in options.labels}
        self.marks: dict[int, str] = {}  # what stood in the missing cells met so far
        self.parsed: dict[str, Array] = {}
        self.totals = Totals(columns)
        self.place = self._place

    def __len__(self) -> int:
        return len(self.lines)

    def _place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}" + (f" ({self.marks[row]!r})" if row in self.marks else "")

    def _bare_place(self, row: int) -> str:
        """A row's place without the mark of a missing cell, which would be another column's."""
        self.marks.pop(row, None)
        return self.place(row)

    def _texts(self, name: str) -> Texts:
        return self.source[self.names.index(name)]

    def _is_missing(self, cell: str) -> bool:
        return notation.plain(cell).casefold() in self.absent

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def levels(self, name: str) -> None:
        """Text declares no order of labels."""
        return None

    def _some_cells(self, name: str) -> Sequence[str]:
        """A sample of the cells that are not missing."""
        for step in (max(len(self) // HEAD_ROWS, 1), 1):
            cells = self._texts(name).at(slice(None, None, step))
            if cells := [cell for cell in cells if not self._is_missing(cell)]:
                break
        return cells[: 2 * HEAD_ROWS]

    def holds_labels(self, name: str) -> bool:
        """Whether most of a column's cells are neither numbers nor missing."""
        cells = self._some_cells(name)
        numbers = sum(notation.is_number(cell.strip().lstrip(f"{BELOW}{ABOVE}=")) for cell in cells)
        return name in self.labelled or 2 * numbers < len(cells)

    def holds_numbers(self, name: str) -> bool:
        """Whether a column has values, and most of them are numbers."""
        return bool(self._some_cells(name)) and not self.holds_labels(name)

    def column(self, name: str) -> Array:
        """Numbers if most cells are numbers, and otherwise labels, with None for what is missing."""
        name = self.names.find(name)
        if self.holds_labels(name):
            return self._labels(name)
        values = self.numbers(name, f" If the column holds labels, say so with read_table(labels=[{name!r}]).")
        largest = np.fmax.reduce(np.abs(values), initial=0)
        if EXACT_INTEGERS <= largest < np.inf and self._codes(name):
            return self._labels(name)  # identifiers, which rounding would merge
        if not (np.rint(values) == values).all() or largest == np.inf:
            return values
        if self._texts(name).rows_matching(r"^\s*0[0-9]+\s*$") and len(self._codes(name)) > len(np.unique(values)):
            self._note(f"Column {name!r} is read as labels, since some of its cells differ only in leading zeros.")
            return self._labels(name)
        return values.astype(np.int64) if largest < 2**31 else values

    def _codes(self, name: str) -> set[str]:
        """A column's distinct cells, if those that are not missing hold nothing but a sign and digits."""
        codes = {cell.strip() for cell in self._texts(name).distinct()[0] if not self._is_missing(cell)}
        return codes if all(code.removeprefix("-").isdigit() for code in codes) else set()

    def numbers(self, name: str, advice: str = "") -> Array:
        """A column of numbers, with NaN for what is missing. `advice` ends the message about a cell that is neither."""
        name = self.names.find(name)
        if name not in self.parsed:
            self._refuse(self.totals.by_label)
            values = self._values(name, self._texts(name), advice)
            if not self.options.keep_totals:
                self._refuse(self.totals.by_value(name, values))
            self.parsed[name] = values
        return self.parsed[name]

    def ranges(self, name: str) -> tuple[Array, Array]:
        """The lower and upper ends for a column in which "<0.05" and ">100" stand for censored values."""
        texts = self._texts(name := self.names.find(name))
        self._refuse(self.totals.by_label)
        values = self._values(name, texts.without(LIMIT_SIGN))
        lower, upper = values.copy(), values.copy()
        lower[texts.rows_matching(rf"^\s*[{BELOW}]")] = -np.inf
        upper[texts.rows_matching(rf"^\s*[{ABOVE}]")] = np.inf
        return lower, upper

    def _labels(self, name: str) -> Array:
        self._refuse(self.totals.by_label)
        cells, codes = self._texts(name).distinct()
        labels = [None if self._is_missing(cell) else tidy(cell) for cell in cells]
        self._mark(self._texts(name), np.array([label is None for label in labels], bool)[codes])
        if (words := {label and label.casefold() for label in labels}) <= {"true", "false", None}:
            # Truth values even beside a gap, since each batch of a large file must read them alike.
            truths = [label and label.casefold() == "true" for label in labels]
            return np.array(truths, object if None in words else bool)[codes]
        spellings: dict[str, str] = {}
        for label in sorted(filter(None, labels)):
            if (twin := spellings.setdefault(notation.plain(label).casefold().rstrip("."), label)) != label:
                self._note(f"Column {name!r} holds both {twin!r} and {label!r}, which count as different labels.")
                break
        return np.array(labels, object)[codes]

    def _mark(self, texts: Texts, missing: Array) -> None:
        """Remember what stands in a column's missing cells, for the messages that name their rows."""
        rows = np.flatnonzero(missing).tolist()
        self.marks |= {row: mark for row, cell in zip(rows, texts.at(rows), strict=True) if (mark := cell.strip())}

    def _values(self, name: str, texts: Texts, advice: str = "") -> Array:
        values = self._as_programs_write(texts)
        if values is None:
            values = self._as_people_write(name, texts, advice)
        self._mark(texts, np.isnan(values))
        return values

    def _as_programs_write(self, texts: Texts) -> Array | None:
        """The values at once, if the decimal mark is clear and each cell is a bare number or missing."""
        if any(map(notation.is_number, self.absent)):  # a mark such as -999 would pass for a value
            return None
        decimal = self.options.decimal
        if decimal is None:
            marks = notation.proven_marks(texts.at(slice(HEAD_ROWS)))
            if len(marks) != 1 and (self.options.separator == ";" or "," in self.proven):
                return None
            decimal = "," if marks == {","} else "."
        values = texts.floats(decimal)
        others = set(texts.at(np.flatnonzero(np.isnan(values)).tolist()))
        return values if all(map(self._is_missing, others)) else None

    @cached_property
    def proven(self) -> set[str]:
        """The decimal marks that cells in the first rows can only be read with."""
        rows = max(4 * HEAD_ROWS // len(self.names), 5)
        return notation.proven_marks(cell for column in self.source for cell in column.at(slice(rows)))

    def _as_people_write(self, name: str, texts: Texts, advice: str) -> Array:
        """The values, by way of each distinct cell: truth values, or numbers with marks between the thousands."""
        cells, codes = texts.distinct()
        plain = {code: notation.plain(cell) for code, cell in enumerate(cells) if not self._is_missing(cell)}
        values = {code: notation.TRUTH.get(text.casefold()) for code, text in plain.items()}
        if None in values.values():
            values = self._in_best_notation(name, plain, codes)
        if dirty := [code for code, value in values.items() if value is None]:
            rows = np.flatnonzero(np.isin(codes, dirty)).tolist()
            others = f" ({len(rows):,} cells of the column are not numbers.)" if len(rows) > 1 else ""
            cell = cells[codes[rows[0]]].strip()
            raise DataError(
                f"Column {name!r} is {cell[:60]!r} in {self._bare_place(rows[0])}, "
                f"{self._fault(name, cell, rows)}{advice}{others}"
            )
        return np.array([values.get(code, np.nan) for code in range(len(cells))], float)[codes]

    def _in_best_notation(self, name: str, plain: dict[int, str], codes: Array) -> dict[int, float | None]:
        """The distinct cells' values, under the decimal mark that the column or else the table supports."""

        def reading(decimal: str) -> dict[int, float | None]:
            return {code: notation.number(text, decimal) for code, text in plain.items()}

        if self.options.decimal:
            return reading(self.options.decimal)
        point, comma = reading("."), reading(",")
        failures = [sum(value is None for value in values.values()) for values in (point, comma)]
        if any(failures) or point == comma:
            return point if failures[0] <= failures[1] else comma
        code = next(code for code in plain if point[code] != comma[code])
        text, semicolons = plain[code], self.options.separator == ";"
        if "." in text and not semicolons and "," not in self.proven:
            return point
        if len(self.proven) == 1:
            decimal = next(iter(self.proven))
        elif not self.proven and not semicolons and any(t.lstrip("-").isdigit() for t in plain.values()):
            decimal = "."  # decimals would hardly number exactly three or none
        else:
            place = self._bare_place(int(np.argmax(codes == code)))
            raise DataError(
                f"Column {name!r} is {text!r} in {place}, which could be {point[code]:.15g} or "
                f"{comma[code]:.15g}, and no other cell settles it. Name the decimal mark with "
                "read_table(decimal='.') or read_table(decimal=',')."
            )
        values = point if decimal == "." else comma
        self._note(f"In column {name!r}, {text!r} is read as {values[code]:.15g}, to agree with the other cells.")
        return values

    def _fault(self, name: str, cell: str, rows: Sequence[int]) -> str:
        """Why a cell is not a number, and what to do."""
        skip = f"read_table(skip_lines=[{self.lines[rows[0]]}])"
        if notation.is_number(cell):
            return "which has a different decimal mark from the rest. Write every number in the same way."
        if cell.startswith((*BELOW, *ABOVE)):
            return f"which is a limit and not a value. Fit it as censored, with th.Censored(*table.ranges({name!r}))."
        if tidy(cell).casefold() == name.casefold():
            return f"which repeats the header. Leave that {self.unit} out with {skip}."
        if rows == [0] and len(self) > 1 and not notation.looks_numeric(cell):
            return f"which is not a number. Correct it, or leave out a row of units with {skip}."
        if notation.looks_numeric(cell):
            return "which is not a plain number. Remove units, symbols and brackets, and put a minus sign in front."
        return f"which is not a number. Correct it, or count it as missing with read_table(na=[{cell[:60]!r}])."

    def _refuse(self, summary: Summary | None) -> None:
        if summary and not self.options.keep_totals:
            raise DataError(
                f"There seems to be a Total or summary row in {self._bare_place(summary.row)}: {summary.why}. Leave it "
                f"out with read_table(skip_lines=[{self.lines[summary.row]}]), or keep it with "
                "read_table(keep_totals=True)."
            )
