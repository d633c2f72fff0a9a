"""The API behind the console."""

import re
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

from camloom import Pipeline
from camloom.errors import ArgumentError, SourceError
from camloom.web import account_key
from tests.live import TcpCamera, refusing_port
from tests.media import packets_of
from tests.site.scenes import COLOURS, LEFT, MIDDLE, colour_model, colour_pipeline, pictures_of, stripes, write_scene
from tests.web.serving import Client, wait_for


@contextmanager
def served(pipeline):
    with pipeline:
        (thread := threading.Thread(target=pipeline.run)).start()
        try:
            yield Client(pipeline.address, account_key())
            assert thread.is_alive()
        finally:
            pipeline.stop()
            thread.join()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    video = write_scene(tmp_path_factory.mktemp("console") / "a.h264", [{"red": (40, 40), "green": (240, 40)}] * 10)
    with TcpCamera(packets_of(video), 25) as camera:
        yield camera.url


def test_changes_to_a_configs_camera_take_effect_and_are_kept(url, tmp_path):
    def start():
        return served(colour_pipeline(cameras={"a": {"source": url, "score": 0.99}}, serve=0, state=tmp_path))

    with start() as client:
        before = wait_for(lambda: client.cameras()["a"]["processed"] and client.cameras()["a"])
        assert client.change("a", zones={"left": {"points": LEFT, "dwell": "1m"}}, score=None).status == 204
        wait_for(lambda: client.cameras()["a"]["counts"] == {"left": {"inside": 1, "entered": 1, "left": 0}})
        assert client.cameras()["a"]["id"] == before["id"]
        for fields, words in (
            ({"lines": {"x": [[0, 0], [400, 100]]}}, "400,100 of .x. is outside its 320x240 frame"),
            ({"lines": {"x": [[-5, 0], [100, 100]]}}, "-5, outside the frame"),
            ({"classes": ["cat"]}, "which the model lacks"),
            ({"source": "/etc/passwd"}, "not a network URL"),
            ({"loop": True}, "is unknown"),
        ):
            reply = client.change("a", **fields)
            assert reply.status == 400 and re.search(words, reply.json["error"])
        assert client.change("a", paused=True).status == 204  # the only camera, and the run goes on
        assert client.cameras()["a"]["state"] == "paused"
    with start() as client:
        assert client.cameras()["a"]["state"] == "paused"
        assert client.change("a", paused=False, max_fps=5).status == 204
        wait_for(lambda: client.cameras()["a"]["counts"] == {"left": {"inside": 1, "entered": 2, "left": 1}})
        zones = {"left": {"points": LEFT, "dwell": 60}}
        assert client.get("/api/camera", name="a").json == {
            "name": "a",
            "host": url,
            "paused": False,
            "settings": {"zones": zones, "max_fps": 5},
            "zones": zones,
            "lines": {},
            "labels": COLOURS,
        }
        assert (client.remove("a").status, client.change("a", paused=True).status) == (204, 404)


def test_cameras_of_format_2_are_restored(tmp_path):
    shutil.copy(Path(__file__).with_name("cameras-format2.json"), tmp_path / "cameras.json")
    video = write_scene(tmp_path / "a.mp4", [{}] * 3)
    with served(colour_pipeline(cameras={"hall": video, "old": video}, serve=0, state=tmp_path)) as client:
        assert {name: x["state"] for name, x in client.cameras().items()} == {"hall": "paused", "gate": "paused"}
        assert client.get("/api/camera", name="hall").json["lines"] == {"door": {"points": MIDDLE}}


def test_a_config_with_a_point_outside_the_frame_is_refused(tmp_path):
    video = write_scene(tmp_path / "a.mp4", [{}] * 3)
    pipeline = colour_pipeline(cameras=[video], lines={"door": [[100, 0], [100, 1080]]})
    with pipeline, pytest.raises(SourceError, match=r"the point 100,1080 of .door. is outside its 320x240 frame"):
        pipeline.run()
    with pytest.raises(ArgumentError, match="outside the frame"):
        colour_pipeline(cameras=[video], region=[[-10, 0], [100, 0], [100, 100]])


