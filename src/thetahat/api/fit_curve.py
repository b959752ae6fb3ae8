"""`fit_curve`: nonlinear least squares."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.api.maximize import read_parameters
from thetahat.data.alignment import require_aligned
from thetahat.data.arrays import as_floats, by_position, require_rows
from thetahat.errors import DataError, NotIdentified
from thetahat.inference.curve_result import curve_fit
from thetahat.inference.fit import Fit
from thetahat.objective.terms.curve_rows import Curve, Errors


def fit_curve(
    f: Callable[..., Any],
    x: Any,
    y: Any,
    start: Mapping[str, float],
    *,
    sigma: Any = None,
    bounds: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> Fit:
    """Fit `y = f(x, b1, b2, ...)` by least squares, with the classical standard errors.

    Args:
        f: the curve, as a function of x and then of its parameters by name.
        x: an array of any shape, passed to `f` as it is.
        y: the values to fit, in the shape that `f` returns.
        start: a value for each parameter to estimate.
        sigma: known error bars, a number or one for each value; or the covariance matrix of the values.
            The standard errors then come from these, and not from the size of the residuals.
        bounds: the range of some parameters: `th.positive`, `th.unit` or `th.interval(a, b)`.
        fixed: values at which to hold some parameters.
    """
    parameters = read_parameters(f, 1, start, bounds, fixed)
    columns = {f"x[{j}]": column for j, column in enumerate(x[:100])} if isinstance(x, list | tuple) else {}
    require_aligned({"x": x, **columns, "y": y, "sigma": sigma if np.ndim(sigma) <= np.ndim(y) else None})
    x, y = _finite(x, "x"), _finite(y, "y")
    if x.ndim == y.ndim == 1 and len(x) != len(y):
        raise DataError(f"x has {len(x):,} rows and y has {len(y):,}; they must be as many.")
    if not y.size:
        raise DataError("y has no values, so there is nothing to fit.")
    if y.size < len(parameters[0]):
        raise NotIdentified(f"{y.size} values cannot determine {', '.join(parameters[0])}. Fix some, or add data.")
    with np.errstate(all="ignore"):
        return curve_fit(Curve(f, *parameters, x, y, _errors(sigma, y)))


def _finite(values: Any, name: str) -> Array:
    array = np.array(as_floats(values, name))
    rule = "it must be a finite number. Fill it in, or leave that row out"
    place = by_position if array.ndim < 2 else lambda i: f"entry {tuple(map(int, np.unravel_index(i, array.shape)))}"
    require_rows(np.isfinite(array).ravel(), array.ravel(), name, rule, place)
    return array


def _errors(sigma: Any, y: Array) -> Errors:
    if sigma is None:
        return Errors()
    bars = _finite(sigma, "sigma")
    if bars.shape == (y.size, y.size) != y.shape:
        return _correlated(bars, y)
    if bars.ndim and bars.shape != y.shape:
        raise DataError(
            f"sigma has shape {bars.shape} and y has shape {y.shape}; give one error bar for each value, or their "
            f"covariance matrix, of shape {(y.size, y.size)}."
        )
    require_rows(bars.ravel() > 0, bars.ravel(), "sigma", "an error bar must be above 0", by_position)
    return Errors(bars + np.zeros(y.shape))


def _correlated(cov: Array, y: Array) -> Errors:
    require_rows(cov.diagonal() > 0, cov.diagonal(), "The diagonal of sigma", "a variance must be above 0", by_position)
    bars = np.sqrt(cov.diagonal())
    asymmetry = np.abs(cov - cov.T) / bars / bars[:, None]
    if asymmetry.max() > 1e-8:
        i, j = np.unravel_index(asymmetry.argmax(), cov.shape)
        raise DataError(
            f"sigma[{i}, {j}] is {cov[i, j]:.9g} and sigma[{j}, {i}] is {cov[j, i]:.9g}, but a covariance matrix must "
            "be symmetric. Give the whole matrix, and not a triangle or a factor of it."
        )
    factor, failed = scipy.linalg.lapack.dpotrf(cov, lower=True)
    if failed or (factor.diagonal() < 1e-7 * bars).any():
        row = failed - 1 if failed else (factor.diagonal() < 1e-7 * bars).argmax()
        raise DataError(
            f"sigma is not positive definite: the rows before row {row} leave that one no variance of its own. Check "
            "the correlations, add each value's independent variance to the diagonal, or leave that row out."
        )
    return Errors(bars.reshape(y.shape), factor)
