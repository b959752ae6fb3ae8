"""HTML for notebooks. The templates escape every value, so a label stays text."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

import jinja2

from thetahat.display.summary import summarise
from thetahat.inference.fit import Fit
from thetahat.text import counted, number, printable

if TYPE_CHECKING:
    import pandas

    from thetahat.api.rank import Ranking

MOST_ROWS = 60
SCORES = ("loglik", "aic", "aicc", "bic", "delta")  # only their differences matter, so they keep their decimals


@dataclass(frozen=True)
class Grid:
    """A table as text, header first. `texts` lists the columns that hold words."""

    rows: list[list[str]]
    texts: tuple[int, ...] = (0,)
    notes: list[str] = field(default_factory=list)


@cache
def templates() -> jinja2.Environment:
    """The package's templates."""
    loader = jinja2.PackageLoader("thetahat.display")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)


def _macro(name: str, *arguments: object) -> str:
    return str(getattr(templates().get_template("parts.html").module, name)(*arguments)).strip()


def frame_grid(frame: pandas.DataFrame, most: int = MOST_ROWS) -> Grid:
    """The first rows of a pandas frame, with its index if that holds labels."""

    def text(value: object, column: object) -> str:
        if not isinstance(value, float):
            return printable(value)
        places = 2 if column in SCORES else 3 if column == "weight" else None
        return "-" if value != value else number(value) if places is None else f"{value:.{places}f}"

    shown = frame.head(most)
    if shown.index.name is not None or shown.index.dtype.kind != "i":
        shown = shown.reset_index(names=shown.index.name or "", allow_duplicates=True)
    rows = [list(map(text, row, shown.columns)) for row in shown.itertuples(index=False, name=None)]
    texts = tuple(place for place, dtype in enumerate(shown.dtypes) if dtype.kind not in "fiu")
    notes = [f"{counted(len(frame) - most, 'more row')} not shown; table() has them all."] * (len(frame) > most)
    return Grid([list(map(printable, shown.columns)), *rows], texts, notes)


def fit_html(fit: Fit) -> str:
    """What `print(fit)` says, as HTML."""
    return _macro("fit_cell", summarise(fit))


def table_html(frame: pandas.DataFrame) -> str:
    """A pandas frame as HTML."""
    return _macro("table_cell", frame_grid(frame))


def ranking_html(ranking: Ranking) -> str:
    """A ranking's table, its notes and the families that it left out."""
    title = f"{len(ranking)} fitted to {counted(ranking[0].nobs, 'row')}, best first by {ranking.criterion.upper()}"
    return _macro("ranking_cell", title, frame_grid(ranking.table()), ranking)
