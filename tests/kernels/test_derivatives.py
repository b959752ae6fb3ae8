import mpmath as mp
import numpy as np
import pytest
from members import MODELS, exact_density, holes, name, truth
from numpy.testing import assert_allclose
from scipy import special

import thetahat as th
from thetahat.kernels import ops
from thetahat.kernels.graph import symbol
from thetahat.kernels.runners.engine import Switch, last_jobs
from thetahat.kernels.runners.kernel import RowKernel
from thetahat.kernels.tails import log_beta_tail, log_gamma_tail
from thetahat.models.prepare import prepare
from thetahat.objective.terms.term import Softening, unpack
from thetahat.search.plans.model import ModelSearch

ONLY = np.zeros(1, int)


def problem_at(model, y, weights=None):
    prepared = prepare(y, holes(model), None, weights)
    search = ModelSearch(prepared.model, prepared.sample)
    with np.errstate(all="ignore"):
        return search.problem.softened(Softening(kink=1e-30)), search.locate(truth(model))


def evaluate(problem, theta):
    with np.errstate(all="ignore"):
        return problem.evaluate(theta, np.zeros(len(theta), int))


@pytest.mark.parametrize(
    "model",
    [
        *MODELS,
        th.GEV(loc=0, scale=1, shape=1e-9),
        th.Pearson3(mu=0, sigma=1, skew=1e-7),
        th.StudentT(mu=0, sigma=1, df=1e6),
    ],
    ids=repr,
)
def test_derivatives_match_mpmath(model):
    y = model.quantile([0.1, 0.42, 0.93])
    problem, theta = problem_at(model, y)
    value, gradient, hessian = unpack(evaluate(problem, theta)[0], problem.size)
    # The chain rule through the chart is undone numerically, so the oracle sees only the named parameters.
    names, point = list(truth(model)), list(truth(model).values())

    def loglik(*values):
        return mp.fsum(mp.log(exact_density(model, x, **dict(zip(names, values, strict=True)))) for x in y)

    def derivative(*positions):
        return float(mp.diff(loglik, point, [positions.count(i) for i in range(len(names))], h=mp.mpf(10) ** -15))

    size = range(len(names))
    with mp.workdps(70):
        exact = float(loglik(*point))
        slope, bend = (
            np.array([derivative(i) for i in size]),
            np.array([[derivative(i, j) for j in size] for i in size]),
        )
    jacobian = problem.parameters.report(theta, ONLY)[1][0]
    nudged = [
        problem.parameters.report(theta + step * np.eye(len(names)), ONLY.repeat(len(names)))[1]
        for step in (1e-5, -1e-5)
    ]
    curvature = np.einsum("k,jki->ij", slope, (nudged[0] - nudged[1]) / 2e-5)
    assert_allclose(value, exact, rtol=1e-12)
    assert_allclose(gradient, slope @ jacobian, rtol=1e-9, atol=1e-11)
    assert_allclose(hessian, jacobian.T @ bend @ jacobian + curvature, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("model", MODELS, ids=name)
def test_the_runners_agree(model, monkeypatch):
    y, results = model.sample(1100, seed=2), []  # two blocks of a compiled loop, and part of a third
    for runner in ("numpy", "compiled"):
        monkeypatch.setenv("THETAHAT_ENGINE", runner)
        problem, theta = problem_at(model, y)
        results.append(evaluate(problem, theta.repeat(5, axis=0)))
    assert np.isfinite(results[0]).all()
    assert_allclose(*results, rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize("model", [m for m in MODELS if m.name != "bernoulli"], ids=name)
def test_censored_derivatives_match_differences_of_scipy(model):
    a, b, c = model.quantile([0.2, 0.55, 0.9]) + model.discrete * np.array([0, 1, 2])
    problem, theta = problem_at(model, th.Censored([-np.inf, a, c], [a, b, np.inf]))

    def loglik(point):
        frozen = problem.likelihood.distribution(point, 0).to_scipy()
        return np.log(frozen.cdf(a) * (frozen.cdf(b) - frozen.cdf(a)) * frozen.sf(c))

    value, _, hessian = unpack(evaluate(problem, theta)[0], problem.size)
    gradient, steps = unpack(evaluate(problem, theta)[0], problem.size)[1], 1e-4 * np.eye(problem.size)
    above, below = (unpack(evaluate(problem, theta + s), problem.size)[1] for s in (steps, -steps))
    assert_allclose(value, loglik(theta[0]), rtol=1e-8)
    assert_allclose(
        gradient, [(loglik(theta[0] + s) - loglik(theta[0] - s)) / 2e-4 for s in steps], rtol=1e-5, atol=1e-6
    )
    assert_allclose(hessian, (above - below) / 2e-4, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("function", ["exp", "expm1", "log", "log1p"])
def test_vector_functions_are_within_a_few_ulp_everywhere(function, monkeypatch):
    monkeypatch.setenv("THETAHAT_ENGINE", "compiled")
    rng = np.random.default_rng(0)
    special = [0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 709.78, 709.79, -745.1, -745.2, 1.79e308]
    x = np.concatenate([special, rng.integers(-(2**63), 2**63, 50_000).view(float), rng.uniform(-750, 750, 50_000)])
    x = np.concatenate([x, rng.normal(0, 1, 50_000), 1 + rng.normal(0, 1e-5, 1000)])
    column = symbol("x")
    got = RowKernel([getattr(ops, function)(column)], [], [column]).runner(len(x))(np.empty(0), [x])[0]
    with np.errstate(all="ignore"):
        exact = getattr(np, function)(x.astype(np.longdouble)).astype(float)
    finite = np.isfinite(exact)
    assert np.array_equal(got[~finite], exact[~finite], equal_nan=True)
    assert np.max(np.abs(got[finite] - exact[finite]) / np.spacing(np.abs(exact[finite]))) <= 3


@pytest.mark.parametrize("function", ["erfcx", "i0e", "i1e"])
def test_vector_special_functions_match_scipy(function, monkeypatch):
    monkeypatch.setenv("THETAHAT_ENGINE", "compiled")
    x, column = np.r_[0, np.linspace(-5, 60, 20_000), np.geomspace(1e-200, 1e200, 4000)], symbol("x")
    got = RowKernel([getattr(ops, function)(column)], [], [column]).runner(len(x))(np.empty(0), [x])[0]
    assert_allclose(got, getattr(special, function)(x), rtol=1e-13)


def test_results_do_not_depend_on_the_number_of_threads(engine, monkeypatch):
    y, results = th.Weibull(shape=2, scale=3).sample(400_000, seed=0), []
    for threads in ("1", "3"):
        monkeypatch.setenv("THETAHAT_THREADS", threads)
        fit = th.fit(y, "weibull")
        results.append((fit.params, fit.se, fit.loglik))
    assert results[0] == results[1]


def _exact_gamma_tail(a, w, side):
    return mp.gammainc(a, *((0, a * mp.exp(w)) if side < 0 else (a * mp.exp(w), mp.inf)), regularized=True)


def _exact_beta_tail(a, b, s, side):
    return mp.betainc(*((a, b) if side < 0 else (b, a)), 0, 1 / (1 + mp.exp(side * s)), regularized=True)


@pytest.mark.parametrize(
    ("tail", "exact", "axes"),
    [
        (log_gamma_tail, _exact_gamma_tail, ([1e-5, 0.3, 7, 900, 1100], [-800, -3, -0.01, 0.1, 2])),
        (log_beta_tail, _exact_beta_tail, ([1e-5, 0.5, 600], [0.01, 3, 500], [-40, -1, 0.2, 7])),
    ],
    ids=["gamma", "beta"],
)
def test_tails_match_mpmath_on_numbers_and_in_a_kernel(tail, exact, axes):
    columns = [grid.ravel() for grid in np.meshgrid(*axes, [-1.0, 1.0])]
    symbols = [symbol(f"argument {j}") for j in range(len(columns))]
    with mp.workdps(40):
        expected = [float(mp.log(exact(*map(mp.mpf, row)))) for row in zip(*columns, strict=True)]
    with np.errstate(all="ignore"):
        results = [tail(*columns), *RowKernel([tail(*symbols)], [], symbols).numpy(*columns)]
    assert_allclose(results, [expected] * 2, rtol=1e-10, atol=1e-28)


def test_only_a_job_that_has_come_back_is_compiled_on_foresight():
    def compiles(passes_of_jobs):
        switch = Switch(lambda: print, lambda: False)
        for passes in passes_of_jobs:
            switch.begin()
            for seconds in passes:
                switch.charge(seconds)
        return switch.choose("auto", 0.4) is not None

    subsample, whole = [1e-4] * 5, [0.05] * 3
    assert not compiles([subsample] * 6 + [whole])
    assert compiles([subsample, whole] * 2)
    with last_jobs():
        assert not compiles([subsample, whole] * 2)


def test_foresight_cannot_start_a_long_compilation():
    switch, seconds, compiled_after = Switch(lambda: print, lambda: False, operations=4000), 0.01, None
    for job in range(1, 2000):
        switch.begin()
        switch.charge(seconds)
        if switch.choose("auto", seconds):
            compiled_after = job * seconds
            break
    assert switch.compile_seconds - 2 < compiled_after < switch.compile_seconds + 1
