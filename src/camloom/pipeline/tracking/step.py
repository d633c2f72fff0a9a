"""One frame of one camera: forget, predict, match strong boxes and then weak ones, start tracks, recall lost ones."""

from typing import Any

import numba
import numpy as np

from camloom.pipeline.tracking.assign import COLUMN, ROW, assign, offer
from camloom.pipeline.tracking.looks import evidence, learn, recall
from camloom.pipeline.tracking.motion import (
    BOX,
    GUESS,
    TRACK,
    correct,
    fit,
    has_left,
    overlap,
    predict,
    read_box,
    rescale,
    start,
)
from camloom.pipeline.tracking.votes import open_vote, vote
from camloom.runtime.cpu import inline, kernel, untyped
from camloom.runtime.native import at

LOWEST_SCORE = 0.1
NEIGHBOURS = 256  # the most boxes, nearest from left to right, that a track or a box is compared with

_WEAK_COST = 3.5  # costs are taken off a fit
_CLASS_COST = 2.0
_SCORE_COST = 3.0  # at a score of 0
_CLASS_OVERLAP = 0.6  # the IoU at which a box of another class is taken for the same object
_TWIN_OVERLAP = 0.7

# `address` is that of `room` tracks, of which the first `count` are in use. `looks` has a row for each.
CAMERA = np.dtype(
    [
        *((name, "i8") for name in ("address", "room", "limit", "count", "next_id", "width", "height", "looks")),
        ("time_s", "f8"),
        ("ids", "i8"),  # the address of the camera whose `next_id` counts: its own, or that of the first model's
    ]
)


@kernel
def track_batch(
    first: int,
    addresses: Any,
    times_s: Any,
    ends: Any,
    sizes: Any,
    corners: Any,
    scores: Any,
    class_ids: Any,
    places: Any,
    vectors: Any,
    start_score: float,
    memory_s: float,
    recall_s: float,
    ids: Any,
) -> int:
    """Fill `ids` from picture `first` on, and give tracked boxes their tracks' classes.

    Returns the picture whose camera needs more room first, or their number.
    """
    for picture in range(first, len(addresses)):
        camera = at(addresses[picture], CAMERA)
        tracks = numba.carray(untyped(camera.address), camera.room, TRACK)
        looks = numba.carray(untyped(camera.looks), (camera.room, vectors.shape[1]), np.float32)
        low, high, width, height = ends[picture], ends[picture + 1], sizes[picture, 0], sizes[picture, 1]
        needed = camera.count
        for row in range(low, high):
            ids[row] = 0
            needed += scores[row] >= start_score
        if camera.room < min(needed, camera.limit):
            return picture
        time_s = times_s[picture]
        boxes = _from_left(corners[low:high], scores[low:high], class_ids[low:high], width, height)
        for box in boxes:
            box.look = places[low + box.row] if len(places) else -1
        _forget(camera, tracks, looks, time_s, memory_s, recall_s, width, height)
        limits, results = (time_s, start_score, memory_s), (ids[low:high], class_ids[low:high])
        _match(camera, tracks[: camera.count], looks, boxes, vectors, *limits, *results)
        # A track gets its id when it is seen twice in a row, except in a first frame, or the first after a long gap.
        at_once = camera.time_s == -np.inf or time_s - camera.time_s > memory_s
        _start(camera, tracks, looks, boxes, vectors, time_s, start_score, at_once, ids[low:high])
        if len(vectors):
            recall(tracks[: camera.count], looks, time_s, ids[low:high])
        camera.time_s = time_s
    return len(addresses)


@inline
def _from_left(corners: Any, scores: Any, class_ids: Any, width: int, height: int) -> Any:
    boxes, count = np.empty(len(scores), BOX), 0
    for row in np.argsort(corners[:, 0] + corners[:, 2], kind="mergesort"):
        if scores[row] >= LOWEST_SCORE:
            box = boxes[count]
            box.row, box.score, box.class_id, box.taken = row, scores[row], class_ids[row], False
            read_box(box, corners, row, width, height)
            count += 1
    return boxes[:count]


@inline
def _forget(
    camera: Any, tracks: Any, looks: Any, time_s: float, memory_s: float, recall_s: float, width: int, height: int
) -> None:
    """Drop the tracks that are too old, were never confirmed or have left, and fit the others to the picture's size."""
    kept = 0
    for index in range(camera.count):
        track = tracks[index]
        unseen_s, is_missed = time_s - track.seen_s, track.seen_s < camera.time_s
        if unseen_s > (recall_s if track.look_count else memory_s) or (track.id == 0 and is_missed):
            continue
        if is_missed and unseen_s <= memory_s and has_left(track, camera.time_s, camera.width, camera.height):
            continue
        if width != camera.width or height != camera.height:
            rescale(track, 0, width / camera.width)
            rescale(track, 1, height / camera.height)
        _move(tracks, looks, index, kept)
        kept += 1
    camera.count, camera.width, camera.height = kept, width, height


@inline
def _move(tracks: Any, looks: Any, index: int, to: int) -> None:
    if index != to:
        tracks[to] = tracks[index]
        for column in range(looks.shape[1]):
            looks[to, column] = looks[index, column]


