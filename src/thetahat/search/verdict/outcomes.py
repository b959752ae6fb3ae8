"""What a search found for each member of a batch, as estimates or as the reason that there are none."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Sparse
from thetahat.errors import Error, NoMaximum, NotConverged, NotIdentified
from thetahat.numerics.arrowhead import Arrowhead
from thetahat.numerics.covariance import Covariance, covariance, inverse, without
from thetahat.objective.plan import Edge
from thetahat.objective.problem import Problem, is_singular, resolution
from thetahat.objective.terms.firth import MOST_COEFFICIENTS
from thetahat.objective.terms.term import hessian_of, unpack
from thetahat.search.newton import Runs
from thetahat.search.newton_step import CONSTRAINED
from thetahat.text import listed

# The first three are estimates: an interior peak, a declared limit, and an edge that a run drifted to.
PEAK, AT_LIMIT, DRIFTED, RUNAWAY, RIDGE, UNBOUNDED, UNSETTLED, IMPOSSIBLE, OVERFLOWED, REFUSED = range(10)
CERTAIN = 1e-3  # a log-probability this near 0 is on its way there


@dataclass(eq=False)
class Outcomes:
    """Arrays with a row for each member. `theta`, `sums` and `heading` are those of its best interior run."""

    problem: Problem
    kind: Array
    theta: Array
    sums: Array
    value: Array  # the objective at the estimate, wherever that is
    heading: Array
    limits: list[tuple[Edge, Outcomes]] = field(default_factory=list)
    refused: dict[int, Error] = field(default_factory=dict)
    source: tuple[Runs, int] | None = None  # the run that a lone problem's estimate came from
    earlier: list[tuple[Array, float]] = field(default_factory=list)  # the path that led to that run's start
    leads: Any = ()  # a lone problem's other promising coordinates

    def __post_init__(self) -> None:
        self.limit = np.zeros(len(self.kind), int)  # which of `limits`, for AT_LIMIT
        self.status = np.zeros(len(self.kind), int)  # how the interior run ended

    @classmethod
    def empty(cls, problem: Problem, kind: int, refused: dict[int, Error]) -> Outcomes:
        """Outcomes with no interior run."""
        count, size = problem.count, problem.size
        kinds, blank = np.full(count, kind), np.full((count, size), np.nan)
        kinds[list(refused)] = REFUSED
        sums = np.broadcast_to(np.nan, (count, 1 + size + size * size))
        return cls(problem, kinds, blank, sums, sums[:, 0].copy(), blank, refused=refused)

    @classmethod
    def at(cls, problem: Problem, theta: Array) -> Outcomes:
        """Outcomes for coordinates that are known to be the maximum."""
        sums = problem.evaluate(theta, np.arange(problem.count))
        kind = np.where(np.isfinite(sums.sum(axis=1)), PEAK, IMPOSSIBLE)
        return cls(problem, kind, theta, sums, sums[:, 0], np.zeros_like(theta))

    def update(self, members: Array, other: Outcomes) -> None:
        """Take the outcomes of a further search of some members."""
        for name in ("kind", "theta", "sums", "value", "heading", "limit", "status"):
            merged = getattr(self, name).copy()
            merged[members] = getattr(other, name)
            setattr(self, name, merged)
        self.source, self.earlier, self.leads = other.source, other.earlier, other.leads

    def _nested(self, measure: Any, own: Array) -> Array:
        """`own`, with each member that is at a limit taking `measure` of that limit's outcomes."""
        for index, (_, limit) in enumerate(self.limits):
            if (there := (self.kind == AT_LIMIT) & (self.limit == index)).any():
                own = np.where(there, measure(limit), own)
        return own

    def found(self) -> Array:
        """Which members have an estimate."""
        return self._nested(Outcomes.found, self.kind <= DRIFTED)

    def interior(self) -> Array:
        """Which members are at a peak where the slope is zero."""
        return (self.kind == PEAK) & (self.status != CONSTRAINED)

    def heights(self) -> Array:
        """The objective at each estimate, and -inf where there is none."""
        return np.where(self.found(), self.value, -np.inf)

    def loglik(self) -> Array:
        """The log-likelihood at each estimate, and NaN where there is none."""
        own = self.problem.loglik(self.theta, np.arange(self.problem.count), self.value)
        if self.kind.any():
            certain = (
                (self.kind == DRIFTED)
                & self.problem.likelihood.is_probability
                & (own > -CERTAIN * resolution(self.problem))
            )
            own = np.where(self.kind <= DRIFTED, np.where(certain, 0.0, own), np.nan)
        return self._nested(Outcomes.loglik, own)

    def certain(self) -> Array:
        """Which estimates give their data the probability 1, as one does to a test with no failure."""
        at_edge = self.problem.likelihood.is_probability & (self.kind != PEAK)
        if not at_edge.any():
            return at_edge
        return at_edge & (self.loglik() == 0) & (np.abs(self.value) < CERTAIN * resolution(self.problem))

    def innermost(self, member: int) -> Outcomes:
        """The outcomes that hold a member's interior run: these, or a limit's."""
        return self.limits[self.limit[member]][1].innermost(member) if self.kind[member] == AT_LIMIT else self

    def units(self, members: Array) -> Array:
        """The units in which to judge how far, and how fast, some members have run."""
        problem = self.problem
        units = problem.units(self.theta[members], members)
        if not problem.plan.components:
            return units
        # A location steps in its component's scale, which may be the very thing that has shrunk away.
        return np.maximum(units, problem.units(problem.plan.components.plain_start()[members], members))

    def running(self, member: int) -> Array:
        """For each name, 1 or -1 if it moves that way along the member's heading, and 0 if it stays."""
        problem, theta = self.problem, self.theta[member]
        jacobian, unit = problem.parameters.jacobian(theta, member), self.units(np.array([member]))[0]
        largest = abs(jacobian).max(axis=1)
        largest = largest.toarray().ravel() if problem.parameters.levels else largest
        jacobian = jacobian * (1 / np.maximum(largest, 1e-300))[:, None]
        pace = np.nan_to_num(jacobian @ self.heading[member] / np.sqrt(jacobian**2 @ unit**2))
        return np.where(np.abs(pace) > problem.plan.least_pace * min(np.abs(pace).max(), 1), np.sign(pace), 0)

    @cached_property
    def irregular(self) -> tuple[Any, str]:
        """Where the usual standard errors do not hold at an interior peak, and why."""
        problem = self.problem
        flags, why = problem.plan.irregular(self.theta, np.arange(problem.count))
        if not problem.plan.kink or problem.parameters.levels or np.any(flags):
            return flags, why
        # On a corner the location is held still, so Newton's method has not shown that the whole Hessian is definite.
        if (indefinite := self._indefinite_peaks()).any():
            return indefinite, "at the density's corner the information is not positive"
        return flags, why

    def _indefinite_peaks(self) -> Array:
        information = -unpack(self.sums, self.problem.size)[2]
        spread = np.sqrt(np.abs(np.diagonal(information, axis1=1, axis2=2)))
        scaled = np.nan_to_num(information / spread[:, None] / spread[:, :, None], posinf=0, neginf=0)
        return (np.linalg.eigvalsh(scaled).min(axis=1) < -1e-6) & (self.kind == PEAK)

    def is_irregular(self, member: int) -> bool:
        """Whether the usual standard errors fail at a member's peak."""
        where = self.irregular[0]
        return where is not False and bool(np.broadcast_to(where, self.problem.count)[member])

    @property
    def advice_when_irregular(self) -> str:
        """How to get an interval without the usual errors. Near a pole, many refits by likelihood have no maximum."""
        if self.problem.plan.suits_spacings():
            return "Fit with method='spacings', and use its confint(method='bootstrap')."
        return "Use confint(method='bootstrap'), or fix the shape or the threshold."

    @property
    def values(self) -> Array:
        """The named estimates, (count, names). NaN where there is none."""
        if not self.problem.parameters.levels:
            return self.estimates[0]
        blank = np.full(len(self.problem.parameters.names), np.nan)
        return np.array([self.estimate(member)[0] if found else blank for member, found in enumerate(self.found())])

    def estimate(self, member: int) -> tuple[Array, Array | Covariance]:
        """The named values of a member that has them, and their covariance, which for a factor is not written out."""
        parameters, which = self.problem.parameters, np.array([member])
        if not parameters.levels:
            values, cov = self.estimates
            return values[member], cov[member]
        if self.kind[member] == AT_LIMIT:
            edge, limit = self.limits[self.limit[member]]
            return edge.carry_one(*limit.estimate(member), member)
        values = parameters.named(self.theta[which], which)[0]
        if self.kind[member] == DRIFTED:
            return values, self._at_edge(values, member)
        unknown = self.is_irregular(member) or self.status[member] == CONSTRAINED
        return values, without(covariance(*self.linearised(member)), np.full(len(values), unknown))

    def linearised(self, member: int) -> tuple[Array | Sparse, Arrowhead]:
        """The named values' Jacobian and the information, with a coordinate that runs away held still."""
        problem, moves = self.problem, np.ones(self.problem.size)
        if self.kind[member] == DRIFTED:
            moves[np.abs(self.heading[member]).argmax()] = 0
        jacobian = problem.parameters.jacobian(self.theta[member], member)
        jacobian = (
            jacobian @ scipy.sparse.diags_array(moves) if problem.parameters.levels else np.where(moves, jacobian, 0)
        )
        return jacobian, hessian_of(self.sums[member], problem.size).information(moves)

    @cached_property
    def estimates(self) -> tuple[Array, Array]:
        """The named estimates, (count, names), and their covariance. NaN where there is none."""
        problem, peaks = self.problem, self.kind == PEAK
        values, jacobian = problem.parameters.report(self.theta, np.arange(problem.count))
        information = -unpack(self.sums, problem.size)[2]
        if others := self.kind.any():
            information = np.where(peaks[:, None, None], information, np.eye(problem.size))
        cov = jacobian @ inverse(information) @ jacobian.transpose(0, 2, 1)
        if self.irregular[0] is not False:
            cov[np.broadcast_to(self.irregular[0], problem.count)] = np.nan
        if problem.plan.constrained:
            cov[self.status == CONSTRAINED] = np.nan
        if not others:
            return values, cov
        values, cov[~peaks] = np.where(self.found()[:, None], values, np.nan), np.nan
        for member in np.flatnonzero(self.kind == DRIFTED).tolist():
            cov[member] = self._at_edge(values[member], member)
        for index, (edge, limit) in enumerate(self.limits):
            if len(there := np.flatnonzero((self.kind == AT_LIMIT) & (self.limit == index) & limit.found())):
                values[there], cov[there] = edge.carry(limit.estimates[0][there], limit.estimates[1][there], there)
        return values, cov

    def _at_edge(self, values: Array, member: int) -> Array | Covariance:
        """Put each of a member's values that runs away at the end of its range, and return the others' covariance."""
        problem, running, which = self.problem, self.running(member), np.array([member])
        for i in np.flatnonzero(running).tolist():
            values[i] = problem.parameters.domains[i].high if running[i] > 0 else problem.parameters.domains[i].low
        # At a sharp edge, a few rows hold the estimate and the curvature says nothing of its error.
        sharp = is_singular(problem, self.theta[which], self.sums[which], which, 1e4 * problem.likelihood.rows[member])
        return without(covariance(*self.linearised(member)), (running != 0) | sharp)

    def path(self) -> list[tuple[Array, float]]:
        """The coordinates and values that a lone problem's solver moved through."""
        return self.earlier + (self.source[0].path(self.source[1]) if self.source else [])

    def _extreme_scale(self, member: int) -> str:
        nearest = max((limit for _, limit in self.limits), key=lambda limit: limit.heights()[member], default=None)
        advice = f" It is all but {nearest.problem.likelihood.family}, so fit that." if nearest else ""
        return f"a scale that is too extreme for a floating-point number.{advice}"

    def error(self, member: int) -> Error:
        """Why a member has no estimate."""
        problem, kind, family = self.problem, self.kind[member], self.problem.likelihood.family
        if kind == AT_LIMIT:
            return self.innermost(member).error(member)
        if kind == REFUSED:
            return self.refused[member]
        if kind == IMPOSSIBLE:
            return NotConverged(
                f"No starting values were found at which {family} gives the data a likelihood above zero. "
                "Check the fixed parameters against the data's range, or pass start=."
            )
        if kind == OVERFLOWED:
            return NotConverged(
                f"The maximum of {family}, with log-likelihood {self.value[member]:.6f}, has "
                + (problem.plan.overflow or self._extreme_scale(member))
            )
        moving = [(name, way) for name, way in zip(problem.parameters.names, self.running(member), strict=True) if way]
        names = listed([name for name, _ in moving] or problem.parameters.names)
        ways = listed([f"{name} {'rises' if way > 0 else 'falls'}" for name, way in moving]) or "the solver goes on"
        if kind == RIDGE:
            return NotIdentified(
                f"The data cannot tell apart the values of {names}: many fit equally well. Fix one of them, or use "
                "a simpler model."
            )
        if kind == UNSETTLED:
            return NotConverged(
                f"The solver gave up on {family}, with the log-likelihood at {self.value[member]:.6g} and "
                f"still changing as {ways}. Pass start=, fix a parameter, or use a simpler family."
            )
        if kind == UNBOUNDED and not problem.likelihood.is_probability:
            cause = f"it grows without limit as {ways}. {problem.plan.unbounded}"
            cause += " Or use method='spacings'." * problem.plan.suits_spacings()
            if not problem.plan.unbounded:
                cause = (
                    f"it grows without limit as the model comes to fit some rows exactly and their spread shrinks to "
                    f"zero (see {names}). Fix the spread, or give it a prior such as th.InverseGamma."
                )
            return NoMaximum(f"The likelihood of {family} has no maximum: {cause}")
        if problem.plan.runaway:
            return NoMaximum(f"The fit of {family} keeps improving as {ways}. {problem.plan.runaway}")
        if any(name in problem.parameters.coefficients for name, _ in moving):
            prior = "prior='firth' or another prior" if problem.size <= MOST_COEFFICIENTS else "a prior on each of them"
            return NoMaximum(
                f"No finite estimate exists for {names}: the likelihood keeps rising as {ways}, taking some rows to "
                "the edge of the parameter's range. Where columns predict an outcome perfectly, this is separation. "
                f"Use {prior}, or drop or merge those columns."
            )
        return NoMaximum(
            f"The likelihood of {family} keeps rising as {ways}, and the limit is not a distribution. Fix "
            "one of those parameters, or give a prior."
        )