def test_the_config_file_gives_the_same_pipeline_and_no_secret(url, tmp_path, monkeypatch):
    onnx.save(colour_model(), model := tmp_path / "m.onnx")
    settings = {
        "record": {"to": tmp_path, "keep": "30d"},
        "models": {"more": {"model": model, "head": "yolov5", "every": 2}},
    }
    with refusing_port() as port:
        secrets = {"CAMERA_GATE_PASSWORD": "hun@ter2", "CAMERA_A_B_URL": f"http://127.0.0.1:{port}/x?key=hunter3"}
        secrets["CAMLOOM_WEBHOOK"] = f"http://127.0.0.1:{port}/hunter4"
        first = colour_pipeline(model=model, serve=0, keep_open=True, webhook=secrets["CAMLOOM_WEBHOOK"], **settings)
        with served(first) as client:
            client.add(name="gate", source=f"rtsp://me:hun%40ter2@127.0.0.1:{port}/live", timeout=9, region=LEFT)
            client.add(name="a: ${b}", source=secrets["CAMERA_A_B_URL"], lines={"no": MIDDLE}, tls={"verify": False})
            (config := tmp_path / "all.yaml").write_bytes(client.get("/api/config").body)
            assert b"ter2" not in client.get("/api/camera", name="gate").body
        assert not re.search("ter[234]", config.read_text())
        for pair in secrets.items():
            monkeypatch.setenv(*pair)
        with Pipeline.from_yaml(config, state=tmp_path / "other") as second:
            assert replace(second.settings, state=None, models=()) == replace(
                first.settings, models=(), record=second.settings.record
            )
            assert (second.settings.record.keep, second.settings.models[0].every) == (30 * 86400, 2)
            for one, other in zip(first._runner.cameras(), second._runner.cameras(), strict=True):
                assert (one.name, one.source) == (other.name, other.source)


@pytest.mark.parametrize("blur", [None, "blue"])
def test_an_address_is_tried(url, tmp_path, blur):
    with served(colour_pipeline(serve=0, keep_open=True, blur=blur)) as client, refusing_port() as port:
        (picture := tmp_path / "a.jpg").write_bytes(client.call("POST", "/api/try", {"source": url}).body)
        assert (stripes(*pictures_of(picture), 40, 40) < 4) == bool(blur)
        reply = client.call("POST", "/api/try", {"source": f"rtsp://me:hunter2@127.0.0.1:{port}/a"})
        assert reply.status == 422 and "refused" in reply.json["error"] and b"hunter2" not in reply.body
        assert client.call("POST", "/api/try", {"source": str(picture)}).status == 400
        assert client.cameras() == {}


def test_the_model_is_swapped_and_every_route_is_guarded(url, tmp_path):
    onnx.save(colour_model(0.5), model := tmp_path / "m.onnx")
    (tmp_path / "bad.onnx").write_text("<html>")
    with served(colour_pipeline(cameras={"a": url}, serve=0, record=tmp_path / "clips")) as client:
        for fields, status in (
            ({"model": str(tmp_path / "bad.onnx")}, 422),
            ({"model": "/etc/passwd"}, 400),
            ({"model": str(model), "head": "evil.py:run"}, 400),
            ({"model": str(model), "labels": "/etc/passwd"}, 400),
            ({"model": str(model), "trust": True}, 400),
            ({"model": str(model), "labels": ["x", "y", "z"]}, 200),
        ):
            assert client.call("PUT", "/api/model", fields).status == status
        assert client.get("/api/camera", name="a").json["labels"] == ["x", "y", "z"]
        for path in ("../m.onnx", f"../2026-01-01/120000_{'0' * 16}_1.jpg", str(model)):
            assert client.get("/api/recording", path=path).status == 400
        routes = [("PATCH", "cameras"), ("POST", "try"), ("PUT", "model")]
        for method, route in routes + [
            ("GET", x) for x in ("camera", "live", "config", "events", "recording", "counts")
        ]:
            assert Client(client.address).call(method, f"/api/{route}", {}, name="a").status == 401
            assert client.send(method, f"/api/{route}", "{}", {"Origin": "http://elsewhere.example"}).status == 403