@inline
def _first_from(boxes: Any, x: float) -> int:
    low, high = 0, len(boxes)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if boxes[middle].value[0] < x else (low, middle)
    return low


@inline
def _near(boxes: Any, x: float, reach: float) -> tuple[int, int]:
    low, high = _first_from(boxes, x - reach), _first_from(boxes, x + reach)
    if high - low <= NEIGHBOURS:
        return low, high
    low = min(max(_first_from(boxes, x) - NEIGHBOURS // 2, low), high - NEIGHBOURS)
    return low, low + NEIGHBOURS


@inline
def _match(
    camera: Any, tracks: Any, looks: Any, boxes: Any, vectors: Any, time_s: float, start_score: float, memory_s: float,
    ids: Any, class_ids: Any,
) -> None:  # fmt: skip
    guesses, rows = np.empty(len(tracks), GUESS), np.empty(len(tracks), ROW)
    columns, reached = np.empty(len(boxes), COLUMN), np.empty(len(boxes), np.int32)
    for index in range(len(tracks)):
        predict(tracks[index], guesses[index], time_s)
    for strong in (True, False):
        for index in range(len(tracks)):
            track, guess, row = tracks[index], guesses[index], rows[index]
            row.count = 0
            if time_s - track.seen_s > memory_s or (not strong and (track.id == 0 or track.seen_s == time_s)):
                continue
            low, high = _near(boxes, guess.value[0], guess.reach)
            for place in range(low, high):
                box = boxes[place]
                if not box.taken and (box.score >= start_score) == strong:
                    gain = _gain(track, guess, box) - (0.0 if strong else _WEAK_COST)
                    gain += evidence(track, looks[index], box, vectors) if gain > 0 else 0.0
                    if gain > 0:
                        offer(row, place, gain)
        assign(rows, columns, reached)
        for index in range(len(tracks)):
            track, row = tracks[index], rows[index]
            if row.chosen >= 0:
                box = boxes[row.columns[row.chosen]]
                correct(track, guesses[index], box, time_s)
                if track.id == 0:
                    _confirm(camera, track)
                box.taken, ids[box.row], class_ids[box.row] = True, track.id, vote(track, box)
                track.row = box.row
                learn(track, looks[index], box, vectors)


@inline
def _gain(track: Any, guess: Any, box: Any) -> float:
    gain = fit(guess, box) - _SCORE_COST * (1 - box.score)
    if gain <= 0 or box.class_id == track.class_id or box.class_id == track.other_class_id:
        return gain
    return gain - _CLASS_COST if overlap(guess, box) >= _CLASS_OVERLAP else 0.0


@inline
def _confirm(camera: Any, track: Any) -> None:
    counter = at(camera.ids, CAMERA)
    track.id = counter.next_id
    counter.next_id += 1


@inline
def _start(
    camera: Any,
    tracks: Any,
    looks: Any,
    boxes: Any,
    vectors: Any,
    time_s: float,
    start_score: float,
    at_once: bool,
    ids: Any,
) -> None:
    """A track for each strong box that is left, best score first."""
    places: Any = np.full(len(ids), -1)
    count = 0
    for place in range(len(boxes)):
        box = boxes[place]
        if not box.taken and box.score >= start_score and not _has_twin(box, boxes):
            places[box.row] = place
            count += 1
    if camera.count + count > camera.room:
        _evict(camera, tracks, looks, camera.count + count - camera.room, time_s)
    for place in places:
        if place >= 0 and camera.count < camera.room:
            track = tracks[camera.count]
            track.id, track.look_count, track.born_s, track.row = 0, 0, time_s, boxes[place].row
            start(track, boxes[place], time_s)
            open_vote(track, boxes[place])
            learn(track, looks[camera.count], boxes[place], vectors)
            camera.count += 1
            if at_once:
                _confirm(camera, track)
                ids[boxes[place].row] = track.id


@inline
def _has_twin(box: Any, boxes: Any) -> bool:
    """Whether a tracked or better box shows the same object. NMS leaves one for each class that it might be."""
    low, high = _near(boxes, box.value[0], box.size[0] / 2)
    for place in range(low, high):
        other = boxes[place]
        if (
            other.class_id != box.class_id
            and (other.taken or other.row < box.row)
            and overlap(box, other) >= _TWIN_OVERLAP
        ):
            return True
    return False


@inline
def _evict(camera: Any, tracks: Any, looks: Any, count: int, time_s: float) -> None:
    """Drop up to `count` tracks that are not in this frame: unconfirmed ones, then those unseen for longest."""
    worth = np.empty(camera.count)
    for index in range(camera.count):
        worth[index] = tracks[index].seen_s if tracks[index].id else -np.inf
    for index in np.argsort(worth, kind="mergesort")[:count]:
        if worth[index] < time_s:
            tracks[index].id = -1
    kept = 0
    for index in range(camera.count):
        if tracks[index].id >= 0:
            _move(tracks, looks, index, kept)
            kept += 1
    camera.count = kept
