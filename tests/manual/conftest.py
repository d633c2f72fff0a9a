import sys
from pathlib import Path

import pytest

from camloom.layers import registry
from tests.manual.pages import ROOT


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    """A working folder with the examples. What they define and import is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_DEFINED", registry.known())
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("examples").symlink_to(ROOT / "examples")
