"""The command gives the library's answers, in each format, with the promised exit status."""

import html
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th

NILE = "examples/data/nile.csv"
LIFE = th.Censored.right("hours", "failed")


def test_a_fit_agrees_with_scipy(thetahat):
    flows = pd.read_csv(NILE)["volume"]
    shape, _, scale = stats.gamma.fit(flows, floc=0)
    result = thetahat(f"fit {NILE} --column volume --family gamma --json").json
    assert result["params"] == pytest.approx({"shape": shape, "scale": scale})
    assert result["loglik"] == pytest.approx(stats.gamma.logpdf(flows, shape, scale=scale).sum())
    assert (result["family"], result["nobs"], result["status"]) == ("gamma", 100, "converged")
    assert {"se", "aic", "bic"} <= result.keys()


@pytest.mark.parametrize(
    ("options", "y", "model", "keywords"),
    [
        ("-c HOURS -f Log-Normal", "hours", "lognormal", {}),
        ("-c hours -f weibull --fix shape=2", "hours", th.Weibull(shape=2), {}),
        ("-c hours -f normal --fix sigma=load", "hours", th.Normal(sigma="load"), {}),
        ("-c hours -f weibull --event failed", LIFE, "weibull", {}),
        ("-c hours -f weibull --detected failed", th.Censored.left("hours", "failed"), "weibull", {}),
        ("--between hours checked -f weibull", th.Censored("hours", "checked"), "weibull", {}),
        ("-c hours -f weibull --entry entry", "hours", th.Truncated("weibull", lower="entry"), {}),
        ("-c hours -f weibull --truncate-upper 500", "hours", th.Truncated("weibull", upper=500), {}),
        ("--formula 'log(hours) ~ load + site' -f normal", "log(hours) ~ load + site", "normal", {}),
        ("-c hours --formula '~ load' -f weibull", "hours ~ load", "weibull", {}),
        ("--formula 'hours ~ load' --event failed -f weibull", LIFE, th.Weibull(scale="~ load"), {}),
        ("--formula 'hours ~ load' --formula 'sigma ~ site' -f normal", "hours ~ load", th.Normal(sigma="~ site"), {}),
        ("--formula failed~load -f bernoulli --link p=probit", "failed ~ load", th.Bernoulli(link={"p": "probit"}), {}),
        ("--formula failed~load -f bernoulli --prior firth", "failed ~ load", "bernoulli", {"prior": "firth"}),
        ("-c failed -f bernoulli --prior 'p=beta(2, b=3)'", "failed", "bernoulli", {"prior": {"p": th.Beta(a=2, b=3)}}),
        ("-c faults -f binomial --trials 10", "faults", th.Binomial(trials=10), {}),
        ("-c faults -f poisson --zero-inflated", "faults", th.ZeroInflated("poisson"), {}),
        ("-c hours -f lognormal --shifted", "hours", th.Shifted("lognormal"), {}),
        ("-c hours -f gamma --weights copies", "hours", "gamma", {"weights": "copies"}),
        ("-c hours -f gamma --method moments", "hours", "gamma", {"method": "moments"}),
        ("-c hours -f gamma --solver bfgs --start shape=2,scale=30", "hours", "gamma", {}),
        ("-c hours -f normal --mixture 2", "hours", lambda: th.Mixture("normal", k=2), {}),
        ("-c hours -f gamma+normal", "hours", lambda: th.Mixture(th.Gamma(), th.Normal()), {}),
        ("-c hours -f scipy.fisk --fix loc=0", "hours", lambda: th.from_scipy(stats.fisk)(loc=0), {}),
        ("-c site -f categorical", "site", "categorical", {}),
        ("-c load,hours -f multivariate_normal", ["load", "hours"], "multivariate_normal", {}),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("-") else "",
)
def test_options_reach_the_library(thetahat, parts, options, y, model, keywords):
    fit = th.fit(y, model if isinstance(model, str | th.Model) else model(), data=parts, **keywords)
    result = thetahat(f"fit parts.csv {options} --json").json
    assert list(result["params"]) == list(fit.params)
    for name in fit.params:
        np.testing.assert_allclose(result["params"][name], fit.params[name], rtol=1e-4)
    assert result["loglik"] == pytest.approx(fit.loglik)


def test_a_file_alone_is_ranked_and_the_winner_explained(thetahat, parts):
    parts[["site", "hours"]].to_csv("one.csv")
    outcome = thetahat("fit one.csv")
    assert outcome.status == 0
    assert "'hours'" in outcome.err
    assert f"{th.rank(parts['hours'])[0].family} fitted by maximum likelihood" in outcome.out


def test_a_ranking_is_a_list_best_first(thetahat, parts):
    line = "fit parts.csv -c hours --event failed -f normal,weibull,gamma --quantile 0.5"
    ranked = thetahat(f"{line} --json").json
    assert [r["aic"] for r in ranked] == pytest.approx(
        sorted(th.fit(LIFE, r["family"], data=parts).aic for r in ranked)
    )
    assert thetahat(f"{line} --csv").csv["aic"].tolist() == pytest.approx([r["aic"] for r in ranked])


def test_quantiles_and_intervals(thetahat, parts):
    mean, n = parts["hours"].mean(), len(parts)
    line = "fit parts.csv -c hours -f exponential -q 0.5,0.9 --exceed 100 --intervals wald --level 0.9"
    rows = thetahat(f"{line} --csv").csv.set_index("name")
    assert rows.loc["quantile 0.9", "estimate"] == pytest.approx(mean * np.log(10))
    assert rows.loc["quantile 0.5", "high"] == pytest.approx(mean * np.log(2) * (1 + stats.norm.ppf(0.95) / n**0.5))
    assert rows.loc["P(y > 100)", "estimate"] == pytest.approx(np.exp(-100 / mean))
    assert "90% wald intervals" in thetahat(line).out


def test_goodness_of_fit(thetahat, parts):
    result = thetahat("fit parts.csv -c hours -f normal --gof --json").json
    expected = stats.kstest(parts["hours"], stats.norm(*result["params"].values()).cdf).statistic
    assert result["gof"]["ks"]["statistic"] == pytest.approx(expected)


def test_a_failed_group_stops_no_other_and_labels_stay_text(thetahat):
    data = "g,y\n=1+1,1\n=1+1,3\n\x1b[31mred,5\n\x1b[31mred,5\n"
    groups = {group["group"]: group for group in thetahat("fit - -f normal --by g --json", data).json}
    assert groups["=1+1"]["params"] == {"mu": 2, "sigma": pytest.approx(1)}
    assert (groups["\x1b[31mred"]["status"], groups["\x1b[31mred"]["params"]) == ("failed", None)
    table = thetahat("fit - -f normal --by g -q 0.5 --csv", data).csv.set_index("g")
    assert table.loc["'=1+1", "quantile 0.5"] == pytest.approx(2)
    for extra in ("", "-q 0.5", "--csv"):
        assert "\x1b" not in "".join(thetahat(f"fit - -f normal --by g {extra}", data)[1:])


def test_json_is_strict_at_a_boundary(thetahat):
    result = thetahat("fit - -f student_t --json", " ".join(map(str, range(40)))).json
    assert (result["status"], result["params"]["df"], result["se"]["df"]) == ("boundary", "inf", None)


def test_dirty_cells_can_be_dropped_or_censored(thetahat):
    outcome = thetahat("fit - -f normal --missing drop", "y\n1\nn/a\n3\n#DIV/0!\n")
    assert "2 rows were dropped" in outcome.out
    expected = th.fit(th.Censored.left([0.5, 1, 2, 4], [0, 1, 1, 1]), "lognormal").params
    result = thetahat("fit - -f lognormal --censored-cells --json", "y\n<0.5\n1\n2\n4\n").json
    assert result["params"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("line", "stdin", "status", "words"),
    [
        ("", "", 2, "COMMAND"),
        ("fit absent.csv", "", 2, "Cannot read absent.csv"),
        (f"fit {NILE}", "", 2, "--column NAME: year, volume"),
        (f"fit {NILE} --colum volume", "", 2, "did you mean --column"),
        (f"fit {NILE} -c volme", "", 2, "Did you mean 'volume'"),
        (f"fit {NILE} -c volume -f gama", "", 2, "Did you mean 'gamma'"),
        (f"fit {NILE} -c volume -f gamma --fix shap=1", "", 2, "Did you mean 'shape'"),
        (f"fit {NILE} -c volume -f gamma --fix shape", "", 2, "NAME=2"),
        (f"fit {NILE} -c volume -f gamma --fix shape=-1", "", 2, "shape is -1"),
        (f"fit {NILE} -c volume -f gamma --prior shape=2", "", 2, "needs a distribution"),
        (f"fit {NILE} -c volume -f gamma --quantile 95", "", 2, "between 0 and 1"),
        (f"fit {NILE} -c volume -f gamma --criterion bic", "", 2, "applies to a ranking"),
        (f"fit {NILE} -c volume -f gamma --save {NILE}", "", 2, "overwrite the data"),
        (f"fit {NILE} -c volume -f gamma --report no/where.html", "", 2, "folder that exists"),
        (f"fit {NILE} -c volume -f gamma --plot a.doc", "", 2, "png"),
        (f"fit {NILE} -c volume --by year --report r.html", "", 2, "needs one --family"),
        (f"fit {NILE} --formula volume~year -f normal -q 0.5", "", 2, "thetahat predict"),
        (f"fit {NILE} --formula volume -f normal", "", 2, "after a ~"),
        (f"fit {NILE} --formula log(volume)~year --event year -f normal", "", 2, "must be a column"),
        (f"predict {NILE}", "", 2, "nile.csv"),
        ("sample gamma --fix shape=2", "", 2, "--fix scale=VALUE"),
        ("sample normal --fix mu=0 sigma=1 -n 1e12", "", 2, "limit"),
        ("bayes --prior a=x --likelihood a=1", "", 2, "must be a number"),
        ("fit - -f normal", "y\n1\n\nNA\n2\n", 2, "line 4 ('NA')"),
        ("fit - -f normal", "y\n1\nNA\n2\n", 2, "--missing drop"),
        ("fit - -f normal", "y\nkg\n1\n2\n", 2, "--skip-lines 2"),
        ("fit - -f normal", 'y\n"1,234"\n"2,345"\n', 2, "--decimal . or --decimal ,"),
        ("fit - -f normal", "y\n<1\n2\n3\n", 2, "--censored-cells"),
        ("fit - -f normal", "5 5 5", 1, "no estimate"),
        ("fit - -f normal --by g", "g,y\na,1\nb,2\n", 1, "No group"),
        ("fit - -f bernoulli --formula y~x", "x,y\n1,0\n2,0\n3,1\n4,1\n", 1, "--prior firth"),
    ],
)
def test_a_failure_has_its_status_and_says_why_on_stderr(thetahat, line, stdin, status, words):
    outcome = thetahat(line, stdin)
    assert (outcome.status, outcome.out) == (status, "")
    assert words in outcome.err


def test_sample_and_predict_from_a_saved_fit(thetahat, parts):
    fit = th.fit("hours", "weibull", data=parts)
    assert thetahat("fit parts.csv -c hours -f weibull --save fit.json").status == 0
    drawn = np.array(thetahat("sample fit.json -n 5 --seed 3").out.split(), float)
    np.testing.assert_allclose(drawn, fit.dist.sample(5, seed=3))
    rows = thetahat("predict fit.json -q 0.9 --csv").csv
    assert rows["estimate"].tolist() == pytest.approx([fit.dist.mean(), fit.dist.quantile(0.9)])


def test_a_saved_regression_is_applied_to_new_rows(thetahat, parts):
    thetahat("fit parts.csv --formula hours~load -f normal --save fit.json")
    rows = thetahat("predict fit.json - --json", "load\n1.5\n2.5\n").json
    line = np.polyfit(parts["load"], parts["hours"], 1)
    assert [row["mean"] for row in rows] == pytest.approx(np.polyval(line, [1.5, 2.5]))
    assert len(thetahat("sample fit.json parts.csv --json").json) == len(parts)
    assert "new rows" in thetahat("predict fit.json").err


def test_the_reports_code_repeats_the_fit(thetahat, parts, capsys):
    line = "fit parts.csv --formula hours~load --event failed --entry entry -f weibull --skip-lines 2"
    result = thetahat(f"{line} --report page.html --plot figure.png --json").json
    assert Path("figure.png").read_bytes().startswith(b"\x89PNG")
    code = re.search(r"import thetahat.*?print\(result\)", Path("page.html").read_text("utf-8"), re.S)[0]
    exec(html.unescape(code), names := {})
    assert names["result"].params == pytest.approx(result["params"])
    assert result["nobs"] == len(parts) - 1


def test_large_files_and_globs_are_left_to_the_library(thetahat, parts, monkeypatch):
    from thetahat.data.partitions import sources

    monkeypatch.setattr(sources, "WHOLE_ROWS", 10)
    monkeypatch.setattr(sources, "WHOLE_BYTES", 10)
    for index, part in enumerate((parts[:25], parts[25:])):
        part[["site", "hours"]].to_parquet(f"part{index}.parquet", index=False)
        part[["site", "hours"]].to_csv(f"part{index}.csv", index=False)
    for pattern in ("part?.parquet", "part?.csv"):
        result = thetahat(f"fit '{pattern}' -f weibull --json").json
        assert result["params"] == pytest.approx(th.fit(parts["hours"], "weibull").params)


def test_a_scheduler_gives_the_same_fit(thetahat, parts):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **settings) as cluster:
        result = thetahat(f"fit parts.csv -c hours -f weibull --json --scheduler {cluster.scheduler_address}").json
        coded = f"fit parts.csv -c hours --event failed=1 --skip-lines 2 --scheduler {cluster.scheduler_address}"
        censored = thetahat(f"{coded} -f weibull --json").json
    assert result["params"] == pytest.approx(th.fit(parts["hours"], "weibull").params)
    assert censored["params"] == pytest.approx(th.fit(LIFE, "weibull", data=parts[1:]).params)


