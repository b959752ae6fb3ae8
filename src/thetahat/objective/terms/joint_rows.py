"""The likelihood of rows or labels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any, Self

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.joint import Joint
from thetahat.families.multivariate.multinomial import SharesBlock, log_arrangements
from thetahat.kernels.runners.threads import spread
from thetahat.models.composites.components import normalise, relabellings
from thetahat.objective.joint_parameters import JointParameters, JointValues, LabelParameters, kinds_of
from thetahat.objective.plan import always, never, plan_from
from thetahat.objective.problem import Problem
from thetahat.objective.terms.term import Likelihood

PIECE, BLOCK = 32_768, 4096  # rows for one thread, and rows that stay in cache
SHARED = 1e-8  # a row whose responsibilities for two components multiply to less adds nothing to their overlap

SHRINKS = "A component shrinks onto a few rows, or onto a plane. Use fewer components."
TRACE = 1e-3  # of a row, which is shared among the empty categories to profile them


class Anchored(Likelihood):
    """A likelihood whose coordinates are zero at a point near its peak."""

    parameters: JointParameters | LabelParameters
    weights: Array

    @property
    def problem(self) -> Problem:
        """The problem of maximising it from there."""
        plan = plan_from(np.zeros((1, self.parameters.size)))
        plan = plan._replace(may_end_at_edge=always if self.is_probability else never)
        return Problem(self.parameters, self, plan._replace(unbounded=SHRINKS * isinstance(self, JointRows)))

    def opened(self, theta: Array, barely: bool) -> Self:
        """The same likelihood near `theta`, with a coordinate for every probability: one of zero has none."""
        raise NotImplementedError


class JointRows(Anchored):
    """A model's log-likelihood on weighted rows `x`, (columns, rows)."""

    parameters: JointParameters
    model: Joint

    def __init__(self, model: Joint, x: Array, weights: Array, anchor: JointValues) -> None:
        self.model, self.x, self.weights, self.family = model, x, weights, model.name
        self.nobs, self.rows, self.is_probability = np.array([weights.sum()]), np.array([len(weights)]), model.discrete
        parameters = self.parameters = JointParameters(model, anchor)
        self.mixing, self.blocks = parameters.mixing, parameters.blocks
        self.slots, self.size = parameters.slots, parameters.size
        # The narrower of two components keeps more digits of the rows that they share.
        self.pairs = list(combinations(np.argsort([-block.constant for block in self.blocks]), 2))
        self.constant = weights @ log_arrangements(x) if model.discrete else 0.0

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

    def unit_scores(self, theta: Array) -> tuple[Array, Array]:
        views, shares, _ = self._expect(theta, slice(None))
        own = (b.scores(theta[s], v) * r for b, s, v, r in zip(self.blocks, self.slots, views, shares, strict=True))
        return np.vstack([self.mixing.scores(theta[: self.mixing.size], shares), *own]).T, self.weights

    def has_spare(self, theta: Array) -> bool:
        """Whether a component is empty or a copy of another, which leaves parameters undetermined."""
        weights, some_rows = self.parameters.estimate(theta)[0], slice(None, None, max(len(self.weights) // BLOCK, 1))
        empty = (weights * len(self.weights) < 1e-4) & self.parameters.moving
        shares = self._expect(theta, some_rows)[1][weights > 0]
        return bool(empty.any()) or any(np.ptp(np.log(a / b)) < 1e-3 for a, b in combinations(shares, 2))

    def opened(self, theta: Array, barely: bool) -> Self:
        weights, parts = self.parameters.estimate(theta)
        share = TRACE / max(self.weights @ self.x.sum(axis=0), 1) if barely else 0.01
        for j, block in enumerate(self.blocks):
            if isinstance(block, SharesBlock) and block.empty.any():
                parts[j] = {"p": (1 - share) * parts[j]["p"] + share * block.empty / block.empty.sum()}
        return type(self)(self.model, self.x, self.weights, (weights, parts))

    def relabelled(self) -> list[JointRows]:
        """The same likelihood, anchored at each order of the like components, beginning with this one."""
        weights, parts = self.parameters.estimate(np.zeros(self.size))
        orders = sorted(relabellings(kinds_of(self.model), range(len(parts))))
        anchors = ((weights[order], [parts[j] for j in order]) for order in orders[1:])
        return [self, *(JointRows(self.model, self.x, self.weights, anchor) for anchor in anchors)]

    def distribution(self, theta: Array, member: int) -> Joint:
        given = self.model.given | self.parameters.params(theta)
        if self.is_probability and not np.ptp(totals := self.x.sum(axis=0)):
            given |= {name: float(totals[0]) for name in self.model.parameters if name.startswith("trials")}
        return self.model.replaced(given)


class LabelRows(Anchored):
    """The log-likelihood of weighted places in `model.labels`. It peaks at zero, but for `extra` counts."""

    is_probability = True
    parameters: LabelParameters
    model: Categorical

    def __init__(self, model: Categorical, codes: Array, weights: Array, extra: Real = 0.0) -> None:
        self.model, self.codes, self.weights, self.family = model, codes, weights, model.name
        self.nobs, self.rows = np.array([weights.sum()]), np.array([len(codes)])
        self.counts = np.bincount(codes, weights, len(model.labels))
        self.parameters = LabelParameters(model, self.counts + extra)
        self.block = self.parameters.block

    def opened(self, theta: Array, barely: bool) -> Self:
        extra = TRACE * self.block.empty / self.block.empty.sum() if barely else 0.5
        return type(self)(self.model, self.codes, self.weights, extra)

    def evaluate(self, theta: Array, which: Array) -> Array:
        rows = []
        for point in theta:
            gradient, hessian = self.block.totals(point, self.counts)
            rows.append(np.concatenate([self.block.view(point, self.counts[:, None])[1], gradient, hessian.ravel()]))
        return np.array(rows)

    def unit_scores(self, theta: Array) -> tuple[Array, Array]:
        return self.block.log_slopes(theta)[self.codes], self.weights

    def distribution(self, theta: Array, member: int) -> Joint:
        return self.model.replaced(self.model.given | self.parameters.params(theta))
