import os
from importlib.util import find_spec

import pytest

from camloom import devices
from camloom.engine.backends.tensorrt import cache, gpu, library
from camloom.engine.backends.tensorrt.backend import TensorRT
from camloom.layers.call import Call
from tests import needs
from tests.trt.memory import DeviceMemory, HostGpu, HostMemory, host_view
from tests.trt.stand_in import Package


@pytest.fixture(scope="session")
def bindings():
    """The real classes. The bindings alone are enough, without TensorRT's libraries, if a module of them is named."""
    usual = "tensorrt" if find_spec("tensorrt") else "tensorrt_rtx"
    return needs.module(os.environ.get("CAMLOOM_TEST_BINDINGS", usual))


@pytest.fixture(autouse=True)
def plans(tmp_path, monkeypatch):
    """The folder of this test's cached plans. Compiled kernels stay in the shared cache."""
    monkeypatch.setattr(cache, "cache_dir", lambda: tmp_path / "cache")
    return tmp_path / "cache" / "tensorrt"


@pytest.fixture
def install(bindings, monkeypatch):
    def install(device, is_rtx=False):
        package = Package(bindings, HostMemory() if device == "cpu" else DeviceMemory(), is_rtx)
        found = library.Library(package, is_rtx)
        monkeypatch.setattr(library, "load", lambda: found)
        monkeypatch.setattr(TensorRT, "is_installed", lambda: True)
        monkeypatch.setattr(cache, "_LOADED", {})
        if is_rtx or device == "cpu":
            monkeypatch.setattr(gpu, "describe", lambda index: ("stand-in", 86))
        if device == "cpu":
            monkeypatch.setattr(devices, "cuda_problem", lambda index: None)
            monkeypatch.setattr(gpu, "Gpu", HostGpu)
            monkeypatch.setattr(gpu, "view", host_view)
            monkeypatch.setattr(gpu, "current_index", lambda: 0)
            monkeypatch.setattr(Call, "on_gpu", _on_host)
        return package

    return install


def _on_host(call, inputs, outputs, index, stream):
    assert stream == HostGpu.stream
    for output, result in zip(outputs, call.on_host(inputs), strict=True):
        output[...] = result


@pytest.fixture(params=needs.DEVICES)
def device(request):
    return request.param


@pytest.fixture
def trt(install, device):
    """The stand-in for TensorRT, on the host's memory and then on a GPU's."""
    return install(device)


@pytest.fixture
def host_trt(install):
    """For what does not depend on the kind of memory."""
    return install("cpu")


@pytest.fixture
def rtx():
    """The real TensorRT-RTX, which builds without a GPU."""
    if find_spec("tensorrt") or "CAMLOOM_TEST_BINDINGS" in os.environ:
        pytest.skip("needs TensorRT-RTX as the only TensorRT in the process")
    needs.module("tensorrt_rtx")
    return library.load()


@pytest.fixture
def really_running():
    """A skip even in CI, whose machines cannot have it."""
    if reason := devices.cuda_problem(0) or TensorRT.problem(0):
        pytest.skip(f"needs a TensorRT that runs on this machine: {reason}")
    return library.load()
