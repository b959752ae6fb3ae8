"""Multivariate families as exponential families, so that a step of EM is two matrix products.

A row's log density is its `features` times a component's `natural` parameters. The first feature is
one. `means` are averages of the features, (runs, features), from which a component is estimated.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import DataError, NoMaximum, NotIdentified
from thetahat.families.multivariate.joint import Joint
from thetahat.families.multivariate.vectors import Dirichlet, Multinomial, MultivariateNormal, log_arrangements
from thetahat.kernels.ops import LOG_ROOT_2PI, trigamma
from thetahat.models.composites.spikes import FEW, ISOLATED, NARROW, SLIM, TINY
from thetahat.objective.blocks import products

Given = Mapping[str, Array]
FLOOR = 1e-13  # of a variance, against the whole sample's: rounding hides anything smaller


class Statistics:
    """The statistics of one sample. Making them raises if no estimate can exist."""

    shrinks: Array = np.zeros(1, bool)  # which components can make the likelihood infinite by closing in on some rows
    base = 0.0  # the part of the log-likelihood that the features leave out

    def __init__(self, components: Sequence[Joint], x: Array, weights: Array, labels: Sequence[str]) -> None:
        raise NotImplementedError

    def points(self, x: Array) -> Array:
        """The rows in a space in which to look for clusters."""
        return x

    def features(self, x: Array) -> Array:
        """The features of some rows, (features, rows)."""
        raise NotImplementedError

    def estimate(self, means: Array, given: Given) -> Any:
        """The M step: a component for each run, in a form that the methods below take."""
        raise NotImplementedError

    def natural(self, component: Any) -> Array:
        """The natural parameters, (runs, features)."""
        raise NotImplementedError

    def values(self, component: Any) -> dict[str, Array]:
        """The named parameters, each with runs along its first axis."""
        raise NotImplementedError

    def spiked(self, components: Sequence[Any], counts: Array) -> Array:
        """For each run, whether a component has shrunk onto its rows. `counts` is (runs, components)."""
        return np.zeros(len(counts), bool)


class NormalStatistics(Statistics):
    """Products of the columns, once the whole sample is whitened."""

    def __init__(self, components: Sequence[Joint], x: Array, weights: Array, labels: Sequence[str]) -> None:
        self.shrinks = np.array(["cov" not in component.given for component in components])
        share, given = weights / weights.sum(), components[0].given if len(components) == 1 else {}
        self.centre = given["mean"] if "mean" in given else x[:, 0] + (x - x[:, :1]) @ share
        if self.shrinks.any():
            scaled = (x - self.centre[:, None]) * np.sqrt(share)
            cov = scaled @ scaled.T
            _require_in_range(cov.diagonal(), scaled, labels)
            _require_full_rank(cov, np.abs(self.centre), len(weights) - ("mean" not in given), labels)
        else:
            cov = components[0].given["cov"]
        self.root = np.linalg.cholesky(cov)
        self.whiten = scipy.linalg.solve_triangular(self.root, np.eye(len(x)), lower=True)
        self.upper = np.triu_indices(len(x) + 1)
        self.base = -weights.sum() * (np.log(self.root.diagonal()).sum() + len(x) * LOG_ROOT_2PI)

    def features(self, x: Array) -> Array:
        z = np.ones((len(x) + 1, x.shape[1]))
        np.matmul(self.whiten, x - self.centre[:, None], out=z[1:])
        return products(z, z)

    def estimate(self, means: Array, given: Given) -> tuple[Array, Array]:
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


class DirichletStatistics(Statistics):
    """The logs of the proportions."""

    def __init__(self, components: Sequence[Joint], x: Array, weights: Array, labels: Sequence[str]) -> None:
        self.shrinks = np.array([not component.given for component in components])
        if self.shrinks.any() and np.ptp(x, axis=1).max() < 1e-14:
            raise NoMaximum(
                "The data is constant: every row is the same, and the distribution shrinks onto it, so dirichlet has "
                "no maximum likelihood estimate. Add rows that vary."
            )

    def points(self, x: Array) -> Array:
        return np.sqrt(x)

    def features(self, x: Array) -> Array:
        return np.vstack([np.ones(x.shape[1]), np.log(x)])

    def estimate(self, means: Array, given: Given) -> Array:
        logs, psi = means[:, 1:], scipy.special.psi
        if given:
            return np.broadcast_to(given["alpha"], logs.shape)
        total = (logs.shape[1] - 1) / 2 / np.maximum(-np.log(np.exp(logs).sum(axis=1, keepdims=True)), FLOOR)
        target = psi(total) + logs
        alpha = np.where(target > -2.22, np.exp(target) + 0.5, -1 / (target + np.euler_gamma))  # near psi's inverse
        for _ in range(30):
            # Newton's step, for a Hessian that is a diagonal plus a constant.
            total = alpha.sum(axis=1, keepdims=True)
            slope, spread = psi(total) - psi(alpha) + logs, 1 / trigamma(alpha)
            shared = (slope * spread).sum(axis=1, keepdims=True) / (
                1 / trigamma(total) - spread.sum(axis=1, keepdims=True)
            )
            step = np.where(total < 1e9, (slope + shared) * spread, 0.0)
            alpha = np.maximum(alpha + step, alpha / 5)
            if not (np.abs(step) > 1e-5 * alpha).any():
                break
        return alpha

    def natural(self, component: Array) -> Array:
        constant = scipy.special.gammaln(component.sum(axis=1)) - scipy.special.gammaln(component).sum(axis=1)
        return np.column_stack([constant, component - 1])

    def values(self, component: Array) -> dict[str, Array]:
        return {"alpha": component}

    def spiked(self, components: Sequence[Any], counts: Array) -> Array:
        totals = np.sum(components, axis=2).T
        narrow = (counts < FEW) & (totals.min(axis=1, keepdims=True) < NARROW**2 * totals)
        return ((narrow | (counts < 1.2) | (totals > 1e9)) & self.shrinks).any(axis=1) & (len(components) > 1)


class MultinomialStatistics(Statistics):
    """The counts themselves."""

    def __init__(self, components: Sequence[Joint], x: Array, weights: Array, labels: Sequence[str]) -> None:
        if not x.any() and any("p" not in component.given for component in components):
            raise NotIdentified("Every count is zero, so the data says nothing about p. Add rows with counts.")
        self.base = float(weights @ log_arrangements(x))

    def points(self, x: Array) -> Array:
        return np.sqrt((x + 0.5) / (x + 0.5).sum(axis=0))

    def features(self, x: Array) -> Array:
        return np.vstack([np.ones(x.shape[1]), x])

    def estimate(self, means: Array, given: Given) -> Array:
        counts = means[:, 1:]
        return np.broadcast_to(given["p"], counts.shape) if "p" in given else counts / counts.sum(axis=1, keepdims=True)

    def natural(self, component: Array) -> Array:
        return np.column_stack([np.zeros(len(component)), np.maximum(np.log(component), -1e100)])

    def values(self, component: Array) -> dict[str, Array]:
        return {"p": component}


STATISTICS: dict[type, type[Statistics]] = {
    MultivariateNormal: NormalStatistics,
    Dirichlet: DirichletStatistics,
    Multinomial: MultinomialStatistics,
}
