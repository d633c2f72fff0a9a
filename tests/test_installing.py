"""The advice for a missing extra is a command that works, however camloom was installed."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import camloom
from camloom import installing
from camloom.devices import choose_device
from camloom.installing import extra_advice
from tests import needs


def test_the_advice_names_each_extra_s_own_requirements():
    project = needs.module("tomllib").loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for extra in project["optional-dependencies"].keys() - {"test", "dev", "benchmark"}:
        words = shlex.split(extra_advice(extra).partition(": ")[2])
        assert words == [sys.executable, "-m", "pip", "install", *project["optional-dependencies"][extra]]


def test_a_shell_runs_the_command_in_any_folder(tmp_path):
    needs.module("aiohttp")
    command = extra_advice("serve").partition(": ")[2] + " --no-index --dry-run"
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "already satisfied: aiohttp>=" in done.stdout and "camloom[" not in command and not list(tmp_path.iterdir())


def test_an_environment_without_pip_is_reached_through_uv(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/my env/bin/python")
    monkeypatch.setattr(shutil, "which", {"uv": "/usr/bin/uv"}.get)
    monkeypatch.setattr(installing, "find_spec", lambda name: None)
    assert extra_advice("serve").endswith(": uv pip install --python '/my env/bin/python' 'aiohttp>=3.10'")


def test_no_message_spells_out_a_command_of_its_own():
    files = Path(camloom.__file__).parent.rglob("*.py")
    assert [file.name for file in files if re.search(r"pip install|camloom\[", file.read_text())] == []


@pytest.mark.parametrize("statement", ["import absent_dependency", "raise AttributeError('absent_dependency')"])
def test_a_broken_cupy_is_not_called_missing(statement, tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text(statement)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    device = choose_device("auto")
    assert device.gpu is None and re.search(r"CuPy cannot be imported \(.*absent_dependency", device.reason)
