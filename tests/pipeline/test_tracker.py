"""The tracker on boxes whose ids are known, and on real detections against ground truth."""

import copy
from itertools import pairwise, product

import numpy as np
import pytest

from benchmarks.tracker import PERSON, REPORTED, Clip, best_total, crowd, demo, found_of, idf1, ours, street
from camloom.errors import ArgumentError
from camloom.pipeline.tracking import LOWEST_SCORE, Tracker
from camloom.pipeline.tracking.assign import CHOICES, COLUMN, ROW, SEARCH, assign, offer
from tests.needs import data

SIZE = (1280, 720)
CAR, TRUCK = 2, 7


def person(x, y=300, score=0.9):
    return [x, y, x + 30, y + 90, score, PERSON]


def vehicle(x, y=300, score=0.9, class_id=CAR):
    return [x, y, x + 120, y + 50, score, class_id]


class Camera:
    def __init__(self, max_detections=300, first_id=1, **settings):
        self.tracker = Tracker(max_detections, **settings)
        self.tracks = self.tracker.new_camera(first_id)

    def see(self, time_s, *rows, size=SIZE):
        return self.tracker.update([self.tracks], [time_s], found_of([np.reshape(rows, (-1, 6))], [size])).tolist()


def ids_by_object(clip):
    """For a clip whose truth is in the order of its rows."""
    seen = {}
    for truth, ids in zip(clip.truth, ours(clip), strict=True):
        for name, track_id in zip(truth, ids.tolist(), strict=True):
            seen.setdefault(name, set()).add(track_id)
    return seen


def test_the_first_frame_gives_ids_at_once_best_score_first():
    assert Camera().see(0, person(900), person(100, score=0.8), person(500, score=0.3)) == [1, 2, 0]
    assert Camera(first_id=2**40, memory_s=np.inf).see(0, person(100)) == [2**40]


def test_a_later_object_needs_two_frames_in_a_row_and_a_false_alarm_uses_no_id():
    camera = Camera()
    assert camera.see(0.0) == []
    for frame in range(1, 20, 2):
        assert camera.see(frame / 10, person(600)) == [0]
        assert camera.see((frame + 1) / 10) == []
    assert [camera.see(time_s, person(100)) for time_s in (2.1, 2.2, 2.3)] == [[0], [1], [1]]
    assert camera.tracks.next_id == 2


def test_weak_boxes_continue_a_track_but_start_none():
    camera = Camera(start_score=0.6)
    assert camera.see(0.0, person(100, score=0.6), person(600, score=0.59)) == [1, 0]
    assert camera.see(0.1, person(600, score=0.59), person(101, score=LOWEST_SCORE)) == [0, 1]
    assert camera.see(0.2, person(102, score=0.099)) == [0]
    assert camera.see(0.3, person(106), person(103, score=0.3)) == [1, 0]  # the strong box, though it is further off


def test_a_low_start_score_does_not_let_in_the_lowest_rows():
    assert Camera(start_score=0).see(0, person(100, score=0.1), person(600, score=0.05)) == [1, 0]


def test_settings():
    assert (Tracker(1).start_score, Tracker(1).memory_s) == (0.4, 2.0)
    assert (Tracker(1, 0, 0).start_score, Tracker(1, 0, 0).memory_s) == (0, 0)


@pytest.mark.parametrize("memory_s", [0.5, 2, 60])
@pytest.mark.parametrize("empty_frames", [False, True])
def test_a_track_lasts_for_the_memory_and_no_longer(memory_s, empty_frames):
    for gap_s, expected in ((memory_s, 1), (memory_s + 0.001, 2)):
        camera = Camera(memory_s=memory_s)
        assert [camera.see(frame / 8, person(600)) for frame in range(9)] == [[1]] * 9
        for time_s in np.arange(1.125, 1 + memory_s, 0.125) if empty_frames else ():
            camera.see(time_s)
        first, second = camera.see(1 + gap_s, person(600)), camera.see(1.1 + gap_s, person(600))
        assert second == [expected]
        assert first == [0 if empty_frames and expected == 2 else expected]


