import subprocess
import sys

import av

from benchmarks.accuracy import iou, precision_recall
from camloom.demo import LABELS, Scene
from camloom.demo.run import CAMERAS, FRAMES
from tests.manual.pages import commands
from tests.media import read_events


def test_the_demo_finds_what_the_scene_knows_to_be_there(tmp_path):
    command = commands("README")[0].rpartition(".venv/bin/")[2].split()
    result = subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "camloom-demo/mosaic.mp4" in result.stdout
    events, images = read_events(tmp_path / "camloom-demo" / "events.jsonl"), []
    for name, seed in CAMERAS.items():
        own, scene = [event for event in events if event["camera"] == name], Scene(seed)
        assert [event["frame"] for event in own] == list(range(FRAMES))
        for event in own[::10]:
            assert all(found["label"] == LABELS[found["class_id"]] for found in event["objects"])
            truth = scene.truth(event["frame"])
            hidden = [x.box for x in truth if x.visible < 0.5]  # these count neither way
            found = [x for x in event["objects"] if all(iou(x["box"], box) < 0.5 for box in hidden)]
            images.append(
                ([(x["class_id"], x["box"]) for x in found], [(x.class_id, x.box) for x in truth if x.visible >= 0.5])
            )
    assert min(precision_recall(images)) > 0.9
    with av.open(str(tmp_path / "camloom-demo" / "mosaic.mp4")) as video:
        stream = video.streams.video[0]
        assert (stream.frames, stream.width, stream.height) == (FRAMES, 1280, 720)
