"""The examples, run as their docstrings say."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests import needs

EXAMPLES = Path(__file__).parents[1] / "examples" / "layers"
pytestmark = pytest.mark.parametrize("device", needs.DEVICES)


@pytest.fixture(autouse=True)
def on_device(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def python(*arguments, status=0):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_prelu(device):
    status, verdict = (3, "NOT CHECKED") if device == "cpu" else (0, "ok")
    options = "--input", "2,8,5,5", "--set", "slope=8"
    checked = python("-m", "camloom", "check", EXAMPLES / "prelu.py", *options, status=status)
    assert checked.startswith(f'layer "prelu": {verdict}') and ("NOT run" in checked) == (device == "cpu")
    replaced = python(EXAMPLES / "prelu.py", needs.data("models/mtcnn_rnet.onnx"))
    assert "replaced 4 nodes" in replaced and f"on {device}" in replaced and ": ok" in replaced


def test_reshape(tmp_path):
    python(EXAMPLES / "reshape.py", "save", tmp_path / "a.loom")
    loaded = python(EXAMPLES / "reshape.py", "load", tmp_path / "a.loom")
    assert json.loads(loaded) == [[list(range(-20, -5, 2)), list(range(-4, 11, 2))]]


def test_plates():
    truth = dict(line.split("\t") for line in needs.data("plates/labels.tsv").read_text().splitlines())
    model, characters = needs.data("models/lprnet_batch4.onnx"), needs.data("models/lprnet_chars.txt")
    read = python(EXAMPLES / "plates.py", model, characters, *(needs.data(f"plates/{name}") for name in truth))
    assert sum(text == wanted for text, wanted in zip(read.split(), truth.values(), strict=True)) >= 46
