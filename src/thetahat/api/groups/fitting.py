"""`fit` with `by=` or `axis=`."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.api.fit import is_multivariate, is_partitioned
from thetahat.api.groups.batch import Results
from thetahat.api.groups.labels import Grouping, group_rows, label_sources, label_table
from thetahat.api.groups.result import Groups
from thetahat.api.groups.solving import fit_groups
from thetahat.data.alignment import index_of, require_aligned, shared_index
from thetahat.data.arrays import as_array, as_floats, as_vector
from thetahat.data.censored import as_censored
from thetahat.data.table import Table
from thetahat.errors import DataError, NoRows, require_choice
from thetahat.families.registry import as_model
from thetahat.inference.origin import Options
from thetahat.models.inputs import Inputs
from thetahat.models.prepare import row_arguments


def fit_by(y: Any, model: Any, data: Any, weights: Any, missing: str, options: Options, by: Any) -> Groups:
    """One fit for each label. `data` has been through `open_any`."""
    require_choice("missing=", missing, ("raise", "drop"))
    univariate, partitioned = not is_multivariate(model), is_partitioned(y, data)
    table = Table({}) if data is None or partitioned else data
    inputs = Inputs(y, as_model(model) if univariate else model, weights, missing, table, univariate)
    if partitioned:
        from thetahat.api.groups.partitions import fit_partitioned_groups

        return _groups(*fit_partitioned_groups(inputs, data, by, options))
    parts = {f"by={name!r}": part for name, part in label_sources(by, table).items()}
    table = copy.copy(table)
    table.row_index = require_aligned(row_arguments(y, inputs.model, data, weights) | parts)
    labels = label_table(by, table)
    if table.names and len(table) != len(labels):
        raise DataError(f"by= has {len(labels):,} labels and the table has {len(table):,} rows; they must be as many.")

    def one_a_row(values: Any, name: str) -> Array:
        array = as_vector(values, name) if univariate or name != "y" else as_array(values)
        if len(array) != len(labels):
            raise DataError(f"by= has {len(labels):,} labels and {name} has {len(array):,} rows; they must be as many.")
        return array

    inputs, grouping = inputs.mapped(one_a_row, table), group_rows(labels, missing)
    if not len(grouping.sizes):
        raise NoRows("No row has a label, so there is nothing to fit.")
    results = fit_groups(inputs, grouping, options)
    results.unlabelled = len(labels) - int(grouping.sizes.sum())
    return _groups(grouping.labels, results)


def fit_along(y: Any, model: Any, data: Any, weights: Any, missing: str, options: Options, axis: Any) -> Groups:
    """One fit for each series of an array. The labels are positions along the other axes."""
    require_choice("missing=", missing, ("raise", "drop"))
    if data is not None or isinstance(y, str) or is_multivariate(model):
        raise DataError("axis= is for an array of series and a family of single values. For a table, use by=.")
    inputs = Inputs(y, as_model(model), weights, missing, Table({}))
    arguments, shapes = row_arguments(y, inputs.model, None, weights), dict[str, tuple[int, ...]]()

    def measured(values: Any, name: str) -> Any:
        if is_partitioned(values, None):
            from thetahat.data.partitions.dask_input import as_dask_array

            array = as_dask_array(values)
        else:
            array = as_floats(values, name)
        shapes[name] = array.shape
        return array

    inputs = inputs.mapped(measured, inputs.table)
    shape = max(list(shapes.values())[: 2 if as_censored(y) else 1], key=len, default=())
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
        raise DataError(f"axis is {axis!r}, but y has shape {shape}. Give the number of one of its axes.")
    if len(shape) < 2:
        raise DataError(f"y has shape {shape}, which is a single series. Leave out axis=.")
    if 0 in shape:
        raise NoRows(f"y has shape {shape}, so there is nothing to fit.")
    axis = int(axis) % len(shape)
    _require_aligned_axes({name: (arguments.get(name), own) for name, own in shapes.items()}, shape, axis)
    inputs = inputs.mapped(partial(_series_last, shape, axis), inputs.table)
    grid = shape[:axis] + shape[axis + 1 :]
    if is_partitioned(y, None):
        from thetahat.api.groups.partitions import fit_partitioned_series

        results = fit_partitioned_series(inputs, axis, options)
    else:
        results = fit_series(inputs, (*grid, shape[axis]), (0,) * len(grid), axis, options)
    positions = np.indices(grid).reshape(len(grid), -1)
    labels = {f"axis_{j + (j >= axis)}": position for j, position in enumerate(positions)}
    if hasattr(y, "columns") and (axis == 0 or hasattr(y, "index")):
        names = np.fromiter(getattr(y, "column_names", y.columns) if axis == 0 else y.index, object)
        labels = {"series": names} if len(set(names)) == len(names) else labels
    return _groups(labels, results, grid)


def _require_aligned_axes(arguments: dict[str, tuple[Any, tuple[int, ...]]], shape: tuple[int, ...], axis: int) -> None:
    """A frame has labels along both its axes. A vector runs along each series if it can, and else along the last."""
    along: list[dict[str, Any]] = [{} for _ in shape]
    for name, (values, own) in arguments.items() if len(arguments) > 1 else ():
        if len(own) == 1:
            along[axis if own == (shape[axis],) else -1][name] = index_of(values)
        else:
            along[-2][name] = index_of(values)
            along[-1][name] = values.columns if hasattr(values, "iloc") else None
    for indexes in along:
        shared_index(indexes)


def _series_last(shape: tuple[int, ...], axis: int, values: Any, name: str) -> Any:
    """Values in the shape of y, with the series along the last axis. A vector runs along each series."""
    if values.shape == (shape[axis],):
        values = values.reshape([-1 if j == axis else 1 for j in range(len(shape))])
    try:
        return np.moveaxis(np.broadcast_to(values, shape), axis, -1)
    except ValueError:
        raise DataError(
            f"{name} has shape {values.shape}, but must have the shape of y, {shape}, or one value for each of the "
            f"{shape[axis]:,} steps of a series."
        ) from None


def fit_series(inputs: Inputs, shape: tuple[int, ...], corner: tuple[int, ...], axis: int, options: Options) -> Results:
    """The fits along the last axis of a block of this `shape`, whose first series is at `corner` in the whole array."""

    def place(row: int) -> str:
        *series, step = map(int, np.unravel_index(row, shape))
        index = [first + position for first, position in zip(corner, series, strict=True)]
        return f"position {[*index[:axis], step, *index[axis:]]}"

    inputs = inputs.mapped(lambda values, name: as_floats(values, name).ravel(), Table({}, place))
    return fit_groups(inputs, Grouping({}, np.arange(0, np.prod(shape) + 1, shape[-1]), None), options)


def _groups(labels: Mapping[str, Array], results: Results, shape: tuple[int, ...] | None = None) -> Groups:
    """The result. A complaint that is the same for every group is about the call, so it is raised."""
    outcomes = list(results.singles.values())
    refused = len(outcomes) > 1 and not results.batches and all(type(outcome) is DataError for outcome in outcomes)
    if refused and len(set(map(str, outcomes))) == 1:
        raise outcomes[0]  # type: ignore[misc]
    return Groups(labels, results, shape)
