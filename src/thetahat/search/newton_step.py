"""One step of Newton's method in a trust region, for each of many runs.

The caller evaluates the objective and this module decides what to try next, so it knows no model.
It uses only indexing and arithmetic: the same code runs on lists, or compiled on arrays.
What reads the whole Hessian is dispatched on its type, so that `wide_step` can give it to LAPACK.
"""

from functools import singledispatch
from math import isfinite, sqrt
from typing import Any

# How a run ends. WEAK is converged with an almost singular Hessian; FLAT has stopped gaining while
# it still moves, as on the way to an edge; ESCAPED has passed a wall. CONSTRAINED is a maximum with some
# row's parameter on an end of its range.
RUNNING, CONVERGED, WEAK, CONSTRAINED, FLAT, STALLED, ESCAPED, INFEASIBLE = range(8)

# Columns of a run's state: what changes as it climbs, then its settings.
STATUS, RADIUS, PREDICTED, LENGTH, LIMITED, PHASE, FLATS, GAIN = range(8)
RESOLUTION = 8  # the size of a gain that matters
DECREMENT_TOLERANCE, FLAT_TOLERANCE = 9, 10
BAR = 11  # a height already reached elsewhere
STATE_COLUMNS = 12
FIRST, STEP, CORRECTION = range(3)
NO_CURVATURE = 1e-8  # over one unit, as a share of the resolution


@singledispatch
def solve(sums: Any, frame: Any, damping: float, factor: Any, step: Any) -> float:
    """Put the damped Newton step, in units, in `step`. Return the least relative pivot, or 0 if not definite."""
    size, least = len(step), 1.0
    for i in range(size):
        row, unit = factor[i], frame[i]
        for j in range(i + 1):
            entry, other = -sums[1 + size + i * size + j] * unit * frame[j], factor[j]
            if i == j:
                entry = entry + damping if unit else 1.0  # a unit of zero holds a coordinate still
            whole = entry
            for k in range(j):
                entry -= row[k] * other[k]
            if i > j:
                row[j] = entry / other[j]
            elif entry > 1e-14 * whole and whole > 1e-290:
                row[j], least = sqrt(entry), min(least, entry / whole)
            else:
                return 0.0
        total = sums[1 + i] * unit
        for k in range(i):
            total -= row[k] * step[k]
        step[i] = total / row[i]
    for i in range(size - 1, -1, -1):
        total = step[i]
        for k in range(i + 1, size):
            total -= factor[k][i] * step[k]
        step[i] = total / factor[i][i]
    return least


@singledispatch
def measure(sums: Any, frame: Any, damping: float, step: Any) -> tuple[float, float]:
    """A step's length, and the gain that the quadratic model predicts for it."""
    square, slope = 0.0, 0.0
    for i in range(len(step)):
        square += step[i] * step[i]
        slope += step[i] * sums[1 + i] * frame[i]
    return sqrt(square), (slope + damping * square) / 2


@singledispatch
def steepness(sums: Any, frame: Any, size: int) -> tuple[float, float]:
    """Bounds, in units, on the length of the gradient and on the Hessian's eigenvalues."""
    slope, bend = 0.0, 0.0
    for i in range(size):
        slope += abs(sums[1 + i] * frame[i])
        for j in range(size):
            bend += abs(sums[1 + size + i * size + j] * frame[i] * frame[j])
    return slope, bend


@singledispatch
def is_finite(sums: Any) -> bool:
    """Whether the value and every derivative are finite."""
    check = 0.0
    for i in range(len(sums)):
        check += sums[i]
    return isfinite(check)


@singledispatch
def keep(sums: Any, best: Any) -> None:
    """Copy the sums into `best`."""
    for i in range(len(best)):
        best[i] = sums[i]


def shorten(sums: Any, frame: Any, radius: float, factor: Any, step: Any) -> tuple[float, float]:
    """Damp the step until it is uphill and about as long as the radius allows."""
    size = len(step)
    slope, bend = steepness(sums, frame, size)
    enough = min(slope / radius + 1.01 * bend + 1e-280, 1e300)
    too_little, damping = 1e-17 * enough, min(max(slope / radius, 1e-17 * enough), enough)
    for _ in range(14):
        if solve(sums, frame, damping, factor, step):
            length, predicted = measure(sums, frame, damping, step)
            if length > radius:
                too_little = damping
            elif length > 0.6 * radius:
                return length, predicted
            else:
                enough = damping
        else:
            too_little = damping
        damping = sqrt(too_little) * sqrt(enough)
    if not solve(sums, frame, enough, factor, step):
        for i in range(size):
            step[i] = 0.0
    return measure(sums, frame, enough, step)


