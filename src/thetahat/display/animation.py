"""The density moving over the data as the likelihood climbs."""

import base64
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.animation import PillowWriter

from thetahat.aliases import Array
from thetahat.data.files.paths import PathName, as_path, write_bytes
from thetahat.display.plots.canvas import MODEL, MUTED, figure_of, label, literal, panels, remark
from thetahat.display.plots.distribution import Histogram
from thetahat.display.plots.observed import observe, varies_by_row
from thetahat.errors import DataError
from thetahat.families.model import Model, univariate
from thetahat.inference.fit import Fit
from thetahat.objective.problem import Problem
from thetahat.search.solvers import gradient
from thetahat.text import number

FRAMES, RESTING_FRAMES, FRAMES_A_SECOND = 24, 8, 8
WORTH_WATCHING = 0.1  # the least gain in log-likelihood for each row at which the density visibly moves


@dataclass(frozen=True)
class Animation:
    """A GIF, which plays inline in a notebook. `logliks` has the log-likelihood of each frame of the climb."""

    gif: bytes = field(repr=False)
    logliks: Array = field(repr=False)

    def save(self, path: PathName) -> None:
        """Write the GIF."""
        write_bytes(_gif_path(path), self.gif)

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.gif).decode()
        return f'<img alt="The density moving as the likelihood climbs" src="data:image/gif;base64,{data}">'


def _gif_path(path: PathName) -> Path:
    if as_path(path).suffix.lower() != ".gif":
        raise DataError(f"An animation is written as a GIF, so {str(path)!r} must end in .gif.")
    return Path(path)


def animate(fit: Fit, path: PathName | None = None) -> Animation:
    """The solver's climb. Where it began at or beside the answer, steepest ascent from a poor guess instead."""
    path = None if path is None else _gif_path(path)
    outcomes = fit.search("An animation").innermost(fit.member)
    if not isinstance(fit.model, Model) or fit.method not in ("mle", "map"):
        raise DataError("An animation needs a family of single numbers fitted by its likelihood. Use plot().")
    with np.errstate(all="ignore"):
        seen = observe(fit)
        if varies_by_row(fit):
            raise DataError(
                "An animation needs one distribution for every row. Use plot('history') or plot('contour')."
            )
        problem = outcomes.problem.subset(np.array([fit.member]))
        own = [point for point, _ in outcomes.path()] if outcomes.problem.count == 1 else []
        points, how = _route(problem, own, outcomes.theta[fit.member])
        theta, steps = _frames(problem, points)
        which = np.zeros(len(theta), np.int64)
        logliks = problem.loglik(theta, which, problem.evaluate(theta, which)[:, 0])
        left, right = panels(None, 2, size=(4.0, 3.3))
        histogram = Histogram(left, seen)
        curve = histogram.draw(seen.dist, seen.model_label)
        histogram.finish()
        left.legend(loc="upper right", frameon=False, fontsize="small")
        right.plot(steps, logliks, color=MUTED, linewidth=1)
        dot = right.plot([], [], "o", color=MODEL)[0]
        label(right, "The climb", how, "log-likelihood")
        figure, writer = figure_of(left), PillowWriter(fps=FRAMES_A_SECOND)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        with tempfile.TemporaryDirectory() as folder:
            with writer.saving(figure, target := Path(folder, "climb.gif"), dpi=80):
                for frame, values in enumerate(problem.parameters.report(theta, which)[0]):
                    dist = problem.likelihood.distribution(theta[frame], 0)
                    constant = {name: seen.dist.given[name] for name, value in dist.given.items() if np.ndim(value)}
                    curve.set_ydata(histogram.heights(univariate(dist.replaced(dist.given | constant))))
                    dot.set_data(steps[[frame]], logliks[[frame]])
                    named = zip(problem.parameters.names[:3], values[:3], strict=True)
                    remark(left, ", ".join(f"{literal(name)} {number(value, digits=3)}" for name, value in named))
                    remark(right, f"{logliks[frame]:.2f}")
                    writer.grab_frame()
                for _ in range(RESTING_FRAMES):
                    writer.grab_frame()
            animation = Animation(target.read_bytes(), logliks)
    if path is not None:
        animation.save(path)
    return animation


def _value(problem: Problem, theta: Array) -> float:
    return float(problem.evaluate(theta[None], np.zeros(1, np.int64))[0, 0])


def _route(problem: Problem, own: list[Array], peak: Array) -> tuple[Array, str]:
    """The coordinates to move through, and what to call a step."""
    if not len(peak) or not np.isfinite(peak).all():
        raise DataError("This fit is fixed or read off the data, with no climb to show. Use plot('likelihood').")
    if own and WORTH_WATCHING * problem.likelihood.nobs[0] < _value(problem, peak) - _value(problem, own[0]) < np.inf:
        return np.array([*own, peak]), "step of the solver"
    away = problem.units(peak[None], np.zeros(1, np.int64))[0] * np.resize([-1.0, 0.6], problem.size)
    starts = [peak + reach * away for reach in (1, -1, 0.3, -0.3, 0.05, 0)]
    start = next(start for start in starts if np.isfinite(_value(problem, start)))
    climb = [point for point, _ in gradient(problem.plan.pilot() or problem, start)]
    return np.array([*climb, peak]), "step uphill from a poor guess"


def _frames(problem: Problem, points: Array) -> tuple[Array, Array]:
    """Evenly spaced coordinates along a route, and how many steps each has come."""
    unit = problem.units(points[-1:], np.zeros(1, np.int64))[0]
    travelled = np.append(0.0, np.cumsum(np.linalg.norm(np.diff(points, axis=0) / unit, axis=1)))
    wanted = travelled[-1] * (1 - np.linspace(1, 0, FRAMES) ** 1.5)
    theta = np.stack([np.interp(wanted, travelled, column) for column in points.T], axis=1)
    return theta, np.interp(np.minimum(wanted, 0.999 * travelled[-1]), travelled, np.arange(len(points)))
