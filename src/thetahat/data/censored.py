"""Values that are known only to lie in a range."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.alignment import RowIndex, require_aligned
from thetahat.data.arrays import as_floats, by_position, require_rows
from thetahat.data.table import Table, resolve
from thetahat.errors import DataError


class Censored:
    """Rows for which `lower` < y <= `upper`. Equal ends are an exact value; -inf or inf leaves an end open.

    Each argument is an array or a column name.
    """

    def __init__(self, lower: Any, upper: Any) -> None:
        self.arguments, self.open_end = {"lower": lower, "upper": upper}, 0.0

    @classmethod
    def right(cls, time: Any, event: Any) -> Censored:
        """Exact where `event` is 1; elsewhere the value is above `time`."""
        return cls._flagged({"time": time, "event": event}, np.inf)

    @classmethod
    def left(cls, value: Any, detected: Any) -> Censored:
        """Exact where `detected` is 1; elsewhere the value is at or below `value`."""
        return cls._flagged({"value": value, "detected": detected}, -np.inf)

    @classmethod
    def _flagged(cls, arguments: dict[str, Any], open_end: float) -> Censored:
        censored = cls(None, None)
        censored.arguments, censored.open_end = arguments, open_end
        return censored

    @property
    def row_index(self) -> RowIndex:
        """The pandas index that the parts share, if they have one."""
        return require_aligned(self.arguments)

    def bounds(self, table: Table | None) -> tuple[Array, Array]:
        """The lower and upper end of each row, NaN where the row is missing."""
        require_aligned(self.arguments)
        place = table.place if table is not None else by_position
        names = [f"Column {value!r}" if isinstance(value, str) else name for name, value in self.arguments.items()]
        first, second = (_numbers(value, table, name) for name, value in self.arguments.items())
        if first.ndim and second.ndim and len(first) != len(second):
            raise DataError(f"{names[0]} has {len(first)} rows and {names[1]} has {len(second)}; they must be as many.")
        first, second = np.broadcast_arrays(np.atleast_1d(first), second)
        if not self.open_end:
            require_rows(~(first > second), first, names[0], f"it must not be above {names[1]}", place)
            return first.copy(), second.copy()
        rule = "it must be 1 (observed) or 0 (censored). For a 1/2 coding, compare with the code of an observed row"
        require_rows((second == 1) | (absent := np.isnan(second)) | (second == 0), second, names[1], rule, place)
        require_rows(~np.isinf(first), first, names[0], "it must be finite", place)
        first = first.copy()
        first[absent] = np.nan
        # Each flag becomes an infinity that wins or loses against the value: quicker than a choice in each row.
        other = np.subtract(0.5, second)
        other *= self.open_end
        (np.maximum if self.open_end > 0 else np.minimum)(first, other, out=other)
        return (first, other) if self.open_end > 0 else (other, first)


def _numbers(value: Any, table: Table | None, name: str) -> Array:
    """A column's values, a vector, or one number for every row."""
    if not isinstance(value, str) and not (value := as_floats(value, name)).ndim:
        return value
    return resolve(value, table, name)


def as_censored(y: Any) -> Censored | None:
    """`y` as `Censored` if it is that or SciPy's `CensoredData`, and otherwise None."""
    if isinstance(y, Censored):
        return y
    if type(y).__name__ != "CensoredData":
        return None
    # SciPy offers no public way to read the rows back.
    lower = [y._uncensored, np.full(len(y._left), -np.inf), y._right, y._interval[:, 0]]
    upper = [y._uncensored, y._left, np.full(len(y._right), np.inf), y._interval[:, 1]]
    return Censored(np.concatenate(lower), np.concatenate(upper))
