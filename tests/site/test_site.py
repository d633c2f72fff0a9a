"""Whole sites: the docs' example with real models, and a real RTSP server with an outage and a kill."""

import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import onnx

from camloom import Pipeline
from camloom.web import account_key
from tests import needs
from tests.live import Running, wait_for
from tests.media import read_events
from tests.site.scenes import (
    LEFT,
    MIDDLE,
    Receiver,
    colour_model,
    colour_pipeline,
    pictures_of,
    shows,
    walk,
    write_scene,
)
from tests.video.rtsp import MediaMtx, Publisher, free_ports
from tests.web.serving import Client

ROOT = Path(__file__).parents[2]


def test_the_example(tmp_path, monkeypatch):
    example, street = ROOT / "examples" / "site" / "site.yaml", needs.data("video/street_720p.mp4")
    assert example.read_text().partition("\n")[2] in (ROOT / "docs" / "site.md").read_text()
    with Receiver().start() as receiver:
        values = dict.fromkeys(("GATE", "SHOP", "CAR_PARK"), street) | {"SITE": tmp_path, "WAIT": "0.5s"}
        for name, value in (
            values | {"FACE_MODEL": needs.data("models/centerface.onnx"), "ALERTS": receiver.url}
        ).items():
            monkeypatch.setenv(name, str(value))
        model = {"model": needs.data("models/yolox_nano.onnx"), "head": "yolox", "device": "cpu"}
        Pipeline.from_yaml(example, max_frames=9, interval=3, **model).run()
    with closing(sqlite3.connect(tmp_path / "events.sqlite")) as database:
        labels = set(database.execute("SELECT camera, label FROM objects"))
        alerts = database.execute("SELECT camera, type, snapshot, clip FROM events WHERE clip NOTNULL").fetchall()
    assert {label for camera, label in labels if camera == "shop"} == {"person"}
    assert {label for camera, label in labels if camera == "car-park"} in ({"car"}, {"truck"}, {"car", "truck"})
    assert {alert[:2] for alert in alerts} == {("gate", "cross"), ("shop", "dwell")}
    posted = [(x["snapshot"], x["clip"]) for frame in receiver.frames for x in frame["events"] if "clip" in x]
    assert posted == [alert[2:] for alert in alerts]
    assert all(pictures_of(tmp_path / "clips" / path) for path in {path for pair in posted for path in pair})


def stays_with_an_outage(tmp_path, **settings):
    """Red comes in from the right, stands for 2 s but is hidden for 0.4 s of them, and leaves. A lap takes 6.4 s."""
    stay = [{"red": (60, 100)}] * 20
    lap = [*walk("red", 270, 60, 15), *stay, *[{}] * 10, *stay, *walk("red", 60, 270, 15), *[{}] * 80]
    video, zones = write_scene(tmp_path / "lap.h264", lap), {"till": {"points": LEFT, "dwell": 1}}
    settings |= {"zones": zones, "record": {"to": tmp_path / "clips", "before": 1, "after": 0.5}, "state": tmp_path}
    with MediaMtx(tmp_path) as server, Receiver() as receiver:
        pipeline = colour_pipeline(keep_open=True, webhook=receiver.url, **settings)
        with Running(pipeline) as running, Publisher(server, "open", video, fps=25):
            pipeline.add_camera("shop", server.url("open"))
            running.more(250, "shop")
            receiver.start()
            running.until(lambda: running.frames["shop"][-1].frame > 450)
    frames = running.frames["shop"]
    assert [frame.frame // 160 for frame in frames for x in frame.events if x.type == "dwell"] == [0, 1, 2]
    assert [frame["frame"] for frame in receiver.frames] == [frame.frame for frame in frames if frame.events]
    for alert in (x for frame in receiver.frames for x in frame["events"] if x["type"] == "dwell"):
        assert shows(*pictures_of(tmp_path / "clips" / alert["snapshot"]), "red")
        assert sum(shows(each, "red") for each in pictures_of(tmp_path / "clips" / alert["clip"])) > 15
    assert all(0 <= frame.time - frame.arrived < 2 for frame in frames)
    # The server and the camera share this machine's clock.
    assert abs(frames[-1].arrived - frames[-1].captured) < 1
    entries = frames[-1].counts["till"]["entered"]
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as database:
        assert dict(database.execute("SELECT kind, count FROM totals")) == {
            "entered": entries,
            "dwell": 3,
            "left": entries,
        }


def test_each_stay_gives_one_alert_with_its_evidence_through_an_outage(tmp_path):
    stays_with_an_outage(tmp_path)


def test_counts_and_clips_survive_a_kill(tmp_path):
    video = write_scene(tmp_path / "v.mp4", walk("red", 100, 180, 10) + walk("red", 180, 100, 10))
    onnx.save(colour_model(), tmp_path / "m.onnx")
    client = Client(f"http://127.0.0.1:{free_ports()[0]}", account_key())
    (config := tmp_path / "site.yaml").write_text(
        f"model: m.onnx\nhead: yolov5\npad: 0\ndevice: cpu\nserve: {client.port}\nrecord: clips\n"
        f"cameras: {{gate: {{source: {video}, loop: true, lines: {{door: {MIDDLE}}}}}}}\n"
    )

    def crossings(out):
        frames = read_events(out) if out.exists() else []
        return [(frame, event) for frame in frames for event in frame.get("events", ())]

    def stored():
        return Counter({key: sum(x[key] for x in client.get("/api/counts").json["hours"]) for key in ("in", "out")})

    runs = []
    for out in (tmp_path / "one.jsonl", tmp_path / "two.jsonl"):
        with subprocess.Popen([sys.executable, "-m", "camloom", "run", config, "--out", out]) as process:
            try:
                wait_for(lambda out=out: len(crossings(out)) >= 7, limit_s=200)
                served = stored()
            finally:
                process.kill()
        runs.append((crossings(out), time.time()))
    (first, killed), (second, _) = runs
    frame, event = second[0]
    resumed = Counter(frame["counts"]["door"]) - Counter([event["direction"]])
    assert resumed <= Counter(x["direction"] for _, x in first)
    assert resumed >= Counter(x["direction"] for frame, x in first if frame["time"] < killed - 1)
    assert 4 <= (served - resumed).total() <= len(second)
    assert sum(shows(each, "red") for each in pictures_of(tmp_path / "clips" / first[0][1]["clip"])) > 25
