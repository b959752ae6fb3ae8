"""Rows that sum up other rows, which a fit must not take for data.

Each part of a file is reduced to a digest: the rows near its ends and those called a total stand alone, and each
stretch between them is kept as its sums. The rules see only the digests, so they hold at any size.
"""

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
HOLDS_TOTAL, HOLDS_MEAN = (re.compile(rf"\b({words})\b", re.IGNORECASE) for words in (TOTAL, MEAN))
WHOLE = ("all", "overall")  # either a sum or a mean
EDGE_ROWS = 40  # at each end, in which such a word alone marks a summary
LAST_ROWS = 5  # in which a label such as "North total" does
LABEL_COLUMNS, EDGE_COLUMNS = 4, 50  # in which labels are looked for: in every row, and in those at the ends
MOST_CALLED = 1000  # rows of a part
UNLABELLED = " "  # the label of a last row that, unlike the first rows, leaves the first column empty
# Fewer values than this, or a smaller whole number, add up by chance too often.
FEWEST_TERMS, LEAST_WHOLE_SUM = 4, 30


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
    labels, sums = [label for one in digests for label in one.labels], np.hstack([one.sums for one in digests])
    uses = Counter(labels)  # a word that stands in several rows may be one of the column's labels
    lone = {row for row, label in enumerate(labels) if label.strip() and uses[label] == 1}
    with np.errstate(all="ignore"):
        found = dict([*_by_value(name, labels, *sums[:2]), *_by_label(labels, lone, sums)])
    if not found:
        return
    why = found[first := min(found)]
    rows, file = _with_neighbours({*found}, lone, labels), part.file
    lines = np.concatenate([one.lines for one in digests])
    where = f"{part.unit} {lines[first]}" + f" of {file.name}" * bool(file.name)
    more = f" {len(rows) - 1:,} more rows seem to be of that kind." * (len(rows) > 1)
    raise DataError(
        f"There seems to be a Total or summary row in {where}: {why}.{more} Leave every such row out "
        f"{file.leaving_out(*lines[rows[:EDGE_ROWS]].tolist())}, or keep them with read_table(keep_totals=True)."
    )


def _with_neighbours(rows: set[int], lone: set[int], labels: Sequence[str]) -> list[int]:
    """A "Min" or "N" beside a summary is one too. Below two in a row, so is the rest of the foot."""
    for row in [*sorted(lone), *sorted(lone, reverse=True)]:
        if rows & {row - 1, row + 1} and not HOLDS_TOTAL.search(labels[row]):
            rows.add(row)
    foot = range(max(len(labels) - EDGE_ROWS, FEWEST_TERMS), len(labels))
    start = next((row for row in foot if {row, row + 1} <= rows & lone), len(labels))
    return sorted(rows.union(range(start, len(labels))))


def _by_label(labels: Sequence[str], lone: set[int], sums: Array) -> Iterator[tuple[int, str]]:
    """The rows whose label is a plain word near an end, or says what their value is of a block or of all the rest."""
    others, filled = np.delete(sums, [*lone], axis=1), np.flatnonzero(sums[0])
    foot = max(filled[-LAST_ROWS:].min(initial=len(labels) - LAST_ROWS), 1)
    for row in lone:
        label, at_edge = labels[row], not EDGE_ROWS <= row < len(labels) - EDGE_ROWS
        is_total = HOLDS_TOTAL.search(label)
        is_outside = row == 0 or lone.issuperset(filled[filled > row][:EDGE_ROWS])
        if (at_edge and PLAIN.fullmatch(label)) or (is_total and len(label) < 60 and row >= foot):
            yield row, f"it says {label!r}"
        elif (is_total or is_outside) and _is_implied(label, sums[:, row], others):
            yield row, f"it says {label!r}, and its value is that of the other rows"
    uses = Counter(labels)
    words = {label for label in uses if HOLDS_TOTAL.search(label) or PLAIN.fullmatch(label)}
    words |= {label for label in uses if uses[label] > 1 and (HOLDS_MEAN.search(label) or label.casefold() in WHOLE)}
    breaks = [row for row, label in enumerate(labels) if label in words]
    agreeing = Counter[str]()
    for before, row, after in zip([-1, *breaks], breaks, [*breaks[1:], len(labels)], strict=False):
        blocks = sums[:, before + 1 : row], sums[:, row + 1 : after]
        agreeing[labels[row]] += any(_is_implied(labels[row], sums[:, row], block) for block in blocks)
    for row in breaks:  # a rating of "Average" is now and then the mean of its neighbours
        if agreeing[label := labels[row]] > (0 if HOLDS_TOTAL.search(label) else 0.75 * uses[label]):
            yield row, f"it says {label!r}, and such a row has the value of those beside it"


def _is_implied(label: str, own: Array, block: Array) -> bool:
    """Whether a row's value is the statistic, of some stretches, that its label names."""
    (n, total, squares), (count, value) = block[:3].sum(axis=1), own[:2]
    if not count or n < (2 if HOLDS_TOTAL.search(label) or PLAIN.fullmatch(label) else FEWEST_TERMS):
        return False
    if HOLDS_TOTAL.search(label):
        return bool(value) and _agrees(total, value)
    sd = np.sqrt((squares - total * total / n) / np.array([n - 1, n]))
    meanings = {"n": n, "count": n, "sd": sd, "se": sd / np.sqrt(n), "sem": sd / np.sqrt(n), "var": sd * sd}
    meanings |= {"min": np.fmin.reduce(block[3]), "max": np.fmax.reduce(block[4])}
    meanings |= dict.fromkeys(WHOLE, np.array([total, total / n]))
    word = re.sub(r"[.:\s]", "", label.casefold())
    return _rounds_to(total / n if HOLDS_MEAN.search(label) else meanings.get(word, np.nan), value)


def _by_value(name: str, labels: Sequence[str], counts: Array, values: Array) -> Iterator[tuple[int, str]]:
    """The first or last value if it is the sum of the others, and a last row with no label if it is their mean."""
    if not (filled := np.flatnonzero(counts).tolist()):
        return
    unlabelled = [row for row in filled[-LAST_ROWS:] if labels[row] == UNLABELLED]
    lasts = unlabelled or filled[-1:]
    ends = [(row, slice(lasts[0]), "above") for row in lasts] + [(filled[0], slice(filled[0] + 1, None), "below")]
    for row, others, where in ends:
        value, total, n = values[row], values[others].sum(), counts[others].sum()
        if counts[row] != 1 or counts[others][values[others] != 0].sum() < FEWEST_TERMS:
            continue
        if _agrees(total, value) and not (value.is_integer() and abs(value) < LEAST_WHOLE_SUM):
            yield row, f"its {name!r} is the sum of the values {where} it"
        is_mean = _agrees(total / n, value) if value.is_integer() else _rounds_to(total / n, value)
        if is_mean and row in unlabelled and len(set(values[others])) >= FEWEST_TERMS:
            yield row, f"its {name!r} is the mean of the values above it"


def _agrees(computed: float, written: float) -> bool:
    return abs(computed - written) <= 1e-7 * abs(written)


def _rounds_to(computed: Array | float, written: float) -> bool:
    """Whether a figure was written to some number of places, with two digits at least."""
    places = next((places for places in range(12) if round(written, places) == written), 12)
    tolerance = min(0.5 * 10.0**-places, 0.05 * abs(written)) + 1e-9 * abs(written)
    return bool(np.any(np.abs(computed - written) <= tolerance))
