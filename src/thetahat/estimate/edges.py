"""The problems that a likelihood becomes at the edges of its parameter space."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.sample import Sample
from thetahat.estimate.problem import Edge
from thetahat.families.declaration import At, Limit
from thetahat.families.model import Model

if TYPE_CHECKING:
    from thetahat.estimate.likelihood import Likelihood


def pinned_edges(problem: Likelihood) -> list[Edge]:
    """For each estimated end of the support, the likelihood with that end on the nearest value."""
    pins = problem.pins()
    ends = {name: getattr(problem.sample, problem.model.pinned[name]) for name, _ in pins}
    if certain := {name: ends[name] for name, is_certain in pins if is_certain}:
        return [_held_at(problem, certain)]
    return [_held_at(problem, {name: end}) for name, end in ends.items()]


def _held_at(problem: Likelihood, ends: Mapping[str, Array]) -> Edge:
    inner = problem.changed(fixed={**problem.fixed, **ends}, guess=None)
    return Edge(inner, partial(_carry, problem.names, inner.names, Limit(None, ends)), True)


def corner_edges(problem: Likelihood) -> list[Edge]:
    """For binned data, the likelihood with an end of the support on the outermost bin's edge, where it has a corner."""
    sample, edges = problem.sample, []
    for name, end in {**problem.model.end_parameters, **problem.model.pinned}.items():
        if name in problem.layout.free and "interval" in sample.kinds:
            rows = problem.small
            outer = np.minimum if end == "low" else np.maximum
            place = outer.reduceat(rows.columns["y" if end == "low" else "upper"], rows.offsets[:-1])
            if (np.isfinite(place) & (place != getattr(sample, end))).any():
                edges.append(_held_at(problem, {name: place}))
    return edges


def declared_edges(problem: Likelihood, limits: Sequence[Limit] | None = None) -> list[Edge]:
    """The family's limits that can be reached with what is fixed and regressed here."""
    model, edges = problem.model, []
    for limit in model.limits() if limits is None else limits:
        sloped = {name: target for name, (target, sign) in limit.slopes.items() if _has_slopes(problem, name, sign)}
        gone, renames = {*limit.moves, *limit.derives} - sloped.keys(), {**limit.renames, **sloped}
        if not gone <= set(problem.layout.free):
            continue
        rename = {name: renames.get(name, name) for name in model.parameters if name not in gone}
        designs = _renamed(problem.designs, rename)
        if designs.keys() & limit.model.pinned.keys():
            continue
        given = _renamed(model.given, rename)
        if any(name in given for name in limit.model.pinned) and not _inside(limit.model, given, problem.sample):
            continue
        by_row = {name: problem.small.columns[f"given:{name}"] for name in problem.layout.column}
        if not all(
            np.all(limit.model.parameters[name].contains(value))
            for name, value in (given | _renamed(by_row, rename)).items()
            if not isinstance(value, str)
        ):
            continue
        links = {rename[name]: model.link(name).name for name in problem.designs if name not in sloped}
        inner = problem.changed(
            model=limit.model.replaced(given, links),
            sample=problem.sample.renamed(renames) if designs or problem.layout.column else problem.sample,
            designs=designs,
            fixed=_renamed(problem.fixed, rename),
            guess=None,
        )
        if not designs and not problem.layout.column:
            inner.small = problem.small
        edges.append(Edge(inner, partial(_carry, problem.names, inner.names, limit)))
    return edges


def _has_slopes(problem: Likelihood, name: str, sign: int) -> bool:
    """Whether a scale's formula is one that a limit can take over."""
    if name not in problem.designs or problem.model.link(name).name != "log":
        return False
    return "Intercept" in problem.designs[name].names and (sign > 0 or f"offset:{name}" not in problem.sample.columns)


def _inside(model: Model, given: Mapping[str, Real], sample: Sample) -> bool:
    """Whether fixed ends of the support leave room for the data."""
    return all(
        np.any(given[name] <= sample.low if end == "low" else given[name] >= sample.high)
        for name, end in model.pinned.items()
        if isinstance(given.get(name), float)
    )


def _renamed(values: Mapping[str, Real], rename: Mapping[str, str]) -> dict[str, Real]:
    return {rename[name]: value for name, value in values.items() if name in rename}


def _carry(
    names: Sequence[str], inner: Sequence[str], limit: Limit, values: Array, cov: Array, members: Array
) -> tuple[Array, Array]:
    """The estimates and covariance under the original names, from those of the limit."""
    result, slopes = np.empty((len(values), len(names))), np.zeros((len(values), len(names), len(inner)))
    unknown = np.zeros(result.shape, bool)
    for i, name in enumerate(names):
        parameter, dot, column = name.partition(".")
        if name in limit.moves:
            edge = limit.moves[name]
            result[:, i], unknown[:, i] = edge[members] if np.ndim(edge) else edge, True
        elif parameter in limit.moves and column == "Intercept":
            result[:, i], unknown[:, i] = np.log(limit.moves[parameter]), True
        elif name in limit.derives:
            # A complex step gives the derivative of these small formulas exactly.
            for j, nudge in enumerate(1e-100j * np.eye(len(inner))):
                derived = limit.derives[name](At(**dict(zip(inner, (values + nudge).T, strict=True))))
                result[:, i], slopes[:, i, j] = derived.real, derived.imag * 1e100
        else:
            target, sign = limit.slopes.get(parameter, (limit.renames.get(parameter, parameter), 1))
            j = inner.index(target + dot + column)
            result[:, i], slopes[:, i, j] = sign * values[:, j], sign
    unknown |= ((slopes != 0) & np.isnan(np.diagonal(cov, axis1=1, axis2=2))[:, None]).any(axis=2)
    carried = slopes @ np.nan_to_num(cov) @ slopes.transpose(0, 2, 1)
    return result, np.where(unknown[:, None] | unknown[:, :, None], np.nan, carried)
