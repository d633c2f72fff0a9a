"""What would grow over days."""

import gc
import itertools
import os
import socket
import time
import weakref
from contextlib import closing, suppress

import psutil
import pytest

from camloom.diagnose.simulation import Simulation, footage_of
from camloom.memory import host_bytes
from camloom.video.camera import Camera
from camloom.video.ipc.link import Link
from camloom.video.ipc.messages import WINDOW_BYTES, Down, Start, Stop
from camloom.video.reader import camera as reading
from camloom.video.sources import resolve
from tests.live import Running, Server, TcpCamera, readers, transport_stream, wait_for
from tests.media import packets_of, spot_pipeline, write_video
from tests.memory import in_use
from tests.needs import DEVICES
from tests.video.driving import Driven
from tests.video.rtsp import MediaMtx, Publisher

MIB = 1 << 20


@pytest.fixture
def no_gc():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def usage(process):
    held = in_use() if process.pid == os.getpid() else host_bytes(process.pid)
    return held, process.num_threads(), process.num_fds()


def reconnect(url, rounds, hang_up_at=None):
    """A reader's thread and its decoding, in this thread, for many connections. Gives what grew after the 100th."""
    (source,) = resolve(url)
    marks, downs = [], itertools.count(1)

    def post(reports):
        driven.receive(camera, *reports)
        driven.run()
        while driven._commands:
            reader.grant(getattr(driven._commands.pop(), "amount", 0))
        if isinstance(reports[-1], Down):
            driven.frames.clear()
            if (count := next(downs)) in (100, rounds):
                marks.append(usage(psutil.Process()))
            if count == rounds:
                reader.stop()
        elif len(driven.frames[camera]) == hang_up_at:
            reader.reconnect("enough")

    with Driven() as driven:
        camera, reader = driven.new_camera(live=True), reading.CameraReader(Start(0, source, WINDOW_BYTES, 0), post)
        reader.run()
    return camera.counters, [after - before for before, after in zip(*marks, strict=True)]


@pytest.mark.parametrize("kind", ["rtsp", "faulty"])
def test_500_reconnects_without_the_garbage_collector(kind, tmp_path, monkeypatch, no_gc):
    monkeypatch.setattr(reading, "_FIRST_RETRY_S", 0)
    clip = write_video(tmp_path / "clip.h264", 10, params="bframes=0:keyint=1")
    stream = b"".join(transport_stream(clip))
    answers = itertools.cycle([stream, b"", stream[: len(stream) // 2], b"nonsense" * 500])

    def serve(client, _):
        client.sendall(next(answers))
        client.shutdown(socket.SHUT_WR)

    if kind == "rtsp":
        with MediaMtx(tmp_path) as server, Publisher(server, "open", clip, fps=500) as publisher:
            camera, (memory, threads, descriptors) = reconnect(publisher.url, 500, hang_up_at=1)
    else:
        with Server(serve) as server:
            camera, (memory, threads, descriptors) = reconnect(server.url, 500)
    assert camera.reconnects >= (490 if kind == "rtsp" else 240)
    assert memory < 4 * MIB  # 10 KiB a round; one decoder takes a hundred times that
    assert max(threads, descriptors) <= 3  # the test's server may not have let go of its last clients yet


def test_a_reader_gives_back_what_its_cameras_used(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "128")  # the default with 16 cores
    footage = footage_of(resolve(write_video(tmp_path / "clip.mp4", 10, (1920, 1080))), 10)
    with closing(Simulation(footage)) as simulation, closing(Link()) as link, Driven() as driven:
        (source,), known = resolve(simulation.url), [driven.new_camera() for _ in range(32)]

        def listen():
            link.send([])
            with suppress(BlockingIOError):
                while data := os.read(link.fileno(), 1 << 20):
                    driven.take_in(data)

        def start(*cameras):
            waiting = set(cameras)

            def have_packets():
                listen()
                waiting.difference_update(x for x in cameras if known[x].counters.received)
                return not waiting

            link.send([Start(camera, source, WINDOW_BYTES, 0) for camera in cameras])
            wait_for(have_packets, "the first packets")

        def is_lean():
            listen()
            return host_bytes(link.pid) < before + 10 * MIB

        start(0)
        before = host_bytes(link.pid)
        start(*range(1, 31))
        start(31)  # whose blocks may lie above theirs
        link.send([Stop(camera) for camera in range(1, 31)])
        wait_for(is_lean, lambda: f"10 MiB more than at first, from {(host_bytes(link.pid) - before) / MIB:.0f}")


@pytest.mark.parametrize("device", DEVICES)
def test_1000_cameras_come_and_go(device, tmp_path, no_gc):
    file, marks = write_video(tmp_path / "clip.mp4", 10, (160, 120)), []
    streams = weakref.WeakSet()
    with Server() as mute, Running(spot_pipeline(device, keep_open=True, loop=True, timeout=600)) as run:
        for turn in range(40):
            names = [f"camera {turn}.{index}" for index in range(25)]
            for index, name in enumerate(names):
                run.pipeline.add_camera(name, mute.url if index % 5 == 0 else file)
            run.more(1, *(name for index, name in enumerate(names) if index % 5))
            streams.update(
                x for thread in run.pipeline._runner._camera_set._threads for x in list(thread._streams.values())
            )
            for name in names:
                run.pipeline.remove_camera(name)
            if turn in (14, 39):
                wait_for(lambda: not streams and all(reader.num_fds() <= 5 for reader in readers()), "the clean-up")
                run.frames.clear()
                marks.append([usage(process) for process in (psutil.Process(), *readers())])
        run.until(lambda: not any(type(x) is Camera and x.name.startswith("camera ") for x in gc.get_objects()))
        assert run.pipeline.stats() == {}
    for before, after in zip(*marks, strict=True):
        assert after[0] - before[0] < 16 * MIB
        assert after[1] - before[1] <= 5  # threads that are on their way out
        assert after[2] - before[2] <= 5


@pytest.mark.parametrize("device", DEVICES)
def test_a_backlog_is_dropped_and_not_kept(device, tmp_path):
    packets, in_flight = packets_of(write_video(tmp_path / "clip.h264", 160)), []
    slow = {"probe": lambda frames: time.sleep(0.1 * len(frames)), "batch": 2, "timeout": 30}
    with (
        TcpCamera(packets, fps=100) as camera,
        Running(spot_pipeline(device, cameras={"fast": camera.url}, **slow)) as run,
    ):
        run.until(lambda: run.stats("fast").received > 100)
        before = in_use()
        run.until(lambda: in_flight.append((stats := run.stats("fast")).in_flight) or stats.received > 500)
        grown = in_use() - before
    assert grown < 20 * MIB  # kept, the frames would take 44
    assert sorted(in_flight)[len(in_flight) // 2] < 130  # 1 s of packets, a GOP, and the batches
    assert run.stats("fast").dropped > 250


def test_a_camera_that_is_replaced_leaves_its_reader_to_the_next(tmp_path):
    clip = write_video(tmp_path / "a.mp4", 10)
    with spot_pipeline(cameras=dict.fromkeys("ab", clip), loop=True, decode_threads=4) as each, Running(each) as run:
        before = set(readers())
        for old, new in itertools.pairwise("bcde"):
            run.more(3, old)
            each.remove_camera(old)
            each.add_camera(new, clip)
        run.more(3, "a", "e")
        assert set(readers()) == before and len(before) == 2
