"""CSV, TSV and plain columns of numbers: which lines are rows of data."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from typing import TextIO

import numpy as np

from thetahat.aliases import Array
from thetahat.data.files.cells import is_number
from thetahat.data.files.dialect import FENCE, ONE_COLUMN, Dialect, find_dialect
from thetahat.data.files.layout import Row
from thetahat.data.files.options import ReadOptions
from thetahat.data.files.parts import File, TextPart
from thetahat.data.files.paths import PACKERS
from thetahat.data.files.records import ListedPart
from thetahat.data.files.splitting import BREAK, HASH, Grid, split
from thetahat.data.files.texts import Texts
from thetahat.errors import DataError, NoRows

PART_CHARACTERS = 2**22
LONGEST_QUOTED = 2**17  # characters in a cell that runs over lines


def packer(file: File) -> str | None:
    """The module that unpacks a file, if it is compressed."""
    return None if isinstance(file.source, bytes) else PACKERS.get(file.source.suffix.lower())


@contextmanager
def decoded(file: File) -> Iterator[TextIO]:
    """A file's text. Unless the encoding is named, bytes that are not UTF-8 are a fault only in a cell that is used."""
    encoding, module = file.options.encoding, packer(file)
    with file.opened() as binary:
        try:
            unpacked = import_module(module).open(binary) if module else binary
            yield io.TextIOWrapper(unpacked, encoding or "utf-8-sig", "strict" if encoding else "replace")
        except (UnicodeError, LookupError) as error:
            if not encoding or isinstance(error, IndexError | KeyError):
                raise
            raise DataError(f"Cannot read the file as {encoding} text: {error}. Name another encoding.") from None
        except Exception as error:
            if isinstance(error, EOFError) or type(error).__module__ in ("zlib", "_lzma"):
                raise DataError(f"Cannot unpack the file: {error}. Fetch or write it again.") from None
            raise


def delimited_parts(file: File, stream: TextIO, keep: bool) -> Iterator[TextPart]:
    """The parts of a file's text, which they `keep` or will read again."""
    # To go back in a compressed file is to unpack it from the start, so its parts are few.
    size, dialect, line, start = PART_CHARACTERS * (16 if packer(file) and not keep else 1), None, 1, 0
    while text := stream.read(size) + stream.readline(size):
        if dialect is None and len(text) < size and (values := _one_line_of_numbers(text.strip(), file.options)):
            yield ListedPart(file, ["column_1"], [values], [1] * len(values), "line", is_typed=False)
            return
        dialect = dialect or find_dialect(text.removeprefix("\ufeff"), file.options)
        if len(text) >= 2 * size:
            raise DataError(
                f"A line after line {line} is over {size:,} characters long. Put each observation in a line."
            )
        text += _rest_of_quoted(text[-LONGEST_QUOTED:], stream, dialect.options.separator or ONE_COLUMN)
        yield DelimitedPart(file, dialect, line, start, len(text), text if keep else None)
        start, line = stream.tell(), line + text.count("\n")
    if dialect is None:
        raise NoRows("The file is empty, so there is nothing to fit.")


def _one_line_of_numbers(text: str, options: ReadOptions) -> list[str] | None:
    """The values of a text such as "3, 1.5, 4", which is a sample and not a row."""
    if "\n" in text or options.separator or options.header:
        return None
    values = re.split(r"[,;]?\s+|;", text) if re.search(r"[\s;]", text) else text.split(",")
    return values if len(values) > 1 and all(map(is_number, values)) else None


def _rest_of_quoted(tail: str, stream: TextIO, separator: str) -> str:
    """The further lines that it takes to end a quoted cell which is open at the end of some text."""
    still_open = re.compile(f'[{re.escape(separator)}\n] *"(?:[^"]|"")*+\\Z').search
    more, is_open = "", '"' in tail and bool(still_open(tail))
    while is_open and len(more) < LONGEST_QUOTED and (line := stream.readline(LONGEST_QUOTED)):
        more += line
        is_open = '"' not in line or bool(still_open(tail + more))
    return more


