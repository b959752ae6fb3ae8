"""Every family at three sizes, beside SciPy: a sweep for slow paths."""

from functools import partial

from rows.core import TARGETS, against_scipy, ours
from scipy import stats
from timing import Row

from thetahat.families.catalogue import UNIVARIATE

SHAPES = {"shape": 2.5, "df": 5, "a": 2, "b": 3, "c": 3, "k": 1.4, "power": 1.5, "skew": 0.7, "tau": 3, "nu": 6}
VALUES = {"p": 0.3, "trials": 12, "lower": 1, "upper": 4, "meanlog": 1, "sdlog": 0.5} | SHAPES
# SciPy has a closed form, or nearly, for these, so the closed-form target applies.
DIRECT = {family.name for family in UNIVARIATE if family.closed_form and not family.support.whole}
DIRECT |= {"von_mises", "gamma", "beta"}
DIRECT_TARGETS = {100: None, 10_000: None, 5_000_000: 2}
COUNT_ROWS = 10_000  # `scipy.stats.fit` takes time in proportion to the rows, so larger jobs are scaled from this


def example(family):
    """An ordinary member of a family."""
    values = {name: VALUES.get(name, 2.0) for name in family.parameters}
    return family(**values | {"shape": 0.2} if family.name in ("gev", "gpd") else values)


def count_bounds(model):
    """The box in which `scipy.stats.fit` is to search, which it cannot do without."""
    frozen, trials = model.to_scipy(), model.given.get("trials")
    shapes = [shape.strip() for shape in frozen.dist.shapes.split(",")]
    bounds = {shape: (float(value / 3), float(value * 3)) for shape, value in zip(shapes, frozen.args, strict=True)}
    return bounds | ({"n": (trials, trials)} if trials else {}) | {"loc": (frozen.kwds.get("loc", 0),) * 2}


def unknown(model):
    """The family of a model, with only its number of trials given."""
    return type(model)(**{name: value for name, value in model.given.items() if name == "trials"})


def _counts(model, n, peer_rows):
    y, dist, bounds = model.sample(n, seed=n + 1), model.to_scipy().dist, count_bounds(model)
    return ours(y, unknown(model)), lambda: stats.fit(dist, y[:peer_rows], bounds) and None


def rows():
    """The rows of this area."""
    for model in map(example, UNIVARIATE):
        for n, target in (DIRECT_TARGETS if model.name in DIRECT else TARGETS).items():
            peer_rows = min(n, COUNT_ROWS) if model.discrete else n
            jobs = partial(_counts, model, n, peer_rows) if model.discrete else partial(against_scipy, model, n)
            yield Row(f"{model.name}, {n:,} rows", "SciPy", target, jobs, n / peer_rows)
