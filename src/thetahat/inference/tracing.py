"""How far a quantity can move on one face before the likelihood has dropped by a given amount.

Most ends take a few Newton steps on the equations that hold there. The rest are traced: a spring
draws the quantity outward while the solver maximises over everything. Wherever it comes to rest is a
point of the profile, the spring's tension is the slope there, and no start is ever impossible.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.estimate.newton import newton
from thetahat.estimate.newton_step import ESCAPED, INFEASIBLE, RUNNING
from thetahat.estimate.problem import Problem, unpack
from thetahat.inference.quantities import Measure
from thetahat.inference.region import Face

STIFFNESS = 50.0  # of a spring, beside a profile whose curvature is about 1
LEASH = 1e-6  # keeps a parameter that runs to an edge where the likelihood still has digits
ROUNDINGS = (0.03, 1e-3, 3e-5, 1e-6)  # of a kink, in units of the scale
MOST_STEPS = 80

Spring = tuple[Measure, Array, Array, Array]  # a measure, and for each run: its quantity, the anchor and the width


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
        for measure, index, anchor, width in self.springs:
            linked, slope, bend = measure.slopes(theta, index[which], True)
            stiffness, stretch = STIFFNESS / width[which] ** 2, linked - anchor[which]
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
    face: Face, starts: Array, springs: Sequence[Spring], centre: Array | None = None, leash: float = LEASH
) -> tuple[Array, Array, Array]:
    """Where each run comes to rest, the face's own objective there, and how the run ended."""
    count, problem = len(starts), face.problem
    stages: list[Any] = [problem]
    if problem.kinked:
        unit = face.source.unit * np.ones(problem.count)
        stages = [face.source.changed(smoothing=width * unit) for width in ROUNDINGS]
    elif getattr(problem, "stops", None):  # the walls and corners of a prior
        stages = [face.source.softened(softness) for softness in ROUNDINGS]
    frame, runs = np.tile(face.frame, (count, 1)), np.arange(count)
    unit, low, high = np.split(face.frame, 3)
    theta = np.clip(starts, low, high)
    theta[:, face.folds] = np.maximum(np.abs(theta[:, face.folds]), 0.05)  # zero may have become a saddle
    for stage in stages:
        pulled = Pulled(face, stage, count, springs, face.origin if centre is None else centre, leash)
        ended = newton(pulled, theta, runs, frame)
        theta, status = ended.theta, ended.status
    # Past a wall there is either a spike, or a level stretch on the way to a limit. On that, stay at the wall.
    beyond = (theta < low) | (theta > high)
    steep = beyond & (np.abs(unpack(ended.sums, problem.size)[1] * unit) > 0.01)
    if len(level := np.flatnonzero(beyond.any(axis=1) & ~steep.any(axis=1))):
        frame[:, : problem.size][beyond] = 0
        ended = newton(pulled, np.clip(theta[level], low, high), level, frame[level])
        theta[level], status[level] = ended.theta, ended.status
    return theta, problem.evaluate(theta, face.which(count))[:, 0], status


def footholds(face: Face) -> list[Face]:
    """A face that is highest at an edge, explored from the best points at which the likelihood still has a slope."""
    source, starts = face.source, _fresh_starts(face)
    inner = face.moved(starts[0])
    found: list[Face] = []
    # A loose leash ends near the edge. A firm one ends well inside, where another branch of the profile may begin.
    for leash in (0.02, 0.5) if source.size > 2 else (0.02,):
        theta, heights, status = settle(inner, starts, (), starts[0], leash)
        sound = (status < ESCAPED) & ~_on_spike(inner, theta) & (heights < face.sums[0] + 1)
        if sound.any():
            found.append(face.moved(theta[np.where(sound, heights, -np.inf).argmax()]))
    # The search's own end may be too far out to come back from, so it serves only if no fresh start comes near it.
    if not found or found[0].sums[0] < face.sums[0] - 0.3:
        found.append(face.moved(settle(inner, face.origin[None], (), starts[0], 0.02)[0][0]))
    return found


def _fresh_starts(face: Face) -> Array:
    source, size = face.source, face.problem.size
    if not hasattr(likelihood := getattr(source, "base", source), "mixture"):
        return np.concatenate([source.starts(), source.more_starts()[0]])[:, face.member]
    # A mixture's own starts could swap its components, so only what has drifted starts afresh.
    drifted = np.abs(unpack(face.sums, size)[2].diagonal()) * face.frame[:size] ** 2 < 1e-3
    return np.where(drifted, likelihood.locate(likelihood.plain_guess)[face.member], face.origin)[None]


