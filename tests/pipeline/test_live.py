"""Live cameras on loopback."""

import functools
import http.server
import threading
import time

import pytest

from tests.live import TcpCamera, refusing_port
from tests.media import assert_shows, packets_of, spot_pipeline, write_video
from tests.needs import DEVICES

on_devices = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(scope="module")
def packets(tmp_path_factory):
    return packets_of(write_video(tmp_path_factory.mktemp("live") / "loop.h264", 160))


@on_devices
def test_overload_drops_frames_but_corrupts_none(device, packets):
    with (
        TcpCamera(packets, fps=100) as camera,
        spot_pipeline(device, cameras={"fast": camera.url}, batch=2) as pipeline,
    ):
        numbers = []
        for frame in pipeline:
            assert_shows(frame, frame.frame)
            numbers.append(frame.frame)
            time.sleep(0.1)
            if frame.frame > 300:
                pipeline.stop()
    stats = pipeline.stats()["fast"]
    assert numbers == sorted(set(numbers))
    assert stats.processed == len(numbers) < 200
    assert stats.dropped > 100
    assert stats.received == stats.processed + stats.skipped + stats.dropped


@on_devices
def test_frame_numbers_keep_rising_across_reconnects(device, packets, caplog):
    with (
        TcpCamera(packets, frames=32) as camera,
        spot_pipeline(device, cameras={"gate": camera.url}, max_frames=80) as pipeline,
    ):
        frames = list(pipeline)
    numbers = [frame.frame for frame in frames]
    assert len(numbers) == 80
    assert numbers == sorted(set(numbers))
    for frame in frames:
        assert_shows(frame, frame.frame)
    assert pipeline.stats()["gate"].reconnects >= 2
    assert 'camera "gate" is down: the stream ended' in caplog.text
    assert "software" not in caplog.text


def test_an_unreachable_camera_is_retried_and_stalls_no_other(tmp_path, caplog):
    with refusing_port() as port:
        cameras = [f"rtsp://admin:s3cr@t@127.0.0.1:{port}/live", write_video(tmp_path / "clip.mp4")]
        with spot_pipeline(cameras=cameras) as pipeline:
            threading.Thread(target=stop_when_settled, args=(pipeline,)).start()
            assert len(list(pipeline)) == 30
    down = pipeline.stats()[f"127.0.0.1:{port}/live"]
    assert (down.state, down.problem) == ("reconnecting", "Connection refused")
    assert caplog.text.count("is down") == 1
    assert "s3cr" not in caplog.text + repr(pipeline.stats())


def stop_when_settled(pipeline):
    for _ in range(600):
        down, file = pipeline.stats().values()
        if down.state == "reconnecting" and file.processed == 30:
            break
        time.sleep(0.1)
    time.sleep(1)  # for a few more attempts
    pipeline.stop()


def test_a_recording_over_http_is_a_file(tmp_path):
    write_video(tmp_path / "clip.mp4", 100, muxer={"movflags": "faststart"})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            with spot_pipeline(cameras=[f"http://127.0.0.1:{server.server_port}/clip.mp4"]) as pipeline:
                assert [frame.frame for frame in pipeline] == list(range(100))
        finally:
            server.shutdown()
