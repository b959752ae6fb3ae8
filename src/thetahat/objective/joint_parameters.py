"""The parameters of rows or labels, in coordinates that are zero at an anchor. A lone family is a mixture of one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.families import domains
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.fitting import Arrays
from thetahat.families.multivariate.joint import Joint
from thetahat.families.multivariate.multinomial import SharesBlock
from thetahat.models.composites.components import numbered
from thetahat.models.composites.joint_mixture import JointMixture
from thetahat.objective.parameters import Parameters

MOST_PARAMETERS = 2500  # their covariance matrix is dense

JointValues = tuple[Array, list[Arrays]]  # the weights, and each component's parameters


def components_of(model: Joint) -> list[Joint]:
    """A mixture's components, or the model alone."""
    return model.components if isinstance(model, JointMixture) else [model]


def fixed_weights(model: Joint) -> Array:
    """Each component's weight, or NaN where it is to be estimated."""
    if not isinstance(model, JointMixture):
        return np.ones(1)
    return np.array([model.given.get(f"weight_{j + 1}", np.nan) for j in range(model.k)])


def kinds_of(model: Joint) -> list[Hashable]:
    """Equal for components that could change places."""
    return list(zip(components_of(model), map(repr, fixed_weights(model)), strict=True))


def require_few(count: int, advice: str) -> None:
    """Refuse a model whose covariance matrix would be too large to hold."""
    if count > MOST_PARAMETERS:
        raise DataError(f"This model has {count:,} parameters, but the limit is {MOST_PARAMETERS:,}. {advice}")


class JointParameters(Parameters):
    """The weights, and a block of coordinates for each component."""

    def __init__(self, model: Joint, anchor: JointValues) -> None:
        self.model = model
        components, self.moving = components_of(model), np.isnan(fixed_weights(model))
        self.mixing = SharesBlock({"p": anchor[0]}, (), self.moving)
        self.blocks = [c.block(v, c.given) for c, v in zip(components, anchor[1], strict=True)]
        ends = np.cumsum([self.mixing.size, *(block.size for block in self.blocks)])
        self.slots, self.size = [slice(*pair) for pair in zip(ends[:-1], ends[1:], strict=True)], int(ends[-1])
        params = self.params(np.zeros(self.size))
        cells = [(name, index) for name, value in params.items() for index in np.ndindex(np.shape(value))]
        self.names = [name + str(list(index)).replace(" ", "") * bool(index) for name, index in cells]
        self.domains = [
            domains.positive if len(index) == 2 and index[0] == index[1] else model.parameters[name]
            for name, index in cells
        ]

    def _named(self, weights: Any, parts: Sequence[Arrays]) -> dict[str, Any]:
        """The estimated parameters among these, by name and in order."""
        named: dict[str, Any] = {}
        for j, (block, part) in enumerate(zip(self.blocks, parts, strict=True)):
            own = ({"weight": weights[j]} if self.moving[j] else {}) | {name: part[name] for name in block.free}
            named |= numbered(own, j) if isinstance(self.model, JointMixture) else own
        return named

    def estimate(self, theta: Array) -> JointValues:
        """The weights and components at some coordinates."""
        parts: list[Arrays] = [block.values(theta[slot]) for block, slot in zip(self.blocks, self.slots, strict=True)]
        return self.mixing.values(theta[: self.mixing.size])["p"], parts

    def locate(self, estimate: JointValues) -> Array:
        """The inverse of `estimate`."""
        own = (block.locate(part) for block, part in zip(self.blocks, estimate[1], strict=True))
        return np.concatenate([self.mixing.locate({"p": estimate[0]}), *own])

    def params(self, theta: Array) -> dict[str, Any]:
        """The estimated parameters by name: numbers and arrays."""
        weights, parts = self.estimate(theta)
        return self._named(weights.tolist(), parts)

    @property
    def empty(self) -> Array:
        if not self.model.discrete:
            return np.zeros(len(self.names), bool)
        cells = self._named(self.mixing.empty, [{"p": b.empty} for b in self.blocks if isinstance(b, SharesBlock)])
        return np.concatenate([np.empty(0, bool), *map(np.ravel, cells.values())])

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        values, jacobian = np.empty((len(theta), len(self.names))), np.zeros((len(theta), len(self.names), self.size))
        for point, value, slopes in zip(theta, values, jacobian, strict=True):
            value[:] = np.concatenate([np.empty(0), *map(np.ravel, self.params(point).values())])
            mixing, row = self.mixing.jacobian(point[: self.mixing.size]), 0
            for j, (block, slot) in enumerate(zip(self.blocks, self.slots, strict=True)):
                if self.moving[j]:
                    slopes[row, : self.mixing.size], row = mixing[j], row + 1
                own = block.jacobian(point[slot])
                slopes[row : row + len(own), slot], row = own, row + len(own)
        return values, jacobian


class LabelParameters(Parameters):
    """The probabilities of labels that are not fixed. `anchor` has a count for every label."""

    def __init__(self, model: Categorical, anchor: Array) -> None:
        fixed = np.array([model.given.get(name, np.nan) for name in model.parameters])
        self.moving = np.isnan(fixed)
        self.block = SharesBlock({"p": share_out(anchor, fixed)}, (), self.moving)
        self.names = [name for name in model.parameters if name not in model.given]
        self.domains, self.size = [domains.probability] * len(self.names), self.block.size

    def params(self, theta: Array) -> dict[str, Any]:
        """The estimated probabilities by name."""
        return dict(zip(self.names, self.block.values(theta)["p"][self.moving].tolist(), strict=True))

    @property
    def empty(self) -> Array:
        return self.block.empty[self.moving]

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        values = np.array([self.block.values(point)["p"][self.moving] for point in theta])
        return values, np.array([self.block.jacobian(point)[self.moving] for point in theta])


def share_out(counts: Array, fixed: Array) -> Array:
    """Probabilities along the last axis: those that are `fixed`, and for each NaN its part of the rest."""
    free = np.where(np.isnan(fixed), counts, 0.0)
    return np.where(np.isnan(fixed), max(1 - np.nansum(fixed), 0) * free / free.sum(axis=-1, keepdims=True), fixed)
