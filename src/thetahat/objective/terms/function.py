"""A log-likelihood that the user wrote, with numerical derivatives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.families.custom.function import call, name_of
from thetahat.families.domains import Domain
from thetahat.numerics.differences import CheckedStencil, Stencil
from thetahat.objective.parameters import LinkedParameters
from thetahat.objective.terms.term import Likelihood

LINKED_STEP = 1 / 32  # the largest step in a logarithm or logit


class UserFunction(Likelihood):
    """A user's function of named parameters, each searched for through the link of its range."""

    def __init__(
        self,
        function: Callable[..., Any],
        start: Mapping[str, float],
        ranges: Mapping[str, Domain],
        fixed: Mapping[str, Any],
    ) -> None:
        self.function, self.fixed, self.family = function, dict(fixed), name_of(function, "custom")
        self.parameters = LinkedParameters({name: ranges[name] for name in start})
        self.names, self.domains, self.size = self.parameters.names, self.parameters.domains, len(start)
        self.links = [domain.link for domain in self.domains]
        self.linear = self.parameters.linear
        self.first = np.array([link.forward(value) for link, value in zip(self.links, start.values(), strict=True)])
        self.ceilings = np.where(self.linear, np.inf, LINKED_STEP)

    def named(self, theta: Any) -> dict[str, Any]:
        """The function's arguments at some coordinates."""
        arguments = self.fixed.copy()
        for name, link, t in zip(self.names, self.links, theta, strict=True):
            arguments[name] = np.float64(link.inverse(t))
        return arguments

    def place(self, theta: Array) -> str:
        """Some coordinates, in words."""
        return ", ".join(f"{name}={value:.6g}" for name, value in self.named(theta).items() if name in self.names)

    def first_steps(self, theta: Array) -> list[float]:
        """Where the search for each coordinate's numerical step begins."""
        return list(np.where(self.linear & (theta != 0), 1e-3 * np.abs(theta), 1e-3))

    def __getstate__(self) -> bytes:
        import cloudpickle

        # pickle cannot write a lambda or a local function.
        return cloudpickle.dumps({name: value for name, value in vars(self).items() if name != "links"})

    def __setstate__(self, state: bytes) -> None:
        import cloudpickle

        vars(self).update(cloudpickle.loads(state))
        self.links = [domain.link for domain in self.domains]


class FunctionLikelihood(UserFunction):
    """A function that gives the log-likelihood of each row, or their sum."""

    def __init__(self, *args: Any, weights: Array | None = None) -> None:
        super().__init__(*args)
        self.weights = weights
        self.at_start = call(self.function, **self.named(self.first)).copy()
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
                f"The result of {name_of(self.function)} is {found} at the start ({self.place(self.first)}), but must "
                "be finite there. Check the data for missing values, or choose another start."
            )

    def terms(self, *theta: float) -> Array:
        """Each row's log-likelihood, or the sum alone."""
        values = call(self.function, **self.named(theta))
        if values.shape == self.at_start.shape:
            return values.ravel() * (1.0 if self.weights is None else self.weights)
        if values.size == 1:  # an early return, for parameters that are not allowed
            return np.full(self.at_start.size, np.nan)
        raise DataError(
            f"The result of {name_of(self.function)} has shape {values.shape} at {self.place(np.array(theta))} and "
            f"{self.at_start.shape} at the start, but must always have the same rows."
        )

    def around(self, theta: Array) -> Stencil:
        """The function near some coordinates."""
        return CheckedStencil(self.terms, list(theta), list(self.ceilings), self.first_steps(theta))

    def evaluate(self, theta: Array, which: Array) -> Array:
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
        if not np.array_equal(call(self.function, **self.named(self.first)), self.at_start):
            raise DataError(
                f"The result of {name_of(self.function)} is not what it was when it was fitted: it is random, or the "
                "data that it reads has changed. Fix its seed or restore the data, and fit again."
            )
