"""What follows from the fit of a curve."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import as_floats
from thetahat.inference.fit import Fit
from thetahat.objective.terms.curve import CurveLikelihood
from thetahat.objective.terms.curve_rows import Curve


def curve_of(fit: Fit) -> Curve | None:
    """The curve and data behind a fit, if it is of a curve and holds them."""
    likelihood = fit.outcomes and fit.outcomes.problem.likelihood
    return likelihood.curve if isinstance(likelihood, CurveLikelihood) else None


def curve_at(curve: Curve, params: Mapping[str, Any], x: Any) -> Array:
    """The curve with these parameters, at new values of x."""
    with np.errstate(all="ignore"):
        heights = curve.function(np.array(curve.x if x is None else as_floats(x, "x")), **params, **curve.fixed)
    return as_floats(heights, "The curve")[()]


def whitened_residuals(curve: Curve, fit: Fit) -> Array:
    """What the fit leaves unexplained, in the shape of y: in units of the errors, where those are known."""
    return (curve.target - curve.heights(fit.vector)).reshape(curve.y.shape)


def scatter(curve: Curve, fit: Fit) -> float:
    """The standard deviation of the whitened errors."""
    spare = curve.y.size - curve.size
    return 1.0 if curve.errors.known else float(np.sqrt(fit.rss / spare)) if spare else np.nan
