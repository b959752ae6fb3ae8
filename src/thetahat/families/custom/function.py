"""A user's function of (x, *parameters), made callable with any arrays and usable in a kernel."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.errors import DataError
from thetahat.families.domains import Domain
from thetahat.kernels import tracing
from thetahat.kernels.graph import Node, substitute
from thetahat.kernels.runners.kernel import RowKernel
from thetahat.kernels.runners.threads import silenced
from thetahat.numerics.differences import differenced

FEW_SETS = 12  # of parameter values, for which one call each is cheap


def name_of(function: Any, otherwise: str = "the function") -> str:
    """What to call a user's function in a message."""
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else otherwise


def call(function: Callable[..., Any], *args: Any, **named: Any) -> Array:
    """A user's function as real numbers. Arithmetic that fails gives NaN, as it does in NumPy."""
    try:
        with np.errstate(all="ignore"):
            result = function(*args, **named)
    except (ArithmeticError, np.linalg.LinAlgError):
        return np.array(np.nan)
    except Exception as error:
        if isinstance(error, ValueError) and str(error).startswith(("math domain", "expected a ")):
            return np.array(np.nan)
        for_one_value = "Python scalars" in str(error) or "truth value of an array" in str(error)
        advice = " It is given arrays: use NumPy's functions for math's, and np.where for if." * for_one_value
        raise DataError(
            f"Calling {name_of(function)} raised {type(error).__name__}: {str(error).rstrip('.')}.{advice}"
        ) from error
    try:
        values = np.asarray(result)
    except ValueError:
        values = np.array(None)
    if values.dtype.kind not in "biuf":
        raise DataError(f"The result of {name_of(function)} is {result!r:.60}, but must be real numbers.")
    return values.astype(float, copy=False)


def read_only(values: Array) -> Array:
    """A view through which a user's function cannot change the data."""
    view = values.view()
    view.flags.writeable = False
    return view


def parameter_sets(parameters: Sequence[Real], shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The distinct sets of parameter values, one to a row, and the set of each entry of a flattened `shape`."""
    own = np.broadcast_shapes(*map(np.shape, parameters))
    sets = np.empty((*own, len(parameters)))
    for j, values in enumerate(parameters):
        sets[..., j] = values
    sets, index = sets.reshape(int(np.prod(own)), len(parameters)), np.zeros(1, int)
    if len(sets) != 1:
        sets, index = np.unique(sets, axis=0, return_inverse=True)
    return sets, np.broadcast_to(index.reshape(own), shape).ravel()


class Elementwise:
    """A function that may branch on its parameters, or on x, applied to each entry of arrays."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, x: Real, *parameters: Real) -> Array:
        shape = np.broadcast_shapes(np.shape(x), *map(np.shape, parameters))
        values = np.broadcast_to(x, shape).astype(float).ravel()
        if not len(values):
            return np.empty(shape)
        sets, owner = parameter_sets(parameters, shape)
        if len(sets) == 1:
            return self._along(values, sets[0]).reshape(shape)
        if len(sets) > FEW_SETS and (together := self._together(values, sets, owner)) is not None:
            return together.reshape(shape)
        result = np.empty(len(values))
        groups = np.split(np.argsort(owner, kind="stable"), np.bincount(owner).cumsum()[:-1])
        for rows, given in zip(groups, sets, strict=True):
            result[rows] = self._along(values[rows], given)
        return result.reshape(shape)

    def _along(self, x: Array, parameters: Array) -> Array:
        try:
            result = call(self.function, x.copy(), *parameters)
        except DataError:  # written for one value at a time, with `if` or `math`
            singles = [call(self.function, value, *parameters) for value in x]
            result = next((single for single in singles if single.ndim), np.array(singles[0]))
            if not result.ndim:
                return np.array(singles)
            x = x[:1]
        if result.shape == x.shape:
            return result
        if not result.ndim:  # a constant, or an early return for parameters that are not allowed
            ends = [call(self.function, x[[i]], *parameters).ravel()[0] for i in (0, -1)]
            if not np.isfinite(result) or (ends[0] == result and ends[1] == result):
                return np.full(len(x), result)
        raise DataError(
            f"The result of {name_of(self.function)} has shape {result.shape} for x of shape {x.shape}, but it must "
            "give one log density for each value of x. For a sum, or for data other than x, use th.maximize."
        )

    def _together(self, x: Array, sets: Array, owner: Array) -> Array | None:
        """One call with arrays of parameters, if it agrees with separate calls where each argument is extreme."""
        columns = [x, *sets[owner].T]
        try:
            result = call(self.function, *(column.copy() for column in columns))
        except DataError:
            return None
        if result.shape != x.shape:
            return None
        rows = [*{int(find(column)) for column in columns for find in (np.argmin, np.argmax)}, len(x) // 2]
        separate = np.concatenate([self._along(x[[row]], sets[owner[row]]) for row in rows])
        return result if np.allclose(result[rows], separate, rtol=1e-11, atol=1e-11, equal_nan=True) else None


@cache
def probes(ranges: tuple[Domain, ...]) -> list[Array]:
    """Assorted values for each argument: a (12, 5) array for x, and five values for each parameter."""
    rng = np.random.default_rng(0)
    points = [domain.link.inverse(rng.normal(size=5 if i else (12, 5))) for i, domain in enumerate(ranges)]
    return [np.floor(_spread(p, d)) if d.whole else p for p, d in zip(points, ranges, strict=True)]


def _spread(values: Array, domain: Domain) -> Array:
    return 3 * values - 2 * domain.low if np.isfinite(domain.low) and domain.high == np.inf else values


class Formula:
    """A function of (x, *parameters) as it stands now, for numbers or symbols.

    A traced one is its graph, and so no longer depends on the function or on what that reads.
    """

    def __init__(self, numbers: Callable[..., Array], graph: Node | None, ranges: tuple[Domain, ...]) -> None:
        self.ranges, self.numbers = ranges, numbers
        self.graph: Node | None = None
        self.holes = tracing.arguments(len(ranges))
        if graph is not None and tracing.differentiable(graph, self.holes):
            kernel = RowKernel([graph], self.holes, []).numpy
            # A function can notice that it was given symbols, and then do something else.
            if self._agrees(kernel):
                self.graph = graph
                self.numbers = lambda *point: kernel(*point)[0] + np.zeros(np.broadcast(*point).shape)
        if self.graph is None:
            self.op = differenced(numbers, [(domain.low, domain.high) for domain in ranges])

    def _agrees(self, kernel: Callable[..., Any]) -> bool:
        point = probes(self.ranges)
        with silenced():
            wanted = self.numbers(*point)
            close = np.isclose(kernel(*point)[0], wanted, rtol=1e-9, atol=1e-9, equal_nan=True)
        return bool((close | (wanted < -500)).all())

    def __call__(self, *point: Real) -> Real:
        if not any(isinstance(value, Node) for value in point):
            return self.numbers(*(np.asarray(value, float)[()] for value in point))
        if self.graph is None:
            return self.op(*point)
        return substitute([self.graph], dict(zip(self.holes, point, strict=True)))[0]
