"""A column's type, decided once for the whole input from a small survey of each part."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from itertools import groupby
from typing import Any, Literal

import numpy as np

from thetahat.data.arrays import EXACT_INTEGERS, show
from thetahat.data.excerpts import joined_levels
from thetahat.data.files.cells import is_number, number, proven_marks, tidy
from thetahat.data.files.columns import SAMPLE, Column
from thetahat.data.files.parts import File, Part
from thetahat.data.files.totals import Digest, digest, require_no_summary
from thetahat.errors import DataError

# A formula's bare "term" is numbers unless it looks like codes. "labels" are numbers only if those lose nothing.
Use = Literal["any", "term", "labels", "text"]
Holding = Literal["numbers", "truths", "text", "declared"]
MOST_SPELLINGS = 2000
CODE = r"^\s*-?(0\d|\d{16})\d*\s*$"  # may have digits that a number would lose
EITHER_MARK = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
# The ways to write a column such that each cell can be had back from its value.
STYLES: dict[str, Callable[[str], bool]] = {
    "truth": lambda cell: cell.casefold() in ("true", "false"),
    "digits": lambda cell: cell.removeprefix("-").isdecimal(),
    "shortest": lambda cell: _is_written_by(show, cell),
    "with a point": lambda cell: _is_written_by(repr, cell),
}


@dataclass
class Survey:
    """What one part shows of a column."""

    size: int
    numbers: float  # about how many cells are numbers
    words: float  # and how many are neither numbers, limits nor missing
    typed: str  # as in `Column`; or for Parquet, "text" or "declared"
    spellings: Sequence[str] = ()  # some distinct cells
    is_complete: bool = False  # whether those are all
    styles: set[str] = field(default_factory=set)
    has_gaps: bool = False
    proofs: Counter[str] = field(default_factory=Counter)  # of each decimal mark
    unclear: tuple[str, str] | None = None  # failing those, a cell that could have either, and its place
    hints: set[str] = field(default_factory=set)  # and the marks that the other columns prove
    levels: Sequence[Any] | None = None
    totals: Digest | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Kind:
    """How every part of the input reads a column."""

    holds: Holding
    wordy: bool  # whether most cells are not numbers
    has_gaps: bool
    decimals: dict[str, str]  # by file: its decimal mark, or why that is unclear
    levels: Sequence[Any] | None
    spellings: Sequence[str]  # the distinct cells, or some if there are many
    notes: Sequence[str]

    def decimal(self, file: File) -> str:
        """The decimal mark of a file."""
        if len(mark := self.decimals[file.name]) > 1:
            raise DataError(mark)
        return mark


@singledispatch
def survey(column: Column, use: Use) -> Survey:
    """The evidence for a column's type: from a sample, and from every cell where one could change the type."""
    found = Survey(len(column.part), *column.census(), column.typed, notes=column.part.notes)
    found.has_gaps = len(column.filled) < found.size
    cells, values, dirty = column.sample, np.full(found.size, np.nan), np.arange(0)
    if found.numbers or not found.words:
        _survey_marks(column, found)
        values, dirty = column.parse(max(".,", key=lambda mark: (found.proofs[mark], found.hints == {mark})))
    if use in ("labels", "text") or found.words > found.numbers or column.typed == "strings":
        cells = list(filter(None, column.distinct[0]))
        found.is_complete = len(cells) < MOST_SPELLINGS
    elif cells and all(map(STYLES["digits"], cells)):
        codes, distinct = column.rows_matching(CODE), column.texts.unique()
        cells = column.cells(np.r_[codes[:1], codes[np.abs(values[codes]).argsort()[-1:]]])
        cells += [tidy(cell) for cell in distinct[:MOST_SPELLINGS].tolist() if not column.options.is_missing(cell)]
        found.is_complete = len(distinct) < MOST_SPELLINGS
    found.styles = {style for style, holds in STYLES.items() if all(map(holds, cells))}
    found.spellings = [*cells[:MOST_SPELLINGS], *map(tidy, column.cells(dirty[:SAMPLE]))]
    found.totals = digest(values, column.part) if found.size and not column.options.keep_totals else None
    return found


