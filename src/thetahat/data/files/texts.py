"""A column of cells, as stretches of UTF-8. Arrow converts a long one; a short one would not repay that import."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array

WORTH_ARROW = 50_000  # cells; far fewer once it has been imported
BARE_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
# What must not pass for a number is spoilt: the other decimal mark, and the underscore, since Python reads 1_2 as 12.
AS_PYTHON_WRITES = {".": str.maketrans("_", "?"), ",": str.maketrans("_.,", "??.")}


@dataclass(frozen=True)
class Texts:
    """Cell `i` is `raw[starts[i]:ends[i]]`, with its quotation marks doubled. The cells are in order in `raw`."""

    raw: bytes
    starts: Array
    ends: Array

    @classmethod
    def of(cls, cells: Iterable[str]) -> Texts:
        """The column of some strings."""
        encoded = [cell.replace('"', '""').encode(errors="replace") for cell in cells]
        edges = np.cumsum([0, *map(len, encoded)])
        return cls(b"".join(encoded) + b"\n", edges[:-1], edges[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> Texts:
        return Texts(self.raw, self.starts[rows], self.ends[rows])

    @cached_property
    def cells(self) -> list[str]:
        """Every cell as a string."""
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [self.raw[start:end].decode().replace('""', '"') for start, end in spans]

    @cached_property
    def wordy(self) -> Array:
        """Whether each cell starts or ends with a letter, or with some other character that no bare number has."""
        codes = np.frombuffer(self.raw, np.uint8)
        return (codes[self.starts] > ord("9")) | (codes[self.ends - 1] > ord("9"))

    @property
    def _is_short(self) -> bool:
        return len(self) <= WORTH_ARROW // (50 if "pyarrow.compute" in sys.modules else 1)

    def _arrow(self) -> Any:
        import pyarrow as pa

        # Built from buffers, because pyarrow.array imports pandas. What lies between the cells is left behind.
        edges, own = np.column_stack((self.starts, self.ends)).ravel(), np.arange(0, 2 * len(self), 2)
        spans = pa.Array.from_buffers(pa.large_string(), len(edges) - 1, [None, *map(pa.py_buffer, (edges, self.raw))])
        return spans.take(pa.Array.from_buffers(pa.int64(), len(own), [None, pa.py_buffer(own)]))

    def rows_matching(self, pattern: str) -> Array:
        """The rows in which a pattern is found. It must mean the same to Python and to Arrow."""
        if self._is_short:
            matches = set(filter(re.compile(pattern).search, set(self.cells)))
            return np.flatnonzero([cell in matches for cell in self.cells] if matches else [])
        import pyarrow.compute as pc

        encoded = self._arrow().dictionary_encode()
        matching = pc.match_substring_regex(encoded.dictionary, pattern).take(encoded.indices)
        return np.flatnonzero(np.from_dlpack(matching.cast("uint8")))

    @cached_property
    def distinct(self) -> tuple[list[str], Array]:
        """The distinct cells in order of appearance, and each row's place among them."""
        if self._is_short:
            places = {cell: place for place, cell in enumerate(dict.fromkeys(self.cells))}
            return list(places), np.fromiter(map(places.__getitem__, self.cells), np.intp, len(self))
        encoded = self._arrow().dictionary_encode()
        return [cell.replace('""', '"') for cell in encoded.dictionary.to_pylist()], np.from_dlpack(encoded.indices)

    def floats(self, decimal: str) -> Array:
        """The value of each cell that is a number as programs write it, and NaN for any other."""
        if self._is_short:
            return np.array([_float(cell.translate(AS_PYTHON_WRITES[decimal])) for cell in self.cells], float)
        import pyarrow.compute as pc

        values, rows = np.full(len(self), np.nan), ~self.wordy & (self.ends > self.starts)
        if not rows.any():
            return values
        cells = (self if rows.all() else self[rows])._arrow()
        cells = pc.ascii_trim_whitespace(cells) if b" " in self.raw else cells
        if decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        try:
            values[rows] = np.from_dlpack(cells.cast("float64"))
        except ValueError:  # Arrow converts all or none
            bare = pc.match_substring_regex(cells, BARE_NUMBER)
            rows[rows] = np.from_dlpack(bare.cast("uint8"))
            values[rows] = np.from_dlpack(cells.filter(bare).cast("float64"))
        return values


def _float(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan
