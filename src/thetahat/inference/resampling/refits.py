"""Fit replicates of a sample in the way that the sample itself was fitted."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import Sample
from thetahat.errors import DataError, Error
from thetahat.families.hints import At
from thetahat.families.model import Model, univariate
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Options
from thetahat.inference.pipeline import build_problem, fit_prepared
from thetahat.inference.resampling.simulation import Replicates, Source, simulated
from thetahat.inference.spacings import spaced
from thetahat.models.prepare import Prepared
from thetahat.objective.layout import angles_of
from thetahat.objective.terms.rows import original_rows, rows_of
from thetahat.search.plans.doubts import has_one_peak
from thetahat.search.solve import model_search, solve
from thetahat.search.verdict.outcomes import AT_LIMIT, DRIFTED, Outcomes
from thetahat.search.verdict.stages import search

ONE_BY_ONE = 16  # replicates between two steps of the progress bar, where they cannot be fitted together
TOGETHER = 4096
# Some replicates, their family, and its parameters as arrays that broadcast to (those replicates, rows).
Fitted = tuple[Array, Model, At]
# Where replicates come from, what to measure on them, and how many to take at a time.
Plan = tuple[Source, Callable[[Replicates], Array], int]


@dataclass(frozen=True)
class Recipe:
    """A model, its data and the way to fit it."""

    prepared: Prepared
    options: Options
    theta: Array | None = None  # where every replicate starts, in place of its own guess

    @classmethod
    def of(cls, fit: Fit, purpose: str) -> Recipe:
        """How a fit was made. `purpose` is for the error if it has no rows to go back to."""
        if (prepared := fit.prepared) is not None:
            prepared.sample.verify()
        else:
            if (rows := original_rows(fit.search(purpose).problem)) is None:
                raise DataError(f"{purpose} needs a family and its rows, and so a result of th.fit.")
            sample = rows.sample if rows.sample.count == 1 else rows.sample.groups(np.array([fit.member]))
            prepared = Prepared(univariate(fit.model), sample, dict(fit.designs), None, 0, None)
        return cls(prepared, replace(fit.options, solver="auto"))

    def near(self, fit: Fit) -> Recipe:
        """The recipe for samples that resemble a fit. A mixture or a regression starts from it, which saves work."""
        model = univariate(fit.model)
        if fit.status != "converged":
            return self
        if model.mixture:
            return replace(self, options=replace(self.options, start=dict(fit.params)))
        # Without a chart, coordinates mean the same in every sample.
        one_peak = fit.designs and has_one_peak(model, fit.designs)
        if one_peak and fit.method == "mle" and fit.outcomes and not model.hints.charts:
            return replace(self, theta=fit.outcomes.theta[fit.member])
        return self

    @property
    def sample(self) -> Sample:
        return self.prepared.sample

    @property
    def frequencies(self) -> bool:
        """Whether a weight counts rows."""
        return self.options.weight_kind == "frequency"

    @property
    def most(self) -> int:
        """How many replicates to fit in one step."""
        return TOGETHER if self.options.method in ("mle", "spacings") else ONE_BY_ONE

    def on(self, sample: Sample) -> Recipe:
        """The same recipe for other rows."""
        return replace(self, prepared=replace(self.prepared, sample=sample))

    def source(self, fit: Fit, size: int | None = None) -> Source:
        """Samples like this one, from a fit's distribution."""
        with np.errstate(all="ignore"):
            return simulated(self.sample, univariate(fit.dist), self.frequencies, size)

    def solve(self, sample: Sample) -> Outcomes:
        """The maximum likelihood outcomes, or posterior modes, for each group."""
        problem = build_problem(replace(self.prepared, sample=sample), self.options)
        if self.theta is None or problem.plan.kink:
            return solve(problem)
        with np.errstate(all="ignore"):
            return search(problem, np.tile(self.theta, (1, problem.count, 1)))

    def fits(self, sample: Sample) -> list[Fit | None]:
        """A fit for each group in turn, or None where there is no estimate."""
        alone = (replace(self.prepared, sample=sample.groups(np.array([b]))) for b in range(sample.count))
        return [attempt(fit_prepared, prepared, self.options) for prepared in alone]

    def estimates(self, replicates: Replicates, width: int) -> Array:
        """(replicates, width), with a row of NaN where there is no estimate."""
        if self.options.method == "mle":
            return self.solve(replicates.sample()).values
        if self.options.method == "spacings":
            search = model_search(self.prepared.model, replicates.sample(), None, self.options.start)
            return solve(spaced(search).problem).estimates[0]
        return np.array([vector(fit, width) for fit in self.fits(replicates.sample())])

    def distributions(self, replicates: Replicates) -> Iterator[Fitted]:
        """The fitted distributions of the replicates that have an estimate. All must have the same rows."""
        sample = replicates.sample()
        if self.options.method == "mle":
            outcomes = self.solve(sample)
            yield from _distributions(outcomes, outcomes.found())
            return
        for member, fit in enumerate(self.fits(sample)):
            if fit is not None:
                yield np.array([member]), univariate(fit.dist), fit.dist.at


