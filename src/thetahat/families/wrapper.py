"""The base of the models that are built on another."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from thetahat.aliases import Real
from thetahat.errors import DataError
from thetahat.families.declaration import At, Limit, Values
from thetahat.families.domains import Domain
from thetahat.families.model import Model
from thetahat.families.registry import as_model
from thetahat.families.summary import Summary


class Wrapper(Model):
    """A model with its base's parameters and some of its own. What it does not redefine, the base answers."""

    prefix: str

    def __init__(self, model: Any, own: Mapping[str, Domain], link: Mapping[str, str] | None, **given: Any) -> None:
        inner = self.inner = as_model(model)
        if repeated := own.keys() & inner.parameters.keys():
            raise DataError(f"{inner!r} already has {', '.join(repeated)}, so it cannot be wrapped in {self.prefix}.")
        self.name, self.own = f"{self.prefix}_{inner.name}", dict(own)
        self.parameters = {**inner.parameters, **own}
        self.support, self.moving_support, self.pinned = inner.support, inner.moving_support, inner.pinned
        self.charts, self.kink, self.swept, self.unbounded = inner.charts, inner.kink, inner.swept, inner.unbounded
        self.end_parameters, self.forgives_outliers = inner.end_parameters, inner.forgives_outliers
        self.is_mixture, self.kinks = inner.is_mixture, inner.kinks
        super().__init__(link={**inner.links, **(link or {})}, **inner.given, **given)

    @property
    def base(self) -> Model:
        """The wrapped model, with the values that its parameters have here."""
        given = {name: value for name, value in self.given.items() if name not in self.own}
        return self.inner.replaced(given, {name: link for name, link in self.links.items() if name not in self.own})

    @property
    def core(self) -> Any:
        """The model inside every wrapper."""
        return self.inner.core if isinstance(self.inner, Wrapper) else self.inner

    def rewrap(self, model: Model) -> Model:
        """This wrapper, with no values, around another model."""
        return type(self)(model)  # type: ignore[call-arg]

    @property
    def key(self) -> Any:
        return type(self), self.inner.key, tuple(self.own)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join([repr(self.base), *self._arguments(self.own)])})"

    def declares(self, hook: str) -> bool:
        forwarded = hook in vars(Wrapper) and getattr(type(self), hook) is getattr(Wrapper, hook)
        return self.inner.declares(hook) if forwarded else super().declares(hook)

    def window(self, at: At) -> tuple[Real, Real]:
        return self.inner.window(at)

    def conflict(self, known: Values) -> tuple[Real, str] | None:
        return self.inner.conflict(known)

    def limits(self) -> Sequence[Limit]:
        return [replace(limit, model=self.rewrap(limit.model)) for limit in self.inner.limits()]

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        return self.inner.may_have_other_peaks(at, nobs, free)

    def walls(self, y: Summary) -> Mapping[str, tuple[Real, Real]]:
        return self.inner.walls(y)

    def degenerate(self, at: At, y: Summary) -> Real:
        return self.inner.degenerate(at, y)

    def irregular(self, at: At, free: Collection[str]) -> tuple[Real, str]:
        return self.inner.irregular(at, free)

    def tidy(self, at: At) -> Values:
        return self.inner.tidy(at)

    def is_smooth(self, at: At) -> Real:
        return self.inner.is_smooth(at)
