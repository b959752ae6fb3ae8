"""Kernels: graphs made runnable, as row totals or row by row, on whichever runner pays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from time import perf_counter
from typing import Any

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.kernels.graph import Node, as_node, expand
from thetahat.kernels.integrals import Sweep, fused
from thetahat.kernels.precision import quick_forms
from thetahat.kernels.runners import numba_runner
from thetahat.kernels.runners.engine import Switch
from thetahat.kernels.runners.numpy_runner import NumpySums, rows_function
from thetahat.kernels.runners.program import Program, summed
from thetahat.kernels.runners.threads import spread

PIECE = 65_536  # rows added up together; fixed, so that results do not depend on the number of threads
NUMPY_SECONDS_PER_OPERATION = 0.6e-9
PASSES_PER_JOB = 3
OPERATIONS_PER_SWEEP = 200  # what one is worth, roughly, both to compile and to run in NumPy


def _written_out(outputs: Sequence[Real]) -> list[Node]:
    return fused(expand([as_node(output) for output in outputs]))


class _Runnable:
    """A program with its two runners."""

    def __init__(self, program: Program, printer: Callable[[Program], str]) -> None:
        self.program, self.printer, self.width = program, printer, len(program.outputs)
        inner = [len(op.program.stages[1]) for op in program.ops if isinstance(op, Sweep)]
        operations = sum(map(len, program.stages)) + sum(inner) + OPERATIONS_PER_SWEEP * len(inner)
        self.switch = Switch(self._load, self._is_cached, operations)
        self.compilable = numba_runner.compilable(program)
        row_sweeps = sum(isinstance(node.op, Sweep) for node in program.stages[1])
        self.costly = row_sweeps > 0 or not self.compilable  # whether a row takes many times as long as a density
        row_operations = len(program.stages[1]) + OPERATIONS_PER_SWEEP * row_sweeps
        self.row_seconds = NUMPY_SECONDS_PER_OPERATION * row_operations * PASSES_PER_JOB

    @cached_property
    def source(self) -> str:
        return self.printer(self.program)

    def _load(self) -> Callable[..., Any]:
        from thetahat.kernels.runners.cache import load

        return load(self.source)

    def _is_cached(self) -> bool:
        from thetahat.kernels.runners.cache import is_cached

        return is_cached(self.source)

    def begin(self) -> str:
        return self.switch.begin() if self.compilable else "numpy"


class _Sums(_Runnable):
    def __init__(self, program: Program) -> None:
        super().__init__(program, numba_runner.sums_source)

    @cached_property
    def numpy(self) -> NumpySums:
        return NumpySums(self.program)

    def run(
        self, choice: str, scalars: Array, starts: Array, stops: Array, columns: Sequence[Array], size: int
    ) -> Array:
        """The outputs for each row of `scalars`, over segments of about `size` rows."""
        out = np.empty((len(scalars), self.width))
        rows = size * len(scalars) if self.program.sums else 0
        compiled = self.switch.choose(choice, rows * self.row_seconds)
        if compiled and rows < 2 * PIECE:
            compiled(scalars, starts, stops, out, *columns)
            return out
        began = perf_counter()

        def run_some(some: slice) -> None:
            if compiled:
                compiled(scalars[some], starts[some], stops[some], out[some], *columns)
            else:
                self.numpy(scalars[some], starts[some], stops[some], columns, out[some])

        # NumPy's short calls would fight over the interpreter lock; slow special functions do not.
        if compiled or (rows >= PIECE and not self.compilable):
            count = max(PIECE // size, len(out) // 16, 1)
            spread(run_some, [slice(first, first + count) for first in range(0, len(out), count)])
        else:
            run_some(slice(None))
        if not compiled:
            self.switch.charge(perf_counter() - began)
        return out


class SumKernel:
    """The weighted totals of `outputs` over rows, as a function of `parameters`.

    Where the outputs have quick forms (see `kernels.precision`), the programs are theirs, unless `careful`.
    """

    def __init__(
        self,
        outputs: Sequence[Real],
        parameters: Sequence[Node],
        constants: Sequence[Node],
        columns: Sequence[Node],
        weight: Node | None = None,
        careful: bool = False,
    ) -> None:
        quick, symbols = None if careful else quick_forms(outputs), (parameters, constants, columns, weight)
        self.statistics, self.main = map(_Sums, summed(_written_out(quick or outputs), *symbols))
        self.careful = cache(partial(SumKernel, outputs, *symbols, careful=True)) if quick else None


class BoundSums:
    """A kernel joined to data: segment `b` is the rows `offsets[b]:offsets[b + 1]`, with `constants[b]`.

    `columns` are contiguous float64, the weights last; `weight_totals` is their sum in each segment.
    """

    def __init__(
        self, kernel: SumKernel, columns: Sequence[Array], offsets: Array, constants: Array, weight_totals: Array
    ) -> None:
        self.main, self.columns, self.choice = kernel.main, columns, kernel.main.begin()
        self.careful_kernel, self.data = kernel.careful, (columns, offsets, constants, weight_totals)
        self.starts, self.stops, self.pieces = offsets[:-1], offsets[1:], 1
        count, rows = len(self.starts), int(offsets[-1])
        self.size = -(-rows // count) or 1
        if count == 1 and rows > PIECE:
            self.starts = np.arange(0, rows, PIECE)
            self.stops, self.pieces, self.size = np.minimum(self.starts + PIECE, rows), len(self.starts), PIECE
            constants = constants.repeat(self.pieces, axis=0)
        known = constants.shape[1]
        self.constants = np.zeros((len(constants), known + 1 + kernel.statistics.width))
        self.constants[:, :known] = constants
        self.constants[:count, known] = weight_totals
        if kernel.statistics.width:
            once = kernel.statistics
            totals = once.run(once.begin(), constants, self.starts, self.stops, columns, self.size)
            self.constants[:count, known + 1 :] = totals if self.pieces == 1 else totals.sum(axis=0)
        if not self.main.program.sums:
            self.pieces = 1

    @cached_property
    def _careful(self) -> BoundSums:
        assert self.careful_kernel
        return BoundSums(self.careful_kernel(), *self.data)

    def __call__(self, parameters: Array, which: Array) -> Array:
        """The totals for each row of `parameters`, over the segment that `which` names."""
        out = self._totals(parameters, which)
        if not self.careful_kernel:
            return out
        if len(again := out[:, -1].nonzero()[0]):
            out[again, :-1] = self._careful(parameters[again], which[again])
        return np.ascontiguousarray(out[:, :-1])

    def _totals(self, parameters: Array, which: Array) -> Array:
        if len(parameters) == len(self.starts) == 1:  # the usual call of a small fit, which has nothing to select
            scalars = np.concatenate((parameters, self.constants), axis=1)
            return self.main.run(self.choice, scalars, self.starts, self.stops, self.columns, self.size)
        if self.pieces > 1:
            parameters = parameters.repeat(self.pieces, axis=0)
            which = np.arange(len(parameters)) % self.pieces
        scalars = np.concatenate((parameters, self.constants.take(which, axis=0)), axis=1)
        out = self.main.run(self.choice, scalars, self.starts[which], self.stops[which], self.columns, self.size)
        return out if self.pieces == 1 else out.reshape(-1, self.pieces, out.shape[1]).sum(axis=1)


class _Rows(_Runnable):
    def __init__(self, outputs: Sequence[Real], scalars: Sequence[Node], columns: Sequence[Node]) -> None:
        super().__init__(Program(_written_out(outputs), scalars, columns, {}), numba_runner.rows_source)

    @cached_property
    def numpy(self) -> Callable[..., tuple[Real, ...]]:
        return rows_function(self.program)

    def run(self, choice: str, rows: int, scalars: Array, columns: Sequence[Array]) -> Array:
        """The outputs for some of a job's `rows`."""
        out = np.empty((self.width, len(columns[0])))
        if compiled := self.switch.choose(choice, rows * self.row_seconds):
            compiled(scalars, *out, *columns)
            return out
        began = perf_counter()
        for j, value in enumerate(self.numpy(*scalars, *columns)):
            out[j] = value
        self.switch.charge(perf_counter() - began)
        return out


