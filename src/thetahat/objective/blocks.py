"""The coordinates and derivatives of one multivariate component.

Each block is anchored at a good guess, where its coordinates are zero and its curvature is of the
order of one for each row, so the units and correlations of the data cannot spoil Newton's method.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.kernels.ops import LOG_ROOT_2PI, trigamma

Arrays = Mapping[str, Array]


class Block:
    """`size` coordinates for the parameters in `free`. Rows are (columns, rows); `view` prepares them."""

    size: int
    free: list[str]
    constant = 0.0  # of the log density at the anchor: greater for a narrower component

    def values(self, theta: Array) -> dict[str, Array]:
        """Every parameter, fixed ones too."""
        raise NotImplementedError

    def locate(self, values: Arrays) -> Array:
        """The inverse of `values`."""
        raise NotImplementedError

    def jacobian(self, theta: Array) -> Array:
        """The derivatives of the free parameters, flattened, in the coordinates."""
        raise NotImplementedError

    def view(self, theta: Array, x: Array) -> tuple[Array, Array]:
        """What `scores` and `totals` need of some rows, and each row's log density."""
        raise NotImplementedError

    def scores(self, theta: Array, view: Array) -> Array:
        """Each row's gradient, (size, rows)."""
        raise NotImplementedError

    def features(self, view: Array, scale: Array) -> Array:
        """What the scores are linear in, the first being one, all times each row's `scale`."""
        return np.vstack([scale, view * scale])

    def loadings(self, theta: Array, host: Any, count: int) -> Array:
        """The matrix that takes `count` features of the `host` block's view to this block's scores."""
        return self.scores(theta, np.eye(count - 1, count, 1))

    def moments(self, view: Array, weights: Array) -> Array:
        """The weighted sums on which `totals` depends."""
        return view @ weights

    def totals(self, theta: Array, moments: Array) -> tuple[Array, Array]:
        """The gradient and Hessian of a weighted sum of log densities."""
        raise NotImplementedError


class NormalBlock(Block):
    """With u the row whitened by the anchor, z = (I + lower triangle) u + shift is standard normal."""

    def __init__(self, anchor: Arrays, fixed: Collection[str]) -> None:
        self.anchor, self.free = anchor, [name for name in ("mean", "cov") if name not in fixed]
        self.root, width = np.linalg.cholesky(anchor["cov"]), len(anchor["mean"])
        self.whiten = _inverse_triangle(self.root)
        # The coordinates are entries of the matrix that takes (1, u) to z.
        chosen = np.tri(width, width + 1, 1, bool) & ("cov" in self.free)
        chosen[:, 0] = "mean" in self.free
        self.row, self.column = np.nonzero(chosen)
        self.size, self.diagonal = len(self.row), np.flatnonzero(self.column == self.row + 1)
        self.constant = -np.log(self.root.diagonal()).sum() - width * LOG_ROOT_2PI

    def _matrix(self, theta: Array) -> Array:
        matrix = np.eye(len(self.root), len(self.root) + 1, 1)
        matrix[self.row, self.column] += theta
        return matrix

    def values(self, theta: Array) -> dict[str, Array]:
        matrix = self._matrix(theta)
        root = self.root @ _inverse_triangle(matrix[:, 1:])
        found = {"mean": self.anchor["mean"] - root @ matrix[:, 0], "cov": root @ root.T}
        return {**self.anchor, **{name: found[name] for name in self.free}}

    def locate(self, values: Arrays) -> Array:
        whiten = _inverse_triangle(np.linalg.cholesky(values["cov"]))
        shift = whiten @ (self.anchor["mean"] - values["mean"])
        return np.column_stack([shift, whiten @ self.root - np.eye(len(shift))])[self.row, self.column]

    def jacobian(self, theta: Array) -> Array:
        matrix = self._matrix(theta)
        inverse = _inverse_triangle(matrix[:, 1:])
        root = self.root @ inverse
        left = -root[:, self.row]
        right = np.vstack([np.zeros(len(root)), inverse @ root.T])[self.column].T
        slopes = {"mean": left * np.r_[1, -inverse @ matrix[:, 0]][self.column]}
        slopes["cov"] = (left[:, None] * right + right[:, None] * left).reshape(len(root) ** 2, self.size)
        return np.vstack([np.empty((0, self.size)), *(slopes[name] for name in self.free)])

    def view(self, theta: Array, x: Array) -> tuple[Array, Array]:
        matrix, view = self._matrix(theta), np.empty((len(x) + 1, x.shape[1]))
        view[0] = 1
        np.matmul(self.whiten, x - self.anchor["mean"][:, None], out=view[1:])
        z = matrix @ view if theta.any() else view[1:]
        return view, self.constant + np.log(matrix.diagonal(1)).sum() - 0.5 * np.einsum("ij,ij->j", z, z)

    def scores(self, theta: Array, view: Array) -> Array:
        scores = (-self._matrix(theta) @ view)[self.row]
        scores *= view[self.column]
        scores[self.diagonal] += 1 / (1 + theta[self.diagonal, None])
        return scores

    def features(self, view: Array, scale: Array) -> Array:
        return products(view, view * scale)

    def loadings(self, theta: Array, host: NormalBlock, count: int) -> Array:
        change = np.eye(len(self.root) + 1)
        change[1:] = self.whiten @ np.column_stack([host.anchor["mean"] - self.anchor["mean"], host.root])
        left, right = (self._matrix(theta) @ change)[self.row], change[self.column]
        first, second = np.triu_indices(len(change))
        loadings = -left[:, first] * right[:, second] - (first != second) * left[:, second] * right[:, first]
        loadings[self.diagonal, 0] += 1 / (1 + theta[self.diagonal])
        return loadings

    def moments(self, view: Array, weights: Array) -> Array:
        return (view * weights) @ view.T

    def totals(self, theta: Array, moments: Array) -> tuple[Array, Array]:
        gradient = -(self._matrix(theta) @ moments)[self.row, self.column]
        hessian = -moments[np.ix_(self.column, self.column)] * (self.row[:, None] == self.row)
        gradient[self.diagonal] += moments[0, 0] / (1 + theta[self.diagonal])
        hessian[self.diagonal, self.diagonal] -= moments[0, 0] / (1 + theta[self.diagonal]) ** 2
        return gradient, hessian


