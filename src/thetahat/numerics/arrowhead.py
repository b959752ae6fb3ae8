"""Symmetric matrices whose last block is diagonal, as the Hessian of a regression on a factor is."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from thetahat.aliases import Array, Sparse
from thetahat.errors import DataError

MOST_DENSE = 2500  # coefficients, for work that holds a full matrix of them and takes their number cubed in time


def require_dense(size: int, what: str = "This", most: int = MOST_DENSE) -> None:
    """Refuse work that needs a full matrix of too many coefficients."""
    if size > most:
        raise DataError(
            f"{what} needs a full matrix of {size:,} coefficients; the limit is {most:,}. Merge rare labels, or fit "
            "fewer of them. Standard errors, intervals by method='wald_link', sandwich() and predictions need none."
        )


class Arrowhead(NamedTuple):
    """The first rows in full, and the diagonal of the rest. With no `diagonal` it is any symmetric matrix."""

    border: Array
    diagonal: Array

    @classmethod
    def of(cls, entries: Array, size: int) -> Arrowhead:
        """Views of the border's rows and then the diagonal, laid along the last axis. Their number tells the shape."""
        count = entries.shape[-1]
        rows = size if count == size * size else (count - size) // (size - 1)
        return cls(entries[..., : rows * size].reshape(*entries.shape[:-1], rows, size), entries[..., rows * size :])

    @classmethod
    def from_sparse(cls, matrix: Sparse, levels: int) -> Arrowhead:
        """A symmetric matrix whose last `levels` rows and columns are a diagonal."""
        if not levels:
            require_dense(matrix.shape[0])
        rows = matrix.shape[0] - levels
        return cls(matrix[:rows].toarray(), matrix.diagonal()[rows:])

    def entries(self) -> Array:
        """The inverse of `of`, for one matrix."""
        return np.concatenate([self.border.ravel(), self.diagonal])

    def whole_diagonal(self) -> Array:
        """The diagonal of the whole matrix."""
        return np.concatenate([np.diagonal(self.border, axis1=-2, axis2=-1), self.diagonal], axis=-1)

    def dense(self) -> Array:
        """The whole matrix."""
        *batch, rows, size = self.border.shape
        if rows == size:
            return self.border
        require_dense(size)
        matrix, rest = np.zeros((*batch, size, size)), np.arange(rows, size)
        matrix[..., :rows] = self.border.swapaxes(-1, -2)
        matrix[..., :rows, :] = self.border
        matrix[..., rest, rest] = self.diagonal
        return matrix

    def information(self, unit: Array, damping: float = 0.0) -> Arrowhead:
        """Minus a Hessian, in these units, plus `damping` on the diagonal. A unit of zero cuts a coordinate off."""
        rows = len(self.border)
        border, added = self.border * -unit[:rows, None] * unit, np.where(unit == 0, 1.0, damping)
        border[unit[:rows] == 0] = border[:, unit == 0] = 0  # what is cut off need not be finite
        border[range(rows), range(rows)] += added[:rows]
        return Arrowhead(border, added[rows:] - self.diagonal * unit[rows:] ** 2)

    def eliminated(self) -> tuple[Array, Array]:
        """The Schur complement of the diagonal block, and the border's other columns divided by that block."""
        corner, arm = self.border[:, : len(self.border)], self.border[:, len(self.border) :]
        ratios = arm / np.where(self.diagonal == 0, np.inf, self.diagonal)
        return corner - ratios @ arm.T, ratios

    def solve(self, target: Array) -> Array:
        """The vector that the matrix takes to `target`; where it is singular, one of those that come nearest."""
        if not self.diagonal.size:
            return np.linalg.lstsq(self.border, target)[0]
        rows, (schur, ratios) = len(self.border), self.eliminated()
        first = np.linalg.lstsq(schur, target[:rows] - ratios @ target[rows:])[0]
        return self._completed(first, target, ratios)

    def solve_definite(self, target: Array) -> tuple[Array, float]:
        """The solution by Cholesky's method, and the least relative pivot, which is 0 if the matrix is not definite."""
        if not (self.whole_diagonal() > 1e-290).all():
            return target, 0.0
        rows, (schur, ratios) = len(self.border), self.eliminated()
        try:
            root = np.linalg.cholesky(schur)
        except np.linalg.LinAlgError:
            return target, 0.0
        if not (pivot := float((root.diagonal() ** 2 / self.border.diagonal()).min(initial=1.0))) > 1e-14:
            return target, 0.0
        first = target[:rows] - ratios @ target[rows:]
        first = scipy.linalg.cho_solve((root, True), first, check_finite=False) if rows else first
        return self._completed(first, target, ratios), pivot

    def _completed(self, first: Array, target: Array, ratios: Array) -> Array:
        rest = target[len(first) :] / np.where(self.diagonal == 0, np.inf, self.diagonal)
        return np.concatenate([first, rest - first @ ratios])
