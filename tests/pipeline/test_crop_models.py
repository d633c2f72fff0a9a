"""Crop models."""

import gc
import itertools
import logging

import numpy as np
import onnx
import pytest

from camloom import CamloomError, Engine, Pipeline
from camloom.pipeline.crop_models.votes import Ballots, Votes
from tests.media import spot_model, spot_pipeline, write_video
from tests.needs import DEVICES
from tests.tiles import PLAIN, colour_classifier, colour_reader, grid_head, grid_pipeline, write_tiles

on_devices = pytest.mark.parametrize("device", DEVICES)


def colour(**options):
    return {"model": colour_classifier(), "labels": list("RGB"), **PLAIN, **options}


def reader(**options):
    return {"model": colour_reader(), "labels": list("RGB"), **PLAIN, **options}


def grid(rows, columns, **options):
    return {"model": spot_model(), "head": grid_head(rows, columns), "fit": "stretch", "batch": 4, **options}


def colours(objects):
    return "".join(found.attributes["colour"].label if found.attributes else "." for found in objects)


def crops(pipeline, name):
    return pipeline.health().stages[f"crop:{name}"]


@on_devices
def test_crops_of_many_cameras_run_in_several_steps_and_none_is_lost(device, tmp_path):
    random = np.random.default_rng(0)
    truth = {name: random.choice(list("RGB"), (12, 5, 7)) for name in "abc"}
    sides = zip(truth.items(), (32, 48, 64), strict=True)
    cameras = {name: write_tiles(tmp_path / f"{name}.mp4", tiles, side) for (name, tiles), side in sides}
    with grid_pipeline(device, 5, 7, cameras=cameras, crop_models={"colour": colour(batch=16)}) as pipeline:
        found = {(frame.camera, frame.frame): colours(frame.objects) for frame in pipeline}
    assert found == {(name, index): "".join(x.flat) for name, tiles in truth.items() for index, x in enumerate(tiles)}
    assert crops(pipeline, "colour").frames == 36 * 35 and crops(pipeline, "colour").calls >= 36 * 35 / 16


@on_devices
def test_a_chain_of_three_gives_boxes_in_the_frames_pixels(device, tmp_path):
    rows = ["RR-RGGBGRBGR", "B-B-B-G-----", "RGRGRGBBBBBB", "------RRGGBB"]
    models = {"text": reader(of="line"), "line": grid(2, 1, of="half", labels=["top", "low"]), "half": grid(1, 2)}
    with grid_pipeline(device, 2, 1, cameras=[write_tiles(tmp_path / "a.mp4", [rows])], crop_models=models) as pipeline:
        (frame,) = pipeline
    lines = [line for found in frame.objects for half in found.children for line in half.children]
    assert [x.text for x in lines] == ["RRG", "BBB", "BGRBGR", "G", "RGRGRG", None, "B", "RGB"]
    assert (lines[7].label, lines[7].box, lines[7].children) == ("low", [192, 96, 384, 128], None)
    assert lines[0].text_score > 0.9 and frame.objects[0].text is None


@on_devices
def test_a_crop_is_cut_from_the_full_size_frame_and_its_padding_is_taken_back(device, tmp_path):
    video = write_tiles(tmp_path / "a.mp4", [["--------", "------R-", "--------", "--------"]])
    inner = {"model": spot_model(), "head": "yolov5", "pad": 0, "score": 0.5, "margin": 0.25}
    with grid_pipeline(device, 2, 2, cameras=[video], crop_models={"spot": inner}) as pipeline:
        (frame,) = pipeline
    assert [found.children is not None for found in frame.objects] == [False, True, False, True]
    np.testing.assert_allclose(frame.objects[1].children[0].box, [192, 32, 224, 64], atol=2.5)
    np.testing.assert_allclose(frame.objects[3].children[0].box, [192, 48, 224, 64], atol=2.5)  # in its margin


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"classes": "odd"}, ".G.R"),
        ({"classes": [0]}, "R.B."),
        ({"min_size": [64, 32]}, "RGBR"),
        ({"min_size": 33}, "...."),
        ({"max_size": [63, 99]}, "...."),
        ({"score": 1}, "...."),
        ({"remap": {"R": None, "G": "x"}}, ".xB."),
    ],
)
def test_filters(tmp_path, options, expected):
    video = write_tiles(tmp_path / "a.mp4", [["RGBR"] * 2])
    with grid_pipeline("cpu", 1, 4, cameras=[video], crop_models={"colour": colour(**options)}) as pipeline:
        assert [colours(frame.objects) for frame in pipeline] == [expected]


