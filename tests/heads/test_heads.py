import logging

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from camloom import CamloomError, Pipeline
from camloom.heads import Limits, Sample, choose_head
from camloom.heads.image_input import settle_input
from camloom.heads.labels import COCO, choose_labels, names_of, read_lines
from tests.media import assert_shows, spot_model, spot_pipeline, write_video
from tests.needs import DEVICES, data


def sample(*shapes, fill=0.5, **metadata):
    return Sample({str(i): np.full(shape, fill, np.float32) for i, shape in enumerate(shapes)}, (64, 96), metadata)


@pytest.mark.parametrize(
    ("shape", "name"), [((1, 378, 85), "yolov5"), ((1, 84, 126), "yolov8"), ((1, 126, 85), "yolox")]
)
def test_a_head_is_inferred_and_the_others_are_refused(shape, name):
    assert choose_head(None, sample(shape)).name == name
    for wrong in {"yolov5", "yolov8", "yolox"} - {name}:
        with pytest.raises(
            CamloomError, match=rf"head {wrong} does not fit .*{shape[1]}, {shape[2]}\].*use head {name}"
        ):
            choose_head(wrong, sample(shape))


def test_a_doubt_lists_the_candidates():
    decoded_yolox = sample((1, 126, 85))
    decoded_yolox.outputs["0"][..., :4] = 90
    with pytest.raises(CamloomError, match="name one of yolov5 with --head"):
        choose_head(None, decoded_yolox)
    assert choose_head("yolov5", decoded_yolox).name == "yolov5"
    with pytest.raises(CamloomError, match=r"no head fits the model, which gives \[1, 3, 8, 8\]"):
        choose_head(None, sample((1, 3, 8, 8)))


def test_mask_and_keypoint_columns_are_not_classes():
    masks = sample((1, 116, 126), (1, 32, 16, 24))
    pose = sample((1, 56, 126), task="pose", names="{0: 'person'}")
    assert [choose_head("yolo11", x)(x, Limits(0.25, 0.45, 9)).class_count for x in (masks, pose)] == [80, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_labels_as_people_save_them(encoding, line_end, tmp_path):
    (tmp_path / "l.txt").write_bytes(line_end.join(["piéton", " traffic light ", "vélo", "", " ", ""]).encode(encoding))
    assert names_of(read_lines(tmp_path / "l.txt")) == ["piéton", "traffic light", "vélo"]


def test_where_labels_come_from(caplog):
    stored = {"names": "{1: 'b', 0: 'a'}"}
    assert choose_labels(None, stored, 2) == {0: "a", 1: "b"}
    assert choose_labels(["x", "", "y"], stored, 2) == {0: "x", 1: "y"}
    assert [choose_labels(["x", "", "y"], {}, 3)[index] for index in range(3)] == ["x", "1", "y"]
    assert choose_labels(None, {"names": "__import__('os')"}, 80)[79] == "toothbrush"
    assert not caplog.records
    assert choose_labels(["x"], {}, 2)[1] == "1"
    assert "1 labels for the model's 2 classes" in caplog.text


def test_coco_names_are_the_usual_ones():
    darknet = read_lines(data("models/coco80.txt"))  # which spells six of them as Pascal VOC does
    respelled = [theirs for ours, theirs in zip(COCO.split(","), darknet, strict=True) if ours != theirs]
    assert respelled == ["motorbike", "aeroplane", "sofa", "pottedplant", "diningtable", "tvmonitor"]


def with_front(element, shape, nodes, **constants):
    """The spot model behind another kind of input."""
    model = spot_model()
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("front", element, shape))
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    for node in reversed(nodes):
        model.graph.node.insert(0, node)
    return model


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["uint8 nhwc", "float16 grey", "free size"])
def test_every_kind_of_input(device, kind, tmp_path):
    node, settings = helper.make_node, {}
    if kind == "uint8 nhwc":
        nodes = [node("Cast", ["front"], ["a"], to=1), node("Div", ["a", "top"], ["b"])]
        nodes.append(node("Transpose", ["b"], ["images"], perm=[0, 3, 1, 2]))
        model = with_front(TensorProto.UINT8, [1, 64, 64, 3], nodes, top=np.array(255, np.float32))
    elif kind == "float16 grey":
        model = with_front(TensorProto.FLOAT16, [1, 1, 64, 64], [node("Cast", ["front"], ["images"], to=1)])
    else:
        model = with_front(TensorProto.FLOAT, [1, 3, "h", "w"], [node("Identity", ["front"], ["images"])])
        settings = {"input_size": 64}
    with spot_pipeline(device, model, cameras=[write_video(tmp_path / "clip.mp4", 9)], **settings) as pipeline:
        frames = list(pipeline)
    assert len(frames) == 9
    for frame in frames:
        assert_shows(frame, frame.frame)


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_that_cannot_batch_runs_at_its_fixed_batch(device, tmp_path, caplog):
    node = helper.make_node
    nodes = [node("ReduceMax", ["front"], ["pooled"], axes=[0]), node("Identity", ["pooled"], ["images"])]
    onnx.save(with_front(TensorProto.FLOAT, [1, 3, 64, 64], nodes), tmp_path / "mixes.onnx")
    clip = write_video(tmp_path / "clip.mp4", 9)
    with spot_pipeline(device, tmp_path / "mixes.onnx", cameras=[clip, clip]) as pipeline:
        assert pipeline.engine.batch == (1, 1, 1)
        frames = list(pipeline)
    assert len(frames) == 18
    for frame in frames:
        assert_shows(frame, frame.frame)
    (notice,) = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert all(word in notice for word in ("fixed batch of 1", "ReduceMax", "pooled"))


