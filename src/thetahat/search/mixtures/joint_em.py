"""EM for multivariate families: many starts on a subsample, and the best on all rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.data.sample import spread_rows
from thetahat.errors import NoMaximum, require_choice
from thetahat.families.multivariate.fitting import Arrays
from thetahat.families.multivariate.joint import Joint
from thetahat.families.spikes import counted
from thetahat.kernels.runners.threads import spread
from thetahat.models.composites.components import normalise, sorting
from thetahat.objective.joint_parameters import (
    JointValues,
    components_of,
    fixed_weights,
    kinds_of,
    require_few,
    share_out,
)
from thetahat.objective.terms.joint_rows import BLOCK, PIECE, SHRINKS, JointRows
from thetahat.search.mixtures.em import MOST_STEPS, STILL
from thetahat.search.mixtures.soft_partitions import Partitions, accelerated, founded

ODD_ROWS = 6


def _oddest(counts: Array, logs: Array) -> list[Array]:
    """Marks on the copies of each row that would gain most over its log density `logs` from a component of its own."""
    gains = scipy.special.xlogy(counts, counts / np.maximum(counts.sum(axis=0), 1)).sum(axis=0) - logs
    firsts = np.unique(counts, axis=1, return_index=True)[1]
    return [(counts == counts[:, [row]]).all(axis=0) for row in firsts[gains[firsts].argsort()[-ODD_ROWS:]]]


class JointEM:
    """A state is each component's share of the mean of the features, (runs, components, features)."""

    def __init__(self, model: Joint, x: Array, weights: Array, labels: Sequence[str]) -> None:
        self.model, self.x, self.weights, self.components = model, x, weights, components_of(model)
        self.k, self.fixed, self.nobs = len(self.components), fixed_weights(model), weights.sum()
        self.values_each = self.components[0].statistics.count(len(x))
        require_few(self.k * self.values_each, "Use fewer columns or components.")
        self.statistics = self.components[0].statistics([c.given for c in self.components], x, weights, labels)
        self.rows = float(counted(self.nobs, np.array(len(weights)), weights.min()))
        self.resolution = min(self.nobs / self.rows, 1.0)
        self.kinds, self.labels = kinds_of(model), labels

    def _maximise(self, state: Array) -> tuple[Array, list[Any]]:
        means = state / state[:, :, :1]
        parts = [self.statistics.estimate(means[:, j], c.given) for j, c in enumerate(self.components)]
        return share_out(state[:, :, 0], self.fixed), parts

    def _natural(self, state: Array) -> Array:
        """The natural parameters that a state leads to, with the weights; NaN where it is degenerate."""
        weights, parts = self._maximise(state)
        natural = np.stack([self.statistics.natural(part) for part in parts], axis=1)
        natural[:, :, 0] += np.log(weights)
        natural[self.statistics.spiked(parts, state[:, :, 0] * self.rows)] = np.nan
        return natural

    def estimate(self, state: Array, order: Array) -> JointValues:
        """The parameters that one state leads to, with the components in some order."""
        weights, parts = self._maximise(state[None])
        named: list[Arrays] = []
        for j in order:
            values = {name: value[0] for name, value in self.statistics.values(parts[j]).items()}
            named.append({name: self.components[j].given.get(name, value) for name, value in values.items()})
        return weights[0, order], named

    def order(self, state: Array) -> Array:
        """The order of like components by the first coordinate of the centre."""
        parts = self.estimate(state, np.arange(self.k))[1]
        return sorting(np.array([self.components[0].replaced(part).centre()[0] for part in parts]), self.kinds)

    def _pass(self, natural: Array) -> tuple[Array, Array]:
        """The E step on every row: the log-likelihoods and the next states."""

        def add(first: int) -> tuple[Any, Any]:
            value, state = 0.0, 0.0
            for start in range(first, min(first + PIECE, len(self.weights)), BLOCK):
                features = self.statistics.features(self.x[:, start : start + BLOCK])
                shares, weights = natural @ features, self.weights[start : start + BLOCK]
                value = value + normalise(shares, 1) @ weights
                shares *= weights
                state = state + shares @ features.T
            return value, state

        value, state = (
            np.sum(part, axis=0) for part in zip(*spread(add, range(0, len(self.weights), PIECE)), strict=True)
        )
        return np.where(np.isnan(value), -np.inf, value + self.statistics.base), state / self.nobs

    def step(self, state: Array) -> tuple[Array, Array]:
        """One step of EM on every row."""
        return self._pass(self._natural(state))

    def _subsample(self, count: int) -> tuple[Array, Array]:
        """Rows and their weights. The outermost stand for themselves, so that a small, far cluster is seen."""
        if len(self.weights) <= 1.5 * count:
            return self.x, self.weights
        points = self.statistics.points(self.x)
        some = points[:, spread_rows(len(self.weights), count)]
        offsets = (points - some.mean(axis=1, keepdims=True)) / np.maximum(some.std(axis=1, keepdims=True), 1e-300)
        outer = np.argpartition(np.einsum("dn,dn->n", offsets, offsets), -count // 16)[-count // 16 :]
        rest = self.weights.copy()
        rest[outer] = 0
        reached = rest.cumsum()
        inner = reached.searchsorted((spread_rows(2**40, count) + 0.5) / 2**40 * reached[-1])
        return self.x[:, np.r_[outer, inner]], np.r_[self.weights[outer], np.full(count, reached[-1] / count)]

    def leads(self, seed: int) -> tuple[Array, Array, Array]:
        """The best log-likelihoods on a subsample, their states, and a blurred copy of the first."""
        x, weights = self._subsample(max(1536, 6 * self.k * self.values_each))
        features, share = self.statistics.features(x), weights / weights.sum()
        weighted = (features * share).T

        def states(partitions: Array) -> Array:
            return (partitions.reshape(-1, len(share)) @ weighted).reshape(len(partitions), self.k, -1)

        def step(partitions: Array) -> tuple[Array, Array]:
            natural = self._natural(states(partitions))
            shares = (natural.reshape(-1, len(features)) @ features).reshape(partitions.shape)
            return np.nan_to_num(normalise(shares, 1) @ share * len(share), nan=-np.inf, neginf=-np.inf), shares

        partitions = Partitions(self.statistics.points(x), weights, self.k, np.random.default_rng(seed))
        count = int(np.clip(24_000 // len(share), 12, 16 * self.k))
        explore = partial(partitions.explore, step, count, 6, len(set(self.kinds)) == 1, 0.01)
        heights, pool = explore()
        if self.model.discrete and len(pool):  # one odd row of counts may deserve a component, and makes no spike
            logs = normalise(self._natural(states(pool[:1]))[0] @ features)
            moved = [founded(pool[0], j, rows + 1e-4) for rows in _oddest(x, logs) for j in range(self.k)]
            heights, pool = explore(np.concatenate([pool, moved]))
        if not len(pool):
            raise NoMaximum(
                f"The likelihood of {self.model.name} has no maximum: from every start it grows without limit. "
                + SHRINKS
            )
        return heights, states(pool), states(0.7 * pool[:1] + 0.3 / self.k)[0]

    def from_start(self, start: Mapping[str, Any], default: Array) -> Array:
        """The state after an E step at the user's start, which `default` completes."""
        parameters = self.likelihood(default).parameters
        known = parameters.params(np.zeros(parameters.size))
        for name in start:
            require_choice("parameter in start=", name, known)
        if self.k == 1:
            self.model(**start).check(self.x[:, :1])
            return default
        holes = {name: value for name, value in known.items() if not name.startswith("weight_")}
        model = self.model(**holes | dict(start))
        weights = share_out(np.ones(self.k), fixed_weights(model))
        shares = np.log(weights)[:, None] + [c.log_density(c.check(self.x), c.at) for c in components_of(model)]
        normalise(shares)
        blocks = (slice(first, first + BLOCK) for first in range(0, len(self.weights), BLOCK))
        return (
            sum((shares[:, b] * self.weights[b]) @ self.statistics.features(self.x[:, b]).T for b in blocks) / self.nobs
        )

    def likelihood(self, state: Array) -> JointRows:
        """The likelihood, anchored where a state leads."""
        weights, parts = self.estimate(state, order := self.order(state))
        if self.model.discrete and self.k > 1:
            # EM only approaches a probability of zero.
            for place, j in enumerate(order):
                if "p" not in self.components[j].given:
                    counts = state[j, 1:] * self.rows
                    p = np.where(counts < 1e-5 * min(counts.sum(), 1), 0.0, parts[place]["p"])
                    parts[place] = {"p": p / p.sum()}
        return JointRows(self.model, self.x, self.weights, (weights, parts))

    def plain(self, state: Array) -> list[tuple[Array, float]]:
        """The states and log-likelihoods of plain EM."""
        path: list[tuple[Array, float]] = []
        for _ in range(MOST_STEPS):
            (value,), (following,) = self.step(state[None])
            if path and not value > path[-1][1] + STILL * self.nobs:
                break
            path, state = [*path, (state, float(value))], following
        return path

    def paths(self, solver: str, start: Mapping[str, Any] | None, seed: int) -> Iterator[list[tuple[Array, float]]]:
        """Paths of EM, the best first."""
        if self.k == 1:
            state = self._pass(np.zeros((1, 1, len(self.statistics.features(self.x[:, :1])))))[1][0]
            yield [(self.from_start(start, state) if start else state, np.nan)]
            return
        heights, states, rough = self.leads(seed)
        if start:
            rough = self.from_start(start, states[0])
            heights, states = np.r_[heights[0], heights], np.concatenate([rough[None], states])
        best = self._refined(heights, states)
        if solver == "em" and (refined := next(best, None)):
            path = self.plain(rough)
            # Plain EM from a rough start may stop at a lower peak; then it starts again, nearer the best.
            yield path if path[-1][1] > refined[-1][1] - 0.1 * self.resolution else self.plain(refined[0][0])
        yield from best

    def _refined(self, heights: Array, states: Array) -> Iterator[list[tuple[Array, float]]]:
        """Accelerated EM on every row: for the leads that are close to the best, and for the others if those fail."""
        cycles, tolerance = (200, 1e-9) if self.model.discrete else (40, 1e-3)
        while len(states):
            close = heights > heights.max() - 5 - self.values_each / 4
            leads, states, heights = states[close], states[~close], heights[~close]
            values, once = self.step(leads)
            reached, ends = accelerated(self.step, once, cycles, np.asarray, tolerance * self.resolution)
            for i in np.argsort(-reached, kind="stable"):
                if reached[i] > -np.inf:
                    yield [(leads[i], values[i]), (ends[i], reached[i])]
