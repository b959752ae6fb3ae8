"""A table whose cells are text. A column is read, and its faults reported, only when it is used."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.reading import cells as notation
from thetahat.data.reading.layout import HEAD_ROWS
from thetahat.data.reading.names import Names, tidy
from thetahat.data.reading.options import ReadOptions
from thetahat.data.table import Table
from thetahat.errors import DataError

SUMMARY_LABEL = re.compile(
    r"(.{0,30}\W|sub)?totals?(\W.{0,30})?|(sum|mean|average|avg|median|std\.? ?dev|standard deviation|summe|gesamt|"
    r"mittelwert|totale|totaal|somme|moyenne|suma|promedio)\.?\s*:?",
    re.IGNORECASE,
)
SUBTOTAL_WORD = r"(?i)\b(sub|zwischen)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|ergebnis)\b"
FOOT_ROWS, LABEL_COLUMNS, MOST_SUBTOTALS = 5, 4, 1000
LIMIT = re.compile(r"([<≤>≥])=?\s*(.*)")


def _rows_matching(column: Any, pattern: str) -> list[int]:
    if hasattr(column, "cast"):
        return column.str.contains(pattern).arg_true().to_list()
    matches = set(filter(re.compile(pattern).search, set(column)))
    return [row for row, cell in enumerate(column) if cell in matches] if matches else []


class TextTable(Table):
    """Columns of text: each a sequence of strings, or a Polars series of them.

    `lines` holds each row's place in the file, and `notes` what a user should know of how it was read.
    """

    def __init__(
        self,
        names: Sequence[str],
        columns: Sequence[Any],
        lines: Sequence[int],
        options: ReadOptions,
        unit: str = "line",
        notes: Sequence[str] = (),
    ) -> None:
        self.names: Names = Names(names)
        self.source, self.lines, self.options, self.unit, self.notes = columns, lines, options, unit, list(notes)
        self.absent = notation.MISSING if options.na is None else {"", *(mark.casefold() for mark in options.na)}
        self.labelled = {self.names.find(name) for name in options.labels}
        self.marks: dict[int, str] = {}  # what stood in the missing cells met so far
        self.parsed: dict[str, Array] = {}
        self.place = self._place

    def __len__(self) -> int:
        return len(self.lines)

    def _place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}" + (f" ({self.marks[row]!r})" if row in self.marks else "")

    def _cells(self, name: str, rows: slice = slice(None)) -> Sequence[str]:
        column = self.source[self.names.index(name)][rows]
        return column.to_list() if hasattr(column, "to_list") else column

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def levels(self, name: str) -> None:
        """Text declares no order of labels."""
        return None

    def _some_cells(self, name: str) -> Sequence[str]:
        """A sample of the cells that are not missing."""
        for step in (max(len(self) // HEAD_ROWS, 1), 1):
            cells = self._cells(name, slice(None, None, step))
            if cells := [cell for cell in cells if cell.strip().casefold() not in self.absent]:
                break
        return cells[: 2 * HEAD_ROWS]

    def holds_labels(self, name: str) -> bool:
        """Whether most of a column's cells are neither numbers nor missing."""
        cells = self._some_cells(name)
        numbers = sum(notation.is_number(cell.strip().lstrip("<≤>≥=")) for cell in cells)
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
        if not (np.rint(values) == values).all() or np.isinf(values).any():
            return values
        if np.abs(values).max(initial=0) >= 2**53 and all(cell.strip().isdigit() for cell in self._cells(name)):
            return self._labels(name)  # identifiers, which rounding would merge
        if self._zeros_matter(name, values):
            self._note(f"Column {name!r} is read as labels, since some of its cells differ only in leading zeros.")
            return self._labels(name)
        return values.astype(np.int64) if np.abs(values).max(initial=0) < 2**31 else values

    def _zeros_matter(self, name: str, values: Array) -> bool:
        """Whether codes such as 01234 and 1234 would become one number."""
        if not _rows_matching(self.source[self.names.index(name)], r"^\s*0[0-9]+\s*$"):
            return False
        codes = {cell.strip() for cell in self._cells(name)}
        return all(map(str.isdigit, codes)) and len(codes) > len(np.unique(values))

    def numbers(self, name: str, advice: str = "") -> Array:
        """A column of numbers, with NaN for what is missing. `advice` ends the message about a cell that is neither."""
        name = self.names.find(name)
        if name not in self.parsed:
            values = self._plain_numbers(name)
            self._require_no_summary_row()
            if values is None:
                values = self._read(name, self._cells(name), advice)
            self._require_no_sum(name, values)
            self._require_no_subtotal(name, values)
            self.parsed[name] = values
        return self.parsed[name]

    def ranges(self, name: str) -> tuple[Array, Array]:
        """The lower and upper ends for a column in which "<0.05" and ">100" stand for censored values."""
        name = self.names.find(name)
        self._require_no_summary_row()
        cells = [cell.strip() for cell in self._cells(name)]
        limits = [LIMIT.fullmatch(cell) for cell in cells]
        values = self._read(name, [m[2] if m else cell for m, cell in zip(limits, cells, strict=True)])
        signs = np.array([m[1] if m else "" for m in limits])
        below, above = np.isin(signs, ("<", "≤")), np.isin(signs, (">", "≥"))
        return np.where(below, -np.inf, values), np.where(above, np.inf, values)

    def _labels(self, name: str) -> Array:
        self._require_no_summary_row()
        cells = self._cells(name)
        meaning: dict[str, Any] = {c: None if c.strip().casefold() in self.absent else tidy(c) for c in set(cells)}
        self._mark(cells, {cell for cell, label in meaning.items() if label is None})
        if (words := {label and label.casefold() for label in meaning.values()}) <= {"true", "false", None}:
            # Truth values even beside a gap, since each batch of a large file must read them alike.
            truths = {cell: label and label.casefold() == "true" for cell, label in meaning.items()}
            return np.array([truths[cell] for cell in cells], object if None in words else bool)
        spellings: dict[str, str] = {}
        for label in sorted(set(meaning.values()) - {None}):
            if (twin := spellings.setdefault(notation.plain(label).casefold().rstrip("."), label)) != label:
                self._note(f"Column {name!r} holds both {twin!r} and {label!r}, which count as different labels.")
                break
        return np.array([meaning[cell] for cell in cells], object)

    def _mark(self, cells: Sequence[str], missing: set[str]) -> None:
        if shown := {cell for cell in missing if cell.strip()}:
            self.marks |= {row: cell.strip() for row, cell in enumerate(cells) if cell in shown}

    def _plain_numbers(self, name: str) -> Array | None:
        """The values at once, if every cell is a number as programs write it."""
        head = self._cells(name, slice(HEAD_ROWS))
        decimal = self.options.decimal
        if decimal is None:
            marks = notation.proven_marks(head)
            if len(marks) != 1 and (self.options.separator == ";" or "," in self.proven):
                return None
            decimal = "," if marks == {","} else "."
        if self.options.na is not None:
            return None
        column, stray = self.source[self.names.index(name)], notation.OTHER_MARK[decimal]
        if hasattr(column, "cast"):
            if decimal == "," and column.str.contains(stray, literal=True).any():
                return None
            values = (column.str.replace(",", ".", literal=True) if decimal == "," else column).cast(
                float, strict=False
            )
            return values.to_numpy() if values.null_count() == (column == "").sum() else None
        joined = "".join(column)
        if stray in joined or "_" in joined:  # Python would read 1_2 as 12
            return None
        try:
            return np.array([cell.replace(",", ".") for cell in column] if decimal == "," else column, float)
        except ValueError:
            return None

    @cached_property
    def proven(self) -> set[str]:
        """The decimal marks that cells in the first rows can only be read with."""
        rows = max(4 * HEAD_ROWS // len(self.names), 5)
        return notation.proven_marks(cell for column in self.source for cell in column[:rows])

    def _read(self, name: str, cells: Sequence[str], advice: str = "") -> Array:
        """The values, by way of each distinct cell."""
        texts = {cell: notation.plain(cell) for cell in set(cells)}
        missing = {cell for cell, text in texts.items() if text.casefold() in self.absent}
        texts = {cell: text for cell, text in texts.items() if cell not in missing}
        values: dict[str, Any] = {cell: notation.TRUTH.get(text.casefold()) for cell, text in texts.items()}
        if None in values.values():
            values = self._in_best_notation(name, cells, texts)
        if dirty := {cell for cell, value in values.items() if value is None}:
            rows = [row for row, cell in enumerate(cells) if cell in dirty]
            others = f" ({len(rows):,} cells of the column are not numbers.)" if len(rows) > 1 else ""
            cell = cells[rows[0]].strip()
            fault = self._fault(name, cell, rows)
            self.marks.pop(rows[0], None)  # it is another column's
            raise DataError(f"Column {name!r} is {cell[:60]!r} in {self.place(rows[0])}, {fault}{advice}{others}")
        self._mark(cells, missing)
        values |= dict.fromkeys(missing, np.nan)
        return np.fromiter(map(values.__getitem__, cells), float, len(cells))

    def _in_best_notation(self, name: str, cells: Sequence[str], texts: dict[str, str]) -> dict[str, float | None]:
        def reading(decimal: str) -> dict[str, float | None]:
            return {cell: notation.number(text, decimal) for cell, text in texts.items()}

        if self.options.decimal:
            return reading(self.options.decimal)
        point, comma = reading("."), reading(",")
        failures = [sum(value is None for value in values.values()) for values in (point, comma)]
        if any(failures) or point == comma:
            return point if failures[0] <= failures[1] else comma
        row = next(row for row, cell in enumerate(cells) if point.get(cell) != comma.get(cell))
        text, semicolons = texts[cells[row]], self.options.separator == ";"
        if "." in text and not semicolons and "," not in self.proven:
            return point
        if len(self.proven) == 1:
            decimal = next(iter(self.proven))
        elif not self.proven and not semicolons and any(t.lstrip("-").isdigit() for t in texts.values()):
            decimal = "."  # decimals would hardly number exactly three or none
        else:
            raise DataError(
                f"Column {name!r} is {text!r} in {self.place(row)}, which could be {point[cells[row]]:.15g} or "
                f"{comma[cells[row]]:.15g}, and no other cell settles it. Name the decimal mark with "
                "read_table(decimal='.') or read_table(decimal=',')."
            )
        values = point if decimal == "." else comma
        self._note(f"In column {name!r}, {text!r} is read as {values[cells[row]]:.15g}, to agree with the other cells.")
        return values

    def _fault(self, name: str, cell: str, rows: Sequence[int]) -> str:
        """Why a cell is not a number, and what to do."""
        skip = f"read_table(skip_lines=[{self.lines[rows[0]]}])"
        if notation.is_number(cell):
            return "which has a different decimal mark from the rest. Write every number in the same way."
        if LIMIT.fullmatch(cell):
            return f"which is a limit and not a value. Fit it as censored, with th.Censored(*table.ranges({name!r}))."
        if tidy(cell).casefold() == name.casefold():
            return f"which repeats the header. Leave that {self.unit} out with {skip}."
        if rows == [0] and len(self) > 1 and not notation.looks_numeric(cell):
            return f"which is not a number. Correct it, or leave out a row of units with {skip}."
        if notation.looks_numeric(cell):
            return "which is not a plain number. Remove units, symbols and brackets, and put a minus sign in front."
        return f"which is not a number. Correct it, or count it as missing with read_table(na=[{cell[:60]!r}])."

    def _summary_row(self, row: int, why: str) -> DataError:
        self.marks.pop(row, None)
        return DataError(
            f"There seems to be a Total or summary row in {self.place(row)}: {why}. Leave it out "
            f"with read_table(skip_lines=[{self.lines[row]}]), or keep it with read_table(keep_totals=True)."
        )

    def _require_no_summary_row(self) -> None:
        if self.options.keep_totals or self.parsed:
            return
        first = max(len(self) - FOOT_ROWS, 1)
        for column in self.source:
            for row, cell in enumerate(column[first:], first):
                # A word that also stands higher up is one of the column's labels.
                if SUMMARY_LABEL.fullmatch(cell.strip()) and cell not in column[:row]:
                    raise self._summary_row(row, f"it says {cell.strip()!r}")

    def _require_no_sum(self, name: str, values: Array) -> None:
        if self.options.keep_totals or len(values) < 5 or not np.isfinite(total := values[-1]):
            return
        above = values[:-1][np.isfinite(values[:-1])]
        by_chance = np.count_nonzero(above) < 4 or total == 0 or (total.is_integer() and abs(total) < 30)
        with np.errstate(over="ignore"):
            if not by_chance and abs(above.sum() - total) <= 1e-7 * abs(total):
                raise self._summary_row(len(values) - 1, f"its {name!r} is the sum of the values above it")
            if (
                self._unlabelled(len(values) - 1)
                and len(set(above)) > 3
                and abs(above.mean() - total) <= 1e-7 * abs(total)
            ):
                raise self._summary_row(len(values) - 1, f"its {name!r} is the mean of the values above it")

    def _unlabelled(self, row: int) -> bool:
        """Whether a row leaves the first column empty, as none of the first rows does."""
        first = self.source[0]
        return not first[row].strip() and all(cell.strip() for cell in first[: min(row, HEAD_ROWS)])

    def _require_no_subtotal(self, name: str, values: Array) -> None:
        """Refuse a row that is called a total, and is the sum of the two or more rows just above it."""
        if self.options.keep_totals:
            return
        with np.errstate(all="ignore"):
            running = np.r_[0, np.nan_to_num(values).cumsum()]
            previous = -1
            for row, label in self._called_totals[:MOST_SUBTOTALS]:
                sums = running[row] - running[previous + 1 : max(row - 1, 0)]
                if values[row] and (np.abs(sums - values[row]) <= 1e-7 * abs(values[row])).any():
                    raise self._summary_row(row, f"it says {label!r}, and its {name!r} is the sum of the rows above it")
                previous = row

    @cached_property
    def _called_totals(self) -> list[tuple[int, str]]:
        """Each row with a label such as "Subtotal" or "North total" in one of the first columns, and that label."""
        found: dict[int, str] = {}
        for column in self.source[:LABEL_COLUMNS]:
            found |= {row: column[row].strip() for row in _rows_matching(column, SUBTOTAL_WORD)[:MOST_SUBTOTALS]}
        return sorted(found.items())
