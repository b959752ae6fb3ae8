"""Several fits at once: a ranking over its data, groups side by side, and a simulation study."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.data.arrays import require_whole_number
from thetahat.display.plots.canvas import (
    BAND,
    COLOURS,
    DATA,
    MUTED,
    figure_of,
    label,
    literal,
    logarithmic,
    panels,
    remark,
)
from thetahat.display.plots.distribution import Histogram, draw_curve, draw_steps
from thetahat.display.plots.observed import observe, varies_by_row
from thetahat.display.plots.regression import draw_intervals
from thetahat.display.summary import flat_estimates
from thetahat.errors import DataError, require_choice
from thetahat.families.model import univariate

if TYPE_CHECKING:
    import pandas

    from thetahat.api.groups.result import Groups
    from thetahat.api.rank import Ranking
    from thetahat.inference.resampling.study_result import Study

STYLES = ("-", "--", "-.", ":")
LEADER_COLOURS = [COLOURS[i] for i in (0, 2, 3, 6, 4, 5, 1)]  # the data's own blue comes last
MOST_GROUPS, MOST_PARAMETERS = 30, 4


def plot_ranking(
    ranking: Ranking, ax: Any = None, top: int = 4, bins: int | None = None, log: bool | None = None
) -> Figure:
    """The `top` fits over the histogram or, for censored data, the survival curve."""
    top = require_whole_number(top, "top", 1)
    (axes,) = panels(ax)
    with np.errstate(all="ignore"):
        seen = observe(ranking[0])
        leaders = list(zip(ranking.names, ranking, ranking.deltas, strict=True))[:top]
        if varies_by_row(ranking[0]):
            places = -np.arange(len(leaders))
            axes.barh(places, ranking.deltas[:top], color=DATA)
            axes.set_yticks(places, [literal(name) for name, _, _ in leaders])
            label(axes, "The leading families", f"{ranking.criterion.upper()} above the best", "")
            return figure_of(axes)
        histogram = Histogram(axes, seen, bins, log) if seen.complete else None
        if histogram is None:
            draw_steps(axes, seen, log, falling=True)
        for place, (name, fit, delta) in enumerate(leaders):
            words, colour = f"{name} (+{delta:.1f})" if place else name, LEADER_COLOURS[place % len(LEADER_COLOURS)]
            style: dict[str, Any] = {
                "linestyle": STYLES[place % len(STYLES)],
                "linewidth": 1.3 if place else 2.2,
                "zorder": 3 - place / top,
            }
            dist = observe(fit).dist if seen.entry is not None else univariate(fit.dist)
            if histogram is None:
                draw_curve(axes, dist, words, colour, falling=True, **style)
            else:
                histogram.draw(dist, words, colour, **style)
        title = f"The leaders by {ranking.criterion.upper()}"
        if histogram is None:
            label(axes, title, seen.label, "probability above", "best")
        else:
            histogram.finish(title)
    return figure_of(axes)


def plot_groups(groups: Groups, ax: Any = None, name: str | None = None) -> Figure:
    """An estimate in each group with its Wald interval; with many groups, a histogram of the estimates."""
    names = list(groups.params)[:MOST_PARAMETERS] if name is None else [name]
    if not names or names[0] not in groups.params:
        raise DataError(f"No group has an estimate of {name or 'anything'}. The estimates are: {list(groups.params)}.")
    axes = panels(ax, len(names))
    few = groups.fitted() if len(groups) <= MOST_GROUPS else {}
    estimates = {group: flat_estimates(fit, fit.confint(method="wald_link")) for group, fit in few.items()}
    for panel, key in zip(axes, names, strict=True):
        if few:
            # What the groups' table calls cov[0, 1], a fit calls cov[0,1].
            entry = key if any(key in own for own in estimates.values()) else key.replace(", ", ",")
            rows = {group: own.get(entry, np.full(4, np.nan)) for group, own in estimates.items()}
            draw_intervals(panel, literal(key), rows)
        else:
            finite = groups.params[key][np.isfinite(groups.params[key])]
            limits = tuple(np.quantile(finite, [0.002, 0.998])) if len(finite) > 999 else None
            panel.hist(finite, 40, color=DATA, range=limits)
            label(panel, f"{len(finite):,} groups", literal(key), "groups")
    return figure_of(axes[0])


def plot_study(study: Study, ax: Any = None, name: str | None = None) -> Figure:
    """For each parameter: bias, variance against the Cramer-Rao bound, coverage, and how normal the estimates are."""
    table = study.table()
    if name is not None:
        require_choice("parameter", name, study.names)
    names = list(study.names)[:MOST_PARAMETERS] if name is None else [name]
    axes = panels(ax, 4 * len(names), columns=4, size=(3.2, 2.7))
    with np.errstate(all="ignore"):
        for row, key in enumerate(names):
            bias, variance, coverage, shape = axes[4 * row : 4 * row + 4]
            rows = table[table["parameter"] == key]
            bias.axhline(0, color=MUTED, linewidth=0.8)
            coverage.axhline(study.level, color=MUTED, linewidth=0.8)
            if len(bound := rows[np.isfinite(rows["cramer_rao"])].drop_duplicates("n")):
                variance.plot(bound["n"], bound["cramer_rao"], "k_--", linewidth=1, label="Cramér-Rao bound")
            for panel, column in ((bias, "bias"), (variance, "variance"), (coverage, "coverage")):
                _by_size(panel, rows, column)
                label(panel, f"{literal(key)}: {column}", "sample size", column, "best" if panel is variance else None)
            _normality(shape, study, key)
    return figure_of(axes[0])


def _by_size(ax: Axes, rows: pandas.DataFrame, column: str) -> None:
    """One column of a study's table against the sample size, with a line for each estimator."""
    for place, (estimator, part) in enumerate(rows.groupby("estimator", sort=False)):
        colour = COLOURS[place % len(COLOURS)]
        ax.plot(part["n"], part[column], "o-", markersize=4, color=colour, label=literal(estimator))
    ax.set_xlim(rows["n"].min() / 1.3, rows["n"].max() * 1.3)
    logarithmic(ax)
    known = rows[column][np.isfinite(rows[column])]
    if known.empty:
        remark(ax, "not defined")
    elif column == "variance" and (known > 0).any():
        logarithmic(ax, "y")
    ax.grid(color=BAND, linewidth=0.6)


def _normality(ax: Axes, study: Study, name: str) -> None:
    """A normal Q-Q plot of the first estimator's standardised estimates, for each sample size."""
    estimator, p = next(iter(study.estimates))[0], np.linspace(0.01, 0.99, 99)
    z = scipy.special.ndtri(p)
    ax.plot(z, z, color=MUTED, linewidth=0.8)
    for place, size in enumerate(study.sizes):
        values = study.estimates[estimator, size][:, list(study.names).index(name)]
        if len(values := values[np.isfinite(values)]) > 1 and values.std() > 0:
            standard = (np.quantile(values, p) - values.mean()) / values.std()
            ax.plot(z, standard, color=COLOURS[(place + 1) % len(COLOURS)], linewidth=1.2, label=f"n = {size:,}")
    label(ax, f"{literal(name)}: normality", "normal quantile", f"standardised {literal(estimator)}", "upper left")
