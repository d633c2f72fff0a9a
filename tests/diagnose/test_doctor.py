"""camloom doctor. The GPU's libraries are stood in for, except in the last test."""

import ctypes
import os
import re
import resource
import subprocess
import sys
import time
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import pytest

from camloom.devices import Device
from camloom.diagnose import doctor
from camloom.diagnose.doctor import MISSING, OK, PROBLEM, Row
from camloom.engine import choice
from camloom.isolation import Failure, isolated
from tests import needs


def run(folder, **packages):
    """The command's status and its rows by name, with these packages' code replaced."""
    for name, code in packages.items():
        (folder / f"{name}.py").write_text(code)
    path = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {**os.environ, "PYTHONPATH": path, "CAMLOOM_CACHE": str(folder / "cache")}
    done = subprocess.run([sys.executable, "-m", "camloom", "doctor"], env=environment, capture_output=True, text=True)
    assert not done.stderr and not (folder / "cache").exists()
    rows = re.findall(r"^  (\S+) +(\S+(?: \S+)?)  +(.*(?:\n {25}.*)*)", done.stdout, re.MULTILINE)
    return done.returncode, {name: (state, text) for state, name, text in rows}, done.stdout


def test_a_broken_base_gives_status_1_and_the_rest_is_still_shown(tmp_path):
    status, rows, text = run(tmp_path, numpy="import os; os.kill(os.getpid(), 9)", av="print('noise'); 1 / 0")
    assert status == 1 and "The base is broken: numpy, av" in text and "noise" not in text
    assert rows["numpy"][0] == PROBLEM and re.search(r"Killed\n.*pip install .*reinstall numpy$", rows["numpy"][1])
    assert "ZeroDivisionError" in rows["av"][1] and rows["psutil"][0] == rows["cache"][0] == OK


def test_broken_extras_leave_the_status_0(tmp_path):
    broken = dict.fromkeys(["torch", "cupy", "tensorrt", "aiohttp"], "raise OSError('libx.so is lost')")
    status, rows, _ = run(tmp_path, **broken, ray="raise SystemExit(3)")
    assert status == 0 and all(rows[name][0] == OK for name in doctor.BASE)
    assert rows["serve"][0] == PROBLEM and "libx.so is lost" in rows["serve"][1] and "status 3" in rows["ray"][1]
    assert rows["auto"][1].startswith("onnxruntime on cpu, decoding in software") and "libx.so" in rows["auto"][1]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_call_that_hangs_is_left_behind():
    assert list(isolated([lambda: time.sleep(600)], 0.01)) == [Failure("it gave no answer in 0.01 s")]


def test_the_packages_are_those_of_the_project():
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

    def importable(lines):
        return dict(line.split(">=") for line in lines if not line.startswith("nvidia-"))

    project["dependencies"].remove("ml-dtypes!=0.7.0")  # onnx's, of which camloom only rules out a version
    assert importable(project["dependencies"]) == doctor.BASE
    extras = project["optional-dependencies"]
    assert {name: importable(extras[name]) for name in extras.keys() - {"benchmark", "dev", "test"}} == doctor.EXTRAS


def test_old_and_absent_packages():
    old, absent = doctor.package("numpy", "999.1"), doctor.package("absent", "2")
    assert old.state == PROBLEM and old.text.endswith("older than 999.1") and old.advice.endswith(" 'numpy>=999.1'")
    assert absent.state == MISSING and absent.advice.endswith(" 'absent>=2'")


