"""Where to try a location at which the density has a corner."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.aliases import Array, Real

if TYPE_CHECKING:
    from thetahat.search.plans.model import ModelSearch

NEIGHBOURS = 24  # values on which a kink is tried
MOST_WORK = 2_000_000  # rows times values tried, along the whole of a truncated sample


class LocationKink:
    """The `Kink` of a model."""

    def __init__(self, search: ModelSearch) -> None:
        self.search, self.name = search, str(search.layout.kink)

    @property
    def unit(self) -> Real:
        return self.search.unit * np.ones(self.search.count)

    @property
    def place(self) -> int | None:
        return None if self.name in self.search.slots else self.search.layout.coordinates.index(self.name)

    @property
    def held(self) -> Array:
        search = self.search
        names = search.layout.estimated.intersection(search.hints.kinks)
        return np.r_[tuple(map(search.parameters.coordinates_of, names))]

    def is_smooth(self, theta: Array, which: Array) -> Array:
        return np.zeros(len(theta), bool) | self.search.hints.is_smooth(self.search.at(theta, which))

    def widest_rounding(self, theta: Array, which: Array) -> Array:
        search = self.search
        start, scales = search.at(theta, which), search.layout.scales
        centre, low, high = getattr(start, self.name), search.sample.low[which], search.sample.high[which]
        on_data = (centre >= low) & (centre <= high) | (low >= high) | bool(search.guess or search.slots)
        width = getattr(start, scales[0]) / self.unit[which] if scales else 1.0
        return np.where(on_data, width, 1e-5)

    def candidates(self, centres: Array, which: Array, first: bool) -> tuple[Array, Array]:
        # Truncation lets the likelihood rise and fall from value to value, so it is first sampled all along.
        return self._all_along(which) if first and self.search.model.is_truncated else self._nearest(centres, which)

    def _nearest(self, centres: Array, which: Array) -> tuple[Array, Array]:
        """The distinct values nearest to each centre, and which of them are in the further half."""
        search = self.search
        near = search.sample.near(centres, NEIGHBOURS)[:, None] if search.count == 1 else search.summary.x[:, which]
        values = np.sort(near, axis=0)
        reach = min(NEIGHBOURS if len(values) < 50_000 else 2, len(values))
        distance = np.where(np.diff(values, axis=0, prepend=-np.inf) == 0, np.inf, np.abs(values - centres))
        rows = np.argpartition(distance, reach - 1, axis=0)[:reach]
        nearest, gaps = (np.take_along_axis(part, rows, axis=0) for part in np.broadcast_arrays(values, distance))
        return nearest, (gaps > np.median(gaps, axis=0)) & (reach < len(values))

    def _all_along(self, which: Array) -> tuple[Array, Array]:
        """All the values, or as many as there is time for, evenly spread. Each calls for a closer look."""
        search = self.search
        values = np.sort(search.summary.x.reshape(-1, search.count)[:, which], axis=0)
        affordable = MOST_WORK // (int(search.sample.sizes.max()) * np.bincount(which).max())
        values = values[np.linspace(0, len(values) - 1, min(max(affordable, NEIGHBOURS), len(values))).astype(int)]
        return values, np.ones(values.shape, bool)

    def closed_form(self) -> Array | None:
        search = self.search
        varied = (search.sample.low < search.sample.high).all()
        return search.starts()[0] if varied and search.summarise_all() else None
