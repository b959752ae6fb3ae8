"""Maximise a problem with the solver that the user asked for."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.data.arrays import require_whole_number
from thetahat.data.sample import Sample
from thetahat.errors import DataError, require_choice
from thetahat.families.model import Model
from thetahat.models.formulas.design import Design
from thetahat.objective.problem import Problem
from thetahat.search.climb import feasible
from thetahat.search.plans.model import ModelSearch
from thetahat.search.solvers import SOLVERS
from thetahat.search.verdict.noise import retreat_from_noise
from thetahat.search.verdict.outcomes import PEAK, Outcomes
from thetahat.search.verdict.stages import search

NO_CLOSED_FORM = "{} has no closed-form estimate for this data. Use solver='auto'."
NO_EM = (
    "solver='em' is for a mixture that is not truncated, has no prior and has its rows in memory, and this fit of {} "
    "is not one. Use solver='auto'."
)


def model_search(
    model: Model,
    sample: Sample,
    designs: Mapping[str, Design] | None = None,
    guess: Mapping[str, float] | None = None,
    seed: int = 0,
) -> ModelSearch:
    """The search that suits a model. That of a mixture is imported only when it is needed."""
    if not model.mixture:
        return ModelSearch(model, sample, designs, guess=guess)
    from thetahat.search.mixtures.plan import MixtureSearch

    return MixtureSearch(model, sample, designs, guess=guess, seed=require_whole_number(seed, "seed", 0))


def solve(problem: Problem, solver: str = "auto") -> Outcomes:
    """The outcomes for a batch. Whichever solver leads the way, the same verdict checks and finishes its work."""
    require_choice("solver", solver, ("auto", "closed_form", "newton", "em", *SOLVERS))
    if solver == "closed_form" and not problem.plan.has_closed_form:
        raise DataError(NO_CLOSED_FORM.format(problem.likelihood.family))
    with np.errstate(all="ignore"):
        if problem.plan.components:
            return _solve_mixture(problem, solver)
        found = _solve(problem, solver)
        if problem.plan.noisy:
            retreat_from_noise(found)
        return found


def _solve_mixture(problem: Problem, solver: str) -> Outcomes:
    from thetahat.search.mixtures.labelling import by_plain_em, in_order, labelled
    from thetahat.search.mixtures.plan import mixture_search

    mixture = mixture_search(problem)
    if solver == "em" and not problem.penalties and mixture.suits_plain_em:
        return by_plain_em(mixture)
    if problem.penalties and (labels := labelled(problem, mixture)):
        problem = problem.variant(labels=labels)
    return in_order(_solve(problem, solver))


def _solve(problem: Problem, solver: str) -> Outcomes:
    if solver == "em":
        raise DataError(NO_EM.format(problem.likelihood.family))
    kink = problem.plan.kink if problem.plan.has_closed_form and solver in ("auto", "closed_form") else None
    if kink and (estimate := kink.closed_form()) is not None:
        found = Outcomes.at(problem, estimate)
        if (found.kind == PEAK).all():
            return found
    if solver not in SOLVERS or not problem.plan.has_interior or not problem.size or problem.plan.refusals():
        return search(problem)
    starts, members = problem.plan.starts()[0], np.arange(problem.count)
    starts = feasible(problem, starts, members)
    paths = [SOLVERS[solver](problem.subset(members[[b]]), starts[b]) for b in members]
    found = search(problem, np.array([[path[-1][0] for path in paths]]))
    found.earlier = paths[0][:-1] + found.earlier
    return found
