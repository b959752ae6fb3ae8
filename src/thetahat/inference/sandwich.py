"""A covariance that holds when the model is wrong, the rows are clustered, or the weights come from a survey."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Sparse
from thetahat.data.alignment import index_of, shared_index
from thetahat.data.arrays import exact_array, is_missing, list_places
from thetahat.data.labels import encode, of_one_type
from thetahat.data.sample import Part, Sample
from thetahat.data.scanning import blocks
from thetahat.data.table import require_table
from thetahat.data.ties import collapse_ties
from thetahat.errors import DataError
from thetahat.inference.fit import Fit
from thetahat.inference.origin import BY_LIKELIHOOD
from thetahat.inference.predict import limiting
from thetahat.numerics.arrowhead import Arrowhead
from thetahat.numerics.covariance import Covariance, covariance, without
from thetahat.objective.model_parameters import ModelParameters
from thetahat.objective.problem import Problem
from thetahat.objective.terms.row_sums import Regression
from thetahat.objective.terms.rows import is_partitioned, rows_of
from thetahat.search.verdict.outcomes import AT_LIMIT, Outcomes

ROBUST = "The sandwich is HC0, with no small-sample factor"
FEW_CLUSTERS = 30


def sandwich(fit: Fit, cluster: Any = None) -> Fit:
    """The fit with the covariance H^-1 (sum of s s') H^-1, where s is the score of a row or of a cluster."""
    if fit.method not in (*BY_LIKELIHOOD, "least_squares"):
        raise DataError(
            f"A sandwich needs each row's score, which a fit by method={fit.method!r} does not have. It carries that "
            "method's own covariance; for one free of the model, use fit.bootstrap(kind='nonparametric')."
        )
    outcomes = fit.search("A sandwich")
    sampling = fit.options.weight_kind == "sampling"
    codes = None if cluster is None else _cluster_codes(fit, cluster)
    note = f"{ROBUST}."
    if codes is not None:
        count = int(codes.max()) + 1
        few = f" With fewer than {FEW_CLUSTERS}, its errors tend to be too small." * (count < FEW_CLUSTERS)
        note = f"{ROBUST}, over {count:,} clusters.{few}"
    with np.errstate(all="ignore"):
        cov = _robust(outcomes, fit.member, codes, sampling)
        if (limit := limiting(fit)) is not fit:
            limit_cov = _robust(limit.search("A sandwich"), fit.member, codes, sampling)
            fit = replace(fit, stored_limit=replace(limit, stored_cov=limit_cov, covariance="sandwich"))
    cov = without(cov, np.isnan(fit.stored_cov.diagonal()))
    notes = (*(old for old in fit.notes if not old.startswith(ROBUST)), note)
    return replace(fit, stored_cov=cov, covariance="sandwich", notes=notes, clusters=codes)


def _robust(outcomes: Outcomes, member: int, codes: Array | None, sampling: bool) -> Array | Covariance:
    """The sandwich in the named values. What has no usual standard error gets no robust one."""
    if outcomes.kind[member] == AT_LIMIT:
        edge, limit = outcomes.limits[outcomes.limit[member]]
        return edge.carry_one(limit.estimate(member)[0], _robust(limit, member, codes, sampling), member)[1]
    usual = outcomes.estimate(member)[1]
    if (unknown := np.isnan(usual.diagonal())).all():
        return usual
    jacobian, information = outcomes.linearised(member)
    meat = _meat(outcomes.problem.subset(np.array([member])), outcomes.theta[member], codes, sampling)
    if isinstance(meat, Arrowhead) and not information.diagonal.size:
        meat = Arrowhead(meat.dense(), information.diagonal)
    return without(covariance(jacobian, information, meat), unknown)


def _meat(problem: Problem, theta: Array, codes: Array | None, sampling: bool) -> Arrowhead | Array | Sparse:
    """The sum of s s' over the rows; or each cluster's score.

    A frequency weight stands for so many independent rows, and a sampling weight for one that counts more.
    """
    rows = rows_of(problem)
    if codes is None and rows:
        return Arrowhead.of(rows.sample.total(partial(_sample_meat, rows.parameters, sampling))(theta), problem.size)
    if rows and rows.parameters.levels:
        scores, weights = rows.sparse_scores(theta), rows.weights
    else:
        scores, weights = problem.likelihood.unit_scores(theta)
    if codes is None:
        return Arrowhead.of(_squared(scores, weights**2 if sampling else weights, 0), problem.size)
    return scipy.sparse.csr_array((weights, (codes, np.arange(len(codes))))) @ scores


def _squared(scores: Array | Sparse, weights: Array | None, levels: int) -> Array:
    """The entries of the scores' cross-product."""
    product = scores.T @ scores if weights is None else scores.T * weights @ scores
    return Arrowhead.from_sparse(scipy.sparse.csr_array(product), levels).entries() if levels else product.ravel()


def _sample_meat(parameters: ModelParameters, sampling: bool, sample: Sample) -> Callable[[Array], Any]:
    """The sum over rows that are in memory. Equal rows have equal scores, so each is met once."""
    layout = parameters.layout
    parts = sample.parts
    if sampling and "weights" in sample.columns:
        parts = [replace(part, columns={**part.columns, "weights": part.columns["weights"] ** 2}) for part in parts]
    if layout.model.discrete:
        parts = list(map(collapse_ties, parts))

    def of_block(theta: Array, part: Part, rows: slice) -> Array:
        columns = {name: column[..., rows] for name, column in part.columns.items()}
        block = Regression(layout, parameters.slots, parameters.constants, replace(part, columns=columns))
        return _squared(block.row_scores(theta), columns.get("weights"), parameters.levels)

    return lambda theta: sum(of_block(theta, part, rows) for part in parts for rows in blocks(part.offsets[-1]))


def _cluster_codes(fit: Fit, cluster: Any) -> Array:
    """A number from 0 up for the cluster of each of the fit's rows."""
    table, kept = fit.origin.table, fit.origin.kept
    problem = fit.search("A sandwich").problem
    if is_partitioned(problem):
        raise DataError("A clustered sandwich needs all the rows in memory. Load the columns into a data frame.")
    is_column = isinstance(cluster, str)
    labels = require_table(table, cluster).with_labels([cluster]).column(cluster) if is_column else exact_array(cluster)
    if labels.ndim != 1:
        raise DataError(f"cluster has shape {labels.shape}, but must be a column name or one label for each row.")
    first, size = int(problem.likelihood.rows[: fit.member].sum()), int(problem.likelihood.rows[fit.member])
    rows = np.arange(len(labels))
    if len(labels) != size or is_column:
        # The labels are those of the input, before rows were dropped or split into groups.
        rows = np.arange(first, first + size) if kept is None else kept[first : first + size]
        if table is not None:
            whole = len(table)
        else:
            whole = problem.likelihood.rows.sum() if kept is None else max(kept.max() + 1, len(labels))
        if len(labels) != whole:
            raise DataError(
                f"cluster has {len(labels):,} labels and the data has {whole:,} rows; they must be as many."
            )
    if not is_column:
        index: Any = fit.origin.row_index
        if kept is not None and len(labels) == size and hasattr(index, "take"):
            index = index.take(kept[first : first + size])
        shared_index({"the fitted data": index, "cluster": index_of(cluster)})
    if (missing := is_missing(labels[rows])).any():
        places = list_places(rows[missing], table.place if table is not None else "row {}".format)
        raise DataError(f"cluster is missing in {places}. Give every row a cluster, if need be one of its own.")
    codes = encode(of_one_type(labels[rows]))[1]
    if not codes.any():
        raise DataError("Every row is in the same cluster, whose score is zero at the estimate. A sandwich needs many.")
    return codes
