"""What is drawn, and in which fonts."""

import math
from pathlib import Path

import numpy as np
import pytest
from PIL import features

from camloom.ops.letterbox.geometry import Placement
from camloom.pipeline.annotate import annotate, fonts, text
from camloom.pipeline.results import Attribute, Detection, Frame
from camloom.video.source import Region, Source
from tests import needs

BOX = [200.0, 200.0, 600.0, 400.0]  # drawn at half the size


def drawn(*objects, counts=None, **options):
    frame = Frame("gate", 0, 0.0, 0.0, 1280, 720, list(objects), counts=counts)
    rgb = np.zeros((360, 640, 3), np.uint8)
    return np.asarray(annotate(rgb, Placement(0, 0, 640, 360, 1280, 720), frame, name=False, **options))


def car(**fields):
    return Detection(**{"class_id": 2, "label": "car", "score": 0.5, "box": BOX} | fields)


def written(word, font=None):
    return text.tag([word], 24, (255, 255, 255), (0, 0, 0), font)


def installed(name):
    return next((x for x in fonts.installed() if Path(x).name == name), None) or needs.lacking(f"the font {name}")


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setattr(fonts, "_found", {})
    monkeypatch.setattr(fonts, "_noticed", set())
    yield
    fonts.find.cache_clear()
    text._mask.cache_clear()


def test_colour_goes_by_track_or_else_by_class():
    def colour(**fields):
        return tuple(drawn(car(**fields))[150, 100])

    assert colour(track_id=7) == colour(track_id=7, class_id=3) != colour(track_id=8)
    assert colour() != colour(class_id=3)


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"text": "AB123"}, np.s_[202:216, 100:150]),
        ({"attributes": {"colour": Attribute(0, "red", 1.0)}}, np.s_[202:216, 100:150]),
        ({"keypoints": [[math.nan, 0], [400, 300]]}, np.s_[150, 200]),
        ({"children": [car(box=[300, 260, 500, 380], children=[car(box=[400, 300, 450, 350])])]}, np.s_[165, 200]),
    ],
)
def test_each_field_is_drawn_in_its_place(fields, place):
    assert not drawn(car())[place].any()
    assert drawn(car(**fields))[place].max() > 150


def test_zones_and_lines_with_their_counts():
    zone, line = Region("lobby", ((0.1, 0.2), (0.4, 0.2), (0.4, 0.6))), Region("door", ((700, 600), (1100, 600)))
    source = Source("video", (), "gate", zones=(zone,), lines=(line,))
    one, two = (drawn(source=source, counts={"door": {"in": count}}) for count in (1, 2))
    assert 0 < one[100, 220].max() < 60 < one[150, 256].max()  # a tint, and an outline
    assert one[300, 520].any()
    assert one[305, 450].any() > one[294, 450].any()  # "in" is to the right of the line's direction
    rows, _ = np.nonzero((one != two).any(axis=2))
    assert 280 < rows.min() < rows.max() < 300


def test_nonsense_from_a_probe_spoils_nothing_else():
    loop = car(box=[0, 0, 9, 9])
    loop.children = [loop]
    odd = [car(box=[math.nan] * 4), car(box=None), car(box=[0, 0, 1e30, 1e30], label="\udcff\n", children=[3]), loop]
    assert (drawn(car(), *odd)[80:220, 80:320] == drawn(car())[80:220, 80:320]).all()


@pytest.mark.parametrize(("word", "other"), [("皖A12", "京A12"), ("мир", "дом"), ("نقل", "شمس"), ("कमल", "नगर")])
def test_other_scripts_get_real_letters(word, other, caplog):
    for name in ("wqy-microhei.ttc", "DejaVuSans.ttf", "Lohit-Devanagari.ttf"):
        installed(name)
    features.check_feature("raqm") or needs.lacking("libfribidi0")
    assert written(word, None) != written(other, None)  # boxes would all look alike
    assert not caplog.records


def test_mixed_scripts_are_split_between_fonts_in_reading_order(monkeypatch):
    chinese, arabic, hindi = map(installed, ("wqy-microhei.ttc", "DejaVuSans.ttf", "Lohit-Devanagari.ttf"))
    monkeypatch.setattr(fonts, "installed", lambda: [hindi, arabic, chinese])
    assert text.runs("皖A12", None) == [("皖A12", chinese)]
    assert text.runs("皖 نقل क्षत्रिय", None) == [("皖 ", chinese), ("نقل ", arabic), ("क्षत्रिय", hindi)]
    assert [piece for piece, _ in text.runs("نقل 皖A", None)] == ["皖", "A", "نقل "]
    assert text.runs("car皖", arabic) == [("car", arabic), ("皖", chinese)]


def test_a_lacking_font_is_named_once_and_can_be_given(monkeypatch, caplog, tmp_path):
    chinese = installed("wqy-microhei.ttc")
    (tmp_path / "broken.ttf").write_text("no font")
    monkeypatch.setattr(fonts, "installed", lambda: [str(tmp_path / "broken.ttf")])
    assert written("皖A", chinese) != written("京A", chinese)
    assert not caplog.records
    assert written("皖A") == written("京A")
    (record,) = caplog.records
    assert "apt install fonts-noto-cjk" in record.getMessage()
