"""Maximise a face's likelihood while springs draw some quantities towards chosen values.

Wherever a run comes to rest is a point of the profile, the spring's tension is the slope there, and no
start is ever impossible.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.aliases import Array
from thetahat.estimate.climb import BARRIERS
from thetahat.estimate.newton import newton
from thetahat.estimate.newton_step import ESCAPED, RUNNING
from thetahat.estimate.problem import Problem, unpack
from thetahat.estimate.wrapped import Wrapped
from thetahat.inference.quantities import Measure
from thetahat.inference.region import Face

STIFFNESS = 50.0  # of a spring, beside a profile whose curvature is about 1
LEASH = 1e-6  # keeps a parameter that runs to an edge where the likelihood still has digits
DEEPEST = 10.0  # a drop in log-likelihood that is below any curve or surface
SLACK = 1e-3  # a leash that hardly moves a peak, but soon ends a run to a limit, which is a face of its own
LOOSE, FIRM = 0.02, 0.5  # leashes that end a run near an edge, and well inside
ROUNDINGS = (0.03, 1e-3, 3e-5, 1e-6)  # of a kink, in units of the scale


@dataclass(frozen=True)
class Spring:
    """Draws quantity `index[r]` of run r towards `anchor[r]`. The narrower its `width[r]`, the harder it pulls."""

    measure: Measure
    index: Array
    anchor: Array
    width: Array


class Pulled(Problem):
    """A face's objective, less the energy of some springs and of a slack leash to `centre`. A member is a run."""

    def __init__(
        self, face: Face, inner: Problem, count: int, springs: Sequence[Spring], centre: Array, leash: float
    ) -> None:
        self.face, self.inner, self.springs, self.centre, self.leash = face, inner, springs, centre, leash
        self.size, self.count = inner.size, count
        self.nobs, self.rows = inner.nobs[face.which(count)], inner.rows[face.which(count)]

    def evaluate(self, theta: Array, which: Array) -> Array:
        sums = np.array(self.inner.evaluate(theta, self.face.which(len(theta))))
        value, gradient, hessian = unpack(sums, self.size)
        for spring in self.springs:
            linked, slope, bend = spring.measure.slopes(theta, spring.index[which], True)
            stiffness, stretch = STIFFNESS / spring.width[which] ** 2, linked - spring.anchor[which]
            value -= stiffness * stretch**2 / 2
            gradient -= (stiffness * stretch)[:, None] * slope
            hessian -= stiffness[:, None, None] * (slope[:, None] * slope[:, :, None] + stretch[:, None, None] * bend)
        unit, diagonal = self.face.frame[: self.size], np.arange(self.size)
        away = (theta - self.centre) / unit
        slack = 1 + away**2
        value -= self.leash * np.log(slack).sum(axis=1) / 2
        gradient -= self.leash * away / slack / unit
        hessian[:, diagonal, diagonal] -= self.leash * (2 - slack) / (slack * unit) ** 2
        return sums


def settle(
    face: Face,
    starts: Array,
    springs: Sequence[Spring],
    centre: Array | None = None,
    leash: float = LEASH,
    bar: Array | None = None,
) -> tuple[Array, Array, Array]:
    """Where each run comes to rest, the face's own objective there, and how the run ended."""
    count, problem = len(starts), face.problem
    stages = [problem]
    if problem.kinked:
        unit = face.source.unit * np.ones(problem.count)
        stages = [face.source.changed(smoothing=width * unit) for width in ROUNDINGS]
    elif problem.constrained:
        stages = [face.source.changed(smoothing=weight) for weight in BARRIERS]
    elif isinstance(problem, Wrapped) and problem.has_corners:
        stages = [face.source.softened(softness) for softness in ROUNDINGS]
    frame, runs = np.tile(face.frame, (count, 1)), np.arange(count)
    unit, low, high = np.split(face.frame, 3)
    theta = np.clip(starts, low, high)
    theta[:, face.folds] = np.maximum(np.abs(theta[:, face.folds]), 0.05)  # zero may have become a saddle
    for stage in stages:
        pulled = Pulled(face, stage, count, springs, face.origin if centre is None else centre, leash)
        ended = newton(pulled, theta, runs, frame, bar=bar)
        theta, status = ended.theta, ended.status
    # Past a wall there is either a spike, or a level stretch on the way to a limit. On that, stay at the wall.
    beyond = (theta < low) | (theta > high)
    steep = beyond & (np.abs(unpack(ended.sums, problem.size)[1] * unit) > 0.01)
    if len(level := np.flatnonzero(beyond.any(axis=1) & ~steep.any(axis=1))):
        frame[:, : problem.size][beyond] = 0
        ended = newton(pulled, np.clip(theta[level], low, high), level, frame[level])
        theta[level], status[level] = ended.theta, ended.status
    return theta, face.heights(theta), status


