"""What a fit was made from: the options of the call, and the rows as they were given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from thetahat.aliases import Array
from thetahat.data.alignment import RowIndex
from thetahat.data.table import Table
from thetahat.errors import require_choice
from thetahat.models.prepare import Prepared

METHODS = ("mle", "moments", "l_moments", "least_squares", "spacings", "huber", "bisquare")
BY_LIKELIHOOD = ("mle", "map", "firth")  # the values of `Fit.method` that stand for a maximum of it


@dataclass(frozen=True)
class Options:
    """The arguments of `fit` that say how to estimate."""

    weight_kind: str = "frequency"
    prior: Any = None
    method: str = "mle"
    solver: str = "auto"
    start: Mapping[str, float] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("weight_kind", self.weight_kind, ("frequency", "sampling"))
        require_choice("method", self.method, METHODS)


class Origin(NamedTuple):
    """Where a fit's rows lie in the input, and what they were called there."""

    response: str = "y"
    table: Table | None = None
    kept: Array | None = None  # the input's rows that were fitted, or None for all of them
    row_index: RowIndex = None
    columns: list[str] | None = None  # the names of a response of several columns

    @classmethod
    def of(cls, prepared: Prepared) -> "Origin":
        """The origin of a prepared sample."""
        return cls(prepared.response, prepared.table, prepared.kept, prepared.index)