def judge_trial(sums: Any, trial: Any, theta: Any, best: Any, heading: Any, frame: Any, state: Any) -> bool:
    """Move to the trial point if it is better, and adjust the radius."""
    size, gain, predicted, length = len(theta), sums[0] - best[0], state[PREDICTED], state[LENGTH]
    if state[PHASE] != FIRST:
        noise = 1e-7 * state[RESOLUTION] + 1e-13 * abs(best[0])
        if not (gain > 1e-4 * predicted or (predicted < noise and gain > -noise)):
            return False
        if predicted < noise or (gain > 0.6 * predicted and state[PHASE] == STEP):
            state[RADIUS] = max(state[RADIUS], 2.5 * length)
        elif gain < 0.2 * predicted:
            state[RADIUS] = 0.6 * length
        gain = predicted if predicted < noise else gain
        fading = gain <= state[GAIN] or gain < 1e-12 * state[RESOLUTION]
        # Below the bar, a run is worth following only while its gains could add up to the difference.
        slight = (
            1e-3 * state[RESOLUTION] + 3e-3 * (state[BAR] - sums[0]) if sums[0] < state[BAR] else state[FLAT_TOLERANCE]
        )
        flat = gain < slight and fading and (length > 0.05 or not state[LIMITED])
        state[FLATS], state[GAIN] = state[FLATS] + 1 if flat else 0, gain
        if gain > 1e-8 * state[RESOLUTION]:
            for i in range(size):
                heading[i] = trial[i] - theta[i]
    for i in range(size):
        theta[i] = trial[i]
        if not frame[size + i] <= trial[i] <= frame[2 * size + i]:
            state[STATUS] = ESCAPED
    keep(sums, best)
    return True


def advance_one(
    sums: Any, trial: Any, theta: Any, best: Any, heading: Any, frame: Any, state: Any, factor: Any, step: Any
) -> None:
    """Take in the objective at `trial`, then either end the run or put the next point in `trial`."""
    size, finite = len(theta), is_finite(sums)
    if not finite and state[PHASE] == FIRST:
        state[STATUS] = INFEASIBLE
        return
    if not (finite and judge_trial(sums, trial, theta, best, heading, frame, state)):
        if finite and state[PHASE] == STEP and state[LENGTH] > 1e-3:
            # On a narrow curved ridge a long step falls off the side; a short one back up often saves it.
            predicted = shorten(sums, frame, 0.25 * state[LENGTH], factor, step)[1]
            if sums[0] + predicted > best[0]:
                for i in range(size):
                    trial[i] += step[i] * frame[i]
                state[PHASE] = CORRECTION
                return
        state[RADIUS] = 0.3 * state[LENGTH]
    if state[STATUS] == ESCAPED:
        return
    pivot = solve(best, frame, 0.0, factor, step)
    length, predicted = measure(best, frame, 0.0, step) if pivot else (1e300, 1e300)
    stalled, flat = state[RADIUS] < 1e-13, state[FLATS] >= 3
    if (
        (predicted < state[DECREMENT_TOLERANCE] and length < 1e-5)
        or (flat and length < 1e-4 and predicted < 1e-8 * state[RESOLUTION])
        or (stalled and length < 1e-2 and predicted < 1e-5 * state[RESOLUTION])  # as near as rounding allows
    ):
        if not stalled:
            best[0] += predicted
            for i in range(size):
                theta[i] += step[i] * frame[i]
        state[STATUS] = CONVERGED if pivot > (1e-2 if flat or stalled else 1e-7) else WEAK
        for i in range(size):
            # Far towards an edge, a logarithm's slope can round to zero while its curvature is only rounding too.
            if isfinite(frame[size + i] + frame[2 * size + i]):
                bend = -best[1 + size + i * size + i] * frame[i] * frame[i]
                if 0 < bend < NO_CURVATURE * state[RESOLUTION]:
                    state[STATUS] = FLAT
        return
    if flat or stalled:
        state[STATUS] = FLAT if flat else STALLED
        return
    state[LIMITED] = 0.0
    if not length <= state[RADIUS]:
        length, predicted = shorten(best, frame, state[RADIUS], factor, step)
        state[LIMITED] = 1.0 if length > 0.6 * state[RADIUS] else 0.0
    share = 1.0
    for i in range(size):
        # Far beyond a wall a formula may give nonsense, so go at most a unit past it.
        room = frame[2 * size + i] - theta[i] if step[i] > 0 else theta[i] - frame[size + i]
        if abs(step[i]) * frame[i] > room + frame[i] > 0:
            share = min(share, (room + frame[i]) / (abs(step[i]) * frame[i]))
    state[LENGTH], state[PREDICTED], state[PHASE] = share * length, share * predicted, STEP
    for i in range(size):
        trial[i] = theta[i] + share * step[i] * frame[i]


def advance(
    sums: Any,
    trial: Any,
    active: Any,
    theta: Any,
    best: Any,
    heading: Any,
    frame: Any,
    state: Any,
    factor: Any,
    step: Any,
) -> int:
    """Advance the runs in `active`. Those still running move to its front, and that of `trial`; return how many."""
    kept = 0
    for i in range(len(sums)):
        k, point = active[i], trial[i]
        advance_one(sums[i], point, theta[k], best[k], heading[k], frame[k], state[k], factor, step)
        if state[k][STATUS] == RUNNING:
            if kept < i:
                active[kept] = k
                for j in range(len(point)):
                    trial[kept][j] = point[j]
            kept += 1
    return kept
