"""A mixture whose values are rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import Place, by_position
from thetahat.errors import DataError, require_choice
from thetahat.families import domains
from thetahat.families.hints import At
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.joint import Joint, require_shares
from thetahat.models.composites.components import mixture_name, normalise, numbered, unnumbered


class JointMixture(Joint):
    """What `Mixture` returns for multivariate normal, Dirichlet or multinomial components."""

    def __init__(self, components: Sequence[Any], **given: Any) -> None:
        if any(isinstance(component, Categorical) for component in components):
            raise DataError("A mixture of categorical distributions is itself categorical. Use th.Categorical().")
        if len(set(map(type, components))) > 1 or isinstance(components[0], JointMixture):
            raise DataError("Multivariate components must all be of one family, and cannot be mixtures themselves.")
        self.k, self.family, self.name = len(components), components[0].replaced({}), mixture_name(components)
        self.discrete, self.parameters, self.dimensions = self.family.discrete, {}, {}
        for j in range(self.k):
            self.parameters |= numbered({"weight": domains.probability, **self.family.parameters}, j)
            self.dimensions |= numbered(self.family.dimensions, j)
        for name in given:
            require_choice(f"parameter of {self.name}", name, self.parameters)
        names = [f"weight_{j + 1}" for j in range(self.k)]
        super().__init__(**{name: given.get(name) for name in names})
        require_shares(self.given.values(), "The weights", len(self.given) == self.k)
        if len(holes := [name for name in names if name not in self.given]) == 1:
            self.given[holes[0]] = 1.0 - sum(self.given.values())
        for j, component in enumerate(components):
            component = component(**unnumbered(given, j))
            self.require_width(component.width or self.width or 0)
            self.given |= numbered(component.given, j)

    def __call__(self, **values: Any) -> Self:
        shared = {name: values.pop(name) for name in self.family.parameters if name in values}
        weights = {name: value for name, value in self.given.items() if name.startswith("weight_")}
        return type(self)([component(**shared) for component in self.components], **weights | values)

    def __repr__(self) -> str:
        weights = [f"{name}={value!r}" for name, value in self.given.items() if name.startswith("weight_")]
        return f"Mixture({', '.join([*map(repr, self.components), *weights, *['k=1'] * (self.k == 1)])})"

    @property
    def components(self) -> list[Joint]:
        """The components, with the values that their parameters have here."""
        return [self.family.replaced(unnumbered(self.given, j)) for j in range(self.k)]

    @property
    def weights(self) -> Array:
        """The components' weights."""
        return np.array([getattr(self.at, f"weight_{j + 1}") for j in range(self.k)])

    def check(self, x: Array, place: Place = by_position) -> Array:
        self.require_width(len(x))
        return self.components[0].check(x, place)

    def terms(self, x: Array) -> Array:
        """The log of each component's weight times its density, as (components, rows)."""
        return np.log(self.weights)[:, None] + [component.log_density(x, component.at) for component in self.components]

    def log_density(self, x: Array, at: At) -> Array:
        return normalise(self.terms(x))

    def draw(self, rng: np.random.Generator, n: int, at: At) -> Array:
        counts = rng.multinomial(n, self.weights / self.weights.sum())
        return rng.permutation(
            np.concatenate([c.draw(rng, m, c.at) for c, m in zip(self.components, counts, strict=True)])
        )

    def mean(self) -> Array:
        return self.weights @ [component.mean() for component in self.components]

    def cov(self) -> Array:
        offsets = np.array([component.mean() for component in self.components]) - self.mean()
        within = np.tensordot(self.weights, [component.cov() for component in self.components], 1)
        return within + (offsets.T * self.weights) @ offsets
