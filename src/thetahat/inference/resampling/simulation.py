"""Replicates of a sample, simulated from a fit or resampled from its rows, in batches of bounded memory."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import require_whole_number
from thetahat.data.sample import GOLDEN, Sample
from thetahat.errors import DataError
from thetahat.families.hints import At
from thetahat.families.model import Model
from thetahat.inference.resampling.censoring import Censoring
from thetahat.inference.resampling.progress import progress
from thetahat.models.predictors import rearranged

BATCH_VALUES = 2**17  # numbers in one column of a batch
MOST_ROWS = 20_000_000  # that frequency weights may stand for, where each has to be simulated
SHORT_TABLE = 1024
MOST_REPLICATES = 10_000_000


@dataclass(frozen=True)
class Replicates:
    """Samples side by side. `varying` columns are (..., replicates, rows); the rest are those of `shared`.

    A weight of zero marks a row that a replicate does not have.
    """

    shared: Mapping[str, Array]
    varying: Mapping[str, Array]
    count: int

    def column(self, name: str) -> Array:
        """A column as (..., replicates, rows)."""
        if name in self.varying:
            return self.varying[name]
        return rearranged(self.shared[name], self._for_each)

    def _for_each(self, array: Array) -> Array:
        return np.broadcast_to(array[..., None, :], (*array.shape[:-1], self.count, array.shape[-1]))

    def __contains__(self, name: str) -> bool:
        return name in self.varying or name in self.shared

    def sample(self) -> Sample:
        """One sample with a group for each replicate."""
        columns = {name: self.column(name) for name in {**self.shared, **self.varying}}
        if "weights" in self.varying:
            present = columns["weights"] > 0
            offsets = np.concatenate(([0], present.sum(axis=1).cumsum()))
            kept = {name: rearranged(c, lambda a: np.ascontiguousarray(a[..., present])) for name, c in columns.items()}
            return Sample(kept, offsets)
        flat = {
            name: _end_to_end(c, float) if isinstance(c, np.ndarray) else rearranged(c, _end_to_end)
            for name, c in columns.items()
        }
        return Sample(flat, np.arange(self.count + 1) * columns["y"].shape[-1])


def _end_to_end(array: Array, dtype: type | None = None) -> Array:
    *leading, count, rows = array.shape
    return np.require(array.reshape(*leading, count * rows), dtype, ["C", "W"])


@dataclass(frozen=True)
class Source:
    """`draw(rng, count)` makes replicates, each of which holds about `size` numbers."""

    draw: Callable[[np.random.Generator, int], Replicates]
    size: int


def require_replicates(n: Any, name: str = "n") -> int:
    """An argument that counts replicates."""
    if (n := require_whole_number(n, name, 2)) > MOST_REPLICATES:
        raise DataError(f"{name} is {n:,}, but at most {MOST_REPLICATES:,} replicates can be made.")
    return n


def generator(seed: Any) -> np.random.Generator:
    """The random numbers for a `seed=` argument."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise DataError(f"seed is {seed!r}, but must be a whole number from 0 up, or a NumPy generator.") from None