def rests(face: Face, starts: Array, springs: Sequence[Spring], floor: float) -> tuple[Array, Array]:
    """The peaks that some runs find, and their heights; -inf for a run that is on its way to a spike.

    A run that cannot hope to reach `floor` ends early.
    """
    theta, heights, status = settle(face, starts, springs, starts[0], SLACK, np.full(len(starts), floor - 0.1))
    return theta, np.where((status < ESCAPED) & (status != RUNNING) & ~face.on_spike(theta), heights, -np.inf)


def footholds(face: Face) -> list[Face]:
    """The face, with each origin from which a profile should be followed.

    One that is highest at an edge is explored from the best points at which the likelihood still has a slope.
    """
    if face.is_peak or len(face.folds) or not face.problem.size:
        return [face]
    starts = face.starts
    inner = face.moved(starts[0])
    found: list[Face] = []
    # Well inside, another branch of the profile may begin.
    for leash in (LOOSE, FIRM) if face.problem.size > 2 else (LOOSE,):
        theta, heights, status = settle(inner, starts, (), starts[0], leash)
        sound = (status < ESCAPED) & ~inner.on_spike(theta) & (heights < face.top + 1)
        if sound.any():
            found.append(face.moved(theta[np.where(sound, heights, -np.inf).argmax()]))
    # The search's own end may be too far out to come back from, so it serves only if no fresh start comes near it.
    if not found or found[0].height < face.height - 0.3:
        found.append(face.moved(settle(inner, face.origin[None], (), starts[0], LOOSE)[0][0]))
    return found


def hold(measure: Measure, held: Array) -> Array:
    """The profile with quantity `i` held at each of `held[i]`. NaN where those values cannot be reached."""
    face, count = measure.face, held.shape[1]
    heights, width = np.full(count, np.nan), np.ptp(held, axis=1, keepdims=True) / 40
    theta = _best_starts(measure, held, width) if face.is_doubtful else face.origins(count)
    tension, left, missed = np.zeros_like(held), np.arange(count), np.full(count, np.inf)
    for firmer in (width / 2**stage for stage in range(8)):
        anchors = held[:, left] + tension[:, left] * firmer**2 / STIFFNESS
        indices = [np.full(len(left), i) for i in range(len(held))]
        springs = [Spring(measure, index, anchors[i], firmer[i].repeat(len(left))) for i, index in enumerate(indices)]
        theta[left], height, status = settle(face, theta[left], springs)
        reached = np.array([measure.values(theta[left], index) for index in indices])
        tension[:, left], miss = STIFFNESS * (anchors - reached) / firmer**2, held[:, left] - reached
        error = np.abs(miss / width).max(axis=0)
        sound = (status < ESCAPED) & ~face.on_spike(theta[left])
        done = sound & (error < 0.02) & (status != RUNNING)
        # The tension is the profile's slope, which covers what little of the way is left.
        heights[left[done]] = (height - (tension[:, left] * miss).sum(axis=0))[done]
        nearing, missed[left] = error < 0.7 * missed[left], error
        if not len(left := left[sound & ~done & nearing]):
            break
    return heights


def _best_starts(measure: Measure, held: Array, width: Array) -> Array:
    """For each set of held values, the point near it on the highest peak that any start leads to."""
    face, count = measure.face, held.shape[1]
    starts = np.vstack([face.origin, face.starts])
    anchors, runs = np.tile(held, len(starts)), count * len(starts)
    springs = [Spring(measure, np.full(runs, i), anchors[i], width[i].repeat(runs)) for i in range(len(held))]
    theta, heights = rests(face, starts.repeat(count, axis=0), springs, face.top - DEEPEST)
    heights -= STIFFNESS * (((measure.table(theta, np.arange(len(held))) - anchors) / width) ** 2).sum(axis=0) / 2
    heights = np.nan_to_num(heights, nan=-np.inf, neginf=-np.inf).reshape(len(starts), count)
    best = theta[heights.argmax(axis=0) * count + np.arange(count)]
    return np.where((heights.max(axis=0) > -np.inf)[:, None], best, face.origin)
