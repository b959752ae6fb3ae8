"""Rows that sum up other rows, which a fit must not take for data."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.aliases import Array
from thetahat.data.reading.layout import HEAD_ROWS
from thetahat.data.reading.texts import Texts

SUMMARY_LABEL = re.compile(
    r"(.{0,30}\W|sub)?totals?(\W.{0,30})?|(sum|mean|average|avg|median|std\.? ?dev|standard deviation|summe|gesamt|"
    r"mittelwert|totale|totaal|somme|moyenne|suma|promedio)\.?\s*:?",
    re.IGNORECASE,
)
SUBTOTAL_WORD = r"(?i)\b(sub|zwischen)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|ergebnis)\b"
FOOT_ROWS = 5  # in which a label alone marks a summary
LABEL_COLUMNS = 4  # in which a subtotal's label is looked for
MOST_SUBTOTALS = 1000
# Fewer values than this, or a smaller whole number, add up by chance too often.
FEWEST_TERMS, LEAST_WHOLE_SUM = 4, 30
ROUNDING = 1e-7


class Summary(NamedTuple):
    """A row that seems to sum up others, and why."""

    row: int
    why: str


class Totals:
    """The search for such rows among a table's columns."""

    def __init__(self, columns: Sequence[Texts]) -> None:
        self.columns = columns

    @cached_property
    def by_label(self) -> Summary | None:
        """One of the last rows, if it says "Total", "Mean" or the like."""
        for column in self.columns:
            first = max(len(column) - FOOT_ROWS, 1)
            for row, cell in enumerate(column.at(slice(first, None)), first):
                # A word that also stands higher up is one of the column's labels.
                if SUMMARY_LABEL.fullmatch(cell.strip()) and cell not in column.at(slice(row)):
                    return Summary(row, f"it says {cell.strip()!r}")
        return None

    def by_value(self, name: str, values: Array) -> Summary | None:
        """A row whose value in a column follows from the values above it."""
        with np.errstate(all="ignore"):
            return self._last_row(name, values) or next(self._subtotals(name, values), None)

    def _last_row(self, name: str, values: Array) -> Summary | None:
        if (row := len(values) - 1) < FEWEST_TERMS or not np.isfinite(last := values[row]):
            return None
        above = values[:row][np.isfinite(values[:row])]
        by_chance = np.count_nonzero(above) < FEWEST_TERMS or (last.is_integer() and abs(last) < LEAST_WHOLE_SUM)
        if not by_chance and _agrees(above.sum(), last):
            return Summary(row, f"its {name!r} is the sum of the values above it")
        if self._unlabelled(row) and len(np.unique(above)) >= FEWEST_TERMS and _agrees(above.mean(), last):
            return Summary(row, f"its {name!r} is the mean of the values above it")
        return None

    def _unlabelled(self, row: int) -> bool:
        """Whether a row leaves the first column empty, as none of the first rows does."""
        *head, own = map(str.strip, self.columns[0].at([*range(min(row, HEAD_ROWS)), row]))
        return not own and all(head)

    def _subtotals(self, name: str, values: Array) -> Iterator[Summary]:
        """The rows that are called a total, and are the sum of the two or more rows just above."""
        if not self._called_totals:
            return
        running, previous = np.r_[0, np.nan_to_num(values).cumsum()], -1
        for row, label in self._called_totals:
            sums = running[row] - running[previous + 1 : max(row - 1, 0)]
            if values[row] and _agrees(sums, values[row]).any():
                yield Summary(row, f"it says {label!r}, and its {name!r} is the sum of the rows above it")
            previous = row

    @cached_property
    def _called_totals(self) -> list[tuple[int, str]]:
        """Each row with a label such as "Subtotal" or "North total" in one of the first columns, and that label."""
        found: dict[int, str] = {}
        for column in self.columns[:LABEL_COLUMNS]:
            rows = column.rows_matching(SUBTOTAL_WORD)[:MOST_SUBTOTALS]
            found.update(zip(rows, map(str.strip, column.at(rows)), strict=True))
        return sorted(found.items())[:MOST_SUBTOTALS]


def _agrees(computed: Array, written: float) -> Array:
    return np.abs(computed - written) <= ROUNDING * abs(written)
