"""The manual's examples, run as they stand, in a folder that has the files that they name.

Their cameras' addresses become a short video. ELSEWHERE lists the pages that need more, with the tests that read them.
"""

import json
import os
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import onnx
import pytest
import yaml

import camloom
from camloom import demo
from camloom.config import read_config
from camloom.heads import zoo
from tests import needs
from tests.live import refusing_port
from tests.manual.pages import PAGES, ROOT, blocks, commands, status_of
from tests.media import write_video
from tests.tiles import colour_classifier

ELSEWHERE = {
    "start": "manual/test_start.py",
    "extending": "engine/test_backends.py",
    "gstreamer": "gstreamer/test_launch.py",
    "max-pooling-in-cpp": "ops/test_c.py",
    "installing": "test_install.py",
    **dict.fromkeys(("deepstream-probe", "slow-probe"), "manual/test_deepstream.py"),
    "tensorrt": "trt/test_plans.py",
    **dict.fromkeys((name for name in PAGES if name.startswith("plugin")), "manual/test_plugins.py"),
}
# Lines that other tests read and run: the README's two, the C example's build, and the API's.
OTHERS = ("python3 -m venv", "OPS=", "nvcc", "#", "api")
# Added to what would take hours, or a port that may be in use.
BRIEFLY = {
    "camloom soak": "--duration 10s --cameras 2 --fps 5 --no-faults",
    "camloom bench": "--duration 1s",
    "--serve": "--serve 0",
}
MODELS = {"yolov8n": "yolov8n", "centerface": "centerface", "mtcnn_rnet": "mtcnn_rnet", "osnet": "osnet_x025"}
MODELS |= {"lprnet": "lprnet_batch4", "fire": "yolox_nano", "plates": "yolox_nano"}


def local(text):
    return re.sub(r"rtsp://[^\s\"]+", "gate.mp4", text)


def pages_with(language):
    return pytest.mark.parametrize("page", [x for x in PAGES if x not in ELSEWHERE and blocks(x, language)])


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    write_video(path := tmp_path_factory.mktemp("manual") / "gate.mp4", 2, (960, 540))
    return path


@pytest.fixture(autouse=True)
def files(clone, video, monkeypatch, request):
    monkeypatch.setattr(zoo, "fetch", lambda name: needs.data("models/yolox_nano.onnx"))
    for name, file in MODELS.items():
        Path(f"{name}.onnx").symlink_to(needs.data(f"models/{file}.onnx"))
    if re.search(r"\[(checking|health)\]", request.node.name):  # which need a quick one
        Path("yolov8n.onnx").unlink()
        Path("yolov8n.onnx").symlink_to(demo.MODEL)
    for name in ("models", "recordings"):
        Path(name).symlink_to(".")
    for name in ("gate.mp4", "street.mp4", "yard.mp4"):
        Path(name).symlink_to(video)
    Path("lprnet_chars.txt").symlink_to(needs.data("models/lprnet_chars.txt"))
    onnx.save(colour_classifier(), "colour.onnx")
    Path("colours.txt").write_text("red\ngreen\nblue\n")
    Path("pipeline.yaml").write_text(f"model: {demo.MODEL}\ncameras: [gate.mp4]\n")
    Path("config_infer_primary.txt").symlink_to(needs.data("deepstream/yolo/config_infer_primary_yoloV8.txt"))
    Path("labels.txt").symlink_to(needs.data("deepstream/yolo/labels.txt"))
    Path("probes.py").write_text(blocks("probes", "python")[0].partition("pipeline =")[0])
    Path("my_layers.py").write_text(blocks("layers", "python")[0].partition("x, slope =")[0])


def write_labelled_data():
    for name in ("images/val", "labels/val"):
        Path(name).mkdir(parents=True)
    Path("val2017").symlink_to("images/val")
    Path("images/val/a.jpg").symlink_to(needs.data("coco/images/000000001000.jpg"))
    Path("labels/val/a.txt").symlink_to(needs.data("coco/labels/000000001000.txt"))
    truth = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": "person"}]}
    truth["annotations"] = [{"image_id": 1, "category_id": 1, "bbox": [10, 10, 50, 100]}]
    Path("instances_val2017.json").write_text(json.dumps(truth))
    Path("best.onnx").symlink_to("fire.onnx")
    Path("street.avi").symlink_to("gate.mp4")
    Path("gt.txt").write_text("1,1,10,10,50,100\n2,1,12,10,50,100\n")


@pages_with("python")
def test_python(page):
    random, output = np.random.default_rng(0), np.zeros((2, 84, 8400), "f4")
    memory = random.random((1, 80, 128, 128), "f4")
    given = {"camloom": camloom, "np": np, "msgspec": msgspec, "__name__": "manual"}
    given |= {"heatmaps": memory, "address": memory.ctypes.data, "cuda_stream": None}
    given |= {"output": output, "model": lambda images: output}
    given |= {"frames": np.zeros((2, 48, 64, 3), "u1"), "URL": "", "session": SimpleNamespace()}
    Path("prelu_plugin.cu").write_text(
        "template <class T> __global__ void PReLUForward(int n, int c, int p, const T* x, T* y, const T* s, int d) {}"
    )
    if page == "checking":
        exec(Path("my_layers.py").read_text(), given)
        given |= {"example": random.normal(size=(2, 8, 5, 5)).astype("f4"), "slope": random.random(8, "f4")}
        needs.module("torch")
    for text in map(local, blocks(page, "python")):
        if "to_supervision" in text:
            with camloom.Pipeline("yolox-nano", cameras=["gate.mp4"]) as pipeline:
                exec(text, given | {"frame": next(iter(pipeline)), "supervision": needs.module("supervision")})
        else:
            exec(text.replace('device="cuda"', 'device="cpu"'), given)
        if pipeline := given.pop("pipeline", None):
            pipeline.close()
    assert not getattr(given.get("report"), "findings", None)


