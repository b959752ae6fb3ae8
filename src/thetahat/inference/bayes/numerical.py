"""Posteriors without a closed form: quadrature for one or two parameters, and Laplace's approximation beyond.

Both work on the line: each parameter goes through the log or logit that fits the range which its
domain, its prior and the data leave it. There a posterior has no walls, and is nearer to a normal.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import DataError, NotConverged
from thetahat.families import domains
from thetahat.families.links import Scale
from thetahat.inference.bayes.marginal import Marginal
from thetahat.objective.named_values import in_names, independent, locate
from thetahat.objective.parameters import LinkedParameters
from thetahat.objective.plan import plan_from
from thetahat.objective.problem import Problem
from thetahat.objective.terms.rows import rows_of
from thetahat.objective.terms.term import Likelihood, pack, unpack
from thetahat.search.newton import Runs, newton
from thetahat.search.newton_step import CONVERGED, WEAK

COARSEST, FURTHEST = 0.25, 16.0  # the first step of a grid, and the most that it reaches, in t
TOLERANCE = 1e-6  # between a grid and every other point of it
MOST_POINTS = {1: 20_000, 2: 70_000}  # of a grid, by its number of axes
MOST_ROW_VISITS = 2e8  # points times rows
CHUNK = 4096


class Result(NamedTuple):
    """What a method finds: a distribution for each name, the log of the normalising constant, and remarks."""

    marginals: list[Any]
    log_evidence: float
    notes: tuple[str, ...] = ()
    error: float = 0.0  # of a quadrature, relative to the posterior's total and its spread


class OnTheLine(Likelihood):
    """The log posterior density of the independent names at `places`, each mapped onto the real line."""

    def __init__(self, problem: Problem, theta: Array, places: Sequence[int], ends: Array) -> None:
        self.problem, self.theta, self.places = problem, theta, list(places)
        self.low, self.high = ends[:, self.places]
        self.scale, self.size = Scale(self.low, self.high), problem.size
        self.nobs, self.rows = problem.likelihood.nobs, problem.likelihood.rows

    def coordinates(self, u: Array) -> tuple[Array, Array]:
        """The problem's own coordinates, and the log of the map's Jacobian: -inf where there are none."""
        values, log_slopes = self.scale.inverse(u), self.scale.log_slope(u)
        theta = locate(
            self.problem.parameters, self.places, values, np.tile(self.theta, (len(u), 1)), np.zeros(len(u), int)
        )
        back = self.scale.forward(values)[0]  # infinite where a value has rounded onto an end
        usable: Array = np.isfinite(theta.sum(axis=1)) & np.isfinite(back.sum(axis=1))
        return np.where(usable[:, None], theta, self.theta), np.where(usable[:, None], log_slopes, -np.inf)

    def log_density(self, u: Array) -> Array:
        """The value alone, for many points."""
        pieces = []
        for first in range(0, len(u), CHUNK):
            theta, log_slopes = self.coordinates(u[first : first + CHUNK])
            pieces.append(self.problem.evaluate(theta, np.zeros(len(theta), int))[:, 0] + log_slopes.sum(axis=1))
        return np.nan_to_num(np.concatenate(pieces), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    def evaluate(self, theta: Array, which: Array) -> Array:
        inner, log_slopes = self.coordinates(theta)
        value, gradient, hessian = in_names(self.problem, self.places, inner)
        below, above, share = np.isfinite(self.low), np.isfinite(self.high), scipy.special.expit(theta)
        # The first and second derivatives of the log of the map's slope.
        first = np.where(below & above, 1 - 2 * share, 1.0 * below - above)
        second = np.where(below & above, -2 * share * (1 - share), 0.0)
        slope = np.exp(log_slopes)
        hessian = hessian * slope[:, None] * slope[:, :, None]
        hessian += (gradient * slope * first + second)[:, None] * np.eye(self.size)
        return pack(value + log_slopes.sum(axis=1), gradient * slope + first, hessian)

    def climb(self, start: Array) -> Runs:
        """The run from one point of the line."""
        parameters = LinkedParameters({str(place): domains.real for place in self.places})
        return newton(
            Problem(parameters, self, plan_from(start)._replace(frame=self._frame)), start, np.zeros(1, int), most=300
        )

    def _frame(self, theta: Array, which: Array) -> Array:
        point, one = self.theta[None], np.zeros(1, int)
        jacobian = self.problem.parameters.report(point, one)[1][0, self.places]
        reach = np.linalg.norm(jacobian * self.problem.plan.frame(point, one)[0, : self.size], axis=1)
        free = np.isinf(self.low) & np.isinf(self.high)
        unit, walls = np.where(free, reach, 1.0), np.where(free, np.inf, 200.0)
        return np.concatenate([unit + 0 * theta, theta - walls, theta + walls], axis=1)


class Peak(NamedTuple):
    """The mode of the posterior on the line, for every name, and the covariance that its curvature implies."""

    theta: Array
    centre: Array
    cov: Array
    places: list[int]


def find_peak(problem: Problem, starts: Array, ends: Array, advice: str) -> Peak:
    """Climb on the line from the first of some coordinates that lies well inside the ranges."""
    one = np.zeros(1, int)
    for start in starts:
        values, jacobian = (part[0] for part in problem.parameters.report(start[None], one))
        if not np.isfinite(u := Scale(*ends).forward(values)[0]).all():
            continue
        line = OnTheLine(problem, start, independent(jacobian), ends)
        runs = line.climb(u[None, line.places])
        if runs.status[0] in (CONVERGED, WEAK):
            theta = line.coordinates(runs.theta)[0]
            values, jacobian = (part[0] for part in problem.parameters.report(theta, one))
            centre, slope, _ = Scale(*ends).forward(values)
            jacobian = jacobian * slope[:, None]
            spread = jacobian @ np.linalg.inv(jacobian[line.places])
            cov = spread @ np.linalg.inv(-unpack(runs.sums[0], line.size)[2]) @ spread.T
            return Peak(theta[0], centre, cov, line.places)
    if advice:
        raise DataError(advice)
    raise NotConverged(
        f"No peak of the posterior of {problem.likelihood.family} was found. Use narrower priors, or fix a value."
    )


def laplace(problem: Problem, peak: Peak, ends: Array) -> Result:
    """The normal distribution on the line that matches the peak."""
    line, steps = OnTheLine(problem, peak.theta, peak.places, ends), np.arange(-96, 97) / 32
    log_mass = np.log(np.cosh(steps)) - (2 * np.sinh(steps)) ** 2 / 2
    marginals = [
        Marginal(low, high, centre, 2 * sd, steps, log_mass)
        for (low, high), centre, sd in zip(ends.T, peak.centre, np.sqrt(peak.cov.diagonal()), strict=True)
    ]
    volume = np.linalg.slogdet(2 * np.pi * peak.cov[np.ix_(peak.places, peak.places)])[1] / 2
    return Result(marginals, float(line.log_density(peak.centre[None, peak.places])[0] + volume))


def quadrature(problem: Problem, peak: Peak, ends: Array, cover: Array) -> Result:
    """Integrate on a grid for each name. `cover` holds values, or NaN, that the grids must reach."""
    jacobian = problem.parameters.report(peak.theta[None], np.zeros(1, int))[1][0]
    lines = [OnTheLine(problem, peak.theta, independent(jacobian, [place]), ends) for place in range(len(jacobian))]
    grids = [_Grid(line, peak, Scale(*ends).forward(cover)[0]) for line in lines]
    marginals, totals, errors = zip(*(grid.integrate() for grid in grids), strict=True)
    return Result(list(marginals), totals[int(np.argmin(errors))], error=max(*errors, np.ptp(totals)))


def _is_vectorised(problem: Problem) -> bool:
    """Whether many points cost little more than their rows. A regression or a user's function takes them in turn."""
    return (rows := rows_of(problem)) is not None and not rows.designs


