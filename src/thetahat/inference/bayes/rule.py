"""Bayes' rule over named hypotheses, computed in logs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import as_floats, show
from thetahat.errors import DataError, unknown
from thetahat.text import aligned, printable

ROUNDING = 0.0101  # by which a prior may miss a total of one, as three thirds written as 0.33 do
MOST_SHOWN = 12


class Belief(Mapping[Any, float]):
    """A mapping from each hypothesis to its posterior probability. It can be the prior of the next `bayes`.

    `evidence` is the probability of all that was observed, and `log_evidence` its log. `prior` is
    where this call started, `steps` the posterior after each piece of evidence, and `log_posterior`
    keeps the probabilities that are too small for a float.
    """

    def __init__(self, names: list[Hashable], log_prior: Array, log_likelihoods: Array) -> None:
        self._names, self._log_prior, self._log_likelihoods = names, log_prior, log_likelihoods
        joint = log_prior + log_likelihoods.sum(axis=0)
        self.log_evidence = _log_total(joint)
        self.log_posterior = dict(zip(names, _normalised(joint).tolist(), strict=True))

    def __getitem__(self, name: Hashable) -> float:
        return math.exp(self.log_posterior[name])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @property
    def evidence(self) -> float:
        """The probability, or density, of the observations under the prior."""
        return _exp(self.log_evidence)

    @property
    def prior(self) -> dict[Any, float]:
        """The probabilities before this evidence."""
        return dict(zip(self._names, map(math.exp, self._log_prior), strict=True))

    @property
    def steps(self) -> list[dict[Any, float]]:
        """The posterior after each piece of evidence in turn."""
        joints = self._log_prior + self._log_likelihoods.cumsum(axis=0)
        return [dict(zip(self._names, map(math.exp, _normalised(joint)), strict=True)) for joint in joints]

    @property
    def best(self) -> Any:
        """The most probable hypothesis."""
        return max(self._names, key=self.log_posterior.__getitem__)

    def ranked(self) -> list[tuple[Any, float]]:
        """The hypotheses with their probabilities, the most probable first."""
        return [(name, self[name]) for name in sorted(self._names, key=lambda name: -self.log_posterior[name])]

    def update(self, likelihood: Any = None, *, log_likelihood: Any = None) -> Belief:
        """A new belief, with this as its prior."""
        return bayes(self, likelihood, log_likelihood=log_likelihood)

    def _shown(self) -> list[int]:
        order = np.argsort([-value for value in self.log_posterior.values()], kind="stable")
        return list(range(len(self))) if len(self) <= MOST_SHOWN else order[:MOST_SHOWN].tolist()

    def frequencies(self) -> str:
        """The same reasoning in whole cases; empty where a likelihood is a density, or the evidence very rare."""
        if self._log_likelihoods.max(initial=0) > 0 or self.log_evidence < math.log(1e-10):
            return ""
        cases = 10 ** max(4, math.ceil(2 - self.log_evidence / math.log(10) - 1e-9))
        seen = round(cases * self.evidence)
        # The largest remainders are rounded up, so that the parts add up to the whole.
        shares = np.round(seen * np.array(list(self.values())), 6)
        counts = np.floor(shares).astype(int)
        counts[np.argsort(counts - shares, kind="stable")[: seen - counts.sum()]] += 1
        parts = [
            f"{counts[i]:,} {'is' if counts[i] == 1 else 'are'} {printable(self._names[i])}" for i in self._shown()
        ]
        return f"Of {cases:,} cases, {seen:,} show this evidence. Of those {seen:,}: {', '.join(parts)}."

    def __repr__(self) -> str:
        columns = (self._log_prior, self._log_likelihoods.sum(axis=0), list(self.log_posterior.values()))
        rows = [["", "prior", "likelihood", "posterior"]]
        rows += [[printable(self._names[i]), *(_from_log(column[i]) for column in columns)] for i in self._shown()]
        more = [f"and {len(self) - MOST_SHOWN:,} less probable"] * (len(self) > MOST_SHOWN)
        lines = [*aligned(rows), *more, "", f"evidence {_from_log(self.log_evidence)}", self.frequencies()]
        return "\n".join(lines).rstrip()


def bayes(prior: Any, likelihood: Any = None, *, log_likelihood: Any = None, normalise: bool = False) -> Belief:
    """Bayes' rule: the probability of each hypothesis, given the evidence.

    Args:
        prior: each hypothesis with its probability, or an earlier result.
        likelihood: each hypothesis with the probability (or density) of the evidence under it; or
            a list of such mappings, for pieces of evidence that are independent under each hypothesis.
        log_likelihood: the same in logs, in place of `likelihood`.
        normalise: take the prior as weights or counts, which need not add up to one.

    Raises:
        DataError: a number is not a probability, the names differ, or the evidence is impossible.
    """
    if (likelihood is None) == (log_likelihood is None):
        raise DataError("bayes needs one of likelihood= and log_likelihood=: a number for each hypothesis.")
    given = likelihood if log_likelihood is None else log_likelihood
    several = isinstance(given, Iterable) and not hasattr(given, "keys") and not isinstance(given, str)
    with np.errstate(all="ignore"):
        names, log_prior = _read_prior(prior, normalise)
        pieces, possible = [], log_prior > -np.inf
        for index, piece in enumerate(given if several else [given]):
            what = f"likelihood {index}" if several else "likelihood"
            pieces.append(_logs(piece, names, what, already=log_likelihood is not None))
            if not (possible := possible & (pieces[-1] > -np.inf)).any():
                raise DataError(
                    f"The evidence is impossible: the {what} is zero for every hypothesis that was still possible. "
                    "Add a hypothesis that allows it, or replace a zero by a small number."
                )
        return Belief(names, log_prior, np.array(pieces).reshape(len(pieces), len(names)))


def _read_prior(prior: Any, normalise: bool) -> tuple[list[Hashable], Array]:
    if isinstance(prior, Belief):
        return list(prior), np.array(list(prior.log_posterior.values()))
    names = _names(prior, "prior")
    logs = _logs(prior, names, "prior", already=False)
    total = _exp(_log_total(logs))
    if not total or not (normalise or abs(total - 1) <= ROUNDING):
        raise DataError(
            f"The prior adds up to {total:.6g}, but must add up to 1. List every hypothesis, or pass normalise=True "
            "if these are weights or counts."
        )
    return names, _normalised(logs)


def _names(numbers: Any, what: str) -> list[Hashable]:
    if not hasattr(numbers, "keys") or not len(numbers):
        raise DataError(f"The {what} is {numbers!r}, but must map each hypothesis to a number: {{'a': 0.2, 'b': 0.8}}.")
    return list(numbers.keys())


def _logs(numbers: Any, names: list[Hashable], what: str, already: bool) -> Array:
    """The logs of a mapping's numbers, in the order of `names`."""
    own, known = dict.fromkeys(_names(numbers, what)), set(names)
    for name in own:
        if name not in known:
            raise unknown(f"hypothesis in the {what}:", name, names)
    for name in names:
        if name not in own:
            raise DataError(f"The {what} has no number for {name!r}. Give one for every hypothesis, if only 0.")
    values = as_floats([numbers[name] for name in names], f"The {what}", lambda row: f"the entry {names[row]!r}")
    if values.ndim != 1:
        raise DataError(
            f"The {what} has several numbers for a hypothesis. For several pieces, give a list of mappings."
        )
    logs = values if already else np.log(values)
    if len(wrong := np.flatnonzero(~(logs < np.inf))):
        rule = "its log must be a number or -inf" if already else "it must be finite and not negative"
        raise DataError(f"The {what} of {names[wrong[0]]!r} is {show(values[wrong[0]])}, but {rule}.")
    return logs


def _log_total(logs: Array) -> float:
    return float(np.logaddexp.reduce(logs))


def _normalised(logs: Array) -> Array:
    logs = logs - logs.max()  # first, so that a large common term costs no digits
    return logs - _log_total(logs)


def _exp(log: float) -> float:
    return math.exp(log) if log < 709 else math.inf


def _from_log(log: float) -> str:
    """A number given by its log, even one that no float can hold."""
    if abs(log) < 700 or math.isinf(log):
        return f"{math.exp(log):.4g}"
    exponent, rest = divmod(log / math.log(10), 1)
    return f"{10**rest:.4g}e{exponent:+.0f}"
