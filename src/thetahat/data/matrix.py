"""Rows of several numbers, from an array, a data frame or a list of column names."""

from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import Place, as_floats, show
from thetahat.data.table import Table, as_table, require_table
from thetahat.errors import DataError


def _is_table(value: Any) -> bool:
    return isinstance(value, dict | Table) or hasattr(value, "columns")


def named_columns(y: Any, table: Table | None) -> tuple[Array, list[str] | None]:
    """The values as (columns, rows), and the columns' names if they have any."""
    names = [y] if isinstance(y, str) else y
    if _is_table(y):
        table = require_table(as_table(y), "y")
        names = table.names
    elif not (isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)):
        rows = as_rows(y, 1)
        if rows.ndim != 2:
            raise DataError(f"y has shape {rows.shape}, but must be a matrix with a row for each observation.")
        return np.array(rows.T, order="C"), None
    columns = [require_table(table, name).numbers(name) for name in names]
    if len({len(column) for column in columns}) != 1:
        raise DataError(f"The columns have {[len(column) for column in columns]} rows; they must be as many.")
    return np.array(columns), [str(name) for name in names]


def as_rows(x: Any, width: int | None) -> Array:
    """Numbers with the columns along the last axis. Where rows are one column wide, a list is many rows."""
    if _is_table(x):
        return named_columns(x, None)[0].T
    rows = as_floats(x, "y", "position {}".format)
    return rows[..., None] if not rows.ndim or (width == 1 and rows.ndim == 1) else rows


def require_cells(valid: Array, x: Array, rule: str, place: Place) -> None:
    """Raise a `DataError` for the first value of (columns, rows) that is not `valid`."""
    if not valid.all():
        row, column = np.argwhere(~valid.T)[0]
        raise DataError(f"y is {show(x[column, row])} in {place(int(row))}, column {column}, but {rule}.")
