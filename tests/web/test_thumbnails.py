"""Thumbnails: their pixels, and their cost."""

import gc
import io
import time
import weakref

import numpy as np
import pytest
from PIL import Image

from tests.live import TcpCamera, refusing_port
from tests.media import spot_pipeline, square
from tests.needs import DEVICES
from tests.web.serving import DOWN, RUNNING, running, staged, wait_for


def thumbnails():
    from camloom.web.pictures import thumbnails  # needs the extra

    return thumbnails


def pictures_in_memory():
    gc.collect()
    return sum(type(each).__name__ == "Thumbnail" for each in gc.get_objects())


@pytest.mark.parametrize("device", DEVICES)
def test_a_thumbnail_shows_the_frame_and_its_box(device, packets):
    with TcpCamera(packets) as camera, running(device, cameras={"a/b": camera.url}) as (_, client):
        for width in (160, 320):
            reply = wait_for(lambda w=width: (x := client.get("/api/thumbnail", name="a/b", width=w - 9)).body and x)
            assert reply.headers["Content-Type"] == "image/jpeg"
            rgb = np.asarray(Image.open(io.BytesIO(reply.body))).astype(int)
            assert rgb.shape == (width * 3 // 4, width, 3)
            x1, y1, x2, y2 = square(width, width * 3 // 4)
            row = rgb[(y1 + y2) // 2]
            assert row[(x1 + x2) // 2].min() > 70
            assert row[-10:].max() < 10
            assert np.ptp(row[x1 - 6 : x1 + 6], axis=1).max() > 20  # the frame is grey, and only the box has colour


def test_the_rate_is_limited_and_nothing_is_made_unasked():
    with staged({str(index): RUNNING for index in range(8)}) as (pipeline, client):
        client.metrics(), client.cameras(), client.get("/")
        assert pipeline.snapshots == []
        start = time.monotonic()
        for turn in range(60):
            assert client.get("/api/thumbnail", name=turn % 8, width=1280).status == 200
        assert 8 <= len(pipeline.snapshots) <= 5 * (time.monotonic() - start + 0.5) + 1


def test_a_dead_camera_is_asked_once():
    with staged({"gate": DOWN}) as (pipeline, client):
        assert [client.get("/api/thumbnail", name="gate", wait=x).status for x in ("false", "true")] == [204, 204]
        assert pipeline.snapshots == ["gate"]


def test_pictures_are_bounded_and_leave_with_their_cameras(monkeypatch):
    with staged({str(index): RUNNING for index in range(10)}) as (pipeline, client):
        size = len(client.get("/api/thumbnail", name=0, width=160).body)
        monkeypatch.setattr(thumbnails(), "MAX_BYTES", 4 * size)
        for name in range(10):
            assert client.get("/api/thumbnail", name=name, width=160).status == 200
        assert pictures_in_memory() == 4
        client.remove("9")
        assert pictures_in_memory() == 3
        pipeline.states.clear()  # as Python code would, behind the server's back
        wait_for(lambda: not pictures_in_memory())


def test_a_closed_server_lets_go_of_its_pipeline():
    with staged({"gate": RUNNING}) as (pipeline, client):
        assert client.get("/api/thumbnail", name="gate").status == 200
    reference = weakref.ref(pipeline)
    del pipeline
    assert (pictures_in_memory(), reference()) == (0, None)


def test_a_name_that_python_gives_to_another_camera_does_not_show_the_old_picture(packets):
    with (
        TcpCamera(packets) as camera,
        refusing_port() as port,
        running(cameras={"a": camera.url}) as (pipeline, client),
    ):
        old = wait_for(lambda: (x := client.get("/api/thumbnail", name="a")).body and x)
        assert client.cameras()["a"]["id"] == old.headers["Camera-Id"]
        pipeline.remove_camera("a")
        pipeline.add_camera("a", f"tcp://127.0.0.1:{port}")
        wait_for(lambda: (x := pipeline.health().totals)["received"] == x["processed"] + x["skipped"] + x["dropped"])
        assert client.get("/api/thumbnail", name="a", wait="false").status == 204
        assert client.cameras()["a"]["id"] != old.headers["Camera-Id"]


def test_a_removed_cameras_last_frames_are_not_its_successors_snapshot(clip):
    with refusing_port() as port, spot_pipeline(cameras={"a": clip}, batch=1) as pipeline:
        frames = iter(pipeline)
        next(frames)
        wait_for(lambda: pipeline.stats()["a"].waiting)
        pipeline.remove_camera("a")
        pipeline.add_camera("a", f"tcp://127.0.0.1:{port}")
        snapshot = pipeline.snapshot("a")
        assert next(frames).camera == "a"
        assert not snapshot.done()
