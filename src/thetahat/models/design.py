"""Regression designs: a formula's columns, and a well-conditioned basis for them."""

from __future__ import annotations

import keyword
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import Place, as_floats, is_missing, require_rows
from thetahat.data.sample import spread_rows
from thetahat.data.table import Table
from thetahat.errors import DataError, require_choice
from thetahat.kernels.threads import spread

MOST_COLUMNS = 1000
COLLINEAR = 2e-13  # NIST's Filip, which is solvable, stands at 2e-10; exact dependence at 1e-15 or below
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


def parse(formula: str) -> Any:
    """The terms on the right of a formula."""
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


def variables(formula: str, table: Table) -> list[str]:
    """The columns that a formula reads."""
    from formulaic.transforms import TRANSFORMS

    names = set()
    for factor in (factor for term in parse(formula) for factor in term.factors):
        if factor.eval_method.value == "lookup":
            require_choice("column", factor.expr, table.names)
            names.add(factor.expr)
        elif factor.eval_method.value == "python":
            # formulaic's own list leaves out the arguments of transforms that keep state, such as bs(x).
            for name in ("".join(match) for match in NAME.findall(factor.expr)):
                if name and (name in table.names or (name not in CONTEXT and name not in TRANSFORMS)):
                    require_choice("column", name, table.names)
                    names.add(name)
    return sorted(names)


def frame(table: Table, names: Sequence[str], rows: Array | None = None) -> Any:
    """Some columns and rows as the pandas frame that formulaic reads, whatever kind of table they came from."""
    import pandas

    columns = {}
    for name in names:
        values = table.column(name) if rows is None else table.column(name)[rows]
        if (levels := table.levels(name)) is not None:
            columns[name] = pandas.Categorical(values, levels).remove_unused_categories()
        elif values.dtype.kind in "mM":
            raise DataError(f"Column {name!r} holds dates or times. Convert it to a number of days or years.")
        elif values.dtype.kind in "OUS" and pandas.api.types.infer_dtype(values) == "string":
            columns[name] = pandas.Categorical(values)
        else:
            columns[name] = as_floats(values, f"Column {name!r}", table.place) if values.dtype.kind == "O" else values
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise DataError(f"The columns {', '.join(names)} differ in length ({sorted(lengths)}); they must be as long.")
    return pandas.DataFrame(
        columns, index=range(lengths.pop() if lengths else len(table if rows is None else rows)), copy=False
    )


