"""The posterior distribution of a fit's parameters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError, NotConverged, require_choice
from thetahat.families.links import Scale
from thetahat.inference.bayes import conjugate, numerical
from thetahat.inference.bayes.marginal import Marginal
from thetahat.inference.bayes.numerical import Peak, Result
from thetahat.inference.fit import Fit
from thetahat.inference.origin import BY_LIKELIHOOD
from thetahat.objective.named_values import independent
from thetahat.objective.plan import Edge
from thetahat.objective.problem import Problem
from thetahat.objective.terms.prior import Prior, prior_of
from thetahat.objective.terms.prior_densities import Density, Earlier, Learnt, Single
from thetahat.objective.terms.rows import original_rows
from thetahat.objective.terms.term import Softening
from thetahat.search.plans.prior import PriorSearch
from thetahat.text import aligned, listed, number, printable

METHODS = {
    "exact": "exact, since the prior is conjugate",
    "quadrature": "numerical, by quadrature",
    "laplace": "approximate, by Laplace's method",
}


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Learnt):
    """What the prior and the data together say about the parameters. Pass it as the `prior=` of the next fit.

    `method` is "exact", "quadrature" or "laplace". `marginals` maps each name to its distribution,
    which has `pdf`, `cdf`, `sf`, `quantile`, `mean()` and `var()`; `priors` holds those that had a
    distribution of their own. `log_evidence` is the log of the data's probability under the prior,
    with every constant, or NaN where the prior is not a distribution.
    """

    method: str
    marginals: Mapping[str, Any]
    priors: Mapping[str, Any]
    log_evidence: float
    notes: tuple[str, ...]
    fit: Fit
    _density: Density

    @cached_property
    def mean(self) -> dict[str, Any]:
        """Posterior means by name."""
        return self.fit.by_name([float(marginal.mean()) for marginal in self.marginals.values()])

    @cached_property
    def sd(self) -> dict[str, Any]:
        """Posterior standard deviations by name."""
        return self.fit.by_name([float(marginal.var()) ** 0.5 for marginal in self.marginals.values()])

    @property
    def parameters(self) -> Collection[str]:
        """The names of the parameters."""
        return tuple(self.fit.params)

    @property
    def mode(self) -> dict[str, Any]:
        """The joint mode, in the parameters as they are named: the fit's estimates."""
        return dict(self.fit.params)

    @property
    def evidence(self) -> float:
        """The probability, or density, of the data under the prior. It underflows where `log_evidence` does not."""
        with np.errstate(all="ignore"):
            return float(np.exp(self.log_evidence))

    def __getitem__(self, name: str) -> Any:
        """One parameter's distribution. Where the method is exact it is a model, such as `th.Beta(a=3, b=9)`."""
        require_choice("parameter", name, self.marginals)
        return self.marginals[name]

    def _bounds(self, level: float) -> Array:
        if isinstance(level, bool) or not isinstance(level, int | float | np.number) or not 0 < level < 1:
            raise DataError(f"level is {level!r}, but must lie between 0 and 1, such as 0.95.")
        return np.array([each.quantile([(1 - level) / 2, (1 + level) / 2]) for each in self.marginals.values()]).T

    def interval(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """Equal-tailed credible intervals by name, as (low, high)."""
        low, high = map(self.fit.by_name, self._bounds(level))
        return {name: (low[name], high[name]) for name in low}

    def table(self, level: float = 0.95) -> Any:
        """The mode, mean, standard deviation and interval of each parameter, as a data frame."""
        import pandas

        return pandas.DataFrame(self._columns(level), index=list(self.marginals))

    def _columns(self, level: float) -> dict[str, Any]:
        means, variances = np.array([[each.mean(), each.var()] for each in self.marginals.values()]).T
        low, high = self._bounds(level)
        return {"mode": self.fit.vector, "mean": means, "sd": np.sqrt(variances), "low": low, "high": high}

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """A Matplotlib figure of each parameter's prior and posterior."""
        from thetahat.display.plots import plot_posterior

        return plot_posterior(self, ax, **options)

    def as_densities(self) -> list[Density]:
        """This posterior in the form that `prior=` reads."""
        if isinstance(self._density, Earlier):
            self._density.problem.verify()
        return [self._density]

    def __repr__(self) -> str:
        rows = [["", "mode", "mean", "sd", "2.5%", "97.5%"]]
        for name, values in zip(self.marginals, np.array(list(self._columns(0.95).values())).T, strict=True):
            rows.append([printable(name), *(number(value, values[2]) for value in values)])
        lines = [f"Posterior of {self.fit.family}: {METHODS[self.method]}", "", *aligned(rows), ""]
        if isinstance(self._density, Single):
            lines.append(f"{printable(self._density.names[0])} ~ {self._density.model!r}")
        if not np.isnan(self.log_evidence):
            lines.append(f"log evidence {self.log_evidence:.4f}")
        return "\n".join([*lines, *self.notes])


def posterior(fit: Fit) -> Posterior:
    """The posterior under the fit's prior, which is flat for any parameter that was given none."""
    if fit.method not in BY_LIKELIHOOD or fit.covariance != "information" or fit.is_debiased:
        raise DataError(
            "A posterior needs a likelihood, taken at face value, but this fit is by another method, is debiased, or "
            "has sampling weights or a sandwich covariance. Fit again with prior= and none of those."
        )
    outcomes = fit.search("A posterior")
    problem = outcomes.problem.subset(np.array([fit.member]))
    if not problem.size:
        raise DataError(
            "Every parameter of this model is fixed, so there is no posterior. Leave one out to estimate it."
        )
    with np.errstate(all="ignore"):
        search = PriorSearch(prior := prior_of(problem) or Prior(problem, []))
        problem, names = search.problem, problem.parameters.names
        densities, theta = prior.densities, outcomes.theta[fit.member]
        flat = [name for name in names if name not in prior.believed]
        priors = {density.names[0]: density.model for density in densities if isinstance(density, Single)}
        starts = np.array([theta, search.inner_start()])[:: 1 if fit.status == "converged" else -1]
        if not flat and (exact := conjugate.conjugate(problem, densities)) is not None:
            places = independent(problem.parameters.report(starts[:1], np.zeros(1, int))[1][0])
            evidence = conjugate.log_evidence(problem, exact, places, starts[0])
            marginals = dict(zip(names, exact.marginals, strict=True))
            return Posterior("exact", marginals, priors, evidence, (), fit, exact.density)
        ends = _ends(prior, fit)
        method, peak, result = _numerical(problem, prior, fit, starts, ends, flat)
        notes, proper = list(result.notes), not flat and all(density.normalised for density in densities)
        if not proper:
            whose = "Firth's penalty" if fit.method == "firth" else f"The flat prior of {', '.join(flat or names)}"
            notes.append(f"{whose} is not a distribution, so there is no evidence.")
        if "mixture" in fit.family:
            notes.append("This covers one labelling of the components, and so does the evidence.")
        evidence = result.log_evidence if proper else np.nan
        typical = np.array([marginal.quantile([0.16, 0.5, 0.84]) for marginal in result.marginals]).T
        density = Earlier(problem, densities, peak.theta, evidence, ends, typical)
    marginals = dict(zip(names, result.marginals, strict=True))
    return Posterior(method, marginals, priors, evidence, tuple(notes), fit, density)


def _ends(prior: Prior, fit: Fit) -> Array:
    """(2, names): where each name can lie. A threshold must also stay below the data, and an angle within a turn."""
    ends = prior.ranges[:, 0].copy()
    rows = original_rows(prior.base)
    for name, place in prior.places.items():
        if rows and rows.model.hints.end_parameters.get(name) == "low":
            ends[1, place] = min(ends[1, place], rows.sample.low[0])
        if name in prior.parameters.angles and np.isinf(ends[:, place]).all():
            ends[:, place] = fit.vector[place] + np.array([-np.pi, np.pi])
    return ends


def _numerical(
    problem: Problem, prior: Prior, fit: Fit, starts: Array, ends: Array, flat: Sequence[str]
) -> tuple[str, Peak, Result]:
    improper = (
        f"With no prior for {listed(flat)}, the posterior is not a distribution: its total is infinite. Give a "
        "prior for every parameter."
    ) * bool(flat)
    if flat and any(_at_infinity(edge) for edge in problem.plan.edges()):
        raise DataError(improper)
    corners = {stop.place: stop.at[0] for stop in prior.stops if not stop.side}
    smooth = problem.softened(Softening(prior_corners=0.3)) if corners else problem
    if problem.plan.kink and problem.size > 2 and fit.status == "converged":
        centre, slope, _ = Scale(*ends).forward(fit.vector)
        peak = Peak(starts[0], centre, fit.cov * np.outer(slope, slope), list(range(problem.size)))
    else:
        smooth = smooth.softened(Softening(kink=0.3 * problem.plan.kink.unit)) if problem.plan.kink else smooth
        peak = numerical.find_peak(smooth, starts, ends, improper)
    if problem.size > 2:
        return "laplace", peak, _by_laplace(problem, prior, fit, peak, ends, corners)
    return "quadrature", peak, _by_quadrature(problem, prior, peak, ends, improper)


def _by_laplace(
    problem: Problem, prior: Prior, fit: Fit, peak: Peak, ends: Array, corners: Mapping[int, float]
) -> Result:
    for place, corner in corners.items():
        on_line = Scale(*ends[:, place]).forward(np.array(corner))[0]
        if abs(on_line - peak.centre[place]) < 3 * peak.cov[place, place] ** 0.5:
            raise DataError(
                f"The posterior of {problem.parameters.names[place]} has a corner, at {corner:g}, so Laplace's "
                "method does not hold, and quadrature stops at two parameters. Use a smooth prior, such as "
                "a normal."
            )
    result, notes = numerical.laplace(problem, peak, ends), []
    shares = [marginal.cdf(mode) for marginal, mode in zip(result.marginals, fit.vector, strict=True)]
    if skewed := [name for name, share in zip(problem.parameters.names, shares, strict=True) if abs(share - 0.5) > 0.3]:
        notes.append(f"The posterior of {', '.join(skewed)} is skewed, so this is rough.")
    if mixed := [density.names[0] for density in prior.densities if density.peaks]:
        notes.append(
            f"The prior of {', '.join(mixed)} is a mixture, and this covers only the posterior's highest peak."
        )
    return result._replace(notes=tuple(notes))


def _by_quadrature(problem: Problem, prior: Prior, peak: Peak, ends: Array, improper: str) -> Result:
    """`improper` is the message for an infinite total, if a flat prior makes that possible."""
    believed = [prior.believed.get(name) for name in problem.parameters.names]
    cover = np.array([np.nan if entry is None else entry[0].typical[1, entry[1]] for entry in believed])
    result = numerical.quadrature(problem, peak, ends, cover)
    if improper and any(any(marginal.unfinished()) for marginal in result.marginals):
        raise DataError(improper)
    for name, entry, marginal in zip(problem.parameters.names, believed, result.marginals, strict=True):
        if entry is not None and _piles_up(marginal, *entry):
            raise NotConverged(
                f"The posterior of {name} piles up against an end where its prior is infinite, nearer than quadrature "
                "can resolve. Use a prior whose density is finite there."
            )
    if not result.error < 0.03:
        raise NotConverged(
            f"Quadrature cannot resolve the posterior of {problem.likelihood.family}. Use narrower priors."
        )
    note = f"The posterior is irregular, and the quadrature may be off by {result.error:.1%} of its spread."
    return result._replace(notes=(note,) * bool(result.error > 2e-3))


def _piles_up(marginal: Marginal, density: Density, i: int) -> bool:
    below, above = marginal.cdf(density.ends[:, i] + 3 * density.margins[:, i] * [1, -1])
    return bool(((density.powers[:, i] < 0) & (np.array([below, 1 - above]) > 1e-5)).any())


def _at_infinity(edge: Edge) -> bool:
    """Whether the likelihood levels off as some parameter runs to infinity."""
    size = len(edge.problem.parameters.names)
    return bool(np.isinf(edge.carry(np.ones((1, size)), None, np.zeros(1, int))[0]).any())
