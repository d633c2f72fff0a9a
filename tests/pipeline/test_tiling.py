"""The setting `tile`: where the tiles lie, how their objects are merged, and what later stages see."""

import numpy as np
import onnx.parser
import pytest
from PIL import Image

from benchmarks.accuracy import measure_tiles
from benchmarks.host import lines_a_frame
from camloom import CamloomError, Pipeline
from camloom.pipeline.model.tiling import Tiler, views_of
from camloom.pipeline.results.columns import Numbers
from camloom.pipeline.results.table import Table
from tests.media import write_video
from tests.needs import DEVICES, data
from tests.tiles import PLAIN, colour_classifier

on_devices = pytest.mark.parametrize("device", DEVICES)
SIZE = 320, 192  # six by four tiles of 64
# One in each colour: too small for the whole frame's view, across a seam, and larger than a tile.
RED, GREEN, BLUE = [301, 171, 303, 173], [55, 20, 75, 40], [100, 60, 260, 150]


def views(width, height, tile):
    return views_of(np.array([[width, height]]), np.array([tile]))[1]


@pytest.mark.parametrize(
    ("width", "height", "tile", "count"),
    [(1920, 1080, 640, 8), (3072, 2304, 640, 30), (3840, 2160, 640, 32), (641, 99, 640, 2), (333, 1001, 65, 133)],
)
def test_tiles_cover_the_frame_and_overlap(width, height, tile, count):
    whole, *tiles = views(width, height, tile).tolist()
    assert whole == [0, 0, width, height]
    assert len(set(map(tuple, tiles))) == len(tiles) == count
    for axis, size in enumerate((width, height)):
        lows, highs = np.array(sorted({(each[axis], each[2 + axis]) for each in tiles})).T
        assert (lows[0], highs[-1]) == (0, size)
        assert (highs - lows == min(tile, size)).all()
        assert (highs[:-1] - lows[1:] >= tile // 5).all()


@pytest.mark.parametrize("tile", [0, 640, 4096])
def test_a_frame_that_fits_a_tile_runs_once(tile):
    assert views(640, 480, tile).tolist() == [[0, 0, 640, 480]]


def merged(*found, most=300):
    """Each is a view, a box, a score and a class. View 0 is a frame of 260x100; its tiles begin at 0, 80 and 160."""
    firsts, cuts = views_of(np.array([[260, 100]]), np.array([100]))
    owners, boxes, scores, class_ids = map(np.array, zip(*found, strict=True))
    ends, sizes = owners.searchsorted(np.arange(5)), (cuts[:, 2:] - cuts[:, :2]).astype(np.int64)
    table = Table(ends, sizes, boxes.astype(float), scores, class_ids.astype(np.int32))
    table = Tiler(0.45, most).merged(table.with_columns(view=Numbers(owners, 0)), firsts, cuts)
    assert (table.sizes.tolist(), table.ends.tolist()) == ([[260, 100]], [0, len(table.scores)])
    return list(zip(table.columns["view"].values.tolist(), table.boxes.tolist(), table.scores.tolist(), strict=True))


def test_the_better_of_two_whole_boxes_stays():
    assert merged((1, [84, 10, 96, 40], 0.6, 0), (2, [85, 10, 96, 41], 0.8, 0)) == [(2, [85, 10, 96, 41], 0.8)]


@pytest.mark.parametrize(("piece", "whole"), [(0.9, 0.5), (0.5, 0.9)])
def test_a_piece_gives_way_to_the_whole_box_and_its_columns(piece, whole):
    assert merged((1, [90, 10, 100, 40], piece, 0), (2, [90, 10, 150, 40], whole, 0)) == [(2, [90, 10, 150, 40], 0.9)]


def test_pieces_are_joined_across_several_seams():
    pieces = (1, [20, 10, 100, 40], 0.9, 0), (2, [80, 10, 180, 41], 0.5, 0), (3, [160, 10, 240, 40], 0.8, 0)
    assert merged(*pieces) == [(1, [20, 10, 240, 41], 0.9)]


def test_different_objects_stay_apart_and_the_best_are_kept():
    adult, child, bag = (0, [10, 10, 60, 90], 0.7, 0), (1, [20, 50, 40, 90], 0.8, 0), (1, [10, 10, 60, 90], 0.6, 1)
    assert merged(adult, child, bag) == [child[:3], adult[:3], bag[:3]]
    assert merged(adult, child, bag, most=2) == [child[:3], adult[:3]]


def colour_head(outputs):
    """Boxes what is lit in each colour, whose number is its class. Its keypoints are two of its corners."""
    (pixels,) = outputs.values()
    lit = np.asarray(pixels.cpu() if hasattr(pixels, "cpu") else pixels) > 0.5
    spans = [lit.any(2), lit.any(3)]
    boxes = np.stack([x.argmax(2) for x in spans] + [64 - x[..., ::-1].argmax(2) for x in spans], 2).astype("f4")
    return {
        "counts": np.full(len(lit), 3),
        "boxes": boxes,
        "scores": lit.any((2, 3)) * [0.9, 0.8, 0.7],
        "class_ids": np.tile(np.arange(3), (len(lit), 1)),
        "keypoints": boxes.reshape(-1, 3, 2, 2),
    }


def run(device, cameras, head=colour_head, **settings):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        same (float[N,3,64,64] images) => (float[N,3,64,64] pixels) { pixels = Relu(images) }"""
    )
    quick = {"device": device, "compile": False, "precision": "fp32", "batch": 8, "pad": 0}
    return Pipeline(model, head=head, cameras=cameras, labels=["red", "green", "blue"], **quick | settings)


@pytest.fixture
def scene(tmp_path):
    """A folder with the same picture three times."""
    rgb = np.zeros((SIZE[1], SIZE[0], 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate([RED, GREEN, BLUE]):
        rgb[y1:y2, x1:x2, channel] = 255
    rgb[:, :, 0] = np.minimum(rgb[:, :, 0], 140)  # so that scaling it down puts it out
    for index in range(3):
        Image.fromarray(rgb).save(tmp_path / f"{index}.png")
    return tmp_path


@on_devices
def test_each_object_comes_once_with_its_keypoints(device, scene):
    with run(device, [scene], tile=64) as pipeline:
        frames = list(pipeline)
    assert [(frame.width, frame.height) for frame in frames] == [SIZE] * 3
    for frame in frames:
        assert [x.label for x in frame.objects] == ["red", "green", "blue"]
        boxes = [list(x.box) for x in frame.objects]
        assert boxes[0] == RED
        np.testing.assert_allclose(boxes[1:], [GREEN, BLUE], atol=2.5)  # half a pixel of the whole frame's view
        assert [np.ravel(x.keypoints).tolist() for x in frame.objects] == boxes


@on_devices
def test_cameras_with_and_without_tiles_share_batches(device, scene):
    with run(device, [scene]) as pipeline:
        (plain, *_) = (frame.objects for frame in pipeline)
    with run(device, {"off": {"source": scene, "tile": 0}, "on": scene}, tile=64, batch_wait_ms=200) as pipeline:
        frames = list(pipeline)
    assert [x.label for x in plain] == ["green", "blue"]
    assert [frame.objects for frame in frames if frame.camera == "off"] == [plain] * 3
    assert [len(frame.objects) for frame in frames if frame.camera == "on"] == [3] * 3


@on_devices
def test_a_camera_that_is_added_later_may_have_tiles(device, scene):
    with run(device, None) as pipeline:
        pipeline.add_camera("late", scene, tile="64")
        assert [len(frame.objects) for frame in pipeline] == [3] * 3


@on_devices
def test_filters_tracks_zones_and_crop_models_see_merged_objects(device, scene):
    settings = {
        "filters": {"all": {"min_size": [0, 100]}, "red": {"min_size": 0, "bands": [100, 0]}},  # no tile is so large
        "zones": {"right": "150,100 320,100 320,192 150,192"},
        "crop_models": {"colour": {"model": colour_classifier(), "labels": ["R", "G", "B"], **PLAIN}},
    }
    with run(device, [scene], tile=64, **settings) as pipeline:
        frames = list(pipeline)
    objects = frames[-1].objects
    assert [(x.label, x.attributes["colour"].label) for x in objects] == [("red", "R"), ("blue", "B")]
    assert sorted(event.track_id for frame in frames for event in frame.events) == [1, 2]
    assert sorted(x.track_id for x in objects) == [1, 2]


def test_a_head_that_raises_on_a_tile_skips_the_frame(scene):
    def head(outputs):
        if (found := colour_head(outputs))["scores"][:, 0].any():
            raise ValueError("red")
        return found

    with run("cpu", [scene / "0.png"], head, tile=64) as pipeline:
        assert list(pipeline) == []
        assert [stats.skipped for stats in pipeline.stats().values()] == [1]


def test_a_head_must_keep_its_number_of_keypoints(scene):
    def head(outputs):
        found = colour_head(outputs)
        return found | {"keypoints": found["keypoints"][:, :, : 1 + found["scores"][:, 0].any()]}

    with pytest.raises(CamloomError, match="same number"), run("cpu", [scene], head, tile=64) as pipeline:
        pipeline.run()


@pytest.mark.parametrize("tile", [-1, 2, 640.5, "640x480", True, 99999])
def test_a_wrong_size_is_refused(tile):
    with pytest.raises(CamloomError, match=r"tile is .*; use pixels from 64 to 16384, or 0"):
        run("cpu", None, tile=tile)


def test_a_classifier_is_refused(scene):
    with pytest.raises(CamloomError, match="leave tile out"):
        Pipeline(colour_classifier(), cameras=[{"source": scene, "tile": 64}], device="cpu", **PLAIN)


def test_python_does_not_run_for_each_tile(tmp_path, monkeypatch):
    monkeypatch.setattr("camloom.pipeline.health.INTERVAL_S", 600)
    monkeypatch.setattr("camloom.pipeline.local.POLL_S", 1)
    clip, counts = write_video(tmp_path / "a.mp4", 16, SIZE), []
    for tile in (200, 200, 64):  # 3 views of a frame, and then 25; the first run is for what happens only once
        with run("cpu", None, tile=tile, batch=400, batch_wait_ms=200) as pipeline:
            counts.append(lines_a_frame(pipeline, clip, 1).total())
    assert counts[2] < counts[1] + 22


@on_devices
def test_small_people_in_a_large_picture(device):
    for needed in ("models/yolox_nano.onnx", "video/street.avi", "video/street_truth.xml"):
        data(needed)
    precision, recall = measure_tiles("yolox-nano", device, 640)
    assert recall >= 0.85
    assert precision >= 0.65
