"""Equal rows merged into weights, so that a kernel meets each only once."""

from collections.abc import Mapping

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import GOLDEN, Part, spread_rows
from thetahat.data.scanning import BLOCK, blocks
from thetahat.kernels.runners.threads import spread

LEAST_EXACT, LEAST_CENSORED = 512, 32  # rows from which merging pays; a tail costs far more than a density
MOST_COLUMNS = 3
GLANCE = 256  # rows from which to tell whether there are many ties
MOST_DISTINCT = 0.6  # as a share of those


def collapse_ties(part: Part) -> Part:
    """The same part with equal rows merged into weights, where there are enough to matter."""
    names = [name for name in part.columns if name != "weights"]
    if not _is_worth_merging(part, [part.columns[name] for name in names]):
        return part
    columns = part.columns
    if (size := len(columns[names[0]])) > 4 * BLOCK:
        # Block by block, so that memory stays flat; what is left of them all is merged again.
        pieces = spread(lambda rows: _merged({n: c[rows] for n, c in part.columns.items()}, names), blocks(size))
        columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in (*names, "weights")}
    columns = _merged(columns, names)
    return Part(part.kind, columns, np.array([0, len(columns["weights"])]), part.nobs)


def _is_worth_merging(part: Part, columns: list[Array]) -> bool:
    size, least = len(columns[0]), LEAST_EXACT if part.kind == "exact" else LEAST_CENSORED
    if size < least or len(part.nobs) > 1 or len(columns) > MOST_COLUMNS or any(c.ndim > 1 for c in columns):
        return False
    seen = spread_rows(size, min(size, GLANCE))
    blends = sum((j + GOLDEN) * column[seen] for j, column in enumerate(columns))
    return len(np.unique(blends)) <= MOST_DISTINCT * len(seen)


def _merged(columns: Mapping[str, Array], names: list[str]) -> dict[str, Array]:
    """The distinct rows of some columns, with their total weights."""
    size = len(columns[names[0]])
    levels, indices = zip(*(_levels(columns[name]) for name in names), strict=True)
    shape = [len(values) for values in levels]
    if np.prod(shape, dtype=float) > 4 * size + BLOCK:
        return {"weights": np.ones(size), **columns}
    codes = indices[0] if len(names) == 1 else np.ravel_multi_index(indices, shape)
    weights = np.bincount(codes, columns.get("weights")).astype(float)
    present = np.flatnonzero(weights)
    distinct = zip(names, levels, np.unravel_index(present, shape), strict=True)
    return {name: values[index] for name, values, index in distinct} | {"weights": weights[present]}


def _levels(values: Array) -> tuple[Array, Array]:
    """Sorted values that include all of these, and the index of each."""
    low, high = values.min(), values.max()
    if low >= 0 and high <= len(values) and ((index := values.astype(np.int64)) == values).all():
        return np.arange(high + 1), index
    levels = np.unique(values)
    return levels, levels.searchsorted(values)
