"""How a model's parameters come from the solver's coordinates, and the kernels that follow from that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.families.domains import Domain
from thetahat.families.hints import At, Chart, Values
from thetahat.families.model import Model
from thetahat.families.registry import users_families
from thetahat.kernels.graph import Node, as_node, differentiate, second_order, symbol
from thetahat.kernels.ops import log
from thetahat.kernels.runners.kernel import RowKernel, SumKernel
from thetahat.kernels.stable import SMOOTHING

Role = Literal["free", "constant", "column", "regressed"]

LOW, HIGH, WEIGHT = symbol("data low"), symbol("data high"), symbol("weights")
MOST_LAYOUTS = 512
_LAYOUTS: dict[Any, Layout] = {}


def layout_for(model: Model, roles: tuple[Role, ...]) -> Layout:
    """The layout of a model whose parameters, in order, have these roles."""
    key = (model.key, roles, *model.links.items())
    if (layout := _LAYOUTS.get(key)) is None:
        if len(_LAYOUTS) >= MOST_LAYOUTS:
            _LAYOUTS.clear()
        layout = _LAYOUTS[key] = Layout(model.replaced({}), roles)
    return layout


def _link_chart(name: str, domain: Domain) -> Chart:
    link = domain.link

    def coordinates(value: Real, **ends: Real) -> list[Real]:
        # A guess that only rounding keeps off a closed end is on it.
        return [link.forward(np.where(value > domain.high - 1e-12, domain.high, value) if domain.has_high else value)]

    return Chart((name,), lambda eta, **ends: [link.inverse(eta)], coordinates)


def _passable(model: Model, name: str) -> list[tuple[str, float, int]]:
    """The ends of a parameter's range that its link can pass, each with the side on which the range lies."""
    domain, (least, most) = model.parameters[name], model.link(name).inverse(np.array([-np.inf, np.inf]))
    return [(name, domain.low, 1)] * bool(least < domain.low) + [(name, domain.high, -1)] * bool(most > domain.high)


def angles_of(model: Model) -> list[str]:
    """The parameters that are reported on one turn of the circle."""
    return list(tidy(At(**dict.fromkeys(model.parameters, 0.0)))) if (tidy := model.hints.tidy) else []


def _context(chart: Chart, values: Mapping[str, Real], constants: Sequence[Real]) -> dict[str, Any]:
    """What a chart is told besides its own values or coordinates."""
    return {"at": At(**values)} if chart.dependent else {"low": constants[-3], "high": constants[-2]}


