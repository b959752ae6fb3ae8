"""Several columns, or labels: pair plots by class or component, and bars of shares."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from thetahat.aliases import Array
from thetahat.data.labels import encode
from thetahat.data.matrix import named_columns
from thetahat.data.sample import spread_rows
from thetahat.display.plots.canvas import COLOURS, FILL, MODEL, figure_of, label, literal, panels, remark
from thetahat.display.plots.distribution import components
from thetahat.display.plots.observed import response_label
from thetahat.display.plots.regression import scatter
from thetahat.errors import DataError
from thetahat.families.continuous.gammas import Beta
from thetahat.families.continuous.symmetric import Normal
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.dirichlet import Dirichlet
from thetahat.families.multivariate.normal import MultivariateNormal
from thetahat.inference.fit import Fit
from thetahat.models.composites.joint_mixture import JointMixture

MOST_COLUMNS, MOST_POINTS, MOST_BARS = 5, 3000, 40
MARKERS = "os^Dv"
RADIUS_95 = np.sqrt(-2 * np.log(0.05))  # of the circle that holds 95% of a standard normal pair


def _data(fit: Fit) -> Any:
    """The term that holds a multivariate fit's rows."""
    return fit.search("A plot").problem.likelihood


def shares(ax: Axes, fit: Fit) -> None:
    """The share of each label, or of each column's counts, with the fitted probability."""
    data, dist = _data(fit), fit.dist
    if isinstance(dist, Categorical):
        names, seen, fitted = dist.labels, data.counts, np.array([dist.given[name] for name in dist.parameters])
    else:
        parts = components(dist) or [(1.0, dist)]
        names, seen = _column_names(fit), data.x @ data.weights
        fitted = np.sum([weight * part.given["p"] for weight, part in parts], axis=0)
    shown = np.sort(np.argsort(-seen, kind="stable")[:MOST_BARS])
    if len(shown) < len(seen):
        remark(ax, f"the {MOST_BARS} commonest of {len(seen):,}")
    places = -np.arange(len(shown))
    ax.barh(places, seen[shown] / seen.sum(), color=FILL, label="data")
    ax.plot(fitted[shown], places, "o", color=MODEL, markersize=4, label=literal(fit.family))
    ax.margins(x=0.4)
    ax.set_yticks(places, [literal(names[i]) for i in shown], fontsize="small" if len(shown) < 20 else "xx-small")
    label(ax, "Frequencies", "probability", response_label(fit) if isinstance(dist, Categorical) else "", "best")


def _column_names(fit: Fit) -> list[Any]:
    return fit.origin.columns or [f"column {j}" for j in range(len(_data(fit).x))]


def pairs(target: Any, fit: Fit) -> Axes:
    """Each pair of columns under the fitted distribution; a mixture's rows are coloured by likeliest component."""
    data, parts = _data(fit), components(fit.dist)
    rows = spread_rows(data.x.shape[1], min(data.x.shape[1], 100_000))
    x, weights = data.x[:, rows], data.weights[rows]
    codes = fit.dist.terms(x).argmax(axis=0) if isinstance(fit.dist, JointMixture) else np.zeros(len(rows), int)
    classes = [f"component {j}, {weight:.0%}" for j, (weight, _) in enumerate(parts, 1)] or [fit.family]
    return _pair_plot(target, x, weights, _column_names(fit), codes, classes, parts or [(1.0, fit.dist)])


def plot_classes(classifier: Any, X: Any, labels: Any, ax: Any = None) -> Figure:
    """A pair plot of the columns by class. The rows that the classifier gets wrong are ringed."""
    x = named_columns(X, None)[0]
    classes, codes = encode(labels)
    if codes.shape != x.shape[1:]:
        raise DataError(f"X has {x.shape[1]:,} rows and labels has {codes.size:,}; they must be as many.")
    wrong = np.asarray(classifier.predict(X), object) != np.asarray(labels, object)
    with np.errstate(all="ignore"):
        return figure_of(_pair_plot(ax, x, np.ones(len(codes)), classifier.columns_, codes, classes, [], wrong))


