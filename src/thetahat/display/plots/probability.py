"""Plots on which a good fit is a line: Q-Q, P-P, Weibull paper and return levels."""

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.ticker import AsinhLocator, FixedLocator, NullLocator

from thetahat.aliases import Array
from thetahat.display.plots.canvas import BAND, DATA, MODEL, label, literal, logarithmic, remark
from thetahat.display.plots.observed import Observed, observe, varies_by_row
from thetahat.errors import DataError
from thetahat.inference.fit import Fit

PAPER_TICKS = np.array([1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.05, 0.1, 0.2, 0.5, 0.8, 0.95, 0.999])


def _points(ax: Axes, x: Array, y: Array, name: str) -> None:
    ax.plot(x, y, "o", color=DATA, markersize=4 if len(x) < 100 else 2.5, markeredgewidth=0, label=name, zorder=3)


def _order_band(p: Array, size: float) -> tuple[Array, Array]:
    """Where 95% of uniform order statistics at these plotting positions fall."""
    rank = p * size + 0.5
    low, high = (scipy.special.betaincinv(rank, size + 1 - rank, q) for q in (0.025, 0.975))
    return low, np.minimum(high, 1 - 2.0**-53)


def qq(ax: Axes, seen: Observed) -> None:
    """The data's quantiles against the model's."""
    steps, dist = seen.empirical, seen.dist
    values, p = steps.points()
    expected = dist.quantile(p)
    _points(ax, expected, values, steps.name)
    if len(p):
        ax.plot(expected[[0, -1]], expected[[0, -1]], color=MODEL, label=literal(seen.model_label))
    if seen.wants_log and (expected > 0).all():
        logarithmic(ax, "x")
        logarithmic(ax, "y")
    elif seen.long_tailed and seen.fences[0] <= 0 <= seen.fences[1]:
        width = (seen.fences[1] - seen.fences[0]) / 5
        ax.set_xscale("asinh", linear_width=width)
        ax.set_yscale("asinh", linear_width=width)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(AsinhLocator(width, numticks=7))
        remark(ax, "the tails are compressed")
    if seen.complete:
        ax.set_ylim(ax.get_ylim())  # the band's far ends must not set the scale
        ends = map(dist.quantile, _order_band(p, seen.size))
        ax.fill_between(expected, *ends, color=BAND, linewidth=0, label="95% pointwise band")
    label(ax, "Q-Q", "quantile of the model", seen.label, "upper left")


def pp(ax: Axes, seen: Observed) -> None:
    """The data's probabilities against the model's."""
    steps = seen.empirical
    # At a count, it is the top of the step that estimates the CDF.
    values, p = (steps.x[steps.thinned()], steps.cdf[steps.thinned()]) if seen.dist.discrete else steps.points()
    _points(ax, seen.dist.cdf(values), p, steps.name)
    ax.plot([0, 1], [0, 1], color=MODEL, label=literal(seen.model_label))
    if seen.complete:
        p = np.linspace(0, 1, 101)
        ax.fill_betweenx(p, *_order_band(p, seen.size), color=BAND, linewidth=0, label="95% pointwise band")
    label(ax, "P-P", "probability under the model", "share of the data", "upper left")


def _one_distribution(fit: Fit, what: str) -> Observed:
    if varies_by_row(fit):
        raise DataError(f"{what} needs one distribution for every row, and this fit has one for each. Plot 'qq'.")
    return observe(fit)


def weibull(ax: Axes, fit: Fit) -> None:
    """Weibull probability paper, on which a two-parameter Weibull is straight and its slope is the shape."""
    seen = _one_distribution(fit, "Weibull paper")
    steps = seen.empirical
    low, high = seen.span(log=True)
    if seen.least <= 0:
        raise DataError(f"Weibull paper needs values above zero, but the least is {seen.least:g}. Plot 'qq'.")
    values, p = steps.points()
    heights = np.log(-np.log1p(-p))
    _points(ax, values, heights, steps.name)
    x = np.geomspace(low, high, 200)
    ax.plot(x, np.log(-seen.dist.logsf(x)), color=MODEL, label=literal(seen.model_label))
    first, last = heights[[0, -1]] if len(heights) else (-4, 0)
    ax.set_ylim(first - 0.7, last + 0.7)
    logarithmic(ax)
    ticks = PAPER_TICKS if seen.size < 1000 else np.delete(PAPER_TICKS, [5, 7, 9, 10])
    ax.yaxis.set_major_locator(FixedLocator(list(np.log(-np.log1p(-ticks)))))
    ax.yaxis.set_major_formatter(lambda value, _: f"{-100 * np.expm1(-np.exp(value)):.3g}%")
    ax.grid(color=BAND, which="both", linewidth=0.6)
    label(ax, "Weibull paper", seen.label, "share failed", "upper left")


def return_level(ax: Axes, fit: Fit, per_period: float = 1.0, longest: float | None = None) -> None:
    """The level that is exceeded once in each return period. `per_period` is the number of rows a period."""
    seen = _one_distribution(fit, "A plot of return levels")
    if not 0 < per_period < np.inf:
        raise DataError(f"per_period is {per_period!r}, but must be above zero: the number of rows in a period.")
    shortest = 1.1 / per_period
    if longest is not None and not shortest < longest < 1e15 / per_period:
        raise DataError(f"longest is {longest!r}, but must be a return period above {shortest:g}, such as 1000.")
    periods = np.geomspace(shortest, longest or max(10 * seen.size, 200) / per_period, 40)
    p = 1 - 1 / (periods * per_period)
    values, positions = seen.empirical.points()
    _points(ax, 1 / (per_period * (1 - positions)), values, seen.empirical.name)
    ax.plot(periods, seen.dist.quantile(p), color=MODEL, label=literal(seen.model_label))
    if fit.status == "converged" and np.isfinite(fit.cov).all() and not seen.dist.discrete and seen.entry is None:
        ends = fit.quantile(p).confint(method="wald_link")
        ax.fill_between(periods, *ends, color=BAND, linewidth=0, label="95% Wald band")
    logarithmic(ax)
    ax.xaxis.set_minor_locator(NullLocator())
    if seen.wants_log:
        logarithmic(ax, "y")
    ax.set_xlim(0.9 / per_period, periods[-1])
    label(ax, "Return levels", "return period", seen.label, "upper left")
