"""Zones and lines on tracks that are written out, one behaviour at a time."""

import random
from typing import NamedTuple

import numpy as np
import pytest
from msgspec.structs import replace

from camloom.config.regions import read_regions
from camloom.errors import ArgumentError
from camloom.heads.labels import Labels
from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.model.class_filter import names_for
from camloom.pipeline.results import ZoneEvent
from camloom.pipeline.results.table import Table
from camloom.pipeline.zones import Zones
from camloom.video.source import Source
from tests.pipeline.outputs import batch_of

LABELS = Labels({0: "person", 1: "car", 2: "bus"})
ROOM = {"room": "200,200 400,200 400,400 200,400"}
DOOR = {"door": "200,300 400,300"}


class Seen(NamedTuple):
    """An object, by the middle of its box's bottom edge."""

    track_id: int
    x: float
    y: float
    height: float = 100
    class_id: int = 0
    score: float = 0.9


def update(zones, pictures):
    """The frames of one batch. A picture is a state, a time, its objects and its size."""
    states, times_s, objects, sizes = zip(*pictures, strict=True)
    rows = [seen for each in objects for seen in each]
    found = Table(
        np.cumsum([0, *map(len, objects)]),
        np.array(sizes, np.int64),
        np.array([(x.x - 1, x.y - x.height, x.x + 1, x.y) for x in rows], np.float64).reshape(-1, 4),
        np.array([x.score for x in rows], np.float64),
        np.array([x.class_id for x in rows], np.int32),
        np.array([x.track_id for x in rows], np.int64),
        names_for(zones._catalogue.models[0].labels),
    )
    seen = zones.update([state.address if state else 0 for state in states], times_s, found)
    batch = batch_of(found.take(np.zeros_like(found.ends), np.arange(0)), times_s, "", seen)
    return [replace(frame, frame=0, run="") for frame in batch.frames]


def source(zones=(), lines=()):
    return Source("url", (), "", zones=read_regions("zones", zones), lines=read_regions("lines", lines))


class Camera:
    """At 10 frames/s. A track ends after one second unseen."""

    def __init__(self, zones=(), lines=(), max_detections=300):
        self.zones = Zones(Catalogue.of(LABELS), 1.05, 0.25, max_detections)
        self.state = self.zones.new_camera(source(zones, lines))
        self.frames, self.size = [], (640, 480)

    def show(self, *objects):
        self.frames += update(self.zones, [(self.state, len(self.frames) / 10, objects, self.size)])
        return self

    def walk(self, points, **options):
        for point in points:
            self.show(Seen(1, *point, **options))
        return self

    def wait(self, frames=12):
        for _ in range(frames):
            self.show()
        return self

    @property
    def events(self):
        return [(at, x.direction or x.type) for at, frame in enumerate(self.frames) for x in frame.events]

    @property
    def kinds(self):
        return [kind for _, kind in self.events]


def jitter(x, y, reach, count=300):
    shake = random.Random(0).uniform
    return [(x + shake(-reach, reach), y + shake(-reach, reach)) for _ in range(count)]


def test_a_visit_gives_enter_and_leave_with_the_time_inside():
    camera = Camera(ROOM).walk((x, 300) for x in range(105, 500, 10))
    assert camera.events == [(10, "enter"), (31, "leave")]  # at x = 205, and at 415: beyond the margin of 10
    assert camera.frames[10].events == [ZoneEvent("enter", "room", 1, 0, "person")]
    assert camera.frames[31].events == [ZoneEvent("leave", "room", 1, 0, "person", dwell_s=1.9)]
    counts = [tuple(camera.frames[at].counts["room"].items()) for at in (9, 10, 31)]
    assert counts == [(("inside", a), ("entered", b), ("left", c)) for a, b, c in ((0, 0, 0), (1, 1, 0), (0, 1, 1))]
    assert camera.state.counts == camera.frames[-1].counts


def test_the_notch_of_a_concave_zone_is_outside():
    camera = Camera({"u": "100,100 200,100 200,300 400,300 400,100 500,100 500,400 100,400"})
    camera.walk((x, 200) for x in (50, 150, 300, 450, 550))
    assert camera.events == [(1, "enter"), (2, "leave"), (3, "enter"), (4, "leave")]


def test_a_zone_narrower_than_the_margin_can_be_entered():
    assert Camera({"strip": "300,0 306,0 306,480 300,480"}).walk([(250, 200), (303, 200)]).kinds == ["enter"]


def test_a_track_that_ends_inside_leaves_with_the_time_it_was_seen_there():
    camera = Camera(ROOM).walk([(300, 300)] * 6).wait()
    assert camera.events == [(0, "enter"), (16, "leave")]
    assert camera.frames[16].events[0].dwell_s == 0.5