def test_a_box_wholly_inside_the_padding_is_dropped(tmp_path):
    model = spot_model()
    row = next(node for node in model.graph.node if node.output == ["row"])
    row.input[1] = row.input[3] = "sure"  # one pixel high, at the very top
    with spot_pipeline(model=model, cameras=[write_video(tmp_path / "clip.mp4", 2)]) as pipeline:
        assert [frame.objects for frame in pipeline] == [[], []]


def test_an_input_size_that_the_model_cannot_take():
    with pytest.raises(CamloomError, match=r"takes images float32\[1,3,64,64\], cannot take an input size of 32,32"):
        Pipeline(spot_model(), input_size=32, device="cpu")


@pytest.mark.parametrize("head", ["yolov5", "yolov8", "yolox"])
def test_a_plate_reader_is_no_detector(head):
    with pytest.raises(CamloomError, match=f"head {head} does not fit"):
        Pipeline(data("models/lprnet_batch4.onnx"), head, device="cpu")


def table(rows, row):
    return np.tile(np.float32(row), (1, rows, 1))


@pytest.mark.parametrize(
    ("outputs", "name"),
    [
        ({"y": table(300, [10, 20, 30, 60, 0.5, 3])}, "end2end"),
        ({"y": table(8400, [50, 20, 70, 60, 0.5, 3])}, "deepstream-yolo"),
        ({"y": table(126, [50, 20, 70, 60, 0.5, 3])}, "deepstream-yolo"),
        ({"y": np.hstack([table(8399, [50, 20, 70, 60, 0.5, 3]), table(1, [9, 9, 0, 0, 0, 0])])}, "deepstream-yolo"),
        ({"loss": np.zeros((), "f4"), "y": table(300, [10, 20, 30, 60, 0.5, 3])}, "end2end"),
        ({"y": table(8400, [60, 40, 20, 40, 0.5, 3])}, "deepstream-yolo-centers"),
        ({"y": table(8400, [60, 40, 20, 40, 1, 3, 0.5])}, "deepstream-yolo-objectness"),
        ({"classes": table(9, [3]), "boxes": table(9, [6, 4, 2, 4]), "scores": table(9, [0.5])}, "deepstream-yolo"),
        ({"prob": np.float32([1, 9, 9, 4, 4, 0.5, 3, *[0] * 37994]).reshape(1, -1, 1, 1)}, "tensorrtx"),
        ({"prob": np.float32([[1, 4, 4, 9, 9, 0.5, 3, *[0] * 89994]])}, "tensorrtx-yolov8"),
    ],
)
def test_exports_that_have_picked_their_classes(outputs, name):
    given = Sample(outputs, (64, 96), {})
    kind = choose_head(None, given)
    found = kind(given, Limits(0.25, 0.45, 9)).decode(list(outputs.values()), None)
    assert (kind.name, found.class_ids[0, 0], found.scores[0, 0]) == (name, 3, 0.5)


def test_six_columns_may_be_one_class_or_a_class_id():
    raw, picked = (Sample({"y": table(378, [9, 9, 20, 20, 0.5, last])}, (64, 96), {}) for last in (0.99, 0))
    assert choose_head(None, raw).name == "yolov5"
    with pytest.raises(CamloomError, match="these classes are fractions; use head yolov5"):
        choose_head("deepstream-yolo", raw)
    with pytest.raises(CamloomError, match="name one of yolov5, deepstream-yolo"):
        choose_head(None, picked)
    with pytest.raises(CamloomError, match=r"\[1, 10, 7\]: it needs \[batch, boxes, 6\]"):
        choose_head("deepstream-yolo", sample((1, 10, 7)))


def test_a_free_size_is_settled_where_a_weight_is_listed_before_the_picture():
    model = onnx.parser.parse_model("g (float[2,3,1,1] w, float[n,3,h,k] x) => (float[n,2,h,k] y) { y = Conv(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((2, 3, 1, 1), np.float32), "w"))
    settled, _ = settle_input(model, (32, 48))
    assert [[dim.dim_value for dim in x.type.tensor_type.shape.dim[2:]] for x in settled.graph.input] == [
        [1, 1],
        [32, 48],
    ]
