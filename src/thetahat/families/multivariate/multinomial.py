"""The multinomial distribution."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.data.arrays import Place, by_position, show
from thetahat.data.matrix import require_cells
from thetahat.errors import DataError, NotIdentified
from thetahat.families import domains
from thetahat.families.domains import Domain
from thetahat.families.hints import At
from thetahat.families.multivariate.fitting import Arrays, Block, Statistics
from thetahat.families.multivariate.joint import Joint, one_draw_cov, require_parts, require_shares


def log_arrangements(counts: Array) -> Array:
    """The log of each row's multinomial coefficient."""
    return scipy.special.gammaln(counts.sum(axis=0) + 1) - scipy.special.gammaln(counts + 1).sum(axis=0)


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


class MultinomialStatistics(Statistics):
    """The counts themselves."""

    def __init__(self, givens: Sequence[Arrays], x: Array, weights: Array, labels: Sequence[str]) -> None:
        if not x.any() and any("p" not in given for given in givens):
            raise NotIdentified("Every count is zero, so the data says nothing about p. Add rows with counts.")
        self.base = float(weights @ log_arrangements(x))

    def points(self, x: Array) -> Array:
        return np.sqrt((x + 0.5) / (x + 0.5).sum(axis=0))

    def features(self, x: Array) -> Array:
        return np.vstack([np.ones(x.shape[1]), x])

    def estimate(self, means: Array, given: Arrays) -> Array:
        counts = means[:, 1:]
        return np.broadcast_to(given["p"], counts.shape) if "p" in given else counts / counts.sum(axis=1, keepdims=True)

    def natural(self, component: Array) -> Array:
        return np.column_stack([np.zeros(len(component)), np.maximum(np.log(component), -1e100)])

    def values(self, component: Array) -> dict[str, Array]:
        return {"p": component}


class Multinomial(Joint):
    """Counts of several outcomes with probabilities `p`. Rows may differ in total, unless `trials` sets it."""

    name, discrete = "multinomial", True
    density = "(sum y)! prod p^y / y!"
    parameters = {"p": domains.probability, "trials": Domain(0, np.inf, has_low=True, whole=True, role="data")}
    dimensions = {"p": 1}
    block, statistics = SharesBlock, MultinomialStatistics

    def __init__(self, p: Any = None, trials: Any = None, **unknown: Any) -> None:
        super().__init__(p=p, trials=trials, **unknown)
        if p is not None:
            require_shares(self.given["p"], "The probabilities in p", True)
            self.given["p"] /= self.given["p"].sum()

    def check(self, x: Array, place: Place = by_position) -> Array:
        require_parts(super().check(x, place), self.name)
        require_cells(domains.counts.contains(x), x, f"multinomial needs {domains.counts.rule}", place)
        if "trials" in self.given and (wrong := x.sum(axis=0) != self.given["trials"]).any():
            row, trials = int(wrong.argmax()), show(self.given["trials"])
            raise DataError(f"The counts in {place(row)} add up to {show(x[:, row].sum())}, but trials is {trials}.")
        return x

    def log_density(self, x: Array, at: At) -> Array:
        totals = x.sum(axis=0)
        inside = domains.counts.contains(x).all(axis=0) & (totals == getattr(at, "trials", totals))
        return np.where(inside, log_arrangements(x) + scipy.special.xlogy(x, at.p[:, None]).sum(axis=0), -np.inf)

    def _trials(self) -> int:
        if "trials" not in self.given:
            raise DataError("This needs the total of a row, which this multinomial leaves open. Call dist(trials=20).")
        return int(self.given["trials"])

    def draw(self, rng: np.random.Generator, n: int, at: At) -> Array:
        return rng.multinomial(self._trials(), at.p, n)

    def mean(self) -> Array:
        return self.at.p * self._trials()

    def centre(self) -> Array:
        return self.at.p

    def cov(self) -> Array:
        return one_draw_cov(self.at.p) * self._trials()

    def to_scipy(self) -> Any:
        return scipy.stats.multinomial(self._trials(), self.at.p)
