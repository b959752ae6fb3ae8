"""Starts for a lone mixture of single numbers, from a search over partitions of its rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.condensed import condense
from thetahat.estimate.em import assemble, component_logs, maximise
from thetahat.estimate.partitions import Partitions
from thetahat.families.declaration import At, Values
from thetahat.families.summary import Summary
from thetahat.models.components import normalise
from thetahat.models.spikes import spiked

MANY_PEAKS = 1000  # rows up to which a sample has shallow peaks that compete with the plain ones
MOST_WINDOWS = 40


def screened(problem: Any, rng: np.random.Generator, dense: list[tuple[float, float]]) -> Array:
    """The best ends of many runs of EM, whose M step is each family's own quick start. Some try the `dense` ranges."""
    mixture, active, summary = problem.mixture, problem.active, problem.summary
    by_row = {name: value for name, value in summary.known.items() if np.ndim(value) and name in mixture.parameters}
    x, share = summary.x - problem.plain_guess.get("shift", 0.0), summary.share
    if not by_row:
        x, share = condense(x, share, mixture.discrete)
    known = {**summary.known, **{name: value[:, None] for name, value in by_row.items()}}
    counts = share[None] * problem.counted[0]

    def guess(partitions: Array) -> Values:
        shape, ends = (len(x), len(partitions)), np.ones(len(partitions))
        y = Summary(np.broadcast_to(x[:, None], shape), share[:, None], x.min() * ends, x.max() * ends, known, False)
        return mixture.guess(y, {j: partitions[:, place].T for place, j in enumerate(active)})

    def step(partitions: Array) -> tuple[Array, Array]:
        at = At(
            **{
                name: value.T if name in by_row else np.reshape(value, (-1, 1))
                for name, value in guess(partitions).items()
            }
        )
        logs, weights = component_logs(mixture, at, {"y": x})
        weights = np.broadcast_to(weights, (len(partitions), mixture.k, 1))[:, active]
        logs = np.broadcast_to(logs, (len(partitions), mixture.k, len(x)))[:, active]
        heights = normalise(shares := logs + weights, 1) @ counts[0]
        if problem.shrinks.any():
            shrinks, weights = problem.shrinks[active], np.exp(weights[:, :, 0])
            heights[spiked(x[None], counts, logs, weights, shares, shrinks, problem.positive)] = -np.inf
        return np.where(heights < np.inf, heights, -np.inf), shares

    positive = mixture.support.low == 0 and x.max() > 30 * np.median(x)  # clusters of such values show in their logs
    points = np.log(x + x[x > 0].min()) if positive else x
    hints = [(x >= low) & (x <= high) for low, high in dense]
    partitions, alike = Partitions(points[None], share, len(active), rng, hints), len(set(problem.kinds)) == 1
    # A small sample has more peaks, and each costs less to find.
    count = min(len(active) * (24 if problem.counted[0] < 2000 else 10 if problem.counted[0] < 20_000 else 6), 96)
    pool = partitions.explore(step, count, 2 + count // 5, alike, 0.01)[1]
    if hints and len(pool):  # in a large sample, EM's slow approach can hide what a narrow component gains
        pool = np.concatenate([pool, step(partitions.varied(pool, 0))[1]])
    if not (problem.exact_steps and len(pool)):
        pool = np.concatenate([pool, partitions.fresh(3 * len(active))])
    if problem.counted[0] <= MANY_PEAKS:
        pool = np.concatenate([pool, _windowed(partitions, pool[:1], rng, alike)])
    if mixture.discrete:  # a few extra counts at either end of the range may deserve a component
        ends = Partitions(points[None], share, len(active), rng, [x == x.min(), x == x.max()])
        pool = blurred(np.concatenate([pool, ends.varied(pool[:1], 0)]), share)
    return assemble(problem, guess(pool), {}, len(pool))


def blurred(partitions: Array, share: Array, trace: float = 1e-2) -> Array:
    """Partitions in which each component has a `trace` of every row.

    The verdict knows an edge, such as a rate of zero, by seeing a run travel there, so none may start on it.
    """
    partitions = partitions + trace * (partitions @ share)[..., None]
    return partitions / partitions.sum(axis=-2, keepdims=True)


def _windowed(partitions: Partitions, best: Array, rng: np.random.Generator, alike: bool) -> Array:
    """The best partition with one component moved to each of some overlapping stretches of the rows.

    Newton's method climbs these directly: EM with a rough M step drifts off a shallow peak before it is seen.
    """
    x, k = partitions.points[0], partitions.k
    order, ranks = x.argsort(), np.empty(len(x))
    ranks[order] = partitions.share[order].cumsum() - partitions.share[order] / 2
    windows = [abs(ranks * parts - middle / 2) <= 0.5 for parts in (3, 7) for middle in range(1, 2 * parts)]
    windows += [window for share in (0.07, 0.12, 0.25) for window in _tightest(x[order], x, share)]
    moved = Partitions(partitions.points, partitions.share, k, rng, [w for w in windows if w.any()]).varied(best, 0)
    # With two like components, it makes no difference which of them moves.
    return moved[::2] if alike and k == 2 else moved[rng.permutation(len(moved))[:MOST_WINDOWS]]


def _tightest(ordered: Array, x: Array, share: float) -> list[Array]:
    """The three narrowest stretches that each hold this share of the values, and do not overlap."""
    size = min(max(int(share * len(x)), 3), len(x) - 1)
    windows: list[Array] = []
    widths = (ordered[size:] - ordered[: len(x) - size]).astype(float)
    while len(windows) < 3 and np.isfinite(widths).any():
        first = int(widths.argmin())
        windows.append((x >= ordered[first]) & (x <= ordered[first + size]))
        widths[max(first - size, 0) : first + size + 1] = np.inf
    return windows


def scattered(problem: Any, rng: np.random.Generator) -> Array:
    """Many starts that EM has not touched, for when it has slid from every other onto a spike."""
    y, k = problem.summary, len(problem.active)
    partitions = Partitions(y.x[None], y.share, k, rng)
    fresh = partitions.fresh(12 * k)
    guesses = []
    for partition in np.concatenate([fresh, partitions.varied(fresh[::-1], 12 * k)]):
        shares = dict(zip(problem.active, blurred(partition, y.share, 10 ** rng.uniform(-3, -0.5)), strict=True))
        guesses.append(problem.locate({**problem.plain_guess, **problem.mixture.guess(y, shares)})[0])
    return np.array(guesses)


def refitted(problem: Any, rng: np.random.Generator, count: int) -> Array:
    """Starts from fitting each component to its part of the rows, as formulas and censoring need."""
    columns, k = problem.sample.columns, len(problem.active)
    x = problem.stand_ins
    weights = columns.get("weights", np.ones(len(x)))
    shares = Partitions(x[None], weights, k, rng).fresh(count)
    if designs := [column for key, column in columns.items() if key.startswith("design:")]:
        design = np.vstack([np.ones(len(x)), *designs])
        residuals = x - np.linalg.lstsq(design.T, x)[0] @ design
        # Lines that cross share no slice of the values or the residuals, so some start from a few random rows each.
        few = rng.random((count, k, len(x))) < (3 + max(map(len, designs))) / len(x)
        shares = np.concatenate(
            [shares[::2], Partitions(residuals[None], weights, k, rng).fresh(count // 2), few + 1e-3]
        )
    whole = np.zeros((len(shares), problem.mixture.k, len(x)))
    whole[:, problem.active] = shares
    return maximise(problem, whole)
