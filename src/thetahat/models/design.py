"""Regression designs: a formula's columns, and how to encode new rows as the fitted ones were."""

from __future__ import annotations

import ast
import keyword
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import EXACT_INTEGERS, Place, as_floats, as_vector, is_missing, require_rows, through
from thetahat.data.table import Table
from thetahat.errors import DataError, require_choice
from thetahat.models.basis import from_all_rows, from_subsample, transformed

MOST_COLUMNS = 1000
RARE_REACH = 10  # a row this far out in the solver's basis is like a label that under 1% of the rows have
CONTEXT = {
    "offset": lambda values: values,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "log1p": np.log1p,
    "pi": np.pi,
}


_RESERVED = "|".join([*keyword.kwlist, "int", "float", "str", "bool"])
# In a Python expression: a quoted name, or a bare one that is not called, an attribute, a keyword or inside a string.
NAME = re.compile(
    r"""`([^`]+)`|\bQ\(['"](.+?)['"]\)|'[^']*'|"[^"]*"|"""
    rf"(?<![\w.])(?!(?:{_RESERVED})\b)([^\W\d]\w*)(?!\w|\s*\(|\s*=[^=])"
)


@lru_cache
def parse(formula: str) -> Any:
    """The terms on the right of a formula. They are shared, so they must not be changed."""
    import formulaic

    try:
        terms = formulaic.Formula(formula.partition("~")[2])
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        cause = "list the columns in place of '.'" if "`.`" in str(error) else str(error).splitlines()[0]
        raise DataError(f"Cannot read the formula {formula!r}: {cause}") from None
    if not isinstance(terms, formulaic.SimpleFormula):
        raise DataError(
            f"The formula {formula!r} has several parts. Give each parameter a formula of its own, as in "
            "th.Normal(mu='~ x', sigma='~ g'); there are no random effects."
        )
    return terms


def _factors(formula: str) -> list[Any]:
    return [factor for term in parse(formula) for factor in term.factors]


def _names_in(expression: str) -> list[str]:
    # formulaic's own list leaves out the arguments of transforms that keep state, such as bs(x).
    return [name for match in NAME.findall(expression) if (name := "".join(match))]


def variables(formula: str, table: Table) -> list[str]:
    """The columns that a formula reads."""
    from formulaic.transforms import TRANSFORMS

    names = []
    for factor in _factors(formula):
        if factor.eval_method.value == "lookup":
            names.append(factor.expr)
        elif factor.eval_method.value == "python":
            _refuse_r_spelling(factor.expr)
            _refuse_sum_of_truths(factor.expr, table)
            names += [n for n in _names_in(factor.expr) if n in table.names or not (n in CONTEXT or n in TRANSFORMS)]
    for name in names:
        require_choice("column", name, table.names)
    return sorted(set(names))


def _refuse_r_spelling(expression: str) -> None:
    code = NAME.sub("_", expression)  # without the names and text, which may hold anything
    if "^" in code:
        raise DataError(f"In {expression}, ^ is Python's exclusive or. Write a power with **, as in I(x**2).")
    if re.search(r"\bfactor\(", code):
        raise DataError(f"The formula holds {expression}, but there is no factor(). Write labels as in C(g).")


def _refuse_sum_of_truths(expression: str, table: Table) -> None:
    """R counts the truth values in a + b, where NumPy asks whether either holds."""

    def stand_in(match: re.Match[str]) -> str:
        name = "".join(match.groups(""))
        return "True" if name in table.names and table.column(name).dtype.kind == "b" else "_"

    for node in ast.walk(ast.parse(NAME.sub(stand_in, expression))) if "+" in expression else ():
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) and _is_truth(node):
            raise DataError(
                f"In {expression}, + joins two truth values, which in Python means 'or'. To count them, start the "
                "sum with a number, as in I(0 + a + b); for 'or', write I(a | b)."
            )


