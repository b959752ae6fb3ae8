"""A frozen SciPy distribution for a model that SciPy has no equal of."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Real
from thetahat.families.model import Model


def adapt(model: Model) -> Any:
    """A frozen SciPy distribution that hands each call to `model`. Its one shape is the number of the row."""
    values = vars(model.at)
    shape = np.broadcast_shapes(*map(np.shape, values.values()))
    varying = {name: np.broadcast_to(value, shape).ravel() for name, value in values.items() if np.ndim(value)}

    def on(row: Real) -> Model:
        return model.replaced(values | {name: column[np.asarray(row, int)] for name, column in varying.items()})

    def handing_over(method: str) -> Callable[..., Real]:
        return lambda self, x, row: getattr(on(row), method)(x)

    def support(self: Any, row: Real) -> tuple[Real, ...]:
        with np.errstate(all="ignore"):
            return tuple(end + np.zeros(np.shape(row)) for end in model.ends(on(row).at))

    density = "pmf" if model.discrete else "pdf"
    names = {density: "pdf", f"log{density}": "logpdf", "ppf": "quantile"}
    names |= {name: name for name in ("cdf", "logcdf", "sf", "logsf")}
    methods = {f"_{theirs}": handing_over(ours) for theirs, ours in names.items()}
    methods["_stats"] = lambda self, row: (on(row).mean(), on(row).var(), None, None)
    methods["_argcheck"] = lambda self, row: row >= 0
    methods["_get_support"] = support
    base = scipy.stats.rv_discrete if model.discrete else scipy.stats.rv_continuous
    rows = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return type(f"{model.name}_gen", (base,), methods)(name=model.name, shapes="row")(rows)
