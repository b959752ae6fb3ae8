"""A frozen SciPy distribution for a model that SciPy has no equal of."""

from typing import Any

import numpy as np
import scipy


def adapt(model: Any) -> Any:
    """A frozen SciPy distribution that hands each call to `model`."""
    density = "pmf" if model.discrete else "pdf"
    calls = {
        f"_{density}": model.pdf,
        f"_log{density}": model.logpdf,
        "_cdf": model.cdf,
        "_logcdf": model.logcdf,
        "_sf": model.sf,
        "_logsf": model.logsf,
        "_ppf": model.quantile,
    }
    methods: dict[str, Any] = {name: _method(call) for name, call in calls.items()}
    methods["_stats"] = lambda self: (model.mean(), model.var(), None, None)
    with np.errstate(all="ignore"):
        low, high = model.ends(model.at)
    base = scipy.stats.rv_discrete if model.discrete else scipy.stats.rv_continuous
    return type(f"{model.name}_gen", (base,), methods)(a=float(np.min(low)), b=float(np.max(high)), name=model.name)()


def _method(call: Any) -> Any:
    # SciPy reads the shape parameters from the signature, so it must be exactly this.
    return lambda self, x: call(x)
