"""Swapping the model of a pipeline that runs."""

import onnx
import pytest

from camloom.errors import CamloomError
from tests.live import Running
from tests.site.scenes import LEFT, colour_model, colour_pipeline, write_scene
from tests.site.test_cameras import DEVICES, FIRE
from tests.tiles import PLAIN, colour_classifier


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("still") / "still.mp4", [{"red": (40, 40, 1)}] * 30)


@pytest.mark.parametrize("device", DEVICES)
def test_no_frame_track_or_count_is_lost(still, device):
    crops = {"shade": PLAIN | {"model": colour_classifier(), "labels": ["r", "g", "b"]}}
    settings = {"loop": True, "zones": {"left": LEFT}, "crop_models": crops, "models": {"fire": FIRE}}
    with Running(colour_pipeline(device, cameras=dict.fromkeys("abc", still), **settings)) as running:
        running.more(10)
        before = {name: running.stats(name).dropped for name in "abc"}
        starts = {name: len(running.frames[name]) for name in "abc"}
        for gain in (0.5, 0.7):
            running.pipeline.swap_model(colour_model(gain))
            running.more(10)
        assert {name: running.stats(name).dropped for name in "abc"} == before
    for name, start in starts.items():
        frames = running.frames[name][start - 1 :]
        own = [next(x for x in frame.objects if not x.model) for frame in frames]
        assert [frame.frame for frame in frames] == list(range(frames[0].frame, frames[-1].frame + 1))
        assert list(dict.fromkeys(round(x.score, 1) for x in own)) == [1, 0.5, 0.7]
        assert {(x.track_id, x.attributes["shade"].label) for x in own} == {(1, "r")}
        assert frames[-1].counts == {"left": {"inside": 2, "entered": 2, "left": 0}}


def test_a_bad_model_leaves_the_old_one_running(still, tmp_path):
    (broken := tmp_path / "broken.onnx").write_bytes(colour_model().SerializeToString()[:200])
    onnx.save(colour_classifier(), other := tmp_path / "other.onnx")
    with Running(colour_pipeline(cameras={"a": {"source": still, "classes": "red"}}, loop=True, track=True)) as running:
        running.more(2)
        for model, settings, words in (
            (broken, {}, "broken.onnx"),
            (tmp_path / "missing.onnx", {}, "missing.onnx"),
            (other, {}, "yolov5"),
            (colour_model(16), {}, "scores"),
            (colour_model(), {"labels": ["x", "y", "z"]}, 'camera "a": classes names the class .red'),
            (colour_model(), {"out": "x"}, "the key .out. is unknown"),
        ):
            with pytest.raises(CamloomError, match=words):
                running.pipeline.swap_model(model, **settings)
        running.more(5)
        assert running.frames["a"][-1].objects[0].score > 0.9
        running.pipeline.swap_model(colour_model(), labels=["red", "y", "z"])
        running.more(10)
        assert (running.pipeline.labels[1], running.frames["a"][-1].objects[0].track_id) == ("y", 2)
