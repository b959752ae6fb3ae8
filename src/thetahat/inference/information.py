"""The score and the Fisher information, in the parameters as they are named."""

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.data.sample import Sample
from thetahat.errors import DataError, require_choice
from thetahat.families import expectation
from thetahat.families.multivariate.catalogue import JOINT
from thetahat.inference.fit import Fit
from thetahat.models.predictors import tiled
from thetahat.objective.problem import Problem
from thetahat.objective.terms.rows import rows_of
from thetahat.objective.terms.term import gradient_of, unpack
from thetahat.search.plans.model import ModelSearch
from thetahat.search.verdict.outcomes import PEAK

BLOCK = 2048  # rows whose ideal values are held at once


def interior(fit: Fit, purpose: str) -> tuple[Problem, Array]:
    """A fit's own problem, as a batch of one, and the coordinates of its interior maximum."""
    outcomes = fit.search(purpose)
    if outcomes.kind[fit.member] != PEAK or fit.status == "boundary":
        raise DataError(f"{purpose} needs an interior maximum, but this fit is at a boundary. {' '.join(fit.notes)}")
    if not np.isfinite(fit.loglik):
        raise DataError(f"{purpose} needs a finite log-likelihood, but this fit's is {fit.loglik}.")
    return outcomes.problem.subset(np.array([fit.member])), outcomes.theta[fit.member]


def hessian_at(problem: Problem, theta: Array) -> Array:
    """A lone problem's Hessian at one point."""
    return unpack(problem.evaluate(theta[None], np.zeros(1, int))[0], problem.size)[2]


def jacobian_at(problem: Problem, theta: Array) -> Array:
    """The derivative of a lone problem's named values at one point."""
    return problem.parameters.report(theta[None], np.zeros(1, int))[1][0]


def _to_named(problem: Problem, theta: Array) -> Array:
    """The derivative of the coordinates in the named values."""
    jacobian = jacobian_at(problem, theta)
    return np.linalg.inv(jacobian) if len(jacobian) == problem.size else np.linalg.pinv(jacobian)


def score(fit: Fit) -> Array:
    """The gradient at the estimate."""
    problem, theta = interior(fit, "The score")
    with np.errstate(all="ignore"):
        gradient = gradient_of(problem.evaluate(theta[None], np.zeros(1, int))[0], problem.size)
        if problem.parameters.levels and len(problem.parameters.names) == problem.size:
            return scipy.sparse.linalg.spsolve(problem.parameters.jacobian(theta, 0).T, gradient)
        return gradient @ _to_named(problem, theta)


def information(fit: Fit, kind: str) -> Array:
    """The observed or expected information at the estimate."""
    require_choice("kind of information", kind, ("observed", "expected"))
    problem, theta = interior(fit, "The information")
    with np.errstate(all="ignore"):
        # The lone families of rows and labels are exponential ones, for which the two agree at the estimate.
        if kind == "observed" or type(fit.model) in JOINT.values():
            matrix = -unpack(fit.search("").sums[fit.member], problem.size)[2]
        else:
            matrix = -_expected_hessian(problem, theta)
        change = _to_named(problem, theta)
    return change.T @ matrix @ change


def _expected_hessian(problem: Problem, theta: Array) -> Array:
    """Where rows differ, each has hundreds of ideal values, so the rows are taken a block at a time."""
    rows = rows_of(problem)
    if rows is None or not rows.parameters.by_row or rows.sample.size <= BLOCK:
        return hessian_at(expected_problem(problem, theta), theta)
    sample, plain = rows.sample, ModelSearch(rows.model, rows.sample, rows.designs)
    total = hessian_at(problem, theta) - hessian_at(plain.problem, theta)  # a prior's part
    for first in range(0, sample.size, BLOCK):
        block = sample.take(np.arange(first, min(first + BLOCK, sample.size)))
        block.low, block.high = sample.low, sample.high
        total += hessian_at(expected_problem(plain.changed(sample=block).problem, theta), theta)
    return total


def expected_problem(problem: Problem, theta: Array, least: float = 0.0) -> Problem:
    """The likelihood of an ideal sample: each row's values spread out as the model at `theta` says.

    Its objective at any coordinates is the expectation, under `theta`, of the real one. Points that
    have no more than the share `least` of a row are left out.
    """
    if (rows := rows_of(problem)) is None or rows.sample.censored:
        raise DataError(
            "The expected information needs a family and uncensored data: with censoring it depends on how the "
            "censoring came about. Use the observed information."
        )
    sample = rows.sample
    at = problem.likelihood.distribution(theta, 0).at
    points, weights = expectation.nodes(rows.model, at)
    if points.ndim == 1:
        columns = {"y": points, "weights": weights * sample.nobs[0]}
    else:
        columns = {name: tiled(column, len(points)) for name, column in sample.columns.items()}
        columns |= {"y": points.ravel(), "weights": (weights * sample.columns.get("weights", 1.0)).ravel()}
    ideal = Sample(columns)
    low, high = rows.model.ends(at)
    # Outer points can round onto an end of the support, where the density is singular.
    inside = rows.model.discrete | ((points > low) & (points < high))
    ideal = ideal.take(np.flatnonzero(np.ravel(inside & rows.model.support.contains(points) & (weights > least))))
    ideal.low, ideal.high = sample.low, sample.high
    return problem.variant(sample=ideal)
