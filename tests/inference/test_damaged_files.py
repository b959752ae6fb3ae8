"""Files that 0.2.0 saved open as they were, and files whose parts disagree do not."""

import copy
import json
import random
from contextlib import suppress
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import thetahat as th

approx = pytest.approx
SAVED = Path(__file__).parent / "saved"
# Fits that 0.2.0 saved, with its medians for some rows. Those of "repeated" are the fitted rows' own.
AWKWARD = json.loads((SAVED / "awkward.json").read_text())
ROWS, OLD = AWKWARD["rows"], AWKWARD["fits"]
RNG = np.random.default_rng(0)
Y = RNG.normal(size=(60, 2)) + 6 * (np.arange(60) % 2)[:, None]


@pytest.fixture
def load(tmp_path):
    def loaded(stored):
        (tmp_path / "fit.json").write_text(json.dumps(stored))
        return th.load(tmp_path / "fit.json")

    return loaded


@pytest.fixture
def stored(tmp_path):
    def written(fit):
        fit.save(tmp_path / "written.json")
        return json.loads((tmp_path / "written.json").read_text())

    return written


@pytest.mark.parametrize("name", OLD)
def test_an_old_file_predicts_as_it_was_fitted_and_can_be_saved_again(name, load, stored):
    fit = load(OLD[name]["file"])
    for each in (fit, load(stored(fit))):
        assert list(each.params) == list(OLD[name]["file"]["params"])
        assert np.ravel(each.quantile(0.5, at=ROWS).value) == approx(OLD[name]["medians"], rel=1e-10)
        assert sum("exp10(x) is x ** 10" in note for note in each.notes) == (name == "exp10")


def test_a_new_file_has_the_right_exp10(load, stored):
    fit = load(stored(th.fit("y ~ exp10(x)", "normal", data={"x": Y[:, 0] / 6, "y": Y[:, 1]})))
    assert fit.predict({"x": [0.5]}).mean() == approx(np.polyval(np.polyfit(10 ** (Y[:, 0] / 6), Y[:, 1], 1), 10**0.5))
    assert not fit.notes


def test_a_limit_without_its_search_is_predicted_and_saved(load, stored):
    flat = pd.DataFrame({"y": np.random.default_rng(1).random(40), "g": 1})
    for fit in (
        th.fit(np.random.default_rng(1).exponential(1, 12), "ex_gaussian", method="spacings"),
        th.fit("y", "student_t", data=dd.from_pandas(flat, 2), by="g")[1],
    ):
        assert fit.status == "boundary"
        assert load(stored(fit)).dist == fit.dist
        assert fit.predict({"row": [1]}).quantile(0.7) == approx(fit.dist.quantile(0.7))


def at(stored, path):
    for key in path:
        stored = stored[key]
    return stored


def changed(stored, path, change):
    stored = copy.deepcopy(stored)
    at(stored, path[:-1])[path[-1]] = change(at(stored, path))
    return stored


def without(key):
    return lambda mapping: {name: value for name, value in mapping.items() if name != key}


