"""The bases of the models that are built on others."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from thetahat.aliases import Real
from thetahat.errors import DataError
from thetahat.families.domains import Domain
from thetahat.families.hints import At, Limit, SearchHints, Values
from thetahat.families.model import Model
from thetahat.families.registry import as_model


class Composite(Model):
    """A model whose density, tails, quantile and `hints` come from those of its `children`."""

    children: Sequence[Model]

    def with_children(self, change: Callable[[Model], Model]) -> Self:
        model = copy.copy(self)
        model.children = [change(child) for child in self.children]
        return model

    @property
    def hints(self) -> SearchHints:
        raise NotImplementedError


class Wrapper(Composite):
    """A model with the parameters of its one child, and some of its own."""

    prefix: str

    def __init__(self, model: Any, own: Mapping[str, Domain], link: Mapping[str, str] | None, **given: Any) -> None:
        inner = as_model(model)
        if repeated := own.keys() & inner.parameters.keys():
            raise DataError(f"{inner!r} already has {', '.join(repeated)}, so it cannot be wrapped in {self.prefix}.")
        self.children, self.name, self.own = [inner], f"{self.prefix}_{inner.name}", dict(own)
        self.parameters = {**inner.parameters, **own}
        self.support, self.moving_support, self.pinned = inner.support, inner.moving_support, inner.pinned
        self.pins_only_cut = inner.pins_only_cut
        super().__init__(link={**inner.links, **(link or {})}, **inner.given, **given)

    @property
    def inner(self) -> Model:
        """The wrapped model, for its formulas."""
        return self.children[0]

    @property
    def base(self) -> Model:
        """The wrapped model, with the values that its parameters have here."""
        given = {name: value for name, value in self.given.items() if name not in self.own}
        return self.inner.replaced(given, {name: link for name, link in self.links.items() if name not in self.own})

    @property
    def mixture(self) -> Any:
        return self.base.mixture if self.inner.mixture else None

    def in_base_units(self, x: Real, at: At) -> Real:
        return self.inner.in_base_units(x, at)

    def rewrap(self, model: Model) -> Model:
        """This wrapper, with no values, around another model."""
        return type(self)(model)  # type: ignore[call-arg]

    @property
    def key(self) -> Any:
        return type(self), self.inner.key, tuple(self.own)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join([repr(self.base), *self._arguments(self.own)])})"

    def window(self, at: At) -> tuple[Real, Real]:
        return self.inner.window(at)

    def conflict(self, known: Values) -> tuple[Real, str] | None:
        return self.inner.conflict(known)

    @property
    def hints(self) -> SearchHints:
        """The base's, less what holds only for its own likelihood, and then as `adapted` changes them."""
        inner = self.base.hints
        kept = inner._replace(
            limits=lambda: self.around(inner.limits()),
            tail_limits=tuple,
            closed_form=False,
            single_peaked=False,
            linear_in_y=None,
        )
        return self.adapted(kept, inner)

    def adapted(self, hints: SearchHints, inner: SearchHints) -> SearchHints:
        """The wrapper's `hints` with what is particular to it. `inner` are the base's own."""
        return hints

    def around(self, limits: Sequence[Limit]) -> list[Limit]:
        """The same limits, each in this wrapper."""
        return [replace(limit, model=self.rewrap(limit.model)) for limit in limits]
