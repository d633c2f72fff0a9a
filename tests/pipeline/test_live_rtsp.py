"""Cameras behind a real RTSP server."""

import os
import random
from contextlib import ExitStack
from itertools import pairwise
from urllib.parse import quote

import pytest

from tests.live import Running, Server, readers, wait_for
from tests.media import assert_shows, level, spot_pipeline, write_video
from tests.needs import DEVICES
from tests.video.rtsp import PASSWORD, USER, MediaMtx, Publisher, relay

on_devices = pytest.mark.parametrize("device", DEVICES)
FRAMES = 160  # whole GOPs of 10, and whole rounds of the 32 pictures


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MediaMtx(tmp_path_factory.mktemp("rtsp")) as server:
        yield server


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("rtsp") / "clip.h264", FRAMES)


@pytest.fixture(scope="module")
def healthy(server, clip):
    with Publisher(server, "open", clip) as publisher:
        yield publisher.url


def shown(frame):
    """Which of the 32 pictures it is."""
    return round((frame.objects[0].score * 255 - level(0)) / 5)


def assert_one_connection(frames, fps=50):
    """Pictures, numbers and times all advance together."""
    first = frames[0]
    for frame in frames:
        assert_shows(frame, shown(first) + frame.frame - first.frame)
    for before, frame in pairwise(frames[1:]):  # FFmpeg loses the first packet's time
        assert frame.pts_s - before.pts_s == pytest.approx((frame.frame - before.frame) / fps, abs=1e-4)


@on_devices
@pytest.mark.parametrize(("codec", "suffix"), [("libx264", "h264"), ("libx265", "hevc")])
def test_both_codecs_over_both_transports_joined_in_mid_gop(device, codec, suffix, server, tmp_path, caplog):
    clip = write_video(tmp_path / f"clip.{suffix}", FRAMES, codec=codec, params="bframes=0:repeat-headers=1")
    with Publisher(server, f"open-{suffix}-{device}", clip) as camera:
        cameras = {name: {"source": camera.url, "transport": name} for name in ("tcp", "udp")}
        with Running(spot_pipeline(device, cameras=cameras, timeout=30)) as run:
            run.more(40)
    for name, frames in run.frames.items():
        assert f"'open-{suffix}-{device}', with {name.upper()}" in server.log()
        assert_one_connection(frames)
        assert shown(frames[0]) % 2 == frames[0].frame % 2  # number 0 is a keyframe, and those show even pictures
        assert (run.stats(name).video, run.stats(name).errors) == (f"{suffix} 320x240", 0)
    assert "software" not in caplog.text


@on_devices
def test_headers_only_in_the_sdp(device, server, clip):
    def bare(_, data):
        return b"".join(b"\0\0\1" + unit for unit in data.split(b"\0\0\1")[1:] if unit[0] & 0x1F not in (7, 8))

    with (
        Publisher(server, f"open-bare-{device}", clip, edit=bare) as camera,
        Running(spot_pipeline(device, cameras={"bare": camera.url}, timeout=30)) as run,
    ):
        run.more(25)
    assert_one_connection(run.frames["bare"])


def test_auto_finds_the_transport_that_works(server, healthy, clip, tmp_path):
    with (
        MediaMtx(tmp_path, ["udp"]) as only_udp,
        Publisher(only_udp, "open", clip) as camera,
        Server(relay(server.port)) as firewall,
        Server(relay(server.port, refuse=400)) as rude,
    ):
        blocked = f"rtsp://127.0.0.1:{firewall.port}/open"
        working = {"only udp": camera.url, "blocked": blocked, "rude": f"rtsp://127.0.0.1:{rude.port}/open"}
        forced = {
            "forced tcp": {"source": camera.url, "transport": "tcp"},
            "forced udp": {"source": blocked, "transport": "udp", "timeout": 1},
        }
        with Running(spot_pipeline(cameras=working | forced)) as run:
            run.more(10, *working)
            run.until(lambda: run.stats("forced udp").problem == "nothing arrived for 1 s")
            run.until(lambda: "try transport udp" in (run.stats("forced tcp").problem or ""))
    assert [run.stats(name).received for name in forced] == [0, 0]


def test_a_password_works_and_never_shows(server, clip, caplog):
    with Publisher(server, "locked", clip) as camera:
        words = {"right": quote(PASSWORD, safe=""), "wrong": "hunter3"}
        cameras = {name: camera.url.replace("//", f"//{USER}:{word}@") for name, word in words.items()}
        with Running(spot_pipeline(cameras=cameras)) as run:
            run.more(5, "right")
            run.until(lambda: "401 Unauthorized" in (run.stats("wrong").problem or ""))
            commands = [reader.cmdline() for reader in readers()]
    assert commands
    assert "hunter" not in caplog.text + repr([run.pipeline.stats(), commands, run.frames])


def test_three_kinds_of_silence_time_out_and_hold_up_nobody(server, healthy, clip):
    with ExitStack() as stack:
        mute = stack.enter_context(Server(scheme="rtsp"))
        empty = stack.enter_context(Publisher(server, "open-empty", clip, edit=lambda *_: None))
        quiet = stack.enter_context(Publisher(server, "open-quiet", clip))
        bad = {"mute": mute.url, "empty": empty.url, "quiet": quiet.url}
        cameras = {name: {"source": url, "timeout": "700ms"} for name, url in bad.items()} | {"good": healthy}
        run = stack.enter_context(Running(spot_pipeline(cameras=cameras, timeout=30, decode_threads=1)))
        run.more(20, "quiet")
        sound, quiet.edit = quiet.edit, lambda *_: None
        run.until(lambda: {run.stats(name).problem for name in bad} == {"nothing arrived for 0.7 s"})
        run.until(lambda: mute.connections >= 3 and server.log().count("from path 'open-empty'") >= 3)
        quiet.edit = empty.edit = sound
        run.more(10, "quiet", "empty", "good")
    assert_one_connection(run.frames["good"])
    assert (run.stats("good").reconnects, run.stats("good").errors) == (0, 0)
    assert run.stats("quiet").reconnects >= 1


