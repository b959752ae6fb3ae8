"""What a user may say about a file, where it cannot be seen from the file itself."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from thetahat.data.files.cells import MISSING, plain
from thetahat.errors import DataError, require_choice

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `read_table`, which describes them."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: Collection[int] = ()
    sheet: str | None = None
    encoding: str | None = None
    na: Collection[str] | None = None
    labels: Collection[str] = ()
    keep_totals: bool = False
    multiline: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            require_choice("decimal mark", self.decimal, (".", ","))
        if self.separator is not None:
            separator = SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator) != 1 or separator in '"\r\n' or not separator.isascii():
                raise DataError(f"The separator is {separator!r}, but must be one character, 'tab' or 'space'.")
            object.__setattr__(self, "separator", separator)
        for name in ("skip_lines", "na", "labels"):
            if isinstance(value := getattr(self, name), str | int):
                object.__setattr__(self, name, (value,))

    @cached_property
    def absent(self) -> Collection[str]:
        """The cells that count as missing, in lower case."""
        return MISSING if self.na is None else {"", *(plain(str(mark)).casefold() for mark in self.na)}

    def is_missing(self, cell: str) -> bool:
        """Whether a cell counts as missing."""
        return plain(cell).casefold() in self.absent

    def adding(self, option: str, *values: object) -> str:
        """The call that gives an option more values, for a message."""
        return f"read_table({option}={list(dict.fromkeys([*(getattr(self, option) or ()), *values]))})"


def not_utf8(what: str) -> DataError:
    """The error for text that could not be decoded."""
    return DataError(
        f"{what} is not UTF-8. Name the encoding: read_table(encoding='cp1252') for a CSV file from Windows in "
        "Western Europe or the Americas, read_table(encoding='utf-16') for its Unicode text."
    )
