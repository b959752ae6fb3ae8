"""What the text of a cell means: a number in one of two notations, a limit, a truth value, or nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = frozenset(("", "na", "n/a", "nan", "null", "<na>", "-", "–", "—", ".", "?", *SPREADSHEET_ERRORS))
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
OTHER_MARK = {".": ",", ",": "."}
STARTS_AS_NUMBER = re.compile(r"[-+−<>≤≥=~(\s$€£¥]*[.,]?\d")  # as "<0.05", "12 kg" and dates do


def _notation(decimal: str) -> re.Pattern[str]:
    mark, other = re.escape(decimal), re.escape(OTHER_MARK[decimal])
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{other} '’])(?:\d{{3}}(?P=gap))*\d{{3}}"
    lakhs = rf"[1-9]\d?(?:{other}\d\d)+{other}\d{{3}}" if decimal == "." else "(?!)"
    digits = rf"(?:(?:{grouped}|{lakhs}|\d+)(?:{mark}\d*)?|{mark}\d+)"
    return re.compile(rf"[-+]?(?:{digits}(?:e[-+]?\d+)?|inf(?:inity)?)", re.IGNORECASE | re.ASCII)


NOTATIONS = {decimal: _notation(decimal) for decimal in ".,"}


def tidy(text: str) -> str:
    """A name or a label with one spelling of each accent and single, plain spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def plain(cell: str) -> str:
    """A cell with typographic digits, spaces and minus signs made plain."""
    if not cell.isascii():
        # Superscripts and fractions stay as they are: 10² is not 102.
        cell = "".join(c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in cell)
    return cell.replace("−", "-").strip()


def number(cell: str, decimal: str) -> float | None:
    """The value of a cell, if it is a number with this decimal mark."""
    if not (match := NOTATIONS[decimal].fullmatch(plain(cell))):
        return None
    return float(match[0].replace(match["gap"] or OTHER_MARK[decimal], "").replace(decimal, "."))


def is_number(cell: str) -> bool:
    """Whether a cell is a number in either notation."""
    return bool(NOTATIONS["."].fullmatch(cell := plain(cell)) or NOTATIONS[","].fullmatch(cell))


def split_limit(cell: str) -> tuple[str, str]:
    """The mark of censoring in a cell such as "<0.05" or "17+", if it has one, and the rest."""
    if sign := re.match("[<>]=?|[≤≥]", cell := plain(cell)):
        return sign[0], cell[sign.end() :].lstrip()
    return ("+", cell[:-1].rstrip()) if cell.endswith("+") else ("", cell)


def is_word(cell: str) -> bool:
    """Whether a cell could name a column: it has a letter, and is neither a number nor a mark for a missing value."""
    return cell.strip().casefold() not in MISSING and not is_number(cell) and any(map(str.isalpha, cell))


def proven_marks(cells: Iterable[str]) -> Counter[str]:
    """How many numbers and limits can be read only with each decimal mark."""
    values = (split_limit(cell)[1] for cell in cells if "." in cell or "," in cell)
    fitting = ([mark for mark, notation in NOTATIONS.items() if notation.fullmatch(value)] for value in values)
    return Counter(marks[0] for marks in fitting if len(marks) == 1)
