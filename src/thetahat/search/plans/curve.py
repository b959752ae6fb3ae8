"""The search plan of a curve, from the starts that least squares proposes."""

from __future__ import annotations

from functools import partial

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.plan import FAR, Edge, plan_from
from thetahat.objective.problem import Problem
from thetahat.objective.terms.curve import CurveLikelihood, ShearedParameters
from thetahat.objective.terms.curve_rows import Curve, Tangent
from thetahat.search.curve_starts import CurveSearch, bounds_reached
from thetahat.search.least_squares import inside, sizes
from thetahat.search.plans.edges import carry_held

COLLINEAR = 1e-2  # the singular value below which J'J, in the user's parameters, would look like that of a ridge
RUNAWAY = "Try another start, fix one of them, or use a simpler curve."


def curve_problem(curve: Curve, wide: bool = True) -> Problem:
    """The problem of fitting the curve. Unless it is `wide`, the search stays near the minimum of the curve's start."""
    search = CurveSearch(curve, wide) if curve.size else None
    best, starts = (search.best, search.starts()) if search else (curve.tangent(curve.start), curve.start[None])
    ends = bounds_reached(curve, best.values)
    if ends:
        at_ends = np.array([ends.get(name, value) for name, value in zip(curve.names, best.values, strict=True)])
        starts = at_ends[None]
    elif best.rank < curve.size and not (search and search.jumps(best).any()):
        # The verdict tells a ridge from a runaway by the way back to the first start.
        starts = np.vstack([curve.start, starts])
    parameters = _parameters(curve, None if ends else best)
    # A start that Gauss-Newton steps could not finish needs the rest of the Hessian.
    unsettled = not ends and best.rank == curve.size and best.offset > 3e-9 * np.sqrt(best.rss) + 8 * best.rounding
    likelihood = CurveLikelihood(curve, parameters, best, full_hessian=unsettled)
    theta = parameters.locate(inside(curve, starts, 0.01))
    plan = plan_from(theta[:1])._replace(
        starts=theta[:, None].copy,
        frame=partial(_frame, likelihood),
        edges=[_edge(curve, best.values, ends)].copy if ends else tuple,
        may_end_at_edge=partial(_may_end_at_edge, curve),
        runaway=RUNAWAY,
    )
    return Problem(parameters, likelihood, plan)


def _parameters(curve: Curve, best: Tangent | None) -> ShearedParameters:
    """Coordinates in which the unbounded parameters follow the others, if they are nearly collinear."""
    centre, shear = np.zeros(curve.size), np.eye(curve.size)
    if best and best.rank == curve.size and best.least_singular_value < COLLINEAR:
        order = np.argsort(~curve.linear, kind="stable")
        centre, slope, _ = curve.parameters.scale.forward(best.values)
        triangle = np.linalg.qr((best.slopes.T / slope)[:, order]).R
        shear[np.ix_(order, order)] = np.linalg.inv(triangle / triangle.diagonal()[:, None])
        shear, centre = np.where(curve.linear[:, None], shear, np.eye(curve.size)), np.nan_to_num(centre)
    return ShearedParameters(curve, centre, shear)


def _frame(likelihood: CurveLikelihood, theta: Array, which: Array) -> Array:
    """A unit moves each row by about its error, but is short beside the way that a parameter has run from its start."""
    curve, unit = likelihood.curve, np.ones_like(theta)
    for row, point in zip(unit, theta, strict=True):
        tangent, change = likelihood.tangent(point)
        height = max(np.sqrt(curve.variance(tangent.rss) * curve.y.size), 1e8 * tangent.rounding)
        lengths = np.linalg.norm(change.T @ tangent.slopes, axis=1) if change[0, 1:].any() else tangent.lengths
        most = np.maximum(1e-3 * np.abs(tangent.values), 10 * sizes(curve.start))
        row[curve.linear] = np.fmin(height / lengths, most)[curve.linear]
    reach = np.where(curve.linear, np.inf, FAR)
    return np.concatenate([unit, theta - reach, theta + reach], axis=1)


def _may_end_at_edge(curve: Curve, running: Array) -> bool:
    return bool((np.isfinite(curve.low) & np.isfinite(curve.high))[running].all())


def _edge(curve: Curve, values: Array, ends: dict[str, float]) -> Edge:
    """The same curve with some parameters held on their bounds."""
    places = ", ".join(f"{name} = {end:g}" for name, end in ends.items())
    note = f"The fit is best at a bound, {places}, where there is no standard error."
    inner = curve_problem(curve.changed(values, ends), wide=False)
    return Edge(inner, partial(carry_held, curve.names, inner.parameters.names, ends), note=note)
