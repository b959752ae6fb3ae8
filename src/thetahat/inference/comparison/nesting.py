"""Whether one fit's model is a special case of another's, and whether it lies inside that model or on its edge."""

from dataclasses import replace
from itertools import product
from typing import Any, Literal

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.data.sample import Sample, spread_rows
from thetahat.errors import DataError
from thetahat.families import expectation
from thetahat.families.hints import At
from thetahat.families.model import Model, univariate
from thetahat.families.shifted import Shifted
from thetahat.inference.fit import Fit
from thetahat.inference.resampling.refits import Recipe
from thetahat.inference.resampling.simulation import at_hand, is_common, on_rows
from thetahat.models.composites.components import unnumbered
from thetahat.models.composites.joint_mixture import JointMixture
from thetahat.models.composites.mixture import Mixture
from thetahat.models.composites.zero_inflated import ZeroInflated
from thetahat.models.formulas.coded import Matrix
from thetahat.models.predictors import mixed, residuals, spanning_rows, stacked
from thetahat.search.solve import model_search, solve
from thetahat.search.verdict.outcomes import AT_LIMIT, DRIFTED, PEAK

# "edge": one parameter is at the end of its range. "irregular": no chi-squared law holds.
Place = Literal["interior", "edge", "irregular"]
SAME = 2e-7  # a divergence, for each row, below which two distributions are one
EDGES: dict[Place | None, float] = {"interior": 0, "edge": 1, "irregular": 2, None: np.inf}


def place_at(edges: float) -> Place:
    """The place of a model that holds this many parameters at an end of their range."""
    return "interior" if not edges else "edge" if edges == 1 else "irregular"


def place_of(smaller: Fit, larger: Fit) -> Place:
    """Where the smaller model lies in the larger. Raises if it is not in it."""
    if isinstance(smaller.model, Model) and isinstance(model := larger.model, Model):
        small, large = (Recipe.of(fit, "A likelihood-ratio test") for fit in (smaller, larger))
        with np.errstate(all="ignore"):
            place = _place(small.on(at_hand(small.sample)), large.on(at_hand(large.sample)), univariate(smaller.dist))
        at_data_end = any(name not in model.given and name not in smaller.params for name in model.pinned)
        if place and (at_data_end or not _is_regular(smaller)):
            return "irregular"
    else:
        place = _place_of_joint(smaller.model, larger.model)
    if place is None:
        raise DataError(
            f"{smaller.model!r} is not a special case of {larger.model!r}, so the fits are not nested and have no "
            "likelihood-ratio test. Use th.compare."
        )
    return place


def _place_of_joint(inner: Any, outer: Any) -> Place | None:
    """For families of rows or labels, whose parameters are only ever free or fixed."""
    own, components = (model.components if isinstance(model, JointMixture) else [model] for model in (inner, outer))
    if type(own[0]) is not type(components[0]) or len(own) > len(components):
        return None
    if len(own) < len(components):
        return "irregular"
    if not all(np.array_equal(inner.given.get(name), value) for name, value in outer.given.items()):
        return None
    tested = [(outer.parameters[name], value) for name, value in inner.given.items() if name not in outer.given]
    return "irregular" if any(np.any(value == domain.low) for domain, value in tested) else "interior"


def _is_regular(fit: Fit) -> bool:
    """Whether the parameters that both models estimate behave as usual. An end on the data's end costs nothing."""
    lacking = {name for name, se in fit.se.items() if np.isnan(se).any()}
    return lacking <= univariate(fit.model).pinned.keys()


def _with_model(recipe: Recipe, model: Model) -> Recipe:
    designs = {name: design for name, design in recipe.prepared.designs.items() if name in model.parameters}
    return replace(recipe, prepared=replace(recipe.prepared, model=model, designs=designs))


