"""From the words of the options to models and priors."""

import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import scipy

from thetahat.cli.calls import Call, Known
from thetahat.errors import DataError, unknown
from thetahat.families.multivariate.catalogue import JOINT
from thetahat.families.registry import FAMILIES

CLASSES = {name: family.__name__ for name, family in (FAMILIES | JOINT).items()}
_NEXT_PAIR = re.compile(r",\s*(?=[^=,()~]+=)(?![^()]*\))")  # a comma outside brackets, before a name and "="


def pairs(items: Sequence[str], option: str) -> dict[str, str]:
    """The names and values in items such as "shape=2" and "shape=2,scale=3"."""
    found: dict[str, str] = {}
    for item in (part for several in items for part in _NEXT_PAIR.split(several)):
        name, _, value = (side.strip() for side in item.partition("="))
        if not (name and value):
            raise DataError(f"{option} has {item!r}, but takes a name and a value, as in NAME=2.")
        if name in found:
            raise DataError(f"{option} gives {name} twice. Keep one of them.")
        found[name] = value
    return found


def number_or_name(text: str | None) -> float | str | None:
    """A number if the text is one, and otherwise the text: a column's name or a formula."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def numbers(items: Sequence[str], option: str) -> dict[str, Any]:
    """`pairs` whose values must be numbers."""
    values = {name: number_or_name(value) for name, value in pairs(items, option).items()}
    for name, value in values.items():
        if isinstance(value, str):
            raise DataError(f"{option} gives {name} as {value!r}, but it must be a number, such as 0.25.")
    return values


def family(text: str) -> Call:
    """The model with every parameter open, for a name such as "scipy.fisk", or "gamma" in any case."""
    if match := re.fullmatch(r"scipy[.:](?:stats\.)?(\w+)", text.strip()):
        if not hasattr(distribution := getattr(scipy.stats, match[1], None), "shapes"):
            raise DataError(f"scipy.stats has no distribution of single numbers called {match[1]!r}.")
        return Call(Call("from_scipy", Known(f"scipy.stats.{match[1]}", distribution)))
    known = {name.replace("_", ""): name for name in CLASSES}
    if (name := known.get(re.sub(r"[-_ ]", "", text).lower())) is None:
        raise unknown("family", text, CLASSES)
    return Call(CLASSES[name])


def with_values(model: Call, values: Mapping[str, Any]) -> Call:
    """A family with some parameters or links set."""
    return Call(model.function, *model.arguments, **model.keywords | dict(values))


def build_model(text: str, arguments: Namespace, given: Mapping[str, Any]) -> Call:
    """The model for one --family, with the parameters in `given` set and the wrappers that the options ask for."""
    links, used, parts = pairs(arguments.link, "--link"), set(), []
    for part in map(family, text.split("+")):
        own = part.run().parameters
        link = {name: value for name, value in links.items() if name in own}
        part = with_values(part, {name: value for name, value in given.items() if name in own} | {"link": link or None})
        used |= set(own)
        parts.append(Call("Shifted", part) if arguments.shifted else part)
    if unused := links.keys() - used:
        raise unknown("parameter in --link", min(unused), sorted(used))
    model = (
        Call("Mixture", *parts, k=arguments.mixture) if len(parts) > 1 or arguments.mixture is not None else parts[0]
    )
    if arguments.zero_inflated:
        model = Call("ZeroInflated", model)
    lower, upper = map(number_or_name, (arguments.truncate_lower, arguments.truncate_upper))
    if lower is not None or upper is not None:
        model = Call("Truncated", model, lower=lower, upper=upper)
    others = {name: value for name, value in given.items() if name not in used}
    return Call(model, **others) if others else model


def build_prior(items: Sequence[str]) -> dict[str, Call] | str | None:
    """The `prior=` for items such as "p=beta(a=2, b=2)", "p=beta(2, 2)" or "firth"."""
    if [item.lower() for item in items] == ["firth"]:
        return "firth"
    return {name: _distribution(text) for name, text in pairs(items, "--prior").items()} or None


def _distribution(text: str) -> Call:
    if not (match := re.fullmatch(r"(?:th\.)?([\w.-]+)\s*\((.*)\)", text)):
        raise DataError(f"--prior has {text!r}, but needs a distribution with its values, as in p=beta(a=2, b=2).")
    model, items = family(match[1]), match[2].split(",")
    names = list(model.run().parameters)
    if len(items) != len(names):
        raise DataError(f"--prior has {text!r}, but {match[1]} takes a value for each of {', '.join(names)}.")
    named = [item if "=" in item else f"{name}={item}" for name, item in zip(names, items, strict=True)]
    return with_values(model, numbers(named, "--prior"))
