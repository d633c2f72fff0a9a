"""What an nvinfer config's keys do to a run."""

import logging

import numpy as np
import pytest
from PIL import Image

from camloom import CamloomError, Pipeline
from camloom.config import model_and_settings
from camloom.ops.letterbox.geometry import place
from tests.media import write_video
from tests.needs import DEVICES
from tests.nvinfer.files import config, constant_model, means_model, objects, picture, rows_model, settings

on_devices = pytest.mark.parametrize("device", DEVICES)
CLASSIFIER = "onnx-file=means.onnx\nnetwork-type=1\n"
PARSER_OFF = "is-classifier=1\noutput-tensor-meta=1\n"


def found(folder, rows, text, device="cpu", size=(640, 640), **given):
    rows_model(folder / "model.onnx", rows)
    return objects(config(folder, text), picture(folder, *size), device, **given)


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def row(index, score, class_id, width=40, height=40, top=100):
    return 50 * index, top, 50 * index + width, top + height, score, class_id


@on_devices
@pytest.mark.parametrize(("order", "label"), [(0, "c"), (1, "a")])
def test_the_formula_and_the_channel_order(device, tmp_path, order, label):
    means_model(tmp_path / "means.onnx")
    (tmp_path / "labels.txt").write_text("a;b;c;\r\n")
    text = f"net-scale-factor=0.5\noffsets=10;21;28\nmodel-color-format={order}\nlabelfile-path=labels.txt"
    (best,) = objects(config(tmp_path, text, base=CLASSIFIER), picture(tmp_path), device)
    assert (best.label, best.score) == (label, 60 if order else 51)


@on_devices
def test_padding_is_black_truncated_and_before_the_offsets(device, tmp_path):
    assert place(1920, 1080, 300, 300, "center", "down")[:4] == (0, 66, 300, 168)
    means_model(tmp_path / "means.onnx", (300, 300))
    path = config(tmp_path, "maintain-aspect-ratio=1\noffsets=0;0;10\nnetwork-mode=0", base=CLASSIFIER)
    (best,) = objects(path, picture(tmp_path, 1920, 1080, (0, 0, 200)), device)
    assert best.score == pytest.approx(200 * 168 / 300 - 10, abs=0.01)


@on_devices
@pytest.mark.parametrize(("text", "mean"), [("", 200), ("scaling-filter=1", 100)])
def test_the_default_filter_is_nearest(device, tmp_path, text, mean):
    means_model(tmp_path / "means.onnx")
    Image.fromarray(np.tile(np.array([0, 200], np.uint8), (16, 8))).save(tmp_path / "stripes.png")
    assert objects(config(tmp_path, text, base=CLASSIFIER), tmp_path / "stripes.png", device)[0].score == mean


@pytest.mark.parametrize(("symmetric", "box"), [(0, [300, 900, 600, 1080]), (1, [300, 480, 600, 1080])])
def test_a_box_at_the_bottom_edge_is_kept(tmp_path, symmetric, box):
    rows = [(100, 300, 200, 500.4, 0.9, 0), (100, 520, 200, 600, 0.8, 0)]
    text = f"maintain-aspect-ratio=1\nsymmetric-padding={symmetric}"
    assert [x.box for x in found(tmp_path, rows, text, size=(1920, 1080))] == [box]


@pytest.mark.parametrize("track", [False, True])
def test_thresholds_and_topk_by_class_whatever_the_groups_order(tmp_path, track):
    scores = {0: [0.9, 0.8, 0.7], 1: [0.6, 0.2, 0.15], 2: [0.65, 0.55], 3: [0.99], 4: [0.98], 5: [0.5, 0.45]}
    rows = [row(index, score, class_id) for class_id, some in scores.items() for index, score in enumerate(some)]
    text = """filter-out-class-ids=4;99\nnum-detected-classes=6\n[class-attrs-1]\nthreshold=0.2\ntopk=3
        [class-attrs-all]\npre-cluster-threshold=0.5\ntopk=2\n[class-attrs-2]\npost-cluster-threshold=0.6
        [class-attrs-3]\npre-cluster-threshold=1.1"""
    kept = [(x.class_id, x.score) for x in found(tmp_path, rows, text, track=track)]
    assert kept == [(0, 0.9), (0, 0.8), (2, 0.65), (1, 0.6), (5, 0.5), (1, 0.2)]


