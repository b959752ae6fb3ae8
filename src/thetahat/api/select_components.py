"""`select_components`: how many components a mixture needs."""

from collections.abc import Iterable
from typing import Any

from thetahat.api import fit as fitting
from thetahat.data.arrays import require_whole_number
from thetahat.errors import DataError, Error, require_choice
from thetahat.inference.comparison.criteria import CRITERIA, Comparison
from thetahat.inference.fit import Fit
from thetahat.models.composites.mixture import Mixture
from thetahat.text import printable

USUAL_MOST = 6


class Selection(Comparison):
    """Mixtures of one family, best first. `best` has `k` components, and `by_k` maps each number to its fit.

    `left_out` maps each number of components that has no estimate to the reason.
    """

    def __init__(self, by_k: dict[int, Fit], criterion: str, left_out: dict[int, str]) -> None:
        super().__init__({f"k={k}": fit for k, fit in by_k.items()}, criterion)
        self.by_k, self.left_out = by_k, left_out
        self.k = self._count(self.best)

    def _count(self, fit: Fit) -> int:
        return next(k for k, own in self.by_k.items() if own is fit)

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if self.k == max([*self.by_k, *self.left_out]) > 1:
            remarks.append(f"The best has the most components that were tried. Try more, as in k={self.k + 3}.")
        return remarks

    def table(self) -> Any:
        """A data frame with a row for each number of components, best first."""
        table = super().table().rename(columns={"family": "k"})
        return table.assign(k=[self._count(fit) for fit in self])

    def _lines(self) -> list[str]:
        reasons = [printable(f"  k={k}: {reason}") for k, reason in self.left_out.items()]
        return [*super()._lines(), *["", "Left out:"] * bool(reasons), *reasons]


def select_components(
    y: Any, model: Any = "normal", k: int | Iterable[int] = USUAL_MOST, *, criterion: str = "bic", **options: Any
) -> Selection:
    """Fit mixtures with different numbers of components, and order them by BIC.

    Args:
        y: as for `fit`.
        model: the family of every component, such as "poisson" or `th.MultivariateNormal()`.
        k: the most components to try, or a list of the numbers to try.
        criterion: "bic", "aic" or "aicc".
        options: `data`, `weights`, `missing` and `seed`, as for `fit`.
    """
    require_choice("criterion", criterion, CRITERIA)
    for name in options:
        require_choice("argument of select_components", name, ("data", "weights", "missing", "seed"))
    numbers = k if isinstance(k, Iterable) else range(require_whole_number(k, "k", 1), 0, -1)
    models = {mixture.k: mixture for mixture in (Mixture(model, k=number) for number in numbers)}
    if not models:
        raise DataError("k lists no number of components. Give one, as in k=4 or k=[2, 3].")
    fits, failures = {}, {}
    for number in sorted(models):
        try:
            fits[number] = fitting.fit(y, models[number], **options)
        except Error as error:
            failures[number] = error
    if not fits:
        raise failures[min(failures)]
    return Selection(fits, criterion, {number: str(error) for number, error in failures.items()})
