"""Arguments that have a value for each row are paired by position, so their orders must agree."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Unordered:
    """Stands for the index of rows that have lost their order. `reason` completes a sentence about them."""

    reason: str


RowIndex: TypeAlias = "pandas.Index | Unordered | None"
REGROUPED = Unordered(
    "is SciPy's CensoredData, which sorts its rows by kind, so they cannot be paired with {other}. Give it as "
    "th.Censored.right(time, observed), th.Censored.left(value, detected) or th.Censored(lower, upper)"
)
SHUFFLED = Unordered(
    "comes from a Dask merge or shuffle, whose rows arrive in a new order each time, so they cannot be paired with "
    "{other}. Make them all columns of one frame, pass that as data=, and give their names; or persist() the "
    "frame first"
)
SHUFFLING_TASKS = ("diskshuffle", "shuffle-transfer", "hash-join-transfer")


class Indexed(np.ndarray):
    """An array that remembers the index of the object that it came from. What is computed from it does not."""

    row_index: RowIndex = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def indexed(values: Array, index: RowIndex) -> Array:
    """The same values, with an index if there is one."""
    if index is None:
        return values
    view = values.view(Indexed)
    view.row_index = index
    return view


def is_dask(value: Any) -> bool:
    """Whether a value is a Dask collection, or holds one."""
    if not hasattr(type(value), "__dask_graph__"):
        return False
    return type(value).__module__.startswith("dask") or value.__dask_graph__() is not None


def shuffles(value: Any) -> set[str]:
    """The steps of a Dask collection after which its rows have another order in each computation."""
    if not is_dask(value):
        return set()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in value.__dask_graph__()}
    return {name for name in names if any(task in name for task in SHUFFLING_TASKS)}


def index_of(value: Any) -> RowIndex:
    """What is known of the order of a value's rows."""
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Series | pandas.DataFrame):
        return value.index
    if hasattr(type(value), "row_index"):
        return value.row_index
    if type(value).__name__ == "CensoredData":
        kinds = (value._uncensored, value._left, value._right, value._interval)
        return REGROUPED if sum(len(rows) > 0 for rows in kinds) > 1 else None
    if shuffles(value):
        return SHUFFLED
    return value.index.compute() if is_dask(value) and hasattr(value, "divisions") else None


def has_rows(value: object) -> bool:
    """Whether an argument has values of its own for each row, and is not absent, one number or a column's name."""
    if value is None or isinstance(value, str | int | float):
        return False
    return getattr(value, "ndim", 1) != 0


def require_aligned(arguments: Mapping[str, object]) -> RowIndex:
    """Refuse arguments whose rows are known to be in different orders, and give the index that they share."""
    return shared_index({name: index_of(value) for name, value in arguments.items() if has_rows(value)})


def shared_index(indexes: Mapping[str, RowIndex]) -> RowIndex:
    """`require_aligned`, from the index of each argument that has rows."""
    known: dict[str, Any] = {name: index for name, index in indexes.items() if index is not None}
    for name, index in known.items():
        if isinstance(index, Unordered):
            if other := next((other for other in indexes if other != name), None):
                raise DataError(f"{name} {index.reason.format(other=other)}.")
            return index
    if len(known) < 2:
        return next(iter(known.values()), None)
    # A plain count of the rows says least, so the others are compared with one that is not.
    first = next((name for name, index in known.items() if not _counts_rows(index)), next(iter(known)))
    for name, index in known.items():
        if len(index) == len(known[first]) and not _agree(known[first], index):  # lengths have their own message
            pairs = enumerate(zip(known[first].tolist(), index.tolist(), strict=True))
            row, labels = max(pairs, key=lambda pair: repr(pair[1][0]) != repr(pair[1][1]))
            levels = " (after droplevel() on the one with groups)" * (known[first].nlevels != index.nlevels)
            raise DataError(
                f"The pandas indexes of {first} and {name} differ: row {row} is labelled {labels[0]!r} in one and "
                f"{labels[1]!r} in the other. Put them in one order, as in b.loc[a.index]{levels}, or take both "
                "from one frame. If the rows do match by position, pass b.to_numpy() or reset both indexes."
            )
    return known[first]


def _counts_rows(index: pandas.Index) -> bool:
    import pandas

    return index.equals(pandas.RangeIndex(len(index)))


def _agree(first: pandas.Index, other: pandas.Index) -> bool:
    """Equal indexes agree. So does a fresh 0, 1, 2, ... with any index but one of row numbers out of their order."""
    if first.nlevels != other.nlevels:  # groupby().apply() puts the group before each row's own label
        first, other = first.get_level_values(-1), other.get_level_values(-1)
    if first.equals(other):
        return True
    for count, labels in ((first, other), (other, first)):
        if _counts_rows(count):
            return labels.dtype.kind not in "iu" or labels.is_monotonic_increasing
    return False
