"""Profile intervals of a user's function, which may jump, be level, or be undefined in part of the region.

Following its slope from the estimate would miss all that. So it is first read along rays that fan out
from the estimate to the rim of the region, in the directions that its inputs can take.
"""

from functools import cached_property
from itertools import product

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.families import domains
from thetahat.families.links import Scale
from thetahat.inference.intervals.extremes import extremes, further, on_rim
from thetahat.inference.intervals.faces import Face
from thetahat.inference.intervals.quantities import Formula, Measure
from thetahat.numerics.differences import Slopes

STATIONS = 8  # points on each ray
FEW_INPUTS = 6  # with more, the rim is taken to be that of a parabola
DENSE = 128  # rays for a function that has no slope to follow
OUTSKIRTS = 1.4  # times the rays' length, which covers the rim between them
ZOOMS, PIECES = 7, 8  # a stretch of a ray is cut into pieces, and the most uneven piece is cut again
MANY_STEPS = 24  # distinct values around the region: with so many, a staircase is searched like a slope
NARROWINGS = (0.25, 0.08, 0.02)  # angles round the best direction so far, within which the rim is read again
SLIGHT = 1e-4  # of a quantity's range: a jump that does not matter


def rough_ends(measure: Measure, index: Array, sign: Array, floor: Array, ends: Array, traced: Array) -> Array:
    """The ends on a face. `ends` holds what is known so far, and those that are `traced` have a slope to follow."""
    face, ends = measure.face, ends.copy()
    span = _Directions(face, np.flatnonzero(np.asarray(measure.formula.matrix).any(axis=(0, 1))), floor.min())
    if not span.rank:
        return ends
    points, values = _read(measure, index, span.rays(_axes_and_diagonals(span.rank)))
    if not face.edges:
        _require_defined(span, points[np.isnan(values).any(axis=0)])
    jumps = _jumps(measure, index, points, values)
    traced = traced & ~jumps
    ends[traced] = extremes(measure, index[traced], sign[traced], floor[traced])[0]
    ends = _furthest(measure, index, sign, floor, ends, points, values)
    if span.rank > 1 and len(runs := np.flatnonzero(np.isfinite(ends) & ~traced)):
        ends[runs] = _without_slope(measure, span, index[runs], sign[runs], floor[runs], ends[runs], jumps[runs])
    return ends


class _Blend(Formula):
    """Weighted sums of the inputs' links. Their exact slopes let a run follow a narrow ridge far out."""

    def __init__(self, matrix: Array, links: Scale, weights: Array) -> None:
        super().__init__(matrix)
        self.links, self.weights = links, weights

    def __call__(self, named: Array, index: Array) -> Array:
        inputs = named[:, np.asarray(self.matrix)[0].argmax(axis=1)]
        return (self.links.forward(inputs)[0] * self.weights[index]).sum(axis=1)

    def slopes(self, inputs: Array, index: Array, steps: Array, second: bool) -> Slopes:
        linked, slope, bend = (part * self.weights[index] for part in self.links.forward(inputs))
        return Slopes(linked.sum(axis=1), slope, bend[:, None] * np.eye(inputs.shape[1]), np.zeros(len(index)))


class _Directions:
    """The `rank` independent directions in which some named values can move, each about one standard error long."""

    def __init__(self, face: Face, inputs: Array, floor: float) -> None:
        named, jacobian = face.report(face.origin[None])
        slopes = (face.links.forward(named[0])[1][:, None] * jacobian[0])[inputs] @ face.axes
        sizes = np.linalg.norm(slopes, axis=1)
        moving = (sizes > 0) & (sizes < np.inf)
        left, errors, right = np.linalg.svd(slopes[moving] / sizes[moving, None], full_matrices=False)
        self.face, self.inputs, self.floor, self.rank = face, inputs[moving], floor, int((errors > 1e-8).sum())
        self.weights = (left[:, : self.rank] / errors[: self.rank]).T / sizes[moving]
        self.moves = np.sqrt(2 * (face.height - floor)) * right[: self.rank] @ face.axes.T

    def rim(self, directions: Array) -> Array:
        """The moves from the origin to the points of the region that lie furthest in each direction."""
        face, count = self.face, len(directions)
        picks = np.eye(len(face.source.parameters.names))[self.inputs]
        links = Scale(face.links.low[self.inputs], face.links.high[self.inputs])
        formula = _Blend(np.broadcast_to(picks, (count, *picks.shape)), links, directions @ self.weights)
        measure = Measure(face, formula, Scale.common(domains.real, count))
        return on_rim(measure, np.arange(count), np.ones(count), self.floor) - face.origin

    @cached_property
    def _half_axes(self) -> Array:
        eye = np.eye(self.rank)
        return self.rim(np.vstack([eye, -eye])) if self.rank <= FEW_INPUTS else np.vstack([self.moves, -self.moves])

    def rays(self, directions: Array) -> Array:
        """Moves to about the rim, blended from those along the axes so that they cost no more likelihoods."""
        return np.maximum(np.hstack([directions, -directions]), 0) @ self._half_axes


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _axes_and_diagonals(rank: int) -> Array:
    """Both ways along each axis and, where they are few, along the diagonals."""
    eye = np.eye(rank)
    diagonals = list(product((-1, 1), repeat=rank)) if 1 < rank <= FEW_INPUTS else []
    return _unit(np.array([*eye, *-eye, *diagonals]))


