"""Fit each group of rows that are in memory: in batches where that gives what each would get alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from thetahat.aliases import Array
from thetahat.api.fit import fit_one
from thetahat.api.groups.batch import Batch, Results, peaks_of
from thetahat.api.groups.labels import Grouping
from thetahat.data.censored import as_censored
from thetahat.data.sample import PILOT_FROM, Sample
from thetahat.data.table import resolve
from thetahat.errors import DataError, Error, NoRows, NotIdentified
from thetahat.families.model import is_formula
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Options
from thetahat.inference.pipeline import build_problem, finish
from thetahat.models.formulas.design import is_plain
from thetahat.models.inputs import Inputs
from thetahat.models.prepare import Prepared, split_formula
from thetahat.search.plans.doubts import has_one_peak
from thetahat.search.solve import solve
from thetahat.search.verdict.outcomes import Outcomes

MOST_MEMBERS = 4096  # of one batch, which bounds the memory of a search from many starts
MOST_ROWS = 2**20
# A regression joins a batch with this many rows for each coefficient, if the shared basis is this well conditioned.
LEAST_ROWS_EACH, WELL_CONDITIONED = 5, 1e4


@dataclass(frozen=True)
class Cohort:
    """Some `groups` whose rows are one checked sample, and how many rows each has `dropped`."""

    inputs: Inputs
    grouping: Grouping
    groups: Array
    prepared: Prepared
    dropped: Array

    def narrowed(self, members: Array) -> Self:
        """The cohort of some of the members."""
        sample, kept = self.prepared.sample, self.prepared.kept
        if len(members) == sample.count:
            return self
        chosen = np.isin(np.arange(sample.count), members)
        sample, kept = sample.groups(members), kept[chosen.repeat(sample.sizes)]  # type: ignore[index]
        if sample.censored and sample.kinds.keys() == {"exact"}:
            sample = Sample({key: column for key, column in sample.columns.items() if key != "upper"}, sample.offsets)
        prepared = replace(self.prepared, sample=sample, kept=kept)
        return replace(self, groups=self.groups[members], prepared=prepared, dropped=self.dropped[members])

    def solve_into(self, results: Results, options: Options) -> Array:
        """Add the members to `results` as one batch, and return the groups whose outcome stands."""
        problem = build_problem(self.prepared, options)
        outcomes = solve(problem, options.solver)
        found, (values, cov) = outcomes.found(), outcomes.estimates
        batch = Batch(
            self.groups,
            problem.parameters.names,
            values,
            cov,
            outcomes.loglik(),
            problem.likelihood.nobs,
            problem.size,
            outcomes.interior(),
            list(peaks_of(outcomes, found)),
            partial(self._fit, outcomes, options),
            (self.dropped > 0) | self.prepared.sample.censored | outcomes.irregular[0],
            self.dropped,
        )
        results.batches.append(batch)
        if self.prepared.designs:  # any other verdict is left to the group's own basis and starts
            return self.groups[batch.converged]
        for member in np.flatnonzero(~found).tolist():
            results.singles[int(self.groups[member])] = outcomes.error(member)
        return self.groups

    def _fit(self, outcomes: Outcomes, options: Options, member: int) -> Fit:
        """A member's fit, which speaks of its own rows only: those it dropped, and those that fix a parameter."""
        fit = finish(outcomes, member, replace(self.prepared, dropped=int(self.dropped[member])), options)
        if any(isinstance(value, np.ndarray) for value in self.prepared.model.given.values()):
            return replace(fit, model=self.inputs.take(self.grouping.rows(self.groups[[member]])).model)
        return fit


def fit_groups(inputs: Inputs, grouping: Grouping, options: Options) -> Results:
    """The fit of each group, or the reason that it has none."""
    results, alone = Results(), np.ones(len(grouping.sizes), bool)
    if inputs.univariate:
        with suppress(NoRows):
            inputs.take(slice(0, 0)).prepared()  # raises what is wrong with the call, whatever the rows hold
    if _can_batch(inputs, options):
        # A large group gains more from a subsample of its own than from company.
        groups = np.flatnonzero((grouping.sizes <= PILOT_FROM) & ~_suspect(inputs, grouping))
        with np.errstate(all="ignore"):
            for cohort in _cohorts(inputs, grouping, groups):
                # A refusal is of the whole batch; alone, each group will say whether it is meant.
                with suppress(DataError, NotIdentified):
                    alone[cohort.solve_into(results, options)] = False
    for group in np.flatnonzero(alone).tolist():
        own = inputs.take(grouping.span(group, group + 1))
        try:
            results.singles[group] = fit_one(own.y, own.model, own.table, own.weights, own.missing, options)
        except Error as error:
            results.singles[group] = bare(error)
    return results


def bare(error: Error) -> Error:
    """An error without its traceback, which would keep every array of the failed fit alive."""
    error.__context__ = None
    return error.with_traceback(None)


