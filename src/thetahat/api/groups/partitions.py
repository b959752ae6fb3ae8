"""`by=` and `axis=` for rows in partitions.

One pass counts the rows of each label. The rows are then dealt into hands, on disk or among Dask's
workers. A hand of small groups is fitted in memory, where it lies, and only its estimates come
back. A group that is too large for that is a hand of its own, and is fitted in partitions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.api.groups.batch import Results
from thetahat.api.groups.fitting import fit_series
from thetahat.api.groups.labels import Grouping, group_rows, label_sources
from thetahat.api.groups.solving import bare, fit_groups
from thetahat.data.excerpts import Columns, copied, joined
from thetahat.data.table import Table
from thetahat.errors import DataError, Error, NoRows
from thetahat.inference.origin import Options
from thetahat.inference.pipeline import fit_prepared
from thetahat.models.inputs import Inputs
from thetahat.partitioned.preparing import prepare_rows
from thetahat.partitioned.reading import Reading, blank, located
from thetahat.partitioned.sample import needs_all_rows

HAND_ROWS = 2**20
LEAST_HANDS = 8  # so that a small input, too, stays spread over the workers
GROUP = "\0group"  # the column that carries each row's group number while it is dealt


def fit_partitioned_groups(inputs: Inputs, data: Any, by: Any, options: Options) -> tuple[Mapping[str, Array], Results]:
    """The labels of the groups, and their results."""
    if not inputs.univariate:
        raise needs_all_rows("A multivariate or categorical fit")
    parts = label_sources(by, blank([] if data is None else data.names))
    reading, rows, keys = located(inputs, data, parts)
    tables, counts = zip(*rows.map(partial(_count, keys, reading.missing)), strict=True)
    whole = group_rows(joined(tables, keys), "raise")
    if not len(whole.sizes):
        raise NoRows("No row has a label, so there is nothing to fit.")
    numbers = _numbers(whole, sum(map(len, counts)))
    totals = np.bincount(numbers, np.concatenate(counts))
    hands, large = _hands(totals, len(rows.sizes)), totals > HAND_ROWS
    own = np.split(numbers, np.cumsum([len(count) for count in counts])[:-1])
    sizes = np.array([np.bincount(hands[n], c, hands.max() + 1) for n, c in zip(own, counts, strict=True)], int)
    split, rows = partial(_split, rows.names, keys, reading.missing), replace(rows, names=[*rows.names, GROUP])
    dealt = rows.dealt(split, sizes, own, [hands[n] for n in own])
    results = Results(unlabelled=int(rows.sizes.sum() - totals.sum()))
    if small := [dealt[hand] for hand in np.unique(hands[~large])]:
        for groups, found in rows.merged(small).map(partial(_fit_hand, reading, options)):
            results.absorb(found, groups)
    groups = np.flatnonzero(large)
    for group, hand in zip(groups.tolist(), rows.held([dealt[hand] for hand in hands[groups]]), strict=True):
        try:
            results.singles[group] = fit_prepared(prepare_rows(reading, hand), options)
        except Error as error:
            results.singles[group] = bare(error)
    return dict(zip(parts, whole.labels.values(), strict=True)), results


def _numbers(grouping: Grouping, size: int) -> Array:
    """The group of each row."""
    numbers = np.empty(size, int)
    numbers[grouping.span(0, -1)] = np.arange(len(grouping.sizes)).repeat(grouping.sizes)
    return numbers


def _hands(totals: Array, partitions: int) -> Array:
    """The hand of each group. Neighbours share one, so that a sorted input is dealt in few pieces."""
    large = totals > HAND_ROWS
    room = min(HAND_ROWS, totals.sum() / min(partitions, LEAST_HANDS))
    hands = np.where(large, -1 - np.arange(len(totals)), (np.where(large, 0, totals).cumsum() - 1) // room)
    return np.unique(hands, return_inverse=True)[1]


def _count(keys: Sequence[str], missing: str, table: Table) -> tuple[Table, Array]:
    """The labels in a partition, and how many rows each has."""
    labels = copied(table, keys)
    grouping = group_rows(labels, missing)
    return Columns(grouping.labels, labels.declared, table.place), grouping.sizes


def _split(
    names: Sequence[str], keys: Sequence[str], missing: str, table: Table, groups: Array, hands: Array
) -> dict[int, Table]:
    """A partition's rows by hand. `groups` and `hands` have an entry for each of its labels."""
    table = copied(table, names)
    grouping = group_rows(copied(table, keys), missing)
    if len(grouping.sizes) != len(groups):
        raise DataError("The data changed between two passes over it. Persist it, or give what is random a seed.")
    pieces: dict[int, Table] = {}
    for hand in np.unique(hands).tolist():
        some = np.flatnonzero(hands == hand)
        piece = copied(table, names, np.r_[grouping.rows(some)])
        pieces[hand] = piece.adding({GROUP: groups[some].repeat(grouping.sizes[some])})
    return pieces


def _fit_hand(reading: Reading, options: Options, table: Table) -> tuple[Array, Results]:
    grouping = group_rows(copied(table, [GROUP]), "raise")
    inputs = Inputs(reading.y, reading.model, reading.weights, reading.missing, table)
    return grouping.labels[GROUP], fit_groups(inputs, grouping, options).detached()


def fit_partitioned_series(inputs: Inputs, axis: int, options: Options) -> Results:
    """The fits along the last axis of Dask arrays. Each block of whole series is fitted by a worker."""
    import dask
    import dask.array

    arrays: dict[str, Any] = {}

    def set_aside(values: Any, name: str) -> list[str]:
        arrays[name] = values
        return [name]

    light = inputs.mapped(set_aside, inputs.table)
    first = next(values for values in arrays.values() if dask.is_dask_collection(values))
    if first.numblocks[-1] > 1:
        first = first.rechunk((*["auto"] * (first.ndim - 1), -1), block_size_limit=8 * HAND_ROWS)
    blocks = [dask.array.asanyarray(values).rechunk(first.chunks).to_delayed() for values in arrays.values()]
    numbers = np.arange(np.prod(first.shape[:-1])).reshape(first.shape[:-1])
    tasks, groups = [], []
    extents = dask.array.core.slices_from_chunks(first.chunks)
    for index, extent in zip(np.ndindex(first.numblocks), extents, strict=True):
        corner = tuple(side.start for side in extent[:-1])
        job = partial(_fit_block, light, list(arrays), corner, axis, options)
        if numbers[extent[:-1]].size:
            tasks.append(dask.delayed(job, pure=False)(*(block[index] for block in blocks)))
            groups.append(numbers[extent[:-1]].ravel())
    results = Results()
    for found, some in zip(dask.compute(*tasks), groups, strict=True):
        results.absorb(found, some)
    return results


def _fit_block(
    inputs: Inputs, names: Sequence[str], corner: tuple[int, ...], axis: int, options: Options, *blocks: Array
) -> Results:
    arrays = dict(zip(names, blocks, strict=True))
    inputs = inputs.mapped(lambda _, name: arrays[name], inputs.table)
    return fit_series(inputs, blocks[0].shape, corner, axis, options).detached()