@pytest.mark.parametrize("fps", [2, 5, 10, 30, 60])
@pytest.mark.parametrize("dropped", [0, 0.4])
@pytest.mark.parametrize("start_s", [0, 1.8e9])
def test_walkers_pass_each_other_at_any_rate(fps, dropped, start_s):
    camera, random = Camera(), np.random.default_rng(fps)
    for frame in range(8 * fps):
        if frame < 3 or random.random() >= dropped:
            moved, (a, b) = 70 * frame / fps, random.normal(0, 1, 2)
            assert camera.see(start_s + frame / fps, person(300 + moved + a), person(860 - moved + b, 310)) == [1, 2]


@pytest.mark.parametrize("fps", [5, 10, 30])
def test_a_car_that_covers_six_lengths_a_second(fps):
    camera = Camera()
    assert {camera.see(frame / fps, vehicle(20 + 720 * frame / fps))[0] for frame in range(3 * fps // 2)} == {1}


@pytest.mark.parametrize("fps", [10, 30])
@pytest.mark.parametrize("distances_m", [(60, 10), (10, 60)])
def test_a_car_that_comes_near_or_drives_away_at_54_km_an_hour(fps, distances_m):
    camera = Camera()
    for frame, distance in enumerate(np.linspace(*distances_m, 50 * fps // 15)):
        corners = np.array([1000, 4300, 2900, 6000]) / distance + [640, 50, 640, 50]
        assert camera.see(frame / fps, [*corners, 0.9, CAR]) == [1]


def test_a_hidden_walker_is_expected_further_on_not_where_last_seen():
    camera = Camera()
    for frame in range(20):
        camera.see(frame / 10, person(100 + 10 * frame))
    for frame in range(20, 35):
        camera.see(frame / 10)
    assert camera.see(3.5, person(290), person(450)) == [0, 1]


def test_who_comes_in_does_not_get_the_id_of_who_went_out():
    camera = Camera()
    for frame in range(20):
        assert camera.see(frame / 10, person(76 - 4 * frame)) == [1]
    for frame in range(20, 32):
        camera.see(frame / 10)
    assert [camera.see(3.2, person(0)), camera.see(3.3, person(4))] == [[0], [2]]


def test_a_bus_keeps_its_id_while_the_edge_cuts_it():
    camera = Camera()
    for frame, front in enumerate(range(20, 1660, 30)):
        assert camera.see(frame / 10, [max(front - 400, 0), 300, min(front, 1280), 420, 0.9, 5]) == [1]


@pytest.mark.parametrize(("class_id", "expected"), [(CAR, [[1], [1]]), (PERSON, [[0], [2]])])
def test_a_box_of_another_class_does_not_take_over_a_track(class_id, expected):
    camera = Camera()
    for frame in range(10):
        camera.see(frame / 10, vehicle(500))
    assert [camera.see(time_s, [530, 295, 590, 355, 0.9, class_id]) for time_s in (1.0, 1.1)] == expected


@pytest.mark.parametrize("fps", [5, 30])
def test_a_vehicle_whose_class_flickers_keeps_one_id(fps):
    camera, random = Camera(), np.random.default_rng(0)
    shown = [(CAR, TRUCK), (CAR,), (CAR,), (TRUCK,), (TRUCK, CAR)]
    for frame in range(8 * fps):
        classes = shown[frame if frame < len(shown) else random.integers(len(shown))]
        x = 50 + 120 * frame / fps
        rows = [vehicle(x + random.normal(0, 2), 300, 0.8 - place / 10, each) for place, each in enumerate(classes)]
        assert sorted(camera.see(frame / fps, *rows)) == [0, 1][-len(rows) :]
    assert camera.tracks.next_id == 2


def test_a_rider_and_a_bicycle_are_two_objects():
    camera = Camera()
    for frame in range(20):
        x = 100 + 15 * frame
        assert camera.see(frame / 10, [x + 15, 260, x + 65, 370, 0.9, PERSON], [x, 310, x + 80, 380, 0.8, 1]) == [1, 2]


@pytest.mark.parametrize("size", [(640, 360), (3840, 2160), (640, 720)])
def test_tracks_follow_a_change_of_size(size):
    camera = Camera()
    for frame in range(20):
        now = SIZE if frame < 10 else size
        rows = np.array([person(200 + 20 * frame), person(260 + 20 * frame), vehicle(900 - 30 * frame, 500)], float)
        rows[:, :4] *= np.tile(np.divide(now, SIZE), 2)
        if frame not in (10, 11, 12):  # so that the speeds must be right too
            assert camera.see(frame / 10, *rows, size=now) == [1, 2, 3]


def test_ids_do_not_depend_on_batches_or_other_cameras():
    random, tracker = np.random.default_rng(0), Tracker(100)
    clips = [crowd(count, 30) for count in (3, 40, 100)]
    clips = [
        x._replace(rows=[rows[random.random(len(rows)) < 0.3 + i / 40] for i, rows in enumerate(x.rows)]) for x in clips
    ]
    cameras, ids = [tracker.new_camera() for _ in clips], [[] for _ in clips]
    order = random.permutation(np.repeat(range(3), 30))
    pictures = [(which, int((order[:place] == which).sum())) for place, which in enumerate(order)]
    for start, end in pairwise([0, 1, 2, 2, 9, 40, 41, 90]):
        batch = pictures[start:end]
        found = found_of([clips[c].rows[f] for c, f in batch], [clips[0].size] * len(batch))
        result = tracker.update([cameras[c] for c, _ in batch], [clips[c].times_s[f] for c, f in batch], found)
        assert result.dtype == np.int64
        for (which, _), (low, high) in zip(batch, pairwise(found.ends), strict=True):
            ids[which].append(result[low:high].tolist())
    assert ids == [[frame.tolist() for frame in ours(clip)] for clip in clips]
    assert max(ids[2][-1]) >= 100


@pytest.mark.parametrize("count", [300, 10_000])
def test_everyone_in_a_crowd_keeps_one_id(count):
    seen = ids_by_object(crowd(count, 10))
    assert sorted(map(sorted, seen.values())) == [[track_id] for track_id in range(1, count + 1)]


def test_a_pile_beyond_every_bound_still_gives_each_id_once():
    for ids in ours(crowd(2000, 5, piled=True)):
        assert len(set(ids[ids > 0])) == np.count_nonzero(ids) > 0


def test_at_the_limit_the_tracks_unseen_for_longest_make_room():
    def group(class_id):
        return [[x, 100 * class_id + 10, x + 10, 100 * class_id + 30, 0.9, class_id] for x in range(10, 1280, 40)]

    camera = Camera(max_detections=32, memory_s=100)
    for frame, class_id in enumerate([0, 0, 1, 1, 2, 2]):
        ids = camera.see(frame / 10, *group(class_id))
    assert (sorted(ids), len(camera.tracks)) == (list(range(65, 97)), 64)
    assert sorted(camera.see(0.6, *group(1))) == list(range(33, 65))
    assert camera.see(0.7, *group(0)) == [0] * 32


def test_noise_keeps_the_state_bounded_and_the_promises():
    camera, random, last_seen, time_s = Camera(max_detections=40, memory_s=1), np.random.default_rng(0), {}, 0
    assert camera.tracks.nbytes == Tracker(10_000).new_camera().nbytes < 2000
    for _ in range(2000):
        count, time_s = random.integers(41), time_s + random.choice([1e-6, 0.03, 0.3, 1.1], p=[0.1, 0.7, 0.19, 0.01])
        corners, scores = random.uniform(0, 400, (count, 2)), np.sort(random.random(count))[::-1]
        rows = np.column_stack([corners, corners + 10 ** random.uniform(-2, 2.5, (count, 2)), scores])
        ids = [x for x in camera.see(time_s, *np.column_stack([rows, random.integers(3, size=count)])) if x]
        assert len(ids) == len(set(ids))
        assert all(time_s - last_seen.get(x, time_s) <= 1 for x in ids)
        last_seen.update(dict.fromkeys(ids, time_s))
        assert len(camera.tracks) <= 80
    assert sorted(last_seen) == list(range(1, camera.tracks.next_id))
    assert camera.tracks.nbytes == 80 + 80 * 176  # its header, and twice max_detections tracks


def test_misuse_is_refused():
    camera = Camera()
    with pytest.raises(ArgumentError, match="1 cameras and 2 times for 1 pictures"):
        camera.tracker.update([camera.tracks], [0, 1], found_of([np.empty((0, 6))], [SIZE]))
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(camera.tracks)


def random_gains(random, rows, columns, tied):
    gains = random.integers(1, 4, (rows, columns)) if tied else random.integers(1, 4096, (rows, columns)) / 256
    allowed = random.random((rows, columns)).argsort(1) < random.integers(0, CHOICES + 1, (rows, 1))
    return gains * allowed


def assigned(gains):
    rows, columns = np.zeros(len(gains), ROW), np.zeros(gains.shape[1], COLUMN)
    for row, column in zip(*np.nonzero(gains), strict=True):
        offer.py_func(rows.view(np.recarray)[row], column, gains[row, column])
    assign(rows, columns, np.zeros(len(columns), np.int32))
    pairs = [(index, row["columns"][row["chosen"]]) for index, row in enumerate(rows) if row["chosen"] >= 0]
    assert sorted(pairs) == sorted((owner, column) for column, owner in enumerate(columns["owner"]) if owner >= 0)
    return sum(gains[pair] for pair in pairs)


@pytest.mark.parametrize("tied", [False, True])
def test_assignment_is_optimal(tied):
    random = np.random.default_rng(0)
    for _ in range(150):
        gains = random_gains(random, *random.integers(1, 6, 2), tied)
        best = max(
            sum(gains[row, column] for row, column in enumerate(choice) if column >= 0)
            for choice in product(range(-1, gains.shape[1]), repeat=len(gains))
            if len(set(choice) - {-1}) == len(choice) - choice.count(-1)
        )
        assert assigned(gains) == best == best_total(gains)
    for _ in range(20):
        gains = random_gains(random, random.integers(30, 100), SEARCH, tied)
        assert assigned(gains) == best_total(gains)


def test_a_row_keeps_its_best_choices():
    gains = np.diag(np.full(20, 100.0))
    gains[-1] = np.arange(1, 21) % 20 + 1  # its best columns are taken, and the free one is its worst
    assert assigned(gains) == 1900
    gains[-1, -1] = 50
    assert assigned(gains) == 1950


@pytest.mark.parametrize(("moved", "found"), [(SEARCH, True), (SEARCH + 1, False)])
def test_a_chain_is_followed_up_to_the_bound(moved, found):
    gains = 10 * np.eye(moved + 1) + 9.9375 * np.eye(moved + 1, k=1)
    gains[-1, -1], gains[-1, 0] = 0, 9  # the last row fits in only if all the others move along
    assert assigned(gains) == (9.9375 * moved + 9 if found else 10 * moved)


def test_idf1_of_a_known_case():
    a, b = person(100), person(500)
    clip = Clip(SIZE, [0, 1, 2, 3], [np.array([a, b])] * 4, [{1: a[:4], 2: b[:4]}] * 4)
    assert idf1(clip, list(np.array([[5, 6]] * 4))) == 1
    assert idf1(clip, list(np.array([[5, 6], [5, 6], [5, 0], [6, 5]]))) == 2 * 5 / (8 + 7)


def test_idf1_on_the_street():
    for needed in ("models/yolox_nano.onnx", "video/street.avi", "video/street_truth.xml"):
        data(needed)
    clip = street("yolox-nano")
    for fed, lowest in product([clip, clip.persons()], [LOWEST_SCORE, REPORTED]):
        assert idf1(fed, ours(fed), lowest, PERSON) >= 0.70


def test_idf1_on_the_demo_scene():
    clip = demo(seed=8, frames=300)
    for step in (1, 3, 6):
        thinned = clip.frames(range(0, 300, step))
        assert idf1(thinned, ours(thinned)) >= 0.70
