"""A `scipy.stats` distribution whose density stops abruptly, with the ends of its support on the data's."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.families import domains
from thetahat.families.custom import guessing
from thetahat.families.custom.guessed import Guessed
from thetahat.families.hints import At, Limit, Values, Walls
from thetahat.families.summary import Summary
from thetahat.families.thresholds import gap_chart, least_log_gap
from thetahat.kernels.ops import log, where

if TYPE_CHECKING:
    from thetahat.families.scipy.family import FromScipy

ENDS = ("lower", "upper")


def end_limits(family: FromScipy) -> list[Limit]:
    """The limit in which each abrupt end that is estimated lies on the nearest value, if there is such an end."""
    standard, setters = family.standard, dict[int, str]()
    for side in standard.abrupt_ends:
        end = standard.end_terms[side]
        movers = [*[end] * isinstance(end, str), *["scale"] * (end != 0), "loc"]
        if free := [name for name in movers if name not in family.given and name not in setters.values()]:
            setters[side] = free[0]
    placing = [family.given.get(name, 0.0) for name in ("loc", "scale", *standard.end_terms)] if setters else []
    if not setters or not all(isinstance(value, float) for value in placing):  # or each row has its own ends
        return []
    model = OnEnds(family.replaced({}), setters)
    return [Limit(model, {}, derives={name: partial(_derived, model, name, family.given) for name in setters.values()})]


def _derived(model: OnEnds, name: str, given: Mapping[str, Any], at: At) -> Real:
    return getattr(model.original(At(**given, **vars(at))), name)


class OnEnds(Guessed):
    """The family with `lower`, `upper` or both in place of the parameter that `setters` names for that side."""

    moving_support = True

    def __init__(self, family: FromScipy, setters: Mapping[int, str]) -> None:
        self.family, self.setters, self.name = family, dict(setters), family.name
        self.parameters = {name: domain for name, domain in family.parameters.items() if name not in setters.values()}
        self.parameters |= {ENDS[side]: domains.location for side in setters}
        self.pinned = {ENDS[side]: "high" if side else "low" for side in setters}
        self.unbounded = family.unbounded
        if family.standard.low == 0 and "loc" in self.parameters and 0 not in setters:  # a threshold
            self.charts = (gap_chart("loc", 1),)
            self.swept = "loc"
        super().__init__()

    @property
    def key(self) -> Hashable:
        return self.family.key, *self.setters.items()

    def original(self, at: At) -> At:
        """The family's own parameters. Each end is loc + term * scale, where the term is a number or a shape."""
        values, terms = dict(vars(at)), self.family.standard.end_terms
        ends = {name: (values.pop(ENDS[side]), terms[side]) for side, name in self.setters.items()}
        placed = {name: (end, values.get(term, term)) for name, (end, term) in ends.items()}
        if "scale" in placed:
            (end, term), (origin, offset) = placed["scale"], placed.get("loc", (values.get("loc"), 0.0))
            values["scale"] = (end - origin) / (term - offset)
        if "loc" in placed:
            values["loc"] = placed["loc"][0] - placed["loc"][1] * values["scale"]
        return At(**{name: (end - values["loc"]) / values["scale"] for name, (end, _) in ends.items()} | values)

    def as_family(self) -> FromScipy:
        """The same distribution under SciPy's names, once its ends are known."""
        return self.family.replaced(vars(self.original(At(**self.given))), self.links)

    def ends(self, at: At) -> tuple[Real, Real]:
        low, high = self.family.ends(self.original(at))
        return getattr(at, "lower", low), getattr(at, "upper", high)

    def log_density(self, x: Real, at: At) -> Real:
        own, standard = self.original(at), self.family.standard
        z, *shapes = self.family.reduced(x, own)
        for side in self.setters:  # or rounding could put the value that sets an end outside it
            term = standard.end_terms[side]
            z = where(x == getattr(at, ENDS[side]), getattr(own, term) if isinstance(term, str) else term, z)
        return standard.unguarded(z, *shapes) - log(own.scale)

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        return self.family.log_tail(x, self.original(at), side)

    def inverse(self, q: Real, at: At) -> Real:
        return self.family.inverse(q, self.original(at))

    def moments(self, at: At) -> tuple[Real, Real]:
        return self.family.moments(self.original(at))

    def as_scipy(self, at: At) -> Any:
        return self.family.as_scipy(self.original(at))

    def guesses(self, y: Summary, x: Array, known: Mapping[str, Real]) -> list[Values]:
        known = {name: x[0 if end == "low" else -1] for name, end in self.pinned.items()} | dict(known)
        choices = self.family.choices(x, known) | {name: [value] for name, value in known.items()}
        return guessing.rank_guesses(self.density_of, {name: choices[name] for name in self.parameters}, x)

    def guesses_nearby(self, y: Summary, x: Array, known: Mapping[str, Real]) -> list[Values]:
        """Starts in the family's own parameters, with the ends just outside the data."""
        wider, gap = x.copy(), 1e-3 * (x[-1] - x[0])
        wider[0] -= np.where(x[0] > 0, np.minimum(gap, x[0] / 2), gap)
        wider[-1] += gap
        return [vars(self.original(At(**guess))) for guess in self.guesses(y, wider, known)]

    def walls(self, y: Summary) -> Walls:
        return {"loc": (least_log_gap(y, 1), np.inf)} if self.charts and "loc" not in y.known else {}

    def irregular(self, at: At, free: Collection[str]) -> tuple[Real, str]:
        return self.family.irregular(self.original(at), free, apart=self.setters)
