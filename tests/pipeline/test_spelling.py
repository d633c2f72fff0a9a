import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from camloom.heads.labels import Labels
from camloom.ops.letterbox.geometry import place
from camloom.pipeline.objects import locate, objects_of, reported
from camloom.pipeline.spelling import Speller

LABELS = Labels({0: "person", 1: 'a "quoted"\\\n name', 2: "车牌" * 90, 7: ""})
SPELLER = Speller(LABELS)


def located(counts, boxes, scores, class_ids, *keypoints, side=16384):
    arrays = [np.array(counts, "i4"), np.array(boxes, "f4"), np.array(scores, "f4"), np.array(class_ids, "i4")]
    return locate([place(side, side, 64, 64, "corner")] * len(counts), LABELS, [*arrays, *keypoints])


@given(st.integers(0, 2**32), st.lists(st.integers(0, 20), min_size=1, max_size=5), st.sampled_from([3, 64, 16384]))
def test_it_gives_the_very_bytes_of_the_encoder(seed, counts, side):
    random, shape = np.random.default_rng(seed), (len(counts), 20)
    boxes = np.sort(random.uniform(-9, 73, (*shape, 4)).round(random.integers(4)))
    scores = np.maximum((10 ** random.uniform(-5, 8.9, shape)).round(random.integers(8)), 1e-5)
    plain = located(counts, boxes, scores, random.choice([0, 1, 2, 7, 255], shape), side=side)
    track_ids = random.choice([0, 1, 9, 10, 4711, 2**63 - 1], len(plain.found.scores))
    for each in (plain, reported(plain, track_ids, np.array([0.3]))):
        assert list(map(bytes, SPELLER.spell(each))) == list(map(msgspec.json.encode, objects_of(each, LABELS)))


@pytest.mark.parametrize(("score", "class_id"), [(0, 0), (9e-6, 0), (-1, 0), (2e9, 0), (np.inf, 0), (1, -1), (1, 256)])
def test_unusual_objects_are_left_to_the_encoder(score, class_id):
    assert SPELLER.spell(located([1], [[[0, 0, 9, 9]]], [[score]], [[class_id]])) is None


def test_keypoints_are_left_to_the_encoder():
    assert SPELLER.spell(located([1], [[[0, 0, 9, 9]]], [[1]], [[0]], np.ones((1, 1, 5, 2), "f4"))) is None
