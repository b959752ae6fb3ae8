"""From the arguments of `fit` to a `Fit`, for families of rows or labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from thetahat.aliases import Array
from thetahat.data.alignment import require_aligned
from thetahat.data.arrays import Place, by_position, require_whole_number, through
from thetahat.data.censored import as_censored
from thetahat.data.labels import declared_order, encode, label_text
from thetahat.data.matrix import named_columns
from thetahat.data.table import Table, require_table, resolve
from thetahat.errors import DataError, NotIdentified, require_choice
from thetahat.families.model import is_formula
from thetahat.families.multivariate.catalogue import as_joint
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.joint import Joint
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Options, Origin
from thetahat.inference.pipeline import allowing_for_weights, dropped_note
from thetahat.inference.result import fit_from
from thetahat.models.prepare import complete_rows
from thetahat.objective.joint_parameters import components_of, require_few
from thetahat.objective.terms.joint_rows import Anchored, LabelRows
from thetahat.search.mixtures.joint_em import JointEM
from thetahat.search.mixtures.joint_solving import posterior_mode, solve_joint
from thetahat.search.solve import solve
from thetahat.search.verdict.outcomes import Outcomes

MOST_DRAWS = 10**7


def fit_multivariate(y: Any, model: Any, table: Table | None, weights: Any, missing: str, options: Options) -> Fit:
    """The fit of a family of rows or labels."""
    require_choice("missing=", missing, ("raise", "drop"))
    model, place = as_joint(model), by_position if table is None else table.place
    if options.method != "mle":
        raise DataError(f"method={options.method!r} is for families of single numbers. {model.name} takes 'mle'.")
    if as_censored(y) is not None or (is_formula(y) and (table is None or y not in table.names)):
        raise DataError(
            f"{model.name} takes neither censoring nor a formula. Give its values, or their columns' names."
        )
    index = require_aligned({"y": Table(y) if isinstance(y, dict) else y, "data": table, "weights": weights})
    if isinstance(model, Categorical):
        model, x = _labelled(y, model, table)
        names, labels = None, [f"column {y!r}" if isinstance(y, str) else "y"]
    else:
        x, names = named_columns(y, table)
        labels = [f"column {name!r}" for name in names or range(len(x))]
    if not x.size:
        raise DataError("y has no values, so there is nothing to fit.")
    columns = {label.replace("column", "Column", 1): column for label, column in zip(labels, x, strict=True)}
    if weights is not None:
        weights = columns["weights"] = np.array(resolve(weights, table, "weights"))
        if len(weights) != x.shape[1]:
            raise DataError(f"weights has {len(weights):,} rows and y has {x.shape[1]:,}; they must be as many.")
    kept, dropped = complete_rows(columns, weights, missing, place)
    weights = np.ones(x.shape[1]) if weights is None else weights
    if kept is not None:
        x, weights, place = x[:, kept], weights[kept], through(place, kept)
    origin = Origin(y if isinstance(y, str) else "y", table, kept, index, names)
    with np.errstate(all="ignore"):
        x = x if isinstance(model, Categorical) else model.check(x, place)
        return _finish(_solve(model, x, weights, labels, place, options), options, dropped_note(dropped), origin)


def _solve(model: Joint, x: Array, weights: Array, labels: Sequence[str], place: Place, options: Options) -> Outcomes:
    if isinstance(model, Categorical):
        return _solve_labels(model, x[0].astype(int), weights, place, options)
    seed = require_whole_number(options.seed, "seed", 0)
    return solve_joint(JointEM(model, x, weights, labels), options.solver, options.start, seed)


def resampler(fit: Fit, parametric: bool) -> Callable[[np.random.Generator], Fit]:
    """A function that draws one resample and refits it. It raises where that has no estimate."""
    rows: Any = fit.search("The bootstrap").problem.likelihood
    options = replace(fit.options, solver="auto", start=None)
    x, weights = rows.codes[None] if isinstance(rows, LabelRows) else rows.x, rows.weights
    frequencies, labels = options.weight_kind == "frequency", [f"column {j}" for j in range(len(x))]
    if frequencies and ((weights % 1).any() or weights.sum() > MOST_DRAWS):
        raise DataError(
            f"The bootstrap needs frequency weights that are whole numbers, with a sum of at most {MOST_DRAWS:,}. For "
            "survey weights, use weight_kind='sampling'."
        )
    if parametric and frequencies:
        x, weights = x.repeat(weights.astype(int), axis=1), np.ones(int(weights.sum()))
    odds = weights if frequencies else np.ones(len(weights))

    def refit(rng: np.random.Generator) -> Fit:
        if parametric:
            drawn, counts = _simulated(fit.dist, x, rng), weights
        else:
            counts = rng.multinomial(int(odds.sum()), odds / odds.sum()) * weights / odds
            drawn, counts = x[:, counts > 0], counts[counts > 0]
        return _finish(_solve(rows.model, drawn, counts, labels, by_position, options), options, (), Origin())

    return refit


def _simulated(dist: Any, x: Array, rng: np.random.Generator) -> Array:
    """New rows like these. Counts keep their totals."""
    if isinstance(dist, Categorical):
        return np.asarray(rng.choice(len(dist.labels), x.shape, p=dist.p / dist.p.sum()))
    if not dist.discrete:
        return np.ascontiguousarray(dist.sample(x.shape[1], rng).T)
    p = np.array([component.given["p"] for component in components_of(dist)])
    chosen = rng.choice(len(p), x.shape[1], p=getattr(dist, "weights", None))
    return rng.multinomial(x.sum(axis=0).astype(int), p[chosen]).T.astype(float)


def _labelled(y: Any, model: Categorical, table: Table | None) -> tuple[Categorical, Array]:
    """The model with every label, and one column of places among them: NaN for a missing label."""
    declared = declared_order(y)
    if isinstance(y, str):
        labelled = require_table(table, y).with_labels([y])
        y, declared = labelled.column(y), labelled.levels(y)
    seen, codes = encode(y)
    if codes.shape[1:] not in ((), (1,)) or not codes.ndim:
        raise DataError(f"y has shape {codes.shape}, but must be a list or column with one label for each row.")
    require_few(len(seen), "Merge rare labels; for measurements, use a family of numbers.")
    labels = {label_text(label): label for label in (*(() if declared is None else declared), *seen)}
    if len(set(map(label_text, seen))) < len(seen):
        raise DataError("Two labels of different types read the same, as 1 and '1' do. Convert them to one type.")
    known = {label_text(label): label for label in model.labels}
    if model.closed:
        for label in seen:
            require_choice("label", label_text(label), known)
    labels = known if model.closed else labels | {text: label for text, label in known.items() if text not in labels}
    places = {text: place for place, text in enumerate(labels)}
    codes = np.array([*(places[label_text(label)] for label in seen), np.nan])[codes.reshape(1, -1)]
    return Categorical(labels=labels.values(), **model.given), codes


def _solve_labels(model: Categorical, codes: Array, weights: Array, place: Place, options: Options) -> Outcomes:
    rows = LabelRows(model, codes, weights)
    problem = rows.problem
    for name in options.start or ():
        require_choice("parameter in start=", name, problem.parameters.names)
    if np.isnan(rows.block.p).any():
        raise NotIdentified(
            f"No row has a label that says anything about {', '.join(problem.parameters.names)}. Fix those too."
        )
    if (impossible := rows.block.p[codes] == 0).any():
        row = int(impossible.argmax())
        raise DataError(
            f"y is {model.labels[codes[row]]!r} in {place(row)}, but the fixed probabilities leave it none."
        )
    if options.solver in ("auto", "closed_form"):
        return Outcomes.at(problem, problem.plan.starts()[0])
    return solve(problem, options.solver)


def _finish(outcomes: Outcomes, options: Options, notes: tuple[str, ...], origin: Origin) -> Fit:
    """The `Fit`, with its parameters as arrays and each probability of zero marked as a boundary."""
    rows = cast(Anchored, outcomes.problem.likelihood)
    held = outcomes.innermost(0).problem.parameters  # less any component of no weight
    if options.prior is not None:
        outcomes = posterior_mode(rows, options.prior)
        rows = cast(Anchored, outcomes.problem.likelihood)
        held = rows.parameters
    parameters = rows.parameters
    fit = fit_from(outcomes, 0, notes, options=options, origin=origin, method="map" if options.prior else "mle")
    named = replace(fit, params=parameters.params(np.zeros(parameters.size))).by_name(fit.vector)
    fit = replace(fit, params={name: value if np.ndim(value) else float(value) for name, value in named.items()})
    fit = replace(fit, free=fit.free + int(parameters.empty.sum()))
    if zeros := [name for name, zero in zip(held.names, held.empty, strict=True) if zero]:
        note = f"The likelihood is highest at an edge, {', '.join(zeros)} = 0, where there is no standard error."
        unknown = np.isin(parameters.names, zeros) | (fit.vector == 1)
        cov = np.where(unknown | unknown[:, None], np.nan, fit.cov)
        fit = replace(fit, status="boundary", stored_cov=cov, notes=(*fit.notes, note))
    return allowing_for_weights(fit)
