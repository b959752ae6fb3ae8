"""Quantile residuals (Dunn and Smyth, 1996): each row's place in its fitted distribution, on the normal scale."""

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.data.arrays import require_whole_number
from thetahat.errors import DataError
from thetahat.families.model import Model, univariate
from thetahat.inference.curves import curve_of, scatter, whitened_residuals
from thetahat.inference.fit import Fit
from thetahat.inference.predict import require_family
from thetahat.inference.resampling.refits import Recipe
from thetahat.inference.resampling.simulation import on_rows

SLIVER = 1e-5  # of the typical length of a tail, which is its probability over the density


def residuals(fit: Fit, seed: int = 0) -> Array:
    """One residual for each row that was fitted. A count or a censored row gets a random place within its range."""
    if curve := curve_of(fit):
        with np.errstate(all="ignore"):
            return whitened_residuals(curve, fit) / scatter(curve, fit)
    require_family(fit, "A quantile residual")
    if fit.stored_rss == 0 and "sigma" in fit.params:
        raise DataError("This fit is exact, so its errors have no spread and no distribution. Plot its 'regression'.")
    columns, dist = Recipe.of(fit, "A residual").sample.columns, univariate(fit.dist)
    lower, upper = columns["y"], columns.get("upper", columns["y"])
    exact = lower == upper
    with np.errstate(all="ignore"):
        upper = np.where(exact, dist.canonical(upper, dist.at), upper)
        below, above = _log_tails(dist, upper)
        if dist.discrete or not exact.all():
            rows = slice(None) if dist.discrete else np.flatnonzero(~exact)
            # A stream of its own: the seed's first may be the one from which a user simulated the data.
            share = np.random.default_rng(require_whole_number(seed, "seed", 0)).spawn(1)[0].random(len(lower))[rows]
            from_below, from_above = _log_tails(on_rows(dist, rows), np.where(exact, upper - 1, lower)[rows])
            near, far = np.log(share), np.log1p(-share)
            below[rows] = np.logaddexp(near + below[rows], far + from_below)
            above[rows] = np.logaddexp(near + above[rows], far + from_above)
        tail = np.minimum(below, above)  # the smaller one holds the digits
        if fit.status == "boundary":
            # The value that sets an end of the support has no tail; it gets that of a sample's extreme.
            on_end = tail == -np.inf
            if not dist.discrete and exact.any():  # an end that is only approached leaves a tail of no length
                length = np.nan_to_num(np.exp(tail - dist.logpdf(upper)))
                on_end |= exact & (length < SLIVER * np.median(length[exact]))
            tail = np.where(on_end, -np.log(2 * len(tail)), tail)
        return np.where(below < above, 1, -1) * scipy.special.ndtri_exp(tail)


def _log_tails(dist: Model, values: Array) -> tuple[Array, Array]:
    return np.array(dist.logcdf(values)), np.array(dist.logsf(values))
