"""What some tests need beyond the base install. A lack skips the test on a user's machine and fails it in CI."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

DATA = Path(os.environ.get("CAMLOOM_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def lacking(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must have it", pytrace=False)
    pytest.skip(f"needs {what}", allow_module_level=True)


def data(relative):
    """The path of a real model, video or picture. These belong to other people and are not in the repository."""
    path = DATA / relative
    if not path.exists():
        lacking(f"test data {relative} (set CAMLOOM_TEST_DATA)")
    return path


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        lacking(f"the package {name}")


def program(name):
    return shutil.which(name) or lacking(f"the program {name}")
