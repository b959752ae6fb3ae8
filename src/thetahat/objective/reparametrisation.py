"""A problem in other coordinates: with some named values held still, or folded at the ends of the support."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.objective.named_values import curvature, inverted, locate, transposed
from thetahat.objective.parameters import Parameters
from thetahat.objective.plan import never, no_pilot, no_repairs, plan_from
from thetahat.objective.problem import Problem
from thetahat.objective.terms.term import Likelihood, Softening, pack, unpack


class Reparametrisation(Parameters):
    """The coordinates of a `whole` problem as functions of new ones. `kept` are the places of the names that remain."""

    def __init__(self, whole: Problem, size: int, kept: list[int], held: Mapping[str, Array]) -> None:
        own = whole.parameters
        self.whole, self.size, self.kept, self.held = whole, size, kept, {**own.held, **held}
        self.names, self.domains = [own.names[i] for i in kept], [own.domains[i] for i in kept]
        self.coefficients, self.angles = own.coefficients, own.angles

    def lift(self, theta: Array, which: Array) -> Array:
        """The coordinates of the whole problem."""
        raise NotImplementedError

    def tangent(self, theta: Array, point: Array, which: Array) -> Array:
        """The Jacobian of `lift`, which has taken `theta` to `point`."""
        raise NotImplementedError

    def bend(self, theta: Array, point: Array, which: Array, gradient: Array) -> Array:
        """The Hessian of `gradient @ lift`."""
        raise NotImplementedError

    def frame(self, theta: Array, which: Array) -> Array:
        """The units and walls of the new coordinates."""
        raise NotImplementedError

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        point = self.lift(theta, which)
        values, jacobian = self.whole.parameters.report(point, which)
        return values[:, self.kept], jacobian[:, self.kept] @ self.tangent(theta, point, which)

    def problem(self, start: Array) -> Problem:
        """The whole problem in these coordinates. It is a local one: its only start is `start`, and it has no edges."""
        plan, local = self.whole.plan, plan_from(start)
        plan = plan._replace(
            starts=local.starts,
            more_starts=local.more_starts,
            frame=self.frame,
            repairs=no_repairs,
            has_closed_form=False,
            doubtful=never,
            rugged=never,
            degenerate=partial(self._lifted, plan.degenerate),
            overflows=partial(self._lifted, plan.overflows),
            near_pole=partial(self._lifted, plan.near_pole),
            irregular=partial(self._lifted, plan.irregular),
            may_end_at_edge=self._may_end_at_edge,
            refusals=dict,
            edges=tuple,
            pilot=no_pilot,
            subset=None,
            variant=None,
            kink=None,
            components=None,
            has_interior=True,
        )
        return Problem(self, Reparametrised(self, self.whole), plan)

    def _lifted(self, test: Callable[..., Any], theta: Array, which: Array, *more: Array) -> Any:
        return test(self.lift(theta, which), which, *more)

    def _may_end_at_edge(self, running: Array) -> bool:
        places = np.arange(len(self.whole.parameters.names))
        return self.whole.plan.may_end_at_edge(np.isin(places, np.array(self.kept)[running]))


class Reparametrised(Likelihood):
    """The objective of a whole problem, by the chain rule."""

    def __init__(self, parameters: Reparametrisation, whole: Problem) -> None:
        own = whole.likelihood
        self.parameters, self.whole = parameters, whole
        self.family, self.model, self.designs = own.family, own.model, own.designs
        self.nobs, self.rows, self.is_probability = own.nobs, own.rows, own.is_probability

    @property
    def original(self) -> Likelihood:
        return self.whole.likelihood.original

    def evaluate(self, theta: Array, which: Array) -> Array:
        point = self.parameters.lift(theta, which)
        value, gradient, hessian = unpack(self.whole.evaluate(point, which), self.whole.size)
        tangent = self.parameters.tangent(theta, point, which)
        hessian = transposed(tangent) @ hessian @ tangent + self.parameters.bend(theta, point, which, gradient)
        return pack(value, (gradient[:, None] @ tangent)[:, 0], hessian)

    def softened(self, softening: Softening) -> Self:
        return type(self)(self.parameters, self.whole.softened(softening))

    def unit_scores(self, theta: Array) -> tuple[Array, Array]:
        only = np.zeros(1, int)
        point = self.parameters.lift(theta[None], only)
        scores, weights = self.whole.likelihood.unit_scores(point[0])
        return scores @ self.parameters.tangent(theta[None], point, only)[0], weights

    def distribution(self, theta: Array, member: int) -> Any:
        return self.whole.likelihood.distribution(self.parameters.lift(theta[None], np.array([member]))[0], member)

    def verify(self) -> None:
        self.whole.verify()


class Held(Reparametrisation):
    """The names in `values` are held, each at a value for every member. `near` is a point close to that.

    It is for what a model itself cannot fix, such as a coefficient. One coordinate for each held name
    follows from the others, which lead.
    """

    def __init__(self, whole: Problem, values: Mapping[str, Array], near: Array) -> None:
        names = whole.parameters.names
        self.values, self.near, self.places = values, near, [names.index(name) for name in values]
        slopes = whole.parameters.report(near[:1], np.zeros(1, int))[1][0, self.places]
        order = scipy.linalg.qr(slopes / np.abs(slopes).max(axis=1, keepdims=True), mode="r", pivoting=True)[1]
        self.following, self.leading = sorted(order[: len(values)]), sorted(order[len(values) :])
        kept = [place for place in range(len(names)) if place not in self.places]
        super().__init__(whole, len(self.leading), kept, values)

    def lift(self, theta: Array, which: Array) -> Array:
        start = self.near[which]
        start[:, self.leading] = theta
        values = np.column_stack(list(self.values.values()))[which]
        return locate(self.whole.parameters, self.places, values, start, which, self.following)

    def _slopes(self, point: Array, which: Array) -> tuple[Array, Array]:
        """The slope of all the coordinates in the leading ones, and that of the following ones in the held names."""
        held = self.whole.parameters.report(point, which)[1][:, self.places]
        back = inverted(held[:, :, self.following])
        tangent = np.tile(np.eye(self.whole.size)[:, self.leading], (len(held), 1, 1))
        tangent[:, self.following] = -back @ held[:, :, self.leading]
        return tangent, back

    def tangent(self, theta: Array, point: Array, which: Array) -> Array:
        return self._slopes(point, which)[0]

    def bend(self, theta: Array, point: Array, which: Array, gradient: Array) -> Array:
        tangent, back = self._slopes(point, which)
        multipliers = np.zeros((len(theta), len(self.whole.parameters.names)))
        multipliers[:, self.places] = (gradient[:, None, self.following] @ back)[:, 0]
        return -transposed(tangent) @ curvature(self.whole.parameters, point, which, multipliers) @ tangent

    def frame(self, theta: Array, which: Array) -> Array:
        frame = self.whole.plan.frame(self.lift(theta, which), which).reshape(len(theta), 3, -1)
        return np.ascontiguousarray(frame[:, :, self.leading].reshape(len(theta), -1))

    def restricted(self) -> Problem:
        """The problem of the names that are not held."""
        problem = self.problem(self.near[:, self.leading])
        return Problem(self, problem.likelihood, problem.plan._replace(subset=self._subset))

    def _subset(self, members: Array) -> Problem:
        values = {name: value[members] for name, value in self.values.items()}
        some = Held(self.whole.subset(members), values, self.near[members])
        some.following, some.leading = self.following, self.leading
        return some.restricted()


class Folded(Reparametrisation):
    """Each end of the support, in `places`, is at `ends + steps * u^2`.

    The data's end is a cliff, on which Newton's method cannot stand. In `u` it is a smooth peak at zero.
    """

    def __init__(self, whole: Problem, places: Array, ends: Array, steps: Array) -> None:
        super().__init__(whole, whole.size, list(range(len(whole.parameters.names))), {})
        self.places, self.ends, self.steps = places, ends, steps

    def lift(self, theta: Array, which: Array) -> Array:
        point = theta.copy()
        point[:, self.places] = self.ends + self.steps * theta[:, self.places] ** 2
        return point

    def tangent(self, theta: Array, point: Array, which: Array) -> Array:
        tangent = np.tile(np.eye(self.size), (len(theta), 1, 1))
        tangent[:, self.places, self.places] = 2 * self.steps * theta[:, self.places]
        return tangent

    def bend(self, theta: Array, point: Array, which: Array, gradient: Array) -> Array:
        bend = np.zeros((len(theta), self.size, self.size))
        bend[:, self.places, self.places] = 2 * self.steps * gradient[:, self.places]
        return bend

    def frame(self, theta: Array, which: Array) -> Array:
        frame = self.whole.plan.frame(self.lift(theta, which), which)
        for part, value in enumerate((1.0, -np.inf, np.inf)):
            frame[:, part * self.size + self.places] = value
        return frame
