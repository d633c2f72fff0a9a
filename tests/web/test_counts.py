"""The counts of zones, lines and sinks, in the camera API and the metrics."""

from dataclasses import replace

from camloom.pipeline.sinks.delivery import Delivery
from tests.live import TcpCamera
from tests.web.serving import NAMES, RUNNING, running, staged, wait_for


def test_a_camera_is_added_with_regions_and_takes_their_series_with_it(packets):
    zones = {"spot": [[0.2, 0.6], [0.6, 0.6], [0.6, 0.9], [0.2, 0.9]], "corner": "0,0 40,0 0,40"}
    with running(track=True) as (_, client), TcpCamera(packets) as camera:
        lines = {"door": {"points": "0,9 99,9", "classes": ["unicorn"]}}
        for mistake, words in (({"zones": {"a": "0,0 9,9"}}, "3 different points"), ({"lines": lines}, "model lacks")):
            refusal = client.add(name="gate", source=camera.url, **mistake)
            assert (refusal.status, words in refusal.json["error"]) == (400, True), refusal
        assert client.add(name="gate", source=camera.url, zones=zones, lines=["door=0,9 99,9"]).status == 201
        counts = wait_for(lambda: (x := client.cameras()["gate"]["counts"]) and x["spot"]["inside"] and x)
        assert counts == {
            "spot": {"inside": 1, "entered": 1, "left": 0},
            "corner": {"inside": 0, "entered": 0, "left": 0},
            "door": {"in": 0, "out": 0},
        }
        assert client.metrics()["camloom_zone_inside", "gate", "spot"] == 1
        assert client.remove("gate").status == 204
        assert [key for key in client.metrics() if "gate" in key] == []


def test_each_count_has_its_series_whatever_the_name():
    zone, line = {"inside": 1, "entered": 5, "left": 4}, {"in": 7, "out": 2}
    cameras = {"a": replace(RUNNING, counts=dict.fromkeys(NAMES, zone)), "c": RUNNING}
    cameras["b"] = replace(RUNNING, counts=dict.fromkeys(NAMES, line))
    wanted = {}
    for name in NAMES:
        wanted["camloom_zone_inside", "a", name] = 1
        wanted["camloom_zone_entered_total", "a", name] = 5
        wanted["camloom_zone_left_total", "a", name] = 4
        wanted["camloom_line_crossings_total", "b", "in", name] = 7
        wanted["camloom_line_crossings_total", "b", "out", name] = 2
    with staged(cameras) as (_, client):
        assert {
            k: v for k, v in client.metrics().items() if k[0].startswith(("camloom_zone", "camloom_line"))
        } == wanted
        assert [len(camera["counts"]) for camera in client.cameras().values()] == [len(NAMES), 0, len(NAMES)]


def test_a_failing_sink_is_reported_without_its_url_and_leaves_the_process_healthy():
    with staged() as (pipeline, client):
        pipeline.sinks = {"mqtt": Delivery(9, 2, 5, "mqtt://me:hunter2@broker.example refused")}
        pipeline.sinks['sink:"x"'] = Delivery(16, 0, 0, None)
        assert client.get("/api/status").json["sinks"] == [
            {"name": "mqtt", "sent": 9, "lost": 2, "waiting": 5, "problem": "(a URL) refused"},
            {"name": 'sink:"x"', "sent": 16, "lost": 0, "waiting": 0, "problem": None},
        ]
        metrics, names = client.metrics(), ("up", "frames_sent_total", "frames_lost_total", "frames_waiting")
        assert [metrics[f"camloom_sink_{name}", "mqtt"] for name in names] == [0, 9, 2, 5]
        assert [metrics[f"camloom_sink_{name}", 'sink:"x"'] for name in names] == [1, 16, 0, 0]
        assert client.get("/healthz").status == 200
