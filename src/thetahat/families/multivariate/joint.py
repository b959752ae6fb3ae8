"""The base of the families whose value is a row of numbers or a label."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NoReturn, Self

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.arrays import Place, as_floats, by_position, require_whole_number, show
from thetahat.data.matrix import as_rows, require_cells
from thetahat.errors import DataError, require_choice
from thetahat.families.distribution import Distribution
from thetahat.families.hints import At
from thetahat.families.multivariate.fitting import Block, Statistics

SUM_TOLERANCE = 1e-6  # by which proportions may miss a total of one


def require_shares(shares: Iterable[float], what: str, complete: bool) -> None:
    """Probabilities add up to one; if some are still holes, the rest must leave room for them."""
    total = float(np.sum(list(shares)))
    if abs(total - 1) > SUM_TOLERANCE if complete else total >= 1:
        rule = "they must add up to 1" if complete else "they must leave something for the rest"
        raise DataError(f"{what} add up to {total:.10g}, but {rule}.")


def require_parts(x: Array, family: str) -> None:
    """Refuse rows that are one part of a whole."""
    if len(x) < 2:
        raise DataError(f"{family} needs a column for each of at least two parts, but the data has one column.")


class Joint(Distribution):
    """A family of rows or labels. Each parameter is omitted (estimate it) or fixed; none takes a formula.

    Internally rows lie along the last axis, as (columns, rows).
    """

    discrete: bool = False
    closed_form = True  # whether one M step gives the estimate of a lone family
    block: type[Block]
    statistics: type[Statistics]

    def __init__(self, **given: Any) -> None:
        self.given = {}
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
        return type(self)(**self.given | values)

    def __repr__(self) -> str:
        arguments = (f"{n}={np.asarray(self.given[n]).tolist()}" for n in self.parameters if n in self.given)
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def key(self) -> Hashable:
        return self.name

    @property
    def width(self) -> int | None:
        """The number of columns, if a fixed parameter sets it."""
        return next((len(value) for value in self.given.values() if np.ndim(value)), None)

    @property
    def at(self) -> At:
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

    def sample(self, n: int | None = None, seed: Any = None) -> Array:
        """`n` random rows, or one."""
        values = self.draw(np.random.default_rng(seed), 1 if n is None else require_whole_number(n, "n", 0), self.at)
        return values[0] if n is None else values

    def mean(self) -> Real:
        """The mean of each column."""
        raise NotImplementedError

    def centre(self) -> Array:
        """The mean, or that of one trial. Like components of a mixture are ordered by it."""
        return np.asarray(self.mean())

    def cov(self) -> Array:
        """The covariance matrix of the columns."""
        raise NotImplementedError

    def var(self) -> Real:
        """The variance of each column."""
        return self.cov().diagonal().copy()

    def _unordered(self, *arguments: Any) -> NoReturn:
        raise DataError(f"The values of {self.name} have no order, so no tails or quantiles. Use pdf or sample.")

    logcdf: Any = _unordered
    logsf: Any = _unordered
    hazard: Any = _unordered
    quantile: Any = _unordered

    def to_scipy(self) -> Any:
        raise DataError(f"SciPy has no equivalent of {self.name}. Use its own pdf and sample.")


def one_draw_cov(p: Array) -> Array:
    """The covariance of the indicators of outcomes with these probabilities."""
    return np.diag(p) - np.outer(p, p)
