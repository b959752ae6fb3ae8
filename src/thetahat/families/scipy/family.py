"""Any `scipy.stats` distribution as a family, with SciPy's own parameter names."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.errors import DataError
from thetahat.families import domains
from thetahat.families.catalogue import Gumbel, Normal, Uniform
from thetahat.families.custom import guessing
from thetahat.families.custom.guessed import Guessed, power_from
from thetahat.families.declaration import End
from thetahat.families.domains import Domain
from thetahat.families.hints import At, Chart, Limit, Values, Walls, expression
from thetahat.families.model import Model
from thetahat.families.registry import as_model
from thetahat.families.scipy.ends import OnEnds, end_limits
from thetahat.families.scipy.standard import Standard, is_scipys_own, quiet, settings_of, settled, standard_of
from thetahat.families.shifted import Mirrored, Shifted
from thetahat.families.summary import Summary
from thetahat.families.thresholds import gap_chart, least_log_gap
from thetahat.kernels.graph import Node
from thetahat.kernels.ops import exp, log, where


def _limits_of(twin: str, **names: str) -> list[Limit]:
    """A built-in family's limits, where SciPy's differs only in calling some parameters by these `names`."""

    def renamed(values: Mapping[str, Any]) -> dict[str, Any]:
        return {names.get(name, name): value for name, value in values.items()}

    family = as_model(twin)
    same = {name: name for name in family.parameters}
    return [
        Limit(limit.model, renamed(limit.moves), renamed(same | dict(limit.renames)), renamed(limit.derives))
        for limit in family.limits()
    ]


_LIMITS = {
    "t": _limits_of("student_t", mu="loc", sigma="scale"),
    "skewnorm": _limits_of("skew_normal", shape="a"),
    "gennorm": _limits_of("generalized_normal", shape="beta"),
    "johnsonsu": _limits_of("johnson_su"),
    "exponnorm": [
        Limit(Normal(), {"K": 0.0}, {"loc": "mu", "scale": "sigma"}),
        Limit(Shifted("exponential"), {"K": np.inf, "scale": 0.0}, {"loc": "shift"}),
    ],
    "genlogistic": [
        Limit(Gumbel(), {"c": np.inf, "loc": -np.inf}),
        Limit(Mirrored("exponential"), {"c": 0.0, "scale": 0.0}, {"loc": "shift"}),
    ],
    "loggamma": [
        Limit(Normal(), {"c": np.inf, "loc": -np.inf, "scale": np.inf}),
        Limit(Mirrored("exponential"), {"c": 0.0, "scale": 0.0}, {"loc": "shift"}),
    ],
    "pareto": [Limit(Shifted("lomax"), {}, {"b": "shape"}, {"loc": expression("shift - scale")})],
    "uniform": [Limit(Uniform(), {}, derives={"loc": expression("lower"), "scale": expression("upper - lower")})],
}
_CLASSES: dict[str, tuple[Callable[[], Model], dict[str, str]]] = {
    "Normal": (Normal, {"mu": "mu", "sigma": "sigma"}),
    "Uniform": (Uniform, {"a": "lower", "b": "upper"}),
    "Binomial": (lambda: FromScipy(scipy.stats.binom), {"n": "n", "p": "p"}),
}


def from_scipy(distribution: Any) -> Model:
    """A `scipy.stats` distribution as a family. Call the result to fix or regress parameters.

    A frozen distribution, such as `scipy.stats.gamma(2)`, becomes a model with no holes.
    """
    if (model := _from_class(distribution)) is not None:
        return model
    kinds = scipy.stats.rv_continuous, scipy.stats.rv_discrete
    generator = distribution if isinstance(distribution, kinds) else getattr(distribution, "dist", None)
    if not isinstance(generator, kinds):
        raise DataError(
            f"{distribution!r} is not a model. Give a family's name such as 'normal', a model such as th.Normal(), or "
            "one of scipy.stats' lower-case distributions of one variable, such as norm or fisk."
        )
    model = FromScipy(settled(generator))
    if generator is distribution:
        return model
    defaults = {"loc": 0.0} | ({} if model.discrete else {"scale": 1.0})
    return model(**defaults | dict(zip(model.parameters, distribution.args, strict=False)) | distribution.kwds)


def _named_limits(generator: Any) -> Sequence[Limit]:
    return _LIMITS.get(generator.name, ()) if is_scipys_own(generator) else ()


def _from_class(distribution: Any) -> Model | None:
    """The equal of one of SciPy's newer classes, such as `stats.Normal`, or of an instance of one."""
    kind = distribution if isinstance(distribution, type) else type(distribution)
    for name, (equal, names) in _CLASSES.items():
        if issubclass(kind, getattr(scipy.stats, name, ())):
            if kind is distribution:
                return equal()
            return equal()(**{ours: getattr(distribution, theirs) for theirs, ours in names.items()})
    return None


