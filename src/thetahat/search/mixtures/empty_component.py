"""The edge of a mixture's parameter space at which a component has no weight."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.composite import Wrapper
from thetahat.families.hints import Values
from thetahat.families.model import Model
from thetahat.models.composites.components import numbered, unnumbered
from thetahat.models.composites.mixture import Mixture
from thetahat.objective.plan import Edge
from thetahat.objective.problem import Problem
from thetahat.search.plans.edges import carry_held

if TYPE_CHECKING:
    from thetahat.search.mixtures.plan import MixtureSearch


def without(search: MixtureSearch, j: int) -> Edge:
    """The edge at which component j has no weight. It is held at a guess, which then does not matter."""
    own = unnumbered(dict.fromkeys(search.layout.estimated), j)
    # The way through the coordinates moves a guess off an edge, such as a rate of zero.
    guess = unnumbered(vars(search.at(search.plain_start()[:1], np.zeros(1, int))), j)
    values = numbered({name: float(np.ravel(guess[name])[0]) for name in own}, j)
    model = _rewrapped(search.model, search.mixture(**values, **{f"weight_{j + 1}": 0.0}))
    designs = {name: design for name, design in search.designs.items() if name not in values}
    weights = {name: value for name, value in model.given.items() if name in search.mixture.weight_names}
    return emptied(search.problem, search.changed(model=model, designs=designs, guess=None).problem, j, weights)


def emptied(problem: Problem, inner: Problem, j: int, weights: Values) -> Edge:
    """The edge to an `inner` problem in which component j has no weight. `weights` are those that it fixes."""
    note = (
        f"The likelihood is highest with weight_{j + 1} = 0: the data supports fewer components, and says nothing "
        f"about the other parameters of component {j + 1}."
    )
    return Edge(inner, partial(carry_held, problem.parameters.names, inner.parameters.names, weights), note=note)


def _rewrapped(model: Model, mixture: Mixture) -> Model:
    """A model with the mixture inside it replaced."""
    if not isinstance(model, Wrapper):
        return mixture
    return model.rewrap(_rewrapped(model.base, mixture)).replaced(model.given | mixture.given, model.links)
