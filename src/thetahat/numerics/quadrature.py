"""Fixed rules of integration. Their nodes are known in advance, so one call evaluates an integrand for many rows."""

import numpy as np

from thetahat.aliases import Array


def gauss_legendre(cuts: Array, count: int) -> tuple[Array, Array]:
    """The nodes and weights of Gauss's rule on each piece between neighbouring `cuts`, along their first axis."""
    nodes, weights = (part.reshape(-1, *[1] * (cuts.ndim - 1)) for part in np.polynomial.legendre.leggauss(count))
    half = np.diff(cuts, axis=0)[:, None] / 2
    shape = (-1, *cuts.shape[1:])
    return (cuts[:-1, None] + half * (1 + nodes)).reshape(shape), (half * weights).reshape(shape)


def clenshaw_curtis(order: int) -> tuple[Array, Array]:
    """Points and weights on [0, 1]. The ends are among the points, so a steep or sudden fall is seen."""
    angles = np.pi * np.arange(order + 1) / order
    degrees = np.arange(order + 1)
    integrals = np.zeros(order + 1)
    integrals[::2] = 1 / (1 - degrees[::2] ** 2)
    return (1 - np.cos(angles)) / 2, np.linalg.solve(np.cos(np.outer(degrees, angles)), integrals)


def tanh_sinh(reach: int) -> tuple[Array, Array]:
    """Nodes in (0, 1), `reach` on each side of one half, and their weights. The integrand may be singular at an end."""
    steps = np.arange(-reach, reach + 1) / 32
    weights = np.cosh(steps) / np.cosh(np.pi / 2 * np.sinh(steps)) ** 2
    return 1 / (1 + np.exp(-np.pi * np.sinh(steps))), weights / weights.sum()