class FromScipy(Guessed):
    """A `scipy.stats` distribution. For counts, `loc` is 0 unless given, and whole-number shapes must be given."""

    def __init__(self, generator: Any, at_end: bool = False) -> None:
        self.at_end = at_end  # whether this is the limit in which `loc` lies on the smallest value
        self.generator, standard = generator, standard_of(generator)
        self.name, self.scipy_equivalent = str(generator.name), str(generator.name)
        self.moving_support = standard.low != -np.inf or standard.high != np.inf
        self.anchors: dict[int, float] = {}  # by side, the ends of the support that only `loc` and `scale` move
        self.charts = () if _named_limits(generator) else standard.charts
        if standard.whole:
            self.parameters = {**standard.shapes, "loc": Domain(-np.inf, np.inf, whole=True, role="data")}
            super().__init__(loc=0.0)
            return
        self.parameters = {**standard.shapes, "loc": domains.location, "scale": domains.scale}
        if self.moving_support and len(standard.abrupt_ends) < 2:
            self.unbounded = (
                "An end of the support closes on the nearest value, and there is no peak on the way. Fix loc, as in "
                f"th.from_scipy(scipy.stats.{self.name})(loc=0)."
            )
        if at_end or standard.falls_from_zero:
            self.at_end = True
        elif standard.finite_ends:
            self.anchors = standard.finite_ends
            self.charts = (self._gap_chart(), *self.charts)
            self.swept = "loc"
        self.kink = "loc" if standard.cornered else None
        # SciPy gives these the argument, but a circle has no scale and a log-uniform's ends already set it.
        unscaled = scipy.stats.vonmises, scipy.stats.loguniform, scipy.stats.reciprocal
        super().__init__(scale=1.0 if generator in unscaled else None)

    @property
    def _unmoved(self) -> bool:
        return bool(np.array_equal(self.given.get("loc", np.nan), 0.0))

    @property
    def support(self) -> Domain:  # type: ignore[override]
        standard = self.standard
        if self._unmoved and (standard.low == 0 or (standard.whole and standard.low == 1)):
            return Domain(standard.low, np.inf, standard.whole or standard.jumps_at_zero, whole=standard.whole)
        return Domain(-np.inf, np.inf, whole=standard.whole)

    @property
    def discrete(self) -> bool:
        return self.standard.whole

    @property
    def pinned(self) -> Mapping[str, End]:  # type: ignore[override]
        if self.at_end:
            return {"loc": "low"}
        end = self.standard.scale_pin if self._unmoved else None
        return {"scale": end} if end else {}

    @property
    def standard(self) -> Standard:
        """The distribution at `loc` 0 and `scale` 1."""
        return standard_of(self.generator)

    @property
    def key(self) -> Hashable:
        return self.standard, self.at_end

    def __reduce__(self) -> tuple[Any, ...]:
        named = is_scipys_own(self.generator)
        return _unpickled, (self.name if named else self.generator, self.at_end, self.given, self.links)

    def _gap_chart(self) -> Chart:
        """`loc` and `scale` from the logs of the gaps between the data and each end, or of one gap and the scale."""
        (side, anchor), both = min(self.anchors.items()), len(self.anchors) == 2
        if anchor == 0 and not both:
            return gap_chart("loc", 1 - 2 * side)

        def values(first: Real, second: Real, *, low: Real, high: Real) -> Sequence[Real]:
            edge = high + exp(first) if side else low - exp(first)
            scale = (high + exp(second) - edge) / (self.anchors[1] - anchor) if both else exp(second)
            return [edge - anchor * scale, scale]

        def coordinates(loc: Real, scale: Real, *, low: Real, high: Real) -> Sequence[Real]:
            edge = loc + anchor * scale
            second = loc + self.anchors[1] * scale - high if both else scale
            return [np.log(edge - high if side else low - edge), np.log(second)]

        return Chart(("loc", "scale"), values, coordinates)

    def _own(self, at: At) -> Values:
        """SciPy's arguments, without those that a wrapper has added."""
        return {name: getattr(at, name) for name in self.parameters}

    def _shapes(self, at: At) -> list[Real]:
        return [getattr(at, name) for name in self.standard.shapes]

    def reduced(self, x: Real, at: At) -> list[Real]:
        """The arguments of the standard distribution's formulas."""
        return [(x - at.loc) / getattr(at, "scale", 1.0), *self._shapes(at)]

    def log_density(self, x: Real, at: At) -> Real:
        if self.standard.cornered and isinstance(x, Node):
            return self.standard.cornered(x, at.loc, at.scale, *self._shapes(at))
        z, *shapes = self.reduced(x, at)
        if self.standard.jumps_at_zero:
            z = where(z == 0, 1e-100, z)  # a power of zero has no derivative in its exponent
        density = self.standard.unguarded if self.standard.abrupt_ends else self.standard.density
        return density(z, *shapes) - log(getattr(at, "scale", 1.0))

    def density_anywhere(self, x: Real, at: At) -> Real:
        if self.standard.abrupt_ends and not any(isinstance(value, Node) for value in (x, *vars(at).values())):
            # A value that set an end must not fall outside it when loc and scale are rounded.
            ends = self.ends(at)
            for end in (ends[side] for side in self.standard.abrupt_ends):
                x = np.where(np.abs(x - end) <= 1e-15 * (np.abs(at.loc) + np.abs(end)), end, x)
        return super().density_anywhere(x, at)

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        return self.standard.tails[side > 0](*self.reduced(x, at))

    def ends(self, at: At) -> tuple[Real, Real]:
        def placed(side: int, fixed: float | None) -> Real:
            if fixed is not None and (np.isinf(fixed) or not fixed):
                return fixed or at.loc
            return at.loc + self.standard.ends[side](*self._shapes(at)) * getattr(at, "scale", 1.0)

        return placed(0, self.standard.low), placed(1, self.standard.high)

    def conflict(self, known: Values) -> tuple[Real, str] | None:
        if not self.standard.shapes.keys() <= known.keys():
            return None
        low = quiet(self.generator.support, *(known[name] for name in self.standard.shapes))[0]
        return np.isnan(low), f"scipy.stats.{self.name} does not allow these shapes together"

    def inverse(self, q: Real, at: At) -> Real:
        return quiet(self.generator.ppf, q, **self._own(at))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        if self.discrete:
            return super().draw(rng, size, at)
        return quiet(self.generator.rvs, **self._own(at), size=size, random_state=rng)

    def moments(self, at: At) -> tuple[Real, Real]:
        return quiet(self.generator.stats, **self._own(at), moments="mv")

    def as_scipy(self, at: At) -> Any:
        frozen = self.generator(**self._own(at))
        vars(frozen.dist).update(settings_of(self.generator))  # freezing keeps only some of them
        return frozen

    def limits(self) -> Sequence[Limit]:
        if self.standard.jumps_at_zero and not self.at_end and "loc" not in self.given:
            return [Limit(FromScipy(self.generator, at_end=True), {})]
        reachable = [limit for limit in _named_limits(self.generator) if not limit.derives.keys() & self.given.keys()]
        return reachable or (() if self.pinned else end_limits(self))

    def choices(self, x: Array, known: Mapping[str, Real]) -> dict[str, list[Real]]:
        """Values to try for each parameter. Where the support has an end, those for `loc` say where that end lies."""
        choices = {
            name: guessing.candidates(domain, None if self.discrete else int(domain.role != "shape"), x)
            for name, domain in self.parameters.items()
            if name not in known
        }
        span = x[-1] - x[0]
        if "loc" in choices and self.anchors:
            gap = np.minimum(span, x[-6] - x[5] + 1e-3 * span)
            choices["loc"] = [x[0] - k * gap if 0 in self.anchors else x[-1] + k * gap for k in (0.02, 0.15, 0.6, 3.0)]
        if "scale" in choices and self.moving_support:
            width = self.standard.ranges[0].high - self.standard.ranges[0].low
            choices["scale"] += [k * span / (width if width < np.inf else 1.0) for k in (1.05, 1.4, 2.5, 8.0)]
        return {name: choices.get(name) or [known[name]] for name in self.parameters}

    def guesses(self, y: Summary, x: Array, known: Mapping[str, Real]) -> list[Values]:
        for limit in self.limits():
            if isinstance(limit.model, OnEnds) and not known.keys() & limit.derives.keys():
                return limit.model.guesses_nearby(y, x, known)
        choices = self.choices(x, known)
        anchor = 0.0 if "loc" in known else next(iter(self.anchors.values()), 0.0)

        def placed(values: Values) -> Values:
            return {**values, "loc": values["loc"] - anchor * values["scale"]} if anchor else values

        def density(x: Array, *values: Array) -> Array:
            return self.density_of(x, *placed(dict(zip(self.parameters, values, strict=True))).values())

        return [placed(guess) for guess in guessing.rank_guesses(density, choices, x)]

    def walls(self, y: Summary) -> Walls:
        abrupt = self.standard.abrupt_ends
        if not self.anchors or (self.limits() and not abrupt) or y.known.keys() & set(self.charts[0].names):
            return {}
        gaps = zip(("loc", "scale"), self.anchors, strict=False)
        return {name: (least_log_gap(y, 1 - 2 * side), np.inf) for name, side in gaps if side not in abrupt}

    def _power_at(self, side: int, at: At) -> Real:
        """The a for which the density behaves as distance^(a - 1) at one end of the support."""
        shapes = self._shapes(at)
        end, inward = self.standard.ends[side](*shapes), 1 - 2 * side
        step = inward * np.where(end == 0, 1e-30, 1e-10 * np.abs(end))
        return power_from(*(self.standard.density(end + k * step, *shapes) for k in (1.0, np.e)))

    def edge_power(self, at: At) -> Real:
        return self._power_at(0, at)

    def irregular(self, at: At, free: Collection[str], apart: Collection[int] = ()) -> tuple[Real, str]:
        if self.discrete or not self.moving_support:
            return False, ""
        found: Real = False
        for side, end in enumerate((self.standard.low, self.standard.high)):
            movers = self.parameters if end is None else ("loc", "scale") if end else ("loc",)
            pinned = side in apart or ("low", "high")[side] in self.pinned.values()
            if any(name in free for name in movers) and not pinned:
                found = found | (self._power_at(side, at) <= 2)
        return found, "the density does not fall away fast enough at an end of the support that is estimated"


def _unpickled(generator: Any, at_end: bool, given: Mapping[str, Any], links: Mapping[str, str]) -> Model:
    generator = getattr(scipy.stats, generator) if isinstance(generator, str) else generator
    return FromScipy(generator, at_end).replaced(given, links)
