"""The element in real pipelines, in this process."""

import json
import math

import numpy as np
import pytest

from camloom import Detection
from camloom.deepstream.gst.layouts import LAYOUTS
from camloom.demo import MODEL
from camloom.pipeline.results import Attribute
from tests.gstreamer.frames import padded, planes, street

SECOND = 10**9
SEEN = []


def look(frames):
    SEEN.append(frames[0].pixels())


def invent(frames):
    child = Detection(1, "plate", 0.5, [12.5, 20, 30, 25.1], text='Ü "1", a=b;')
    car = Detection(2, "car", 0.75, [-5, 10, 999, 40], 1 << 40, children=[child])
    car.attributes = {"colour": Attribute(3, "red", 0.25)}
    frames[0].objects = [Detection(0, "bad", 1, [math.nan] * 4), car]


class Rig:
    def __init__(self, gst, description):
        self.Gst, self.Video = gst.Gst, gst.GstVideo
        self.pipeline = self.Gst.parse_launch(description)
        self.source, self.sink, self.element = map(self.pipeline.get_by_name, ("in", "out", "gate"))
        self.pushed, self.errors, self.warnings, self.events = 0, [], [], []
        self.go("PLAYING")

    def go(self, state):
        return self.pipeline.set_state(getattr(self.Gst.State, state))

    def buffer(self, name, rgb, slack=None, apart=False):
        """Packed as GStreamer does it, or with slack in the rows and between the planes, and a meta that says so."""
        parts = [padded(x, -x.shape[1] % 4 if slack is None else slack + i) for i, x in enumerate(planes(name, rgb))]
        gap = b"\xff" * (slack or 0)
        chunks = [gap + x.tobytes() for x in parts]
        buffer = self.Gst.Buffer.new()
        for chunk in chunks if apart else [b"".join(chunks)]:
            buffer = buffer.append(self.Gst.Buffer.new_wrapped(chunk))
        if slack is not None:
            offsets = [sum(map(len, chunks[:i])) + slack for i in range(len(parts))]
            rest, kind = [0] * (4 - len(parts)), self.Video.VideoFormat.from_string(name)
            strides = [x.shape[1] for x in parts]
            self.Video.buffer_add_video_meta_full(
                buffer, 0, kind, rgb.shape[1], rgb.shape[0], len(parts), offsets + rest, strides + rest
            )
        return buffer

    def push(self, name, rgb, buffer=None, more=""):
        caps = f"video/x-raw, format={name}, width={rgb.shape[1]}, height={rgb.shape[0]}, framerate=30/1{more}"
        buffer = buffer or self.buffer(name, rgb)
        buffer.pts, self.pushed = self.pushed * SECOND // 30, self.pushed + 1
        self.source.props.caps = self.Gst.Caps.from_string(caps)
        self.source.emit("push-buffer", buffer)

    def through(self, *arguments, **more):
        self.push(*arguments, **more)
        return self.pull()

    def pull(self):
        sample = self.sink.emit("try-pull-sample", 60 * SECOND)
        self.read()
        assert sample and not self.errors, self.errors
        return sample.get_buffer()

    def read(self, until_error=False):
        kinds = self.Gst.MessageType
        while message := self.pipeline.bus.timed_pop(20 * SECOND if until_error and not self.errors else 0):
            if message.type == kinds.ERROR:
                self.errors.append(message.parse_error()[0].message)
            elif message.type == kinds.WARNING:
                self.warnings.append(message.parse_warning()[0].message)
            elif message.has_name("camloom"):
                self.events.append(json.loads(message.get_structure().get_string("event")))
        return self

    def regions(self, buffer):
        found = []
        while meta := self.Video.buffer_get_video_region_of_interest_meta_id(buffer, len(found) + 1):
            found.append(meta)
        return found

    def addresses(self, buffer):
        found = []
        for index in range(buffer.n_memory()):
            with buffer.map_range(index, 1, self.Gst.MapFlags.READ) as info:
                found.append(np.frombuffer(info.data, np.uint8).ctypes.data)
        return found


@pytest.fixture
def rig(gst):
    made = []

    def make(properties="", source="appsrc name=in format=time", model=f'model="{MODEL}"'):
        element = f"camloominfer name=gate device=cpu {model} {properties}"
        made.append(Rig(gst, f"{source} ! {element} ! appsink name=out sync=false async=false max-buffers=1"))
        return made[-1]

    yield make
    SEEN.clear()
    for each in made:
        each.go("NULL")


def probing(function):
    return f'options="probe=tests.gstreamer.test_element:{function}"'


def fields(structure):
    return {name: structure.get_value(name) for name in map(structure.nth_field_name, range(structure.n_fields()))}


