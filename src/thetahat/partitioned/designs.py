"""One design for all the partitions: the categories of the whole input, and a basis that suits all of it.

Both come from a few rows that stand for the rest: some spread over the input, and one for each
label that those lack.
"""

from collections.abc import Mapping, Sequence
from functools import partial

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


def shared_designs(reading: Reading, rows: Partitions) -> tuple[dict[str, Design], Table]:
    """The design of each formula, and the rare rows that a subsample must not lack."""
    header = blank(list(rows.names))
    y, model = split_formula(reading.y, reading.model, header)
    formulas = {name: value for name, value in model.given.items() if is_formula(value)}
    if not formulas:
        return {}, header
    for formula in [y.formula, *formulas.values()] if isinstance(y, Computed) else formulas.values():
        require_no_whole_column(formula, tuple(variables(formula, header)))
    columns = sorted({name for formula in formulas.values() for name in variables(formula, header)})
    factors = {name for formula in formulas.values() for name in read_as_labels(formula)}
    wanted = positions(rows.sizes, pilot_size(int(rows.sizes.sum())))
    surveys = rows.map(partial(_survey, reading, rows.names, columns, factors), wanted)
    spread, firsts, labelled = zip(*surveys, strict=True)
    if not len(common := joined(spread, rows.names)):
        raise NoRows("Every row is missing or has a weight of zero, so there is nothing to fit.")
    rare = _with_new_label(joined([common, *firsts], rows.names), set().union(*labelled), len(common))
    designs = _designs(formulas, joined([common, rare], rows.names), reading.weights)
    if not any(design.dependence for design in designs.values()):
        return designs, rare
    # A column may differ from the others in only a few rows, so look at them all before calling it collinear.
    rare = joined([rare, *rows.map(partial(_spanning, reading, rows.names, columns, designs))], rows.names)
    return _designs(formulas, joined([common, rare], rows.names), reading.weights), rare


def _designs(formulas: Mapping[str, str], table: Table, weights: str | None) -> dict[str, Design]:
    repeats = None if weights is None else resolve(weights, table, "weights")
    return {name: build_design(formula, table, None, repeats)[0] for name, formula in formulas.items()}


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
    reading: Reading, names: Sequence[str], columns: Sequence[str], factors: set[str], table: Table, wanted: Array
) -> tuple[Table, Table, list[str]]:
    """The rows nearest to `wanted`, a row for each label, and the columns that hold labels."""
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
    near = np.unique(rows[rows.searchsorted(wanted[wanted <= rows.max(initial=-1)])])
    near = near if len(near) else rows[:1]
    return copied(table, names, near), copied(table, names, np.unique(np.concatenate(firsts))), labels


def _with_new_label(table: Table, labelled: set[str], start: int) -> Table:
    """The rows from `start` on that have a label which no earlier row has."""
    is_new = np.zeros(len(table), bool)
    for name in labelled:
        is_new |= ~pandas.Index(table.column(name)).duplicated()
    return copied(table, table.names, start + np.flatnonzero(is_new[start:]))


def _spanning(
    reading: Reading, names: Sequence[str], columns: Sequence[str], designs: Mapping[str, Design], table: Table
) -> Table:
    """Rows of a partition of which all its others are combinations."""
    rows, chosen = _fitted(reading, columns, table), [np.empty(0, int)]
    for design in designs.values():
        best, step = rows[:0], MOST_CELLS // design.cells
        for first in range(0, len(rows), step):
            some = np.concatenate((best, rows[first : first + step]))
            encoded = design.encode(table, some)[0]
            best = some[spanning_rows(CodedMatrix.of(encoded)[0] if design.levels else np.array(encoded))]
        chosen.append(best)
    return copied(table, names, np.unique(np.concatenate(chosen)))