class DelimitedPart(TextPart):
    """The `size` characters from position `start` of a file, which begin with line `first`."""

    def __init__(self, file: File, dialect: Dialect, first: int, start: int, size: int, text: str | None) -> None:
        super().__init__(file, dialect.names, dialect.notes)
        self.dialect, self.first, self.start, self.size, self.text = dialect, first, start, size, text
        self.separator = dialect.options.separator or ONE_COLUMN

    @cached_property
    def _body(self) -> tuple[Grid, Array]:
        """The grid, and the rows of it that are data."""
        if (text := self.text) is None:
            with decoded(self.file) as stream:
                stream.seek(self.start)
                text = stream.read(self.size)
        self.text, options = None, self.file.options
        text = text.removeprefix("\ufeff")
        grid = split(text, self.separator, self.first, options.multiline is not False)
        with self.file.blamed():
            if options.multiline is None and '"' in text:
                self._require_no_swallowed_rows(grid, text)
            return grid, self._data_rows(grid, text.endswith("\n"))

    @cached_property
    def lines(self) -> Array | range:  # type: ignore[override]
        """Each row's line."""
        lines = self._body[0].lines[self._body[1]]
        return range(lines[0], lines[-1] + 1) if len(lines) and lines[-1] - lines[0] == len(lines) - 1 else lines

    def texts(self, index: int, rows: Array | slice = slice(None)) -> Texts:
        grid, data = self._body
        return grid.column(index, rows if len(data) == len(grid.lines) else data[rows])

    def _data_rows(self, grid: Grid, ended: bool) -> Array:
        codes, starts, width = np.frombuffer(grid.raw, np.uint8), grid.edges[grid.firsts] + 1, self.width
        wanted = grid.lines >= self.dialect.first_line
        if skipped := list(self.file.options.skip_lines):
            wanted &= ~np.isin(grid.lines, skipped)
        inked = np.ones(256, bool)
        inked[list(f"{self.separator} \t\n".encode() + b'"' * (width > 1))] = False  # pandas writes one gap as ""
        initials = codes[starts]
        doubtful = starts[~inked[initials]]
        if (codes[doubtful] == BREAK).any() or not inked[codes[doubtful + 1]].all():
            blank = wanted & ~np.logical_or.reduceat(inked[codes], starts)
            wanted &= ~blank
            if width == 1 and blank[: np.flatnonzero(wanted).max(initial=0)].any():
                self.note("Blank lines between the values are passed over.")
        marked = (initials == HASH) | (initials == ord(FENCE[0]))
        odd = np.flatnonzero(wanted & ((grid.widths != width) | marked))
        firsts, widths = grid.firsts[odd], grid.widths[odd]
        spare = grid.edges[firsts + widths] - grid.edges[firsts + np.minimum(widths, width)]
        odd = odd[(widths <= width) | (spare > widths - width) | marked[odd]]  # not mere separators
        wanted[odd] = False
        data = [row.line for row in grid.rows(odd) if self._is_data(row, ended or row.line < grid.lines[-1])]
        wanted[grid.lines.searchsorted(data)] = True
        return np.flatnonzero(wanted)

    def _is_data(self, row: Row, ended: bool) -> bool:
        """Whether an unusual row is data or a comment. One whose cells may be in the wrong columns is refused."""
        cells, width, numeric = row.cells, self.width, self.dialect.numeric
        first, last = cells[0].strip(), cells[-1].strip()
        if first == FENCE and len(cells) == 1:
            return False
        if first.startswith("#") and not self.file.options.is_missing(first):
            is_row = len(cells) == width and any(map(is_number, cells)) and first != "#"
            spaced = bool(re.match(r"#($|[ #])", first))
            if numeric[0] or (not is_row and (spaced or len(cells) != width)):
                self.note("Lines that start with # are taken for comments.")
                return False
            if is_row and (spaced or self.dialect.has_comments):
                raise self._refusal(
                    row, "could be a comment or a row. Put a label that starts with # in quotation marks"
                )
        if len(cells) >= width:
            if not "".join(cells[width:]).strip():
                return True
            cause = "a cell that holds the separator needs quotation marks, and a decimal comma another separator"
        else:
            own = numeric[len(cells) - 1]
            shifted = own is not None and last and is_number(last) == numeric[-1] != own
            shifted = shifted or (numeric[:2] == (False, True) and is_number(first))
            shifted = shifted or self.separator in cells  # two ditto marks, side by side
            prose = len(cells) == 1 and re.search(r"[\s:;,|]", first)
            if ended and self.separator != " " and not shifted and not prose:
                self.note("Short rows are taken to end in empty cells.")
                return True
            cause = "an empty cell needs its separator" if ended else "the file may have been cut short"
        count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
        raise self._refusal(row, f"has {count}, but the table has {width}: {cause}. Correct it")

    def _refusal(self, row: Row, fault: str) -> DataError:
        return DataError(
            f"Line {row.line} ({self.separator.join(row.cells)[:60]!r}) {fault}, or if it is not data leave it out "
            f"{self.file.leaving_out(row.line)}."
        )

    def _require_no_swallowed_rows(self, grid: Grid, text: str) -> None:
        """Refuse a quoted cell over several lines, if those lines would be rows by themselves."""
        if len(grid.lines) == grid.raw.count(b"\n"):
            return
        apart = split(text, self.separator, self.first, multiline=False)
        owner = grid.lines.searchsorted(apart.lines, "right") - 1
        full = apart.widths == self.width
        seen: set[tuple[int, int]] = set()
        for row in apart.rows(np.flatnonzero(full & (np.bincount(owner, full)[owner] > 1))):
            line = int(grid.lines[owner[row.line - self.first]])
            values = {(line, i) for i, cell in enumerate(row.cells) if cell == '"' or is_number(cell.strip('" '))}
            if values & seen and line not in self.file.options.skip_lines:
                raise DataError(
                    f"Line {line} opens a quotation mark that takes in the rows below it. If it is a ditto mark or "
                    "a slip, use read_table(multiline=False); if the cell does hold line breaks, use "
                    "read_table(multiline=True)."
                )
            seen |= values
