"""The two steps of EM for a mixture of single numbers, with any censoring, weights and formulas."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import Sample
from thetahat.families.continuous.far_tails import LOWER, UPPER
from thetahat.families.hints import At, Values
from thetahat.models.composites.components import normalise, numbered, unnumbered
from thetahat.models.composites.mixture import Mixture
from thetahat.models.composites.truncated import Truncated
from thetahat.models.predictors import tiled
from thetahat.objective.layout import stack
from thetahat.search.climb import climb
from thetahat.search.plans.model import ModelSearch
from thetahat.search.solvers import Path

if TYPE_CHECKING:
    from thetahat.search.mixtures.plan import MixtureSearch

MOST_STEPS = 1000
STILL = 1e-9  # the gain for each row at which plain EM hands over to Newton's method


def component_logs(mixture: Mixture, at: At, columns: Mapping[str, Array]) -> tuple[Array, Array]:
    """Each component's log likelihood for each row, and its log weight, both as (runs, components, rows)."""
    y = columns["y"]
    logs = mixture.densities(y, at)
    if "upper" in columns:
        ranges = mixture.probabilities(y, columns["upper"], at)
        logs = [np.where(y == columns["upper"], *pair) for pair in zip(logs, ranges, strict=True)]
    weights = np.stack(np.broadcast_arrays(*map(np.atleast_2d, mixture.log_weights(at))), axis=1)
    stacked = np.stack(np.broadcast_arrays(*logs, weights[:, 0])[:-1], axis=1)
    return np.fmax(stacked, -np.inf, out=stacked), weights


def expect(
    search: MixtureSearch, theta: Array, which: Array, columns: Mapping[str, Array]
) -> tuple[Array, Array, Array]:
    """The components' log likelihoods and log weights, and the responsibilities, for columns of (runs or 1, rows)."""
    at = search.parameters.in_rows(theta, which, columns)
    values = {key: search.model.in_base_units(columns[key], at) for key in ("y", "upper") if key in columns}
    logs, weights = component_logs(search.mixture, at, values)
    if search.limits:  # among the rows that can be seen, each component is truncated and has another weight
        chances = np.stack(np.broadcast_arrays(*search.mixture.log_chances_seen(search.model, at)), axis=1)
        logs, weights = np.fmax(logs - chances, -np.inf), weights + chances
        if search.layout.charts and search.layout.charts[0].dependent:  # a weight itself may have underflowed
            weights = np.pad(theta[:, : search.mixture.k - 1], ((0, 0), (0, 1)))[:, :, None]
        weights = weights - np.logaddexp.reduce(weights, axis=1, keepdims=True)
    logs = np.broadcast_to(logs, (len(theta), *logs.shape[1:]))
    normalise(shares := logs + weights, 1)
    return logs, weights, shares


def for_all_runs(sample: Sample) -> dict[str, Array]:
    """A lone sample's columns as `expect` takes them."""
    return {key: column[..., None, :] for key, column in sample.columns.items()}


def _component_search(search: MixtureSearch, j: int, shares: Array, least: float) -> ModelSearch:
    """Component j's own likelihood, with a group for each run, weighted by its responsibilities."""
    component, columns = search.mixture.components[j], search.sample.columns
    possible = search.held_by(j)
    kept = possible & (shares > least)
    kept[~kept.any(axis=1)] = possible | ~possible.any()
    run, row = np.nonzero(kept)
    own = {key: columns[key] for key in ("y", "upper") if key in columns} | unnumbered(columns, j)
    if search.limits and not (component.is_truncated or search.hints.threshold):
        component = Truncated(component, *map(search.limits.get, (LOWER, UPPER)))
        own |= {key: columns[key] for name in search.limits if (key := f"given:{name}") in columns}
    own = {key: column.take(row, axis=-1) for key, column in own.items()}
    own["weights"] = (shares * columns.get("weights", 1.0))[run, row]
    sample = Sample(own, run.searchsorted(np.arange(len(shares) + 1)))
    return ModelSearch(component, sample, unnumbered(search.designs, j))


def _weight_search(search: MixtureSearch, name: str, shares: Array) -> ModelSearch:
    """The regression of a weight: each row is both a success and a failure, weighted by its responsibilities."""
    columns, (runs, _, rows) = search.sample.columns, shares.shape
    own = {
        f"{kind}:p": tiled(columns[key], 2 * runs)
        for kind in ("design", "offset")
        if (key := f"{kind}:{name}") in columns
    }
    own["y"] = np.tile(np.repeat([1.0, 0.0] if name == "weight_1" else [0.0, 1.0], rows), runs)
    own["weights"] = (shares * columns.get("weights", 1.0)).ravel()
    model = search.mixture.membership(name)
    return ModelSearch(model, Sample(own, np.arange(runs + 1) * 2 * rows), {"p": search.designs[name]})


def assemble(search: MixtureSearch, values: Values, slots: Mapping[str, Array], runs: int) -> Array:
    """A lone problem's coordinates for several runs, from values and the coordinates of regressions."""
    scalars = stack(search.layout.locate({**search.plain_guess, **values}, search.parameters.constants[0]), runs)
    theta = np.nan_to_num(np.hstack([scalars, *(slots[name] for name in search.slots)]), posinf=9, neginf=-9)
    return search.before_truncation(theta)


def maximise(search: MixtureSearch, shares: Array, previous: Array | None = None) -> Array:
    """The M step of a lone problem for each of some partitions: from `previous` coordinates, or else a rough one."""
    slots: dict[str, Array] = {}
    mixture, runs, values = search.mixture, len(shares), {}
    totals = shares @ search.sample.columns.get("weights", np.ones(search.sample.size))
    for j in search.active:
        values[f"weight_{j + 1}"] = totals[:, j] / totals.sum(axis=1)
        part = _component_search(search, j, shares[:, j], 1e-5 if previous is None else 1e-100)
        if not part.size:
            continue
        if previous is None:
            start = part.starts()[0]
        else:
            start = part.locate(unnumbered(vars(search.at(previous, np.zeros(1, int))), j))
            for name, slot in part.slots.items():
                start[:, slot] = previous[:, search.slots[f"{name}_{j + 1}"]]
        theta = climb(part.problem, start[None], most=12, flat=1e-4).theta
        values |= numbered(part.parameters.common(theta, np.arange(runs)), j)
        slots |= numbered({name: theta[:, slot] for name, slot in part.slots.items()}, j)
    for name in search.slots.keys() & set(mixture.weight_names):
        part = _weight_search(search, name, shares if previous is not None else 0.1 + 0.8 * shares)
        slots[name] = climb(part.problem, part.starts(), most=30).theta
    return assemble(search, values, slots, runs)


def plain_em(search: MixtureSearch, theta: Array) -> Path:
    """The path of a lone problem under unaccelerated EM, until it all but stops."""
    only, columns = np.zeros(1, np.int64), for_all_runs(search.sample)
    path: Path = []
    for _ in range(MOST_STEPS):
        value = float(search.likelihood.evaluate(theta[None], only)[0, 0])
        if path and not value > path[-1][1] + STILL * search.sample.nobs[0]:
            break
        path.append((theta, value))
        theta = maximise(search, expect(search, theta[None], only, columns)[2], theta[None])[0]
    return path
