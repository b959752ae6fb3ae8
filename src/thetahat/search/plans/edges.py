"""The problems that a likelihood becomes at the edges of its parameter space."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.data.sample import Sample
from thetahat.families.hints import At, Limit
from thetahat.families.model import Model
from thetahat.numerics.covariance import Covariance, without
from thetahat.objective.plan import Edge

if TYPE_CHECKING:
    from thetahat.search.plans.model import ModelSearch


def pinned_edges(search: ModelSearch) -> list[Edge]:
    """For each estimated end of the support, the likelihood with that end on the nearest value."""
    pins = search.likelihood.pins()
    ends = {name: getattr(search.sample, search.model.pinned[name]) for name, _ in pins}
    if certain := {name: ends[name] for name, is_certain in pins if is_certain}:
        return [_held_at(search, certain)]
    return [_held_at(search, {name: end}) for name, end in ends.items()]


def _held_at(search: ModelSearch, ends: Mapping[str, Array]) -> Edge:
    inner = search.changed(fixed={**search.fixed, **ends}, guess=None)
    return Edge(inner.problem, partial(carry_held, search.parameters.names, inner.parameters.names, ends), True)


def corner_edges(search: ModelSearch) -> list[Edge]:
    """For binned data, the likelihood with an end of the support on the outermost bin's edge, where it has a corner."""
    sample, edges = search.sample, []
    for name, end in {**search.hints.end_parameters, **search.model.pinned}.items():
        if name in search.layout.free and "interval" in sample.kinds:
            rows = search.small
            outer = np.minimum if end == "low" else np.maximum
            place = outer.reduceat(rows.columns["y" if end == "low" else "upper"], rows.offsets[:-1])
            if (np.isfinite(place) & (place != getattr(sample, end))).any():
                edges.append(_held_at(search, {name: place}))
    return edges


def declared_edges(search: ModelSearch, limits: Sequence[Limit] | None = None) -> list[Edge]:
    """The family's limits that can be reached with what is fixed and regressed here."""
    model, edges = search.model, []
    for limit in search.hints.limits() if limits is None else limits:
        sloped = {name: target for name, (target, sign) in limit.slopes.items() if _has_slopes(search, name, sign)}
        gone, renames = {*limit.moves, *limit.derives} - sloped.keys(), {**limit.renames, **sloped}
        if not gone <= set(search.layout.free):
            continue
        rename = {name: renames.get(name, name) for name in model.parameters if name not in gone}
        designs = _renamed(search.designs, rename)
        if designs.keys() & limit.model.pinned.keys():
            continue
        given = _renamed(model.given, rename)
        if any(name in given for name in limit.model.pinned) and not _inside(limit.model, given, search.sample):
            continue
        by_row = {name: search.small.columns[f"given:{name}"] for name in search.layout.column}
        if not all(
            np.all(limit.model.parameters[name].contains(value))
            for name, value in (given | _renamed(by_row, rename)).items()
            if not isinstance(value, str)
        ):
            continue
        links = {rename[name]: model.link(name).name for name in search.designs if name not in sloped}
        inner = search.changed(
            model=limit.model.replaced(given, links),
            sample=search.sample.renamed(renames) if designs or search.layout.column else search.sample,
            designs=designs,
            fixed=_renamed(search.fixed, rename),
            guess=None,
        )
        if not designs and not search.layout.column:
            inner.small = search.small
        edges.append(Edge(inner.problem, partial(_carry, search.parameters.names, inner.parameters.names, limit)))
    return edges


def _has_slopes(search: ModelSearch, name: str, sign: int) -> bool:
    """Whether a scale's formula is one that a limit can take over."""
    if name not in search.designs or search.model.link(name).name != "log":
        return False
    return "Intercept" in search.designs[name].names and (sign > 0 or f"offset:{name}" not in search.sample.columns)


def _inside(model: Model, given: Mapping[str, Real], sample: Sample) -> bool:
    """Whether fixed ends of the support leave room for the data."""
    return all(
        np.any(given[name] <= sample.low if end == "low" else given[name] >= sample.high)
        for name, end in model.pinned.items()
        if isinstance(given.get(name), float)
    )


def _renamed(values: Mapping[str, Real], rename: Mapping[str, str]) -> dict[str, Real]:
    return {rename[name]: value for name, value in values.items() if name in rename}


def carry_held(
    names: Sequence[str], inner: Sequence[str], held: Mapping[str, Real], values: Array, cov: Any, members: Array
) -> tuple[Array, Any]:
    """The `carry` of an edge that only holds some values still. A name that is neither held nor inner is NaN."""
    place_of = {name: place for place, name in enumerate(names)}
    places = np.array([place_of[name] for name in inner], int)
    whole = np.full((len(values), len(names)), np.nan)
    whole[:, places] = values
    for name in held.keys() & set(names) - set(inner):
        whole[:, place_of[name]] = held[name][members] if np.ndim(held[name]) else held[name]
    slopes = {(i, j): np.ones(len(values)) for j, i in enumerate(places.tolist())}
    return whole, _carried(cov, slopes, ~np.isin(np.arange(len(names)), places))


def _carry(
    names: Sequence[str], inner: Sequence[str], limit: Limit, values: Array, cov: Any, members: Array
) -> tuple[Array, Any]:
    """The estimates and covariance under the original names, from those of the limit."""
    result, unknown = np.empty((len(values), len(names))), np.zeros(len(names), bool)
    slopes, place_of = {}, {name: place for place, name in enumerate(inner)}
    for i, name in enumerate(names):
        parameter, dot, column = name.partition(".")
        if name in limit.moves:
            result[:, i], unknown[i] = limit.moves[name], True
        elif parameter in limit.moves and column == "Intercept":
            result[:, i], unknown[i] = np.log(limit.moves[parameter]), True
        elif name in limit.derives:
            # A complex step gives the derivative of these small formulas exactly.
            plain = {other: values[:, j] + 0j for other, j in place_of.items() if "." not in other}
            for other, value in plain.items():
                derived = limit.derives[name](At(**plain | {other: value + 1e-100j}))
                result[:, i], slopes[i, place_of[other]] = derived.real, derived.imag * 1e100 + np.zeros(len(values))
        else:
            target, sign = limit.slopes.get(parameter, (limit.renames.get(parameter, parameter), 1))
            j = place_of[target + dot + column]
            result[:, i], slopes[i, j] = sign * values[:, j], np.full(len(values), float(sign))
    return result, _carried(cov, slopes, unknown)


def _carried(cov: Any, slopes: Mapping[tuple[int, int], Array], unknown: Array) -> Any:
    """The covariance of values that have these slopes in the limit's, for each member."""
    if cov is None:
        return None
    if isinstance(cov, Covariance):
        entries = np.concatenate(list(slopes.values())), tuple(np.transpose(list(slopes)))
        return without(cov.mapped(scipy.sparse.csr_array(entries, (len(unknown), len(cov)))), unknown)
    matrix = np.zeros((len(cov), len(unknown), cov.shape[1]))
    for (i, j), slope in slopes.items():
        matrix[:, i, j] = slope
    unknown = unknown | ((matrix != 0) & np.isnan(np.diagonal(cov, axis1=1, axis2=2))[:, None]).any(axis=2)
    carried = matrix @ np.nan_to_num(cov) @ matrix.transpose(0, 2, 1)
    return np.where(unknown[:, None] | unknown[:, :, None], np.nan, carried)
