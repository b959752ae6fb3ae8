"""Confidence intervals: which method applies, and the ends that each gives."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import DataError, require_choice
from thetahat.families.links import Scale
from thetahat.inference.curves import curve_of
from thetahat.inference.fit import Fit
from thetahat.inference.intervals.ends import NO_EVENTS, degrees_of_freedom, profile_ends
from thetahat.inference.intervals.quantities import Formula, OfParameters, Quantities
from thetahat.inference.origin import BY_LIKELIHOOD
from thetahat.inference.sparse_inputs import choosing
from thetahat.numerics.arrowhead import require_dense
from thetahat.search.verdict.outcomes import PEAK, Outcomes

if TYPE_CHECKING:
    from thetahat.inference.resampling.bootstrap import Bootstrap

METHODS = ("auto", "profile", "wald", "wald_link", "bootstrap")
MOST_PROFILED_BY_DEFAULT = 500  # estimates of a regression; their profiles take that number to the fourth power in time


def tail_share(level: float, side: str) -> float:
    """The probability beyond an end of an interval of this level."""
    require_choice("side", side, ("both", "lower", "upper"))
    if not isinstance(level, Real) or not 0 < level < 1:
        raise DataError(f"level is {level!r}, but must be between 0 and 1, such as 0.95.")
    return (1 - level) / 2 if side == "both" else 1 - level


def critical_value(level: float, side: str) -> float:
    """The normal quantile for an interval of this level."""
    return -NormalDist().inv_cdf(tail_share(level, side))


def chosen_method(fit: Fit, method: str) -> str:
    """The method of interval that `method` stands for with this fit."""
    require_choice("interval method", method, METHODS)
    if method != "auto":
        return method
    too_wide = fit.designs and len(fit.domains) > MOST_PROFILED_BY_DEFAULT
    return "profile" if (has_likelihood_to_profile(fit) and not too_wide) or _has_curve_profile(fit) else "wald_link"


def has_likelihood_to_profile(fit: Fit) -> bool:
    """Whether a fit holds a likelihood that it has maximised, and takes to be right."""
    return fit.outcomes is not None and fit.covariance == "information" and fit.method in BY_LIKELIHOOD


def _has_curve_profile(fit: Fit) -> bool:
    """Whether a fit is of a curve without jumps, whose errors are known or are more than rounding."""
    if (curve := curve_of(fit)) is None or fit.covariance != "classical":
        return False
    if fit.status == "converged" and np.isnan(fit.cov).any():  # at a jump
        return False
    return curve.errors.known or (curve.y.size > curve.size and np.sqrt(fit.rss) > 1e5 * curve.rounding)


def confint(fit: Fit, level: float, method: str, side: str) -> dict[str, Any]:
    """The intervals of every estimate."""
    method = chosen_method(fit, method)
    critical_value(level, side)
    if method == "bootstrap":
        return refitted(fit).confint(level, side)
    with np.errstate(all="ignore"):
        ends = interval(fit, parameters(fit), np.sqrt(fit.stored_cov.diagonal()), level, method, side)
    if method == "profile":  # the data says nothing about a component that has no weight
        ends = np.where(np.isnan(fit.vector), [[d.low for d in fit.domains], [d.high for d in fit.domains]], ends)
    lows, highs = map(fit.by_name, ends)
    return {name: (lows[name], highs[name]) for name in fit.params}


def table(fit: Fit) -> Any:
    """Each estimate, its error, its 95% Wald interval on the link scale and, for a coefficient, a test of 0."""
    import pandas

    coefficients = {f"{name}.{column}" for name, design in fit.designs.items() for column in design.names}
    with np.errstate(all="ignore"):
        se = np.sqrt(fit.stored_cov.diagonal())
        low, high = interval(fit, parameters(fit), se, 0.95, "wald_link", "both")
        columns = {"estimate": fit.vector, "se": se, "low": low, "high": high}
        if coefficients:
            z = np.where([name in coefficients for name in fit.labels], fit.vector / se, np.nan)
            columns |= {"z": z, "pvalue": 2 * scipy.special.ndtr(-np.abs(z))}
    return pandas.DataFrame(columns, index=pandas.Index(fit.labels, name="parameter"))


def refitted(fit: Fit) -> Bootstrap:
    """The bootstrap of the kind that holds for this fit."""
    from thetahat.inference.resampling.bootstrap import suitable_kind

    return fit.bootstrap(kind=suitable_kind(fit))


def parameters(fit: Fit, names: Sequence[str] | None = None) -> OfParameters:
    """A fit's own estimates, or those with these labels, as quantities."""
    size = len(fit.domains)
    places = np.arange(size) if names is None else np.array([fit.labels.index(name) for name in names])
    scale = Scale.of([fit.domains[place] for place in places.tolist()])
    return OfParameters(Formula(choosing(places[:, None], size)), fit.vector[places], scale)