def _without_slope(
    measure: Measure, span: _Directions, index: Array, sign: Array, floor: Array, ends: Array, jumps: Array
) -> Array:
    """The ends of functions of several inputs that are level or jump, from what they do around the region."""
    half = _unit(np.random.default_rng(0).normal(size=(DENSE // 2, span.rank)))
    directions = np.vstack([half, -half])
    reach = max(OUTSKIRTS, np.sqrt(span.rank) / 1.5)  # in many dimensions, no ray points quite the right way
    points, values = _read(measure, index, reach * span.rays(directions))
    beyond = sign[:, None, None] * (values - ends[:, None, None]) > 0
    if not beyond.any():
        return ends
    if len(inputs := _inputs_that_matter(measure, span.inputs, index, points)) == 1:
        line = _Directions(measure.face, inputs, span.floor)
        return _furthest(measure, index, sign, floor, ends, *_read(measure, index, line.rays(_axes_and_diagonals(1))))
    ends = _furthest(measure, index, sign, floor, ends, points, values)
    aims = beyond.sum(axis=2) @ directions
    if len(aims := aims[aims.any(axis=1)]):
        ends = _furthest(measure, index, sign, floor, ends, *_read(measure, index, span.rim(_unit(aims))))
    # A step may be reached in a sliver of the region, unless there is no further one even around it.
    unsure = (sign[:, None, None] * (values - ends[:, None, None]) > 0).any(axis=(1, 2))
    fine = np.array([len(np.unique(seen)) >= MANY_STEPS for seen in values]) & (span.rank <= FEW_INPUTS)
    for run in np.flatnonzero(unsure & fine)[:, None]:
        best = _best_of_rim(measure, span, index[run], sign[run], directions)
        ends[run] = _furthest(measure, index[run], sign[run], floor[run], ends[run], *_read(measure, index[run], best))
    unsure &= ~fine
    if unsure.any() and (jumps[unsure] | _jumps(measure, index[unsure], points, values[unsure])).any():
        names = ", ".join(measure.face.source.parameters.names[place] for place in span.inputs)
        raise DataError(
            f"The function given to derive jumps as {names} move together, so a profile cannot find its ends. Derive "
            "the smooth quantity inside it and apply the step to that interval's ends, or use "
            "confint(method='bootstrap')."
        )
    return ends


def _inputs_that_matter(measure: Measure, inputs: Array, index: Array, points: Array) -> Array:
    """Those of the inputs that change some quantity at one of the points. `f(**p)` reads all, and may use few."""
    face = measure.face
    named = face.report(points[:, STATIONS // 2 :: STATIONS // 2].reshape(-1, points.shape[2]))[0]
    rows, every, centre = np.tile(named, (len(index), 1)), index.repeat(len(named)), face.report(face.origin[None])[0]
    values = measure.formula(rows, every)
    held = (np.where(np.arange(rows.shape[1]) == place, centre, rows) for place in inputs)
    return inputs[[not np.array_equal(measure.formula(one, every), values, equal_nan=True) for one in held]]


def _best_of_rim(measure: Measure, span: _Directions, index: Array, sign: Array, directions: Array) -> Array:
    """The moves to the part of the rim where one quantity is furthest out, found without its slope."""
    tries = directions
    for angle in NARROWINGS:
        values = np.nan_to_num(sign * measure.table(measure.face.origin + span.rim(tries), index)[0], nan=-np.inf)
        tries = _unit(tries[values.argmax()] + angle * directions[:: DENSE // 32])
    return span.rim(tries)


def _read(measure: Measure, index: Array, rays: Array) -> tuple[Array, Array]:
    """The stations, (rays, stations, coordinates), and the values there, (runs, rays, stations)."""
    points = measure.face.origin + np.linspace(0, 1, STATIONS + 1)[:, None] * rays[:, None]
    flat = points.reshape(-1, rays.shape[1])
    return points, measure.table(flat, index).reshape(len(index), len(rays), -1)


def _require_defined(span: _Directions, points: Array) -> None:
    """Refuse a function that is NaN at these points, if the data allows one that is not far out towards an edge."""
    face = span.face
    points = points[np.abs((points - face.origin) / face.frame[: len(face.origin)]).max(axis=1) < 10]
    if len(points) and (heights := np.nan_to_num(face.heights(points), nan=-np.inf)).max() > span.floor:
        values = face.report(points[[heights.argmax()]])[0][0]
        where = ", ".join(f"{face.source.parameters.names[place]} = {values[place]:.6g}" for place in span.inputs)
        raise DataError(
            f"The function given to derive is undefined at {where}, which the data allows, so it has no interval at "
            "this level. Give it a value there, or derive the quantity inside it."
        )


def _jumps(measure: Measure, index: Array, points: Array, values: Array) -> Array:
    """Whether each quantity jumps on some ray. As a stretch shrinks, a bend fades and a pole grows."""
    finite = np.where(np.isfinite(values), values, np.nan).reshape(len(index), -1)
    span = np.fmax.reduce(finite, axis=1) - np.fmin.reduce(finite, axis=1)
    size, piece = _most_uneven(values)
    # Each quantity is followed along its four most uneven rays.
    ray = np.argsort(-size, axis=1)[:, :4]
    own, ray = np.arange(len(index)).repeat(ray.shape[1]), ray.ravel()
    piece, limit = piece[own, ray], 100 * span
    start, stop = points[ray, piece], points[ray, piece + 1]
    for _ in range(ZOOMS):
        cuts = start[:, None] + np.linspace(0, 1, PIECES + 1)[:, None] * (stop - start)[:, None]
        seen = measure.values(cuts.reshape(-1, cuts.shape[2]), index[own].repeat(PIECES + 1))
        size, piece = _most_uneven(seen.reshape(len(own), -1))
        left = np.flatnonzero((size > SLIGHT * span[own]) & (size < limit[own]))
        own, start, stop = own[left], cuts[left, piece[left]], cuts[left, piece[left] + 1]
        if not len(own):
            break
    return np.isin(np.arange(len(index)), own)


def _most_uneven(values: Array) -> tuple[Array, Array]:
    """Along the last axis: how far one change stands out from the typical change, and which one it is."""
    changes = np.diff(values, axis=-1)
    typical = np.sort(changes, axis=-1)[..., changes.shape[-1] // 2, None]
    # In a staircase, the typical change may itself be a step.
    excess = np.abs(changes - typical * changes.all(axis=-1, keepdims=True))
    excess[~np.isfinite(excess)] = 0
    return excess.max(axis=-1), excess.argmax(axis=-1)


def _furthest(
    measure: Measure, index: Array, sign: Array, floor: Array, ends: Array, points: Array, values: Array
) -> Array:
    """`ends`, each moved to the furthest of these points that is in the region, and onward if there is a slope."""
    face, ends = measure.face, ends.copy()
    points, values = points.reshape(-1, points.shape[-1]), values.reshape(len(index), -1)
    gains = sign[:, None] * (values - ends[:, None])
    if not (beyond := (gains > 0).any(axis=0)).any():
        return ends
    heights = np.full(len(points), -np.inf)
    heights[beyond] = face.heights(points[beyond])
    gains = np.where((gains > 0) & (heights > floor[:, None]), gains, 0)
    for run in np.flatnonzero(gains.any(axis=1)):
        best = gains[run].argmax()
        ends[run] = values[run, best]
        nearby = points[best] + 1e-6 * (face.origin - points[best])
        if np.isfinite(ends[run]) and measure.values(nearby[None], index[[run]])[0] != ends[run]:
            ends[run] = further(measure, points[best], index[run], sign[run], floor[run], ends[run])
    return ends
