"""A well-conditioned basis for a design's columns, or the columns that depend on each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.aliases import Array, Sparse
from thetahat.data.sample import spread_rows
from thetahat.data.scanning import blocks
from thetahat.kernels.runners.threads import spread
from thetahat.models.formulas.coded import Block, CodedMatrix, Column, Matrix

COLLINEAR = 2e-13  # NIST's Filip, which is solvable, stands at 2e-10; exact dependence at 1e-15 or below
COLLINEAR_FACTORS = 1e-11  # the same among factors, for the eigenvalues of a cross-product
CELLS = 32_768  # of the columns, that stay in cache together
MOST_REPEATS = 1e4  # of a row, as far as the basis is concerned; more would spoil its condition
LEAST_SUBSAMPLE, MOST_SUBSAMPLE = 1024, 4096
# A subsample's basis is trusted up to this condition number, and while no coordinate or shift is larger than FAR.
WELL_CONDITIONED, FAR = 1e3, 1e4


class Basis(NamedTuple):
    """Coefficients are `transform` times the coordinates that a solver sees."""

    transform: Array | Sparse
    matrix: Matrix  # the columns in this basis, one to a row, with a mean square of about 1
    reach: float  # the largest size of an entry of `matrix`
    tied: Array  # which columns are a combination of others


def transformed(transform: Array, columns: Sequence[Array]) -> tuple[Array, float]:
    """The `matrix` and `reach` of some columns, in one pass. The reach is not finite unless every value is."""
    matrix, step = np.empty((len(columns), len(columns[0]))), max(CELLS // len(columns), 256)
    pieces = blocks(len(columns[0]), step)

    def fill(some: slice) -> float:
        reach = 0.0
        for rows in pieces[some]:
            block = np.matmul(transform.T, np.array([column[rows] for column in columns]), out=matrix[:, rows])
            reach = np.max([reach, block.max(), -block.min()])
        return reach

    return matrix, np.max(spread(fill, blocks(len(pieces), 16)), initial=0.0)


def from_subsample(columns: Sequence[Array]) -> Basis | None:
    """Any basis will do if it is well conditioned, and a subsample finds one unless the design is not."""
    size = len(columns[0])
    count = max(min(size // 8, MOST_SUBSAMPLE), LEAST_SUBSAMPLE, 8 * len(columns))
    if size < 4 * count:
        return None
    rows = spread_rows(size, count)
    if not np.isfinite(some := np.array([column[rows] for column in columns])).all():
        return None
    basis, condition = _orthonormal(some)
    if condition > WELL_CONDITIONED or np.abs(basis.transform[0]).max() > FAR:
        return None
    matrix, reach = transformed(basis.transform, columns)
    return basis._replace(matrix=matrix, reach=reach) if reach < FAR else None


def from_all_rows(columns: Sequence[Array], repeats: Array | None = None) -> Basis:
    """Orthogonal columns, from finite ones. Where some are tied, they are only centred and scaled.

    The basis is that of the rows written out `repeats` times, so a search takes the same path either way.
    """
    basis = _orthonormal(np.array(columns))[0]
    if repeats is None or basis.tied.any():
        return basis
    counts, matrix = np.clip(repeats, 1, MOST_REPEATS), np.asarray(basis.matrix)
    change = np.linalg.inv(np.linalg.cholesky((matrix * counts) @ matrix.T / counts.sum()))
    matrix = change @ matrix
    return Basis(basis.transform @ change.T, matrix, np.abs(matrix).max(), basis.tied)


def with_codes(columns: Sequence[Column]) -> Basis:
    """The dense columns, centred within the widest block's levels and made orthogonal; then each block, scaled."""
    raw, places = CodedMatrix.of(columns)
    (width, size), count = raw.shape, len(raw.dense)
    scales = list(map(_scales, raw.blocks))
    blocks = [block * own[block.codes] for block, own in zip(raw.blocks, scales, strict=True)]
    widest, dense = blocks[-1], raw.dense
    magnitude, means = np.abs(dense).max(axis=1), np.zeros((count, len(widest)))
    for column, mean in 2 * list(zip(dense, means, strict=True)):  # the second pass removes the first one's rounding
        change = widest.totals(column) / size
        column -= change[widest.codes] * widest.values
        mean += change
    basis = _orthonormal(dense, magnitude)[0] if count else Basis(np.empty((0, 0)), dense, 0.0, np.empty(0, bool))
    matrix = CodedMatrix(np.asarray(basis.matrix), tuple(blocks))
    left = np.zeros((width, count))
    left[:count], left[-len(widest) :] = basis.transform, -(means * scales[-1]).T @ basis.transform
    right = scipy.sparse.diags_array(np.concatenate(scales), offsets=-count, shape=(width, width - count))
    transform = scipy.sparse.hstack([scipy.sparse.csr_array(left), right], format="csr")
    sizes = np.concatenate([magnitude, 1 / np.concatenate(scales)])
    tied = _tied(matrix, transform, sizes) if basis.tied.any() or len(blocks) > 1 else np.zeros(width, bool)
    tied[:count] |= basis.tied
    tied[count:] |= np.concatenate([block.totals(block.values) == 0 for block in blocks])
    reach = max(basis.reach, *(np.abs(block.values).max() for block in blocks))
    return Basis(transform[places.argsort()], matrix, reach, tied[places.argsort()])