def interval(fit: Fit, quantities: Quantities, se: Array, level: float, method: str, side: str) -> Array:
    """The low and high ends by a profile or a Wald method. The unused end of a bound is the end of the range."""
    z, scale, values = critical_value(level, side), quantities.scale, quantities.values
    if method == "profile":
        ends = profile_interval(fit, quantities, level, side)
    else:
        steps = np.multiply.outer([-z, z], se)
        linked, slope, _ = scale.forward(values)
        on_link = (method == "wald_link") & (se > 0) & np.isfinite(linked)
        ends = np.where(on_link, scale.inverse(linked + steps * slope), values + steps)
    return one_sided(ends, scale, side)


def one_sided(ends: Array, scale: Scale, side: str) -> Array:
    """The ends, with the one that `side` leaves out moved to the end of the range."""
    return np.array([scale.low if side == "upper" else ends[0], scale.high if side == "lower" else ends[1]])


def profiled(fit: Fit) -> Outcomes:
    """The search behind a fit whose likelihood may be profiled."""
    if _has_curve_profile(fit):
        return fit.search("A profile")
    if curve_of(fit) and fit.covariance == "classical":
        raise DataError(
            "This curve has no profile: it jumps, or it fits exactly. For a jump, use confint(method='bootstrap'); "
            "for an exact fit, give the errors as sigma=."
        )
    if fit.method not in BY_LIKELIHOOD and not curve_of(fit):
        raise DataError(
            f"A profile needs a maximum of the likelihood, but this fit's method is {fit.method!r}. Use "
            "confint(method='wald_link'), which takes the method's own covariance, or method='bootstrap'."
        )
    if fit.covariance != "information":
        raise DataError(
            f"A profile takes the likelihood to be right, but this fit has a {fit.covariance} covariance because it "
            "may not be. Use confint(method='wald_link')."
        )
    outcomes = fit.search("A profile")
    if outcomes.problem.parameters.levels:
        require_dense(outcomes.problem.size, "A profile")
    inner = outcomes.innermost(fit.member)
    if inner.kind[fit.member] == PEAK and inner.is_irregular(fit.member):
        raise DataError(
            f"This fit has no profile interval: {inner.irregular[1]}, so the chi-squared law does not hold. "
            f"{inner.advice_when_irregular}"
        )
    return outcomes


def cutoff(level: float, degrees: Any = 1, side: str = "both") -> Any:
    """The drop in log-likelihood at the end of an interval: half a chi-squared quantile.

    With no events the likelihood is the chance of seeing none, so the end is where that is the tail's share.
    """
    regular = critical_value(level, side) ** 2 / 2
    if np.all(degrees == 1):
        return regular + np.zeros(np.shape(degrees))
    no_events = -np.log(tail_share(level, side))
    return np.select(
        [degrees == 1, degrees == NO_EVENTS], [regular, no_events], scipy.special.gammaincinv(degrees / 2, level)
    )


def profile_interval(fit: Fit, quantities: Quantities, level: float, side: str) -> Array:
    """The low and high ends of each quantity, where the profile has dropped by the cutoff."""
    outcomes = profiled(fit)
    if side != "both" and level <= 0.5:
        raise DataError(f"level is {level!r}, but a one-sided profile bound needs a level above 0.5, such as 0.95.")
    if not len(quantities.values):
        return np.empty((2, 0))
    degrees = degrees_of_freedom(outcomes, fit.member, quantities)
    drop = outcomes.problem.likelihood.calibrated(cutoff(level, degrees, side), degrees)
    return profile_ends(outcomes, fit.member, quantities, drop, side)