@pytest.fixture
def machine(monkeypatch):
    """An NVIDIA driver's libraries, and the packages that are named."""

    def put(target, value):
        getattr(target, "contents", target).value = value
        return 0

    def make(level=13000, cards=((b"NVIDIA T4", 7, 5),), start=0, lacking=(), **packages):
        cuda = SimpleNamespace(
            cuDriverGetVersion=lambda out: put(out, level),
            cuInit=lambda flags: start,
            cuDeviceGetCount=lambda out: put(out, len(cards)),
            cuDeviceGet=put,
            cuDeviceGetName=lambda out, size, card: put(out, cards[card.value][0]),
            cuDeviceGetAttribute=lambda out, which, card: put(out, cards[card.value][{75: 1, 76: 2}[which]]),
        )
        nvml = SimpleNamespace(nvmlInit_v2=int, nvmlSystemGetDriverVersion=lambda out, size: put(out, b"580.1"))
        libraries, real = {"libcuda.so.1": cuda, "libnvidia-ml.so.1": nvml, "libnvcuvid.so.1": object()}, ctypes.CDLL

        def load(name, *arguments, **options):
            if name in lacking:
                raise OSError(f"{name}: cannot open shared object file")
            return libraries.get(name) or real(name, *arguments, **options)

        monkeypatch.setattr(ctypes, "CDLL", load)
        for name, module in packages.items():
            monkeypatch.setitem(
                sys.modules, name, module and SimpleNamespace(__spec__=ModuleSpec(name, None), **module)
            )

    return make


@pytest.fixture
def decoding(monkeypatch):
    """The decoding library is loaded anew, and a stand-in is not kept."""
    needs.module("cupy")
    from camloom.video.decode.nvdec import driver

    monkeypatch.setattr(driver, "load", driver.load.__wrapped__)


def test_a_driver_and_its_cards(machine):
    machine(cards=[(b"NVIDIA T4", 7, 5), (b"NVIDIA H100", 9, 0)])
    assert doctor.driver() == Row(OK, "580.1, for CUDA 13.0")
    text = "cuda:0 NVIDIA T4, compute capability 7.5\ncuda:1 NVIDIA H100, compute capability 9.0"
    assert doctor.cards() == Row(OK, text)


def test_an_old_driver_and_an_old_card(machine):
    machine(level=11080, cards=[(b"Tesla V100", 7, 0)], lacking=["libnvidia-ml.so.1"])
    assert doctor.driver()[:2] == (PROBLEM, "unknown release, for CUDA 11.8")
    assert doctor.driver().advice.startswith("install a driver for CUDA 12 or later")
    assert doctor.cards().state == PROBLEM and "Turing" in doctor.cards().advice


def test_a_driver_for_cuda_12_gets_its_own_extras(machine):
    version = SimpleNamespace(cuda=None)
    machine(level=12040, cupy=None, torch={"__version__": "2.13.0", "version": version})
    assert doctor.driver() == Row(OK, "580.1, for CUDA 12.4")
    assert "cuda12 extra" in doctor.nvrtc().advice and "cupy-cuda12x" in doctor.nvrtc().advice
    assert doctor.pytorch().advice.endswith("'torch>=2.10.0,<2.11'")
    assert list(doctor.checks()["Extras"])[:2] == ["cuda12", "tensorrt-cuda12"]


def test_cupy_for_cuda_13_on_a_driver_for_12(machine):
    def count():
        raise RuntimeError("cudaErrorInsufficientDriver")

    runtime, driver = SimpleNamespace(getDeviceCount=count), SimpleNamespace(get_build_version=lambda: 13000)
    machine(level=12040, cupy={"cuda": SimpleNamespace(runtime=runtime, driver=driver)})
    assert "uninstall cupy-cuda13x and install camloom's cuda12 extra" in doctor.cuda_problem(0)


def test_pyds_needs_numpy_1(machine, monkeypatch):
    machine(pyds={"__version__": "1.2.0"})
    monkeypatch.setattr("numpy.__version__", "2.1.0")
    assert doctor.pyds().state == PROBLEM and doctor.pyds().advice.endswith("'numpy<2'")
    monkeypatch.setattr("numpy.__version__", "1.26.4")
    assert doctor.pyds() == Row(OK, "1.2.0")


def test_a_card_without_the_extra_is_told_of_it(machine):
    machine(start=100, cupy=None, torch=None)
    assert doctor.cards()[:2] == (PROBLEM, "CUDA does not start (error 100)")
    assert all("cuda extra" in check().advice for check in (doctor.nvrtc, doctor.pytorch, doctor.nvdec))


def test_without_a_driver_one_row_says_so(machine):
    machine(lacking=["libcuda.so.1"], cupy=None, torch=None, triton=None)
    assert [name for name, check in doctor.checks()["GPU"].items() if check()] == ["driver"]


