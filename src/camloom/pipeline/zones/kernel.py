"""Follows every track of a batch past its camera's regions, and lists what happened.

An anchor jitters, so every outline has a margin. A track enters a zone at once, and leaves it only beyond the
margin: a zone of any size can be entered, also by an object that stops just inside. At a line, crossings are summed
with their signs, and the sum is settled when the track is beyond the margin, or ends.
"""

import math
from typing import Any

import numba
import numpy as np

from camloom.pipeline.results.json import COUNT, CROSS_IN, CROSS_OUT, ENTER, EVENT, LEAVE, MODEL_SHIFT
from camloom.pipeline.results.table import of_class
from camloom.pipeline.zones.dwell import watch_stays
from camloom.pipeline.zones.state import CAMERA, MARK, POINT, SHAPE, STAY, TRACK
from camloom.runtime import native
from camloom.runtime.cpu import inline, kernel, untyped

# Anchors keep this far from the frame's edges, so that a clipped box is within a region that is drawn up to them.
INSET_PX = 2.0
VOTED = 3  # sightings, after which a track's class is a vote and no longer a guess
# Every anchor is moved by this much, which no drawn line follows. None then lies exactly on an edge or a corner.
_NUDGE_X, _NUDGE_Y = math.sqrt(2) * 1e-5, math.pi * 1e-5


@inline
def _is_right(from_x: float, from_y: float, to_x: float, to_y: float, x: float, y: float) -> bool:
    """As seen on the picture, whose y axis points down."""
    return (to_x - from_x) * (y - from_y) > (to_y - from_y) * (x - from_x)


@inline
def _contains(points: Any, shape: Any, x: float, y: float) -> bool:
    inside = False
    for at in range(shape.start + 1, shape.stop):
        a, b = points[at - 1], points[at]
        if (a.y > y) != (b.y > y) and _is_right(a.x, a.y, b.x, b.y, x, y) == (b.y > y):
            inside = not inside
    return inside


@inline
def _crossings(points: Any, shape: Any, last_x: float, last_y: float, x: float, y: float) -> int:
    total = 0
    for at in range(shape.start + 1, shape.stop):
        a, b = points[at - 1], points[at]
        right = _is_right(a.x, a.y, b.x, b.y, x, y)
        changed_sides = right != _is_right(a.x, a.y, b.x, b.y, last_x, last_y)
        if changed_sides and _is_right(last_x, last_y, x, y, a.x, a.y) != _is_right(last_x, last_y, x, y, b.x, b.y):
            total += 1 if right else -1
    return total


@inline
def _is_clear(points: Any, shape: Any, x: float, y: float, margin_px: float) -> bool:
    for at in range(shape.start + 1, shape.stop):
        a, b = points[at - 1], points[at]
        run, rise = b.x - a.x, b.y - a.y
        along = min(max(((x - a.x) * run + (y - a.y) * rise) / max(run * run + rise * rise, 1e-18), 0.0), 1.0)
        if (a.x + along * run - x) ** 2 + (a.y + along * rise - y) ** 2 < margin_px**2:
            return False
    return True


@inline
def _takes(classes: Any, shape: Any, class_id: int) -> bool:
    taken = shape.class_start == shape.class_stop
    for at in range(shape.class_start, shape.class_stop):
        taken |= classes[at] == class_id
    return taken


@inline
def _anchor(shape: Any, boxes: Any, row: int, camera: Any) -> tuple[float, float]:
    x = (boxes[row, 0] + boxes[row, 2]) / 2
    y = (boxes[row, 1] + boxes[row, 3]) / 2 if shape.centered else boxes[row, 3]
    x, y = min(max(x, INSET_PX), camera.width - INSET_PX), min(max(y, INSET_PX), camera.height - INSET_PX)
    return x + _NUDGE_X, y + _NUDGE_Y


@inline
def _is_at_edge(boxes: Any, row: int, camera: Any) -> bool:
    gaps = boxes[row, 0], boxes[row, 1], camera.width - boxes[row, 2], camera.height - boxes[row, 3]
    return min(gaps) <= INSET_PX


