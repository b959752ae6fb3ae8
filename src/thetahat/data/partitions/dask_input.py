"""Dask data frames and arrays as partitions. Nothing here computes more than the partitions' lengths."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask
import dask.array
import numpy as np
import pandas

from thetahat.aliases import Array
from thetahat.data.alignment import SHUFFLED, index_of, is_dask, require_aligned, shared_index, shuffles
from thetahat.data.arrays import Place, by_position, exact_array, through
from thetahat.data.excerpts import copied
from thetahat.data.partitions.mapping import DaskPartitions, Partitions, Reader
from thetahat.data.partitions.sources import Source
from thetahat.data.table import Table
from thetahat.errors import DataError


class DaskFrame(Source):
    """A Dask data frame."""

    def __init__(self, frame: Any) -> None:
        if not hasattr(frame, "columns") or frame.ndim != 2:
            raise DataError(f"data is a Dask {type(frame).__name__}; it must be a data frame. Pass an array as y.")
        self.frame, self.names = frame, list(frame.columns)

    def select(self, names: Sequence[str]) -> Partitions:
        # Dask may cut a selection of columns differently from the whole frame, so measure the selection.
        parts = self.frame[list(names)].to_delayed()
        sizes = np.array(dask.compute(*(dask.delayed(len)(part) for part in parts)))
        readers = [DaskPartitions.reader(Table, part, place) for part, place in zip(parts, _places(sizes), strict=True)]
        return DaskPartitions(names, readers, sizes)


def _places(sizes: Array) -> list[Place]:
    """For each partition, the place of a row among those of them all."""
    return [through(by_position, slice(first, None)) for first in (sizes.cumsum() - sizes).tolist()]


def as_dask_array(values: Any) -> Any:
    """Any collection as a Dask array whose chunks have known sizes."""
    if hasattr(values, "to_dask_array"):
        if values.ndim == 1 and not isinstance(values.dtype, np.dtype):  # pandas' own types, such as text or Int64
            values = values.astype(float if values.dtype.kind in "bf" else object)
        return values.to_dask_array(lengths=True)
    if not dask.is_dask_collection(values):
        return dask.array.from_array(exact_array(values), chunks=-1, name=False)
    array = dask.array.asanyarray(values)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _vector(values: Any, name: str) -> Any:
    values = as_dask_array(values)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise DataError(
            f"{name} has shape {values.shape}, but must have one value for each row. For many series, use axis=."
        )
    return values


def with_arrays(source: Source | None, names: Sequence[str], arrays: Mapping[str, Any]) -> Partitions:
    """Some columns of a source, and one more for each array; with no source, in the partitions of the first array."""
    names = [name for name in names if name not in arrays]
    source, series = _in_one_frame(source, names, arrays)
    names = [*names, *series]
    arrays = {name: values for name, values in arrays.items() if name not in series}
    if not arrays:
        return source.select(names)  # type: ignore[union-attr]
    apart = {**({next(iter(series), "data"): getattr(source, "frame", None)} if source else {}), **arrays}
    shared_index({name: SHUFFLED if _has_no_order(values) else None for name, values in apart.items()})
    return _side_by_side(source.select(names) if source else None, arrays)


def _has_no_order(values: Any) -> bool:
    return bool(shuffles(values)) if is_dask(values) else index_of(values) is SHUFFLED


def _in_one_frame(
    source: Source | None, names: list[str], arrays: Mapping[str, Any]
) -> tuple[Source | None, list[str]]:
    """The source with each Dask series of the same frame as a column, so that their rows are computed together."""
    series = {name: one for name, one in arrays.items() if hasattr(type(one), "divisions") and one.ndim == 1}
    if not series or not isinstance(source, DaskFrame | None):
        return source, []
    from dask.dataframe.dask_expr._expr import are_co_aligned

    frame = source.frame[names] if source else next(iter(series.values())).to_frame()[[]]
    if not (own := {name: one for name, one in series.items() if are_co_aligned(frame.expr, one.expr)}):
        return source, []
    join = partial(_with_columns, list(own))
    meta = join(frame._meta, *(one._meta for one in own.values()))
    joined = frame.map_partitions(join, *own.values(), meta=meta, enforce_metadata=False, align_dataframes=False)
    # Dask may still give two of them a shuffle each, if that lets it push a selection through.
    if len(shuffles(joined.optimize())) > max(len(shuffles(part.optimize())) for part in own.values()):
        return source, []
    return DaskFrame(joined), list(own)


def _with_columns(names: Sequence[str], frame: pandas.DataFrame, *series: pandas.Series) -> pandas.DataFrame:
    columns = dict(zip(names, series, strict=True))
    for name, column in columns.items():
        if len(column) != len(frame):
            raise DataError(f"{name} does not have the rows of the other columns. Take them all from one frame.")
    require_aligned({"the Dask frame": frame, **columns})
    return frame.assign(**{name: column.array for name, column in columns.items()})


def _index_labels(values: Any) -> Any:
    """The labels of a pandas or Dask index as a Dask array, or None where there is no index."""
    if is_dask(values):
        return as_dask_array(values.index.to_series()) if hasattr(values, "divisions") else None
    index: Any = index_of(values)
    return None if index is None else as_dask_array(index.get_level_values(-1))


def _side_by_side(rows: Partitions | None, arrays: Mapping[str, Any]) -> Partitions:
    """The partitions with a further column for each array. Each partition checks that the indexes agree."""
    vectors = {name: _vector(values, name) for name, values in arrays.items()}
    sizes = np.array(next(iter(vectors.values())).chunks[0]) if rows is None else rows.sizes
    indexes = {name: labels for name, values in arrays.items() if (labels := _index_labels(values)) is not None}
    blocks = []
    for name, vector in [*vectors.items(), *indexes.items()]:
        if len(vector) != sizes.sum():
            raise DataError(f"{name} has {len(vector):,} rows and the data has {sizes.sum():,}; they must be as many.")
        blocks.append(vector.rechunk((tuple(sizes.tolist()),)).to_delayed())
    if rows is None:
        rows = Partitions([], [partial(Table, {}, place) for place in _places(sizes)], sizes)
    widen = partial(_widened, rows.names, list(vectors), list(indexes))
    readers = [DaskPartitions.reader(widen, *parts) for parts in zip(rows.readers, *blocks, strict=True)]
    return DaskPartitions([*rows.names, *vectors], readers, sizes, getattr(rows, "client", None))


def _widened(names: Sequence[str], added: Sequence[str], indexed: Sequence[str], read: Reader, *blocks: Array) -> Table:
    """A partition with the blocks of the `added` arrays, which are followed by those of the indexes."""
    table = copied(whole := read(), names)
    indexes = dict(zip(indexed, map(pandas.Index, blocks[len(added) :]), strict=True))
    shared_index({"the Dask frame": whole.row_index, **indexes})
    if names and len(table) != len(blocks[0]):
        raise DataError(f"{added[0]} cannot be lined up with a file that has blank lines. Give it as a column.")
    return table.adding(dict(zip(added, blocks, strict=False)))