@on_devices
def test_a_tracked_object_is_run_at_an_interval_and_outvotes_a_slip(device, tmp_path):
    pictures = [["GB" if index in range(10, 15) else "RB"] * 2 for index in range(30)]  # at 25 frames/s
    models = {"colour": colour(every="200ms"), "latest": colour(every=0.2, votes=1)}
    video = write_tiles(tmp_path / "a.mp4", pictures)
    with grid_pipeline(device, 1, 2, cameras=[video], crop_models=models, track=True) as pipeline:
        frames = list(pipeline)
    assert crops(pipeline, "colour").frames == 2 * 6
    assert [colours(frame.objects) for frame in frames] == ["RB"] * 30
    assert "".join(frame.objects[0].attributes["latest"].label for frame in frames) == "R" * 10 + "G" * 5 + "R" * 15
    scores = [frame.objects[0].attributes["colour"].score for frame in frames[::5]]
    np.testing.assert_allclose(scores, [1, 1, 2 / 3, 3 / 4, 4 / 5, 5 / 6], atol=0.01)


def test_a_text_is_voted_on_symbol_by_symbol():
    def voted(*texts, scores=(0.9,) * 4):
        zeros, tokens = np.zeros(len(texts), np.int64), np.array([list(x.ljust(3).encode()) for x in texts], "i4")
        scores = np.array(scores[: len(texts)], "f4")[:, None].repeat(3, 1)
        ballots = Ballots(zeros, zeros, np.array(list(map(len, texts)), "i4"), tokens, scores)
        (length,), (winner,), (score,), _ = Votes(5).count(1, ballots, zeros[:1], zeros[:1])
        return "".join(map(chr, winner[:length])), score

    assert voted("XBC", "AXC", "ABX", "AB") == ("ABC", pytest.approx(0.45))
    assert voted("A", "A", "B", scores=(0.3, 0.3, 0.9))[0] == "B"


@on_devices
def test_children_move_with_their_track_and_keep_their_votes(device, tmp_path, one_worker):
    frames = itertools.count()

    def sliding(outputs):
        count = len(next(iter(outputs.values())))
        lefts = np.array([next(frames) for _ in range(count)], "f4") / 2
        boxes = lefts[:, None, None] * [1, 0, 1, 0] + [0, 0, 32, 64]
        ones = np.ones((count, 1))
        return {"boxes": boxes, "scores": ones, "class_ids": 0 * ones, "counts": ones[:, 0]}

    pictures = [["G" * 8 if index == 10 else "R" * 8, "B" * 8] for index in range(15)]
    models = {"row": grid(2, 1, every=0.2), "colour": colour(of="row")}
    settings = {"head": sliding, "fit": "stretch", "batch": 1, "track": True, "crop_models": models}
    with spot_pipeline(
        device, **settings, probe=lambda batch: batch[0].objects[0].children[0].box.append(0)
    ) as pipeline:
        frames = itertools.count()
        pipeline.add_camera("a", write_tiles(tmp_path / "a.mp4", pictures))
        found = [frame.objects[0] for frame in pipeline]
    assert crops(pipeline, "row").frames == 3 and crops(pipeline, "colour").frames == 6
    assert [colours(each.children) for each in found] == ["RB"] * 15
    for each in found:
        left, _, right, _ = each.box
        assert [child.box for child in each.children] == [[left, 0, right, 32, 0], [left, 32, right, 64]]


