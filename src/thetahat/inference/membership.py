"""The probability that a value came from each component of a mixture."""

from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.alignment import require_aligned
from thetahat.data.arrays import as_floats, by_position
from thetahat.data.censored import as_censored
from thetahat.data.matrix import as_rows
from thetahat.data.table import resolve
from thetahat.errors import DataError
from thetahat.families.model import Model, univariate
from thetahat.inference.fit import Fit
from thetahat.inference.predict import new_rows
from thetahat.inference.resampling.refits import Recipe
from thetahat.models.composites.components import normalise
from thetahat.models.composites.joint_mixture import JointMixture


def responsibilities(fit: Fit, y: Any, at: Any = None) -> Array:
    """A row for each value of `y`, which may be `Censored`, and a column for each component. NaN gives a row of NaN."""
    with np.errstate(all="ignore"):
        if isinstance(fit.dist, JointMixture):
            rows = as_rows(y, fit.dist.width)
            fit.dist.require_width(rows.shape[-1])
            terms = fit.dist.terms(rows.reshape(-1, rows.shape[-1]).T).reshape(-1, *rows.shape[:-1])
            missing = np.isnan(rows).any(axis=-1)
        else:
            terms, missing = _terms(fit, y, at)
        impossible = ~(normalise(terms) > -np.inf) & ~missing
    if impossible.any():
        raise DataError(
            f"No component gives the value in {by_position(int(impossible.argmax()))} a finite density above zero, so "
            "it belongs to none. Leave it out."
        )
    return np.moveaxis(np.where(missing, np.nan, np.where(terms > 1e-130, terms, 0.0)), 0, -1)


def _terms(fit: Fit, y: Any, at: Any) -> tuple[Array, Array]:
    """The log of each component's weight times its likelihood, and which values are missing."""
    if not isinstance(fit.model, Model) or not fit.model.mixture:
        raise DataError(f"Responsibilities need a mixture, but this is a fit of {fit.family}. Fit th.Mixture(...).")
    table = fit.origin.table if at is None else new_rows(at, "at=")
    if at is not None:
        require_aligned({"y": y, "at": table})
    if (censored := as_censored(y)) is not None:
        lower, upper = censored.bounds(table)
    else:
        lower = upper = resolve(y, table, "y") if isinstance(y, str) else as_floats(y, "y")
    dist = univariate(fit.dist) if at is None else fit.predict(table)
    mixture, in_units = dist.mixture, partial(dist.in_base_units, at=dist.at)
    rows = np.broadcast_shapes(np.shape(in_units(0.0)), *map(np.shape, vars(mixture.at).values()))
    if at is None and rows and not _are_fitted(fit, lower):
        raise DataError(
            "This mixture differs by row, and y is not the values that were fitted, in their order. Give the columns "
            "of its rows too: responsibilities(y, at=table)."
        )
    if rows not in ((), (1,), lower.shape):
        raise DataError(f"y has {lower.size:,} values and at= has {rows[0]:,} rows; they must be as many.")
    logs = mixture.logpdfs(in_units(lower), mixture.at)
    if censored is not None:
        first, last = dist.window(dist.at)  # a range reaches no further than what can be observed
        ranges = mixture.probabilities(
            in_units(np.maximum(lower, first)), in_units(np.minimum(upper, last)), mixture.at
        )
        logs = [np.where(lower == upper, *pair) for pair in zip(logs, ranges, strict=True)]
    terms = [weight + value for weight, value in zip(mixture.log_weights(mixture.at), logs, strict=True)]
    return np.fmax(np.array(np.broadcast_arrays(*terms)), -np.inf), np.isnan(lower)


def _are_fitted(fit: Fit, values: Array) -> bool:
    """Whether these are the fit's own values. The sample has -inf for a lower end that is outside the support."""
    fitted = Recipe.of(fit, "Pairing values with the fitted rows").sample.columns["y"]
    return values.shape == fitted.shape and bool(((values == fitted) | (fitted == -np.inf)).all())