def test_families_and_bayes(thetahat):
    listed = {row["family"]: row for row in thetahat("families --json").json}
    assert list(listed["gamma"]["parameters"]) == ["shape", "scale"]
    assert "weibull_min" in thetahat("families weibull").out
    result = thetahat("bayes --prior user=0.005 clean=0.995 --likelihood user=0.99,clean=0.01 --json").json
    assert result["evidence"] == pytest.approx(0.0149)
    assert result["posterior"]["user"] == pytest.approx(0.00495 / 0.0149)


@pytest.mark.parametrize("line", ["--version", "fit --help", f"fit {NILE} -c volume -f gamma"])
def test_a_new_process_loads_no_heavy_library(thetahat, line):
    command = [sys.executable, "-X", "importtime", "-m", "thetahat", *line.split()]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {row.rpartition("|")[2].strip() for row in process.stderr.splitlines()}
    assert process.stdout
    assert not loaded & {"pandas", "polars", "numba", "matplotlib", "scipy.stats", "rich"}


def test_by_without_a_family_ranks_each_group(thetahat, parts):
    line = "fit parts.csv -c hours --event failed --by site -f weibull,lognormal,normal"
    for found, (site, rows) in zip(thetahat(f"{line} --json").json, parts.groupby("site"), strict=True):
        best = th.rank(th.Censored.right(rows.hours, rows.failed), ["weibull", "lognormal", "normal"]).best
        assert (found["group"], found["family"]) == (site, best.family)
        assert found["params"] == pytest.approx(dict(best.params))
    table = thetahat("fit - --by g -f normal,gamma --csv", "g,y\na,1.5\na,2.5\na,4.1\nb,2.5\n").csv
    assert table.family.notna().tolist() == [True, False]
    assert "constant" in table.reason[1]


