"""Many small fits at once."""

from functools import partial

import numpy as np
from scipy import stats
from timing import Row

import thetahat as th

GROUPS, SIZE, LOOPED = 2000, 50, 200


def _jobs(truth, peer, fixed):
    y, labels = truth.sample(GROUPS * SIZE, seed=0), np.arange(GROUPS).repeat(SIZE)
    some = y.reshape(GROUPS, SIZE)[:LOOPED]

    def ours():
        table = th.fit(y, truth.name, by=labels).table()
        return lambda: table["loglik"][:LOOPED].sum()

    def theirs():
        fits = [peer.fit(values, **fixed) for values in some]
        return lambda: sum(peer.logpdf(values, *fit).sum() for values, fit in zip(some, fits, strict=True))

    return ours, theirs


def rows():
    """The peer runs a tenth of the loop, and log-likelihoods are compared on those groups."""
    jobs = partial(_jobs, th.Weibull(shape=1.7, scale=5), stats.weibull_min, {"floc": 0})
    yield Row("2,000 groups of 50, Weibull, with the table", "a loop over SciPy", 300, jobs, GROUPS / LOOPED)
