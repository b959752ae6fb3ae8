"""The prior, the likelihood and the posterior of each parameter."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.display.plots.canvas import COLOURS, DATA, FILL, MODEL, figure_of, label, literal, panels
from thetahat.display.plots.likelihood import MOST_CURVES
from thetahat.errors import require_choice
from thetahat.inference.bayes.posterior import Posterior


def plot_posterior(posterior: Posterior, ax: Any = None, name: str | None = None) -> Figure:
    """For one parameter, or each of the first few: its prior, likelihood and posterior with the 95% interval."""
    names = list(posterior.marginals)[: 1 if isinstance(ax, Axes) else MOST_CURVES] if name is None else [name]
    require_choice("parameter", names[0], posterior.marginals)
    axes = panels(ax, len(names), columns=2 if len(names) == 4 else 3, size=(3.9, 3.2))
    with np.errstate(all="ignore"):
        for panel, key in zip(axes, names, strict=True):
            _beliefs(panel, key, posterior[key], posterior.priors.get(key))
    return figure_of(axes[0])


def _beliefs(ax: Axes, name: str, after: Any, before: Any) -> None:
    low, first, last, high = after.quantile([0.001, 0.025, 0.975, 0.999])
    low, high = max(low, 2 * first - last), min(high, 2 * last - first)
    if before is not None:  # show the bulk of the prior too, unless it is so vague that the posterior would vanish
        wide, reach = before.quantile([0.002, 0.998]), 1.5 * (high - low)
        low, high = min(low, max(wide[0], low - reach)), max(high, min(wide[1], high + reach))
    x, inside = np.linspace(low, high, 500), np.linspace(first, last, 200)
    heights = after.pdf(x)
    top = np.quantile(heights[np.isfinite(heights)], 0.995)
    if before is not None:
        ax.plot(x, before.pdf(x), "--", color=COLOURS[2], label="prior")
        # By Bayes' rule, this ratio is the likelihood, averaged over any other parameters.
        logs = after.logpdf(x) if hasattr(after, "logpdf") else np.log(np.where(heights > 1e-6 * top, heights, np.nan))
        logs = logs - before.logpdf(x)
        likelihood = np.exp(logs - np.max(logs[np.isfinite(logs)], initial=-np.inf))
        ax.plot(x, 0.9 * top * likelihood, ":", color=DATA, linewidth=2, label="likelihood (rescaled)")
    ax.plot(x, heights, color=MODEL, linewidth=2, label="posterior")
    ax.fill_between(inside, after.pdf(inside), color=FILL, alpha=0.6, linewidth=0, label="95% credible")
    ax.set_ylim(0, 1.45 * top)
    label(ax, "Posterior" if before is None else "Prior to posterior", literal(name), "density", "best")