def test_formats_sizes_and_strides_may_change_from_frame_to_frame(rig):
    rig = rig(probing("look"))
    for name in LAYOUTS:
        odd = street(0, 317, 181)
        rig.through(name, street())
        assert (rig.events[-1]["width"], rig.events[-1]["height"]) == (640, 360)
        for apart in (False, True):
            rig.through(name, odd, rig.buffer(name, odd, 9, apart))
        whole, first, second = SEEN[-3:]
        wanted = street()[..., 1:2] if name == "GRAY8" else street()
        assert np.abs(whole.astype(int) - wanted).mean() < (2 if LAYOUTS[name].is_yuv else 1e-9), name
        assert (first == second).all() and (first[:-1, :-1] == whole[:180, :316]).all(), name
    assert [event["frame"] for event in rig.events] == list(range(3 * len(LAYOUTS)))


def test_colours_follow_the_caps(rig):
    rig = rig(probing("look"))
    red = bytes([81] * 8 * 720 + [90] * 8 * 720 + [240] * 8 * 720)
    for tag, wanted in {
        "": (255, 24, 0),
        "bt601": (254, 0, 0),
        "bt709": (255, 24, 0),
        "1:4:0:0": (238, 14, 14),
    }.items():
        buffer = rig.Gst.Buffer.new_wrapped(red)
        rig.through("Y444", np.empty((720, 8)), buffer, tag and f", colorimetry=(string){tag}")
        assert np.abs(SEEN[-1].astype(int) - wanted).max() <= 1, tag


def test_regions_arrive_downstream_on_the_same_memory(rig):
    rig = rig("track=true")
    for number in range(3):
        sent = rig.buffer("I420", street(number), 3, apart=True)
        before = rig.addresses(sent)
        got = rig.through("I420", street(number), sent)
        assert rig.addresses(got) == before and len(before) == 3 and not rig.regions(sent)
    event = rig.events[-1]
    assert (event["camera"], event["frame"], event["pts_s"]) == ("gate", 2, 0.066667) and len(event["objects"]) >= 3
    for region, found in zip(rig.regions(got), event["objects"], strict=True):
        x1, y1, x2, y2 = found["box"]
        box = region.x, region.y, region.x + region.w, region.y + region.h
        assert box == (math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)) and region.parent_id == -1
        assert fields(region.get_param("detection")) == {
            key.replace("_", "-"): found[key] for key in ("label", "score", "class_id", "track_id")
        }


def test_children_text_and_attributes_beside_an_earlier_region(rig):
    from gi.repository import GLib

    rig = rig(f"post-messages=false {probing('invent')}")
    sent = rig.buffer("RGB", street())
    rig.Video.buffer_add_video_region_of_interest_meta(sent, "theirs", 1, 2, 3, 4).id = 1
    got = rig.through("RGB", street(), sent)
    assert [(GLib.quark_to_string(x.roi_type), x.id, x.x, x.y, x.w, x.h) for x in rig.regions(got)] == [
        ("theirs", 1, 1, 2, 3, 4),
        ("car", 2, 0, 10, 640, 30),
        ("plate", 3, 12, 20, 18, 6),
    ]
    _, car, plate = rig.regions(got)
    assert (car.parent_id, plate.parent_id) == (-1, 2) and not rig.events
    assert car.get_param("detection").get_value("track-id") == 1 << 40
    assert fields(car.get_param("classification")) == {"name": "colour", "label": "red", "score": 0.25, "class-id": 3}
    assert plate.get_param("detection").get_string("text") == 'Ü "1", a=b;'


@pytest.mark.parametrize("apart", [False, True])
def test_the_overlay_leaves_another_branchs_frame_alone(rig, apart):
    rig = rig("overlay=true")
    sent = rig.buffer("I420", street(), 3, apart)
    before = b"".join(sent.extract_dup(start, 1000) for start in range(0, sent.get_size(), 1000))
    got = rig.through("I420", street(), sent)
    changed = np.frombuffer(got.extract_dup(0, len(before)), np.uint8) != np.frombuffer(before, np.uint8)
    assert sent.extract_dup(0, len(before)) == before
    assert 0 < changed.mean() < 0.2 and changed[: 640 * 360].any() and changed[-640 * 90 :].any()
    rig.element.props.overlay = False
    assert rig.through("I420", street(), sent).extract_dup(0, len(before)) == before and not rig.warnings


def test_interval_passes_the_other_frames(rig):
    rig = rig("interval=2")
    buffers = [rig.through("RGB", street()) for _ in range(5)]
    assert [bool(rig.regions(x)) for x in buffers] == [True, False, False, True, False]
    assert [event["frame"] for event in rig.events] == [0, 3]


