"""The demo's scene: its pictures, its ground truth and its clips."""

from collections import defaultdict
from itertools import combinations, pairwise

import av
import numpy as np
import pytest

from camloom.demo import LABELS, Scene, write_clip
from camloom.demo import scene as scene_module
from camloom.demo.street import Street
from camloom.demo.traffic import LENGTH_M, PERSON, actors_at
from camloom.errors import ArgumentError, OutputError

SIZES = [(160, 90), (160, 120), (322, 182), (640, 480), (1920, 1080)]


def test_a_frame_depends_on_the_seed_and_its_number_alone():
    used, fresh = Scene(3, 320, 180), Scene(3, 320, 180)
    for frame in (900, 0, 41, 39):
        used.render(frame)[:] = 0
    np.testing.assert_array_equal(used.render(40), fresh.render(40))
    assert used.truth(40) == fresh.truth(40)
    assert (used.render(40) != used.render(41)).any()


def test_seeds_look_different():
    pictures = [Scene(seed, 160, 90).render(0).astype(int) for seed in range(5)]
    assert min(np.abs(a - b).mean() for a, b in combinations(pictures, 2)) > 20


@pytest.mark.parametrize(("width", "height"), SIZES)
def test_every_size_renders_with_boxes_inside_the_frame(width, height):
    scene = Scene(1, width, height)
    for frame in (0, 333, 10**9):
        picture = scene.render(frame)
        assert (picture.shape, picture.dtype) == ((height, width, 3), np.uint8)
        for truth in scene.truth(frame):
            x1, y1, x2, y2 = truth.box
            assert 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height
            assert 0 <= truth.visible <= 1


def test_size_and_rate_do_not_change_the_events():
    small, large = (
        {truth.track_id: truth.box for truth in truths if truth.visible > 0.5}
        for truths in (Scene(2, 640, 360, fps=10).truth(50), Scene(2, 1280, 720, fps=30).truth(150))
    )
    assert small.keys() == large.keys()
    for track_id, box in small.items():
        assert np.divide(large[track_id], 2) == pytest.approx(box, abs=1.5)


@pytest.mark.parametrize("seed", range(4))
def test_the_street_is_never_empty(seed):
    scene = Scene(seed, 160, 120, fps=0.5)
    frames = [scene.truth(frame) for frame in range(30)]
    assert min(sum(truth.visible >= 0.5 for truth in truths) for truths in frames) >= 3
    assert {truth.class_id for truths in frames for truth in truths} == set(range(len(LABELS)))


def drawn_opacity(monkeypatch, scene, frame, track_ids):
    """How much of each pixel some actors cover, seen by rendering only them, on black and on white, with no shadow."""
    pictures = []
    with monkeypatch.context() as patch:
        actors = [actor for actor in actors_at(Street.from_seed(scene.seed), frame / 30) if actor.track_id in track_ids]
        patch.setattr(scene_module, "actors_at", lambda *_: actors)
        for level in (0, 255):
            patch.setattr(scene_module, "_SHADOW", (level,) * 3)
            patch.setitem(vars(scene), "_backdrop", scene_module.Image.new("RGB", (640, 360), (level,) * 3))
            pictures.append(scene.render(frame)[..., 0].astype(float))
    return 1 - (pictures[1] - pictures[0]) / 255


@pytest.mark.parametrize(("seed", "frame"), [(1, 3), (4, 100)])
def test_truth_matches_the_drawn_pixels(monkeypatch, seed, frame):
    scene = Scene(seed)
    truths = scene.truth(frame)
    assert any(0.1 < truth.visible < 0.9 for truth in truths)
    in_front, covered = set(), 0.0
    for truth in truths:
        alone = drawn_opacity(monkeypatch, scene, frame, {truth.track_id})
        rows, columns = np.nonzero(alone > 0.05)
        assert truth.box == pytest.approx((columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), abs=1.5)
        in_front.add(truth.track_id)
        before, covered = covered, drawn_opacity(monkeypatch, scene, frame, in_front).sum()
        unhidden = (covered - before) / alone.sum()
        if alone[[0, -1]].any() or alone[:, [0, -1]].any():
            assert truth.visible < unhidden + 0.01
        else:
            assert truth.visible == pytest.approx(unhidden, abs=0.01)
    # The truth leaves nobody out.
    everyone = {actor.track_id for actor in actors_at(Street.from_seed(seed), frame / 30)}
    assert drawn_opacity(monkeypatch, scene, frame, everyone - in_front).max() < 0.25


