"""What a mixture tells the search, from what its components do."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.families.hints import At, Limit, SearchHints, Values, Walls, alone
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.models.composites.components import numbered, unnumbered

if TYPE_CHECKING:
    from thetahat.models.composites.mixture import Mixture

UNBOUNDED = (
    "A component shrinks onto one value, or a few that lie close, and there is no other peak. Use fewer "
    "components (th.select_components), fix the spreads, or give rounded values as th.Censored intervals."
)


class MixtureHints:
    """Each component's hints under the mixture's names, and starts from shares of the rows."""

    def __init__(self, mixture: Mixture) -> None:
        self.mixture, self.k = mixture, mixture.k
        self.own = [component.hints for component in mixture.components]

    def combined(self) -> SearchHints:
        """The mixture's hints. Its limits are those of `limits_of`, and its spikes have rules of their own."""
        charts = [
            replace(chart, names=tuple(numbered(dict.fromkeys(chart.names), j)))
            for j, own in enumerate(self.own)
            for chart in own.charts
            # A chart that is measured from the data's end would keep a component from starting inside the data.
            if own.threshold not in chart.names
        ]
        return SearchHints(
            self.start,
            partial(alone, self.start),
            self.more_starts,
            limits=tuple,
            tail_limits=tuple,
            walls=self.walls,
            is_smooth=self.is_smooth,
            may_have_other_peaks=None,
            degenerate=None,
            irregular=self.irregular if any(own.irregular for own in self.own) else None,
            tidy=self.tidy if any(own.tidy for own in self.own) else None,
            charts=[*self.mixture.weight_charts(), *charts],
            kinks=[f"{kink}_{j}" for j, own in enumerate(self.own, 1) for kink in own.kinks],
            end_parameters={},
            swept=None,
            threshold=None,
            unbounded=UNBOUNDED,
            forgives_outliers=False,
            closed_form=False,
            single_peaked=False,
            linear_in_y=None,
        )

    def _each(self, at: At) -> Iterator[tuple[int, SearchHints, At]]:
        return ((j, own, At(**unnumbered(vars(at), j))) for j, own in enumerate(self.own))

    def _part(self, y: Summary, j: int, share: Array) -> Summary:
        """The sample as component j sees it. Rows outside its support are moved inside, and given no share."""
        x, family, known = y.x, self.mixture.children[j], unnumbered(y.known, j)
        support = family.support
        if (support != self.mixture.support or family.is_truncated) and not (inside := holds(family, x, known)).all():
            typical = np.median(x[inside]) if inside.any() else np.clip(1.0, support.low, support.high / 2)
            x, share = np.where(inside, x, typical), share * inside + 1e-300
        low, high = y.low, y.high
        if family.moving_support or x is not y.x:
            held = share > 1e-2 * share.max(axis=0)
            low, high = np.where(held, x, np.inf).min(axis=0), np.where(held, x, -np.inf).max(axis=0)
            x = np.clip(x, low, high)
        return Summary(x, share / share.sum(axis=0), low, high, known, False)

    def guess(self, y: Summary, shares: Mapping[int, Array]) -> Values:
        """The parameters for which each component's own start fits its share of the rows."""
        values: Values = {}
        for j, own in enumerate(self.own):
            if j in shares:
                share = y.share * shares[j]
                values |= numbered({**own.start(self._part(y, j, share)), "weight": share.sum(axis=0)}, j)
        names, total = self.mixture.shared
        if names:
            scale = total / sum(values[name] for name in names)
            values |= {name: values[name] * scale for name in names}
        return values | dict(y.known)

    def _sliced(self, y: Summary, sizes: Array, by: Summary) -> Values:
        """A guess from consecutive slices. Each keeps a trace of the rest, so that ties leave it some width."""
        slices: Any = sum(by.x > by.quantile(q) for q in np.cumsum(sizes)[:-1] / sizes.sum())
        return self.guess(y, {j: (slices == j) + 1e-3 / (1 + j) for j in range(self.k)})

    def start(self, y: Summary) -> Values:
        """The guess from equal slices."""
        return self._sliced(y, np.ones(self.k), y)

    def more_starts(self, y: Summary) -> list[Values]:
        """Each slice in turn made small and made large, and then rings around the median."""
        sizes = [1 + change * row for change in (-0.85, 3) for row in np.eye(self.k)]
        rings = y.of(np.abs(y.x - y.median()))
        return [*(self._sliced(y, size, y) for size in sizes), self._sliced(y, np.ones(self.k), rings)]

    def walls(self, y: Summary) -> Walls:
        """Each component's, but for that of a threshold, which may lie inside the data."""
        walls: dict[str, tuple[Real, Real]] = {}
        for j, own in enumerate(self.own):
            view = y.of(y.x, y.low, y.high)
            view.known = unnumbered(y.known, j)
            walls |= numbered({name: wall for name, wall in own.walls(view).items() if name != own.threshold}, j)
        return walls

    def irregular(self, at: At, free: Collection[str]) -> tuple[Real, str]:
        """Where any component is."""
        names = dict.fromkeys(free)
        found = [own.irregular(part, unnumbered(names, j)) for j, own, part in self._each(at) if own.irregular]
        found = [(flags, why) for flags, why in found if np.any(flags)]
        return (reduce(np.logical_or, (flags for flags, _ in found)), found[0][1]) if found else (False, "")

    def is_smooth(self, at: At) -> Real:
        """Where every component is."""
        return reduce(np.logical_and, (own.is_smooth(part) for _, own, part in self._each(at) if own.kinks))

    def tidy(self, at: At) -> Values:
        """Each component's preferred form."""
        tidied = (numbered(own.tidy(part), j) for j, own, part in self._each(at) if own.tidy)
        return {name: value for values in tidied for name, value in values.items()}

    def limits_of(self, j: int) -> list[Limit]:
        """The mixtures in which component j has become one of its own limits."""
        mixture, limits = self.mixture, []
        weights = {name: mixture.given[name] for name in mixture.weight_names if name in mixture.given}
        for limit in self.own[j].limits():
            if not limit.model.pinned:
                children = [*mixture.children[:j], limit.model, *mixture.children[j + 1 :]]
                renames = numbered({old: f"{new}_{j + 1}" for old, new in limit.renames.items()}, j)
                derives = numbered({name: partial(_of_component, f, j) for name, f in limit.derives.items()}, j)
                model = type(mixture)(*children, k=self.k, **weights)
                limits.append(Limit(model, numbered(limit.moves, j), renames, derives))
        return limits


def holds(family: Model, x: Array, known: Mapping[str, Real]) -> Array:
    """Which values lie in a component's support, and within the truncation limits that are `known`."""
    lower, upper = family.window(At(**dict.fromkeys(family.parameters, np.nan) | dict(known)))
    return family.support.contains(x) & ~(x <= lower) & ~(x > upper)


def _of_component(formula: Callable[[At], Real], j: int, at: At) -> Real:
    return formula(At(**unnumbered(vars(at), j)))