def batches(source: Source, n: int, rng: np.random.Generator, most: int = MOST_REPLICATES) -> Iterator[Replicates]:
    """`n` replicates, at most `most` at a time."""
    step = int(np.clip(BATCH_VALUES // source.size, 1, most))
    for first in range(0, n, step):
        yield source.draw(rng, min(step, n - first))


def simulate(source: Source, n: int, seed: Any, measure: Callable[[Replicates], Array], task: str, most: int) -> Array:
    """`measure` of each of `n` replicates, a row for each, with a progress bar."""
    results = []
    with progress(task, n) as advance, np.errstate(all="ignore"):
        for replicates in batches(source, n, generator(seed), most):
            results.append(measure(replicates))
            advance(replicates.count)
    return np.concatenate(results)


def at_hand(sample: Sample) -> Sample:
    """The sample or, if it is in partitions, a subsample in memory."""
    return sample if sample.in_memory else sample.pilot() or sample


def _numbers_in(columns: Mapping[str, Array]) -> int:
    return max(column.size for column in columns.values())


def resampled(sample: Sample, frequencies: bool) -> Source:
    """Rows drawn with replacement. With `frequencies`, a row of weight 3 is three rows."""
    columns = sample.columns
    if frequencies and "weights" in columns:
        total = _whole_total(sample)
        share = columns["weights"] / sample.nobs[0]

        def draw(rng: np.random.Generator, count: int) -> Replicates:
            weights = rng.multinomial(total, share, count) * (sample.nobs[0] / total)
            return Replicates(columns, {"weights": weights}, count)
    else:

        def draw(rng: np.random.Generator, count: int) -> Replicates:
            rows = rng.integers(sample.size, size=(count, sample.size))
            return Replicates({}, {name: column.take(rows, axis=-1) for name, column in columns.items()}, count)

    return Source(draw, _numbers_in(columns))


def clustered(sample: Sample, codes: Array) -> Source:
    """Whole clusters drawn with replacement. `codes` numbers each row's cluster from 0."""
    clusters, weights = int(codes.max()) + 1, sample.columns.get("weights", 1.0)

    def draw(rng: np.random.Generator, count: int) -> Replicates:
        copies = rng.multinomial(clusters, np.full(clusters, 1 / clusters), count)
        return Replicates(sample.columns, {"weights": copies[:, codes] * weights}, count)

    return Source(draw, _numbers_in(sample.columns))


def _whole_total(sample: Sample) -> int:
    total, whole = sample.nobs[0], (sample.columns.get("weights", 1.0) % 1 == 0)
    if not (np.all(whole) or total >= sample.size / 2) or total > 2.0**62:
        raise DataError(
            f"The weights of {sample.size:,} rows add up to {total:.6g}, so they do not count rows that could be "
            "simulated. For survey or probability weights, fit with weight_kind='sampling'."
        )
    return max(round(total), 1)


def _rows_behind(sample: Sample, size: int) -> Array:
    """`size` row numbers, one from each stretch of the sample, so that rows appear in proportion to their weights."""
    reached, steps = np.cumsum(sample.columns.get("weights", np.ones(sample.size))), np.arange(size)
    within = 0.01 + 0.98 * (steps * steps * GOLDEN % 1)  # irregular, in case the rows come in a cycle
    return reached.searchsorted((steps + within) * (reached[-1] / size))


def on_rows(dist: Model, rows: Array | slice) -> Model:
    """A distribution with a value of some parameters for each row, on some of the rows."""
    return dist.replaced({name: value[rows] if np.ndim(value) else value for name, value in dist.given.items()})


def is_common(dist: Model) -> bool:
    """Whether every row has the same distribution."""
    return not any(np.ndim(value) for value in dist.given.values())


def simulated(sample: Sample, dist: Model, frequencies: bool, size: int | None = None) -> Source:
    """New values from `dist` for the rows of a sample, censored as they were. `size` makes fewer or more rows."""
    if frequencies and (size is not None or "weights" in sample.columns):
        total = size or _whole_total(sample)
        if table := _tabulated(sample, dist, total) or _classed(sample, dist, total):
            return table
        if total > MOST_ROWS:
            raise DataError(
                f"The weights stand for {total:,} rows, and at most {MOST_ROWS:,} can be simulated. Use "
                "kind='nonparametric', which draws new weights."
            )
        rows = _rows_behind(sample, total)
        sample = Sample({name: c.take(rows, axis=-1) for name, c in sample.columns.items() if name != "weights"})
        dist = on_rows(dist, rows)
    elif "weights" not in sample.columns and (table := _tabulated(sample, dist, sample.size)):
        return table
    at = dist.at
    censoring = Censoring(sample.columns, dist.window(at)) if sample.censored else None

    def draw(rng: np.random.Generator, count: int) -> Replicates:
        values = draw_values(dist, at, rng, (count, sample.size))
        if censoring is None:
            return Replicates(sample.columns, {"y": values}, count)
        lower, upper = censoring.apply(values, rng)
        lower = np.where((lower < upper) & (lower <= dist.support.low - dist.discrete), -np.inf, lower)
        return Replicates(sample.columns, {"y": lower, "upper": upper}, count)

    return Source(draw, _numbers_in(sample.columns))


def draw_values(dist: Model, at: At, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    """Random values, none of which has rounded onto an end that the support leaves out."""
    values, support = np.asarray(dist.draw(rng, shape, at), float), dist.support
    if support.low > -np.inf and not support.has_low:
        values = np.maximum(values, np.nextafter(support.low + 1e-300, np.inf))
    if support.high < np.inf and not support.has_high:
        values = np.minimum(values, np.nextafter(support.high, -np.inf))
    return values


def _classed(sample: Sample, dist: Model, total: int) -> Source | None:
    """New frequencies for a table of ranges, where it stands for many more rows than it has."""
    if sample.columns.keys() != {"y", "upper", "weights"} or total < 10_000 or "exact" in sample.kinds:
        return None
    lower, upper = np.unique([sample.columns["y"], sample.columns["upper"]], axis=1)
    if (upper[:-1] > lower[1:]).any():
        return None
    ends = np.unique([-np.inf, *lower, *upper, np.inf])
    share = np.nan_to_num(np.exp(dist.log_between(ends[:-1], ends[1:], dist.at)))
    return _frequencies({"y": ends[:-1], "upper": ends[1:]}, share, total)


def _frequencies(classes: Mapping[str, Array], share: Array, total: int) -> Source:
    """Tables of `total` rows, which fall into the classes with these chances."""

    def draw(rng: np.random.Generator, count: int) -> Replicates:
        weights = rng.multinomial(total, share / share.sum(), count)
        seen = weights.any(axis=0)
        return Replicates({name: c[seen] for name, c in classes.items()}, {"weights": weights[:, seen] * 1.0}, count)

    return Source(draw, len(share))


def count_quantiles(dist: Model, levels: Array) -> Array:
    """Quantiles of counts. Adding up a short table is much quicker than searching a CDF."""
    values = dist.ends(dist.at)[0] + np.arange(SHORT_TABLE, dtype=float)
    reached = np.cumsum(dist.pdf(values))
    if abs(reached[-1] - 1) < 1e-9 and dist.pdf(values[-1]) < 1e-20:
        return values[(reached / reached[-1]).searchsorted(levels)]
    return dist.quantile(levels)


def _tabulated(sample: Sample, dist: Model, total: int) -> Source | None:
    """Counts as frequency tables, where those are shorter than the rows that they stand for."""
    if not dist.discrete or not sample.columns.keys() <= {"y", "weights"}:
        return None
    first, last = count_quantiles(dist, np.array([1e-14, 1 - 1e-14]))
    if not last - first < min(total, BATCH_VALUES):
        return None
    values = np.arange(first, last + 1)
    return _frequencies({"y": values}, dist.pdf(values), total)
