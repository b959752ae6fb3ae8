"""What the text of a cell means: a number in one of two notations, a truth value, or nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = frozenset(("", "na", "n/a", "nan", "null", "<na>", "-", "–", "—", ".", "?", *SPREADSHEET_ERRORS))
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
OTHER_MARK = {".": ",", ",": "."}
UNSTORED = "=formula"  # stands for a workbook's formula whose result is not in the file
# A value with the sign of a limit before it, or the plus of a survivor after it.
LIMIT = re.compile(r"(?:([<>]=?|[≤≥]) *)?(.*?) *(\+?)\Z", re.DOTALL)


def _notation(decimal: str) -> re.Pattern[str]:
    mark, other = re.escape(decimal), re.escape(OTHER_MARK[decimal])
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{other} '’])(?:\d{{3}}(?P=gap))*\d{{3}}"
    lakhs = rf"[1-9]\d?(?:{other}\d\d)+{other}\d{{3}}" if decimal == "." else "(?!)"
    digits = rf"(?:(?:{grouped}|{lakhs}|\d+)(?:{mark}\d*)?|{mark}\d+)"
    return re.compile(rf"[-+]?(?:{digits}(?:e[-+]?\d+)?|inf(?:inity)?)", re.IGNORECASE | re.ASCII)


NOTATIONS = {decimal: _notation(decimal) for decimal in ".,"}
_STARTS_AS_NUMBER = re.compile(r"[-+−<>≤≥=~(\s$€£¥]*[.,]?\d")
_NONDETECT = re.compile(r"(?i)[<>].*|n[./]?d\.?|b[dq]l|b?lo[dq]|tntc|trace|(not |non-?|un)detect(ed)?|censored")


def plain(cell: str) -> str:
    """A cell with typographic digits, spaces and minus signs made plain."""
    if not cell.isascii():
        # Superscripts and fractions stay as they are: 10² is not 102.
        cell = "".join(c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in cell)
        cell = cell.replace("−", "-")
    return cell.strip()


def number(cell: str, decimal: str) -> float | None:
    """The value of a plain cell, if it is a number with this decimal mark."""
    if not (match := NOTATIONS[decimal].fullmatch(cell)):
        return None
    return float(cell.replace(match["gap"] or OTHER_MARK[decimal], "").replace(decimal, "."))


def is_number(cell: str) -> bool:
    """Whether a cell is a number in either notation."""
    cell = plain(cell)
    return any(notation.fullmatch(cell) for notation in NOTATIONS.values())


def is_limit(cell: str) -> bool:
    """Whether a cell is a number with the mark of censoring, as "<0.05" and "17+" are."""
    sign, value, plus = LIMIT.split(plain(cell), 1)[1:4]
    return bool(sign) != bool(plus) and is_number(value)


def looks_numeric(cell: str) -> bool:
    """Whether a cell starts as a number does, as "<0.05", "12 kg" and dates do too."""
    return bool(_STARTS_AS_NUMBER.match(cell))


def is_word(cell: str) -> bool:
    """Whether a cell could name a column: it is not a number, a detection limit or a mark for a missing value."""
    cell = cell.strip()
    return cell.casefold() not in MISSING and not is_number(cell) and any(map(str.isalpha, cell))


def proven_marks(cells: Iterable[str]) -> Counter[str]:
    """How many cells can be read only with each decimal mark."""
    fitting = ([mark for mark, notation in NOTATIONS.items() if notation.fullmatch(cell)] for cell in map(plain, cells))
    return Counter(marks[0] for marks in fitting if len(marks) == 1)


def is_nondetect(cell: str) -> bool:
    """Whether a cell is a laboratory's word for a value beyond a limit, which must not be dropped as missing."""
    return bool(_NONDETECT.fullmatch(cell))
