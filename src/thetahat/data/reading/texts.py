"""A column of cells as text: a list, or for a large file a Polars series, on which the same jobs are quicker."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from thetahat.aliases import Array

if TYPE_CHECKING:
    import polars

# What must not pass for a number is spoilt: the other decimal mark, and the underscore, since Python reads 1_2 as 12.
AS_PYTHON_WRITES = {".": str.maketrans("_", "?"), ",": str.maketrans("_.,", "??.")}


class Texts(Protocol):
    """The cells of one column. A pattern must mean the same to Python and to Polars."""

    def __len__(self) -> int: ...

    def at(self, rows: slice | Sequence[int]) -> list[str]:
        """The cells of some rows."""

    def rows_matching(self, pattern: str) -> list[int]:
        """The rows in which a pattern is found."""

    def without(self, pattern: str) -> Texts:
        """The cells less the first match of a pattern."""

    def distinct(self) -> tuple[list[str], Array]:
        """The distinct cells in order of appearance, and each row's place among them."""

    def floats(self, decimal: str) -> Array:
        """The value of each cell that is a number as programs write it, and NaN for any other."""


class ListTexts(Texts):
    """Cells in a list."""

    def __init__(self, cells: list[str]) -> None:
        self.cells = cells

    def __len__(self) -> int:
        return len(self.cells)

    def at(self, rows: slice | Sequence[int]) -> list[str]:
        return self.cells[rows] if isinstance(rows, slice) else [self.cells[row] for row in rows]

    def rows_matching(self, pattern: str) -> list[int]:
        matches = set(filter(re.compile(pattern).search, set(self.cells)))
        return [row for row, cell in enumerate(self.cells) if cell in matches] if matches else []

    def without(self, pattern: str) -> Texts:
        replace = re.compile(pattern).sub
        return ListTexts([replace("", cell, 1) for cell in self.cells])

    def distinct(self) -> tuple[list[str], Array]:
        places = {cell: place for place, cell in enumerate(dict.fromkeys(self.cells))}
        return list(places), np.fromiter(map(places.__getitem__, self.cells), np.intp, len(self))

    def floats(self, decimal: str) -> Array:
        return np.array([_float(cell.translate(AS_PYTHON_WRITES[decimal])) for cell in self.cells], float)


def _float(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


class SeriesTexts(Texts):
    """Cells in a Polars series that has no nulls."""

    def __init__(self, series: polars.Series) -> None:
        self.series = series

    def __len__(self) -> int:
        return len(self.series)

    def at(self, rows: slice | Sequence[int]) -> list[str]:
        return self.series[rows].to_list()

    def rows_matching(self, pattern: str) -> list[int]:
        return self.series.str.contains(pattern).arg_true().to_list()

    def without(self, pattern: str) -> Texts:
        return SeriesTexts(self.series.str.replace(pattern, ""))

    def distinct(self) -> tuple[list[str], Array]:
        import polars

        cells = self.series.unique(maintain_order=True)
        return cells.to_list(), self.series.cast(polars.Enum(cells)).to_physical().to_numpy()

    def floats(self, decimal: str) -> Array:
        series = self.series.str.strip_chars()
        if decimal == ",":
            series = series.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        return series.cast(float, strict=False).to_numpy()
