"""What a user may say about a file, where it cannot be seen from the file itself."""

from collections.abc import Collection
from dataclasses import dataclass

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
