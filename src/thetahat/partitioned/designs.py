"""One design for all the partitions: the categories of the whole input, and a basis that suits all of it.

Both come from a few rows that stand for the rest: some spread over the input, and one for each
label that those lack.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas

from thetahat.aliases import Array
from thetahat.data.arrays import is_missing
from thetahat.data.excerpts import Excerpt, copied, joined
from thetahat.data.partitions.mapping import Partitions
from thetahat.data.sample import pilot_size
from thetahat.data.table import Table, resolve
from thetahat.errors import DataError, NoRows
from thetahat.families.model import is_formula
from thetahat.models.formulas.coded import CodedMatrix
from thetahat.models.formulas.design import Design, build_design
from thetahat.models.formulas.formula import read_as_labels, variables
from thetahat.models.formulas.rowwise import require_no_whole_column
from thetahat.models.formulas.transforms import MOST_LEVELS
from thetahat.models.predictors import spanning_rows
from thetahat.models.prepare import Computed, prepare, split_formula
from thetahat.partitioned.reading import MOST_CELLS, Reading, blank
from thetahat.partitioned.sample import positions


def shared_designs(reading: Reading, rows: Partitions) -> tuple[dict[str, Design], list[Array]]:
    """The design of each formula, and for each partition the rows that a subsample must not lack."""
    y, model = split_formula(reading.y, reading.model, blank(rows.names))
    formulas = {name: value for name, value in model.given.items() if is_formula(value)}
    if not formulas:
        return {}, [np.empty(0, int)] * len(rows.sizes)
    for formula in [y.formula, *formulas.values()] if isinstance(y, Computed) else formulas.values():
        require_no_whole_column(formula, tuple(variables(formula, blank(rows.names))))
    columns = sorted({name for formula in formulas.values() for name in variables(formula, blank(rows.names))})
    factors = [name for name in columns if any(name in read_as_labels(formula) for formula in formulas.values())]
    wanted = positions(rows.sizes, pilot_size(int(rows.sizes.sum())))
    surveys = rows.map(partial(_survey, reading, rows.names, columns, factors), wanted)
    spread, labelled, numbers, labels = zip(*surveys, strict=True)
    if not len(table := joined(spread, rows.names)):
        raise NoRows("Every row is missing or has a weight of zero, so there is nothing to fit.")
    seen = {(name, label) for name in set().union(*labels) for label in table.column(name).tolist()}
    fresh = [_unseen(own, names, seen) for own, names in zip(labelled, labels, strict=True)]
    table = joined([table, *map(copied, labelled, [rows.names] * len(fresh), fresh)], rows.names)
    needed = [own[some] for own, some in zip(numbers, fresh, strict=True)]
    repeats = None if reading.weights is None else resolve(reading.weights, table, "weights")
    designs = {name: build_design(formula, table, None, repeats)[0] for name, formula in formulas.items()}
    if not any(design.dependence for design in designs.values()):
        return designs, needed
    # A column may differ from the others in only a few rows, so look at them all before calling it collinear.
    tables, numbers = zip(*rows.map(partial(_spanning, reading, rows.names, columns, designs)), strict=True)
    table = joined([table, *tables], rows.names)
    needed = [np.union1d(*both) for both in zip(needed, numbers, strict=True)]
    return {name: build_design(formula, table)[0] for name, formula in formulas.items()}, needed


def _fitted(reading: Reading, columns: Sequence[str], table: Table) -> Array:
    """The rows of a partition that will be fitted, since the others have no say in the categories."""
    present = np.ones(len(table), bool)
    for name in columns:
        present &= ~is_missing(table.column(name))
    rows = np.flatnonzero(present) if reading.missing == "drop" else np.arange(len(table))
    some = Excerpt(table, rows, {})
    y, model = split_formula(reading.y, reading.model, some)
    plain = model.replaced({name: value for name, value in model.given.items() if not is_formula(value)})
    try:
        kept = prepare(y, plain, some, reading.weights, reading.missing).kept
    except NoRows:
        return rows[:0]
    return rows if kept is None else rows[kept]


def _survey(
    reading: Reading, names: Sequence[str], columns: Sequence[str], factors: Sequence[str], table: Table, wanted: Array
) -> tuple[Table, Table, Array, list[str]]:
    """The rows nearest to `wanted`; a row for each label, and their numbers; and the columns that hold labels."""
    rows, firsts, labels = _fitted(reading, columns, table), [np.empty(0, int)], []
    for name in columns:
        values = table.column(name)[rows]
        if reading.missing == "raise" and (absent := is_missing(values)).any():
            raise DataError(
                f"Column {name!r} is missing (NaN) in {table.place(int(rows[absent.argmax()]))}. Fill in the values, "
                "or leave those rows out with missing='drop'."
            )
        if name in factors or values.dtype.kind in "OUSb" or table.levels(name) is not None:
            labels.append(name)
            # One label more than a design can take is enough for it to be refused.
            firsts.append(rows[~pandas.Index(values).duplicated()][: MOST_LEVELS + 2])
    numbers = np.unique(np.concatenate(firsts))
    near = np.unique(rows[rows.searchsorted(wanted[wanted <= rows.max(initial=-1)])])
    near = near if len(near) else rows[:1]
    return copied(table, names, near), copied(table, names, numbers), numbers, labels


def _unseen(table: Table, names: Sequence[str], seen: set[tuple[str, Any]]) -> Array:
    """The rows that have a label which is not in `seen`. Their labels are added to it."""
    fresh = np.zeros(len(table), bool)
    for name in names:
        for row, label in enumerate(table.column(name).tolist()):
            fresh[row] |= (name, label) not in seen
            seen.add((name, label))
    return np.flatnonzero(fresh)


def _spanning(
    reading: Reading, names: Sequence[str], columns: Sequence[str], designs: Mapping[str, Design], table: Table
) -> tuple[Table, Array]:
    """Rows of a partition of which all its others are combinations, and their numbers."""
    rows, chosen = _fitted(reading, columns, table), [np.empty(0, int)]
    for design in designs.values():
        best, step = rows[:0], MOST_CELLS // design.cells
        for first in range(0, len(rows), step):
            some = np.concatenate((best, rows[first : first + step]))
            encoded = design.encode(table, some)[0]
            best = some[spanning_rows(CodedMatrix.of(encoded)[0] if design.levels else np.array(encoded))]
        chosen.append(best)
    numbers = np.unique(np.concatenate(chosen))
    return copied(table, names, numbers), numbers
