"""The settings `filters`, `class_count` and `interval` by themselves. tests/nvinfer has them through nvinfer's keys."""

import itertools

import pytest

from camloom import CamloomError, Pipeline
from tests.media import spot_pipeline, write_video
from tests.nvinfer.files import objects, picture, rows_model
from tests.tiles import grid_head

ROWS = [(0, 0, 50, 50, 0.9, 0), (100, 0, 150, 20, 0.8, 0), (200, 0, 250, 50, 0.7, 1), (300, 0, 350, 50, 0.1, 2)]


@pytest.mark.parametrize(
    ("filters", "scores"),
    [
        (["a.b.score=0.75", "c.score=0.05"], [0.9, 0.8, 0.1]),
        ({"all": {"min_size": [30, 0]}, 1: {"top_k": 0}}, [0.7]),  # the label "1" comes before the id
        ({"all": {"top_k": 0}, "#0": {"top_k": 1}}, [0.9]),
    ],
)
def test_by_label_by_id_and_as_flags(tmp_path, filters, scores):
    model = rows_model(tmp_path / "model.onnx", ROWS)
    assert [x.score for x in objects(model, picture(tmp_path), labels=["1", "a.b", "c"], filters=filters)] == scores


def test_in_yaml_for_a_crop_model_too(tmp_path):
    rows_model(tmp_path / "model.onnx", ROWS)
    (tmp_path / "p.yaml").write_text(
        "model: model.onnx\nfilters: {all: {min_size: [30, 30]}}\ndevice: cpu\ncameras: [picture.png]\n"
        "crop_models: {inner: {model: model.onnx, fit: stretch, filters: {all: {max_size: [2, 99]}}}}"
    )
    picture(tmp_path)
    with Pipeline.from_yaml(tmp_path / "p.yaml") as pipeline:
        (frame,) = pipeline
    assert [(x.score, [y.score for y in x.children]) for x in frame.objects] == [(0.9, [0.8]), (0.7, [0.8])]


def test_zones_count_by_each_classes_score(tmp_path):
    zones, camera = {"all": "0,0 1,0 1,1 0,1"}, write_video(tmp_path / "a.mp4", 9)
    settings = {"head": grid_head(1, 2, score=0.6), "fit": "stretch", "score": 0.7, "filters": {"#1": {"score": 0.5}}}
    with spot_pipeline(cameras=[camera], zones=zones, **settings) as pipeline:
        frames = list(pipeline)
    assert [event.class_id for frame in frames for event in frame.events] == [1]
    assert {found.class_id for frame in frames for found in frame.objects} == {1}


def test_each_camera_has_its_interval(tmp_path):
    clip = write_video(tmp_path / "a.mp4", 12)
    cameras = {"all": {"source": clip, "interval": 0}, "few": clip}
    with spot_pipeline(cameras=cameras, interval=4, max_frames=3) as pipeline:
        found = sorted((frame.camera, frame.frame) for frame in pipeline)
    assert found == [*itertools.product(["all"], range(3)), *itertools.product(["few"], (0, 5, 10))]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"person": {"score": 0.5}}, "names the class 'person', which the model lacks"),
        ({"all": {"score": 0.5}}, "use the setting score"),
        ({"0": {"topk": 1}}, 'did you mean "top_k"'),
        ({"0": 0.5}, "give it keys"),
        ("score=1", "CLASS.LIMIT=VALUE"),
        ({"0": {"iou": 0.5}}, "one overlap for all classes"),
    ],
)
def test_wrong_filters(filters, message):
    with pytest.raises(CamloomError, match=message):
        spot_pipeline(head=grid_head(1, 1), filters=filters)
