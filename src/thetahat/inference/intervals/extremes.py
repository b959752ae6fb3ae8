"""How far a quantity can move on one face before the likelihood has dropped by a given amount.

Most ends take a few Newton steps on the equations that hold there. The rest are traced: a penalty
draws the quantity outward, step by step, while the solver maximises over everything.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetahat.aliases import Array
from thetahat.inference.intervals.end_equations import solve_ends
from thetahat.inference.intervals.faces import Face
from thetahat.inference.intervals.penalty_method import (
    PENALTY_WEIGHT,
    QuadraticPenalty,
    maximise_penalised,
    penalised_peaks,
)
from thetahat.inference.intervals.quantities import Measure
from thetahat.search.newton_step import ESCAPED, INFEASIBLE, RUNNING

MOST_STEPS = 80
MOST_FAILURES = 6  # steps that end on a spike or where the likelihood is zero, before a profile is given up
CLEAR = 2e-3  # a difference in height that is more than the error of a penalty
ALMOST = 0.05  # below the floor, within which a run that is still creeping towards a limit shows where to aim
JUST_INSIDE = 1e-3  # of the drop: how far above the floor a point on the rim is sought
BATCH_VALUES = 2**21  # numbers in the Hessians of the ends that are sought together


def extremes(measure: Measure, index: Array, sign: Array, floor: Array) -> tuple[Array, Array]:
    """The furthest value of each quantity, in the direction `sign`, with the objective at `floor` or above.

    It is on the link scale, infinite where the profile never drops so far, and comes with its coordinates.
    """
    face = measure.face
    ends, theta = np.full(len(index), np.nan), face.origins(len(index))
    batch = max(BATCH_VALUES // (face.problem.size**2 * (1 + len(face.curved))), 1)
    for first in range(0, len(index), batch):
        runs = np.arange(first, min(first + batch, len(index)))
        if face.is_peak and not face.problem.plan.kink:
            ends[runs], theta[runs] = solve_ends(measure, index[runs], sign[runs], floor[runs])
            if measure.formula.function is not None:
                ends[runs[~_is_steady(measure, index[runs], sign[runs], theta[runs])]] = np.nan
        if len(runs := runs[np.isnan(ends[runs])]):
            ends[runs], theta[runs] = _Trace(measure, index[runs], sign[runs], floor[runs]).finish()
    if measure.formula.function is not None and len(runs := np.flatnonzero(np.isinf(ends))):
        flipped = np.isin(index, index[runs[_is_pole(measure, index[runs], sign[runs], floor[runs], theta[runs])]])
        ends[flipped] = sign[flipped] * np.inf
    return ends, theta


def on_rim(measure: Measure, index: Array, sign: Array, floor: float) -> Array:
    """The points, just inside the region above `floor`, at which each quantity is furthest out."""
    return extremes(measure, index, sign, np.full(len(index), floor + JUST_INSIDE * (measure.face.height - floor)))[1]


def _is_steady(measure: Measure, index: Array, sign: Array, theta: Array) -> Array:
    """Whether each quantity moves one way from the origin to `theta`. If not, that point may lie across a pole."""
    way = measure.values(_along(measure.face, theta, [0, 0.25, 0.5, 0.75, 1]), np.tile(index, 5)).reshape(5, -1)
    return (sign * np.diff(way, axis=0)).min(axis=0) > 0


def _is_pole(measure: Measure, index: Array, sign: Array, floor: Array, theta: Array) -> Array:
    """Whether each quantity comes back from the other infinity just past `theta`, as a ratio does."""
    face = measure.face
    points = _along(face, theta, [0, 1.03, 1.1, 1.3])
    values = sign * measure.values(points, np.tile(index, 4)).reshape(4, -1)
    inside = face.heights(points[len(index) :]).reshape(3, -1) > floor
    return np.asarray((inside & (values[1:] < values[0])).any(axis=0))


def _along(face: Face, theta: Array, shares: Sequence[float]) -> Array:
    """The points at each of these shares of the way from the origin to each row of `theta`."""
    return face.origin + np.multiply.outer(shares, theta - face.origin).reshape(-1, theta.shape[1])


def further(measure: Measure, point: Array, index: int, sign: float, floor: float, end: float) -> float:
    """One end, or the one that is reached from another point of the region if that lies further out."""
    reached = extremes(measure.moved(point), np.array([index]), np.array([sign]), np.array([floor]))[0][0]
    return sign * np.fmax(sign * end, sign * reached)


def on_other_peaks(measure: Measure, index: Array, sign: Array, floor: Array, ends: Array, top: float) -> Array:
    """The ends, each moved outward if another peak is above `floor` at it or beyond it. `top` is the maximum.

    Every start climbs once freely, and once for each end with the quantity held there.
    """
    starts, ends = measure.face.starts, ends.copy()
    # A quantity can be far better known on one peak than on another, so each start has penalties to suit it.
    views = [measure.moved(start) for start in starts]
    spreads = np.array([view.spread(view.face.origins(len(index)), index) for view in views])
    start, held = np.nonzero((spreads > 0) & (spreads < np.inf) & np.isfinite(ends))
    if not len(held):
        return ends
    measure, width = views[0], spreads[start, held]
    peaks, heights = penalised_peaks(measure.face, starts, (), floor.min())
    points, levels = penalised_peaks(
        measure.face, starts[start], [QuadraticPenalty(measure, index[held], ends[held], width)], floor.min()
    )
    heights[heights > top + CLEAR], levels[levels > top + CLEAR] = -np.inf, -np.inf  # only a spike is so high
    # A penalty stops a little short. Its multiplier is the profile's slope, which gives the height at the end itself.
    short = np.maximum(sign[held] * (ends[held] - measure.values(points, index[held])), 0)
    levels -= PENALTY_WEIGHT * (short / width) ** 2
    # A peak just short of an end is followed too: beside a limit it can be too narrow for a penalty to find.
    margin = np.where(spreads > 0, spreads, np.inf).min(axis=0)
    beyond = sign[:, None] * (measure.table(peaks, index) - ends[:, None]) + margin[:, None] / 2
    for run in np.unique(held):
        origins = []
        if (spare := np.where((held == run) & (levels > floor[run] + CLEAR), levels, -np.inf)).max() > -np.inf:
            origins.append(points[spare.argmax()])
        if (gains := np.where((heights > floor[run]) & (beyond[run] > 0), beyond[run], 0)).any():
            origins.append(peaks[gains.argmax()])
        for point in origins:
            ends[run] = further(measure, point, index[run], sign[run], floor[run], ends[run])
    return ends


class _ProfilePoint(NamedTuple):
    """Where some runs came to rest: a point of the profile at `here`, with its height and its downward slope."""

    theta: Array
    here: Array
    height: Array
    slope: Array
    within: Array  # whether it is a sound point above the floor
    failed: Array
    spike: Array
    unsettled: Array


class _Trace:
    """The search for some ends by following their profiles. Positions are link values times `sign`."""

    def __init__(self, measure: Measure, index: Array, sign: Array, floor: Array) -> None:
        self.measure, self.index, self.sign, self.floor, count = measure, index, sign, floor, len(index)
        face = measure.face
        self.theta = face.origins(count)  # the furthest point known to be inside
        self.start, self.unit = sign * measure.values(self.theta, index), measure.spread(self.theta, index)
        # A quantity can be stationary at the origin, and still move.
        tries = face.origin + np.concatenate([face.axes.T, -face.axes.T])
        moves = np.abs(measure.table(tries, index).T - sign * self.start)
        self.unit = np.fmax(self.unit, 0.1 * np.nan_to_num(moves, posinf=0).max(axis=0))
        self.theta += 1e-3 * face.axes.sum(axis=1) * (self.unit <= 0.1 * moves.max(axis=0))[:, None]
        self.inside, self.outside, self.height = self.start.copy(), np.full(count, np.inf), np.full(count, face.height)
        self.aim, self.width, self.multiplier = self.start + self.unit, self.unit.copy(), np.zeros(count)
        self.is_linked = np.isfinite(measure.scale.low[index]) | np.isfinite(measure.scale.high[index])
        self.failures, self.ends = np.zeros(count, int), np.where(self.unit > 0, np.nan, self.start)

    def finish(self) -> tuple[Array, Array]:
        """The ends, and a point near each."""
        for _ in range(MOST_STEPS):
            if not len(left := np.flatnonzero(np.isnan(self.ends) & np.isfinite(self.start))):
                break
            self._step(left)
        unfinished = np.isnan(self.ends) & np.isfinite(self.start)
        return self.sign * np.where(unfinished, self.outside, self.ends), self.theta

    def _step(self, runs: Array) -> None:
        """Pull each run to its aim, narrow its bracket, and either end it or aim again."""
        before, last_height = self.inside[runs], self.height[runs]
        rest = self._maximise(runs)
        here, spare, within = rest.here, rest.height - self.floor[runs], rest.within
        self.theta[runs[within]], self.height[runs[within]] = rest.theta[within], rest.height[within]
        inside = self.inside[runs] = np.where(within, here, before)
        outside = np.where(~(rest.failed | rest.unsettled | within), here, self.outside[runs])
        outside = self.outside[runs] = np.where(outside > inside, outside, np.inf)
        # A profile that is still falling towards the floor has an end, however many steps have overshot it.
        falling = within & (last_height - rest.height > 0.1 * spare)
        self.failures[runs] = np.where(falling, 0, self.failures[runs] + rest.failed)

        # Newton's step: on the root of the drop where that is nearly straight, and on the drop itself elsewhere.
        face = self.measure.face
        root, depth = np.sqrt(2 * (face.height - rest.height)), np.sqrt(2 * (face.height - self.floor[runs]))
        move = np.where(rest.slope > 0, np.where(root > depth / 2, (depth - root) * root, spare) / rest.slope, np.inf)
        reach = np.abs(here - self.start[runs]) + self.unit[runs]
        self._aim(runs, rest, move, before, reach)

        level = (np.abs(rest.height - last_height) < 0.01 * spare) & (np.abs(rest.slope) * reach < 2e-3 * spare)
        # From near an edge, the way back is level too until it has undone the distance travelled.
        far = reach > 4 * self.unit[runs] + (0 if face.is_peak else 2 * np.abs(self.start[runs]))
        ends = np.where(within & level & far & (outside == np.inf), np.inf, np.nan)
        stuck = (within & (move < 1e-9 * reach)) | (outside - inside < 1e-9 * reach)
        if (stuck := stuck | (self.failures[runs] > MOST_FAILURES)).any():
            ends[stuck] = self._dead_ends(runs[stuck], rest.theta[stuck], rest.spike[stuck])
        found = ~rest.failed & (np.abs(spare) < 1e-4 * depth**2) & (np.abs(move) < 1e-3 * reach)
        self.ends[runs], self.theta[runs[found]] = np.where(found, here + move, ends), rest.theta[found]

    def _maximise(self, runs: Array) -> _ProfilePoint:
        face, index, sign, width = self.measure.face, self.index[runs], self.sign[runs], self.width[runs]
        target = self.aim[runs] + self.multiplier[runs] * width**2 / PENALTY_WEIGHT
        theta, height, status = maximise_penalised(
            face, self.theta[runs], [QuadraticPenalty(self.measure, index, sign * target, width)]
        )
        here, spare = sign * self.measure.values(theta, index), height - self.floor[runs]
        spike = (spare > 0) & ((status == ESCAPED) | face.on_spike(theta))
        unsettled = status == RUNNING
        failed = spike | (status == INFEASIBLE) | (unsettled & (spare < -ALMOST)) | ~np.isfinite(here + height)
        slope = PENALTY_WEIGHT * (target - here) / width**2
        return _ProfilePoint(theta, here, height, slope, ~failed & (spare >= 0), failed, spike, unsettled)

    def _aim(self, runs: Array, rest: _ProfilePoint, move: Array, before: Array, reach: Array) -> None:
        """Take Newton's `move` where it stays in the bracket; otherwise halve the bracket, or stride further out."""
        inside, outside, width = self.inside[runs], self.outside[runs], self.width[runs]
        target, last, bracketed = rest.here + move, self.aim[runs] - before, outside < np.inf
        trusted = ~rest.failed & (target > inside) & (target < outside)
        trusted &= bracketed | (move < 3 * np.maximum(last, 0) + 3 * width)
        stride = np.where(bracketed, (outside - inside) / 2, np.where(rest.unsettled, 1, 3) * np.maximum(last, width))
        # A long stride on a log scale could pass the level stretch, and land where a formula has no digits left.
        stride = np.minimum(stride, np.where(self.is_linked[runs] & ~bracketed, 2 + reach / 10, np.inf))
        stride = np.where(rest.failed, last / 4, stride)
        self.aim[runs] = np.where(trusted, target, inside + stride)
        self.width[runs] = np.where(trusted, np.minimum(2 / rest.slope, np.maximum(np.abs(move), width)), stride)
        self.multiplier[runs] = np.where(trusted & (np.abs(rest.height - self.floor[runs]) < 1), rest.slope, 0)

    def _dead_ends(self, runs: Array, theta: Array, spike: Array) -> Array:
        """The ends of profiles that stop short of the drop. Those at a pole of the quantity or on a spike are open."""
        index, unit = self.index[runs], self.unit[runs]
        theta = np.where(spike[:, None], theta, self.theta[runs])
        spread, here = self.measure.spread(theta, index), self.sign[runs] * self.measure.values(theta, index)
        spent = spread < 1e-3 * unit  # the quantity has reached its own bound
        _, low, high = np.split(self.measure.face.frame, 3)
        at_wall = ((theta <= low) | (theta >= high)).any(axis=1)
        at_pole = ~(spread < 10 * unit) | (np.abs(here - self.start[runs]) > 100 * unit)
        lost = at_wall | at_pole | spike | (self.failures[runs] > MOST_FAILURES)
        return np.where(spent | ~lost, np.fmax(here, self.inside[runs]), self.outside[runs])
