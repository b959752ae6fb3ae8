"""`rank`: every family that suits the data, best first."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.api import fit as fitting
from thetahat.data.arrays import show
from thetahat.data.censored import Censored
from thetahat.data.sample import Sample
from thetahat.display.empirical import tally
from thetahat.errors import DataError, Error, NoMaximum, require_choice
from thetahat.families.catalogue import UNIVARIATE, Normal, Poisson
from thetahat.families.model import Model
from thetahat.families.registry import as_model
from thetahat.inference.comparison.criteria import CRITERIA, Comparison
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Options
from thetahat.inference.pipeline import fit_prepared
from thetahat.inference.resampling.progress import progress
from thetahat.inference.resampling.refits import Recipe
from thetahat.inference.resampling.simulation import at_hand
from thetahat.models.prepare import Prepared, prepare
from thetahat.text import printable

KINDS = {"auto": None, "continuous": False, "discrete": True, "counts": True}
SPIKE = 1.5  # a density at a tied value, over its mean between the neighbouring values
CHECK_REFITS = 199


class Ranking(Comparison):
    """Fits of many families to one sample, best first. Index it by place or by family.

    `kind` is "continuous" or "discrete", `left_out` maps each family that has no place to the reason,
    and `notes` says whether the leaders can be told apart and whether the best one fits.
    """

    def __init__(
        self,
        fits: dict[str, Fit],
        criterion: str,
        kind: str,
        left_out: dict[str, str],
        remarks: list[str],
        rounding: float,
        seed: int,
    ) -> None:
        super().__init__(fits, criterion)
        self.kind, self.left_out, self._data_remarks, self._seed = kind, left_out, remarks, seed
        self._rounding = rounding

    def _remarks(self) -> list[str]:
        return [*self._data_remarks, *super()._remarks(), *self._misfit()]

    def _misfit(self) -> list[str]:
        try:
            best, recipe = self.best, Recipe.of(self.best, "A ranking")
            if not recipe.sample.in_memory:
                best = fit_prepared(recipe.on(at_hand(recipe.sample)).prepared, recipe.options)
            test = best.gof(CHECK_REFITS, self._seed)
        except Error as error:
            return [f"The best family was not checked against the data. {error}"]
        if min(test.ad.pvalue, test.ks.pvalue) > 0.01:
            return []
        if self._rounding and test.ks.statistic < self._rounding / 2 + 0.9 / np.sqrt(best.nobs):
            return []  # the steps that rounding makes are all that the test has found
        return [
            f"Even the best family, {self.names[0]}, fits badly: its CDF is up to {test.ks.statistic:.3f} from the "
            f"data's (goodness of fit, p <= 0.01). Look at the plot for clusters, outliers or rounding."
        ]

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """A Matplotlib figure of the leading fits over the data."""
        from thetahat.display.plots import plot_ranking

        return plot_ranking(self, ax, **options)

    def report(self, path: Any) -> None:
        """Write one self-contained HTML page about the ranking."""
        from thetahat.display.report import write_report

        write_report(self, path)

    def _lines(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(name)
        reasons = [printable(f"  {', '.join(names)}: {reason}") for reason, names in by_reason.items()]
        return [*super()._lines(), *["", "Left out:"] * bool(reasons), *reasons]

    def _repr_html_(self) -> str:
        from thetahat.display.html import ranking_html

        return ranking_html(self)


def rank(
    y: Any,
    families: Sequence[Any] | None = None,
    *,
    data: Any = None,
    weights: Any = None,
    weight_kind: str = "frequency",
    criterion: str = "aic",
    kind: str = "auto",
    trials: Any = None,
    missing: str = "raise",
    seed: int = 0,
) -> Ranking:
    """Fit every family that suits the data, and order the fits, best first.

    Args:
        y, data, weights, weight_kind, missing, seed: as for `fit`.
        families: the names or models to try, in place of all the built-in families.
        criterion: "aic", "aicc" or "bic".
        kind: "continuous" ranks densities and "discrete" ranks probabilities of counts; the two
            cannot be compared. For whole numbers, "auto" chooses and a note says which.
        trials: the number of trials behind each count, which lets the binomial families in.
    """
    require_choice("criterion", criterion, CRITERIA)
    require_choice("kind", kind, KINDS)
    options = Options(weight_kind, seed=seed)
    candidates, left_out = _catalogue(trials) if families is None else (_named(families), {})

    data = fitting.open_any(y, data)

    def read(model: Model) -> Prepared:
        prepared = fitting.prepare_any(y, model, data, weights, missing, weight_kind)
        return _effective_weights(prepared) if weight_kind == "sampling" else prepared

    base, discrete = read(Normal()), KINDS[kind]
    remarks: list[str] = []
    if discrete is None and len(kinds := {model.discrete for model in candidates.values()}) == 1:
        discrete = kinds.pop()
    elif discrete is None:
        discrete, remarks = (True, []) if trials is not None else _choose_kind(base.sample)
    if discrete:
        read(Poisson())  # raises for the first value that is not a count
    elif not base.sample.censored and base.sample.low[0] == base.sample.high[0]:
        raise NoMaximum(
            f"The data is constant: every value is {show(base.sample.low[0])}, which says nothing about the shape of "
            "a density. Add data that varies."
        )
    if weight_kind == "sampling":
        remarks.append("The sampling weights were scaled to their effective number of rows; the criteria are rough.")
    ties = None if discrete else _ties(base)
    fits = {}
    with progress("Ranking", len(candidates)) as advance:
        for name, model in candidates.items():
            try:
                if model.discrete != discrete:
                    raise DataError(f"A {'density' if discrete else 'count family'} cannot be compared with the rest.")
                fit = fit_prepared(_prepared_for(model, base, read), options)
                if ties is not None:
                    _refuse_spike(fit, *ties)
                fits[name] = fit
            except Error as error:
                left_out[name] = str(error)
            advance(1)
    if not fits:
        name = next((name for name, model in candidates.items() if model.discrete == discrete), next(iter(candidates)))
        raise NoMaximum(f"No family could be fitted. For {name}: {left_out[name]}")
    # One tied value is a feature of the data; the share of the next one shows how coarsely it was rounded.
    rounding = ties[1][-2] / at_hand(base.sample).nobs[0] if ties is not None and len(ties[1]) > 2 else 0.0
    return Ranking(fits, criterion, "discrete" if discrete else "continuous", left_out, remarks, rounding, seed)


def reason_to_skip(model: Model, has_trials: bool) -> str:
    """Why a built-in family is not tried unasked, if it needs more than the values to make sense."""
    if model.hints.tidy:
        return "It describes angles. Name it in families= if these are radians."
    if "trials" in model.parameters and not has_trials:
        return "It needs counts and the number of trials, given as trials=."
    return ""


def _catalogue(trials: Any) -> tuple[dict[str, Model], dict[str, str]]:
    """The built-in families to try, and the reason for each of the others."""
    candidates, left_out = {}, {}
    for family in UNIVARIATE:
        if reason := reason_to_skip(model := family(), trials is not None):
            left_out[model.name] = reason
        else:
            candidates[model.name] = model(trials=trials) if "trials" in model.parameters else model
    return candidates, left_out


def _named(families: Any) -> dict[str, Model]:
    several = np.iterable(families) and not isinstance(families, str)
    models = list(map(as_model, families if several else [families]))
    if not models:
        raise DataError("families= is empty. Name some families, or leave it out to try them all.")
    names = [model.name for model in models]
    return {model.name if names.count(model.name) == 1 else repr(model): model for model in models}


def _effective_weights(prepared: Prepared) -> Prepared:
    """Sampling weights have no scale of their own, so give them Kish's: the number of rows that they are worth."""
    sample = prepared.sample
    if not sample.in_memory or "weights" not in sample.columns:
        return prepared
    share = sample.columns["weights"] / sample.nobs[0]
    return replace(prepared, sample=Sample({**sample.columns, "weights": share / (share @ share)}))


