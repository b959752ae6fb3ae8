"""Many small fits at once."""

from functools import partial

import numpy as np
from peers import scipy_call
from rows.families import example
from scipy import stats
from timing import Row

import thetahat as th
from thetahat.families.catalogue import UNIVARIATE

GROUPS, SIZE = 2000, 50
LOOPED, GLANCED = 200, 20  # groups that the peer fits for the headline, and for each other family


def _jobs(truth, looped):
    y, labels = truth.sample(GROUPS * SIZE, seed=0), np.arange(GROUPS).repeat(SIZE)
    some, (name, fixed) = y.reshape(GROUPS, SIZE)[:looped], scipy_call(truth)
    peer = getattr(stats, name)

    def ours():
        table = th.fit(y, truth.name, by=labels).table()
        return lambda: table["loglik"][:looped].sum()

    def theirs():
        fits = [peer.fit(values, **fixed) for values in some]
        return lambda: sum(peer.logpdf(values, *fit).sum() for values, fit in zip(some, fits, strict=True))

    return ours, theirs


def rows():
    """The peer runs a part of the loop, and log-likelihoods are compared on those groups."""
    jobs = partial(_jobs, th.Weibull(shape=1.7, scale=5), LOOPED)
    yield Row("2,000 groups of 50, Weibull, with the table", "a loop over SciPy", 300, jobs, GROUPS / LOOPED)
    for truth in map(example, UNIVARIATE):
        if not truth.discrete and truth.name != "weibull":
            jobs = partial(_jobs, truth, GLANCED)
            yield Row(f"2,000 groups of 50, {truth.name}", "a loop over SciPy", 300, jobs, GROUPS / GLANCED)