def hold(measure: Measure, held: Array) -> Array:
    """The profile with quantity `i` held at each of `held[i]`. NaN where those values cannot be reached."""
    face, count = measure.face, held.shape[1]
    theta, heights = np.tile(face.origin, (count, 1)), np.full(count, np.nan)
    width = np.ptp(held, axis=1, keepdims=True) / 40
    tension, left, missed = np.zeros_like(held), np.arange(count), np.full(count, np.inf)
    for firmer in (width / 2**stage for stage in range(8)):
        anchors = held[:, left] + tension[:, left] * firmer**2 / STIFFNESS
        indices = [np.full(len(left), i) for i in range(len(held))]
        springs = [(measure, i, a, np.full(len(left), w)) for i, a, w in zip(indices, anchors, firmer, strict=True)]
        theta[left], height, status = settle(face, theta[left], springs)
        reached = np.array([measure.values(theta[left], index) for index in indices])
        tension[:, left], miss = STIFFNESS * (anchors - reached) / firmer**2, held[:, left] - reached
        error = np.abs(miss / width).max(axis=0)
        sound = (status < ESCAPED) & ~_on_spike(face, theta[left])
        done = sound & (error < 0.02) & (status != RUNNING)
        # The tension is the profile's slope, which covers what little of the way is left.
        heights[left[done]] = (height - (tension[:, left] * miss).sum(axis=0))[done]
        nearing, missed[left] = error < 0.7 * missed[left], error
        if not len(left := left[sound & ~done & nearing]):
            break
    return heights


def _on_spike(face: Face, theta: Array) -> Array:
    return np.zeros(len(theta), bool) | face.problem.degenerate(
        theta, face.which(len(theta)), np.ones(len(theta), bool)
    )


