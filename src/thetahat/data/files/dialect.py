"""How a delimited file is written, as its head shows, and its lines cut into rows by that."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TextIO

from thetahat.data.files.cells import MISSING, is_number, is_word
from thetahat.data.files.columns import NOT_UTF8
from thetahat.data.files.layout import HEAD_ROWS, Row, find_layout
from thetahat.data.files.parts import ReadOptions
from thetahat.errors import DataError

SEPARATORS = "\t;|,"  # a comma comes last because it also stands inside numbers
ONE_COLUMN = "\x1f"  # a separator that no line holds
HEAD_CHARACTERS = 1 << 20
COMMENT = re.compile(r"#($|[ #])")
FENCE = re.compile(r"(?m)^```\w*$")  # round a table that was copied from a chat or a README
RDB_FORMAT = re.compile(r"\d+[sdn]", re.IGNORECASE)  # a column's width and type, under the header of a USGS file


class Dialect(NamedTuple):
    """The names of a file's columns, and the line in which its data start."""

    names: tuple[str, ...]
    separator: str
    first_line: int
    numeric: tuple[bool | None, ...]  # whether each column's first cells are all numbers, or none; None if neither
    has_comments: bool
    notes: tuple[str, ...]


def single_spaced(text: str) -> str:
    """Aligned columns with one space between them, and no comments beside them."""
    return re.sub(r'(?m)^ | $| # [^"\n]*$', "", re.sub(r"[ \t]{2,}|\t", " ", text))


