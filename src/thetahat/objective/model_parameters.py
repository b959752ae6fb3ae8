"""A model's holes as named values: its free parameters, and the coefficients of its formulas."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import scipy

from thetahat.aliases import Array, Sparse
from thetahat.data.sample import Sample
from thetahat.families import domains
from thetahat.families.hints import At, Values
from thetahat.families.model import Model
from thetahat.models.formulas.design import Design
from thetahat.models.predictors import linear_predictor
from thetahat.numerics.arrowhead import require_dense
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
        # The widest block of codes goes last, so that the Hessian is an arrowhead.
        for name in sorted(layout.regressed, key=lambda name: designs[name].levels):
            self.slots[name] = slice(self.size, self.size + len(designs[name].names))
            self.size, self.levels = self.slots[name].stop, designs[name].levels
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
        self.places[name] = slice(len(self.names), len(self.names) + len(coefficients))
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

    @cached_property
    def free(self) -> ModelParameters:
        """The parameters that have no formula, as functions of the first coordinates."""
        free = copy.copy(self)
        free.names, free.size, free.slots, free.levels = self.layout.free, self.curved, {}, 0
        return free

    @cached_property
    def free_places(self) -> list[int]:
        """Where those stand among the names."""
        return [self.names.index(name) for name in self.layout.free]

    def _report_free(self, theta: Array, which: Array) -> tuple[Array, Array]:
        layout, count = self.layout, len(theta)
        free, scalars = len(layout.free), len(layout.coordinates)
        outputs = layout.chart_kernel.numpy(*columns_of(theta[:, :scalars]), *columns_of(self.constants[which]))
        matrix = stack(outputs, count)
        if self.angles:
            tidied = self.tidied(theta, which)
            for name in self.angles:
                matrix[:, layout.free.index(name)] = tidied[name]
        return matrix[:, :free], matrix[:, free:].reshape(count, free, scalars)

    def _with_coefficients(self, free: Array, theta: Array) -> Array:
        values = np.empty((len(theta), len(self.names)))
        values[:, self.free_places] = free
        for name, slot in self.slots.items():
            values[:, self.places[name]] = (self.designs[name].basis @ theta[:, slot].T).T
        return values

    def named(self, theta: Array, which: Array) -> Array:
        return self._with_coefficients(self._report_free(theta, which)[0], theta)

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        free, slopes = self._report_free(theta, which)
        if not self.slots:
            return free, slopes
        if self.levels:
            require_dense(self.size)
        jacobian = np.zeros((len(theta), len(self.names), self.size))
        jacobian[:, self.free_places, : self.curved] = slopes
        for name, slot in self.slots.items():
            basis = self.designs[name].basis
            jacobian[:, self.places[name], slot] = basis if isinstance(basis, np.ndarray) else basis.toarray()
        return self._with_coefficients(free, theta), jacobian

    def jacobian(self, theta: Array, member: int) -> Array | Sparse:
        if not self.levels:
            return super().jacobian(theta, member)
        blocks = [
            self._report_free(theta[None], np.array([member]))[1][0],
            *(self.designs[n].basis for n in self.slots),
        ]
        places = np.r_[(np.array(self.free_places, int), *(self.places[name] for name in self.slots))]
        return scipy.sparse.block_diag(list(map(scipy.sparse.coo_array, blocks)), format="csr")[places.argsort()]

    def locate(self, values: Array, which: Array) -> Array:
        """The coordinates of each row of named values."""
        free = dict(zip(self.layout.free, columns_of(values[:, self.free_places]), strict=True))
        scalars = stack(self.layout.locate(free, columns_of(self.constants[which])), len(values))
        return np.hstack([scalars, *(self.designs[n].coordinates_of(values[:, self.places[n]]) for n in self.slots)])
