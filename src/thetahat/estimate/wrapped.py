"""A problem that is another with something changed."""

from __future__ import annotations

from typing import Any

from thetahat.aliases import Array
from thetahat.estimate.problem import Problem

# What describes the model, the data and the coordinates. None of it depends on the objective.
SHARED = frozenset(
    {"model", "designs", "sample", "fixed", "guess", "smoothing", "layout", "slots", "small", "summary", "unit"}
    | {"at", "locate", "coefficients", "pins", "constants"}
)


class Wrapped(Problem):
    """A problem with the names and coordinates of `base`, which answers whatever a subclass does not."""

    def __init__(self, base: Problem) -> None:
        self.base: Any = base
        self.family, self.names, self.domains, self.size = base.family, base.names, base.domains, base.size
        self.count, self.nobs, self.rows = base.count, base.nobs, base.rows
        self.has_interior, self.is_probability = base.has_interior, base.is_probability
        self.ridges_are_limits, self.has_rare_rows = base.ridges_are_limits, base.has_rare_rows
        self.kinked, self.has_poles, self.unbounded = base.kinked, base.has_poles, base.unbounded
        self.advice, self.constrained = base.advice, base.constrained

    def __getattr__(self, name: str) -> Any:
        if name not in SHARED:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.base, name)

    @property
    def has_corners(self) -> bool:
        """Whether what is added to the objective has walls or corners, which `softened` rounds off."""
        return False

    def changed(self, **changes: Any) -> Wrapped:
        """The same wrapper round a `base` with some arguments replaced."""
        raise NotImplementedError

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        return self.base.report(theta, which)

    def starts(self) -> Array:
        return self.base.starts()

    def more_starts(self) -> tuple[Array, int | None]:
        return self.base.more_starts()

    def repairs(self, theta: Array, which: Array) -> Array:
        return self.base.repairs(theta, which)

    def frame(self, theta: Array, which: Array) -> Array:
        return self.base.frame(theta, which)

    def row_scores(self, theta: Array) -> tuple[Array, Array]:
        return self.base.row_scores(theta)

    def doubtful(self, theta: Array, which: Array) -> Any:
        return self.base.doubtful(theta, which)

    def rugged(self, estimated: Array) -> Array:
        return self.base.rugged(estimated)

    def degenerate(self, theta: Array, which: Array, converged: Array) -> Any:
        return self.base.degenerate(theta, which, converged)

    def overflows(self, theta: Array, which: Array) -> Any:
        return self.base.overflows(theta, which)

    @property
    def overflow(self) -> str:
        return self.base.overflow

    def irregular(self, theta: Array, which: Array) -> tuple[Any, str]:
        return self.base.irregular(theta, which)

    def may_end_at_edge(self, running: Array) -> bool:
        return self.base.may_end_at_edge(running)

    def distribution(self, theta: Array, member: int) -> Any:
        return self.base.distribution(theta, member)

    def verify(self) -> None:
        self.base.verify()
