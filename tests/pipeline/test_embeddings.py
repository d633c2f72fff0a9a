"""Embeddings, and the tracker that uses them. The model's vector is a crop's mean colour."""

import numpy as np
import pytest
from PIL import Image

from camloom import CamloomError
from camloom.pipeline.results.table import Table
from camloom.pipeline.tracking import Looks, Tracker
from tests.heads.test_misreading import objects, real
from tests.media import spot_model
from tests.needs import DEVICES, data
from tests.tiles import COLOURS, PLAIN, colour_classifier, grid_head, grid_pipeline, painted, write_tiles

on_devices = pytest.mark.parametrize("device", DEVICES)


def look(**options):
    return {"model": colour_classifier(), "head": "embedding", **PLAIN, **options}


def colours(found):
    vectors = [x.embedding for x in found]
    assert all(abs(np.linalg.norm(x) - 1) < 1e-5 for x in vectors if x)
    return "".join("RGB"[np.argmax(x)] if x else "." for x in vectors)


def run(device, tmp_path, pictures, **settings):
    with grid_pipeline(device, 1, 3, cameras=[write_tiles(tmp_path / "a.mp4", pictures)], **settings) as pipeline:
        return list(pipeline)


@on_devices
def test_each_model_embeds_its_own_classes(device, tmp_path):
    (frame,) = run(device, tmp_path, [["RGB"]], crop_models={"look": look(classes=["even"])})
    assert colours(frame.objects) == "R.B"
    np.testing.assert_allclose(frame.objects[0].embedding, COLOURS["R"] / np.linalg.norm(COLOURS["R"]), atol=0.05)
    both = {"look": look(classes=["even"]), "other": look(classes=["odd"], color="bgr")}
    assert colours(run(device, tmp_path, [["RRG"]], crop_models=both, track=True)[0].objects) == "RBG"


def test_two_models_for_one_object_are_refused():
    with pytest.raises(CamloomError, match="would both set the embedding of one object"):
        grid_pipeline("cpu", 1, 3, crop_models={"one": look(), "other": look()})


def test_every_thins_them_out(tmp_path):
    frames = run("cpu", tmp_path, [["RGB"]] * 12, track=True, crop_models={"look": look(every=0.2)})
    times = [frame.pts_s for frame in frames if colours(frame.objects) == "RGB"]
    assert len(times) > 1 and np.allclose(np.diff(times), 0.2, atol=0.01) and colours(frames[1].objects) == "..."


@on_devices
def test_a_childs_embedding_is_in_the_frames_where_it_was_computed(device, tmp_path):
    half = {"model": spot_model(), "head": grid_head(2, 1), "fit": "stretch"}
    frames = run(
        device, tmp_path, [["RGB", "BBR"]] * 2, track=True, crop_models={"half": half, "look": look(of="half")}
    )
    assert [[colours(x.children) for x in frame.objects] for frame in frames] == [["RB", "GB", "BR"], [".."] * 3]


def test_a_whole_picture(tmp_path):
    Image.fromarray(painted(["G"])).save(tmp_path / "a.png")
    assert colours(objects(colour_classifier(), tmp_path / "a.png", head="embedding", **PLAIN)) == "G"


def test_the_refusal_of_an_unnamed_embedding_has_advice_that_works():
    with pytest.raises(CamloomError, match=r"pass --crop-models look.head=embedding"):
        grid_pipeline("cpu", 1, 1, crop_models={"look": real("osnet_x025")})
    crops = {"look": {"model": real("osnet_x025"), "head": "embedding", "classes": ["person"]}}
    person, *others = objects(real("yolov8n"), data("coco/images/000000000785.jpg"), crop_models=crops)
    assert len(person.embedding) == 512 and not any(x.embedding for x in others if x.label != "person")


def tracked(sightings, look_length=2, memory_s=None):
    """Each sighting is a time, and the x and the vector of each object. Gives the last one's ids."""
    tracker = Tracker(10, memory_s=memory_s, look_length=look_length)
    camera = tracker.new_camera()
    for time_s, seen in sightings:
        boxes, count = np.array([[x, 400, x + 40, 500.0] for x, _ in seen]).reshape(-1, 4), len(seen)
        table = Table(np.array([0, count]), np.array([[4000, 1000]]), boxes, np.full(count, 0.9), np.zeros(count, "i4"))
        looks = Looks(np.arange(count), np.float32([x for _, x in seen]).reshape(-1, 2)) if look_length else None
        ids = tracker.update([camera], [time_s], table, looks).tolist()
    return ids


def hidden(gap_s, back):
    steps = np.arange(0, 1 + gap_s + 0.3, 0.1)
    return [(x, [(500, [1, 0])] if x < 1 else [] if x < 1 + gap_s else [back]) for x in steps]


def test_a_lost_track_is_recalled_by_its_looks_within_its_time_and_reach():
    assert tracked(hidden(6, (800, [1, 0]))) == [1]
    assert tracked(hidden(6, (800, [1, 0])), look_length=0) == tracked(hidden(6, (800, [1, 0])), memory_s=2) == [2]
    assert [tracked(hidden(*x)) for x in ((6, (800, [0, 1])), (11, (800, [1, 0])), (3, (3000, [1, 0])))] == [[2]] * 3


def test_two_who_meet_and_turn_back_keep_their_ids():
    offsets = abs(np.arange(-10, 6)) * 8
    sightings = [(step / 10, [(500 - x, [1, 0]), (500 + x, [0, 1])]) for step, x in enumerate(offsets)]
    assert (tracked(sightings), tracked(sightings, look_length=0)) == ([1, 2], [2, 1])


def test_looks_follow_their_tracks_when_the_table_grows_and_shrinks():
    crowd = [(100 + 300 * index, [np.cos(index), np.sin(index)]) for index in range(10)]
    sightings = [
        (x, crowd if x < 1 else crowd[9:] if x < 12 else [] if x < 16 else [(2500, crowd[9][1])])
        for x in np.arange(0, 16.6, 0.25)
    ]
    assert tracked(sightings) == [10]
