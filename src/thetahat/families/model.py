"""A model is a distribution with holes. With none left, it has the methods of a distribution."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.alignment import index_of, indexed, require_aligned
from thetahat.data.arrays import as_floats, require_whole_number, show
from thetahat.errors import DataError, require_choice
from thetahat.families import expectation
from thetahat.families.declaration import Declaration
from thetahat.families.distribution import Distribution
from thetahat.families.domains import LINKS, Link
from thetahat.families.hints import At
from thetahat.numerics.differences import Stencil

FAR_TAIL = -1e6  # a log probability below which the log density minus the log tail has lost its digits
WIDE_COUNT = 1e7  # from here up, a step of one is small enough for a derivative to stand for it


def is_formula(value: object) -> bool:
    """Whether a parameter's value is a formula, and not a number or a column name."""
    return isinstance(value, str) and "~" in value


class Model(Declaration):
    """A family with each parameter omitted (estimate it), fixed, or given by a formula.

    A number, an array or a column name fixes a parameter. A formula such as "~ age" regresses it
    through its link, which `link={"p": "probit"}` changes.
    """

    children: Sequence[Model] = ()  # the models that this one is built on

    def __init__(self, *, link: Mapping[str, str] | None = None, **given: Any) -> None:
        self.given = {}
        self.links = dict(link or {})
        for name, choice in self.links.items():
            require_choice(f"parameter of {self.name}", name, self.parameters)
            require_choice("link", choice, LINKS)
        self._give(given)

    def _give(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            require_choice(f"parameter of {self.name}", name, self.parameters)
            if value is None:
                self.given.pop(name, None)
            else:
                self.given[name] = value if isinstance(value, str) else self.checked(name, value)
        known = {name: value for name, value in self.given.items() if not isinstance(value, str)}
        require_aligned(known)
        if known and (conflict := self.conflict(known)) and np.any(conflict[0]):
            raise DataError(f"{self!r} is not a distribution: {conflict[1]}.")

    def checked(self, name: str, value: Any, place: Callable[[int], str] = "row {}".format) -> Real:
        """A private copy of a parameter's value, which must lie in its domain."""
        numbers = np.array(as_floats(value, name, place))
        if not (inside := self.parameters[name].contains(numbers)).all():
            row = int(np.argmin(inside))
            found = show(numbers.flat[row]) + (f" in {place(row)}" if numbers.ndim else "")
            raise DataError(f"{name} is {found}, but for {self.name} it must be {self.parameters[name].rule}.")
        return indexed(numbers, index_of(value)) if numbers.ndim else float(numbers)

    def __call__(self, **values: Any) -> Self:
        model = self.replaced(self.given)
        model._give(values)
        return model

    def with_children(self, change: Callable[[Model], Model]) -> Self:
        """A copy with `change` made to each model that this one is built on."""
        return self

    @property
    def mixture(self) -> Any:
        """The mixture of single numbers that this model is or wraps, if there is one."""
        return None

    @property
    def untruncated(self) -> Model:
        """The model before any truncation of the whole."""
        return self

    def in_base_units(self, x: Real, at: At) -> Real:
        """A value as the model inside every wrapper sees it."""
        return x

    def link(self, name: str) -> Link:
        """The link through which a formula gives this parameter."""
        return LINKS[self.links[name]] if name in self.links else self.parameters[name].link

    def _arguments(self, names: Any) -> list[str]:
        def text(value: Any) -> str:
            return (
                f"<{np.size(value)} values>"
                if np.ndim(value)
                else repr(value if isinstance(value, str) else float(value))
            )

        links = {name: link for name, link in self.links.items() if name in names}
        arguments = [f"{name}={text(self.given[name])}" for name in names if name in self.given]
        return arguments + [f"link={links}"] * bool(links)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments(self.parameters))})"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Model)
            and (self.key, self.links, self.given.keys()) == (other.key, other.links, other.given.keys())
            and all(np.array_equal(value, other.given[name]) for name, value in self.given.items())
        )

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def at(self) -> At:
        if holes := [name for name in self.parameters if isinstance(self.given.get(name, ""), str)]:
            raise DataError(
                f"{self!r} has no value for {', '.join(holes)}. Give a number for each, or fit the model and use "
                "fit.dist (or fit.predict, for a regression)."
            )
        return At(**{name: np.asarray(value)[()] for name, value in self.given.items()})

    def _apply(self, formula: Callable[[Real, At], Real], x: Any) -> Real:
        require_aligned({"x": x, **self.given})
        at, values = self.at, as_floats(x, "x")
        try:
            shape = np.broadcast_shapes(values.shape, *map(np.shape, vars(at).values()))
        except ValueError:
            raise DataError(f"Values of shape {values.shape} do not line up with the parameters of {self!r}.") from None
        with np.errstate(all="ignore"):
            return np.where(np.isnan(values), np.nan, np.broadcast_to(formula(values, at), shape))[()]

    def _logpdf(self, x: Real, at: At) -> Real:
        value = self.density_anywhere(x, at)
        if not self.discrete and self.support.low == 0 and not self.support.has_low:
            power = self.edge_power(at)
            at_zero = np.where(power == 1, self.density_anywhere(np.float64(1e-300), at), np.inf * np.sign(1 - power))
            value = np.where(x == 0, at_zero, value)
        # A formula gives NaN only where an overflow has swamped a density of zero.
        return np.where(np.isinf(x) | np.isnan(value) | (self.discrete & (np.floor(x) != x)), -np.inf, value)

    def logpdf(self, x: Any) -> Real:
        return self._apply(self._logpdf, x)

    def logcdf(self, x: Any) -> Real:
        return self._apply(self.lower_anywhere, x)

    def logsf(self, x: Any) -> Real:
        return self._apply(self.upper_anywhere, x)

    def hazard(self, x: Any) -> Real:
        return self._apply(self._hazard, x)

    def _hazard(self, x: Real, at: At) -> Real:
        reached = self.upper_anywhere(x - self.discrete, at)
        hazard = np.exp(self._logpdf(x, at) - reached)
        far = (reached < FAR_TAIL) & np.isfinite(reached)
        if self.discrete:
            far &= (x > WIDE_COUNT) & (np.floor(x) == x)
        if not np.any(far):
            return hazard
        slope = Stencil(lambda x: self.upper_anywhere(x, at), [x + np.zeros(np.shape(far))], [np.inf]).slope(0)
        return np.where(far & ~np.isnan(slope), -np.expm1(slope) if self.discrete else -slope, hazard)

    def quantile(self, q: Any) -> Real:

        def inverse(q: Real, at: At) -> Real:
            if (wrong := (q < 0) | (q > 1)).any():
                raise DataError(f"A quantile needs a probability from 0 to 1, not {show(q[wrong].flat[0])}.")
            low, high = self.ends(at)
            return np.where(q == 0, low, np.where(q == 1, high, self.inverse(q, at)))

        return self._apply(inverse, q)

    def sample(self, n: int | None = None, seed: Any = None) -> Array:
        """`n` random values. With a value of a parameter for each row, an (n, rows) array, or one draw a row."""
        at = self.at
        size = np.broadcast_shapes(*map(np.shape, vars(at).values()))
        if n is not None:
            size = (require_whole_number(n, "n", 0), *size)
        with np.errstate(all="ignore"):
            values = np.asarray(self.draw(np.random.default_rng(seed), size, at))
            exact = self.discrete and (np.abs(values) < 2.0**62).all()
            return values.astype(np.int64 if exact else float)[()]

    def _moments(self) -> tuple[Real, Real]:
        at = self.at
        with np.errstate(all="ignore"):
            moments = self.moments(at) or expectation.moments(self, at)
        shape = np.broadcast_shapes(*map(np.shape, vars(at).values()))
        return moments[0] + np.zeros(shape), moments[1] + np.zeros(shape)

    def mean(self) -> Real:
        """The mean: inf where it diverges, NaN where it is undefined."""
        return self._moments()[0]

    def var(self) -> Real:
        """The variance: inf where it diverges, NaN where it is undefined."""
        return self._moments()[1]

    def loglik(self, y: Any) -> float:
        """The log-likelihood of a sample, which may be `Censored`."""
        from thetahat.data.censored import as_censored

        if (censored := as_censored(y)) is None:
            return super().loglik(y)
        require_aligned({"y": y, **self.given})
        lower, upper = censored.bounds(None)
        between = self._apply(lambda x, at: self.log_between(x, upper, at), lower)
        return float(np.sum(np.where(lower == upper, self.logpdf(lower), between)))

    def to_scipy(self) -> Any:
        from thetahat.families.frozen import adapt

        return self.as_scipy(self.at) or adapt(self)


def univariate(model: Distribution | None) -> Model:
    """The same model, for work that needs a family of single numbers."""
    if not isinstance(model, Model):
        raise DataError(f"This needs a family of single numbers, and {model!r} is not one.")
    return model
