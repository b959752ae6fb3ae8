"""Labels of any kind as integer codes."""

from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import as_array, is_missing, show, unrounded
from thetahat.errors import DataError


def label_text(label: Any) -> str:
    """A label as it stands in a parameter's name. 6 and 6.0 are the same label."""
    return show(label) if isinstance(label, float | np.floating) else str(label)


def encode(values: Any) -> tuple[list[Any], Array]:
    """The distinct labels in order, and each value's place among them: -1 where it is missing."""
    # A list that mixes text with NaN or numbers would otherwise become all text.
    array = np.array(values, object) if isinstance(values, list | tuple) else unrounded(as_array(values), values)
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
