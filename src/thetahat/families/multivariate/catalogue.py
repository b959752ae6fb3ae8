"""The families of rows or labels, by name."""

from typing import Any

from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.dirichlet import Dirichlet
from thetahat.families.multivariate.joint import Joint
from thetahat.families.multivariate.multinomial import Multinomial
from thetahat.families.multivariate.normal import MultivariateNormal

JOINT: dict[str, type[Joint]] = {
    family.name: family for family in (Categorical, MultivariateNormal, Dirichlet, Multinomial)
}


def as_joint(model: Any) -> Joint | None:
    """The model for a name, a class or a model, if it is of rows or labels."""
    model = JOINT.get(model) if isinstance(model, str) else model
    model = model() if isinstance(model, type) and issubclass(model, Joint) else model
    return model if isinstance(model, Joint) else None
