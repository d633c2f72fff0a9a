"""Masks on their way from a head to the events, with a model that segments what is bright."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper
from PIL import Image

from camloom import Pipeline
from camloom.pipeline.annotate import annotate
from camloom.pipeline.results import rle
from camloom.pipeline.results.pixels import Placement
from tests.media import spot_model
from tests.needs import DEVICES, module
from tests.tiles import grid_head

on_devices = pytest.mark.parametrize("device", DEVICES)


def segmenter(copies=1):
    """Each of its objects fills the input, and has the bright cells as its mask."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 13]>
        bright (float[n,3,64,64] images) => (float[n,{copies},38] output, float[n,32,16,16] prototypes)
        <float half = {{0.5}}, float zero = {{0}}, int64[4] times = {{1,32,1,1}}, int64[3] shape = {{-1,1,1}}> {{
            grey = ReduceMean<axes=[1]>(images)
            cells = AveragePool<kernel_shape=[4,4], strides=[4,4]>(grey)
            logits = Sub(cells, half)
            prototypes = Tile(logits, times)
            mean = ReduceMean<axes=[1,2,3]>(images)
            column = Reshape(mean, shape)
            zeros = Mul(column, zero)
            output = Add(zeros, rows)
        }}"""
    )
    rows = np.float32([[[0, 0, 64, 64, 0.9, index, 1, *[0] * 31] for index in range(copies)]])
    model.graph.initializer.append(numpy_helper.from_array(rows, "rows"))
    return model


def frame_of(device, path, pixels, model=None, **settings):
    Image.fromarray(pixels.astype(np.uint8) * 255).save(path / "picture.png")
    options = {"device": device, "compile": False, "batch": 2, "precision": "auto" if device == "cpu" else "fp32"}
    with Pipeline(
        model or segmenter(), cameras=[path / "picture.png"], fit="stretch", **options | settings
    ) as pipeline:
        (frame,) = pipeline
    return frame


def ring(height, width):
    y, x = np.indices((height, width)) + 0.5
    radius = np.hypot(2 * x / width - 1, 2 * y / height - 1)
    return (radius > 0.4) & (radius < 0.95)


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@on_devices
def test_a_mask_is_the_bilinear_enlargement_even_when_the_batch_outgrows_its_buffer(device, tmp_path):
    cells = np.random.default_rng(0).random((16, 16)) > 0.5
    frame = frame_of(device, tmp_path, cells.repeat(12, 0).repeat(20, 1), segmenter(40))
    expected = np.asarray(Image.fromarray(np.float32(cells) - 0.5).resize((320, 192), Image.Resampling.BILINEAR))
    assert len(frame.objects) == 40 and frame.objects[0].mask == frame.objects[-1].mask
    is_clear = abs(expected) > 1e-4
    np.testing.assert_array_equal(frame.objects[0].mask_array()[is_clear], (expected > 0)[is_clear])


@pytest.mark.parametrize(("rows", "counts"), [(0, "06"), (2, "6")])
def test_a_full_mask_and_an_empty_one(rows, counts, tmp_path):
    pixels = np.repeat(np.arange(2)[:, None] >= rows, 3, 1)
    assert frame_of("cpu", tmp_path, pixels).objects[0].mask == {"size": [2, 3], "counts": counts}


@on_devices
def test_the_pieces_of_tiles_are_united(device, tmp_path):
    def without_the_whole_frame(model):
        """Only what is nearly all bright has a score."""
        model.graph.node[-1].output[0] = "sure"
        gate = onnx.parser.parse_graph(
            """gate () => () <float level = {0.4}> {
                is_bright = Greater(column, level) factor = Cast<to=1>(is_bright) output = Mul(sure, factor) }"""
        )
        model.graph.node.extend(gate.node)
        model.graph.initializer.extend(gate.initializer)
        return model

    pixels = np.zeros((64, 320), bool)
    pixels[8:56, 4:112] = True
    (found,) = frame_of(device, tmp_path, pixels, without_the_whole_frame(segmenter()), tile=64).objects
    assert iou(found.mask_array(), pixels) > 0.97


@on_devices
def test_a_crop_models_masks_lie_in_the_frame(device, tmp_path):
    pixels, crops = (
        np.hstack([np.zeros((96, 128), bool), ring(96, 128)]),
        {"part": {"model": segmenter(), "fit": "stretch"}},
    )
    left, right = frame_of(device, tmp_path, pixels, spot_model(), head=grid_head(1, 2), crop_models=crops).objects
    assert not left.children[0].mask_array().any() and iou(right.children[0].mask_array(), pixels) > 0.93


def test_a_probe_reads_and_replaces_a_mask(tmp_path):
    def invert(frames):
        frames[0].objects[0].mask = ~frames[0].objects[0].mask_array()

    (found,) = frame_of("cpu", tmp_path, pixels := ring(96, 128), probe=invert).objects
    assert isinstance(found.mask["counts"], str) and iou(found.mask_array(), ~pixels) > 0.93


def test_masks_are_drawn_and_reach_supervision(tmp_path):
    frame = frame_of("cpu", tmp_path, pixels := ring(192, 256))
    drawn = np.asarray(annotate(np.zeros((192, 256, 3), np.uint8), Placement(0, 0, 256, 192, 256, 192), frame))
    assert drawn[96, 30].any() and not drawn[96, 128].any()
    module("supervision")
    assert iou(frame.to_supervision().mask[0], pixels) > 0.93


def test_the_run_lengths_of_cocos_own_examples():
    for runs, text in (([2, 3, 1], "231"), ([5, 40, 10, 3, 2, 40], "5X1:kNHU1"), ([44, 56], "\\1h1")):
        column = (np.arange(len(runs)) % 2).repeat(runs)[:, None]
        assert rle.encode(column)["counts"] == text
        np.testing.assert_array_equal(rle.decode({"size": [len(column), 1], "counts": text}, len(column), 1), column)
