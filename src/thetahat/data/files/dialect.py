"""How a delimited file is written, as its head shows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from thetahat.data.files.cells import MISSING, is_number, is_word
from thetahat.data.files.layout import HEAD_ROWS, Row, find_layout
from thetahat.data.files.options import ReadOptions, not_utf8
from thetahat.data.files.splitting import split
from thetahat.errors import DataError

SEPARATORS = "\t;|,"  # a comma comes last because it also stands inside numbers
ONE_COLUMN = "\x1f"  # a separator that no line holds
FENCE = "```"  # round a table that was copied from a chat or a README
HEAD_CHARACTERS = 1 << 20
RDB_FORMAT = re.compile(r"\d+[sdn]", re.IGNORECASE)  # a column's width and type, under the header of a USGS file


@dataclass(frozen=True)
class Dialect:
    """The names of a file's columns, and the line in which its data start. `options` has the separator."""

    names: tuple[str, ...]
    options: ReadOptions
    first_line: int
    numeric: tuple[bool | None, ...]  # whether each column's first cells are all numbers, or none; None if neither
    has_comments: bool
    notes: tuple[str, ...]


def find_dialect(text: str, options: ReadOptions) -> Dialect:
    """The dialect of a file that starts with this text."""
    lines = text[:HEAD_CHARACTERS].split("\n")
    if len(text) > HEAD_CHARACTERS and len(lines := lines[:-1]) < 2:
        raise DataError(
            f"The first lines are over {HEAD_CHARACTERS:,} characters long. Put each observation in a line."
        )
    separator, skip = options.separator, set(options.skip_lines)
    if lines[0].lower().startswith("sep=") and len(lines[0]) == 5 and lines[0].isascii():  # Excel's hint
        separator, skip = separator or lines[0][-1], skip | {1}
    lines = ["" if number in skip or line.startswith(FENCE) else line for number, line in enumerate(lines, 1)]
    top = next((i for i, line in enumerate(lines) if line.strip() and not _opens_comment(line)), 0)
    comment = next((line for line in reversed(lines[:top]) if line.strip("#-= \t")), "")
    lines = lines[top : top + 4 * HEAD_ROWS]
    separator = separator or _separator([line for line in lines if line.strip()], options)
    grid = split("\n".join(lines), separator, top + 1, options.multiline is not False)
    head = [row for row in grid.rows(slice(2 * HEAD_ROWS)) if not re.match(r"#($|[ #])", row.cells[0])][:HEAD_ROWS]
    if separator == "\t" and len(head) > 1 and all(map(RDB_FORMAT.fullmatch, head[1].cells)):
        del head[1]
    if _is_header(
        named := next(
            split(re.sub("^#+ *" if separator == " " else "^#+ +", "", comment), separator, top).rows(), None
        ),
        comment,
        head,
        options,
    ):
        head, comment = [named, *head], ""  # type: ignore[list-item]
    notes: tuple[str, ...] = ()
    if options.header is not False and _has_row_names(head, separator, lines[0].startswith('"')):
        head[0] = Row(head[0].line, ["", *head[0].cells])
        notes = ("The header is one cell short, so the first column is taken for the row names that R writes.",)
    layout = find_layout(head, True if notes else options.header, "line")
    names, notes, rows = layout.names, notes + layout.notes, head[layout.skipped :]
    if options.encoding is None and "\ufffd" in "".join(names):
        raise not_utf8(f"The header ({', '.join(names)[:60]})")
    full = [row.cells for row in rows if len(row.cells) == len(names) and not row.cells[0].startswith("#")][:20]
    kinds = [{is_number(cells[i]) for cells in full if not options.is_missing(cells[i])} for i in range(len(names))]
    numeric = tuple(kind.pop() if len(kind) == 1 else None for kind in kinds)
    return Dialect(names, replace(options, separator=separator), rows[0].line, numeric, bool(comment), notes)


def _opens_comment(line: str) -> bool:
    """Whether a line above the table is a comment. One such as "#12,3.5" or "#N/A" is a row."""
    first, *others = re.split(f"[{SEPARATORS}]", line := line.strip())
    is_row = first.casefold() in MISSING or (" " not in first and any(map(is_number, others)))
    return line.startswith("#") and not is_row


