"""What a user wrote for a family, and all that is learnt from one state of it."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from thetahat.aliases import Real
from thetahat.families.custom import guessing
from thetahat.families.custom.function import Elementwise, Formula, name_of, probes
from thetahat.families.custom.horizon import horizon_charts
from thetahat.families.custom.quadrature import Integrated
from thetahat.families.domains import Domain
from thetahat.families.hints import Chart
from thetahat.families.thresholds import gap_chart
from thetahat.kernels.corner import with_corner
from thetahat.kernels.ops import log1mexp, where
from thetahat.kernels.tracing import trace


def by_position(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """A function of x and named parameters, as one of x and their values in order."""

    def positional(x: Real, *values: Real) -> Any:
        return function(x, **dict(zip(names, values, strict=True)))

    positional.__name__ = name_of(function)
    return positional


@dataclass(frozen=True)
class Source:
    """What the user wrote. `ranges` holds the support, then the domain of each parameter."""

    names: tuple[str, ...]
    ranges: tuple[Domain, ...]
    density: Callable[..., Any]
    logcdf: Callable[..., Any] | None
    logsf: Callable[..., Any] | None

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        # The function's name now stands for the family, so pickle could not find the function by it.
        return _unpickled, (cloudpickle.dumps(vars(self)),)

    def current(self) -> Version:
        """The formulas as they stand now, given the globals and closures that they read."""
        functions = [f and by_position(f, self.names) for f in (self.density, self.logcdf, self.logsf)]
        graphs = [f and trace(f, len(self.ranges)) for f in functions]
        values = [f and Elementwise(f)(*probes(self.ranges)).tobytes() for f in functions]
        shared = (self.names, self.ranges, *map(id, graphs), *values)
        personal = (*shared, *map(id, (self.density, self.logcdf, self.logsf)))
        if (version := _VERSIONS.get(shared) or _VERSIONS.get(personal)) is None:
            version = Version(self, functions, graphs)
            _VERSIONS[shared if version.traced else personal] = version
        return version


def _unpickled(state: bytes) -> Source:
    return Source(**pickle.loads(state))


class Version:
    """One state of a user's formulas. Traced ones with equal graphs are the same version, and so share kernels."""

    def __init__(self, source: Source, functions: Sequence[Any], graphs: Sequence[Any]) -> None:
        self.source, self.graphs = source, graphs  # held, so that the ids in this version's key stay theirs
        formulas = [f and Formula(Elementwise(f), g, source.ranges) for f, g in zip(functions, graphs, strict=True)]
        self.density, self.logcdf, self.logsf = formulas
        self.traced = all(formula.graph is not None for formula in formulas if formula)
        self.integrated = Integrated(self.density, source.ranges[0])
        self.checked: set[Hashable] = set()
        with np.errstate(all="ignore"):
            located, powers = guessing.find_units(self.density, source.ranges)
            pins = guessing.find_pins(self.density, source.ranges)
        self.pinned = {source.names[j]: end for j, end in pins.items()}
        self.powers = dict(zip(source.names, powers, strict=True)) if powers else {}
        self.parameters = {}
        for name, domain, moves in zip(source.names, source.ranges[1:], located, strict=True):
            spreads = self.powers.get(name) == 1 and domain.link.name == "log"
            self.parameters[name] = replace(domain, role="location" if moves else "scale" if spreads else domain.role)
        self.charts = [
            _in_units(name, self.powers[name])
            for name, domain in self.parameters.items()
            if self.powers.get(name) and domain.role == "shape" and domain.link.name == "identity"
        ]
        shapes = [name for name, d in self.parameters.items() if d.role == "shape" and not self.powers.get(name)]
        self.charts += horizon_charts(self.density, self.parameters, shapes, unitless=bool(powers))
        self.kink: str | None = None
        self.threshold: str | None = None
        self.cornered: Callable[..., Real] | None = None
        if sum(located) == 1 and not pins:
            self._study_location(located.index(True))

    def _study_location(self, j: int) -> None:
        """See whether the density has a corner at its location, or begins there."""
        name, points = self.source.names[j], probes(self.source.ranges)
        self.cornered = with_corner(self.density, j + 1, points)
        self.kink = name if self.cornered else None
        with np.errstate(all="ignore"):
            if (np.isfinite(self.density(*points)) == (points[0] > points[j + 1])).all():
                self.threshold = name
                self.charts.append(gap_chart(name, 1))

    @cached_property
    def tails(self) -> tuple[Callable[..., Real], Callable[..., Real]]:
        """The lower and the upper log tail."""
        lower, upper = self.logcdf, self.logsf
        if lower or upper:
            return lower or (lambda *p: log1mexp(upper(*p))), upper or (lambda *p: log1mexp(lower(*p)))
        lower, upper = (Formula(partial(self.integrated.log_tail, s), None, self.source.ranges) for s in (-1, 1))
        return lower, upper


_VERSIONS: WeakValueDictionary[Hashable, Version] = WeakValueDictionary()


def _in_units(name: str, power: int) -> Chart:
    """A real parameter, such as a rate, measured in a power of the data's range."""

    def unit(low: Real, high: Real) -> Real:
        return where(low < high, where(high - low < np.inf, high - low, 1.0), 1.0) ** power

    return Chart((name,), lambda t, low, high: [t * unit(low, high)], lambda v, low, high: [v / unit(low, high)])
