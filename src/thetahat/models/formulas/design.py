"""Regression designs: a formula's columns, and how to encode new rows as the fitted ones were."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Sparse
from thetahat.data.arrays import Place, is_missing, require_rows, through
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.models.formulas.basis import coded_coordinates, from_all_rows, from_subsample, transformed, with_codes
from thetahat.models.formulas.coded import Column, Level
from thetahat.models.formulas.factors import Coded, Numbers, factor_values, read_columns, typed_columns
from thetahat.models.formulas.formula import Factor, factors_of, variables
from thetahat.models.formulas.terms import (
    Term,
    by_name,
    full_rank_terms,
    require_narrow,
    require_narrow_terms,
    term_columns,
)
from thetahat.models.formulas.transforms import Evaluator, State
from thetahat.text import listed

RARE_REACH = 10  # a row this far out in the solver's basis is like a label that under 1% of the rows have
_AS_FACTOR = r"{0}|C\(`?{0}`?(,.*)?\)"


@dataclass(frozen=True)
class Design:
    """How a formula's rows are encoded. Its coefficients are `basis` times the coordinates that a solver sees."""

    formula: str
    variables: tuple[str, ...]
    terms: tuple[Term, ...]
    columns: tuple[tuple[str, ...], ...]  # the names of each term's columns
    categories: Mapping[str, Sequence[Any]]  # the levels of each factor of labels
    states: dict[str, State]  # what each transform took from the fitted rows
    basis: Array | Sparse  # sparse if some columns are codes
    dependence: str = ""  # if columns are collinear, the message that says so; a prior can still settle them
    has_rare_rows: bool = False  # whether a coefficient may rest on a few rows, however many there are
    functions: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)  # as a saved fit defined them
    levels: int = 0  # the width of its widest block of codes, whose coordinates come last

    @cached_property
    def names(self) -> list[str]:
        """The columns that have a coefficient."""
        return [name for names in self.columns for name in names if not _is_offset(name)]

    @property
    def cells(self) -> int:
        """About the most numbers that one row's encoding takes."""
        return len(self.names) - self.levels + 2 * bool(self.levels)

    @cached_property
    def text_columns(self) -> list[str]:
        """The columns that were fitted as text, which a file of new rows must give as text too."""
        factors = [factor for factor, levels in self.categories.items() if all(isinstance(one, str) for one in levels)]
        return [
            name for name in self.variables if any(re.fullmatch(_AS_FACTOR.format(re.escape(name)), f) for f in factors)
        ]

    def encode(self, table: Table, rows: Array | None = None) -> tuple[list[Column], Array | None]:
        """The columns and the offset for new rows."""
        table = table.with_labels(self.text_columns, as_text=True) if self.text_columns else table
        place, (raw, size) = through(table.place, rows), read_columns(table, self.variables, rows)
        for name, values in raw.items():
            require_rows(~is_missing(values), values, f"Column {name!r}", "a formula needs a value there", place)
        found = self.evaluated(typed_columns(self.formula, raw, table, place, self.categories), size, place)
        columns = {
            name: own.get(name, own.get(name[1:-1]))  # a name may have been quoted
            for own, names in zip(found, self.columns, strict=True)
            for name in names
        }
        if lacking := [name for name, column in columns.items() if column is None]:
            raise DataError(f"The new rows give no {lacking[0]}. Give each column the type that it had in the fit.")
        _require_finite(columns, place)
        return _split_offset(columns)

    def evaluated(self, data: Mapping[str, Any], size: int, place: Place) -> list[dict[str, Column]]:
        """For each term, its columns by name, from columns that have been given their types."""
        evaluator = Evaluator(data, self.states, functions=self.functions)
        factors = dict.fromkeys(factor for term in self.terms for part in term.parts for factor, _ in part)
        values = {factor: factor_values(factor, evaluator, size, place, self.categories) for factor in factors}
        require_narrow_terms(self.formula, self.terms, values)
        return term_columns(self.terms, values, size)

    def coordinates(self, columns: Sequence[Any]) -> Any:
        """The columns in the solver's basis, one to a row: an array, or the `CodedMatrix` that stands for it."""
        return coded_coordinates(self.basis, columns) if self.levels else transformed(self.basis, columns)[0]

    def coordinates_of(self, coefficients: Array) -> Array:
        """The inverse of the basis, applied to each row of coefficients."""
        if self.levels:
            return scipy.sparse.linalg.splu(scipy.sparse.csc_array(self.basis)).solve(coefficients.T).T
        return np.linalg.solve(self.basis, coefficients.T).T


