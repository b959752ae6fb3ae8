"""The cache, threads and processes may change how long a fit takes, and nothing else."""

import io
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.kernels.runners import cache

SCRIPT = "import thetahat as th; print(th.fit(range(1, 50), 'rayleigh').loglik)"
VALUES = np.arange(1, 50)
LOGLIK = np.log(2 * VALUES / np.mean(VALUES**2)).sum() - len(VALUES)
# File modes do not stop the superuser, so the script refuses its own writes.
READ_ONLY = """
import os, sys
def refuse(event, args):
    writes = args[2] & (os.O_WRONLY | os.O_RDWR) if event == "open" else event in ("os.mkdir", "os.remove", "os.rename")
    if writes and os.environ["THETAHAT_CACHE"] in str(args[0]):
        raise PermissionError(13, "Permission denied")
sys.addaudithook(refuse)
"""


def launch(folder, script=SCRIPT, engine="compiled"):
    environment = os.environ | {"THETAHAT_CACHE": str(folder), "THETAHAT_ENGINE": engine}
    return subprocess.Popen([sys.executable, "-W", "error", "-c", script], env=environment, stdout=subprocess.PIPE)


def assert_right(process):
    printed = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    assert_allclose(float(printed), LOGLIK)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_cache_filled_by_several_processes_and_then_corrupted(tmp_path):
    for process in [launch(tmp_path) for _ in range(3)]:
        assert_right(process)
    code = list(tmp_path.rglob("*.nbc"))
    assert code and not list(tmp_path.rglob("*.tmp*"))
    for path in code:  # a lost block inside the machine code, which still unpickles
        whole = path.read_bytes()
        first = len(whole) // 16
        path.write_bytes(whole[:first] + bytes(512) + whole[first + 512 :])
    damaged = contents(tmp_path)
    assert_right(launch(tmp_path, READ_ONLY + SCRIPT))
    assert contents(tmp_path) == damaged
    assert_right(launch(tmp_path))
    assert all(path.read_bytes() != damaged[path] for path in code)


KERNEL = "KINDS = ['vector']\ndef kernel(x):\n    return 2 * x[0]\n"


@pytest.mark.parametrize("suffix", [".nbi", ".nbc", ".py", ".seal"])
def test_a_cache_with_a_file_cut_short_or_lost_mends_itself(suffix, tmp_path, monkeypatch):
    monkeypatch.setenv("THETAHAT_CACHE", str(tmp_path))
    cache.load(KERNEL)
    path = next(tmp_path.rglob(f"*{suffix}"))
    path.unlink() if suffix == ".seal" else path.write_bytes(path.read_bytes()[:20])
    first, second = cache.load(KERNEL), cache.load(KERNEL)
    assert first(np.ones(1)) == second(np.ones(1)) == 2
    assert first.stats.cache_misses and second.stats.cache_hits


def test_a_cache_that_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("THETAHAT_CACHE", str(tmp_path / "file" / "cache"))
    assert cache.load(KERNEL)(np.ones(1)) == 2


@contextmanager
def full_disk(room):
    """No file can grow past this many bytes."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("room", [10, 2000], ids=["for the source", "for the machine code"])
def test_a_cache_with_no_room(room, tmp_path, monkeypatch):
    monkeypatch.setenv("THETAHAT_CACHE", str(tmp_path))
    with full_disk(room):
        kernel = cache.load(KERNEL)
    assert kernel(np.ones(1)) == 2
    assert not [*tmp_path.rglob("*.nbc"), *tmp_path.rglob("*.tmp*")]


def test_a_full_disk_during_a_save_keeps_the_old_file(tmp_path):
    th.fit(VALUES, "normal").save(tmp_path / "fit.json")
    before, fit = contents(tmp_path), th.fit(VALUES, "weibull")
    with pytest.raises(th.DataError, match=r"fit\.json.*too large"), full_disk(100):
        fit.save(tmp_path / "fit.json")
    assert contents(tmp_path) == before and th.load(tmp_path / "fit.json").params.keys() == {"mu", "sigma"}


def test_ctrl_c_during_a_save_keeps_the_old_file(tmp_path, monkeypatch):
    th.fit(VALUES, "normal").save(tmp_path / "fit.json")
    before, fit, real_open = contents(tmp_path), th.fit(VALUES, "weibull"), io.open

    def interrupted(*args, **kwargs):
        real_open(*args, **kwargs).close()  # the file is already emptied
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
        patch.setattr(io, "open", interrupted)
        fit.save(tmp_path / "fit.json")
    assert contents(tmp_path) == before and th.load(tmp_path / "fit.json").params.keys() == {"mu", "sigma"}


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


def test_threads_that_all_need_a_kernel_that_is_not_yet_derived():
    class Fresh(th.StudentT):
        pass

    y, together, interval = (
        th.StudentT(mu=0, sigma=1, df=3).sample(200, seed=0),
        threading.Barrier(4),
        sys.getswitchinterval(),
    )

    def fit(_):
        together.wait()
        return th.fit(y, Fresh()).loglik

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(fit, range(4))) == [th.fit(y, "student_t").loglik] * 4
    finally:
        sys.setswitchinterval(interval)


def in_a_fork(function, *args):
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, args).get(timeout=60)


def loglik_and_threads(seed):
    return loglik(seed), any(thread.name.startswith("thetahat") for thread in threading.enumerate())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_fits_with_threads_of_its_own(engine, monkeypatch):
    monkeypatch.setenv("THETAHAT_THREADS", "3")
    before = loglik(0)
    assert in_a_fork(loglik_and_threads, 0) == (before, True)


def doubled(x):
    return cache.load(KERNEL)(np.array([x]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("THETAHAT_CACHE", str(tmp_path))
    slow = f"import time; time.sleep(0.2)\n{KERNEL}"
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(cache.load, slow)
        while not (cache.is_cached(slow) or compiling.done()):
            time.sleep(0.001)
        assert in_a_fork(doubled, 3.0) == 6
