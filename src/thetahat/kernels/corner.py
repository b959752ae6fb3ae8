"""Recognise a traced log density that is two straight lines meeting at its location, as Laplace's is."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.kernels.graph import Node, differentiate, less, less_equal, substitute, walk
from thetahat.kernels.kernel import RowKernel
from thetahat.kernels.ops import absolute, exp, macro, sign, sqrt, where
from thetahat.kernels.stable import SMOOTHING


def _bend(distance: Real, height: Real) -> Real:
    # A sharp corner has all its curvature at one point, so its mean under the density there stands in.
    return where(SMOOTHING > 0, SMOOTHING**2 / sqrt(distance**2 + SMOOTHING**2) ** 3, 2 * height)


@macro(_bend, lambda distance, height: 0.0)
def _corner_slope(distance: Real, height: Real) -> Real:
    return distance / sqrt(distance**2 + (SMOOTHING**2 + 1e-300))


@macro(_corner_slope, lambda distance, height: 0.0)
def _corner(distance: Real, height: Real) -> Real:
    return sqrt(distance**2 + SMOOTHING**2)


def _slope_beside(density: Node, x: Node, location: Node, side: float) -> Node:
    """The slope in x on one side of the location, if every switch in the formula turns there."""
    settled = {}
    for node in walk([density]):
        if node.op in (absolute, less, less_equal) and x in set(walk([node])):
            gap = node.args[0] if node.op is absolute else node.args[1] - node.args[0]
            rise = side * differentiate([gap], x)[0]
            settled[node] = gap * sign(rise) if node.op is absolute else rise > 0
    return substitute(differentiate(substitute([density], settled), x), {x: location})[0]


def with_corner(
    density: Node, holes: Sequence[Node], place: int, points: Sequence[Array]
) -> Callable[..., Node] | None:
    """The density of `holes` (x first, the location at `place`) in a form that the solver can round off.

    None unless that form has the same values at `points`.
    """
    x, location = holes[0], holes[place]
    left, right = (_slope_beside(density, x, location, side) for side in (-1.0, 1.0))
    if left is right:
        return None
    peak, distance = substitute([density], {x: location})[0], x - location
    form = peak + (right + left) / 2 * distance + (right - left) / 2 * _corner(distance, exp(peak))
    with np.errstate(all="ignore"):
        own, wanted = RowKernel([form, density], [*holes, SMOOTHING], []).numpy(*points, 0.0)
        if not (np.isfinite(wanted).all() and np.allclose(own, wanted, rtol=1e-10, atol=1e-10)):
            return None
    return lambda *point: substitute([form], dict(zip(holes, point, strict=True)))[0]
