"""The data against the fitted distribution: histogram or bars, CDF and survival curve."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from thetahat.aliases import Array
from thetahat.data.arrays import require_whole_number
from thetahat.display.plots.canvas import COLOURS, DATA, FILL, MODEL, label, literal, logarithmic, remark
from thetahat.display.plots.observed import Observed
from thetahat.errors import DataError
from thetahat.families.model import Model
from thetahat.models.composites.mixture import Mixture
from thetahat.models.composites.truncated import Truncated

MOST_BARS = 80
Z95 = 1.959964


class Histogram:
    """The data's histogram on some axes, over which any number of distributions can be drawn."""

    def __init__(self, ax: Axes, seen: Observed, bins: int | None = None, log: bool | None = None) -> None:
        self.ax, self.seen, self.log = ax, seen, _use_log(seen, log)
        if self.log and seen.dist.discrete:
            raise DataError("Bars for counts need an even axis, so they cannot have log=True. Plot 'cdf' with it.")
        steps, (low, high) = seen.empirical, seen.span(self.log)
        self.edges = self._edges(None if bins is None else require_whole_number(bins, "bins", 1))
        self.widths = np.diff(np.log10(self.edges) if self.log else self.edges)
        mass = np.diff(self._below(self.edges))
        self.top = float(np.max(mass / self.widths))
        if seen.dist.discrete:
            self.x = self.edges[:-1] + np.diff(self.edges) / 2
            ax.bar(self.x, mass / self.widths, np.diff(self.edges) * 0.85, color=FILL, label=steps.name)
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
            low, high = self.edges[0] - 0.1, self.edges[-1] + 0.1
        else:
            self.x = (np.geomspace if self.log else np.linspace)(low, high, 500)
            ax.stairs(mass / self.widths, self.edges, fill=True, color=FILL, label=steps.name)
            if len(seen.lower) <= 100 and seen.complete:
                ax.plot(steps.x, 0 * steps.x + 0.025, "|", color=DATA, transform=ax.get_xaxis_transform())
        if self.log:
            logarithmic(ax)
        ax.set_xlim(low, high)
        if seen.complete and (beyond := 1 - mass.sum()) > 1e-9:
            remark(ax, f"{100 * beyond:.2g}% of the data is off the axis")

    def _edges(self, bins: int | None) -> Array:
        seen, x = self.seen, self.seen.empirical.x
        low, high = seen.span(self.log)
        if seen.dist.discrete:
            first, last = np.ceil(low), np.floor(high)
            width = np.ceil((last - first + 1) / (bins or MOST_BARS))
            return first - 0.5 + width * np.arange(np.ceil((last - first + 1) / width) + 1)
        if seen.fences[0] < seen.fences[1]:
            low, high = (seen.least, seen.greatest) if self.log else seen.fences
        usual = 2.5 * min(seen.size, len(seen.lower)) ** (1 / 3) * (1 + seen.long_tailed)
        count, gaps = bins or int(np.clip(usual, 3, MOST_BARS)), np.diff(x)
        coarse = not (bins or self.log) and seen.complete and len(gaps) > 4 and gaps.min() > (high - low) / 400
        if coarse and np.allclose(gaps / (grain := gaps.min()), np.rint(gaps / grain), atol=0.01):
            # Rounded values: bars that hold unequal numbers of the possible values would look like a comb.
            width, low = grain * max(round((high - low) / count / grain), 1), x[x.searchsorted(low)] - grain / 2
            return low + width * np.arange(np.ceil((high - low) / width) + 1)
        return (np.geomspace if self.log else np.linspace)(low, high, count + 1)

    def _below(self, edges: Array) -> Array:
        """The share of the data below each edge, with the mass of a range spread evenly over it."""
        steps = self.seen.empirical
        if steps.ranged.any() and not self.seen.dist.discrete:
            starts = np.maximum(steps.start, min(self.seen.span(self.log)[0], steps.x[0]))
            return np.interp(edges, np.ravel([starts, steps.x], "F"), np.ravel([steps.before, steps.cdf], "F"))
        places = steps.x.searchsorted(edges)
        places[-1] = steps.x.searchsorted(edges[-1] + 1e-9 * (edges[-1] - edges[-2]), "right")
        places[0] = steps.x.searchsorted(edges[0] - 1e-9 * (edges[1] - edges[0]))
        return np.append(0.0, steps.cdf)[places]

    def heights(self, dist: Model) -> Array:
        """A distribution in the histogram's units, at `x`."""
        if dist.discrete:
            return np.diff(dist.cdf(self.edges)) / self.widths
        return dist.pdf(self.x) * (self.x * np.log(10) if self.log else 1.0)

    def draw(self, dist: Model, name: str, colour: str = MODEL, share: float = 1.0, **style: Any) -> Line2D:
        """Draw a distribution, and return its line."""
        heights = share * self.heights(dist)
        style = ({"marker": "o", "markersize": 4, "linewidth": 0.8} if dist.discrete else {"linewidth": 2}) | style
        # A density can be infinite at an end, so the highest few points may leave the axes.
        peak = np.max(heights[np.isfinite(heights)], initial=0)
        self.top = max(self.top, min(peak, 2 * self.top)) if self.top else peak
        self.ax.set_ylim(0, 1.2 * self.top or 1.0)
        return self.ax.plot(self.x, heights, color=colour, label=literal(name), **style)[0]

    def finish(self, title: str | None = None) -> None:
        """Add the labels and the legend."""
        unit = "probability" if self.seen.dist.discrete else "density"
        title = title or ("Frequencies" if self.seen.dist.discrete else "Histogram")
        label(self.ax, title, self.seen.label, f"{unit} per power of ten" if self.log else unit, "best")