def undebiased(fit: Fit) -> Fit:
    """A fit as its estimator gave it, which is how the replicates are fitted."""
    if not fit.is_debiased:
        return fit
    params = fit.by_name(fit.search("Resampling").estimate(fit.member)[0])
    return replace(fit, params=params, is_debiased=False, stored_dist=None)


def nearest_turn(model: object, centre: Mapping[str, Any], estimates: Array) -> Array:
    """Rows of estimates, with each angle on the turn of the circle that is nearest to its value in `centre`."""
    if not isinstance(model, Model) or not (angles := angles_of(model)):
        return estimates
    # In a regression, the intercept and the effect of a label are angles too; a slope is not.
    pattern = rf"({'|'.join(angles)})(\.(Intercept|[^:]*\]))?"
    is_angle, values = [bool(re.fullmatch(pattern, name)) for name in centre], np.array(list(centre.values()))
    return np.where(is_angle, estimates - 2 * np.pi * np.round((estimates - values) / (2 * np.pi)), estimates)


def attempt(estimate: Callable[..., Any], *arguments: Any) -> Any:
    """The result of an estimation, or None where there is none."""
    try:
        return estimate(*arguments)
    except Error:
        return None


def one_by_one(measure: Callable[[np.random.Generator], Any]) -> Plan:
    """The plan for a function that draws its own replicate and measures it."""

    def seeds(rng: np.random.Generator, count: int) -> Replicates:
        return Replicates({}, {"seed": rng.integers(2**62, size=count)}, count)

    def each(replicates: Replicates) -> Array:
        return np.array([measure(np.random.default_rng(seed)) for seed in replicates.column("seed")])

    return Source(seeds, 1), each, ONE_BY_ONE


def vector(fit: Fit | None, width: int) -> Array:
    """A fit's estimates, or NaN if there is no fit."""
    return np.full(width, np.nan) if fit is None else fit.vector


def _distributions(outcomes: Outcomes, wanted: Array) -> Iterator[Fitted]:
    for index, (_, limit) in enumerate(outcomes.limits):
        if (there := wanted & (outcomes.kind == AT_LIMIT) & (outcomes.limit == index)).any():
            yield from _distributions(limit, there)
    problem = outcomes.problem
    members = np.flatnonzero(wanted & (outcomes.kind <= DRIFTED) & (outcomes.kind != AT_LIMIT))
    if (rows := rows_of(problem)) and len(members):
        columns = {key: column[..., : rows.sample.offsets[1]] for key, column in rows.sample.columns.items()}
        yield members, rows.model, rows.parameters.in_rows(outcomes.theta[members], members, columns)
        return
    for member in members.tolist():
        dist = univariate(problem.likelihood.distribution(outcomes.theta[member], member))
        yield np.array([member]), dist, dist.at
