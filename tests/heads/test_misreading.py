"""Models that do not say what they are: each is read rightly, or refused with a next step that works."""

from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from camloom import CamloomError, Pipeline, ops
from camloom.heads import Limits, Sample, choose_head
from camloom.ops.decode_yolo import reference
from tests.media import spot_model, spot_pipeline, write_video
from tests.needs import DEVICES, data
from tests.tiles import colour_classifier, grid_head, painted

on_devices = pytest.mark.parametrize("device", DEVICES)


def real(name, bare=False):
    model = onnx.load(data(f"models/{name}.onnx"))
    if bare:
        del model.metadata_props[:]
    return model


def followed_by(model, op_type, *constants, **attributes):
    output = model.graph.output[0]
    names = [f"{output.name}_{index}" for index in range(len(constants))]
    model.graph.initializer.extend(map(numpy_helper.from_array, constants, names))
    model.graph.node.append(helper.make_node(op_type, [output.name, *names], [output.name + "+"], **attributes))
    output.name += "+"
    output.type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(model)


def constant(values, size=64):
    """It gives these values for every picture."""
    values = np.float32(values)[None]
    shape, ones = ",".join(map(str, values.shape[1:])), ",".join("1" * (values.ndim - 1))
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 13]>
        fixed (float[n,3,{size},{size}] images) => (float[n,{shape}] output)
        <float zero = {{0}}, int64[{values.ndim}] shape = {{-1,{ones}}}> {{
            mean = ReduceMean<axes=[1,2,3]>(images)
            column = Reshape(mean, shape)
            zeros = Mul(column, zero)
            output = Add(zeros, values)
        }}"""
    )
    model.graph.initializer.append(numpy_helper.from_array(values, "values"))
    return model


def objects(model, picture, device="cpu", **settings):
    quick = {"compile": False, "batch": 1, "precision": "fp32" if device == "cuda" else "auto"}
    with Pipeline(model, cameras=[picture], device=device, **quick | settings) as pipeline:
        (frame,) = pipeline
    return frame.objects


def assert_same(found, expected):
    assert expected and [x.class_id for x in found] == [x.class_id for x in expected]
    np.testing.assert_allclose([[*x.box, x.score] for x in found], [[*x.box, x.score] for x in expected], atol=0.02)


@pytest.fixture
def skier():
    return data("coco/images/000000000785.jpg")


@pytest.fixture
def wide(tmp_path):
    Image.fromarray(painted(["RRGGRR", "RRGGRR"])).save(tmp_path / "wide.png")
    return tmp_path / "wide.png"


def pose_in_fractions():
    sides = np.float32([640] * 4 + [1] + [700, 700, 1] * 17)[:, None]
    return followed_by(followed_by(real("yolov8n_pose", bare=True), "Div", sides), "Clip", *np.float32([0, 1]))


def test_keypoints_in_fractions_are_no_classes():
    with pytest.raises(CamloomError, match=r"class 1 would be found all over the picture.*--task pose"):
        Pipeline(pose_in_fractions(), device="cpu")


def test_a_crop_model_is_checked_and_its_advice_works():
    pose = pose_in_fractions()
    with pytest.raises(CamloomError, match=r'^crop model "body": .* pass --crop-models body.task=pose$'):
        spot_pipeline(crop_models={"body": pose})
    spot_pipeline(crop_models={"body": {"model": pose, "task": "pose"}}).close()


@on_devices
def test_boxes_in_fractions_and_transposed_rows_give_the_originals_objects(device, skier):
    expected = objects(real("yolov8n"), skier, device)
    model = followed_by(real("yolov8n", bare=True), "Div", np.float32([640] * 4 + [1] * 80)[:, None])
    assert_same(objects(model, skier, device), expected)
    assert_same(objects(followed_by(model, "Transpose", perm=[0, 2, 1]), skier, device), expected)


def test_fractions_of_an_input_that_is_not_square():
    y, x = np.mgrid[4:64:8, 4:96:8].reshape(2, -1)
    output = np.zeros((1, 5, 126), np.float32)
    output[0, :4, :96] = [x / 96, y / 64, np.full(96, 0.25), np.full(96, 0.25)]
    output[0, 4, 27] = 0.9
    sample = Sample({"y": output}, (64, 96), {})
    found = choose_head(None, sample)(sample, Limits(0.25, 0.45, 9)).decode([output], None)
    np.testing.assert_allclose(found.boxes[0, 0], [16, 12, 40, 28], atol=1e-4)


def test_an_end_to_end_segmenter_gives_its_boxes_and_is_no_yolov5(skier):
    person = objects(real("yolo26n_seg", bare=True), skier)[0]
    assert person.class_id == 0 and 0.8 < person.score < 1
    np.testing.assert_allclose(person.box, [281, 45, 499, 391], atol=15)
    with pytest.raises(CamloomError, match=r"head yolov5 does not fit.*scores would run .*use head end2end"):
        Pipeline(real("yolo26n_seg"), "yolov5", device="cpu")


def test_an_end_to_end_pose_model_needs_its_task_if_it_shows_only_padding(wide):
    with pytest.raises(CamloomError, match=r"51 columns look like keypoints, so pass --task pose"):
        Pipeline(constant([[0] * 57] * 300), device="cpu")
    found = objects(constant([[8, 24, 40, 40, 0.9, 0, *[20, 30, 0.5] * 17]] * 300), wide, fit="stretch")[0]
    assert (found.box, found.keypoints, found.keypoint_scores) == ([24, 24, 120, 40], [[60, 30]] * 17, [0.5] * 17)


def test_a_detrs_rows_are_no_specks_in_the_corner(tmp_path):
    model = constant([[0.5, 0.5, 0.2, 0.4, 0.9, 0]] + [[0] * 6] * 299, 640)
    Image.new("RGB", (1000, 500)).save(tmp_path / "black.png")
    assert [x.box for x in objects(model, tmp_path / "black.png")] == [[400, 150, 600, 350]]
    for head in ("end2end", "deepstream-yolo", "deepstream-yolo-centers", "yolov5", "yolov8"):
        with pytest.raises(CamloomError, match=r"does not fit.*; use head rt-detr-ultralytics"):
            Pipeline(model, head, device="cpu")


@pytest.mark.parametrize("settings", [{}, {"head": "classifier"}, {"task": "classify"}, {"labels": ["a", "b"]}])
def test_an_embedding_is_no_class(settings):
    with pytest.raises(CamloomError, match=r"512 values that a ReLU has cut off at 0: an embedding"):
        Pipeline(real("osnet_x025"), device="cpu", **settings)


def test_values_that_may_be_logits_or_an_embedding_need_a_word(wide):
    values = np.linspace(-3, 3, 128)
    with pytest.raises(CamloomError, match=r"logits or an embedding.*pass --task classify"):
        Pipeline(constant(values), device="cpu")
    for word in ({"task": "classify"}, {"head": "classifier"}, {"labels": list(map(str, range(128)))}):
        assert objects(constant(values), wide, **word)[0].class_id == 127
    with pytest.raises(CamloomError, match=r"of length 1: an embedding"):
        Pipeline(constant(values[:100] / np.linalg.norm(values[:100])), task="classify", device="cpu")


def test_values_that_only_looked_like_probabilities():
    model = followed_by(colour_classifier(), "Div", np.float32(15))  # a third each, for the grey picture
    with pytest.raises(CamloomError, match=r"not from 0 to 1; if they are logits, pass --softmax"):
        Pipeline(model, scale=1, device="cpu")
    Pipeline(model, scale=1, softmax=True, device="cpu").close()


def test_a_task_that_is_not_the_models():
    with pytest.raises(CamloomError, match=r"no model for the task detect; leave that setting out"):
        Pipeline(colour_classifier(), task="detect", device="cpu")


def test_what_a_grey_picture_hides_is_found_at_load():
    with pytest.raises(CamloomError, match=r"scores would run from 1 to 2\d\d.*check the preprocessing"):
        spot_pipeline(scale=1)


@on_devices
def test_an_impossible_score_in_mid_run_ends_it_unpublished(device, tmp_path):
    def head(outputs):
        found = ops.decode_yolo(outputs["rows"], "yolov5", score_threshold=0.1)
        return vars(found) | {"scores": found.scores * (16 if armed else 1)}

    armed, scores = False, []
    with (
        spot_pipeline(device, head=head, cameras=[write_video(tmp_path / "a.mp4", 200)], batch=1) as pipeline,
        pytest.raises(CamloomError, match=r"custom head of the model gives a score of [\d.]+; return scores"),
    ):
        for frame in pipeline:
            armed = True
            scores += [x.score for x in frame.objects]
    assert scores and max(scores) <= 1


def only_for_red(row):
    """Like a model with NMS in its graph: padding, unless the picture is red."""
    model = constant([row] * 3)
    gate = onnx.parser.parse_graph(
        """gate (float[n,3,64,64] images) => (float[n,3,6] gated) <float level = {0.4}, int64[3] to = {-1,1,1}> {
            means = ReduceMean<axes=[2,3], keepdims=0>(images)
            red, green, blue = Split<axis=1>(means)
            lead = Sub(red, green)
            is_red = Greater(lead, level)
            factor = Cast<to=1>(is_red)
            factors = Reshape(factor, to)
            gated = Mul(output, factors)
        }"""
    )
    model.graph.node.extend(gate.node)
    model.graph.initializer.extend(gate.initializer)
    model.graph.output[0].name = "gated"
    return model


@on_devices
@pytest.mark.parametrize(
    ("row", "seen"),
    [
        ([8, 8, 40, 40, 17, 0], "a score of 17"),
        ([0.1, 0.1, 0.6, 0.6, 0.9, 0], "boxes within 2 pixels of the corner"),
        ([40, 40, 8, 8, 0.9, 0], "boxes that end before they begin"),
    ],
)
def test_what_only_real_pictures_show_ends_the_run(device, row, seen, tmp_path):
    Image.fromarray(painted(["R"])).save(tmp_path / "red.png")
    with (
        Pipeline(only_for_red(row), cameras=[tmp_path / "red.png"], device=device, compile=False, pad=0) as pipeline,
        pytest.raises(CamloomError, match=f"the model, read as end2end, gives {seen}"),
    ):
        next(iter(pipeline))


@on_devices
def test_ultralytics_classifiers_see_the_centre(device, wide):
    model = colour_classifier()
    helper.set_model_props(model, {"task": "classify", "names": "{0: 'red', 1: 'green', 2: 'blue'}"})
    (found,) = objects(model, wide, device)
    assert (found.label, found.box) == ("green", [0, 0, 192, 64])
    crops = {"colour": model}
    (found,) = objects(spot_model(), wide, device, head=grid_head(1, 1), fit="stretch", crop_models=crops)
    assert found.attributes["colour"].label == "green"


def test_the_centre_crop_is_pillows_and_maps_back():
    image = np.random.default_rng(0).integers(0, 256, (20, 33, 3), np.uint8)
    resized = ops.letterbox(image, 48, fit="crop", channels_last=True)
    expected = np.asarray(Image.fromarray(image).resize((79, 48), Image.Resampling.BILINEAR))[:, 16:64]
    np.testing.assert_allclose(resized.images[0], expected, atol=1.01)
    back = resized.to_source(np.float32([[0, 0, 48, 48]]))
    np.testing.assert_allclose(back, [[16 * 33 / 79, 0, 64 * 33 / 79, 20]], rtol=1e-6)


@pytest.mark.parametrize(
    ("size", "capacity", "named", "head", "count"),
    [
        (38, 2000, None, "tensorrtx-yolov8", 1),
        (6, 1000, None, "tensorrtx-yolov8", 1),
        (6, 1000, "tensorrtx-yolov13", "tensorrtx-yolov8", 1),
        (6, 1000, "tensorrtx-yolov10", "tensorrtx-yolov10", 2),
        (90, 300, None, "tensorrtx-yolo26", 2),
    ],
)
def test_the_later_tensorrtx_buffers(size, capacity, named, head, count):
    records = np.zeros((capacity, size), np.float32)
    records[:2, :6] = [[100, 100, 200, 301, 0.5, 3], [100, 100, 200, 300, 0.75, 3]]
    buffer = np.float32([[2, *records.flat]])
    sample = Sample({"output": np.zeros_like(buffer)}, (640, 640), {})
    kind = choose_head(named, sample)
    found = kind(sample, Limits(0.25, 0.45, 9)).decode([buffer], None)
    assert (kind.name, found.counts[0], found.boxes[0, 0].tolist()) == (head, count, [100, 100, 200, 300])
    assert reference.decode_yolo(buffer, "tensorrtx-yolov8")["boxes"][0, 0].tolist() == [100, 100, 200, 300]
    with pytest.raises(CamloomError, match=r"the later models write corners; use head tensorrtx-yolo"):
        choose_head("tensorrtx", sample)


def test_a_tensorrtx_buffer_of_another_name_is_not_guessed():
    with pytest.raises(CamloomError, match=r"name one of tensorrtx, tensorrtx-yolov8 with"):
        choose_head(None, Sample({"y": np.zeros((1, 6001), np.float32)}, (640, 640), {}))


@on_devices
def test_a_custom_heads_keypoints_are_carried(device, wide):
    def head(outputs):
        found = ops.decode_yolo(outputs["output"], "end2end", max_detections=300)
        return vars(found) | {"keypoints": found.boxes.reshape(-1, 300, 2, 2)}

    (found,) = objects(constant([[8, 24, 40, 40, 0.9, 0]]), wide, device, head=head, fit="stretch")
    assert found.keypoints == [[24, 24], [120, 40]]


class WithMasks(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    counts: np.ndarray
    masks: np.ndarray


@pytest.mark.parametrize("kind", [dict, WithMasks])
def test_a_custom_heads_other_fields_are_refused_by_name(kind):
    with pytest.raises(CamloomError, match=r"returns 'masks', which an object has no place for"):
        spot_pipeline(head=lambda outputs: kind(**grid_head(1, 1)(outputs), masks=np.zeros((1, 1, 8, 8))))