def _is_header(named: Row | None, comment: str, head: Sequence[Row], options: ReadOptions) -> bool:
    """Whether the last comment names the columns, as NumPy writes it, or is a header that starts with "#"."""
    if named is None or not head or options.header is False or len(named.cells) != len(head[-1].cells):
        return False
    if len(named.cells) == 1 and ":" in comment or not any(map(is_word, named.cells)):
        return False
    return any(map(is_number, head[0].cells)) and len(head[0].cells) == len(named.cells) and not _names(head)


def _names(head: Sequence[Row]) -> bool:
    """Whether the first row has a word above a number."""
    return any(is_word(top) and is_number(cell) for top, cell in zip(head[0].cells, head[-1].cells, strict=True))


def _has_row_names(head: Sequence[Row], separator: str, quoted: bool) -> bool:
    """Whether each row starts with a name of its own that the header lacks, and has no number cut at its comma."""
    if len(head) < 3 or not all(map(is_word, head[0].cells)) or not any(map(is_number, head[1].cells)):
        return False
    width, rows = len(head[0].cells), [row.cells for row in head[1:]]
    if not (width > 1 or quoted) or {*map(len, rows)} != {width + 1} or not any(row[-1].strip() for row in rows):
        return False
    cut = (all(re.fullmatch(r"[-+]?\d+,\d+", ",".join(row[i : i + 2])) for row in rows) for i in range(width))
    return len({row[0] for row in rows}) == len(rows) and (quoted or separator != "," or not any(cut))


def _separator(lines: list[str], options: ReadOptions) -> str:
    """The character that splits the lines of the body most evenly."""
    lines = [line for line in lines if not _opens_comment(line)] or lines
    body, text = lines[len(lines) // 2 :], "\n".join(lines)
    if not body:
        return ONE_COLUMN
    if 2 * sum(map(is_number, body)) > len(body):
        return _inside_or_between_numbers(lines, options)
    if 2 * sum("\t" not in line and all(map(is_number, line.split())) for line in body) > len(body):
        return " "
    shares = {}
    for separator in filter(re.sub('"[^"\n]*"', "", text).__contains__, SEPARATORS):
        widths = split(text, separator).widths.tolist()
        later = widths[len(widths) // 2 :]
        width, count = Counter(later).most_common(1)[0]
        if width > 1 or widths[0] > 1:
            shares[separator] = (min(width, widths[0]) > 1, width > 1, width > 1 and 2 * count > len(later))
    if shares:
        return max(shares, key=shares.__getitem__)
    rows = list(split(text, " ").rows()) or [Row(1, [])]
    width = len(rows[-1].cells)
    header_widths = (width, width - 1) if width > 2 or text.startswith('"') else (width,)
    aligned = len(rows[0].cells) in header_widths and all(len(row.cells) == width for row in rows[len(rows) // 2 :])
    return " " if aligned and any(map(is_number, rows[len(rows) // 2].cells[1:])) else ONE_COLUMN


def _inside_or_between_numbers(lines: list[str], options: ReadOptions) -> str:
    """The separator for lines such as "1,5" or "12 345", which can each be one number or two."""
    first = next(index for index, line in enumerate(lines) if is_number(line))
    numbers = [line.strip() for line in lines[first:] if is_number(line)]
    for separator in ", ":
        widths = {line.count(separator) + 1 for line in numbers}
        if max(widths) == 1 or (separator == "," and options.decimal == ","):
            continue
        named = split(lines[first - 1], separator).widths[0] if first else 1
        if named > 1 and (separator == "," or widths == {named}):
            return separator
        if not first and len(widths) == 1 and options.decimal is None:
            raise DataError(
                f"The first line is {numbers[0]!r}, which could be one number or several, and there is no header. For "
                f"several, use read_table(separator={'space' if separator == ' ' else separator!r}). For one, add a "
                "header or name the decimal mark with read_table(decimal=',') or read_table(decimal='.')."
            )
    return ONE_COLUMN
