"""From prepared data and the options of `fit` to a `Fit`. Refits, groups and rankings share this road."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from thetahat.errors import NotIdentified
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Options, Origin
from thetahat.inference.result import fit_from
from thetahat.models.composites.truncated import Truncated
from thetahat.models.formulas.transforms import MOST_COLUMNS, too_wide
from thetahat.models.prepare import Prepared
from thetahat.objective.problem import Problem
from thetahat.search.solve import model_search, solve
from thetahat.search.verdict.outcomes import Outcomes

ALL_DISTINCT = 0.9  # labels for each row, from which a column is surely one of numbers or identifiers


def _require_identified(prepared: Prepared, options: Options) -> None:
    sample = prepared.sample
    for design in prepared.designs.values():
        if design.levels > max(MOST_COLUMNS, ALL_DISTINCT * max(sample.size, sample.nobs.sum())):
            raise too_wide(f"With nearly a label for each row, the formula {design.formula!r}", design.levels)
        if design.dependence and not isinstance(options.prior, Mapping):
            raise NotIdentified(design.dependence)


def build_problem(prepared: Prepared, options: Options) -> Problem:
    """The likelihood of each group of the sample, with the prior if there is one."""
    _require_identified(prepared, options)
    problem = model_search(prepared.model, prepared.sample, prepared.designs, options.start, options.seed).problem
    if options.prior is None:
        return problem
    from thetahat.search.plans.prior import penalise

    return penalise(problem, options.prior)


def fit_prepared(prepared: Prepared, options: Options) -> Fit:
    """The fit of a sample with one group."""
    if options.method != "mle":
        from thetahat.inference.other_estimators import fit_by_method

        _require_identified(prepared, options)
        return fit_by_method(prepared, options, data_notes(prepared))
    return finish(solve(build_problem(prepared, options), options.solver), 0, prepared, options)


def finish(outcomes: Outcomes, member: int, prepared: Prepared, options: Options) -> Fit:
    """The fit of one group, from the search of them all."""
    fit = fit_from(
        outcomes,
        member,
        data_notes(prepared, member),
        method="mle" if options.prior is None else "firth" if options.prior == "firth" else "map",
        options=options,
        origin=Origin.of(prepared),
    )
    if prepared.model.mixture and isinstance(prepared.model, Truncated):
        fit = replace(fit, notes=(*fit.notes, *_observed_weights(fit)))
    return allowing_for_weights(fit)


def allowing_for_weights(fit: Fit) -> Fit:
    """The fit, with a sandwich if its weights say how many units each row stands for, and not how often it was seen."""
    if fit.options.weight_kind != "sampling":
        return fit
    rows = int(fit.search("Sampling weights").problem.likelihood.rows[fit.member])
    note = "These are sampling weights: the log-likelihood depends on their scale, so AIC and BIC do not apply."
    return replace(fit, nobs=rows, notes=(*fit.notes, note)).sandwich()


def _observed_weights(fit: Fit) -> list[str]:
    """What a truncated mixture's weights come to among the rows that were seen."""
    if any(isinstance(value, str) or np.ndim(value) for value in fit.model.given.values()):
        return ["The weights are those before truncation. dist.observed_weights has them for each observed row."]
    shares = ", ".join(f"{share:.4g}" for share in cast(Truncated, fit.dist).observed_weights)
    return [f"The weights are those before truncation. Among the observed rows they are {shares}."]


def dropped_note(count: int) -> tuple[str, ...]:
    """The remark on rows that were left out, if any were."""
    return (f"{count:,} {'row was' if count == 1 else 'rows were'} dropped for a missing value.",) if count else ()


def data_notes(prepared: Prepared, member: int = 0) -> tuple[str, ...]:
    """Remarks on the rows that were dropped or censored."""
    if not prepared.sample.censored:
        return dropped_note(prepared.dropped)
    kinds = [(kind, nobs[member]) for kind, nobs in prepared.sample.kinds.items() if nobs[member]]
    counts = [f"{n:,.10g} {kind}{'' if kind == 'exact' else '-censored'}" for kind, n in kinds]
    return *dropped_note(prepared.dropped), f"Rows: {', '.join(counts)}."
