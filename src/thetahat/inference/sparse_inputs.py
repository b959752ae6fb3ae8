"""The inputs of quantities that each read a few of very many estimates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from thetahat.aliases import Array, Sparse
from thetahat.numerics.arrowhead import require_dense
from thetahat.numerics.covariance import Covariance

MOST_FULL = 200  # estimates, up to which a full matrix chooses among them


@dataclass(frozen=True, eq=False)
class SparseInputs:
    """Stands for a (quantities, inputs, estimates) array, with a sparse matrix for each input."""

    matrices: list[Sparse]

    def __len__(self) -> int:
        return self.matrices[0].shape[0]

    def __getitem__(self, rows: Array | slice) -> SparseInputs:
        return SparseInputs([matrix[rows] for matrix in self.matrices])

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        require_dense(self.matrices[0].shape[1])
        return np.stack([matrix.toarray() for matrix in self.matrices], axis=1)

    def __matmul__(self, named: Array) -> Array:
        """Each quantity's inputs, from one vector of estimates."""
        return np.column_stack([matrix @ named for matrix in self.matrices])

    def paired(self, named: Array) -> Array:
        """The same from a row of estimates for each quantity, or from one row for them all."""
        if len(named) == 1:
            return self @ named[0]
        entries = (matrix.tocoo() for matrix in self.matrices)
        return np.column_stack([np.bincount(m.row, m.data * named[m.row, m.col], len(self)) for m in entries])

    def reads(self, chosen: Array) -> Array:
        """Whether each input of each quantity depends on any of the `chosen` estimates."""
        return np.column_stack([abs(matrix) @ chosen > 0 for matrix in self.matrices])

    def covariances(self, cov: Array | Covariance) -> Array:
        """(inputs, inputs, quantities): how each quantity's inputs vary together."""
        if isinstance(cov, Covariance):
            mapped = [cov.mapped(matrix) for matrix in self.matrices]
            return np.array([[one.paired(other) for other in mapped] for one in mapped])
        products = (matrix @ cov for matrix in self.matrices)
        return np.array([[other.multiply(one).sum(axis=1) for other in self.matrices] for one in products])


Inputs = Array | SparseInputs


def choosing(places: Array, size: int) -> Inputs:
    """The inputs by which quantity `i` reads the estimates at `places[i]`, among `size`."""
    if size <= MOST_FULL or not places.size:
        return np.eye(size if places.size else 0, size)[places]
    identity = scipy.sparse.eye_array(size, format="csr")
    return SparseInputs([identity[column] for column in places.T])


def reads(matrix: Inputs, chosen: Array) -> Array:
    """(quantities, inputs): whether each input depends on any of the `chosen` estimates."""
    return matrix.reads(chosen) if isinstance(matrix, SparseInputs) else (matrix[:, :, chosen] != 0).any(axis=2)
