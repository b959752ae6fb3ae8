"""The first-order bias of maximum likelihood (Cox and Snell, 1968), from derivatives of the scores."""

from dataclasses import replace

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import show
from thetahat.errors import DataError
from thetahat.inference.fit import Fit
from thetahat.inference.information import expected_problem, hessian_at, interior, jacobian_at
from thetahat.numerics.differences import change_along
from thetahat.objective.named_values import independent, locate
from thetahat.objective.problem import Problem
from thetahat.objective.terms.rows import rows_of

STEP = 1e-3  # of a finite difference, in standard errors
MOST_COEFFICIENTS = 300  # with a factor; the work is the rows times their number squared
MOST_IDEAL_CELLS = 40_000  # rows times parameters; beyond it, averages over the rows are as good as expectations


def debiased(fit: Fit) -> Fit:
    """The fit with each estimate, as it is named, less its bias of order 1/n."""
    if fit.is_debiased:
        return fit
    if fit.method != "mle" or fit.options.weight_kind == "sampling":
        kind = "sampling weights" if fit.method == "mle" else f"the method {fit.method!r}"
        raise DataError(
            f"The Cox-Snell bias is that of plain maximum likelihood, but this fit uses {kind}. Estimate its bias from "
            "fit.bootstrap()."
        )
    problem, theta = interior(fit, "The Cox-Snell bias")
    if not fit.params:
        return fit
    if problem.parameters.levels and problem.size > MOST_COEFFICIENTS:
        raise DataError(
            f"The Cox-Snell bias is limited to {MOST_COEFFICIENTS} coefficients, and this fit has {problem.size:,}. "
            "Estimate the bias from fit.bootstrap()."
        )
    with np.errstate(all="ignore"):
        smooth = not problem.plan.kink and np.isfinite(fit.cov).all()
        values = fit.vector - _bias(_averaged(problem, theta), theta) if smooth else np.full(1, np.nan)
        if not np.isfinite(values).all():
            raise DataError(
                f"The Cox-Snell bias needs three derivatives of the likelihood, which {fit.family} lacks here. "
                "Estimate the bias from fit.bootstrap()."
            )
        for name, value, domain in zip(fit.labels, values, fit.domains, strict=True):
            if not domain.contains(value):
                raise DataError(
                    f"Less its bias, {name} would be {show(value)}, but it must be {domain.rule}: the sample is too "
                    "small for a first-order correction. Use a prior, or keep the estimate and its profile interval."
                )
        places = independent(jacobian_at(problem, theta))
        moved = locate(problem.parameters, places, values[None, places], theta[None], np.zeros(1, int))[0]
        dist = problem.likelihood.distribution(moved, 0)
    note = "The estimates are less their first-order bias; the errors, log-likelihood and profiles are the maximum's."
    return replace(fit, params=fit.by_name(values), notes=(*fit.notes, note), is_debiased=True, stored_dist=dist)


def _averaged(problem: Problem, theta: Array) -> Problem:
    """The problem whose sums are expectations under the model. Where there is none, the rows stand in for it."""
    if (rows := rows_of(problem)) is None or rows.sample.censored:
        return problem
    if rows.parameters.by_row and rows.sample.size * problem.size > MOST_IDEAL_CELLS:
        return problem
    return expected_problem(problem, theta, 1e-9 if rows.model.moving_support else 0.0)


def _bias(problem: Problem, theta: Array) -> Array:
    """K^-1 times the sum, over axes e of unit information, of (E[l_ij l_e] + E[l_ije] / 2) e_j; then in the names."""
    try:
        scores, weights = problem.likelihood.unit_scores(theta)
        axes = np.linalg.inv(np.linalg.cholesky(-hessian_at(problem, theta)))
    except np.linalg.LinAlgError:
        return np.full(1, np.nan)
    # Along each axis the scores' variance is 1 under the model, and what the rows show where they stand in for it.
    whitened = scores @ axes.T
    variances, turn = np.linalg.eigh(np.nan_to_num(whitened.T * weights @ whitened))
    axes, total, bend = turn.T @ axes, np.zeros(problem.size), 0.0
    derivatives = (
        lambda point: problem.likelihood.unit_scores(point)[0],
        lambda point: hessian_at(problem, point),
        lambda point: jacobian_at(problem, point),
    )
    for axis, variance in zip(axes, variances, strict=True):
        of_scores, of_hessian, of_jacobian = (change_along(each, theta, STEP * axis) / STEP for each in derivatives)
        total += (weights * (scores @ axis)) @ of_scores + variance * of_hessian @ axis / 2
        bend += variance * of_jacobian @ axis / 2
    return jacobian_at(problem, theta) @ (axes.T @ (axes @ total)) + bend
