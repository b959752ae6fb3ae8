"""A seeded search for wrong answers: python benchmarks/sweep.py [--fits 20000] [--jobs 2] [--first SEED].

A fit is wrong if an independent search finds a higher peak or edge, if its log-likelihood is not SciPy's at
its own parameters, or if it says that no maximum exists where the search finds one.
"""

import argparse
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import numpy as np
from peers import UNITLESS, scipy_call
from scipy import stats
from sweep_oracle import EDGE_SLACK, Case, best_peak, loglik

import thetahat as th
from thetahat.families.catalogue import UNIVARIATE

SIZES = {10: 0.2, 20: 0.25, 50: 0.25, 100: 0.15, 300: 0.11, 1000: 0.03, 5000: 0.01}
VARIANTS = {
    "plain": 0.42,
    "fixed": 0.08,
    "censored": 0.13,
    "truncated": 0.1,
    "shifted": 0.1,
    "regressed": 0.12,
    "mixed": 0.05,
}
MIXABLE = ("normal", "gamma", "lognormal", "weibull", "poisson", "exponential")
SHAPES = {
    ("gev", "shape"): (-0.7, 1.0),
    ("gpd", "shape"): (-0.7, 1.5),
    ("skew_normal", "shape"): (-8, 8),
    ("pearson3", "skew"): (-1.9, 1.9),
    ("johnson_su", "a"): (-2, 2),
    ("lognormal", "meanlog"): (-1, 1),
    ("uniform", "lower"): (-2, 0),
    ("uniform", "upper"): (0.1, 3),
    ("zipf", "a"): (1.5, 4),
    ("generalized_normal", "shape"): (0.7, 6),
}
# How a parameter follows the data's units, where its domain does not say.
UNIT_POWERS = {("exponential", "rate"): -1, ("inverse_gaussian", "shape"): 1, ("nakagami", "spread"): 2}


def random_member(family, unit, rng):
    """A distribution of this family, in this unit."""
    values = {}
    for name, domain in family.parameters.items():
        if (family.name, name) in SHAPES:
            value = rng.uniform(*SHAPES[family.name, name])
        elif domain.role == "data":
            value = 12
        elif domain.role == "location":
            value = rng.normal(0, 3)
        else:
            value = rng.uniform(0.03, 0.97) if domain.high == 1 else np.exp(rng.uniform(-0.9, 2.6))
        power = UNIT_POWERS.get((family.name, name), domain.role in ("location", "scale"))
        values[name] = value + np.log(unit) if name == "meanlog" else value * unit**power
    return family(**values)


