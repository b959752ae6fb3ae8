"""The result of an estimation. It is small and immutable; its methods hand over to functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from thetahat.aliases import Array, MaybeNone
from thetahat.errors import DataError
from thetahat.families.distribution import Distribution
from thetahat.families.domains import Domain
from thetahat.inference.origin import Options, Origin
from thetahat.models.formulas.design import Design
from thetahat.models.prepare import Prepared
from thetahat.numerics.covariance import Covariance
from thetahat.search.verdict.outcomes import DRIFTED, Outcomes

if TYPE_CHECKING:
    from thetahat.families.model import Model
    from thetahat.inference.bayes.posterior import Posterior
    from thetahat.inference.intervals.derived import Estimate
    from thetahat.inference.intervals.profile import Profile, Surface
    from thetahat.inference.resampling.bootstrap import Bootstrap
    from thetahat.inference.resampling.gof import GoodnessOfFit


def flattened(values: Iterable[Any]) -> Array:
    """Numbers and arrays, end to end."""
    return np.concatenate([np.empty(0), *map(np.ravel, values)])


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
    stored_cov: Array | Covariance
    loglik: float
    nobs: float
    free: int
    status: str
    notes: tuple[str, ...]
    domains: Sequence[Domain]  # one for each row of `cov`
    model: Distribution | MaybeNone = None  # None for a user's function
    designs: Mapping[str, Design] = field(default_factory=dict)
    method: str = "mle"
    covariance: str = "information"  # where `cov` comes from: "information", "sandwich", or the method's own
    outcomes: Outcomes | None = None  # the search, and through it the data
    member: int = 0  # this fit's place in the search's batch
    options: Options = field(default=Options())
    origin: Origin = field(default=Origin())
    prepared: Prepared | None = None  # the data, for an estimator that may have no search to hold it
    reweighted: Callable[[Array], Fit] | None = None  # refits a user's function with a weight on each row
    fixed: Mapping[str, Any] = field(default_factory=dict)  # what is held still in a user's function
    clusters: Array | None = None  # each row's cluster, for a clustered sandwich
    is_debiased: bool = False
    stored_rss: float | None = None
    stored_dist: Distribution | None = None  # `dist`, where the search does not give it
    stored_limit: Fit | None = None  # likewise, the fit of the family that this one has become at an edge

    @cached_property
    def cov(self) -> Array:
        """The covariance of the estimates. With a factor of many levels, it is written out when first asked for."""
        return np.asarray(self.stored_cov)

    @cached_property
    def se(self) -> dict[str, Any]:
        """Standard errors by name; NaN at an edge, or where the usual ones do not hold."""
        variances = self.stored_cov.diagonal().tolist()
        return self.by_name([variance**0.5 if variance >= 0 else np.nan for variance in variances])

    @property
    def vector(self) -> Array:
        """The estimates in the order of `cov`, with array parameters flattened."""
        return flattened(self.params.values())

    @property
    def labels(self) -> list[str]:
        """A name for each row of `cov`; an entry of an array parameter is called like "cov[0,1]"."""
        return [
            f"{name}[{','.join(map(str, entry))}]" if entry else name
            for name, value in self.params.items()
            for entry in np.ndindex(np.shape(value))
        ]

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
            raise DataError(
                f"{purpose} needs the data and its likelihood, which this fit does not hold: it was loaded from a "
                "file, or fitted elsewhere or by another method. Fit the data again by maximum likelihood; "
                "confint(method='wald_link') works without it."
            )
        self.outcomes.problem.verify()
        return self.outcomes

    @cached_property
    def dist(self) -> Distribution | MaybeNone:
        """The model with its holes filled; at a boundary, the limiting distribution. None for a user's function."""
        if self.outcomes is None or self.stored_dist is not None:
            return self.stored_dist
        inner = self.outcomes.innermost(self.member)
        with np.errstate(all="ignore"):
            dist = inner.problem.likelihood.distribution(inner.theta[self.member], self.member)
            # Where several values run away together, their edges alone do not say what the limit is.
            drifted = dist is not None and inner.kind[self.member] == DRIFTED
            if drifted and np.count_nonzero(inner.running(self.member)) == 1:
                parameters = inner.problem.parameters
                named = zip(parameters.names, inner.estimate(self.member)[0], parameters.domains, strict=True)
                inside = {name: float(v) for name, v, domain in named if name in dist.given and domain.contains(v)}
                dist = dist.replaced(dist.given | inside)
            # SciPy's families are fitted by their ends where those lie on the data.
            return dist.as_family() if hasattr(dist, "as_family") else dist

    @cached_property
    def history(self) -> list[Step]:
        """The solver's path, ending at the estimate."""
        steps = []
        if self.outcomes is not None and self.outcomes.problem.count == 1 and (path := self.outcomes.path()):
            problem, theta = self.outcomes.problem, np.array([point for point, _ in path])
            with np.errstate(all="ignore"):
                which = np.zeros(len(path), int)
                logliks = problem.loglik(theta, which, np.array([value for _, value in path]))
                values = problem.parameters.named(theta, which)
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
        from thetahat.inference.intervals.methods import confint

        return confint(self, level, method, side)

    def predict(self, data: Any) -> Model:
        """The distribution for each row of a new table."""
        from thetahat.inference.predict import predict

        return predict(self, data)

    @property
    def rss(self) -> float:
        """The residual sum of squares of a least-squares fit."""
        if self.stored_rss is None:
            raise AttributeError("Only fit_curve and method='least_squares' have a residual sum of squares.")
        return self.stored_rss

    @overload
    def profile(self, name: str, other: None = None) -> Profile: ...
    @overload
    def profile(self, name: str, other: str) -> Surface: ...
    def profile(self, name: str, other: str | None = None) -> Profile | Surface:
        """The profile likelihood curve of one parameter, or the surface of two."""
        from thetahat.inference.intervals.profile import profile

        return profile(self, name, other)

    def derive(self, function: Callable[[Mapping[str, Any]], Any]) -> Estimate:
        """An `Estimate` of any function of the parameters."""
        from thetahat.inference.intervals.derived import derive

        return derive(self, function)

    def quantile(self, q: Any, at: Any = None) -> Estimate:
        """An `Estimate` of a quantile; `at` is a table of rows, for a regression."""
        from thetahat.inference.intervals.derived import quantile

        return quantile(self, q, at)

    def sf(self, t: Any, at: Any = None) -> Estimate:
        """An `Estimate` of the probability of exceeding `t`."""
        from thetahat.inference.intervals.derived import sf

        return sf(self, t, at)

    def mean(self, at: Any = None) -> Estimate:
        """An `Estimate` of the mean."""
        from thetahat.inference.intervals.derived import mean

        return mean(self, at)

    def sandwich(self, cluster: Any = None) -> Fit:
        """The same fit, with a covariance (HC0) that holds even if the model is wrong."""
        from thetahat.inference.sandwich import sandwich

        return sandwich(self, cluster)

    def debiased(self) -> Fit:
        """The same fit, its estimates less their first-order (Cox-Snell) bias."""
        from thetahat.inference.bias import debiased

        return debiased(self)

    def bootstrap(self, n: int = 1000, kind: str = "parametric", seed: int = 0) -> Bootstrap:
        """Refits to `n` resamples, "parametric" or "nonparametric"."""
        from thetahat.inference.resampling.bootstrap import bootstrap

        return bootstrap(self, n, kind, seed)

    def gof(self, n: int = 1000, seed: int = 0) -> GoodnessOfFit:
        """Goodness-of-fit tests, with p-values from `n` refits so that they allow for the estimation."""
        from thetahat.inference.resampling.gof import gof

        return gof(self, n, seed)

    def residuals(self, seed: int = 0) -> Array:
        """Quantile residuals: standard normal if the model is right. Those of counts and ranges are randomised."""
        from thetahat.inference.residuals import residuals

        return residuals(self, seed)

    def posterior(self) -> Posterior:
        """The posterior distribution: exact for a conjugate prior, otherwise numerical."""
        from thetahat.inference.bayes.posterior import posterior

        return posterior(self)

    def responsibilities(self, y: Any, at: Any = None) -> Array:
        """For a mixture, each value's probability of belonging to each component; `at` holds the values' columns."""
        from thetahat.inference.membership import responsibilities

        return responsibilities(self, y, at)

    def table(self) -> Any:
        """The estimates as a data frame, with z and p-values for coefficients."""
        from thetahat.inference.intervals.methods import table

        return table(self)

    def save(self, path: Any) -> None:
        """Write the fit, without its data, as versioned JSON that `thetahat.load` reads."""
        from thetahat.inference.saving import save

        return save(self, path)

    def plot(self, kind: str = "auto", ax: Any = None, **options: Any) -> Any:
        """A Matplotlib figure: the diagnostics, or one `kind` of plot."""
        from thetahat.display.plots import plot_fit

        return plot_fit(self, kind, ax, **options)

    def animate(self, path: Any = None) -> Any:
        """The density moving over the data as the likelihood climbs: a GIF at `path`, or inline in a notebook."""
        from thetahat.display.animation import animate

        return animate(self, path)

    def report(self, path: Any) -> None:
        """Write one self-contained HTML page about the fit."""
        from thetahat.display.report import write_report

        return write_report(self, path)

    def _repr_html_(self) -> str:
        """The table that a notebook shows."""
        from thetahat.display.html import fit_html

        return fit_html(self)

    def __str__(self) -> str:
        from thetahat.display.summary import summary

        return summary(self)

    __repr__ = __str__
