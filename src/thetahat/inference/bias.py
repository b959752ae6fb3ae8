"""The first-order bias of maximum likelihood (Cox and Snell, 1968), from derivatives of the scores."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import show
from thetahat.errors import DataError
from thetahat.inference.information import expected_problem, interior
from thetahat.numerics.differences import change_along
from thetahat.objective.problem import Problem
from thetahat.objective.terms.rows import rows_of
from thetahat.objective.terms.term import unpack

if TYPE_CHECKING:
    from thetahat.inference.fit import Fit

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
        dist = problem.likelihood.distribution(_coordinates(problem, theta, values), 0)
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
    size, lone = problem.size, np.zeros(1, int)
    try:
        scores, weights = problem.likelihood.unit_scores(theta)
        axes = np.linalg.inv(np.linalg.cholesky(-unpack(problem.evaluate(theta[None], lone)[0], size)[2]))
    except np.linalg.LinAlgError:
        return np.full(1, np.nan)
    # Along each axis the scores' variance is 1 under the model, and what the rows show where they stand in for it.
    whitened = scores @ axes.T
    variances, turn = np.linalg.eigh(np.nan_to_num(whitened.T * weights @ whitened))
    axes, total, bend = turn.T @ axes, np.zeros(size), 0.0
    derivatives = (
        lambda point: problem.likelihood.unit_scores(point)[0],
        lambda point: unpack(problem.evaluate(point[None], lone)[0], size)[2],
        lambda point: problem.parameters.report(point[None], lone)[1][0],
    )
    for axis, variance in zip(axes, variances, strict=True):
        of_scores, of_hessian, of_jacobian = (change_along(each, theta, STEP * axis) / STEP for each in derivatives)
        total += (weights * (scores @ axis)) @ of_scores + variance * of_hessian @ axis / 2
        bend += variance * of_jacobian @ axis / 2
    return problem.parameters.report(theta[None], lone)[1][0] @ (axes.T @ (axes @ total)) + bend


def _coordinates(problem: Problem, theta: Array, values: Array) -> Array:
    """The coordinates of some named values that are near those at `theta`."""
    lone = np.zeros(1, int)
    unit = problem.plan.frame(theta[None], lone)[0, : problem.size]
    for _ in range(50):
        named, jacobian = (part[0] for part in problem.parameters.report(theta[None], lone))
        sizes = np.linalg.norm(jacobian * unit, axis=1)
        step = np.linalg.lstsq(jacobian * unit / sizes[:, None], (values - named) / sizes, rcond=None)[0]
        theta = theta + unit * step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-13:
            break
    return theta