def _choose_kind(sample: Sample) -> tuple[bool, list[str]]:
    """Whether to rank counts and, for whole numbers, a note on the choice."""
    columns = at_hand(sample).columns
    ends = np.concatenate([columns[name] for name in ("y", "upper") if name in columns])
    values = ends[np.isfinite(ends)]
    if not len(values) or (values != np.rint(values)).any() or not getattr(sample, "whole", True):
        return False, []
    least = min(values.min(), sample.low[0])
    if least < 0 or values.max() > 2.0**53:
        counts = False
    elif sample.censored:  # whole days or hours in a life test are seldom counts
        counts = (columns["y"] == 0)[columns["y"] == columns["upper"]].any() or values.max() <= 12
    else:
        mean = np.average(values, weights=columns.get("weights"))
        variance = np.average((values - mean) ** 2, weights=columns.get("weights"))
        counts = least < 10 or 0.7 * mean < variance < 4 * mean
    if counts:
        return True, [
            "The values are whole numbers and were ranked as counts (discrete). If they are rounded measurements, "
            "pass kind='continuous'."
        ]
    other = " If they are counts, pass kind='discrete'." if least >= 0 else ""
    return False, [f"The values are whole numbers, but were ranked as measurements (continuous).{other}"]


def _prepared_for(model: Model, base: Prepared, read: Callable[[Model], Prepared]) -> Prepared:
    """The data for one family. It is read and checked again only where the family brings something of its own."""
    sample, support = base.sample, model.support
    if model.given or base.designs or (sample.censored and not sample.in_memory):
        return read(model)
    if sample.censored:
        rows = Censored(sample.columns["y"], sample.columns["upper"])
        exact = sample.columns["y"][sample.columns["y"] == sample.columns["upper"]]
        ends = [exact.min(), exact.max()] if len(exact) else []
    else:
        ends = [sample.low[0], sample.high[0]]
    for end in ends:
        if not support.contains(end):
            raise DataError(f"The data holds {show(end)}, but each value must be {support.rule}.")
    if sample.censored:
        sample = prepare(rows, model, None, sample.columns.get("weights")).sample
    elif any(domain.role == "data" for domain in model.parameters.values()):
        return read(model)
    return replace(base, model=model, sample=sample)


