"""Events that are written from columns, against what msgspec makes of the same values."""

import msgspec
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from camloom.heads.labels import Labels
from camloom.ops.letterbox.geometry import place
from camloom.pipeline.model.class_filter import names_for
from camloom.pipeline.model.objects import locate
from camloom.pipeline.results import Detection, Frame
from tests.pipeline.outputs import batch_of

LABELS = Labels({0: "person", 1: 'a "quoted"\\\n name', 2: "车牌" * 90, 7: ""})
NAME = 'the "east" gate \\ 门'


def table_of(counts, boxes, scores, class_ids, *keypoints, side=16384):
    arrays = [np.array(counts, "i4"), np.array(boxes, "f4"), np.array(scores, "f4"), np.array(class_ids, "i4")]
    placed = np.array([(*place(side, side, 64, 64, "corner"), 0, 0)] * len(counts), np.int32)
    table = locate(placed, [*arrays, *keypoints], -np.inf, np.empty(0, np.int64), ["keypoints"])
    return table._replace(names=names_for(LABELS))


def frames_from(table, times_s, run):
    track_ids = table.track_ids.tolist() or [0] * len(table.scores)
    points = table.columns["keypoints"].values.tolist() if table.columns else [None] * len(track_ids)
    rows = zip(table.class_ids.tolist(), table.scores.tolist(), table.boxes.tolist(), track_ids, points, strict=True)
    objects = [Detection(x, LABELS[x], score, box, track or None, some) for x, score, box, track, some in rows]
    return [
        Frame(
            NAME,
            index,
            time_s,
            1.5,
            *table.sizes[index].tolist(),
            objects[slice(*table.ends[index : index + 2])],
            run=run,
        )
        for index, time_s in enumerate(times_s)
    ]


@given(st.integers(0, 2**32), st.lists(st.integers(0, 20), min_size=1, max_size=5), st.sampled_from([3, 64, 16384]))
def test_it_gives_the_very_bytes_of_the_encoder(seed, counts, side):
    random, shape = np.random.default_rng(seed), (len(counts), 20)
    boxes = np.sort(random.uniform(-9, 73, (*shape, 4)).round(random.integers(4)))
    scores = np.maximum((10 ** random.uniform(-5, 8.9, shape)).round(random.integers(8)), 1e-5)
    keypoints = [random.uniform(-9, 73, (*shape, 3, 2)).astype("f4")] * (seed % 2)
    plain = table_of(counts, boxes, scores, random.choice([0, 1, 2, 7, 255, -3], shape), *keypoints, side=side)
    tracked = plain._replace(track_ids=random.choice([0, 1, 9, 10, 4711, 2**63 - 1], len(plain.scores)))
    times_s = [None if x % 5 == 0 else x / 1e6 for x in random.integers(-(10**7), 10**14, len(counts)).tolist()]
    rows = np.flatnonzero(tracked.scores >= 0.3)
    for table in (plain, tracked.take(rows.searchsorted(tracked.ends), rows)):
        batch = batch_of(table, times_s, NAME)
        batch.time, expected = 1.5, frames_from(table, times_s, batch.decoded.cameras[0].run)
        assert batch.serialize() == (msgspec.json.Encoder().encode_lines(expected), 0, "")
        assert batch.frames == expected


def test_unusual_scores_keep_their_values():
    scores = [0, 9e-6, -1, -0.25, 2**29]
    table = table_of([5], [[[0, 0, 9, 9]] * 5], [scores], [[0] * 5])
    assert [found.score for found in batch_of(table, [0.0]).frames[0].objects] == scores
