"""Families whose value is a row of numbers, and the names of every family that is not of single numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.data.arrays import Place, by_position, show
from thetahat.data.matrix import as_rows, require_cells
from thetahat.errors import DataError
from thetahat.families import domains
from thetahat.families.domains import Domain
from thetahat.families.hints import At
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.joint import SUM_TOLERANCE, Joint, one_draw_cov, require_shares
from thetahat.kernels.ops import LOG_ROOT_2PI


class MultivariateNormal(Joint):
    """The normal distribution of several columns, with a `mean` vector and a covariance matrix `cov`."""

    name = "multivariate_normal"
    density = "exp(-(y - mean)' cov^-1 (y - mean) / 2) / sqrt(det(2 pi cov))"
    parameters = {"mean": domains.real, "cov": domains.real}
    dimensions = {"mean": 1, "cov": 2}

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


class Dirichlet(Joint):
    """Proportions that add up to one, with a concentration `alpha` for each."""

    name = "dirichlet"
    density = "Gamma(sum alpha) prod y^(alpha - 1) / Gamma(alpha)"
    parameters, dimensions = {"alpha": domains.positive}, {"alpha": 1}
    closed_form = False

    def __init__(self, alpha: Any = None, **unknown: Any) -> None:
        super().__init__(alpha=alpha, **unknown)

    def check(self, x: Array, place: Place = by_position) -> Array:
        _require_parts(super().check(x, place), self.name)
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
        constant = scipy.special.gammaln(at.alpha.sum()) - scipy.special.gammaln(at.alpha).sum()
        inside = (x >= 0).all(axis=0) & (np.abs(x.sum(axis=0) - 1) <= SUM_TOLERANCE)
        return np.where(inside, constant + scipy.special.xlogy(at.alpha[:, None] - 1, x).sum(axis=0), -np.inf)

    def draw(self, rng: np.random.Generator, n: int, at: At) -> Array:
        return np.maximum(rng.dirichlet(at.alpha, n), np.finfo(float).tiny)

    def mean(self) -> Array:
        return self.at.alpha / self.at.alpha.sum()

    def cov(self) -> Array:
        return one_draw_cov(self.mean()) / (self.at.alpha.sum() + 1)

    def to_scipy(self) -> Any:
        return scipy.stats.dirichlet(self.at.alpha)


class Multinomial(Joint):
    """Counts of several outcomes with probabilities `p`. Rows may differ in total, unless `trials` sets it."""

    name, discrete = "multinomial", True
    density = "(sum y)! prod p^y / y!"
    parameters = {"p": domains.probability, "trials": Domain(0, np.inf, has_low=True, whole=True, role="data")}
    dimensions = {"p": 1}

    def __init__(self, p: Any = None, trials: Any = None, **unknown: Any) -> None:
        super().__init__(p=p, trials=trials, **unknown)
        if p is not None:
            require_shares(self.given["p"], "The probabilities in p", True)
            self.given["p"] /= self.given["p"].sum()

    def check(self, x: Array, place: Place = by_position) -> Array:
        _require_parts(super().check(x, place), self.name)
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

    def cov(self) -> Array:
        return one_draw_cov(self.at.p) * self._trials()

    def to_scipy(self) -> Any:
        return scipy.stats.multinomial(self._trials(), self.at.p)


def log_arrangements(counts: Array) -> Array:
    """The log of each row's multinomial coefficient."""
    return scipy.special.gammaln(counts.sum(axis=0) + 1) - scipy.special.gammaln(counts + 1).sum(axis=0)


def _require_parts(x: Array, family: str) -> None:
    if len(x) < 2:
        raise DataError(f"{family} needs a column for each of at least two parts, but the data has one column.")


JOINT: dict[str, type[Joint]] = {
    family.name: family for family in (Categorical, MultivariateNormal, Dirichlet, Multinomial)
}


def as_joint(model: Any) -> Joint | None:
    """The model for a name, a class or a model, if it is of rows or labels."""
    model = JOINT.get(model) if isinstance(model, str) else model
    model = model() if isinstance(model, type) and issubclass(model, Joint) else model
    return model if isinstance(model, Joint) else None
