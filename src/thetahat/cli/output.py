"""Results on standard output, as strict JSON, CSV or aligned text."""

from __future__ import annotations

import csv
import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.display.text import aligned, number, printable

Record = Mapping[str, Any]


def strict(value: Any) -> Any:
    """A value that JSON can hold: NaN becomes null and an infinity "inf" or "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): strict(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def print_json(value: Any) -> None:
    """Print one JSON document."""
    print(json.dumps(strict(value), indent=2, allow_nan=False, default=str))


def _csv_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if not isinstance(value, str):
        return None if value != value else value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)


def print_csv(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Print a table as CSV, with every digit."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_cell, names))
    writer.writerows(map(_csv_cell, row) for row in rows)


def _text_cell(value: Any, se: Any) -> str:
    if value is None or value != value:
        return "-"
    return number(value, se or math.nan) if isinstance(value, float) else printable(value)


def as_text(records: Sequence[Record]) -> str:
    """Records as an aligned table, each to as many digits as its standard error warrants."""
    rows = [[_text_cell(value, record.get("se")) for value in record.values()] for record in records]
    return "\n".join(aligned([list(map(printable, records[0])), *rows]))


def print_records(records: Sequence[Record], arguments: Namespace) -> None:
    """Print records in the format that the options ask for."""
    if arguments.json:
        print_json(records)
    elif arguments.csv:
        names = list(dict.fromkeys(name for record in records for name in record))
        print_csv(names, (map(record.get, names) for record in records))
    else:
        print(as_text(records))
