"""A user's function of the estimates, as quantities."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import as_floats
from thetahat.errors import DataError, unknown
from thetahat.families import domains
from thetahat.families.links import Scale
from thetahat.inference.fit import Fit
from thetahat.inference.intervals.quantities import Formula, OfParameters
from thetahat.inference.sparse_inputs import SparseInputs, choosing
from thetahat.numerics.arrowhead import require_dense

Function = Callable[[Mapping[str, Any]], Any]


class _Watched(Mapping[str, Any]):
    """Estimates by name, which add to `read` each name that is asked for."""

    def __init__(self, values: Mapping[str, Any], read: set[str]) -> None:
        self._values, self.read = values, read

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise unknown("parameter", name, self._values)
        self.read.add(name)
        return np.array(self._values[name], float)[()]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._values else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class OfFunction(OfParameters):
    """The entries of a function's result, and their errors `se`. Its inputs are the parameters that it has read."""

    def __init__(self, fit: Fit, function: Function, may_be_rough: bool) -> None:
        self.fit, self.function, self.read = fit, function, set[str]()
        self.may_be_rough = may_be_rough
        if (result := function(_Watched(fit.params, self.read))) is None:
            raise DataError("The function given to derive returned None; it must return a number or an array.")
        value = as_floats(result, "The function's result")
        if np.isnan(value).any() and fit.status != "boundary":
            raise DataError("The function given to derive is NaN at the estimates. Check it with function(fit.params).")
        self.shape, self.values, self.scale = value.shape, value.flatten(), Scale.common(domains.real, value.size)
        self.places = np.empty(0, int)
        self.se = self.following_reads(self._errors)

    def following_reads(self, job: Callable[[], Array]) -> Array:
        """The result of a job, done again whenever it has led the function down a branch with further inputs."""
        while True:
            known, size = set(self.read), len(self.fit.domains)
            self.places = np.flatnonzero([n in known for n, v in self.fit.params.items() for _ in range(np.size(v))])
            require_dense(len(self.places), "A function that reads so many estimates")
            matrix = choosing(self.places[None], size)
            if isinstance(matrix, SparseInputs):
                matrix = matrix[np.zeros(len(self.values), int)]
            else:
                matrix = np.broadcast_to(matrix, (len(self.values), len(self.places), size))
            self.formula = Formula(matrix, self._apply)
            result = job()
            if self.read == known:
                return result

    def _apply(self, inputs: Array, index: Array) -> Array:
        """Entry `index[r]` of the result for each row r of inputs. Equal rows share one call."""
        named, keys = self.fit.vector, list(map(bytes, np.ascontiguousarray(inputs)))
        distinct = {key: place for place, key in enumerate(dict.fromkeys(keys))}
        results = np.full((len(distinct), len(self.values)), np.nan)
        for key, place in distinct.items():
            named[self.places] = np.frombuffer(key)
            with suppress(ArithmeticError, ValueError):  # a search may leave the function's domain
                results[place] = np.ravel(self.function(_Watched(self.fit.by_name(named), self.read)))
        return results[[distinct[key] for key in keys], index]

    def _errors(self) -> Array:
        """The delta method's errors; NaN where the slope is zero, but the value changes within three errors."""
        named = self.fit.vector
        se = self.formula.delta(named, self.fit.stored_cov)[1]
        if len(level := np.flatnonzero(se == 0)):
            self.has_plateaus, variances = True, self.fit.stored_cov.diagonal()
            # Each input moves alone, and then with those that are correlated with it.
            errors = 3 * np.sqrt(np.nan_to_num(variances[self.places, None]))
            alone = errors * (self.places[:, None] == np.arange(len(named)))
            together = np.nan_to_num(9 * self.fit.stored_cov[self.places] / errors)
            steps = np.vstack([alone, together, alone.sum(axis=0)])
            points = named + np.vstack([np.zeros(len(named)), steps, -steps])
            values = self.formula(points.repeat(len(level), axis=0), np.tile(level, len(points)))
            values = values.reshape(len(points), -1)
            se[level[(np.abs(values - values[0]) > 0).any(axis=0) | np.isnan(variances[self.places]).any()]] = np.nan
        return se
