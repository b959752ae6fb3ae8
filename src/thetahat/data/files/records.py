"""Formats that are read whole, as lists of values: workbooks, JSON, and numbers along one line."""

import io
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.data.files.cells import is_number, tidy
from thetahat.data.files.columns import UNSTORED, Column, strings
from thetahat.data.files.layout import HEAD_ROWS, MOST_COLUMNS, Row, find_layout
from thetahat.data.files.parts import File, Names, Part
from thetahat.errors import DataError, NoRows, unknown

MOST_CELLS = 20_000_000
# A formula's cell in a sheet's XML: its attributes, and what stands where its result should.
FORMULA = re.compile(rb"<(?:\w+:)?c ([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^<]*</[\w:]+>)\s*(?:<(?:\w+:)?v>([^<]*))?")


class ListedPart(Part):
    """Columns of Python values, with None for an empty cell."""

    def __init__(self, file: File, names: Sequence[str], columns: Sequence[Any], lines: Sequence[int], unit: str):
        super().__init__(file, names)
        self.listed, self.lines, self.unit = columns, lines, unit
        self.converted: dict[int, Column] = {}

    def stored(self, index: int) -> Column:
        if index not in self.converted:
            cells, typed = map(_as_cell, values := self.listed[index]), "numbers"
            if any(map(is_number, {value for value in values if isinstance(value, str)})):
                cells, typed = map(_as_plain_cell, values), "strings" if self.unit != "value" else ""
            self.converted[index] = Column(self, self.names[index], strings(cells), typed)
        return self.converted[index]


def _as_cell(value: object) -> str:
    return "" if value is None else repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _as_plain_cell(value: object) -> str:
    """Beside text such as "1,5", the number 1.234 must not pass for a thousand."""
    unclear = isinstance(value, float) and re.fullmatch(r"-?\d{1,3}\.\d{3}", repr(value))
    return _as_cell(value) + "0" * bool(unclear)


def read_line(line: str, file: File) -> ListedPart | None:
    """The values in a file's only line, such as "3, 1.5, 4", if it is a sample and not a row."""
    values = re.split(r"[,;]?\s+|;", line) if re.search(r"[\s;]", line) else line.split(",")
    is_sample = len(values) > 1 and all(map(is_number, values)) and not (file.options.separator or file.options.header)
    return ListedPart(file, ["column_1"], [values], range(1, len(values) + 1), "value") if is_sample else None


def read_workbook(raw: bytes, file: File) -> ListedPart:
    """The table on the chosen sheet, or on the first that is visible and holds numbers."""
    import python_calamine as calamine

    chosen = file.options.sheet
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(raw))
        sheets = Names(book.sheet_names)
        if chosen is not None and chosen not in sheets:
            raise unknown("sheet", chosen, sheets)
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
        for name in visible if chosen is None else [sheets.find(chosen, file)]:
            rows = _sheet_rows(book.get_sheet_by_name(name, load_merged_cells=False), _unstored(raw, name), file)
            head = [Row(row.line, list(map(_as_cell, row.cells))) for row in rows[:HEAD_ROWS]]
            if chosen or sum(any(is_number(cell) or cell == UNSTORED for cell in row.cells) for row in head) > 1:
                break
        else:
            raise DataError(
                f"No visible sheet has numbers. Choose one of {', '.join(sheets)} with read_table(sheet='NAME')."
            )
    except calamine.CalamineError as error:
        raise DataError(f"Cannot read the workbook: {error}. Save it again as .xlsx or CSV.") from None
    names, skipped, notes = find_layout(head, file.options.header, "row")
    lines, cells, _ = zip(*rows[skipped:], strict=True)
    part = ListedPart(file, names, list(zip(*cells, strict=True)), lines, "row")
    choice = f"Read sheet {name!r} of {', '.join(sheets)}; read_table(sheet='NAME') chooses another."
    part.notes = (*notes, choice) if chosen is None and len(sheets) > 1 else notes
    return part