class _Grid:
    """The trapezoid rule in t, where u = centre + width sinh(t). The second axis follows the ridge along the first."""

    def __init__(self, line: OnTheLine, peak: Peak, cover: Array) -> None:
        self.line, self.centre = line, peak.centre[line.places]
        self.root = 2 * np.linalg.cholesky(peak.cov[np.ix_(line.places, line.places)])
        offset = np.nan_to_num(cover[line.places] - self.centre, posinf=0, neginf=0)
        wanted = np.clip(np.round(np.arcsinh(np.linalg.solve(self.root, offset))), -8, 8)
        self.affordable = MOST_ROW_VISITS / float(line.rows[0] + (0 if _is_vectorised(line.problem) else 10_000))
        # At some places along the first axis: how far the ridge is from a straight line, and its relative width.
        self.ridge = np.array([[0.0], [0.0], [1.0]])
        wanted *= self.affordable > 2000
        self.box = np.array([np.minimum(wanted - 1, -2.5), np.maximum(wanted + 1, 2.5)])

    def _evaluate(self, step: float) -> tuple[list[Array], Array]:
        axes = [np.arange(low, high + step / 2, step) for low, high in self.box.T]
        t = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        z, slopes = np.sinh(t), np.cosh(t) * self.root.diagonal()
        if len(axes) == 2:
            offset, width = self._ridge_at(axes[0])
            z[..., 1], slopes[..., 1] = offset + width * z[..., 1], width * slopes[..., 1]
        log_mass = self.line.log_density((self.centre + z @ self.root.T).reshape(-1, len(axes)))
        return axes, log_mass.reshape(t.shape[:-1]) + np.log(slopes).sum(axis=-1)

    def _ridge_at(self, steps: Array) -> list[Array]:
        return [np.interp(np.sinh(steps), self.ridge[0], part)[:, None] for part in self.ridge[1:]]

    def _follow(self, axes: list[Array], log_mass: Array) -> bool:
        """Lay each line of the second axis over its mass, and say whether one that matters had missed it."""
        rows = np.flatnonzero(log_mass.max(axis=1) > -np.inf)
        steps, density = axes[1], log_mass[rows] - np.log(np.cosh(axes[1]))
        top = steps[density.argmax(axis=1)]
        # The mass over the height: 1 for the normal that the grid was laid out for.
        area = np.exp(scipy.special.logsumexp(log_mass[rows], axis=1) - density.max(axis=1)) * (steps[1] - steps[0])
        stretch = area / np.sqrt(np.pi / 2)
        offset, width = (part[:, 0] for part in self._ridge_at(axes[0][rows]))
        self.ridge = np.array([np.sinh(axes[0][rows]), offset + width * np.sinh(top), width * stretch])
        matters = log_mass[rows].max(axis=1) > log_mass.max() - 20
        return bool((matters & ((np.abs(top) > 1) | (np.abs(np.log(stretch)) > 1))).any())

    def _grow(self, axes: list[Array], log_mass: Array, count: int) -> bool:
        """On the first `count` axes, move out each side at which the mass or the second moment still matters."""
        values = self._summary(axes, log_mass, 1)[0].values
        distance = np.abs(values(axes[0]) - values(np.zeros(1)))
        second = np.nan_to_num(log_mass.T + 2 * np.log(distance), nan=-np.inf, posinf=-np.inf, neginf=-np.inf).T
        height, grown = np.maximum(log_mass - log_mass.max(), second - second.max()), False
        for axis in range(count):
            for side, (index, way) in enumerate(((0, -1), (-1, 1))):
                if height.take(index, axis).max() > -25 and abs(self.box[side, axis]) < FURTHEST:
                    reach = abs(self.box[side, axis])
                    self.box[side, axis] = way * min(reach + max(1.0, reach // 2), FURTHEST)
                    grown = True
        return grown

    def _summary(self, axes: list[Array], log_mass: Array, every: int) -> tuple[Marginal, float]:
        steps, some = axes[0][::every], log_mass[(slice(None, None, every),) * len(axes)]
        along = scipy.special.logsumexp(some.reshape(len(steps), -1), axis=1)
        total = scipy.special.logsumexp(along) + len(axes) * np.log(steps[1] - steps[0])
        marginal = Marginal(self.line.low[0], self.line.high[0], self.centre[0], self.root[0, 0], steps, along)
        return marginal, float(total)

    def integrate(self) -> tuple[Marginal, float, float]:
        """The first name's distribution, the log of the whole integral, and an estimate of the relative error."""
        step, size = COARSEST, self.line.size
        if size == 1 and self.affordable > 2000:  # cheap enough to look far afield for another peak
            step, self.box = 1 / 64, np.array([np.minimum(self.box[0], -6), np.maximum(self.box[1], 6)])
        moves = 0
        while True:
            axes, log_mass = self._evaluate(step)
            moved = size == 2 and self._follow(axes, log_mass) and step == COARSEST and (moves := moves + 1) < 12
            if self._grow(axes, log_mass, 1 if moved else size) or moved:
                continue
            (fine, total), (coarse, rough) = (self._summary(axes, log_mass, every) for every in (1, 2))
            sd = np.sqrt(fine.var())
            changes = [total - rough, (fine.mean() - coarse.mean()) / sd, np.sqrt(coarse.var()) / sd - 1]
            error = float(np.abs(changes[: 3 if np.isfinite(sd + coarse.var()) else 1]).max())
            too_many = log_mass.size * 2**size > min(MOST_POINTS[size], self.affordable * (5 if error > 0.01 else 1))
            if too_many or (error < TOLERANCE and step < COARSEST):
                return fine, total, error
            step /= 2
