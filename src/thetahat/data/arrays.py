"""Whatever the caller has, as float64 arrays, with errors that name the value and its place."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError

Place = Callable[[int], str]
Rows = Array | slice
by_position: Place = "row {}".format
EXACT_INTEGERS = np.float64(2**53)  # from here on, neighbouring integers share a float


def through(place: Place, rows: Rows | None) -> Place:
    """The places of some rows, or of all, by their position among those rows. It pickles if `place` does."""
    return place if rows is None else partial(_through, place, rows)


def _through(place: Place, rows: Rows, row: int) -> str:
    return place(rows.start + row if isinstance(rows, slice) else int(rows[row]))


def show(value: object) -> str:
    """A value as a user would have typed it."""
    if isinstance(value, float | np.floating):
        return repr(float(value)).removesuffix(".0")
    return repr(value.item() if isinstance(value, np.generic) else value)


def list_places(rows: Array, place: Place) -> str:
    """The first few of some rows, in words."""
    named = ", ".join(place(int(row)) for row in rows[:5])
    return named + (f" and {len(rows) - 5:,} more" if len(rows) > 5 else "")


def as_array(values: Any, name: str = "the input") -> Array:
    """A NumPy array of any kind of value. Masked and null entries become NaN or None."""
    if isinstance(values, np.ma.MaskedArray):
        absent: Any = np.nan if values.dtype.kind in "biuf" else None
        return np.where(np.ma.getmaskarray(values), absent, values.data)
    library = type(values).__module__.partition(".")[0]
    if library == "pyarrow" and hasattr(getattr(values, "type", None), "index_type"):
        values = values.cast(values.type.value_type)  # as a dictionary, its nulls would become the last label
    elif library == "polars" and "Int128" in str(getattr(values, "dtype", "")):
        return np.fromiter(values.to_list(), object)  # NumPy has no such type, and Polars would panic
    elif library == "polars" and "Int128" in str(getattr(values, "dtypes", "")):
        return np.column_stack([as_array(column, name) for column in values])
    elif library == "pandas" and hasattr(values, "to_numpy"):
        return values.to_numpy()
    try:
        return np.asarray(list(values) if hasattr(values, "__next__") else values)
    except ValueError:
        raise DataError(f"The entries of {name} differ in length; it must hold one value for each row.") from None


def unrounded(array: Array, source: Any) -> Array:
    """The array made from `source` or, if a gap turned long integers into floats that merge, the integers."""
    dtype = getattr(source, "dtype", None)
    had_floats = getattr(dtype, "kind", "") == "f" or getattr(dtype, "is_float", bool)()
    if array.dtype.kind != "f" or array.ndim != 1 or had_floats or not (np.abs(array) >= EXACT_INTEGERS).any():
        return array
    method = next((name for name in ("to_pylist", "to_list", "tolist") if hasattr(source, name)), None)
    values = getattr(source, method)() if method else source
    return np.array(values, object) if any(isinstance(value, int | np.integer) for value in values) else array


def exact_array(values: Any, name: str = "the input") -> Array:
    """`as_array`, for values that may be labels: none is rounded, and none is turned into text."""
    array = as_array(values, name)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        return np.array(values, object)
    return unrounded(array, values)


def is_missing(values: Array) -> Array:
    """Which entries are NaN, None, NaT or pandas' NA."""
    if values.dtype.kind != "O":
        return values != values
    if "pandas" in sys.modules:  # otherwise there can be no NA
        import pandas

        return np.asarray(pandas.isna(values))
    return np.frompyfunc(_is_absent, 1, 1)(values[None]).astype(bool)[0]


def _is_absent(value: Any) -> bool:
    return value is None or (not isinstance(value, np.ndarray) and value != value)


def as_floats(values: Any, name: str, place: Place = by_position) -> Array:
    """Numbers as float64, with NaN for what is missing. The result may share the caller's memory."""
    array = as_array(values, name)
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False)
    if array.dtype.kind in "cmM":
        advice = "the real part or modulus" if array.dtype.kind == "c" else "a number of days, hours or seconds"
        raise DataError(f"{name} holds {array.dtype} values, but must hold real numbers. Convert it to {advice}.")
    array = np.asarray(values, object) if isinstance(values, list | tuple) else array.astype(object)
    array = np.where(is_missing(array), np.nan, array)
    numbers = np.empty(array.size)
    for row, value in enumerate(array.flat):
        try:
            # `float` would parse text, and drop the imaginary part of one of NumPy's complex numbers.
            if isinstance(value, str | bytes | complex):
                raise TypeError
            numbers[row] = float(value)
        except (TypeError, ValueError, OverflowError) as error:
            where = f" in {place(row)}" if array.ndim else ""
            fault = "is too large" if isinstance(error, OverflowError) else "is not a number"
            advice = "Convert or remove it"
            if isinstance(value, str) and set(value) & set("<>≤≥+"):
                advice = "If it stands for a range of values, give the range with th.Censored"
            raise DataError(f"{name} is {show(value):.80}{where}, which {fault}. {advice}.") from None
    return numbers.reshape(array.shape)


def as_vector(values: Any, name: str, place: Place = by_position) -> Array:
    """`as_floats`, for one value a row."""
    array = as_floats(values, name, place)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DataError(f"{name} has shape {array.shape}, but must be a list or column with one value for each row.")
    return array


def require_whole_number(value: object, name: str, least: int) -> int:
    """An argument that counts something."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float | np.integer | np.floating)
        or value % 1
        or not value >= least
    ):
        raise DataError(f"{name} is {value!r}, but must be a whole number from {least} up.")
    return int(value)


def require_rows(valid: Array, values: Array, name: str, rule: str, place: Place) -> None:
    """Raise a `DataError` for the first row that is not `valid`. `rule` follows the word "but"."""
    if not valid.all():
        rows = np.flatnonzero(~valid)
        others = f" ({len(rows):,} rows break this rule.)" if len(rows) > 1 else ""
        raise DataError(f"{name} is {show(values[rows[0]])} in {place(int(rows[0]))}, but {rule}.{others}")
