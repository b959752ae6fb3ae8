"""Random stacks: a family, wrappers two deep, and data with censoring, weights and a formula, from one seed."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats

import thetahat as th
from thetahat.families.catalogue import UNIVARIATE

SIZES = (30, 60, 120, 250)
# Ordinary values of the parameters whose domain alone would not give one.
TYPICAL = {"trials": 12, "lower": 1.0, "upper": 4.0, "skew": 0.7, "meanlog": 1.0, "df": 5.0}
SPECIAL = {("gev", "shape"): 0.15, ("gpd", "shape"): 0.15, ("johnson_su", "a"): -0.5, ("gompertz", "shape"): 0.3}
# Their tails are differenced or summed, so that the many starts of a mixture would take minutes.
COSTLY = ("opaque_logistic", "own_geometric", "hypsecant")
LIMITS = ("truncation_lower", "truncation_upper")


@th.family(rate=th.positive, support=th.positive, logsf=lambda x, rate: np.log1p(rate * x / (1 + rate)) - rate * x)
def lindley(x, rate):
    """A user's family that can be traced."""
    return 2 * np.log(rate) - np.log1p(rate) + np.log1p(x) - rate * x


@th.family(scale=th.positive, logsf=lambda x, loc, scale: special.log_expit((loc - x) / scale))
def opaque_logistic(x, loc, scale):
    """A user's family that cannot be traced."""
    return stats.logistic.logpdf(np.asarray(x, float), loc, scale)


@th.family(mean=th.positive, support=th.counts)
def own_geometric(x, mean):
    """A user's family of counts."""
    return x * np.log(mean) - (x + 1) * np.log1p(mean)


# Each is a model with holes, and the true values of those holes.
OTHERS = [
    (th.from_scipy(stats.weibull_min)(loc=0), {"c": 1.8, "scale": 3.0}),
    (th.from_scipy(stats.fisk)(loc=0), {"c": 4.0, "scale": 3.0}),
    (th.from_scipy(stats.gumbel_r), {"loc": 3.0, "scale": 2.0}),
    (th.from_scipy(stats.hypsecant), {"loc": 3.0, "scale": 2.0}),
    (th.from_scipy(stats.poisson), {"mu": 4.0}),
    (lindley, {"rate": 0.5}),
    (opaque_logistic, {"loc": 3.0, "scale": 2.0}),
    (own_geometric, {"mean": 3.0}),
]
USERS = [lindley, opaque_logistic, own_geometric]


@dataclass
class Stack:
    """A model with holes, their true values, and a table. `y` is the first argument of `fit`."""

    model: th.Model
    truth: dict
    table: dict = field(default_factory=dict)
    y: object = "y"
    weights: str | None = None
    words: list = field(default_factory=list)

    def distribution(self):
        """The true distribution of each row."""
        columns = {name: self.table[value] for name, value in self.model.given.items() if is_column(value)}
        return self.model.replaced(self.model.given | columns | self.truth)

    def values(self):
        """The rows, as `loglik` takes them."""
        return self.table["y"] if isinstance(self.y, str) else th.Censored(self.table["y"], self.table["upper"])


def is_column(value):
    """Whether a parameter's value names a column."""
    return isinstance(value, str) and "~" not in value


def _built_in(rng):
    family, truth = UNIVARIATE[rng.integers(len(UNIVARIATE))](), {}
    for name, domain in family.parameters.items():
        usual = rng.uniform(0.25, 0.7) if domain.high == 1 else rng.uniform(2, 4)
        truth[name] = float(SPECIAL.get((family.name, name), TYPICAL.get(name, usual)))
    return Stack(family(**{name: truth.pop(name) for name in ["trials"] if name in truth}), truth)


def _base(rng):
    if rng.random() < 0.7:
        return _built_in(rng)
    model, truth = OTHERS[rng.integers(len(OTHERS))]
    return Stack(model, dict(truth))


def _truncated(stack, rng):
    low, high = stack.distribution().quantile([rng.uniform(0.05, 0.4), rng.uniform(0.8, 0.97)])
    if high - low < 3 * stack.model.discrete:
        raise th.DataError("too few counts are left")
    lower, upper = [(low, None), (None, high), (low, high)][rng.choice(3, p=[0.6, 0.2, 0.2])]
    return Stack(th.Truncated(stack.model, lower, upper), stack.truth)


def _shifted(stack, rng):
    return Stack(th.Shifted(stack.model), stack.truth | {"shift": rng.normal(0, 10)})


