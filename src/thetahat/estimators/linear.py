"""Least squares, and the M-estimators of Huber and Tukey, for a mean that is linear in its coefficients."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError, NoMaximum, NotConverged, NotIdentified
from thetahat.estimators.answer import Answer
from thetahat.families.summary import Summary
from thetahat.models.predictors import gram
from thetahat.numerics.covariance import Covariance, covariance, with_independent
from thetahat.search.plans.model import ModelSearch

HUBER, BISQUARE = 1.345, 4.685  # each keeps 95% of the efficiency of least squares under normal errors
QUARTILE = 0.6745  # of the standard normal
ROUNDING = 8e-16  # of a residual, as a share of the values that it is the difference of
MOST_STEPS = 2000


def _huber(z: Array) -> tuple[Array, Array]:
    return HUBER / np.maximum(np.abs(z), HUBER), (np.abs(z) <= HUBER) * 1.0


def _bisquare(z: Array) -> tuple[Array, Array]:
    square = np.minimum((z / BISQUARE) ** 2, 1.0)
    return (1 - square) ** 2, (1 - square) * (1 - 5 * square)


# For standardised residuals z: psi(z) / z, and the slope of psi.
PSI = {"huber": _huber, "bisquare": _bisquare}


class Linear:
    """The rows of a normal model, each divided by its `sigma` if that is known."""

    def __init__(self, search: ModelSearch, method: str, sampling: bool) -> None:
        model, columns = search.model, search.sample.columns
        if model.name != "normal":
            raise DataError(
                f"method={method!r} estimates the mean of a normal model, not {model.name}. Use 'normal' (on the logs, "
                "for skewed positive data), th.fit_curve for a curve, or method='mle'."
            )
        if "mu" not in search.layout.estimated or "sigma" in search.slots or model.link("mu").name != "identity":
            raise DataError(
                f"method={method!r} needs mu to be estimated, with the identity link, and no formula on sigma; the "
                f"model is {model!r}. Use method='mle', or th.fit_curve for a curve."
            )
        self.search, self.method, self.sampling = search, method, sampling
        self.known = "sigma" in model.given
        self.slot = search.slots.get("mu", slice(0, 1))
        self.basis = search.designs["mu"].basis if search.slots else np.ones((1, 1))
        bars = columns.get("given:sigma", model.given.get("sigma", 1.0))
        y = columns["y"] - columns.get("offset:mu", 0.0)
        self.design, self.y = columns.get("design:mu", np.ones((1, len(y)))) * (1 / bars), y / bars
        self.weights = search.likelihood.weights
        if sampling:
            self.weights = self.weights / self.weights.mean()
        self.count = float(self.weights.sum())
        self.spare = self.count - len(self.design) if self.count > len(self.design) + 1e-9 else np.nan

    def solve(self, weights: Array, start: Array) -> tuple[Array, Array]:
        """Weighted least squares as a correction to `start`, and its residuals. The design is near orthogonal."""
        pull = self.design @ (weights * (self.y - start @ self.design))
        change, pivot = gram(self.design, weights).solve_definite(pull)
        if not pivot:
            raise NotIdentified(
                f"The rows to which method={self.method!r} gives any weight cannot determine every coefficient: a "
                "whole category may be outlying. Use method='huber', or merge the category with another."
            )
        coordinates = start + change
        return coordinates, self.y - coordinates @ self.design

    def ordinary(self) -> tuple[Array, Array]:
        """The least-squares coordinates and residuals. A second pass removes the rounding of the first."""
        return self.solve(self.weights, self.solve(self.weights, np.zeros(len(self.design)))[0])

    def classical(self, variance: float) -> Array | Covariance:
        """The coefficients' covariance, for errors of this variance."""
        return covariance(self.basis * np.sqrt(variance), gram(self.design, self.weights))

    def sandwich(self, psi: Array, slope: Array | float) -> Array | Covariance:
        """The same under sampling weights."""
        bread = gram(self.design, self.weights * slope)
        return covariance(self.basis, bread, gram(self.design, (self.weights * psi) ** 2))

    def answer(self, coordinates: Array, cov: Array | Covariance, sigma: float, sigma_se: float) -> Answer:
        """The estimates by name. With symmetric errors, those of the mean and the spread are uncorrelated."""
        search, values, theta = self.search, self.basis @ coordinates, np.empty(self.search.size)
        theta[self.slot] = coordinates
        if self.known:
            return Answer(values, cov, theta)
        theta[search.layout.coordinates.index("sigma")] = np.log(sigma)
        return Answer(np.append(values, sigma), with_independent(cov, sigma_se), theta)