def make_case(seed):
    """The sample and model for one seed, and words for how the sample was spoilt."""
    rng = np.random.default_rng(seed)
    family = UNIVARIATE[seed % len(UNIVARIATE)]()
    n, variant = rng.choice(list(SIZES), p=list(SIZES.values())), rng.choice(list(VARIANTS), p=list(VARIANTS.values()))
    if variant == "mixed":
        family, n = th.families.registry.as_model(str(rng.choice(MIXABLE))), min(max(n, 50), 1000)
    elif variant == "shifted":
        family = rng.choice(
            [th.Weibull(), th.Gamma(), th.LogNormal(), th.LogLogistic(), th.Frechet(), th.InverseGaussian()]
        )
    unit = 1.0 if family.discrete or family.name in UNITLESS else 10.0 ** rng.uniform(-9, 9)
    member = source = random_member(family, unit, rng)
    spoilt = rng.choice(["clean", "rounded", "outlier", "wrong family"], p=[0.5, 0.15, 0.15, 0.2])
    if spoilt == "wrong family" and family.name not in ("beta", "bernoulli", "binomial", "beta_binomial"):
        alike = [f for f in UNIVARIATE if f.support.whole == family.discrete and f.support.low >= family.support.low]
        source = random_member(rng.choice([f for f in alike if f.name not in UNITLESS])(), unit, rng)
    y = source.sample(n, seed=rng).astype(float)
    truth = {name: value for name, value in member.given.items() if name != "trials"}
    case = Case(family(**{name: 12 for name in family.parameters if name == "trials"}), str(variant), y, truth)
    if variant == "mixed":
        other = random_member(family, unit, rng)
        y[: n // 3] = other.sample(n // 3, seed=rng)
        case.truth = (
            {"weight_1": 2 / 3}
            | {f"{k}_1": v for k, v in truth.items()}
            | {f"{k}_2": v for k, v in other.given.items()}
        )
    elif spoilt == "clean" and not family.discrete and seed % 5 == 0:
        spoilt = "two clusters"
    _spoil(case, spoilt, rng)
    _vary(case, member, rng)
    return case, f"{spoilt}, {len(case.y)} rows"


def _spoil(case, spoilt, rng):
    y, width = case.y.copy(), stats.iqr(case.y)
    if case.family.name == "von_mises":
        y = np.angle(np.exp(1j * y))
    if spoilt == "rounded" and not case.family.discrete:
        y = np.ceil(y / (width / 6)) * (width / 6)
    elif spoilt == "outlier" and "trials" not in case.family.parameters:
        y[0] = y.max() + (np.ceil if case.family.discrete else float)(width * 10 ** rng.uniform(0.5, 2))
    elif spoilt == "two clusters":
        some = int(len(y) * rng.uniform(0.2, 0.7))
        y[:some] = y[-1] + (y[:some] - np.median(y)) * 10 ** rng.uniform(-2.5, -0.5)
    case.y = np.where(case.family.support.contains(y), y, case.y)


def _vary(case, member, rng):
    family, y = case.family, case.y
    regressed = None if family.regressand in family.pinned else family.regressand
    # Angles have no order, and a slope in an angle has aliases without end.
    if family.name == "von_mises" or (family.name == "bernoulli" and case.variant != "regressed"):
        case.variant = "plain"
    elif case.variant == "censored":
        cut = np.quantile(y, rng.uniform(0.3, 0.95), method="lower")
        case.exact, case.y = y <= cut, np.minimum(y, cut)
    elif (
        case.variant == "truncated" and (y > (cut := np.quantile(y, rng.uniform(0.05, 0.5), method="lower"))).sum() >= 8
    ):
        case.lower, case.y = cut, y[y > cut]
    elif case.variant == "shifted":
        case.truth["shift"] = rng.normal(0, 10) * stats.iqr(y)
        case.y = y + case.truth["shift"]
    elif case.variant == "regressed" and regressed:
        case.x, case.regressed = rng.normal(size=len(y)), regressed
        slope = 0.0
        if family.parameters[regressed].role == "location":
            slope = rng.normal() * stats.iqr(y)
            case.y = y + slope * case.x
        intercept = family.link(regressed).forward(case.truth.pop(regressed))
        case.truth |= {f"{regressed}.Intercept": intercept, f"{regressed}.x": slope}
    elif case.variant == "fixed" and len(case.truth) > 1 and not family.pinned:
        name = str(rng.choice(list(case.truth)))
        case.family = family(**{name: case.truth.pop(name)})
    elif case.variant != "mixed":
        case.variant = "plain"


def fit(case):
    """thetahat's fit of a case."""
    if case.variant == "censored":
        return th.fit(th.Censored.right(case.y, case.exact), case.family)
    if case.variant == "regressed":
        return th.fit("y ~ x", case.family, data={"y": case.y, "x": case.x})
    wrap = {
        "truncated": lambda model: th.Truncated(model, lower=case.lower),
        "shifted": th.Shifted,
        "mixed": lambda model: th.Mixture(model, k=2),
    }
    return th.fit(case.y, wrap[case.variant](case.family) if case.variant in wrap else case.family)


def _scipy_verdict(case, best):
    """Whether SciPy's own fit falls short of the best log-likelihood known. None where it has no such fit."""
    if case.variant != "plain" or case.family.discrete or not np.isfinite(best):
        return None
    name, fixed = scipy_call(case.family)
    dist = getattr(stats, name)
    with suppress(Exception):
        return not dist.logpdf(case.y, *dist.fit(case.y, **fixed)).sum() > best - 0.01
    return True


def _loglik_of_limit(dist, y, ours):
    """SciPy's log-likelihood of a limiting distribution; ours, if that is as near as SciPy can tell."""
    theirs = (dist.logpmf if hasattr(dist.dist, "logpmf") else dist.logpdf)(y).sum()
    return ours if abs(theirs - ours) < EDGE_SLACK else theirs


def check(seed, with_scipy=False):
    """The variant, the outcome, what is wrong with it (if anything), and SciPy's verdict, for one seed."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        case, about = make_case(seed)
        about = f"seed {seed}: {case.variant} {case.family.name}, {about}"
        hints, ours, fault = [case.truth], -np.inf, ""
        try:
            result = fit(case)
            outcome, ours = result.status, result.loglik
            params = {name: result.params[name] for name in case.truth}
            hints.append(params)
        except th.Error as error:
            outcome, params = type(error).__name__, str(error)[:150]
        except Exception as error:
            return case.variant, "exception", f"{about}: {error!r}", None
        peak, where = best_peak(case, hints, np.random.default_rng(seed), edges=ours > -np.inf)
        slack = 1e-4 + 1e-9 * abs(peak) if where else 0
        theirs = loglik(case, params) if outcome == "converged" else ours
        if outcome == "boundary" and case.variant in ("plain", "fixed", "shifted"):
            theirs = _loglik_of_limit(result.dist.to_scipy(), case.y, ours)
        # Some of SciPy's log densities are the log of a density that has underflowed.
        if theirs != -np.inf and not np.isclose(theirs, ours, rtol=1e-7, atol=1e-5):
            fault = f"{about}: log-likelihood {ours}, SciPy's is {theirs} at {params}"
        elif outcome != "NotConverged" and peak > ours + slack:
            fault = f"{about}: {outcome} {ours} {params}, but there is a peak of {peak} at {where}"
        elif outcome == "NotConverged":
            fault = f"{about}: {params}"
        verdict = _scipy_verdict(case, max(ours, peak)) if with_scipy and outcome == "converged" else None
        return case.variant, outcome, fault, verdict


def main():
    """Run the sweep and print each fault, then the counts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--scipy-every", type=int, default=10, help="score SciPy on one seed in this many")
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.fits)
    outcomes, totals, wrong, scipy_short = Counter(), Counter(), Counter(), []
    with ProcessPoolExecutor(args.jobs) as pool:
        scored = [seed % args.scipy_every == 0 for seed in seeds]
        for variant, outcome, fault, verdict in pool.map(check, seeds, scored, chunksize=25):
            outcomes[variant, outcome] += 1
            totals[variant] += 1
            wrong[variant] += bool(fault) and outcome not in ("NotConverged", "exception")
            scipy_short += [] if verdict is None else [verdict]
            if fault:
                print(fault, flush=True)
    columns = ["converged", "boundary", "NoMaximum", "NotIdentified", "DataError", "NotConverged", "exception"]
    print("\n| kind | fits |", " | ".join(columns), "| wrong |\n" + "|---" * (len(columns) + 3) + "|")
    for variant in VARIANTS:
        cells = [variant, totals[variant], *(outcomes[variant, column] for column in columns), wrong[variant]]
        print("|", " | ".join(map(str, cells)), "|")
    print(f"\nSciPy fell short by 0.01 or more, or failed, on {sum(scipy_short)} of {len(scipy_short)} plain samples.")


if __name__ == "__main__":
    main()
