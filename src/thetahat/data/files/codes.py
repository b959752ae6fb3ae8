"""The ways in which files mark censored values, as the columns that `Censored` takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.aliases import Array
from thetahat.data.files.cells import is_number, number, plain, split_limit
from thetahat.data.files.columns import Column

if TYPE_CHECKING:
    from thetahat.data.files.table import FileTable

# For each sign: the side on which the true value lies, and whether it may equal the one written.
SIGNS = {"<": (-1, False), "<=": (-1, True), "≤": (-1, True), ">": (1, False), ">=": (1, True), "≥": (1, True)}
SIGNS |= {"+": (1, False)}


def is_code(label: str, code: str) -> bool:
    """Whether a label is a code, in any case or, for a number, in any spelling."""
    if is_number(code):
        return number(label.replace(",", "."), ".") == number(code.replace(",", "."), ".")
    return plain(label).casefold() == plain(code).casefold()


def flags(name: str, code: str, blank: float, table: FileTable) -> Array:
    """1 where a column holds a code, 0 where it holds another, and `blank` where it holds none."""
    pieces = []
    for labels, codes in (column.labels() for column in table.shares(name)):
        pieces.append(np.array([blank if label is None else is_code(label, code) for label in labels], float)[codes])
    return np.concatenate(pieces)


def open_end(own: str, other: str, side: int, table: FileTable) -> Array:
    """One of two ends, which is infinite where it alone is missing."""
    for column in table.shares(own):
        if column.typed != "declared" and len(errors := column.rows_matching(r"^\s*#([^N]|N[^/])")):
            raise column.refusal(errors, "which is an error and not an open end. Correct it.")
    values = table.numbers(own)
    return np.where(np.isnan(values) & ~np.isnan(table.numbers(other)), side * np.inf, values)


def range_end(name: str, remark: str | None, counts: bool, side: int, table: FileTable) -> Array:
    """One end of the range that each cell, with its sign or its `remark`, stands for."""
    pieces = []
    for part in table.parts:
        column, decimal = part.column(name), table.kind(name).decimal(part.file)
        values, rows = column.parse(decimal)
        limits = list(map(split_limit, column.cells(rows)))
        signs = np.full(len(part), "", "U2") if remark is None else _remarks(part.column(remark))
        signs[rows] = [sign for sign, _ in limits]
        values[rows] = np.array([number(value, decimal) for _, value in limits], float)
        if len(dirty := rows[np.isnan(values[rows])]):
            unclear = "which is no limit. Write the limit as in <0.05, >100 or 17+."
            raise column.refusal(dirty, unclear if signs[dirty[0]] else column.fault(dirty))
        if len(bare := np.flatnonzero((signs != "") & np.isnan(values))):
            raise column.refusal(bare, "but is marked as censored. Write the limit there.")
        if counts and len(plus := np.flatnonzero(signs == "+")):
            raise column.refusal(plus, "which is unclear for a count. Write it with >= or >.")
        for sign, (way, inclusive) in SIGNS.items():
            if way == side:
                values[signs == sign] = side * np.inf
            elif counts and inclusive == (way > 0):  # a range leaves out its lower end, and holds its upper
                values[signs == sign] = np.ceil(values[signs == sign]) - 1
        pieces.append(values)
    return np.concatenate(pieces)


def _remarks(column: Column) -> Array:
    labels, codes = column.labels()
    for code, label in enumerate(labels):
        if label and label not in (*SIGNS, "="):
            raise column.refusal(
                np.flatnonzero(codes == code),
                "but a remark must be <, > or empty. If it marks a limit, write the sign; if the value stands as it "
                f"is, use {column.options.adding('na', label)}.",
            )
    return np.array([label if label in SIGNS else "" for label in labels], "U2")[codes]