def build_design(
    formula: str, table: Table, rows: Array | None = None, repeats: Array | None = None
) -> tuple[Design, Any, Array | None]:
    """The design of a formula, its columns in the solver's basis, and its offset. A row counts `repeats` times."""
    values, evaluator, size = _fitted_factors(formula, table, rows, repeats)
    terms = full_rank_terms(formula, values)
    found = list(map(_quoted, terms, term_columns(terms, values, size)))
    named = by_name(pair for own in found for pair in own.items())
    columns, offset = _split_offset(named)
    if not columns:
        raise DataError(f"The formula {formula!r} has nothing to estimate. Give the parameter's values instead.")
    levels = max(len(column.block) if isinstance(column, Level) else 0 for column in columns)
    basis = None if levels else from_subsample(columns)  # there is none unless every column is finite
    if basis is None or offset is not None:
        _require_finite(named, through(table.place, rows))
    basis, dependence = basis or (with_codes(columns) if levels else from_all_rows(columns, repeats)), ""
    if basis.tied.any():
        tied = listed(list(compress((name for name in named if not _is_offset(name)), basis.tied)))
        few = f" There are {size} rows for {len(columns)} columns." if size < len(columns) else ""
        dependence = (
            f"In {formula!r}, the data cannot tell apart the coefficients of {tied}: one is constant, or a "
            f"combination of the others.{few} Remove one of them, or give the coefficients a prior."
        )
    design = Design(
        formula,
        tuple(evaluator.columns),
        terms,
        tuple(map(tuple, found)),
        {factor.text: own.levels for factor, own in values.items() if isinstance(own, Coded)},
        evaluator.states,
        basis.transform,
        dependence,
        basis.reach > RARE_REACH,
        levels=levels,
    )
    return design, basis.matrix, offset


def _quoted(term: Term, columns: dict[str, Column]) -> dict[str, Column]:
    """A term's columns, with backticks round a name from the data that would pass for an offset or the intercept."""
    if term.factors[0].method != "lookup":
        return columns

    def misleads(name: str) -> bool:
        return _is_offset(name) or (name == "Intercept" and bool(np.any(columns[name] != 1)))

    return {f"`{name}`" if misleads(name) else name: column for name, column in columns.items()}


def _fitted_factors(
    formula: str, table: Table, rows: Array | None, repeats: Array | None
) -> tuple[dict[Factor, Numbers | Coded], Evaluator, int]:
    """The factors in the fitted rows, the evaluator that has learnt from those, and how many rows there are."""
    place, (raw, size) = through(table.place, rows), read_columns(table, variables(formula, table), rows)
    evaluator = Evaluator(typed_columns(formula, raw, table, place), {}, learning=True, weights=repeats)
    values, least = dict[Factor, Numbers | Coded](), 0
    for factor in factors_of(formula):
        values[factor] = factor_values(factor, evaluator, size, place, None)
        least += 0 if isinstance(values[factor], Coded) else len(values[factor]) - 1
        require_narrow(formula, least)  # before many splines fill the memory between them
    return values, evaluator, size


def response_values(formula: str, table: Table, rows: Array | None, repeats: Array | None) -> Array:
    """The values of a formula's one factor, which is the left side of another, as in "log(y) ~ x"."""
    ((factor, values),) = _fitted_factors(formula, table, rows, repeats)[0].items()
    if isinstance(values, Coded) or len(values) != 1:
        raise DataError(
            f"The response {factor.text[2:-1]} must be one column of numbers. For a label, compare it, as in "
            "I(g == 'a') ~ x."
        )
    _require_finite(values.named, through(table.place, rows))
    return np.array(*values.named.values())


def is_plain(formula: str, table: Table) -> bool:
    """Whether each factor is a column of numbers, so that any rows are encoded alike."""
    columns = read_columns(table, variables(formula, table), None)[0]
    numeric = all(column.dtype.kind in "iuf" and table.levels(name) is None for name, column in columns.items())
    return numeric and all(factor.method == "lookup" for factor in factors_of(formula))


def _is_offset(name: str) -> bool:
    return name.startswith("offset(") and name.endswith(")")


def _split_offset(columns: Mapping[str, Any]) -> tuple[list[Any], Array | None]:
    """The columns that have a coefficient, and the sum of the others."""
    offsets = [column for name, column in columns.items() if _is_offset(name)]
    others = [column for name, column in columns.items() if not _is_offset(name)]
    return others, np.sum(offsets, axis=0) if offsets else None


def _require_finite(columns: Mapping[str, Any], place: Place) -> None:
    for name, column in columns.items():
        if isinstance(column, Level):
            if column.code:
                continue  # the block's first column has answered for it
            column = column.block.values
        require_rows(np.isfinite(column), column, f"The term {name}", "it must be a finite number", place)
