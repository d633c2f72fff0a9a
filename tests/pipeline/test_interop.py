"""Results in supervision's hands."""

import sys

import numpy as np
import pytest

from camloom import CamloomError
from camloom.pipeline.results import Detection, Frame
from camloom.pipeline.results.interop import to_supervision
from tests import needs

sv = needs.module("supervision")


def frame(*objects):
    return Frame("gate", 0, 0.0, 0.0, 320, 240, list(objects))


def car(top=20.0, **fields):
    return Detection(2, "car", 0.75, [10.0, top, 60.0, top + 30], **fields)


def test_the_fields():
    found = to_supervision(frame(car(track_id=7, text="皖A12345"), Detection(0, "person", 0.5, [1, 2, 3, 4])))
    assert found.xyxy.tolist() == [[10, 20, 60, 50], [1, 2, 3, 4]]
    assert (found.confidence.tolist(), found.class_id.tolist()) == ([0.75, 0.5], [2, 0])
    assert found.tracker_id.tolist() == [7, -1]
    assert (found["class_name"].tolist(), found["text"].tolist()) == (["car", "person"], ["皖A12345", ""])
    assert len(sv.Detections.merge([found, to_supervision(frame()), to_supervision(frame(car()))])) == 3


@pytest.mark.parametrize("objects", [[], [car()], [car(track_id=1), car(100)]])
def test_annotators_and_zones(objects):
    found = to_supervision(frame(*objects))
    for annotator in (sv.BoxAnnotator(color_lookup=sv.ColorLookup.TRACK), sv.LabelAnnotator()):
        assert annotator.annotate(np.zeros((240, 320, 3), np.uint8), found).any() == bool(objects)
    zone = sv.PolygonZone(np.array([[0, 0], [100, 0], [100, 80], [0, 80]]))
    assert zone.trigger(found).tolist() == [True, False][: len(objects)]


def test_a_line_counts_tracks_only():
    line = sv.LineZone(sv.Point(0, 100), sv.Point(300, 100))
    for top in (20, 40, 140, 160):
        line.trigger(to_supervision(frame(car(top, track_id=1), car(20), car(160))))
        line.trigger(to_supervision(frame()))
    assert line.in_count + line.out_count == 1


def test_without_supervision(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(CamloomError, match=r"pip install .*supervision"):
        to_supervision(frame())
