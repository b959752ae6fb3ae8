"""Families whose value is a row of numbers or a label, and whose parameters are arrays."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, Self

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.data.arrays import Place, as_floats, by_position, require_whole_number, show
from thetahat.data.labels import encode, label_text
from thetahat.data.matrix import as_rows, require_cells
from thetahat.errors import DataError, require_choice
from thetahat.families import domains
from thetahat.families.declaration import At
from thetahat.families.domains import Domain
from thetahat.kernels.ops import LOG_ROOT_2PI

SUM_TOLERANCE = 1e-6  # by which proportions may miss a total of one


def require_shares(shares: Iterable[float], what: str, complete: bool) -> None:
    """Probabilities add up to one; if some are still holes, the rest must leave room for them."""
    total = float(np.sum(list(shares)))
    if abs(total - 1) > SUM_TOLERANCE if complete else total >= 1:
        rule = "they must add up to 1" if complete else "they must leave something for the rest"
        raise DataError(f"{what} add up to {total:.10g}, but {rule}.")


class Joint:
    """A family of rows or labels. Each parameter is omitted (estimate it) or fixed; none takes a formula.

    Internally rows lie along the last axis, as (columns, rows).
    """

    name: str
    density = ""
    parameters: Mapping[str, Domain]
    dimensions: Mapping[str, int] = {}  # of each array parameter
    discrete = False
    links: Mapping[str, str] = {}

    def __init__(self, **given: Any) -> None:
        self.given: dict[str, Any] = {}
        for name, value in given.items():
            require_choice(f"parameter of {self.name}", name, self.parameters)
            if value is not None:
                self.given[name] = self._checked(name, value)

    def _checked(self, name: str, value: Any) -> Real:
        if isinstance(value, str):
            raise DataError(
                f"{name} is {value!r}, but {self.name} takes no formula or column. Give numbers, or omit it."
            )
        numbers, dimensions = np.array(as_floats(value, name, "position {}".format)), self.dimensions.get(name, 0)
        if numbers.ndim != dimensions or not numbers.size:
            kind = ("one number", "a list with a number for each column", "a square matrix")[dimensions]
            raise DataError(f"{name} has shape {numbers.shape}, but for {self.name} it must be {kind}.")
        if not (inside := self.parameters[name].contains(numbers)).all():
            found, rule = show(numbers[~inside][0]), self.parameters[name].rule
            raise DataError(f"{name} holds {found}, but for {self.name} each value must be {rule}.")
        return numbers if dimensions else float(numbers)

    def __call__(self, **values: Any) -> Self:
        """A copy with these parameters set; None makes one a hole again."""
        return type(self)(**self.given | values)

    def replaced(self, given: Mapping[str, Any]) -> Self:
        """A copy with exactly these values, unchecked."""
        model = copy.copy(self)
        model.given = dict(given)
        return model

    def __repr__(self) -> str:
        arguments = (f"{name}={np.asarray(value).tolist()}" for name, value in self.given.items())
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def width(self) -> int | None:
        """The number of columns, if a fixed parameter sets it."""
        return next((len(value) for value in self.given.values() if np.ndim(value)), None)

    @property
    def at(self) -> At:
        """The parameters' values. The model must have no holes."""
        holes = [name for name, domain in self.parameters.items() if name not in self.given and domain.role != "data"]
        if holes or not self.given:
            missing = ", ".join(holes) or "its probabilities"
            raise DataError(f"{self!r} has no value for {missing}. Give each, or fit the model and use fit.dist.")
        return At(**self.given)

    def require_width(self, columns: int) -> None:
        """Refuse rows of the wrong length."""
        if self.width not in (None, columns):
            raise DataError(f"The rows have {columns} columns, but this {self.name} describes {self.width}.")

    def check(self, x: Array, place: Place = by_position) -> Array:
        """The rows to fit, which must lie in the support."""
        self.require_width(len(x))
        require_cells(np.isfinite(x), x, f"{self.name} needs finite numbers", place)
        return x

    def log_density(self, x: Array, at: At) -> Array:
        """The log density of each row; -inf outside the support."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, n: int, at: At) -> Array:
        """Random values, as (n, columns)."""
        raise NotImplementedError

    def logpdf(self, x: Any) -> Real:
        """The log density of one row, or of each row of a matrix or data frame; for counts, the log probability."""
        at, rows = self.at, as_rows(x, self.width)
        self.require_width(rows.shape[-1])
        with np.errstate(all="ignore"):
            logs = self.log_density(rows.reshape(-1, rows.shape[-1]).T, at).reshape(rows.shape[:-1])
        return np.where(np.isnan(rows).any(axis=-1), np.nan, np.where(np.isnan(logs), -np.inf, logs))[()]

    def pdf(self, x: Any) -> Real:
        """The density; for counts and labels, the probability."""
        with np.errstate(all="ignore"):
            return np.exp(self.logpdf(x))

    def loglik(self, y: Any) -> float:
        """The log-likelihood of a sample."""
        return float(np.sum(self.logpdf(y)))

    def sample(self, n: int | None = None, seed: Any = None) -> Array:
        """`n` random rows, or one."""
        values = self.draw(np.random.default_rng(seed), 1 if n is None else require_whole_number(n, "n", 0), self.at)
        return values[0] if n is None else values

    def mean(self) -> Real:
        """The mean of each column."""
        raise NotImplementedError

    def cov(self) -> Array:
        """The covariance matrix of the columns."""
        raise NotImplementedError

    def var(self) -> Real:
        """The variance of each column."""
        return self.cov().diagonal().copy()

    def _unordered(self, *arguments: Any) -> NoReturn:
        raise DataError(f"The values of {self.name} have no order, so no tails or quantiles. Use pdf or sample.")

    cdf: Any = _unordered
    sf = logcdf = logsf = hazard = quantile = _unordered

    def to_scipy(self) -> Any:
        """The same distribution as a frozen `scipy.stats` one."""
        raise DataError(f"SciPy has no equivalent of {self.name}. Use its own pdf and sample.")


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
        return _one_draw_cov(self.mean()) / (self.at.alpha.sum() + 1)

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
        return _one_draw_cov(self.at.p) * self._trials()

    def to_scipy(self) -> Any:
        return scipy.stats.multinomial(self._trials(), self.at.p)


class Categorical(Joint):
    """Labels of any kind, each with a probability `p_<label>`.

    `p` maps labels to fixed probabilities, as does `p_red=0.5`. `labels` lists every possible
    label; without it, they are those of the data.
    """

    name, discrete = "categorical", True
    density = "p_y"

    def __init__(self, p: Mapping[Any, float] | None = None, labels: Iterable[Any] | None = None, **given: Any) -> None:
        if not isinstance(p, Mapping | None):
            raise DataError(f"p is {p!r}, but must map each label to its probability, as in {{'a': 0.3, 'b': 0.7}}.")
        self.closed = labels is not None
        known = {label_text(label): label for label in (p or {} if labels is None else labels)}
        if not self.closed:
            known = {name[2:]: name[2:] for name in given if name.startswith("p_")} | known
        self.labels = list(known.values())
        self.parameters = {f"p_{text}": domains.probability for text in known}
        super().__init__(**{f"p_{label_text(label)}": value for label, value in (p or {}).items()} | given)
        if sum(self.given.values()) > 1 - SUM_TOLERANCE or (self.closed and len(self.given) == len(known)):
            require_shares(self.given.values(), "The probabilities", True)

    def __call__(self, **values: Any) -> Self:
        return type(self)(labels=self.labels if self.closed else None, **self.given | values)

    def __repr__(self) -> str:
        fixed = {label: self.given[n] for label, n in zip(self.labels, self.parameters, strict=True) if n in self.given}
        arguments = [f"p={fixed}"] * bool(fixed) + [f"labels={self.labels}"] * (len(fixed) < len(self.labels))
        return f"Categorical({', '.join(arguments)})"

    @property
    def p(self) -> Array:
        """The probabilities, in the order of `labels`."""
        at = self.at
        require_shares(self.given.values(), "The probabilities", True)
        return np.array([getattr(at, name) for name in self.parameters])

    def logpdf(self, x: Any) -> Real:
        """The log probability of a label, or of each of many."""
        known, (labels, codes) = dict(zip(self.parameters, self.p, strict=True)), encode(x)
        with np.errstate(all="ignore"):
            return np.log([*(known.get(f"p_{label_text(label)}", 0.0) for label in labels), np.nan])[codes][()]

    def draw(self, rng: np.random.Generator, n: int, at: At) -> Array:
        labels = np.array(self.labels) if len(set(map(type, self.labels))) == 1 else np.array(self.labels, object)
        return labels[rng.choice(len(labels), n, p=self.p / self.p.sum())]

    def _numbers(self) -> Array:
        try:
            return np.array([float(label) for label in self.labels])
        except (TypeError, ValueError):
            raise DataError("These labels are not numbers, so they have no mean or variance. Use pdf.") from None

    def mean(self) -> Real:
        """The mean, where the labels are numbers."""
        return self.p @ self._numbers()

    def var(self) -> Real:
        """The variance, where the labels are numbers."""
        return self.p @ (self._numbers() - self.mean()) ** 2

    def cov(self) -> Array:
        """The covariance of the labels' indicators."""
        return _one_draw_cov(self.p)


def log_arrangements(counts: Array) -> Array:
    """The log of each row's multinomial coefficient."""
    return scipy.special.gammaln(counts.sum(axis=0) + 1) - scipy.special.gammaln(counts + 1).sum(axis=0)


def _one_draw_cov(p: Array) -> Array:
    return np.diag(p) - np.outer(p, p)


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