def test_missed_detections_do_not_end_a_visit():
    camera = Camera(ROOM).walk([(300, 300)]).wait(9).walk([(310, 300), (500, 300)])
    assert camera.events == [(0, "enter"), (11, "leave")]
    assert [frame.counts["room"]["inside"] for frame in camera.frames] == [1] * 11 + [0]
    assert camera.frames[11].events[0].dwell_s == 1.0


def test_jitter_on_an_edge_is_one_visit():
    assert Camera(ROOM).walk([(100, 300), *jitter(200, 300, 9), (100, 300)]).kinds == ["enter", "leave"]
    assert len(Camera({"room": {"points": ROOM["room"], "margin": 0}}).walk(jitter(200, 300, 9)).kinds) > 100


@pytest.mark.parametrize(
    ("line", "start", "end"),
    [
        ("200,300 400,300", (300, 200), (300, 400)),  # drawn to the right: down is in
        ("400,300 200,300", (300, 400), (300, 200)),
        ("300,400 300,200", (200, 300), (400, 300)),  # drawn upwards: to the right is in
        ("200,200 400,200 400,400 200,400 200,200", (500, 300), (300, 300)),  # clockwise: inwards is in
    ],
)
def test_in_is_from_the_left_of_a_line_to_its_right(line, start, end):
    camera = Camera(lines={"door": line}).walk([start, end, start, end])
    assert camera.events == [(1, "in"), (2, "out"), (3, "in")]
    assert camera.frames[1].events == [ZoneEvent("cross", "door", 1, 0, "person", direction="in")]
    assert camera.state.counts == {"door": {"in": 2, "out": 1}}


@pytest.mark.parametrize(("end_y", "kinds"), [(400, ["in"]), (200, [])])
def test_standing_on_a_line_counts_only_for_where_one_goes(end_y, kinds):
    assert Camera(lines=DOOR).walk([(300, 200), *jitter(300, 300, 19), (300, end_y)]).wait().kinds == kinds


def test_a_track_that_never_leaves_the_line_crosses_nothing():
    assert Camera(lines=DOOR).walk([(300, 295), *jitter(300, 300, 19), (300, 305)]).wait().kinds == []


def test_a_track_that_ends_just_past_a_line_has_crossed_it():
    assert Camera(lines=DOOR).walk([(300, 200), (300, 305)]).wait().events == [(12, "in")]


def test_a_jump_over_a_line_counts_once():
    assert Camera(lines=DOOR).walk([(10, 110), (600, 470), (600, 475)]).wait().events == [(1, "in")]
    assert Camera(lines=DOOR).walk([(300, 280)]).wait(8).walk([(300, 380)]).wait().events == [(9, "in")]


@pytest.mark.parametrize("x", [195, 405])
def test_passing_beyond_the_end_of_a_line_is_no_crossing(x):
    camera = Camera(lines=DOOR).walk([(300, 250), *((x, y) for y in range(250, 350, 4)), (300, 350)])
    assert camera.kinds == []
    assert camera.walk([(300, 250)]).kinds == ["out"]


def test_a_step_onto_or_through_the_joint_of_a_polyline_counts_once():
    bent = {"bent": "200,250 300,300 400,250"}
    assert Camera(lines=bent).walk([(300, 200), (300, 400), (300, 300), (300, 200)]).kinds == ["in", "out"]
    assert Camera(lines=bent).walk([(100, 300), (300, 300), (500, 300)]).wait().kinds == []  # it only touches


@pytest.mark.parametrize(
    "bottom", ["0,0.5 1,0.5 1,1 0,1", "0,240 640,240 640,480 0,480", "1,240 639,240 639,479 1,479"]
)
def test_a_box_that_is_cut_off_by_the_frame_is_in_a_zone_that_reaches_its_edge(bottom):
    camera = Camera({"near": bottom}).walk((x, 480) for x in (1, 300, 639))
    assert camera.events == [(0, "enter")]


def test_a_box_that_is_cut_off_by_the_frame_crosses_a_line_that_reaches_its_edge():
    assert Camera(lines={"middle": "0.5,1 0.5,0"}).walk([(200, 480), (400, 480)]).kinds == ["in"]


def test_the_anchor_is_the_bottom_or_the_centre():
    lines = {"feet": DOOR["door"], "body": {"points": DOOR["door"], "anchor": "centre"}}
    camera = Camera(lines=lines).walk((300, y) for y in (250, 325, 375))
    assert [[event.name for event in frame.events] for frame in camera.frames] == [[], ["feet"], ["body"]]


