"""Formats whose cells are typed: workbooks and JSON Lines."""

import io
import json
from collections.abc import Iterator
from typing import Any

from thetahat.data.reading.cells import as_cell, is_number
from thetahat.data.reading.columns import TextTable
from thetahat.data.reading.layout import HEAD_ROWS, MOST_COLUMNS, Row, columns_of, find_layout, is_blank
from thetahat.data.reading.names import Names, tidy
from thetahat.data.reading.options import ReadOptions
from thetahat.data.reading.texts import ListTexts
from thetahat.errors import DataError, unknown

MOST_CELLS = 20_000_000


def read_workbook(raw: bytes, options: ReadOptions) -> TextTable:
    """The table on the chosen sheet, or on the first that holds numbers."""
    import python_calamine

    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(raw))
        sheets = Names(book.sheet_names)
        if options.sheet is not None and options.sheet not in sheets:
            raise unknown("sheet", options.sheet, sheets)
        choices = sheets if options.sheet is None else [sheets.find(options.sheet)]
        read = ((name, _sheet_rows(book.get_sheet_by_name(name, load_merged_cells=False), options)) for name in choices)
        name, rows = next(((name, rows) for name, rows in read if options.sheet or _has_numbers(rows)), ("", []))
    except python_calamine.CalamineError as error:
        raise DataError(f"Cannot read the workbook: {error}. Save it again as .xlsx or CSV.") from None
    if not name:
        raise DataError(
            f"No sheet has rows of numbers. Choose one of {', '.join(sheets)} with read_table(sheet='NAME')."
        )
    layout = find_layout(rows[:HEAD_ROWS], options.header, "row")
    notes = list(layout.notes)
    if len(choices) > 1:
        notes.append(f"Read sheet {name!r} of {', '.join(sheets)}; read_table(sheet='NAME') chooses another.")
    rows = rows[layout.skipped :]
    columns = columns_of(rows, len(layout.names))
    return TextTable(layout.names, columns, [row.line for row in rows], options, "row", notes)


def _sheet_rows(sheet: Any, options: ReadOptions) -> list[Row]:
    if (size := sheet.height * sheet.width) > MOST_CELLS:
        raise DataError(f"Sheet {sheet.name!r} has {size:,} cells; the limit is {MOST_CELLS:,}. Save it as Parquet.")
    numbered = enumerate(sheet.to_python(preserve_errors=True), sheet.start[0] + 1 if size else 1)
    rows = (Row(line, list(map(as_cell, cells))) for line, cells in numbered if line not in options.skip_lines)
    return [row for row in rows if not is_blank(row.cells)]


def _has_numbers(rows: list[Row]) -> bool:
    return sum(any(map(is_number, row.cells)) for row in rows[:HEAD_ROWS]) > 1


def read_json(text: str, options: ReadOptions) -> TextTable:
    """The table in JSON Lines, or in one JSON array. Each record is an object or a bare value."""
    array = text.lstrip().startswith("[")
    numbered = list(enumerate(_parse(text, 1), 1) if array else _json_lines(text, options))
    if not numbered:
        raise DataError("The file is empty, so there is nothing to fit.")
    records = [record if isinstance(record, dict) else {"column_1": record} for _, record in numbered]
    keys = list(dict.fromkeys(key for record in records for key in record))
    if not keys or len(keys) > MOST_COLUMNS or len(keys) * len(records) > MOST_CELLS:
        raise DataError(
            f"The records have {len(keys):,} keys in {len(records):,} rows; the limits are 1 to {MOST_COLUMNS:,} keys "
            f"and {MOST_CELLS:,} cells. Save the table as Parquet."
        )
    columns = [ListTexts([as_cell(record.get(key)) for record in records]) for key in keys]
    lines = [line for line, _ in numbered]
    return TextTable(list(map(tidy, keys)), columns, lines, options, "record" if array else "line")


def _json_lines(text: str, options: ReadOptions) -> Iterator[tuple[int, Any]]:
    for line, record in enumerate(io.StringIO(text, newline=None), 1):
        if record.strip() and line not in options.skip_lines:
            yield line, _parse(record.rstrip(), line)


def _parse(text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(
            f"Line {line + error.lineno - 1} is not valid JSON at character {error.colno} ({error.msg}). The file must "
            "hold one whole record in each line, or one array of records, with no comments or trailing commas."
        ) from None