def _pair_plot(
    target: Any,
    x: Array,
    weights: Array,
    names: Sequence[Any],
    codes: Array,
    classes: Sequence[Any],
    parts: list[tuple[float, Any]],
    ringed: Array | None = None,
) -> Axes:
    """Histograms down the diagonal and scatter plots below it. One Axes gets the first two columns alone."""
    count = min(len(x), MOST_COLUMNS)
    cells = [(i, j) for i in range(count) for j in range(count)]
    if isinstance(target, Axes):
        cells = [(min(count - 1, 1), 0)]
    axes = panels(target, len(cells), count, (max(2.1, 6.4 / count), max(1.9, 5.6 / count)))
    looks: list[dict[str, Any]] = [
        {"color": COLOURS[c % len(COLOURS)], "marker": MARKERS[c % len(MARKERS)]} for c in range(len(classes))
    ]
    limits = [_limits(column) for column in x[:count]]
    shown = np.zeros(len(codes), bool)
    shown[spread_rows(len(codes), min(len(codes), MOST_POINTS))] = True
    for ax, (i, j) in zip(axes, cells, strict=True):
        if j > i:
            ax.set_axis_off()
            continue
        edges = np.linspace(*limits[j], int(np.clip(4 * len(codes) ** (1 / 3), 8, 60)))
        for code, look in enumerate(looks):
            if i == j:
                mass = np.histogram(x[j, codes == code], edges, weights=weights[codes == code])[0] / weights.sum()
                ax.stairs(mass / np.diff(edges), edges, fill=True, color=look["color"], alpha=0.4)
            else:
                scatter(ax, *x[[j, i]][:, shown & (codes == code)], **look)
        for (weight, part), look in zip(parts, looks, strict=False):
            _outline(ax, part, weight, i, j, limits[j], look["color"])
        if i > j and ringed is not None:
            ax.plot(*x[[j, i]][:, ringed & shown], "o", markerfacecolor="none", color="black", markeredgewidth=0.7)
        if i == j:
            ax.set_yticks([])
        else:
            ax.set_ylim(limits[i])
        ax.set_xlim(limits[j])
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.set_xlabel(literal(names[j]) if i == cells[-1][0] else "")
        ax.set_ylabel(literal(names[i]) if i > j == 0 else "")
    keys = [
        Line2D([], [], linestyle="", label=literal(name), **look) for name, look in zip(classes, looks, strict=True)
    ]
    if ringed is not None and count > 1:
        keys.append(Line2D([], [], linestyle="", marker="o", color="black", fillstyle="none", label="misclassified"))
    left_out = [f"the first {count} of {len(x)} columns"] * (count < len(x))
    left_out += ["a subsample of rows"] * (not shown.all())
    corner = axes[min(count, len(axes)) - 1]
    legend = corner.legend(handles=keys[:15], frameon=False, fontsize="small", title="\n".join(left_out), loc="best")
    legend.set_in_layout(False)
    return axes[0]


def _limits(column: Array) -> tuple[float, float]:
    low, high = np.nanquantile(column, [0.0005, 0.9995] if len(column) > MOST_POINTS else [0, 1])
    margin = 0.1 * (high - low) or 0.5
    return low - margin, high + margin


def _outline(ax: Axes, dist: Any, weight: float, i: int, j: int, limits: tuple[float, float], colour: str) -> None:
    """On the diagonal a column's fitted density, and below it a normal's 95% ellipse."""
    if i == j and isinstance(dist, MultivariateNormal | Dirichlet):
        x, at = np.linspace(*limits, 200), dist.at
        if isinstance(dist, Dirichlet):
            margin: Any = Beta(a=at.alpha[j], b=at.alpha.sum() - at.alpha[j])
        else:
            margin = Normal(mu=at.mean[j], sigma=np.sqrt(at.cov[j, j]))
        ax.plot(x, weight * margin.pdf(x), color=colour)
    elif isinstance(dist, MultivariateNormal):
        angle, pair = np.linspace(0, 2 * np.pi, 100), [j, i]
        root = np.linalg.cholesky(dist.at.cov[np.ix_(pair, pair)])
        ax.plot(*(dist.at.mean[pair, None] + RADIUS_95 * root @ [np.cos(angle), np.sin(angle)]), color=colour)