def split(text: str, separator: str, first_line: int = 1, multiline: bool | None = False) -> Iterator[Row]:
    """The rows that are not blank. A quotation mark that nothing closes, such as a ditto mark, is text."""
    text = FENCE.sub("", single_spaced(text) if separator == " " else text)
    given = escaped = text.split("\n")
    if '"' in text:
        edge = re.escape(separator) + "\n"
        over_lines = rf'|(?:[^"]|"")*+"(?= *(?:[{edge}]|\Z))' * (multiline is not False)
        opening = re.compile(rf'(?<![^{edge}]) *"((?:[^"\n]|"")*+"{over_lines})?')
        escaped = opening.sub(lambda match: match[0] if match[1] else '""""', text).split("\n")
    reader, start = csv.reader((line + "\n" for line in escaped), delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            if multiline is None and reader.line_num > start + 1:
                _require_one_row(given[start : reader.line_num], separator, len(cells), first_line + start)
            if "".join(cells).strip() or given[start] == '""':  # as pandas writes a gap in a lone column
                yield Row(first_line + start, cells, given[start].lstrip(" ").startswith("#"))
            start = reader.line_num
    except csv.Error as error:
        raise DataError(f"Line {first_line + start} has a {error}. Shorten it, or save the table as Parquet.") from None


def _require_one_row(lines: Sequence[str], separator: str, width: int, first: int) -> None:
    """Refuse a quoted cell over lines that have numbers in the same place, or that are each divided as a row is."""
    rows = [row for line in lines if len(row := line.split(separator)) >= width]
    places = Counter(i for row in rows for i, cell in enumerate(row) if cell == '"' or is_number(cell.strip('" ')))
    divided = width > 1 and all(line.count(separator) - line.count(separator + " ") == width - 1 for line in lines)
    if divided or max(places.values(), default=0) > 1 or COMMENT.match(lines[0]):
        raise DataError(
            f"Line {first} opens a quotation mark that takes in the rows below it. If it is a ditto mark or a slip, "
            "use read_table(multiline=False); if the cell does hold line breaks, use read_table(multiline=True)."
        )


def find_dialect(stream: TextIO, options: ReadOptions) -> Dialect:
    """The dialect of a file."""
    lines = FENCE.sub("", stream.read(HEAD_CHARACTERS).removeprefix("\ufeff")).split("\n")
    if stream.read(1) and len(lines := lines[:-1]) < 2:
        raise DataError(f"The first lines are over {HEAD_CHARACTERS:,} characters long. Put each row in a line.")
    separator, skip = options.separator, set(options.skip_lines)
    if hint := re.fullmatch("(?i)sep=([\t -!#-~])", lines[0]):  # Excel's
        separator, skip = separator or hint[1], skip | {1}
    lines = ["" if number in skip else line for number, line in enumerate(lines, 1)]
    top = next((i for i, line in enumerate(lines) if line.strip() and not _opens_comment(line)), 0)
    comment = next((line for line in reversed(lines[:top]) if line.strip("#-= \t")), "")
    lines = lines[top : top + 4 * HEAD_ROWS]
    separator = separator or _separator([line for line in lines if line.strip()], options)
    rows = split("\n".join(lines), separator, top + 1, options.multiline)
    head = list(islice((row for row in rows if not (row.hashed and COMMENT.match(row.cells[0]))), HEAD_ROWS))
    if separator == "\t" and len(head) > 1 and all(map(RDB_FORMAT.fullmatch, head[1].cells)):
        del head[1]
    named = list(split(re.sub("^#+ *" if separator == " " else "^#+ +", "", comment), separator, top))
    if named and head and options.header is not False and _is_header(named[0].cells, head):
        head, comment = named + head, ""
    notes: tuple[str, ...] = ()
    if options.header is not False and _has_row_names(head, separator, lines[0].startswith('"')):
        head[0].cells.insert(0, "")
        notes = ("The header is one cell short, so the first column is taken for the row names that R writes.",)
    names, skipped, remarks = find_layout(head, True if notes else options.header, "line")
    if options.encoding is None and "\ufffd" in "".join(names):
        raise DataError(f"The header ({', '.join(names)[:60]}) {NOT_UTF8}")
    full = [row.cells for row in head[skipped:] if len(row.cells) == len(names) and not row.hashed][:20]
    kinds = [{is_number(cells[i]) for cells in full if not options.is_missing(cells[i])} for i in range(len(names))]
    numeric = tuple(kind.pop() if len(kind) == 1 else None for kind in kinds)
    return Dialect(names, separator, head[skipped].line, numeric, bool(comment), notes + remarks)


def _opens_comment(line: str) -> bool:
    """Whether a line above the table is a comment. One such as "#12,3.5" or "#N/A" is a row."""
    first, *others = re.split(f"[{SEPARATORS}]", line := line.strip())
    is_row = first.casefold() in MISSING or (" " not in first and any(map(is_number, others)))
    return line.startswith("#") and not is_row


def _is_header(comment: Sequence[str], head: Sequence[Row]) -> bool:
    """Whether the last comment names the columns, as NumPy writes it, and no row does."""
    first, last = head[0].cells, head[-1].cells
    if not len(comment) == len(first) == len(last) or (len(comment) == 1 and ":" in comment[0]):
        return False
    has_names = any(is_word(top) and is_number(cell) for top, cell in zip(first, last, strict=True))
    return any(map(is_word, comment)) and any(map(is_number, first)) and not has_names


def _has_row_names(head: Sequence[Row], separator: str, quoted: bool) -> bool:
    """Whether each row starts with a name of its own that the header lacks, and has no number cut at its comma."""
    if len(head) < 3 or not all(map(is_word, head[0].cells)) or not any(map(is_number, head[1].cells)):
        return False
    width, rows = len(head[0].cells), [row.cells for row in head[1:]]
    if not (width > 1 or quoted) or {*map(len, rows)} != {width + 1} or not any(row[-1].strip() for row in rows):
        return False
    cut = (all(re.fullmatch(r"[-+]?\d+,\d+", ",".join(row[i : i + 2])) for row in rows) for i in range(width))
    return len({row[0] for row in rows}) == len(rows) and (quoted or separator != "," or not any(cut))


def _widths(lines: Sequence[str], separator: str) -> list[int]:
    return [len(row.cells) for row in split("\n".join(lines), separator, multiline=True)] or [1]


def _separator(lines: list[str], options: ReadOptions) -> str:
    """The character that splits the lines of the body most evenly."""
    lines = [line for line in lines if not _opens_comment(line)] or lines
    body, text = lines[len(lines) // 2 :], "\n".join(lines)
    if 2 * sum(map(is_number, body)) > len(body) and not ("\t" in lines[0].strip() and "\t" in body[-1]):
        return _inside_or_between_numbers(lines, options)
    if 2 * sum("\t" not in line and all(map(is_number, line.split())) for line in body) > len(body):
        return " "
    shares = {}
    for separator in filter(re.sub('"[^"\n]*"', "", text).__contains__, SEPARATORS):
        widths = _widths(lines, separator)
        width, count = Counter(later := widths[len(widths) // 2 :]).most_common(1)[0]
        if width > 1 or widths[0] > 1:
            shares[separator] = (min(width, widths[0]) > 1, width > 1, width > 1 and 2 * count > len(later))
    if shares or not body:
        return max(shares, key=shares.__getitem__, default=ONE_COLUMN)
    widths = _widths(lines, " ")
    named = widths[-1] - widths[0] in ((0, 1) if widths[-1] > 2 or text.startswith('"') else (0,))
    aligned = named and {*widths[len(widths) // 2 :]} == {widths[-1]} != {1}
    return " " if aligned and any(map(is_number, body[0].replace('"', "").split()[1:])) else ONE_COLUMN


def _inside_or_between_numbers(lines: list[str], options: ReadOptions) -> str:
    """The separator for lines such as "1,5" or "12 345", which can each be one number or two."""
    first = next(index for index, line in enumerate(lines) if is_number(line))
    numbers = [line.strip() for line in lines[first:] if is_number(line)]
    for separator in ", ":
        widths = {line.count(separator) + 1 for line in numbers}
        if max(widths) == 1 or (separator == "," and options.decimal == ","):
            continue
        named = _widths(lines[:first][-1:], separator)[0]
        if named > 1 and (separator == "," or widths == {named}):
            return separator
        if not first and len(widths) == 1 and options.decimal is None:
            raise DataError(
                f"The first line is {numbers[0]!r}, which could be one number or several, and there is no header. For "
                f"several, use read_table(separator={'space' if separator == ' ' else separator!r}). For one, add a "
                "header or name the decimal mark with read_table(decimal=',') or read_table(decimal='.')."
            )
    return ONE_COLUMN
