"""The multivariate normal distribution."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.data.matrix import as_rows
from thetahat.errors import DataError, NoMaximum
from thetahat.families import domains
from thetahat.families.hints import At
from thetahat.families.multivariate.fitting import FLOOR, Arrays, Block, Statistics
from thetahat.families.multivariate.joint import Joint
from thetahat.families.spikes import FEW, ISOLATED, NARROW, SLIM, TINY
from thetahat.kernels.ops import LOG_ROOT_2PI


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
        return _products(view, view * scale)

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


class NormalStatistics(Statistics):
    """Products of the columns, once the whole sample is whitened."""

    def __init__(self, givens: Sequence[Arrays], x: Array, weights: Array, labels: Sequence[str]) -> None:
        self.shrinks = np.array(["cov" not in given for given in givens])
        share, given = weights / weights.sum(), givens[0] if len(givens) == 1 else {}
        self.centre = given["mean"] if "mean" in given else x[:, 0] + (x - x[:, :1]) @ share
        if self.shrinks.any():
            scaled = (x - self.centre[:, None]) * np.sqrt(share)
            cov = scaled @ scaled.T
            _require_in_range(cov.diagonal(), scaled, labels)
            _require_full_rank(cov, np.abs(self.centre), len(weights) - ("mean" not in given), labels)
        else:
            cov = givens[0]["cov"]
        self.root = np.linalg.cholesky(cov)
        self.whiten = scipy.linalg.solve_triangular(self.root, np.eye(len(x)), lower=True)
        self.upper = np.triu_indices(len(x) + 1)
        self.base = -weights.sum() * (np.log(self.root.diagonal()).sum() + len(x) * LOG_ROOT_2PI)

    @staticmethod
    def count(columns: int) -> int:
        return columns * (columns + 3) // 2

    def features(self, x: Array) -> Array:
        z = np.ones((len(x) + 1, x.shape[1]))
        np.matmul(self.whiten, x - self.centre[:, None], out=z[1:])
        return _products(z, z)

    def estimate(self, means: Array, given: Arrays) -> tuple[Array, Array]:
        runs, width = len(means), len(self.root)
        moments = np.empty((runs, width + 1, width + 1))
        moments[:, self.upper[0], self.upper[1]] = moments[:, self.upper[1], self.upper[0]] = means
        mean = moments[:, 0, 1:]
        cov = moments[:, 1:, 1:] - mean[:, None] * mean[:, :, None]
        if "mean" in given:
            offset = mean - self.whiten @ (given["mean"] - self.centre)
            mean, cov = mean - offset, cov + offset[:, None] * offset[:, :, None]
        if "cov" in given:
            return mean, np.broadcast_to(self.whiten @ given["cov"] @ self.whiten.T, cov.shape)
        floor = FLOOR * (1 + np.einsum("rii->r", moments))[:, None, None] / (1 + width)
        return mean, np.where(np.isfinite(cov), cov + floor * np.eye(width), np.eye(width))

    def natural(self, component: tuple[Array, Array]) -> Array:
        mean, cov = component
        # An extrapolated step can leave a matrix that is no covariance, which NaN then rules out.
        log_det = 2 * np.log(np.einsum("rii->ri", root := _cholesky(cov))).sum(axis=1)
        whiten = np.linalg.inv(np.where(np.isnan(root), np.eye(len(self.root)), root))
        affine = np.concatenate([-whiten @ mean[:, :, None], whiten], axis=2)
        form = affine.transpose(0, 2, 1) @ affine
        form[:, 0, 0] += log_det
        return form[:, self.upper[0], self.upper[1]] * np.where(self.upper[0] == self.upper[1], -0.5, -1.0)

    def values(self, component: tuple[Array, Array]) -> dict[str, Array]:
        return {"mean": self.centre + component[0] @ self.root.T, "cov": self.root @ component[1] @ self.root.T}

    def spiked(self, components: Sequence[Any], counts: Array) -> Array:
        means, covs = (np.stack(part, axis=1) for part in zip(*components, strict=True))
        width, k = len(self.root), len(components)
        floor = FLOOR * (1 + (means**2).sum(axis=2))
        flat = np.isnan(_cholesky(covs - 4 * floor[..., None, None] * np.eye(width))[..., 0, 0])
        spiked = np.asarray(((flat | ((counts < width + 0.5) & (k > 1))) & self.shrinks).any(axis=1))
        few = FEW + 2.5 * (width - 1)
        for run, j in np.argwhere((counts < 2 * few) & self.shrinks & ~spiked[:, None] & (k > 1)):
            others = np.arange(k) != j
            offsets = means[run, others] - means[run, j]
            distances = np.einsum("ci,ci->c", offsets, np.linalg.solve(covs[run, others], offsets[..., None])[..., 0])
            expected = counts[run, others] * scipy.special.chdtrc(width, distances)
            host = covs[run, others][expected.argmax()]
            thinness = np.sqrt(np.abs(np.linalg.eigvals(np.linalg.solve(host, covs[run, j]))).min())
            limit = SLIM if counts[run, j] < width + TINY - 1 else NARROW if counts[run, j] < few else NARROW / 2
            spiked[run] |= expected.sum() > ISOLATED and thinness < limit
        return spiked


class MultivariateNormal(Joint):
    """The normal distribution of several columns, with a `mean` vector and a covariance matrix `cov`."""

    name = "multivariate_normal"
    density = "exp(-(y - mean)' cov^-1 (y - mean) / 2) / sqrt(det(2 pi cov))"
    parameters = {"mean": domains.real, "cov": domains.real}
    dimensions = {"mean": 1, "cov": 2}
    block, statistics = NormalBlock, NormalStatistics

    def __init__(self, mean: Any = None, cov: Any = None, **unknown: Any) -> None:
        super().__init__(mean=mean, cov=cov, **unknown)
        if (cov := self.given.get("cov")) is None:
            return
        if cov.shape != (self.width,) * 2:
            raise DataError(f"cov has shape {cov.shape}, but must have {self.width} rows and columns.")
        sd = np.sqrt(np.abs(cov.diagonal()))
        if (np.abs(cov - cov.T) > 1e-9 * np.outer(sd, sd)).any():
            raise DataError("cov is not symmetric, but a covariance matrix must equal its transpose.")
        try:
            np.linalg.cholesky(cov)
        except np.linalg.LinAlgError:
            raise DataError("cov is not positive definite: every combination of columns must vary.") from None

    def log_density(self, x: Array, at: At) -> Array:
        root = np.linalg.cholesky(at.cov)
        z = scipy.linalg.solve_triangular(root, x - at.mean[:, None], lower=True, check_finite=False)
        return -0.5 * np.einsum("ij,ij->j", z, z) - np.log(root.diagonal()).sum() - len(x) * LOG_ROOT_2PI

    def draw(self, rng: np.random.Generator, n: int, at: At) -> Array:
        return at.mean + rng.standard_normal((n, len(at.mean))) @ np.linalg.cholesky(at.cov).T

    def mean(self) -> Array:
        return self.at.mean.copy()

    def cov(self) -> Array:
        return self.at.cov.copy()

    def cdf(self, x: Any) -> Real:
        """The probability that every column is at most x, by SciPy's numerical integration."""
        at, rows = self.at, as_rows(x, self.width)
        self.require_width(rows.shape[-1])
        sd = np.sqrt(at.cov.diagonal())
        return scipy.stats.multivariate_normal(cov=at.cov / np.outer(sd, sd), seed=0).cdf((rows - at.mean) / sd)

    def to_scipy(self) -> Any:
        return scipy.stats.multivariate_normal(self.at.mean, self.at.cov)


