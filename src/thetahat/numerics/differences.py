"""Numerical derivatives, all by central differences.

`central_differences` and `change_along` take steps that the caller knows, such as a share of a standard error. A
`Stencil` finds its steps from the function itself, so that units never matter.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.kernels.graph import Op

Bounds = tuple[float, float]
Axis = tuple[Real, Real, Real, Real, Real]

CHANGE = 5e-3  # in a log density over one step: balances truncation and rounding in a fourth-order rule
MOST_TRIES = 14
TOO_SMALL, TOO_LARGE = 0.15, 2.0  # multiples of the wanted change, between which a step is kept
TRIES_FOR_ANY_CHANGE = 5  # an argument that has changed nothing by then keeps its first step


class Slopes(NamedTuple):
    """For each point. `hessian` is empty unless it was asked for."""

    value: Array
    gradient: Array
    hessian: Array
    roughness: Array  # by what share the slopes over one step and over two differ


@lru_cache(maxsize=8)
def _moves(size: int, second: bool) -> tuple[Array, Array, Array]:
    """The moves at which differences are taken, as columns, and the pairs of arguments that have a mixed derivative."""
    eye, (i, j) = np.eye(size), np.triu_indices(size if second else 0, 1)
    return (
        np.concatenate([np.zeros((1, size)), eye, -eye, 2 * eye, -2 * eye, eye[i] + eye[j], -eye[i] - eye[j]]).T,
        i,
        j,
    )


def central_differences(function: Callable[[Array], Array], points: Array, steps: Array, second: bool) -> Slopes:
    """The derivatives at each row of `points`, from one call. An argument whose step is zero counts as fixed.

    `function` is given moved copies of all the points, one copy after another.
    """
    rows, size = points.shape
    # With the rows on the last axis, NumPy's inner loops are long.
    (moves, i, j), points = _moves(size, second), points.T
    steps = (points + steps.T) - points
    steps[~np.isfinite(steps)] = 0
    moved = (points[:, None] + moves[:, :, None] * steps[:, None]).reshape(size, moves.shape[1] * rows)
    values = function(moved.T).reshape(moves.shape[1], rows)
    changes = values[1:] - values[0]
    up, down, far_up, far_down = changes[: 4 * size].reshape(4, size, rows)
    near, far = up - down, far_up - far_down
    steps[steps == 0] = np.inf
    hessian = np.zeros((size, size, rows if second else 0))
    if second:
        bend, pairs = up + down, changes[4 * size :]
        hessian[i, j] = hessian[j, i] = (pairs[: len(i)] + pairs[len(i) :] - bend[i] - bend[j]) / 2
        hessian[range(size), range(size)] = _second_difference([far_down, down, up, far_up])
        hessian /= steps * steps[:, None]
    roughness = np.abs(far - 2 * near).sum(axis=0) / (np.abs(far).sum(axis=0) + 1e-9 * np.abs(values[0]) + 1e-300)
    return Slopes(values[0], (_first_difference([far_down, down, up, far_up]) / steps).T, hessian.T, roughness)


def change_along(function: Callable[[Array], Array], point: Array, move: Array) -> Array:
    """The derivative along a small `move`, of a function whose result has any shape."""
    return (function(point + move) - function(point - move)) / 2


def jacobian(function: Callable[[Array], Array], point: Array, steps: Array) -> Array:
    """The derivatives in each entry of a vector, along a new last axis."""
    return np.stack([change_along(function, point, move) for move in np.diag(steps)], axis=-1) / steps


def _first_difference(changes: Sequence[Array]) -> Array:
    return (8 * (changes[2] - changes[1]) - (changes[3] - changes[0])) / 12


def _step_factor(excess: Array, shrink: Array, attempt: int) -> Array:
    """Shrink as if the changes were linear in the step. Grow as if they were nearly so, and later as if quadratic."""
    return np.where(shrink, np.maximum(1 / excess, 1e-3), np.minimum(excess ** -(0.8 if attempt < 2 else 0.5), 1e4))


class Stencil:
    """The values of a function around one point, taken as they are needed.

    The function's result broadcasts with its arguments. An argument's steps have its own shape, are
    at most its entry in `ceilings`, and start from its entry in `guesses` if there is one.
    """

    most_cuts, least_ulps = 5, 64  # how often a step that `is_rough` is quartered, and how short it may become

    def __init__(
        self,
        function: Callable[..., Real],
        point: Sequence[Real],
        ceilings: Sequence[Real],
        guesses: Sequence[Real] | None = None,
    ) -> None:
        self.function, self.point, self.ceilings, self.guesses = function, point, ceilings, guesses
        self._axes: dict[int, Axis] = {}

    @cached_property
    def value(self) -> Array:
        """The function at the point."""
        return np.asarray(self.function(*self.point))

    def _change(self, moves: dict[int, Real]) -> Array:
        return self.function(*(v + moves[i] if i in moves else v for i, v in enumerate(self.point))) - self.value

    @cached_property
    def _wanted(self) -> Array:
        size = np.abs(self.value)  # large values are rounded coarsely, so they need larger changes
        return CHANGE * np.maximum(np.sqrt(1 + size / 30), 3e-3 * size)

    def excess(self, below: Array, above: Array) -> Array:
        """How many times too large these changes are."""
        return (np.abs(below) + np.abs(above)) / self._wanted

    def _worst(self, excess: Array, shape: tuple[int, ...]) -> Array:
        """The largest excess that each entry of an argument causes."""
        excess = np.where(np.isfinite(self.value), np.where(np.isnan(excess), np.inf, excess), 0.0)
        if not shape:
            return excess.max(initial=0.0)
        extra = excess.ndim - len(shape)
        axes = [*range(extra), *(extra + i for i, length in enumerate(shape) if length == 1)]
        return excess.max(axis=tuple(axes), initial=0.0).reshape(shape)

    def axis(self, i: int) -> Axis:
        """The step in one argument, and the changes at -2, -1, 1 and 2 steps."""
        if i in self._axes:
            return self._axes[i]
        size, ceiling = np.abs(self.point[i]), self.ceilings[i]
        least = np.maximum(4 * np.spacing(size), 1e-300)
        step = first = self.guesses[i] if self.guesses else 1e-3 * np.where(size > 0, size, 1.0)
        for attempt in range(MOST_TRIES):
            # A power of two is added to the argument without rounding.
            step = np.exp2(np.floor(np.log2(np.maximum(np.minimum(step, ceiling), least))))
            below, above = self._change({i: -step}), self._change({i: step})
            excess = self._worst(self.excess(below, above), np.shape(size))
            shrink, grow = (excess > TOO_LARGE) & (step > least), (excess < TOO_SMALL) & (2 * step <= ceiling)
            if attempt == MOST_TRIES - 1 or not (shrink | grow).any():
                break
            ceiling = np.where(shrink, step / np.where(excess < np.inf, 2, 64), ceiling)
            if attempt + 1 == TRIES_FOR_ANY_CHANGE:
                ceiling = np.where(excess == 0, np.minimum(first, ceiling), ceiling)
            step = np.where(shrink | grow, step * _step_factor(excess, shrink, attempt), step)
        axis = step, self._change({i: -2 * step}), below, above, self._change({i: 2 * step})
        self._axes[i] = self._refined(i, axis)
        return self._axes[i]

    def is_rough(self, axis: Axis) -> bool:
        """Whether the step in an argument that is a single number is too long, although its changes are small."""
        return False

    def _refined(self, i: int, first: Axis) -> Axis:
        axis = first
        for _ in range(self.most_cuts):
            if not self.is_rough(axis) or axis[0] < self.least_ulps * np.spacing(abs(self.point[i])):
                return axis
            step = axis[0] / 4
            axis = step, *(self._change({i: n * step}) for n in (-2, -1, 1, 2))  # type: ignore[assignment]
        return first  # noise, which smaller steps only make worse

    def slope(self, i: int) -> Array:
        """The first derivative in one argument."""
        step, *changes = self.axis(i)
        return _first_difference(changes) / step

    def bend(self, i: int, j: int) -> Array:
        """The second derivative in two arguments."""
        (h, *along), (k, *across) = self.axis(i), self.axis(j)
        if i == j:
            return _second_difference(along) / h / h
        diagonal = [self._change({i: n * h, j: n * k}) for n in (-2, -1, 1, 2)]
        return (_second_difference(diagonal) - _second_difference(along) - _second_difference(across)) / (2 * h) / k

    def derivative(self, positions: tuple[int, ...]) -> Real:
        """The value, or the derivative in one or two arguments."""
        if not positions:
            return self.value[()]
        return self.slope(*positions) if len(positions) == 1 else self.bend(*positions)


class CheckedStencil(Stencil):
    """For arguments that are single numbers. Where a function is nearly level, small changes can hide a sharp bend."""

    def is_rough(self, axis: Axis) -> bool:
        _, far_below, below, above, far_above = axis
        third = np.abs(far_above - far_below - 2 * (above - below)) - 1e-13 * (1 + np.abs(self.value))
        return third.max() / (np.abs(far_above) + np.abs(far_below)).max() >= 0.01


def _second_difference(changes: Sequence[Array]) -> Array:
    return (16 * (changes[1] + changes[2]) - (changes[0] + changes[3])) / 12


def differenced(function: Callable[..., Real], bounds: Sequence[Bounds]) -> Op:
    """An op for a log density or log probability that cannot be traced. Its steps stay inside `bounds`."""

    def around(*point: Real) -> Stencil:
        room = [np.minimum(value - low, high - value) for value, (low, high) in zip(point, bounds, strict=True)]
        return Stencil(function, point, [np.where(gap > 0, gap / 64, 0.0) for gap in room])

    # One node of the kernel holds the stencil, so the derivatives share their evaluations.
    stencil = Op("stencil", "python", around)

    @cache
    def derivative(positions: tuple[int, ...]) -> Op:
        name = "differenced" + "".join(f"_{i}" for i in positions)
        read = Op(name, "python", partial(Stencil.derivative, positions=positions))
        further = range(len(bounds) if len(positions) < 2 else 0)
        rules = {i: derivative(tuple(sorted((*positions, i)))) for i in further}
        return Op(name, "macro", lambda *point: read(stencil(*point)), rules)

    return derivative(())
