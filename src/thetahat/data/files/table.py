"""The rows of one file or several as a table. A column is read, and its faults reported, only when it is used."""

import copy
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from thetahat.aliases import Array
from thetahat.data.excerpts import joined_places, joined_values
from thetahat.data.files import codes
from thetahat.data.files.cells import tidy
from thetahat.data.files.columns import Column
from thetahat.data.files.kinds import Kind, Survey, Use, decide, survey
from thetahat.data.files.parts import Part
from thetahat.data.table import Table
from thetahat.errors import DataError

NAME = re.compile(r"`[^`]+`|[\w.]+")
FACTOR = re.compile(rf"\bC\(\s*({NAME.pattern})\s*(?=[,)])")
COMPUTED = re.compile(r"(?m)^[^~]*?~|\w\((?:[^()]|\([^()]*\))*|\{[^}]*")  # a response, or a function's arguments
Key = tuple[str, Use]  # a column's name, as the first file spells it, and its use
Derivation = Callable[["FileTable"], Array]
Ends = tuple[Array | str, Array | str]


class FileInput:
    """What files have in common whether they are read whole or in parts: one type for each column.

    The methods for censored values give arrays for files that are read whole, and otherwise the names of new columns.
    """

    is_settled = False  # whether this is one part of a larger input, which has decided the types

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts, self.names = parts, copy.copy(parts[0].names)
        self.uses: dict[str, Use] = {self.own(name): "text" for name in parts[0].file.options.labels}
        self.kinds: dict[Key, Kind] = {}
        self.derived: dict[str, Derivation] = {}
        self.sizes: list[int] = []  # of the parts, once they have been read
        self.notes = list(parts[0].file.notes)  # what a user should know of how the input was read, so far
        for part in parts:
            self.remark(part.notes, part)

    def own(self, name: str) -> str:
        """The first file's spelling of a name."""
        return self.names.find(name, self.parts[0].file)

    def remark(self, notes: Iterable[str], part: Part | None = None) -> None:
        """Add to the notes."""
        where = "" if part is None or part.file.alone else f"In {part.file.name}: "
        self.notes += [where + note for note in notes if where + note not in self.notes]

    def with_labels(self, names: Collection[str], as_text: bool = False) -> Self:
        """The same input, in which these columns are labels: numbers only if those lose nothing of the text."""
        return self._using(dict.fromkeys(names, "text" if as_text else "labels"))

    def for_fit(self, arguments: Sequence[object], by: object) -> Self:
        """The input in which each column has the use that `by` and the formulas among some arguments make of it."""
        formulas = "\n".join(tidy(one) for one in arguments if isinstance(one, str) and "~" in one)
        groups, rest = by[: len(self.names)] if isinstance(by, list | tuple) else [by], FACTOR.sub("(", formulas)
        labels = self._known([*groups, *FACTOR.findall(formulas)])
        mentioned = self._known(NAME.findall(rest))
        terms = mentioned - self._known(NAME.findall(" ".join(COMPUTED.findall(rest))))
        return self.with_labels(labels - mentioned)._using(dict.fromkeys(terms, "term"))

    def _known(self, names: Iterable[object]) -> set[str]:
        bare = (name.strip("`") for name in names if isinstance(name, str))
        return {self.own(name) for name in bare if name in self.names and name not in self.derived}

    def _using(self, uses: Mapping[str, Use]) -> Self:
        wanted = {own: use for name, use in uses.items() for own in self._known([name])}
        changed = {name: use for name, use in wanted.items() if self.uses.get(name) not in ("text", use)}
        if self.is_settled or not changed:
            return self
        view = copy.copy(self)
        view.uses = self.uses | changed
        return view

    def key(self, name: str) -> Key:
        """A column's name and its use."""
        return (name := self.own(name)), self.uses.get(name, "any")

    def kind(self, name: str) -> Kind:
        """A column's type."""
        self.settle([name])
        return self.kinds[self.key(name)]

    def settle(self, names: Sequence[str]) -> None:
        """Decide the types of some columns, in one pass."""
        if keys := [key for key in dict.fromkeys(map(self.key, names)) if key not in self.kinds]:
            for key, surveys in zip(keys, self.surveys(keys), strict=True):
                for part, each in zip(self.parts, surveys, strict=True):
                    self.remark(each.notes, part)
                self.sizes[:] = [each.size for each in surveys]
                self.kinds[key] = decide(*key, self.parts, surveys)
                self.remark(self.kinds[key].notes)

    def surveys(self, keys: Sequence[Key]) -> Iterable[Sequence[Survey]]:
        """For each column and its use, a survey of each part."""
        raise NotImplementedError

    def computed(self, label: str, function: Derivation, *names: str) -> Array | str:
        """The column that a function makes of the columns `names`."""
        raise NotImplementedError

    def ranges(self, name: str, remark: str | None = None, counts: bool = False) -> Ends:
        """The lower and upper ends for a column in which "<0.05", ">100" and "17+" stand for censored values.

        The signs may have a column of their own, `remark`. For `counts`, "<5" is 4 or fewer, and "≥5" is 5 or more.
        """
        end, names = partial(codes.range_end, name, remark, counts), [name, remark or name]
        lower = self.computed(f"{name} (lower end)", partial(end, -1), *names)
        return lower, self.computed(f"{name} (upper end)", partial(end, 1), *names)

    def between(self, lower: str, upper: str) -> Ends:
        """Two columns of ends, of which a missing one is open. A row that lacks both is missing."""
        low = self.computed(f"{lower} to {upper} (lower end)", partial(codes.open_end, lower, upper, -1), lower, upper)
        high = self.computed(f"{lower} to {upper} (upper end)", partial(codes.open_end, upper, lower, 1), lower, upper)
        return low, high

    def equals(self, name: str, code: object) -> Array | str:
        """1 where a column holds a code, such as the F of a failure, and 0 where it holds another."""
        labels = self.with_labels([name], as_text=True).kind(name).spellings
        others = [label for label in labels if not codes.is_code(label, str(code))]
        # A test with no failure has one code, which is not the event's. "Failed" where F was named is a slip.
        if others == labels and (len(labels) != 1 or str(code)[:1].casefold() == labels[0][:1].casefold()):
            raise DataError(f"Column {name!r} never holds {code!r}. Name one of its codes: {', '.join(labels[:20])}.")
        if len(others) != 1 or others == labels:
            counted = ", ".join(map(repr, others[:20])) or "an empty cell"
            self.remark([f"In column {name!r}, {code!r} is the event, and {counted} counts as censored."])
        return self.computed(f"{name}={code}", partial(codes.flags, name, str(code), np.nan if others else 0), name)