@on_devices
def test_overlaps_by_class(device, tmp_path):
    rows = [(x, 0, x + 100, 100, 0.9 - x / 100, class_id) for class_id in range(3) for x in (0, 40)]  # IoU 0.43
    text = "network-mode=0\n[class-attrs-1]\nnms-iou-threshold=0.5"
    assert sorted(x.class_id for x in found(tmp_path, rows, text, device)) == [0, 1, 1, 2]
    assert len(found(tmp_path, rows, f"cluster-mode=4\n{text}", device)) == 6


@pytest.mark.parametrize("mode", ["cluster-mode=0\n", ""])
def test_no_cluster_mode_overrides_the_file_as_in_nvinfer(tmp_path, mode, caplog):
    base = "onnx-file=m.onnx\n"
    chosen = settings(tmp_path, f"{mode}[class-attrs-all]\ntopk=99\n[class-attrs-1]\nnms-iou-threshold=0.1", base)
    assert (chosen.head, chosen.score, chosen.iou, chosen.filters) == ("detectnet", 0.2, 0.5, {"all": {"top_k": 20}})
    assert "set cluster-mode=2" in warnings(caplog)[0]


def test_sizes_and_bands_count_the_frames_pixels(tmp_path):
    rows = [row(0, 0.9, 0, 10), row(1, 0.8, 0, 9.9), row(2, 0.7, 0, height=50), row(3, 0.6, 0, height=50.1)]
    rows += [row(4, 0.5, 0, top=20), row(5, 0.4, 0, top=19), row(6, 0.3, 0, top=570), row(7, 0.25, 0, top=571)]
    text = "[class-attrs-all]\ndetected-min-w=20\ndetected-max-h=100\nroi-top-offset=40\nroi-bottom-offset=60"
    assert [x.score for x in found(tmp_path, rows, text, size=(1280, 1280))] == [0.9, 0.7, 0.5, 0.3]
    clipped = found(tmp_path, rows[5::2], f"crop-objects-to-roi-boundary=1\n{text}", size=(1280, 1280))
    assert [x.box[1::2] for x in clipped] == [[40, 118], [1142, 1220]]


def test_a_class_beyond_the_count_is_dropped_with_one_warning(tmp_path, caplog):
    rows_model(tmp_path / "model.onnx", [row(0, 0.9, 5), row(1, 0.8, 1)])
    path = config(tmp_path, "num-detected-classes=2\ninterval=2")
    with Pipeline(path, cameras={"a": write_video(tmp_path / "a.mp4", 10)}, device="cpu") as pipeline:
        assert [(x.frame, [y.class_id for y in x.objects]) for x in pipeline] == [(x, [1]) for x in (0, 3, 6, 9)]
    assert (pipeline.stats()["a"].skipped, pipeline.stats()["a"].total) == (6, 4)
    assert ["gives class 5" in text for text in warnings(caplog)] == [True]


@on_devices
def test_the_default_parser_reads_coverage_grids(device, tmp_path):
    coverage, boxes = np.zeros((2, 3, 4)), np.zeros((8, 3, 4))
    coverage[1, 1, 2:], boxes[4:, 1, 2], boxes[4:, 1, 3] = (0.875, 0.75), (0.5, 0.25, 1, 0.125), (1, 0.25, 0.5, 0.125)
    constant_model(tmp_path / "grid.onnx", {"output_bbox/BiasAdd": boxes, "output_cov/Sigmoid": coverage}, (48, 64))
    for model in (config(tmp_path, "cluster-mode=2", base="onnx-file=grid.onnx\n"), tmp_path / "grid.onnx"):
        (only,) = objects(model, picture(tmp_path, 64, 48), device)
        assert (only.class_id, only.score, only.box) == (1, 0.875, [15, 7.75, 64, 20.88])


