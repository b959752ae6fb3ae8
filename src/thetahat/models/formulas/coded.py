"""A design matrix in which the columns of a factor with many levels are one code for each row."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from types import EllipsisType
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.aliases import Array, Sparse
from thetahat.numerics.arrowhead import Arrowhead, require_dense


@dataclass(frozen=True, eq=False)
class Block:
    """`width` columns, of which row r has `values[r]` in column `codes[r]` and zero in the others."""

    codes: Array
    values: Array
    width: int

    def __len__(self) -> int:
        return self.width

    def __mul__(self, weights: Array | float) -> Block:
        """Each row times its weight."""
        return Block(self.codes, self.values * weights, self.width)

    def totals(self, weights: Array) -> Array:
        """Each column's weighted sum."""
        return np.bincount(self.codes, self.values * weights, self.width)


class Level(NamedTuple):
    """One column of a block."""

    block: Block
    code: int


Column = Array | Level


@dataclass(frozen=True, eq=False)
class CodedMatrix:
    """A (columns, rows) matrix: the `dense` columns, then those of each block. The widest block is the last.

    It stands in a sample where the array would, so it has the few operations that are used on a sample's columns.
    Like the array, it may have further axes before that of the rows. NumPy's functions see the full matrix,
    if that is not too wide.
    """

    dense: Array
    blocks: tuple[Block, ...]

    __array_ufunc__ = None  # so that an array on the left of an operator leaves the work to this class

    @classmethod
    def of(cls, columns: Sequence[Column]) -> tuple[CodedMatrix, Array]:
        """The matrix of some columns, and the place among them of each of its own."""
        dense, places = list[int](), dict[Block, list[int]]()
        for place, column in enumerate(columns):
            (places.setdefault(column.block, []) if isinstance(column, Level) else dense).append(place)
        blocks = tuple(sorted(places, key=len))
        matrix = np.array([columns[place] for place in dense], float).reshape(len(dense), len(blocks[0].codes))
        return cls(matrix, blocks), np.array(dense + [place for block in blocks for place in places[block]])

    @classmethod
    def joined(cls, matrices: Sequence[CodedMatrix]) -> CodedMatrix:
        """The rows of several matrices, one after another."""
        blocks = [
            Block(np.concatenate([b.codes for b in same]), np.concatenate([b.values for b in same]), len(same[0]))
            for same in zip(*(matrix.blocks for matrix in matrices), strict=True)
        ]
        return cls(np.concatenate([matrix.dense for matrix in matrices], axis=1), tuple(blocks))

    @property
    def pieces(self) -> list[Array | Block]:
        """The dense columns and each block."""
        return [self.dense, *self.blocks]

    @property
    def slots(self) -> list[slice]:
        """Which of the columns each piece holds."""
        return [slice(*ends) for ends in pairwise(accumulate(map(len, self.pieces), initial=0))]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the array."""
        return len(self), *self.dense.shape[1:]

    @property
    def ndim(self) -> int:
        """That of the array."""
        return self.dense.ndim

    @property
    def size(self) -> int:
        """How many numbers it holds, or its cross-product if that has more."""
        return max(
            self.dense.size + 2 * len(self.blocks) * self.shape[-1], (len(self) - len(self.blocks[-1])) * len(self)
        )

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    def rearranged(self, change: Callable[[Array], Array]) -> CodedMatrix:
        """The rows chosen, repeated or reshaped by a function of an array's last axes."""
        blocks = tuple(Block(change(block.codes), change(block.values), block.width) for block in self.blocks)
        return CodedMatrix(change(self.dense), blocks)

    def __getitem__(self, index: tuple[EllipsisType | slice | Array | None, ...]) -> CodedMatrix:
        """Some rows, as in `matrix[..., rows]`."""
        assert index[0] in (..., slice(None)), "only rows can be chosen"
        return self.rearranged(lambda array: array[(..., *index[1:])])

    def take(self, rows: Array, axis: int = -1) -> CodedMatrix:
        """Some rows."""
        return self.rearranged(lambda array: array.take(rows, axis=-1))

    def as_keys(self) -> Array:
        """A few lines of numbers, which differ where the rows do."""
        return np.vstack([self.dense, *(line for block in self.blocks for line in (block.codes, block.values))])

    def mean(self, axis: int = -1, keepdims: bool = False) -> Array:
        """Each column's mean."""
        means = self @ np.full(self.shape[1], 1 / self.shape[1])
        return means[:, None] if keepdims else means

    def __mul__(self, weights: Array | float) -> CodedMatrix:
        """Each row times its weight."""
        return CodedMatrix(self.dense * weights, tuple(block * weights for block in self.blocks))

    def __abs__(self) -> CodedMatrix:
        return CodedMatrix(abs(self.dense), tuple(Block(b.codes, abs(b.values), b.width) for b in self.blocks))

    def __matmul__(self, weights: Array) -> Array:
        """Each column's weighted sum."""
        return np.concatenate([self.dense @ weights, *(block.totals(weights) for block in self.blocks)])

    def __rmatmul__(self, coefficients: Array) -> Array:
        """The linear predictor, for one vector of coefficients or for each of several."""
        first, *others = self.slots
        predictor = np.einsum("...p,pr->...r", coefficients[..., first], self.dense)  # BLAS would start threads
        for block, slot in zip(self.blocks, others, strict=True):
            predictor += coefficients[..., slot].take(block.codes, axis=-1) * block.values
        return predictor

    def for_each_run(self, coefficients: Array) -> Array:
        """The linear predictor, for a row of coefficients for each run and a row of rows for each or for all."""
        first, *others = self.slots
        predictor = np.einsum("rp,prn->rn", coefficients[:, first], self.dense)
        for block, slot in zip(self.blocks, others, strict=True):
            predictor += np.take_along_axis(coefficients[:, slot], block.codes, axis=1) * block.values
        return predictor

    def gram(self, weights: Array | float) -> Arrowhead:
        """The weighted cross-product of the columns."""
        pieces, slots, last = self.pieces, self.slots, self.blocks[-1]
        rows = len(self) - len(last)
        border = np.zeros((rows, len(self)))
        for i, (left, slot) in enumerate(zip(pieces[:-1], slots, strict=False)):
            for right, other in zip(pieces[i:], slots[i:], strict=True):
                add_product(border[slot, other], left, weights, right)
        border[:, :rows] = np.triu(border[:, :rows]) + np.triu(border[:, :rows], 1).T
        return Arrowhead(border, last.totals(last.values * weights))

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        require_dense(len(self))
        return side_by_side(self.pieces).toarray().T


