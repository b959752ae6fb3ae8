"""The result of an estimation. It is small and immutable; its methods hand over to functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.estimate.outcomes import DRIFTED, Outcomes
from thetahat.families.domains import Domain
from thetahat.models.design import Design


class Step(NamedTuple):
    """A point on a solver's path."""

    params: dict[str, float]
    loglik: float


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Estimates with their uncertainty.

    `params` maps each estimated parameter to its value, and `cov` is their covariance in that order.
    `status` is "converged", or "boundary" where the maximum is a limit at an edge. `free` is the
    number of parameters that AIC counts.
    """

    family: str
    params: Mapping[str, Any]
    cov: Array
    loglik: float
    nobs: float
    free: int
    status: str
    notes: tuple[str, ...]
    domains: Sequence[Domain]  # one for each row of `cov`
    model: Any = None
    designs: Mapping[str, Design] = field(default_factory=dict)
    method: str = "mle"
    covariance: str = "information"  # where `cov` comes from: "information", "sandwich", or the method's own
    outcomes: Outcomes | None = None  # the search, and through it the data
    member: int = 0  # this fit's place in the search's batch
    extras: Mapping[str, Any] = field(default_factory=dict)  # what only some kinds of fit have

    @cached_property
    def se(self) -> dict[str, Any]:
        """Standard errors by name; NaN at an edge, or where the usual ones do not hold."""
        variances = self.cov.diagonal().tolist()
        return self.by_name([variance**0.5 if variance >= 0 else np.nan for variance in variances])

    @property
    def vector(self) -> Array:
        """The estimates in the order of `cov`, with array parameters flattened."""
        return np.concatenate([np.empty(0), *(np.ravel(value) for value in self.params.values())])

    def by_name(self, values: Any) -> dict[str, Any]:
        """A value for each row of `cov`, arranged like `params`."""
        if len(values) == len(self.params) and all(type(value) is float for value in self.params.values()):
            return dict(zip(self.params, map(float, values), strict=True))
        pieces = np.split(np.asarray(values), np.cumsum([np.size(value) for value in self.params.values()])[:-1])
        return {
            name: piece.reshape(np.shape(v))[()] for (name, v), piece in zip(self.params.items(), pieces, strict=True)
        }

    @property
    def aic(self) -> float:
        """Akaike's information criterion; lower is better."""
        return 2 * self.free - 2 * self.loglik

    @property
    def aicc(self) -> float:
        """AIC with its small-sample correction; inf where there are too few rows for it."""
        spare = self.nobs - self.free - 1
        return self.aic + 2 * self.free * (self.free + 1) / spare if spare > 0 else np.inf

    @property
    def bic(self) -> float:
        """Schwarz's Bayesian information criterion; lower is better."""
        return self.free * float(np.log(self.nobs)) - 2 * self.loglik

    def search(self, purpose: str) -> Outcomes:
        """The search behind this fit, for a `purpose` that needs the data."""
        if self.outcomes is None:
            raise DataError(f"{purpose} needs the data and its likelihood, which this fit does not hold.")
        self.outcomes.problem.verify()
        return self.outcomes

    @cached_property
    def dist(self) -> Any:
        """The model with its holes filled; at a boundary, the limiting distribution."""
        if self.outcomes is None:
            return self.extras.get("dist")
        inner = self.outcomes.innermost(self.member)
        with np.errstate(all="ignore"):
            dist = inner.problem.distribution(inner.theta[self.member], self.member)
            if dist is not None and inner.kind[self.member] == DRIFTED:
                named = zip(inner.problem.names, inner.estimates[0][self.member], inner.problem.domains, strict=True)
                dist = dist.replaced(
                    dist.given | {n: float(v) for n, v, d in named if n in dist.given and d.contains(v)}
                )
        return dist

    @cached_property
    def history(self) -> list[Step]:
        """The solver's path, ending at the estimate."""
        steps = []
        if self.outcomes is not None and self.outcomes.problem.count == 1 and (path := self.outcomes.path()):
            problem, theta = self.outcomes.problem, np.array([point for point, _ in path])
            with np.errstate(all="ignore"):
                which = np.zeros(len(path), int)
                logliks = problem.loglik(theta, which, np.array([value for _, value in path]))
                values = problem.report(theta, which)[0]
            steps = [Step(self.by_name(row), float(loglik)) for row, loglik in zip(values, logliks, strict=True)]
        return [*steps[: -1 if self.status == "converged" else None], Step(dict(self.params), self.loglik)]

    def score(self) -> Array:
        """The gradient of the whole sample's log-likelihood at the estimate, in the order of `params`."""
        from thetahat.inference.information import score

        return score(self)

    def information(self, kind: str = "observed") -> Array:
        """The whole sample's Fisher information, "observed" or "expected", in the order of `params`."""
        from thetahat.inference.information import information

        return information(self, kind)

    def confint(self, level: float = 0.95, method: str = "auto", side: str = "both") -> dict[str, Any]:
        """Confidence intervals by name, as (low, high)."""
        from thetahat.inference.intervals import confint

        return confint(self, level, method, side)

    def predict(self, data: Any) -> Any:
        """The distribution for each row of a new table."""
        from thetahat.inference.predict import predict

        return predict(self, data)

    def __str__(self) -> str:
        from thetahat.display.summary import summary

        return summary(self)

    __repr__ = __str__
