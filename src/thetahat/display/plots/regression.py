"""Plots of a fit whose rows differ: residuals, the fitted band against a column, and a fitted curve."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from thetahat.aliases import Array
from thetahat.data.sample import spread_rows
from thetahat.data.table import require_table
from thetahat.display.plots.canvas import BAND, DATA, MODEL, MUTED, label, literal, logarithmic, remark
from thetahat.display.plots.observed import finite_residuals, response_label, sample_of
from thetahat.display.summary import flat_estimates
from thetahat.errors import DataError
from thetahat.inference.curves import curve_at, curve_of, whitened_residuals
from thetahat.inference.fit import Fit

MOST_POINTS, MOST_COEFFICIENTS = 4000, 25


def scatter(ax: Axes, x: Array, y: Array, colour: str = DATA, **style: Any) -> None:
    """Points; of very many, an even subsample with the highest and lowest."""
    if (size := len(x)) > MOST_POINTS:
        extremes = np.argpartition(y, [20, size - 21])
        rows = np.concatenate([spread_rows(size, MOST_POINTS), extremes[:20], extremes[-20:]])
        x, y = x[rows], y[rows]
        remark(ax, f"{MOST_POINTS:,} of {size:,} rows")
    look: dict[str, Any] = {"markersize": 4, "alpha": 0.8} if size < 300 else {"markersize": 2.2, "alpha": 0.4}
    look |= {"marker": "o", "linestyle": "", "color": colour, "markeredgewidth": 0} | style
    ax.plot(x, y, **look)


def residuals(ax: Axes, fit: Fit) -> None:
    """Residuals against the parameter that varies, or else against the row, with their running mean."""
    values, name = finite_residuals(fit), "row"
    x, weights = np.arange(len(values)), sample_of(fit).columns.get("weights", np.ones(len(values)))
    if varying := [key for key in (*fit.designs, *fit.dist.given) if np.ndim(fit.dist.given.get(key, 0))]:
        x, name = fit.dist.given[varying[0]], f"fitted {varying[0]}" if varying[0] in fit.designs else varying[0]
    ax.axhspan(-1.96, 1.96, color=BAND, linewidth=0, label="95% should lie here")
    ax.axhline(0, color=MUTED, linewidth=0.8)
    scatter(ax, x, values)
    if (count := min(len(x) // 20, 25)) > 1:
        cuts = np.quantile(x[spread_rows(len(x), min(len(x), 20_000))], np.linspace(0, 1, count + 1)[1:-1])
        cell = cuts.searchsorted(x)
        total = np.bincount(cell, weights)
        means = [np.bincount(cell, weights * part)[total > 0] / total[total > 0] for part in (x, values)]
        ax.plot(*means, color=MODEL, label="running mean")
    if x.min() > 0 and x.max() > 30 * np.median(x):
        logarithmic(ax)
    ax.margins(y=0.15)
    label(ax, "Residuals", literal(name), "quantile residual", "best")


def lone_column(fit: Fit) -> str | None:
    """The name of the numeric column on which a regression depends, if it depends on nothing else."""
    names = {name for design in fit.designs.values() for name in design.variables}
    table, given = fit.origin.table, getattr(fit.model, "given", {})
    by_row = [name for name, v in given.items() if name not in fit.designs and (isinstance(v, str) or np.ndim(v))]
    if len(names) != 1 or table is None or by_row or fit.search("A plot").problem.count > 1:
        return None
    name = names.pop()
    labelled = any(design.categories for design in fit.designs.values())
    return name if table.column(name).dtype.kind in "fiu" and not labelled else None


def regression(ax: Axes, fit: Fit) -> None:
    """The data against its one explanatory column, with the middle and the central 90% of the model."""
    if (name := lone_column(fit)) is None:
        raise DataError("This plot needs a regression on one numeric column. Plot 'residuals' or 'coefficients'.")
    x, kept, columns = require_table(fit.origin.table, name).numbers(name), fit.origin.kept, sample_of(fit).columns
    x, lower, upper = x if kept is None else x[kept], columns["y"], columns.get("upper", columns["y"])
    grid = np.linspace(x.min(), x.max(), 200)
    dist, exact = fit.predict({name: grid}), lower == upper
    if dist.support.high != 1 or not dist.discrete:
        ax.fill_between(grid, dist.quantile(0.05), dist.quantile(0.95), color=BAND, linewidth=0, label="central 90%")
    scatter(ax, x[exact], lower[exact])
    for side, marker, ends in (("above", "^", lower), ("below", "v", upper)):
        if (rows := ~exact & np.isfinite(ends)).any():
            scatter(ax, x[rows], ends[rows], MUTED, marker=marker, label=f"censored {side}")
    middle, word = (dist.mean(), "mean") if dist.discrete else (dist.quantile(0.5), "median")
    ax.plot(grid, middle, color=MODEL, linewidth=2, label=f"fitted {word}")
    label(ax, "Regression", literal(name), response_label(fit), "best")


def coefficients(ax: Axes, fit: Fit) -> None:
    """Each coefficient but the intercepts, with its Wald interval; for other fits, every estimate."""
    names = [name for name in fit.params if not name.endswith(".Intercept") and name.partition(".")[0] in fit.designs]
    names = names or [name for name, value in fit.params.items() if not np.ndim(value)]
    if len(names) > MOST_COEFFICIENTS:
        remark(ax, f"the first {MOST_COEFFICIENTS} of {len(names):,}")
    estimates = flat_estimates(fit, fit.confint(method="wald_link"))
    shown = {name: estimates[name] for name in names[:MOST_COEFFICIENTS]}
    draw_intervals(ax, "Coefficients" if fit.designs else "Estimates", shown)
    if fit.designs:
        ax.axvline(0, color=MUTED, linewidth=0.8)


def draw_intervals(ax: Axes, title: str, rows: Mapping[Any, Array]) -> None:
    """A dot on a line for each label, from rows like those of `flat_estimates`."""
    values, _, lows, highs = np.reshape(list(rows.values()), (-1, 4)).T
    places = -np.arange(len(rows))
    ax.hlines(places, lows, highs, color=DATA)
    ax.plot(values, places, "o", color=MODEL, markersize=4)
    ax.set_yticks(places, [literal(name) for name in rows], fontsize="small")
    ax.set_ylim(0.3 - len(rows), 0.7)
    label(ax, title, "estimate and 95% Wald interval", "")


def curve(ax: Axes, fit: Fit) -> None:
    """A fitted curve through its data; with several explanatory values, the data against the fitted values."""
    own = curve_of(fit)
    assert own
    x, y, sigma = own.x, own.y, own.errors.bars
    if simple := x.ndim == y.ndim == 1:
        grid = np.linspace(x.min(), x.max(), 400)
        try:
            line = grid, np.broadcast_to(curve_at(own, fit.params, grid), grid.shape)
        except (ValueError, IndexError):  # the function is tied to the data's own rows
            line = np.sort(x), np.broadcast_to(curve_at(own, fit.params, x), x.shape)[x.argsort()]
    else:
        x = np.broadcast_to(curve_at(own, fit.params, x), y.shape).ravel()
        line = (np.array([x.min(), x.max()]),) * 2
    if sigma is not None and y.size <= 300:
        ax.errorbar(x, y.ravel(), sigma.ravel(), linestyle="", color=DATA, linewidth=0.8)
    scatter(ax, x, y.ravel(), label="data")
    ax.plot(*line, color=MODEL, linewidth=2, label="fitted")
    label(ax, "Fitted curve", "x" if simple else "fitted value", "y", "best")


def curve_residuals(ax: Axes, fit: Fit) -> None:
    """What a fitted curve leaves unexplained, in error bars if there are any."""
    own = curve_of(fit)
    assert own
    simple = own.x.ndim == own.y.ndim == 1
    ax.axhline(0, color=MUTED, linewidth=0.8)
    scatter(ax, own.x if simple else own.fitted(fit.vector), whitened_residuals(own, fit).ravel())
    scaled = "residual / error bar" if own.errors.factor is None else "decorrelated residual"
    label(ax, "Residuals", "x" if simple else "fitted value", scaled if own.errors.known else "residual")