@pytest.mark.parametrize(
    ("base", "text", "labels", "warning"),
    [
        ("", "a;x\r\n\r\n b \r\nc", ["a", "b", "c"], None),
        ("", "a;b;c", ["a", "b", "c"], "names only class 0"),
        (CLASSIFIER, "a;b;c", ["c"], None),
        (CLASSIFIER, "a\nb\nc", ["c"], "names only class 0"),
    ],
)
def test_both_kinds_of_label_file(tmp_path, caplog, base, text, labels, warning):
    means_model(tmp_path / "means.onnx")
    (tmp_path / "labels.txt").write_text(text)
    rows = [row(class_id, 0.9, class_id) for class_id in range(3)]
    assert [x.label for x in found(tmp_path, rows, f"{base}labelfile-path=labels.txt")] == labels
    assert [warning in x for x in warnings(caplog)] == [True] * bool(warning)


def test_flags_override_and_a_head_leaves_the_preprocessing(tmp_path):
    text = "parse-bbox-func-name=Mine\nlabelfile-path=gone.txt\n[class-attrs-all]\ntopk=5\ndetected-min-h=9"
    chosen = settings(tmp_path, text, head="YOLOX", score="0.6", pad=7, labels=["a"], filters=["all.top-k=2"])
    assert (chosen.head, chosen.score, chosen.pad, chosen.labels) == ("yolox", 0.6, 7, ["a"])
    assert (chosen.color, chosen.fit, chosen.scale, chosen.mean, chosen.std) == (
        "rgb",
        "stretch",
        1,
        (0,) * 3,
        (1,) * 3,
    )
    assert chosen.filters == {"all": {"top_k": 2, "min_size": (9, 0)}}


@pytest.mark.parametrize("off", [PARSER_OFF, "network-type=100\n"])
def test_a_config_that_turns_the_parser_off(tmp_path, off):
    (tmp_path / "labels.txt").write_text("a\nb\nc\n")
    text = "labelfile-path=labels.txt\nnum-detected-classes=1\ncluster-mode=4\nparse-bbox-func-name=Stale"
    path, source = config(tmp_path, text, base=off), picture(tmp_path)
    with pytest.raises(CamloomError, match=r"names no ONNX file.* pass it as --model"):
        objects(path, source)
    model = rows_model(tmp_path / "yolo.onnx", [row(0, 0.9, 2), row(0, 0.8, 2), row(1, 0.22, 0)])
    assert [x.label for x in objects(path, source)] == ["c"]
    other = rows_model(tmp_path / "other.onnx", [row(0, 0.9, 1)])
    assert [x.label for x in objects(other, source, nvinfer=path)] == ["b"]
    for engine in ("yolo.engine", "yolo.onnx_b4_gpu0_fp16.engine"):
        assert model_and_settings(config(tmp_path, f"model-engine-file={engine}", base=off), {})[0] == str(model)


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        ("model-file=a.caffemodel\nproto-file=a.prototxt", "Caffe", {"model": "a.onnx"}),
        ("tlt-encoded-model=a.etlt", r"\.etlt", {"model": "a.onnx"}),
        ("uff-file=a.uff", "UFF", {"model": "a.onnx"}),
        ("custom-network-config=a.cfg\nmodel-file=a.weights", "Darknet", {"model": "a.onnx"}),
        ("onnx-file=a\nparse-bbox-func-name=Mine", "'Mine', a C.. parser", {"head": "yolov5"}),
        ("onnx-file=a\nnetwork-type=1\nparse-classifier-func-name=Plate", "C.. parser", {"head": "ctc"}),
        ("onnx-file=a\nnetwork-type=3", "segmentation", {"head": "yolov8"}),
        ("onnx-file=a\ncluster-mode=3", "DBSCAN", {"iou": 0.5}),
        ("onnx-file=a\nenable-dbscan=1", "DBSCAN", {"iou": 0.5}),
        ("onnx-file=a\nmean-file=a.ppm", "use offsets", {"mean": 9}),
        ("onnx-file=a\ninput-tensor-from-meta=1", "nvdspreprocess", None),
    ],
)
def test_refusals_name_a_way_out_that_works(tmp_path, text, message, remedy):
    path = config(tmp_path, text, base="")
    with pytest.raises(CamloomError, match=f'infer.txt", line .*{message}'):
        model_and_settings(path, {})
    if remedy:
        given = dict(remedy)
        assert model_and_settings(given.pop("model", None), given | {"nvinfer": path})[0]


