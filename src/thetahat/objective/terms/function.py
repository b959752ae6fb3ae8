"""A log-likelihood that the user wrote, with exact derivatives if it can be traced and numerical ones if not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.errors import DataError
from thetahat.families.custom.function import call, name_of
from thetahat.families.domains import Domain, Link
from thetahat.kernels.capture import capture
from thetahat.numerics.differences import CheckedStencil, Stencil
from thetahat.objective.parameters import LinkedParameters
from thetahat.objective.terms.term import Likelihood

MADE_AGAIN = ("trace", "traced", "links")  # after unpickling, when they are needed
LINKED_STEP = 1 / 32  # the largest step in a logarithm or logit


class UserFunction:
    """A user's function of named parameters, each with a range and a start."""

    def __init__(
        self,
        function: Callable[..., Any],
        start: Mapping[str, float],
        ranges: Mapping[str, Domain],
        fixed: Mapping[str, Any],
        may_trace: bool = True,
    ) -> None:
        self.function, self.ranges, self.fixed, self.may_trace = function, ranges, dict(fixed), may_trace
        self.parameters = LinkedParameters({name: ranges[name] for name in start})
        self.names, self.size, self.start = list(start), len(start), np.array([*start.values()], float)
        self.low, self.high, self.linear = self.parameters.scale.low, self.parameters.scale.high, self.parameters.linear
        self.is_bounded = not self.linear.all()

    def named(self, values: Iterable[Real]) -> dict[str, Any]:
        """The function's arguments, with these values of its parameters."""
        return dict(zip(self.names, values, strict=True), **self.fixed)

    def place(self, values: Array) -> str:
        """Some values, in words."""
        return ", ".join(f"{name}={value:.6g}" for name, value in zip(self.names, values, strict=True))

    @cached_property
    def near_start(self) -> Array:
        """Values close to the start, of which none is zero or equal to another, as those of a start often are."""
        room = np.minimum(np.where(self.start, np.abs(self.start), 1.0), self.high - self.start)
        return self.start + 0.01 * room / np.sqrt(np.arange(self.size) + 1.3)

    @staticmethod
    def agrees(traced: Array, own: Array) -> bool:
        """Whether a trace gives the function's own values. A function can notice symbols, and do something else."""
        return bool(np.abs(traced - own).max() <= 1e-11 * np.abs(own).max() < np.inf)

    def __getstate__(self) -> bytes:
        import cloudpickle

        # pickle cannot write a lambda or a local function.
        return cloudpickle.dumps({name: value for name, value in vars(self).items() if name not in MADE_AGAIN})

    def __setstate__(self, state: bytes) -> None:
        import cloudpickle

        vars(self).update(cloudpickle.loads(state))


