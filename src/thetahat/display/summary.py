"""What is said about a fit, in print, in a notebook and in a report. Nothing here touches the data."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.families.model import univariate
from thetahat.inference.fit import Fit, flattened
from thetahat.inference.intervals.methods import chosen_method
from thetahat.objective.terms.prior_densities import spelled
from thetahat.text import aligned, counted, number, printable, probability

WIDTH = 100
MOST_ROWS = 200
METHODS = {
    "mle": "maximum likelihood",
    "map": "the posterior mode (MAP)",
    "firth": "Firth's penalised likelihood",
    "moments": "the method of moments",
    "l_moments": "L-moments",
    "least_squares": "least squares",
    "spacings": "maximum product of spacings",
    "huber": "Huber's robust estimator",
    "bisquare": "Tukey's bisquare estimator",
}
DENSITY_FREE = ("least_squares", "huber", "bisquare")  # these methods assume no density
ERRORS = {
    "sandwich": "Standard errors are from the sandwich covariance, which holds even if the model is wrong.",
    "bootstrap": "Standard errors are from a bootstrap.",
}


@dataclass(frozen=True)
class Summary:
    """The parts of a summary, as text. `rows` starts with the table's header."""

    title: str
    facts: list[tuple[str, str]]
    rows: list[list[str]]
    criteria: list[tuple[str, str]]
    notes: list[str]


def summarise(fit: Fit, method: str = "wald_link") -> Summary:
    """The summary, with intervals by `method`. The default needs no further search, so it is instant."""
    method = chosen_method(fit, method)
    title = f"{fit.family} fitted by {METHODS.get(fit.method, fit.method)}"
    if math.isfinite(fit.nobs):
        title += f" to {counted(fit.nobs, 'row')}"
    rows, hidden = _estimates(fit, method)
    notes = [*_conventions(fit, method, hidden), *fit.notes]
    return Summary(
        printable(f"{title}: {fit.status}"),
        [(label, printable(text)) for label, text in _facts(fit)],
        rows,
        _criteria(fit),
        [printable(note) for note in notes],
    )


def summary(fit: Fit) -> str:
    """The model, its estimates with errors and intervals, the criteria and the notes."""
    parts = summarise(fit)
    lines = [parts.title, *(f"{label}: {text}" for label, text in parts.facts)]
    lines += ["", *aligned(parts.rows), "", "   ".join(" ".join(pair) for pair in parts.criteria)]
    for note in parts.notes:
        lines += textwrap.wrap(note, WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(lines)


def _facts(fit: Fit) -> list[tuple[str, str]]:
    """What the parameters mean, and which of them were fixed, regressed or given a prior."""
    model, facts, fixed = fit.model, [], []
    layers = [model]
    while (inner := getattr(layers[-1], "inner", None)) is not None:
        layers.append(inner)
    for layer in layers if fit.method not in DENSITY_FREE else ():
        if density := getattr(layer, "density", ""):
            label = "probability" if getattr(layer, "discrete", False) else "density"
            facts.append((label if layer is model else layer.name, density))
    for name, value in {**getattr(model, "given", {}), **fit.fixed}.items():
        if isinstance(value, str) and "~" in value:
            link = univariate(model).link(name).name
            left = name if link == "identity" else f"{link}({name})"
            facts.append(("formula", f"{left} ~ {value.partition('~')[2].strip()}"))
        elif isinstance(value, str):
            fixed.append(f"{name} = column {value!r}")
        else:
            fixed.append(f"{name} = {f'<{np.size(value):,} values>' if np.ndim(value) else format(value, '.10g')}")
    if fixed:
        facts.append(("fixed", ", ".join(fixed)))
    prior = fit.options.prior
    if isinstance(prior, Mapping):
        facts += [("prior", f"{name} ~ {spelled(belief)}") for name, belief in prior.items()]
    elif prior is not None and fit.method != "firth":
        facts.append(("prior", spelled(prior)))
    return facts


def flat_estimates(fit: Fit, intervals: Mapping[str, Any]) -> dict[str, Array]:
    """For each of `fit.labels`: the estimate, its standard error, and the low and high ends of its interval."""
    lows, highs = ({name: ends[side] for name, ends in intervals.items()} for side in (0, 1))
    columns = [flattened(part[name] for name in fit.params) for part in (fit.params, fit.se, lows, highs)]
    return dict(zip(fit.labels, np.transpose(columns), strict=True))


def _estimates(fit: Fit, method: str) -> tuple[list[list[str]], int]:
    """The table, and the number of estimates that it has no room for."""
    if not fit.params:
        return [["Every parameter is fixed, so nothing was estimated."]], 0
    tested = {f"{name}.{column}" for name, design in fit.designs.items() for column in design.names}
    # The lower triangle of a covariance matrix repeats the upper.
    shown = [
        not (np.ndim(value) == 2 and name.startswith("cov") and index[0] > index[1])
        for name, value in fit.params.items()
        for index in np.ndindex(np.shape(value))
    ]
    entries = list(flat_estimates(fit, fit.confint(method=method)).items())
    rows = [["", "estimate", "std. error", "95% low", "95% high", *["p-value"] * bool(tested)]]
    for row in np.flatnonzero(shown)[:MOST_ROWS]:
        name, (value, se, low, high) = entries[row]
        cells = [printable(name), number(value, se), *("-" if x != x else number(x, se) for x in (se, low, high))]
        if tested:
            cells.append(probability(math.erfc(abs(value / se) / 2**0.5)) if name in tested and se > 0 else "")
        rows.append(cells)
    return rows, max(sum(shown) - MOST_ROWS, 0)


def _criteria(fit: Fit) -> list[tuple[str, str]]:
    criteria = [("log-likelihood", fit.loglik, 4)]
    if fit.method == "mle":  # AIC and BIC are defined at the maximum of the likelihood
        criteria += [("AIC", fit.aic, 2), ("BIC", fit.bic, 2)]
    shown = [(name, f"{value + 0.0:.{places}f}") for name, value, places in criteria if value == value]
    return shown + ([("residual sum of squares", number(fit.rss, digits=6))] if fit.stored_rss is not None else [])


def _conventions(fit: Fit, method: str, hidden: int) -> list[str]:
    """How to read the table."""
    notes = []
    if hidden:
        notes.append(f"{counted(hidden, 'more estimate')} not shown; table() has them all.")
    searchable = chosen_method(fit, "auto") == "profile"
    if method == "profile":
        notes.append("The intervals are profile likelihood intervals.")
    elif np.isfinite(fit.stored_cov.diagonal()).any():
        better = "; confint() gives profile intervals" if searchable else ""
        notes.append(f"The intervals are Wald intervals on the link scale{better}.")
    if fit.status == "boundary" and searchable and method != "profile":
        notes.append("confint() gives profile intervals, which hold for an estimate at an edge too.")
    if fit.covariance in ERRORS:
        notes.append(ERRORS[fit.covariance])
    if fit.designs and np.isfinite(fit.stored_cov.diagonal()).any():
        notes.append("Each p-value is from a Wald test that the coefficient is zero.")
    spread = {"normal": "sigma", "lognormal": "sdlog", "multivariate_normal": "cov"}.get(fit.family)
    if spread in fit.params and fit.method in ("mle", "moments") and not fit.is_debiased:
        location = sum(name != spread for name in fit.params)
        if location and not any(note.startswith("Rows:") for note in fit.notes):
            notes.append(f"{spread} divides by n, not n - {location}.")
    return notes