def _can_batch(inputs: Inputs, options: Options) -> bool:
    """A mixture has its own random starts in each group, and most formulas their own categories or knots."""
    if not inputs.univariate or (options.method, options.weight_kind) != ("mle", "frequency"):
        return False
    model = split_formula(inputs.y, inputs.model, inputs.take(slice(0, 0)).table)[1]
    if not (formulas := {name: value for name, value in model.given.items() if is_formula(value)}):
        return not model.mixture
    # A batch of regressions starts from rougher values, so there must be only one peak to find.
    one_peak = has_one_peak(model, formulas) and not (model.hints.kinks or options.prior)
    # The left side, too, may depend on a group's rows, as center(y) does.
    response = inputs.y.partition("~")[0].strip().strip("`") if is_formula(inputs.y) else None
    as_given = response is None or response in inputs.table.names
    suited = one_peak and as_given and options.solver == "auto"
    return suited and all(is_plain(formula, inputs.table) for formula in formulas.values())


def _suspect(inputs: Inputs, grouping: Grouping) -> Array:
    """The groups that plainly hold a bad value. This only spares `_clean` a long search."""
    with suppress(DataError):
        if as_censored(inputs.y) is None:
            y = resolve(inputs.y, inputs.table, "y")
            if (bad := ~inputs.model.support.contains(y)).any():
                bad &= (y == y) | (inputs.missing == "raise")
                return np.logical_or.reduceat(bad[grouping.span(0, -1)], grouping.offsets[:-1])
    return np.zeros(len(grouping.sizes), bool)


def _clean(inputs: Inputs, grouping: Grouping, groups: Array) -> Array:
    """Those of some groups, which hold a bad value between them, that hold none themselves."""
    clean = [groups[:0]]
    for some in np.array_split(groups, min(len(groups), 8)) if len(groups) > 1 else ():
        try:
            inputs.take(grouping.rows(some)).prepared()
            clean.append(some)
        except DataError:
            clean.append(_clean(inputs, grouping, some))
    return np.concatenate(clean)


def _checked(inputs: Inputs, grouping: Grouping, groups: Array) -> Cohort | None:
    """The groups that have rows and no bad value, as one sample."""
    try:
        prepared = inputs.take(rows := grouping.rows(groups)).prepared()
    except DataError:
        if not len(groups := _clean(inputs, grouping, groups)):
            return None
        prepared = inputs.take(rows := grouping.rows(groups)).prepared()
    sizes = grouping.sizes[groups]
    offsets, kept = np.concatenate(([0], sizes.cumsum())), np.r_[rows]
    if prepared.kept is not None:
        offsets, kept = prepared.kept.searchsorted(offsets), kept[prepared.kept]
    filled = np.diff(offsets) > 0
    groups, dropped = groups[filled], (sizes - np.diff(offsets))[filled] * bool(prepared.dropped)
    if inputs.weights is not None:  # a row of weight zero is left out too, but does not count as dropped
        for member in np.flatnonzero(dropped):
            dropped[member] = inputs.take(grouping.rows(groups[[member]])).prepared().dropped
    columns = dict(prepared.sample.columns)
    if prepared.sample.checksum:  # the caller's own array, which may change before a group is looked up
        columns["y"] = columns["y"].copy()
    sample = Sample(columns, np.append(offsets[:-1][filled], offsets[-1]))
    prepared = replace(prepared, sample=sample, kept=kept, table=inputs.table, index=inputs.table.row_index)
    return Cohort(inputs, grouping, groups, prepared, dropped)


def _suits_shared_basis(prepared: Prepared) -> Array:
    """The groups in which the columns of all the groups' design are far from collinear."""
    sample, suited = prepared.sample, np.ones(prepared.sample.count, bool)
    for name in prepared.designs:
        design = sample.columns[f"design:{name}"]
        weighted = design * sample.columns.get("weights", 1.0)
        products = np.array([np.add.reduceat(weighted * column, sample.offsets[:-1], axis=1) for column in design])
        spectrum = np.linalg.eigvalsh(products.T)
        suited &= spectrum[:, 0] * WELL_CONDITIONED > np.maximum(spectrum[:, -1], sample.nobs)
        suited &= sample.sizes >= LEAST_ROWS_EACH * len(design)
    return suited


def _alike(sample: Sample, among: Array) -> Iterator[Array]:
    """Sets of groups that are alike in all that a search decides for a whole batch.

    That is the kinds of censoring, and whether the values vary. Sizes within a factor of four let
    every row count towards the starts, as it would alone.
    """
    key = 2 * (np.log2(np.maximum(sample.sizes, 17) - 1) // 2).astype(int) + (sample.low >= sample.high)
    if sample.censored:
        for nobs in sample.kinds.values():
            key = 2 * key + (nobs > 0)
    for value in np.unique(key[among]):
        yield np.flatnonzero(among & (key == value))


def _cohorts(inputs: Inputs, grouping: Grouping, groups: Array) -> Iterator[Cohort]:
    """The groups of each batch in turn. Those that are in none are left to be fitted alone."""
    load = np.maximum(grouping.sizes[groups], MOST_ROWS // MOST_MEMBERS).cumsum()
    for some in np.split(groups, np.flatnonzero(np.diff((load - 1) // MOST_ROWS)) + 1):
        if len(some) and (cohort := _checked(inputs, grouping, some)):
            yield from map(cohort.narrowed, _alike(cohort.prepared.sample, _suits_shared_basis(cohort.prepared)))