def test_the_model_may_be_an_nvinfer_config(rig, tmp_path):
    (tmp_path / "labels.txt").write_text("a\nb\nc\n")
    lines = f"onnx-file={MODEL}", "labelfile-path=labels.txt", "net-scale-factor=0.0039215686", "interval=1"
    (tmp_path / "infer.txt").write_text("\n".join(["[property]", *lines, "num-detected-classes=3"]))
    rig = rig("head=yolov8", model=f"model={tmp_path}/infer.txt")
    assert [bool(rig.regions(rig.through("RGB", street()))) for _ in range(3)] == [True, False, True]
    assert "a" in {x["label"] for x in rig.events[0]["objects"]}


def test_a_seek_ends_tracks_and_a_restart_begins_anew(rig, tmp_path):
    (tmp_path / "a.rgb").write_bytes(b"".join(street(number).tobytes() for number in range(4)))
    (tmp_path / "a.yaml").write_text("zones: {all: [[0, 0], [640, 0], [640, 360], [0, 360]]}\nout: a.jsonl\n")
    source = f"filesrc location={tmp_path}/a.rgb ! rawvideoparse format=rgb width=640 height=360 framerate=10/1"
    rig = rig(f"config={tmp_path}/a.yaml", source)

    def played(count):
        rig.events.clear()
        for _ in range(count):
            rig.pull()
        return [(x["frame"], x["pts_s"]) for x in rig.events], {y["track_id"] for x in rig.events for y in x["objects"]}

    times, ids = played(4)
    assert times == [(0, 0), (1, 0.1), (2, 0.2), (3, 0.3)] and len(ids) >= 3
    assert rig.warnings == [f'"{tmp_path}/a.yaml" sets out, which the element does not use']
    assert rig.pipeline.seek_simple(rig.Gst.Format.TIME, rig.Gst.SeekFlags.FLUSH, SECOND // 10)
    later_times, later_ids = played(3)
    assert later_times == [(4, 0.1), (5, 0.2), (6, 0.3)] and min(later_ids) > max(ids)
    stays = [y["dwell_s"] for x in rig.events for y in x.get("events", ()) if y["type"] == "leave"]
    assert stays and max(stays) < 1
    rig.element.props.camera = "door"
    assert rig.read().warnings[-1].startswith("camera changes only at the next start")
    rig.go("NULL")
    rig.go("PLAYING")
    assert played(4) == (times, ids) and rig.events[0]["camera"] == "door"


def test_upstream_crops_by_itself(rig):
    rig = rig()
    kinds = rig.Video.video_crop_meta_api_get_type(), rig.Video.video_meta_api_get_type()

    def offer(pad, info):
        if (query := info.get_query()).type != rig.Gst.QueryType.ALLOCATION:
            return rig.Gst.PadProbeReturn.OK
        query.mini_object.refcount -= 1  # the wrapper's own reference makes it read-only
        for kind in kinds:
            query.add_allocation_meta(kind, None)
        query.mini_object.refcount += 1
        return rig.Gst.PadProbeReturn.HANDLED

    rig.through("RGB", street())
    rig.sink.sinkpads[0].add_probe(rig.Gst.PadProbeType.QUERY_DOWNSTREAM, offer)
    query = rig.Gst.Query.new_allocation(rig.source.props.caps, False)
    assert rig.element.sinkpad.query(query)
    assert [query.find_allocation_meta(kind)[0] for kind in kinds] == [False, True]


@pytest.mark.parametrize(
    ("properties", "words"),
    [
        ("", "the element has no model; set model=FILE"),
        ("model=nowhere.onnx", "nowhere.onnx"),
        ("config=nowhere.yaml", "nowhere.yaml"),
        ("model=a.onnx score=1.5", "score is 1.5; use a number from 0 to 1"),
        ("model=a.onnx interval=-1", "interval is -1"),
        ("model=a.onnx options=scor=1", 'did you mean "score"?'),
        ("model=a.onnx options=track", "use NAME=VALUE pairs"),
        ("model=a.onnx options=out=a.jsonl", "options sets out, which means nothing in an element"),
        (f'model="{MODEL}" head=yolov99', "yolov99"),
    ],
)
def test_wrong_properties_get_one_line(rig, properties, words):
    (error,) = rig(properties, model="").read(until_error=True).errors
    assert words in error and "\n" not in error and "Error" not in error


def test_a_buffer_that_is_not_as_its_caps_say_is_an_error(rig):
    rig = rig()
    narrow = rig.buffer("RGB", street(0, 320), 0)
    for buffer, words in (rig.Gst.Buffer.new_wrapped(b"abc"), "a buffer has 3 bytes"), (narrow, "stride is 960"):
        rig.push("RGB", street(), buffer)
        assert words in rig.read(until_error=True).errors[0]
        rig.go("NULL")
        rig.errors.clear()
        rig.go("PLAYING")
    assert rig.regions(rig.through("RGB", street()))