class FunctionLikelihood(UserFunction, Likelihood):
    """A function that gives the log-likelihood of each row, or their sum."""

    def __init__(self, *args: Any, weights: Array | None = None, may_trace: bool = True) -> None:
        super().__init__(*args)
        self.may_trace = may_trace
        self.weights, self.family = weights, name_of(self.function, "custom")
        self.first = self.parameters.scale.forward(self.start)[0]
        self.at_start = call(self.function, **self.named(self.start)).copy()
        self.by_row = self.at_start.ndim > 0 and self.at_start.size > 1
        self.rows = np.array([self.at_start.size])
        self.nobs = self.rows * 1.0
        if np.squeeze(self.at_start).ndim > 1 or not self.at_start.size:
            raise DataError(
                f"The result of {name_of(self.function)} has shape {self.at_start.shape}, but must be one "
                "log-likelihood for each row, or their sum. Check that a column has not broadcast against a row."
            )
        if len(wrong := np.flatnonzero(~np.isfinite(self.at_start))):
            found = str(self.at_start.flat[wrong[0]]).replace("nan", "NaN") + f" in row {wrong[0]}" * self.by_row
            raise DataError(
                f"The result of {name_of(self.function)} is {found} at the start ({self.place(self.start)}), but must "
                "be finite there. Check the data for missing values, or choose another start."
            )

    @cached_property
    def links(self) -> list[Link]:
        """The link of each parameter's range."""
        return [domain.link for domain in self.parameters.domains]

    def terms(self, *theta: float) -> Array:
        """Each row's log-likelihood, or the sum alone."""
        point = [np.float64(link.inverse(t)) for link, t in zip(self.links, theta, strict=True)]
        values = call(self.function, **self.named(point))
        if values.shape == self.at_start.shape:
            return values.ravel() * (1.0 if self.weights is None else self.weights)
        if values.size == 1:  # an early return, for parameters that are not allowed
            return np.full(self.at_start.size, np.nan)
        raise DataError(
            f"The result of {name_of(self.function)} has shape {values.shape} at {self.place(np.array(point))} and "
            f"{self.at_start.shape} at the start, but must always have the same rows."
        )

    def around(self, theta: Array) -> Stencil:
        """The function near some coordinates."""
        steps = np.where(self.linear & (theta != 0), 1e-3 * np.abs(theta), 1e-3)
        return CheckedStencil(self.terms, list(theta), list(np.where(self.linear, np.inf, LINKED_STEP)), list(steps))

    @cached_property
    def traced(self) -> Callable[[Array], Array] | None:
        """`evaluate` by the function's graph, if it has a smooth one that gives its own value at the start."""

        def function(*theta: Real) -> Real:
            return self.function(**self.named(link.inverse(t) for link, t in zip(self.links, theta, strict=True)))

        trace = capture(function, self.size) if self.may_trace else None
        # At a corner, exact derivatives say nothing of the other side; numerical ones see across it.
        if trace is None or trace.kernels.has_corners or trace.kernels.is_summed == self.by_row:
            return None
        if self.by_row and len(trace.columns[0]) != self.at_start.size:
            return None
        sums = trace.totals(self.weights)
        at_start = self.at_start.ravel() if self.weights is None else self.at_start.ravel() * self.weights
        return sums if self.adds_up_to(at_start, sums(self.first[None])[0, 0]) else None

    @staticmethod
    def adds_up_to(terms: Array, total: float) -> bool:
        """Whether the function's own terms have the total that its trace gives."""
        miss = abs(terms.sum() - total)
        return bool(miss < 1e-11 * (1 + abs(total)) or miss < 1e-11 * np.abs(terms).sum())

    @property
    def is_costly(self) -> bool:
        return not self.traced

    def value(self, theta: Array, which: Array) -> Array:
        return self.traced(theta)[:, 0] if self.traced else np.array([self.terms(*point).sum() for point in theta])

    def evaluate(self, theta: Array, which: Array) -> Array:
        if self.traced:
            return self.traced(theta)
        points, places = np.unique(theta, axis=0, return_inverse=True) if len(theta) > 1 else (theta, slice(None))
        return self._differenced(points)[places]

    def _differenced(self, theta: Array) -> Array:
        size = self.size
        out = np.full((len(theta), 1 + size + size * size), np.nan)
        for row, point in zip(out, theta, strict=True):
            stencil, hessian = self.around(point), row[1 + size :].reshape(size, size)
            row[0] = stencil.value.sum()
            for i in range(size if np.isfinite(row[0]) else 0):
                row[1 + i] = stencil.slope(i).sum()
                for j in range(i + 1):
                    hessian[i, j] = hessian[j, i] = stencil.bend(i, j).sum()
        return out

    def unit_scores(self, theta: Array) -> tuple[Array, Array]:
        if not self.by_row:
            raise DataError(f"This needs each row's log-likelihood, but {name_of(self.function)} returns their sum.")
        stencil = self.around(theta)
        return np.column_stack([stencil.slope(i) for i in range(self.size)]), np.ones(self.rows[0])

    def verify(self) -> None:
        if not np.array_equal(call(self.function, **self.named(self.start)), self.at_start):
            raise DataError(
                f"The result of {name_of(self.function)} is not what it was when it was fitted: it is random, or the "
                "data that it reads has changed. Fix its seed or restore the data, and fit again."
            )