def least_squares(search: ModelSearch, method: str, sampling: bool) -> Answer:
    """Ordinary least squares. The residual variance divides by n - p."""
    rows = Linear(search, method, sampling)
    coordinates, residuals = rows.ordinary()
    if np.abs(residuals).max() <= ROUNDING * np.abs(rows.y).max():  # an exact fit, whose residuals are only rounding
        residuals = np.zeros_like(residuals)
    rss = float(rows.weights @ residuals**2)
    variance = 1.0 if rows.known else rss / rows.spare
    cov, sigma_se = rows.classical(variance), np.sqrt(variance / (2 * rows.spare))
    if sampling:
        cov = rows.sandwich(residuals, 1.0)
        sigma_se = np.linalg.norm(rows.weights * (residuals**2 - variance)) / (2 * rows.count * np.sqrt(variance))
    notes = ("There are as many coefficients as rows, which leaves nothing from which to estimate the errors.",)
    answer = rows.answer(coordinates, cov, np.sqrt(variance), sigma_se)
    return replace(answer, rss=rss, notes=notes if np.isnan(variance) else ())


def m_estimate(search: ModelSearch, method: str, sampling: bool) -> Answer:
    """Reweighted least squares, with the scale re-estimated at each step. The bisquare starts from Huber's answer."""
    rows = Linear(search, method, sampling)
    coordinates, residuals = rows.ordinary()
    if search.guess:
        coordinates = search.starts()[0, 0, rows.slot]
        residuals = rows.y - coordinates @ rows.design
    for name in dict.fromkeys([method] if search.guess else ["huber", method]):
        coordinates, residuals, scale = _reweigh(rows, name, coordinates, residuals)
    ratio, slope = PSI[method](residuals / scale)
    psi, share = ratio * residuals, rows.weights / rows.count
    if sampling:
        cov = rows.sandwich(psi, slope)
    else:
        # Huber's covariance, with his correction for small samples.
        mean_slope = share @ slope
        correction = 1 + len(coordinates) / rows.count * (share @ (slope - mean_slope) ** 2) / mean_slope**2
        variance = rows.weights @ psi**2 / rows.spare * (correction / mean_slope) ** 2
        cov = rows.classical(variance)
    answer = rows.answer(coordinates, cov, scale, _error_of_scale(rows, residuals))
    discounted = np.sum(ratio < 0.5) if sampling else rows.weights @ (ratio < 0.5)
    note = f"The estimator gives less than half weight to {discounted:,.10g} of the rows."
    return replace(answer, notes=(note,) if discounted else ())


def _error_of_scale(rows: Linear, residuals: Array) -> float:
    """The error of a median is the width of the quantiles around it; the band is Hall and Sheather's."""
    count = rows.count**2 / (rows.weights @ rows.weights) if rows.sampling else rows.count
    sizes, band = _sizes(rows, residuals), min(0.97 * count ** (-1 / 3), 0.45)
    normal = [NormalDist().inv_cdf(0.75 + way * band / 2) for way in (-1, 1)]
    sparsity = (sizes.quantile(0.5 + band) - sizes.quantile(0.5 - band)) / (normal[1] - normal[0])
    return (sparsity or np.nan) / (4 * NormalDist().pdf(QUARTILE) * QUARTILE * np.sqrt(count))


def _sizes(rows: Linear, residuals: Array) -> Summary:
    even = "weights" not in rows.search.sample.columns
    return Summary(np.abs(residuals), rows.weights / rows.count, 0.0, np.inf, {}, even)


def _reweigh(rows: Linear, method: str, coordinates: Array, residuals: Array) -> tuple[Array, Array, float]:
    scale, reach = 1.0, abs(rows.design).mean(axis=1)
    vanishing = 1e-100 * np.abs(rows.y[rows.y != 0]).min(initial=1.0)  # where the rows that are fitted exactly are zero
    for step in range(MOST_STEPS):
        if not rows.known:
            latest = float(_sizes(rows, residuals).median()) / QUARTILE
            # The median can flip between two rows for ever; averaging ends such a cycle.
            scale = latest if step < 100 or latest < scale / 2 else 0.8 * scale + 0.2 * latest
        rounding = ROUNDING * float(np.abs(coordinates) @ reach)
        if scale <= 100 * rounding or scale < vanishing:
            raise NoMaximum(
                f"At least half of the rows are fitted exactly, so the robust scale is zero and method={rows.method!r} "
                "has no estimate. Fix sigma, or use method='least_squares'."
            )
        before = coordinates
        coordinates, residuals = rows.solve(rows.weights * PSI[method](residuals / scale)[0], coordinates)
        if np.abs((coordinates - before) @ rows.design).mean() <= 1e-11 * scale + rounding and (
            rows.known or abs(_sizes(rows, residuals).median() / QUARTILE - scale) <= 1e-6 * scale + 8 * rounding
        ):
            return coordinates, residuals, scale
    raise NotConverged(f"method={rows.method!r} did not settle in {MOST_STEPS} steps. Fix sigma, or pass start=.")
