"""What mixtures of numbers and mixtures of rows share: how components and weights are given and named."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import as_vector, require_whole_number
from thetahat.errors import DataError

MOST_COMPONENTS = 20
MOST_RELABELLINGS = 120  # every order of five components


def listed(components: Sequence[Any], k: Any) -> list[Any]:
    """The components that the arguments of `Mixture` stand for."""
    found = list(components[0] if len(components) == 1 and isinstance(components[0], list | tuple) else components)
    count = len(found) if k is None else require_whole_number(k, "k", 1)
    if not found or (k is None and count == 1) or len(found) not in (1, count):
        raise DataError(
            "A mixture takes one family and a number, as in th.Mixture('normal', k=2), or each component in turn, as "
            "in th.Mixture(th.Gamma(), th.Normal())."
        )
    if count > MOST_COMPONENTS:
        raise DataError(f"A mixture takes at most {MOST_COMPONENTS} components, not {count}.")
    return found * (count // len(found))


def named_weights(weights: Any, k: int) -> dict[str, float]:
    """The `weights=` of a mixture by name."""
    if weights is None:
        return {}
    if len(values := as_vector(weights, "weights")) != k:
        raise DataError(f"weights has {len(values)} values, but the mixture has {k} components.")
    return {f"weight_{j + 1}": float(value) for j, value in enumerate(values)}


def numbered(values: Mapping[str, Any], j: int) -> dict[str, Any]:
    """Component j's values under their names in the mixture, which count from 1."""
    return {f"{name}_{j + 1}": value for name, value in values.items()}


def unnumbered(values: Mapping[str, Any], j: int) -> dict[str, Any]:
    """The inverse of `numbered`, leaving out the weight and the other components."""
    suffix = f"_{j + 1}"
    return {n.removesuffix(suffix): v for n, v in values.items() if n.endswith(suffix) and n != f"weight{suffix}"}


def mixture_name(components: Sequence[Any]) -> str:
    """Such as "normal_mixture" or "gamma_normal_mixture"."""
    return "_".join([*dict.fromkeys(component.name for component in components), "mixture"])


def normalise(terms: Array, axis: int = 0) -> Array:
    """Turn the components' weighted log densities into responsibilities, in place. Return the log of their total."""
    top = np.maximum(terms.max(axis=axis, keepdims=True), -1e300)
    terms -= top
    # The floor keeps exp off its slow path for results that underflow.
    np.exp(np.maximum(terms, -300.0, out=terms), out=terms)
    total = terms.sum(axis=axis, keepdims=True)
    terms /= total
    return (np.where(top > -1e300, top, -np.inf) + np.log(total)).squeeze(axis)


def sorting(keys: Array, kinds: Sequence[Hashable]) -> Array:
    """For each row of `keys`, the order that sorts components of one kind among their own places."""
    order = np.empty(keys.shape, int)
    for kind in set(kinds):
        places = np.flatnonzero([other == kind for other in kinds])
        order[..., places] = places[keys[..., places].argsort(axis=-1, kind="stable")]
    return order


def relabellings(kinds: Sequence[Hashable], labels: Sequence[int]) -> list[list[int]]:
    """The orders of like components that differ in which gets which of the `labels`, by fewest swaps first."""
    orders, seen = [list(range(len(kinds)))], {tuple(labels)}
    for order in orders:
        for i, j in combinations(range(len(kinds)), 2):
            swapped = order.copy()
            swapped[i], swapped[j] = order[j], order[i]
            received = tuple(labels[place] for place in np.argsort(swapped))
            if kinds[i] == kinds[j] and received not in seen and len(orders) < MOST_RELABELLINGS:
                seen.add(received)
                orders.append(swapped)
    return orders
