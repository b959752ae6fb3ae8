"""Starting values for a family that declares none, and what its parameters' units are."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.families.custom.function import probes
from thetahat.families.declaration import End
from thetahat.families.domains import Domain
from thetahat.families.hints import Values
from thetahat.families.summary import Summary

Density = Callable[..., Array]

POINTS = 24  # quantiles that stand for a sample
MOST_COMBINATIONS = 2000
MOST_GUESSES = 12
MOST_FOR_UNITS = 6  # parameters
INWARD: dict[End, int] = {"low": 1, "high": -1}


def find_units(density: Density, ranges: tuple[Domain, ...]) -> tuple[list[bool], list[int] | None]:
    """Which parameters move with a shift of the data, and the power of the data's units that each is in.

    The powers are None unless a change of units is just a change of the parameters.
    """
    support, *domains = ranges
    x, *parameters = probes(ranges)
    x, parameters = x[:, :2], [values[:2] for values in parameters]
    wanted = density(x, *parameters)
    usable = np.isfinite(wanted)
    located = [False] * len(domains)
    if support.whole or len(domains) > MOST_FOR_UNITS or usable.sum() < 4 or not domains:
        return located, None

    def first_match(
        options: list[tuple[int, ...]], move: Callable[[Real, Real], Real], gain: float
    ) -> list[int] | None:
        tries = np.array(list(product(*options)))
        found = density(move(x, 1), *(move(p, t[:, None, None]) for p, t in zip(parameters, tries.T, strict=True)))
        matches = (np.isclose(found + gain, wanted, rtol=1e-8, atol=1e-8) | ~usable).all(axis=(1, 2))
        return tries[matches.argmax()].tolist() if matches.any() else None

    if support.link.name == "identity":
        options: list[tuple[int, ...]] = [(0, 1) if domain.link.name == "identity" else (0,) for domain in domains]
        located = [bool(moves) for moves in first_match(options, lambda value, t: value + 0.37 * t, 0.0) or located]
    if support.link.name not in ("identity", "log"):
        return located, None
    powers = (0, 1, -1, 2, -2) if len(domains) < 5 else (0, 1, -1)
    scalable = [domain.link.name in ("identity", "log") for domain in domains]
    options = [(1,) if moves else powers if free else (0,) for moves, free in zip(located, scalable, strict=True)]
    return located, first_match(options, lambda value, t: value * 1.3**t, np.log(1.3))


def find_pins(density: Density, ranges: tuple[Domain, ...]) -> dict[int, End]:
    """The parameters that are an end of the support, and that the likelihood always pushes against the data."""
    x, *parameters = probes(ranges)
    values, pins = density(x, *parameters), {}
    inside = np.isfinite(values)
    possible = inside.any(axis=0)
    for j, end in enumerate(parameters if not ranges[0].whole and not inside.all() and possible.any() else ()):
        for name, way in INWARD.items():
            within, beyond = (density(end + side * 1e-12 * np.abs(end), *parameters) for side in (way, -way))
            closer = density(x, *parameters[:j], end + (x - end) / 2, *parameters[j + 1 :])
            if (np.isfinite(within) & ~np.isfinite(beyond))[possible].all() and (closer > values)[inside].all():
                nearer = density(end + way * 1e-9 * np.abs(end), *parameters)
                if (np.abs(nearer - within) < 1e-4)[possible].all():  # a jump, not a pole
                    pins[j] = name
    return pins


def quantiles(y: Summary) -> Array:
    """`POINTS` values that stand for each sample, the first and last being its ends: (points, samples)."""
    inner = [y.quantile(q) for q in (np.arange(1, POINTS - 1) + 0.5) / POINTS]
    ends = np.minimum(y.low, y.x.min(axis=0)), np.maximum(y.high, y.x.max(axis=0))
    return np.array([ends[0], *inner, ends[1]]).reshape(POINTS, -1)


def candidates(domain: Domain, power: int | None, x: Array) -> list[Real]:
    """Plausible values for a parameter, given `quantiles`. Round numbers are avoided: formulas are singular there."""
    if np.isfinite(domain.high - domain.low):
        return [domain.link.inverse(eta) for eta in (0.1, -1.5, 1.5)]
    low, high, median = x[0], x[-1], x[POINTS // 2 - 1 : POINTS // 2 + 1].mean(axis=0)
    spread = (x[3 * POINTS // 4] - x[POINTS // 4]) / 1.35
    spread = np.where(spread > 0, spread, np.where(high > low, (high - low) / 4, np.abs(median) + (median == 0)))
    size, line = np.where(median != 0, np.abs(median), spread), domain.link.name == "identity"
    places = [median + 0.013 * spread, *(x[k * POINTS // 8] + 0.013 * spread for k in (1, 7))]
    places += [low - 0.3 * spread, high + 0.3 * spread]
    if domain.role == "location":
        return places
    ratio = size / spread
    shapes = [0.11, -0.11, 1.1, -1.1, 3.1] if line else [1.1, 0.4, 2.6, 7.0, 1.2 * ratio, 1.01 * ratio**2]
    sizes = [1.01 * spread, 1.01 * size, 0.3 * spread, spread / ratio, 0.9 * np.abs(low), 1.1 * np.abs(high)]
    if power == 0:
        values = shapes
    elif power is not None:
        values = [way * value**power for value in sizes for way in ((1, -1) if line else (1,))]
    elif line:
        values = [*shapes, *places[:4], np.log(size) + 0.01, -np.log(size), np.log(spread), 0.1 / size]
    else:
        values = [*shapes, *sizes[:2], *sizes[4:], 1 / spread, 1 / size, spread**2, 1 / ratio, size**-2.0]
    if line:
        return values
    return [domain.low + value if domain.high == np.inf else domain.high - value for value in values]


@lru_cache(64)
def _combinations(counts: tuple[int, ...]) -> Array:
    if np.prod(counts, dtype=float) <= MOST_COMBINATIONS:
        return np.array(list(product(*map(range, counts))), int).reshape(-1, len(counts))
    return np.random.default_rng(0).integers(counts, size=(MOST_COMBINATIONS, len(counts)))


def rank_guesses(density: Density, choices: Mapping[str, Sequence[Real]], x: Array) -> list[Values]:
    """The best combinations of each parameter's choices, for each column of `quantiles`, best first."""
    count = x.shape[1]
    tables = [np.array([value + np.zeros(count) for value in values]) for values in choices.values()]
    if not tables:
        return [{}]

    def heights(tries: Array, samples: Array) -> Array:
        values = [table[column][:, None, samples] for table, column in zip(tables, tries.T, strict=True)]
        total = np.broadcast_to(density(x[:, samples], *values), (len(tries), POINTS, len(samples))).sum(axis=1)
        return np.where(np.isfinite(total), total, -np.inf)

    # A batch shares the combinations that suit a few of its samples.
    tries, some = _combinations(tuple(map(len, tables))), np.arange(0, count, -(-count // 4))
    first = heights(tries, some)
    tries = tries[np.unique(np.concatenate([_varied(tries, column) for column in first.T]))]
    order = np.argsort(-heights(tries, np.arange(count)), axis=0, kind="stable")[:MOST_GUESSES]
    return [
        {
            name: table[tries[rank, j], np.arange(count)]
            for j, (name, table) in enumerate(zip(choices, tables, strict=True))
        }
        for rank in order
    ]


def _varied(tries: Array, heights: Array) -> list[int]:
    """The best tries, preferring those that differ from the ones already taken in more than one parameter."""
    order = np.argsort(-heights, kind="stable")[: 40 * MOST_GUESSES]
    order = order[: max(np.isfinite(heights[order]).sum(), 1)]
    taken: list[int] = []
    apart = 2 if (tries.max(axis=0) > 0).sum() > 1 else 1
    while len(order) and len(taken) < MOST_GUESSES:
        taken.append(order[0])
        order = order[(tries[order] != tries[order[0]]).sum(axis=1) >= apart]
    return taken
