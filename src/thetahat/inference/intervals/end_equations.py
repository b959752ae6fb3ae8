"""Newton's method on the equations that hold at the end of a profile interval (Venzon and Moolgavkar).

There the likelihood is at the floor, and its gradient is a multiple, the multiplier, of the quantity's.
"""

import numpy as np

from thetahat.aliases import Array
from thetahat.inference.intervals.quantities import Measure
from thetahat.objective.terms.term import unpack

MOST_STEPS = 16
# As shares of the way from the peak to the end: a step that is surely the last, the longest step that may be
# the last, and the error that it may leave.
TINY_STEP, SHORT_STEP, ERROR = 3e-4, 1e-2, 1e-6


def solve_ends(measure: Measure, index: Array, sign: Array, floor: Array) -> tuple[Array, Array]:
    """The ends around a peak, and their coordinates. NaN where the method does not plainly succeed."""
    face, count = measure.face, len(index)
    size, ends, theta = face.problem.size, np.full(count, np.nan), face.origins(count)
    try:
        # In these coordinates the information at the peak is the identity.
        axes = np.linalg.inv(np.linalg.cholesky(-unpack(face.sums, size)[2])).T
    except np.linalg.LinAlgError:
        return ends, theta
    first = measure.slopes(theta, index)[1] @ axes
    scale, depth = sign / _length(first), np.sqrt(2 * (face.height - floor))
    first *= scale[:, None]
    # The unknowns are the place along the axes, then the multiplier. They start where a parabola has them.
    unknowns = depth[:, None] * np.column_stack([first, np.ones(count)])
    left, previous, curved = np.flatnonzero(np.isfinite(scale)), np.ones(count), measure.formula.function is not None
    for _ in range(MOST_STEPS):
        if not len(left):
            break
        here, own = unknowns[left], scale[left]
        theta[left] = points = face.origin + here[:, :size] @ axes.T
        value, gradient, hessian = unpack(face.problem.evaluate(points, face.which(len(left))), size)
        linked, slope, bend = measure.slopes(points, index[left], curved)
        slope = slope @ axes * own[:, None]
        if not curved and np.abs(slope - first[left]).max() > 1e-9:
            curved, bend = True, measure.slopes(points, index[left], True)[2]
        if curved:
            hessian = hessian + (here[:, size] * own)[:, None, None] * bend
        information, root = -axes.T @ hessian @ axes, np.sqrt(2 * (face.height - value))
        step = _newton_step(information, gradient @ axes, slope, here[:, size], root * (root - depth[left]))
        length = _length(step[:, :size]) / depth[left]
        step /= np.maximum(2 * length, 1)[:, None]
        if (lost := np.isnan(length)).any():  # as outside the support: go back towards the peak
            step[lost, :size], step[lost, size] = -0.3 * here[lost, :size], 0
        unknowns[left] = here = here + step
        # Each step is a multiple of the square of the last, which tells how long the next would be.
        done = (length < TINY_STEP) | ((length < SHORT_STEP) & (length**3 < ERROR * previous[left] ** 2))
        previous[left] = length
        if done.any():
            good = _is_maximum(information[done], slope[done]) & (here[done, size] > 0) & ~face.on_spike(points[done])
            moved = linked + (slope * step[:, :size]).sum(axis=1) / own
            shift = step[:, :size] @ axes.T
            if curved:
                moved += np.einsum("ri,rij,rj->r", shift, bend, shift) / 2
            theta[left[done]] = points[done] + shift[done]
            ends[left[done]], left = np.where(good, moved[done], np.nan), left[~done]
    return ends, theta


def _length(vectors: Array) -> Array:
    return np.sqrt((vectors * vectors).sum(axis=1))


def _newton_step(information: Array, gradient: Array, slope: Array, multiplier: Array, shortfall: Array) -> Array:
    """The changes in place and multiplier that balance the two gradients and gain `shortfall`; NaN where none do."""
    count, size = gradient.shape
    system = np.zeros((count, size + 1, size + 2))  # the last column is the right-hand side
    system[:, :size, :size], system[:, :size, size], system[:, size, :size] = information, -slope, gradient
    system[:, :size, -1], system[:, size, -1] = gradient + multiplier[:, None] * slope, shortfall
    system[~np.isfinite(system.sum(axis=(1, 2)))] = np.nan
    try:
        return np.linalg.solve(system[:, :, :-1], system[:, :, -1:])[:, :, 0]
    except np.linalg.LinAlgError:
        return np.full((count, size + 1), np.nan)


def _is_maximum(information: Array, slope: Array) -> Array:
    """A saddle solves the same equations; a maximum curves down in every direction that keeps the quantity."""
    along = slope / _length(slope)[:, None]
    onto = along[:, None] * along[:, :, None]
    across = np.eye(slope.shape[1]) - onto
    return np.linalg.eigvalsh(across @ information @ across + onto)[:, 0] > 1e-4
