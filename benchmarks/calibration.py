"""Do the intervals cover and the tests hold their size? python benchmarks/calibration.py [-k TEXT] [--replicates N].

Each case simulates samples of 200 rows from a known model. The exit status is 1 if a 95% profile
interval covers outside 93.5 to 96.5%, or a 5% test rejects outside 3.5 to 6.5%.
"""

import argparse
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import thetahat as th
from thetahat.data.sample import Sample
from thetahat.inference.resampling.coverage import covered
from thetahat.search.solve import solve

ROWS = 200
REFITS = 19  # the fewest with which a simulated p-value can be 0.05, and the test's size does not depend on it
CHECKED = 100  # samples on which the batched coverage is checked against `confint`
TESTS = ("ks", "cvm", "ad", "chi2")


def exact(y, rng):
    """Observed as it is."""
    return y


def withdrawn(y, rng):
    """Right-censored at independent times."""
    limit = rng.uniform(0, 9, len(y))
    return th.Censored.right(np.minimum(y, limit), y <= limit)


def stopped(y, rng):
    """Right-censored when the test ends."""
    return th.Censored.right(np.minimum(y, 1.0), y <= 1.0)


def undetected(y, rng):
    """Left-censored at one of two detection limits."""
    limit = rng.choice([1.0, 2.0], len(y))
    return th.Censored.left(np.maximum(y, limit), y > limit)


def rounded(y, rng):
    """Known to the half unit."""
    upper = np.ceil(2 * y) / 2
    return th.Censored(upper - 0.5, upper)


@dataclass(frozen=True)
class Case:
    """A true distribution, how it is observed, and a likelihood-ratio test whose smaller model is true.

    The fitted model is the truth's family. `larger` holds it as a special case; without one, the
    test is of the first parameter's true value.
    """

    name: str
    truth: Any
    observe: Any = exact
    larger: Any = None
    known: dict = field(default_factory=dict)


CASES = [
    Case("normal", th.Normal(mu=170, sigma=8)),
    Case("gamma", th.Gamma(shape=2, scale=3)),
    Case("Gumbel, against GEV", th.Gumbel(loc=10, scale=2), larger=th.GEV()),
    Case("GEV", th.GEV(loc=10, scale=2, shape=0.1)),
    Case("beta", th.Beta(a=2, b=5)),
    Case("Weibull, random censoring", th.Weibull(shape=1.7, scale=3), withdrawn),
    Case("exponential, stopped test, against Weibull", th.Exponential(rate=0.5), stopped, th.Weibull()),
    Case("lognormal, detection limits", th.LogNormal(meanlog=1, sdlog=0.8), undetected),
    Case("logistic, rounded", th.Logistic(loc=0, scale=1), rounded),
    Case("Poisson, against negative binomial (edge)", th.Poisson(rate=4), larger=th.NegativeBinomial()),
    Case("negative binomial", th.NegativeBinomial(mean=5, size=2)),
    Case("binomial", th.Binomial(trials=20, p=0.3), known={"trials": 20}),
]


def coverage(case, fits):
    """For each parameter, whether each fit's profile interval holds the truth."""
    problems = [fit.outcomes.problem for fit in fits]
    columns = {
        name: np.concatenate([p.likelihood.sample.columns[name] for p in problems])
        for name in problems[0].likelihood.sample.columns
    }
    batch = problems[0].variant(sample=Sample(columns, ROWS * np.arange(len(fits) + 1)))
    with np.errstate(all="ignore"):
        hits = covered(solve(batch), case.truth.given, 0.95)
    for fit, row in zip(fits[:CHECKED], hits, strict=False):
        found = [low <= case.truth.given[name] <= high for name, (low, high) in fit.confint().items()]
        assert found == row.tolist(), f"{case.name}: confint and the batched check disagree"
    return hits.mean(axis=0)


def run(case, replicates, seed):
    """The coverage for each parameter, the size of each goodness-of-fit test, and that of the likelihood ratio."""
    rng, model = np.random.default_rng(seed), type(case.truth)(**case.known)
    first = next(iter(model.parameters))
    fits, pvalues = [], []
    for _ in range(replicates):
        y = case.observe(case.truth.sample(ROWS, seed=rng), rng)
        fits.append(fit := th.fit(y, model))
        if case.larger is None:
            ratio = th.lrtest(th.fit(y, model(**{first: case.truth.given[first]})), fit)
        else:
            ratio = th.lrtest(fit, th.fit(y, case.larger))
        gof = fit.gof(REFITS, seed=rng)
        pvalues.append([*(getattr(gof, name).pvalue for name in TESTS), ratio.pvalue])
    return coverage(case, fits), (np.array(pvalues) <= 0.05).mean(axis=0)


def main():
    """Print a Markdown table of percentages."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only cases whose name contains this")
    parser.add_argument("--replicates", type=int, default=4000)
    args, sound = parser.parse_args(), True
    print("| Model | Coverage of each parameter | KS | CvM | AD | chi-squared | `lrtest` | |\n" + "|---" * 8 + "|")
    for seed, case in enumerate(CASES):
        if args.k in case.name:
            cover, sizes = (np.round(100 * shares, 6) for shares in run(case, args.replicates, seed))
            within = (np.abs(cover - 95) <= 1.5).all() and (np.abs(sizes - 5) <= 1.5).all()
            cells = [case.name, ", ".join(f"{c:.1f}" for c in cover), *(f"{size:.1f}" for size in sizes)]
            print("|", " | ".join([*cells, "" if within else "missed"]), "|", flush=True)
            sound &= within
    return int(not sound)


if __name__ == "__main__":
    sys.exit(main())
