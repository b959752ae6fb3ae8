"""What every term of an objective gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from thetahat.aliases import Array, MaybeNone, Real
from thetahat.errors import DataError
from thetahat.families.distribution import Distribution
from thetahat.numerics.arrowhead import Arrowhead


class Softening(NamedTuple):
    """How far to soften each kind of corner or wall. None leaves it as it is."""

    kink: Real | None = None  # the width over which a density's corner is rounded, in the data's units
    constraints: float | None = None  # for each row, the weight of the barrier before the end of a link's range
    prior_corners: float | None = None  # the width over which a prior's corner is rounded, in its spreads
    prior_walls: float | None = None  # the weight of the barrier before each end of a prior's range


class Term:
    """A function of the coordinates, for each member of a batch."""

    has_corners = False  # whether a maximum can lie where the slope is not zero

    def evaluate(self, theta: Array, which: Array) -> Array:
        """For each row of coordinates: the value, the gradient, and the entries of the Hessian as an `Arrowhead`."""
        raise NotImplementedError

    def value(self, theta: Array, which: Array) -> Array:
        """The value alone."""
        return self.evaluate(theta, which)[:, 0]

    def softened(self, softening: Softening) -> Self:
        """The same term with its corners rounded and barriers before its walls."""
        return self


class Likelihood(Term):
    """The term that holds the data. `nobs` and `rows` have an entry for each member."""

    family: str
    nobs: Array
    rows: Array  # how many rows make up `nobs`
    is_probability = False  # whether it can never exceed 1
    model: Distribution | MaybeNone = None
    designs: Mapping[str, Any] = {}

    @property
    def is_costly(self) -> bool:
        """Whether its derivatives take many calls of a user's function."""
        return False

    @property
    def original(self) -> Likelihood:
        """The same likelihood in the coordinates in which it was written."""
        return self

    def unit_scores(self, theta: Array) -> tuple[Array, Array]:
        """For a batch of one: each independent unit's unweighted gradient, (units, size), and the units' weights."""
        raise DataError(f"This needs each row's log-likelihood, but {self.family} has only their sum.")

    def distribution(self, theta: Array, member: int) -> Distribution | MaybeNone:
        """The model with its holes filled, if there is one."""
        return None

    def calibrated(self, drop: Any, degrees: Any) -> Any:
        """The drop from the maximum that is as rare as `drop` is for half a chi-squared of these degrees."""
        return drop

    def verify(self) -> None:
        """Raise if the data has changed since the term was made."""


def pack(value: Array, gradient: Array, hessian: Array) -> Array:
    """Values, gradients and Hessians as one row for each point."""
    return np.concatenate([value[:, None], gradient, hessian.reshape(len(value), -1)], axis=1)


def unpack(sums: Array, size: int) -> tuple[Array, Array, Array]:
    """The inverse of `pack`: views, unless the Hessian has a diagonal block and must be written out."""
    return sums[..., 0], gradient_of(sums, size), hessian_of(sums, size).dense()


def gradient_of(sums: Array, size: int) -> Array:
    """A view of the gradient."""
    return sums[..., 1 : 1 + size]


def hessian_of(sums: Array, size: int) -> Arrowhead:
    """A view of the Hessian."""
    return Arrowhead.of(sums[..., 1 + size :], size)


def added(first: Array, second: Array, size: int) -> Array:
    """The total of two terms' sums. Its Hessian has a diagonal block only if both have."""
    if first.shape == second.shape:
        return first + second
    return pack(*unpack(first, size)) + pack(*unpack(second, size))