class Layout:
    """A model's symbols. The coordinates are those of the free parameters, then each regression's.

    A problem's constants are its fixed parameters, the data's two ends, and the smoothing: the width of a
    rounded kink, or the weight of the barrier before each of the `constraints`.
    """

    def __init__(self, model: Model, roles: Sequence[Role]) -> None:
        self.model, hints = model, model.hints
        self.free, self.constant, self.column, self.regressed = (
            [name for name, role in zip(model.parameters, roles, strict=True) if role == wanted]
            for wanted in ("free", "constant", "column", "regressed")
        )
        self.estimated = {*self.free, *self.regressed}
        usable = [c for c in hints.charts if not (c.dependent and (self.column or self.regressed))]
        special = {name: c for c in usable if set(c.names) <= set(self.free) for name in c.names}
        charts = [special.get(name) or _link_chart(name, model.parameters[name]) for name in self.free]
        self.charts = list(dict.fromkeys(charts))
        # Each coordinate goes by the name of the parameter in its place in the chart.
        self.coordinates = [name for chart in self.charts for name in chart.names[: chart.size]]
        familiar = [name for name in self.free if name not in special or special[name].familiar]
        linear = {name for name in familiar if model.parameters[name].link.name == "identity"}
        self.located = [name in linear and model.parameters[name].role == "location" for name in self.coordinates]
        self.linear = [name in linear for name in self.coordinates]
        self.scales = [name for name, domain in model.parameters.items() if domain.role == "scale"]
        self.theta = [symbol(f"theta:{name}") for name in self.coordinates]
        self.constants = [*(symbol(f"given:{name}") for name in self.constant), LOW, HIGH, SMOOTHING]
        self._kernels: dict[Any, Any] = {}
        self.constraints = [end for name in self.regressed if name in model.links for end in _passable(model, name)]
        self.kink = next((name for name in hints.kinks if name in self.estimated), None)
        self.tidy, self.is_charted = hints.tidy, bool(hints.charts)
        self.angles = [name for name in angles_of(model) if name in self.free]
        self.noisy = not all(family.traced for family in users_families(model))
        if self.kink:  # the scale of such a family ends in a spike, never in a maximum
            self.constraints = []

    def values(self, coordinates: Sequence[Real], constants: Sequence[Real]) -> Values:
        """The parameters that are the same in every row, at these coordinates."""
        values: Values = dict(zip(self.constant, constants, strict=False))
        for chart in sorted(self.charts, key=lambda chart: chart.dependent):
            first = self.coordinates.index(chart.names[0])
            own = coordinates[first : first + (chart.size or len(chart.names))]
            values.update(zip(chart.names, chart.values(*own, **_context(chart, values, constants)), strict=True))
        return values

    def locate(self, values: Mapping[str, Real], constants: Sequence[Real]) -> list[Real]:
        """The coordinates of these values of the free parameters."""
        values = {**values, **dict(zip(self.constant, constants, strict=False))}
        return [
            coordinate
            for chart in self.charts
            for coordinate in chart.coordinates(*map(values.get, chart.names), **_context(chart, values, constants))
        ]

    @cached_property
    def at(self) -> At:
        """Every parameter as an expression."""
        given = {name: symbol(f"given:{name}") for name in self.column}
        linked = {name: self.model.link(name).inverse(symbol(f"eta:{name}")) for name in self.regressed}
        return At(**self.values(self.theta, self.constants), **given, **linked)

    @cached_property
    def chart_kernel(self) -> RowKernel:
        """From the free coordinates and the constants: the free parameters, then their Jacobian row by row."""
        values = [as_node(getattr(self.at, name)) for name in self.free]
        slopes = [differentiate(values, coordinate) for coordinate in self.theta]
        return RowKernel(
            [*values, *(s[i] for i in range(len(values)) for s in slopes)], [*self.theta, *self.constants], []
        )

    def column_names(self, kind: str) -> list[str]:
        """The sample's columns that a kernel for this kind of row reads, in order."""
        ends = {"left": ["upper"], "interval": ["y", "upper"]}.get(kind, ["y"])
        return [*ends, *(f"given:{name}" for name in self.column)]

    def _row_terms(self, kind: str) -> list[Node]:
        model, at, y, upper = self.model, self.at, symbol("y"), symbol("upper")
        if kind == "exact":
            # Where every row has the same support, the data's two ends answer for all of them.
            tested = [] if not model.moving_support else [y] if self.column or self.regressed else [LOW, HIGH]
            value = sum((model.outside(x, at) for x in tested), model.log_density(y, at))
        elif kind == "interval":
            value = model.log_between(y, upper, at)
        else:
            value = model.upper_anywhere(y, at) if kind == "right" else model.lower_anywhere(upper, at)
        for name, end, side in self.constraints:  # with no weight, the barrier still makes NaN of what is past it
            value = value + SMOOTHING * log(side * (getattr(at, name) - end))
        return second_order(as_node(value), [*self.theta, *(symbol(f"eta:{name}") for name in self.regressed)])

    def sum_kernel(self, kind: str, weighted: bool) -> SumKernel:
        """The value, gradient and Hessian, added over rows of one kind."""
        if (kind, weighted) not in self._kernels:
            columns = [symbol(name) for name in self.column_names(kind)]
            weight = WEIGHT if weighted else None
            self._kernels[kind, weighted] = SumKernel(
                self._row_terms(kind), self.theta, self.constants, columns, weight
            )
        return self._kernels[kind, weighted]

    def row_kernel(self, kind: str) -> RowKernel:
        """Each row's value, gradient and upper Hessian, in the free coordinates and the linear predictors."""
        if kind not in self._kernels:
            terms, size = self._row_terms(kind), len(self.theta) + len(self.regressed)
            upper = [terms[1 + size + i * size + j] for i, j in zip(*np.triu_indices(size), strict=True)]
            columns = [symbol(name) for name in (*self.column_names(kind), *(f"eta:{n}" for n in self.regressed))]
            self._kernels[kind] = RowKernel([*terms[: 1 + size], *upper], [*self.theta, *self.constants], columns)
        return self._kernels[kind]

    def __reduce__(self) -> tuple[Any, ...]:
        groups: dict[Role, list[str]] = {"free": self.free, "constant": self.constant, "column": self.column}
        roles = [
            next((r for r, names in groups.items() if name in names), "regressed") for name in self.model.parameters
        ]
        return layout_for, (self.model, tuple(roles))


def columns_of(theta: Array) -> list[Real]:
    """A matrix's columns: as plain numbers if it has one row, for which NumPy is much quicker."""
    return list(theta[0] if len(theta) == 1 else theta.T)


def stack(values: Sequence[Real], rows: int) -> Array:
    """The inverse of `columns_of`."""
    matrix = np.empty((rows, len(values)))
    for j, value in enumerate(values):
        matrix[:, j] = value
    return matrix
