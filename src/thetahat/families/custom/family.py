"""`family`: a user's log density becomes a family like any other."""

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.arrays import show
from thetahat.errors import DataError, require_choice
from thetahat.families import domains
from thetahat.families.custom import guessing
from thetahat.families.custom.function import name_of
from thetahat.families.custom.guessed import Guessed, power_from
from thetahat.families.custom.source import Source, Version
from thetahat.families.domains import Domain
from thetahat.families.hints import At, Values, Walls
from thetahat.families.registry import UsersFamily
from thetahat.families.summary import Summary
from thetahat.families.thresholds import least_log_gap
from thetahat.kernels.graph import Node
from thetahat.kernels.ops import where

TOLERANCE = 1e-4  # by which a total probability may miss 1


def family(
    *function: Any,
    support: Domain = domains.real,
    logcdf: Callable[..., Any] | None = None,
    logsf: Callable[..., Any] | None = None,
    **parameters: Domain,
) -> Any:
    """Turn a log density `f(x, a, b, ...)`, written with NumPy and `scipy.special`, into a family.

    Args:
        function: the log density, where this is not used as a decorator with arguments.
        support: the values that x can take: `th.real`, `th.positive`, `th.unit`, `th.interval(a, b)`
            or `th.counts`.
        logcdf: log P(Y <= x), with the same arguments. Without it or `logsf`, the density is integrated.
        logsf: log P(Y > x), which keeps more digits far in the upper tail.
        parameters: the range of each parameter. One that is left out may be any real number.
    """
    for name, domain in {"support": support, **parameters}.items():
        require_domain(name, domain)

    def decorate(density: Callable[..., Any]) -> Custom:
        names = argument_names(density, skip=1, also=parameters)
        for name in parameters:
            require_choice(f"parameter of {name_of(density)}", name, names)
        if "link" in names:
            raise DataError("A parameter cannot be called 'link', which names a model's links. Rename it.")
        ranges = (support, *(parameters.get(name, domains.real) for name in names))
        return Custom(Source(tuple(names), ranges, density, logcdf, logsf))

    return decorate(*function) if function else decorate


def require_domain(name: str, domain: Any) -> None:
    """Refuse anything but a range."""
    if not isinstance(domain, Domain):
        raise DataError(
            f"The range of {name} is {domain!r}, but must be th.real, th.positive, th.unit or th.interval(a, b)."
        )


def argument_names(function: Any, skip: int, also: Collection[str]) -> list[str]:
    """A function's parameters after the first `skip`. One with a default counts only if it is in `also`."""
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise DataError(f"{function!r} is not a function with named arguments. Wrap it in a def or lambda.") from None
    if len(arguments) < skip:
        raise DataError(f"The first argument of {name_of(function)} must be the data, x; it has none.")
    named = [a for a in arguments[skip:] if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]
    names = [a.name for a in named if a.default is a.empty or a.name in also]
    return names + [name for name in also if name not in names and any(a.kind == a.VAR_KEYWORD for a in arguments)]


