"""A family of positive values moved to start at a threshold."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Real
from thetahat.errors import DataError
from thetahat.families import domains
from thetahat.families.composite import Wrapper
from thetahat.families.continuous.symmetric import Normal
from thetahat.families.hints import At, Chart, Limit, SearchHints, Values, Walls, alone
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.families.thresholds import first_step, from_gap, gap_chart, least_log_gap, to_gap
from thetahat.kernels.ops import exp, log

GAPS = (1e-4, 1e-3, 0.01, 0.04, 0.15, 0.5, 1.5, 5.0, 15.0, 60.0)  # from the data to the threshold, in spreads
UNBOUNDED = (
    "The threshold closes on the nearest value, where a shape below 1 makes the density infinite, and there is no peak "
    "on the way. Fix the shift."
)
FARTHEST = 1e3  # past this many ranges of the data, a threshold is as good as infinitely far


class Shifted(Wrapper):
    """`shift` plus a positive variable: the three-parameter Weibull, gamma, lognormal and so on."""

    prefix, side = "shifted", 1.0

    def __init__(self, model: Any, shift: Any = None, *, link: Mapping[str, str] | None = None) -> None:
        super().__init__(model, {"shift": domains.location}, link, shift=shift)
        inner = self.inner
        if not _starts_at_zero(inner):
            raise DataError(
                f"Shifted needs a continuous family that starts at zero, such as weibull or gamma; {inner.name} does "
                "not. A family on the real line has a location already, and a shifted pareto is a shifted lomax."
            )
        if inner.is_truncated:
            raise DataError("Shift first and then truncate, in the data's own units: th.Truncated(th.Shifted(...)).")
        self.density = f"that of {inner.name} at {'y - shift' if self.side > 0 else 'shift - y'}"
        self.support, self.moving_support, self.pinned = domains.real, True, {}
        self.end_parameters = {"shift": "low" if self.side > 0 else "high"}
        if inner.support.has_low:
            self.pinned = self.end_parameters

    def _from_ridge(self, log_gap: Real, log_spread: Real, centre: Real, low: Real, high: Real) -> Sequence[Real]:
        log_ratio, inner = log(exp(log_gap - log_spread) + centre), self.inner
        linked = {name: a * log_spread + (a + b) * log_ratio for name, (a, b) in inner.far_axes.items()}
        return [
            *from_gap(self.side, log_gap, low=low, high=high),
            *(inner.parameters[n].link.inverse(v) for n, v in linked.items()),
        ]

    def _to_ridge(self, shift: Real, first: Real, second: Real, low: Real, high: Real) -> Sequence[Real]:
        (log_gap,), inner = to_gap(self.side, shift, low=low, high=high), self.inner
        u, v = (inner.parameters[n].link.forward(x) for n, x in zip(inner.far_axes, (first, second), strict=True))
        (a, b), (c, d) = inner.far_axes.values()
        log_typical, log_ratio = (d * u - b * v) / (a * d - b * c), (a * v - c * u) / (a * d - b * c)
        return [log_gap, log_typical - log_ratio, np.exp(log_ratio) * -np.expm1(log_gap - log_typical)]

    def _excess(self, x: Real, at: At) -> Real:
        return self.side * (x - at.shift)

    def in_base_units(self, x: Real, at: At) -> Real:
        return super().in_base_units(self._excess(x, at), at)

    def log_density(self, x: Real, at: At) -> Real:
        formula = self.inner.density_anywhere if self.inner.moving_support else self.inner.log_density
        return formula(self._excess(x, at), at)

    def log_lower(self, x: Real, at: At) -> Real:
        return (self.inner.log_lower if self.side > 0 else self.inner.log_upper)(self._excess(x, at), at)

    def log_upper(self, x: Real, at: At) -> Real:
        return (self.inner.log_upper if self.side > 0 else self.inner.log_lower)(self._excess(x, at), at)

    def ends(self, at: At) -> tuple[Real, Real]:
        near, far = self.inner.ends(at)
        far = at.shift + self.side * far if self.inner.moving_support else self.side * far
        return (at.shift + near, far) if self.side > 0 else (far, at.shift - near)

    def inverse(self, q: Real, at: At) -> Real:
        return at.shift + self.side * self.inner.inverse(q if self.side > 0 else 1 - q, at)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return at.shift + self.side * self.inner.draw(rng, size, at)

    def moments(self, at: At) -> tuple[Real, Real] | None:
        moments = self.inner.moments(at)
        return moments and (at.shift + self.side * moments[0], moments[1])

    def adapted(self, hints: SearchHints, inner: SearchHints) -> SearchHints:
        start, family, charts = partial(self._start_at, inner, gap=0.4), self.inner, list(inner.charts)
        if not self.pinned:
            charts.append(gap_chart("shift", self.side))
        if family.far_limit and not inner.limits() and family.far_axes.keys() == family.parameters.keys():
            # The spread and centre of the data barely move along the ridge that leads to a far threshold.
            charts.append(Chart(("shift", *family.far_axes), self._from_ridge, self._to_ridge))
        return hints._replace(
            start=start,
            starts=partial(alone, start),
            more_starts=partial(self._more_starts, inner),
            limits=partial(self._limits, inner),
            walls=inner.walls if self.pinned else partial(self._walls, inner),
            may_have_other_peaks=lambda at, nobs, free: False,
            irregular=partial(self._irregular, inner),
            charts=charts,
            end_parameters=self.end_parameters,
            swept=inner.swept if self.pinned else "shift",
            threshold="shift",
            unbounded=UNBOUNDED,
        )

    def _start_at(self, inner: SearchHints, y: Summary, gap: Real) -> Values:
        near, far = (y.low, y.high) if self.side > 0 else (y.high, y.low)
        shift = y.known.get("shift", near - self.side * gap * y.spread())
        least = self.side * (near - shift)
        excess = y.of(np.maximum(self.side * (y.x - shift), least), least, self.side * (far - shift))
        return {**inner.start(excess), "shift": shift}

    def _more_starts(self, inner: SearchHints, y: Summary) -> list[Values]:
        close = [share * first_step(y, self.side) / y.spread() for share in (0.3, 1e-3, 1e-6)]
        return [self._start_at(inner, y, gap) for gap in (*GAPS, *close)]

    def _limits(self, inner: SearchHints) -> Sequence[Limit]:
        family = self.inner
        lifted = self.around([limit for limit in inner.limits() if _starts_at_zero(limit.model)])
        if family.far_limit is None or (self.side < 0 and family.far_limit is not Normal):
            return lifted
        links = {name: family.parameters[name].link for name in family.far_axes}
        moves = {
            name: float(links[name].inverse((a + b) * np.inf)) for name, (a, b) in family.far_axes.items() if a + b
        }
        return [*lifted, Limit(family.far_limit(), {**moves, "shift": -self.side * np.inf})]

    def _walls(self, inner: SearchHints, y: Summary) -> Walls:
        # A run that passes a wall is dropped, so the far one stands only where a declared limit takes over.
        farthest = np.log(FARTHEST * (np.abs(y.high - y.low) + y.spread())) if self.inner.far_limit else np.inf
        return {**inner.walls(y), "shift": (least_log_gap(y, self.side), farthest)}

    def _irregular(self, inner: SearchHints, at: At, free: Collection[str]) -> tuple[Real, str]:
        if "shift" in free and not self.pinned:
            return self.inner.edge_power(at) <= 2, "with a shape of 2 or less the nearest value pins down the threshold"
        return inner.irregular(at, free) if inner.irregular else (False, "")


def _starts_at_zero(model: Model) -> bool:
    """Whether a model is continuous, with all positive values as its support."""
    on_half_line = (model.support.low, model.support.high) == (0, np.inf)
    return on_half_line and not model.discrete and "low" not in model.pinned.values()


class Mirrored(Shifted):
    """`shift` minus a positive variable: the limit of a family that is skewed to the left."""

    prefix, side = "mirrored", -1.0
