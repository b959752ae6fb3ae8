"""The likelihood of rows or labels. A lone family is a mixture of one component."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.estimate.blocks import Arrays, Block, DirichletBlock, NormalBlock, SharesBlock
from thetahat.estimate.problem import Problem
from thetahat.families import domains
from thetahat.families.multivariate import (
    Categorical,
    Dirichlet,
    Joint,
    Multinomial,
    MultivariateNormal,
    log_arrangements,
)
from thetahat.kernels.threads import spread
from thetahat.models.components import normalise, numbered, relabellings
from thetahat.models.joint_mixture import JointMixture

BLOCKS: dict[type[Joint], Callable[[Arrays, Arrays], Block]] = {
    MultivariateNormal: NormalBlock,
    Dirichlet: DirichletBlock,
    Multinomial: SharesBlock,
}
MOST_PARAMETERS = 2500  # their covariance matrix is dense
PIECE, BLOCK = 32_768, 4096  # rows for one thread, and rows that stay in cache
SHARED = 1e-8  # a row whose responsibilities for two components multiply to less adds nothing to their overlap

Estimate = tuple[Array, list[Arrays]]  # the weights, and each component's parameters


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


class JointLikelihood(Problem):
    """A model's log-likelihood on weighted rows `x`, (columns, rows), in coordinates that are zero at `anchor`."""

    unbounded = "A component shrinks onto a few rows, or onto a plane. Use fewer components."

    def __init__(self, model: Joint, x: Array, weights: Array, anchor: Estimate) -> None:
        self.model, self.x, self.weights, self.family = model, x, weights, model.name
        self.nobs, self.rows, self.is_probability = np.array([weights.sum()]), np.array([len(weights)]), model.discrete
        components, self.moving = components_of(model), np.isnan(fixed_weights(model))
        self.mixing = SharesBlock({"p": anchor[0]}, (), self.moving)
        self.blocks: list[Block] = [BLOCKS[type(c)](v, c.given) for c, v in zip(components, anchor[1], strict=True)]
        ends = np.cumsum([self.mixing.size, *(block.size for block in self.blocks)])
        self.slots, self.size = [slice(*pair) for pair in zip(ends[:-1], ends[1:], strict=True)], int(ends[-1])
        # The narrower of two components keeps more digits of the rows that they share.
        self.pairs = list(combinations(np.argsort([-block.constant for block in self.blocks]), 2))
        self.constant = weights @ log_arrangements(x) if model.discrete else 0.0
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

    def estimate(self, theta: Array) -> Estimate:
        """The weights and components at some coordinates."""
        parts: list[Arrays] = [block.values(theta[slot]) for block, slot in zip(self.blocks, self.slots, strict=True)]
        return self.mixing.values(theta[: self.mixing.size])["p"], parts

    def locate(self, estimate: Estimate) -> Array:
        """The inverse of `estimate`."""
        own = (block.locate(part) for block, part in zip(self.blocks, estimate[1], strict=True))
        return np.concatenate([self.mixing.locate({"p": estimate[0]}), *own])

    def params(self, theta: Array) -> dict[str, Any]:
        """The estimated parameters by name: numbers and arrays."""
        weights, parts = self.estimate(theta)
        return self._named(weights.tolist(), parts)

    def empty(self) -> Array:
        """Which of `names` are probabilities at zero, and so have no coordinate."""
        if not self.is_probability:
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

    def starts(self) -> Array:
        return np.zeros((1, 1, self.size))

    def _expect(self, theta: Array, rows: slice) -> tuple[Sequence[Array], Array, Array]:
        """For some rows: each block's view, the responsibilities and the log density."""
        x, weights = self.x[:, rows], self.mixing.values(theta[: self.mixing.size])["p"]
        views, logs = zip(*(b.view(theta[s], x) for b, s in zip(self.blocks, self.slots, strict=True)), strict=True)
        shares = np.log(weights)[:, None] + logs
        return views, shares, normalise(shares)

    def _add(self, theta: Array, first: int) -> tuple[Any, ...]:
        """Over one piece: the value, the components' counts and moments, and the moments of each pair's overlap."""
        value: Any = 0.0
        counts = moments = overlaps = value
        for start in range(first, min(first + PIECE, self.x.shape[1]), BLOCK):
            weights = self.weights[start : start + BLOCK]
            views, shares, logs = self._expect(theta, slice(start, start + BLOCK))
            weighted = shares * weights
            value, counts = value + weights @ logs, counts + weighted.sum(axis=1)
            moments = moments + np.array(
                [b.moments(v, w) for b, v, w in zip(self.blocks, views, weighted, strict=True)]
            )
            squares = []
            for i, j in self.pairs:
                both = np.flatnonzero(shares[i] * shares[j] > SHARED)
                scale = np.sqrt(weighted[i].take(both) * shares[j].take(both))
                features = self.blocks[i].features(views[i].take(both, 1), scale)
                squares.append(features @ features.T)
            overlaps = overlaps + np.array(squares)
        return value, counts, moments, overlaps

    def _lost(self, theta: Array, overlaps: Array) -> Array:
        """The information lost with the labels: the variance of each row's score over its components, pair by pair."""
        lost, slopes = np.zeros((self.size, self.size)), self.mixing.log_slopes(theta[: self.mixing.size])
        for (i, j), overlap in zip(self.pairs, overlaps, strict=True):
            one, other = (self.blocks[c].loadings(theta[self.slots[c]], self.blocks[i], len(overlap)) for c in (i, j))
            gap = np.vstack([np.outer(slopes[i] - slopes[j], np.eye(1, len(overlap))), one, -other])
            places = np.r_[: self.mixing.size, self.slots[i], self.slots[j]]
            lost[np.ix_(places, places)] += gap @ overlap @ gap.T
        return lost

    def _sums(self, theta: Array) -> Array:
        pieces = spread(lambda first: self._add(theta, first), range(0, self.x.shape[1], PIECE))
        value, counts, moments, overlaps = (np.sum(part, axis=0) for part in zip(*pieces, strict=True))
        hessian = self._lost(theta, overlaps)
        gradient, slots = np.empty(self.size), [slice(self.mixing.size), *self.slots]
        for block, slot, sums in zip([self.mixing, *self.blocks], slots, [counts, *moments], strict=True):
            gradient[slot], bend = block.totals(theta[slot], sums)
            hessian[slot, slot] += bend
        return np.concatenate([[value + self.constant], gradient, hessian.ravel()])

    def evaluate(self, theta: Array, which: Array) -> Array:
        return np.array([self._sums(point) for point in theta])

    def row_scores(self, theta: Array) -> tuple[Array, Array]:
        views, shares, _ = self._expect(theta, slice(None))
        own = (b.scores(theta[s], v) * r for b, s, v, r in zip(self.blocks, self.slots, views, shares, strict=True))
        return np.vstack([self.mixing.scores(theta[: self.mixing.size], shares), *own]).T, self.weights

    def has_spare(self, theta: Array) -> bool:
        """Whether a component is empty or a copy of another, which leaves parameters undetermined."""
        weights, some_rows = self.estimate(theta)[0], slice(None, None, max(len(self.weights) // BLOCK, 1))
        empty = (weights * len(self.weights) < 1e-4) & self.moving
        shares = self._expect(theta, some_rows)[1][weights > 0]
        return bool(empty.any()) or any(np.ptp(np.log(a / b)) < 1e-3 for a, b in combinations(shares, 2))

    def opened(self) -> JointLikelihood:
        """The same likelihood with a coordinate for every probability, since a prior can move one off zero."""
        weights, parts = self.estimate(np.zeros(self.size))
        for j, block in enumerate(self.blocks):
            if isinstance(block, SharesBlock) and block.empty.any():
                parts = [*parts[:j], {"p": 0.99 * block.p + 0.01 / len(block.p)}, *parts[j + 1 :]]
        return JointLikelihood(self.model, self.x, self.weights, (weights, parts))

    def relabelled(self) -> list[JointLikelihood]:
        """The same likelihood, anchored at each order of the like components, beginning with this one."""
        weights, parts = self.estimate(np.zeros(self.size))
        orders = sorted(relabellings(kinds_of(self.model), range(len(parts))))
        anchors = ((weights[order], [parts[j] for j in order]) for order in orders[1:])
        return [self, *(JointLikelihood(self.model, self.x, self.weights, anchor) for anchor in anchors)]

    def may_end_at_edge(self, running: Array) -> bool:
        return self.is_probability

    def distribution(self, theta: Array, member: int) -> Joint:
        given = self.model.given | self.params(theta)
        if self.is_probability and not np.ptp(totals := self.x.sum(axis=0)):
            given |= {name: float(totals[0]) for name in self.model.parameters if name.startswith("trials")}
        return self.model.replaced(given)


class LabelLikelihood(Problem):
    """The log-likelihood of weighted places in `model.labels`. It peaks at zero, unless `extra` moves the anchor."""

    is_probability = True

    def __init__(self, model: Categorical, codes: Array, weights: Array, extra: float = 0.0) -> None:
        self.model, self.codes, self.weights, self.family = model, codes, weights, model.name
        self.nobs, self.rows = np.array([weights.sum()]), np.array([len(codes)])
        self.counts = np.bincount(codes, weights, len(model.labels))
        fixed = np.array([model.given.get(name, np.nan) for name in model.parameters])
        self.moving = np.isnan(fixed)
        self.block = SharesBlock({"p": share_out(self.counts + extra, fixed)}, (), self.moving)
        self.names = [name for name in model.parameters if name not in model.given]
        self.domains, self.size = [domains.probability] * len(self.names), self.block.size

    def params(self, theta: Array) -> dict[str, Any]:
        """The estimated probabilities by name."""
        return dict(zip(self.names, self.block.values(theta)["p"][self.moving].tolist(), strict=True))

    def empty(self) -> Array:
        """Which of `names` are zero, and so have no coordinate."""
        return self.block.empty[self.moving]

    def opened(self) -> LabelLikelihood:
        """The same likelihood with a coordinate for every probability, since a prior can move one off zero."""
        return LabelLikelihood(self.model, self.codes, self.weights, 0.5)

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        values = np.array([self.block.values(point)["p"][self.moving] for point in theta])
        return values, np.array([self.block.jacobian(point)[self.moving] for point in theta])

    def starts(self) -> Array:
        return np.zeros((1, 1, self.size))

    def evaluate(self, theta: Array, which: Array) -> Array:
        rows = []
        for point in theta:
            gradient, hessian = self.block.totals(point, self.counts)
            rows.append(np.concatenate([self.block.view(point, self.counts[:, None])[1], gradient, hessian.ravel()]))
        return np.array(rows)

    def row_scores(self, theta: Array) -> tuple[Array, Array]:
        return self.block.log_slopes(theta)[self.codes], self.weights

    def distribution(self, theta: Array, member: int) -> Joint:
        return self.model.replaced(self.model.given | self.params(theta))


def share_out(counts: Array, fixed: Array) -> Array:
    """Probabilities along the last axis: those that are `fixed`, and for each NaN its part of the rest."""
    free = np.where(np.isnan(fixed), counts, 0.0)
    return np.where(np.isnan(fixed), max(1 - np.nansum(fixed), 0) * free / free.sum(axis=-1, keepdims=True), fixed)
