"""`camloom eval`: label files as people save them, figures worked out by hand, and the command."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from camloom import CamloomError
from camloom.diagnose.evaluation.classes import ClassMatcher
from camloom.diagnose.evaluation.metrics import Matches, ScoredFrame, track_figures
from camloom.diagnose.evaluation.truth import TrueBox, locate, read_coco, read_mot, read_yolo
from camloom.heads.labels import Labels
from tests import needs
from tests.command import exit_status
from tests.media import picture, spot_model, write_video

needs.module("pycocotools")
LABELS = Labels(enumerate(["person", "car", "truck", "traffic light"]))
A, B, C = [0, 0, 10, 10], [20, 0, 10, 10], [40, 0, 10, 10]
SPOT = ["--model", "spot.onnx", "--head", "yolov5", "--pad", "0", "--device", "cpu"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))


def read(path, remap=None, chosen=()):
    form, path = locate(Path(path))
    classes = ClassMatcher(LABELS.remapped(remap or {}, 4), remap or {}, chosen)
    pictures = [Path("images/val", name).absolute() for name in ("a.jpg", "b.jpg")]
    reader = {"COCO": read_coco, "YOLO": read_yolo}.get(form)
    truth = reader(path, pictures, classes) if reader else read_mot(path, classes)
    classes.check(any(truth.frames.values()))
    return truth


def coco(*annotations, **more):
    images = [{"id": 9, "file_name": "val\\b.jpg"}, {"id": 0, "file_name": "a.jpg"}, {"id": 4, "file_name": "c.jpg"}]
    names = {90: "Traffic_Light", 1: "truck", 7: "unicorn"}
    categories = [{"id": number, "name": name} for number, name in names.items()]
    rows = [{"image_id": 9, "category_id": 90, "bbox": A} | each for each in annotations]
    return json.dumps({"images": images, "categories": categories, "annotations": rows} | more)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("path", ["labels/val", "labels", "."])
def test_yolo_boxes_outlines_and_poses_with_a_missing_file(encoding, path):
    rows = ["1 0.5 0.5 0.5 0.25 ", "", "1.0\t.25 .375 .75 .375 .5 .625", "1 .5 .5 .5 .25 .1 .1 2 0 0 0"]
    save("labels/val/b.txt", "\r\n".join(rows), encoding)
    assert read(path).frames == {0: [], 1: [TrueBox("car", [0.25, 0.375, 0.5, 0.25])] * 3}


@pytest.mark.parametrize(
    ("name", "text"), [("labels/classes.txt", "Car\r\ncat\r\n"), ("data.yaml", "names: [car, cat]")]
)
def test_yolo_classes_go_by_their_own_names(name, text, caplog):
    save("labels/a.txt", "0 .5 .5 1 1\n1 .5 .5 1 1")
    save(name, text)
    truth = read("labels")
    assert ([x.label for x in truth.frames[0]], truth.labels) == (["car"], {"car"})
    assert "1 true objects are left out" in caplog.text


def test_coco_ids_go_by_name_and_remap_changes_the_truth_too():
    save("t.json", coco({}, {"iscrowd": 1}, {"ignore": True}, {"category_id": "1"}, {"image_id": 4}), "utf-8-sig")
    truth = read("t.json", {"truck": "car"})
    assert (truth.frames[0], truth.labels) == ([], {"car", "traffic light"})
    assert [x.label for x in truth.frames[1]] == ["traffic light"] * 3 + ["car"]
    assert [x.is_crowd for x in truth.frames[1]] == [False, True, True, False]


def test_darknet_names_are_cocos():
    classes = ClassMatcher(Labels(enumerate(["tv", "potted plant", "sofa"])), {}, ())
    assert list(map(classes.by_name, ["tvmonitor", "pottedplant", "couch"])) == ["tv", "potted plant", "sofa"]


def test_mot_counts_from_1_and_knows_flags_and_distractors():
    rows = ["frame,id,x,y,w,h,flag,class,seen", "1,5,0,0,10,10,1,1,1", "1,6,0,0,9,9,0,1,1", "3,7,20,0,10,10,0,7,1"]
    save("MOT17-02/gt/gt.txt", "\r\n".join([*rows, "3,8,0,0,9,9,0,3,1"]), "utf-8-sig")
    assert read("MOT17-02").frames == {0: [TrueBox("person", A, False, 5)], 2: [TrueBox("person", B, True)]}


def test_mot_classes():
    save("gt.txt", "1 1 0 0 10 10 1 -4.2 7 0\n1 2 20 0 10 10 1 7 3.5 0")  # MOT15, with places in the world
    assert [x.label for x in read("gt.txt", chosen=["car", "truck"]).frames[0]] == ["car+truck"] * 2
    save("gt.txt", "1,1,0,0,10,10,1,1,1\n1,2,20,0,10,10,1,2,1")
    save("labels.txt", "car\npedestrian")
    assert [x.label for x in read("gt.txt").frames[0]] == ["car", "person"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l/a.txt", "0 50 50 20 20", "line 1 of .* in pixels"),
        ("l/a.txt", "\n0 .5 .5 .2 .2 .9", "line 2 of .* has 6 numbers"),
        ("l/a.txt", "car .5 .5 .2 .2", "only numbers"),
        ("l/a.txt", "0 nan .5 .2 .2", "only numbers"),
        ("l/a.txt", "4 .5 .5 .2 .2", "class 4, but the model's classes go from 0 to 3"),
        ("l/a.txt", "", "no object to find"),
        ("l/other.txt", "0 .5 .5 .2 .2", "no label file for any picture"),
        ("gt.txt", "0,1,0,0,10,10", "count from 1"),
        ("gt.txt", "1,1,0,0,10,10\n1,1,5,5,10,10", "line 2 of .* track id 1"),
        ("gt.txt", "1,-1,0,0,10,10,0.9,-1,-1,-1", "track id -1"),
        ("gt.txt", "1,1,0,0,-10,10", "negative"),
        ("gt.txt", "1,1,0", "no MOT label"),
        ("t.xml", "<a/>", "no known format"),
        ("t.json", "[]", "no COCO file"),
        ("t.json", coco({})[:-9], "no COCO file"),
        ("t.json", coco({"category_id": 3}), "category_id 3"),
        ("t.json", coco({"category_id": 7}), "none of the truth's classes .'unicorn'.; .* --remap"),
        ("t.json", coco(images=[]), "lists none of the pictures"),
    ],
)
def test_bad_labels_get_one_line(name, text, message):
    save(name, text)
    with pytest.raises(CamloomError, match=message):
        read(name.partition("/")[0])


def frame(truth, *found):
    """Each detection is a box, a score and a track id."""
    rows = np.array([[*box, *rest] for box, *rest in found], float).reshape(-1, 6)
    return ScoredFrame(0, truth, ["car"] * len(rows), rows[:, :4], rows[:, 4], rows[:, 5])


def test_ap_the_threshold_and_the_mistakes():
    truth = [TrueBox("car", A), TrueBox("car", B), TrueBox("car", [100, 0, 90, 90], True)]
    in_crowd = [110, 10, 10, 10], 0.95, 0
    matches = Matches([frame(truth, in_crowd, (A, 0.9, 0), (C, 0.6, 0), (B, 0.4, 0), (C, 0.2, 0)), frame([])])
    figures = matches.by_class(0.6)["car"]
    assert (figures.objects, figures.precision, figures.recall) == (2, 0.5, 0.5)
    assert figures.ap == pytest.approx((51 + 50 * 2 / 3) / 101)
    assert (matches.best().score, matches.best().f1) == (0.31, 0.8)
    assert matches.mistakes(0.6) == {0: ([1], [2])}


def test_a_crowd_of_over_100_and_a_model_that_finds_nothing():
    needs.module("trackeval")
    boxes = [[20 * index, 0, 10, 10] for index in range(110)]
    truth = [TrueBox("car", box, False, index) for index, box in enumerate(boxes)]
    assert Matches([frame(truth, *((box, 0.9, 0) for box in boxes))]).at(0.5).recall == 1
    assert Matches([frame(truth)]).best() is None
    assert track_figures([frame(truth)], 0.5).idf1 == 0


def test_an_id_switch_beside_a_distractor_and_boxes_that_do_not_count():
    needs.module("trackeval")
    truth, others = [TrueBox("car", A, False, 70), TrueBox("car", B, True)], [(B, 0.9, 9), (C, 0.9, 0), (C, 0.1, 8)]
    figures = track_figures([frame(truth, (A, 0.9, track_id), *others) for track_id in (1, 1, 2, 2)], 0.25)
    assert (figures.mota, figures.idf1, figures.id_switches) == (0.75, 0.5, 1)
    assert figures.hota == pytest.approx(0.5**0.5)


@pytest.fixture
def command(capsys):
    onnx.save(spot_model(), "spot.onnx")

    def run(*arguments):
        status = exit_status("eval", *arguments)
        out, err = capsys.readouterr()
        return err.splitlines()[-1] if status else out

    return run


def test_a_video_with_mot_labels(command):
    needs.module("trackeval")
    write_video(Path("clip.mp4"), 10)
    rows = [f"{number},1,80,60,80,120,1,1,1" for number in range(1, 11)]
    save("gt.txt", "\n".join([*rows, "5,2,200,20,60,60,1,1,1"]))
    arguments = "clip.mp4", *SPOT, "--truth", "gt.txt", "--track-score", "0.2", "--misses", "m.png"
    result = json.loads(command(*arguments, "--json", "--interval", "1"))
    assert (result["frames"], result["objects"], result["at_score"]["precision"]) == (5, 6, 1)
    assert (result["tracking"]["mota"], result["tracking"]["idf1"]) == pytest.approx((5 / 6, 10 / 11))
    assert (np.array(Image.open("m.png"))[48:] == (255, 64, 64)).all(2).any()
    save("gt.txt", "\n".join([*rows, "11,1,80,60,80,120,1,1,1"]))
    assert "goes to frame 11, but the source has 10" in command(*arguments)


def test_pictures_that_were_scaled_since_they_were_labelled(command):
    Image.fromarray(picture(20)).save("b.png")
    images = [{"id": 9, "file_name": "b.png", "width": 640, "height": 480}]
    save("t.json", coco({"category_id": 1, "bbox": [160, 120, 160, 240]}, images=images))
    save("p.yaml", "model: spot.onnx\nhead: yolov5\npad: 0\nlabels: [truck]\nscore: 0.9\nout: events.jsonl")
    text = command("b.png", "--config", "p.yaml", "--device", "cpu", "--truth", "t.json")
    assert "mAP50 1.000\nat --score 0.9: precision 0.000, recall 0.000" in text
    assert Path("misses.jpg").exists()
    assert not Path("events.jsonl").exists()


def test_sources_that_cannot_be_scored(command):
    needs.module("trackeval")
    for name in ("gt.txt", "t.json", "clip.mp4", "p/1.jpg", "p/2.jpg", "p/10.jpg"):
        save(name, "1,1,0,0,9,9")
    assert "a video needs a MOT" in command("clip.mp4", *SPOT, "--truth", "t.json")
    assert '"10.jpg" is out of order' in command("p", *SPOT, "--truth", "gt.txt")
    assert "one of the pictures" in command("p", *SPOT, "--truth", "t.json", "--misses", "p/1.jpg")


def test_the_published_precision_and_recall(command):
    model, data = needs.data("models/yolox_nano.onnx"), needs.data("coco")
    text = command(
        data / "images", "--model", model, "--truth", data / "labels", "--score", "0.3", "--device", "cpu", "--json"
    )
    point = json.loads(text)["at_score"]
    assert (point["precision"], point["recall"]) == pytest.approx((0.650, 0.462), abs=0.01)