def extremes(measure: Measure, index: Array, sign: Array, floor: Array) -> tuple[Array, Array]:
    """The furthest value of each quantity, in the direction `sign`, with the objective at `floor` or above.

    It is on the link scale, infinite where the profile never drops so far, and comes with its coordinates.
    """
    face = measure.face
    ends, theta = np.full(len(index), np.nan), np.tile(face.origin, (len(index), 1))
    batch = max(2**21 // (face.problem.size**2 * (1 + len(face.curved))), 1)
    for first in range(0, len(index), batch):
        runs = np.arange(first, min(first + batch, len(index)))
        if face.is_peak and not face.problem.kinked:
            ends[runs], theta[runs] = _solve_ends(measure, index[runs], sign[runs], floor[runs])
        if len(runs := runs[np.isnan(ends[runs])]):
            ends[runs], theta[runs] = _Trace(measure, index[runs], sign[runs], floor[runs]).finish()
    if measure.formula.function is not None and len(runs := np.flatnonzero(np.isinf(ends))):
        # Past a pole, as a ratio has, the quantity comes back from the other infinity.
        points = _along(face, theta[runs], [1.03, 1.1, 1.3])
        heights = face.problem.evaluate(points, face.which(len(points)))[:, 0].reshape(3, -1)
        values = measure.values(np.vstack([_along(face, theta[runs], [0.0]), points]), np.tile(index[runs], 4))
        start, *beyond = sign[runs] * values.reshape(4, -1)
        flipped = np.isin(index, index[runs[((heights > floor[runs]) & (np.array(beyond) < start)).any(axis=0)]])
        ends[flipped] = sign[flipped] * np.inf
    return ends, theta


def _along(face: Face, theta: Array, shares: Sequence[float]) -> Array:
    """The points at each of these shares of the way from the origin to each row of `theta`."""
    return face.origin + np.multiply.outer(shares, theta - face.origin).reshape(-1, theta.shape[1])


def _solve_ends(measure: Measure, index: Array, sign: Array, floor: Array) -> tuple[Array, Array]:
    """Newton's method on the ends' equations (Venzon and Moolgavkar). NaN where it does not plainly succeed."""
    face, count = measure.face, len(index)
    size, top, ends = face.problem.size, face.sums[0], np.full(count, np.nan)
    theta = np.tile(face.origin, (count, 1))
    try:
        # In these coordinates the information at the peak is the identity.
        axes = np.linalg.inv(np.linalg.cholesky(-unpack(face.sums, size)[2])).T
    except np.linalg.LinAlgError:
        return ends, theta
    first = measure.slopes(theta, index)[1] @ axes
    se, depth = np.linalg.norm(first, axis=1), np.sqrt(2 * (top - floor))
    scale = sign / se
    first *= scale[:, None]
    place, tension, left, curved = depth[:, None] * first, depth.copy(), np.flatnonzero(np.isfinite(scale)), False
    for _ in range(16):
        if not len(left):
            break
        theta[left] = points = face.origin + place[left] @ axes.T
        value, gradient, hessian = unpack(face.problem.evaluate(points, face.which(len(left))), size)
        linked, slope, bend = measure.slopes(points, index[left], curved)
        slope = slope @ axes * scale[left, None]
        if not curved and np.abs(slope - first[left]).max() > 1e-9:
            curved, bend = True, measure.slopes(points, index[left], True)[2]
        if curved:
            hessian = hessian + (tension * scale)[left, None, None] * bend
        gradient, root = gradient @ axes, np.sqrt(2 * (top - value))
        system, wanted = np.zeros((len(left), size + 1, size + 1)), np.empty((len(left), size + 1, 1))
        system[:, :size, :size], system[:, :size, size], system[:, size, :size] = (
            -axes.T @ hessian @ axes,
            -slope,
            gradient,
        )
        wanted[:, :size, 0], wanted[:, size, 0] = gradient + tension[left, None] * slope, root * (root - depth[left])
        sound = np.isfinite(system.sum(axis=(1, 2)) + wanted.sum(axis=(1, 2)))
        system[~sound] = np.eye(size + 1)
        try:
            step = np.linalg.solve(system, wanted)[:, :, 0]
        except np.linalg.LinAlgError:
            break
        length = np.linalg.norm(step[:, :size], axis=1) / depth[left]
        step /= np.maximum(2 * length, 1)[:, None]
        place[left] += np.where(sound[:, None], step[:, :size], -0.3 * place[left])
        tension[left] += np.where(sound, step[:, size], 0)
        if (done := sound & (length < 3e-4)).any():
            # A saddle solves the same equations; a maximum curves down in every direction that keeps the quantity.
            along = slope[done] / np.linalg.norm(slope[done], axis=1, keepdims=True)
            across = np.eye(size) - along[:, None] * along[:, :, None]
            least = np.linalg.eigvalsh(across @ system[done, :size, :size] @ across + np.eye(size) - across)[:, 0]
            good = (least > 1e-4) & (tension[left[done]] > 0) & ~_on_spike(face, points[done])
            moved = linked[done] + (slope[done] * step[done, :size]).sum(axis=1) / scale[left[done]]
            ends[left[done]] = np.where(good, moved, np.nan)
            left = left[~done]
    if measure.formula.function is not None:
        # An end that is not reached by moving steadily towards it may lie across a pole.
        way = measure.values(_along(face, theta, [0, 0.25, 0.5, 0.75, 1]), np.tile(index, 5)).reshape(5, -1)
        ends[~(sign * np.diff(way, axis=0) > 0).all(axis=0)] = np.nan
    return ends, theta


class _Trace:
    """The search for some ends by following their profiles. Positions are link values times `sign`."""

    def __init__(self, measure: Measure, index: Array, sign: Array, floor: Array) -> None:
        self.measure, self.index, self.sign, self.floor, count = measure, index, sign, floor, len(index)
        face = measure.face
        self.theta = np.tile(face.origin, (count, 1))  # the furthest point known to be inside
        self.start, self.unit = sign * measure.values(self.theta, index), measure.spread(self.theta, index)
        # A quantity can be stationary at the origin, and still move.
        tries = (face.origin + np.concatenate([face.axes.T, -face.axes.T])).repeat(count, axis=0)
        moves = np.abs(measure.values(tries, np.resize(index, len(tries))).reshape(-1, count) - sign * self.start)
        self.unit = np.fmax(self.unit, 0.1 * np.nan_to_num(moves, posinf=0).max(axis=0))
        self.theta += 1e-3 * face.axes.sum(axis=1) * (self.unit <= 0.1 * moves.max(axis=0))[:, None]
        self.inside, self.outside, self.height = self.start.copy(), np.full(count, np.inf), np.full(count, face.sums[0])
        self.aim, self.width, self.tension = self.start + self.unit, self.unit.copy(), np.zeros(count)
        self.is_linked = np.isfinite(measure.scale.low[index]) | np.isfinite(measure.scale.high[index])
        self.failures, self.ends = np.zeros(count, int), np.where(self.unit > 0, np.nan, self.start)

    def finish(self) -> tuple[Array, Array]:
        """The ends, and a point inside near each."""
        for _ in range(MOST_STEPS):
            if not len(left := np.flatnonzero(np.isnan(self.ends) & np.isfinite(self.start))):
                break
            self._step(left)
        unfinished = np.isnan(self.ends) & np.isfinite(self.start)
        return self.sign * np.where(unfinished, self.outside, self.ends), self.theta

    def _step(self, runs: Array) -> None:
        face, index, sign, floor = self.measure.face, self.index[runs], self.sign[runs], self.floor[runs]
        aim, width, before = self.aim[runs], self.width[runs], self.inside[runs]
        anchor = aim + self.tension[runs] * width**2 / STIFFNESS
        theta, height, status = settle(face, self.theta[runs], [(self.measure, index, sign * anchor, width)])
        here = sign * self.measure.values(theta, index)
        slope, spare = STIFFNESS * (anchor - here) / width**2, height - floor
        spike = (spare > 0) & ((status == ESCAPED) | _on_spike(face, theta))
        failed = spike | (status == INFEASIBLE) | ((status == RUNNING) & (spare < 0)) | ~np.isfinite(here + height)
        within = ~failed & (spare >= 0)
        reach = np.abs(here - self.start[runs]) + self.unit[runs]
        level = (np.abs(height - self.height[runs]) < 0.01 * spare) & (np.abs(slope) * reach < 2e-3 * spare)
        self.theta[runs[within]], self.height[runs[within]] = theta[within], height[within]
        inside = self.inside[runs] = np.where(within, here, before)
        outside = np.where(~failed & ~within, here, self.outside[runs])
        outside = self.outside[runs] = np.where(outside > inside, outside, np.inf)
        self.failures[runs] += failed

        # Newton's step: on the root of the drop where that is nearly straight, and on the drop itself elsewhere.
        root, depth = np.sqrt(2 * (face.sums[0] - height)), np.sqrt(2 * (face.sums[0] - floor))
        move = np.where(slope > 0, np.where(root > depth / 2, (depth - root) * root, spare) / slope, np.inf)
        bracketed = outside < np.inf
        trusted = ~failed & (here + move > inside) & (here + move < outside)
        trusted &= bracketed | (move < 3 * np.maximum(aim - before, 0) + 3 * width)
        growth = np.where(status == RUNNING, 1, 3)
        stride = np.where(bracketed, (outside - inside) / 2, growth * np.maximum(aim - before, width))
        # A long stride on a log scale could pass the level stretch, and land where a formula has no digits left.
        stride = np.minimum(stride, np.where(self.is_linked[runs] & ~bracketed, 2 + reach / 10, np.inf))
        stride = np.where(failed, (aim - before) / 4, stride)
        self.aim[runs] = np.where(trusted, here + move, inside + stride)
        self.width[runs] = np.where(trusted, np.minimum(2 / slope, np.maximum(np.abs(move), width)), stride)
        self.tension[runs] = np.where(trusted & (np.abs(spare) < 1), slope, 0)

        # From near an edge, the way back is level too until it has undone the distance travelled.
        far = reach > 4 * self.unit[runs] + (0 if face.is_peak else 2 * np.abs(self.start[runs]))
        ends = np.where(within & level & far & ~bracketed, np.inf, np.nan)
        stuck = (within & (move < 1e-9 * reach)) | (outside - inside < 1e-9 * reach) | (self.failures[runs] > 6)
        if stuck.any():
            ends[stuck] = self._dead_ends(runs[stuck], theta[stuck], spike[stuck])
        found = ~failed & (np.abs(spare) < 1e-4 * depth**2) & (np.abs(move) < 1e-3 * reach)
        self.ends[runs] = np.where(found, here + move, ends)

    def _dead_ends(self, runs: Array, theta: Array, spike: Array) -> Array:
        """The ends of profiles that stop short of the drop. Those at a pole of the quantity or on a spike are open."""
        index, unit = self.index[runs], self.unit[runs]
        theta = np.where(spike[:, None], theta, self.theta[runs])
        spread, here = self.measure.spread(theta, index), self.sign[runs] * self.measure.values(theta, index)
        spent = spread < 1e-3 * unit  # the quantity has reached its own bound
        _, low, high = np.split(self.measure.face.frame, 3)
        lost = (
            ~(spread < 10 * unit) | spike | (self.failures[runs] > 6) | ((theta <= low) | (theta >= high)).any(axis=1)
        )
        lost |= np.abs(here - self.start[runs]) > 100 * unit
        return np.where(spent | ~lost, np.fmax(here, self.inside[runs]), self.outside[runs])
