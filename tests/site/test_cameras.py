"""Each camera its own job: classes, score, region and models."""

import onnx
import pytest

from camloom import Pipeline
from camloom.errors import ArgumentError
from tests.live import Running
from tests.site.scenes import LEFT, MIDDLE, MODEL, RIGHT, colour_model, colour_pipeline, walk, write_scene

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
THINGS = {"red": (40, 40, 0.9), "green": (240, 40, 0.6), "blue": (240, 160, 0.2)}
FIRE = MODEL | {"model": colour_model(0.9), "labels": ["fire", "moss", "ice"], "classes": ["fire", "moss"]}


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("still") / "still.mp4", [THINGS] * 30)


def labels_of(pipeline):
    found = {}
    with pipeline:
        for frame in pipeline:
            found.setdefault(frame.camera, set()).add(tuple(x.label for x in frame.objects))
    return found


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("track", [False, True])
def test_each_camera_has_its_classes_score_and_region(still, device, track):
    options = {
        "plain": {},
        "classes": {"classes": ["green", "blue"]},
        "strict": {"score": 0.7},
        "keen": {"score": 0.12},
        "left": {"region": LEFT},
        "pixels": {"region": [[160, 0], [320, 0], [320, 240], [160, 240]], "score": 0.12, "classes": "2"},
    }
    cameras = {name: {"source": still, **own} for name, own in options.items()}
    assert labels_of(colour_pipeline(device, cameras=cameras, track=track)) == {
        "plain": {("red", "green")},
        "classes": {("green",)},
        "strict": {("red",)},
        "keen": {("red", "green", "blue")},
        "left": {("red",)},
        "pixels": {("blue",)},
    }


@pytest.mark.parametrize("device", DEVICES)
def test_a_camera_that_is_added_or_changed_may_ask_for_a_lower_score(still, device):
    with Running(colour_pipeline(device, cameras={"old": still}, loop=True)) as running:
        running.pipeline.add_camera("new", still, score=0.12)
        running.more(5)
        assert [len(running.frames[name][-1].objects) for name in ("old", "new")] == [2, 3]
        running.pipeline.update_camera("old", classes=["green"])
        running.pipeline.update_camera("new", score=None)
        running.more(20)
        assert [len(running.frames[name][-1].objects) for name in ("old", "new")] == [1, 2]
        with pytest.raises(ArgumentError, match="max_fps cannot change while a camera runs"):
            running.pipeline.update_camera("old", max_fps=1)


def test_what_a_camera_does_not_report_is_not_counted(tmp_path):
    scenes = [a | b for a, b in zip(walk("red", 20, 260, 30, 20), walk("green", 20, 260, 30, 160), strict=True)]
    video, top = write_scene(tmp_path / "walk.mp4", scenes), [[0, 0], [1, 0], [1, 0.5], [0, 0.5]]
    options = {"all": {}, "green": {"classes": "green"}, "top": {"region": top}, "none": {"score": 0.99}}
    cameras = {name: {"source": video, **own} for name, own in options.items()}
    with colour_pipeline(cameras=cameras, lines={"middle": MIDDLE}) as pipeline:
        events = sorted((frame.camera, event.label) for frame in pipeline for event in frame.events)
    assert events == [("all", "green"), ("all", "red"), ("green", "green"), ("top", "red")]


@pytest.mark.parametrize("device", DEVICES)
def test_a_further_model_runs_on_the_cameras_that_name_it(still, device):
    cameras = {"door": still, "field": {"source": still, "models": ["fire"], "tile": 200}}
    cameras["only"] = {"source": still, "models": "fire", "classes": ["moss"]}
    cameras["both"] = {"source": still, "models": "fire", "classes": ["green"]}
    with colour_pipeline(device, cameras=cameras, models={"fire": FIRE}, track=True) as pipeline:
        last = {frame.camera: frame.objects for frame in pipeline}
        assert pipeline.health().stages["model:fire"].frames == 90
    assert [(x.label, x.model) for x in last["door"]] == [("red", None), ("green", None)]
    assert [(x.label, x.model, x.class_id) for x in last["field"]] == [
        *[("red", None, 0), ("fire", "fire", 0), ("green", None, 1), ("moss", "fire", 1)]
    ]
    assert sorted(x.track_id for x in last["field"]) == [1, 2, 3, 4]
    assert [x.label for x in last["only"]] == ["moss"]
    assert [x.label for x in last["both"]] == ["fire", "green", "moss"]


