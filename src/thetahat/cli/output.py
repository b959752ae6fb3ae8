"""Results as strict JSON, CSV or aligned text."""

import csv
import io
import json
import math
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.text import aligned, number, printable

Record = Mapping[str, Any]
ROWS_AT_ONCE = 65_536


def strict(value: Any) -> Any:
    """A value that JSON can hold: NaN becomes null and an infinity "inf" or "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biuf" and np.isfinite(value).all():
            return value.tolist()
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, list | tuple):
        return list(map(strict, value))
    return {str(name): strict(item) for name, item in value.items()} if isinstance(value, Mapping) else value


def as_json(value: Any) -> str:
    """One JSON document."""
    return json.dumps(strict(value), indent=2, allow_nan=False, default=str)


def _csv_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if not isinstance(value, str):
        return None if value != value else value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)


def _csv_lines(rows: Iterable[Iterable[Any]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().removesuffix("\n")


def as_csv(records: Sequence[Record]) -> str:
    """Records as CSV, with every digit."""
    names = list(dict.fromkeys(name for record in records for name in record))
    return _csv_lines(map(_csv_cell, row) for row in [names, *(map(record.get, names) for record in records)])


def _text_cell(value: Any, se: float | None = None) -> str:
    if value is None or value != value:
        return "-"
    return number(value, se or math.nan) if isinstance(value, float) else printable(value)


def as_text(records: Sequence[Record]) -> str:
    """Records as an aligned table, each to as many digits as its standard error warrants."""
    rows = [[_text_cell(value, record.get("se")) for value in record.values()] for record in records]
    return "\n".join(aligned([list(map(printable, records[0])), *rows]))


def as_asked(records: Sequence[Record], arguments: Namespace) -> str:
    """Records in the format that the options ask for."""
    return (as_json if arguments.json else as_csv if arguments.csv else as_text)(records)


def print_csv(columns: Mapping[str, Array], header: bool = True) -> None:
    """Print columns of any length as CSV, a block of rows at a time."""
    if header:
        print(_csv_lines([map(_csv_cell, columns)]))
    for block in _blocks(columns):
        print(_csv_lines(zip(*map(_csv_column, block), strict=True)))


def _csv_column(values: Array) -> Iterable[Any]:
    ready = values.dtype.kind in "biuf" and not np.isnan(values).any()
    return values.tolist() if ready else map(_csv_cell, values.tolist())


def print_columns(columns: Mapping[str, Array], arguments: Namespace) -> None:
    """Print columns of any length in the format that the options ask for. JSON has a record in each line."""
    if arguments.csv:
        print_csv(columns)
    elif arguments.json:
        encode = json.JSONEncoder(allow_nan=False, default=str).encode
        rows = (row for block in _blocks(columns) for row in zip(*map(strict, block), strict=True))
        print("[", ",\n".join(encode(dict(zip(columns, row, strict=True))) for row in rows), "]", sep="\n")
    else:
        texts = ([printable(name), *map(_text_cell, values.tolist())] for name, values in columns.items())
        print("\n".join(aligned(list(zip(*texts, strict=True)))))


def _blocks(columns: Mapping[str, Array]) -> Iterable[list[Array]]:
    for start in range(0, max(map(len, columns.values())), ROWS_AT_ONCE):
        yield [values[start : start + ROWS_AT_ONCE] for values in columns.values()]
