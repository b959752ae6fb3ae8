"""Recognise a log density that is two straight lines meeting at its location, as Laplace's is."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.kernels.graph import Rule
from thetahat.kernels.ops import exp, macro, sqrt, where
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


def with_corner(density: Rule, place: int, points: Sequence[Array]) -> Rule | None:
    """A density of x and parameters, with the location at `place`, in a form that the solver can round off.

    None unless that form has the same values at `points`.
    """

    def lines(corner: Rule, *point: Real) -> Real:
        def height(x: Real) -> Real:
            return density(x, *point[1:place], 0.0, *point[place + 1 :])

        peak, distance = height(0.0), point[0] - point[place]
        width = exp(-peak) / 4
        left, right = (peak - height(-width)) / width, (height(width) - peak) / width
        return peak + (right + left) / 2 * distance + (right - left) / 2 * corner(distance, exp(peak))

    with np.errstate(all="ignore"):
        own, wanted = lines(lambda distance, height: np.abs(distance), *points), density(*points)
        same = np.isfinite(wanted).all() and np.allclose(own, wanted, rtol=1e-10, atol=1e-10)
    return partial(lines, _corner) if same else None
