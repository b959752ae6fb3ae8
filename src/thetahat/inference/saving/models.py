"""A model in a file: how it is built from families that are known by name, and the values that it gives."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import scipy

from thetahat.errors import DataError, require_choice
from thetahat.families.catalogue import LIMITS
from thetahat.families.continuous.far_tails import LOWER, UPPER
from thetahat.families.domains import LINKS, Domain
from thetahat.families.model import Model, is_formula
from thetahat.families.multivariate.catalogue import JOINT
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.registry import FAMILIES, as_model
from thetahat.families.shifted import Mirrored, Shifted
from thetahat.inference.saving.values import (
    expect,
    read_domain,
    read_numbers,
    read_state,
    write_domain,
    write_numbers,
    write_state,
)
from thetahat.models.composites.components import unnumbered
from thetahat.models.composites.joint_mixture import JointMixture
from thetahat.models.composites.mixture import Mixture
from thetahat.models.composites.truncated import Truncated
from thetahat.models.composites.zero_inflated import ZeroInflated

WRAPPERS: dict[str, Any] = {wrapper.prefix: wrapper for wrapper in (Shifted, Mirrored, ZeroInflated, Truncated)}
BUILT_IN: dict[str, Any] = {**FAMILIES, **JOINT, **{family.name: family for family in LIMITS}}


class Absent(Model):
    """A user's family, of which a file holds the name and the ranges but not the code."""

    def __init__(self, name: str, parameters: Mapping[str, Domain], support: Domain) -> None:
        self.name, self.parameters, self.support = name, parameters, support
        super().__init__()

    @property
    def key(self) -> Any:
        return Absent, self.name

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self._arguments(self.parameters))})"

    def _lacking(self, *arguments: Any) -> NoReturn:
        raise DataError(
            f"A saved fit holds no code, so the density of {self.name} is missing. Pass that family when loading: "
            f"th.load(path, family={self.name})."
        )

    log_density = log_lower = log_upper = inverse = start = _lacking  # type: ignore[assignment]


def write_model(model: Any) -> dict[str, Any]:
    """A model, without any value that it has for each row: that is data, and becomes the name of a column."""

    def written(name: str, value: Any) -> Any:
        if isinstance(value, str):
            return {"formula" if is_formula(value) else "column": value}
        return {"column": name} if np.ndim(value) and isinstance(model, Model) else write_numbers(value)

    given = {name: written(name, value) for name, value in model.given.items()}
    return {**_structure(model), "given": given, "links": dict(model.links)}


def _structure(model: Any) -> dict[str, Any]:
    if type(model) in WRAPPERS.values():
        return {"kind": model.prefix, "base": _structure(model.inner), "adds": list(model.own)}
    if isinstance(model, Mixture | JointMixture):
        # Which weights are given decides which are parameters; one that varies by row is null.
        given = {name: value for name, value in model.given.items() if name.startswith("weight_")}
        weights = {name: value if isinstance(value, float) else None for name, value in given.items()}
        return {"kind": "mixture", "components": list(map(_structure, model.components)), "weights": weights}
    if isinstance(model, Categorical):
        return {"kind": "categorical", "labels": write_state(model.labels)}
    if BUILT_IN.get(model.name) is type(model):
        return {"kind": "family", "name": model.name}
    if hasattr(model, "generator") and getattr(scipy.stats, model.name, None) is model.generator:
        return {"kind": "scipy", "name": model.name}
    parameters = {name: write_domain(domain) for name, domain in model.parameters.items()}
    return {"kind": "custom", "name": model.name, "parameters": parameters, "support": write_domain(model.support)}


def users_own(family: Any) -> dict[str, Model]:
    """The families that `load` was given, by name."""
    given = [] if family is None else family if isinstance(family, list | tuple) else [family]
    return {model.name: model for model in map(as_model, given)}


def read_model(stored: Any, own: Mapping[str, Model], formulas: Mapping[str, str]) -> Any:
    """The inverse of `write_model`. `formulas` are those that have been checked, and `own` the user's families."""
    model, given = _built(stored, own, stored["given"]), {}
    for name, value in stored["given"].items():
        require_choice(f"parameter of {model.name}", name, model.parameters)
        if not isinstance(value, dict) and name not in formulas:
            given[name], domain = read_numbers(value), model.parameters[name]
            if np.ndim(given[name]) != model.dimensions.get(name, 0):
                raise ValueError(f"{name} cannot have the shape {np.shape(given[name])}")
            if not np.all((given[name] >= domain.low) & (given[name] <= domain.high)):
                raise ValueError(f"{name} is {value!r:.60}, but must be {domain.rule}")
            continue
        text = given[name] = expect(value["formula"] if name in formulas else value["column"], str)
        if is_formula(text) != (name in formulas) or formulas.get(name, text) != text:
            raise ValueError(f"the formula {text!r:.200} of {name} is not that of its design")
    if formulas.keys() - given.keys():
        raise ValueError("a design belongs to no parameter")
    for name, link in stored["links"].items():
        require_choice(f"parameter of {model.name}", name, model.parameters)
        require_choice("link", link, LINKS)
    return model.replaced(given, stored["links"])


def _built(stored: Any, own: Mapping[str, Model], given: Mapping[str, Any]) -> Any:
    kind = stored["kind"]
    require_choice("kind of model", kind, ("family", "scipy", "custom", "categorical", "mixture", *WRAPPERS))
    if kind == Truncated.prefix:
        return Truncated(
            _built(stored["base"], own, given), *(n if n in stored["adds"] else None for n in (LOWER, UPPER))
        )
    if kind in WRAPPERS:
        return WRAPPERS[kind](_built(stored["base"], own, given))
    if kind == "mixture":
        weights: Any = {name: "column" if share is None else float(share) for name, share in stored["weights"].items()}
        parts = [_built(part, own, unnumbered(given, j)) for j, part in enumerate(stored["components"])]
        return Mixture(parts, k=len(parts), **weights)
    if kind == "categorical":
        return Categorical(labels=read_state(stored["labels"]))
    name = expect(stored["name"], str)
    if kind == "family":
        require_choice("family", name, BUILT_IN)
        return BUILT_IN[name]()
    if kind == "scipy":
        generator = vars(scipy.stats).get(name)
        if not isinstance(generator, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
            raise ValueError(f"scipy.stats has no distribution {name!r:.60}")
        # Its support, which a wrapper checks, starts at zero only if `loc` is fixed there.
        return as_model(generator)(**{"loc": 0.0} if given.get("loc") == 0 else {})
    parameters = {key: read_domain(domain) for key, domain in stored["parameters"].items()}
    if name not in own:
        # Files may also describe a family that arises only as a limit in this way.
        for family in LIMITS:
            if (family.name, list(family.parameters)) == (name, list(parameters)):
                return family()
        return Absent(name, parameters, read_domain(stored["support"]))
    if list(own[name].parameters) != list(parameters):
        raise DataError(f"The saved {name} has the parameters {', '.join(parameters)}, and the one given has others.")
    return own[name]
