"""The ends of profile intervals: the least and greatest value of each quantity where the likelihood is high enough."""

from itertools import chain

import numpy as np

from thetahat.aliases import Array
from thetahat.inference.intervals.extremes import extremes, on_other_peaks, on_rim
from thetahat.inference.intervals.faces import OFF_THE_END, Face, faces, is_at_data_end
from thetahat.inference.intervals.penalty_method import with_origins
from thetahat.inference.intervals.quantities import Formula, Measure, OfParameters, Quantities
from thetahat.inference.intervals.rough_functions import rough_ends
from thetahat.search.verdict.outcomes import PEAK, Outcomes

MOST_PEAKS = 3
NO_EVENTS = 0  # in place of degrees of freedom, where the likelihood is the chance of no event
AT_BOUND = 30.0  # on a logit scale, where a value rounds to its upper bound


def degrees_of_freedom(outcomes: Outcomes, member: int, quantities: Quantities) -> Array:
    """1 for each quantity, but 2 for each end of the data that sets it and pushes it the same way."""
    index = np.arange(len(quantities.values))
    if outcomes.certain()[member]:
        return np.full_like(index, NO_EVENTS)
    if outcomes.problem.parameters.empty.any():  # a category that was never seen
        return np.where(quantities.values == quantities.scale.low, NO_EVENTS, 1)
    if not is_at_data_end(outcomes, member):
        return np.ones_like(index)
    face = next(faces(outcomes, member, -np.inf))
    measure = quantities.measure(face)
    gradient = measure.slopes(face.origins(len(index)), index)[1]
    pushes = gradient[:, face.folds] / (2 * OFF_THE_END)
    gradient[:, face.folds] = 0
    regular = np.linalg.norm(gradient @ face.axes, axis=1) + 1e-6 * np.abs(pushes).max(axis=1)
    ends = np.maximum((pushes > regular[:, None]).sum(axis=1), (pushes < -regular[:, None]).sum(axis=1))
    if quantities.has_plateaus:  # with no slope to go by, an end that is read at all counts
        slopes = np.asarray(measure.formula.matrix) @ face.report(face.origin[None])[1][0]
        ends = np.where(pushes.any(axis=1) | (regular > 0), ends, slopes[:, :, face.folds].any(axis=(1, 2)))
    return np.maximum(2 * ends, 1)


def profile_ends(outcomes: Outcomes, member: int, quantities: Quantities, drop: Array, side: str) -> Array:
    """The low and high ends over all faces, where the objective is no more than `drop` below its maximum."""
    count, scale, top = len(quantities.values), quantities.scale, outcomes.value[member]
    # A run is one end of one quantity. Positions are link values times `sign`, so that further is always more.
    index, sign = np.arange(2 * count) % count, np.array([-1.0, 1.0]).repeat(count)
    floor, wanted = (top - drop)[index], sign != {"both": 0, "lower": 1, "upper": -1}[side]
    found = list(faces(outcomes, member, floor.min()))
    # At a boundary the estimate is exact, where a search only comes near it.
    at_boundary = outcomes.kind[member] != PEAK or not found[0].is_peak
    exact = quantities.values[index] if at_boundary else np.full(2 * count, np.nan)
    estimate = sign * scale.forward(exact, index)[0] if at_boundary else exact
    furthest = estimate.copy()
    # Limits go first: they show at once which ends are open.
    for face in chain.from_iterable(map(with_origins, sorted(found, key=lambda one: -len(one.edges)))):
        if len(runs := np.flatnonzero(wanted & (furthest != np.inf) & (face.height > floor))):
            ends = _on_face(face, quantities, index[runs], sign[runs], floor[runs])
            furthest[runs] = np.fmax(furthest[runs], sign[runs] * ends)
    for face in found:
        unsure = wanted & (face.top > floor) & face.is_doubtful
        # An end that another peak has moved may lie on a third.
        for _ in range(MOST_PEAKS):
            if not len(runs := np.flatnonzero(unsure & (furthest < np.inf))):
                break
            before = sign[runs] * furthest[runs]
            ends = on_other_peaks(quantities.measure(face), index[runs], sign[runs], floor[runs], before, top)
            furthest[runs], unsure[runs] = sign[runs] * ends, sign[runs] * (ends - before) > 0
    furthest[(sign > 0) & (furthest > AT_BOUND) & np.isfinite(scale.high[index])] = np.inf
    return np.where(furthest <= estimate, exact, scale.inverse(sign * furthest, index)).reshape(2, count)


def _on_face(face: Face, quantities: Quantities, index: Array, sign: Array, floor: Array) -> Array:
    """The ends on one face, on the link scale."""
    measure = quantities.measure(face)
    if face.is_peak and measure.formula.function is None and face.problem.size:
        return extremes(measure, index, sign, floor)[0]
    ends = measure.values(face.origins(len(index)), index)
    if not face.problem.size:
        return ends
    traced = np.isfinite(ends)
    # A parameter that a limit sends to its edge stays there; any other infinite value may not.
    if quantities.has_poles or not (traced.all() or (face.edges and isinstance(quantities, OfParameters))):
        ends, unbounded = _around_poles(measure, index, sign, floor, ends)
        traced &= ~unbounded
    if quantities.has_plateaus:
        traced &= measure.spread(face.origins(len(index)), index) != 0
    if quantities.may_be_rough:
        return rough_ends(measure, index, sign, floor, ends, traced)
    ends[traced] = extremes(measure, index[traced], sign[traced], floor[traced])[0]
    return ends


def _around_poles(measure: Measure, index: Array, sign: Array, floor: Array, values: Array) -> tuple[Array, Array]:
    """An infinite mean, or a tail of zero, may hold in one part of the region and not in another.

    Returns `values`, which are those at the origin, with the ends that this settles, and which of those are open.
    """
    ends, unbounded, points = values.copy(), np.zeros(len(index), bool), _corners(measure.face, floor.max())
    if not len(points):
        return ends, unbounded
    seen = measure.table(points, index).T
    if np.isfinite(seen).all() and np.isfinite(values).all():
        return ends, unbounded
    for point, there, height in zip(points, seen, measure.face.heights(points), strict=True):
        infinite = (height > floor) & (sign * there == np.inf)
        ends[infinite], unbounded[infinite] = there[infinite], True
        spread = measure.moved(point).spread(np.tile(point, (len(index), 1)), index)
        if len(runs := np.flatnonzero((height > floor) & (sign * ends == -np.inf) & np.isfinite(spread))):
            ends[runs] = extremes(measure.moved(point), index[runs], sign[runs], floor[runs])[0]
    return ends, unbounded


def _corners(face: Face, floor: float) -> Array:
    """Points just inside the region, at the ends of the parameters that are not coefficients."""
    names = face.source.parameters.names
    places = np.flatnonzero([name not in face.source.parameters.coefficients for name in names]).repeat(2)
    measure = Measure(face, Formula(np.eye(len(names))[:, None]), face.links)
    return on_rim(measure, places, np.resize([-1.0, 1.0], len(places)), floor)
