"""CSV, TSV and plain columns of numbers."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice

from thetahat.data.reading.cells import is_number
from thetahat.data.reading.columns import TextTable
from thetahat.data.reading.layout import HEAD_ROWS, Row, columns_of, find_layout, is_blank
from thetahat.data.reading.options import ReadOptions
from thetahat.data.reading.texts import ListTexts, SeriesTexts
from thetahat.errors import DataError

SEPARATORS = "\t;|,"  # a comma comes last because it also stands inside numbers
ONE_COLUMN = "\x1f"  # a separator that no line holds
QUOTED = re.compile('"[^"]*"')
HEAD_CHARACTERS = 1 << 20
WORTH_POLARS = 2_000_000  # characters: below this, importing Polars takes longer than it saves


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is written. Its data start in `first_line`, which is `start` bytes into it."""

    names: tuple[str, ...]
    options: ReadOptions
    first_line: int
    notes: tuple[str, ...] = ()
    start: int = 0

    @property
    def separator(self) -> str:
        """The character between cells."""
        return self.options.separator or ONE_COLUMN


def read_delimited(text: str, options: ReadOptions) -> TextTable:
    """The table in the text of a whole file."""
    if options.separator is None and not options.header and (values := _one_line_of_numbers(text.strip())):
        return TextTable(["column_1"], [ListTexts(values)], [1] * len(values), options)
    dialect = find_dialect(text, options)
    skipped = sum(map(len, islice(io.StringIO(text[:HEAD_CHARACTERS], newline=""), dialect.first_line - 1)))
    return parse_text(text[skipped:], dialect, dialect.first_line)


def _one_line_of_numbers(text: str) -> list[str] | None:
    """The values of a text such as "3, 1.5, 4", which is a sample and not a row."""
    if "\n" in text or "\r" in text:
        return None
    values = re.split(r"[,;]?\s+|;", text) if re.search(r"[\s;]", text) else text.split(",")
    return values if len(values) > 1 and all(map(is_number, values)) else None


def find_dialect(text: str, options: ReadOptions, in_parts: bool = False) -> Dialect:
    """The dialect of a file that starts with this text, and will be read whole or `in_parts`."""
    lines = io.StringIO(text[:HEAD_CHARACTERS], newline="").readlines()
    if lines and "\0" in lines[0]:
        raise DataError(
            "The file is not a table: its first line holds null bytes. Use CSV, TSV, Parquet, JSON Lines or xlsx, "
            "uncompressed. For UTF-16 with no byte-order mark, use read_table(encoding='utf-16-le')."
        )
    if len(text) > HEAD_CHARACTERS and len(lines := lines[:-1]) < 2:
        raise DataError(
            f"The first lines are over {HEAD_CHARACTERS:,} characters long. Put each observation in a line."
        )
    lines, skip = lines[: 4 * HEAD_ROWS], set(options.skip_lines)
    separator = options.separator
    if lines and lines[0].lower().startswith("sep=") and len(told := lines[0].rstrip("\r\n")) == 5:  # Excel's hint
        separator, skip = separator or told[-1], skip | {1}
    separator = separator or _separator([line for i, line in enumerate(lines, 1) if i not in skip], options)
    head = list(islice(_rows(iter(lines), separator, 1, skip, whole=False), HEAD_ROWS))
    layout = find_layout(head, options.header, "line")
    if layout.skipped == len(head):
        raise DataError(
            f"The file has a header in line {head[-1].line} but no rows below it, so there is nothing to fit."
        )
    rows, options = head[layout.skipped :], replace(options, separator=separator)
    if in_parts:  # each part must be read as the head is, whichever cells it happens to hold
        table = TextTable(layout.names, columns_of(rows, len(layout.names)), range(len(rows)), options)
        labels = [name for name in layout.names if layout.names.count(name) == 1 and table.holds_labels(name)]
        options = replace(options, labels=labels, decimal=min(table.proven) if len(table.proven) == 1 else None)
    return Dialect(layout.names, options, rows[0].line, layout.notes)