class Custom(Guessed, UsersFamily):
    """A family made by `th.family`. It follows its function until a fit takes it, which holds it as it is then."""

    def __init__(self, source: Source) -> None:
        self.source, self.name, self.__doc__ = source, name_of(source.density, "custom"), source.density.__doc__
        self.support, self.parameters = source.ranges[0], dict(zip(source.names, source.ranges[1:], strict=True))
        self.held: Version | None = None
        super().__init__()

    @property
    def version(self) -> Version:
        """The formulas in force."""
        return self.held or self.source.current()

    @property
    def traced(self) -> bool:
        """Whether the density has exact derivatives and a compiled kernel, and not numerical ones."""
        return self.version.density.graph is not None

    @property
    def key(self) -> Hashable:
        return self.version

    def refreshed(self) -> Self:
        model = self.replaced(self.given)
        model._hold()
        return model

    def _hold(self) -> None:
        self.held = self.source.current()
        self.parameters, self.charts, self.kink = self.held.parameters, self.held.charts, self.held.kink
        self.pinned, self.moving_support = self.held.pinned, bool(self.held.pinned or self.held.threshold)
        if threshold := self.held.threshold:
            self.swept = threshold
            self.end_parameters = {threshold: "low"}
            self.unbounded = f"There is no peak on the way to the smallest value. Fix {threshold}."

    def verify(self) -> None:
        """Raise if a function that could not be traced now gives other values than it did."""
        if self.held and not self.held.traced:
            self._require_unchanged()

    def _require_unchanged(self) -> None:
        if self.held and self.source.current() is not self.held:
            raise DataError(f"{self.name} reads a value that has changed since the fit. Restore it, or fit again.")

    def __getstate__(self) -> dict[str, Any]:
        self._require_unchanged()  # only the function is written, and it is traced again when read
        return vars(self) | {"held": self.held is not None, "charts": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state | {"held": None})
        if state["held"]:
            self._hold()

    def __call__(self, **values: Any) -> Self:
        model = super().__call__(**values)
        if all(isinstance(model.given.get(name), float) for name in self.parameters):
            model._require_density(model.version, [model.given[name] for name in self.parameters])
        return model

    def _values(self, at: At) -> list[Real]:
        return [getattr(at, name) for name in self.source.names]

    def log_density(self, x: Real, at: At) -> Real:
        version = self.version
        for name, end in version.pinned.items():
            # The estimate lies on a value, so an end that the user left open is closed.
            x = where(x == getattr(at, name), x + (1 if end == "low" else -1) * (2e-16 * abs(x) + 1e-300), x)
        point = (x, *self._values(at))
        if version.cornered is not None and isinstance(x, Node):
            return version.cornered(*point)
        return version.density(*point)

    def ends(self, at: At) -> tuple[Real, Real]:
        moving = {end: getattr(at, name) for name, end in self.version.pinned.items()}
        if threshold := self.version.threshold:
            moving["low"] = getattr(at, threshold)
        return moving.get("low", self.support.low), moving.get("high", self.support.high)

    def walls(self, y: Summary) -> Walls:
        return {threshold: (least_log_gap(y, 1), np.inf)} if (threshold := self.version.threshold) else {}

    def edge_power(self, at: At) -> Real:
        version = self.version
        values = [0.0 if name == version.threshold else getattr(at, name) for name in self.parameters]
        return power_from(*(version.density(k * 1e-100, *values) for k in (1.0, np.e)))

    def irregular(self, at: At, free: Collection[str]) -> tuple[Real, str]:
        if self.version.threshold not in free:
            return False, ""
        return self.edge_power(at) <= 2, "the density rises so steeply that the nearest value pins down the threshold"

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        # A function of one value at a time may raise outside the support, where its result is not used.
        inside = x if isinstance(x, Node) else np.clip(x, self.support.low, self.support.high)
        return self.version.tails[side > 0](inside, *self._values(at))

    def inverse(self, q: Real, at: At) -> Real:
        return self.version.integrated.quantile(q, *self._values(at))

    def guesses(self, y: Summary, x: Array, known: Mapping[str, Real]) -> list[Values]:
        version = self.version
        choices = {
            name: [known[name]] if name in known else guessing.candidates(domain, version.powers.get(name), x)
            for name, domain in version.parameters.items()
        }
        guesses = guessing.rank_guesses(self.density_of, choices, x)
        first = [[float(values[0]) for values in guess.values()] for guess in guesses]
        if y.x.ndim == 1:
            self._require_numbers(y.x, first)
        self._require_density(version, first[0])
        return guesses

    def _place(self, values: Sequence[float]) -> str:
        return ", ".join(f"{name}={value:.6g}" for name, value in zip(self.parameters, values, strict=True))

    def _require_numbers(self, x: Array, guesses: Sequence[Sequence[float]]) -> None:
        for guess in guesses:
            values = self.density_of(x, *guess)
            if not (wrong := np.isnan(values) | (values == np.inf)).any():
                return
        row = int(wrong.argmax())
        position = f" (row {row} of those fitted)" if len(x) < 1024 else ""  # more may be a subsample
        raise DataError(
            f"{self.name} returns {show(values[row]).replace('nan', 'NaN')} for x = {show(x[row])}{position} at "
            f"{self._place(guess)}, and no starting values avoid that. A log density must be a number, or -inf "
            "where x is impossible: check the formula, support= and the parameters' ranges."
        )

    def _require_density(self, version: Version, values: Sequence[float]) -> None:
        """Refuse a function that does not integrate to one, or whose tails are not its integrals."""
        if (key := tuple(values)) in version.checked:
            return
        with np.errstate(all="ignore"):
            total = float(np.exp(version.integrated.log_total(*values)))
            if not abs(total - 1) < TOLERANCE:
                raise DataError(
                    f"{self.name} {'sums' if self.discrete else 'integrates'} to {total:.6g} at {self._place(values)}, "
                    f"where x is {self.support.rule}; a density must integrate to one. Return the log of the density "
                    "with its normalising constant and check support=, or use th.maximize for any other objective."
                )
            for side, name, formula in ((-1, "logcdf", version.logcdf), (1, "logsf", version.logsf)):
                if formula:
                    x = version.integrated.quantile(np.array([0.2, 0.5, 0.8]), *values)
                    given, wanted = np.exp(formula(x, *values)), np.exp(version.integrated.log_tail(side, x, *values))
                    if not np.abs(given - wanted).max() < TOLERANCE:
                        i = np.abs(given - wanted).argmax()
                        raise DataError(
                            f"{name}= gives a probability of {given[i]:.6g} at x = {x[i]:.6g}, {self._place(values)}, "
                            f"but integrating {self.name} gives {wanted[i]:.6g}. Correct it, or leave it out."
                        )
        if len(version.checked) < 1000:
            version.checked.add(key)
