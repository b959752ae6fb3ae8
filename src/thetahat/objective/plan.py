"""What the search is told about a problem, beyond the objective itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.errors import Error
from thetahat.numerics.covariance import Covariance

if TYPE_CHECKING:
    from thetahat.objective.problem import Problem

FAR = 200.0  # units from the start at which any coordinate has plainly run away, if it is a logarithm

Flags = Any  # a truth value for each row of coordinates, or False for all of them


@dataclass(frozen=True)
class Edge:
    """The problem that another becomes at an edge of its parameter space.

    `carry` maps the limit's estimates and covariance to the original's, for some members of the batch.
    The covariance is an array with a matrix for each, a lone member's `Covariance`, or None if it is not wanted.
    """

    problem: Problem
    carry: Callable[[Array, Any, Array], tuple[Array, Any]]
    at_data_end: bool = False
    note: str = ""  # what to tell the user, where the usual words do not fit

    def carry_one(self, values: Array, cov: Array | Covariance, member: int) -> tuple[Array, Array | Covariance]:
        """The same for one member."""
        whole, carried = self.carry(values[None], cov if isinstance(cov, Covariance) else cov[None], np.array([member]))
        return whole[0], carried if isinstance(carried, Covariance) else carried[0]


class Kink(Protocol):
    """A location at which the density has a corner, so that the objective has one at every value."""

    @property
    def unit(self) -> Real:
        """The scale in which the rounding of a corner is measured."""

    @property
    def place(self) -> int | None:
        """The location's coordinate; None if it has a formula."""

    @property
    def held(self) -> Array:
        """The coordinates that stay still while the corner is sharp."""

    def is_smooth(self, theta: Array, which: Array) -> Array:
        """Where the other parameters round the corner off."""

    def widest_rounding(self, theta: Array, which: Array) -> Array:
        """For each start, the widest rounding that would not draw it away from its own peak."""

    def candidates(self, centres: Array, which: Array, first: bool) -> tuple[Array, Array]:
        """Values on which to try each location, and which of them call for a closer look if they are the best."""

    def closed_form(self) -> Array | None:
        """The estimate itself, where it is known. No Newton step could confirm it."""


class Components(Protocol):
    """The components of a mixture, of which those that are alike could change places."""

    def order(self, theta: Array, which: Array) -> Array:
        """For each run, the order that puts like components by their medians."""

    def plain_start(self) -> Array:
        """For each member, the start from equal slices of its sample."""

    def permuted(self, theta: Array, order: Array) -> Array:
        """The coordinates of the same mixtures with their components in another order."""


def never(*arguments: Array) -> Flags:
    """For a test that nothing meets."""
    return False


def always(*arguments: Array) -> bool:
    """For a test that everything meets."""
    return True


def no_repairs(theta: Array, which: Array) -> Array:
    """For starts that have no alternatives."""
    return np.empty((0, *theta.shape))


def regular(theta: Array, which: Array) -> tuple[Flags, str]:
    """For a problem whose standard errors hold everywhere."""
    return False, ""


def no_pilot() -> None:
    """For a problem that has no subsample."""


class SearchPlan(NamedTuple):
    """Starts, walls, edges, spikes and effort. What changes a problem changes this whole, with `_replace`.

    Functions take a matrix of coordinates `theta` and `which`, the member of the batch for each of its rows.
    """

    # Where to climb from, (starts, count, size).
    starts: Callable[[], Array]
    # Further starts, and the coordinate to hold at first so that they do not all slide to one peak.
    more_starts: Callable[[], tuple[Array, int | None]]
    # For each start: a natural step in each coordinate, then the lower walls, then the upper walls.
    frame: Callable[[Array, Array], Array]
    # Alternatives, (tries, rows, size), to starts at which the likelihood is zero.
    repairs: Callable[[Array, Array], Array] = no_repairs
    has_closed_form: bool = False  # whether the first start is the estimate

    # Whether another peak may be higher than the one at `theta`.
    doubtful: Callable[[Array, Array], Flags] = never
    # Which members could hide a peak from all of the starts, given which have an estimate so far.
    rugged: Callable[[Array], Flags] = never
    # Whether a run has ended on a spike of an unbounded likelihood, given also whether it converged.
    degenerate: Callable[[Array, Array, Array], Flags] = never
    # Whether a peak lies where a named value is beyond the range of a double.
    overflows: Callable[[Array, Array], Flags] = never
    # Where the usual standard errors do not hold, and why.
    irregular: Callable[[Array, Array], tuple[Flags, str]] = regular
    # Whether the limit is still a distribution when these names run away and the likelihood levels off.
    may_end_at_edge: Callable[[Array], bool] = always
    # The members for which it is plain from the data that there is no estimate.
    refusals: Callable[[], dict[int, Error]] = dict

    edges: Callable[[], Sequence[Edge]] = tuple  # the limits to compare with the interior
    pilot: Callable[[], Problem | None] = no_pilot  # the same problem on a subsample, if that saves work
    # Whether the whole search should first run on the pilot. If not, only further starts are tried there.
    pilot_first: Callable[[], bool] = always
    subset: Callable[[Array], Problem] | None = None  # some members of a batch
    variant: Callable[..., Problem] | None = None  # the same model with another `sample`, `fixed` or `guess`

    kink: Kink | None = None
    components: Components | None = None
    has_interior: bool = True  # false where the maximum is certainly at an edge
    has_poles: bool = False  # whether the density can be infinite at an end of the support that moves
    near_pole: Callable[[Array, Array], Flags] = always  # whether such an end may lie close to a value
    has_rare_rows: bool = False  # whether a coordinate may rest on a few rows, however many there are
    constrained: bool = False  # whether a link could take a parameter out of its range
    least_pace: float = 0.02  # on the way to an edge, the share of the fastest name's pace from which another runs too
    noisy: bool = False  # whether the derivatives are numerical

    unbounded: str = ""  # the cause and the remedy, if the likelihood can have no upper limit
    runaway: str = ""  # the remedy where parameters run away, if it is not a prior
    overflow: str = ""  # the same for a peak that `overflows`, where that is not by a scale
    suits_spacings: Callable[[], bool] = never  # whether method="spacings" can stand in near a pole

    def carried(self, change: Callable[[Problem], Problem]) -> SearchPlan:
        """The plan with `change` made to every problem that it leads to."""
        return self._replace(
            edges=partial(_changed_edges, change, self.edges),
            pilot=partial(_changed, change, self.pilot),
            subset=self.subset and partial(_changed, change, self.subset),
            variant=self.variant and partial(_changed, change, self.variant),
        )


def _changed(change: Callable[[Problem], Problem], make: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    problem = make(*args, **named)
    return problem and change(problem)


def _changed_edges(change: Callable[[Problem], Problem], edges: Callable[[], Sequence[Edge]]) -> list[Edge]:
    return [replace(edge, problem=change(edge.problem)) for edge in edges()]


def plan_from(start: Array) -> SearchPlan:
    """The plan that has only this start, (count, size), in coordinates whose unit is 1."""
    return SearchPlan(start[None].copy, partial(_no_more, start), unit_frame)


def _no_more(start: Array) -> tuple[Array, None]:
    return np.empty((0, *start.shape)), None


def unit_frame(theta: Array, which: Array) -> Array:
    """The frame of coordinates that are all logarithms or the like."""
    return np.concatenate([np.ones_like(theta), theta - FAR, theta + FAR], axis=1)
