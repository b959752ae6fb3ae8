"""The densities of a log prior: each is a density over one named value, or over several together."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError, unknown
from thetahat.families.domains import Domain
from thetahat.families.hints import At
from thetahat.families.model import Model
from thetahat.families.multivariate.catalogue import as_joint
from thetahat.families.multivariate.dirichlet import Dirichlet, log_constant
from thetahat.families.multivariate.normal import MultivariateNormal
from thetahat.families.registry import as_model
from thetahat.kernels.graph import Untraceable, as_node, second_order, symbol
from thetahat.kernels.runners.kernel import RowKernel
from thetahat.kernels.stable import SMOOTHING
from thetahat.numerics.differences import central_differences
from thetahat.objective.named_values import in_names, independent, locate
from thetahat.objective.problem import Problem
from thetahat.objective.terms.term import Softening
from thetahat.text import listed

Derivatives = tuple[Array, Array, Array]
SHARP = 1e-12  # the width of a corner that counts as not rounded, in units of the prior's spread


class Density:
    """A log density over some named values. Arrays have an entry for each name along their last axis."""

    names: tuple[str, ...]
    ends: Array  # the support: the lower ends, then the upper
    typical: Array  # the quantiles at 0.16, 0.5 and 0.84, or values like them
    powers: Array  # like `ends`: the density behaves as the distance from each, to this power
    corners: Array  # where the density has a corner, or NaN
    peaks: Sequence[float] = ()  # for a mixture over one name, the middle of each component
    normalised = True
    extent = 1.0  # the width of nearly all of the density, if that is below 1

    def __call__(self, values: Array, softness: float) -> Derivatives:
        """The value, gradient and Hessian for each row, with corners rounded over `softness` spreads."""
        raise NotImplementedError

    @property
    def spread(self) -> Array:
        """About a standard deviation, if the density is a bell."""
        return (self.typical[2] - self.typical[0]) / 2

    @cached_property
    def margins(self) -> Array:
        """How near each end the density can be evaluated without 0 * log(0)."""
        return np.where(np.isfinite(self.ends), np.maximum(1e-20 * self.extent, 1e-15 * np.abs(self.ends)), 0.0)

    def on(self, names: Sequence[str]) -> Self:
        """The same density over other names."""
        density = copy.copy(self)
        density.names = tuple(names)
        return density

    def _smooth_on(self, names: Sequence[str], low: float, high: float, mean: Array, sd: Array) -> None:
        self.names, self.ends = tuple(names), np.repeat([[low], [high]], len(names), axis=1)
        self.typical = np.clip(mean + np.outer([-1, 0, 1], sd), low, high)
        self.powers, self.corners = np.ones_like(self.ends), np.full(len(names), np.nan)


class Single(Density):
    """Any continuous distribution, as the prior of one value."""

    def __init__(self, name: str, model: Model) -> None:
        self.names, self.model = (name,), model
        quantiles = model.quantile(np.array([0, 1, 0.16, 0.5, 0.84, 1e-6, 1 - 1e-6]))[:, None]
        self.ends, self.typical = quantiles[:2], np.clip(quantiles[2:5], -1e150, 1e150)
        self.extent = float(np.clip(quantiles[6, 0] - quantiles[5, 0], 1e-100, 1))
        if model.hints.tidy:  # it goes round and round
            self.ends = np.array([[-np.inf], [np.inf]])
        self.peaks = [float(part.inverse(np.array(0.5), at)) for _, part, at in model.parts(model.at)]
        hints = model.hints
        rounded = not hints.kinks or hints.is_smooth(model.at)
        self.corners = np.array([np.nan if rounded else model.given[hints.kinks[0]]])
        near = self.margins * [[1], [-1]]
        rise = model.logpdf(self.ends + 64 * near) - model.logpdf(self.ends + near)
        powers = np.where(np.isfinite(self.ends), np.nan_to_num(rise / np.log(64), nan=1.0), 1.0)
        self.powers = np.where(np.abs(powers) < 1e-6, 0.0, powers)

    def __call__(self, values: Array, softness: float) -> Derivatives:
        (low, high), x = self.ends[:, 0], values[:, 0]
        margin = np.where(self.powers[:, 0] > 0, 0.0, self.margins[:, 0])
        inside = np.clip(x, low + margin[0], high - margin[1])
        if (kernel := _kernel(self.model.replaced({}))) is None:
            value, slope, bend = self._differenced(inside)
        else:
            given = [np.float64(self.model.given[name]) for name in self.model.parameters]
            width = max(softness, SHARP) * self.spread[0]
            value, slope, bend = (part + 0 * x for part in kernel.numpy(*given, width, inside))
        # An infinite density is cut off flat just short of its end, so that a run can come to rest there.
        level = ((inside > x) & (self.powers[0, 0] < 0)) | ((inside < x) & (self.powers[1, 0] < 0))
        slope, bend = np.where(level, 0.0, slope), np.where(level, 0.0, bend)
        return np.where((low <= x) & (x <= high), value, -np.inf), slope[:, None], bend[:, None, None]

    def _differenced(self, x: Array) -> Derivatives:
        room = np.minimum(x - self.ends[0, 0], self.ends[1, 0] - x)
        step = 2e-3 * np.minimum(room, self.spread[0] + np.abs(x - self.typical[1, 0]))
        value, slope, bend, _ = central_differences(self.model.logpdf, x[:, None], step[:, None], second=True)
        resolved = step > 1e-12 * np.maximum(np.abs(x), self.spread[0] * (self.powers[0, 0] == 0))
        return value, np.where(resolved, slope[:, 0], 0.0), np.where(resolved, bend[:, 0, 0], 0.0)


@lru_cache(maxsize=128)
def _kernel(family: Model) -> RowKernel | None:
    """The log density and two derivatives in its argument, or None where they cannot be traced."""
    x, given = symbol("y"), {name: symbol(f"given:{name}") for name in family.parameters}
    try:
        outputs = second_order(as_node(family.log_density(x, At(**given))), [x])
    except (Untraceable, KeyError, NotImplementedError):
        return None
    return RowKernel(outputs, [*given.values(), SMOOTHING], [x])


class JointNormal(Density):
    """A multivariate normal prior on a vector."""

    def __init__(self, names: Sequence[str], mean: Array, cov: Array) -> None:
        self._smooth_on(names, -np.inf, np.inf, mean, np.sqrt(np.diag(cov)))
        self.mean, self.precision = mean, np.linalg.inv(cov)
        self.constant = -np.linalg.slogdet(2 * np.pi * cov)[1] / 2

    def __call__(self, values: Array, softness: float) -> Derivatives:
        slope = (self.mean - values) @ self.precision
        value = self.constant - (slope * (self.mean - values)).sum(axis=1) / 2
        return value, slope, np.broadcast_to(-self.precision, (len(values), *self.precision.shape))


class JointDirichlet(Density):
    """A Dirichlet prior on probabilities that add up to one."""

    def __init__(self, names: Sequence[str], alpha: Array) -> None:
        mean = alpha / alpha.sum()
        self._smooth_on(names, 0.0, 1.0, mean, np.sqrt(mean * (1 - mean) / (alpha.sum() + 1)))
        self.alpha, self.powers = alpha, np.array([alpha - 1, np.ones_like(alpha)])
        self.constant = log_constant(alpha)

    def __call__(self, values: Array, softness: float) -> Derivatives:
        power = self.alpha - 1
        inside = np.maximum(values, np.where(power > 0, 0.0, self.margins[0]))
        slope = np.where(inside > values, 0.0, power / inside)
        return self.constant + np.log(inside) @ power, slope, -(slope / inside)[:, None] * np.eye(len(power))


class Earlier(Density):
    """An earlier posterior, as the earlier prior times the earlier likelihood, so that nothing is approximated."""

    def __init__(
        self,
        problem: Problem,
        densities: Sequence[Density],
        theta: Array,
        log_evidence: float,
        ends: Array,
        typical: Array,
    ) -> None:
        self.problem, self.theta, self.names = problem, theta, tuple(problem.parameters.names)
        self.places = independent(problem.parameters.report(theta[None], np.zeros(1, int))[1][0])
        self.normalised, self.constant = bool(np.isfinite(log_evidence)), -np.nan_to_num(log_evidence)
        self.ends, self.typical = ends, typical
        self.extent = min(float(self.spread.min()), 1.0)
        self.powers, self.corners = np.zeros_like(ends), np.full(len(self.names), np.nan)
        for density in densities:
            self.corners[[self.names.index(name) for name in density.names]] = density.corners

    def __call__(self, values: Array, softness: float) -> Derivatives:
        rows, size = values.shape
        cornered = softness and np.isfinite(self.corners).any()
        problem = self.problem.softened(Softening(prior_corners=softness)) if cornered else self.problem
        inside = np.clip(values, *(self.ends + 4 * self.margins * [[1], [-1]]))[:, self.places]
        theta = locate(problem.parameters, self.places, inside, np.tile(self.theta, (rows, 1)), np.zeros(rows, int))
        usable = np.isfinite(theta).all(axis=1) & ((self.ends[0] <= values) & (values <= self.ends[1])).all(axis=1)
        slope, bend = np.zeros((rows, size)), np.zeros((rows, size, size))
        value, slope[:, self.places], bend[np.ix_(range(rows), self.places, self.places)] = in_names(
            problem, self.places, np.where(usable[:, None], theta, self.theta)
        )
        return np.where(usable, value + self.constant, -np.inf), slope, bend


class Learnt:
    """A posterior, as far as `prior=` needs to know it."""

    @property
    def parameters(self) -> Collection[str]:
        """The parameters that it is of; an array counts as one."""
        raise NotImplementedError

    def as_densities(self) -> list[Density]:
        """Its density."""
        raise NotImplementedError


def read_prior(prior: Any, problem: Problem) -> list[Density]:
    """The densities of a `prior=` argument, checked against a problem's names."""
    domains = dict(zip(problem.parameters.names, problem.parameters.domains, strict=True))
    if isinstance(prior, Learnt):
        densities = prior.as_densities()
    elif isinstance(prior, Mapping):
        # One posterior given for each of its parameters is one joint prior.
        whole = {
            id(belief): belief
            for belief in prior.values()
            if isinstance(belief, Learnt) and all(prior.get(name) is belief for name in belief.parameters)
        }
        densities = [density for belief in whole.values() for density in belief.as_densities()]
        for key, belief in prior.items():
            if id(belief) not in whole or key not in belief.parameters:
                densities += _densities_for(key, belief, [key] if key in domains else _members(key, problem))
    else:
        raise DataError(
            f"prior is {prior!r}, but must be 'firth', a posterior, or a distribution for each of some parameters, "
            f"as in {{{next(iter(problem.parameters.names), 'mu')!r}: th.Normal(mu=0, sigma=1)}}."
        )
    seen: set[str] = set()
    for density in densities:
        for name, (low, high) in zip(density.names, density.ends.T, strict=True):
            if name not in domains:
                raise _not_estimated(name, problem)
            if name in seen:
                raise DataError(f"prior gives {name} two distributions. Keep one.")
            seen.add(name)
            _require_overlap(name, low, high, domains[name])
    return densities


