"""A custom head's further fields, and the user's own data, from the head to the events."""

import numpy as np
import pytest

from camloom import CamloomError
from camloom.pipeline.annotate import annotate
from camloom.pipeline.results.pixels import Placement
from tests.arrays import put
from tests.media import read_events, spot_model, spot_pipeline
from tests.needs import DEVICES
from tests.tiles import grid_head, write_tiles

DIAMOND = [[32, 0], [64, 32], [32, 64], [0, 32]]
FIELDS = {
    "corners": np.float32(DIAMOND),
    "keypoints": np.float32([[16, 16], [48, 16]]),
    "keypoint_scores": np.float32([0.75, 0.25]),
    "embedding": np.float32([3, 4]),
    "depth": np.float32(1.1),
    "code": np.int64([2**53 + 1, 2]),
}


def head_with(device="cpu", **fields):
    def head(outputs):
        found = grid_head(1, 1)(outputs)
        found |= {name: np.stack([x[None]] * len(found["counts"])) for name, x in fields.items()}
        return {name: put(x, device) for name, x in found.items()}

    return head


def events(tmp_path, device="cpu", **settings):
    options = {
        "fit": "stretch",
        "cameras": [write_tiles(tmp_path / "a.mp4", [["RG"]] * 2, 64)],
        "out": tmp_path / "out.jsonl",
    }
    with spot_pipeline(device, **options | settings) as pipeline:
        frames = list(pipeline)
    return frames, read_events(tmp_path / "out.jsonl")


@pytest.mark.parametrize("device", DEVICES)
def test_every_field_reaches_the_events(device, tmp_path):
    found = events(tmp_path, device, head=head_with(device, **FIELDS), track=True)[1][1]["objects"][0]
    assert found["corners"] == [[2 * x, y] for x, y in DIAMOND] and found["keypoints"] == [[32, 16], [96, 16]]
    assert (found["keypoint_scores"], found["embedding"]) == ([0.75, 0.25], [0.6, 0.8])
    assert found["data"] == {"depth": 1.1, "code": [2**53 + 1, 2]}


def test_a_remembered_child_keeps_its_fields_but_for_the_embedding(tmp_path):
    crops = {"part": {"model": spot_model(), "head": head_with(**FIELDS), "fit": "stretch"}}
    frames, _ = events(tmp_path, head=grid_head(1, 2), track=True, crop_models=crops)
    fresh, remembered = (frame.objects[1].children[0] for frame in frames)
    assert fresh.corners == remembered.corners == [[64 + x, y] for x, y in DIAMOND]
    assert (remembered.keypoint_scores, remembered.data["depth"]) == ([0.75, 0.25], 1.1)
    assert (fresh.embedding, remembered.embedding) == ([0.6, 0.8], None)


def test_a_probes_data_stays_with_its_own_frame_and_object(tmp_path):
    def probe(frames):
        for frame in frames:
            if frame.frame:
                frame.data["light"], frame.objects[0].data["speed"] = "red", np.float32(2.5)

    first, second = events(tmp_path, head=grid_head(1, 2), probe=probe)[1]
    assert (second["data"], [x.get("data") for x in second["objects"]]) == ({"light": "red"}, [{"speed": 2.5}, None])
    assert "data" not in first


def test_scores_must_match_the_keypoints():
    with pytest.raises(CamloomError, match="returns 3 keypoint_scores for 2 keypoints"):
        spot_pipeline(head=head_with(keypoints=FIELDS["keypoints"], keypoint_scores=np.ones(3)))


def test_a_rotated_box_and_its_visible_points_are_drawn(tmp_path):
    frame = events(tmp_path, head=head_with(**FIELDS))[0][0]
    drawn = np.asarray(annotate(np.zeros((512, 1024, 3), np.uint8), Placement(0, 0, 1024, 512, 128, 64), frame))
    assert drawn[384, 256].any() and not drawn[511, 1000].any()
    frame.objects[0].corners = None
    frame.objects[0].keypoints = [[32, 32], [96, 32]]
    drawn = np.asarray(annotate(np.zeros((512, 1024, 3), np.uint8), Placement(0, 0, 1024, 512, 128, 64), frame))
    assert drawn[256, 256].any() and not drawn[256, 768].any()