class RowKernel:
    """The values of `outputs` in each row."""

    def __init__(self, outputs: Sequence[Real], scalars: Sequence[Node], columns: Sequence[Node]) -> None:
        self.outputs, self.symbols = outputs, (scalars, columns)

    @cached_property
    def _careful(self) -> _Rows:
        return _Rows(self.outputs, *self.symbols)

    @cached_property
    def _quick(self) -> _Rows | None:
        return _Rows(quick, *self.symbols) if (quick := quick_forms(self.outputs)) else None

    @cached_property
    def numpy(self) -> Callable[..., tuple[Real, ...]]:
        """The outputs from the scalars and then the columns, as anything that broadcasts."""
        if not (quick := self._quick):
            return self._careful.numpy

        def run(*args: Real) -> tuple[Real, ...]:
            outputs = quick.numpy(*args)
            return self._careful.numpy(*args) if np.any(outputs[-1]) else outputs[:-1]

        return run

    def runner(self, rows: int) -> Callable[[Array, Sequence[Array]], Array]:
        """A function from scalars and contiguous columns to (outputs, rows), for a job of this many rows."""
        if not (quick := self._quick):
            return partial(self._careful.run, self._careful.begin(), rows)
        choice = quick.begin()

        def run(scalars: Array, columns: Sequence[Array]) -> Array:
            out = quick.run(choice, rows, scalars, columns)
            return self._careful.run(choice, rows, scalars, columns) if out[-1].any() else out[:-1]

        return run