@pytest.mark.parametrize(
    ("given", "advice"),
    [("compute,utility", "CAPABILITIES=compute,utility,video"), ("all", "libnvcuvid package"), (None, "package")],
)
def test_no_decoding_library(decoding, machine, monkeypatch, given, advice):
    machine(lacking=["libnvcuvid.so.1"])
    monkeypatch.setattr(os, "environ", {"NVIDIA_DRIVER_CAPABILITIES": given} if given else {})
    assert doctor.nvdec().state == MISSING and doctor.nvdec().advice.endswith(advice)


@pytest.mark.parametrize(
    ("built_for", "works", "state", "advice"),
    [("13.0", True, OK, ""), ("13.0", False, PROBLEM, "fits the driver"), (None, False, MISSING, "reinstall torch")],
)
def test_the_build_of_pytorch(machine, built_for, works, state, advice):
    version, cuda = SimpleNamespace(cuda=built_for), SimpleNamespace(is_available=lambda: works)
    machine(torch={"__version__": "2.13.0", "version": version, "cuda": cuda})
    assert doctor.pytorch().state == state and doctor.pytorch().advice.endswith(advice)


def test_cupy_without_nvrtc(monkeypatch):
    def lost():
        raise RuntimeError("libnvrtc.so.13 is not found")

    monkeypatch.setattr(needs.module("cupy").cuda.nvrtc, "getVersion", lost)
    assert doctor.nvrtc().state == MISSING and "nvidia-cuda-nvrtc==13.*" in doctor.nvrtc().advice


def test_triton_needs_a_compiler_and_pythons_headers(machine, monkeypatch, tmp_path):
    machine(triton={"__version__": "3.8.0"})
    monkeypatch.setattr(doctor.sysconfig, "get_config_var", lambda name: str(tmp_path))
    monkeypatch.setenv("CC", str(compiler := tmp_path / "cc"))
    assert doctor.triton() == Row(MISSING, f"no C compiler {compiler}, which CC names", "apt install gcc")
    compiler.touch(0o755)
    assert "Python.h" in doctor.triton().text
    (tmp_path / "Python.h").touch()
    assert doctor.triton() == Row(OK, f"3.8.0, with {compiler}")


@pytest.mark.parametrize(
    ("problems", "lacking", "start"),
    [
        ({}, [], "torch on cuda:0, decoding with NVDEC\na GPU is present"),
        ({"torch": "x"}, ["libnvcuvid.so.1"], "onnxruntime on cuda:0, decoding in software\nnot torch on cuda:0: x"),
        ({"torch": "x", "onnxruntime": "y"}, [], "onnxruntime on cpu, decoding in software\nnot torch"),
    ],
)
def test_what_auto_would_choose(decoding, machine, monkeypatch, problems, lacking, start):
    machine(lacking=lacking)
    monkeypatch.setattr(choice, "choose_device", lambda name: Device(0, "a GPU is present"))
    monkeypatch.setattr(choice, "problem", lambda name, device: problems.get(name) if device.gpu == 0 else None)
    assert doctor.auto().text.startswith(start)


def test_a_cache_under_a_file_and_a_low_limit(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CAMLOOM_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (1024, 1024))
    monkeypatch.setattr(resource, "setrlimit", lambda kind, limits: None)
    assert doctor.cache().state == PROBLEM and doctor.open_files()[:2] == (PROBLEM, "at most 1,024")


@pytest.mark.gpu
def test_on_a_real_card(tmp_path):
    torch = needs.module("torch")
    status, rows, text = run(tmp_path)
    assert status == 0 and all(rows[name][0] == OK for name in doctor.checks()["GPU"]), text
    assert re.fullmatch(r"\d+\.[\d.]+, for CUDA 1\d\.\d", rows["driver"][1]), text
    card = "cuda:0 {}, compute capability {}.{}".format(
        torch.cuda.get_device_name(), *torch.cuda.get_device_capability()
    )
    assert card in rows["cards"][1] and rows["auto"][1].startswith("torch on cuda:0, decoding with NVDEC"), text
