"""What is learnt, once, about a `scipy.stats` distribution with `loc` 0 and `scale` 1."""

import copy
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.families import catalogue, domains
from thetahat.families.custom.function import Elementwise, Formula, probes
from thetahat.families.custom.horizon import horizon_charts
from thetahat.families.declaration import End
from thetahat.families.domains import Domain
from thetahat.families.hints import At, Chart
from thetahat.families.model import Model
from thetahat.kernels.corner import with_corner
from thetahat.kernels.graph import Op
from thetahat.kernels.runners.threads import silenced
from thetahat.kernels.tracing import trace

# Much-used distributions with a formula in SciPy that cannot be traced. Their built-in twins have exact derivatives.
_TWINS: dict[str, tuple[Model, Callable[..., At]]] = {
    "beta": (catalogue.Beta(), lambda a, b: At(a=a, b=b)),
    "cauchy": (catalogue.Cauchy(), lambda: At(loc=0.0, scale=1.0)),
    "fisk": (catalogue.LogLogistic(), lambda c: At(shape=c, scale=1.0)),
    "gamma": (catalogue.Gamma(), lambda a: At(shape=a, scale=1.0)),
    "genextreme": (catalogue.GEV(), lambda c: At(shape=-c, loc=0.0, scale=1.0)),
    "genpareto": (catalogue.GPD(), lambda c: At(shape=c, scale=1.0)),
    "gumbel_r": (catalogue.Gumbel(), lambda: At(loc=0.0, scale=1.0)),
    "lognorm": (catalogue.LogNormal(), lambda s: At(meanlog=0.0, sdlog=s)),
    "skewnorm": (catalogue.SkewNormal(), lambda a: At(shape=a, loc=0.0, scale=1.0)),
    "t": (catalogue.StudentT(), lambda df: At(df=df, mu=0.0, sigma=1.0)),
    "weibull_min": (catalogue.Weibull(), lambda c: At(shape=c, scale=1.0)),
}
_TWIN_METHODS = {"logpdf": "log_density", "logcdf": "lower_anywhere", "logsf": "upper_anywhere"}


def is_scipys_own(generator: Any) -> bool:
    """Whether this is the distribution of its name in `scipy.stats`, which a user's subclass may share."""
    return getattr(scipy.stats, str(generator.name), None) is generator


def settings_of(generator: Any) -> dict[str, Any]:
    """The options that a distribution has in place of its class's, such as `levy_stable.parameterization`."""
    defaults = {name: value for name, value in vars(type(generator)).items() if not callable(value)}
    return {n: v for n, v in vars(generator).items() if n in defaults and not n.startswith("_") and v != defaults[n]}


def settled(generator: Any) -> Any:
    """SciPy's own distribution in place of a frozen copy, so that fits share kernels; one with options is copied."""
    original: Any = getattr(scipy.stats, str(generator.name), None)
    if type(original) is not type(generator):
        return generator
    if settings_of(generator) or settings_of(original):
        return copy.copy(generator)
    return original if (original.a, original.b) == (generator.a, generator.b) else generator


