"""The two steps of EM for a mixture of single numbers, with any censoring, weights and formulas."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import Sample
from thetahat.estimate.climb import climb
from thetahat.estimate.layout import columns_of, stack
from thetahat.estimate.likelihood import Likelihood
from thetahat.estimate.solvers import Path
from thetahat.families.counts import Bernoulli
from thetahat.families.declaration import At, Values
from thetahat.models.components import normalise, numbered, unnumbered
from thetahat.models.mixture import Mixture
from thetahat.models.truncated import LOWER, UPPER, Truncated

if TYPE_CHECKING:
    from thetahat.estimate.mixture import MixtureLikelihood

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
    problem: MixtureLikelihood, theta: Array, which: Array, columns: Mapping[str, Array]
) -> tuple[Array, Array, Array]:
    """The components' log likelihoods and log weights, and the responsibilities, for columns of (runs or 1, rows)."""
    values = {name: np.reshape(value, (-1, 1)) for name, value in vars(problem.at(theta, which)).items()}
    values |= {name: columns[f"given:{name}"] for name in problem.layout.column}
    for name, slot in problem.slots.items():
        predictor = (theta[:, slot].T[:, :, None] * columns[f"design:{name}"]).sum(axis=0)
        values[name] = problem.model.link(name).inverse(predictor + columns.get(f"offset:{name}", 0.0))
    if "shift" in values:
        columns = {key: columns[key] - values["shift"] for key in ("y", "upper") if key in columns}
    logs, weights = component_logs(problem.mixture, At(**values), columns)
    if problem.limits:  # among the rows that can be seen, each component is truncated and has another weight
        chances = np.stack(np.broadcast_arrays(*problem.mixture.log_chances_seen(At(**values))), axis=1)
        logs, weights = np.fmax(logs - chances, -np.inf), weights + chances
        if problem.layout.charts and problem.layout.charts[0].dependent:  # a weight itself may have underflowed
            weights = np.pad(theta[:, : problem.mixture.k - 1], ((0, 0), (0, 1)))[:, :, None]
        weights = weights - np.logaddexp.reduce(weights, axis=1, keepdims=True)
    logs = np.broadcast_to(logs, (len(theta), *logs.shape[1:]))
    normalise(shares := logs + weights, 1)
    return logs, weights, shares


def for_all_runs(sample: Sample) -> dict[str, Array]:
    """A lone sample's columns as `expect` takes them."""
    return {key: column[..., None, :] for key, column in sample.columns.items()}


def _component_problem(problem: MixtureLikelihood, j: int, shares: Array, least: float) -> Likelihood:
    """Component j's own likelihood, with a group for each run, weighted by its responsibilities."""
    component, columns = problem.mixture.components[j], problem.sample.columns
    possible = problem.held_by(j)
    kept = possible & (shares > least)
    kept[~kept.any(axis=1)] = possible | ~possible.any()
    run, row = np.nonzero(kept)
    own = {key: columns[key] for key in ("y", "upper") if key in columns} | unnumbered(columns, j)
    if problem.limits and not (component.is_truncated or "shift" in problem.model.parameters):
        component = Truncated(component, *map(problem.limits.get, (LOWER, UPPER)))
        own |= {key: columns[key] for name in problem.limits if (key := f"given:{name}") in columns}
    own = {key: column.take(row, axis=-1) for key, column in own.items()}
    own["weights"] = (shares * columns.get("weights", 1.0))[run, row]
    sample = Sample(own, run.searchsorted(np.arange(len(shares) + 1)))
    return Likelihood(component, sample, unnumbered(problem.designs, j))


def _weight_problem(problem: MixtureLikelihood, name: str, shares: Array) -> Likelihood:
    """The regression of a weight: each row is both a success and a failure, weighted by its responsibilities."""
    columns, (runs, _, rows) = problem.sample.columns, shares.shape
    own = {
        f"{kind}:p": np.tile(columns[key], 2 * runs)
        for kind in ("design", "offset")
        if (key := f"{kind}:{name}") in columns
    }
    own["y"] = np.tile(np.repeat([1.0, 0.0] if name == "weight_1" else [0.0, 1.0], rows), runs)
    own["weights"] = (shares * columns.get("weights", 1.0)).ravel()
    model = Bernoulli(p="~", link={"p": problem.model.link(name).name})
    return Likelihood(model, Sample(own, np.arange(runs + 1) * 2 * rows), {"p": problem.designs[name]})


def assemble(problem: MixtureLikelihood, values: Values, slots: Mapping[str, Array], runs: int) -> Array:
    """A lone problem's coordinates for several runs, from values and the coordinates of regressions."""
    scalars = stack(problem.layout.locate({**problem.plain_guess, **values}, problem.constants[0]), runs)
    theta = np.nan_to_num(np.hstack([scalars, *(slots[name] for name in problem.slots)]), posinf=9, neginf=-9)
    return problem.before_truncation(theta)


def maximise(problem: MixtureLikelihood, shares: Array, previous: Array | None = None) -> Array:
    """The M step of a lone problem for each of some partitions: from `previous` coordinates, or else a rough one."""
    slots: dict[str, Array] = {}
    mixture, runs, values = problem.mixture, len(shares), {}
    totals = shares @ problem.sample.columns.get("weights", np.ones(problem.sample.size))
    for j in problem.active:
        values[f"weight_{j + 1}"] = totals[:, j] / totals.sum(axis=1)
        part = _component_problem(problem, j, shares[:, j], 1e-5 if previous is None else 1e-100)
        if not part.size:
            continue
        if previous is None:
            start = part.starts()[0]
        else:
            start = part.locate(unnumbered(vars(problem.at(previous, np.zeros(1, int))), j))
            for name, slot in part.slots.items():
                start[:, slot] = previous[:, problem.slots[f"{name}_{j + 1}"]]
        theta = climb(part, start[None], most=12, flat=1e-4).theta
        values |= numbered(part.layout.values(columns_of(theta), columns_of(part.constants)), j)
        slots |= numbered({name: theta[:, slot] for name, slot in part.slots.items()}, j)
    for name in problem.slots.keys() & set(mixture.weight_names):
        part = _weight_problem(problem, name, shares if previous is not None else 0.1 + 0.8 * shares)
        slots[name] = climb(part, part.starts(), most=30).theta
    return assemble(problem, values, slots, runs)


def plain_em(problem: MixtureLikelihood, theta: Array) -> Path:
    """The path of a lone problem under unaccelerated EM, until it all but stops."""
    only, columns = np.zeros(1, np.int64), for_all_runs(problem.sample)
    path: Path = []
    for _ in range(MOST_STEPS):
        value = float(problem.evaluate(theta[None], only)[0, 0])
        if path and not value > path[-1][1] + STILL * problem.nobs[0]:
            break
        path.append((theta, value))
        theta = maximise(problem, expect(problem, theta[None], only, columns)[2], theta[None])[0]
    return path
