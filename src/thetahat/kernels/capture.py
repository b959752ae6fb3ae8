"""Trace a function of parameters alone, with the arrays that it reads as columns."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.kernels import tracing
from thetahat.kernels.graph import (
    CAPTURE,
    STEPWISE,
    TRACEABLE,
    Node,
    Untraceable,
    differentiate,
    second_order,
    symbol,
    walk,
)
from thetahat.kernels.ops import absolute
from thetahat.kernels.runners.kernel import BoundSums, RowKernel, SumKernel
from thetahat.kernels.runners.program import dependents

MOST_NODES = 600  # beyond which, as in a recursion over the rows, derivatives cost more to write than to difference
MOST_COLUMNS = 64
ROWS, WEIGHT = symbol("rows"), symbol("weights")


def _total(row: Node) -> Real:
    """A sum is the mean of this over the rows, and so is any result that is linear in its sums."""
    if CAPTURE.get() is None:
        raise Untraceable("the function adds up its rows")
    return row * ROWS


TRACEABLE["sum"] = _total


class Kernels:
    """What can be run of one graph, whose inputs are `size` parameters, the number of rows, and `width` columns."""

    def __init__(self, graph: Node, size: int, width: int) -> None:
        self.graph, self.parameters = graph, tracing.arguments(size)
        self.columns = [symbol(f"column {i}") for i in range(width)]
        nodes = walk([graph])
        moving = dependents(nodes, self.parameters)
        self.has_corners = any(node.op in STEPWISE or node.op is absolute for node in moving)
        self.is_summed = any(node is ROWS for node in nodes)
        self.is_usable = len(nodes) <= MOST_NODES and tracing.differentiable(graph, self.parameters)

    @cached_property
    def values(self) -> RowKernel:
        """Each row's value."""
        return RowKernel([self.graph], [*self.parameters, ROWS], self.columns)

    @cached_property
    def slopes(self) -> RowKernel:
        """Each row's value, then its derivatives."""
        slopes = [differentiate([self.graph], parameter)[0] for parameter in self.parameters]
        return RowKernel([self.graph, *slopes], [*self.parameters, ROWS], self.columns)

    def _sums(self, weight: Node | None) -> SumKernel:
        return SumKernel(second_order(self.graph, self.parameters), self.parameters, [ROWS], self.columns, weight)

    @cached_property
    def sums(self) -> SumKernel:
        """The value, gradient and Hessian, added over the rows."""
        return self._sums(None)

    @cached_property
    def weighted_sums(self) -> SumKernel:
        """The same, with weights as a last column."""
        return self._sums(WEIGHT)


_kernels = lru_cache(128)(Kernels)


class Trace(NamedTuple):
    """A function's kernels, and the arrays that it read. Check it against the function before trusting it."""

    kernels: Kernels
    columns: Sequence[Array]

    def rows(self, values: Array, slopes: bool = True) -> Array:
        """The value in each row and then, unless they are not wanted, its derivatives: (outputs, rows)."""
        count = len(self.columns[0])
        kernel = self.kernels.slopes if slopes else self.kernels.values
        return kernel.runner(count)(np.append(values, count), self.columns)

    def totals(self, weights: Array | None) -> Callable[[Array], Array]:
        """A function from rows of parameters to the value, gradient and Hessian, added over the data's rows."""
        count, kernels = len(self.columns[0]), self.kernels
        if weights is None:
            kernel, columns, total = kernels.sums, self.columns, float(count)
        else:
            kernel, columns, total = kernels.weighted_sums, [*self.columns, weights], weights.sum()
        sums = BoundSums(kernel, columns, np.array([0, count]), np.array([[float(count)]]), np.array([total]))
        share = 1 / count if kernels.is_summed else 1.0

        @lru_cache(maxsize=16)  # the check of the trace, the frames and the first step all ask for the start
        def at(points: bytes) -> Array:
            parameters = np.frombuffer(points).reshape(-1, len(kernels.parameters))
            return share * sums(parameters, np.zeros(len(parameters), np.int64))

        return lambda parameters: at(parameters.tobytes()).copy()


def capture(function: Callable[..., Real], size: int) -> Trace | None:
    """The trace of a function of `size` numbers, if it treats the entries of its arrays one by one."""
    arrays: dict[int, tuple[object, Array]] = {}  # the original stays alive, so that no other takes its id

    def column(value: object) -> Node:
        if id(value) not in arrays:
            array = np.asarray(value)
            if array.dtype.kind not in "biuf" or np.ma.isMaskedArray(value) or len(arrays) == MOST_COLUMNS:
                raise Untraceable("the function uses an array that cannot be a column")
            arrays[id(value)] = value, array
        return symbol(f"column {list(arrays).index(id(value))}")

    token = CAPTURE.set(column)
    try:
        graph = tracing.trace(function, size)
    finally:
        CAPTURE.reset(token)
    read = [array for _, array in arrays.values()]
    if graph is None or not size or len({array.shape for array in read}) != 1 or not read[0].size:
        return None
    kernels = _kernels(graph, size, len(read))
    return Trace(kernels, [np.ascontiguousarray(a, float).ravel() for a in read]) if kernels.is_usable else None