Matrix = Array | CodedMatrix


def side_by_side(pieces: Sequence[Array | Block]) -> Sparse:
    """The (rows, columns) matrix of some dense columns and blocks."""
    matrices = [
        scipy.sparse.csr_array(
            (piece.values, piece.codes, np.arange(len(piece.codes) + 1)), (len(piece.codes), len(piece))
        )
        if isinstance(piece, Block)
        else scipy.sparse.csr_array(piece.T)
        for piece in pieces
    ]
    return scipy.sparse.hstack(matrices, format="csr")


def scattered(columns: Mapping[int, Column], rows: int, size: int) -> Sparse:
    """The (rows, size) matrix that has these columns at these places, and zeros in the others."""
    dense, places = [], dict[Block, Array]()
    for place, column in columns.items():
        if isinstance(column, Level):
            if column.block not in places:
                places[column.block] = np.full(len(column.block), -1)
            places[column.block][column.code] = place
        else:
            dense.append((np.full(rows, place), column))
    entries = dense + [(own[block.codes], block.values) for block, own in places.items()]
    where, values = (np.reshape([entry[i] for entry in entries], (-1, rows)) for i in (0, 1))
    kept = (where >= 0) & (values != 0)
    return scipy.sparse.csr_array((values[kept], (kept.nonzero()[1], where[kept].astype(int))), (rows, size))


def add_product(total: Array, left: Array | Block, weights: Array | float, right: Array | Block) -> None:
    """Add the weighted cross-product of two sets of columns to `total`."""
    if isinstance(left, Block) and isinstance(right, Block):
        np.add.at(total, (left.codes, right.codes), left.values * weights * right.values)
    elif isinstance(left, Block):
        add_product(total.T, right, weights, left)
    elif isinstance(right, Block):
        scaled = weights * right.values
        for row, column in zip(total, left, strict=True):
            row += np.bincount(right.codes, column * scaled, right.width)
    else:
        total += (left * weights) @ right.T
