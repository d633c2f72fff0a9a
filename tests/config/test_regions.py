"""The ways to write zones and lines, and the mistakes."""

import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom.config import make_settings, named_sources, read_yaml
from camloom.config.regions import read_regions
from camloom.errors import ArgumentError
from camloom.video.ipc.messages import Start, pack, unpack
from camloom.video.source import Region

CORNERS = ((0, 0), (200, 0), (200, 100.5))
LINE = "0,9 9,9"


@pytest.mark.parametrize(
    "value",
    [
        {"a b": [[0, 0], (200, 0), [200, 100.5]]},
        {"a b": np.array(CORNERS, np.float32)},
        {"a b": np.array(CORNERS).ravel()},
        {"a b": [np.array([0, 0]), [np.int32(200), 0], (200, np.float64(100.5))]},
        {"a b": [["0", "0"], ["200", "0"], ["200", "100.5"]]},
        {"a b": ["0,0", "200,0", "200,100.5"]},
        {"a b": ["0", "0 200", "0 200", "100.5"]},
        {"a b": {"points": "(0, 0), (200, 0), (200, 100.5)", "classes": None}},
        {"a b": "0,0 200,0 200,0 200,100.5 0,0"},
        ["a b = 0,0 200,0 200,100.5"],
        "a b=0,0,200,0,200,100.5",
    ],
)
def test_every_spelling_gives_the_same_zone(value):
    assert read_regions("zones", value) == (Region("a b", CORNERS),)


def test_options_are_read_and_survive_a_second_reading_and_a_reader_process():
    value = {"a": {"points": LINE, "classes": "car, 7,car", "anchor": "Centre", "margin": "0"}}
    lines = read_regions("lines", value | {"b": {"points": LINE, "classes": 0}})
    assert lines == (Region("a", ((0, 9), (9, 9)), ("car", "7"), "center", 0), Region("b", ((0, 9), (9, 9)), ("0",)))
    assert hash(read_regions("lines", lines)) == hash(lines)
    (source,) = named_sources([{"source": "tcp://a", "lines": lines}]).values()
    assert next(unpack(io.BytesIO(pack([Start(0, source, 0, 0)])), list[Start]))[0].source.lines == lines


def test_points_are_fractions_only_if_all_of_a_region_could_be():
    half, fixed = read_regions("lines", ["half=0,0.5 1,0.5", "fixed=0,0.5 5,300"])
    assert half.pixels(640, 480) == [(0, 240), (640, 240)]
    assert fixed.pixels(640, 480) == [(0, 0.5), (5, 300)]


def test_a_cameras_own_regions_replace_the_pipelines(tmp_path):
    (tmp_path / "p.yaml").write_text("""
        lines: {all: [[0, 9], [9, 9]]}
        cameras:
          plain: tcp://a
          none: {source: "tcp://b", lines: {}}
          own:
            source: tcp://c
            lines:
              007: {points: [[0, 0.5], [1, 0.5]], classes: [no]}
            zones:
              till: 0,0 200,0 200,100.5
    """)
    values = read_yaml(tmp_path / "p.yaml")
    sources = named_sources(values.pop("cameras"), defaults=make_settings(values))
    assert {name: (x.zones, x.lines) for name, x in sources.items()} == {
        "plain": ((), (Region("all", ((0, 9), (9, 9))),)),
        "none": ((), ()),
        "own": ((Region("till", CORNERS),), (Region("007", ((0, 0.5), (1, 0.5)), ("no",)),)),
    }


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("zones", [[0, 0], [9, 0], [9, 9]], "zones holds a list with no name; map names to points"),
        ("lines", LINE, "lines holds '0,9 9,9'; map names to points, or write \"NAME=0,100 200,100\""),
        ("lines", [f"a={LINE}"] * 2, "line 'a' is given twice"),
        ("lines", {str(at): LINE for at in range(33)}, "there are 33 lines, over the limit of 32"),
        *(("lines", {name: LINE}, "1 to 64 printable characters") for name in ("", "a\n", "x" * 65, 7)),
        ("lines", {"a": None}, "line 'a': it has no points"),
        ("lines", {"a": {"point": LINE}}, "the key 'point' is unknown; did you mean \"points\"?"),
        ("lines", {"a": "0,9 9"}, "3 numbers, an odd count"),
        ("lines", {"a": [[0, 9, 9], [9]]}, "a point has 3 numbers"),
        ("lines", {"a": "0,9 9,nine"}, "a coordinate is 'nine'"),
        ("lines", {"a": "0,9 9,nan"}, "a coordinate is 'nan'"),
        ("lines", {"a": "0,9 9,1e9"}, "a coordinate is 1e+09, outside the frame"),
        ("lines", {"a": "0,0.5 1.05,0.5"}, "a coordinate is 1.05 among fractions"),
        ("lines", {"a": "9,9 9,9"}, "it needs 2 different points, and has 1"),
        ("lines", {"a": [[at, 9] for at in range(65)]}, "over 64 points"),
        ("zones", {"a": "0,0 9,9"}, "it needs 3 different points, and has 2"),
        ("zones", {"a": "0.1,0.2 0.2,0.4 0.35,0.7"}, "its points lie on one line"),
        ("zones", {"a": "0,0 9,0 0,9 9,9"}, "its edges cross"),
        ("lines", {"a": {"points": LINE, "anchor": "top"}}, "anchor is 'top'; use bottom or center"),
        ("lines", {"a": {"points": LINE, "margin": 10}}, "margin is 10; use a share of a box's height"),
        ("lines", {"a": {"points": LINE, "classes": []}}, "classes has 0 entries"),
        ("lines", {"a": {"points": LINE, "classes": [-1]}}, "a class is -1"),
    ],
)
def test_a_mistake_is_named(key, value, message):
    with pytest.raises(ArgumentError, match=re.escape(message)):
        read_regions(key, value)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text("0123456789,. =a\n", max_size=20)
KEYS = st.sampled_from(["points", "classes", "anchor", "margin", "a"])
ANYTHING = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=6) | st.dictionaries(KEYS, inner), max_leaves=9)


@settings(max_examples=150, deadline=None)
@given(ANYTHING, KEYS)
def test_any_json_gives_regions_or_one_line(anything, key):
    for value in (anything, {"a": anything}, {"a": {"points": LINE, key: anything}}):
        try:
            regions = read_regions("lines", value)
        except ArgumentError as error:
            assert "\n" not in str(error) and "; " in str(error)
        else:
            assert read_regions("lines", regions) == regions
