"""A problem with some named values held still, where the model itself cannot fix them: coefficients, for one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.estimate.named import curvature, inverted, locate, pack, transposed
from thetahat.estimate.problem import Problem, unpack


class Restricted(Problem):
    """`whole` with the names in `fixed` held, each at a value for every member. `near` is a point close to that.

    One coordinate for each held name follows from the others, which are this problem's.
    """

    def __init__(self, whole: Problem, fixed: Mapping[str, Array], near: Array) -> None:
        self.whole, self.fixed, self.near = whole, fixed, near
        self.held = [whole.names.index(name) for name in fixed]
        self.kept = [place for place in range(len(whole.names)) if place not in self.held]
        self.names, self.domains = [whole.names[i] for i in self.kept], [whole.domains[i] for i in self.kept]
        slopes = whole.report(near[:1], np.zeros(1, int))[1][0, self.held]
        order = scipy.linalg.qr(slopes / np.abs(slopes).max(axis=1, keepdims=True), mode="r", pivoting=True)[1]
        self.following, self.leading = sorted(order[: len(fixed)]), sorted(order[len(fixed) :])
        self.family, self.size, self.count = whole.family, len(self.leading), whole.count
        self.nobs, self.rows, self.is_probability = whole.nobs, whole.rows, whole.is_probability

    def __getattr__(self, name: str) -> Any:
        if name not in ("model", "designs", "sample"):
            raise AttributeError(f"Restricted has no attribute {name!r}")
        return getattr(self.whole, name)

    def lift(self, theta: Array, which: Array) -> Array:
        """The coordinates of the whole problem."""
        start = self.near[which]
        start[:, self.leading] = theta
        values = np.column_stack(list(self.fixed.values()))[which]
        return locate(self.whole, self.held, values, start, which, self.following)

    def _tangent(self, jacobian: Array) -> tuple[Array, Array]:
        """The slope of all the coordinates in the leading ones, and that of the following ones in the held names."""
        held = jacobian[:, self.held]
        back = inverted(held[:, :, self.following])
        tangent = np.tile(np.eye(self.whole.size)[:, self.leading], (len(held), 1, 1))
        tangent[:, self.following] = -back @ held[:, :, self.leading]
        return tangent, back

    def evaluate(self, theta: Array, which: Array) -> Array:
        whole, point = self.whole, self.lift(theta, which)
        value, gradient, hessian = unpack(whole.evaluate(point, which), whole.size)
        tangent, back = self._tangent(whole.report(point, which)[1])
        multipliers = np.zeros((len(theta), len(whole.names)))
        multipliers[:, self.held] = (gradient[:, None, self.following] @ back)[:, 0]
        hessian = hessian - curvature(whole, point, which, multipliers)
        return pack(value, (gradient[:, None] @ tangent)[:, 0], transposed(tangent) @ hessian @ tangent)

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        values, jacobian = self.whole.report(self.lift(theta, which), which)
        return values[:, self.kept], jacobian[:, self.kept] @ self._tangent(jacobian)[0]

    def starts(self) -> Array:
        return self.near[None][:, :, self.leading]

    def frame(self, theta: Array, which: Array) -> Array:
        frame = self.whole.frame(self.lift(theta, which), which).reshape(len(theta), 3, -1)
        return np.ascontiguousarray(frame[:, :, self.leading].reshape(len(theta), -1))

    def row_scores(self, theta: Array) -> tuple[Array, Array]:
        one = np.zeros(1, int)
        point = self.lift(theta[None], one)
        scores, weights = self.whole.row_scores(point[0])
        return scores @ self._tangent(self.whole.report(point, one)[1])[0][0], weights

    def degenerate(self, theta: Array, which: Array, converged: Array) -> Any:
        return self.whole.degenerate(self.lift(theta, which), which, converged)

    def irregular(self, theta: Array, which: Array) -> tuple[Any, str]:
        return self.whole.irregular(self.lift(theta, which), which)

    def may_end_at_edge(self, running: Array) -> bool:
        return self.whole.may_end_at_edge(np.isin(range(len(self.whole.names)), np.array(self.kept)[running]))

    def subset(self, members: Array) -> Problem:
        if len(members) == self.count:
            return self
        fixed = {name: values[members] for name, values in self.fixed.items()}
        some = Restricted(self.whole.subset(members), fixed, self.near[members])
        some.following, some.leading = self.following, self.leading
        return some

    def distribution(self, theta: Array, member: int) -> Any:
        return self.whole.distribution(self.lift(theta[None], np.array([member]))[0], member)

    def verify(self) -> None:
        self.whole.verify()