class FileTable(FileInput, Table):  # type: ignore[misc]
    """Parts that are held in memory."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.place = joined_places(parts)  # type: ignore[arg-type]
        super().__init__(parts)
        self.read: dict[Key | str, Array] = {}
        self.held: dict[str, list[Column]] = {}

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def shares(self, name: str) -> list[Column]:
        """Each part's share of a column."""
        if (name := self.own(name)) not in self.held:
            self.held[name] = [part.column(name) for part in self.parts]
        return self.held[name]

    def surveys(self, keys: Sequence[Key]) -> list[list[Survey]]:
        return [[survey(share, use) for share in self.shares(name)] for name, use in keys]

    def computed(self, label: str, function: Derivation, *names: str) -> Array:
        return function(self)

    def holds_numbers(self, name: str) -> bool:
        """Whether a column has values, and most of them are numbers."""
        numbers, words = self.parts[0].column(name).census()
        return numbers >= words and numbers > 0 and self.uses.get(name) != "text"

    def levels(self, name: str) -> Sequence[Any] | None:
        """The order of a Parquet file's categories, or that of the values of labels such as 0.50 and 10.00."""
        return None if name in self.derived else self.kind(name).levels

    def decimal_marks(self, name: str) -> set[str]:
        marks = set() if name in self.derived else {self.kind(name).decimals[part.file.name] for part in self.parts}
        return marks if marks <= {".", ","} else {".", ","}

    def column(self, name: str) -> Array:
        """Numbers if most cells are numbers, and otherwise labels, with None for what is missing."""
        if name in self.derived:
            return self.numbers(name)
        if (key := self.key(name)) not in self.read:
            self.read[key] = self._column(*key)
        return self.read[key]

    def _column(self, name: str, use: Use) -> Array:
        holds = self.kind(name).holds
        if holds in ("text", "truths"):
            return self._joined(name, partial(_labels, holds == "truths"))
        if holds == "declared":
            values = self._joined(name, lambda column: column.values())
            return _as_integers(values, True) if use == "labels" and values.dtype.kind == "f" else values
        advice = f" If it holds labels, say so with {self.parts[0].file.options.adding('labels', name)}."
        return _as_integers(self.numbers(name, advice), use == "labels")

    def numbers(self, name: str, advice: str = "") -> Array:
        """A column of numbers, with NaN for what is missing. `advice` ends the message about a cell that is neither."""
        if name in self.derived:
            return self.derived[name](self)
        if (name := self.own(name)) not in self.read:
            kind = self.kind(name)
            self.read[name] = self._joined(name, lambda c: c.numbers(kind.decimal(c.part.file), kind.wordy, advice))
        return self.read[name]

    def _joined(self, name: str, read: Callable[[Any], Array]) -> Array:
        pieces = list(map(read, self.shares(name)))
        return pieces[0] if len(pieces) == 1 else joined_values([piece for piece in pieces if len(piece)] or pieces)


def _labels(truths: bool, column: Column) -> Array:
    labels, rows = column.labels()
    if truths:
        return np.array([label and label.casefold() == "true" for label in labels])[rows]
    return np.array(labels, object)[rows]


def _as_integers(values: Array, labels: bool) -> Array:
    """Whole numbers as integers, if they are `labels` or have no gaps and are too small for a product to overflow."""
    absent, largest = np.isnan(values), 2**53 if labels else 2**31
    if not ((np.rint(values) == values) & (np.abs(values) < largest) | absent).all() or (absent.any() and not labels):
        return values
    integers = np.nan_to_num(values).astype(np.int64)
    return np.where(absent, np.array(None), integers) if absent.any() else integers