def _inflated(stack, rng):
    return Stack(th.ZeroInflated(stack.model), stack.truth | {"zero": rng.uniform(0.15, 0.4)})


def _mixed(stack, rng):
    """With a second component that lies beyond most of the first, or is spliced onto it."""
    if stack.model.name.endswith(COSTLY):
        raise th.DataError("too slow to mix")
    first = stack.distribution()
    middle, top = first.quantile([0.5, 0.95])
    if first.discrete:
        model, truth = th.Poisson(), {"rate": 3 * top + 6}
    elif first.is_truncated and np.isfinite(end := first.quantile(1)):
        model, truth = th.Truncated("normal", lower=end), {"mu": 2 * end - middle, "sigma": end - middle}
    else:
        model, truth = th.Normal(), {"mu": 3 * top - 2 * middle, "sigma": (top - middle) / 2}
    weight = rng.uniform(0.4, 0.7)
    values = {"weight_1": weight, "weight_2": 1 - weight}
    for j, own in enumerate((stack.truth, truth), 1):
        values |= {f"{name}_{j}": float(value) for name, value in own.items()}
    return Stack(th.Mixture(stack.model, model), values)


def _wrapped(stack, rng):
    wrappers, depth = [_truncated, _shifted, _inflated, _mixed], rng.choice(3, p=[0.2, 0.45, 0.35])
    if stack.model.name in ("bernoulli", "von_mises"):  # one has no room, and the other no order
        return stack
    for place in rng.permutation(4):
        with suppress(th.DataError):  # not every wrapper suits every family
            if depth:
                stack, depth = wrappers[place](stack, rng), depth - 1
    return stack


def _regress(stack, rng):
    """A formula on a location or scale, with a small true effect of a number and of a label."""
    model, table = stack.model, stack.table
    names = [n for n in stack.truth if n.partition("_")[0] in ("mu", "loc", "meanlog", "mean", "p", "rate", "scale")]
    if not names or names[0] in model.pinned or model.name == "von_mises":
        return
    name, labelled = names[0], rng.random() < 0.5
    effect = 0.15 * table["x"] + 0.2 * (table["g"] == "b") * labelled
    link = model.link(name)
    stack.truth[name] = link.inverse(link.forward(stack.truth[name]) + effect)
    stack.model = model(**{name: "~ x + g" if labelled else "~ x"})


def _enter_late(stack, rng):
    """A lower truncation limit of its own for each row."""
    if isinstance(lower := stack.model.given.get(LIMITS[0]), float) and isinstance(stack.model, th.Truncated):
        stack.table["entry"] = lower - rng.integers(2, size=len(stack.table["x"])) * (1 if lower > 1 else 0.5 * lower)
        stack.model = stack.model(**{LIMITS[0]: "entry"})


def _censor(stack, rng):
    y, kind = stack.table["y"], rng.choice(["right", "left", "interval"], p=[0.5, 0.25, 0.25])
    cuts = np.quantile(y, [0.15, 0.4, 0.6, 0.85], method="lower")
    start, stop = {"right": (cuts[3], np.inf), "left": (-np.inf, cuts[0]), "interval": cuts[1:3]}[kind]
    ranged = (y > start) & (y <= stop)
    if 0 < ranged.mean() < 0.5:
        stack.table |= {"y": np.where(ranged, start, y), "upper": np.where(ranged, stop, y)}
        stack.y = th.Censored("y", "upper")
        stack.words.append(f"{kind}-censored")


def make_stack(seed):
    """The stack for one seed."""
    rng = np.random.default_rng(seed)
    stack, rows = _wrapped(_base(rng), rng), rng.choice(SIZES)
    stack.table = {"x": rng.uniform(-1, 1, rows), "g": rng.permutation(np.resize(["a", "b", "c"], rows))}
    if rng.random() < 0.35:
        _regress(stack, rng)
    if rng.random() < 0.3:
        _enter_late(stack, rng)
    truth = stack.distribution()
    by_row = any(map(np.ndim, truth.given.values()))
    stack.table["y"] = truth.sample(None if by_row else rows, seed=rng).astype(float)
    if rng.random() < 0.35 and stack.model.name != "von_mises":
        _censor(stack, rng)
    if rng.random() < 0.35:
        stack.table["w"], stack.weights = rng.integers(1, 4, rows), "w"
        stack.words.append("weighted")
    stack.words.append(f"{rows} rows")
    return stack
