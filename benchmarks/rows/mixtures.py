"""Mixtures against scikit-learn, which is given just the iterations that it needs to reach our likelihood."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from timing import Row

import thetahat as th

ROWS = 200_000
SAME = 0.01  # log-likelihoods this close count as the same


def three_normals() -> np.ndarray:
    """One column, in which the components overlap."""
    rng = np.random.default_rng(0)
    label = rng.choice(3, ROWS, p=[0.5, 0.3, 0.2])
    return rng.normal(np.array([0.0, 3.0, 7.0])[label], np.array([1.0, 0.7, 1.5])[label])


def five_clusters() -> np.ndarray:
    """Eight correlated columns, in which the clusters overlap."""
    rng = np.random.default_rng(0)
    label = rng.choice(5, ROWS, p=[0.3, 0.25, 0.2, 0.15, 0.1])
    means, roots = rng.normal(0, 1.2, (5, 8)), np.eye(8) + rng.normal(0, 0.25, (5, 8, 8))
    return means[label] + np.einsum("nij,nj->ni", roots[label], rng.standard_normal((ROWS, 8)))


def jobs(y: np.ndarray, family: str, k: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Our fit, and the peer's with as many iterations as a trial run shows that it needs."""
    from sklearn.mixture import GaussianMixture

    table = y.reshape(ROWS, -1)

    def ours() -> float:
        fit = th.fit(y, th.Mixture(family, k=k))
        assert np.isfinite(fit.se["weight_1"])
        return fit.loglik

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = GaussianMixture(k, tol=1e-10, max_iter=500, random_state=0).fit(table).lower_bounds_
    reached = np.flatnonzero(ROWS * np.array(path) > ours() - SAME)
    steps = int(reached[0]) if len(reached) else len(path)

    def peer() -> Callable[[], float]:
        model = GaussianMixture(k, tol=0, max_iter=max(steps, 1), random_state=0).fit(table)
        return lambda: ROWS * model.score(table)

    return ours, peer


def rows() -> Iterator[Row]:
    """The rows of this area."""
    yield Row("Three normals mixed, 200,000 rows", "scikit-learn", 20, lambda: jobs(three_normals(), "normal", 3))
    yield Row(
        "Five normals of 8 columns mixed, 200,000 rows",
        "scikit-learn",
        5,
        lambda: jobs(five_clusters(), "multivariate_normal", 5),
    )
