"""GStreamer's own programs, and every command of docs/gstreamer.md."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from camloom.deepstream.gst import environment
from camloom.demo import MODEL, Scene, write_clip
from camloom.errors import CamloomError
from tests import needs

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / "gstreamer.md").read_text(), re.DOTALL)
LAUNCH, INSPECT, PROGRAM, POOL = BLOCKS
WITH = "python -m camloom.deepstream.gst"


@pytest.fixture(scope="module")
def folder(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    write_clip(Scene(0), folder / "gate.mp4", 4)
    shutil.copy(MODEL, folder / "detector.onnx")
    shutil.copytree(ROOT / "examples" / "gstreamer", folder / "examples" / "gstreamer")
    return folder


def shell(folder, script, status=0):
    """With the venv active, which is the hard case."""
    changes = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    changes["XDG_CACHE_HOME"] = str(folder)
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | changes, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def events(printed):
    return [
        json.loads(re.sub(r"\\(.)", r"\1", x)) for x in re.findall(r'camloom, event=\(string\)"(.*)", time', printed)
    ]


def timeless(found):
    return [event | {"time": 0, "run": ""} for event in found]


def test_the_detections_equal_those_of_camloom_run(folder):
    model, clip = needs.data("models/yolox_nano.onnx"), needs.data("video/street_720p.mp4")  # which has no colour tags
    run = shell(folder, f"python -m camloom run '{clip}' --model '{model}' --track --max-frames 8 --out -")
    wanted = list(map(json.loads, run.stdout.splitlines()))
    element = (
        f"camloominfer model='{model}' track=true camera=street_720p overlay=true"  # must spare the decoder's frames
    )
    source = f"filesrc location='{clip}' ! decodebin"
    launched = shell(folder, f"{WITH} gst-launch-1.0 -m {source} ! {element} ! fakesink num-buffers=8")
    assert len(wanted) == 8 and all(len(event["objects"]) >= 3 for event in wanted)
    assert timeless(events(launched.stdout)[:8]) == timeless(wanted)


def test_the_launch_line(folder):
    done = shell(folder, LAUNCH)
    found = events(done.stdout)
    assert [event["frame"] for event in found] == [0, 1, 2, 3] and "WARNING" not in done.stdout + done.stderr
    assert {x["label"] for x in found[-1]["objects"] if x["track_id"]} & {"person", "walker"} == {"walker"}
    assert "running onnxruntime on cpu" in done.stdout


def test_the_export_lines_and_a_scan_that_loads_nothing_heavy(folder):
    done = shell(folder, f"{INSPECT}PYTHONPROFILEIMPORTTIME=1 gst-inspect-1.0 camloominfer; python -c 'import ssl'")
    assert "post-messages" in done.stdout and "camloom.deepstream.gst.element" in done.stderr
    assert not re.search(r"\b(numpy|onnx|numba|av|msgspec)$", done.stderr, re.MULTILINE)


def test_the_program(folder):
    (folder / "program.py").write_text(PROGRAM)
    found = list(map(json.loads, shell(folder, "python program.py").stdout.splitlines()))
    assert [event["frame"] for event in found] == [0, 1, 2, 3] and all(event["objects"] for event in found)


def test_the_example_pools_as_pytorch_does(folder):
    torch = needs.module("torch")
    logits = np.random.default_rng(0).normal(0, 3, (3, 17, 64, 48)).astype(np.float32)
    logits.tofile(folder / "heatmaps.f32")
    shell(folder, POOL)
    wanted = torch.nn.MaxPool2d(3, 2, 1)(torch.from_numpy(logits).sigmoid()).numpy()
    np.testing.assert_allclose(np.fromfile(folder / "pooled.f32", np.float32).reshape(wanted.shape), wanted, atol=1e-6)


def test_an_error_ends_gst_launch(folder):
    done = shell(folder, f"! {WITH} gst-launch-1.0 videotestsrc ! camloominfer model=a.onnx iou=2 ! fakesink")
    assert "camloominfer0: iou is 2.0; use a number from 0 to 1\n" in done.stderr
    assert shell(folder, f"{WITH} nothing-1.0", 1).stderr.startswith("error: 'nothing-1.0' cannot be run")


def test_another_python_version_and_a_missing_loader_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "_PREFIXES", (tmp_path,))
    with pytest.raises(CamloomError, match=r"install gstreamer1\.0-python3-plugin-loader"):
        environment.variables({})
    (tmp_path / "lib64" / "gstreamer-1.0").mkdir(parents=True)
    (tmp_path / "lib64" / "gstreamer-1.0" / "libgstpython.so").write_bytes(b"\0libpython3.8.so.1.0\0")
    with pytest.raises(CamloomError, match=r"embeds the system's Python 3\.8, .* made with python3\.8 -m venv"):
        environment.variables({})
