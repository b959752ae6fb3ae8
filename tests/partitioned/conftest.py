import numpy as np
import pandas as pd
import pytest

import thetahat as th


@pytest.fixture(scope="session")
def rows():
    """Sorted by y, with a label and a dummy that appear only in the last rows."""
    rng, size = np.random.default_rng(0), 12_000
    x, kind = rng.normal(size=size), rng.choice(["b", "c", "d"], size)
    frame = pd.DataFrame({"x": x, "kind": kind, "y": np.exp(0.3 * x + 0.2 * (kind == "c")) * rng.weibull(1.8, size)})
    frame = frame.sort_values("y", ignore_index=True)
    frame.loc[size - 3 :, "kind"] = "a"
    frame["dummy"] = (frame.index == size - 7) * 1.0
    frame["seen"] = (rng.random(size) < 0.6) | (frame.index < 4000) | (frame.index >= size - 7)
    frame["w"], frame["shop"] = rng.integers(1, 4, size), rng.integers(0, 30, size)
    frame["count"] = rng.negative_binomial(3, 0.4, size)
    frame["entry"] = frame.y * np.linspace(0, 0.5, size)
    frame["heavy"] = rng.standard_t(5, size)
    frame["two"] = rng.normal(size=size) + 6 * (rng.random(size) < 0.3)
    frame["gappy"] = frame.y.where((frame.index >= 3500) & (rng.random(size) < 0.9))
    return frame


CALLS = {
    "plain": lambda: ("y", "weibull", {}),
    "closed form": lambda: ("y", "lognormal", {}),
    "limit": lambda: ("heavy", "student_t", {}),
    "kink": lambda: ("heavy", "laplace", {}),
    "weighted kink": lambda: ("heavy", "laplace", {"weights": "y"}),
    "end": lambda: ("y", "pareto", {}),
    "threshold": lambda: ("y", th.Shifted("lognormal"), {}),
    "counts": lambda: ("count", "negative_binomial", {"weights": "w"}),
    "tallied counts": lambda: ("count", th.ZeroInflated("poisson"), {}),
    "censored": lambda: (th.Censored.right("y", "seen"), "weibull", {}),
    "entry": lambda: ("y", th.Truncated("weibull", lower="entry"), {}),
    "gaps": lambda: ("gappy", "gamma", {"missing": "drop"}),
    "prior": lambda: ("y", "weibull", {"prior": {"shape": th.Gamma(shape=50, scale=0.02)}}),
    "firth": lambda: ("seen ~ x", "bernoulli", {"prior": "firth"}),
    "survey": lambda: (th.Censored.right("y", "seen"), "weibull", {"weights": "w", "weight_kind": "sampling"}),
    "regression": lambda: (th.Censored.right("y", "seen"), th.Weibull(scale="~ x + kind + dummy"), {}),
    "expression": lambda: ("log(gappy) ~ I(x**2) + C(w)", "normal", {"missing": "drop"}),
    "mixture": lambda: ("two", th.Mixture("normal", k=2), {}),
}


def pytest_generate_tests(metafunc):
    if "call" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("parametrize"):
        metafunc.parametrize("call", list(CALLS), indirect=True)


@pytest.fixture
def call(request):
    """A function from `data=` to a fit, for each kind of fit or those that a test names."""
    y, model, more = CALLS[request.param]()
    return lambda data: th.fit(y, model, data=data, **more)


@pytest.fixture(scope="session")
def assert_same():
    def check(fit, expected):
        assert list(fit.params) == list(expected.params)
        assert (fit.status, fit.nobs, fit.notes) == (
            expected.status,
            pytest.approx(expected.nobs, rel=1e-12),
            expected.notes,
        )
        np.testing.assert_allclose(fit.vector, expected.vector, rtol=1e-8, atol=1e-10)
        np.testing.assert_allclose(fit.loglik, expected.loglik, rtol=1e-11)
        np.testing.assert_allclose(list(fit.se.values()), list(expected.se.values()), rtol=1e-8)

    return check