def _place(small: Recipe, large: Recipe, dist: Model) -> Place | None:
    inner, outer = small.prepared.model, large.prepared.model
    if isinstance(outer, Mixture):
        return (inner.key == outer.key and _by_parameters(small, large)) or _by_components(small, large, dist)
    if inner.key == outer.key:
        return _by_parameters(small, large)
    if isinstance(outer, Shifted | ZeroInflated) and type(inner) is not type(outer):
        (added,) = outer.own
        within = _place(small, _with_model(large, outer.base), dist)
        if within and added not in outer.given:
            if isinstance(outer, ZeroInflated):
                return "edge" if within == "interior" and "zero" not in large.prepared.designs else "irregular"
            regular = inner.key == outer.inner.key and np.all(inner.edge_power(dist.at) > 2)
            return within if regular and not outer.pinned else "irregular"
        if within and added in large.prepared.designs:
            return "irregular"
    return _by_imitation(small, large, dist)


def _parts(recipe: Recipe) -> list[Recipe]:
    """A recipe for each component of a mixture. Any other model is its own only component."""
    prepared, columns = recipe.prepared, recipe.sample.columns
    if not isinstance(prepared.model, Mixture):
        return [recipe]
    components = prepared.model.components
    samples = (Sample({"y": columns["y"], **unnumbered(columns, j)}) for j in range(len(components)))
    return [
        replace(recipe, prepared=replace(prepared, model=model, sample=sample, designs=unnumbered(prepared.designs, j)))
        for j, (model, sample) in enumerate(zip(components, samples, strict=True))
    ]


def _by_components(small: Recipe, large: Recipe, dist: Model) -> Place | None:
    """In a mixture: each of the smaller model's components must lie in one of the larger's, in any order."""
    own, others = _parts(small), _parts(large)
    if len(own) > len(others):
        return None
    edges = np.full((len(own), len(others)), np.inf)
    for (i, part), (j, other) in product(enumerate(own), enumerate(others)):
        if len(own) == 1 or _weight_fits(small, large, i, j):
            edges[i, j] = EDGES[_place(part, other, dist.components[i] if isinstance(dist, Mixture) else dist)]
    pairs = scipy.optimize.linear_sum_assignment(np.minimum(edges, 1e6))
    if (total := edges[pairs].sum()) == np.inf:
        return None
    empty = any(np.all(_held(small, f"weight_{i + 1}") == 0) for i in range(len(own)))
    return "irregular" if empty or len(own) < len(others) else place_at(total)


def _weight_fits(small: Recipe, large: Recipe, i: int, j: int) -> bool:
    """Whether the larger mixture's weight j can do all that the smaller's weight i does."""
    own, name = f"weight_{i + 1}", f"weight_{j + 1}"
    held, holds = _held(small, own), _held(large, name)
    if holds is not None:
        return held is not None and bool(np.allclose(held, holds))
    varies = own in small.prepared.designs or isinstance(held, np.ndarray)
    return not varies or (i == j and _spans(small, large, name, held))


def _by_parameters(small: Recipe, large: Recipe) -> Place | None:
    """Within one family: each parameter must have all the freedom in the larger model that it has in the smaller."""
    inner, outer, edges = small.prepared.model, large.prepared.model, 0
    for name, domain in outer.parameters.items():
        held, holds = _held(small, name), _held(large, name)
        if holds is not None:
            if held is None or not np.all(held == holds):
                return None
        elif held is not None and np.all((held == domain.low) | (held == domain.high)):
            edges += 2 if name in large.prepared.designs else 1
        elif not _spans(small, large, name, held):
            return None
    if edges and isinstance(inner, Mixture):  # a component of no weight has parameters that mean nothing
        return "irregular"
    return place_at(edges)


def _held(recipe: Recipe, name: str) -> Array | None:
    """The value at which a parameter is fixed, if it is."""
    if name in recipe.prepared.designs:
        return None
    return recipe.sample.columns.get(f"given:{name}", recipe.prepared.model.given.get(name))


def _predictor(recipe: Recipe, name: str) -> tuple[Array, Array]:
    """The columns that a parameter's linear predictor combines, and its offset."""
    columns, size = recipe.sample.columns, recipe.sample.size
    return columns.get(f"design:{name}", np.ones((1, size))), columns.get(f"offset:{name}", np.zeros(size))


