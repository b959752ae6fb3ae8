"""The arguments of `fit` that have a value for each row, in a form from which rows can be picked."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetahat.data.alignment import has_rows
from thetahat.data.arrays import Rows
from thetahat.data.censored import as_censored
from thetahat.data.excerpts import Excerpt
from thetahat.data.table import Table
from thetahat.families.model import Model
from thetahat.models.prepare import Prepared, prepare


@dataclass(frozen=True)
class Inputs:
    """What to fit. Each value that varies by row is an array or the name of a column of `table`."""

    y: Any
    model: Any
    weights: Any
    missing: str
    table: Table
    univariate: bool = True
    converted: dict[Any, Any] = field(default_factory=dict)

    def mapped(self, change: Callable[[Any, str], Any], table: Table) -> Inputs:
        """These inputs on another table, with `change(values, name)` in place of each array."""

        def each(value: Any, name: str) -> Any:
            return change(value, name) if has_rows(value) else value

        y, model = self.y, self.model
        if (censored := as_censored(y)) is not None:
            y = copy.copy(censored)
            y.arguments = {name: each(value, name) for name, value in censored.arguments.items()}
        elif self.univariate or not names_columns(y, self.table):
            y = each(y, "y")
        if self.univariate and isinstance(model, Model) and model.given:
            model = model.replaced({name: each(value, name) for name, value in model.given.items()})
        return Inputs(y, model, each(self.weights, "weights"), self.missing, table, self.univariate)

    def take(self, rows: Rows) -> Inputs:
        """The same inputs for some of the rows."""
        return self.mapped(lambda values, _: values[rows], Excerpt(self.table, rows, self.converted))

    def prepared(self) -> Prepared:
        """The checked sample."""
        return prepare(self.y, self.model, self.table, self.weights, self.missing)


def names_columns(value: Any, table: Table) -> bool:
    """Whether a list of text is the names of some columns, and not a label for each row."""
    if not (isinstance(value, list | tuple) and len(value) and table.names and isinstance(value[0], str)):
        return False
    return all(np.ndim(name) == 0 and name in table.names for name in value) or len(value) != len(table)
