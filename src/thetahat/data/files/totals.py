"""Rows that sum up other rows, which a fit must not take for data.

Each part of a file is reduced to a digest: the rows near its ends and those called a total stand alone, and each
stretch between them is kept as its sums. The rules see only the digests, so they hold at any size.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from thetahat.aliases import Array
from thetahat.data.files.columns import Column, take
from thetahat.data.files.parts import Part
from thetahat.errors import DataError

TOTAL = "(sub-? ?|zwischen|grand )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|ergebnis)"
MEAN = "mean|average|avg|mittelwert|moyenne|promedio"
OTHER = r"median|st(d|andard)?[. ]*(dev|deviation|err|error)|std|variance|minimum|maximum|skew(ness)?|kurtosis"
SHORT = r"n|count|min|max|s\.?d|s\.?e|sem|var|cv|range|mode|iqr|all|overall"  # these may as well be names or places
ANY = rf'(?i)\b({TOTAL}|{MEAN})\b|^[\s"]*({OTHER}|{SHORT})[.:\s"]*(\(.*\))?$'
PLAIN = re.compile(rf"({TOTAL}|{MEAN}|{OTHER})[.:\s]*(\(.*\))?", re.IGNORECASE)
HOLDS_TOTAL = re.compile(rf"\b{TOTAL}\b", re.IGNORECASE)
EDGE_ROWS = 40  # at each end, in which such a word alone marks a summary
LAST_ROWS = 5  # in which a label such as "North total" does
LABEL_COLUMNS, EDGE_COLUMNS = 4, 50  # in which labels are looked for: in every row, and in those at the ends
MOST_CALLED = 1000  # rows of a part
UNLABELLED = " "  # the label of a last row that, unlike the first rows, leaves the first column empty
# Fewer values than this, or a smaller whole number, add up by chance too often.
FEWEST_TERMS, LEAST_WHOLE_SUM = 4, 30
ROUNDING = 1e-7


class Digest(NamedTuple):
    """Stretches of rows: the first line of each, its label, and its values' count, sum, squares, least and most."""

    lines: Array
    labels: list[str]
    sums: Array


def _summary_labels(part: Part, edges: Array) -> dict[int, str]:
    """The rows of a part that have a label such as "Total" or "SD", and those labels."""
    found, firsts = dict[int, str](), part.stored(0).cells(edges)
    if len(part) > FEWEST_TERMS and all(firsts[:FEWEST_TERMS]):
        found = {row: UNLABELLED for row, cell in zip(edges[-LAST_ROWS:], firsts[-LAST_ROWS:], strict=True) if not cell}
    for index in reversed(range(min(part.width, EDGE_COLUMNS))):
        column, rows = part.stored(index), np.arange(len(part)) if index < LABEL_COLUMNS else edges
        searched = column if index < LABEL_COLUMNS else Column(part, "", take(column.texts, edges))
        if (np.frombuffer(searched.texts.buffers()[2], np.uint8) | 32).max(initial=0) > ord("e"):  # not mere numbers
            rows = rows[searched.rows_matching(ANY)]
            rows = np.union1d(rows[:MOST_CALLED], rows[-EDGE_ROWS:])
            found.update(zip(rows.tolist(), column.cells(rows), strict=True))
    return found


def digest(values: Array, part: Part) -> Digest:
    """The digest of a part's values."""
    edges = np.r_[: min(EDGE_ROWS, len(part)), max(len(part) - EDGE_ROWS, EDGE_ROWS) : len(part)]
    called = _summary_labels(part, edges)
    alone = np.r_[edges, np.fromiter(called, int)]
    cuts = np.union1d(alone, alone + 1)[:-1]
    present = np.isfinite(values)
    finite, held = np.where(present, values, 0), np.where(present, values, np.nan)
    with np.errstate(all="ignore"):
        sums = [np.add.reduceat(each, cuts, dtype=float) for each in (present, finite, finite * finite)]
    sums += [np.fmin.reduceat(held, cuts), np.fmax.reduceat(held, cuts)]
    lines = np.array([part.lines[row] for row in cuts.tolist()])
    return Digest(lines, [called.get(row, "") for row in cuts.tolist()], np.array(sums))


def require_no_summary(name: str, digests: Sequence[Digest], part: Part) -> None:
    """Refuse a file in which some rows seem to sum up the others."""
    if not digests:
        return
    lines, labels = np.concatenate([one.lines for one in digests]), [label for one in digests for label in one.labels]
    with np.errstate(all="ignore"):
        found = _Search(name, labels, np.hstack([one.sums for one in digests])).summaries()
    if found:
        first, listed, file = min(found), lines[sorted(found)].tolist(), part.file
        where = f" of {file.name}" * bool(file.name)
        more = f" {len(found) - 1:,} more rows seem to be of that kind." * (len(found) > 1)
        raise DataError(
            f"There seems to be a Total or summary row in {part.unit} {listed[0]}{where}: "
            f"{found[first]}.{more} Leave every such row out {file.leaving_out(*listed[:EDGE_ROWS])}, or keep them "
            "with read_table(keep_totals=True)."
        )


