"""Recognise a log density that is two straight lines meeting at its location, as Laplace's is."""

from collections.abc import Sequence

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.kernels.graph import Rule
from thetahat.kernels.ops import exp, macro
from thetahat.kernels.stable import kinked_power


@macro(lambda value: 0.0)
def _held(value: Real) -> Real:
    """A value that cancels from a formula, and so needs no derivatives."""
    return value


def with_corner(density: Rule, place: int, points: Sequence[Array]) -> Rule | None:
    """A density of x and parameters, with the location at `place`, in a form that the solver can round off.

    None unless that form has the same values at `points`.
    """

    def lines(*point: Real) -> Real:
        def height(x: Real) -> Real:
            return density(x, *point[1:place], 0.0, *point[place + 1 :])

        peak, distance = height(0.0), point[0] - point[place]
        width = exp(-peak) / 4
        left, right = (peak - height(-width)) / width, (height(width) - peak) / width
        scale = _held(2 * width)  # of the Laplace density with this peak, whose mean curvature is the same
        size = scale * kinked_power(distance, scale, 1.0)
        return peak + (right + left) / 2 * distance + (right - left) / 2 * size

    with np.errstate(all="ignore"):
        own, wanted = lines(*points), density(*points)
        same = np.isfinite(wanted).all() and np.allclose(own, wanted, rtol=1e-10, atol=1e-10)
    return lines if same else None
