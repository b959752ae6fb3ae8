"""Points of a profile by the quadratic penalty method: maximise with some quantities penalised for missing a target.

Wherever a run ends is a point of the profile, the penalty's Lagrange multiplier is the slope there, and no
start is ever impossible.
"""

from collections.abc import Sequence

import numpy as np

from thetahat.aliases import Array
from thetahat.inference.intervals.faces import Face
from thetahat.inference.intervals.quantities import Measure
from thetahat.objective.plan import plan_from
from thetahat.objective.problem import Problem
from thetahat.objective.terms.term import Likelihood, Softening, Term, pack, unpack
from thetahat.search.newton import newton
from thetahat.search.newton_step import ESCAPED, RUNNING

PENALTY_WEIGHT = 50.0  # beside a profile whose curvature is about 1
DEEPEST = 10.0  # a drop in log-likelihood that is below any curve or surface
# Weights of the regulariser.
FAINT = 1e-6  # keeps a parameter that runs to an edge where the likelihood still has digits
SLIGHT = 1e-3  # hardly moves a peak, but soon ends a run to a limit, which is a face of its own
WEAK, STRONG = 0.02, 0.5  # end a run near an edge, and well inside
ROUNDINGS = (0.03, 1e-3, 3e-5, 1e-6)  # of a corner, in units of the scale


class QuadraticPenalty(Term):
    """The squared distance of quantity `index[r]` of run r from `target[r]`, in units of `width[r]`."""

    def __init__(self, measure: Measure, index: Array, target: Array, width: Array) -> None:
        self.measure, self.index, self.target, self.width = measure, index, target, width

    def evaluate(self, theta: Array, which: Array) -> Array:
        linked, slope, bend = self.measure.slopes(theta, self.index[which], True)
        weight, miss = PENALTY_WEIGHT / self.width[which] ** 2, linked - self.target[which]
        hessian = weight[:, None, None] * (slope[:, None] * slope[:, :, None] + miss[:, None, None] * bend)
        return -pack(weight * miss**2 / 2, (weight * miss)[:, None] * slope, hessian)


class Regulariser(Term):
    """A Cauchy-like penalty on the distance from `centre`, in `unit`s, times `weight`."""

    def __init__(self, centre: Array, unit: Array, weight: float) -> None:
        self.centre, self.unit, self.weight = centre, unit, weight

    def evaluate(self, theta: Array, which: Array) -> Array:
        away = (theta - self.centre) / self.unit
        square = 1 + away**2
        hessian = ((2 - square) / (square * self.unit) ** 2)[:, None] * np.eye(len(self.unit))
        return -self.weight * pack(np.log(square).sum(axis=1) / 2, away / square / self.unit, hessian)


class _Repeated(Likelihood):
    """One member's objective as a batch of `count` runs."""

    def __init__(self, problem: Problem, member: int, count: int) -> None:
        self.problem, self.member = problem, member
        self.nobs = np.full(count, problem.likelihood.nobs[member])
        self.rows = np.full(count, problem.likelihood.rows[member])

    def evaluate(self, theta: Array, which: Array) -> Array:
        return self.problem.evaluate(theta, np.full(len(theta), self.member))


def _stages(problem: Problem) -> list[Problem]:
    """The problem with its corners and walls less and less softened."""
    if not any(term.has_corners for term in problem.terms):
        return [problem]
    unit = problem.plan.kink.unit if problem.plan.kink else 0.0
    return [problem.softened(Softening(width * unit, 10 * width**2, width, width)) for width in ROUNDINGS]


def maximise_penalised(
    face: Face,
    starts: Array,
    penalties: Sequence[QuadraticPenalty],
    centre: Array | None = None,
    regularisation: float = FAINT,
    bar: Array | None = None,
) -> tuple[Array, Array, Array]:
    """Where each run comes to rest, the face's own objective there, and how the run ended."""
    count, problem = len(starts), face.problem
    frame, runs = np.tile(face.frame, (count, 1)), np.arange(count)
    unit, low, high = np.split(face.frame, 3)
    theta = np.clip(starts, low, high)
    theta[:, face.folds] = np.maximum(np.abs(theta[:, face.folds]), 0.05)  # zero may have become a saddle
    terms = (*penalties, Regulariser(face.origin if centre is None else centre, unit, regularisation))
    for stage in _stages(problem):
        penalised = Problem(problem.parameters, _Repeated(stage, face.member, count), plan_from(theta), terms)
        ended = newton(penalised, theta, runs, frame, bar=bar)
        theta, status = ended.theta, ended.status
    # Past a wall there is either a spike, or a level stretch on the way to a limit. On that, stay at the wall.
    beyond = (theta < low) | (theta > high)
    steep = beyond & (np.abs(unpack(ended.sums, problem.size)[1] * unit) > 0.01)
    if len(level := np.flatnonzero(beyond.any(axis=1) & ~steep.any(axis=1))):
        frame[:, : problem.size][beyond] = 0
        ended = newton(penalised, np.clip(theta[level], low, high), level, frame[level])
        theta[level], status[level] = ended.theta, ended.status
    return theta, face.heights(theta), status