def _separator(lines: list[str], options: ReadOptions) -> str:
    """The character that splits the lines of the body most evenly."""
    lines = [line for line in lines if line.strip()]
    body = lines[len(lines) // 2 :]
    if not body:
        return ONE_COLUMN
    if 2 * sum(map(is_number, body)) > len(body):
        return _inside_or_between_numbers(lines, options)
    if 2 * sum("\t" not in line and all(map(is_number, line.split())) for line in body) > len(body):
        return " "
    shares = {}
    for separator in SEPARATORS:
        widths = [len(row.cells) for row in _rows(iter(lines), separator, 1, (), whole=False)]
        later = widths[len(widths) // 2 :]
        width, count = Counter(later).most_common(1)[0] if later else (1, 0)
        if width > 1 or (widths and widths[0] > 1):
            shares[separator] = (width > 1, width > 1 and 2 * count > len(later))
    if shares:
        return max(shares, key=shares.__getitem__)
    aligned = {len(line.split()) for line in [*body, lines[0]]}
    return " " if len(aligned) == 1 and any(map(is_number, body[0].split()[1:])) else ONE_COLUMN


def _inside_or_between_numbers(lines: list[str], options: ReadOptions) -> str:
    """The separator for lines such as "1,5" or "12 345", which can each be one number or two."""
    first = next(index for index, line in enumerate(lines) if is_number(line))
    numbers = [line.strip() for line in lines[first:] if is_number(line)]
    for separator in ", ":
        widths = {line.count(separator) + 1 for line in numbers}
        named = [len(row.cells) for row in _rows(iter(lines[:first][-1:]), separator, 1, (), whole=False)]
        if max(widths) == 1 or (separator == "," and options.decimal == ","):
            continue
        if named and named[0] > 1 and (separator == "," or widths == set(named)):
            return separator
        if not first and len(widths) == 1 and options.decimal is None:
            raise DataError(
                f"The first line is {numbers[0]!r}, which could be one number or several, and there is no header. For "
                f"several, use read_table(separator={'space' if separator == ' ' else separator!r}). For one, add a "
                "header or name the decimal mark with read_table(decimal=',') or read_table(decimal='.')."
            )
    return ONE_COLUMN


def _rows(lines: Iterator[str], separator: str, first_line: int, skip: Collection[int], whole: bool) -> Iterator[Row]:
    """The rows that are not blank. A head that is not the `whole` text may end inside a quoted cell."""
    if separator == " ":
        lines = (line.strip().removeprefix("# ").replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if line not in skip and not is_blank(cells):
                yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        if whole:
            raise DataError(
                f"Cannot read line {line}: {error}. Look for a quotation mark that is not closed."
            ) from None


def parse_text(text: str, dialect: Dialect, first_line: int) -> TextTable:
    """The table in whole lines of data, of which the first has this number."""
    regular = _regular_table(text, dialect, first_line) if len(text) > WORTH_POLARS else None
    return _any_table(text, dialect, first_line) if regular is None else regular


def _any_table(text: str, dialect: Dialect, first_line: int) -> TextTable:
    """The table from Python's reader, which can name the line of each row and of each fault."""
    width, options, skipped = len(dialect.names), dialect.options, set(dialect.options.skip_lines)
    source = io.StringIO(text, newline="").readlines()
    if width == 1:  # pandas writes a missing value as "", which is not a blank line
        source = ["NaN\n" if line.strip() == '""' else line for line in source]
    lines: list[int] = []
    cells: list[str] = []  # one flat list, since a list for each row would keep the garbage collector busy
    for row in _rows(iter(source), dialect.separator, first_line, skipped, whole=True):
        if len(row.cells) != width:
            row = _of_full_width(row, dialect)
        lines.append(row.line)
        cells += row.cells
    columns = [ListTexts(cells[i::width]) for i in range(width)]
    if '"' in text:
        _require_closed_quotes(columns, lines, dialect)
    notes = list(dialect.notes)
    if width == 1 and lines and (blank := len(set(range(first_line, lines[-1] + 1)) - skipped) - len(lines)):
        notes.append(f"Blank lines between the values are passed over ({blank:,} of them).")
    return TextTable(dialect.names, columns, lines, options, notes=notes)


def _of_full_width(row: Row, dialect: Dialect) -> Row:
    """A row with a cell for each column. One whose cells may have moved into the wrong columns is refused."""
    width = len(dialect.names)
    if len(row.cells) > width and is_blank(row.cells[width:]):
        return Row(row.line, row.cells[:width])
    unnamed = all(name == f"column_{i + 1}" for i, name in enumerate(dialect.names) if i >= len(row.cells))
    if len(row.cells) < width and unnamed and dialect.names[0] != "column_1":  # the header alone ends in separators
        return Row(row.line, row.cells + [""] * (width - len(row.cells)))
    cause = (
        "a cell that holds the separator needs quotation marks, and a decimal comma needs another separator"
        if len(row.cells) > width
        else "an empty cell still needs its separator"
    )
    raise DataError(
        f"Line {row.line} ({dialect.separator.join(row.cells)[:60]!r}) has {len(row.cells)} "
        f"cell{'s' * (len(row.cells) > 1)}, but the table has {width}: {cause}. Correct it, or if it is not data "
        f"leave it out with read_table(skip_lines=[{row.line}])."
    )


def _require_closed_quotes(columns: list[ListTexts], lines: list[int], dialect: Dialect) -> None:
    """Refuse a cell that has swallowed the rows below it."""
    for column in columns:
        rows = column.rows_matching(r"[\r\n]")
        for row, cell in zip(rows, column.at(rows), strict=True):
            inner = (line.split(dialect.separator) for line in cell.splitlines()[1:])
            if any(len(parts) == len(columns) and any(map(is_number, parts)) for parts in inner):
                raise DataError(f"Line {lines[row]} opens a quotation mark that takes in the rows below it. Close it.")


def _regular_table(text: str, dialect: Dialect, first_line: int) -> TextTable | None:
    """The table from Polars, if every line is one whole row or is left out. Polars cannot name a line that is not."""
    import polars

    separator, width = dialect.separator, len(dialect.names)
    if separator == " " or ('"' in text and f'{separator} "' in text):
        return None
    raw = text.rstrip("\r\n").encode()
    try:
        frame = polars.read_csv(raw, has_header=False, separator=separator, infer_schema=False).fill_null("")
    except polars.exceptions.PolarsError:
        return None
    if frame.shape != (raw.count(b"\n") + 1, width) or (b"\r" in raw and raw.count(b"\r") != raw.count(b"\r\n")):
        return None
    numbers: Sequence[int] = range(first_line, first_line + frame.height)
    left_out = {line for line in dialect.options.skip_lines if line in numbers}
    # Polars pads a row that is blank or short, so a row that ends in an empty cell needs a second look.
    if padded := (frame[:, -1].str.strip_chars() == "").arg_true().to_list():
        if width == 1:
            return None
        blank = frame[padded].select(polars.all_horizontal(polars.all().str.strip_chars() == "")).to_series()
        left_out.update(numbers[row] for row in compress(padded, blank))
        lines = text.split("\n")
        unquoted = (QUOTED.sub("", lines[row]) for row in padded if numbers[row] not in left_out)
        if any(line.count(separator) != width - 1 for line in unquoted):
            return None
    if left_out:
        kept = [line not in left_out for line in numbers]
        frame, numbers = frame.filter(polars.Series(kept)), list(compress(numbers, kept))
    return TextTable(dialect.names, list(map(SeriesTexts, frame)), numbers, dialect.options, notes=dialect.notes)
