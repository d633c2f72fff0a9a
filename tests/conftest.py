import gc
import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from camloom.devices import cpu_count, cuda_problem

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
# Idle threads that spin would take the cores from the other tests.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
if cuda_problem(0):  # before anything imports Triton
    os.environ["TRITON_INTERPRET"] = "1"


SLOWEST = (
    "cluster/",
    "diagnose/test_soak",
    "pipeline/test_live_leaks",
    "site/test_site",
    "test_install.py",
    "test_memory",
)
# `pytest -m long`: soaks, clusters, fresh installs, other people's programs and compilers, and real models.
LONG = (
    *SLOWEST,
    *("trt/", "plugins/", "ops/test_c.py", "engine/test_lowering", "engine/test_fusion", "layers/test_in_engines"),
    *("web/test_browser", "web/test_operator", "gstreamer/", "cli/test_outage", "pipeline/test_live_rtsp"),
    *("graph/test_precision", "graph/test_exports", "demo/test_command", "deepstream/test_export"),
    *(
        "test_example",
        "manual/test_examples",
        "manual/test_start",
        "manual/test_plugins",
        "nvinfer/test_apps",
        "nvinfer/test_models",
        "graph/test_real_models",
    ),
    *("heads/test_answers", "heads/test_tasks", "heads/test_sets", "heads/test_misreading", "cli/test_models"),
    *(
        "pipeline/test_accuracy",
        "pipeline/test_zones_truth",
        "pipeline/test_tracker.py::test_idf1",
        "demo/test_detector",
    ),
)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Once, before there are workers, what each of them and hundreds of their processes would do again."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if getattr(session.config.option, "numprocesses", 0) and not hasattr(session.config, "workerinput"):
        from camloom.pipeline.precompile.jobs import JOBS

        if missing := [name for name, job in JOBS.items() if job.kernel._cache.is_empty()]:
            command = [sys.executable, "-m", "camloom.pipeline.precompile", str(cpu_count()), *missing]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=False)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """The slowest go first, so that no worker ends with one. A bare `pytest` leaves the long ones out."""
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        config.option.markexpr = config.option.markexpr or "not long"
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(LONG):
            item.add_marker("long")
    items.sort(key=lambda item: not item.nodeid.removeprefix("tests/").startswith(SLOWEST))


def pytest_collection_finish():
    """Or each of the tests' collections would walk PyTorch's objects."""
    gc.freeze()


def pytest_sessionfinish():
    """Or Triton's bindings would report the frozen objects as leaks."""
    gc.unfreeze()


def pytest_xdist_auto_num_workers():
    """Many tests wait for cameras."""
    return min(cpu_count() + 1, 16)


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
def private_cache(tmp_path_factory, worker_id):
    """Keep the tests out of the user's cache, unless one is named. The workers share one, as a user's processes do."""
    own = tmp_path_factory.getbasetemp()
    os.environ.setdefault("CAMLOOM_CACHE", str((own if worker_id == "master" else own.parent) / "cache"))


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """No test finds the events or the cameras that another has left."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
