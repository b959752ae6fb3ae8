"""Figures, colours and labels. Nothing here touches pyplot or Matplotlib's settings."""

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogLocator

from thetahat.errors import DataError
from thetahat.text import printable

# Okabe and Ito's colours, which stay distinct with the common kinds of colour blindness.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MODEL, DATA, FILL, BAND, MUTED = COLOURS[0], COLOURS[1], "#B9D3E6", "#E4E4E4", "#666666"
PANEL = (4.6, 3.4)  # inches
LONGEST_LABEL = 40


class Picture(Figure):
    """A figure that shows itself in a notebook, though pyplot has never seen it."""

    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: Figure, dpi: int = 110) -> bytes:
    """A figure as the bytes of a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


def panels(target: Any, count: int = 1, columns: int = 2, size: tuple[float, float] = PANEL) -> list[Axes]:
    """`count` axes: those in `target`, or new ones in the figure that it is, or in a new figure."""
    if target is None or isinstance(target, Figure):
        columns = min(columns, count)
        rows = -(-count // columns)
        inches = (6.0, 4.2) if count == 1 else (size[0] * columns, size[1] * rows)
        figure = Picture(figsize=inches, layout="constrained") if target is None else target
        made = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
        for ax in made:
            ax.spines[["top", "right"]].set_visible(False)
        return made
    given = list(target.flat) if hasattr(target, "flat") else target if isinstance(target, list | tuple) else [target]
    if len(given) < count or not all(isinstance(ax, Axes) for ax in given):
        wanted = "a Matplotlib Axes" if count == 1 else f"{count} Matplotlib Axes"
        raise DataError(f"ax is {target!r}, but this plot needs {wanted}. Pass that, a Figure, or nothing.")
    return list(given[:count])


def figure_of(ax: Axes) -> Any:
    """The whole figure that holds these axes."""
    return ax.figure.figure


def literal(label: object) -> str:
    """A user's label, safe from being read as mathematics or, in a legend, as a hidden entry."""
    text = printable(label)
    text = text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"
    return (" " + text if text.startswith("_") else text).replace("$", r"\$")


def label(ax: Axes, title: str, x: str, y: str, legend: Any = None) -> None:
    """Name a panel and its axes; `legend` is a place for the legend."""
    ax.set(xlabel=x, ylabel=y)
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    if legend and ax.get_legend_handles_labels()[0]:
        ax.legend(loc=legend, edgecolor="none", framealpha=0.7, fontsize="small")


def remark(ax: Axes, text: str) -> None:
    """A small note above a panel, such as what its axes leave out."""
    ax.set_title(text, loc="right", fontsize="x-small", color=MUTED)


class _PlainLog(LogFormatter):
    """Labels the ticks that Matplotlib would, but as 0.2 and not as 2e-01."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        if not super().__call__(x, pos):
            return ""
        return f"{x:g}" if 1e-3 <= x <= 1e5 else f"{x:.0e}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def logarithmic(ax: Axes, which: str = "x") -> None:
    """Give an axis a log scale, with ticks written as plain numbers."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_major_locator(LogLocator(numticks=7))
    axis.set_major_formatter(_PlainLog())
    axis.set_minor_formatter(_PlainLog(minor_thresholds=(1, 0.3)))
