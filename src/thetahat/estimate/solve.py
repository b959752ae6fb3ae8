"""Maximise a problem with the solver that the user asked for."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.data.arrays import require_whole_number
from thetahat.data.sample import Sample
from thetahat.errors import DataError, require_choice
from thetahat.estimate.climb import feasible
from thetahat.estimate.likelihood import Likelihood
from thetahat.estimate.outcomes import PEAK, Outcomes
from thetahat.estimate.problem import Problem
from thetahat.estimate.solvers import SOLVERS
from thetahat.estimate.verdict import search
from thetahat.families.model import Model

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


def likelihood_for(model: Model, sample: Sample, designs: Any = None, guess: Any = None, seed: int = 0) -> Likelihood:
    """A model's likelihood; for a mixture, one that searches for its starts."""
    if not is_mixture(model):
        return Likelihood(model, sample, designs, guess=guess)
    from thetahat.estimate.mixture import MixtureLikelihood

    problem = MixtureLikelihood(model, sample, designs, guess=guess)
    problem.seed = require_whole_number(seed, "seed", 0)
    return problem


def is_mixture(model: Any) -> bool:
    """Whether a model is a mixture of single numbers, or wraps one. A plain fit must not pay for importing them."""
    return hasattr(model, "families") or (hasattr(model, "inner") and is_mixture(model.inner))


def solve(problem: Problem, solver: str = "auto", seed: int = 0) -> Outcomes:
    """The outcomes for a batch. Whichever solver leads the way, the same verdict checks and finishes its work."""
    require_choice("solver", solver, ("auto", "closed_form", "newton", "em", *SOLVERS))
    if solver == "closed_form" and not has_closed_form(problem):
        raise DataError(NO_CLOSED_FORM.format(problem.family))
    if isinstance(problem, Likelihood) and is_mixture(problem.model):
        return _solve_mixture(problem, solver, seed)
    if solver == "em":
        raise DataError(NO_EM.format(problem.family))
    return _solve(problem, solver)


def _solve_mixture(problem: Any, solver: str, seed: int) -> Outcomes:
    from thetahat.estimate.mixture_solving import by_plain_em, in_order

    if type(problem) is Likelihood:
        own = likelihood_for(problem.model, problem.sample, problem.designs, problem.guess, seed)
        problem = own.changed(fixed=problem.fixed)
    if solver == "em" and (problem.model is not problem.mixture or type(problem.sample) is not Sample):
        raise DataError(NO_EM.format(problem.family))
    with np.errstate(all="ignore"):
        return by_plain_em(problem) if solver == "em" else in_order(problem, _solve(problem, solver))


def _solve(problem: Problem, solver: str) -> Outcomes:
    with np.errstate(all="ignore"):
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
