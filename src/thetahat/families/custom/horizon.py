"""Keeps a search from following shapes so far towards a limit that the user's formula is lost in rounding.

A t or a negative binomial, written as a difference of `gammaln`s, has false peaks beyond a shape of
about 1e8. In coordinates that level off before that, the verdict sees the edge for what it is.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.families.custom.function import Formula, probes
from thetahat.families.domains import Domain
from thetahat.families.hints import Chart
from thetahat.kernels.ops import exp, log, maximum, where

HORIZON = 1e6  # a shape at which what is left of the way to the limit is still far more than rounding
DISTANCES = np.log([1e4, 1e5, 1e6, 1e14, 1e15])  # three on the way to a limit, and two at which rounding would show
MOST_SHAPES = 5


def horizon_charts(
    density: Formula, parameters: Mapping[str, Domain], shapes: Sequence[str], unitless: bool
) -> list[Chart]:
    """A chart for each of `shapes`, or pair of them, that leads to a limit and is then lost in rounding.

    Unless the shapes are known to be `unitless`, larger data nears its limit later, so the horizon recedes.
    """
    # A function that cannot be traced may hold a loop whose length is a parameter.
    if density.graph is None or not 0 < len(shapes) <= MOST_SHAPES:
        return []
    charts: list[Chart] = []
    recession = 0.5 if density.ranges[0].whole else 0.0 if unitless else 1.0
    routes = list(_routes(shapes))
    for route, lost in zip(routes, _is_lost(density, parameters, routes), strict=True):
        if lost and not any(route.keys() & chart.names for chart in charts):
            charts.append(_levelling(route, parameters, recession))
    return charts


def _routes(shapes: Sequence[str]) -> Iterator[dict[str, int]]:
    """Each shape and then each pair, with every choice of the way in which each moves on its link scale."""
    for count in (1, 2):
        for names, ways in product(combinations(shapes, count), product((1, -1), repeat=count)):
            yield dict(zip(names, ways, strict=True))


def _is_lost(density: Formula, parameters: Mapping[str, Domain], routes: Sequence[Mapping[str, int]]) -> Array:
    """For each route, whether the density settles along it, and far out is unsettled again."""
    x, *near = probes(density.ranges)
    with np.errstate(all="ignore"):
        moved = []
        for (name, domain), values in zip(parameters.items(), near, strict=True):
            moves = np.outer([route.get(name, 0) for route in routes], DISTANCES)[:, :, None, None]
            moved.append(np.where(moves, domain.link.inverse(domain.link.forward(values) + moves), values))
        logs = density(x[:4], *moved)
        changes = np.where(np.isfinite(logs[:, :1]), np.abs(np.diff(logs, axis=1)), 0.0).max(axis=(2, 3))
    return (changes[:, 1] < np.minimum(0.2 * changes[:, 0], 0.1)) & ~(changes[:, 3] < 1e-3)


def _levelling(route: Mapping[str, int], parameters: Mapping[str, Domain], recession: float) -> Chart:
    """The distance along a route, which levels off, and that across it."""
    links, ways = [parameters[name].link for name in route], list(route.values())

    def horizon(low: Real, high: Real) -> Real:
        size = maximum(abs(low), abs(high))
        return HORIZON * (1 + where(size < np.inf, size, 0.0)) ** recession

    def values(along: Real, *across: Real, low: Real, high: Real) -> list[Real]:
        middle = -log(exp(-along) + 1 / horizon(low, high))
        distances = [middle + across[0], middle - across[0]] if across else [middle]
        return [link.inverse(way * t) for link, way, t in zip(links, ways, distances, strict=True)]

    def coordinates(*values: Real, low: Real, high: Real) -> list[Real]:
        distances = [way * link.forward(value) for link, way, value in zip(links, ways, values, strict=True)]
        middle = sum(distances) / len(distances)
        along = middle - np.log1p(-np.minimum(np.exp(middle) / horizon(low, high), 0.999))
        return [along, distances[0] - middle][: len(distances)]

    return Chart(tuple(route), values, coordinates)
