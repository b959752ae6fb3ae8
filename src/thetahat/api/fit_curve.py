"""`fit_curve`: nonlinear least squares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.api.maximize import read_parameters
from thetahat.data.alignment import require_aligned
from thetahat.data.arrays import as_floats, by_position, require_rows
from thetahat.errors import DataError, NotIdentified
from thetahat.families.custom.function import name_of
from thetahat.inference.fit import Fit
from thetahat.objective.terms.curve import Curve
from thetahat.search.least_squares import Point, failure, least_squares
from thetahat.search.verdict.outcomes import PEAK, Outcomes

RUN_UP = 12  # a move in the log or logit that takes a parameter to within a few millionths of its bound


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
        sigma: known error bars, a number or one for each value. The standard errors then come from
            these, and not from the size of the residuals.
        bounds: the range of some parameters: `th.positive`, `th.unit` or `th.interval(a, b)`.
        fixed: values at which to hold some parameters.
    """
    parameters = read_parameters(f, 1, start, bounds, fixed)
    columns = {f"x[{j}]": column for j, column in enumerate(x[:100])} if isinstance(x, list | tuple) else {}
    require_aligned({"x": x, **columns, "y": y, "sigma": sigma})
    x, y = _finite(x, "x"), _finite(y, "y")
    if x.ndim == y.ndim == 1 and len(x) != len(y):
        raise DataError(f"x has {len(x):,} rows and y has {len(y):,}; they must be as many.")
    if not y.size:
        raise DataError("y has no values, so there is nothing to fit.")
    if y.size < len(parameters[0]):
        raise NotIdentified(f"{y.size} values cannot determine {', '.join(parameters[0])}. Fix some, or add data.")
    with np.errstate(all="ignore"):
        return _fit(Curve(x, y, None if sigma is None else _error_bars(sigma, y), f, *parameters))


def _fit(curve: Curve) -> Fit:
    """The fit of a curve whose data has been checked."""
    point, count, known = least_squares(curve), curve.y.size, curve.sigma is not None
    if not point.settled:
        return _at_bound(curve, point)
    values, jacobian = (part[0] for part in curve.parameters.report(point.theta[None], np.zeros(1, int)))
    variance = 1.0 if known else point.rss / (count - curve.size) if count > curve.size else np.nan
    theta, sums = point.theta[None], curve.sums(point.residuals, point.jacobian)[None]
    outcomes = Outcomes(curve.problem, np.array([PEAK]), theta, sums, sums[:, 0], np.zeros_like(theta))
    params = dict(zip(curve.names, values.tolist(), strict=True))
    if known:
        note = f"The error bars are taken as known; rss is the chi-squared, on {count - curve.size} degrees of freedom."
    elif count > curve.size:
        note = (
            f"The residual standard deviation is {np.sqrt(variance):.6g}, on {count - curve.size} degrees of freedom."
        )
    else:
        note = "There are as many parameters as values, which leaves nothing from which to estimate the errors."
    return Fit(
        family=name_of(curve.function, "curve"),
        params=params,
        stored_cov=jacobian @ point.inverse_information() @ jacobian.T * variance,
        loglik=float(outcomes.value[0]) if point.rss or known else np.inf,
        nobs=count,
        free=curve.size + (not known),
        status="converged",
        notes=(note,),
        domains=tuple(curve.domains),
        method="least_squares",
        covariance="classical",
        outcomes=outcomes,
        extras=_extras(curve, point.rss, params),
    )


def _at_bound(curve: Curve, point: Point) -> Fit:
    """The fit with each parameter that has run up against a bound held there."""
    values, ends = curve.named(point.theta), {}
    for name, domain, now, before in zip(curve.names, curve.domains, point.theta, curve.first, strict=True):
        end = domain.high if now > before else domain.low
        if abs(now - before) > RUN_UP and np.isfinite(end):
            ends[name] = np.float64(end)
    start = {name: float(values[name]) for name in curve.names if name not in ends}
    ranges = dict(zip(curve.names, curve.domains, strict=True))
    try:
        held = ends and _fit(Curve(curve.x, curve.y, curve.sigma, curve.function, start, ranges, curve.fixed | ends))
    except DataError:  # the curve is not defined at the bound itself
        held = None
    if not isinstance(held, Fit) or held.rss > point.rss * (1 + 1e-8):
        raise failure(curve, point)
    params = {name: float((ends | dict(held.params))[name]) for name in curve.names}
    cov, inner = np.full((curve.size, curve.size), np.nan), [curve.names.index(name) for name in start]
    cov[np.ix_(inner, inner)] = held.cov
    edges = ", ".join(f"{name} = {end:g}" for name, end in ends.items())
    return replace(
        held,
        params=params,
        stored_cov=cov,
        free=held.free + len(ends),
        status="boundary",
        notes=(*held.notes, f"The fit is best at a bound, {edges}, where there is no standard error."),
        domains=tuple(curve.domains),
        outcomes=None,
        extras=_extras(
            curve, held.rss, {name: float(v) for name, v in curve.named(curve.first).items() if name in params}
        ),
    )


def _extras(curve: Curve, rss: float, start: dict[str, float]) -> dict[str, Any]:
    data = (NamedCurve(curve), curve.x, curve.y, curve.sigma)
    return {"rss": rss, "fixed": curve.fixed, "curve": data, "refit": partial(_refit, curve, start)}


def _refit(curve: Curve, start: dict[str, float], y: Array) -> Fit:
    """The same curve through other values, for the bootstrap."""
    bounds = dict(zip(curve.names, curve.domains, strict=True))
    return fit_curve(curve.function, curve.x, y, start, sigma=curve.sigma, bounds=bounds, fixed=curve.fixed)


class NamedCurve:
    """The user's curve as a function of x and the estimated parameters alone, by position or by name."""

    def __init__(self, curve: Curve) -> None:
        self.curve, self.__name__ = curve, curve.family

    def __call__(self, x: Any, *values: float, **named: float) -> Any:
        return self.curve.function(x, **self.curve.fixed, **dict(zip(self.curve.names, values, strict=False)), **named)


def _finite(values: Any, name: str) -> Array:
    array = np.array(as_floats(values, name))
    rule = "it must be a finite number. Fill it in, or leave that row out"
    place = by_position if array.ndim < 2 else lambda i: f"entry {tuple(map(int, np.unravel_index(i, array.shape)))}"
    require_rows(np.isfinite(array).ravel(), array.ravel(), name, rule, place)
    return array


def _error_bars(sigma: Any, y: Array) -> Array:
    bars = _finite(sigma, "sigma")
    if bars.ndim and bars.shape != y.shape:
        raise DataError(f"sigma has shape {bars.shape} and y has shape {y.shape}; give one error bar for each value.")
    require_rows(bars.ravel() > 0, bars.ravel(), "sigma", "an error bar must be above 0", by_position)
    return bars + np.zeros(y.shape)
