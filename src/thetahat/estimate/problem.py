"""What solvers and the verdict need to know: a batch of objectives over unconstrained coordinates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import Error
from thetahat.families.domains import Domain

FAR = 200.0  # units from the start at which any coordinate has plainly run away, if it is a logarithm


@dataclass(frozen=True)
class Edge:
    """The problem that another becomes at an edge of its parameter space.

    `carry` maps the limit's estimates and covariance to the original's, for some members of the batch.
    """

    problem: Problem
    carry: Callable[[Array, Array, Array], tuple[Array, Array]]
    at_data_end: bool = False
    note: str = ""  # what to tell the user, where the usual words do not fit


class Problem:
    """`count` objectives, each a function of `size` coordinates `theta`.

    Methods take a matrix of coordinates and `which`, the member of the batch for each of its rows.
    A subclass gives the attributes, `evaluate`, `starts` and `report`; the rest has defaults.
    """

    family: str
    names: Sequence[str]  # what is reported; a simplex has one name more than it has coordinates
    domains: Sequence[Domain]
    size: int
    count: int = 1
    nobs: Array
    rows: Array  # how many rows make up `nobs`
    has_interior: bool = True  # false where the maximum is certainly at an edge
    is_probability: bool = False  # whether the likelihood can never exceed 1
    kinked: bool = False
    constrained: bool = False  # whether a link could take a parameter out of its range
    has_rare_rows: bool = False  # whether a coordinate may rest on a few rows, however many there are
    ridges_are_limits: bool = False  # whether a ridge at a limit's height is that limit, as when components merge
    has_poles: bool = False  # whether the density can be infinite at an end of the support that moves
    advice: str = "Pass start=, fix a parameter, or use a simpler family."  # for a search that does not settle
    unbounded: str = ""  # advice for a likelihood that has no upper limit

    def evaluate(self, theta: Array, which: Array) -> Array:
        """For each row: the value, the gradient, and the Hessian row by row."""
        raise NotImplementedError

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        """The named values for each row, and their Jacobian in the coordinates."""
        raise NotImplementedError

    def starts(self) -> Array:
        """Where to climb from: (starts, count, size)."""
        raise NotImplementedError

    def more_starts(self) -> tuple[Array, int | None]:
        """Further starts, and the coordinate to hold at first so that they do not all slide to one peak."""
        return np.empty((0, self.count, self.size)), None

    def repairs(self, theta: Array, which: Array) -> Array:
        """Alternatives, (tries, rows, size), to starts at which the likelihood is zero."""
        return np.empty((0, *theta.shape))

    def frame(self, theta: Array, which: Array) -> Array:
        """For each start: a natural step in each coordinate, then the lower walls, then the upper walls."""
        return np.concatenate([np.ones_like(theta), theta - FAR, theta + FAR], axis=1)

    def loglik(self, theta: Array, which: Array, value: Array) -> Array:
        """The log-likelihood where the objective has this value. A prior makes them differ."""
        return value

    def row_scores(self, theta: Array) -> tuple[Array, Array]:
        """For a batch of one: each row's unweighted gradient, (rows, size), and the rows' weights."""
        raise NotImplementedError

    def doubtful(self, theta: Array, which: Array) -> Any:
        """Whether another peak may be higher than the one at `theta`."""
        return False

    def rugged(self, estimated: Array) -> Array:
        """Which members could hide a peak from all of these starts, given which have an estimate so far."""
        return np.zeros(self.count, bool)

    def degenerate(self, theta: Array, which: Array, converged: Array) -> Any:
        """Whether a run has ended on a spike of an unbounded likelihood."""
        return False

    def overflows(self, theta: Array, which: Array) -> Any:
        """Whether a peak lies where a named value is beyond the range of a double."""
        return False

    @property
    def overflow(self) -> str:
        """What is wrong with a peak that `overflows`."""
        return "a scale that is too extreme for a floating-point number."

    def irregular(self, theta: Array, which: Array) -> tuple[Any, str]:
        """Where the usual standard errors do not hold, and why."""
        return False, ""

    def may_end_at_edge(self, running: Array) -> bool:
        """Whether the limit is still a distribution when these names run away and the likelihood levels off."""
        return True

    def refusals(self) -> dict[int, Error]:
        """The members for which it is plain from the data that there is no estimate."""
        return {}

    def edges(self) -> Sequence[Edge]:
        """The limits to compare with the interior."""
        return ()

    @property
    def suits_spacings(self) -> bool:
        """Whether method="spacings" can stand in where an end of the support closes on the data."""
        return False

    def pilot(self) -> Problem | None:
        """The same problem on a subsample, if that saves work."""
        return None

    @property
    def worth_scouting(self) -> bool:
        """Whether the whole search should first run on the pilot. If not, only further starts are tried there."""
        return True

    def subset(self, members: Array) -> Problem:
        """Some members of the batch."""
        return self

    def distribution(self, theta: Array, member: int) -> Any:
        """The model with its holes filled, if there is one."""
        return None

    def verify(self) -> None:
        """Raise if the data has changed since the problem was made."""


def unpack(sums: Array, size: int) -> tuple[Array, Array, Array]:
    """The values, gradients and Hessians in the rows that `evaluate` returns."""
    return sums[..., 0], sums[..., 1 : 1 + size], sums[..., 1 + size :].reshape(*sums.shape[:-1], size, size)


def is_singular(problem: Problem, theta: Array, sums: Array, which: Array, sharpness: float) -> Array:
    """Whether each run has pressed an end of the support against a value, where the curvature has no bound."""
    unit = problem.frame(theta, which)[:, : problem.size]
    curvature = np.diagonal(unpack(sums, problem.size)[2], axis1=1, axis2=2) * unit**2
    return np.abs(curvature).max(axis=1) > sharpness * problem.nobs[which] / problem.rows[which]