@inline
def _step_zone(points: Any, shape: Any, mark: Any, x: float, y: float, margin_px: float, time_s: float) -> int:
    """The kind of event, or -1."""
    if _contains(points, shape, x, y):
        mark.inside_s = time_s
        if not mark.inside:
            mark.inside, mark.entered_s = True, time_s
            return ENTER
    elif mark.inside and _is_clear(points, shape, x, y, margin_px):
        mark.inside = False
        return LEAVE
    return -1


@inline
def _step_line(points: Any, shape: Any, mark: Any, x: float, y: float, margin_px: float) -> int:
    mark.crossings += _crossings(points, shape, mark.x, mark.y, x, y)
    mark.x, mark.y, crossings = x, y, mark.crossings
    if (crossings or not mark.was_clear) and _is_clear(points, shape, x, y, margin_px):
        mark.was_clear, mark.crossings = True, 0
        if crossings:
            return CROSS_IN if crossings > 0 else CROSS_OUT
    return -1


@inline
def _note(events: Any, picture: int, region: int, kind: int, track_id: int, mark: Any) -> None:
    events.append((picture, region, kind, track_id, np.int64(mark.class_id), mark.inside_s - mark.entered_s))


@kernel
def _end_tracks(camera: Any, tracks: Any, marks: Any, time_s: float, picture: int, events: Any) -> None:
    kept = 0
    for slot in range(camera.track_count):
        ended = time_s - tracks[slot].seen_s > tracks[slot].memory_s
        for region in range(camera.shape_count if ended or kept < slot else 0):
            mark = marks[slot, region]
            if not ended:
                marks[kept, region] = mark
            elif mark.inside:
                _note(events, picture, region, LEAVE, tracks[slot].id, mark)
            elif mark.crossings and mark.was_clear and mark.class_id >= 0:
                _note(events, picture, region, CROSS_IN if mark.crossings > 0 else CROSS_OUT, tracks[slot].id, mark)
        if not ended:
            tracks[kept] = tracks[slot]
            kept += 1
    camera.track_count = kept


@inline
def _place(camera: Any, tracks: Any, track_id: int) -> int:
    """The slot that has the track, or should."""
    low, high = 0, camera.track_count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if tracks[middle].id < track_id else (low, middle)
    return low


@kernel
def _add_track(camera: Any, tracks: Any, marks: Any, track_id: int, picture: int, events: Any) -> int:
    if camera.track_count == camera.capacity:  # the one that has been unseen for longest gives way
        oldest = 0
        for slot in range(camera.track_count):
            oldest = slot if tracks[slot].seen_s < tracks[oldest].seen_s else oldest
        tracks[oldest].seen_s = -math.inf
        _end_tracks(camera, tracks, marks, -1e300, picture, events)
    slot = _place(camera, tracks, track_id)
    for later in range(camera.track_count, slot, -1):
        tracks[later] = tracks[later - 1]
        for region in range(camera.shape_count):
            marks[later, region] = marks[later - 1, region]
    camera.track_count += 1
    tracks[slot].id, tracks[slot].sightings = track_id, 0
    for region in range(camera.shape_count):
        mark = marks[slot, region]
        mark.inside, mark.was_clear, mark.is_placed, mark.is_staying, mark.crossings = False, False, False, False, 0
    return slot


@kernel
def _resize(camera: Any, shapes: Any, points: Any, marks: Any, width: int, height: int) -> None:
    """The tracks' last anchors are scaled with the picture, or the change itself would carry them over lines."""
    for region in range(camera.shape_count):
        shape = shapes[region]
        for at in range(shape.start, shape.stop):
            points[at].x = points[at].given_x * (width if shape.in_fractions else 1)
            points[at].y = points[at].given_y * (height if shape.in_fractions else 1)
        for slot in range(camera.track_count):
            marks[slot, region].x *= width / camera.width
            marks[slot, region].y *= height / camera.height
    camera.width, camera.height = width, height


