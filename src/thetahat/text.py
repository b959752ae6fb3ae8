"""Numbers, labels and tables as plain text."""

import math
from collections.abc import Sequence

JOINERS = "\u200c\u200d"  # invisible, but part of the spelling of Persian and Indic words and of emoji


def number(value: float, se: float = math.nan, digits: int = 5) -> str:
    """A number to `digits` figures, or to as many as its standard error warrants."""
    if math.isfinite(value) and value and 0 < se < math.inf:
        digits = int(min(max(math.log10(abs(value)) - math.log10(se) + 3, digits), 16))
    if 10**digits <= abs(value) < 1e10:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def probability(p: float) -> str:
    """A p-value, with no more digits than an approximation deserves."""
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"


def counted(count: float, noun: str) -> str:
    """A count with its noun, as in "1 row" and "1,200 rows"."""
    return f"{count:,.12g} {noun}{'' if count == 1 else 's'}"


def printable(label: object) -> str:
    """A label with control characters spelled out, so that a terminal shows them and does not obey them."""
    text = str(label)
    return (
        text if text.isprintable() else "".join(c if c.isprintable() or c in JOINERS else repr(c)[1:-1] for c in text)
    )


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows of cells as lines, the first column to the left and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


def listed(items: Sequence[str], most: int = 20) -> str:
    """The first of some items, with commas, and how many more there are."""
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)