def _spans(small: Recipe, large: Recipe, name: str, held: Array | None) -> bool:
    if name not in large.prepared.designs and name not in small.prepared.designs and not isinstance(held, np.ndarray):
        return True
    link, own_link = large.prepared.model.link(name), small.prepared.model.link(name)
    design, offset = _predictor(large, name)
    columns, own_offset = _predictor(small, name)
    width, combination = len(columns), mixed(columns)
    if held is not None:
        combination, own_offset = 0 * combination, link.forward(held + np.zeros(len(offset)))
    elif name in small.prepared.designs and link != own_link:
        # Links agree only where the smaller model gives each distinct row a value of its own.
        levels, index = np.unique(np.vstack([combination, own_offset]).round(7), axis=1, return_inverse=True)
        if levels.shape[1] > width:
            return False
        combination, own_offset = np.random.default_rng(0).random(width)[index.ravel()], np.zeros(len(offset))
    return _lies_in(combination, design) and _lies_in(own_offset - offset, design)


def _telling_rows(large: Recipe) -> Array:
    """A few rows, among which are enough to fix every coefficient."""
    sample = large.sample
    rows = [spread_rows(sample.size, min(sample.size, 40))]
    for name in large.prepared.designs:
        rows.append(spanning_rows(sample.columns[f"design:{name}"]))
    return np.unique(np.concatenate(rows))


def _by_imitation(small: Recipe, large: Recipe, dist: Model) -> Place | None:
    """Across families: fit the larger model to the smaller one's fitted distribution, and see if it is matched."""
    model, designs = large.prepared.model, large.prepared.designs
    by_row = {name: column for name, column in large.sample.columns.items() if ":" in name}
    if model.discrete != dist.discrete or not _covers(small, large):
        return None
    rows = _telling_rows(large) if by_row or not is_common(dist) else np.zeros(1, int)
    dist = on_rows(dist, rows)
    points, weights = (
        np.reshape(part, (len(part), -1)) + np.zeros(len(rows)) for part in expectation.nodes(dist, dist.at)
    )
    density = dist.logpdf(points)
    used = (weights > 1e-13) & np.isfinite(density)
    columns = {name: column.take(rows[used.nonzero()[1]], axis=-1) for name, column in by_row.items()}
    known = model.given | {name.removeprefix("given:"): column for name, column in columns.items()}
    first, last = model.window(At(**known))
    if not np.all(model.support.contains(points[used]) & (points[used] >= first) & (points[used] <= last)):
        return None
    weights = weights[used] * (used.sum() / weights[used].sum())
    ideal = Sample({**columns, "y": points[used], "weights": weights})
    outcomes = solve(model_search(model, ideal, designs).problem)
    # The quadrature's own error, as at a kink, can only favour the larger model.
    if not -SAME < (outcomes.value[0] - weights @ density[used]) / ideal.size < 1e-2:
        return None
    kind, inner = outcomes.kind[0], outcomes.innermost(0)
    if kind == PEAK:
        return "irregular" if np.any(outcomes.irregular[0]) else "interior"
    lost = outcomes.problem.size - inner.problem.size + (inner.kind[0] == DRIFTED)
    return "edge" if kind in (AT_LIMIT, DRIFTED) and outcomes.found()[0] and lost == 1 else "irregular"


def _covers(small: Recipe, large: Recipe) -> bool:
    """Whether the larger model's regressions use every column of the smaller's, whatever their coefficients."""
    own = [small.sample.columns[f"design:{name}"] for name in small.prepared.designs]
    if not own:
        return True
    others = [large.sample.columns[f"design:{name}"] for name in large.prepared.designs]
    design = stacked([np.ones((1, small.sample.size)), *others])
    return all(_lies_in(mixed(columns), design) for columns in own)


def _lies_in(target: Array, design: Matrix) -> bool:
    return bool(np.linalg.norm(residuals(design, target)) <= 1e-7 * np.linalg.norm(target) + 1e-12)
