"""The fitted distribution for new rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.data.table import Table, as_table, require_table
from thetahat.errors import DataError
from thetahat.estimate.outcomes import AT_LIMIT
from thetahat.families.model import Model
from thetahat.models.design import Design

if TYPE_CHECKING:
    from thetahat.inference.fit import Fit


def row_values(model: Model, designs: Mapping[str, Design], params: Mapping[str, Any], table: Table) -> dict[str, Any]:
    """The parameters that vary by row, for the rows of a table."""
    values = {}
    for name, given in model.given.items():
        if name in designs:
            columns, offset = designs[name].encode(table)
            coefficients = [params[f"{name}.{column}"] for column in designs[name].names]
            predictor = sum(c * column for c, column in zip(coefficients, columns, strict=True))
            with np.errstate(all="ignore"):
                values[name] = model.link(name).inverse(predictor if offset is None else predictor + offset)
        elif isinstance(given, str):
            values[name] = model.checked(name, table.numbers(given), table.place)
        elif np.ndim(given):
            if name not in table.names:
                raise DataError(f"{name} was given as an array, so the new rows need a column called {name!r}.")
            values[name] = model.checked(name, table.numbers(name), table.place)
    return values


def predict(fit: Fit, data: Any) -> Model:
    """The fitted model with a value of each parameter for each new row."""
    if not isinstance(fit.model, Model):
        raise DataError("predict needs a fit of a family; this one has no distribution.")
    table, model, designs, params = require_table(as_table(data), "predict"), fit.model, fit.designs, fit.params
    if fit.outcomes is not None and fit.outcomes.kind[fit.member] == AT_LIMIT:
        inner: Any = fit.outcomes.innermost(fit.member)
        model, designs = inner.problem.model, inner.problem.designs
        params = dict(zip(inner.problem.names, inner.estimates[0][fit.member], strict=True))
    values = row_values(model, designs, params, table)
    if not values:
        first = next(iter(fit.dist.given))
        values[first] = np.full(len(table), fit.dist.given[first])
    return fit.dist.replaced(fit.dist.given | values)
