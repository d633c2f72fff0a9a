import os

import pytest
from hypothesis import HealthCheck, settings

from camloom.devices import cuda_problem

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
if cuda_problem(0):  # before anything imports Triton
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := cuda_problem(0)):
        if os.environ.get("CAMLOOM_REQUIRE_GPU") == "1":
            pytest.fail(f"CAMLOOM_REQUIRE_GPU=1, but {problem}", pytrace=False)
        pytest.skip(f"needs a GPU: {problem}")


@pytest.fixture
def one_worker(monkeypatch):
    """For a head that counts its calls. Several workers may bring it their batches out of order."""
    monkeypatch.setattr("camloom.pipeline.execution.workers._count_for", lambda analysis: 1)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache, unless one is named."""
    os.environ.setdefault("CAMLOOM_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """No test finds the events or the cameras that another has left."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
