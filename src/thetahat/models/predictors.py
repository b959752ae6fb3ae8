"""The value that a parameter takes in each row, and the few other things that are done with a design matrix."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.models.formulas.coded import CodedMatrix, Matrix, side_by_side
from thetahat.numerics.arrowhead import Arrowhead


def linear_predictor(name: str, coordinates: Array, columns: Mapping[str, Array]) -> Array:
    """A regressed parameter on its link scale: its design's columns, weighted by `coordinates`, plus any offset.

    `coordinates` is one vector, or has a row for each run. Then `columns` may have a row of rows for each run too.
    """
    predictor = _combined(coordinates, columns[f"design:{name}"])
    return predictor + columns[f"offset:{name}"] if f"offset:{name}" in columns else predictor


def _combined(coordinates: Array, design: Matrix) -> Array:
    if design.ndim == 2:
        return coordinates @ design
    if isinstance(design, CodedMatrix):
        return design.for_each_run(coordinates)
    return np.einsum("rp,prn->rn", coordinates, design)


def gram(design: Matrix, weights: Array | float = 1.0) -> Arrowhead:
    """The weighted cross-product of a design's columns."""
    if isinstance(design, CodedMatrix):
        return design.gram(weights)
    return Arrowhead((design * weights) @ design.T, np.empty(0))


def least_squares(design: Matrix, target: Array, weights: Array | float = 1.0) -> Array:
    """The coordinates whose predictor comes nearest to `target`. The design must be well conditioned, or singular."""
    return gram(design, weights).solve(design @ (weights * target))


def spanning_rows(design: Matrix) -> Array:
    """Rows of which all the others are combinations, and no more of them than there are columns."""
    leaders = np.empty(0, int)
    if isinstance(design, CodedMatrix):
        # Each level of the widest block has a leading row. What the others add to that lies in the other columns.
        others, widest = design.pieces[:-1], design.blocks[-1]
        order = np.argsort(-np.abs(widest.values), kind="stable")
        order = order[widest.values[order] != 0]
        levels, firsts = np.unique(widest.codes[order], return_index=True)
        leaders, leader = order[firsts], np.zeros(len(widest), int)
        leader[levels] = leaders
        own, design = leader[widest.codes], side_by_side(others).toarray().T
        design -= design[:, own] * (widest.values / np.where(widest.values == 0, 1.0, widest.values[own]))
    if not len(design):
        return leaders
    design = design / np.maximum(np.abs(design).max(axis=1, keepdims=True), 1e-300)
    return np.union1d(leaders, scipy.linalg.qr(design, mode="r", pivoting=True)[1][: len(design)])


def stacked(designs: Sequence[Matrix]) -> Matrix:
    """The columns of several designs on the same rows, in any order."""
    dense = np.vstack([design.dense if isinstance(design, CodedMatrix) else design for design in designs])
    blocks = [block for design in designs if isinstance(design, CodedMatrix) for block in design.blocks]
    return CodedMatrix(dense, tuple(sorted(blocks, key=len))) if blocks else dense


def residuals(design: Matrix, target: Array) -> Array:
    """What least squares leaves of `target`."""
    if not isinstance(design, CodedMatrix):
        return target - np.linalg.lstsq(design.T, target)[0] @ design
    for _ in range(2):  # the second pass removes the first one's rounding
        target = target - least_squares(design, target) @ design
    return target


def mixed(design: Matrix) -> Array:
    """The columns added up in no simple ratio. It tells distinct rows apart, and lies in a span only if they all do."""
    shares = np.random.default_rng(0).uniform(1, 2, len(design))
    return _combined(shares if design.ndim == 2 else shares[None], design)


def rearranged(column: Array, change: Callable[[Array], Array]) -> Array:
    """Any column of a sample, with its rows chosen, repeated or reshaped by a function of an array's last axes."""
    return column.rearranged(change) if isinstance(column, CodedMatrix) else change(column)


def tiled(column: Array, copies: int) -> Array:
    """Any column of a sample, so many times end to end."""
    return rearranged(column, lambda array: np.tile(array, copies))


def joined_rows(columns: Sequence[Matrix]) -> Array:
    """The same column of several samples, end to end."""
    if isinstance(columns[0], CodedMatrix):
        return CodedMatrix.joined(columns)  # type: ignore[arg-type, return-value]
    return np.concatenate(columns, axis=-1)
