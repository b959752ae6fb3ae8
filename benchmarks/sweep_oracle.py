"""An independent check of a fit: SciPy's densities, climbed from many starts with numerical derivatives."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special, stats

import thetahat as th

EDGE_SLACK = 0.01  # far along the way to an edge, SciPy's densities lose digits


@dataclass
class Case:
    """A sample and what to fit to it. `variant` says which of the optional fields are used."""

    family: th.Model
    variant: str
    y: np.ndarray
    truth: dict[str, float]
    exact: Any = None  # censored: which rows are observed
    lower: float = -np.inf  # truncated
    x: Any = None  # regressed
    regressed: str = ""
    origin: float = 0.0  # shifted: what has been taken off the values


class _Unfrozen:
    """Reads a family's SciPy equivalent as a distribution and its arguments, since freezing one is slow."""

    def __getattr__(self, name):
        return lambda *args, **keywords: (getattr(stats, name), args, keywords)


def _call(family, method, y, values):
    names = {"stats": _Unfrozen(), "exp": np.exp, "sqrt": np.sqrt}
    dist, args, keywords = eval(f"stats.{family.scipy_equivalent}", names, family.given | values)
    return getattr(dist, "logpmf" if method == "logpdf" and family.discrete else method)(y, *args, **keywords)


def loglik(case, params):
    """SciPy's log-likelihood for each of several values of the parameters, named as a fit names them."""
    family, y = case.family, case.y
    values = {name: np.asarray(value, float)[..., None] for name, value in params.items()}
    if case.variant == "mixed":
        parts = [{name[:-2]: v for name, v in values.items() if name.endswith(suffix)} for suffix in ("_1", "_2")]
        weight = parts[0].pop("weight")
        first, second = (_call(family, "logpdf", y, part) for part in parts)
        return np.logaddexp(np.log(weight) + first, np.log1p(-weight) + second).sum(axis=-1)
    if case.variant == "regressed":
        predictor = values.pop(f"{case.regressed}.Intercept") + values.pop(f"{case.regressed}.x") * case.x
        inverse = {"identity": lambda eta: eta, "log": np.exp, "logit": special.expit}
        values[case.regressed] = inverse[family.link(case.regressed).name](predictor)
    if case.variant == "shifted":
        y = y - values.pop("shift")
    if case.variant == "censored":
        beyond = _call(family, "logsf", y[~case.exact][:1], values).sum(axis=-1) * (~case.exact).sum()
        return _call(family, "logpdf", y[case.exact], values).sum(axis=-1) + beyond
    total = _call(family, "logpdf", y, values).sum(axis=-1)
    if case.variant == "truncated":
        total = total - len(y) * _call(family, "logsf", case.lower, values)[..., 0]
    return total


class Space:
    """Unconstrained, unit-free coordinates for a case's parameters."""

    def __init__(self, case):
        self.names = list(case.truth)
        self.centre, self.spread = np.median(case.y), max(stats.iqr(case.y), 1e-3 * np.std(case.y), 1e-300)
        self.maps = [self._map(case, name) for name in self.names]

    def _map(self, case, name):
        parameter, _, column = name.removesuffix("_1").removesuffix("_2").partition(".")
        if parameter == "shift":
            low = case.y.min()
            return lambda v: np.log((low - v) / self.spread), lambda u: low - self.spread * np.exp(u)
        domain = case.family.parameters.get(parameter, th.unit)
        if domain.role == "location":
            centre = 0 if column == "x" else self.centre
            return lambda v: (v - centre) / self.spread, lambda u: centre + self.spread * u
        if column or domain.low == -np.inf:
            return lambda v: v, lambda u: u
        if domain.high == 1:
            return special.logit, special.expit
        return lambda v: np.log(v - domain.low), lambda u: domain.low + np.exp(u)

    def locate(self, params):
        """The coordinates of some values."""
        return np.array([forward(params[name]) for name, (forward, _) in zip(self.names, self.maps, strict=True)])

    def values(self, points):
        """The values at rows of coordinates."""
        return {name: back(u) for name, (_, back), u in zip(self.names, self.maps, points.T, strict=True)}


def _derivatives(f, points, step=2e-4):
    size = points.shape[1]
    axes, pairs = np.eye(size), list(combinations(range(size), 2))
    both = np.array([axes[i] + axes[j] for i, j in pairs]).reshape(-1, size)
    offsets = step * np.concatenate([np.zeros((1, size)), axes, -axes, both, -both])
    values = f((points[:, None] + offsets).reshape(-1, size)).reshape(len(points), -1)
    centre, up, down = values[:, :1], values[:, 1 : 1 + size], values[:, 1 + size : 1 + 2 * size]
    bend = (up + down - 2 * centre) / step**2
    hessian = bend[:, :, None] * axes
    across = values[:, 1 + 2 * size :].reshape(len(points), 2, -1).sum(axis=1) - 2 * centre
    for k, (i, j) in enumerate(pairs):
        hessian[:, i, j] = hessian[:, j, i] = (across[:, k] / step**2 - bend[:, i] - bend[:, j]) / 2
    return centre[:, 0], (up - down) / (2 * step), hessian


