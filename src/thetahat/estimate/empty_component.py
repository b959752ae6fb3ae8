"""The edge of a mixture's parameter space at which a component has no weight."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.aliases import Array
from thetahat.estimate.problem import Edge, Problem
from thetahat.families.declaration import Values
from thetahat.families.model import Model
from thetahat.families.wrapper import Wrapper
from thetahat.models.components import numbered, unnumbered
from thetahat.models.mixture import Mixture

if TYPE_CHECKING:
    from thetahat.estimate.mixture import MixtureLikelihood


def without(problem: MixtureLikelihood, j: int) -> Edge:
    """The edge at which component j has no weight. It is held at a guess, which then does not matter."""
    own = unnumbered(dict.fromkeys(problem.layout.estimated), j)
    # The way through the coordinates moves a guess off an edge, such as a rate of zero.
    guess = unnumbered(vars(problem.at(problem.locate(problem.plain_guess)[:1], np.zeros(1, int))), j)
    values = numbered({name: float(np.ravel(guess[name])[0]) for name in own}, j)
    model = _rewrapped(problem.model, problem.mixture(**values, **{f"weight_{j + 1}": 0.0}))
    inner = problem.changed(
        model=model, designs={n: d for n, d in problem.designs.items() if n not in values}, guess=None
    )
    return emptied(
        problem, inner, j, {n: value for n, value in model.given.items() if n in problem.mixture.weight_names}
    )


def emptied(problem: Problem, inner: Problem, j: int, weights: Values) -> Edge:
    """The edge to an `inner` problem in which component j has no weight. `weights` are those that it fixes."""
    note = (
        f"The likelihood is highest with weight_{j + 1} = 0: the data supports fewer components, and says nothing "
        f"about the other parameters of component {j + 1}."
    )
    return Edge(inner, partial(_carry, problem.names, inner.names, weights), note=note)


def _rewrapped(model: Model, mixture: Mixture) -> Model:
    """A model with the mixture inside it replaced."""
    if not isinstance(model, Wrapper):
        return mixture
    return model.rewrap(_rewrapped(model.base, mixture)).replaced(model.given | mixture.given, model.links)


def _carry(
    names: Sequence[str], inner: Sequence[str], known: Values, values: Array, cov: Array, members: Array
) -> tuple[Array, Array]:
    places = np.array([names.index(name) for name in inner], int)
    whole = np.tile([known.get(name, np.nan) for name in names], (len(values), 1))
    whole_cov = np.full((len(values), len(names), len(names)), np.nan)
    whole[:, places], whole_cov[:, places[:, None], places] = values, cov
    return whole, whole_cov
