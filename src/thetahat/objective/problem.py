"""A batch of objectives over unconstrained coordinates: all that the solver and the verdict know of a fit."""

from __future__ import annotations

from typing import Any, final

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.parameters import Parameters
from thetahat.objective.plan import SearchPlan
from thetahat.objective.terms.term import Likelihood, Softening, Term, added, hessian_of


@final
class Problem:
    """`count` objectives, each a `likelihood` plus any `penalties`, as functions of `size` coordinates `theta`.

    Methods take a matrix of coordinates and `which`, the member of the batch for each of its rows.
    """

    def __init__(
        self, parameters: Parameters, likelihood: Likelihood, plan: SearchPlan, penalties: tuple[Term, ...] = ()
    ) -> None:
        self.parameters, self.likelihood, self.plan, self.penalties = parameters, likelihood, plan, penalties
        self.size, self.count = parameters.size, len(likelihood.nobs)

    @property
    def terms(self) -> tuple[Term, ...]:
        """Everything that the objective adds up."""
        return self.likelihood, *self.penalties

    def evaluate(self, theta: Array, which: Array) -> Array:
        """For each row: the value, the gradient, and the Hessian row by row, down to any diagonal block."""
        sums = self.likelihood.evaluate(theta, which)
        for penalty in self.penalties:
            sums = added(sums, penalty.evaluate(theta, which), self.size)
        return sums

    def value(self, theta: Array, which: Array) -> Array:
        """The value alone, for each row."""
        return np.sum([term.value(theta, which) for term in self.terms], axis=0)

    def loglik(self, theta: Array, which: Array, value: Array) -> Array:
        """The log-likelihood where the objective has this value."""
        for penalty in self.penalties:
            value = value - penalty.value(theta, which)
        return value

    def units(self, theta: Array, which: Array) -> Array:
        """A natural step in each coordinate."""
        return self.plan.frame(theta, which)[:, : self.size]

    def penalised(self, penalty: Term, plan: SearchPlan) -> Problem:
        """The problem with one more penalty."""
        return Problem(self.parameters, self.likelihood, plan, (*self.penalties, penalty))

    def softened(self, softening: Softening) -> Problem:
        """The problem with its corners rounded and barriers before its walls, so that Newton's method can near them."""
        penalties = tuple(penalty.softened(softening) for penalty in self.penalties)
        return Problem(self.parameters, self.likelihood.softened(softening), self.plan, penalties)

    def subset(self, members: Array) -> Problem:
        """Some members of the batch."""
        return self if len(members) == self.count or self.plan.subset is None else self.plan.subset(members)

    def variant(self, **changes: Any) -> Problem:
        """The problem of the same model and penalties, with another `sample`, `fixed` or `guess`."""
        assert self.plan.variant is not None, "only the problem of a model has variants"
        return self.plan.variant(**changes)

    def verify(self) -> None:
        """Raise if the data has changed since the problem was made."""
        self.likelihood.verify()


def resolution(problem: Problem) -> Any:
    """The scale against which a change in the log-likelihood is small: 1, unless weights or size say otherwise."""
    nobs, rows = problem.likelihood.nobs, problem.likelihood.rows
    if problem.count == 1:
        total = float(nobs[0])
        return max(min(total / int(rows[0]), 1.0), 1e-5 * total)
    return np.maximum(np.minimum(nobs / rows, 1.0), 1e-5 * nobs)


def curvatures(problem: Problem, theta: Array, sums: Array, which: Array) -> Array:
    """For each run, the size of the objective's curvature along each coordinate, over one unit."""
    return np.abs(hessian_of(sums, problem.size).whole_diagonal() * problem.units(theta, which) ** 2)


def is_singular(problem: Problem, theta: Array, sums: Array, which: Array, sharpness: float) -> Array:
    """Whether each run has pressed an end of the support against a value, where the curvature has no bound."""
    greatest = curvatures(problem, theta, sums, which).max(axis=1)
    return greatest > sharpness * problem.likelihood.nobs[which] / problem.likelihood.rows[which]