def _is_smooth_peak(f, point, curvature):
    """Whether finer differences see the same peak.

    At a spike they see far more curvature, beside a cusp far less, and on a narrow shoulder a slope.
    """
    for step in (6e-5, 2e-5):
        _, (gradient,), (hessian,) = _derivatives(f, point, step)
        if not (np.isfinite(hessian).all() and 2 / 3 < np.linalg.eigvalsh(-hessian)[-1] / curvature < 3 / 2):
            return False
    return np.abs(gradient).max() < 1e-3 * max(np.sqrt(curvature), 1)


def best_peak(case, hints, rng, edges=False):
    """The highest strict local maximum found from starts scattered round `hints`, as (log-likelihood, values).

    With `edges`, and a likelihood that has no spikes, any point will do: one on the way to an edge is a better fit too.
    """
    if case.variant == "shifted" and (least := case.y.min()):
        # Measured from the least value, a small gap keeps its digits; otherwise rounding makes peaks of its own.
        moved = [hint | {"shift": hint["shift"] - least} for hint in hints]
        peak, where = best_peak(replace(case, y=case.y - least, origin=least), moved, rng)
        return peak, where and where | {"shift": where["shift"] + least}
    space = Space(case)
    bounded = edges and not case.family.unbounded and case.variant not in ("shifted", "mixed")

    def f(points):
        return loglik(case, space.values(points))

    centres = [point for point in map(space.locate, hints) if np.isfinite(point).all()] or [np.zeros(len(space.names))]
    count = 10 if len(case.y) <= 100 else 4
    scatter = rng.normal(size=(count, len(space.names))) * np.linspace(0, 1.5, count)[:, None]
    points = np.array([centres[i % len(centres)] for i in range(count)]) + scatter
    best, lengths = (-np.inf, None), np.array([1, 0.4, 0.1, 0.01])[:, None]
    for _ in range(30):
        value, gradient, hessian = _derivatives(f, points)
        usable = np.isfinite(value + hessian.sum(axis=(1, 2)))
        if not usable.any():
            break
        points, value, gradient = points[usable], value[usable], gradient[usable]
        curvature, axes = np.linalg.eigh(-hessian[usable])
        along = np.einsum("kij,ki->kj", axes, gradient) / np.maximum(np.abs(curvature), 1e-6)
        step = np.einsum("kij,kj->ki", axes, along)
        length = np.linalg.norm(step, axis=1)
        peak = (curvature[:, 0] > 1e-3) & (length < 1e-3) & ((step * gradient).sum(axis=1) < 1e-5)
        for k in np.flatnonzero(peak):
            found = {name: float(v[0]) for name, v in space.values(points[[k]]).items()}
            if value[k] > best[0] and not is_spike(case, found) and _is_smooth_peak(f, points[[k]], curvature[k, -1]):
                best = value[k], found
        if bounded and value.max() - EDGE_SLACK > best[0]:
            values = space.values(points[[value.argmax()]])
            best = value.max() - EDGE_SLACK, {name: float(v[0]) for name, v in values.items()}
        trials = points[:, None] + lengths * (step / np.maximum(length / 2, 1)[:, None])[:, None]
        heights = np.nan_to_num(f(trials.reshape(-1, len(space.names))), nan=-np.inf).reshape(len(points), -1)
        moving = ~peak & (heights.max(axis=1) > value + 1e-7)
        points = trials[np.arange(len(points)), heights.argmax(axis=1)][moving]
        if not len(points):
            break
        points = points[np.unique(points.round(2), axis=0, return_index=True)[1]]
    return best


def is_spike(case, params):
    """Whether a peak sits on constant data, within rounding of a threshold, or on a few close values of a mixture."""
    if not case.family.discrete and len(case.truth) > 1 and np.ptp(case.y) == 0:
        return True
    if case.variant == "shifted":
        return case.y.min() - params["shift"] < 1e4 * np.spacing(abs(case.origin + params["shift"]))
    if case.variant != "mixed" or case.family.discrete:
        return False
    weights = np.array([params["weight_1"], 1 - params["weight_1"]])
    parts = [
        {name[:-2]: v for name, v in params.items() if name.endswith(f"_{j}") and "weight" not in name} for j in (1, 2)
    ]
    widths = np.array([np.diff(_call(case.family, "ppf", np.array([0.25, 0.75]), part))[0] for part in parts])
    narrow = widths.argmin()
    if widths[narrow] < 0.01 * np.diff(np.unique(case.y)).min():
        return True  # it holds one value, however often that is repeated
    return weights[narrow] * len(case.y) < 10 and widths[narrow] < 0.2 * widths.max() or weights.min() * len(case.y) < 3