def _use_log(seen: Observed, log: bool | None) -> bool:
    if log and seen.least <= 0:
        raise DataError(f"log=True needs values above zero, but the least is {seen.least:g}. Leave it out.")
    return seen.wants_log if log is None else log


def components(dist: Any) -> list[tuple[float, Any]]:
    """A mixture's weights and components; nothing for any other distribution."""
    if isinstance(dist, Truncated) and isinstance(dist.base, Mixture) and not dist.base.is_truncated:
        parts = zip(dist.observed_weights, dist.base.components, strict=True)
        return [(weight, Truncated(part, *dist.window(dist.at))) for weight, part in parts]
    return list(zip(dist.weights, dist.components, strict=True)) if hasattr(dist, "components") else []


def density(ax: Axes, seen: Observed, bins: int | None = None, log: bool | None = None) -> None:
    """A histogram under the density, or bars for counts, with a mixture's components."""
    histogram = Histogram(ax, seen, bins, log)
    histogram.draw(seen.dist, seen.model_label)
    for place, (weight, part) in enumerate(components(seen.dist), 1):
        colour = COLOURS[1 + (place - 1) % (len(COLOURS) - 1)]
        histogram.draw(part, f"{place}: {part.name}, {weight:.0%}", colour, weight, linestyle="--", linewidth=1.3)
    histogram.finish()


def cdf(ax: Axes, seen: Observed, log: bool | None = None) -> None:
    """The share of the data at or below each value, against the model's."""
    draw_steps(ax, seen, log, falling=False)
    draw_curve(ax, seen.dist, seen.model_label, MODEL, falling=False)
    label(ax, "Cumulative distribution", seen.label, "probability at or below", "lower right")


def survival(ax: Axes, seen: Observed, log: bool | None = None) -> None:
    """The share above each value, by Kaplan-Meier or Turnbull where rows are censored, against the model's."""
    draw_steps(ax, seen, log, falling=True)
    draw_curve(ax, seen.dist, seen.model_label, MODEL, falling=True)
    label(ax, "Survival", seen.label, "probability above", "best")


def draw_curve(ax: Axes, dist: Model, name: str, colour: str, falling: bool, **style: Any) -> None:
    """A distribution's CDF or survival function across the axes."""
    x = (np.geomspace if ax.get_xscale() == "log" else np.linspace)(*ax.get_xlim(), 800)
    ax.plot(x, dist.sf(x) if falling else dist.cdf(x), color=colour, label=literal(name), **style)


def draw_steps(ax: Axes, seen: Observed, log: bool | None, falling: bool) -> None:
    """The data's CDF or survival curve, with Greenwood's band and the censored rows for Kaplan-Meier."""
    log, steps = _use_log(seen, log), seen.empirical
    (low, high), shown = seen.span(log), steps.thinned()
    if not log and not seen.complete and seen.dist.support.low == 0 and low < high / 2:
        low = 0.0

    def height(below: Array) -> Array:
        return 1 - below if falling else below

    # Within one of Turnbull's ranges the curve is unknown, and is drawn as a slope.
    end = max(high, steps.end) if seen.complete else steps.end
    x = np.concatenate([[low], np.ravel([np.maximum(steps.start[shown], low), steps.x[shown]], "F"), [end]])
    below = np.append(0.0, np.ravel([steps.before[shown], steps.cdf[shown]], "F"))
    ax.plot(x, height(np.append(below, below[-1])), color=DATA, linewidth=1.3, label=steps.name)
    if steps.variance is not None and len(shown):
        above = 1 - steps.cdf[shown]
        stretch = np.exp(Z95 * np.sqrt(steps.variance[shown]) / np.log(above))  # on the log-log scale
        one, other = (height(1 - np.append(end, end[-1])) for end in (above**stretch, above ** (1 / stretch)))
        where = np.append(steps.x[shown], steps.end)
        ax.fill_between(where, one, other, step="post", color=FILL, alpha=0.6, linewidth=0, label="95% pointwise band")
    if steps.variance is not None and 0 < len(stopped := np.unique(seen.lower[seen.upper == np.inf])) <= 200:
        level = np.append(0.0, steps.cdf)[steps.x.searchsorted(stopped, "right")]
        ax.plot(stopped, height(level), "|", color=DATA, markersize=7, label="censored")
    if log:
        logarithmic(ax)
    ax.set(xlim=(low, high), ylim=(-0.02, 1.02))
