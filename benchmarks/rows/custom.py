"""A user's own density, against iminuit on the same NumPy function."""

from functools import partial

import numpy as np
from scipy import special
from timing import Row

import thetahat as th

ROWS = 1_000_000


def chi(x, k, scale):
    """A density with sufficient statistics."""
    return np.log(2) + (k - 1) * np.log(x) - (x / scale) ** 2 - k * np.log(scale) - special.gammaln(k / 2)


def weibull(x, k, scale):
    """A density that needs every row at every step."""
    return np.log(k / scale) + (k - 1) * np.log(x / scale) - (x / scale) ** k


def skew_logistic(x, k, loc, scale):
    """The same, with three parameters."""
    z = (x - loc) / scale
    return np.log(k / scale) - z - (k + 1) * np.log1p(np.exp(-z))


# The density, its support, how to draw from it, and the start that iminuit needs.
DENSITIES = {
    "scaled chi": (chi, th.positive, lambda rng: 3 * np.sqrt(rng.gamma(2, size=ROWS)), {"k": 3, "scale": 2}),
    "Weibull": (weibull, th.positive, lambda rng: 3 * rng.weibull(1.7, ROWS), {"k": 1, "scale": 2}),
    "skew logistic": (
        skew_logistic,
        th.real,
        lambda rng: 5 - 2 * np.log(np.expm1(rng.exponential(size=ROWS) / 2)),
        {"k": 1, "loc": 6, "scale": 1.5},
    ),
}


def jobs(density, support, draw, start):
    """Our fit, with no start, and iminuit's."""
    from iminuit import Minuit
    from iminuit.cost import UnbinnedNLL

    y = draw(np.random.default_rng(0))
    family = th.family(k=th.positive, scale=th.positive, support=support)(density)

    def ours():
        fit = th.fit(y, family)
        return fit.se and fit.loglik

    def theirs():
        minuit = Minuit(UnbinnedNLL(y, density, log=True), **start)
        minuit.limits["k", "scale"] = (0, None)
        return -minuit.migrad().hesse().fval / 2

    return ours, theirs


def rows():
    """One row for each density."""
    for name, arguments in DENSITIES.items():
        yield Row(f"Own density ({name}), {ROWS:,} rows", "iminuit", 20, partial(jobs, *arguments))
