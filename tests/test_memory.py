"""What counts as host memory."""

import gc
import mmap
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from camloom.memory import held_bytes, host_bytes
from camloom.pipeline.health.resources import Resources
from tests import memory

SIZE = 64 << 20


@pytest.fixture(autouse=True)
def no_garbage():
    """What earlier tests left must not be freed between two readings."""
    gc.collect()


@pytest.fixture
def gained():
    """In whole SIZEs, by what a pipeline reports."""
    with closing(Resources(None)) as resources:
        memory.in_use()
        before = resources.read([])["host_bytes"]
        yield lambda: round((resources.read([])["host_bytes"] - before) / SIZE)


@pytest.mark.parametrize("flags", [mmap.MAP_PRIVATE, mmap.MAP_SHARED], ids=["private", "shared"])
def test_private_and_shared_memory_count(flags, gained):
    with mmap.mmap(-1, SIZE, flags) as pages:  # not malloc, which may give pages that are resident already
        np.frombuffer(pages, np.uint8).fill(1)
        assert gained() == 1


def test_a_mapped_file_does_not_count(tmp_path, gained):
    if subprocess.check_output(["stat", "--file-system", "--format=%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("a file in tmpfs is shared memory")
    with (tmp_path / "file").open("wb") as file:
        file.truncate(SIZE)
    mapped = np.memmap(tmp_path / "file", mode="r")
    assert not mapped.any()
    assert gained() == 0


@pytest.mark.parametrize(
    ("status", "kib"),
    [
        (b"VmRSS:\t 700 kB\nRssAnon:\t 100 kB\nRssFile:\t 400 kB\nRssShmem:\t 200 kB\nVmSwap:\t 50 kB\n", 350),
        (b"Name:\tpython\nVmSize:\t9000 kB\nVmRSS:\t700 kB\nThreads:\t3\n", 700),
        (b"Name:\tpython\nState:\tZ (zombie)\n", 0),
    ],
    ids=["swapped", "gvisor", "ended"],
)
def test_each_kind_of_status(status, kib):
    assert held_bytes(status) == kib << 10


def test_readers_are_added_and_one_that_is_gone_is_passed_over():
    script = f"kept = b'x' * {SIZE}; print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with closing(Resources(None)) as resources:
        with subprocess.Popen([sys.executable, "-c", script], **pipes) as reader:
            reader.stdout.readline()
            both = resources.read([reader.pid])["host_bytes"]
            reader.communicate(b"\n")
        alone = resources.read([reader.pid])["host_bytes"]
    assert round((both - alone) / SIZE) == 1
    assert alone == pytest.approx(host_bytes(os.getpid()), abs=SIZE / 8)


def test_a_leak_shows_even_where_earlier_tests_left_free_pages():
    left = [np.ones(1 << 16, np.uint8) for _ in range(2 * SIZE >> 16)]
    del left[:-1]
    before = memory.in_use()
    leak = np.ones(SIZE, np.uint8)
    assert round((memory.in_use() - before) / leak.nbytes) == 1
