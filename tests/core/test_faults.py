"""The cache, threads and processes may change how long a fit takes, and nothing else."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose

import thetahat as th

SCRIPT = "import thetahat as th; print(th.fit(range(1, 50), 'rayleigh').loglik)"


def launch(cache, script=SCRIPT, engine="compiled"):
    environment = os.environ | {"THETAHAT_CACHE": str(cache), "THETAHAT_ENGINE": engine}
    return subprocess.Popen([sys.executable, "-W", "error", "-c", script], env=environment, stdout=subprocess.PIPE)


def assert_right(process):
    assert_allclose(float(process.communicate(timeout=200)[0]), th.fit(range(1, 50), "rayleigh").loglik)


def test_a_cache_filled_by_several_processes_and_then_corrupted(tmp_path):
    for process in [launch(tmp_path) for _ in range(3)]:
        assert_right(process)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert any(path.suffix == ".nbc" for path in files)
    for suffixes in ((".nbc",), (".nbi", ".py")):
        for path in files:
            if path.suffix in suffixes and path.exists():
                path.write_bytes(path.read_bytes()[:40])
        assert_right(launch(tmp_path))


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert_right(launch(tmp_path / "file" / "cache"))


def test_a_small_fit_imports_nothing_heavy(tmp_path):
    heavy = "{'numba', 'pandas', 'polars', 'scipy.stats', 'matplotlib', 'formulaic'}"
    assert_right(
        launch(tmp_path, f"{SCRIPT}; import sys; assert not {heavy} & set(sys.modules), print('heavy')", "auto")
    )


def test_a_large_fit_compiles_by_itself(tmp_path):
    script = (
        "import sys, numpy as np, thetahat as th; th.fit(np.random.default_rng(0).gumbel(size=12_000_000), 'gev');"
        "print('numba' in sys.modules)"
    )
    assert launch(tmp_path, script, "auto").communicate(timeout=200)[0].strip() == b"True"


def loglik(seed):
    return th.fit(th.Weibull(shape=2, scale=3).sample(150_000, seed=seed), "weibull").loglik


def test_fits_from_several_threads(engine):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(loglik, range(8))) == [loglik(seed) for seed in range(8)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fits_after_a_fork(engine):
    before = loglik(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(loglik, [0]).get(timeout=200) == before