def test_tracks_enter_at_an_edge_move_smoothly_and_keep_their_ids():
    scene, frames = Scene(1, 160, 90, fps=5), 200
    tracks = defaultdict(list)
    for frame in range(frames):
        for truth in scene.truth(frame):
            tracks[truth.track_id].append((frame, truth))
    assert len(tracks) > 30
    for track in tracks.values():
        for (frame, truth), (next_frame, next_truth) in pairwise(track):
            assert next_truth.class_id == truth.class_id
            # At the very edge, a walker's hand or foot can swing out of the frame and back.
            sliver = min(truth.visible, next_truth.visible) < 0.05
            swinging = truth.class_id == PERSON and next_frame <= frame + 3 and sliver
            assert next_frame == frame + 1 or swinging
            assert next_truth.box[0::2] == pytest.approx(truth.box[0::2], abs=20)
        for frame, truth in (track[0], track[-1]):
            x1, _, x2, y2 = truth.box
            assert frame in (0, frames - 1) or x1 < 12 or x2 > 148 or y2 > 87


@pytest.mark.parametrize("seed", range(6))
def test_nobody_is_run_over_and_no_vehicles_collide(seed):
    street = Street.from_seed(seed)
    for time_s in np.arange(0, 120, 0.25):
        actors = actors_at(street, time_s)
        for vehicle in (actor for actor in actors if actor.class_id != PERSON):
            for other in (actor for actor in actors if actor is not vehicle and abs(actor.y - vehicle.y) < 1.3):
                assert abs(other.x - vehicle.x) > (LENGTH_M[vehicle.class_id] + LENGTH_M.get(other.class_id, 0.5)) / 2


@pytest.mark.parametrize(
    ("name", "codec", "decoder"),
    [("a.mp4", "libx264", "h264"), ("gate: 100% [b].ts", "libx264", "h264"), ("c.mkv", "libx265", "hevc")],
)
def test_a_clip_decodes_to_the_scene(tmp_path, monkeypatch, capfd, name, codec, decoder):
    monkeypatch.chdir(tmp_path)
    scene = Scene(1, 322, 182, fps=25)
    write_clip(scene, name, 12, codec=codec, gop=5, crf=16, start=7)
    assert capfd.readouterr() == ("", "")
    assert [path.name for path in tmp_path.iterdir()] == [name]
    with av.open(str(tmp_path / name)) as container:
        assert container.streams.video[0].codec_context.name == decoder
        frames = list(container.decode(video=0))
    assert [frame.key_frame for frame in frames] == [index % 5 == 0 for index in range(12)]
    assert np.diff([frame.time for frame in frames]) == pytest.approx(1 / 25)
    for index, frame in enumerate(frames):
        assert (frame.width, frame.height, frame.format.name) == (322, 182, "yuv420p")
        assert (frame.colorspace, frame.color_range) == (1, 1), "tagged as BT.709, limited range"
        # BT.709's own definition of luma. With BT.601's weights the error is over 2, and with full range over 5.
        luma = 16 + scene.render(7 + index) @ np.array([0.2126, 0.7152, 0.0722]) * 219 / 255
        assert np.abs(frame.to_ndarray()[:182] - luma).mean() < 1.7
        rgb = frame.to_ndarray(format="rgb24", src_colorspace="ITU709")
        assert rgb.mean((0, 1)) == pytest.approx(scene.render(7 + index).mean((0, 1)), abs=2)


@pytest.mark.parametrize("arguments", [{"width": 641}, {"height": 88}, {"width": 3840}, {"fps": 0}])
def test_a_bad_scene_is_refused(arguments):
    with pytest.raises(ArgumentError, match=str(*arguments.values())):
        Scene(0, **arguments)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("old.mp4", {"frames": 0}, ArgumentError, "frames is 0"),
        ("old.mp4", {"frames": 1, "codec": "vp9"}, ArgumentError, "libx264 or libx265"),
        ("old.mp4", {"frames": 1, "start": -1}, ArgumentError, "numbered from 0"),
        ("new.what", {"frames": 1}, ArgumentError, "suffix"),
        ("new.webm", {"frames": 1}, ArgumentError, "suffix"),
        ("missing/new.mp4", {"frames": 1}, OutputError, "missing/new.mp4"),
    ],
)
def test_a_failed_clip_changes_nothing(tmp_path, name, arguments, error, message):
    (tmp_path / "old.mp4").write_bytes(b"old")
    with pytest.raises(error, match=message):
        write_clip(Scene(0, 160, 90), tmp_path / name, **arguments)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old.mp4": b"old"}
