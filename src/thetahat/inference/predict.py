"""The fitted distribution for new rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.alignment import has_rows, indexed
from thetahat.data.table import Table, as_table
from thetahat.errors import DataError
from thetahat.families.continuous.symmetric import Normal
from thetahat.families.model import Model, univariate
from thetahat.families.multivariate.joint import Joint
from thetahat.inference.curves import curve_at, curve_of, scatter
from thetahat.inference.fit import Fit
from thetahat.inference.result import fit_from
from thetahat.inference.sparse_inputs import Inputs, SparseInputs
from thetahat.models.formulas.coded import Column, Level, scattered
from thetahat.models.formulas.design import Design
from thetahat.objective.problem import Problem
from thetahat.objective.terms.curve_rows import Curve
from thetahat.search.verdict.outcomes import AT_LIMIT


def held_values(problem: Problem, member: int) -> dict[str, float]:
    """What a problem holds still for one member, beyond what its model gives."""
    return {name: float(np.broadcast_to(v, problem.count)[member]) for name, v in problem.parameters.held.items()}


def limiting(fit: Fit) -> Fit:
    """The fit of the family that this one has become at an edge; otherwise the fit itself."""
    if fit.stored_limit is not None:
        return fit.stored_limit
    if isinstance(dist := fit.stored_dist, Model) and dist.key != fit.model.key:
        return _fit_of(dist, fit)
    if fit.outcomes is None:
        return fit
    last = outcomes = fit.outcomes
    key = getattr(fit.model, "key", None)
    while outcomes.kind[fit.member] == AT_LIMIT:
        outcomes = outcomes.limits[outcomes.limit[fit.member]][1]
        # An edge that only holds or renames some values still has the same family, or names none.
        model = outcomes.problem.likelihood.model
        if model is not None and model.key != key and not hasattr(model, "as_family"):
            last, key = outcomes, model.key
    if last is fit.outcomes:
        return fit
    limit = fit_from(last, fit.member, method=fit.method)
    held = held_values(last.problem, fit.member)
    return replace(limit, model=limit.model.replaced(limit.model.given | held))


def _fit_of(dist: Model, fit: Fit) -> Fit:
    """A limit that is known only as a distribution. Its values have errors where they are the fit's own."""
    params = {name: float(value) for name, value in dist.given.items() if name not in fit.model.given}
    same = [fit.labels.index(name) if fit.params.get(name) == value else -1 for name, value in params.items()]
    return replace(
        fit,
        family=dist.name,
        params=params,
        stored_cov=np.pad(fit.cov, (0, 1), constant_values=np.nan)[np.ix_(same, same)],
        free=len(params),
        domains=tuple(dist.parameters[name] for name in params),
        model=dist.replaced({name: value for name, value in dist.given.items() if name not in params}),
        outcomes=None,
        stored_dist=dist,
    )


@dataclass(frozen=True)
class RowParameters:
    """A model's parameters in some rows. Those in `estimated` come, through their links, from the named values.

    For row r, parameter `estimated[j]` has the linear predictor `matrix[r, j] @ named`, plus any offset.
    """

    model: Model
    estimated: list[str]
    linked: set[str]
    matrix: Inputs
    offsets: dict[str, Array]
    known: dict[str, Any]

    @classmethod
    def of(
        cls,
        model: Model,
        designs: Mapping[str, Design],
        names: Sequence[str],
        table: Table | None,
        held: Mapping[str, float] | None = None,
    ) -> RowParameters:
        """For the rows of a table, or for the one distribution of a model in which nothing varies by row."""
        known, places = {**model.given, **(held or {})}, {name: place for place, name in enumerate(names)}
        varying = [name for name, value in model.given.items() if isinstance(value, str) or np.ndim(value)]
        if table is None and varying:
            raise DataError(
                f"In this fit, {', '.join(varying)} differs from row to row. Say which rows you mean with at=, a "
                "table or a dict of columns."
            )
        estimated = [name for name in model.parameters if name in designs or name in places]
        rows = 1 if table is None else len(table)
        offsets: dict[str, Array] = {}
        inputs: list[dict[int, Column]] = []  # for each parameter, the column by which each named value counts
        for name in estimated:
            if table is None or name not in designs:
                inputs.append({places[name]: np.broadcast_to(1.0, rows)})
                continue
            columns, offset = designs[name].encode(table)
            _require_length(
                columns[0].block.codes if isinstance(columns[0], Level) else columns[0], rows, f"The formula of {name}"
            )
            labels = [f"{name}.{label}" for label in designs[name].names]
            if lacking := [label for label in labels if label not in places]:
                still = {i: columns[labels.index(label)] for i, label in enumerate(lacking)}
                added = _input_matrix([still], rows, len(still)) @ np.array([known[label] for label in lacking])
                offset = added[:, 0] + (0.0 if offset is None else offset)
            if offset is not None:
                offsets[name] = offset + np.zeros(rows)
            inputs.append(
                {places[label]: column for label, column in zip(labels, columns, strict=True) if label in places}
            )
        matrix = _input_matrix(inputs, rows, len(names))
        for name in varying:
            if table is not None and name not in designs:
                known[name] = _require_length(_given_column(model, name, table), rows, name)
        known = {name: known[name] for name in model.parameters if name not in estimated}
        return cls(model, estimated, set(designs), matrix, offsets, known)

    def inputs(self, named: Array) -> Array:
        """(rows, parameters): the linear predictors without their offsets."""
        matrix = self.matrix
        return matrix @ named if isinstance(matrix, SparseInputs) else (named @ matrix.transpose(1, 2, 0)).T

    def distribution(self, inputs: Array, rows: Array) -> Model:
        """The model for `matrix[rows] @ named` equal to `inputs`. What leaves a parameter's range becomes NaN."""
        values = {name: value[rows] if np.ndim(value) else value for name, value in self.known.items()}
        for name, value in zip(self.estimated, inputs.T, strict=True):
            if name in self.offsets:
                value = value + self.offsets[name][rows]
            if name in self.linked:
                value = self.model.link(name).inverse(value)
            domain = self.model.parameters[name]
            values[name] = np.where((value >= domain.low) & (value <= domain.high), value, np.nan)
        return self.model.replaced(values)