MU = ("designs", "mu")
DISAGREEMENTS = [
    ("gamma", ("params", "shape"), lambda value: 2 * value),
    ("gamma", ("params",), lambda params: dict(reversed(params.items()))),
    ("gamma", ("filled",), without("scale")),
    ("gamma", ("filled", "scale"), lambda value: [value, value]),
    ("gamma", ("se", "scale"), lambda value: 2 * value),
    ("gamma", ("cov",), lambda cov: sum(cov, [])),
    ("gamma", ("cov", 0, 1), lambda value: -value),
    ("gamma", ("cov",), lambda cov: (np.array(cov) * [[1, 9], [9, 1]]).tolist()),
    ("gamma", ("family",), lambda _: "weibull"),
    ("gamma", ("model", "name"), lambda _: "weibull"),
    ("gamma", ("model", "given"), lambda _: {"shape": 2.0}),
    ("gamma", ("model",), lambda _: None),
    ("gamma", ("free",), lambda _: 1),
    ("gamma", ("nobs",), lambda _: "inf"),
    ("uniform", ("filled", "upper"), lambda value: value + 1),
    ("rows", ("params", "mean"), lambda mean: [mean]),
    ("rows", ("filled", "cov"), lambda _: np.eye(3).tolist()),
    ("mixture", ("model", "components"), lambda parts: [*parts, parts[0]]),
    ("transforms", ("model", "given", "mu"), lambda _: 1.0),
    ("transforms", (*MU, "terms"), lambda terms: terms[:-1]),
    ("transforms", (*MU, "variables"), lambda names: names[1:]),
    ("transforms", (*MU, "terms", 1, "parts", 0, "scale"), lambda _: 3),
    ("transforms", (*MU, "terms", 2, "columns"), lambda names: names[::-1]),
    ("transforms", (*MU, "transforms"), without("standardize(z)")),
    ("transforms", (*MU, "transforms", "standardize(z)", "pairs"), lambda pairs: pairs[:1]),
    ("transforms", (*MU, "factors", "C(k, Helmert)", "categories"), lambda labels: labels[1:]),
    ("underscores", (*MU, "factors", "g", "categories"), lambda labels: labels[::-1]),
    ("underscores", (*MU, "factors", "g", "kind"), lambda _: "numerical"),
    ("splines", (*MU, "transforms", "bs(x, df=4)", "pairs", 2, 1), lambda knots: knots[1:]),
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    fits = {
        "gamma": th.fit(np.exp(Y[:, 0] / 9), "gamma"),
        "uniform": th.fit(Y[:, 0], "uniform"),
        "rows": th.fit(Y, "multivariate_normal"),
        "mixture": th.fit(Y[:, 0], th.Mixture("normal", k=2)),
        "labels": th.fit(list("aabbbc"), "categorical"),
    }
    found, path = {name: old["file"] for name, old in OLD.items()}, tmp_path_factory.mktemp("fits") / "fit.json"
    for name, fit in fits.items():
        fit.save(path)
        found[name] = json.loads(path.read_text())
    return found | {"limit": json.loads((SAVED / "limit.json").read_text())}


@pytest.mark.parametrize(("name", "path", "change"), DISAGREEMENTS, ids=[str(case[:2]) for case in DISAGREEMENTS])
def test_a_file_whose_parts_disagree_does_not_load(name, path, change, files, load):
    load(files[name])
    with pytest.raises(th.DataError, match=r"fit\.json"):
        load(changed(files[name], path, change))


def paths(stored, path=()):
    keys = stored if isinstance(stored, dict) else range(len(stored)) if isinstance(stored, list) else ()
    return [found for key in keys for found in [(*path, key), *paths(stored[key], (*path, key))]]


JUNK = [None, True, 0, -1, 0.5, 10**400, "", "x", "inf", "~ x", [], {}, [[1]], {"pairs": []}, {"column": "x"}]


@pytest.mark.parametrize("seed", range(4))
def test_random_damage_ends_in_an_answer_or_a_clear_error(seed, files, load):
    rng, refused = random.Random(seed), 0
    for _ in range(250):
        whole = files[rng.choice(list(files))]
        path, elsewhere = rng.choices(paths(whole), k=2)
        value = rng.choice([rng.choice(JUNK), at(whole, elsewhere)])
        try:
            fit = load(changed(whole, path, lambda _, value=value: value))
        except th.DataError:
            refused += 1
            continue
        for use in (fit.__str__, fit.table, fit.confint, fit.mean, lambda fit=fit: fit.predict(ROWS).quantile(0.5)):
            with suppress(th.Error):
                use()
    assert refused > 180


@pytest.mark.parametrize("depth", [70, 400, 900, 100_000])
@pytest.mark.parametrize("key", ["version", "cov", "model", "notes", "limit"])
def test_deep_nesting_is_a_clear_error(key, depth, files, tmp_path):
    for opening, closing in (("[", "]"), ('{"limit":', "}")):
        text = json.dumps(files["gamma"] | {key: "deep"}).replace('"deep"', opening * depth + "1" + closing * depth)
        (tmp_path / "fit.json").write_text(text)
        with pytest.raises(th.DataError):
            th.load(tmp_path / "fit.json")
