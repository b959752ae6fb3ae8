"""Confidence intervals: which method applies, and the ends that each gives."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from numbers import Real
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import DataError, require_choice
from thetahat.estimate.outcomes import AT_LIMIT, PEAK, Outcomes
from thetahat.inference.quantities import Formula, Measure, OfParameters, Quantities
from thetahat.inference.region import OFF_THE_END, Face, faces
from thetahat.inference.scale import Scale
from thetahat.inference.tracing import extremes, footholds

if TYPE_CHECKING:
    from thetahat.inference.fit import Fit

METHODS = ("auto", "profile", "wald", "wald_link", "bootstrap")
BY_LIKELIHOOD = ("mle", "map", "firth")


def critical_value(level: float, side: str) -> float:
    """The normal quantile for an interval of this level."""
    require_choice("side", side, ("both", "lower", "upper"))
    if not isinstance(level, Real) or not 0 < level < 1:
        raise DataError(f"level is {level!r}, but must be between 0 and 1, such as 0.95.")
    return -NormalDist().inv_cdf((1 - level) / 2 if side == "both" else 1 - level)


def chosen_method(fit: Fit, method: str) -> str:
    """The method of interval that `method` stands for with this fit."""
    require_choice("interval method", method, METHODS)
    if method != "auto":
        return method
    profiled = fit.outcomes is not None and fit.covariance == "information" and fit.method in BY_LIKELIHOOD
    return "profile" if profiled else "wald_link"


def confint(fit: Fit, level: float, method: str, side: str) -> dict[str, Any]:
    """The intervals of every estimate."""
    method = chosen_method(fit, method)
    critical_value(level, side)
    if method == "bootstrap":
        return refitted(fit).confint(level, side)
    with np.errstate(all="ignore"):
        ends = interval(fit, parameters(fit), np.sqrt(fit.cov.diagonal()), level, method, side)
    if method == "profile":  # the data says nothing about a component that has no weight
        ends = np.where(np.isnan(fit.vector), [[d.low for d in fit.domains], [d.high for d in fit.domains]], ends)
    lows, highs = map(fit.by_name, ends)
    return {name: (lows[name], highs[name]) for name in fit.params}


def refitted(fit: Fit) -> Any:
    """The bootstrap of the kind that holds for this fit."""
    from thetahat.inference.bootstrap import suitable_kind

    return fit.bootstrap(kind=suitable_kind(fit))


def parameters(fit: Fit) -> OfParameters:
    """A fit's own estimates, as quantities."""
    return OfParameters(Formula(np.eye(len(fit.domains))[:, None]), fit.vector, Scale.of(fit.domains))


def interval(fit: Fit, quantities: Quantities, se: Array, level: float, method: str, side: str) -> Array:
    """The low and high ends by a profile or a Wald method. The unused end of a bound is the end of the range."""
    z, scale, values = critical_value(level, side), quantities.scale, quantities.values
    if method == "profile":
        ends = profile_ends(profiled(fit), fit.member, quantities, level, side)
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
    if fit.method not in BY_LIKELIHOOD:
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
    inner = outcomes.innermost(fit.member)
    if inner.kind[fit.member] == PEAK:
        where, why = inner.irregular
        if where is not False and np.broadcast_to(where, len(inner.kind))[fit.member]:
            raise DataError(
                f"This fit has no profile interval: {why}, so the chi-squared law does not hold. Use "
                "confint(method='bootstrap'), or fit with method='spacings'."
            )
    return outcomes


def cutoff(level: float, degrees: Any = 1, side: str = "both") -> Any:
    """The drop in log-likelihood at the end of an interval: half a chi-squared quantile."""
    regular = critical_value(level, side) ** 2 / 2
    return (
        regular
        if np.all(degrees == 1)
        else np.where(degrees == 1, regular, scipy.special.gammaincinv(degrees / 2, level))
    )


def degrees_of_freedom(outcomes: Outcomes, member: int, quantities: Quantities) -> Array:
    """1 for each quantity, but 2 for each end of the data that sets it and pushes it the same way."""
    index = np.arange(len(quantities.values))
    on_data = outcomes.kind[member] == AT_LIMIT and outcomes.limits[outcomes.limit[member]][0].at_data_end
    if not on_data:
        return np.ones_like(index)
    face = next(faces(outcomes, member, -np.inf))
    measure = Measure(face, quantities.on(face), quantities.scale)
    gradient = measure.slopes(np.tile(face.origin, (len(index), 1)), index)[1]
    pushes = gradient[:, face.folds] / (2 * OFF_THE_END)
    gradient[:, face.folds] = 0
    regular = np.linalg.norm(gradient @ face.axes, axis=1) + 1e-6 * np.abs(pushes).max(axis=1)
    ends = np.maximum((pushes > regular[:, None]).sum(axis=1), (pushes < -regular[:, None]).sum(axis=1))
    return np.maximum(2 * ends, 1)


def explorable(face: Face) -> list[Face]:
    """The face, with each origin from which a profile should be followed."""
    return [face] if face.is_peak or len(face.folds) or not face.problem.size else footholds(face)


