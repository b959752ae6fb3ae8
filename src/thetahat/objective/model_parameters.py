"""A model's holes as named values: its free parameters, and the coefficients of its formulas."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import Sample
from thetahat.families import domains
from thetahat.families.hints import At, Values
from thetahat.families.model import Model
from thetahat.models.formulas.design import Design
from thetahat.models.predictors import linear_predictor
from thetahat.objective.layout import Role, columns_of, layout_for, stack
from thetahat.objective.parameters import Parameters


class ModelParameters(Parameters):
    """A parameter is regressed if it is in `designs`, varies by row if the sample has its column, and is constant if
    the model gives a number or `held` gives one for each group. Any other is free.
    """

    def __init__(self, model: Model, sample: Sample, designs: Mapping[str, Design], held: Mapping[str, Array]) -> None:
        self.model, self.designs, self.held = model, designs, held
        layout = self.layout = layout_for(model, tuple(self._role(name, sample) for name in model.parameters))
        self.size, self.angles = len(layout.coordinates), layout.angles
        self.names: list[str] = []
        self.domains: list[domains.Domain] = []
        self.slots: dict[str, slice] = {}  # each regression's coordinates
        self.places: dict[str, slice] = {}  # and where its coefficients stand among the names
        for name, domain in model.parameters.items():
            if name in designs:
                self._add_regression(name, designs[name])
            elif name in layout.estimated:
                self.names.append(name)
                self.domains.append(domain)
        values = [held[name] if name in held else model.given[name] for name in layout.constant]
        self.constants = stack([*values, sample.low, sample.high, 0.0], sample.count)

    def _role(self, name: str, sample: Sample) -> Role:
        if name in self.designs:
            return "regressed"
        if f"given:{name}" in sample.columns:
            return "column"
        return "constant" if name in self.held or name in self.model.given else "free"

    def _add_regression(self, name: str, design: Design) -> None:
        coefficients = [f"{name}.{column}" for column in design.names]
        self.slots[name] = slice(self.size, self.size + len(coefficients))
        self.places[name] = slice(len(self.names), len(self.names) + len(coefficients))
        self.size += len(coefficients)
        self.names += coefficients
        self.domains += [domains.real] * len(coefficients)
        self.coefficients = self.coefficients.union(coefficients)

    @property
    def curved(self) -> int:
        return len(self.layout.coordinates)

    @property
    def by_row(self) -> list[str]:
        """The parameters that differ from row to row."""
        return [*self.slots, *self.layout.column]

    def coordinates_of(self, name: str) -> slice:
        """The coordinates that go by a parameter's name."""
        if name in self.slots:
            return self.slots[name]
        first = self.layout.coordinates.index(name)
        return slice(first, first + 1)

    def common(self, theta: Array, which: Array) -> Values:
        """The parameters that are the same in every row, for each row of coordinates."""
        return self.layout.values(columns_of(theta), columns_of(self.constants[which]))

    def in_rows(self, theta: Array, which: Array, columns: Mapping[str, Array]) -> At:
        """Every parameter as an array that broadcasts to (rows of coordinates, rows of `columns`)."""
        values = {name: np.reshape(value, (-1, 1)) for name, value in self.common(theta, which).items()}
        values |= {name: columns[f"given:{name}"] for name in self.layout.column}
        for name, slot in self.slots.items():
            values[name] = self.model.link(name).inverse(linear_predictor(name, theta[:, slot], columns))
        return At(**values)

    def tidied(self, theta: Array, which: Array) -> Values:
        """The angles that are the same in every row, each on the turn of the circle that is reported."""
        if self.layout.tidy is None:
            return {}
        common = self.common(theta, which)
        tidied = self.layout.tidy(At(**dict.fromkeys(self.by_row, 0.0), **common))
        return {name: value for name, value in tidied.items() if name in common}

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        layout, count = self.layout, len(theta)
        free, scalars = len(layout.free), len(layout.coordinates)
        outputs = layout.chart_kernel.numpy(*columns_of(theta)[:scalars], *columns_of(self.constants[which]))
        matrix = stack(outputs, count)
        if self.angles:
            tidied = self.tidied(theta, which)
            for name in self.angles:
                matrix[:, layout.free.index(name)] = tidied[name]
        own_values, own_jacobian = matrix[:, :free], matrix[:, free:].reshape(count, free, scalars)
        if not self.slots:
            return own_values, own_jacobian
        values, jacobian = np.empty((count, len(self.names))), np.zeros((count, len(self.names), self.size))
        places = [self.names.index(name) for name in layout.free]
        values[:, places], jacobian[:, places, :scalars] = own_values, own_jacobian
        for name, slot in self.slots.items():
            basis, place = self.designs[name].basis, self.places[name]
            values[:, place], jacobian[:, place, slot] = theta[:, slot] @ basis.T, basis
        return values, jacobian
