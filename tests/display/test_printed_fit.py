"""What `print(fit)` shows. The figures in the stored text are closed forms, worked out beside each."""

import subprocess
import sys
from inspect import cleandoc

import numpy as np
import pytest

import thetahat as th
from thetahat.text import number, printable

HEIGHTS = [162, 168, 171, 175, 184]


def test_a_normal_fit():
    # sigma = sqrt(270 / 5); the errors are sigma / sqrt(5) and sigma / sqrt(10).
    assert str(th.fit(HEIGHTS, "normal")) == cleandoc("""
        normal fitted by maximum likelihood to 5 rows: converged
        density: exp(-z^2 / 2) / (sigma sqrt(2 pi)), z = (y - mu) / sigma

               estimate  std. error  95% low  95% high
        mu          172      3.2863   165.56    178.44
        sigma    7.3485      2.3238   3.9539    13.657

        log-likelihood -17.0672   AIC 38.13   BIC 37.35
        The intervals are Wald intervals on the link scale; confint() gives profile intervals.
        sigma divides by n, not n - 1.
    """)


def test_a_regression():
    # The coefficients are log 2 and log 4, with errors 1 / sqrt(4) and sqrt(1 / 4 + 1 / 16).
    fit = th.fit("y ~ g", "poisson", data={"y": [1, 3, 7, 9], "g": ["a", "a", "b", "b"]})
    assert str(fit) == cleandoc("""
        poisson fitted by maximum likelihood to 4 rows: converged
        probability: rate^y exp(-rate) / y!
        formula: log(rate) ~ g

                        estimate  std. error   95% low  95% high  p-value
        rate.Intercept   0.69315         0.5  -0.28683    1.6731   0.1657
        rate.g[T.b]       1.3863     0.55902   0.29064    2.4819   0.0131

        log-likelihood -7.0751   AIC 18.15   BIC 16.92
        The intervals are Wald intervals on the link scale; confint() gives profile intervals.
        Each p-value is from a Wald test that the coefficient is zero.
    """)


def test_a_prior_and_a_fixed_parameter():
    # The posterior is Beta(6, 10), whose mode is 5 / 14.
    text = str(th.fit([4], th.Binomial(trials=12), prior={"p": th.Beta(a=2, b=2)}))
    assert text.startswith(
        cleandoc("""
        binomial fitted by the posterior mode (MAP) to 1 row: converged
        probability: C(trials, y) p^y (1 - p)^(trials - y)
        fixed: trials = 12
        prior: p ~ Beta(a=2.0, b=2.0)

           estimate  std. error  95% low  95% high
        p   0.35714     0.12806
    """)
    )
    assert "AIC" not in text


def test_an_edge_has_no_wald_interval():
    lines = str(th.fit([0, 0, 0], "bernoulli")).splitlines()
    assert lines[0].endswith("boundary")
    assert lines[4].split() == ["p", "0", "-", "-", "-"]
    assert not any("Wald" in line for line in lines)


def test_array_parameters_have_a_line_for_each_distinct_element():
    text = str(th.fit(np.random.default_rng(0).normal(size=(30, 2)), "multivariate_normal"))
    assert " ".join(line.split()[0] for line in text.splitlines()[4:9]) == "mean[0] mean[1] cov[0,0] cov[0,1] cov[1,1]"
    assert "cov divides by n, not n - 1." in text


@pytest.mark.parametrize(
    "make",
    [
        lambda: th.fit(HEIGHTS, th.Normal(mu=170)),
        lambda: th.fit(HEIGHTS, "normal").debiased(),
        lambda: th.fit(HEIGHTS, "normal", method="huber"),
        lambda: th.fit(th.Censored.right(HEIGHTS, [1, 1, 1, 1, 0]), "normal"),
    ],
)
def test_the_divisor_is_stated_only_where_it_is_true(make):
    assert "divides by n" not in str(make())


def test_profiles_are_offered_only_where_they_exist(tmp_path):
    fit = th.fit(HEIGHTS, "normal")
    fit.save(tmp_path / "fit.json")
    for other in (fit.sandwich(), th.load(tmp_path / "fit.json"), th.fit(HEIGHTS, "gamma", method="moments")):
        assert "Wald" in str(other)
        assert "gives profile" not in str(other)


def test_a_label_cannot_drive_the_terminal():
    text = str(th.fit(["a\x1b[2J", "b\nc", "b\nc"], "categorical"))
    assert "\x1b" not in text
    assert r"p_b\nc" in text
    assert printable("größe") == "größe"


@pytest.mark.parametrize(
    ("value", "se", "text"),
    [(1e9 + 0.125, 0.01, "1000000000.125"), (123456.7, 5e4, "123457"), (-0.0, 1, "0"), (np.inf, np.nan, "inf")],
)
def test_numbers_keep_the_digits_that_their_error_warrants(value, se, text):
    assert number(value, se) == text


def test_printing_imports_nothing_heavy():
    code = "import sys, thetahat as th; str(th.fit([1, 2, 4], 'gamma')); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"matplotlib", "jinja2", "pandas", "scipy.stats"} & set(loaded)