def test_votes_go_with_their_tracks_and_their_camera(tmp_path, one_worker):
    frames = itertools.count()

    def hopping(outputs):
        left = 8 * (next(frames) // 5 % 8)
        return {"boxes": np.array([[[left, 0, left + 2, 9.0]]]), "scores": np.ones((1, 1))} | {
            "class_ids": np.zeros((1, 1)),
            "counts": np.ones(1),
        }

    def remembered():
        slots = pipeline._runner._stages._crops._schedule.slots
        return slots.count - len(slots._free)

    settings = {"head": hopping, "fit": "stretch", "batch": 1, "track_memory": 0.1, "crop_models": {"colour": colour()}}
    with spot_pipeline(**settings, keep_open=True) as pipeline:
        pipeline.add_camera("a", write_video(tmp_path / "a.mp4", 1000, (64, 64)))
        ids = {frame.objects[0].track_id for frame in itertools.islice(pipeline, 1000)}
        assert len(ids) > 150 and 40 < remembered() < 60  # those of the last 10 or 11 s
        pipeline.remove_camera("a")
        for name in "bc":  # a camera's slots are cleared with the first batch after it has gone
            pipeline.add_camera(name, write_video(tmp_path / f"{name}.mp4", 10, (64, 64)))
            assert len(list(itertools.islice(pipeline, 10))) == 10
            pipeline.health()
            gc.collect()
        assert remembered() < 10


def test_a_crop_models_head_that_raises_costs_no_frame(tmp_path, caplog):
    video = write_tiles(tmp_path / "a.mp4", [["RG"] * 2] * 3)
    models = {"bad": grid(1, 1) | {"head": lambda outputs: 1 / 0}, "colour": colour()}
    with grid_pipeline("cpu", 1, 2, cameras=[video], crop_models=models) as pipeline:
        assert [(colours(frame.objects), frame.objects[0].children) for frame in pipeline] == [("RG", None)] * 3
    assert pipeline.health().stages["head:bad.lambda"].errors > 1 and caplog.text.count("ZeroDivisionError") == 1


def test_from_yaml_and_flags_with_an_engine_file(tmp_path, caplog):
    write_tiles(tmp_path / "a.mp4", [["---", "-B-"]])
    onnx.save(spot_model(), tmp_path / "spot.onnx")
    Engine.build(colour_classifier(), 4, device="cpu").save(tmp_path / "colour.loom")
    (tmp_path / "names.txt").write_text("R\nG\nB\n")
    (tmp_path / "a.yaml").write_text(
        "model: spot.onnx\nhead: yolov5\npad: 0\ndevice: cpu\ncameras: [a.mp4]\n"
        "crop_models:\n  colour:\n    model: colour.loom\n    labels: names.txt\n    min_size: [8, 8]\n"
    )
    flags = [f"colour={tmp_path}/colour.loom", f"colour.labels={tmp_path}/names.txt", "colour.min-size=99"]
    for overrides, expected in (({}, "B"), ({"crop_models": flags[:2]}, "B"), ({"crop_models": flags}, ".")):
        with caplog.at_level(logging.INFO, "camloom"), Pipeline.from_yaml(tmp_path / "a.yaml", **overrides) as pipeline:
            assert [colours(frame.objects) for frame in pipeline] == [expected]
    assert 'crop model "colour": the head is classifier' in caplog.text


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ("colour.onnx", "crop_models has .*NAME=FILE"),
        ({"a b": colour()}, "a crop model is called .a b."),
        ({"a": {"of": "b"}}, 'crop model "a": it names no model'),
        ({"a": "missing.onnx"}, 'crop model "a": .*missing.onnx'),
        ({"a": colour(clases="odd")}, 'crop model "a": the key .clases. is unknown.*classes'),
        ({"a": colour(classes="od")}, 'crop model "a": classes names the class .od., which the model lacks.*odd'),
        ({"a": colour(votes=0)}, 'crop model "a": votes is 0; use a whole number'),
        ({"a": colour(min_size=9, max_size=8)}, "min_size is above max_size"),
        ({"a": colour(of="plat"), "plate": grid(1, 1)}, "of is .plat., which is no crop model.*plate"),
        ({"a": grid(1, 1, of="b"), "b": grid(1, 1, of="a")}, "go in a circle"),
        ({"a": colour(), "b": colour(of="a")}, 'crop model "b": of is "a", which finds no objects'),
        ({"a": grid(1, 1), "b": colour(of="a", every=1)}, 'it runs whenever "a" has'),
        ({"a": reader(), "b": reader(classes="odd")}, '"a" and "b" would both set the text'),
    ],
)
def test_faults_are_named_before_an_engine_is_built(models, message, monkeypatch):
    monkeypatch.setattr(Engine, "build", None)
    with pytest.raises(CamloomError, match=message):
        grid_pipeline("cpu", 1, 1, crop_models=models)


