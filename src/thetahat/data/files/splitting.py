"""Delimited text cut into rows and cells: the one parser, for a file's head and for a body of any size.

A quotation mark opens a cell only at its start, and only if the next unpaired mark ends one. Any other is text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thetahat.aliases import Array
from thetahat.data.files.layout import Row
from thetahat.data.files.texts import Texts

BREAK, QUOTE, HASH = b'\n"#'


@dataclass(frozen=True)
class Grid:
    """Row `i` starts in line `lines[i]` and has `widths[i]` cells from number `firsts[i]`.

    Cell `j` lies between the bytes `edges[j]` and `edges[j + 1]`.
    """

    raw: bytes
    edges: Array
    firsts: Array
    widths: Array
    lines: Array

    def texts(self, cells: Array) -> Texts:
        """Some cells, without the quotation marks round them."""
        starts, ends = self.edges[cells] + 1, self.edges[1:][cells]
        if QUOTE in self.raw:
            codes = np.frombuffer(self.raw, np.uint8)
            quoted = (codes[starts] == QUOTE) & (codes[ends - 1] == QUOTE) & (ends - starts > 1)
            starts, ends = starts + quoted, ends - quoted
        return Texts(self.raw, starts, ends)

    def column(self, index: int, rows: Array | slice) -> Texts:
        """The cells of a column in some rows: empty where a row is short."""
        if not (short := (widths := self.widths[rows]) <= index).any():
            return self.texts(self.firsts[rows] + index)
        texts = self.texts(self.firsts[rows] + np.minimum(index, widths - 1))
        return Texts(self.raw, np.where(short, texts.ends, texts.starts), texts.ends)

    def rows(self, rows: Array | slice = slice(None)) -> Iterator[Row]:
        """Some rows as strings, less those that are blank."""
        widths, stops = self.widths[rows], self.widths[rows].cumsum()
        cells = self.texts((self.firsts[rows] + widths - stops).repeat(widths) + np.arange(widths.sum())).cells
        for line, width, stop in zip(self.lines[rows].tolist(), widths.tolist(), stops.tolist(), strict=True):
            if "".join(own := cells[stop - width : stop]).strip():
                yield Row(line, own)


def split(text: str, separator: str, first_line: int = 1, multiline: bool = True) -> Grid:
    """The rows of some whole lines. Unless `multiline`, no quoted cell holds a line break."""
    if separator == " ":
        text = re.sub(r'(?m)^ | $| # [^"\n]*$', "", re.sub(r"[ \t]{2,}|\t", " ", text))
    elif '"' in text and " " in text and (' "' in text or '" ' in text):
        edge = f"[{re.escape(separator)}\n]"
        text = re.sub(f'(?<={edge}) +(?="[^"])|(?<=[^"]") +(?={edge})', "", text)
    raw = (text if text.endswith("\n") else text + "\n").encode()
    codes = np.frombuffer(raw, np.uint8)
    marks = np.empty(len(codes) + 1, bool)
    marks[0] = True  # an edge before the first cell
    np.equal(codes, ord(separator), out=marks[1:])
    marks[1:] |= codes == BREAK
    edges = np.flatnonzero(marks)
    edges -= 1
    ends = edges[1:]
    breaks = codes[ends] == BREAK
    lines = np.arange(first_line, first_line + np.count_nonzero(breaks))
    if QUOTE in raw and (outside := _outside_quotes(codes, ends, breaks, multiline)) is not None:
        lines = lines[np.r_[True, outside[breaks][:-1]]]
        edges, breaks = edges[np.r_[True, outside]], breaks[outside]
    stops = np.flatnonzero(breaks) + 1
    widths = np.diff(stops, prepend=0)
    return Grid(raw, edges, stops - widths, widths, lines)


def _outside_quotes(codes: Array, ends: Array, breaks: Array, multiline: bool) -> Array | None:
    """Which separators and line breaks are outside quoted cells, or None if all are."""
    odd = np.flatnonzero(np.bincount(ends.searchsorted(np.flatnonzero(codes == QUOTE))) & 1)
    if len(odd) < 2:
        return None
    opens, closes = codes[(ends[odd - 1] + 1) % len(codes)] == QUOTE, codes[ends[odd] - 1] == QUOTE
    line_starts = np.r_[0, ends[breaks] + 1]
    line = line_starts.searchsorted(ends[odd], "right") - 1
    start = line_starts[line[:-1]]
    in_comment = (codes[start] == HASH) & (codes[start + 1] == ord(" "))
    pairs = np.flatnonzero(opens[:-1] & closes[1:] & ((np.diff(line) == 0) | (multiline & ~in_comment)))
    # A lone mark could close one cell and open the next, so of a chain of pairs every second one is real.
    chain_start = np.maximum.accumulate(np.where(np.diff(pairs, prepend=-2) > 1, pairs, 0))
    pairs = pairs[(pairs - chain_start) % 2 == 0]
    steps = np.zeros(len(ends), np.int8)
    steps[odd[pairs]], steps[odd[pairs + 1]] = 1, -1
    return steps.cumsum(dtype=np.int8) == 0