def _sheet_rows(sheet: Any, unstored: list[tuple[int, int]], file: File) -> list[Row]:
    """The rows that are not blank, with their cells' own values."""
    corners = np.array([*unstored, *((sheet.start, sheet.end) if sheet.start else ())] or [(0, 0)])
    (top, left), (bottom, right) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    if (size := (bottom + 1 - top) * (right + 1 - left)) > MOST_CELLS:
        raise DataError(f"Sheet {sheet.name!r} has {size:,} cells; the limit is {MOST_CELLS:,}. Save it as Parquet.")
    grid = np.full((bottom + 1 - top, right + 1 - left), "", object)
    if sheet.start:
        stored = np.array(sheet.to_python(preserve_errors=True), object)
        grid[sheet.start[0] - top :, sheet.start[1] - left :][: sheet.height, : sheet.width] = stored
    for row, column in unstored:
        grid[row - top, column - left] = UNSTORED
    rows = (Row(*numbered) for numbered in enumerate(grid.tolist(), top + 1))
    return [row for row in rows if row.line not in file.options.skip_lines and "".join(map(str, row.cells)).strip()]


def _unstored(raw: bytes, name: str) -> list[tuple[int, int]]:
    """The row and column of each formula that no spreadsheet has calculated. Calamine gives those as empty, or 0."""
    import zipfile
    from xml.etree.ElementTree import fromstring

    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            book = archive.read("xl/workbook.xml")
            own = next(node for node in fromstring(book).iterfind(".//{*}sheet") if node.get("name") == name)
            links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            target = next(link.attrib["Target"] for link in links if link.get("Id") in own.attrib.values())
            sheet = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except (zipfile.BadZipFile, KeyError, StopIteration):  # a format other than xlsx
        return []
    formulas = FORMULA.findall(sheet) if b"f>" in sheet else []
    placeholders = b'fullCalcOnLoad="1"' in book and all(value in (b"", b"0") for _, value in formulas)
    found = []
    for attributes, value in formulas:
        empty_text = b't="str"' in attributes
        if (placeholders or not (value or empty_text)) and (at := re.search(rb'\br="([A-Z]+)(\d+)"', attributes)):
            column = sum((letter - ord("@")) * 26**power for power, letter in enumerate(at[1][::-1]))
            found.append((int(at[2]) - 1, column - 1))
    return found


def read_json(text: str, file: File) -> ListedPart:
    """The table in JSON Lines, or in one JSON array. Each record is an object or a bare value."""
    array = text.lstrip().startswith("[")
    items = enumerate(_parse(text, 1) if array else text.split("\n"), 1)
    kept = {line: item for line, item in items if line not in file.options.skip_lines}
    kept = kept if array else {line: _parse(item.rstrip(), line) for line, item in kept.items() if item.strip()}
    if not kept:
        raise NoRows("The file is empty, so there is nothing to fit.")
    records = [record if isinstance(record, dict) else {"column_1": record} for record in kept.values()]
    keys = list(dict.fromkeys(key for record in records for key in record))
    if not keys or len(keys) > MOST_COLUMNS or len(keys) * len(records) > MOST_CELLS:
        raise DataError(
            f"The records have {len(keys):,} keys in {len(records):,} rows; the limits are 1 to {MOST_COLUMNS:,} keys "
            f"and {MOST_CELLS:,} cells. Save the table as Parquet."
        )
    columns = [[_flat(record.get(key)) for record in records] for key in keys]
    return ListedPart(file, list(map(tidy, keys)), columns, list(kept), "record" if array else "line")


def _flat(value: object) -> object:
    try:
        return json.dumps(value) if isinstance(value, list | dict) else value
    except RecursionError:
        raise DataError("A value is nested too deeply to read. Give each record plain values.") from None


def _parse(text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(
            f"Line {line + error.lineno - 1} is not valid JSON at character {error.colno} ({error.msg}). The file must "
            "hold one whole record in each line, or one array of records, with no comments or trailing commas."
        ) from None
    except (RecursionError, ValueError):
        raise DataError(
            f"The JSON from line {line} is nested too deeply, or has too long a number. Give each record plain values."
        ) from None