def test_fractions_follow_a_change_of_size_and_nothing_is_counted_for_it():
    camera = Camera({"low": "0,0.5 1,0.5 1,1 0,1"}, {"half": "0,0.5 1,0.5", "fixed": "0,300 640,300"})
    camera.walk([(300, 400)]).size = 320, 240
    assert camera.walk([(150, 200)], height=50).kinds == ["enter"]
    camera.size = 1280, 960
    camera.walk([(600, 400)], height=200)
    assert [(x.name, x.direction or x.type) for x in camera.frames[-1].events] == [("low", "leave"), ("half", "out")]


def test_only_the_chosen_classes_count_and_a_change_of_class_ends_no_visit():
    camera = Camera({"room": {"points": ROOM["room"], "classes": ["car", 2]}})
    camera.show(Seen(1, 300, 300), Seen(2, 300, 300, class_id=1), Seen(3, 300, 300, class_id=2))
    assert [(x.track_id, x.label) for x in camera.frames[0].events] == [(2, "car"), (3, "bus")]
    for _ in range(20):
        camera.show(Seen(2, 300, 300, class_id=0), Seen(3, 300, 300, class_id=2))
    assert camera.state.counts["room"] == {"inside": 2, "entered": 2, "left": 0}
    assert [(x.type, x.label) for x in camera.show(Seen(2, 9, 300)).frames[-1].events] == [("leave", "car")]


def test_a_track_takes_part_from_its_first_reported_score():
    camera = Camera(ROOM).show(Seen(0, 300, 300)).walk([(300, 300)], score=0.24).walk([(300, 300)], score=0.25)
    assert camera.walk([(300, 300)] * 20 + [(9, 300)], score=0.1).events == [(2, "enter"), (23, "leave")]


def test_more_tracks_than_there_is_room_for_end_the_oldest():
    camera = Camera(ROOM, max_detections=18)  # room for 100
    for frame in range(10):
        camera.show(Seen(1, 300, 300), *(Seen(2 + 17 * frame + at, 300, 300) for at in range(17)))
    assert camera.state.counts["room"] == {"inside": 100, "entered": 171, "left": 71}
    assert [x.track_id for frame in camera.frames for x in frame.events if x.type == "leave"] == list(range(2, 73))
    assert camera.wait().state.counts["room"] == {"inside": 0, "entered": 171, "left": 171}


def test_what_a_probe_does_to_a_frame_changes_no_other_count():
    camera = Camera(ROOM).walk([(300, 300)] * 2)
    published = camera.state.counts
    camera.frames[0].counts["room"]["entered"] = 99
    camera.frames[0].events[0].name = "other"
    assert camera.frames[1].counts == published == {"room": {"inside": 1, "entered": 1, "left": 0}}
    camera.frames[1].counts.clear()
    assert camera.walk([(9, 300)]).frames[2].counts == {"room": {"inside": 0, "entered": 1, "left": 1}}
    assert published == {"room": {"inside": 1, "entered": 1, "left": 0}}  # another thread may be reading it


def test_a_picture_with_no_state_is_left_alone():
    camera = Camera(ROOM)
    frames = update(camera.zones, [(state, 0, [Seen(1, 300, 300)], camera.size) for state in (None, camera.state)])
    assert [(frame.counts is None, len(frame.events)) for frame in frames] == [(True, 0), (False, 1)]


@pytest.mark.parametrize(
    ("labels", "name", "message"),
    [
        (LABELS, "persn", "line 'door' names the class 'persn', which the model lacks; did you mean \"person\""),
        (LABELS, "3", "which the model lacks; use one of person, car, bus"),
        (Labels(), "car", "the classes have no names, so give an id"),
        (LABELS.remapped({"car": None}, 3), "1", "which remap drops"),
    ],
)
def test_a_class_that_can_never_come_is_refused(labels, name, message):
    with pytest.raises(ArgumentError, match=message):
        Zones(Catalogue.of(labels, 3), 1, 0.25, 300).check(
            source(lines={"door": {"points": DOOR["door"], "classes": name}})
        )


def test_a_label_stands_for_every_class_that_is_remapped_to_it():
    zones = Zones(Catalogue.of(LABELS.remapped({"car": "vehicle", "bus": "vehicle"}, 3)), 1, 0.25, 300)
    state = zones.new_camera(source({"room": {"points": ROOM["room"], "classes": "vehicle"}}))
    (frame,) = update(zones, [(state, 0, [Seen(at + 1, 300, 300, class_id=at) for at in range(3)], (640, 480))])
    assert [(event.class_id, event.label) for event in frame.events] == [(1, "vehicle"), (2, "vehicle")]


def test_a_zone_and_a_line_cannot_share_a_name():
    with pytest.raises(ArgumentError, match="'room' is both a zone and a line"):
        Zones(Catalogue.of(LABELS), 1, 0.25, 300).check(source(ROOM, {"room": DOOR["door"]}))
