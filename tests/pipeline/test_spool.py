"""The spool on its own: order, bounds, restarts, damage, and runs that share a folder."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from camloom.errors import OutputError
from camloom.pipeline.sinks import spool as spools
from camloom.pipeline.sinks.spool import Spool
from tests.live import wait_for

FORMAT_1 = Path(__file__).with_name("format1.spool")  # the batches [0, 1], [2, 3, 4] and [5], the first delivered


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(spools, "FLUSH_S", 0)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "spool" / "sink"


def lines(*numbers):
    return b"".join(b'{"frame":%d}\n' % number for number in numbers)


def opened(folder):
    (spool := Spool("the sink")).open(folder)
    return spool


def closed(spool):
    spool.close(False, lambda: False)
    return spool.read()[:3]


def drained(spool):
    batches = []
    while batch := spool.take():
        batches.append(batch.lines)
        spool.settle(batch, batch.unsettled)
    return batches


def left(folder, data):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "000000000001-00000000.spool").write_bytes(data)


def test_format_1_opens(folder):
    left(folder, FORMAT_1.read_bytes())
    assert drained(spool := opened(folder)) == [lines(2, 3, 4), lines(5)]
    assert closed(spool) == (4, 0, 0)
    assert not list(folder.iterdir())


def test_a_newer_format_is_refused_and_kept(folder):
    left(folder, data := FORMAT_1.read_bytes().replace(b"\n\x01\0", b"\n\x02\0", 1))
    with pytest.raises(OutputError, match="has format 2, and this camloom reads 1"):
        opened(folder)
    assert [path.read_bytes() for path in folder.iterdir()] == [data]


def test_a_batch_comes_again_until_it_and_all_before_it_are_settled(folder):
    spool = opened(folder)
    for batch in (lines(0), lines(1, 2), lines(3)):
        spool.put(batch)
    for _ in range(3):
        spool.settle(spool.take(), 1)
    assert closed(spool) == (3, 0, 1)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]
    (spool := opened(folder)).put(lines(4))
    assert drained(spool) == [lines(1, 2), lines(3), lines(4)]
    assert (closed(spool), spool.shortfall()) == ((4, 0, 0), None)


def test_kill_9_over_many_files(folder):
    program = """if True:
        import os, pathlib, sys
        from camloom.pipeline.sinks import spool
        spool.MAX_BYTES = 64_000
        (queue := spool.Spool("")).open(pathlib.Path(sys.argv[1]))
        for number in range(1000):
            queue.put(b'{"frame":%d}\\n' % number)
        for _ in range(100):
            queue.settle(queue.take(), 1)
        queue.take()
        os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", program, folder], check=False).returncode == -signal.SIGKILL
    assert len(list(folder.iterdir())) > 10
    assert drained(spool := opened(folder)) == [lines(number) for number in range(100, 1000)]
    assert closed(spool) == (900, 0, 0)


@pytest.mark.parametrize(
    ("damage", "delivered", "lost"),
    [
        (lambda data: data[:-5], [lines(2, 3, 4)], 1),
        (lambda data: data[:-30], [], 3),
        (lambda data: data[:-24] + bytes(24), [lines(2, 3, 4)], 1),
        (lambda data: data.replace(b":3}", b":9}"), [lines(5)], 3),
        (lambda data: bytes(24) + data[24:], [lines(0, 1), lines(2, 3, 4), lines(5)], 0),
        (lambda data: data[:30], [], 0),
        (lambda data: data[:7], [], 0),
    ],
)
def test_what_a_power_cut_damages_is_counted_and_never_delivered(damage, delivered, lost, folder):
    left(folder, damage(FORMAT_1.read_bytes()))
    (spool := opened(folder)).put(lines(6))
    assert drained(spool) == [*delivered, lines(6)]
    assert closed(spool)[1:] == (lost, 0)
    assert bool(spool.shortfall()) == bool(lost)


def test_the_disk_is_bounded_and_the_oldest_are_lost(folder, monkeypatch):
    monkeypatch.setattr(spools, "MAX_BYTES", 6400)
    spool = opened(folder)
    for number in range(1000):
        spool.put(lines(number))
    assert 6000 < sum(path.stat().st_size for path in folder.iterdir()) <= 6400
    _, lost, waiting, _ = spool.read()
    assert drained(spool) == [lines(number) for number in range(lost, 1000)]
    assert len(list(folder.iterdir())) == 1
    assert closed(spool) == (waiting, lost, 0)
    assert f"lost {lost} frames: its spool" in spool.shortfall()


def test_runs_that_share_a_folder(folder):
    first = opened(folder)
    first.put(lines(0))
    second = opened(folder)
    second.put(lines(10))
    first.put(lines(1))
    assert drained(second) == [lines(10)]
    second.put(lines(11))
    assert (closed(first), closed(second)) == ((0, 0, 2), (1, 0, 1))
    third, fourth = opened(folder), opened(folder)
    assert (drained(fourth), drained(third)) == ([], [lines(0), lines(1), lines(11)])
    assert (closed(third), closed(fourth)) == ((3, 0, 0), (0, 0, 0))


def test_a_full_disk_costs_nothing_while_the_sink_works(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    spool = opened(folder)
    spool.put(lines(0))
    monkeypatch.setattr(os, "pwrite", full)
    spool.put(lines(1))
    assert drained(spool) == [lines(0), lines(1)]
    monkeypatch.setattr(spools, "MAX_MEMORY_BYTES", 800)
    for number in range(100):
        spool.put(lines(number))
    assert 10 < spool.read().waiting < 40
    assert closed(spool) == (2, 100, 0)
    assert "No space left" in spool.shortfall()


def test_a_deleted_spool_is_not_said_to_be_kept(folder):
    (spool := opened(folder)).put(lines(0, 1))
    shutil.rmtree(folder)
    assert closed(spool) == (0, 2, 0)


def test_events_that_linger_are_forced_to_the_disk(folder, monkeypatch):
    synced = []
    monkeypatch.setattr(spools, "SYNC_S", 0.01)
    monkeypatch.setattr(spools, "sync", synced.append)
    (spool := opened(folder)).put(lines(0))
    assert wait_for(lambda: synced) == list(folder.iterdir())
    closed(spool)


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "spool").touch()
    with pytest.raises(OutputError, match="set state to a folder that can be written"):
        opened(tmp_path / "spool" / "sink")
