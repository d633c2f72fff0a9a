"""The plate and heatmap examples, run as their comments say."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from camloom import demo
from tests.needs import DEVICES, data
from tests.plates import WIDTH, labelled_plates, plate_locator, write_street

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.parametrize("device", DEVICES)


def python(device, *arguments, **variables):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    environment = os.environ | hidden | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def passes(truth):
    """Each vehicle whose centre passes the middle: when, which way, and its text if its plate has been in view."""
    shown = set()
    for index, (before, now) in enumerate(itertools.pairwise(truth), 1):
        shown.update(text for text, (_, shows) in before.items() if shows)
        for text in before.keys() & now.keys():
            was_left, is_left = (box[0] + box[2] < WIDTH for box, _ in (before[text], now[text]))
            if was_left != is_left:
                yield index, was_left, text if text in shown else None


def test_which_plate_passed_which_gate(device, tmp_path):
    plates = iter(labelled_plates())
    truth = {f"street{seed}": write_street(tmp_path / f"street{seed}.mp4", seed, 160, plates) for seed in range(4)}
    onnx.save(plate_locator(), tmp_path / "locator.onnx")
    lines = python(
        device,
        *("-m", "camloom", "run", EXAMPLES / "plates" / "plates.yaml", "--no-compile"),
        VIDEO=tmp_path / "*.mp4",
        VEHICLE_MODEL=demo.MODEL,
        PLATE_MODEL=tmp_path / "locator.onnx",
        READER=data("models/lprnet_batch4.onnx"),
        ALPHABET=data("models/lprnet_chars.txt"),
    )
    reported = [line.split("\t") for line in lines]
    expected = [(camera, *each) for camera, frames in truth.items() for each in passes(frames)]
    legible = [each for each in expected if each[3]]
    right = [
        (rightwards, direction)
        for camera, index, rightwards, text in legible
        for name, frame, _, direction, read in reported
        if (name, read) == (camera, text) and abs(int(frame) - index) <= 10
    ]
    print(f"{len(expected)} passes, {len(reported)} reported, {len(legible)} with a plate in view, {len(right)} read")
    assert len(legible) >= 30 and abs(len(reported) - len(expected)) <= 2
    assert len(right) >= 0.85 * len(legible)  # LPRNet reads 94% of the plates as they are, before any video
    assert len(set(right)) == 2  # each way has its own direction


def test_arithmetic_on_a_heatmap_keeps_only_the_near_faces(device):
    pictures = (data(f"coco/images/00000000{number}.jpg") for number in (5001, 8690))
    lines = python(device, EXAMPLES / "heatmap" / "faces.py", data("models/centerface.onnx"), *pictures)
    crowd, pair = (json.loads(line.partition(" ")[2]) for line in sorted(lines))
    assert crowd == []  # it has 18 faces, all of them small
    assert len(pair) == 2
    assert [*pair[0], *pair[1]] == pytest.approx([405, 109, 472, 200, 266, 73, 337, 154], abs=1)
