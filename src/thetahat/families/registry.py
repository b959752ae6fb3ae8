"""The families by name, and what else may stand for a model."""

from collections.abc import Callable
from typing import Any

from thetahat.errors import DataError, unknown
from thetahat.families.model import Model

# Filled by `catalogue`, which imports the declarations; wrappers that they use need only this module.
FAMILIES: dict[str, Callable[..., Model]] = {}


def as_model(model: Any) -> Model:
    """The model for a family's name, a family, or a model."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str):
        if model not in FAMILIES:
            raise unknown("family", model, FAMILIES)
        return FAMILIES[model]()
    if isinstance(model, type) and issubclass(model, Model):
        return model()
    raise DataError(f"{model!r} is not a model. Give a family's name such as 'normal', or a model such as th.Normal().")