def penalised_peaks(
    face: Face, starts: Array, penalties: Sequence[QuadraticPenalty], floor: float
) -> tuple[Array, Array]:
    """The peaks that some runs find, and their heights; -inf for a run that is on its way to a spike.

    A run that cannot hope to reach `floor` ends early.
    """
    theta, heights, status = maximise_penalised(
        face, starts, penalties, starts[0], SLIGHT, np.full(len(starts), floor - 0.1)
    )
    return theta, np.where((status < ESCAPED) & (status != RUNNING) & ~face.on_spike(theta), heights, -np.inf)


def with_origins(face: Face) -> list[Face]:
    """The face, with each origin from which a profile should be followed.

    One that is highest at an edge is explored from the best points at which the likelihood still has a slope.
    """
    if face.is_peak or len(face.folds) or not face.problem.size:
        return [face]
    starts = face.starts
    inner = face.moved(starts[0])
    found: list[Face] = []
    # Well inside, another branch of the profile may begin.
    for regularisation in (WEAK, STRONG) if face.problem.size > 2 else (WEAK,):
        theta, heights, status = maximise_penalised(inner, starts, (), starts[0], regularisation)
        sound = (status < ESCAPED) & ~inner.on_spike(theta) & (heights < face.top + 1)
        if sound.any():
            found.append(face.moved(theta[np.where(sound, heights, -np.inf).argmax()]))
    # The search's own end may be too far out to come back from, so it serves only if no fresh start comes near it.
    if not found or found[0].height < face.height - 0.3:
        found.append(face.moved(maximise_penalised(inner, face.origin[None], (), starts[0], WEAK)[0][0]))
    return found


def hold(measure: Measure, held: Array) -> Array:
    """The profile with quantity `i` held at each of `held[i]`. NaN where those values cannot be reached."""
    face, count = measure.face, held.shape[1]
    heights, width = np.full(count, np.nan), np.ptp(held, axis=1, keepdims=True) / 40
    theta = _best_starts(measure, held, width) if face.is_doubtful else face.origins(count)
    multiplier, left, missed = np.zeros_like(held), np.arange(count), np.full(count, np.inf)
    for narrower in (width / 2**stage for stage in range(8)):
        targets = held[:, left] + multiplier[:, left] * narrower**2 / PENALTY_WEIGHT
        theta[left], height, status = maximise_penalised(face, theta[left], _towards(measure, targets, narrower))
        reached = np.array([measure.values(theta[left], np.full(len(left), i)) for i in range(len(held))])
        multiplier[:, left], miss = PENALTY_WEIGHT * (targets - reached) / narrower**2, held[:, left] - reached
        error = np.abs(miss / width).max(axis=0)
        sound = (status < ESCAPED) & ~face.on_spike(theta[left])
        done = sound & (error < 0.02) & (status != RUNNING)
        # The multiplier is the profile's slope, which covers what little of the way is left.
        heights[left[done]] = (height - (multiplier[:, left] * miss).sum(axis=0))[done]
        nearing, missed[left] = error < 0.7 * missed[left], error
        if not len(left := left[sound & ~done & nearing]):
            break
    return heights


def _towards(measure: Measure, targets: Array, width: Array) -> list[QuadraticPenalty]:
    """The penalties that draw quantity `i` of run r to `targets[i, r]`."""
    count, runs = targets.shape
    return [QuadraticPenalty(measure, np.full(runs, i), targets[i], width[i].repeat(runs)) for i in range(count)]


def _best_starts(measure: Measure, held: Array, width: Array) -> Array:
    """For each set of held values, the point near it on the highest peak that any start leads to."""
    face, count = measure.face, held.shape[1]
    starts = np.vstack([face.origin, face.starts])
    targets = np.tile(held, len(starts))
    penalties = _towards(measure, targets, width)
    theta, heights = penalised_peaks(face, starts.repeat(count, axis=0), penalties, face.top - DEEPEST)
    heights -= PENALTY_WEIGHT * (((measure.table(theta, np.arange(len(held))) - targets) / width) ** 2).sum(axis=0) / 2
    heights = np.nan_to_num(heights, nan=-np.inf, neginf=-np.inf).reshape(len(starts), count)
    best = theta[heights.argmax(axis=0) * count + np.arange(count)]
    return np.where((heights.max(axis=0) > -np.inf)[:, None], best, face.origin)