def _survey_marks(column: Column, found: Survey) -> None:
    known = "." if column.typed == "numbers" else column.options.decimal
    found.proofs = Counter(known) if known else proven_marks(column.sample)
    if found.proofs or not len(marked := column.rows_matching("[.,]")):
        return
    found.proofs = proven_marks(column.cells(np.setdiff1d(marked, column.rows_matching(EITHER_MARK), True)[:SAMPLE]))
    firsts = zip(column.cells(marked[:SAMPLE]), map(column.part.place, marked), strict=False)
    found.unclear = next(((cell, place) for cell, place in firsts if is_number(cell)), None)
    part, rows = column.part, max(4 * SAMPLE // column.part.width, 5)
    firsts_beside = (cell for index in range(part.width) for cell in part.stored(index).texts[:rows].tolist())
    found.hints = set(proven_marks(firsts_beside))


def decide(name: str, use: Use, parts: Sequence[Part], surveys: Sequence[Survey]) -> Kind:
    """The type of a column, given a survey of each part. Rows that sum up others are refused."""
    numbers, words = sum(each.numbers for each in surveys), sum(each.words for each in surveys)
    spellings = sorted({cell for each in surveys for cell in each.spellings})
    wordy = words > numbers or (bool(spellings) and not numbers)
    holds, notes = _holds(use, wordy, spellings, surveys), list[str]()
    levels = joined_levels([each.levels for each in surveys if each.size] or [None])
    if holds == "text":
        notes += _twins(name, spellings)
        if use == "term" and not wordy and not any(each.typed == "text" for each in surveys):
            notes.append(f"Column {name!r} looks like codes, and is read as labels. For a slope, put it in I(...).")
        if all(each.is_complete for each in surveys if each.numbers or each.words):
            levels = levels or _by_value(spellings)
    decimals = {}
    for file, pairs in groupby(zip(parts, surveys, strict=True), lambda pair: pair[0].file):
        (part, *_), own = zip(*pairs, strict=True)
        if digests := [each.totals for each in own if each.totals]:
            require_no_summary(name, digests, part)
        decimals[file.name] = _decimal(name, own, part.separator, notes if holds == "numbers" else [])
    has_gaps = any(each.has_gaps for each in surveys)
    return Kind(holds, wordy, has_gaps, decimals, levels, spellings[:MOST_SPELLINGS], notes)


def _holds(use: Use, wordy: bool, spellings: Sequence[str], surveys: Sequence[Survey]) -> Holding:
    typed, styles = {each.typed for each in surveys}, set.intersection(*(each.styles for each in surveys))
    if use == "text" or "text" in typed:
        return "text"
    if typed == {"declared"}:
        return "declared"
    if wordy:
        return "truths" if "truth" in styles else "text"
    if use == "labels" and ("strings" in typed or not styles & {"shortest", "with a point"}):
        return "text"
    values = [value for cell in spellings if (value := number(cell, ".")) is not None]
    digits, strings = "digits" in styles, "strings" in typed
    are_rounded = digits and any(abs(value) >= EXACT_INTEGERS for value in values)
    are_padded = digits and (use == "term" or strings) and any(cell[0] == "0" != cell for cell in spellings)
    would_merge = (digits or strings) and len(set(values)) < len(values)
    return "text" if are_rounded or are_padded or would_merge else "numbers"


def _is_written_by(write: Callable[[float], str], cell: str) -> bool:
    value = number(cell := cell.replace(",", "."), ".")
    return value is not None and write(value + 0.0) == cell


def _by_value(labels: Sequence[str]) -> list[str] | None:
    """Labels such as 2.50 and 10.00 in the order of their values."""
    values = {label: value for label in labels if (value := number(label, ".")) is not None}
    return sorted(values, key=values.__getitem__) if 0 < len(values) == len(labels) else None


def _twins(name: str, spellings: Sequence[str]) -> list[str]:
    """A note on two labels that may be meant as one."""
    seen: dict[str, str] = {}
    for label in spellings:
        if (twin := seen.setdefault(label.casefold().rstrip(".").strip('"'), label)) != label:
            return [f"Column {name!r} holds both {twin!r} and {label!r}, which count as different labels."]
    return []


def _decimal(name: str, surveys: Sequence[Survey], separator: str, notes: list[str]) -> str:
    """The decimal mark that a column supports in one file, or else the other columns do; or why none is clear."""
    proofs = sum((each.proofs for each in surveys), Counter[str]())
    if proofs or not (unclear := [each.unclear for each in surveys if each.unclear]):
        return max(".,", key=proofs.__getitem__)
    (cell, place), hints = unclear[0], {mark for each in surveys for mark in each.hints}
    wholes = [text for each in surveys for text in each.spellings if STYLES["digits"](text)]
    beside_hundreds = separator != "," and not hints and any(len(text) == 3 for text in wholes)  # as in 987 and 1.234
    if "." in cell and separator != ";" and "," not in hints and not beside_hundreds:
        return "."
    if "," in cell and separator != ";" and wholes and not hints:
        hints = {"."}  # decimals would hardly number exactly three or none
    if len(hints) == 1:
        notes.append(f"In column {name!r}, {cell!r} is read as {number(cell, *hints):.15g}, as other cells imply.")
        return hints.pop()
    return (
        f"Column {name!r} is {cell!r} in {place}, which could be {number(cell, '.'):.15g} or {number(cell, ','):.15g}, "
        "and no other cell settles it. Name the decimal mark with read_table(decimal='.') or read_table(decimal=',')."
    )
