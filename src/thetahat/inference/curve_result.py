"""Solve for a curve, and give its fit the classical covariance."""

from typing import cast

import numpy as np

from thetahat.inference.fit import Fit
from thetahat.inference.result import fit_from
from thetahat.objective.terms.curve import CurveLikelihood
from thetahat.objective.terms.curve_rows import Curve
from thetahat.objective.terms.term import unpack
from thetahat.search.plans.curve import curve_problem
from thetahat.search.solve import solve

AT_JUMP = (
    "The curve jumps with {}, where values close by fit as well and there is no standard error. Use "
    "confint(method='bootstrap')."
)


def curve_fit(curve: Curve, wide: bool = True) -> Fit:
    """The fit of a curve whose data has been checked."""
    with np.errstate(all="ignore"):
        outcomes = solve(curve_problem(curve, wide))
        if not outcomes.found()[0]:
            raise outcomes.error(0)
        inner = outcomes.innermost(0)
        likelihood = cast(CurveLikelihood, inner.problem.likelihood)
        free, values = likelihood.curve, outcomes.estimates[0][0]
        tangent, change = likelihood.tangent(inner.theta[0])
        heights = curve.heights(values)
        if free.trace and inner.interior()[0] and not free.agrees(free.target - tangent.residuals, heights):
            return curve_fit(curve.changed(curve.start, may_trace=False), wide)
        rss, known, spare = float(np.sum((curve.target - heights) ** 2)), curve.errors.known, curve.y.size - free.size
        variance = 1.0 if known else rss / spare if spare else np.nan
        cov, places = np.full((curve.size, curve.size), np.nan), [curve.names.index(name) for name in free.names]
        tangent, corners = likelihood.rounded(tangent)
        cov[np.ix_(places, places)] = tangent.inverse * variance
        if corners is not None or likelihood.full_hessian:
            # Only the solver needed that curvature. A corner's would make intervals start from steps of no length.
            slopes = change.T @ tangent.slopes
            unpack(inner.sums[0], free.size)[2][:] = -slopes @ slopes.T / free.variance(rss)
        jumps = [name for name, idle in zip(free.names, tangent.idle, strict=True) if idle and inner.interior()[0]]
        for place in map(curve.names.index, jumps):
            cov[place] = cov[:, place] = np.nan
        if not inner.interior()[0]:
            cov[np.isnan(outcomes.estimates[1][0])] = np.nan
    if known:
        note = f"The error bars are taken as known; rss is the chi-squared, on {spare} degrees of freedom."
    elif spare:
        note = f"The residual standard deviation is {np.sqrt(variance):.6g}, on {spare} degrees of freedom."
    else:
        note = "There are as many parameters as values, which leaves nothing from which to estimate the errors."
    return fit_from(
        outcomes,
        notes=(note, *[AT_JUMP.format(", ".join(jumps))] * bool(jumps)),
        stored_cov=cov,
        loglik=float(likelihood.loglik(rss)) if rss or known else np.inf,
        free=curve.size + (not known),
        method="least_squares",
        covariance="classical",
        fixed=curve.fixed,
        stored_rss=rss,
    )
