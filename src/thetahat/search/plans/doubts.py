"""When a likelihood's first peak cannot be trusted: it may not be the highest, or it may be a spike."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array
from thetahat.families.hints import At
from thetahat.families.model import Model
from thetahat.models.composites.components import unnumbered
from thetahat.models.predictors import linear_predictor

if TYPE_CHECKING:
    from thetahat.search.plans.model import ModelSearch

FEW_ROWS = 40  # below this, single rows can raise peaks of their own
SMALL = 60  # below this, a family that can have several peaks often does
SOME_ROWS = 1000  # and below this, outliers, ties or censoring can


def doubtful(search: ModelSearch, theta: Array, which: Array) -> Any:
    """Whether the family's other starts should be tried."""
    if has_one_peak(search.model, search.slots):
        return False
    if search.guess or misled_trend(search):
        return True
    rows, doubt = _distinct_rows(search)[which], False
    if search.hints.may_have_other_peaks:
        doubt = (rows < SMALL) | search.hints.may_have_other_peaks(
            search.at(theta, which), rows, search.layout.estimated
        )
        if not search.model.discrete:
            doubt = doubt | np.atleast_1d(search.summary.is_lumpy(_distinct_rows(search)))[which]
    if _is_plain(search):
        return doubt
    # The first start takes little account of fixed parameters, of censoring or of a regression.
    if search.hints.swept in search.layout.coordinates and _fixes_some(search):
        return True
    return doubt | (rows < (SOME_ROWS if search.hints.may_have_other_peaks else _rugged_below(search)))


def rugged(search: ModelSearch, estimated: Array) -> Array:
    """Whether starts should also be scattered. It takes more to say that there is no estimate."""
    if has_one_peak(search.model, search.slots):
        return np.zeros(search.count, bool)
    return _distinct_rows(search) < np.maximum(_rugged_below(search), np.where(estimated, 0, 4 * FEW_ROWS))


def misled_trend(search: ModelSearch) -> str | None:
    """The location whose least-squares trend may lie under another peak than the highest."""
    if not (search.slots and search.hints.forgives_outliers):
        return None
    return next((name for name in search.trends if search.model.parameters[name].role == "location"), None)


def has_one_peak(model: Model, regressed: Collection[str]) -> bool:
    """Whether the likelihood cannot have two peaks, when these parameters have formulas."""
    return model.hints.single_peaked and (not regressed or (not model.links and list(regressed) == [model.regressand]))


def _distinct_rows(search: ModelSearch) -> Array:
    return (
        np.minimum(search.sample.sizes, search.sample.nobs)
        if "weights" in search.sample.columns
        else search.sample.sizes
    )


def _fixes_some(search: ModelSearch) -> bool:
    known = (*search.layout.constant, *search.layout.column)
    return any(search.model.parameters[name].role != "data" for name in known)


def _is_plain(search: ModelSearch) -> bool:
    """Whether the family's starts were made for this: all parameters free and constant, and every value seen."""
    return not (search.slots or search.sample.censored or _fixes_some(search) or search.model.is_truncated)


def _rugged_below(search: ModelSearch) -> int:
    """The number of rows below which the family's starts may miss the highest peak."""
    if _is_plain(search):
        return 0
    # Resistant trends lead a location past its outliers, but nothing leads a scale.
    return SOME_ROWS if search.slots and search.hints.forgives_outliers and not misled_trend(search) else FEW_ROWS


def degenerate(search: ModelSearch, theta: Array, which: Array, converged: Array) -> Any:
    """Whether each run has ended on a spike: one that the family knows, or a spread that has all but vanished."""
    model, layout, sample = search.model, search.layout, search.sample
    if search.likelihood.is_probability or (not search.slots and not search.hints.degenerate and converged.all()):
        return False
    at = search.at(theta, which)
    known = search.hints.degenerate
    found = known(at, search.summary if search.count == 1 else search.summary.columns(which)) if known else False
    if not layout.scales or all(domain.role != "location" for domain in model.parameters.values()):
        return found
    least = np.where(converged, 0, 1e-6 * np.broadcast_to(search.unit, search.count)[which])
    if search.slots:  # a trend can pass through rows to within rounding, and converge there
        least = np.maximum(least, 4e-15 * np.maximum(np.abs(sample.low), np.abs(sample.high))[which])
    shrunk = {name: (_smallest(search, name, theta, at) < least) & (name in layout.estimated) for name in layout.scales}
    # Any one of a family's scales keeps its density spread out, but each component of a mixture has its own.
    families = [unnumbered(shrunk, j) for j in range(mixture.k)] if (mixture := model.mixture) else [shrunk]
    return found | np.any([np.all(list(scales.values()), axis=0) for scales in families if scales], axis=0)


def _smallest(search: ModelSearch, name: str, theta: Array, at: At) -> Array:
    """The smallest value that a parameter takes in any row."""
    if name not in search.slots:
        return getattr(at, name)
    predictors = linear_predictor(name, theta[:, search.slots[name]], search.small.columns)
    return search.model.link(name).inverse(predictors.min(axis=1))