def _products(left: Array, right: Array) -> Array:
    """`left[i] * right[j]` for each i <= j, in the order of `np.triu_indices`."""
    size, first = len(left), 0
    out = np.empty((size * (size + 1) // 2, left.shape[1]))
    for i in range(size):
        np.multiply(left[i], right[i:], out=out[first : (first := first + size - i)])
    return out


def _inverse_triangle(lower: Array) -> Array:
    return scipy.linalg.lapack.dtrtri(lower, lower=True)[0]


def _cholesky(matrices: Array) -> Array:
    """The Cholesky factor of each matrix, or NaN where there is none."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return np.array([_cholesky(m) for m in matrices]) if matrices.ndim > 2 else np.full(matrices.shape, np.nan)


def _require_in_range(variances: Array, offsets: Array, labels: Sequence[str]) -> None:
    """The covariance of the estimates holds the square of each variance."""
    for label, variance, row in zip(labels, variances, offsets, strict=True):
        if not 1e-150 < variance < 1e150 and row.any():
            raise DataError(f"The spread of {label} must be between 1e-75 and 1e75. Change its units.")


def _require_full_rank(cov: Array, size: Array, spare_rows: int, labels: Sequence[str]) -> None:
    """Say why rows lie on a plane, where the likelihood grows without limit."""
    verdict = "so the covariance matrix is singular and the likelihood has no maximum"
    if spare_rows < len(cov):
        raise NoMaximum(
            f"There are too few rows for {len(cov)} columns, {verdict}. It takes {len(cov) - spare_rows} more; "
            "otherwise use fewer columns, or fix cov."
        )
    sd = np.sqrt(cov.diagonal())
    if (constant := sd <= 4e-16 * size).any():
        raise NoMaximum(f"The values in {labels[int(constant.argmax())]} are constant, {verdict}. Drop it, or fix cov.")
    variances, axes = np.linalg.eigh(cov / np.outer(sd, sd))
    # Far from zero, the rounding of the values themselves gives a plane some thickness.
    if variances[0] < 10 * FLOOR + (np.abs(axes[:, 0]) @ (4e-16 * size / sd)) ** 2:
        named = ", ".join(label for label, part in zip(labels, axes[:, 0], strict=True) if abs(part) > 1e-5)
        raise NoMaximum(
            f"These are collinear (one is a linear function of the others): {named}. The rows lie on a plane, "
            f"{verdict}. Drop one of those columns; for proportions, use th.Dirichlet()."
        )
