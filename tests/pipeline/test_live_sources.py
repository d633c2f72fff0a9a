"""MJPEG, MPEG-TS, looped files and webcams; the cap on frame rate; and fair shares."""

import itertools
import resource
import socket
import threading
import time
from contextlib import ExitStack
from itertools import pairwise

import av
import numpy as np
import pytest

from camloom import CamloomError
from camloom.video.ipc.messages import Packet
from camloom.video.reader.demux import demux
from camloom.video.source import Source
from camloom.video.sources import resolve
from tests.live import Running, Server, TcpCamera, paced, readers, refusing_port, sending, transport_stream
from tests.media import assert_shows, packets_of, spot_pipeline, write_video
from tests.needs import DEVICES

on_devices = pytest.mark.parametrize("device", DEVICES)
OK = b"HTTP/1.0 200 OK\r\nContent-Type: %s\r\n\r\n"


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("live") / "clip.h264", 160)


def mjpeg(folder, sizes, fps):
    files = [write_video(folder / f"{size[0]}.mjpeg", 8, size, "mjpeg", "yuvj420p") for size in sizes]
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
    parts = [head % len(jpeg) + jpeg + b"\r\n" for file in files for jpeg in packets_of(file)]
    kind = b"multipart/x-mixed-replace; boundary=frame"
    return Server(sending(lambda: itertools.cycle(parts), fps, OK % kind), "http")


