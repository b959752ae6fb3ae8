"""Newton's method for many runs at once: groups, replicates and starts advance together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.kernels.runners.engine import Switch
from thetahat.objective.problem import Problem, resolution
from thetahat.search import newton_step as steps
from thetahat.search.wide_step import WIDE

TIGHT = 1e-9  # a run is flat once its gains fall below this


@dataclass
class Runs:
    """Where some runs ended. `heading` is the last step that gained anything; `trail` is kept for a lone problem."""

    theta: Array
    sums: Array
    status: Array
    heading: Array
    which: Array
    trail: list[tuple[Any, Any]] = field(default_factory=list)  # every run's coordinates and value, at each step

    @staticmethod
    def joined(batches: Sequence[Runs]) -> Runs:
        """Several batches of runs as one."""
        fields = zip(*((b.theta, b.sums, b.status, b.heading, b.which) for b in batches), strict=True)
        return Runs(*map(np.concatenate, fields))  # type: ignore[arg-type]

    def of(self, members: Array, count: int) -> Runs:
        """The runs of some of `count` members, which are numbered afresh."""
        rows = (np.arange(0, len(self.theta), count)[:, None] + members).ravel()
        which = np.arange(len(rows)) % len(members)
        return Runs(self.theta[rows], self.sums[rows], self.status[rows], self.heading[rows], which)

    def path(self, run: int) -> list[tuple[Array, float]]:
        """The points that one run moved through."""
        points = [(np.array(theta[run]), float(values[run])) for theta, values in self.trail]
        points = [p for i, p in enumerate(points) if not i or not np.array_equal(p[0], points[i - 1][0])]
        return [point for point in points if np.isfinite(point[1])]


def _compile() -> Callable[..., Any]:
    from numba.extending import overload, register_jitable

    from thetahat.kernels.runners.cache import jit

    options: Any = {"error_model": "numpy", "_nrt": False}
    for helper in (steps.shorten, steps.judge_trial, steps.advance_one):
        register_jitable(**options)(helper)
    for generic in (steps.solve, steps.measure, steps.steepness, steps.is_finite, steps.keep):
        overload(generic, jit_options=options, strict=False)(_always(generic.dispatch(object)))
    return jit(steps.advance, ["matrix", "out matrix", "out indices", *["out matrix"] * 6, "out vector"])


def _always(loops: Callable[..., Any]) -> Callable[..., Any]:
    """What tells Numba to compile these loops, whatever the types."""
    return lambda *types: loops


def _is_compiled() -> bool:
    from thetahat.kernels.runners.cache import has_machine_code

    return has_machine_code(steps.__file__)


_SWITCH = Switch(_compile, _is_compiled)


def newton(
    problem: Problem,
    starts: Array,
    which: Array,
    frame: Array | None = None,
    *,
    radius: float = 2.0,
    flat: float = TIGHT,
    most: int = 100,
    bar: Array | None = None,
) -> Runs:
    """Climb from each row of `starts`. A coordinate whose unit in `frame` is zero stays where it is.

    A run ends once it gains less than `flat` a step, or sooner if it cannot hope to pass its member's `bar`.
    """
    count, size = starts.shape
    frame = problem.plan.frame(starts, which) if frame is None else frame
    scale = resolution(problem)
    # The last step is taken on trust, so the estimate's error is about the square of these.
    if problem.count == 1:
        nobs, rows = float(problem.likelihood.nobs[0]), int(problem.likelihood.rows[0])
        tolerance: Any = nobs * (1e-17 / rows if problem.plan.has_rare_rows else 1e-12 if rows > 50_000 else 1e-17)
    else:
        scale, tolerance = scale[which], 1e-17 * problem.likelihood.nobs[which]
    state = np.zeros((count, steps.STATE_COLUMNS))
    state[:, steps.RADIUS], state[:, steps.GAIN], state[:, steps.RESOLUTION] = radius, np.inf, scale
    state[:, steps.DECREMENT_TOLERANCE], state[:, steps.FLAT_TOLERANCE] = tolerance, flat * scale
    state[:, steps.BAR] = -np.inf if bar is None else bar[which]
    trial, active = starts.copy(), np.arange(count)
    sums = problem.evaluate(trial, which)
    best = np.zeros(sums.shape)
    best[:, 0] = -np.inf
    wide = size >= WIDE or sums.shape[1] < 1 + size + size * size
    arrays: list[Any] = [
        starts.copy(),
        best,
        np.zeros((count, size)),
        frame,
        state,
        np.empty((0, 0) if wide else (size, size)),
        np.empty(size),
    ]
    compiled = not wide and _SWITCH.choose(_SWITCH.begin(), count * (40e-6 + 1e-7 * size**3))
    if not compiled:  # loops are quicker on lists, but wide sums are left to LAPACK
        arrays = [array if wide and array is best else array.tolist() for array in arrays]
    trail, members, left, spent = [], which, count, 0.0
    for iteration in range(most):
        if iteration:
            sums = problem.evaluate(trial[:left], members)
        if compiled:
            running = compiled(sums, trial, active, *arrays)
        else:
            began, points = perf_counter(), trial[:left].tolist()
            running = steps.advance(sums if wide else sums.tolist(), points, active, *arrays)
            trial[:left] = points
            spent += perf_counter() - began
        if problem.count == 1:
            theta, values = arrays[:2]
            trail.append(
                (np.array(theta), values[:, 0].copy())
                if compiled or wide
                else ([t[:] for t in theta], [v[0] for v in values])
            )
        if not running:
            break
        if running < left:
            left, members = running, which[active[:running]]
    if not compiled:
        _SWITCH.charge(0.0 if wide else spent)
        arrays = [np.asarray(array) for array in arrays[:5]]
    return Runs(arrays[0], arrays[1], arrays[4][:, steps.STATUS].astype(int), arrays[2], which, trail)
