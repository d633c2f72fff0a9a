"""The CPU kernels' disk cache never serves damaged or stale code, and is kept when nothing that matters has changed."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import camloom

PIECES = """
from typing import NamedTuple
import numpy as np
from numba.extending import overload
from camloom.runtime.cpu import inline

OFFSET, FACTOR, UNUSED = 100, 1, 0
TABLE = np.array([0, 1000])

class Job(NamedTuple):
    first: int
    second: int

def stub(x): ...

@overload(stub)
def _stub(x):
    return lambda x: x + 0

@inline
def inner(x):
    return x * 2

@inline
def outer(x):
    return inner(stub(x)) + TABLE[1]
"""
KERNELS = """
import cached_pieces
from cached_pieces import OFFSET, outer
from camloom.runtime.cpu import kernel

@kernel
def compute(job):
    return outer(job.first) * cached_pieces.FACTOR + OFFSET
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports the two files afresh, as a new process would. Gives the result, and whether it came from the cache."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "cached_kernels.py").write_text(KERNELS)
    (tmp_path / "cached_pieces.py").write_text(PIECES)

    def run():
        try:
            compute = importlib.import_module("cached_kernels").compute
            return compute(sys.modules["cached_pieces"].Job(first=3, second=4)), bool(compute.stats.cache_hits)
        finally:
            del sys.modules["cached_kernels"], sys.modules["cached_pieces"]

    assert run() == (1106, False)
    return run


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x[:99] + bytes(len(x) - 99)])
def test_a_damaged_file_is_compiled_again_and_replaced(damage, start, tmp_path):
    for path in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
        path.write_bytes(damage(path.read_bytes()))
    assert [start(), start()] == [(1106, False), (1106, True)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("x * 2", "x * 3", (1109, False)),
        ("x + 0", "x + 1", (1108, False)),
        ("100, 1, 0", "200, 1, 0", (1206, False)),
        ("100, 1, 0", "100, 2, 0", (2112, False)),
        ("1000", "2000", (2106, False)),
        ("first: int\n    second: int", "second: int\n    first: int", (1106, False)),
        ("100, 1, 0", "100, 1, 7  # a constant that the kernel does not use\n\n", (1106, True)),
    ],
)
def test_a_change_in_another_file_counts_if_the_kernel_uses_it(old, new, expected, start, tmp_path):
    (tmp_path / "cached_pieces.py").write_text(PIECES.replace(old, new))
    assert start() == expected


def test_a_cache_that_cannot_be_written_costs_only_time(start, tmp_path):
    (path,) = (tmp_path / "cache").rglob("*.kernel")
    path.unlink()
    path.mkdir()
    assert start() == (1106, False)


FINGERPRINTS = """
import importlib, sys
from camloom.runtime.kernel_cache import KernelCache, fingerprint
for name in sys.argv[1:]:
    for key, value in vars(importlib.import_module(name)).items():
        if isinstance(getattr(value, "_cache", None), KernelCache):
            print(name, key, fingerprint(value).hex())
"""


def test_camloom_s_own_kernels_have_the_same_fingerprints_in_every_process():
    """One that held an address would be compiled at every start."""
    root = Path(camloom.__file__).parent
    files = [path for path in root.rglob("*.py") if {"@kernel", "@brief"} & set(path.read_text().splitlines())]
    modules = [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in files]
    command = [sys.executable, "-c", FINGERPRINTS, *modules]
    first, second = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": x}) for x in "12")
    assert first == second and len(first.splitlines()) >= len(modules) > 10
