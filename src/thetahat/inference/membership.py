"""The probability that a value came from each component of a mixture."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import as_floats, by_position
from thetahat.data.censored import as_censored
from thetahat.data.matrix import as_rows
from thetahat.errors import DataError
from thetahat.models.components import normalise
from thetahat.models.joint_mixture import JointMixture
from thetahat.models.mixture import mixture_in

if TYPE_CHECKING:
    from thetahat.inference.fit import Fit


def responsibilities(fit: Fit, y: Any) -> Array:
    """A row for each value of `y`, which may be `Censored`, and a column for each component. NaN gives a row of NaN."""
    with np.errstate(all="ignore"):
        if isinstance(fit.dist, JointMixture):
            rows = as_rows(y, fit.dist.width)
            fit.dist.require_width(rows.shape[-1])
            terms = fit.dist.terms(rows.reshape(-1, rows.shape[-1]).T).reshape(-1, *rows.shape[:-1])
            missing = np.isnan(rows).any(axis=-1)
        else:
            terms, missing = _terms(fit, y)
        impossible = ~(normalise(terms) > -np.inf) & ~missing
    if impossible.any():
        raise DataError(
            f"No component gives the value in {by_position(int(impossible.argmax()))} a finite density above zero, so "
            "it belongs to none. Leave it out."
        )
    return np.moveaxis(np.where(missing, np.nan, np.where(terms > 1e-130, terms, 0.0)), 0, -1)


def _terms(fit: Fit, y: Any) -> tuple[Array, Array]:
    """The log of each component's weight times its likelihood, and which values are missing."""
    if (mixture := mixture_in(fit.dist)) is None:
        raise DataError(f"Responsibilities need a mixture, but this is a fit of {fit.family}. Fit th.Mixture(...).")
    censored, shift = as_censored(y), fit.dist.given.get("shift", 0.0)
    lower, upper = (as_floats(y, "y"),) * 2 if censored is None else censored.bounds(fit.extras.get("table"))
    lower, upper, at = lower - shift, upper - shift, mixture.at
    if (rows := max(map(np.size, vars(at).values()))) > 1 and lower.shape != (rows,):
        raise DataError(f"This mixture differs by row, so y must be the {rows:,} values that were fitted, in order.")
    logs = [component.logpdf(lower) for component in mixture.components]
    if censored is not None:
        logs = [
            np.where(lower == upper, *pair) for pair in zip(logs, mixture.probabilities(lower, upper, at), strict=True)
        ]
    terms = [weight + value for weight, value in zip(mixture.log_weights(at), logs, strict=True)]
    return np.array(np.broadcast_arrays(*terms)), np.isnan(lower)
