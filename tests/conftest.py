import os

import pytest

# Left to choose for itself, the engine would make results and run time depend on the order of the tests.
os.environ.setdefault("THETAHAT_ENGINE", "numpy")
os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(params=["numpy", "compiled"])
def engine(request, monkeypatch):
    monkeypatch.setenv("THETAHAT_ENGINE", request.param)
    return request.param