def _input_matrix(inputs: Sequence[Mapping[int, Column]], rows: int, size: int) -> Inputs:
    """The (rows, inputs, named values) array with these columns. It is sparse if any is the level of a factor."""
    if any(isinstance(column, Level) for columns in inputs for column in columns.values()):
        return SparseInputs([scattered(columns, rows, size) for columns in inputs])
    # Each column is filled, and later read, in one sweep.
    matrix = np.zeros((len(inputs), size, rows))
    for own, columns in zip(matrix, inputs, strict=True):
        for place, column in columns.items():
            own[place] = np.asarray(column)
    return matrix.transpose(2, 0, 1)


def _require_length(column: Array, rows: int, what: str) -> Array:
    if len(column) != rows:
        raise DataError(f"{what} has {len(column):,} new rows, but the table's first column has {rows:,}.")
    return column


def _given_column(model: Model, name: str, table: Table) -> Array:
    given = model.given[name]
    if not isinstance(given, str) and name not in table.names:
        raise DataError(f"{name} was given as an array, so the new rows need a column called {name!r}.")
    return np.asarray(model.checked(name, table.numbers(given if isinstance(given, str) else name), table.place))


def is_one_row(data: Any) -> bool:
    """Whether new rows are a pandas Series of one value for each column, as `frame.iloc[k]` is."""
    is_series = type(data).__module__.startswith("pandas") and type(data).__name__ == "Series"
    return is_series and any(isinstance(name, str) for name in data.index)


def new_rows(data: Any, argument: str) -> Table:
    """The table of rows for which a prediction is wanted. In a dict, a single value holds for every row."""
    if is_one_row(data):
        data = data.to_dict()
    if type(data).__module__.startswith("dask"):
        raise DataError(f"{argument} needs rows in memory. Call compute() on the Dask frame first.")
    if isinstance(data, Mapping):
        rows = max((len(value) for value in data.values() if has_rows(value) and isinstance(value, Sized)), default=1)
        data = {name: [value] * rows if np.isscalar(value) else value for name, value in data.items()}
    if (table := as_table(data)) is None or not len(table):
        raise DataError(f"{argument} needs a table, or a dict of columns, with at least one row.")
    return table


def require_family(fit: Fit, purpose: str) -> None:
    """Refuse a fit that is not of a distribution of single numbers."""
    if fit.model is None and fit.family == "curve" and fit.outcomes is None:
        raise DataError(
            f"{purpose} needs the curve's function, but a saved fit holds no code. Call f(x, **fit.params)."
        )
    if not isinstance(fit.model, Model):
        raise DataError(
            f"{purpose} needs the distribution of a single number, which a fit of {fit.family} does not have. For any "
            "function of the estimates, use fit.derive(lambda p: ...)."
        )


def filled(fit: Fit) -> dict[str, Any]:
    """The values of the model's holes. An estimate at an edge may be out of range, so those are the distribution's."""
    source = fit.dist.given if fit.status == "boundary" or isinstance(fit.model, Joint) else fit.params
    return {name: source[name] for name in fit.model.parameters if name in source and name not in fit.model.given}


def _new_error(curve: Curve, fit: Fit) -> float:
    """The standard deviation of a new point about a curve."""
    if curve.errors.factor is not None:
        raise DataError(
            "The errors are correlated, so that of a new point depends on the others. For the curve, use "
            "fit.mean(at=x)."
        )
    if (bars := curve.errors.bars) is None:
        return scatter(curve, fit)
    if np.ptp(bars):
        raise DataError("The error bars differ, so that of a new point is unknown. For the curve, use fit.mean(at=x).")
    return float(bars.flat[0])


def predict(fit: Fit, data: Any) -> Model:
    """The fitted model with a value of each parameter for each new row."""
    if curve := curve_of(fit):
        return Normal().replaced({"mu": curve_at(curve, fit.params, data), "sigma": _new_error(curve, fit)})
    if isinstance(fit.model, Joint):
        raise DataError(f"A fit of {fit.family} has no formula, so every row has the same distribution: fit.dist.")
    require_family(fit, "predict")
    table, law = new_rows(data, "predict"), limiting(fit)
    rows = RowParameters.of(univariate(law.model), law.designs, law.labels, table)
    values = list({**law.params, **filled(law)}.values())
    with np.errstate(all="ignore"):
        dist = rows.distribution(rows.inputs(np.array(values, float)), np.arange(len(table)))
    for name in law.designs:
        if (outside := np.isnan(dist.given[name])).any():
            raise DataError(
                f"In {table.place(int(outside.argmax()))} the formula takes {name} out of its range: it must be "
                f"{law.model.parameters[name].rule}. Predict nearer the data, or use the default link."
            )
    given = dist.given if rows.estimated else {name: np.broadcast_to(v, len(table)) for name, v in dist.given.items()}
    return dist.replaced({name: indexed(v, table.row_index) if np.ndim(v) else v for name, v in given.items()})
