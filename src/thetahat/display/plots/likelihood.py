"""The likelihood itself: profile curves, contours with the solver's path, and the climb."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from thetahat.aliases import Array
from thetahat.display.plots.canvas import DATA, FILL, MODEL, MUTED, figure_of, label, literal, logarithmic, panels
from thetahat.errors import DataError
from thetahat.inference.fit import Fit
from thetahat.inference.intervals.profile import Profile, Surface
from thetahat.text import number

MOST_CURVES = 6
REGIONS = (0.99, 0.95, 0.5)


def plot_profile(profile: Profile | Surface, ax: Any = None, level: float = 0.95) -> Figure:
    """A profile likelihood curve with its interval, or a surface with its joint regions."""
    (axes,) = panels(ax)
    with np.errstate(all="ignore"):
        if isinstance(profile, Surface):
            _surface(axes, profile)
        else:
            _curve(axes, profile, level)
    return figure_of(axes)


def _crowds_towards_zero(values: Array) -> bool:
    """Whether a grid is positive, and so uneven that it needs a log axis."""
    return bool(values.min() > 0 and values.max() > 30 * values.min() and np.median(values) < values.max() / 3)


def _curve(ax: Axes, profile: Profile, level: float) -> None:
    x, drop, line = profile.values, profile.loglik - profile.maximum, profile.cutoff(level) - profile.maximum
    if np.isfinite(profile.estimate):  # an estimate at an edge lies beyond the last point
        place = x.searchsorted(profile.estimate)
        x, drop = np.insert(x, place, profile.estimate), np.insert(drop, place, 0.0)
    low, high = profile.confint(level)
    width = (high - low) / 4
    words = f"{100 * level:g}%: {number(low, width, 3)} to {number(high, width, 3)}"
    inside = [max(low, x.min()), min(high, x.max())]
    ax.fill_between(inside, 2.6 * line, 0, color=FILL, alpha=0.6, linewidth=0, label=words)
    ax.axhline(line, color=MUTED, linewidth=0.8, linestyle="--")
    ax.plot(x, drop, color=MODEL, linewidth=2)
    words = f"estimate {number(profile.estimate, width, 3)}"
    ax.plot([profile.estimate], [0], "o", color=MODEL, markersize=5, label=words)
    if _crowds_towards_zero(x):
        logarithmic(ax)
    ax.set_ylim(2.6 * line, -0.8 * line)
    what = "penalised log-likelihood" if profile.fit.method in ("map", "firth") else "log-likelihood"
    label(ax, "Likelihood", literal(profile.name), f"{what} less its peak", "upper right")


def _surface(ax: Axes, surface: Surface) -> None:
    heights, drop = [surface.cutoff(level) - surface.maximum for level in REGIONS], surface.loglik - surface.maximum
    drop = np.maximum(drop, 5 * heights[0])  # an impossible cell is simply outside every region
    ax.contourf(surface.x, surface.y, drop, [*heights, 1], colors=["#EAF2F8", FILL, "#7FB0D3"])
    lines = ax.contour(surface.x, surface.y, drop, heights, colors=DATA, linewidths=0.8, linestyles="solid")
    ax.clabel(lines, fmt=dict(zip(heights, (f"{level:.0%}" for level in REGIONS), strict=True)), fontsize="x-small")
    ax.plot(*surface.estimate, "o", color=MODEL, label="estimate", zorder=4)
    for which, values in (("x", surface.x), ("y", surface.y)):
        if _crowds_towards_zero(values):
            logarithmic(ax, which)
    label(ax, "Joint confidence regions", literal(surface.names[0]), literal(surface.names[1]), "best")


def likelihood(target: Any, fit: Fit, name: str | None = None, level: float = 0.95) -> Axes:
    """The profile of one parameter, or of each of the first few."""
    names = fit.labels[: 1 if isinstance(target, Axes) else MOST_CURVES] if name is None else [name]
    if not names:
        raise DataError("Every parameter of this fit is fixed, so it has no likelihood curve. Plot 'density'.")
    profiles = [fit.profile(name) for name in names]
    axes = panels(target, len(names), columns=2 if len(names) == 4 else 3, size=(3.9, 3.2))
    for ax, profile in zip(axes, profiles, strict=True):
        _curve(ax, profile, level)
    return axes[0]


def contour(ax: Axes, fit: Fit, names: tuple[str, str] | None = None) -> None:
    """Joint confidence regions of two parameters, with the solver's path."""
    pair = tuple(fit.labels[:2] if names is None else names)
    if len(pair) != 2:
        raise DataError(f"Contours need two estimated parameters, not {list(pair)}. For one, plot 'likelihood'.")
    surface = fit.profile(*pair)
    places = [fit.labels.index(name) for name in pair]
    path = np.array([np.concatenate([np.ravel(v) for v in step.params.values()])[places] for step in fit.history])
    if len(path) > 1:
        ax.plot(*path.T, ".-", color="black", linewidth=1, markersize=4, label="the solver's path", zorder=3)
        ax.plot(*path[0], "s", color="black", markersize=5, label="start", zorder=3)
    _surface(ax, surface)
    ax.use_sticky_edges = False
    if fit.free == 2 and fit.status == "converged" and len(path) > 1:
        _landscape(ax, fit, places)


def _landscape(ax: Axes, fit: Fit, places: list[int]) -> None:
    """Faint contours under the whole path, which often starts far outside the confidence regions."""
    outcomes = fit.search("A plot")
    problem = outcomes.problem.plan.pilot() or outcomes.problem
    theta = np.array([point for point, _ in outcomes.path()])
    limits, margin = (ax.get_xlim(), ax.get_ylim()), 0.6 * np.ptp(theta, axis=0)
    mesh = np.meshgrid(*np.linspace(theta.min(axis=0) - margin, theta.max(axis=0) + margin, 41).T)
    points = np.stack([part.ravel() for part in mesh], axis=1)
    which = np.zeros(len(points), np.int64)
    heights = problem.value(points, which).reshape(mesh[0].shape)
    peak, start = problem.value(theta[[-1, 0]], which[:2])
    if (climb := (peak - start) * fit.nobs / problem.likelihood.nobs[0]) > 10 and np.isfinite(heights).any():
        x, y = problem.parameters.report(points, which)[0][:, places].T.reshape(2, *heights.shape)
        drops = np.geomspace(3 * climb, max(climb / 200, 8), 9) * (peak - start) / climb
        ax.contour(x, y, heights - peak, -drops, colors="#BBBBBB", linewidths=0.6, linestyles="solid", zorder=1)
    ax.set(xlim=limits[0], ylim=limits[1])


def history(ax: Axes, fit: Fit) -> None:
    """The log-likelihood at each step of the solver."""
    ax.plot([step.loglik for step in fit.history], ".-", color=MODEL)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    label(ax, "The climb", "step of the solver", "log-likelihood")
