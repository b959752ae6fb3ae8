"""When a likelihood's first peak cannot be trusted: it may not be the highest, or it may be a spike."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array
from thetahat.families.declaration import At
from thetahat.families.model import Model

if TYPE_CHECKING:
    from thetahat.estimate.likelihood import Likelihood

FEW_ROWS = 40  # below this, single rows can raise peaks of their own
SOME_ROWS = 1000  # and below this, outliers, ties or censoring can


def doubtful(problem: Likelihood, theta: Array, which: Array) -> Any:
    """Whether the family's other starts should be tried."""
    model = problem.model
    if has_one_peak(model, problem.slots):
        return False
    if problem.guess or misled_trend(problem):
        return True
    rows, doubt = _distinct_rows(problem)[which], False
    if model.declares("may_have_other_peaks"):
        doubt = model.may_have_other_peaks(problem.at(theta, which), rows, problem.layout.estimated)
        if not model.discrete:
            doubt = doubt | np.atleast_1d(problem.summary.is_lumpy(_distinct_rows(problem)))[which]
    if _is_plain(problem):
        return doubt
    # The first start takes little account of fixed parameters, of censoring or of a regression.
    if model.swept in problem.layout.coordinates and _fixes_some(problem):
        return True
    return doubt | (rows < (SOME_ROWS if model.declares("may_have_other_peaks") else _rugged_below(problem)))


def rugged(problem: Likelihood, estimated: Array) -> Array:
    """Whether starts should also be scattered. It takes more to say that there is no estimate."""
    if has_one_peak(problem.model, problem.slots) or problem.model.is_mixture:
        return np.zeros(problem.count, bool)
    return _distinct_rows(problem) < np.maximum(_rugged_below(problem), np.where(estimated, 0, 4 * FEW_ROWS))


def misled_trend(problem: Likelihood) -> str | None:
    """The location whose least-squares trend may lie under another peak than the highest."""
    if not (problem.slots and problem.model.forgives_outliers):
        return None
    return next((name for name in problem.trends if problem.model.parameters[name].role == "location"), None)


def has_one_peak(model: Model, regressed: Collection[str]) -> bool:
    """Whether the likelihood cannot have two peaks, when these parameters have formulas."""
    return model.single_peaked and (not regressed or (not model.links and list(regressed) == [model.regressand]))


def _distinct_rows(problem: Likelihood) -> Array:
    return np.minimum(problem.rows, problem.nobs) if "weights" in problem.sample.columns else problem.rows


def _fixes_some(problem: Likelihood) -> bool:
    known = (*problem.layout.constant, *problem.layout.column)
    return any(problem.model.parameters[name].role != "data" for name in known)


def _is_plain(problem: Likelihood) -> bool:
    """Whether the family's starts were made for this: all parameters free and constant, and every value seen."""
    return not (problem.slots or problem.sample.censored or _fixes_some(problem) or problem.model.is_truncated)


def _rugged_below(problem: Likelihood) -> int:
    """The number of rows below which the family's starts may miss the highest peak."""
    if _is_plain(problem):
        return 0
    # Resistant trends lead a location past its outliers, but nothing leads a scale.
    return SOME_ROWS if problem.slots and problem.model.forgives_outliers and not misled_trend(problem) else FEW_ROWS


def degenerate(problem: Likelihood, theta: Array, which: Array, converged: Array) -> Any:
    """Whether each run has ended on a spike: one that the family knows, or a spread that has all but vanished."""
    model, layout, sample = problem.model, problem.layout, problem.sample
    if problem.is_probability or (not problem.slots and not model.declares("degenerate") and converged.all()):
        return False
    at = problem.at(theta, which)
    found = model.degenerate(at, problem.summary if problem.count == 1 else problem.summary.columns(which))
    if not layout.scales or all(domain.role != "location" for domain in model.parameters.values()):
        return found
    least = np.where(converged, 0, 1e-6 * np.broadcast_to(problem.unit, problem.count)[which])
    if problem.slots:  # a trend can pass through rows to within rounding, and converge there
        least = np.maximum(least, 4e-15 * np.maximum(np.abs(sample.low), np.abs(sample.high))[which])
    shrunk = [(_smallest(problem, name, theta, at) < least) & (name in layout.estimated) for name in layout.scales]
    # Any one of a family's scales keeps its density spread out, but each component of a mixture has its own.
    return found | (np.any if model.is_mixture else np.all)(shrunk, axis=0)


def _smallest(problem: Likelihood, name: str, theta: Array, at: At) -> Array:
    """The smallest value that a parameter takes in any row."""
    if name not in problem.slots:
        return getattr(at, name)
    columns = problem.small.columns
    predictors = theta[:, problem.slots[name]] @ columns[f"design:{name}"] + columns.get(f"offset:{name}", 0)
    return problem.model.link(name).inverse(predictors.min(axis=1))