@on_devices
def test_down_at_the_start_then_its_server_dies_then_its_reader(device, clip, tmp_path, caplog):
    with MediaMtx(tmp_path) as server, Publisher(server, "open", clip) as camera:
        server.stop()
        with Running(spot_pipeline(device, cameras={"gate": camera.url}, timeout=30)) as run:
            for _ in range(2):
                run.until(lambda: run.stats("gate").problem == "Connection refused")
                server.start()
                run.more(20)
                server.stop()
            server.start()
            run.until(lambda: run.stats("gate").reconnects == 3)
            (reader,) = readers()
            reader.kill()
            run.until(lambda: run.stats("gate").reconnects == 4)
            run.more(10)
            assert (run.stats("gate").state, run.stats("gate").problem) == ("running", None)
    for frame in run.frames["gate"]:
        assert_shows(frame, shown(frame))
    assert caplog.text.count("is down") == 4
    assert "its reader process ended" in caplog.text


@on_devices
def test_a_cut_packet_spoils_only_its_own_gop(device, server, clip):
    def cut(index, data):
        return data[: len(data) // 2] if index % 32 == 0 and index % 10 else data

    with (
        Publisher(server, f"open-cut-{device}", clip, edit=cut, fps=100) as camera,
        Running(spot_pipeline(device, cameras={"cut": camera.url}, timeout=30)) as run,
    ):
        run.more(120)
    keyframes = [frame for frame in run.frames["cut"] if frame.frame % 10 == 0]
    assert len(keyframes) > 3
    for frame in keyframes:
        assert_shows(frame, shown(keyframes[0]) + frame.frame - keyframes[0].frame)
    assert run.stats("cut").errors > 0
    assert run.stats("cut").reconnects == 0


@on_devices
def test_sizes_change_and_the_clock_jumps_within_one_connection(device, server, tmp_path):
    sizes = [(320, 240), (640, 360), (160, 120)]
    clips = [write_video(tmp_path / f"{size[0]}.h264", 10, size) for size in sizes]

    def ticks(index):  # forwards by an hour; then by 2**32 less an hour, which RTP's 32 bits make a jump back
        return 1800 * index + (index // 14 << 32) + (index // 7 % 2) * 3600 * 90_000

    with (
        Publisher(server, f"open-sizes-{device}", *clips, ticks=ticks) as camera,
        Running(spot_pipeline(device, cameras={"zoom": camera.url}, timeout=30)) as run,
    ):
        run.more(70)
    frames = run.frames["zoom"]
    offset = sizes.index((frames[0].width, frames[0].height)) - frames[0].frame // 10
    for frame in frames:
        assert_shows(frame, frame.frame % 10, sizes[(frame.frame // 10 + offset) % 3])
    assert {(frame.width, frame.height) for frame in frames} == set(sizes)
    assert all(0 < after.pts_s - before.pts_s < 30 for before, after in pairwise(frames))
    assert run.stats("zoom").reconnects == 0


@pytest.mark.parametrize("from_the_start", [True, False])
def test_nothing_but_noise_is_a_problem_and_is_reconnected(from_the_start, server, clip):
    def noise(index, _):
        return b"\0\0\0\1\x41" + bytes(random.Random(index).choices(range(1, 4), k=300))

    with Publisher(server, f"open-noise-{from_the_start}", clip) as camera:
        sound = camera.edit
        camera.edit = noise if from_the_start else sound
        with Running(spot_pipeline(cameras={"noise": camera.url}, timeout=0.4)) as run:
            run.more(0 if from_the_start else 10)
            camera.edit = noise
            run.until(lambda: run.stats("noise").problem == "its data gave no frame for 2.4 s")
            camera.edit = sound
            run.until(lambda: run.stats("noise").state == "running")
    assert run.stats("noise").reconnects >= 1


def test_removing_a_camera_frees_its_thread_and_sockets_however_it_is_stuck(server, healthy, clip, tmp_path):
    os.mkfifo(tmp_path / "pipe.ts")
    with ExitStack() as stack:
        mute = [stack.enter_context(Server(scheme=scheme)) for scheme in ("rtsp", "http", "tcp", "rtmp")]
        empty = stack.enter_context(Publisher(server, "open-never", clip, edit=lambda *_: None))
        quiet = stack.enter_context(Publisher(server, "open-stops", clip))
        run = stack.enter_context(Running(spot_pipeline(cameras={"good": healthy}, timeout=600, decode_threads=1)))
        run.more(1)
        (reader,) = readers()
        before = reader.num_threads(), reader.num_fds()
        for index, source in enumerate([*(each.url for each in mute), empty.url, tmp_path / "pipe.ts"]):
            run.pipeline.add_camera(f"stuck {index}", source)
        for transport in ("tcp", "udp"):
            run.pipeline.add_camera(transport, quiet.url, transport=transport)
        run.more(5, "tcp", "udp")
        quiet.edit = lambda *_: None
        wait_for(lambda: all(each.connections for each in mute) and "from path 'open-never'" in server.log())
        run.more(15, "good")
        assert reader.num_threads() == before[0] + 8
        for name in set(run.pipeline.stats()) - {"good"}:
            run.pipeline.remove_camera(name)
        wait_for(lambda: (reader.num_threads(), reader.num_fds()) == before, "the reader as it was", 20)
        run.more(5)
    assert run.stats("good").reconnects == 0