class _Search:
    """The rules, on the stretches of a whole file."""

    def __init__(self, name: str, labels: list[str], sums: Array) -> None:
        self.name, self.labels, self.sums = name, labels, sums
        self.counts, self.values = sums[:2]
        self.uses = Counter(labels)
        # A word that stands in several rows is one of the column's labels.
        self.lone = [i for i, label in enumerate(labels) if label.strip() and self.uses[label] == 1]
        self.filled = np.flatnonzero(self.counts) if self.counts.any() else np.arange(len(labels))

    def summaries(self) -> dict[int, str]:
        """The rows that seem to be summaries, and why."""
        found = dict([*self._by_value(), *self._subtotals(), *self._by_label()])
        for row in sorted(found) + sorted(found, reverse=True):  # "Min" or "N" beside a summary is one too
            for step in (-1, 1):
                near = row + step
                while near in self.lone and near not in found and not HOLDS_TOTAL.search(self.labels[near]):
                    found[near], near = f"it says {self.labels[near]!r}", near + step
        # Below two summaries in a row, the rest of the foot is more of them, whatever it is called.
        foot = [row for row in self.lone if row > max(len(self.labels) - EDGE_ROWS, FEWEST_TERMS - 1) and row in found]
        if block := next((row for row in foot if row + 1 in foot), None):
            found = dict.fromkeys(range(block, len(self.labels)), "") | found
        return found

    def _by_label(self) -> Iterator[tuple[int, str]]:
        body = np.delete(self.sums, self.lone, axis=1)
        n, total, squares = body[:3].sum(axis=1)
        sd = np.sqrt((squares - total * total / n) / np.array([n - 1, n]))
        meanings = {"n": n, "count": n, "sd": sd, "se": sd / np.sqrt(n), "sem": sd / np.sqrt(n), "var": sd * sd}
        meanings |= {"min": np.fmin.reduce(body[3], initial=np.inf), "max": np.fmax.reduce(body[4], initial=-np.inf)}
        meanings |= dict.fromkeys(("all", "overall"), np.array([total, total / n]))
        for row in self.lone:
            label, at_edge = self.labels[row], not EDGE_ROWS <= row < len(self.labels) - EDGE_ROWS
            outside = all(i in self.lone for i in self.filled[self.filled > row][:EDGE_ROWS]) or not row
            meant = meanings.get(re.sub(r"[.:\s]", "", label.casefold()), np.nan)
            meant = total / n if re.search(MEAN, label.casefold()) else meant
            if (PLAIN.fullmatch(label) and at_edge) or (
                HOLDS_TOTAL.search(label) and len(label) < 60 and row and row >= self.filled[-LAST_ROWS:][0]
            ):
                yield row, f"it says {label!r}"
            elif self.counts[row] and n >= FEWEST_TERMS and outside and _rounds_to(meant, self.values[row]):
                yield row, f"it says {label!r}, and its {self.name!r} is that of the other rows"
            elif HOLDS_TOTAL.search(label) and n > 1 and _agrees(total, self.values[row]):
                yield row, f"it says {label!r}, and its {self.name!r} is the sum of the other rows"

    def _by_value(self) -> Iterator[tuple[int, str]]:
        """The first or last value if it is the sum of the others, and a last row with no label if it is their mean."""
        unlabelled = [i for i in self.filled[-LAST_ROWS:].tolist() if self.labels[i] == UNLABELLED]
        last = unlabelled[0] if unlabelled else int(self.filled[-1])
        ends = [(row, slice(last), "above") for row in unlabelled or [last]]
        for row, others, where in [*ends, (int(self.filled[0]), slice(self.filled[0] + 1, None), "below")]:
            value, counts, values = self.values[row], self.counts[others], self.values[others]
            if self.counts[row] != 1 or counts[values != 0].sum() < FEWEST_TERMS:
                continue
            by_chance = value.is_integer() and abs(value) < LEAST_WHOLE_SUM
            if not by_chance and _agrees(values.sum(), value):
                yield row, f"its {self.name!r} is the sum of the values {where} it"
            elif row in unlabelled and len(set(values)) >= FEWEST_TERMS:
                mean = values.sum() / counts.sum()
                if _agrees(mean, value) or (not value.is_integer() and _rounds_to(mean, value)):
                    yield row, f"its {self.name!r} is the mean of the values above it"

    def _subtotals(self) -> Iterator[tuple[int, str]]:
        """The rows that are called a total or a mean, and are that of the rows just above or below."""
        called = [i for i, label in enumerate(self.labels) if HOLDS_TOTAL.search(label) or PLAIN.fullmatch(label)]
        sums, means, alone = dict[int, str](), dict[int, str](), dict[int, str]()
        for before, row, after in zip([-1, *called], called, [*called[1:], len(self.labels)], strict=False):
            label, value = self.labels[row], self.values[row]
            for side, where in ((np.arange(row - 1, before, -1), "above"), (np.arange(row + 1, after), "below")):
                totals, counts = self.values[side].cumsum(), self.counts[side].cumsum()
                why = f"it says {label!r}, and its {self.name!r} is that of the rows {where} it"
                if HOLDS_TOTAL.search(label) and value:
                    whole = (where == "above") | (side == after - 1)
                    sums |= {row: why} if (_agrees(totals, value) & (counts > 1) & whole).any() else {}
                    alone |= {row: why} if len(side) and _agrees(totals[-1], value) else {}
                elif len(side) and counts[-1] > 1 and self.counts[row] and _rounds_to(totals[-1] / counts[-1], value):
                    means[row] = why
        yield from (alone | sums if sums else {}).items()
        agreeing = Counter(self.labels[row] for row in means)
        for row in called:  # a rating of "Average" is now and then the mean of its neighbours
            if agreeing[label := self.labels[row]] > 0.75 * self.uses[label]:
                yield row, means.get(row, f"it says {label!r}")


def _agrees(computed: Array, written: float) -> Array:
    return np.abs(computed - written) <= ROUNDING * abs(written)


def _rounds_to(computed: Array | float, written: float) -> bool:
    """Whether a figure was written to some number of places, with two digits at least."""
    places = next((places for places in range(12) if round(written, places) == written), 12)
    tolerance = min(0.5 * 10.0**-places, 0.05 * abs(written)) + 1e-9 * abs(written)
    return bool(np.any(np.abs(computed - written) <= tolerance))
