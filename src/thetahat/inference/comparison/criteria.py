"""Fits to one data set, set side by side by their information criteria."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError, require_choice
from thetahat.inference.fit import Fit
from thetahat.text import aligned, counted, printable

CRITERIA = {"aic": "AIC", "aicc": "AICc", "bic": "BIC"}
CLOSE = 2.0  # a difference in a criterion that is no evidence either way


class Comparison(Sequence[Fit]):
    """Fits, best first by `criterion`. Index it by place or by name.

    `names`, `deltas` (each fit's criterion less the best) and `weights` (Akaike weights, which add up
    to 1) are in the same order.
    """

    def __init__(self, fits: dict[str, Fit], criterion: str) -> None:
        values = {name: getattr(fit, criterion) for name, fit in fits.items()}
        if not np.isfinite(best := min(values.values())):
            raise DataError(f"{CRITERIA[criterion]} is {best}: the rows are too few, or not counted. Use 'aic'.")
        # Rounding keeps the given order among fits that are the same distribution under two names.
        self.names = tuple(sorted(fits, key=lambda name: round(values[name] - best, 6)))
        self.fits, self.criterion = tuple(fits[name] for name in self.names), criterion
        self.deltas: Array = np.array([values[name] - best for name in self.names])
        support = np.exp(-np.minimum(self.deltas / 2, 700)) * (self.deltas < 1400)
        self.weights: Array = support / support.sum()

    def __len__(self) -> int:
        return len(self.fits)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, str):
            require_choice("fit", place, self.names)
            place = self.names.index(place)
        return self.fits[place]

    def __contains__(self, item: object) -> bool:
        return item in self.names or item in self.fits

    @property
    def best(self) -> Fit:
        """The fit with the lowest criterion."""
        return self.fits[0]

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Plain remarks on the order."""
        return tuple(self._remarks())

    def _remarks(self) -> list[str]:
        # A larger model that gains nothing on the leader is the leader again, and no rival.
        rivals = [
            name
            for name, fit, delta in zip(self.names[1:], self.fits[1:], self.deltas[1:], strict=True)
            if delta < CLOSE and not (fit.free > self.best.free and abs(fit.loglik - self.best.loglik) < 1e-4)
        ]
        if not rivals:
            return []
        return [
            f"The leaders cannot be told apart: {', '.join(rivals)} {'is' if len(rivals) == 1 else 'are'} within "
            f"{CLOSE:g} of {self.names[0]} in {CRITERIA[self.criterion]}. Choose among them on other grounds."
        ]

    def table(self) -> Any:
        """A data frame with a row for each fit, best first."""
        import pandas

        columns = {"family": self.names, "parameters": [fit.free for fit in self]}
        columns |= {name: [getattr(fit, name) for fit in self] for name in ("loglik", *CRITERIA)}
        return pandas.DataFrame(
            {**columns, "delta": self.deltas, "weight": self.weights, "status": [fit.status for fit in self]}
        )

    def _lines(self) -> list[str]:
        rows = [["", "parameters", "log-likelihood", *CRITERIA.values(), "difference", "weight", ""]]
        for name, fit, delta, weight in zip(self.names, self.fits, self.deltas, self.weights, strict=True):
            figures = [f"{value:.2f}" for value in (fit.loglik, fit.aic, fit.aicc, fit.bic, delta)]
            edge = "boundary" if fit.status == "boundary" else ""
            rows.append([printable(name), str(fit.free), *figures, f"{weight:.3f}", edge])
        data = f" to {counted(self.best.nobs, 'observation')}" if np.isfinite(self.best.nobs) else ""
        title = f"{counted(len(self), 'fit')}{data}, best first by {CRITERIA[self.criterion]}"
        return [title, "", *aligned(rows), *[""] * bool(self.notes), *map(printable, self.notes)]

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        from thetahat.display.html import table_html

        return table_html(self.table())
