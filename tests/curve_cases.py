"""Seeded curves that are hard to fit, each with the least sum of squares that an independent search finds."""

from typing import NamedTuple

import numpy as np
from scipy import optimize


class Case(NamedTuple):
    f: object
    x: np.ndarray
    y: np.ndarray
    start: dict
    rss: float
    options: dict = {}


def linear_rss(y, *columns):
    matrix = np.column_stack(columns)
    return np.sum((y - matrix @ np.linalg.lstsq(matrix, y)[0]) ** 2)


def over_gaps(rss, x):
    """The least of a function over every value of x and every gap between them."""
    points = np.unique(x)[1:-1]
    gaps = zip(points[:-1], points[1:], strict=True)
    inner = [optimize.minimize_scalar(rss, bounds=gap, options={"xatol": 1e-9}).fun for gap in gaps]
    return min(*inner, *map(rss, points))


def least(f, x, y, starts, **options):
    tight = {"xtol": 1e-13, "ftol": 1e-13, "gtol": 1e-13, "max_nfev": 300}
    return min(2 * optimize.least_squares(lambda p: f(x, *p) - y, s, **tight, **options).cost for s in starts)


def abscissae(rng, sizes):
    size = rng.choice(sizes)
    return np.sort(rng.uniform(0, 10, size)) if rng.random() < 0.5 else np.linspace(0, 10, size)


def broken_line(x, a, b, c):
    return a + b * np.maximum(x - c, 0)


def hinge(rng):
    x = abscissae(rng, [15, 21, 40, 100])
    y = broken_line(x, 2, rng.uniform(0.5, 2), rng.uniform(3, 7)) + rng.normal(0, rng.uniform(0.2, 0.8), len(x))
    rss = over_gaps(lambda c: linear_rss(y, x**0, np.maximum(x - c, 0)), x)
    return Case(broken_line, x, y, {"a": 1, "b": 1, "c": rng.choice([2.5, 5, 7.5])}, rss)


def plateau(rng):
    """A corner whose place depends on every parameter."""
    x = abscissae(rng, [15, 21, 40])
    y = np.minimum(1 + x, rng.uniform(4, 8)) + rng.normal(0, 0.5, len(x))
    rss = over_gaps(lambda c: linear_rss(y, x**0, np.minimum(x, c)), x)
    return Case(lambda x, a, b, top: np.minimum(a + b * x, top), x, y, {"a": 0.5, "b": 1.2, "top": 5}, rss)


def vee(rng):
    x = abscissae(rng, [15, 21, 40])
    y = 1 + np.abs(x - rng.uniform(3, 7)) + rng.normal(0, 0.7, len(x))
    rss = over_gaps(lambda c: linear_rss(y, x**0, np.abs(x - c)), x)
    return Case(lambda x, a, b, c: a + b * np.abs(x - c), x, y, {"a": 0, "b": 1, "c": 5}, rss)


def step(rng):
    x = abscissae(rng, [21, 40, 200])
    y = np.where(x < rng.uniform(3, 7), 1, 3) + rng.normal(0, 0.6, len(x))
    rss = min(linear_rss(y, x**0, x < c) for c in x[1:])
    return Case(lambda x, a, b, c: np.where(x < c, a, b), x, y, {"a": 0, "b": 1, "c": 5}, rss)


def wave(x, a, w, phase):
    return a * np.sin(w * x + phase)


def sine(rng):
    x, w = abscissae(rng, [100, 200]) * rng.choice([1, 2, 5]), rng.uniform(0.8, 2.5)
    y = wave(x, 2, w, rng.uniform(-3, 3)) + rng.normal(0, rng.uniform(0.1, 1), len(x))

    def rss(w):
        return linear_rss(y, np.sin(w * x), np.cos(w * x))

    best = min(np.arange(0.3, 5, 0.01), key=rss)
    found = optimize.minimize_scalar(rss, bounds=(best - 0.01, best + 0.01), options={"xatol": 1e-11})
    return Case(wave, x, y, {"a": 1, "w": w * rng.uniform(0.6, 1.5), "phase": 0}, found.fun)


def three_peaks(x, a1, c1, w1, a2, c2, w2, a3, c3, w3):
    return sum(a * np.exp(-0.5 * ((x - c) / w) ** 2) for a, c, w in ((a1, c1, w1), (a2, c2, w2), (a3, c3, w3)))


def peaks(rng):
    x = np.linspace(-8, 10, 150)
    truth = np.column_stack([rng.uniform(15, 60, 3), [-2, 1, 4] + rng.normal(0, 0.4, 3), rng.uniform(0.6, 1.5, 3)])
    y = three_peaks(x, *truth.ravel()) + rng.normal(size=len(x))
    start = truth * np.exp(rng.normal(size=(3, 3)) * [0.5, 0, 0.5]) + rng.normal(size=(3, 3)) * [0, 1.2, 0]
    rss = least(three_peaks, x, y, truth.ravel() * np.exp(rng.normal(0, 0.1, (4, 9))))
    names = [f"{letter}{i}" for i in "123" for letter in "acw"]
    return Case(three_peaks, x, y, dict(zip(names, start.ravel(), strict=True)), rss)


def decay_to_level(x, a, k, b):
    return a * np.exp(-k * x) + b


def bounded_decay(rng):
    x = abscissae(rng, [20, 40])
    y = decay_to_level(x, 3, rng.uniform(0.3, 1), rng.uniform(0, 0.05)) + rng.normal(0, 0.1, len(x))
    rss = least(decay_to_level, x, y, [[3, 0.5, 0.1], [1, 1, 1]], bounds=([-np.inf, -np.inf, 0], np.inf))
    options = {"bounds": {"b": (0, None)}}
    return Case(decay_to_level, x, y, {"a": 1, "k": 1, "b": 0.5}, rss, options)


def untraced(f):
    """The same function, in a form that takes only numbers."""
    return lambda x, **values: f(x, **{name: float(value) for name, value in values.items()})


KINDS = {kind.__name__: kind for kind in (hinge, plateau, vee, step, sine, peaks, bounded_decay)}
