"""Maximise a problem with the solver that the user asked for."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.data.arrays import require_whole_number
from thetahat.data.sample import Sample
from thetahat.errors import DataError, require_choice
from thetahat.estimate.climb import feasible
from thetahat.estimate.likelihood import Likelihood
from thetahat.estimate.noise import retreat_from_noise
from thetahat.estimate.outcomes import PEAK, Outcomes
from thetahat.estimate.problem import Problem
from thetahat.estimate.solvers import SOLVERS
from thetahat.estimate.verdict import search
from thetahat.estimate.wrapped import Wrapped
from thetahat.families.model import Model
from thetahat.families.registry import users_families
from thetahat.models.design import Design

NO_CLOSED_FORM = "{} has no closed-form estimate for this data. Use solver='auto'."
NO_EM = (
    "solver='em' is for a mixture that is not truncated, has no prior and has its rows in memory, and this fit of {} "
    "is not one. Use solver='auto'."
)


def has_closed_form(problem: Problem) -> bool:
    """Whether the family's start is the estimate here."""
    return (
        isinstance(problem, Likelihood)
        and problem.model.closed_form
        and not (problem.sample.censored or problem.slots or problem.guess)
        and all(problem.model.parameters[name].role == "data" for name in problem.layout.column)
    )


def likelihood_for(
    model: Model,
    sample: Sample,
    designs: Mapping[str, Design] | None = None,
    guess: Mapping[str, float] | None = None,
    seed: int = 0,
) -> Likelihood:
    """A model's likelihood; for a mixture, one that searches for its starts, which a plain fit never imports."""
    if not model.is_mixture:
        return Likelihood(model, sample, designs, guess=guess)
    from thetahat.estimate.mixture import MixtureLikelihood

    problem = MixtureLikelihood(model, sample, designs, guess=guess)
    problem.seed = require_whole_number(seed, "seed", 0)
    return problem


def solve(problem: Problem, solver: str = "auto") -> Outcomes:
    """The outcomes for a batch. Whichever solver leads the way, the same verdict checks and finishes its work."""
    require_choice("solver", solver, ("auto", "closed_form", "newton", "em", *SOLVERS))
    if solver == "closed_form" and not has_closed_form(problem):
        raise DataError(NO_CLOSED_FORM.format(problem.family))
    likelihood = problem.base if isinstance(problem, Wrapped) else problem
    with np.errstate(all="ignore"):
        if isinstance(likelihood, Likelihood) and likelihood.model.is_mixture:
            return _solve_mixture(problem, likelihood, solver)
        found = _solve(problem, solver)
        if isinstance(likelihood, Likelihood) and not all(part.traced for part in users_families(likelihood.model)):
            retreat_from_noise(found)
        return found


def _solve_mixture(problem: Problem, likelihood: Likelihood, solver: str) -> Outcomes:
    """`problem` is the `likelihood` of a mixture, or that with a prior."""
    from thetahat.estimate.mixture import MixtureLikelihood
    from thetahat.estimate.mixture_solving import by_plain_em, in_order, labelled

    if not isinstance(likelihood, MixtureLikelihood):
        return _solve(problem, solver)
    if solver == "em" and problem is likelihood and likelihood.suits_plain_em:
        return by_plain_em(likelihood)
    if isinstance(problem, Wrapped) and (labels := labelled(problem, likelihood)):
        problem = problem.changed(labels=labels)
    return in_order(_solve(problem, solver))


def _solve(problem: Problem, solver: str) -> Outcomes:
    if solver == "em":
        raise DataError(NO_EM.format(problem.family))
    if problem.kinked and solver in ("auto", "closed_form") and (found := _on_kink(problem)):
        return found
    if solver not in SOLVERS or not problem.has_interior or not problem.size or problem.refusals():
        return search(problem)
    starts, members = problem.starts()[0], np.arange(problem.count)
    starts = feasible(problem, starts, members)
    paths = [SOLVERS[solver](problem.subset(members[[b]]), starts[b]) for b in members]
    found = search(problem, np.array([[path[-1][0] for path in paths]]))
    found.earlier = paths[0][:-1] + found.earlier
    return found


def _on_kink(problem: Problem) -> Outcomes | None:
    """The closed form of a family with a kink, which no Newton step could confirm."""
    if not (isinstance(problem, Likelihood) and has_closed_form(problem) and problem.summarise_all()):
        return None
    found = Outcomes.at(problem, problem.starts()[0])
    varied = (problem.sample.low < problem.sample.high).all()
    return found if varied and (found.kind == PEAK).all() else None