def _require_overlap(name: str, low: float, high: float, domain: Domain) -> None:
    if high <= domain.low or low >= domain.high:
        raise DataError(
            f"The prior of {name} lies between {low:g} and {high:g}, but {name} must be {domain.rule}. Choose a "
            "prior that allows such values."
        )


def _members(key: Any, problem: Problem) -> list[str]:
    """The names that a key stands for: the entries of an array or of a set of probabilities."""
    entries = [name for name in problem.parameters.names if re.match(re.escape(str(key)) + r"(\[\d+\]|_)", name)]
    if not entries or any(name.startswith(f"{key}.") for name in problem.parameters.names):
        raise _not_estimated(key, problem)
    return entries


def _not_estimated(name: Any, problem: Problem) -> DataError:
    if coefficients := [other for other in problem.parameters.names if other.startswith(f"{name}.")]:
        return DataError(f"{name} has a formula, so put priors on its coefficients: {listed(coefficients)}.")
    if name in getattr(problem.likelihood.model, "given", ()):
        return DataError(f"{name} is fixed in the model, so it cannot have a prior. Leave it out of one of the two.")
    return unknown("parameter in prior=", name, problem.parameters.names)


def _joint_from_scipy(belief: Any) -> Any:
    """The model for a frozen SciPy Dirichlet or multivariate normal, whose classes are not public."""
    if type(belief).__name__ == "dirichlet_frozen":
        return Dirichlet(alpha=belief.alpha)
    if type(belief).__name__ == "multivariate_normal_frozen":
        return MultivariateNormal(mean=belief.mean, cov=belief.cov)
    return None


