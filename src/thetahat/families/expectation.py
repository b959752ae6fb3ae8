"""Expected values under any distribution, by quadrature over its quantiles."""

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.families.declaration import At, Declaration

# The tanh-sinh rule on (0, 1), out to where 1 - u can no longer be told from 1.
_STEPS = np.arange(-100, 101) / 32
_LEVELS = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_WEIGHTS = np.cosh(_STEPS) / np.cosh(np.pi / 2 * np.sinh(_STEPS)) ** 2
_WEIGHTS /= _WEIGHTS.sum()
MOST_TERMS = 20_000


def nodes(model: Declaration, at: At) -> tuple[Array, Array]:
    """Points and weights along the first axis, so that E f(Y) = sum(weights * f(points), axis=0)."""
    shape = np.broadcast_shapes(*map(np.shape, vars(at).values()))
    column = (slice(None),) + (None,) * len(shape)
    levels, weights = _LEVELS[column], _WEIGHTS[column] + np.zeros(shape)
    if not model.discrete:
        return model.inverse(levels, at) + np.zeros(shape), weights
    first, last = (model.inverse(np.full(shape, q), at) for q in (1e-15, 1 - 1e-15))
    terms = int(min(np.max(last - first) + 1, max(MOST_TERMS // first.size, 200)))
    points = first + np.arange(terms)[column]
    mass = np.nan_to_num(np.exp(model.density_anywhere(points, at)))
    points = np.where(mass > 0, points, first)
    if np.all(last < first + terms):
        return points, mass
    # What is too wide to add term by term is smooth enough to integrate.
    rest = np.exp(model.upper_anywhere(first + terms - 1, at))
    far = model.inverse(np.minimum(1 - rest * levels, 1 - 2.0**-53), at)
    return np.concatenate([points, far]), np.concatenate([mass, rest * weights])


def moments(model: Declaration, at: At) -> tuple[Real, Real]:
    """The mean and variance. One that the outermost points still add to diverges."""
    points, weights = nodes(model, at)

    def total(values: Array) -> Real:
        terms = weights * values
        size = np.abs(terms)
        edge = 1e-3 * size.sum(axis=0)
        below, above = (size[0] > edge) & (weights[0] < 1e-12), (size[-1] > edge) & (weights[-1] < 1e-12)
        return terms.sum(axis=0) + np.where(below, terms[0] * np.inf, 0) + np.where(above, terms[-1] * np.inf, 0)

    mean = total(points)
    return mean, np.where(np.isinf(mean), np.inf, total((points - mean) ** 2))