@dataclass(frozen=True)
class Design:
    """How a formula's rows are encoded. Its coefficients are `basis` times the coordinates that a solver sees."""

    formula: str
    spec: Any  # formulaic's record of the encoding
    variables: tuple[str, ...]
    basis: Array
    dependence: str = ""  # if columns are collinear, the message that says so; a prior can still settle them

    @property
    def names(self) -> list[str]:
        """The columns that have a coefficient."""
        return [name for name in self.spec.column_names if not _is_offset(name)]

    def encode(self, table: Table, rows: Array | None = None) -> tuple[list[Array], Array | None]:
        """The columns and the offset for new rows."""
        place = _placed(table, rows)
        for name in self.variables:
            values = table.column(name) if rows is None else table.column(name)[rows]
            require_rows(~is_missing(values), values, f"Column {name!r}", "a formula needs a value there", place)
        data = frame(table, self.variables, rows)
        for factor, (_, state) in self.spec.encoder_state.items():
            name = factor if factor in data else factor.removeprefix("C(").rstrip(")").partition(",")[0]
            if name in data and "categories" in state:
                rule = f"the fit has seen only {', '.join(map(str, state['categories']))}"
                require_rows(
                    data[name].isin(state["categories"]).to_numpy(),
                    table.column(name) if rows is None else table.column(name)[rows],
                    f"Column {name!r}",
                    rule,
                    place,
                )
            elif name in data and data[name].dtype == "category":
                raise DataError(
                    f"Column {name!r} holds labels such as {data[name].iloc[0]!r}, but was fitted as numbers."
                )
        return _materialise(self.spec, data, self.formula, place)[1:]

    def coordinates(self, columns: Sequence[Array]) -> Array:
        """The columns in the solver's basis, one to a row."""
        size = len(columns[0])
        matrix = np.empty((len(columns), size))
        block = max(32_768 // len(columns), 256)

        def fill(first: int) -> None:
            for start in range(first, min(first + 16 * block, size), block):
                some = slice(start, start + block)
                np.matmul(self.basis.T, np.array([column[some] for column in columns]), out=matrix[:, some])

        spread(fill, range(0, size, 16 * block))
        return matrix


def build_design(formula: str, table: Table, rows: Array | None = None) -> tuple[Design, Array, Array | None]:
    """The design of a formula, its columns in the solver's basis, and its offset."""
    import formulaic

    names = variables(formula, table)
    data = frame(table, names, rows)
    terms = parse(formula)
    _require_narrow(terms, data, formula)
    spec, columns, offset = _materialise(formulaic.ModelSpec(formula=terms), data, formula, _placed(table, rows))
    if not columns:
        raise DataError(f"The formula {formula!r} has nothing to estimate. Give the parameter's values instead.")
    design = Design(formula, spec, tuple(names), np.empty(0))
    if len(data) > 50_000:
        # Any basis will do if it is well conditioned, and a subsample finds one unless the design is not.
        some = spread_rows(len(data), max(4096, 8 * len(columns)))
        _, basis, singular, _ = _orthonormal([column[some] for column in columns])
        if singular[-1] > 1e-3 * singular[0] and np.abs(basis[0]).max() < 1e4:
            design = replace(design, basis=basis)
            return design, design.coordinates(columns), offset
    matrix, basis, singular, null = _orthonormal(columns)
    if singular[-1] <= COLLINEAR * singular[0]:
        tied = ", ".join(name for name, share in zip(design.names, null, strict=True) if share > 1e-6)
        few = f" There are {len(data)} rows for {len(columns)} columns." if len(data) < len(columns) else ""
        dependence = (
            f"In {formula!r}, the data cannot tell apart the coefficients of {tied}: one is constant, or a "
            f"combination of the others.{few} Remove one of them, or give the coefficients a prior."
        )
        design = replace(design, basis=basis, dependence=dependence)
        return design, design.coordinates(columns), offset
    return replace(design, basis=basis), matrix, offset


def evaluate(expression: str, table: Table) -> Array:
    """The values of an expression of columns, such as the left side of "log(y) ~ x"."""
    import formulaic

    formula = f"~ 0 + I({expression})"
    data = frame(table, variables(formula, table))
    present = np.flatnonzero(data.notna().all(axis=1))
    spec, values = formulaic.ModelSpec(formula=parse(formula)), np.full(len(data), np.nan)
    values[present] = _materialise(spec, data.iloc[present], expression, _placed(table, present))[1][0]
    return values


def _placed(table: Table, rows: Array | None) -> Place:
    return table.place if rows is None else lambda row: table.place(int(rows[row]))


def _is_offset(name: str) -> bool:
    return name.startswith("offset(") and name.endswith(")")


def _require_narrow(terms: Any, data: Any, formula: str) -> None:
    def width(expression: str) -> int:
        name = expression if expression in data else expression.removeprefix("C(").rstrip(")").partition(",")[0]
        labelled = name in data and (name != expression or data[name].dtype == "category")
        return max(data[name].nunique() - 1, 1) if labelled else 1

    total = sum(np.prod([width(factor.expr) for factor in term.factors], dtype=float) for term in terms)
    if total > MOST_COLUMNS:
        raise DataError(
            f"The formula {formula!r} makes {total:,.0f} columns; the limit is {MOST_COLUMNS:,}. If a column of "
            "numbers was read as labels, convert it; for one fit per label, use by=."
        )


def _materialise(spec: Any, data: Any, formula: str, place: Place) -> tuple[Any, list[Array], Array | None]:
    from formulaic.errors import DataMismatchWarning, FormulaicError

    # Terms that are plain columns of numbers need no copy through formulaic.
    terms = [str(term) for term in spec.formula]
    plain = all(term == "1" or (term in data and data[term].dtype.kind in "iuf") for term in terms)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", DataMismatchWarning)
            encoded = spec.update(output="numpy", na_action="ignore").get_model_matrix(
                data[:1] if plain else data, context=CONTEXT
            )
    except (FormulaicError, DataMismatchWarning, ValueError, TypeError) as error:
        raise DataError(f"Cannot apply the formula {formula!r}: {error}") from None
    if plain:
        columns = [np.broadcast_to(1.0, len(data)) if term == "1" else data[term].to_numpy(float) for term in terms]
    else:
        columns = list(np.asarray(encoded, float).T)
    named = list(zip(encoded.model_spec.column_names, columns, strict=True))
    for (name, column), total in zip(named, spread(np.sum, columns), strict=True):
        if not np.isfinite(total):
            require_rows(np.isfinite(column), column, f"The term {name}", "it must be a finite number", place)
    offsets = [column for name, column in named if _is_offset(name)]
    return (
        encoded.model_spec,
        [c for name, c in named if not _is_offset(name)],
        np.sum(offsets, axis=0) if offsets else None,
    )


def _orthonormal(columns: Sequence[Array]) -> tuple[Array, Array, Array, Array]:
    """Orthogonal columns of mean square 1, their basis, the singular values, and each share of the null space."""
    matrix = np.array(columns)
    width, size = matrix.shape
    magnitude = np.maximum(np.abs(matrix).max(axis=1), 1e-300)
    transform = np.eye(width)
    if width > 1 and (matrix[0] == 1).all():
        transform[0, 1:] = -matrix[1:].mean(axis=1)
        matrix[1:] += transform[0, 1:, None]
    # What centring leaves of a constant column is rounding error, which must not be scaled up.
    reach = np.abs(matrix).max(axis=1)
    reach = np.where(reach > 1e-14 * magnitude, reach, magnitude)
    transform /= reach
    q, r = np.linalg.qr(np.pad(matrix / reach[:, None], ((0, 0), (0, max(width - size, 0)))).T)
    _, singular, directions = np.linalg.svd(r)
    # Dependence is exact only up to the rounding of the columns before they were centred.
    blur = np.abs(directions) @ (magnitude / reach)
    flat = singular <= singular[0] * np.maximum(COLLINEAR, 2e-16 * blur)
    if flat.any():
        null = np.abs(transform @ directions[flat].T) * np.where(matrix.any(axis=1), magnitude, reach)[:, None]
        return q.T, transform, np.array([1.0, 0.0]), (null / null.max(axis=0)).max(axis=1)
    return (
        np.ascontiguousarray(q.T) * np.sqrt(size),
        transform @ np.linalg.inv(r) * np.sqrt(size),
        singular,
        np.zeros(width),
    )
