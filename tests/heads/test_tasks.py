"""Masks, poses and rotated boxes of real models, against Ultralytics' own predictor."""

import json

import numpy as np
import pytest

from camloom import CamloomError, Pipeline
from camloom.ops.rotated_nms.reference import iou as rotated_iou
from camloom.pipeline.results import rle
from tests.heads.test_misreading import constant, followed_by, objects, real
from tests.heads.test_sets import iou
from tests.needs import DEVICES, data, module

on_devices = pytest.mark.parametrize("device", DEVICES)


def matched(name, device, overlap=lambda found, wanted: iou(found.box, wanted["box"]), **settings):
    """Pairs of ours and the reference's. They must be nine in ten of either's objects."""
    expected = json.loads(data("expected/objects.json").read_text())[name]
    cameras = {x: data(f"aerial/{x}" if name.endswith("obb") else f"coco/images/{x}") for x in expected}
    options = {"device": device, "score": 0.4, "compile": False, "batch": 4} | settings
    with Pipeline(data(f"models/{name}.onnx"), cameras=cameras, **options) as pipeline:
        found = {frame.camera: frame.objects for frame in pipeline}
    pairs = []
    for picture, wanted in ((picture, x) for picture, each in expected.items() for x in each):
        alike = [x for x in found[picture] if x.class_id == wanted["class_id"]]
        if alike and overlap(best := max(alike, key=lambda x: overlap(x, wanted)), wanted) >= 0.7:
            pairs.append((best, wanted))
    counts = [sum(map(len, each.values())) for each in (found, expected)]
    print(f"{name} on {device}: {len(pairs)} matched of {counts}")
    assert len(pairs) >= 0.9 * max(counts)
    return pairs


@on_devices
@pytest.mark.parametrize("name", ["yolov8n_seg", "yolo26n_seg"])
def test_masks(name, device):
    ious = []
    for found, wanted in matched(name, device):
        ours, theirs = found.mask_array(), rle.decode(wanted["mask"], *wanted["mask"]["size"])
        ious.append((ours & theirs).sum() / (ours | theirs).sum())
    print(f"mask IoU: mean {np.mean(ious):.3f}, lowest {min(ious):.3f}")
    assert np.mean(ious) >= 0.93


@on_devices
def test_poses(device):
    errors = []
    for found, wanted in matched("yolov8n_pose", device):
        points = np.array(wanted["keypoints"])
        errors += np.hypot(*(found.keypoints - points[:, :2]).T)[points[:, 2] >= 0.5].tolist()
        np.testing.assert_allclose(found.keypoint_scores, points[:, 2], atol=0.1)
    print(f"keypoints: mean {np.mean(errors):.2f} px, most {max(errors):.2f}")
    assert max(errors) <= 4


def shape_of(corners):
    a, b, c, _ = np.array(corners) @ [1, 1j]
    return np.array([(a + c).real / 2, (a + c).imag / 2, abs(b - a), abs(c - b), np.angle(b - a)])


@on_devices
def test_rotated_boxes(device):
    pairs = matched("yolov8n_obb", device, lambda x, y: rotated_iou(shape_of(x.corners), shape_of(y["corners"])))
    inside = [found for found, _ in pairs if min(found.box) > 0][:5]
    for found in inside:
        np.testing.assert_allclose(found.box, [*np.min(found.corners, 0), *np.max(found.corners, 0)], atol=0.02)
    assert len(inside) == 5


@pytest.mark.parametrize(
    ("name", "field"), [("yolov8n_seg", "mask"), ("yolov8n_pose", "keypoints"), ("yolov8n_obb", "corners")]
)
def test_a_file_without_metadata_gives_the_same(name, field):
    picture = data("aerial/harbour.jpg" if field == "corners" else "coco/images/000000000785.jpg")
    bare, told = (objects(real(name, is_bare), picture)[0] for is_bare in (True, False))
    assert getattr(bare, field) == getattr(told, field) is not None and bare.box == told.box


def test_keypoints_in_fractions_and_prototypes_with_the_channels_last():
    picture = data("coco/images/000000000785.jpg")
    pose = followed_by(real("yolov8n_pose"), "Div", np.float32([640] * 4 + [1] + [640, 640, 1] * 17)[:, None])
    np.testing.assert_allclose(*(objects(x, picture)[0].keypoints for x in (pose, real("yolov8n_pose"))), atol=0.02)
    segmenter = real("yolov8n_seg")
    segmenter.graph.output.reverse()
    segmenter = followed_by(segmenter, "Transpose", perm=[0, 2, 3, 1])
    assert objects(segmenter, picture)[0].mask == objects(real("yolov8n_seg"), picture)[0].mask
    assert objects(segmenter, picture, task="detect")[0].mask is None


@on_devices
def test_end_to_end_rotated_boxes(device):
    rows = [[32, 32, 40, 10, 0.9, 2, np.pi / 2], [32, 32, 40, 10, 0.8, 3, np.pi / 2]] + [[0] * 7] * 298
    with pytest.raises(CamloomError, match=r"may be rotated boxes; if so, pass --task obb"):
        Pipeline(constant(rows), device="cpu")
    picture = data("coco/images/000000000785.jpg")  # 640 by 425
    first, second = objects(constant(rows), picture, device, task="obb", score=0)
    np.testing.assert_allclose(np.array(first.corners)[:, 0], [270, 370, 370, 270], atol=0.01)
    assert (first.class_id, second.class_id, first.corners) == (2, 3, second.corners)


def test_a_detector_is_not_taken_for_rotated_boxes_on_the_users_word():
    with pytest.raises(CamloomError, match=r"no model for the task obb"):
        Pipeline(real("yolov8n"), task="obb", device="cpu")


def test_pycocotools_reads_a_mask_as_it_is():
    tools = module("pycocotools.mask")
    for found in objects(real("yolov8n_seg"), data("coco/images/000000001000.jpg")):
        assert tools.encode(np.asfortranarray(found.mask_array()))["counts"].decode() == found.mask["counts"]
        assert tools.area(found.mask) == found.mask_array().sum() > 0
