"""What a model tells the search, in its own parameters: starts, limits, walls and spikes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from thetahat.aliases import Real
from thetahat.families.summary import Summary

At = SimpleNamespace  # parameter values by name: numbers, arrays or symbols
Values = dict[str, Real]
Walls = Mapping[str, tuple[Real, Real]]


@dataclass(frozen=True)
class Limit:
    """The distribution that a family becomes at an edge of its parameter space.

    `moves` gives the value that each runaway parameter tends to. The others keep their meaning in
    `model`: under the same name, under the name in `renames`, or as a function in `derives`.
    Where a scale in `moves` has a formula, only its intercept runs away: `slopes` names the parameter
    of `model` that takes the other coefficients, and their sign there.
    """

    model: Any
    moves: Mapping[str, Real]
    renames: Mapping[str, str] = field(default_factory=dict)
    derives: Mapping[str, Callable[[At], Real]] = field(default_factory=dict)
    slopes: Mapping[str, tuple[str, int]] = field(default_factory=dict)


def expression(text: str) -> Callable[[At], Real]:
    """Arithmetic on a limit's parameters, for `Limit.derives`, which must pickle and so cannot hold a lambda."""
    return partial(_evaluate, text)


def _evaluate(text: str, at: At) -> Real:
    return eval(text, {}, vars(at))


@dataclass(frozen=True)
class Chart:
    """Coordinates in which to search for some parameters, used when all of them are estimated.

    `values(*coordinates, low=, high=)` can be traced; `coordinates(*values, low=, high=)` is its
    inverse; `low` and `high` are the data's ends. There are `size` coordinates, or one for each name.
    In a `familiar` chart each coordinate is of its parameter's kind: a location in the data's units, say.
    A `dependent` chart is also given the other parameters, as `at=`, and so needs them to be the same in every row.
    """

    names: tuple[str, ...]
    values: Callable[..., Sequence[Real]]
    coordinates: Callable[..., Sequence[Real]]
    size: int | None = None
    familiar: bool = False
    dependent: bool = False


class SearchHints(NamedTuple):
    """A family's hooks as one value; `Declaration` says what each means. One that it does not declare is None.

    A composite model makes its own from its children's with `_replace`, so it keeps whatever it does not change.
    """

    start: Callable[[Summary], Values]
    starts: Callable[[Summary], list[Values]]
    more_starts: Callable[[Summary], list[Values]]
    limits: Callable[[], Sequence[Limit]]
    tail_limits: Callable[[], Sequence[Limit]]
    walls: Callable[[Summary], Walls]
    is_smooth: Callable[[At], Real]
    may_have_other_peaks: Callable[[At, Real, Collection[str]], Real] | None
    degenerate: Callable[[At, Summary], Real] | None
    irregular: Callable[[At, Collection[str]], tuple[Real, str]] | None
    tidy: Callable[[At], Values] | None
    charts: Sequence[Chart]
    kinks: Sequence[str]
    end_parameters: Mapping[str, Literal["low", "high"]]
    swept: str | None
    threshold: str | None  # the parameter from which a wrapper measures the values, if it does
    unbounded: str
    forgives_outliers: bool
    closed_form: bool
    single_peaked: bool
    linear_in_y: str | None


def alone(start: Callable[[Summary], Values], y: Summary) -> list[Values]:
    """The `starts` of a model that has only one."""
    return [start(y)]