def quiet(method: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """Call SciPy without its warnings, which are about values that a search passes through."""
    with silenced():
        return method(*args, **named)


def _numbers(method: Callable[..., Any], *point: Real) -> Array:
    try:
        return quiet(method, *point)
    except ArithmeticError:  # some special functions raise for a whole array if one entry overflows
        return quiet(Elementwise(method), *point)


class Standard:
    """A distribution's shapes, support and formulas. `low` and `high` are None where they depend on the shapes."""

    def __init__(self, generator: Any) -> None:
        self.generator, self.whole = generator, isinstance(generator, scipy.stats.rv_discrete)
        names = [name.strip() for name in (generator.shapes or "").split(",") if name]
        self.shapes = dict(zip(names, self._domains(len(names)), strict=True))
        self.examples = probes((domains.real, *self.shapes.values()))[1:]
        low, high = np.broadcast_arrays(*quiet(generator.support, *self.examples), np.zeros(5))[:2]
        self.unconstrained = not np.isnan(low).any()
        self.low, self.high = (float(end[0]) if (end == end[0]).all() else None for end in (low, high))
        first, last = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
        self.finite_ends = {side: end for side, end in enumerate((first, last)) if np.isfinite(end)}
        self.ranges = (Domain(first, last, self.whole, self.whole, self.whole), *self.shapes.values())
        self.twin = _TWINS.get(generator.name) if is_scipys_own(generator) else None
        self.ends = [self._end(side, end) for side, end in enumerate((self.low, self.high))]
        self.density = self._formula("logpmf" if self.whole else "logpdf")

    def _domains(self, count: int) -> list[Domain]:
        def allows(i: int, value: float, others: float) -> bool:
            return not np.isnan(quiet(self.generator.support, *np.where(np.arange(count) == i, value, others))[0])

        if not hasattr(self.generator, "_shape_info"):
            return [domains.real if allows(i, -0.5, 0.5) else domains.positive for i in range(count)]
        found = []
        for i, shape in enumerate(self.generator._shape_info()):
            (low, high), (has_low, has_high) = map(float, shape.endpoints), shape.inclusive
            whole = shape.integrality and not allows(i, 2.5, 0.5)  # nbinom's n is marked whole, but need not be
            closed = has_low and low > -np.inf, has_high and high < np.inf
            found.append(Domain(low, high, *closed, whole, "data" if whole else "shape"))
        return found

    def _end(self, side: int, end: float | None) -> Callable[..., Real]:
        if end is not None:
            return lambda *shapes: end
        if twin := self.twin:
            return lambda *shapes: twin[0].ends(twin[1](*shapes))[side]
        # An end is only ever compared with, so its derivatives are never used.
        flat = dict.fromkeys(range(len(self.shapes)), lambda *shapes: 0.0)
        return Op(f"end_{side}", "python", lambda *shapes: quiet(self.generator.support, *shapes)[side], flat)

    def _formula(self, method: str) -> Formula:
        # `_logpdf` is the formula that a subclass writes; the public method adds checks that cannot be traced.
        numbers, count = partial(_numbers, getattr(self.generator, method)), len(self.ranges)
        graph = trace(getattr(self.generator, f"_{method}"), count) if self.unconstrained else None
        formula = Formula(numbers, graph, self.ranges)
        if formula.graph is not None or self.twin is None:
            return formula
        family, at = self.twin
        graph = trace(lambda z, *shapes: getattr(family, _TWIN_METHODS[method])(z, at(*shapes)), count)
        return Formula(numbers, graph, self.ranges)

    @cached_property
    def unguarded(self) -> Formula:
        """The log density, continued past the ends of the support so that it has derivatives on them."""
        formula = self.generator._logpdf
        graph = trace(formula, len(self.ranges)) if self.unconstrained else None
        return Formula(lambda *point: _numbers(formula, *np.broadcast_arrays(*point)), graph, self.ranges)

    @cached_property
    def tails(self) -> tuple[Formula, Formula]:
        """The lower and the upper log tail."""
        return self._formula("logcdf"), self._formula("logsf")

    @cached_property
    def cornered(self) -> Callable[..., Real] | None:
        """The log density of (x, loc, scale, *shapes), if it is two straight lines that meet at `loc`."""
        if self.whole or (self.low, self.high) != (-np.inf, np.inf):
            return None
        points = probes((domains.real, domains.real, domains.positive, *self.shapes.values()))
        return with_corner(
            lambda x, loc, scale, *shapes: self.density((x - loc) / scale, *shapes) - np.log(scale), 1, points
        )

    @cached_property
    def charts(self) -> list[Chart]:
        """Those that keep the shapes clear of rounding."""
        estimated = [name for name, domain in self.shapes.items() if not domain.whole]
        return horizon_charts(self.density, self.shapes, estimated, unitless=True)

    def _profile(self, z: Array) -> Array:
        """The log density at each z, for each example of the shapes."""
        return _numbers(self.generator.logpdf, z[:, None], *self.examples)

    @cached_property
    def end_terms(self) -> list[Any]:
        """Each end of the support as a number or the name of a shape, or None if it is neither."""
        found = quiet(self.generator.support, *self.allowed_examples)
        shapes = dict(zip(self.shapes, self.allowed_examples, strict=True))
        return [
            float(end[0]) if (end == end[0]).all() else next((n for n, v in shapes.items() if (v == end).all()), None)
            for end in (np.atleast_1d(end) for end in found)
        ]

    @cached_property
    def allowed_examples(self) -> list[Array]:
        """Sets of shapes that are allowed together."""
        rng = np.random.default_rng(0)
        shapes = [domain.link.inverse(rng.normal(size=40)) for domain in self.shapes.values()]
        allowed = ~np.isnan(quiet(self.generator.support, *shapes)[0])
        return [values[allowed] for values in shapes] if allowed.any() else shapes

    @cached_property
    def abrupt_ends(self) -> list[int]:
        """The sides of a bounded support on which the density ends above zero, whatever the shapes."""
        if self.whole or any(term in (None, -np.inf, np.inf) for term in self.end_terms):
            return []
        shapes = self.allowed_examples
        low, high = quiet(self.generator.support, *shapes)
        near = [(low, low + 1e-12 * (high - low)), (high, high - 1e-12 * (high - low))]
        heights = [[_numbers(self.generator.logpdf, z, *shapes) for z in points] for points in near]
        return [side for side, pair in enumerate(heights) if (np.abs(quiet(np.subtract, *pair)) < 1e-3).all()]

    @cached_property
    def jumps_at_zero(self) -> bool:
        """Whether the support starts at zero with a density that is finite and positive, whatever the shapes."""
        half_line = not self.whole and self.low == 0 and self.high in (None, np.inf) and not self.abrupt_ends
        return half_line and bool(np.isfinite(self._profile(np.zeros(1))).all())

    @cached_property
    def falls_from_zero(self) -> bool:
        """Whether the likelihood always pushes `loc` up to the smallest value."""
        return self.jumps_at_zero and _falls(self._profile(np.r_[0, np.geomspace(1e-3, 30, 30)]))

    @cached_property
    def scale_pin(self) -> End | None:
        """The end of the data to which the likelihood always pushes `scale`, when `loc` is 0."""
        if self.whole or (self.low, self.high) not in ((1, np.inf), (0, 1)):
            return None
        z = np.geomspace(1, 100 if self.low else 0.01, 30)
        values = self._profile(z) + np.log(z)[:, None]
        return ("low" if self.low else "high") if np.isfinite(values[0]).all() and _falls(values) else None


def _falls(values: Array) -> bool:
    return bool((values[1:] <= values[:-1] + 1e-12).all())


standard_of = lru_cache(256)(Standard)
