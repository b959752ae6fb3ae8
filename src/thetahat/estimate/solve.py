"""Maximise a problem with the solver that the user asked for."""

from __future__ import annotations

import numpy as np

from thetahat.errors import DataError, require_choice
from thetahat.estimate.climb import feasible
from thetahat.estimate.likelihood import Likelihood
from thetahat.estimate.outcomes import PEAK, Outcomes
from thetahat.estimate.problem import Problem
from thetahat.estimate.solvers import SOLVERS
from thetahat.estimate.verdict import search


def has_closed_form(problem: Problem) -> bool:
    """Whether the family's start is the estimate here."""
    return (
        isinstance(problem, Likelihood)
        and problem.model.closed_form
        and not (problem.sample.censored or problem.slots or problem.guess)
        and all(problem.model.parameters[name].role == "data" for name in problem.layout.column)
    )


def solve(problem: Problem, solver: str = "auto", seed: int = 0) -> Outcomes:
    """The outcomes for a batch. Whichever solver leads the way, the same verdict checks and finishes its work."""
    require_choice("solver", solver, ("auto", "closed_form", "newton", *SOLVERS))
    if solver == "closed_form" and not has_closed_form(problem):
        raise DataError(f"{problem.family} has no closed-form estimate for this data. Use solver='auto'.")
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