def spelled(belief: Any) -> str:
    """A prior as its user would write it, since SciPy's own repr is only an address."""
    if isinstance(belief, Learnt):
        return "an earlier posterior"
    if (name := getattr(getattr(belief, "dist", None), "name", None)) and hasattr(belief, "kwds"):
        arguments = [*map(str, belief.args), *(f"{key}={value}" for key, value in belief.kwds.items())]
        return f"scipy.stats.{name}({', '.join(arguments)})"
    return repr(_joint_from_scipy(belief) or belief)


def _densities_for(key: str, belief: Any, names: list[str]) -> list[Density]:
    if isinstance(belief, Learnt):
        densities = belief.as_densities()
        if len(densities) > 1 or len(densities[0].names) != len(names):
            raise DataError(
                f"The prior of {key} is a joint posterior of {', '.join(belief.parameters)}. Pass it whole: "
                "prior=posterior."
            )
        return [densities[0].on(names)]
    try:
        model: Any = _joint_from_scipy(belief) or as_joint(belief) or as_model(belief)
    except DataError:
        raise DataError(
            f"The prior of {key} is {belief!r}, but must be a distribution, such as th.Normal(mu=0, sigma=1)."
        ) from None
    if holes := [name for name in model.parameters if isinstance(model.given.get(name, ""), str)]:
        raise DataError(f"The prior of {key}, {model!r}, has no value for {', '.join(holes)}. Give a number for each.")
    if model.name in ("dirichlet", "multivariate_normal"):
        vectors = [np.asarray(model.given[name], float) for name in model.parameters]
        if len(vectors[0]) != len(names):
            raise DataError(f"The prior of {key} has {len(vectors[0])} entries, but is for {', '.join(names)}.")
        return [(JointDirichlet if model.name == "dirichlet" else JointNormal)(names, *vectors)]
    if model.discrete:
        raise DataError(
            f"The prior of {key}, {model!r}, is for whole numbers, but {key} is continuous. Choose a continuous "
            "prior, or weigh a few values against each other with th.bayes."
        )
    if not isinstance(model, Model) or any(np.ndim(value) for value in model.given.values()):
        raise DataError(f"The prior of {key}, {model!r}, is many distributions. Give each parameter a single number.")
    density = Single(names[0], model)
    return [density.on([name]) for name in names]
