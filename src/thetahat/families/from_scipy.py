"""Any `scipy.stats` distribution as a family, with SciPy's own parameter names."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.errors import DataError
from thetahat.families import domains, guessing
from thetahat.families.catalogue import Normal, Uniform
from thetahat.families.custom import ALL_STARTS, Guessed
from thetahat.families.declaration import At, Chart, Limit, Values
from thetahat.families.domains import Domain
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.families.user_function import Formula, probes
from thetahat.kernels.graph import Op
from thetahat.kernels.ops import exp, log
from thetahat.kernels.tracing import trace

_LIMITS = {
    "t": [Limit(Normal(), {"df": np.inf}, {"loc": "mu", "scale": "sigma"})],
    "uniform": [Limit(Uniform(), {}, derives={"loc": lambda at: at.lower, "scale": lambda at: at.upper - at.lower})],
}


def from_scipy(distribution: Any) -> Model:
    """A `scipy.stats` distribution as a family. Call the result to fix or regress parameters.

    A frozen distribution, such as `scipy.stats.gamma(2)`, becomes a model with no holes.
    """
    generator = getattr(distribution, "dist", distribution)
    if not isinstance(generator, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
        raise DataError(
            f"{distribution!r} is not a model. Give a family's name such as 'normal', a model such as th.Normal(), or "
            "a scipy.stats distribution of one variable such as scipy.stats.fisk."
        )
    # Freezing copies the generator; the original shares its kernels with other fits.
    original = getattr(scipy.stats, str(generator.name), None)
    model = FromScipy(original if type(original) is type(generator) else generator)
    if generator is distribution:
        return model
    defaults = {"loc": 0.0} | ({} if model.discrete else {"scale": 1.0})
    return model(**defaults | dict(zip(model.parameters, distribution.args, strict=False)) | distribution.kwds)


def _quiet(method: Callable[..., Any], *args: Any, **named: Any) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return method(*args, **named)


class Standard:
    """What is learnt once about a SciPy distribution with `loc` 0 and `scale` 1."""

    def __init__(self, generator: Any) -> None:
        self.generator, self.whole = generator, isinstance(generator, scipy.stats.rv_discrete)
        names = [name.strip() for name in (generator.shapes or "").split(",") if name]
        self.shapes = dict(zip(names, self._domains(len(names)), strict=True))
        ranges = (domains.real, *self.shapes.values())
        shapes = probes(ranges)[1:]
        low, high = np.broadcast_arrays(*_quiet(generator.support, *shapes), np.zeros(5))[:2]
        self.unconstrained = not np.isnan(low).any()
        # An end is None where it depends on the shapes.
        self.low, self.high = (float(end[0]) if (end == end[0]).all() else None for end in (low, high))
        first, last = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
        self.ranges = (Domain(first, last, self.whole and first > -np.inf, self.whole, self.whole), *ranges[1:])
        self.ends = [self._end(side, end) for side, end in enumerate((self.low, self.high))]
        self.density = self._formula("logpmf" if self.whole else "logpdf")

    def _domains(self, count: int) -> list[Domain]:
        if hasattr(self.generator, "_shape_info"):
            return [
                Domain(low, high, low > -np.inf, high < np.inf, True, "data")
                if shape.integrality and self.whole
                else Domain(low, high, shape.inclusive[0] and low > -np.inf, shape.inclusive[1] and high < np.inf)
                for shape in self.generator._shape_info()
                for low, high in [map(float, shape.endpoints)]
            ]
        negative = [np.where(np.arange(count) == i, -0.5, 0.5) for i in range(count)]
        return [domains.positive if np.isnan(self.generator.support(*s)[0]) else domains.real for s in negative]

    def _end(self, side: int, end: float | None) -> Callable[..., Real]:
        if end is not None:
            return lambda *shapes: end
        # An end is only ever compared with, so its derivatives are never used.
        flat = dict.fromkeys(range(len(self.shapes)), lambda *shapes: 0.0)
        return Op(f"end_{side}", "python", lambda *shapes: _quiet(self.generator.support, *shapes)[side], flat)

    def _formula(self, method: str) -> Formula:
        # `_logpdf` is the formula that a subclass writes; the public method adds checks that cannot be traced.
        graph = trace(getattr(self.generator, f"_{method}"), len(self.ranges)) if self.unconstrained else None
        return Formula(partial(_quiet, getattr(self.generator, method)), graph, self.ranges)

    @cached_property
    def tails(self) -> tuple[Formula, Formula]:
        """The lower and the upper log tail."""
        return self._formula("logcdf"), self._formula("logsf")

    @cached_property
    def falls_from_zero(self) -> bool:
        """Whether the density is highest, and finite, at a lower end of zero, whatever the shapes."""
        if self.whole or self.low != 0 or (self.high is not None and self.high < np.inf):
            return False
        z = np.r_[0.0, np.geomspace(1e-6, 0.1, 8)][:, None]
        values = _quiet(self.generator.logpdf, z, *probes(self.ranges)[1:])
        return bool(np.isfinite(values[0]).all() and (values[1:] <= values[:-1] + 1e-12).all())


_standard = lru_cache(256)(Standard)


class FromScipy(Guessed):
    """A `scipy.stats` distribution. For counts, `loc` is 0 unless given, and whole-number shapes must be given."""

    def __init__(self, generator: Any) -> None:
        self.generator, standard = generator, _standard(generator)
        self.name, self.scipy_equivalent = str(generator.name), str(generator.name)
        self.moving_support = standard.low != -np.inf or standard.high != np.inf
        if standard.whole:
            self.support = Domain(-np.inf, np.inf, whole=True)
            self.parameters = {**standard.shapes, "loc": Domain(-np.inf, np.inf, whole=True, role="data")}
            super().__init__(loc=0.0)
            return
        self.parameters = {**standard.shapes, "loc": domains.location, "scale": domains.scale}
        if self.moving_support:
            self.unbounded = (
                "An end of the support closes on the nearest value, and there is no peak on the way. Fix loc, as in "
                f"th.from_scipy(scipy.stats.{self.name})(loc=0), or use method='spacings'."
            )
        self.sides = [i for i, end in enumerate((standard.low, standard.high)) if end is not None and np.isfinite(end)]
        if standard.falls_from_zero:
            self.pinned, self.sides = {"loc": "low"}, []
        elif self.sides:
            alone = len(self.sides) == 1 and (standard.low, standard.high)[self.sides[0]] == 0
            self.charts = (Chart(("loc",) if alone else ("loc", "scale"), self._from_gaps, self._to_gaps),)
            self.swept = "loc"
        super().__init__()

    @property
    def standard(self) -> Standard:
        """The distribution at `loc` 0 and `scale` 1."""
        return _standard(self.generator)

    @property
    def key(self) -> Hashable:
        return self.standard

    def __reduce__(self) -> tuple[Any, ...]:
        named = getattr(scipy.stats, self.name, None) is self.generator
        return _unpickled, (self.name if named else self.generator, self.given, self.links)

    def __copy__(self) -> FromScipy:
        model = object.__new__(FromScipy)
        vars(model).update(vars(self))
        return model

    def _from_gaps(self, first: Real, second: Real = None, *, low: Real, high: Real) -> Sequence[Real]:
        """`loc` and `scale` from the logs of the gaps between the data and each end, or of one gap and the scale."""
        ends = self.standard.low, self.standard.high
        edge = high + exp(first) if self.sides[0] else low - exp(first)
        if second is None:
            return [edge]
        scale = (high + exp(second) - edge) / (ends[1] - ends[0]) if len(self.sides) == 2 else exp(second)  # type: ignore[operator]
        return [edge - ends[self.sides[0]] * scale, scale]

    def _to_gaps(self, loc: Real, scale: Real = None, *, low: Real, high: Real) -> Sequence[Real]:
        ends = self.standard.low, self.standard.high
        edges = [loc + ends[side] * (0.0 if scale is None else scale) for side in self.sides]  # type: ignore[operator]
        gaps = [np.log(edge - high if side else low - edge) for side, edge in zip(self.sides, edges, strict=True)]
        return gaps if scale is None or len(gaps) == 2 else [*gaps, np.log(scale)]

    def _shapes(self, at: At) -> list[Real]:
        return [getattr(at, name) for name in self.standard.shapes]

    def _reduced(self, x: Real, at: At) -> list[Real]:
        return [(x - at.loc) / getattr(at, "scale", 1.0), *self._shapes(at)]

    def log_density(self, x: Real, at: At) -> Real:
        return self.standard.density(*self._reduced(x, at)) - log(getattr(at, "scale", 1.0))

    def log_lower(self, x: Real, at: At) -> Real:
        return self.standard.tails[0](*self._reduced(x, at))

    def log_upper(self, x: Real, at: At) -> Real:
        return self.standard.tails[1](*self._reduced(x, at))

    def ends(self, at: At) -> tuple[Real, Real]:
        def placed(side: int, fixed: float | None) -> Real:
            if fixed is not None and (np.isinf(fixed) or not fixed):
                return fixed or at.loc
            return at.loc + self.standard.ends[side](*self._shapes(at)) * getattr(at, "scale", 1.0)

        return placed(0, self.standard.low), placed(1, self.standard.high)

    def conflict(self, known: Values) -> tuple[Real, str] | None:
        if not self.standard.shapes.keys() <= known.keys():
            return None
        low = _quiet(self.generator.support, *(known[name] for name in self.standard.shapes))[0]
        return np.isnan(low), f"scipy.stats.{self.name} does not allow these shapes together"

    def inverse(self, q: Real, at: At) -> Real:
        return _quiet(self.generator.ppf, q, **vars(at))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        if self.discrete:
            return super().draw(rng, size, at)
        return _quiet(self.generator.rvs, **vars(at), size=size, random_state=rng)

    def moments(self, at: At) -> tuple[Real, Real]:
        return _quiet(self.generator.stats, **vars(at), moments="mv")

    def as_scipy(self, at: At) -> Any:
        return self.generator(**vars(at))

    def limits(self) -> Sequence[Limit]:
        return _LIMITS.get(self.name, ()) if getattr(scipy.stats, self.name, None) is self.generator else ()

    def guesses(self, y: Summary, x: Array, known: Mapping[str, Real]) -> list[Values]:
        choices = {
            name: guessing.candidates(domain, None if self.discrete else int(domain.role != "shape"), x)
            for name, domain in self.parameters.items()
            if name not in known
        }
        # Where the support has an end, the choices for `loc` say where that end lies.
        anchor, span = 0.0, x[-1] - x[0]
        if "loc" in choices and self.sides:
            side, ends = self.sides[0], (self.standard.low, self.standard.high)
            anchor, gap = ends[side], np.minimum(span, x[-6] - x[5] + 1e-3 * span)  # type: ignore[assignment]
            choices["loc"] = [x[-1] + k * gap if side else x[0] - k * gap for k in (0.02, 0.15, 0.6, 3.0)]
        if "scale" in choices and self.moving_support:
            width = self.standard.ranges[0].high - self.standard.ranges[0].low
            choices["scale"] += [k * span / (width if width < np.inf else 1.0) for k in (1.05, 1.4, 2.5, 8.0)]
        choices = {name: choices.get(name) or [known[name]] for name in self.parameters}

        def placed(values: Values) -> Values:
            return {**values, "loc": values["loc"] - anchor * values["scale"]} if anchor else values

        def density(x: Array, *values: Array) -> Array:
            return self.density_anywhere(x, At(**placed(dict(zip(self.parameters, values, strict=True)))))

        return [placed(guess) for guess in guessing.rank_guesses(density, choices, x, ALL_STARTS)]

    def walls(self, y: Summary) -> Mapping[str, tuple[Real, Real]]:
        if not self.charts or self.limits() or y.known.keys() & set(self.charts[0].names):
            return {}
        rounding = 1e-14 * np.maximum(np.abs(y.low), np.abs(y.high))
        nearest = np.log(np.clip(rounding, 1e-9 * y.spread(), 1e-5 * y.spread()))
        return dict.fromkeys(("loc", "scale")[: len(self.sides)], (nearest, np.inf))

    def _power_at(self, side: int, at: At) -> Real:
        """The a for which the density behaves as distance^(a - 1) at one end of the support."""
        shapes = self._shapes(at)
        end, inward = self.standard.ends[side](*shapes), 1 - 2 * side
        step = inward * np.where(end == 0, 1e-30, 1e-10 * np.abs(end))
        near, nearer = (self.standard.density(end + k * step, *shapes) for k in (np.e, 1.0))
        return np.where(np.isfinite(end + near + nearer), 1 + near - nearer, np.inf)

    def edge_power(self, at: At) -> Real:
        return self._power_at(0, at)

    def irregular(self, at: At, free: Collection[str]) -> tuple[Real, str]:
        if self.discrete or not self.moving_support:
            return False, ""
        found: Real = False
        for side, end in enumerate((self.standard.low, self.standard.high)):
            movers = self.parameters if end is None else ("loc", "scale") if end else ("loc",)
            if any(name in free for name in movers) and not (self.pinned and side == 0):
                found = found | (self._power_at(side, at) <= 2)
        return found, "the density does not fall away fast enough at an end of the support that is estimated"


def _unpickled(generator: Any, given: Mapping[str, Any], links: Mapping[str, str]) -> Model:
    return FromScipy(getattr(scipy.stats, generator) if isinstance(generator, str) else generator).replaced(
        given, links
    )
