"""DETRs and exports with NMS inside. DEIMv2 is a real file; the others are made up to their exporters' layouts."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper
from PIL import Image

from camloom import CamloomError, Engine, Pipeline
from camloom.cli.models import build
from camloom.graph import inputs_of
from camloom.graph.dynamic.resizing import with_input_size
from camloom.graph.exports.second_inputs import with_second_inputs
from camloom.heads import Limits, Sample, choose_head
from camloom.heads.head import IMAGENET
from camloom.heads.image_input import settle_input
from camloom.heads.labels import COCO, choose_labels
from camloom.heads.sets.base import STRETCHED
from tests.needs import DEVICES, data, module

on_devices = pytest.mark.parametrize("device", DEVICES)
LIBRARIES = ["numpy", "torch", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("torch.cuda", "cupy"))]
CENTRES, CORNERS = [0.5, 0.5, 0.2, 0.4], [80, 30, 120, 70]  # the same box, in an input of 200x100
OTHER = [10, 20, 30, 40]


def parsed(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def frames_of(model, pictures, device="cpu", **settings):
    with Pipeline(model, cameras=pictures, device=device, compile=False, **settings) as pipeline:
        return {frame.camera: frame.objects for frame in pipeline}


def iou(a, b):
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return shared / (np.prod(np.subtract(a[2:], a[:2])) + np.prod(np.subtract(b[2:], b[:2])) - shared)


def coco(names):
    return {name: data(f"coco/images/{name}") for name in names}


@on_devices
def test_deimv2_finds_the_reference_objects(device):
    expected = json.loads(data("expected/objects.json").read_text())["deimv2_atto"]
    found = frames_of(data("models/deimv2_atto.onnx"), coco(expected), device, score=0.4, batch=4)
    matched = [
        any(x.class_id == want["class_id"] and iou(x.box, want["box"]) >= 0.7 for x in found[name])
        for name, objects in expected.items()
        for want in objects
    ]
    assert sum(matched) >= 0.9 * max(len(matched), sum(map(len, found.values())))
    assert found["000000000285.jpg"][0].label == "bear"


def sizes_model(batch, second):
    """Its box is the middle of whatever size its second input gives."""
    return parsed(
        f"""sizes (float[{batch},3,32,64] images, {second}) => (int64[{batch},1] labels, float[{batch},1,4] boxes,
            float[{batch},1] scores)
        <int64[2] twice = {{1,2}}, int64[1] one = {{1}}, float[4] middle = {{0.25,0.25,0.75,0.75}}> {{
            tiled = Tile(orig_target_sizes, twice)
            row = Unsqueeze(tiled, one)
            sides = Cast<to=1>(row)
            boxes = Mul(sides, middle)
            mean = ReduceMean<axes=[1,2,3]>(images)
            scores = Flatten(mean)
            labels = Cast<to=7>(scores)
        }}"""
    )


@pytest.fixture
def pale(tmp_path):
    Image.new("RGB", (1000, 500), (204, 204, 204)).save(tmp_path / "pale.png")
    return {"pale": tmp_path / "pale.png"}


@pytest.mark.parametrize("made_by", ["nothing", "command", "library"])
def test_an_engine_file_of_a_model_with_two_inputs_runs(made_by, pale, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(sizes_model(1, "int64[1,2] orig_target_sizes"), path)
    if made_by == "command":
        build(str(path), out=str(path.with_suffix(".loom")), device="cpu")
        assert len(Engine.load(path.with_suffix(".loom")).inputs) == 1
    elif made_by == "library":
        Engine.build(path, device="cpu").save(path.with_suffix(".loom"))
    if made_by == "command":
        with pytest.raises(CamloomError, match="orig_target_sizes is fixed; for another --input-size, build it again"):
            Pipeline(path.with_suffix(".loom"), input_size=48, device="cpu")
    for size in [None] if made_by == "command" else [None, (48, 48)]:
        ((found,),) = frames_of(
            path if made_by == "nothing" else path.with_suffix(".loom"), pale, input_size=size
        ).values()
        np.testing.assert_allclose([*found.box, found.score], [250, 125, 750, 375, 0.8], atol=0.01)


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
@pytest.mark.parametrize("batch", [1, "n"])
def test_second_inputs_follow_the_batch_and_the_size(backend, batch):
    if backend == "torch":
        module("torch")
    model = parsed(
        f"""seconds (float[{batch},2] im_shape, float[{batch},3,32,64] image, float[{batch},2] scale_factor,
            int64[{batch},4,5] pixel_mask)
            => (float[{batch},2] sides, int64[{batch},4,5] mask, float[{batch},1,1,1] mean) {{
            sides = Div(im_shape, scale_factor)
            mask = Identity(pixel_mask)
            mean = ReduceMean<axes=[1,2,3]>(image)
        }}"""
    )
    fed = with_input_size(with_second_inputs(model), (16, 24), "the model")
    with Engine.build(fed, (1, 2, 4), backend, "cpu", compile=False) as engine:
        outputs = engine.run({"image": np.zeros((3, 3, 16, 24), np.float32)})
    assert outputs["sides"].tolist() == [[16, 24]] * 3
    assert outputs["mask"].tolist() == np.ones((3, 4, 5)).tolist()


def test_an_unknown_input_is_named():
    with pytest.raises(CamloomError, match=r"orig_target_sizes int64\[n,2\] and prompt"):
        Pipeline(sizes_model("n", "int64[n,2] orig_target_sizes, float[n,8] prompt"), device="cpu")


def test_free_channels_are_three():
    model = parsed("free (float[n,c,h,w] pixel_values) => (float[n,c,h,w] same) { same = Identity(pixel_values) }")
    assert inputs_of(settle_input(model, (8, 16))[0])[0].shape == (None, 3, 8, 16)


def head_for(outputs, name=None, nodes=(), metadata=None, batch=2):
    graph = onnx.GraphProto(node=nodes)
    sample = Sample(outputs, (100, 200), metadata or {}, batch=batch, graph=graph)
    head = choose_head(name, sample)(sample, Limits(0.3, 0.45, 10))
    head.largest_batch = batch
    return head


def node(op_type, **attributes):
    return onnx.helper.make_node(op_type, [], ["out"], **attributes)


def queries(columns, *logits, last=None):
    """Two pictures of five queries. The second picture's fourth has these (class, logit) pairs."""
    table = np.full((2, 5, columns), -9, np.float32)
    table[..., -1] = -9 if last is None else last
    for class_id, logit in logits:
        table[1, 3, class_id] = logit
    boxes = np.full((2, 5, 4), 0.1, np.float32)
    boxes[1, 3] = CENTRES
    return table, boxes


