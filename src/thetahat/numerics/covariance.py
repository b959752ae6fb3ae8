"""The covariance of very many estimates, held as a sparse part and a part of low rank."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy

from thetahat.aliases import Array, Sparse
from thetahat.numerics.arrowhead import Arrowhead, require_dense

MOST_FORMED = 10_000  # estimates, whose covariance matrix takes 800 MB


@dataclass(frozen=True, eq=False)
class Covariance:
    """The matrix `root @ root.T + factor @ core @ factor.T`, with NaN in the rows and columns that are `unknown`."""

    root: Sparse
    factor: Array
    core: Array
    unknown: Array

    @classmethod
    def of(cls, jacobian: Sparse, information: Arrowhead) -> Covariance:
        """J K^-1 J', from the Schur complement of the information K."""
        rows, (schur, ratios) = len(information.border), information.eliminated()
        levels = jacobian[:, rows:]
        root = levels @ scipy.sparse.diags_array(information.diagonal**-0.5)
        factor = jacobian[:, :rows].toarray() - levels @ ratios.T
        return cls(root, factor, inverse(schur), np.zeros(len(factor), bool))

    @classmethod
    def sandwich(cls, jacobian: Sparse, information: Arrowhead, meat: Arrowhead | Sparse) -> Covariance:
        """J K^-1 M K^-1 J'. The `meat` is M, or a row of scores for each cluster, whose cross-product M is."""
        usual, rows = cls.of(jacobian, information), len(information.border)
        # K^-1 is the inverse of its diagonal block, plus `spread @ usual.core @ spread.T`.
        spread = np.vstack([np.eye(rows), -information.eliminated()[1].T])
        levels = jacobian[:, rows:] @ scipy.sparse.diags_array(1 / information.diagonal)
        if isinstance(meat, Arrowhead):
            root = levels @ scipy.sparse.diags_array(np.sqrt(meat.diagonal))
            below = meat.border[:, rows:].T + meat.diagonal[:, None] * spread[rows:]
            applied = np.vstack([meat.border @ spread, below])
        else:
            root, applied = levels @ meat[:, rows:].T, meat.T @ (meat @ spread)
        core = usual.core
        core = np.block([[core @ (spread.T @ applied) @ core, core], [core, np.zeros_like(core)]])
        return cls(root.tocsr(), np.hstack([usual.factor, levels @ applied[rows:]]), core, usual.unknown)

    def mapped(self, slopes: Sparse) -> Covariance:
        """The covariance of `slopes` times the estimates."""
        return Covariance(slopes @ self.root, slopes @ self.factor, self.core, abs(slopes) @ self.unknown > 0)

    def paired(self, other: Covariance) -> Array:
        """For two mappings of one covariance, that of each entry of the first with the same entry of the second."""
        return self.root.multiply(other.root).sum(axis=1) + (self.factor @ self.core * other.factor).sum(axis=1)

    def diagonal(self) -> Array:
        """The variances."""
        return np.where(self.unknown, np.nan, self.paired(self))

    def __len__(self) -> int:
        return len(self.factor)

    def __getitem__(self, rows: Array) -> Array:
        """Some rows of the matrix."""
        matrix, sparse = self.factor[rows] @ self.core @ self.factor.T, (self.root[rows] @ self.root.T).tocoo()
        matrix[sparse.row, sparse.col] += sparse.data
        matrix[self.unknown[rows]] = matrix[:, self.unknown] = np.nan
        return matrix

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        require_dense(len(self), "The covariance matrix", MOST_FORMED)
        return self[np.arange(len(self))]


def covariance(jacobian: Array | Sparse, information: Arrowhead, meat: Arrowhead | Sparse = None) -> Array | Covariance:
    """The covariance of values with this Jacobian, or with `meat` their sandwich. It is compact if that is sparse."""
    if not isinstance(jacobian, np.ndarray):
        return (
            Covariance.of(jacobian, information) if meat is None else Covariance.sandwich(jacobian, information, meat)
        )
    if meat is None:
        return jacobian @ inverse(information.dense()) @ jacobian.T
    bread = jacobian @ inverse(information.dense())
    return bread @ (meat.dense() if isinstance(meat, Arrowhead) else meat.T @ meat) @ bread.T


def without(cov: Array | Covariance, unknown: Array) -> Array | Covariance:
    """A covariance with NaN in some rows and columns."""
    if isinstance(cov, Covariance):
        return replace(cov, unknown=cov.unknown | unknown)
    return np.where(unknown[:, None] | unknown, np.nan, cov)


def with_independent(cov: Array | Covariance, se: float) -> Array | Covariance:
    """A covariance with one more estimate, which is uncorrelated with the others."""
    if isinstance(cov, Covariance):
        root = scipy.sparse.block_diag([cov.root, scipy.sparse.coo_array([[se]])], format="csr")
        return Covariance(root, np.pad(cov.factor, ((0, 1), (0, 0))), cov.core, np.append(cov.unknown, False))
    cov = np.pad(cov, (0, 1))
    cov[-1, -1] = se**2
    return cov


def inverse(matrices: Array) -> Array:
    """The inverse of each symmetric matrix, or the pseudo-inverse if one is singular."""
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        return np.linalg.pinv(np.nan_to_num(matrices), hermitian=True)