def test_no_key_is_dropped_in_silence(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    keys = "workspace-size batch-size symmetric-padding operate-on-gie-id classifier-threshold segmentation-threshold"
    text = "".join(f"{key}=1\n" for key in keys.split()) + "tlt-model-key=hunter2\nIntervall=1\n[user-configs]\na=1"
    settings(tmp_path, text + "\n[class-attrs-all]\neps=1\ntop-k=1")
    assert all(word in caplog.text for word in (*keys.split(), "tlt-model-key", "eps", "[user-configs]"))
    assert 'did you mean "interval"' in caplog.text and 'did you mean "topk"' in caplog.text
    assert "hunter2" not in caplog.text


@on_devices
def test_second_stage_keys(device, tmp_path):
    rows_model(tmp_path / "model.onnx", [row(0, 0.9, 0), row(1, 0.8, 1), row(2, 0.7, 1, width=39)])
    rows_model(tmp_path / "inner.onnx", [(0, 0, 320, 320, 0.9, 0)])
    constant_model(tmp_path / "two.onnx", {"first": [0.1, 0.9], "second": [0.3, 0.2], "third": [0.2, 0.6]}, (8, 8))
    (tmp_path / "digits.txt").write_text("1\n0\n")
    (tmp_path / "two.txt").write_text("cat;dog\nx;y\nold;young\n")
    first = config(tmp_path, "gie-unique-id=1\nlabelfile-path=digits.txt")
    inner = (
        "onnx-file=inner.onnx\ngie-unique-id=4\noperate-on-gie-id=1\noperate-on-class-ids=1\ninput-object-min-width=40"
    )
    kind = "onnx-file=two.onnx\nnetwork-type=1\noperate-on-gie-id=4\nclassifier-threshold=0.5\nlabelfile-path=two.txt"
    crop_models = {"kind": config(tmp_path, kind, "kind.txt", ""), "inner": config(tmp_path, inner, "inner.txt")}
    before, taken, narrow = objects(first, picture(tmp_path), device, crop_models=crop_models)
    assert before.children is narrow.children is taken.attributes is None
    assert [child.box for child in taken.children] == [[50, 100, 70, 120]]
    assert {name: x.label for name, x in taken.children[0].attributes.items()} == {"kind": "dog", "kind-2": "young"}


def test_a_real_classifier_may_attach_its_tensors(tmp_path):
    (tmp_path / "labels.txt").write_text("a;b;c")
    for text in ("onnx-file=means.onnx", "onnx-file=elsewhere.onnx\nlabelfile-path=labels.txt"):
        means_model(tmp_path / "means.onnx")
        chosen = settings(tmp_path, text, PARSER_OFF)
        assert (chosen.head, chosen.softmax) == ("classifier", False)
    constant_model(tmp_path / "rtx.onnx", {"prob": np.zeros((6001, 1, 1))})
    assert settings(tmp_path, "onnx-file=rtx.onnx\nlabelfile-path=labels.txt", PARSER_OFF).head is None


def test_a_flag_leaves_a_classes_own_threshold(tmp_path):
    text = "[class-attrs-all]\nthreshold=0.25\n[class-attrs-0]\nthreshold=0.25\n[class-attrs-1]\ntopk=1"
    assert settings(tmp_path, text, score=0.9).filters == {"#0": {"score": 0.25}, "#1": {"top_k": 1}}
