"""The Dirichlet distribution."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.data.arrays import Place, by_position
from thetahat.data.matrix import require_cells
from thetahat.errors import DataError, NoMaximum
from thetahat.families import domains
from thetahat.families.hints import At
from thetahat.families.multivariate.fitting import FLOOR, Arrays, Block, Statistics
from thetahat.families.multivariate.joint import SUM_TOLERANCE, Joint, one_draw_cov, require_parts
from thetahat.families.spikes import FEW, NARROW
from thetahat.kernels.ops import trigamma


def log_constant(alpha: Array) -> Array:
    """The log of what makes the density integrate to one, for each alpha along the last axis."""
    return scipy.special.gammaln(alpha.sum(axis=-1)) - scipy.special.gammaln(alpha).sum(axis=-1)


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
        return view, np.r_[log_constant(alpha), alpha - 1] @ view

    def scores(self, theta: Array, view: Array) -> Array:
        alpha = self.values(theta)["alpha"][:, None]
        return (alpha * (view[1:] + view[0] * (scipy.special.psi(alpha.sum()) - scipy.special.psi(alpha))))[: self.size]

    def totals(self, theta: Array, moments: Array) -> tuple[Array, Array]:
        alpha, gradient = self.values(theta)["alpha"], self.scores(theta, moments[:, None])[:, 0]
        bend = moments[0] * np.outer(alpha, alpha) * (trigamma(alpha.sum()) - np.diag(trigamma(alpha)))
        return gradient, bend[: self.size, : self.size] + np.diag(gradient)


class DirichletStatistics(Statistics):
    """The logs of the proportions."""

    def __init__(self, givens: Sequence[Arrays], x: Array, weights: Array, labels: Sequence[str]) -> None:
        self.shrinks = np.array([not given for given in givens])
        if self.shrinks.any() and np.ptp(x, axis=1).max() < 1e-14:
            raise NoMaximum(
                "The data is constant: every row is the same, and the distribution shrinks onto it, so dirichlet has "
                "no maximum likelihood estimate. Add rows that vary."
            )

    def points(self, x: Array) -> Array:
        return np.sqrt(x)

    def features(self, x: Array) -> Array:
        return np.vstack([np.ones(x.shape[1]), np.log(x)])

    def estimate(self, means: Array, given: Arrays) -> Array:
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
        return np.column_stack([log_constant(component), component - 1])

    def values(self, component: Array) -> dict[str, Array]:
        return {"alpha": component}

    def spiked(self, components: Sequence[Any], counts: Array) -> Array:
        totals = np.sum(components, axis=2).T
        narrow = (counts < FEW) & (totals.min(axis=1, keepdims=True) < NARROW**2 * totals)
        return ((narrow | (counts < 1.2) | (totals > 1e9)) & self.shrinks).any(axis=1) & (len(components) > 1)


class Dirichlet(Joint):
    """Proportions that add up to one, with a concentration `alpha` for each."""

    name = "dirichlet"
    density = "Gamma(sum alpha) prod y^(alpha - 1) / Gamma(alpha)"
    parameters, dimensions = {"alpha": domains.positive}, {"alpha": 1}
    closed_form = False
    block, statistics = DirichletBlock, DirichletStatistics

    def __init__(self, alpha: Any = None, **unknown: Any) -> None:
        super().__init__(alpha=alpha, **unknown)

    def check(self, x: Array, place: Place = by_position) -> Array:
        require_parts(super().check(x, place), self.name)
        require_cells(x > 0, x, "dirichlet needs proportions above 0. Merge parts that can be absent", place)
        totals = x.sum(axis=0)
        if (wrong := np.abs(totals - 1) > SUM_TOLERANCE).any():
            row = int(wrong.argmax())
            raise DataError(
                f"The values in {place(row)} add up to {totals[row]:.10g}, but dirichlet needs a sum of 1. Divide each "
                "row by its sum."
            )
        return x / totals

    def log_density(self, x: Array, at: At) -> Array:
        inside = (x >= 0).all(axis=0) & (np.abs(x.sum(axis=0) - 1) <= SUM_TOLERANCE)
        powers = scipy.special.xlogy(at.alpha[:, None] - 1, x).sum(axis=0)
        return np.where(inside, log_constant(at.alpha) + powers, -np.inf)

    def draw(self, rng: np.random.Generator, n: int, at: At) -> Array:
        return np.maximum(rng.dirichlet(at.alpha, n), np.finfo(float).tiny)

    def mean(self) -> Array:
        return self.at.alpha / self.at.alpha.sum()

    def cov(self) -> Array:
        return one_draw_cov(self.mean()) / (self.at.alpha.sum() + 1)

    def to_scipy(self) -> Any:
        return scipy.stats.dirichlet(self.at.alpha)