@on_devices
def test_mjpeg_over_http_with_a_change_of_size(device, tmp_path):
    sizes = [(320, 240), (640, 360)]
    with (
        mjpeg(tmp_path, sizes, 40) as camera,
        Running(spot_pipeline(device, cameras={"old": camera.url}, timeout=30)) as run,
    ):
        run.more(30)
    for frame in run.frames["old"]:
        assert_shows(frame, frame.frame % 8, sizes[frame.frame // 8 % 2])
        assert frame.pts_s is None  # FFmpeg's would be made up


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_large_frames_come_whole_out_of_a_transport_stream(codec, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (12, 240, 320, 3), np.uint8)
    noise[::2, 100:] = 0  # some fit a PES packet's length field, and some do not
    path = write_video(tmp_path / "noise.ts", [av.VideoFrame.from_ndarray(x, "rgb24") for x in noise], codec=codec)
    with Server(lambda client, _: (client.sendall(path.read_bytes()), client.shutdown(socket.SHUT_WR))) as camera:
        live, stored = (
            [(x.pts_us, x.key, x.data) for x in demux(0, resolve(origin)[0]) if isinstance(x, Packet)]
            for origin in (camera.url, path)
        )
    sizes = sorted(len(data) for *_, data in stored)
    assert 1 << 15 < sizes[0] < 1 << 16 < sizes[-1] and live == stored


def test_a_cap_follows_arrivals_where_there_are_no_timestamps(tmp_path):
    with mjpeg(tmp_path, [(160, 120)], 100) as camera, Running(spot_pipeline(keep_open=True, timeout=30)) as run:
        began = time.monotonic()
        run.pipeline.add_camera("old", camera.url, max_fps=5)
        run.more(8)
    # By FFmpeg's 25 frames/s, every fifth would pass, and eight would take 0.4 s.
    assert len(run.frames["old"]) <= 5 * (time.monotonic() - began) + 1
    assert run.stats("old").skipped > 50


@on_devices
@pytest.mark.parametrize("scheme", ["tcp", "http", "udp"])
def test_mpeg_ts_joined_in_mid_gop_with_a_clock_that_jumps_both_ways(device, scheme, clip):
    early, late = transport_stream(clip, 10), transport_stream(clip, 5000)
    pieces = [(early if index // 13 % 2 else late)[index] for index in range(160)]
    with ExitStack() as stack:
        if scheme == "udp":
            url = stack.enter_context(Broadcast(pieces)).url
        else:
            header = OK % b"video/mp2t" if scheme == "http" else None
            serve = sending(lambda: itertools.islice(itertools.cycle(pieces), 3, None), 100, header)
            url = stack.enter_context(Server(serve, scheme)).url
        with Running(spot_pipeline(device, cameras={"ts": url}, timeout=30)) as run:
            run.more(60)
    frames = run.frames["ts"]
    for frame in frames if scheme != "udp" else ():  # a datagram may be lost, and its frame's number with it
        assert_shows(frame, frame.frame + 10)
    steps = [(after.pts_s - before.pts_s) / (after.frame - before.frame) for before, after in pairwise(frames)]
    assert sorted(steps)[len(steps) // 2] == pytest.approx(0.04)
    assert 0 < min(steps) <= max(steps) < 30
    assert run.stats("ts").reconnects == 0


class Broadcast:
    def __init__(self, pieces):
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind(("127.0.0.1", 0))
            self._address = probe.getsockname()
        self.url = f"udp://127.0.0.1:{self._address[1]}?localaddr=127.0.0.1"
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._send, args=(pieces,))

    def _send(self, pieces):
        with socket.socket(type=socket.SOCK_DGRAM) as out:
            for piece in paced(itertools.cycle(pieces), 100, self._done):
                for at in range(0, len(piece), 1316):
                    out.sendto(piece[at : at + 1316], self._address)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()


def test_a_stream_whose_video_stops_is_silent_whatever_else_it_sends(clip):
    padding = (b"\x47\x1f\xff\x10" + bytes(184)) * 20
    with (
        Server(sending(lambda: itertools.chain(transport_stream(clip)[:40], itertools.repeat(padding)), 200)) as camera,
        Running(spot_pipeline(cameras={"ts": camera.url}, timeout=0.5)) as run,
    ):
        run.until(lambda: run.stats("ts").problem == "nothing arrived for 0.5 s")
        run.until(lambda: run.stats("ts").reconnects)
    assert camera.connections >= 2


@on_devices
def test_looped_files_are_live_cameras(device, tmp_path):
    files = {
        "mp4": write_video(tmp_path / "a.mp4", 12),
        "b-frames": write_video(tmp_path / "b.mp4", 12, params="bframes=2"),
        "mkv": write_video(tmp_path / "c.mkv", 12, codec="libx265", params="bframes=2"),
        "avi": write_video(tmp_path / "d.avi", 12, params="bframes=2"),
        "ts": write_video(tmp_path / "e.ts", 12, params="bframes=2"),
        "raw": write_video(tmp_path / "f.h264", 12),
    }
    with Running(spot_pipeline(device, loop=True, keep_open=True)) as run:
        began = time.monotonic()
        for name, file in files.items():
            run.pipeline.add_camera(name, file)
        run.more(40)
    for name, frames in run.frames.items():
        stats = run.stats(name)
        assert (stats.live, stats.reconnects, stats.errors, stats.total) == (True, 0, 0, None), name
        assert stats.received <= 25 * (time.monotonic() - began) + 1, name
        for frame in frames:
            assert_shows(frame, frame.frame % 12)
            assert frame.pts_s == (None if name == "raw" else pytest.approx(frame.frame / 25, abs=0.002)), name


def test_a_looped_file_that_cannot_be_read_fails_and_is_not_retried(tmp_path):
    (tmp_path / "bad.mp4").write_bytes(b"not a video")
    with (
        spot_pipeline(cameras=[tmp_path / "bad.mp4"], loop=True, duration=60) as pipeline,
        pytest.raises(CamloomError, match="damaged or not a video"),
    ):
        pipeline.run()


def test_a_looped_file_is_still_protected_from_being_overwritten(tmp_path):
    file = write_video(tmp_path / "a.mp4", 2)
    with pytest.raises(CamloomError, match="also an input"):
        spot_pipeline(cameras=[file], loop=True, video=file, overwrite=True)


@on_devices
def test_a_cap_on_files_is_exact(device, clip, tmp_path):
    file = write_video(tmp_path / "a.mkv", 100, (160, 120), params="bframes=2")  # 4 s
    cameras = {"usual": file, "raw": clip} | {str(fps): {"source": file, "max_fps": fps} for fps in (0.5, 24, 25, 60)}
    with spot_pipeline(device, cameras=cameras, max_fps=10) as pipeline:
        frames = list(pipeline)
    stats = pipeline.stats()
    assert {name: each.processed for name, each in stats.items()} == {
        "usual": 40,
        "raw": 64,
        "0.5": 2,
        "24": 96,
        "25": 100,
        "60": 100,
    }
    assert all(each.received == each.processed + each.skipped and not each.dropped for each in stats.values())
    usual = [frame for frame in frames if frame.camera == "usual"]
    assert [frame.frame for frame in usual[:5]] == [0, 3, 5, 8, 10]
    for frame in usual:
        assert_shows(frame, frame.frame, (160, 120))


@on_devices
def test_under_overload_a_fast_camera_gets_no_more_than_a_slow_one(device, tmp_path):
    packets = packets_of(write_video(tmp_path / "small.h264", 160, (64, 48)))
    with ExitStack() as stack:
        cameras = {str(fps): stack.enter_context(TcpCamera(packets, fps)).url for fps in (40, 41, 80, 300)}
        slow = {"probe": lambda frames: time.sleep(0.02 * len(frames)), "batch": 2, "timeout": 30}
        with Running(spot_pipeline(device, cameras=cameras, **slow)) as run:
            run.more(5)
            before = {name: len(frames) for name, frames in run.frames.items()}
            run.more(25)
    shares = [len(run.frames[name]) - count for name, count in before.items()]
    assert max(shares) <= 1.5 * min(shares)
    assert all(run.stats(name).dropped for name in cameras)


def test_a_webcam_that_is_unplugged_or_no_camera_is_reported_and_retried(tmp_path):
    (tmp_path / "plain").write_bytes(b"x")
    cameras = {name: Source("webcam", (bytes(tmp_path / name),), name) for name in ("gone", "plain")}
    with Running(spot_pipeline(cameras=cameras)) as run:
        run.until(lambda: all(stats.state == "reconnecting" for stats in run.pipeline.stats().values()))
    assert run.stats("gone").problem == "No such file or directory"
    assert "ioctl" in run.stats("plain").problem


def test_nothing_from_the_network_opens_a_local_file(tmp_path):
    file = write_video(tmp_path / "private.ts")
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\n%s\n#EXT-X-ENDLIST\n"
    hls, moved = OK % b"application/vnd.apple.mpegurl", b"HTTP/1.0 302 Found\r\nLocation: %s\r\n\r\n"

    def answering(text, scheme="http"):
        def serve(client, _):
            if scheme == "http":
                client.recv(4096)
            client.sendall(text)
            client.shutdown(socket.SHUT_WR)

        return stack.enter_context(Server(serve, scheme)).url + (".m3u8" if text.startswith(hls) else "")

    with ExitStack() as stack:
        segment = answering(OK % b"video/mp2t" + file.read_bytes()) + ".ts"
        hostile = {
            "playlist": answering(hls + (playlist % f"file://{file}").encode()),
            "wrapped": answering(hls + (playlist % f"crypto+file://{file}").encode()),
            "redirect": answering(moved % f"file://{file}".encode()),
            "concat": answering(f"ffconcat version 1.0\nfile 'file:{file}'\n".encode(), "tcp"),
            "bare": answering((playlist % f"file://{file}").encode(), "tcp"),
        }
        honest = {"hls": answering(hls + (playlist % segment).encode()), "moved": answering(moved % segment.encode())}
        with Running(spot_pipeline(cameras=hostile | honest)) as run:
            run.more(5, *honest)
            run.until(lambda: all(run.stats(name).state == "reconnecting" for name in hostile))
    assert {name: run.stats(name).received for name in hostile} == dict.fromkeys(hostile, 0)


def test_a_reader_raises_its_limit_of_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with refusing_port() as port, Running(spot_pipeline(keep_open=True)) as run:
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
        try:
            run.pipeline.add_camera("down", f"tcp://127.0.0.1:{port}")
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        run.until(lambda: run.stats("down").problem)
        assert [x.rlimit(resource.RLIMIT_NOFILE)[0] for x in readers()] == [min(16384, limits[1])]
