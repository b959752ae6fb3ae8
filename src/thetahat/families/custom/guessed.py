"""The base of the families that declare only their formulas."""

from collections.abc import Collection, Mapping
from typing import Self

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.families.custom import guessing
from thetahat.families.hints import At, Values
from thetahat.families.model import Model
from thetahat.families.summary import Summary

FIRST_STARTS = 3


def power_from(nearer: Real, near: Real) -> Real:
    """The a for which a density behaves as distance^(a - 1), from its logs at a tiny distance and e times that."""
    return np.where(np.isfinite(near + nearer), np.round(1 + near - nearer, 9), np.inf)


class Guessed(Model):
    """A family whose starts are found by trying plausible values of every parameter."""

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self._arguments(self.parameters))})"

    def __copy__(self) -> Self:
        # The default would go through what pickling does, which is far more.
        model = object.__new__(type(self))
        vars(model).update(vars(self))
        return model

    def guesses(self, y: Summary, x: Array, known: Mapping[str, Real]) -> list[Values]:
        """Starts for each column of the quantiles `x`, best first."""
        raise NotImplementedError

    def density_of(self, x: Array, *values: Real) -> Array:
        """The log density, with the parameters in their order."""
        return self.density_anywhere(x, At(**dict(zip(self.parameters, values, strict=True))))

    def _ranked(self, y: Summary) -> list[Values]:
        # What varies by row is stood for by its largest value, which leaves room for every count.
        known = {n: np.max(v, axis=0) if np.ndim(v) == y.x.ndim else v for n, v in y.known.items()}
        guesses = self.guesses(y, guessing.quantiles(y), {n: v for n, v in known.items() if n in self.parameters})
        return [{name: values[0] for name, values in guess.items()} for guess in guesses] if y.x.ndim == 1 else guesses

    def start(self, y: Summary) -> Values:
        return self._ranked(y)[0]

    def starts(self, y: Summary) -> list[Values]:
        return self._ranked(y)[: FIRST_STARTS if y.x.ndim == 1 else 1]

    def more_starts(self, y: Summary) -> list[Values]:
        return self._ranked(y)[1 : None if y.x.ndim == 1 else FIRST_STARTS + 1]

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        return (nobs < 1000) & (len(free) > 2)
