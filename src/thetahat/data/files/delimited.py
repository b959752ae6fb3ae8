"""CSV, TSV and plain columns of numbers: their text in parts, and which lines are rows of data."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib import import_module
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from thetahat.aliases import Array
from thetahat.data.files.cells import is_number
from thetahat.data.files.columns import Column
from thetahat.data.files.dialect import COMMENT, Dialect, find_dialect, single_spaced, split
from thetahat.data.files.layout import Row
from thetahat.data.files.parts import File, Part
from thetahat.data.files.paths import PACKERS
from thetahat.errors import DataError

PART_CHARACTERS = 2**22
LONGEST_QUOTED = 2**17  # characters in a cell that runs over lines


def packer(file: File) -> str | None:
    """The module that unpacks a file, if it is compressed."""
    return None if isinstance(file.source, bytes) else PACKERS.get(file.source.suffix.lower())


@contextmanager
def decoded(file: File) -> Iterator[TextIO]:
    """A file's text. Unless the encoding is named, bytes that are not Unicode are a fault only in a used cell."""
    named, module = file.options.encoding, packer(file)
    with file.opened() as binary:
        try:
            unpacked = import_module(module).open(binary) if module else binary
            encoding = named or json.detect_encoding(unpacked.read(4))  # UTF-8, 16 or 32, which the first bytes tell
            unpacked.seek(0)
            yield io.TextIOWrapper(unpacked, encoding, "strict" if named else "replace")
        except Exception as error:
            if isinstance(error, UnicodeError) or type(error) is LookupError:
                raise DataError(f"Cannot read the file as {named} text: {error}. Name another encoding.") from None
            if isinstance(error, EOFError) or type(error).__module__ in ("zlib", "_lzma"):
                raise DataError(f"Cannot unpack the file: {error}. Fetch or write it again.") from None
            raise


def delimited_parts(file: File, stream: TextIO, keep: bool) -> Iterator[Part]:
    """The parts of a file's text, which they `keep` or will read again."""
    dialect = find_dialect(stream, file.options)
    stream.seek(0)
    for _ in range(dialect.first_line - 1):
        stream.readline()
    # To go back in a compressed file is to unpack it from the start, so its parts are few.
    size, line, start = PART_CHARACTERS * (16 if packer(file) and not keep else 1), dialect.first_line, stream.tell()
    while text := stream.read(size) + stream.readline(size):
        if len(text) >= 2 * size:
            raise DataError(f"A line after line {line} is over {size:,} characters long. Put each row in a line.")
        text += _rest_of_quoted(text[-LONGEST_QUOTED:], stream, dialect.separator)
        span = range(line, line + text.count("\n") + (not text.endswith("\n")))
        yield DelimitedPart(file, dialect, span, start, len(text), text if keep else None)
        start, line = stream.tell(), span.stop


def _rest_of_quoted(tail: str, stream: TextIO, separator: str) -> str:
    """The further lines that it takes to end a quoted cell which is open at the end of some text."""
    still_open = re.compile(f'(?:^|[{re.escape(separator)}\n]) *"(?:[^"]|"")*+\\Z').search
    more, is_open = "", '"' in tail and bool(still_open(tail))
    while is_open and len(more) < LONGEST_QUOTED and (line := stream.readline(LONGEST_QUOTED)):
        more += line
        is_open = '"' not in line or bool(still_open(tail + more))
    return more


