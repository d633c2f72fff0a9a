"""The heads for heatmaps, classes and text."""

import json
import logging
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image

from camloom import CamloomError, Engine, Pipeline, check
from camloom.heads import Limits, Sample, choose_head
from tests.needs import DEVICES, data
from tests.tiles import PLAIN, colour_classifier, colour_reader, painted

on_devices = pytest.mark.parametrize("device", DEVICES)


def command(device, *arguments):
    line = [sys.executable, "-m", "camloom", "run", *map(str, arguments), "--device", device, "--out", "-"]
    done = subprocess.run([*line, "--batch", "8"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return {event["file"]: event["objects"] for event in map(json.loads, done.stdout.splitlines())}, done.stderr


def answers(model, folder, pictures, device="cpu", **settings):
    for index, rows in enumerate(pictures):
        Image.fromarray(painted(rows)).save(folder / f"{index}.png")
    with Pipeline(model, cameras=[folder], device=device, compile=False, batch=4, **settings) as pipeline:
        return [frame.objects for frame in pipeline]


@on_devices
def test_centerface_works_as_it_comes(device):
    crowd, pair = (data(f"coco/images/00000000{number}.jpg") for number in (5001, 8690))
    faces, notices = command(device, crowd, pair, "--model", data("models/centerface.onnx"), "--score", 0.5)
    assert "the head is centerface" in notices and "only 32x32, so 640x640 is used" in notices
    assert len(faces[crowd.name]) == 18
    boxes = sorted(face["box"] for face in faces[pair.name])
    np.testing.assert_allclose(boxes, [(266, 73, 337, 154), (405, 109, 472, 200)], atol=1)
    for face in faces[pair.name]:
        (x1, y1, x2, y2), (left_eye, right_eye, nose, *mouth) = face["box"], face["keypoints"]
        assert face["label"] == "face" and x1 < left_eye[0] < nose[0] < right_eye[0] < x2
        assert y1 < max(left_eye[1], right_eye[1]) < nose[1] < min(mouth[0][1], mouth[1][1]) < y2


@on_devices
def test_lprnet_reads_a_folder_of_plates(device):
    truth = dict(line.split("\t") for line in data("plates/labels.tsv").read_text().splitlines())
    model, alphabet = data("models/lprnet_batch4.onnx"), data("models/lprnet_chars.txt")
    read, _ = command(device, data("plates"), "--model", model, "--labels", alphabet)
    assert list(read) == sorted(truth)
    assert all([found["box"] for found in objects] == [[0, 0, 94, 24]] for objects in read.values())
    assert sum(objects[0]["text"] == truth[name] for name, objects in read.items()) == 47


def test_an_engine_file_of_centerfaces_placeholder_size_is_built_again(tmp_path):
    Engine.build(data("models/centerface.onnx"), 2, device="cpu").save(tmp_path / "faces.loom")
    with Pipeline(tmp_path / "faces.loom", cameras=[data("coco/images/000000008690.jpg")], score=0.5) as pipeline:
        assert [len(frame.objects) for frame in pipeline] == [2]


def test_check_and_build_replace_that_size_too(tmp_path):
    model = data("models/centerface.onnx")
    report = check(
        model, video=data("coco/images/000000008690.jpg"), batch=(1, 1, 2), frames=1, device="cpu", score=0.5
    )
    assert report.ok and "6 of the reference's 6 objects" in str(report)
    command = [sys.executable, "-m", "camloom", "build", model, "-o", tmp_path / "a.loom", "--device", "cpu"]
    subprocess.run(command, check=True, capture_output=True)
    assert Engine.load(tmp_path / "a.loom").inputs[0].shape[2:] == (640, 640)


@on_devices
def test_a_classifier_always_gives_one_object_over_the_frame(device, tmp_path):
    labels = ["red", "green", "blue"]
    found = answers(colour_classifier(), tmp_path, [["BB"], ["R"], ["-"]], device, labels=labels, score=0.9, **PLAIN)
    assert [(x.label, x.box) for (x,) in found] == [("blue", [0, 0, 64, 32]), *[("red", [0, 0, 32, 32])] * 2]
    sure = 1 / (1 + 2 * np.exp(-10 * 200 / 255))
    np.testing.assert_allclose([x.score for (x,) in found], [sure, sure, 1 / 3], atol=1e-3)


def test_probabilities_get_no_second_softmax(tmp_path):
    for last, score in (("Softmax", 1 / (1 + 2 * np.exp(-2000 / 255))), ("Sigmoid", 1 / (1 + np.exp(-2200 / 255)))):
        model = colour_classifier()
        model.graph.node.append(onnx.helper.make_node(last, ["logits"], ["scores"]))
        model.graph.output[0].name = "scores"
        ((found,),) = answers(model, tmp_path, [["G"]], **PLAIN)
        assert (found.class_id, found.score) == (1, pytest.approx(score, abs=1e-5))


@on_devices
@pytest.mark.parametrize(
    ("order", "blank_first", "head", "labels"),
    [
        ("BTC", False, None, ["R", "G", "B"]),
        ("BTC", True, "ctc", ["RGB"]),
        ("TBC", True, None, ["-", "R", "G", "B"]),
        ("BCT", False, "lprnet", ["R", "G", "B", "-"]),
    ],
)
def test_a_reader_keeps_doubles_and_its_first_step(device, tmp_path, order, blank_first, head, labels):
    model, pictures = colour_reader(order, blank_first), [["RR-RGG"], ["------"], ["BGRBGR"]]
    found = answers(model, tmp_path, pictures, device, head=head, labels=labels, color="rgb", **PLAIN)
    assert [(x.text, x.score > 0.9) for (x,) in found] == [("RRG", True), ("", False), ("BGRBGR", True)]


def test_alphabets(tmp_path, caplog):
    def read(model, **settings):
        return answers(model, tmp_path, [["RB-GRR"]], **PLAIN, **settings)[0][0].text

    paddle = colour_reader(blank_first=True)  # the blank, the listed symbols, and a space
    onnx.helper.set_model_props(paddle, {"character": "x\ny"})
    assert read(paddle) == "x yx"
    for lines in ("-\nx\ny\n \n", "x\r\ny\r\n \r\n\r\n", "-\nx\ny\n \n  \n", "xy \n", "xy"):
        (tmp_path / "alphabet.txt").write_text(lines)
        assert read(paddle, labels=tmp_path / "alphabet.txt") == "x yx"
    assert read(colour_reader(), labels=list("RGB-"), blank="first") == "B-G"
    with caplog.at_level(logging.WARNING, "camloom"):
        assert read(colour_reader()) == "<0><2><1><0>" and "alphabet is unknown" in caplog.text
    with pytest.raises(CamloomError, match="there are 6 labels, but head ctc finds 4 classes"):
        read(colour_reader(), labels=list("ABCDEF"))
    with pytest.raises(CamloomError, match="blank is 4; the model's classes are 0 to 3"):
        read(colour_reader(), blank=4)


@pytest.mark.parametrize(
    "outputs",
    [
        {"hm": "heat", "wh": "size", "reg": "offset"},
        {"offset_pred": "offset", "center_heatmap_pred": "heat", "wh_pred": "size"},
        {"508": "heat", "511": "size", "514": "offset"},
        {"508": "heat", "511": "offset", "514": "size"},
        {"hm": "heat", "wh": "size", "hps": "points", "reg": "offset", "hm_hp": "joints", "hp_offset": "junk"},
    ],
)
def test_centernets_maps_are_told_by_name_or_by_order_and_values(outputs):
    levels = {
        "heat": (3, -4),
        "size": (2, 3),
        "offset": (2, 0.5),
        "points": (34, 1),
        "joints": (17, -4),
        "junk": (2, 9),
    }
    maps = {role: np.full((1, channels, 16, 24), level, "f4") for role, (channels, level) in levels.items()}
    sample = Sample({name: maps[role].copy() for name, role in outputs.items()}, (64, 96), {})
    kind = choose_head(None, sample)
    maps["heat"][0, 2, 10, 20] = 0  # a logit
    found = kind(sample, Limits(0.25, 0.45, 9)).decode([maps[role] for role in outputs.values()], None)
    assert (kind.name, found.counts[0], found.class_ids[0, 0], found.scores[0, 0]) == ("centernet", 1, 2, 0.5)
    assert found.boxes[0, 0].tolist() == [76, 36, 88, 48]
    assert found.keypoints[0, 0].tolist() == [[84, 44]] * 17 * ("hps" in outputs)


def test_a_free_size_is_the_heads_usual_one(caplog):
    model = colour_classifier()
    for axis in (2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"side{axis}"
    with caplog.at_level(logging.INFO, "camloom"), Pipeline(model, device="cpu") as pipeline:
        assert pipeline.engine.inputs[0].shape[2:] == (224, 224)
    assert caplog.text.count("input size is free") == 1 and "224x224 is used" in caplog.text


def test_a_reader_whose_free_height_must_be_a_lines_is_recognised():
    model = colour_reader()
    model.graph.node[0].CopyFrom(
        onnx.helper.make_node("AveragePool", ["images"], ["pooled"], kernel_shape=[48, 40], strides=[48, 40])
    )
    dims = [value.type.tensor_type.shape.dim for value in (model.graph.input[0], model.graph.output[0])]
    dims[0][2].dim_param, dims[0][3].dim_param, dims[1][1].dim_param = "height", "width", "steps"
    with Pipeline(model, device="cpu") as pipeline:
        assert pipeline.engine.inputs[0].shape[2:] == (48, 320)
    with pytest.raises(CamloomError, match="may need --input-size: at 640x640, "):
        Pipeline(model, "yolov8", device="cpu")