def test_a_model_that_no_camera_names_runs_on_all_at_its_own_pace(tmp_path):
    video = write_scene(tmp_path / "long.mp4", [THINGS] * 110)
    zones = {"left": {"points": LEFT, "classes": ["fire"], "dwell": 3}}
    with colour_pipeline(cameras=[video], models={"fire": FIRE | {"every": "1s"}}, zones=zones) as pipeline:
        frames = list(pipeline)
    assert [frame.frame for frame in frames if any(x.model for x in frame.objects)] == [0, 25, 50, 75, 100]
    events = [(frame.frame, x.type, x.label, x.class_id, x.model) for frame in frames for x in frame.events]
    assert events == [(0, "enter", "fire", 0, "fire"), (75, "dwell", "fire", 0, "fire")]


@pytest.mark.parametrize(
    ("own", "words"),
    [
        ({"classes": ["gren"]}, "classes names the class 'gren', which the model lacks; did you mean .green"),
        ({"models": ["fir"]}, "models names 'fir', which the pipeline lacks; did you mean .fire"),
        ({"models": [], "classes": ["moss"]}, "the class 'moss' of .fire.; add that to its models"),
        ({"region": MIDDLE}, "region: it needs 3 different points"),
        ({"score": 50}, "score is 50; use a number from 0 to 1"),
        ({"lines": {"a": {"points": MIDDLE, "dwell": 3}}}, "nothing stays on a line"),
    ],
)
def test_a_wrong_job_is_refused(still, own, words):
    with pytest.raises(ArgumentError, match=f'camera "gate": .*{words}'):
        colour_pipeline(cameras={"gate": {"source": still, **own}}, models={"fire": FIRE})


def test_a_config_file_has_models_beside_it(still, tmp_path):
    onnx.save(colour_model(), tmp_path / "m.onnx")
    (config := tmp_path / "site.yaml").write_text(
        "model: m.onnx\nhead: yolov5\nlabels: [r, g, b]\ndevice: cpu\nclasses: [g, fire]\n"
        "models: {fire: {model: m.onnx, head: yolov5, labels: [fire, moss, ice], score: 0.7}}\n"
        f"cameras:\n  a: {{source: {still}, models: [fire], score: 0.12}}\n  b: {{source: {still}, region: {RIGHT}}}\n"
    )
    assert labels_of(Pipeline.from_yaml(config)) == {"a": {("fire", "g")}, "b": {("g",)}}


def test_zones_are_redrawn_as_a_camera_runs_and_the_first_turns_tracking_on(still):
    with Running(colour_pipeline(cameras={"a": still}, loop=True)) as running:
        running.more(2)
        running.pipeline.update_camera("a", zones={"left": LEFT})
        running.until(lambda: running.stats("a").counts == {"left": {"inside": 1, "entered": 1, "left": 0}})
        running.pipeline.update_camera("a", zones={"right": RIGHT, "left": LEFT}, lines={"middle": MIDDLE})
        running.more(15)
    inside = {"inside": 1, "entered": 1, "left": 0}
    assert running.frames["a"][-1].counts == {"right": inside, "left": inside, "middle": {"in": 0, "out": 0}}
    assert [x.name for frame in running.frames["a"] for x in frame.events] == ["left", "right"]
    assert len({frame.run for frame in running.frames["a"]}) == 1
