"""One self-contained HTML page about a fit, a ranking or the fits of many groups."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from thetahat.data.files.paths import PathName, write_bytes
from thetahat.display import reproduce
from thetahat.display.html import Grid, frame_grid, templates
from thetahat.display.plots import plot_fit, plot_groups, plot_ranking
from thetahat.display.plots.canvas import png
from thetahat.display.plots.kinds import diagnostics, kinds_for
from thetahat.display.summary import METHODS, Summary, summarise
from thetahat.errors import Error
from thetahat.families.model import Model
from thetahat.inference.fit import Fit
from thetahat.inference.resampling.gof import TITLES
from thetahat.text import counted, number, printable, probability
from thetahat.version import __version__

if TYPE_CHECKING:
    from thetahat.api.groups.result import Groups
    from thetahat.api.rank import Ranking

MOST_PROFILED = 12  # estimates; beyond this the intervals are Wald intervals
MOST_IN_WORDS, MOST_DRAWN = 3, 6  # estimates
MOST_REFITTED = 200  # estimates of a regression
MOST_GROUPS = 1000
REFITS = 499


@dataclass(frozen=True)
class Image:
    """A PNG in base 64."""

    data: str
    caption: str
    wide: bool

    @classmethod
    def of(cls, figure: Figure, caption: str) -> Image:
        """The image of a figure."""
        if len(figure.axes) == 1:
            figure.set_size_inches(5.0, 3.6)
        return cls(base64.b64encode(png(figure, 160)).decode(), caption, len(figure.axes) > 1)


@dataclass
class Page:
    """What the template shows. `overview` is the table of a ranking or of groups."""

    title: str
    answer: list[str]
    pictures: list[Image] = field(default_factory=list)
    summary: Summary | None = None
    checks: Grid | None = None
    overview: Grid | None = None
    ranking: Ranking | None = None


def write_report(result: Fit | Ranking | Groups, path: PathName, code: str | None = None) -> None:
    """Write the page of a `Fit`, a ranking or groups. `code` replaces the Python that reproduces it."""
    with np.errstate(all="ignore"):
        if isinstance(result, Fit):
            page, code = _fit_page(result), code or reproduce.fit_code(result)
        elif isinstance(result, Mapping):
            page, own = _groups_page(result)
            code = code or own
        else:
            page, code = _ranking_page(result), code or reproduce.ranking_code(result)
    text = templates().get_template("report.html").render(**vars(page), code=code, version=__version__)
    write_bytes(path, text.lstrip().encode("utf-8", "replace"))


def _fit_page(fit: Fit) -> Page:
    summary = None
    if len(fit.labels) <= MOST_PROFILED:
        with suppress(Error):  # where there is no profile, the fit's notes say why
            summary = summarise(fit, "auto")
    summary = summary or summarise(fit)
    checks, verdict = _checks(fit)
    subject = fit.origin.response
    title = f"{fit.family} fitted to {subject}" if subject != "y" else f"{fit.family} fit"
    return Page(printable(title), [*_answer(fit, summary), *verdict], _pictures(fit), summary, checks)


def _answer(fit: Fit, summary: Summary) -> list[str]:
    """The result in plain words."""
    rows = f" to {counted(fit.nobs, 'row')}" if np.isfinite(fit.nobs) else ""
    opening = printable(f"The {fit.family} model was fitted{rows} by {METHODS.get(fit.method, fit.method)}.")
    estimates = [
        f"{name} is {value}" + (f" (95% interval {low} to {high})" if "-" not in (low, high) else "")
        for name, value, _, low, high, *_ in summary.rows[1:]
    ]
    if len(estimates) > MOST_IN_WORDS:
        opening += f" Its {len(fit.labels):,} estimates are in the table below."
    elif estimates:
        opening += f" The estimate of {'; that of '.join(estimates)}."
    sentences = [opening]
    if fit.status == "boundary":
        sentences.append("The best fit lies at an edge of what the model allows; the notes under the table say which.")
    with suppress(Error):  # a partitioned regression has no one distribution
        if isinstance(dist := fit.dist, Model) and not any(map(np.ndim, dist.given.values())):
            low, middle, high = dist.quantile([0.05, 0.5, 0.95])
            if np.isfinite(high - low) and low < high:
                low, middle, high = (number(value, (high - low) / 4, 3) for value in (low, middle, high))
                share = "at least 90%" if dist.discrete else "90%"
                sentences.append(
                    f"Under this model the median is {middle}, and {share} of values lie from {low} to {high}."
                )
    return sentences


def _checks(fit: Fit) -> tuple[Grid, list[str]]:
    """The tests of fit, and what they come to."""
    if fit.designs and len(fit.params) > MOST_REFITTED:
        return Grid([], notes=["The fit was not tested, since so many estimates are slow to refit. Call gof()."]), []
    try:
        result = fit.gof(REFITS)
    except Error as error:
        return Grid([], notes=[printable(f"The fit was not tested. {error}")]), []
    tests = {title: getattr(result, name) for name, title in TITLES.items()}
    rows = [[title, number(value, digits=3), probability(p) if p == p else "-"] for title, (value, p) in tests.items()]
    notes = [
        "A small p-value means that data from this model rarely lies as far from its fit as this data does. "
        f"The p-values come from {counted(result.refits, 'simulated refit')}.",
        *result.notes,
    ]
    # One test is named in advance, since the least of four p-values is too often small.
    p = result.ad.pvalue
    if p != p or fit.family == "bernoulli":  # any two-valued data passes these tests
        verdict = []
    elif p < 0.05:
        verdict = [
            f"The data departs from this model (Anderson-Darling p = {p:.2g}). Look at the plots before relying on it: "
            "with many rows, even a departure too small to matter is detected."
        ]
    else:
        verdict = [
            f"The data is consistent with this model (Anderson-Darling p = {p:.2g}), which does not prove it right."
        ]
    return Grid([["test", "statistic", "p-value"], *rows], notes=notes), verdict


def _pictures(fit: Fit) -> list[Image]:
    """The diagnostics and the likelihood, less any that this fit does not have."""
    names, pictures = ["coefficients"], []
    with suppress(Error):
        names = diagnostics(fit)
    if len(fit.labels) <= 3:
        names.append("posterior" if fit.method == "map" else "likelihood")
    for name in dict.fromkeys(names):
        separate = name in ("posterior", "likelihood")
        for options in [{"name": label} for label in fit.labels[:MOST_DRAWN]] if separate else [{}]:
            with suppress(Error):
                pictures.append(Image.of(plot_fit(fit, name, **options), kinds_for(fit)[name].caption))
    return pictures


def _ranking_page(ranking: Ranking) -> Page:
    page, criterion = _fit_page(ranking[0]), ranking.criterion.upper()
    subject = printable(ranking[0].origin.response)
    page.title = f"The families that fit {'the data' if subject == 'y' else subject}"
    lead = printable(f"Of {len(ranking)} fitted, {ranking.names[0]} is best by {criterion}.")
    page.answer = [" ".join([lead, *ranking.notes]), *page.answer]
    caption = f"The leading families, each with how far its {criterion} is above the best."
    page.pictures.insert(0, Image.of(plot_ranking(ranking), caption))
    page.overview, page.ranking = frame_grid(ranking.table()), ranking
    return page


def _groups_page(groups: Groups) -> tuple[Page, str]:
    """The page, and the code that reproduces it."""
    table, failed = groups.table(), groups.failed
    first = next((groups[label] for label in groups if label not in failed), None)
    by = list(table.columns[: list(table.columns).index("status")])
    answer = [f"The model was fitted separately to {counted(len(groups), 'group')}."]
    if failed:
        answer.append(f"There is no estimate for {len(failed):,} of them; the last column of the table says why.")
    pictures = [
        Image.of(plot_groups(groups, name=name), printable(f"The estimate of {name} across the groups."))
        for name in list(groups.params)[:MOST_DRAWN]
    ]
    title = printable(f"{'Fits' if first is None else first.family + ' fits'} by {', '.join(map(str, by))}")
    overview = frame_grid(table if failed else table.drop(columns="reason"), MOST_GROUPS)
    return Page(title, answer, pictures, overview=overview), reproduce.groups_code(first, by)
