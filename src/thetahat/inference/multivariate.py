"""From the arguments of `fit` to a `Fit`, for families of rows or labels."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import Place, by_position
from thetahat.data.censored import as_censored
from thetahat.data.labels import encode, label_text
from thetahat.data.matrix import named_columns
from thetahat.data.table import Table, require_table, resolve
from thetahat.errors import DataError, NotIdentified, require_choice
from thetahat.estimate.outcomes import Outcomes
from thetahat.estimate.prepare import _complete_rows
from thetahat.estimate.solve import solve
from thetahat.families.model import is_formula
from thetahat.families.multivariate import Categorical, as_joint
from thetahat.inference.fit import Fit
from thetahat.inference.result import fit_from

if TYPE_CHECKING:
    from thetahat.inference.pipeline import Options


def is_multivariate(model: Any) -> bool:
    """Whether a name, class or model describes rows or labels, and so goes to `fit_multivariate`."""
    return as_joint(model) is not None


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
    if isinstance(model, Categorical):
        model, x = _labelled(y, model, table)
        labels = [f"column {y!r}" if isinstance(y, str) else "y"]
    else:
        x, labels = named_columns(y, table)
    if not x.size:
        raise DataError("y has no values, so there is nothing to fit.")
    columns = {label.replace("column", "Column", 1): column for label, column in zip(labels, x, strict=True)}
    if weights is not None:
        weights = columns["weights"] = np.array(resolve(weights, table, "weights"))
        if len(weights) != x.shape[1]:
            raise DataError(f"weights has {len(weights):,} rows and y has {x.shape[1]:,}; they must be as many.")
    kept, dropped = _complete_rows(columns, weights, missing, place)
    weights = np.ones(x.shape[1]) if weights is None else weights
    if kept is not None:
        x, weights, place = x[:, kept], weights[kept], lambda row, outer=place: outer(int(kept[row]))  # type: ignore[misc]
    notes = (f"{dropped:,} {'row was' if dropped == 1 else 'rows were'} dropped for a missing value.",) * bool(dropped)
    with np.errstate(all="ignore"):
        if isinstance(model, Categorical):
            outcomes = _solve_labels(model, x[0].astype(int), weights, place, options)
        else:
            from thetahat.estimate.joint_em import JointEM, solve_joint

            em = JointEM(model, model.check(x, place), weights, labels)
            outcomes = solve_joint(em, options.solver, options.start, options.seed)
        return _finish(outcomes, options, notes, {"options": options, "kept": kept, "table": table})


def _labelled(y: Any, model: Categorical, table: Table | None) -> tuple[Categorical, Array]:
    """The model with every label, and one column of places among them: NaN for a missing label."""
    from thetahat.estimate.joint import require_few

    declared = getattr(getattr(y, "dtype", None), "categories", None)
    if isinstance(y, str):
        y, declared = require_table(table, y).column(y), require_table(table, y).levels(y)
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
    from thetahat.estimate.joint import LabelLikelihood

    problem = LabelLikelihood(model, codes, weights)
    for name in options.start or ():
        require_choice("parameter in start=", name, problem.names)
    if np.isnan(problem.block.p).any():
        raise NotIdentified(f"No row has a label that says anything about {', '.join(problem.names)}. Fix those too.")
    if (impossible := problem.block.p[codes] == 0).any():
        row = int(impossible.argmax())
        raise DataError(
            f"y is {model.labels[codes[row]]!r} in {place(row)}, but the fixed probabilities leave it none."
        )
    if options.solver in ("auto", "closed_form"):
        return Outcomes.at(problem, problem.starts()[0])
    return solve(problem, options.solver)


def _finish(outcomes: Outcomes, options: Options, notes: tuple[str, ...], extras: dict[str, Any]) -> Fit:
    """The `Fit`, with its parameters as arrays and each probability of zero marked as a boundary."""
    problem: Any = outcomes.problem
    if options.prior is not None:
        from thetahat.estimate.penalised import penalise

        outcomes = solve(penalise(problem, options.prior))
    fit = fit_from(outcomes, 0, notes, model=problem.model, extras=extras, method="map" if options.prior else "mle")
    fit = replace(fit, params=problem.params(outcomes.theta[0]))
    if (empty := problem.empty()).any():
        names = ", ".join(name for name, zero in zip(problem.names, empty, strict=True) if zero)
        note = f"The likelihood is highest at an edge, {names} = 0, where there is no standard error."
        unknown = empty | (fit.vector == 1)
        cov = np.where(unknown | unknown[:, None], np.nan, fit.cov)
        fit = replace(fit, status="boundary", cov=cov, free=fit.free + int(empty.sum()), notes=(*fit.notes, note))
    if options.weight_kind == "sampling":
        from thetahat.inference.sandwich import with_sampling_weights

        return with_sampling_weights(fit)
    return fit
