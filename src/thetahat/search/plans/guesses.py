"""The summary from which a family guesses its starts: censored rows filled in, regressions taken out."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.sample import Sample, spread_rows
from thetahat.families.domains import Domain
from thetahat.families.hints import At
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.models.formulas.coded import CodedMatrix
from thetahat.models.predictors import least_squares
from thetahat.objective.layout import Layout

REWEIGHTINGS = 20
TRIALS = 300  # random subsets of rows from which a resistant trend is chosen


def stand_ins(columns: Mapping[str, Array], support: Domain) -> Array:
    """A plausible value for each row, censored or not."""
    lower = columns["y"]
    if "upper" not in columns:
        return lower
    upper = columns["upper"]
    below = (support.low + upper) / 2 if support.low > -np.inf else upper
    values = np.where(upper == np.inf, lower + support.whole, np.where(lower == -np.inf, below, (lower + upper) / 2))
    values = np.ceil(values) if support.whole else values
    usable = support.contains(values)
    fallback = np.median(values[usable]) if usable.any() else np.clip(1.0, support.low, support.high / 2)
    return np.where(usable, values, fallback)


def _side_by_side(sample: Sample) -> tuple[Array | None, Array | None]:
    """Row numbers that lay the groups out as columns, and which of them are real. None where none are needed."""
    if sample.count == 1:
        return None, None
    height = int(min(sample.sizes.max(), max(4 * sample.size // sample.count, 64)))
    steps = np.arange(height)[:, None]
    if sample.sizes.min() == sample.sizes.max():
        return sample.offsets[:-1] + steps, None
    position = np.where(sample.sizes > height, steps * sample.sizes // height, np.minimum(steps, sample.sizes - 1))
    return sample.offsets[:-1] + position, steps < sample.sizes


def summarise(layout: Layout, sample: Sample, fixed: Mapping[str, Real]) -> tuple[Summary, dict[str, Array]]:
    """The summary, and for each regression the coordinates of the trend that was taken out of it."""
    model, columns = layout.model, sample.columns
    values, trends = _detrend(layout, sample, stand_ins(columns, model.support))
    rows, real = _side_by_side(sample)

    def arrange(column: Array) -> Array:
        return column if rows is None else column[rows]

    values = arrange(values)
    weights = arrange(columns["weights"]) if "weights" in columns else None
    if real is not None:
        weights = real * 1.0 if weights is None else real * weights
    share = np.full(values.shape, 1 / len(values)) if weights is None else weights / weights.sum(axis=0)
    low, high = (sample.low[0], sample.high[0]) if rows is None else (sample.low, sample.high)
    if trends or sample.censored:
        low = np.minimum(low, values.min(axis=0)) if trends else np.where(low < np.inf, low, values.min(axis=0))[()]
        high = np.maximum(high, values.max(axis=0))
        if trends and not model.hints.threshold:
            low, high = values.min(axis=0), values.max(axis=0)
    summary = Summary(values, share, low, high, fixed, weights is None, not (sample.censored or model.is_truncated))
    summary.detrended = bool(trends)
    for name in layout.column:
        column = arrange(columns[f"given:{name}"])
        summary.known = {
            **summary.known,
            name: column if model.parameters[name].role == "data" else summary.mean(column),
        }
    return summary, trends


def _detrend(layout: Layout, sample: Sample, values: Array) -> tuple[Array, dict[str, Array]]:
    """Take a least-squares trend out of the values, where a regression moves them or their logs along."""
    model = layout.model
    for name in layout.regressed:
        role, link = model.parameters[name].role, model.link(name).name
        positive = model.support.low == 0 and not model.discrete and model.support.high == np.inf
        # What a positive family regresses by default, if it has neither units nor bounds, is the log of a scale.
        log_scale = name == model.regressand and role == "shape" and model.parameters[name].link.name == "identity"
        logged = positive and (link == "identity" if log_scale else (role, link) == ("scale", "log"))
        moved = (role, link) == ("location", "identity") and name != model.hints.threshold
        if sample.count > 1 or not (logged or moved):
            continue
        design, offset = sample.columns[f"design:{name}"], sample.columns.get(f"offset:{name}", 0.0)
        target = (
            np.log(np.maximum(values, 1e-3 * values.mean()) if model.support.has_low else values) if logged else values
        ) - offset
        trend = least_squares(design, target, sample.columns.get("weights", 1.0))
        residuals = target - trend @ design
        return np.exp(residuals) if logged else residuals, {name: trend}
    return values, {}


def resistant_trends(model: Model, sample: Sample, name: str) -> list[tuple[Array, Array, float]]:
    """Among exact fits to a few rows, the trends nearest to half of them all: with residuals, and how near."""
    design, rng = sample.columns[f"design:{name}"], np.random.default_rng(0)
    target = stand_ins(sample.columns, model.support) - sample.columns.get(f"offset:{name}", 0.0)
    centred = At(**dict.fromkeys(model.parameters, 0.0))
    if isinstance(design, CodedMatrix):  # a few rows would miss most levels
        trend = _least_absolute(design, target, sample.columns.get("weights", 1.0))
        residuals = model.canonical(target - trend @ design, centred)
        return [(trend, residuals, float(np.median(np.abs(residuals))))]
    # Rows are drawn by rank, so that their order does not matter.
    order = target.argsort()
    rows = order[rng.integers(len(target), size=(TRIALS if len(design) < 30 else 20, len(design)))]
    # An angle may have wrapped round, so try it a turn either way; other values come back as they were.
    turns = 2 * np.pi * rng.integers(-1, 2, size=rows.shape)
    targets = target[rows] + (turns - model.canonical(turns, centred))
    trends = (np.linalg.pinv(design.T[rows], rcond=1e-10) @ targets[..., None])[..., 0]
    judges = order[spread_rows(len(target), min(len(target), 300))]
    misfits = np.abs(model.canonical(target[judges] - trends @ design[:, judges], centred))
    widths = [np.median(misfits, axis=1)]
    if len(design) + 2 < len(target) < 30:
        # Among so few, two rows beyond an exact fit are enough to hold a peak.
        widths.append(np.sort(misfits, axis=1)[:, len(design) + 1])
    return [
        (trends[best], model.canonical(target - trends[best] @ design, centred), width[best])
        for width in widths
        for best in _least_distinct(width)
    ]


def _least_absolute(design: CodedMatrix, target: Array, weights: Array | float) -> Array:
    """Nearly the trend with the least absolute residuals, by reweighted least squares."""
    trend = least_squares(design, target, weights)
    for _ in range(REWEIGHTINGS):
        misfits = np.abs(target - trend @ design)
        trend = least_squares(design, target, weights / np.maximum(misfits, 0.1 * np.median(misfits) or 1.0))
    return trend


def _least_distinct(misfit: Array) -> Array:
    """Where the three least values are. The same rows, drawn twice, count once."""
    return np.unique((misfit / misfit.max()).astype(np.float32), return_index=True)[1][:3]


def repairs(layout: Layout, theta: Array, unit: Array) -> Array:
    """Alternatives to impossible starts: wider scales, shapes nearer zero, and locations further out."""
    tries = []
    for attempt, side in product(range(1, 13), (0, 1, -1)):
        moved = theta.copy()
        for j, name in enumerate(layout.coordinates):
            if layout.located[j]:
                moved[:, j] += side * 3.0**attempt * unit[:, j]
            elif layout.linear[j]:
                moved[:, j] *= 0.3**attempt
            else:
                moved[:, j] += attempt**1.5 * (1 if name in layout.scales else side)
        tries.append(moved)
    return np.array(tries)
