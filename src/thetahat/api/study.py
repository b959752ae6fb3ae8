"""`study`: simulate a model over sample sizes, and set what the estimators do beside what theory promises."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import as_floats, require_whole_number, show
from thetahat.data.sample import Sample
from thetahat.errors import DataError, NoMaximum, NotConverged, NotIdentified, require_choice
from thetahat.families import expectation
from thetahat.families.model import Model
from thetahat.families.multivariate.joint import Joint
from thetahat.families.registry import as_model
from thetahat.inference.intervals.methods import critical_value
from thetahat.inference.origin import METHODS, Options
from thetahat.inference.pipeline import fit_prepared
from thetahat.inference.resampling.coverage import covered
from thetahat.inference.resampling.progress import progress
from thetahat.inference.resampling.refits import Recipe, attempt, nearest_turn
from thetahat.inference.resampling.simulation import (
    MOST_ROWS,
    Replicates,
    Source,
    batches,
    draw_values,
    generator,
    is_common,
    require_replicates,
)
from thetahat.inference.resampling.study_result import Study
from thetahat.models.composites.components import sorting
from thetahat.models.prepare import Prepared
from thetahat.numerics.differences import jacobian
from thetahat.search.plans.model import ModelSearch

OVERHEAD = 100  # what a fit costs whatever its size, in rows
Derived = Mapping[str, Callable[[Mapping[str, Any]], Any]]


@dataclass(frozen=True)
class _Estimator:
    """`run` gives, for each replicate, a value of each of `targets`."""

    targets: tuple[str, ...]
    run: Callable[[Replicates], Array]

    def estimate(self, batch: Replicates, names: list[str]) -> Array:
        """(replicates, names), with NaN for what it does not estimate."""
        values = np.full((batch.count, len(names)), np.nan)
        values[:, [names.index(name) for name in self.targets]] = self.run(batch)
        return values


def study(
    model: Any,
    n: Any = (10, 30, 100, 300, 1000),
    *,
    replicates: int = 1000,
    estimators: Any = None,
    derived: Derived | None = None,
    known: Any = (),
    outliers: Any = None,
    level: float = 0.95,
    seed: Any = 0,
) -> Study:
    """Simulate samples from a distribution, estimate its parameters from each, and summarise.

    Args:
        model: a model without holes, such as `th.Gamma(shape=2, scale=3)`, or a `Fit`.
        n: a sample size, or several.
        replicates: how many samples of each size.
        estimators: rivals to maximum likelihood, as a list or by name. Each is a `method` of `fit`, or
            a function of the sample that returns a mapping by name, or a number for the first parameter.
        derived: further quantities by name, such as `{"variance": lambda p: p["sigma"] ** 2}`.
        known: the parameters that are not estimated.
        outliers: `(share, distribution)`: each value comes from that distribution with this
            probability. A share alone takes the model's values, ten times as far from the median.
        level: of the profile intervals whose coverage is measured.
        seed: for the simulation.
    """
    critical_value(level, "both")
    dist, unknown = _models(model, known)
    sizes, replicates, rng = _sizes(n), require_replicates(replicates, "replicates"), generator(seed)
    draw, derived = _sampler(dist, outliers), dict(derived or {})
    with np.errstate(all="ignore"):
        example = draw(np.random.default_rng(0), (1, sizes[-1]))[0]
        recipe = Recipe(Prepared(unknown, Sample({"y": example}), {}, None, 0, None), Options())
        free = tuple(ModelSearch(unknown, recipe.sample).parameters.names)
        extend = partial(_extended, dist, free, derived)
        true = extend(np.array([[dist.given[name] for name in free]]))[0]
        truth = dict(zip((*free, *derived), true.tolist(), strict=True))
        rivals = {label: _rival(label, how, recipe, list(truth), extend) for label, how in _labelled(estimators)}
        estimates, hits = {}, {}
        with progress("Study", replicates * sum(size + OVERHEAD for size in sizes)) as advance:
            for size in sizes:
                results = []
                source = Source(partial(_batch, draw, size), size)
                for batch in batches(source, replicates, rng, 250 if rivals else recipe.most):
                    outcomes = recipe.solve(batch.sample())
                    own = [covered(outcomes, truth, level), extend(outcomes.estimates[0])]
                    results.append([*own, *(rival.estimate(batch, list(truth)) for rival in rivals.values())])
                    advance(batch.count * (size + OVERHEAD))
                held, *found = map(np.concatenate, zip(*results, strict=True))
                hits[size] = np.pad(held, ((0, 0), (0, len(derived))), constant_values=np.nan)
                for label, values in zip(("mle", *rivals), found, strict=True):
                    estimates[label, size] = values
        bound = dict(zip(truth, _cramer_rao(dist, recipe, true[: len(free)], extend).tolist(), strict=True))
    notes = ["The Cramer-Rao bound does not hold where it is blank."] * bool(np.isnan(list(bound.values())).any())
    notes += ["Outliers are mixed in; the truth and the bound are those of the clean model."] * (outliers is not None)
    targets = {"mle": tuple(truth)} | {label: rival.targets for label, rival in rivals.items()}
    return Study(dist, truth, sizes, level, estimates, targets, bound, hits, tuple(notes))


def _models(model: Any, known: Any) -> tuple[Model, Model]:
    """The distribution to simulate, and the model to fit."""
    known = [known] if isinstance(known, str) else list(known)
    source = getattr(model, "dist", model)
    dist = source if isinstance(source, Joint) else as_model(source)
    if not isinstance(dist, Model) or not is_common(dist):
        raise DataError(
            f"A study needs one distribution of single numbers, but this {dist.name} is not one. For a "
            "regression, labels or several columns, use fit.bootstrap()."
        )
    if hasattr(model, "dist"):
        known += [name for name in model.model.given if name in dist.parameters]
    values = vars(dist.at)
    for name in known:
        require_choice(f"parameter of {dist.name}", name, dist.parameters)
    if hasattr(dist, "components") and not known:
        dist = _in_fitted_order(dist)
    kept = {name: dist.given[name] for name in values if name in known or dist.parameters[name].role == "data"}
    if len(kept) == len(values):
        raise DataError(f"Every parameter of {dist!r} is known, so there is nothing to estimate.")
    return dist, dist(**{name: None for name in values if name not in kept})


def _in_fitted_order(mixture: Any) -> Model:
    """A mixture with like components in the order of their medians, as a fit reports them."""
    parts = mixture.components
    order = sorting(np.array([part.quantile(0.5) for part in parts]), [part.key for part in parts])
    return type(mixture)(*(parts[j] for j in order), k=len(parts), weights=mixture.weights[order])


def _batch(draw: Callable[..., Array], size: int, rng: np.random.Generator, count: int) -> Replicates:
    return Replicates({}, {"y": draw(rng, (count, size))}, count)


def _sizes(n: Any) -> tuple[int, ...]:
    sizes = sorted({require_whole_number(size, "A sample size", 1) for size in (n if np.iterable(n) else [n])})
    if not sizes or sizes[-1] > MOST_ROWS:
        raise DataError(f"n is {n!r}, but must give one or more sample sizes, each of at most {MOST_ROWS:,}.")
    return tuple(sizes)


def _sampler(dist: Model, outliers: Any) -> Callable[[np.random.Generator, tuple[int, int]], Array]:
    clean = partial(draw_values, dist, dist.at)
    if outliers is None:
        return clean
    share, other = outliers if isinstance(outliers, tuple | list) and len(outliers) == 2 else (outliers, None)
    if not isinstance(share, int | float | np.number) or not 0 <= share < 1:
        raise DataError(
            f"outliers is {outliers!r}, but must be a share below 1, such as 0.05, or (share, distribution)."
        )
    middle, support = dist.quantile(0.5), dist.support

    def stray(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        if isinstance(other, int | float | np.number):
            return np.full(shape, float(other))
        if other is not None:
            return draw_values(as_model(other), as_model(other).at, rng, shape)
        away = clean(rng, shape) - middle
        return middle + 10 * (away if support.low == -np.inf else np.abs(away))

    def draw(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        values = np.where(rng.random(shape) < share, stray(rng, shape), clean(rng, shape))
        if not (inside := support.contains(values)).all():
            raise DataError(
                f"An outlier is {show(values[~inside][0])}, but {dist.name} needs {support.rule}. Give "
                "outliers=(share, distribution) with a distribution of such values."
            )
        return values

    return draw


def _extended(dist: Model, free: tuple[str, ...], derived: Derived, values: Array) -> Array:
    """Rows of estimates, with the derived quantities after them."""
    values = nearest_turn(dist, {name: dist.given[name] for name in free}, values)
    extra = np.full((len(values), len(derived)), np.nan)
    for place, (name, function) in enumerate(derived.items()):
        if name in free or not callable(function):
            raise DataError(f"derived[{name!r}] must be a function of the parameters, under a name of its own.")
        for row in np.flatnonzero(~np.isnan(values).any(axis=1)):
            extra[row, place] = _number(function(dist.given | dict(zip(free, values[row], strict=True))), name)
    return np.hstack([values, extra])


def _number(value: Any, name: str) -> float:
    if (number := as_floats(value, f"The value of {name}")).size != 1:
        raise DataError(f"{name} gave {number.size} values, but must give one number.")
    return number.item()


def _labelled(estimators: Any) -> list[tuple[str, Any]]:
    if isinstance(estimators, Mapping):
        pairs = [(str(label), how) for label, how in estimators.items()]
    else:
        listed = [] if estimators is None else estimators if isinstance(estimators, list | tuple) else [estimators]
        pairs = [(getattr(how, "__name__", str(how)), how) for how in listed]
    pairs = [(label, how) for label, how in pairs if not (isinstance(how, str) and how == "mle")]
    labels = ["mle", *(label for label, _ in pairs)]
    if len(set(labels)) < len(labels):
        raise DataError(
            f"The estimators are called {', '.join(labels)}. Give a mapping with a different name for each."
        )
    return pairs


def _rival(label: str, how: Any, recipe: Recipe, names: list[str], extend: Callable[[Array], Array]) -> _Estimator:
    if not callable(how):
        require_choice("estimator", how, METHODS)
        other = replace(recipe, options=Options(method=how))
        with suppress(NoMaximum, NotConverged, NotIdentified):  # a method that does not suit the family says so now
            fit_prepared(other.prepared, other.options)
        width = ModelSearch(recipe.prepared.model, recipe.sample).parameters.names
        return _Estimator(tuple(names), lambda batch: extend(other.estimates(batch, len(width))))
    trial = how(recipe.sample.columns["y"].copy())
    targets = tuple(trial) if isinstance(trial, Mapping) else (names[0],)
    for name in targets:
        require_choice(f"parameter in the result of {label}", name, names)

    def one(values: Array) -> list[float]:
        if (result := attempt(how, values.copy())) is None:
            return [np.nan] * len(targets)
        return [_number(result[name] if isinstance(result, Mapping) else result, label) for name in targets]

    return _Estimator(targets, lambda batch: np.array([one(values) for values in batch.column("y")]))


def _cramer_rao(dist: Model, recipe: Recipe, true: Array, extend: Callable[[Array], Array]) -> Array:
    """The least variance, from one row, of an unbiased estimate of each quantity; NaN where there is no such bound."""
    model, steps = recipe.prepared.model, 1e-5 * np.where(true == 0, 1, np.abs(true))
    slopes = jacobian(lambda values: extend(values[None])[0], true, steps)
    points, weights = expectation.nodes(dist, dist.at)
    used = (weights > 0) & np.isfinite(dist.logpdf(points))
    weights = weights[used] * used.sum()
    search = ModelSearch(model, Sample({"y": points[used], "weights": weights}))
    problem, theta = search.problem, search.locate(vars(dist.at))
    edge = any(not d.low < value < d.high for d, value in zip(problem.parameters.domains, true, strict=True))
    if edge or search.likelihood.pins() or np.any(problem.plan.irregular(theta, np.zeros(1, int))[0]):
        return np.full(len(slopes), np.nan)
    scores = problem.likelihood.unit_scores(theta[0])[0]
    information = scores.T @ (scores * weights[:, None]) / weights.sum()
    spreads = np.sqrt(information.diagonal())
    if not np.isfinite(information).all() or np.linalg.cond(information / np.outer(spreads, spreads)) > 1e12:
        return np.full(len(slopes), np.nan)
    slopes = slopes @ problem.parameters.report(theta, np.zeros(1, int))[1][0]
    return np.einsum("ij,ij->i", slopes, np.linalg.solve(information, slopes.T).T)