def products(left: Array, right: Array) -> Array:
    """`left[i] * right[j]` for each i <= j, in the order of `np.triu_indices`."""
    size, first = len(left), 0
    out = np.empty((size * (size + 1) // 2, left.shape[1]))
    for i in range(size):
        np.multiply(left[i], right[i:], out=out[first : (first := first + size - i)])
    return out


def _inverse_triangle(lower: Array) -> Array:
    return scipy.linalg.lapack.dtrtri(lower, lower=True)[0]


class DirichletBlock(Block):
    """The coordinates are the logs of alpha over its anchor."""

    def __init__(self, anchor: Arrays, fixed: Collection[str]) -> None:
        self.alpha, self.free = anchor["alpha"], [] if "alpha" in fixed else ["alpha"]
        self.size = len(self.alpha) * len(self.free)

    def values(self, theta: Array) -> dict[str, Array]:
        return {"alpha": self.alpha * np.exp(theta) if self.size else self.alpha}

    def locate(self, values: Arrays) -> Array:
        return np.log(values["alpha"] / self.alpha)[: self.size]

    def jacobian(self, theta: Array) -> Array:
        return np.diag(self.values(theta)["alpha"][: self.size])

    def view(self, theta: Array, x: Array) -> tuple[Array, Array]:
        alpha, view = self.values(theta)["alpha"], np.vstack([np.ones(x.shape[1]), np.log(x)])
        return view, np.r_[scipy.special.gammaln(alpha.sum()) - scipy.special.gammaln(alpha).sum(), alpha - 1] @ view

    def scores(self, theta: Array, view: Array) -> Array:
        alpha = self.values(theta)["alpha"][:, None]
        return (alpha * (view[1:] + view[0] * (scipy.special.psi(alpha.sum()) - scipy.special.psi(alpha))))[: self.size]

    def totals(self, theta: Array, moments: Array) -> tuple[Array, Array]:
        alpha, gradient = self.values(theta)["alpha"], self.scores(theta, moments[:, None])[:, 0]
        bend = moments[0] * np.outer(alpha, alpha) * (trigamma(alpha.sum()) - np.diag(trigamma(alpha)))
        return gradient, bend[: self.size, : self.size] + np.diag(gradient)


class SharesBlock(Block):
    """Probabilities `p`, of which those that are `moving` share their total. Rows are counts.

    The coordinates are their log odds against the largest, less those of the anchor. One that is
    zero at the anchor stays there: it is on the boundary.
    """

    def __init__(self, anchor: Arrays, fixed: Collection[str], moving: Array | bool = True) -> None:
        self.p, self.free = anchor["p"], [] if "p" in fixed else ["p"]
        self.empty = (self.p == 0) & moving & bool(self.free)
        self.cells = np.flatnonzero((self.p > 0) & moving & bool(self.free))
        self.cells = self.cells[np.argsort(self.p[self.cells], kind="stable")]
        self.size = max(len(self.cells) - 1, 0)

    def _within(self, theta: Array) -> Array:
        odds = self.p[self.cells] * np.exp(np.r_[theta, 0])
        return odds / odds.sum()

    def values(self, theta: Array) -> dict[str, Array]:
        p = self.p.copy()
        p[self.cells] = self._within(theta) * p[self.cells].sum()
        return {"p": p}

    def locate(self, values: Arrays) -> Array:
        logs = np.log(values["p"][self.cells] / self.p[self.cells])
        return logs[:-1] - logs[-1:]

    def log_slopes(self, theta: Array) -> Array:
        """The derivatives of log p, (cells, size)."""
        slopes = np.zeros((len(self.p), self.size))
        slopes[self.cells] = np.eye(len(self.cells), self.size) - self._within(theta)[:-1]
        return slopes

    def jacobian(self, theta: Array) -> Array:
        return (self.values(theta)["p"][:, None] * self.log_slopes(theta))[: len(self.p) * len(self.free)]

    def view(self, theta: Array, x: Array) -> tuple[Array, Array]:
        return x, scipy.special.xlogy(x, self.values(theta)["p"][:, None]).sum(axis=0)

    def scores(self, theta: Array, view: Array) -> Array:
        return view[self.cells[:-1]] - np.outer(self._within(theta)[:-1], view[self.cells].sum(axis=0))

    def totals(self, theta: Array, moments: Array) -> tuple[Array, Array]:
        within, total = self._within(theta)[:-1], moments[self.cells].sum()
        return self.scores(theta, moments[:, None])[:, 0], total * (np.outer(within, within) - np.diag(within))
