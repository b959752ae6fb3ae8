"""A column's type, decided once for the whole input from what each part shows of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from thetahat.data.arrays import EXACT_INTEGERS
from thetahat.data.excerpts import joined_levels
from thetahat.data.files import cells as notation
from thetahat.data.files.columns import MOST_SPELLINGS, Survey, Use
from thetahat.data.files.parts import File, Part
from thetahat.data.files.totals import require_no_summary
from thetahat.errors import DataError

Holding = Literal["numbers", "truths", "text", "declared"]


@dataclass(frozen=True)
class Kind:
    """How every part of the input reads a column."""

    holds: Holding
    wordy: bool  # whether most cells are not numbers
    has_gaps: bool
    decimals: dict[str, str | DataError]  # by file: its decimal mark, or why that is unclear
    levels: Sequence[Any] | None
    spellings: Sequence[str]  # the distinct cells, or some if there are many
    notes: Sequence[str]

    def decimal(self, file: File) -> str:
        """The decimal mark of a file."""
        if isinstance(mark := self.decimals[file.name], DataError):
            raise DataError(*mark.args)
        return mark


def decide(name: str, use: Use, parts: Sequence[Part], surveys: Sequence[Survey]) -> Kind:
    """The type of a column, given a survey of each part. Rows that sum up others are refused."""
    numbers, words = sum(survey.numbers for survey in surveys), sum(survey.words for survey in surveys)
    spellings = sorted(set().union(*(survey.spellings for survey in surveys)))
    wordy, notes = words > numbers or (bool(spellings) and not numbers), list[str]()
    by_file: dict[File, list[tuple[Part, Survey]]] = {}
    for part, survey in zip(parts, surveys, strict=True):
        by_file.setdefault(part.file, []).append((part, survey))
    for file, own in by_file.items():
        require_no_summary(name, [survey.totals for _, survey in own if survey.totals], file, own[0][0].unit)
    holds = _holds(use, wordy, spellings, surveys)
    levels = joined_levels([survey.levels for survey in surveys if survey.size] or [None])
    if holds == "text":
        notes += _twins(name, spellings)
        if use == "any" and not wordy:
            notes.append(f"Column {name!r} is read as labels, since numbers would lose digits of it.")
        elif all(0 < len(survey.spellings) < MOST_SPELLINGS for survey in surveys if survey.numbers or survey.words):
            levels = levels or _by_value(spellings)
    remarks = notes if holds == "numbers" else []
    decimals = {file.name: _decimal(name, [s for _, s in own], remarks) for file, own in by_file.items()}
    has_gaps = any(survey.has_gaps for survey in surveys)
    return Kind(holds, wordy, has_gaps, decimals, levels, spellings[:MOST_SPELLINGS], notes)


def _holds(use: Use, wordy: bool, spellings: Sequence[str], surveys: Sequence[Survey]) -> Holding:
    declared, styles = {survey.declared for survey in surveys}, set.intersection(*(s.styles for s in surveys))
    strings = any(survey.strings for survey in surveys)
    if use == "text" or "text" in declared:
        return "text"
    if declared == {"other"}:
        return "declared"
    if wordy:
        return "truths" if "truth" in styles else "text"
    if use == "labels" and (strings or not styles & {"shortest", "with a point"}):
        return "text"
    return "text" if _are_codes(spellings, "digits" in styles, strings) else "numbers"


def _by_value(labels: Sequence[str]) -> list[str] | None:
    """Labels such as 2.50 and 10.00 in the order of their values."""
    values = {label: value for label in labels if (value := notation.number(label, ".")) is not None}
    return sorted(values, key=values.__getitem__) if 0 < len(values) == len(labels) else None


def _are_codes(spellings: Sequence[str], digits: bool, strings: bool) -> bool:
    """Whether cells that look like numbers are identifiers, which would merge or be rounded."""
    if not (digits or strings):
        return False
    values = [value for cell in spellings if (value := notation.number(cell, ".")) is not None]
    padded = strings and digits and any(len(cell) > 1 and cell.startswith("0") for cell in spellings)
    return padded or len(set(values)) < len(values) or (digits and any(abs(v) >= EXACT_INTEGERS for v in values))


def _twins(name: str, spellings: Sequence[str]) -> list[str]:
    """A note on two labels that may be meant as one."""
    seen: dict[str, str] = {}
    for label in spellings:
        if (twin := seen.setdefault(label.casefold().rstrip(".").strip('"'), label)) != label:
            return [f"Column {name!r} holds both {twin!r} and {label!r}, which count as different labels."]
    return []


def _decimal(name: str, surveys: Sequence[Survey], notes: list[str]) -> str | DataError:
    """The decimal mark that a column supports in one file, or else the other columns do."""
    if surveys[0].decimal:
        return surveys[0].decimal
    marked = [pair for survey in surveys for pair in reversed(survey.marked.items())]
    if proofs := notation.proven_marks(cell for cell, _ in marked):
        return max(".,", key=proofs.__getitem__)
    if not (unclear := [(cell, place) for cell, place in marked if notation.is_number(cell)]):
        return "."
    (cell, place), others = unclear[0], set().union(*(survey.marks for survey in surveys))
    semicolons = any(survey.semicolons for survey in surveys)
    if "." in cell and not semicolons and "," not in others:
        return "."
    if len(others) == 1:
        decimal = others.pop()
    elif not (others or semicolons) and any(text.lstrip("-").isdigit() for s in surveys for text in s.spellings):
        decimal = "."  # decimals would hardly number exactly three or none
    else:
        return DataError(
            f"Column {name!r} is {cell!r} in {place}, which could be {notation.number(cell, '.'):.15g} or "
            f"{notation.number(cell, ','):.15g}, and no other cell settles it. Name the decimal mark with "
            "read_table(decimal='.') or read_table(decimal=',')."
        )
    value = notation.number(cell, decimal)
    notes.append(f"In column {name!r}, {cell!r} is read as {value:.15g}, to agree with the other cells.")
    return decimal
