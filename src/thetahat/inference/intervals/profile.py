"""Profile likelihood curves and surfaces."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import DataError, require_choice
from thetahat.inference.fit import Fit
from thetahat.inference.intervals.ends import NO_EVENTS, degrees_of_freedom
from thetahat.inference.intervals.faces import faces
from thetahat.inference.intervals.methods import cutoff, interval, parameters, profile_interval, profiled
from thetahat.inference.intervals.penalty_method import DEEPEST, hold, with_origins
from thetahat.inference.intervals.quantities import Measure, OfParameters
from thetahat.numerics.arrowhead import require_dense

MOST_FOR_CURVE, MOST_FOR_SURFACE = 1000, 200  # coefficients: the Hessians of all the points are held together
CURVE_POINTS, SURFACE_POINTS = 61, 25
CURVE_LEVEL, SURFACE_LEVEL = 0.997, 0.9995  # the intervals that they span; the second holds the 99% joint region
KNOT_SPACING = 5  # in points of a curve
SPLINE_ERROR = 0.01  # in log-likelihood, with half the knots; with all of them it is some sixteen times less
OPEN_SPAN = 4.0  # how far an open end is drawn: in link units, or in widths of the other side


class _Plotted:
    loglik: Array
    maximum: float
    degrees: int
    fit: Fit

    def cutoff(self, level: float = 0.95) -> float:
        """The log-likelihood at the edge of the interval, or the joint region, of this level."""
        likelihood = self.fit.search("A profile").problem.likelihood
        return self.maximum - float(likelihood.calibrated(cutoff(level, self.degrees), self.degrees))

    @property
    def deviance(self) -> Array:
        """Twice the drop from the maximum."""
        return 2 * (self.maximum - self.loglik)

    def plot(self: Any, ax: Any = None) -> Any:
        """A Matplotlib figure of the profile."""
        from thetahat.display.plots import plot_profile

        return plot_profile(self, ax)


@dataclass(frozen=True, eq=False)
class Profile(_Plotted):
    """The highest log-likelihood, `loglik`, with the parameter `name` held at each of `values`.

    With a prior it is the penalised one. It is NaN where the likelihood has no maximum.
    """

    name: str
    values: Array = field(repr=False)
    loglik: Array = field(repr=False)
    estimate: float
    maximum: float
    degrees: int  # of the chi-squared law of the deviance
    fit: Fit = field(repr=False)

    def confint(self, level: float = 0.95, side: str = "both") -> tuple[float, float]:
        """The profile interval, as (low, high)."""
        with np.errstate(all="ignore"):
            low, high = interval(self.fit, parameters(self.fit, [self.name]), np.empty(0), level, "profile", side)[:, 0]
        return float(low), float(high)


@dataclass(frozen=True, eq=False)
class Surface(_Plotted):
    """The highest log-likelihood, `loglik[j, i]`, with the two parameters `names` held at `x[i]` and `y[j]`."""

    names: tuple[str, str]
    x: Array = field(repr=False)
    y: Array = field(repr=False)
    loglik: Array = field(repr=False)
    estimate: tuple[float, float]
    maximum: float
    degrees: int
    fit: Fit = field(repr=False)


def profile(fit: Fit, name: str, other: str | None = None) -> Profile | Surface:
    """The curve of one parameter, or the surface of two."""
    outcomes, names = profiled(fit), [name] if other is None else [name, other]
    for label in names:
        require_choice("parameter", label, fit.labels)
    chosen, member, maximum = parameters(fit, names), fit.member, float(outcomes.value[fit.member])
    if name == other:
        raise DataError(f"A surface needs two parameters, but both are {name!r}. For its curve, use profile({name!r}).")
    if outcomes.problem.parameters.levels:
        most = MOST_FOR_CURVE if other is None else MOST_FOR_SURFACE
        require_dense(outcomes.problem.size, "Each point of a profile", most)
    with np.errstate(all="ignore"):
        ends = profile_interval(fit, chosen, CURVE_LEVEL if other is None else SURFACE_LEVEL, "both")
        measures = [chosen.measure(face) for top in faces(outcomes, member, -np.inf) for face in with_origins(top)]
        whole = min(measures, key=lambda measure: len(measure.face.edges))
        points = CURVE_POINTS if other is None else SURFACE_POINTS
        axes = [_grid(whole, chosen, i, ends[:, i], points) for i in range(len(names))]
        held = np.array([mesh.ravel() for mesh in np.meshgrid(*axes)])
        if other is not None and np.linalg.matrix_rank(_directions(whole), 1e-7) < 2:
            raise DataError(f"{name} and {other} fix each other, so they have no surface. Use profile({name!r}).")
        loglik = np.fmax.reduce([_heights(m, held) for m in measures if m is whole or _can_hold(m, maximum)])
        values = [chosen.scale.inverse(axis, i) for i, axis in enumerate(axes)]
        each = degrees_of_freedom(outcomes, member, chosen)
        degrees = int(np.maximum(each, 1).sum() if each.any() else NO_EVENTS)
    estimates = chosen.values.tolist()
    if other is None:
        return Profile(name, values[0], loglik, estimates[0], maximum, degrees, fit)
    x, y = values
    return Surface((name, other), x, y, loglik.reshape(points, -1), tuple(estimates), maximum, degrees, fit)


def _heights(measure: Measure, held: Array) -> Array:
    """The profile at the held values. Where each costs much, a spline fills in a curve that proves to be smooth."""
    if len(held) == 1 and measure.face.problem.likelihood.is_costly:
        knots = held[0, ::KNOT_SPACING]
        heights = hold(measure, knots[None])
        if np.isfinite(heights).all() and (np.diff(knots) > 0).all():
            coarse = scipy.interpolate.CubicSpline(knots[::2], heights[::2])
            if np.abs(coarse(knots) - heights).max() < SPLINE_ERROR:
                return scipy.interpolate.CubicSpline(knots, heights)(held[0])
    return hold(measure, held)


def _directions(measure: Measure) -> Array:
    index = np.arange(len(measure.scale.low))
    slopes = measure.slopes(measure.face.origins(len(index)), index)[1] @ measure.face.axes
    return slopes / np.linalg.norm(slopes, axis=1, keepdims=True)


def _can_hold(measure: Measure, maximum: float) -> bool:
    """Whether a limit is high enough to matter, and the parameters still move on it."""
    face = measure.face
    return bool(face.problem.size and face.height > maximum - DEEPEST and np.isfinite(_directions(measure)).all())


def _grid(measure: Measure, chosen: OfParameters, i: int, ends: Array, points: int) -> Array:
    """Even steps on the link scale between the ends, one of them on the estimate."""
    origin, index = measure.face.origin[None], np.array([i])
    low, estimate, high = chosen.scale.forward(np.array([ends[0], chosen.values[i], ends[1]]), i)[0]
    known = [end for end in (low, estimate, high) if np.isfinite(end)] or [measure.values(origin, index)[0]]
    linear = np.isinf(chosen.scale.low[i]) and np.isinf(chosen.scale.high[i])
    reach = OPEN_SPAN * (np.ptp(known) or max(abs(known[0]), measure.spread(origin, index)[0]) if linear else 1.0)
    grid = np.linspace(
        low if np.isfinite(low) else known[0] - reach, high if np.isfinite(high) else known[-1] + reach, points
    )
    if grid[0] < estimate < grid[-1]:
        grid[1 + np.abs(grid[1:-1] - estimate).argmin()] = estimate
    return grid