def _is_truth(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_truth(node.left) and _is_truth(node.right)
    if isinstance(node, ast.UnaryOp):
        return _is_truth(node.operand)
    return isinstance(node, ast.Compare) or (isinstance(node, ast.Constant) and node.value is True)


@lru_cache
def _names_beside(formula: str, pattern: str) -> frozenset[str]:
    """The names in those factors of a formula that hold a pattern."""
    return frozenset(name for f in _factors(formula) if re.search(pattern, f.expr) for name in _names_in(f.expr))


def read_as_labels(formula: str) -> frozenset[str]:
    """The names inside a formula's C(...), whose values may be labels although they are numbers."""
    return _names_beside(formula, r"\bC\(")


def is_plain(formula: str, table: Table) -> bool:
    """Whether each term is the intercept or a column of numbers, so that any rows are encoded alike."""
    raw = _read(table, variables(formula, table), None)[0]
    numeric = all(column.dtype.kind in "iuf" and table.levels(name) is None for name, column in raw.items())
    return numeric and bool(_plain_terms(parse(formula), dict.fromkeys(raw, np.empty(0)), 0))


def _read(table: Table, names: Sequence[str], rows: Array | None) -> tuple[dict[str, Array], int]:
    """Some columns and rows, and how many rows that is."""
    columns = {name: table.column(name) for name in names}
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise DataError(f"The columns {', '.join(names)} differ in length ({sorted(lengths)}); they must be as long.")
    if wide := [name for name, column in columns.items() if column.ndim > 1]:
        columns |= {name: as_vector(columns[name], f"Column {name!r}", table.place) for name in wide}
    if rows is None:
        return columns, lengths.pop() if lengths else len(table)
    return {name: column[rows] for name, column in columns.items()}, len(rows)


def _typed(formula: str, columns: Mapping[str, Array], table: Table, place: Place) -> dict[str, Any]:
    """Each of a table's columns as numbers or as a pandas `Categorical`, whatever kind of table it is."""
    import pandas

    typed, own_type = {}, read_as_labels(formula) | _names_beside(formula, "[&|~]|<<|>>")  # floats have no bits
    for name, values in columns.items():
        if (levels := table.levels(name)) is not None:
            typed[name] = pandas.Categorical(values, levels).remove_unused_categories()
        elif values.dtype.kind in "mM":
            raise DataError(f"Column {name!r} holds dates or times. Convert it to a number of days or years.")
        elif values.dtype.kind in "OUS" and pandas.api.types.infer_dtype(values) == "string":
            typed[name] = pandas.Categorical(values)
        elif values.dtype.kind in "bS" or (values.dtype.kind in "iuf" and name in own_type):
            typed[name] = values.astype(int) if values.dtype.kind in "iu" and values.itemsize < 8 else values
        elif values.dtype.kind == "O" and name in own_type and _are_long_integers(values):
            typed[name] = np.array(values.tolist())
        else:  # in their own type, integers would wrap round in I(x**2) or x:z, and short floats would lose digits
            typed[name] = as_floats(values, f"Column {name!r}", place)
    return typed


def _are_long_integers(values: Array) -> bool:
    return all(isinstance(value, int | np.integer) for value in values) and abs(values).max(initial=0) >= EXACT_INTEGERS


@dataclass(frozen=True)
class Design:
    """How a formula's rows are encoded. Its coefficients are `basis` times the coordinates that a solver sees."""

    formula: str
    spec: Any  # formulaic's record of the encoding
    variables: tuple[str, ...]
    basis: Array
    dependence: str = ""  # if columns are collinear, the message that says so; a prior can still settle them
    has_rare_rows: bool = False  # whether a coefficient may rest on a few rows, however many there are

    @cached_property
    def names(self) -> list[str]:
        """The columns that have a coefficient."""
        return [name for name in self.spec.column_names if not _is_offset(name)]

    def encode(self, table: Table, rows: Array | None = None) -> tuple[list[Array], Array | None]:
        """The columns and the offset for new rows."""
        place, (raw, size) = through(table.place, rows), _read(table, self.variables, rows)
        for name, values in raw.items():
            require_rows(~is_missing(values), values, f"Column {name!r}", "a formula needs a value there", place)
        data = _typed(self.formula, raw, table, place)
        self._require_known_labels(raw, data, place)
        terms = _plain_terms(self.spec.formula, data, size) or _materialise(self.spec, data, size, self.formula)[1]
        _require_finite(self.spec.column_names, terms, place)
        return _split_offset(self.spec.column_names, terms)

    def _require_known_labels(self, raw: Mapping[str, Array], data: Mapping[str, Any], place: Place) -> None:
        import pandas

        for factor, (_, state) in self.spec.encoder_state.items():
            if (name := _column_of(factor, data)) is None:
                continue
            if "categories" in state:
                rule = f"the fit has seen only {', '.join(map(str, state['categories']))}"
                known = pandas.Series(data[name]).isin(state["categories"]).to_numpy()
                require_rows(known, raw[name], f"Column {name!r}", rule, place)
            elif not isinstance(data[name], np.ndarray) and len(data[name]):
                raise DataError(f"Column {name!r} holds labels such as {data[name][0]!r}, but was fitted as numbers.")

    def coordinates(self, columns: Sequence[Array]) -> Array:
        """The columns in the solver's basis, one to a row."""
        return transformed(self.basis, columns)[0]


def build_design(formula: str, table: Table, rows: Array | None = None) -> tuple[Design, Array, Array | None]:
    """The design of a formula, its columns in the solver's basis, and its offset."""
    names, place = tuple(variables(formula, table)), through(table.place, rows)
    raw, size = _read(table, names, rows)
    data = _typed(formula, raw, table, place)
    _require_narrow(formula, data)
    if terms := _plain_terms(parse(formula), data, size):
        spec = _plain_spec(formula, names)
    else:
        spec, terms = _materialise(_new_spec(formula), data, size, formula)
    columns, offset = _split_offset(spec.column_names, terms)
    if not columns:
        raise DataError(f"The formula {formula!r} has nothing to estimate. Give the parameter's values instead.")
    basis = from_subsample(columns)  # there is none unless every column is finite
    if basis is None or offset is not None:
        _require_finite(spec.column_names, terms, place)
    basis, dependence = basis or from_all_rows(columns), ""
    if basis.tied.any():
        tied = ", ".join(compress((name for name in spec.column_names if not _is_offset(name)), basis.tied))
        few = f" There are {size} rows for {len(columns)} columns." if size < len(columns) else ""
        dependence = (
            f"In {formula!r}, the data cannot tell apart the coefficients of {tied}: one is constant, or a "
            f"combination of the others.{few} Remove one of them, or give the coefficients a prior."
        )
    return Design(formula, spec, names, basis.transform, dependence, basis.reach > RARE_REACH), basis.matrix, offset


def evaluate(expression: str, table: Table) -> Array:
    """The values of an expression of columns, such as the left side of "log(y) ~ x"."""
    formula = f"~ 0 + I({expression})"
    raw, size = _read(table, variables(formula, table), None)
    present = np.flatnonzero(~np.logical_or.reduce([np.zeros(size, bool), *map(is_missing, raw.values())]))
    values, place = np.full(size, np.nan), through(table.place, present)
    if not len(present):
        return values
    data = _typed(formula, {name: column[present] for name, column in raw.items()}, table, place)
    spec, terms = _materialise(_new_spec(formula), data, len(present), expression)
    _require_finite(spec.column_names, terms, place)
    values[present] = terms[0]
    return values


def _is_offset(name: str) -> bool:
    return name.startswith("offset(") and name.endswith(")")


def _split_offset(names: Sequence[str], terms: Sequence[Array]) -> tuple[list[Array], Array | None]:
    """The terms that have a coefficient, and the sum of the others."""
    offsets = [term for name, term in zip(names, terms, strict=True) if _is_offset(name)]
    columns = [term for name, term in zip(names, terms, strict=True) if not _is_offset(name)]
    return columns, np.sum(offsets, axis=0) if offsets else None


def _column_of(factor: str, data: Mapping[str, Any]) -> str | None:
    """The column that a factor is, bare or as in C(column, ...)."""
    name = factor if factor in data else factor.removeprefix("C(").rstrip(")").partition(",")[0]
    return name if name in data else None


def _require_narrow(formula: str, data: Mapping[str, Any]) -> None:
    import pandas

    def width(factor: str) -> int:
        if (name := _column_of(factor, data)) is None or (name == factor and isinstance(data[name], np.ndarray)):
            return 1
        return max(pandas.Series(data[name]).nunique() - 1, 1)

    total = sum(math.prod(width(factor.expr) for factor in term.factors) for term in parse(formula))
    if total > MOST_COLUMNS:
        raise DataError(
            f"The formula {formula!r} makes {total:,} columns; the limit is {MOST_COLUMNS:,}. If a column of "
            "numbers was read as labels, convert it; for one fit per label, use by=."
        )


def _require_finite(names: Sequence[str], terms: Sequence[Array], place: Place) -> None:
    for name, term in zip(names, terms, strict=True):
        require_rows(np.isfinite(term), term, f"The term {name}", "it must be a finite number", place)


def _plain_terms(terms: Any, data: Mapping[str, Any], size: int) -> list[Array] | None:
    """The terms if each is the intercept or a column of numbers, which need no copy through formulaic."""
    columns = []
    for factor, *others in (term.factors for term in terms):
        column = data.get(factor.expr) if factor.eval_method.value == "lookup" else None
        if not others and isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
            columns.append(column.astype(float, copy=False))
        elif not others and column is None and factor.expr == "1":
            columns.append(np.broadcast_to(1.0, size))
        else:
            return None
    return columns


@lru_cache
def _plain_spec(formula: str, names: tuple[str, ...]) -> Any:
    """The encoding of plain terms, which is the same whatever the numbers."""
    return _materialise(_new_spec(formula), dict.fromkeys(names, np.ones(1)), 1, formula)[0]


def _new_spec(formula: str) -> Any:
    import formulaic

    return formulaic.ModelSpec(formula=parse(formula))


def _materialise(spec: Any, data: Mapping[str, Any], size: int, formula: str) -> tuple[Any, list[Array]]:
    """formulaic's record of the encoding, and the terms."""
    import pandas
    from formulaic.errors import DataMismatchWarning, FormulaicError

    frame = pandas.DataFrame(data, index=range(size), copy=False)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", DataMismatchWarning)
            encoded = spec.update(output="numpy", na_action="ignore").get_model_matrix(frame, context=CONTEXT)
            return encoded.model_spec, list(np.asarray(encoded, float).T)
    except (FormulaicError, DataMismatchWarning, ValueError, TypeError) as error:
        raise DataError(f"Cannot apply the formula {formula!r}: {error}") from None
