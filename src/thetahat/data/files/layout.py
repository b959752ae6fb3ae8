"""Where the table starts among a file's first rows, and what its columns are called.

A row that looks like data is never taken for a title. Where the rules are wrong, a cell that is not a
number therefore ends up in a column, and is reported with its line.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from thetahat.data.files.cells import MISSING, STARTS_AS_NUMBER, TRUTH, is_number, is_word, tidy
from thetahat.errors import DataError, NoRows

HEAD_ROWS = 200
MOST_CAPTIONS = 20
MOST_COLUMNS = 20_000


class Row(NamedTuple):
    """The cells of a row that is not blank, and the line on which it starts."""

    line: int
    cells: list[str]
    hashed: bool = False  # whether the line starts with #, as a comment does


def find_layout(head: Sequence[Row], header: bool | None, unit: str) -> tuple[tuple[str, ...], int, tuple[str, ...]]:
    """The names of the columns, how many rows come before the data, and notes. `unit` is "line" or "row"."""
    if not head:
        raise NoRows("The file is empty, so there is nothing to fit.")
    if (width := max(len(row.cells) for row in head)) > MOST_COLUMNS:
        raise DataError(
            f"The file has {width:,} columns; the limit is {MOST_COLUMNS:,}. Put each observation in a row of its own."
        )
    first, columns = _first_data_row(head)
    at = None if header is False else _header_row(head[:first], columns, head[first:])
    if at is None and header is not False and (header or not columns):
        at = first if columns else 0
    if at is not None:
        titles, skipped = at, at + 1
        names, notes = list(map(tidy, head[at].cells)), []
    else:
        above = head[:first] if columns else []
        titles = skipped = sum(1 for _ in takewhile(lambda row: _is_title(row, head[first]), above))
        names = [""] * len(head[skipped].cells)
        notes = ["The file has no header, so its columns are called column_1, column_2, ..."] * (len(names) > 1)
        if header is None:
            _require_plainly_data(head[skipped:], unit)
    if skipped == len(head):
        raise NoRows(f"The file has a header in {unit} {head[-1].line} but no rows below it to fit.")
    if titles:
        notes.append(f"The table starts in {unit} {head[titles].line}; the text above it is taken for a title.")
    return tuple(name or f"column_{i + 1}" for i, name in enumerate(names)), skipped, tuple(notes)


def _cell(row: Row, column: int) -> str:
    return row.cells[column].strip() if column < len(row.cells) else ""


def _filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row.cells if cell.strip()]


def _is_truth(cell: str) -> bool:
    return cell.casefold() in TRUTH


def _looks_numeric(cell: str) -> bool:
    return bool(STARTS_AS_NUMBER.match(cell))


def _first_data_row(head: Sequence[Row]) -> tuple[int, list[int]]:
    """The first row with values in most of the columns that hold them further down, and those columns."""
    body = head[len(head) // 2 :][-20:]
    for test in (is_number, _looks_numeric, _is_truth):
        columns = []
        for column in range(max(len(row.cells) for row in body)):
            cells = [cell for row in body if (cell := _cell(row, column)).casefold() not in MISSING]
            if cells and 2 * sum(map(test, cells)) >= len(cells):
                columns.append(column)
        for index, row in enumerate(head if columns else ()):
            cells = [_cell(row, column) for column in columns]
            words = sum(is_word(cell) and not test(cell) for cell in cells)
            if sum(map(test, cells)) > words and not _is_caption(head, index, columns):
                return index, columns
    return len(head), []


def _is_caption(head: Sequence[Row], index: int, columns: Sequence[int]) -> bool:
    """Whether a row such as "Loads, 2024" stands above the header, being much narrower or set off by a blank line."""
    row = head[index]
    if not any(map(is_word, row.cells)):
        return False
    for later in range(index + 1, min(len(head) - 1, index + MOST_CAPTIONS)):
        names = _filled(head[later])
        if len(names) > 1 and all(map(is_word, names)) and all(_cell(head[later], column) for column in columns):
            set_off = head[later].line - head[later - 1].line > 1
            second_table = any(len(_filled(r)) == len(names) and all(map(is_word, _filled(r))) for r in head[:index])
            return not second_table and (set_off or 2 * len(_filled(row)) < len(names))
    return False


def _header_row(above: Sequence[Row], columns: Sequence[int], data: Sequence[Row]) -> int | None:
    """Among the rows above the data, the one that names the most columns."""
    least = len(_filled(data[0])) / 2 if data else 0
    counts = {
        index: len(set(_filled(row)))
        for index, row in enumerate(above)
        if len(_filled(row)) >= least
        and any(is_word(_cell(row, column)) for column in columns or range(len(row.cells)))
    }
    best = [index for index, count in counts.items() if count == max(counts.values())]
    if not columns:
        return best[0] if best else None
    for index, later in zip(best, best[1:], strict=False):
        cells = _filled(above[index])
        sentence = len(cells) == 1 and (len(cells[0].split()) > 2 or ":" in cells[0])
        set_off = above[later].line - above[index].line > later - index
        dirty_value = len(cells) == 1 and any(map(is_number, _filled(above[later])[0].split()))
        if dirty_value or not (sentence or set_off):
            return index
    return best[-1] if best else None


def _is_title(row: Row, data: Row) -> bool:
    narrower = len(_filled(row)) < len(_filled(data))
    return narrower and any(map(is_word, row.cells)) and not any(map(_looks_numeric, row.cells))


def _require_plainly_data(rows: Sequence[Row], unit: str) -> None:
    """Refuse a first row such as "site,2023,2024" or "0,1,2", which may be names as well as values."""
    first, rest = rows[0], rows[1:]
    cells = [cell.strip() for cell in first.cells]
    whole = all(cell.isdigit() for cell in cells if is_number(cell))
    lone_word = any(is_word(c) and all(_cell(row, i) != c for row in rest) for i, c in enumerate(cells))
    steps = [int(cell) for cell in cells if cell.isdecimal()]
    counting = bool(steps) and steps == list(range(steps[0], steps[0] + len(steps)))
    fractions = bool(rest) and not any(
        c.isdigit() and _cell(row, i).isdigit() for row in rest for i, c in enumerate(cells)
    )
    unlike_the_rest = counting and fractions and len(rest) > 4 and (steps[0] == 0 or len(steps) > 1)
    if (whole and len(cells) > 1 and (lone_word or not cells[0])) or (whole and unlike_the_rest):
        raise DataError(
            f"{unit.capitalize()} {first.line} ({', '.join(cells[:5])}) could be the names of the columns or the first "
            "row of data. Say which with read_table(header=True) or read_table(header=False)."
        )
