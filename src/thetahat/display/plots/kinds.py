"""Which plots suit a fit, and which of them it shows unasked."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.display.plots import distribution, likelihood, multivariate, probability, regression
from thetahat.display.plots.canvas import figure_of, literal, panels, remark
from thetahat.display.plots.observed import observe, sample_of, varies_by_row
from thetahat.display.plots.posterior import plot_posterior
from thetahat.errors import require_choice
from thetahat.families.model import Model
from thetahat.inference.curves import curve_of
from thetahat.inference.fit import Fit

EXTREMES, LIFETIMES = ("gev", "gumbel", "gpd"), ("weibull", "shifted_weibull")


@dataclass(frozen=True)
class Kind:
    """A function that draws, and how to read the result. It takes the fit, or its `Observed` data.

    One that `arranges` makes its own panels, and returns the first.
    """

    draw: Callable[..., Any]
    caption: str
    observed: bool = False
    arranges: bool = False

    @property
    def options(self) -> list[str]:
        """The keywords that it accepts."""
        return list(inspect.signature(self.draw).parameters)[2:]


def _posterior(target: Any, fit: Fit, name: str | None = None) -> Axes:
    return plot_posterior(fit.posterior(), target, name).axes[0]


OF_NUMBERS = {
    "density": Kind(distribution.density, "The bars are the data; the model should follow their tops.", True),
    "cdf": Kind(distribution.cdf, "The share at or below each value; the two lines should stay close.", True),
    "survival": Kind(distribution.survival, "The share above each value; the two lines should stay close.", True),
    "qq": Kind(probability.qq, "Points that leave the line at either end mean that the model misses that tail.", True),
    "pp": Kind(probability.pp, "Points that leave the line mean that the model misses the middle of the data.", True),
    "weibull": Kind(probability.weibull, "On this paper a Weibull is a straight line, whose slope is its shape."),
    "return_level": Kind(probability.return_level, "The level that is exceeded, on average, once in each period."),
    "residuals": Kind(regression.residuals, "Under a good model these form a level band with no pattern."),
    "regression": Kind(regression.regression, "The data against its explanatory column, with the fitted model."),
}
OF_CURVES = {
    "curve": Kind(regression.curve, "The data and the fitted curve."),
    "residuals": Kind(regression.curve_residuals, OF_NUMBERS["residuals"].caption),
}
OF_ROWS = {"pairs": Kind(multivariate.pairs, "Each column and each pair of columns, with the fit.", arranges=True)}
OF_COUNTS = {"density": Kind(multivariate.shares, "The bars are the data, and the dots are the model.")}
OF_ANY = {
    "coefficients": Kind(regression.coefficients, "Each estimate with its interval."),
    "likelihood": Kind(
        likelihood.likelihood, "Values above the dashed line are consistent with the data.", arranges=True
    ),
    "contour": Kind(likelihood.contour, "The pairs of values that are consistent with the data."),
    "history": Kind(likelihood.history, "The log-likelihood at each step of the solver."),
    "posterior": Kind(_posterior, "The posterior is the prior times the likelihood.", arranges=True),
}
OTHER_NAMES = {"histogram": "density", "bars": "density", "components": "density", "profile": "likelihood"}


def kinds_for(fit: Fit) -> dict[str, Kind]:
    """Every kind of plot that has a meaning for this kind of fit."""
    if curve_of(fit):
        return OF_CURVES | OF_ANY
    if fit.model is None:
        return OF_ANY
    if isinstance(fit.model, Model):
        return OF_NUMBERS | OF_ANY
    if not fit.model.discrete:
        return OF_ROWS | OF_ANY
    return OF_COUNTS | (OF_ROWS if fit.family != "categorical" else {}) | OF_ANY


def diagnostics(fit: Fit) -> list[str]:
    """The kinds that a fit shows unasked, the most telling first."""
    if curve_of(fit):
        return list(OF_CURVES)
    if not isinstance(fit.model, Model):
        return ["likelihood" if fit.model is None else next(iter(kinds_for(fit)))]
    sample = sample_of(fit)
    if varies_by_row(fit):
        first = ["regression"] if regression.lone_column(fit) else []
        if fit.stored_rss == 0:  # an exact fit leaves no residuals to check
            return first or ["coefficients"]
        return [*first, "residuals", "qq", "density", "coefficients" if fit.designs else "pp"][:4]
    special = "return_level" if fit.family in EXTREMES else "pp"
    if sample.censored and sample.kinds.keys() in ({"right"}, {"left"}):
        return ["survival"]
    if sample.censored or any(map(np.ndim, fit.dist.given.values())):
        paper = fit.family.removeprefix("truncated_") in LIFETIMES and fit.params.get("shift", 0) >= 0
        return ["survival", "weibull" if paper else "qq", special, "density"]
    return ["density", "cdf", "qq", special]


def plot_fit(fit: Fit, kind: str = "auto", ax: Any = None, **options: Any) -> Figure:
    """The figure of one kind of plot, or of the diagnostics. Given one Axes, "auto" draws the first of those."""
    kinds = kinds_for(fit)
    kind = OTHER_NAMES.get(kind, kind)
    require_choice("kind of plot for this fit", kind, ["auto", *kinds])
    with np.errstate(all="ignore"):
        names = [kind] if kind != "auto" else diagnostics(fit)[: 1 if isinstance(ax, Axes) else None]
        chosen = [kinds[name] for name in names]
        for option in options:
            require_choice("option for this plot", option, dict.fromkeys(o for each in chosen for o in each.options))
        if chosen[0].arranges:
            return figure_of(chosen[0].draw(ax, fit, **options))
        seen = observe(fit) if any(each.observed for each in chosen) else None
        axes = panels(ax, len(chosen))
        for panel, each in zip(axes, chosen, strict=True):
            own = {option: value for option, value in options.items() if option in each.options}
            each.draw(panel, seen if each.observed else fit, **own)
    if seen is not None and len(seen.lower) < fit.search("A plot").problem.likelihood.rows[fit.member]:
        remark(axes[0], f"a subsample of {len(seen.lower):,} rows")
    if ax is None and len(axes) > 1:
        figure_of(axes[0]).suptitle(f"{literal(fit.family)}, {fit.nobs:,.10g} rows")
    return figure_of(axes[0])