def _scales(block: Block) -> Array:
    """What gives each of a block's columns a mean square of 1, or 1 if it has nothing but zeros."""
    largest = np.abs(block.values).max() or 1.0  # keeps the squares within range
    squares = np.bincount(block.codes, (block.values / largest) ** 2, block.width) / len(block.codes)
    return 1 / np.where(squares > 0, largest * np.sqrt(squares), 1.0)


def _tied(matrix: CodedMatrix, transform: Sparse, sizes: Array) -> Array:
    """Which of the columns, whose entries have these sizes, are combinations of others."""
    schur, ratios = matrix.gram(1 / matrix.shape[1]).eliminated()
    spectrum, axes = np.linalg.eigh(schur)
    flat = axes[:, spectrum < COLLINEAR_FACTORS]
    null = np.abs(transform @ np.vstack([flat, -ratios.T @ flat])) * sizes[:, None]
    return (null > 1e-6 * null.max(axis=0, initial=0)).any(axis=1)


def coded_coordinates(transform: Sparse, columns: Sequence[Column]) -> CodedMatrix:
    """Other rows of the same columns, in the basis that `with_codes` found."""
    raw, places = CodedMatrix.of(columns)
    transform, count = transform[places], len(raw.dense)
    scales, slots = transform.diagonal(), raw.slots[1:]
    blocks = [block * scales[slot][block.codes] for block, slot in zip(raw.blocks, slots, strict=True)]
    return CodedMatrix(transform[:, :count].toarray().T @ raw, tuple(blocks))


def _orthonormal(matrix: Array, magnitude: Array | None = None) -> tuple[Basis, float]:
    """The basis, and the condition number of the columns once they are centred and scaled, in place.

    `magnitude` is each column's largest entry before anything was taken out of it.
    """
    width, size = matrix.shape
    magnitude = np.maximum(np.abs(matrix).max(axis=1) if magnitude is None else magnitude, 1e-300)
    transform = np.eye(width)
    if width > 1 and (matrix[0] == 1).all():
        transform[0, 1:] = -matrix[1:].mean(axis=1)
        matrix[1:] += transform[0, 1:, None]
    # What centring leaves of a constant column is rounding error, which must not be scaled up.
    scale = np.abs(matrix).max(axis=1)
    scale = np.where(scale > 1e-14 * magnitude, scale, magnitude)
    transform /= scale
    matrix /= scale[:, None]
    q, r = np.linalg.qr((matrix if size >= width else np.pad(matrix, ((0, 0), (0, width - size)))).T)
    _, singular, directions = np.linalg.svd(r)
    # Dependence is exact only up to the rounding of the columns before they were centred.
    blur = np.abs(directions) @ (magnitude / scale)
    flat = singular <= max(singular[0], 1.0) * np.maximum(COLLINEAR, 2e-16 * blur)
    if flat.any():
        null = np.abs(transform @ directions[flat].T) * magnitude[:, None]
        return Basis(transform, matrix, np.inf, (null > 1e-6 * null.max(axis=0)).any(axis=1)), np.inf
    lengths = np.copysign(np.sqrt(size), r.diagonal())  # with these signs, the order of the rows does not matter
    matrix, transform = np.multiply(q.T, lengths[:, None], order="C"), transform @ np.linalg.inv(r) * lengths
    reach = max(matrix.max(), -matrix.min())
    return Basis(transform, matrix, reach, np.zeros(width, bool)), singular[0] / singular[-1]
