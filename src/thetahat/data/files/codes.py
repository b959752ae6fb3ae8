"""The ways in which files mark censored values, as the columns that `Censored` takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.files import cells as notation
from thetahat.data.files.columns import TextColumn
from thetahat.data.files.texts import Texts
from thetahat.errors import DataError

if TYPE_CHECKING:
    from thetahat.data.files.kinds import Kind
    from thetahat.data.files.table import FileTable

# For each sign: the side on which the true value lies, and whether it may equal the one written.
SIGNS = {"<": (-1, False), "<=": (-1, True), "≤": (-1, True), ">": (1, False), ">=": (1, True), "≥": (1, True)}
SIGNS |= {"+": (1, False), "": (0, True), "=": (0, True)}


class Coded:
    """Each method gives arrays for files that are read whole, and the names of new columns for those that are not."""

    remarks: dict[str, None]

    def computed(self, label: str, function: Callable[[FileTable], Array], names: Sequence[str]) -> Any:
        """The column that a function makes of the columns `names`."""
        raise NotImplementedError

    def kind(self, name: str) -> Kind:
        """A column's type."""
        raise NotImplementedError

    def ranges(self, name: str, remark: str | None = None, counts: bool = False) -> tuple[Any, Any]:
        """The lower and upper ends for a column in which "<0.05", ">100" and "17+" stand for censored values.

        The signs may have a column of their own, `remark`. For `counts`, "<5" is 4 or fewer, and "≥5" is 5 or more.
        """
        ends, names = partial(_range_end, name, remark, counts), [name, *[remark] * (remark is not None)]
        return self._both(f"{name} ({{}} end)", ends, names)  # type: ignore[arg-type]

    def between(self, lower: str, upper: str) -> tuple[Any, Any]:
        """Two columns of ends, of which a missing one is open. A row that lacks both is missing."""
        return self._both(f"{lower} to {upper} ({{}} end)", partial(_open_end, lower, upper), [lower, upper])

    def _both(self, label: str, end: Callable[..., Array], names: Sequence[str]) -> tuple[Any, Any]:
        lower = self.computed(label.replace("{}", "lower"), partial(end, -1), names)
        return lower, self.computed(label.replace("{}", "upper"), partial(end, 1), names)

    def equals(self, name: str, code: object) -> Any:
        """1 where a column holds a code, such as the F of a failure, and 0 where it holds another."""
        labels = self.with_labels([name], as_text=True).kind(name).spellings  # type: ignore[attr-defined]
        others = [label for label in labels if not _same(label, str(code))]
        # A test with no failure has one code, which is not the event's. "Failed" where F was named is a slip.
        if len(others) == len(labels) and (
            len(labels) != 1 or notation.plain(str(code))[:1].casefold() == labels[0][:1].casefold()
        ):
            raise DataError(f"Column {name!r} never holds {code!r}. Name one of its codes: {', '.join(labels[:20])}.")
        if len(others) > 1 or not others or len(others) == len(labels):
            counted = ", ".join(map(repr, others[:20])) or "an empty cell"
            self.remarks[f"In column {name!r}, {code!r} is the event, and {counted} counts as censored."] = None
        return self.computed(f"{name}={code}", partial(_equals, name, str(code), not others), [name])


def _same(label: str, code: str) -> bool:
    label, code = notation.plain(label).casefold(), notation.plain(code).casefold()
    return label == code or (
        notation.is_number(code) and notation.number(label.replace(",", "."), ".") == notation.number(code, ".")
    )


def _equals(name: str, code: str, blank_is_other: bool, table: FileTable) -> Array:
    """Where the code is the only one, an empty cell is the other state; beside a second code, it is missing."""
    pieces = []
    for column in table.shares(name):
        labels, codes = column.labels()
        flags = [(0 if blank_is_other else np.nan) if label is None else _same(label, code) for label in labels]
        pieces.append(np.array(flags, float)[codes])
    return np.concatenate(pieces)


def _open_end(lower: str, upper: str, side: int, table: FileTable) -> Array:
    own, other = (lower, upper) if side < 0 else (upper, lower)
    for column in table.shares(own):
        if isinstance(column, TextColumn) and len(errors := column.texts.rows_matching(r"^\s*#[^N]|^\s*#N[^/]")):
            raise column.refusal(int(errors[0]), "which is an error and not an open end. Correct it.")
    values = table.numbers(own)
    return np.where(np.isnan(values) & ~np.isnan(table.numbers(other)), side * np.inf, values)


def _range_end(name: str, remark: str | None, counts: bool, side: int, table: FileTable) -> Array:
    pieces = []
    for part in table.parts:
        column, decimal = part.column(name).as_text(), table.kind(name).decimal(part.file)
        rows = column.texts.rows_matching(r"^\s*[<>≤≥]|\+\s*$")
        signs = np.full(len(column.texts), "", "U2")
        limits = [notation.LIMIT.split(notation.plain(cell), 1)[1:4] for cell in column.texts[rows].cells]
        found = [notation.number(value, decimal) if bool(sign) != bool(plus) else None for sign, value, plus in limits]
        if None in found:
            raise column.refusal(int(rows[found.index(None)]), "which is no limit. Write one as in <0.05, >100 or 17+.")
        ends = column.texts.ends.copy()
        ends[rows] = column.texts.starts[rows]
        values = TextColumn(part, name, Texts(column.texts.raw, column.texts.starts, ends)).numbers(decimal, False)
        values[rows], signs[rows] = found, [sign or plus for sign, _, plus in limits]
        if remark is not None:
            signs = np.where(signs == "", _remarks(part.column(remark).as_text()), signs)
        if len(bare := np.flatnonzero((signs != "") & (signs != "=") & np.isnan(values))):
            raise column.refusal(int(bare[0]), "but is marked as censored. Write the limit there.")
        if counts and (signs == "+").any():
            raise column.refusal(int(np.argmax(signs == "+")), "which is unclear for a count. Write it with >= or >.")
        for sign, (way, inclusive) in SIGNS.items():
            if way == side:
                values[signs == sign] = side * np.inf
            elif way and counts and inclusive == (way > 0):  # a range leaves out its lower end, and holds its upper
                values[signs == sign] = np.ceil(values[signs == sign]) - 1
        pieces.append(values)
    return np.concatenate(pieces)


def _remarks(column: TextColumn) -> Array:
    labels, codes = column.labels()
    for code, label in enumerate(labels):
        if label and label not in SIGNS:
            raise column.refusal(
                int(np.argmax(codes == code)),
                "but a remark must be <, > or empty. If it marks a limit, write the sign; if the value stands as it "
                f"is, use {column.options.adding('na', label)}.",
            )
    return np.array([label or "" for label in labels], "U2")[codes]
