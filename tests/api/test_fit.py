"""Every family meets every property."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from members import CONTINUOUS, MODELS, holes, name, truth
from numpy.testing import assert_allclose
from scipy import optimize

import thetahat as th

REGULAR = [m for m in MODELS if not m.pinned and m.name != "laplace"]


def data(model, n=400):
    return model.sample(n, seed=3).astype(float)


def scipy_loglik(model, y, **values):
    frozen = model(**values).to_scipy()
    return (frozen.logpmf if model.discrete else frozen.logpdf)(y).sum()


def assert_same(a, b, rtol=1e-7):
    assert a.status == b.status
    assert_allclose(a.vector, b.vector, rtol=rtol)
    assert_allclose(a.cov, b.cov, rtol=100 * rtol, atol=rtol * np.nan_to_num(np.abs(a.cov)).max())
    assert_allclose(a.loglik, b.loglik, rtol=1e-10)


@pytest.mark.parametrize("model", REGULAR, ids=name)
def test_the_estimate_is_the_peak_of_scipys_likelihood_and_the_errors_its_curvature(model):
    y = data(model)
    fit = th.fit(y, holes(model))
    assert fit.status == "converged" and list(fit.params) == list(truth(model))
    assert_allclose(fit.loglik, scipy_loglik(model, y, **fit.params), rtol=1e-11)
    assert fit.loglik >= scipy_loglik(model, y)
    for axis in 0.01 * np.linalg.cholesky(fit.cov).T:
        up, down = (scipy_loglik(model, y, **fit.by_name(fit.vector + side * axis)) for side in (1, -1))
        assert abs(up - down) < 2e-5
        assert_allclose(2 * fit.loglik - up - down, 1e-4, rtol=2e-3)
    assert_allclose(fit.score() * np.sqrt(np.diag(fit.cov)), 0, atol=1e-7)
    assert_allclose(fit.information() @ fit.cov, np.eye(fit.free), atol=1e-7)


@pytest.mark.parametrize("model", MODELS, ids=name)
def test_a_weight_is_repeated_rows_in_any_order(model):
    y, weights = data(model, 201), np.arange(201) % 4
    repeated = np.random.default_rng(0).permutation(y.repeat(weights))
    assert_same(th.fit(y, holes(model), weights=weights), th.fit(repeated, holes(model)))


@pytest.mark.parametrize("model", MODELS, ids=name)
def test_a_large_sample_recovers_the_truth_and_equals_its_weighted_form(model):
    y = data(model, 6001)
    fit = th.fit(np.tile(y, 3), holes(model))
    assert_same(fit, th.fit(y, holes(model), weights=np.full(len(y), 3)), rtol=1e-6)
    for key, value in truth(model).items():
        assert abs(fit.params[key] - value) < np.nan_to_num(8 * fit.se[key], nan=0.01)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(
    "model", [m for m in CONTINUOUS if m.name not in ("von_mises", "chi_squared", "beta")], ids=name
)
def test_a_change_of_units_changes_the_distribution_exactly(model, unit):
    y, levels = data(model), [0.05, 0.5, 0.95]
    offset = 1e4 * (model.support.low == -np.inf)
    plain, scaled = th.fit(y, holes(model)), th.fit((y + offset) * unit, holes(model))
    assert scaled.status == plain.status
    assert_allclose(scaled.dist.quantile(levels) / unit - offset, plain.dist.quantile(levels), rtol=1e-7, atol=1e-7)
    assert_allclose(scaled.loglik + len(y) * np.log(unit), plain.loglik, rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "fixed"), [(m, k) for m in MODELS for k in truth(m)], ids=lambda v: getattr(v, "name", v)
)
def test_any_parameter_can_be_fixed(model, fixed):
    y = data(model, 150)
    fit = th.fit(y, holes(model)(**{fixed: model.given[fixed]}))
    assert list(fit.params) == [key for key in truth(model) if key != fixed]
    assert_allclose(fit.loglik, fit.dist.loglik(y), rtol=1e-10)
    assert scipy_loglik(model, y) - 1e-9 <= fit.loglik <= th.fit(y, holes(model)).loglik + 1e-9


@pytest.mark.parametrize("model", [m for m in REGULAR if m.name not in ("bernoulli", "von_mises")], ids=name)
def test_censored_truncated_and_weighted_at_once(model):
    entry, stop = model.quantile([0.1, 0.85]) + model.discrete * np.array([-1, 1])
    y = data(model, 500)
    y = y[y > entry]
    weights, event = 1 + np.arange(len(y)) % 2, y <= stop
    fit = th.fit(
        th.Censored.right(np.minimum(y, stop), event), th.Truncated(holes(model), lower=entry), weights=weights
    )

    def loglik(dist):
        frozen = dist.to_scipy()
        exact = (frozen.logpmf if model.discrete else frozen.logpdf)(y[event])
        return weights[event] @ exact + weights[~event].sum() * frozen.logsf(stop) - weights.sum() * frozen.logsf(entry)

    assert_allclose(fit.loglik, loglik(getattr(fit.dist, "base", fit.dist)), rtol=1e-7)
    assert fit.loglik >= loglik(model)


@pytest.mark.parametrize("model", REGULAR, ids=name)
def test_a_regression_on_a_label_is_a_fit_for_each_label(model):
    y, label = data(model, 600), np.arange(600) % 2
    formulas = dict.fromkeys(truth(model), "~ C(label)")
    joint = th.fit("y", model(**formulas), data={"y": y, "label": label})
    apart = [th.fit(y[label == k], holes(model)) for k in (0, 1)]
    assert_allclose(joint.loglik, apart[0].loglik + apart[1].loglik, rtol=1e-9)
    assert_allclose(joint.predict({"label": [0, 1]}).quantile(0.7), [f.dist.quantile(0.7) for f in apart], rtol=1e-6)


@pytest.mark.parametrize("model", [m for m in REGULAR if m.name != "generalized_normal"], ids=name)
def test_expected_information_is_the_observed_information_of_a_huge_sample(model):
    fit = th.fit(model.quantile((np.arange(3000) + 0.5) / 3000), holes(model))
    expected, observed = fit.information("expected"), fit.information()
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert_allclose(observed / scale, expected / scale, atol=0.1)


def test_expected_information_in_closed_form():
    y = th.Cauchy(loc=0, scale=1).sample(50, seed=0)
    fit = th.fit(y, "cauchy")
    assert_allclose(fit.information("expected"), np.eye(2) * 50 / (2 * fit.params["scale"] ** 2), atol=1e-9)


@pytest.mark.parametrize("solver", ["newton", "bfgs", "gradient", "grid"])
@pytest.mark.parametrize("model", [MODELS[0], MODELS[6], MODELS[16], MODELS[39]], ids=name)
def test_every_solver_reaches_the_same_maximum_and_records_its_path(model, solver):
    y = data(model, 120)
    fit = th.fit(y, holes(model), solver=solver, start={key: 1.3 * value for key, value in truth(model).items()})
    assert_same(fit, th.fit(y, holes(model)))
    heights = [step.loglik for step in fit.history]
    assert len(heights) > 2 and np.all(np.diff(heights) > -1e-6) and fit.history[-1].params == fit.params


@pytest.mark.parametrize("model", [m for m in MODELS if m.closed_form], ids=name)
def test_closed_forms_need_no_steps(model):
    y = data(model, 101)
    fit = th.fit(y, holes(model), solver="closed_form")
    assert len(fit.history) == 1
    assert_same(fit, th.fit(y, holes(model), solver="newton"), rtol=1e-6)


def test_laplace_has_the_median_and_textbook_errors():
    y = data(th.Laplace(loc=0, scale=1), 51)
    fit, spread = th.fit(y, "laplace"), np.abs(y - np.median(y)).mean()
    assert_allclose(fit.vector, [np.median(y), spread])
    assert_allclose(list(fit.se.values()), [spread / np.sqrt(51)] * 2, rtol=1e-6)


def test_laplace_regression_is_least_absolute_deviations():
    rng = np.random.default_rng(0)
    x, eye = rng.normal(size=60), np.eye(60)
    y = 1 + 2 * x + rng.laplace(size=60)
    bounds = [(None, None)] * 2 + [(0, None)] * 120
    exact = optimize.linprog([0, 0] + [1] * 120, A_eq=np.c_[np.ones(60), x, eye, -eye], b_eq=y, bounds=bounds)
    assert_allclose(th.fit("y ~ x", "laplace", data={"x": x, "y": y}).vector, [*exact.x[:2], exact.fun / 60], rtol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        iter,
        lambda y: y.astype(np.int8),
        lambda y: y.astype(np.float32),
        lambda y: y.astype(">f8"),
        lambda y: y.repeat(2)[::2],
        lambda y: np.broadcast_to(y, y.shape),
        lambda y: y[:, None],
        lambda y: np.ma.masked_array(np.r_[y, -1], np.arange(len(y) + 1) == len(y)),
        lambda y: pd.Series([*y, None], dtype="Int64"),
        lambda y: [*y, None],
    ],
)
def test_every_kind_of_input_gives_the_same_fit_and_is_left_alone(convert, engine):
    y = np.arange(1.0, 40.0)
    assert_same(th.fit(convert(y), "weibull", missing="drop"), th.fit(y, "weibull"))
    assert np.array_equal(y, np.arange(1.0, 40.0))


@pytest.mark.parametrize("model", [MODELS[1], MODELS[16], MODELS[39]], ids=name)
def test_a_plain_fit_needs_only_a_few_blocks_of_memory(model, engine, monkeypatch):
    monkeypatch.setenv("THETAHAT_THREADS", "2")
    y = np.tile(data(model, 10_000), 400)
    expected = th.fit(y[:10_000], holes(model), weights=np.full(10_000, 400))
    th.fit(y, holes(model))
    tracemalloc.start()
    fit = th.fit(y, holes(model))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 4
    assert_allclose(fit.vector, expected.vector, rtol=1e-8)


def test_a_later_edit_to_the_data_never_changes_an_answer_silently():
    small, large = np.arange(1.0, 50.0), np.arange(1.0, 200_000.0)
    fits = th.fit(small, "weibull"), th.fit(large, "weibull")
    before = fits[0].score()
    small *= 2
    large[7] += 1
    assert np.array_equal(fits[0].score(), before)
    with pytest.raises(th.DataError, match="changed after"):
        fits[1].score()