def profile_ends(outcomes: Outcomes, member: int, quantities: Quantities, level: float, side: str) -> Array:
    """The least and greatest value of each quantity over the faces, where the likelihood is above the cutoff."""
    count, scale = len(quantities.values), quantities.scale
    if side != "both" and level <= 0.5:
        raise DataError(f"level is {level!r}, but a one-sided profile bound needs a level above 0.5, such as 0.95.")
    if not count:
        return np.empty((2, 0))
    drop = cutoff(level, degrees_of_freedom(outcomes, member, quantities), side) + np.zeros(count)
    index, sign, floor = np.tile(np.arange(count), 2), np.repeat([-1.0, 1.0], count), outcomes.value[member] - drop
    wanted = sign != {"both": 0, "lower": 1, "upper": -1}[side]
    found = list(faces(outcomes, member, floor.min()))
    # At a boundary the estimate is exact, where a search only comes near it.
    exact = np.tile(quantities.values, 2) if _at_boundary(outcomes, member, found) else np.full(2 * count, np.nan)
    furthest = sign * scale.forward(exact, index)[0]
    # Limits go first: they show at once which ends are open.
    for face in chain.from_iterable(map(explorable, sorted(found, key=lambda face: -len(face.edges)))):
        if len(runs := np.flatnonzero(wanted & (furthest != np.inf) & (face.sums[0] > floor[index]))):
            ends = _on_face(face, quantities, index[runs], sign[runs], floor[index[runs]])
            furthest[runs] = np.fmax(furthest[runs], sign[runs] * ends)
    furthest[(sign > 0) & (furthest > 30) & np.isfinite(scale.high[index])] = np.inf  # within rounding of the bound
    at_estimate = furthest <= sign * scale.forward(exact, index)[0]
    return np.where(at_estimate, exact, scale.inverse(sign * furthest, index)).reshape(2, count)


def _at_boundary(outcomes: Outcomes, member: int, found: list[Face]) -> bool:
    return outcomes.kind[member] != PEAK or not found[0].is_peak


def _on_face(face: Face, quantities: Quantities, index: Array, sign: Array, floor: Array) -> Array:
    """The ends on one face, on the link scale."""
    measure = Measure(face, quantities.on(face), quantities.scale)
    ends = measure.values(np.tile(face.origin, (len(index), 1)), index)
    if not face.problem.size:
        return ends
    traced = np.isfinite(ends)
    # A parameter that a limit sends to its edge stays there; any other infinite value may not.
    doubtful = quantities.has_poles or not (traced.all() or (face.edges and isinstance(quantities, OfParameters)))
    for point in _corners(face, floor.max()) if doubtful else ():
        there, spots = replace(measure, face=face.moved(point)), np.tile(point, (len(index), 1))
        values, inside = there.values(spots, index), there.face.sums[0] > floor
        # An infinite mean, or a tail of zero, may hold in one part of the region and not in another.
        unbounded = inside & (sign * values == np.inf)
        ends[unbounded], traced[unbounded] = values[unbounded], False
        if len(runs := np.flatnonzero(inside & (sign * ends == -np.inf) & np.isfinite(there.spread(spots, index)))):
            ends[runs] = extremes(there, index[runs], sign[runs], floor[runs])[0]
    if quantities.has_plateaus:
        level = traced & (measure.spread(np.tile(face.origin, (len(index), 1)), index) == 0)
        ends = np.where(level, sign * np.fmax(sign * ends, _past_plateaus(measure, index, sign, floor)), ends)
        traced &= ~level
    ends[traced] = extremes(measure, index[traced], sign[traced], floor[traced])[0]
    return ends


def _past_plateaus(measure: Measure, index: Array, sign: Array, floor: Array) -> Array:
    """The furthest values, times `sign`, that are reached from the parameters' own ends, where there may be a slope."""
    furthest = np.full(len(index), -np.inf)
    for point in _corners(measure.face, floor.max(), coefficients=True):
        there, spots = replace(measure, face=measure.face.moved(point)), np.tile(point, (len(index), 1))
        values, inside = there.values(spots, index), there.face.sums[0] > floor
        sloping = there.values(spots + 1e-6 * (measure.face.origin - point), index) != values  # a jump is no slope
        if len(runs := np.flatnonzero(inside & sloping)):
            values[runs] = extremes(there, index[runs], sign[runs], floor[runs])[0]
        furthest = np.where(inside, np.fmax(furthest, sign * values), furthest)
    return furthest


def _corners(face: Face, floor: float, coefficients: bool = False) -> Array:
    """Points just inside the region, at the ends of the parameters and, if asked, of the coefficients."""
    names = face.source.names
    places = np.flatnonzero([coefficients or "." not in name for name in names]).repeat(2)
    measure = Measure(face, Formula(np.eye(len(names))[:, None]), face.links)
    near = np.full(len(places), floor + 0.002 * (face.sums[0] - floor))
    return extremes(measure, places, np.resize([-1.0, 1.0], len(places)), near)[1]
