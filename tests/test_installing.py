"""The advice for a missing extra fits the way that camloom was installed."""

import re
import shutil
import site
import sys
from pathlib import Path

import pytest

import camloom
from camloom import installing
from camloom.devices import choose_device
from camloom.installing import extra_advice


@pytest.fixture
def environment(tmp_path, monkeypatch):
    def make(installer, extras=("serve",), programs=(), has_pip=True):
        if installer:
            (record := tmp_path / "camloom-1.dist-info").mkdir()
            (record / "INSTALLER").write_text(installer + "\n")
            (record / "METADATA").write_text("Name: camloom\n" + "".join(f"Provides-Extra: {x}\n" for x in extras))
        monkeypatch.setattr(site, "getsitepackages", lambda: [str(tmp_path)])
        monkeypatch.setattr(site, "ENABLE_USER_SITE", False)
        monkeypatch.setattr(sys, "prefix", "/my env")
        monkeypatch.setattr(sys, "executable", "/my env/bin/python")
        monkeypatch.setattr(shutil, "which", {Path(x).name: x for x in programs}.get)
        monkeypatch.setattr(installing, "find_spec", lambda name: has_pip)
        monkeypatch.setattr(installing, "_CLONE", tmp_path)

    return make


@pytest.mark.parametrize(
    ("installer", "programs", "has_pip", "start"),
    [
        ("pip", ["/my env/bin/pip"], True, "pip install"),
        ("pip", ["/usr/bin/pip", "/usr/bin/uv"], True, "'/my env/bin/python' -m pip install"),
        ("uv", ["/usr/bin/pip"], False, "uv pip install --python '/my env/bin/python'"),
        ("pdm", ["/usr/bin/uv"], False, "uv pip install --python '/my env/bin/python'"),
    ],
)
def test_the_command_reaches_this_environment(environment, installer, programs, has_pip, start):
    environment(installer, programs=programs, has_pip=has_pip)
    assert extra_advice("serve") == f"install camloom's serve extra: {start} 'camloom[serve]'"


@pytest.mark.parametrize("installer", [None, "pip"])
def test_the_name_is_not_used_where_it_would_go_to_an_index_or_add_nothing(environment, installer, tmp_path):
    environment(installer, extras=["ray"])
    assert extra_advice("serve").endswith(": pip install '.[serve]' in its clone")
    (tmp_path / "src" / "camloom").mkdir(parents=True)
    (tmp_path / "pyproject.toml").touch()
    assert extra_advice("serve").endswith(f"-m pip install -e '{tmp_path}[serve]'")


def test_no_other_file_writes_such_a_command():
    files = Path(camloom.__file__).parent.rglob("*.py")
    assert [file.name for file in files if re.search(r"pip install|camloom\[", file.read_text())] == ["installing.py"]


@pytest.mark.parametrize("statement", ["import absent_dependency", "raise AttributeError('absent_dependency')"])
def test_a_broken_cupy_is_not_called_missing(statement, tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text(statement)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    device = choose_device("auto")
    assert device.gpu is None and re.search(r"CuPy cannot be imported \(.*absent_dependency", device.reason)
