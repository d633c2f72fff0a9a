"""The manual's examples, run as they stand, in a folder that has the files that they name.

Their cameras' addresses become a short video. ELSEWHERE lists those that need more, with the tests that run them.
"""

import itertools
import re
import shlex
import sqlite3
import sys
import textwrap
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import onnx
import pytest
import yaml

import camloom
from camloom import cli, demo
from camloom.config import read_config
from camloom.heads import zoo
from camloom.layers import registry
from tests import needs
from tests.media import write_video
from tests.tiles import colour_classifier

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ELSEWHERE = {
    "start": "test_example_start.py",
    "backends": "engine/test_backends.py",
    "gstreamer": "gstreamer/test_launch.py",
    "max-pooling-in-cpp": "gstreamer",
    "deepstream-probe": "deepstream",
    "slow-probe": "deepstream",
    "tensorrt": "trt",
    "plugins": "plugins",
    "plugin-wrong-results": "plugins/test_example.py",
    "plugin-stuck-batch": "plugins",
    "plugin-serializing-crash": "plugins",
    "evaluating": "diagnose",
    "installing": "test_install.py",
}
# Commands that would go on for hours, or need a cluster. They are only held against the command's flags.
ENDLESS = re.compile(r"soak|--ray|--serve")
# Lines of camloom's own source, and calls that need a GPU's address or a kernel's file.
EXCERPTS = re.compile(r"@lowers|= setting\(|from_address|camloom\.Kernel")
MODELS = {"yolov8n": "yolov8n", "centerface": "centerface", "mtcnn_rnet": "mtcnn_rnet", "osnet": "osnet_x025"}
MODELS |= {"lprnet": "lprnet_batch4", "fire": "yolox_nano", "plates": "yolox_nano"}


def blocks(page, *languages):
    found = re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)
    texts = (textwrap.dedent(text) for language, text in found if language in languages)
    return [re.sub(r"rtsp://[^\s\"]+", "gate.mp4", text) for text in texts]


def pages_with(language):
    pages = [page for page in PAGES if page.stem not in ELSEWHERE and blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.stem for page in pages])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(zoo, "fetch", lambda name: needs.data("models/yolox_nano.onnx"))
    monkeypatch.setattr(registry, "_DEFINED", registry.known())
    for name, file in MODELS.items():
        Path(f"{name}.onnx").symlink_to(needs.data(f"models/{file}.onnx"))
    if "[checking]" in request.node.name:  # which compares every node, in fp16 on the CPU
        Path("yolov8n.onnx").unlink()
        Path("yolov8n.onnx").symlink_to(demo.MODEL)
    for name in ("models", "recordings"):
        Path(name).symlink_to(".")
    write_video(Path("gate.mp4"), 2, (960, 540))
    for name in ("street.mp4", "yard.mp4"):
        Path(name).symlink_to("gate.mp4")
    Path("lprnet_chars.txt").symlink_to(needs.data("models/lprnet_chars.txt"))
    onnx.save(colour_classifier(), "colour.onnx")
    Path("colours.txt").write_text("red\ngreen\nblue\n")
    Path("pipeline.yaml").write_text("model: yolox-nano\ncameras: [gate.mp4]\n")
    Path("config_infer_primary.txt").symlink_to(needs.data("deepstream/yolo/config_infer_primary_yoloV8.txt"))
    Path("labels.txt").symlink_to(needs.data("deepstream/yolo/labels.txt"))
    Path("probes.py").write_text(blocks(ROOT / "docs/probes.md", "python")[0].partition("pipeline =")[0])
    Path("my_layers.py").write_text(blocks(ROOT / "docs/layers.md", "python")[0].partition("x, slope =")[0])


@pages_with("python")
def test_python(page):
    random, output = np.random.default_rng(0), np.zeros((2, 84, 8400), "f4")
    given = {"camloom": camloom, "np": np, "msgspec": msgspec, "__name__": "manual"}
    given |= {"heatmaps": random.random((1, 3, 16, 16), "f4"), "output": output, "model": lambda images: output}
    given |= {"frames": np.zeros((2, 48, 64, 3), "u1"), "URL": "", "session": SimpleNamespace()}
    if page.stem == "checking":
        exec(Path("my_layers.py").read_text(), given)
        given |= {"example": random.normal(size=(2, 8, 5, 5)).astype("f4"), "slope": random.random(8, "f4")}
        needs.module("torch")
    for text in itertools.filterfalse(EXCERPTS.search, blocks(page, "python")):
        if "to_supervision" in text:
            with camloom.Pipeline("yolox-nano", cameras=["gate.mp4"]) as pipeline:
                exec(text, given | {"frame": next(iter(pipeline)), "supervision": needs.module("supervision")})
        else:
            exec(text, given)
        if pipeline := given.pop("pipeline", None):
            pipeline.close()
    assert not getattr(given.get("report"), "findings", None)


@pages_with("yaml")
def test_yaml(page, monkeypatch):
    monkeypatch.setenv("MQTT_PASSWORD", "x")
    for text in blocks(page, "yaml"):
        if "scrape_configs" in text or "${SITE}" in text:  # Prometheus's; tests/site/test_site.py runs the second
            assert isinstance(yaml.safe_load(text), dict)
            continue
        Path("example.yaml").write_text(text if re.search("(?m)^model:", text) else f"model: yolox-nano\n{text}")
        values = read_config(Path("example.yaml"), {})
        if "mqtt" not in values:  # whose broker is not ours to call
            local = {"device": "cpu", "max_frames": 1, "keep_open": False, "serve": 0, "overwrite": True}
            with camloom.Pipeline.from_yaml("example.yaml", **local) as pipeline:
                assert len(list(pipeline)) == len(pipeline.stats())


@pages_with("sh")
def test_commands(page, monkeypatch):
    lines = (line for text in blocks(page, "sh") for line in text.splitlines())
    for line in (line for line in lines if line.startswith("camloom ") and "SOURCE" not in line):
        if "--backend torch" in line:
            needs.module("torch")
        monkeypatch.setattr(sys, "argv", [*shlex.split(line, comments=True), *["--help"] * bool(ENDLESS.search(line))])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        assert (ended.value.code or 0) in ((0, 3) if "my_layers" in line else (0,)), line  # 3 without a GPU


@pages_with("sql")
def test_sql(page):
    with camloom.Pipeline("yolox-nano", cameras=["gate.mp4"], out="events.sqlite") as pipeline:
        pipeline.run()
    with closing(sqlite3.connect("events.sqlite")) as database:
        assert [database.execute(text).fetchall() for text in blocks(page, "sql")] == [[]]


def test_the_other_pages_have_their_tests():
    assert all((ROOT / "docs" / f"{x}.md").exists() and (ROOT / "tests" / y).exists() for x, y in ELSEWHERE.items())