def test_answers_do_not_depend_on_how_frames_fall_into_batches(tmp_path):
    pictures = [[colour * 2, "RR"] for colour in np.random.default_rng(0).choice(list("RGB"), 40)]
    video = write_tiles(tmp_path / "a.mp4", pictures)
    models = {"row": grid(2, 1, every=0.1), "colour": colour(of="row", votes=1)}

    def run(batch):
        settings = {"cameras": [video], "crop_models": models, "track": True, "batch": batch, "batch_wait_ms": 200}
        with grid_pipeline("cpu", 1, 1, **settings) as pipeline:
            return "".join(colours(frame.objects[0].children)[0] for frame in pipeline)

    assert run(1) == run(16) == "".join(rows[0][0] * 3 for rows in pictures[::3])[:40]


def test_remap_takes_a_symbol_out_of_a_text(tmp_path):
    video = write_tiles(tmp_path / "a.mp4", [["RGB-BR"] * 2])
    with grid_pipeline("cpu", 1, 1, cameras=[video], crop_models={"text": reader(remap="R=")}) as pipeline:
        assert [frame.objects[0].text for frame in pipeline] == ["GBB"]


def pointed_grid(*point_counts):
    """From its second call on, it gives that many keypoints in turn. For None it finds nothing, and leaves them out."""
    head, turns = grid_head(1, 1), itertools.chain([None], itertools.cycle(point_counts))

    def pointed(outputs):
        found, count = head(outputs), next(turns)
        if count is None:
            return found | {"counts": 0 * found["counts"]}
        return found | {"keypoints": np.full((len(found["counts"]), 1, count, 2), 32.0)}

    return {"inner": grid(1, 1, head=pointed, batch=1)}


@pytest.mark.parametrize("columns", [1, 2])
def test_a_head_may_leave_out_its_keypoints_where_it_finds_nothing(columns, tmp_path):
    video = write_tiles(tmp_path / "a.mp4", [["RG"]] * 6)
    with grid_pipeline("cpu", 1, columns, cameras=[video], batch=1, crop_models=pointed_grid(3, None)) as pipeline:
        children = [child for frame in pipeline for found in frame.objects for child in found.children or ()]
    assert len(children) >= 2 * columns
    for child in children:
        assert child.keypoints == [[(child.box[0] + child.box[2]) / 2, (child.box[1] + child.box[3]) / 2]] * 3


def test_a_head_whose_number_of_keypoints_changes_is_refused(tmp_path):
    video = write_tiles(tmp_path / "a.mp4", [["RG"]] * 6)
    with (
        grid_pipeline("cpu", 1, 1, cameras=[video], batch=1, crop_models=pointed_grid(3, 2)) as pipeline,
        pytest.raises(CamloomError, match=r'crop model "inner" gives [23] keypoints for an object, after [23]'),
    ):
        pipeline.run()
