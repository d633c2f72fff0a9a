"""A served pipeline, real or staged, and a client that sends exactly what it is told to."""

import http.client
import json
import shutil
import threading
import time
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np

from camloom.config import Settings
from camloom.config.state import state_folder
from camloom.heads.labels import Labels
from camloom.ops.letterbox.geometry import Placement
from camloom.pipeline.health import Health
from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.results import Frame
from camloom.pipeline.results.pixels import Snapshot
from camloom.pipeline.stats import TOTALS, CameraStats
from camloom.timing import Timer
from camloom.video.source import Source
from camloom.web import Server, account_key
from tests import needs
from tests.media import spot_pipeline

parser = needs.module("prometheus_client.parser")
NAMES = [
    "a/b c",
    "..",
    'say "hi" \\ &x=1#%2F+',
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "门口 باب",
]
RUNNING = CameraStats("running", None, True, "h264 320x180", None, 10, 7, 1, 2, 0, 0, 0)
SOURCE = Source("url", (b"rtsp://192.0.2.1/a",), "a")
DOWN = replace(RUNNING, state="reconnecting", problem="Connection refused")


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    def __init__(self, address, key=None):
        self.address, self.port = address, int(address.rpartition(":")[2])
        self.link, self._headers = f"{address}/#token={key}", {"Authorization": f"Bearer {key}"} if key else {}

    def send(self, method, path, /, body=None, headers=None, **query):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(
                method, f"{path}?{urlencode(query)}" if query else path, body, self._headers | (headers or {})
            )
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def get(self, path, /, headers=None, **query):
        return self.send("GET", path, None, headers, **query)

    def add(self, headers=None, **fields):
        headers = {"Content-Type": "application/json", **(headers or {})}
        return self.send("POST", "/api/cameras", json.dumps(fields), headers)

    def call(self, method, path, fields, **query):
        return self.send(method, path, json.dumps(fields), {"Content-Type": "application/json"}, **query)

    def change(self, name, **fields):
        return self.call("PATCH", "/api/cameras", fields, name=name)

    def remove(self, name, headers=None):
        return self.send("DELETE", "/api/cameras", None, headers, name=name)

    def cameras(self):
        return {camera["name"]: camera for camera in self.get("/api/cameras").json["cameras"]}

    def metrics(self):
        """Values by the series' name, followed by its labels' values."""
        families = parser.text_string_to_metric_families(self.get("/metrics").body.decode())
        return {(x.name, *(x.labels[key] for key in sorted(x.labels))): x.value for f in families for x in f.samples}


def chromium(driver):
    path = shutil.which("chromium") or shutil.which("chromium-browser") or needs.lacking("chromium")
    offline = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    return driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--no-first-run", *offline])


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextmanager
def running(device="cpu", **settings):
    with spot_pipeline(device, serve="0", keep_open=True, **settings) as pipeline:
        thread = threading.Thread(target=pipeline.run)
        thread.start()
        try:
            yield pipeline, Client(pipeline.address, account_key())
        finally:
            pipeline.stop()
            thread.join()


class Staged:
    """A pipeline whose states a test chooses. A camera that runs has a green frame at once."""

    class Engine(str):
        reason = "<i>staged</i>"

    settings, catalogue = Settings(), Catalogue.of(Labels())

    def state_folder(self):
        return state_folder(self.settings, repr(sorted(self.states)))

    def __init__(self, cameras):
        self.engine, self.states = self.Engine("none on cpu"), dict(cameras)
        self.faults, self.warnings, self.samples, self.snapshots = [], [], [], []
        self.timer, self.readings, self.sinks = Timer(), 0, {}

    def stats(self):
        self.readings += 1
        return dict(self.states)

    def cameras(self):
        return [SimpleNamespace(name=name, id=stats.id, source=SOURCE) for name, stats in self.states.copy().items()]

    def health(self):
        timing, totals = self.timer.read(), dict.fromkeys(TOTALS, 0)
        return Health(100.0, {'probe:<b>"x"': timing}, timing, totals, {}, self.warnings, self.faults, self.sinks)

    def history(self, whole):
        return self.samples[::2] if whole else self.samples

    def snapshot(self, name, width):
        self.snapshots.append(name)
        future, height = Future(), width * 9 // 16
        if self.states[name].state == "running":
            rgb = np.full((height, width, 3), (0, 200, 0), np.uint8)
            future.set_result(
                Snapshot(rgb, Placement(0, 0, width, height, 320, 180), Frame(name, 0, 0, 0, 320, 180, []))
            )
        return future

    def remove_camera(self, name):
        del self.states[name]


@contextmanager
def staged(cameras=(), serve="0", token=None):
    with closing(Server(serve, token)) as server:
        pipeline = Staged(cameras)
        server.start(pipeline)
        pipeline.server = server
        yield pipeline, Client(server.address, account_key())
