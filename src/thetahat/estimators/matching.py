"""The methods of moments and L-moments: find the parameters at which a model's statistics equal the sample's."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError, NoMaximum, NotIdentified
from thetahat.estimators.answer import Answer, require_plain_sample
from thetahat.estimators.sample_moments import LMoments, Moments, Points
from thetahat.families.hints import At
from thetahat.numerics.differences import jacobian
from thetahat.search.plans.model import ModelSearch

MOST_STARTS = 6


class Matching:
    """The equations, in the link scales, which unlike the likelihood's charts can leave data outside the support."""

    def __init__(self, search: ModelSearch, kind: Moments, sampling: bool) -> None:
        self.search, self.model, self.kind = search, search.model, kind
        y, weights = search.sample.columns["y"], search.likelihood.weights
        if isinstance(kind, LMoments):
            order = np.argsort(y) if "weights" in search.sample.columns else slice(None)
            y, weights = np.sort(y), weights[order]
        self.points = Points(y, weights / weights.sum())
        self.count = float(len(y) if sampling else weights.sum())
        self.observed = kind.of_sample(self.points, self.count, 2 * search.size + 2)
        self.spread = kind.unit(self.observed) if search.sample.low[0] < search.sample.high[0] else abs(y[0]) or 1.0
        self.names, self.domains = search.parameters.names, search.parameters.domains
        self.unit = np.array([self.spread if domain.role == "location" else 1.0 for domain in self.domains])
        self.rounding = 1e-15 * abs(self.observed[0]) / self.spread
        self.orders = list(range(search.size))

    def values(self, eta: Array) -> Array:
        """The estimated parameters."""
        return np.array([domain.link.inverse(e) for domain, e in zip(self.domains, eta, strict=True)], float)

    def at(self, eta: Array) -> At:
        """Every parameter."""
        given = {name: np.float64(value) for name, value in self.model.given.items()}
        return At(**given, **dict(zip(self.names, self.values(eta), strict=True)))

    def statistics(self, eta: Array, most: int) -> Array:
        """The model's first statistics, or NaN where the parameters are not those of a distribution."""
        at, most = self.at(eta), max(most, 2)
        inside = all(d.contains(v) for d, v in zip(self.domains, self.values(eta), strict=True))
        if not inside or ((conflict := self.model.conflict(vars(at))) and conflict[0]):
            return np.full(most, np.nan)
        return self.kind.of_model(self.model, at, most)

    def scaled(self, statistics: Array) -> Array:
        """Statistics in a form that is nearly linear in the coordinates, and free of units."""
        place = (statistics[0] - self.observed[0]) / self.spread
        return np.r_[place, np.log(self.kind.unit(statistics) / self.spread), self.kind.ratios(statistics)]

    def _scaled_at(self, most: int, eta: Array) -> Array:
        return self.scaled(self.statistics(eta, most))

    def misses(self, eta: Array) -> Array:
        """How far each equation is from holding."""
        reached = self._scaled_at(self.orders[-1] + 1, eta)[self.orders]
        return np.arcsinh(reached) - np.arcsinh(self.scaled(self.observed)[self.orders])

    def jacobian(self, function: Callable[[Array], Array], eta: Array) -> Array:
        """The derivatives of a function of the coordinates."""
        return jacobian(function, eta, self.unit * min(max(1e-5, self.rounding ** (1 / 3)), 1e-2))

    def choose_orders(self, eta: Array) -> bool:
        """Take the lowest orders that say something new, as a symmetric family's skewness does not, if they exist."""
        size, near = len(eta), eta + 0.03 * self.unit * (np.abs(eta) < 0.03)
        own = self.kind.unit(self.statistics(near, 2))
        for most in range(size, 2 * size + 3):
            slopes = self.jacobian(partial(self._scaled_at, most), near)[:most] * self.unit
            slopes[0] *= self.spread / own if 0 < own < np.inf else 1
            if not np.isfinite(slopes).all():
                return False
            orders: list[int] = []
            for order in range(most):
                if np.linalg.matrix_rank(slopes[[*orders, order]], 1e-6 + 1e4 * self.rounding) > len(orders):
                    orders.append(order)
            if len(orders) == size:
                self.orders = orders
                return True
        return False

    def starts(self) -> Iterator[Array]:
        """The family's own starts, each also with lighter tails so that the statistics exist."""
        search = self.search
        shapes = np.array([domain.role == "shape" for domain in self.domains])
        linear = np.array([domain.link.name == "identity" for domain in self.domains])
        search.starts()  # checks the user's start
        guesses = search.hints.starts(search.summary)
        for guess in [{**guesses[0], **search.guess}, *guesses[1:], *search.hints.more_starts(search.summary)[:4]]:
            linked = [d.link.forward(np.float64(guess[name])) for d, name in zip(self.domains, self.names, strict=True)]
            eta = np.nan_to_num(linked, posinf=5, neginf=-5)
            yield eta
            for lighter in (1.0, 2.5, -1.0) if shapes.any() else ():
                yield np.where(shapes, np.where(linear, eta * 0.4 ** (2 * lighter), eta + lighter), eta)

    def approach(self, eta: Array) -> tuple[Array, float]:
        """Newton's method for the equations, and the miss that is left: zero at a root.

        SciPy's root-finders neither back away from statistics that do not exist, nor tell a root from an edge.
        """
        misses, tolerance, slow = self.misses(eta), 1e-9 + 100 * self.rounding, 0
        for _ in range(40):
            slopes, size = self.jacobian(self.misses, eta) * self.unit, float(np.linalg.norm(misses))
            # On the way to an edge the misses can vanish too, but so do their slopes.
            if not np.isfinite(slopes).all() or np.linalg.svd(slopes, compute_uv=False)[-1] < 1e-8:
                break
            step = -np.linalg.solve(slopes, misses)
            if size < tolerance and np.abs(step).max() < 1e-3:
                return eta + self.unit * step, 0.0
            for share in min(1, 2 / np.abs(step).max()) * 0.3 ** np.arange(6):
                if np.linalg.norm(reached := self.misses(eta + share * self.unit * step)) < size:
                    eta, misses = eta + share * self.unit * step, reached
                    break
            else:
                break
            if (slow := slow + int(np.linalg.norm(misses) > 0.98 * size)) == 3:
                break
        return eta, float(np.linalg.norm(misses)) + 1e-300

    def solve(self) -> Array:
        """The coordinates at which the statistics match."""
        name, noun = self.model.name, self.kind.noun
        tried: list[float] = []
        for start in self.starts():
            if np.isfinite(self.misses(start)).all() if tried else self.choose_orders(start):
                if not np.isfinite(self.scaled(self.observed)[self.orders]).all():
                    raise NoMaximum(
                        f"The data is constant or too short to have {len(start)} {noun}s. Add data that varies."
                    )
                eta, left = self.approach(start)
                if not left:
                    return eta
                tried.append(left)
                if len(tried) == MOST_STARTS or sum(miss < 1.5 * min(tried) for miss in tried) == 3:
                    break
        if not tried:
            raise (NotIdentified if np.isfinite(self.statistics(start, len(start))).all() else NoMaximum)(
                f"{name} does not have {noun}s that determine {', '.join(self.names)}: they are "
                "infinite, or do not depend on each. Use method='mle'."
            )
        shown = np.r_[self.observed[:2], self.kind.ratios(self.observed)]
        names = [*self.kind.names, *(f"standardised {noun} {r + 1}" for r in range(4, len(shown)))]
        listed = ", ".join(f"{names[r]} {shown[r]:.6g}" for r in self.orders)
        raise NoMaximum(
            f"No {name} distribution was found with the sample's {listed}. Use method='mle', or another family."
        )

    def covariance(self, eta: Array, sampling: bool) -> Array:
        """The delta method on the statistics' covariance: under the fitted model, or for a survey from the rows."""
        most = max(self.orders[-1] + 1, 2)
        slopes = self.jacobian(lambda e: self.statistics(e, most), eta)[self.orders]
        size = np.abs(slopes * self.unit).max(axis=1, keepdims=True)  # or a high power of the units would overflow
        points = self.points if sampling else Points.of(self.model, self.at(eta))
        terms = self.kind.influence(points, most)[self.orders] / size
        inner = (terms * points.share**2) @ terms.T if sampling else points.mean(terms[:, None] * terms) / self.count
        change = self.jacobian(self.values, eta) @ np.linalg.inv(slopes / size)
        return change @ inner @ change.T


def match(search: ModelSearch, method: str, sampling: bool) -> Answer:
    """The estimate by moments or L-moments."""
    require_plain_sample(search, method)
    if len(search.parameters.names) != search.size:
        raise DataError(f"method={method!r} cannot estimate weights that add up to one. Use method='mle'.")
    matching = Matching(search, LMoments() if method == "l_moments" else Moments(), sampling)
    eta = matching.solve()
    values, cov = matching.values(eta), matching.covariance(eta, sampling)
    notes: tuple[str, ...] = ()
    if not np.isfinite(cov).all():
        cov[:] = np.nan
        notes = (
            f"The fitted tail is so heavy that the sample's {matching.kind.noun}s have no finite variance, so there "
            "are no standard errors. Use method='mle'.",
        )
    dist = search.model.replaced(search.model.given | dict(zip(search.parameters.names, values.tolist(), strict=True)))
    return Answer(values, cov, None, dist, notes)