def _ties(base: Prepared) -> tuple[Array, Array, Array] | None:
    """The most repeated exact values, their counts, and half the distance to their nearest neighbours."""
    if base.designs:
        return None
    sample = at_hand(base.sample)
    exact = next((part.columns for part in sample.parts if part.kind == "exact"), None)
    if exact is None:
        return None
    values, counts = tally(exact["y"], exact.get("weights"))
    if len(values) < 2 or counts.max() < 2:
        return None
    most = np.argsort(counts)[-16:]
    most, gaps = most[counts[most] >= 2], np.diff(values)
    return values[most], counts[most], np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf])[most] / 2


def _refuse_spike(fit: Fit, values: Array, counts: Array, reach: Array) -> None:
    """Raise if a fit owes its likelihood to a peak on tied values that is narrower than the data can resolve."""
    dist = fit.dist
    if not isinstance(dist, Model) or any(np.ndim(value) for value in dist.given.values()):
        return
    with np.errstate(all="ignore"):
        at = dist.at
        centre = dist.canonical(values, at)
        lower, upper = np.maximum(centre - reach, dist.support.low), np.minimum(centre + reach, dist.support.high)
        excess = dist.logpdf(centre) + np.log(upper - lower) - dist.log_between(lower, upper, at)
        # An end of the support always halves the outermost value's range, which matters only if it holds many rows.
        low, high = dist.ends(at)
        gain = np.where((lower < low) | (upper > high), max(2, 0.05 * fit.nobs), 2)
        resolved = reach > 1e-7 * np.abs(values)  # or else the difference of two CDFs is rounding error
        spiked = (excess > np.log(SPIKE)) & (counts * excess > gain) & resolved
    if spiked.any():
        raise NoMaximum(
            f"Its likelihood comes from a spike on the tied value {show(values[spiked][-1])}. Give rounded values "
            "as ranges, with th.Censored."
        )
