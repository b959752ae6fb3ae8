"""A model's log-likelihood on each group of a sample."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import scipy

from thetahat.aliases import Array, Real, Sparse
from thetahat.data.sample import Part, Sample
from thetahat.families.continuous.far_tails import LOWER, UPPER
from thetahat.families.model import Model
from thetahat.families.registry import users_families
from thetahat.numerics.arrowhead import require_dense
from thetahat.objective.model_parameters import ModelParameters
from thetahat.objective.problem import Problem
from thetahat.objective.terms.row_sums import Objective, Regression, bind
from thetahat.objective.terms.term import Likelihood, Softening


class Rows(Likelihood):
    """The sum over independent rows. `smoothing` is the last of the kernels' constants."""

    model: Model

    def __init__(self, parameters: ModelParameters, sample: Sample, smoothing: Real | None = None) -> None:
        self.parameters, self.sample, self.smoothing = parameters, sample, smoothing
        self.model, self.designs, self.layout = parameters.model, parameters.designs, parameters.layout
        self.family, self.nobs, self.rows = self.model.name, sample.nobs, sample.sizes
        self.is_probability = self.model.discrete or (sample.censored and "exact" not in sample.kinds)
        self.has_corners = bool(self.layout.kink or self.layout.constraints)
        self.constants = parameters.constants
        if smoothing is not None:
            self.constants = self.constants.copy()
            self.constants[:, -1] = smoothing

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.parameters, self.sample, self.smoothing)

    @cached_property
    def _objective(self) -> Objective:
        return self.sample.total(partial(bind, self.layout, self.parameters.slots, self.constants))

    def evaluate(self, theta: Array, which: Array) -> Array:
        return self._objective(theta, which)

    def softened(self, softening: Softening) -> Self:
        smoothing = softening.kink if self.layout.kink else softening.constraints
        if smoothing is None or not self.has_corners:
            return self
        return type(self)(self.parameters, self.sample, smoothing)

    def unit_scores(self, theta: Array) -> tuple[Array, Array]:
        if self.parameters.levels:
            require_dense(self.parameters.size)
            return self.sparse_scores(theta).toarray(), self.weights
        scores = np.empty((self.sample.size, self.parameters.size))
        for part in self.sample.parts:
            scores[slice(None) if part.rows is None else part.rows] = self._scores(part, theta)
        return scores, self.weights

    def sparse_scores(self, theta: Array) -> Sparse:
        """Each row's unweighted gradient, where a design has codes."""
        parts = self.sample.parts
        scores = scipy.sparse.vstack([self._scores(part, theta) for part in parts], format="csr")
        return scores[np.r_[tuple(part.rows for part in parts)].argsort()] if len(parts) > 1 else scores

    def _scores(self, part: Part, theta: Array) -> Array | Sparse:
        return Regression(self.layout, self.parameters.slots, self.constants, part).row_scores(theta)

    @property
    def weights(self) -> Array:
        """Each row's weight."""
        return self.sample.columns.get("weights", np.ones(self.sample.size))

    def pins(self) -> list[tuple[str, bool]]:
        """The estimated ends of the support, and whether each is certain to lie on the data's end."""
        kinds = self.sample.kinds.keys() if self.sample.censored else {"exact"}
        # Beyond a truncation limit, an end still shapes the density, and may have a peak of its own.
        limits = () if self.model.pins_only_cut else self.model.parameters
        is_certain = {
            "low": kinds <= {"exact", "right"} and LOWER not in limits,
            "high": kinds <= {"exact", "left"} and UPPER not in limits,
        }
        return [(name, is_certain[end]) for name, end in self.model.pinned.items() if name in self.layout.free]

    def distribution(self, theta: Array, member: int) -> Model:
        """The model with its holes filled. What varies by row gets a value for each row of the group."""
        parameters, theta, which = self.parameters, theta[None], np.array([member])
        rows = slice(*self.sample.offsets[member : member + 2])
        columns = {key: column[..., rows] for key, column in self.sample.columns.items()} if parameters.by_row else {}
        values = vars(parameters.in_rows(theta, which, columns)) | parameters.tidied(theta, which)
        return self.model.replaced(
            {name: np.ravel(v) if name in parameters.by_row else float(np.ravel(v)[0]) for name, v in values.items()}
        )

    def verify(self) -> None:
        self.sample.verify()
        for family in users_families(self.model):
            family.verify()


def rows_of(problem: Problem) -> Rows | None:
    """A problem's likelihood, if that is a model's sum over rows in the model's own coordinates."""
    return problem.likelihood if isinstance(problem.likelihood, Rows) else None


def original_rows(problem: Problem) -> Rows | None:
    """The same in any coordinates, for its model and its sample."""
    return original if isinstance(original := problem.likelihood.original, Rows) else None


def is_partitioned(problem: Problem) -> bool:
    """Whether the rows are in files or on a cluster."""
    return (rows := original_rows(problem)) is not None and not rows.sample.in_memory
