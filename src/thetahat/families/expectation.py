"""Expected values under any distribution, by quadrature over its quantiles."""

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.families.declaration import Declaration
from thetahat.families.hints import At
from thetahat.numerics.quadrature import tanh_sinh
from thetahat.numerics.roots import least_double

MOST_TERMS = 20_000  # probabilities of counts that are added one by one, over all rows
SHORT_TABLE = 64  # counts from the least; where they hold all the mass, no quantile need be sought
NEGLIGIBLE = 1e-15


# Out to where 1 - u can no longer be told from 1; and to 1e-275, for a heavy tail.
_NEAR, _FAR = tanh_sinh(100), tanh_sinh(192)


def _along_first_axis(values: Array, shape: tuple[int, ...]) -> Array:
    return values.reshape(-1, *(1,) * len(shape)) + np.zeros(shape)


def _exceeded_with(chance: Array, model: Declaration, at: At) -> Array:
    """The upper quantiles, for chances too small to take from 1."""
    return least_double(lambda x: ~(model.upper_anywhere(x, at) > np.log(chance)), chance.shape)


def nodes(model: Declaration, at: At, far: bool = False) -> tuple[Array, Array]:
    """Points and weights along the first axis, so that E f(Y) = sum(weights * f(points), axis=0)."""
    shape = np.broadcast_shapes(*map(np.shape, vars(at).values()))
    if parts := model.parts(at):  # between distant components the quantiles jump, which no one rule can follow
        owns = [At(**{name: value + np.zeros(shape) for name, value in vars(own).items()}) for _, _, own in parts]
        points, shares = zip(*(nodes(part[1], own, far) for part, own in zip(parts, owns, strict=True)), strict=True)
        return np.concatenate(points), np.concatenate([part[0] * s for part, s in zip(parts, shares, strict=True)])
    levels, weights = (_along_first_axis(part, shape) for part in (_FAR if far else _NEAR))
    if model.discrete:
        return _count_nodes(model, at, levels, weights)
    if far:
        return np.where(levels < 0.5, model.inverse(levels, at), _exceeded_with(levels[::-1], model, at)), weights
    if kinks := model.hints.kinks:  # a rule for each side of the corner
        cut = np.exp(model.lower_anywhere(getattr(at, kinks[0]) + np.zeros(shape), at))
        levels = np.clip(np.concatenate([cut * levels, cut + (1 - cut) * levels]), 2.0**-53, 1 - 2.0**-53)
        weights = np.concatenate([cut * weights, (1 - cut) * weights])
    return model.inverse(levels, at) + np.zeros(shape), weights


def _count_nodes(model: Declaration, at: At, levels: Array, weights: Array) -> tuple[Array, Array]:
    """The likely counts with their probabilities, and the rule's nodes for what lies beyond too many of those."""
    shape = levels.shape[1:]
    first = np.ceil(model.ends(at)[0]) + np.zeros(shape)
    last = first + SHORT_TABLE - 1
    if not np.isfinite(first).all() or np.any(model.upper_anywhere(last, at) > np.log(NEGLIGIBLE)):
        first, last = (model.inverse(np.full(shape, q), at) for q in (NEGLIGIBLE, 1 - NEGLIGIBLE))
    terms = int(min(np.max(last - first) + 1, max(MOST_TERMS // first.size, 200)))
    points = first + _along_first_axis(np.arange(terms), shape)
    mass = np.nan_to_num(np.exp(model.density_anywhere(points, at)))
    points = np.where(mass > 0, points, first + mass.argmax(axis=0))  # any function of the model is finite there
    if np.all(last < first + terms):
        return points, mass
    # What is too wide to add term by term is smooth enough to integrate.
    rest = np.exp(model.upper_anywhere(first + terms - 1, at))
    beyond = np.floor(_exceeded_with(np.maximum(rest * levels[::-1], 1e-300), model, at))
    return np.concatenate([points, beyond]), np.concatenate([mass, rest * weights])


def moments(model: Declaration, at: At) -> tuple[Real, Real]:
    """The mean and variance. One that the outermost points still add to diverges."""
    points, weights = nodes(model, at)
    squares = weights * (points - points[len(points) // 2]) ** 2
    if not np.all((not model.discrete) * squares[0] + squares[-1] <= 1e-11 * squares.sum(axis=0)):
        points, weights = nodes(model, at, far=True)

    def total(values: Array) -> Real:
        terms = np.where(weights > 0, weights * values, 0.0)
        size = np.abs(terms)
        edge = 1e-3 * size.sum(axis=0)
        below, above = (size[0] > edge) & (weights[0] < 1e-12), (size[-1] > edge) & (weights[-1] < 1e-12)
        return terms.sum(axis=0) + np.where(below, terms[0] * np.inf, 0) + np.where(above, terms[-1] * np.inf, 0)

    mean = total(points)
    return mean, np.where(np.isinf(mean), np.inf, total((points - mean) ** 2))