def floats(*rows):
    return np.array(rows, np.float32)


def logit(probability):
    return np.log(probability / (1 - probability))


PAIRS = queries(3, (2, logit(0.9)), (0, logit(0.6)))
SOFTMAX = queries(4, (2, 5 + np.log(9)), last=5)
TWICE, ONCE = [[], [[*CORNERS, 0.9, 2], [*CORNERS, 0.6, 0]]], [[], [[*CORNERS, 0.9, 2]]]
APART = [[[*OTHER, 0.5, 0]], [[*CORNERS, 0.9, 2], [*OTHER, 0.6, 1]]]
BOXES, SCORES = floats([OTHER, OTHER], [CORNERS, OTHER]), floats([0.5, 0], [0.9, 0.6])
CLASSES, FLAT = np.array([[0, 0], [2, 1]]), floats([1, *OTHER, 1, 0.6], [0, *OTHER, 0, 0.5], [1, *CORNERS, 2, 0.9])
FAMILIES = {
    "rt-detr": ({"labels": CLASSES, "boxes": BOXES, "scores": SCORES}, APART),
    "rt-detr in fractions": ({"a": CLASSES, "b": BOXES / floats(200, 100, 200, 100), "c": SCORES}, APART),
    "rt-detr-ultralytics": (
        {"output0": floats([[*CENTRES, 0.1, 0]] * 2, [[*CENTRES, 0.9, 2], [*CENTRES, 0.6, 0]])},
        TWICE,
    ),
    "rt-detr-ultralytics with scores": ({"output0": floats([[*CENTRES, 0, 0.1, 0]], [[*CENTRES, 0.6, 0, 0.9]])}, ONCE),
    "rf-detr": ({"dets": PAIRS[1], "labels": PAIRS[0]}, TWICE),
    "detr-sigmoid": ({"logits": PAIRS[0], "pred_boxes": PAIRS[1]}, TWICE),
    "detr": ({"logits": SOFTMAX[0], "pred_boxes": SOFTMAX[1]}, ONCE),
    "mmdeploy": ({"dets": np.dstack([BOXES, SCORES]), "labels": CLASSES}, APART),
    "efficient-nms": (
        {"n": np.array([[1], [2]]), "b": BOXES, "s": floats([0.5, 0.8], [0.9, 0.6]), "c": CLASSES},
        APART,
    ),
    "paddle": ({"rows": FLAT[[1, 2, 0]][:, [5, 6, 1, 2, 3, 4]], "counts": np.int32([1, 2])}, APART),
    "paddle with nothing": ({"rows": np.zeros((0, 6), np.float32), "counts": np.int32([0, 0])}, [[], []]),
    "flat-nms": ({"output": FLAT}, APART),
    "flat-nms of YOLO-NAS": ({"graph2_flat_predictions": FLAT[:, [0, 1, 2, 3, 4, 6, 5]]}, APART),
    "flat-nms of YOLO-NAS, renamed": ({"output": FLAT[:, [0, 1, 2, 3, 4, 6, 5]]}, APART),
    "flat-nms with nothing": ({"output": FLAT[:0]}, [[], []]),
    "yolo-nas": ({"b": floats(*[[CORNERS] * 2] * 2), "s": floats([[0] * 3] * 2, [[0, 0, 0.8], [0, 0, 0.9]])}, ONCE),
}