def test_a_column_is_spoken_for_only_where_a_formula_names_it_whole(thetahat):
    rows = "y,year,load\n1,1,4\n3,2,2\n2,3,7\n5,4,3\n"
    outcome = thetahat("fit - -f normal --formula '~ year'", rows)
    assert outcome.status == 2
    assert "Choose one with --column NAME: y, load" in outcome.err


def test_predictions_for_rows_agree_with_scipy_in_every_format(thetahat, parts, monkeypatch):
    monkeypatch.setattr("thetahat.cli.output.ROWS_AT_ONCE", 7)
    params = thetahat("fit parts.csv --formula 'faults ~ load + site' -f poisson --save fit.json --json").json["params"]
    rate = np.exp(np.c_[np.ones(60), parts.load, parts.site == "south"] @ list(params.values()))
    line = "predict fit.json parts.csv -q 0.9 --exceed 3"
    for table in (thetahat(f"{line} --csv").csv, pd.DataFrame(thetahat(f"{line} --json").json)):
        assert table["site"].tolist() == parts.site.tolist()
        assert table["mean"].to_numpy() == pytest.approx(rate)
        assert table["quantile 0.9"].tolist() == stats.poisson.ppf(0.9, rate).tolist()
        assert table["P(y > 3)"].to_numpy() == pytest.approx(stats.poisson.sf(3, rate))
    assert len(thetahat(line).out.splitlines()) == 61


def test_a_label_keeps_the_joiners_that_spell_it(thetahat):
    label = "می\u200cرود"
    assert thetahat("fit - -f normal --by g --csv", f"g,y\n{label},1\n{label},2.5\n").csv["g"].tolist() == [label]