@pages_with("yaml")
def test_yaml(page, monkeypatch):
    monkeypatch.setenv("MQTT_PASSWORD", "x")
    for text in map(local, blocks(page, "yaml")):
        if "scrape_configs" in text or "${SITE}" in text:  # Prometheus's; tests/site/test_site.py runs the second
            assert isinstance(yaml.safe_load(text), dict)
            continue
        Path("example.yaml").write_text(text if re.search("(?m)^model:", text) else f"model: yolox-nano\n{text}")
        if "mqtt" not in read_config(Path("example.yaml"), {}):
            changes = {"device": "cpu", "max_frames": 1, "keep_open": False, "serve": 0, "overwrite": True}
            with camloom.Pipeline.from_yaml("example.yaml", **changes) as pipeline:
                assert len(list(pipeline)) == len(pipeline.stats())


@pages_with("sh")
def test_commands(page):
    if page == "evaluating":
        needs.module("trackeval")
        write_labelled_data()
    for line in (local(line) for line in commands(page) if not line.startswith(OTHERS)):
        for flag, module in {"--backend torch": "torch", "--ray": "ray"}.items():
            if flag in line:
                needs.module(module)
        if line.startswith("python "):
            arguments = *shlex.split(line)[1:], "fire.onnx"
            assert subprocess.run([sys.executable, *arguments]).returncode == 0
        elif more := " ".join(flags for word, flags in BRIEFLY.items() if word in line):
            # In a process of its own, since a soak judges the memory of its process.
            assert subprocess.run([sys.executable, "-m", *shlex.split(f"{line} {more}")]).returncode == 0, line
        else:
            assert status_of(line) in ((0, 3) if "my_layers" in line else (0,)), line  # 3 without a GPU


def test_mqtt(tmp_path, monkeypatch):
    from tests.pipeline.broker import Broker, Subscriber
    from tests.video.sites import Certificate

    own = Certificate(tmp_path, "test")
    key, pem = own.key, own.file
    with Broker(tmp_path, "allow_anonymous true", f"certfile {pem}", f"keyfile {key}") as broker:
        (text,) = blocks("outputs", "yaml")
        text = text.replace("broker.example", f"127.0.0.1:{broker.port}").replace("/etc/camloom/ca.pem", str(pem))
        Path("example.yaml").write_text(Path("pipeline.yaml").read_text() + text)
        monkeypatch.setenv("MQTT_PASSWORD", "x/%")
        with Subscriber(broker) as subscriber:
            camloom.Pipeline.from_yaml("example.yaml", mqtt_send="all").run()
            assert len(subscriber.events(2)) == 2 and subscriber.messages[0].topic == "site/gate"


def test_the_api():
    needs.program("curl")
    with refusing_port() as port, camloom.Pipeline(demo.MODEL, serve=0, keep_open=True) as pipeline:
        script = blocks("serving", "sh")[1].replace("localhost:8080", pipeline.address)
        script = script.replace("192.0.2.7", f"127.0.0.1:{port}").replace("curl", "curl -s -w '%{http_code} '")
        said = subprocess.check_output(["bash", "-ec", script], text=True, env=os.environ | {"no_proxy": "*"})
    assert re.findall(r"(\d{3}) ", said) == ["201", "204", "204"]


@pages_with("sql")
def test_sql(page):
    with camloom.Pipeline("yolox-nano", cameras=["gate.mp4"], out="events.sqlite") as pipeline:
        pipeline.run()
    with closing(sqlite3.connect("events.sqlite")) as database:
        assert [database.execute(text).fetchall() for text in blocks(page, "sql")] == [[]]


@pages_with("json")
def test_events_have_the_fields_and_types_that_are_shown(page):
    for shown in map(json.loads, blocks(page, "json")):
        frame = {"camera": "a", "frame": 0, "pts_s": 0.0, "time": 0.0, "width": 1, "height": 1, "objects": []}
        frame |= {"objects": [shown]} if "box" in shown else shown
        assert json.loads(msgspec.json.encode(msgspec.convert(frame, camloom.Frame))).items() >= frame.items()


def test_the_excerpts_are_the_source():
    source = re.sub(r"\s", "", "".join(path.read_text() for path in (ROOT / "src").rglob("*.py")))
    for text in blocks("extending", "python")[:-1]:
        assert re.sub(r" # .*|\s", "", text) in source


def test_the_other_pages_are_read_by_their_tests():
    for page, file in ELSEWHERE.items():
        assert re.search(rf'"{page}(\.md)?"', (ROOT / "tests" / file).read_text()), page