def moved(array, library):
    if library.startswith("torch"):
        return module("torch").tensor(array, device="cuda" if library.endswith("cuda") else "cpu")
    return module(library).asarray(array)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_recognised_and_read(family, library):
    outputs, expected = FAMILIES[family]
    head = head_for(outputs, nodes=[node("TopK")])
    assert head.name == family.split()[0]
    arrays = [moved(array, library) for array in outputs.values()]
    found = head.decode(arrays, None)
    if library == "torch.cuda":  # a wait for the host would fail the capture
        cuda = module("torch").cuda
        with cuda.graph(graph := cuda.CUDAGraph()):
            found = head.decode(arrays, cuda.current_stream().cuda_stream)
        graph.replay()
    counts, boxes, scores, class_ids = (np.array(getattr(found, name).tolist()) for name in head.fields)
    assert counts.tolist() == list(map(len, expected))
    for picture, objects in enumerate(expected):
        rows = np.column_stack([boxes[picture], scores[picture], class_ids[picture]])[: len(objects)]
        np.testing.assert_allclose(rows, np.reshape(objects, (-1, 6)), atol=1e-3)


def test_softmax_or_sigmoid_is_asked_for_where_both_fit():
    outputs = dict(zip(("logits", "pred_boxes"), queries(3, last=-3), strict=True))
    with pytest.raises(CamloomError, match="name one of detr, detr-sigmoid with --head"):
        head_for(outputs)
    assert head_for(outputs, "detr").class_count == 2
    assert head_for(outputs, nodes=[node("GridSample")]).name == "detr-sigmoid"


def test_a_backbone_of_patches_takes_imagenets_normalisation():
    outputs = FAMILIES["rt-detr"][0]
    assert head_for(outputs, nodes=[node("Conv", strides=[2, 2])]).preprocessing == STRETCHED
    assert head_for(outputs, nodes=[node("Conv", strides=[16, 16])]).preprocessing == IMAGENET


def rf_detr(columns, given=None, **told):
    outputs = dict(zip(("labels", "dets"), queries(columns), strict=True))
    head = head_for(outputs, metadata={"rfdetr_inference": json.dumps(told)} if told else {})
    return head, choose_labels(given, {}, head.class_count, head.names)


def test_cocos_sparse_ids_get_their_names():
    for _, labels in (rf_detr(91), rf_detr(91, COCO.split(",")), rf_detr(91, class_names=COCO.split(","))):
        assert [labels[x] for x in (0, 1, 13, 18, 90)] == ["0", "person", "stop sign", "dog", "toothbrush"]


def test_rf_detrs_metadata_is_followed():
    head, labels = rf_detr(3, means=[0.5] * 3, stds=[0.25] * 3, class_id_to_name={1: "cat", 2: "dog"}, task="detect")
    assert (head.preprocessing.mean, head.preprocessing.std) == ((0.5,) * 3, (0.25,) * 3)
    assert labels == {1: "cat", 2: "dog"}
    assert rf_detr(3, class_names=["cat", "dog"])[1] == {0: "cat", 1: "dog"}
    for damaged in ({"means": "grey"}, {"stds": [0, 0, 0]}):
        with pytest.raises(CamloomError, match=r"rfdetr_inference .* export it again"):
            rf_detr(3, **damaged)


def test_seven_classes_are_no_list_of_objects():
    assert head_for({"output": np.float32([[0, 0, 1, 0, 0, 0, 0]] * 2)}).name == "classifier"