class DelimitedPart(Part):
    """The `size` characters from position `start` of a file, which are the lines `span`."""

    def __init__(self, file: File, dialect: Dialect, span: range, start: int, size: int, text: str | None) -> None:
        super().__init__(file, dialect.names, dialect.notes)
        self.dialect, self.span, self.start, self.size, self.text = dialect, span, start, size, text
        self.separator = dialect.separator

    @property
    def lines(self) -> Sequence[int] | Array:  # type: ignore[override]
        """Each row's line."""
        return self._body[1]

    def stored(self, index: int) -> Column:
        return Column(self, self.names[index], self._body[0][index].chunk(0))

    @cached_property
    def _body(self) -> tuple[pa.Table, Sequence[int] | Array]:
        """The cells and the lines. Text that is not simply a full row in each line is first rewritten to be so."""
        text, self.text = self.text, None
        with decoded(self.file) as stream:
            if text is None:
                stream.seek(self.start)
                text = stream.read(self.size)
            text = text.removeprefix("\ufeff")
            text = single_spaced(text) if self.separator == " " else text
            has_spare = text[: text.find("\n")].count(self.separator) == self.width  # a separator ends each line
            trimmed = text.replace(self.separator + "\n", "\n") if has_spare else text
            with suppress(pa.ArrowInvalid):
                if self._is_regular(trimmed, table := self._table(trimmed)):
                    return table, self.span
            lines, clean = [], io.StringIO()
            writer = csv.writer(clean, delimiter=self.separator, quoting=csv.QUOTE_ALL)
            for row in self._data_rows(text):
                lines.append(row.line)
                writer.writerow(row.cells[: self.width] + [""] * (self.width - len(row.cells)))
            return self._table(clean.getvalue() or "\n"), np.array(lines, int)

    def _table(self, text: str) -> pa.Table:
        raw, names = text.encode(), list(map(str, range(self.width)))
        return arrow_csv.read_csv(
            pa.py_buffer(raw),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(raw) + 1),
            arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        ).combine_chunks()

    def _is_regular(self, text: str, table: pa.Table) -> bool:
        """Whether the table has a row for each line, of which none is blank, a comment or to be left out."""
        if len(table) != len(self.span) or any(line in self.span for line in self.file.options.skip_lines):
            return False
        if '"' in text and ("\n" in table[-1][-1].as_py() or (self.separator != " " and ' "' in text)):
            return False
        has_blanks = pc.any(pc.ascii_is_space(table[0])).as_py() or not pc.min(pc.binary_length(table[0])).as_py()
        if not (has_blanks or "#" in text or "`" in text):  # which spares the slower search
            return True
        return not re.search(rf'\n[ \t"{re.escape(self.separator)}]*(?:[\n#`]|(?<!\n)\Z)', "\n" + text)

    def _data_rows(self, text: str) -> Iterator[Row]:
        options, last = self.file.options, self.span.start - 1
        skipped = set(options.skip_lines)
        for row in split(text, self.separator, self.span.start, options.multiline):
            if self.width == 1 and row.line > last + 1:
                self._note("Blank lines between the values are passed over.")
            last = row.line
            usual = len(row.cells) == self.width and not row.hashed
            if row.line not in skipped and (usual or self._is_data(row, last < self.span[-1] or text[-1] == "\n")):
                yield row

    def _is_data(self, row: Row, ended: bool) -> bool:
        """Whether an unusual row is data or a comment. One whose cells may be in the wrong columns is refused."""
        cells, width, numeric = row.cells, self.width, self.dialect.numeric
        first, last = cells[0].strip(), cells[-1].strip()
        if row.hashed and not self.file.options.is_missing(first):
            is_row, spaced = len(cells) == width and any(map(is_number, cells)) and first != "#", COMMENT.match(first)
            if numeric[0] or (not is_row and (spaced or len(cells) != width)):
                self._note("Lines that start with # are taken for comments.")
                return False
            if is_row and (spaced or self.dialect.has_comments):
                raise self._refusal(row, "could be a comment or a row. Put such a label in quotation marks")
        if len(cells) >= width:
            if not "".join(cells[width:]).strip():
                return True
            cause = "a cell that holds the separator needs quotation marks, and a decimal comma another separator"
        elif any(cell.startswith(self.separator) for cell in cells):
            cause = "two ditto marks make one cell of what lies between them, and must be written out"
        else:
            own = numeric[len(cells) - 1]
            shifted = own is not None and last and own != numeric[-1] == is_number(last)
            shifted = shifted or (numeric[:2] == (False, True) and is_number(first))
            prose = len(cells) == 1 and re.search(r"[\s:;,|]", first)
            if ended and self.separator != " " and not (shifted or prose):
                self._note("Short rows are taken to end in empty cells.")
                return True
            cause = "an empty cell needs its separator" if ended else "the file may have been cut short"
        count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
        raise self._refusal(row, f"has {count}, but the table has {width}: {cause}. Correct it")

    def _note(self, note: str) -> None:
        self.notes += (note,) * (note not in self.notes)

    def _refusal(self, row: Row, fault: str) -> DataError:
        return DataError(
            f"Line {row.line} ({self.separator.join(row.cells)[:60]!r}) {fault}, or if it is not data leave it out "
            f"{self.file.leaving_out(row.line)}."
        )
