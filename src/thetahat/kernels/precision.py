"""Formulas with two forms: a quick one, and a careful one for sizes at which the quick one cancels.

A kernel runs the quick form, which often needs only sufficient statistics, and reports whether any size was
too large for it. Only then is the careful form built.
"""

from collections.abc import Callable, Sequence

import numpy as np

from thetahat.aliases import Real
from thetahat.kernels.graph import ONE, ZERO, Node, Op, as_node, substitute, walk, where

# A quick form adds terms of about size * log(size), and keeps their rounding errors.
LARGE_IN_A_KERNEL = 1e6
LARGE_IN_NUMBERS = 1e3  # where there are no sufficient statistics to lose

_is_large = Op("is_large", "macro", lambda size: size > LARGE_IN_A_KERNEL, {0: lambda size: 0.0})


def by_size(size: Real, quick: Real, careful: Callable[[], Real]) -> Real:
    """The `quick` form of a formula, or the `careful` one where `size` is large."""
    if isinstance(size, Node):
        return where(_is_large(size), careful(), quick)
    if isinstance(quick, Node):
        return careful() if size > LARGE_IN_A_KERNEL else quick
    if not np.any(large := size > LARGE_IN_NUMBERS):
        return quick
    value = careful()
    return np.where(large & ~np.isnan(value), value, quick)  # only the quick form need hold at an end of the support


def quick_forms(outputs: Sequence[Real]) -> list[Node] | None:
    """The outputs in their quick forms and one more that is 0 where those suffice; None if there are none."""
    nodes = [as_node(output) for output in outputs]
    tests = [node for node in walk(nodes) if node.op is _is_large]
    if not tests:
        return None
    alarm = ZERO
    for test in tests:
        alarm = where(test.args[0] > LARGE_IN_A_KERNEL, ONE, alarm)
    return substitute([*nodes, alarm], dict.fromkeys(tests, ZERO))
