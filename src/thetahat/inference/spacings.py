"""Maximum product of spacings: the likelihood of one row censored to each gap between neighbouring values."""

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import by_position, require_rows
from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.estimators.answer import Answer, require_plain_sample
from thetahat.families.model import Model, univariate
from thetahat.inference.result import fit_from
from thetahat.search.plans.model import ModelSearch
from thetahat.search.solve import solve
from thetahat.search.verdict.outcomes import PEAK, Outcomes

NARROW = 1e-4  # of the local scale: the density then gives a gap's probability more exactly than two CDFs do


def gaps(y: Array, weights: Array, model: Model) -> dict[str, Array]:
    """The n + 1 spacings. That between tied values is zero, so the density stands in for it."""
    values, index = np.unique(y, return_inverse=True)
    ties, outer = np.bincount(index, weights) - 1, np.ones(2)
    if model.moving_support:
        # At an end the density can be infinite, so there the ties share the outer spacing.
        outer += ties[[0, -1]]
        ties[[0, -1]] = 0
    lower, upper = np.r_[-np.inf, values], np.r_[values, np.inf]
    middle, spread = (lower + upper) / 2, np.subtract(*np.quantile(values, [0.75, 0.25]))
    narrow = upper - lower < NARROW * np.minimum(spread, np.minimum(middle - values[0], values[-1] - middle))
    lower, upper = np.where(narrow, middle, lower), np.where(narrow, middle, upper)
    counts = np.r_[outer[0], np.ones(len(values) - 1), outer[1], ties]
    # A value on a fixed end of the support leaves a spacing of zero too.
    if values[0] == model.support.low:
        lower[0] = values[0]
    columns = {"y": np.r_[lower, values], "upper": np.r_[upper, values], "weights": counts}
    return {name: column[counts > 0] for name, column in columns.items()}


def _spaced(sample: Sample, model: Model) -> dict[str, Array]:
    """The columns of one group's spacings. A censored row already is a range, so it stays as it is."""
    columns = {"upper": sample.columns["y"], "weights": np.ones(sample.size), **sample.columns}
    exact = columns["y"] == columns["upper"]
    between = gaps(columns["y"][exact], columns["weights"][exact], model) if exact.any() else None
    return {key: np.r_[between[key] if between else [], column[~exact]] for key, column in columns.items()}


def spaced(search: ModelSearch) -> ModelSearch:
    """The product of spacings of each group, as a likelihood."""
    groups = [_spaced(search.sample.groups(np.array([b])), search.model) for b in range(search.count)]
    columns = {key: np.concatenate([group[key] for group in groups]) for key in groups[0]}
    if columns["weights"].max() == 1:
        del columns["weights"]
    return search.changed(sample=Sample(columns, np.cumsum([0, *(len(group["y"]) for group in groups)])))


def spacings(search: ModelSearch, method: str, sampling: bool) -> Answer:
    """The estimate, which exists where a threshold makes the likelihood unbounded."""
    require_plain_sample(search, method)
    model, weights = search.model, search.likelihood.weights
    if model.discrete or sampling:
        reason = "cannot take sampling weights" if sampling else f"needs a continuous family, not {model.name}"
        raise DataError(f"method='spacings' {reason}. Use method='mle'.")
    require_rows(weights % 1 == 0, weights, "The weight", "method='spacings' needs whole counts", by_position)
    if search.sample.censored and "exact" not in search.sample.kinds:
        raise DataError("method='spacings' needs some exact values, and every row is censored. Use method='mle'.")
    product = spaced(search)
    outcomes = solve(product.problem)
    fit = fit_from(outcomes)
    if outcomes.kind[0] != PEAK:
        notes = tuple(note.replace("likelihood", "product of spacings") for note in fit.notes)
        return Answer(fit.vector, fit.cov, None, univariate(fit.dist), notes, fit.status)
    cov, notes = fit.cov.copy(), ()
    if search.layout.kink:  # the curvature at a corner depends on how near the closest value happens to be
        cov = Outcomes.at(search.problem, search.locate({**model.given, **fit.params})).estimates[1][0]
    if np.isnan(cov).any() or search.likelihood.pins():
        # An end that the nearest value pins down converges faster than the rest, and not to a normal.
        names, at_ends = search.parameters.names, {*model.pinned, *search.hints.end_parameters}
        ends = {name: fit.vector[[i]] for i, name in enumerate(names) if name in at_ends}
        rest = [i for i in range(search.size) if names[i] not in ends]
        cov[:] = np.nan
        if ends and rest:
            cov[np.ix_(rest, rest)] = solve(product.changed(fixed=ends, guess=None).problem).estimates[1][0]
        notes = (
            "The nearest value pins down an end of the support, so the usual standard errors do not all hold. Use "
            "confint(method='bootstrap').",
        )
    return Answer(fit.vector, cov, None, univariate(fit.dist), notes)
