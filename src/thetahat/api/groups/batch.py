"""Groups that were solved together, and what is kept of them once the rows are gone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import Error
from thetahat.families.model import Model, univariate
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Origin
from thetahat.inference.predict import limiting
from thetahat.numerics.differences import change_along
from thetahat.search.verdict.outcomes import AT_LIMIT, PEAK, Outcomes

NUDGE = 1e-3  # of a standard error, for the slope of a quantile


@dataclass(frozen=True)
class Peaks:
    """Members of a batch at an interior maximum of one family: the fitted family, or a limit of it."""

    members: Array
    model: Model
    names: Sequence[str]
    values: Array
    cov: Array

    def _quantile(self, q: Array, values: Array) -> Array:
        filled = self.model.replaced(self.model.given | dict(zip(self.names, values.T, strict=True)))
        return np.broadcast_to(filled.quantile(q[:, None]), (len(q), len(values))).T

    def quantile(self, q: Array) -> tuple[Array, Array]:
        """The quantiles of each member, (members, q), and their standard errors by the delta method."""
        slopes = np.empty((len(self.members), len(q), len(self.names)))
        for j, name in enumerate(self.names):
            domain, centre = self.model.parameters[name], self.values[:, j]
            room = np.minimum(centre - domain.low, domain.high - centre)
            step = NUDGE * np.fmin(np.sqrt(self.cov[:, j, j]), 0.1 * room)
            step = (centre + step) - centre  # so that it is added without rounding
            move = np.outer(step, np.arange(len(self.names)) == j)
            slopes[:, :, j] = change_along(partial(self._quantile, q), self.values, move) / step[:, None]
        return self._quantile(q, self.values), np.sqrt(((slopes @ self.cov) * slopes).sum(axis=2))


def peaks_of(outcomes: Outcomes, among: Array) -> Iterator[Peaks]:
    """The members whose quantiles are a smooth function of their estimates and nothing else."""
    problem = outcomes.problem
    model = univariate(problem.likelihood.model)
    if model.discrete or any(not isinstance(value, float) for value in model.given.values()):
        return
    if len(members := np.flatnonzero(among & (outcomes.kind == PEAK))):
        values, cov = outcomes.estimates
        yield Peaks(members, model, problem.parameters.names, values[members], cov[members])
    for index, (edge, limit) in enumerate(outcomes.limits):
        if not edge.at_data_end:
            yield from peaks_of(limit, among & (outcomes.kind == AT_LIMIT) & (outcomes.limit == index))


@dataclass(frozen=True)
class Batch:
    """Arrays with a row for each member. `groups` says which group that is, and `fit` makes its `Fit`."""

    groups: Array
    names: Sequence[str]
    values: Array
    cov: Array
    loglik: Array
    nobs: Array
    free: int
    converged: Array
    peaks: list[Peaks]
    fit: Callable[[int], Fit]
    remarked: Array  # the members whose fit has notes
    dropped: Array  # how many rows each left out for a missing value


@dataclass
class Results:
    """The outcome of every group, by number. What `singles` has for a group overrides its row of a batch."""

    batches: list[Batch] = field(default_factory=list)
    singles: dict[int, Fit | Error] = field(default_factory=dict)
    unlabelled: int = 0  # rows that are in no group

    def notes(self) -> tuple[str, ...]:
        """How many rows were dropped, in all."""
        singles = list(self.singles)
        in_batches = sum(int(batch.dropped[~np.isin(batch.groups, singles)].sum()) for batch in self.batches)
        counts = {"label": self.unlabelled, "value": in_batches + sum(map(_dropped, self.singles.values()))}
        return tuple(
            f"{n:,} {'row was' if n == 1 else 'rows were'} dropped for a missing {what}."
            for what, n in counts.items()
            if n
        )

    def absorb(self, other: Results, numbers: Array) -> None:
        """Take in the results of other groups, the first of which is `numbers[0]` here, and so on."""
        self.batches += [replace(batch, groups=numbers[batch.groups]) for batch in other.batches]
        self.singles |= {int(numbers[group]): result for group, result in other.singles.items()}

    def detached(self) -> Results:
        """The same results without the rows, so that they are small enough to send or keep."""
        singles = {g: result if isinstance(result, Error) else _detached(result) for g, result in self.singles.items()}
        batches = []
        for batch in self.batches:
            members = np.flatnonzero(~np.isin(batch.groups, list(singles)))
            plain = members[batch.converged[members] & ~batch.remarked[members]]
            special = {int(m): _detached(batch.fit(m)) for m in (*np.setdiff1d(members, plain), *plain[:1])}
            pattern: Any = special[plain[0]] if len(plain) else None
            arrays = batch.values, batch.cov, batch.loglik, batch.nobs
            batches.append(replace(batch, fit=partial(_rebuilt, special, pattern, *arrays)))
        return Results(batches, singles)


def _dropped(outcome: Fit | Error) -> int:
    if isinstance(outcome, Error):
        return getattr(outcome, "dropped", 0)
    counts = (note.split()[0] for note in outcome.notes if note.endswith("dropped for a missing value."))
    return int(next(counts, "0").replace(",", ""))


def _detached(fit: Fit) -> Fit:
    dist = None if any(isinstance(value, str) for value in fit.model.given.values()) else fit.dist
    limit = limiting(fit)
    without_rows = replace(fit, outcomes=None, member=0, origin=Origin(), prepared=None)
    return replace(without_rows, stored_dist=dist, stored_limit=None if limit is fit else _detached(limit))


def _rebuilt(
    special: dict[int, Fit], pattern: Fit, values: Array, cov: Array, loglik: Array, nobs: Array, member: int
) -> Fit:
    """A member's fit: one that was kept whole, or the pattern with the member's numbers."""
    if member in special:
        return special[member]
    params = dict(zip(pattern.params, values[member].tolist(), strict=True))
    dist = None if pattern.stored_dist is None else pattern.model.replaced(pattern.model.given | params)
    count = float(nobs[member])
    numbers: dict[str, Any] = {"loglik": float(loglik[member]), "nobs": int(count) if count.is_integer() else count}
    return replace(pattern, params=params, stored_cov=cov[member], stored_dist=dist, **numbers)
