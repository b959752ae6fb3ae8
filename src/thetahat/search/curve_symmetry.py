"""The changes of a curve's parameters that leave the curve as it is."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations, islice

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.terms.curve_rows import Curve, Tangent
from thetahat.search.least_squares import Projection


class Symmetries:
    """Each is guessed from the values, and believed only if the curve's heights stay the same."""

    def __init__(self, curve: Curve) -> None:
        self.curve = curve

    @cached_property
    def projection(self) -> Projection:
        """The curve's linear parameters."""
        return Projection(self.curve)

    @cached_property
    def _weights(self) -> Array:
        """How much each parameter moves the curve at the start, which makes their distances comparable."""
        return self.curve.tangent(self.curve.near_start).lengths

    def distance(self, values: Array) -> float:
        """How far some values are from the start."""
        return float(np.linalg.norm((values - self.curve.start) * self._weights))

    def nearest(self, best: Tangent) -> Array:
        """Of fits that differ only in signs, whole turns or the order of like terms, take that nearest to the start."""
        values, curve = best.values, self.curve
        heights = curve.heights(values)
        for _ in range(4 * self.curve.size):
            images = np.array([values, *self._images(values)])
            distances = np.linalg.norm((images - self.curve.start) * self._weights, axis=1)
            nearer = images[[i for i in distances.argsort() if distances[i] < distances[0] * (1 - 1e-9)]]
            if not len(nearer):
                break
            same = np.linalg.norm(curve.many_heights(nearer) - heights, axis=1) < 100 * best.rounding
            if not (same := same & ((curve.low <= nearer) & (nearer <= curve.high)).all(axis=1)).any():
                break
            values = nearer[same.argmax()]
        return values

    def _images(self, values: Array) -> Iterator[Array]:
        """Other values that may give the same curve."""
        start, places = self.curve.start, np.arange(len(values))
        for count in (1, 2, 3) if (values * start < 0).any() else ():
            for subset in islice(combinations(places, count), 300):
                flipped = values.copy()
                flipped[list(subset)] *= -1
                yield flipped
        for j in np.flatnonzero(np.abs(values - start) > np.pi / 2).tolist():
            turned = values + np.pi * np.sign(start[j] - values[j]) * (places == j)
            yield values + 2 * np.pi * np.round((start[j] - values[j]) / (2 * np.pi)) * (places == j)
            yield from (np.where(places == k, -turned, turned) for k in places if k != j)
        for one, other in combinations(self.terms, 2):
            if len(one) == len(other):
                swapped = values.copy()
                swapped[one], swapped[other] = values[other], values[one]
                yield swapped

    @cached_property
    def terms(self) -> list[Array]:
        """For each linear parameter, the places of it and of those parameters that only its term depends on."""
        if self.curve.size < 4 or self.projection.linear.sum() < 2:
            return []
        projection, base = self.projection, self.curve.near_start
        columns = projection.columns(np.vstack([base, base + np.diag(projection.moves / 10)]))[2]
        depends = np.abs(columns[1:] - columns[0]).max(axis=2) > 1e-9 * np.abs(columns[0]).max(axis=1)
        depends &= depends.sum(axis=1, keepdims=True) == 1
        depends[projection.linear] = np.eye(depends.shape[1], dtype=bool)
        return [np.flatnonzero(term) for term in depends.T if term.sum() > 1]
