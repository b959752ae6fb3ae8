"""The families by name, and what else may stand for a model."""

from collections.abc import Callable
from typing import Any, Self

from thetahat.errors import DataError, unknown
from thetahat.families.model import Model

# Filled by `catalogue`, which imports the declarations; wrappers that they use need only this module.
FAMILIES: dict[str, Callable[..., Model]] = {}


class UsersFamily(Model):
    """A family whose formulas are a user's function, which may read values that change."""

    @property
    def traced(self) -> bool:
        """Whether the density has exact derivatives."""
        raise NotImplementedError

    def refreshed(self) -> Self:
        """A copy that holds the formulas as they stand now."""
        raise NotImplementedError

    def verify(self) -> None:
        """Raise if the formulas that it holds can no longer be relied on."""
        raise NotImplementedError


def as_model(model: Any) -> Model:
    """The model for a family's name, a family, a model, or a `scipy.stats` distribution."""
    if isinstance(model, Model):
        return _refreshed(model)
    if isinstance(model, str):
        if model not in FAMILIES:
            raise unknown("family", model, FAMILIES)
        return FAMILIES[model]()
    if isinstance(model, type) and issubclass(model, Model):
        return model()
    if any(base.__module__.startswith("scipy.stats") for base in getattr(model, "__mro__", type(model).__mro__)):
        from thetahat.families.scipy.family import from_scipy

        return from_scipy(model)
    advice = " Decorate a log density with @th.family, or pass a log-likelihood to th.maximize." * callable(model)
    raise DataError(
        f"{model!r} is not a model. Give a family's name such as 'normal', or a model such as th.Normal().{advice}"
    )


def users_families(model: Model) -> list[UsersFamily]:
    """The families made by `th.family` that a model is, or is built on."""
    if isinstance(model, UsersFamily):
        return [model]
    return [family for child in model.children for family in users_families(child)]


def _refreshed(model: Model) -> Model:
    """The model with each user's family in it traced again, since a global that it reads may have changed."""
    if isinstance(model, UsersFamily):
        return model.refreshed()
    return model.with_children(_refreshed) if users_families(model) else model
