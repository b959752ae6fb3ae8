"""Labels of any kind as integer codes."""

from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import as_array, is_missing, show
from thetahat.errors import DataError


def label_text(label: Any) -> str:
    """A label as it stands in a parameter's name. 6 and 6.0 are the same label."""
    return show(label) if isinstance(label, float | np.floating) else str(label)


def encode(values: Any) -> tuple[list[Any], Array]:
    """The distinct labels in order, and each value's place among them: -1 where it is missing."""
    # A list that mixes text with NaN or numbers would otherwise become all text.
    array = np.array(values, object) if isinstance(values, list | tuple) else as_array(values)
    codes = np.full(array.shape, -1)
    if array.dtype.kind != "O":
        present = ~is_missing(array)
        distinct, codes[present] = np.unique(array[present], return_inverse=True)
        return list(distinct) if array.dtype.kind in "mM" else distinct.tolist(), codes
    flat = array.ravel().tolist()
    try:
        seen = np.fromiter(dict.fromkeys(flat), object)
    except TypeError:
        raise DataError("A label is a list or another container, but each must be one word or number.") from None
    labels = sorted(
        seen[~is_missing(seen)], key=lambda v: (0, v) if isinstance(v, float | int | np.number) else (1, str(v))
    )
    places = dict.fromkeys(seen, -1) | {label: place for place, label in enumerate(labels)}
    codes = np.fromiter(map(places.get, flat), int, len(flat)).reshape(array.shape)
    return [label.item() if isinstance(label, np.generic) else label for label in labels], codes
