"""Labels of any kind as integer codes."""

from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import exact_array, is_missing, show
from thetahat.errors import DataError


def label_text(label: object) -> str:
    """A label as it stands in a parameter's name. 6 and 6.0 are the same label."""
    return show(label) if isinstance(label, float | np.floating) else str(label)


def declared_order(column: Any) -> Sequence[Any] | None:
    """The labels of a pandas categorical, a Polars enum or an Arrow dictionary, in their order."""
    dtype = getattr(column, "dtype", None)
    if hasattr(getattr(dtype, "pyarrow_dtype", None), "index_type"):
        column = getattr(column, "array", column).__arrow_array__()
    if type(column).__module__.startswith("pyarrow") and hasattr(column.type, "index_type"):
        chunks = getattr(column, "chunks", [column])
        return list(dict.fromkeys(label for chunk in chunks for label in chunk.dictionary.drop_null().to_pylist()))
    # The categories of a Polars Categorical are those that the whole process has met, in the order that it met them.
    return list(column.dtype.categories) if type(dtype).__name__ in ("CategoricalDtype", "Enum") else None


def is_mixed(labels: Iterable[object]) -> bool:
    """Whether some labels are text and others numbers."""
    types = set(map(type, labels))
    return any(issubclass(kind, str) for kind in types) and any(issubclass(kind, Number) for kind in types)


def of_one_type(labels: Array) -> Array:
    """A column of labels, all as text if it mixes text with numbers: 101 and "101" are one label."""
    if labels.dtype.kind != "O" or not is_mixed(labels.flat):
        return labels
    distinct, codes = encode(labels)
    texts = [label_text(label) if isinstance(label, Number) else label for label in distinct]
    return np.fromiter([*texts, None], object)[codes]


def encode(values: Any) -> tuple[list[Any], Array]:
    """The distinct labels in order, and each value's place among them: -1 where it is missing."""
    # A list that mixes text with NaN or numbers would otherwise become all text.
    array = np.array(values, object) if isinstance(values, list | tuple) else exact_array(values)
    if array.dtype.kind in "OUS":
        labels, codes = _hashed(array.ravel().tolist())
    elif array.dtype.kind == "i" and array.size and int(array.max()) - int(array.min()) < 4 * array.size:
        labels, codes = _counted(array.ravel())
    else:
        present, codes = ~is_missing(array), np.full(array.shape, -1)
        distinct, codes[present] = np.unique(array[present], return_inverse=True)
        labels = list(distinct) if array.dtype.kind in "mM" else distinct.tolist()
    return labels, codes.reshape(array.shape)


def _counted(values: Array) -> tuple[list[int], Array]:
    """For integers that lie close together, which need no sorting."""
    low = int(values.min())
    steps = np.subtract(values, low, dtype=int)
    present = np.bincount(steps) > 0
    return (np.flatnonzero(present) + low).tolist(), (present.cumsum() - 1)[steps]


def _hashed(values: list[Any]) -> tuple[list[Any], Array]:
    try:
        seen = np.fromiter(dict.fromkeys(values), object)
    except TypeError:
        raise DataError("A label is a list or another container, but each must be one word or number.") from None
    labels = list(seen[~is_missing(seen)])
    try:
        labels.sort()
    except TypeError:  # labels of several types: numbers come first
        labels.sort(key=lambda label: (0, label) if isinstance(label, float | int | np.number) else (1, str(label)))
    places = dict.fromkeys(seen, -1) | {label: place for place, label in enumerate(labels)}
    codes = np.fromiter(map(places.get, values), int, len(values))
    return [label.item() if isinstance(label, np.generic) else label for label in labels], codes