@kernel
def follow(
    addresses: Any, times_s: Any, ends: Any, sizes: Any, boxes: Any, scores: Any, class_ids: Any, track_ids: Any,
    lowest: Any, memories_s: Any,
) -> Any:  # fmt: skip
    """Rows of EVENT and of COUNT. A picture whose address is 0 is passed over, and so is a negative score."""
    events, counts, counted = [(0, 0, 0, 0, 0, 0.0)][:0], np.empty(_region_count(addresses), COUNT), 0
    for picture in range(len(addresses)):
        if not addresses[picture]:
            continue
        camera, time_s = native.at(addresses[picture], CAMERA), times_s[picture]
        shapes = numba.carray(untyped(camera.shapes), camera.shape_count, SHAPE)
        points = numba.carray(untyped(camera.points), camera.point_count, POINT)
        classes = numba.carray(untyped(camera.classes), camera.class_count, np.int32)
        tracks = numba.carray(untyped(camera.tracks), camera.capacity, TRACK)
        marks = numba.carray(untyped(camera.marks), (camera.capacity, camera.shape_count), MARK)
        first_event = len(events)
        if camera.width != sizes[picture, 0] or camera.height != sizes[picture, 1]:
            _resize(camera, shapes, points, marks, sizes[picture, 0], sizes[picture, 1])
        for row in range(ends[picture], ends[picture + 1]):
            track_id = track_ids[row] if scores[row] >= 0 else 0
            slot = _place(camera, tracks, track_id)
            if slot == camera.track_count or tracks[slot].id != track_id:
                if not track_id or scores[row] < of_class(lowest, class_ids[row]):
                    continue
                slot = _add_track(camera, tracks, marks, track_id, picture, events)
                tracks[slot].born_s, tracks[slot].memory_s = time_s, of_class(memories_s, class_ids[row] >> MODEL_SHIFT)
            track, is_held = tracks[slot], False
            for region in range(camera.shape_count):
                is_held |= marks[slot, region].inside and shapes[region].class_start < shapes[region].class_stop
            track.class_id = track.class_id if is_held else class_ids[row]
            track.seen_s, track.sightings = time_s, min(track.sightings + 1, VOTED)
            for region in range(camera.shape_count):
                shape, mark = shapes[region], marks[slot, region]
                x, y = _anchor(shape, boxes, row, camera)
                class_id = class_ids[row] if shape.is_line else track.class_id
                mark.class_id, kind = class_id if _takes(classes, shape, class_id) else -1, -1
                margin_px = shape.margin * (boxes[row, 3] - boxes[row, 1])
                if shape.is_line:
                    if not mark.is_placed:
                        mark.x, mark.y, mark.is_placed = x, y, True
                    kind = _step_line(points, shape, mark, x, y, margin_px)
                elif mark.class_id >= 0 and (track.sightings == VOTED or not shape.has_rival):
                    mark.x, mark.y, mark.height = x, y, boxes[row, 3] - boxes[row, 1]
                    mark.is_at_edge = _is_at_edge(boxes, row, camera)
                    kind = _step_zone(points, shape, mark, x, y, margin_px, time_s)
                if kind >= 0 and mark.class_id >= 0:
                    _note(events, picture, region, kind, track_id, mark)
        stays = numba.carray(untyped(camera.stays), camera.capacity, STAY)
        watch_stays(camera, shapes, tracks, marks, stays, time_s, picture, events)
        _end_tracks(camera, tracks, marks, time_s, picture, events)
        for index in range(first_event, len(events)):
            _, region, kind = events[index][:3]
            shapes[region].inwards += kind in (ENTER, CROSS_IN)
            shapes[region].outwards += kind in (LEAVE, CROSS_OUT)
        for shape in shapes:
            count, counted = counts[counted], counted + 1
            count.picture, count.is_line = picture, shape.is_line
            count.inwards, count.outwards = shape.inwards, shape.outwards
            count.name[0], count.name[1] = shape.name_start, shape.name_stop
    return _event_rows(addresses, events), counts


@inline
def _region_count(addresses: Any) -> int:
    count = 0
    for address in addresses:
        count += native.at(address, CAMERA).shape_count if address else 0
    return count


@inline
def _event_rows(addresses: Any, events: Any) -> Any:
    rows = np.empty(len(events), EVENT)
    for index in range(len(events)):
        row = rows[index]
        row.picture, region, row.kind, row.track_id, row.class_id, row.dwell_s = events[index]
        camera = native.at(addresses[row.picture], CAMERA)
        shape = numba.carray(untyped(camera.shapes), camera.shape_count, SHAPE)[region]
        row.name[0], row.name[1] = shape.name_start, shape.name_stop
    return rows
