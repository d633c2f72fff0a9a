"""One event for each stay in a zone, once it has lasted the zone's dwell.

A stay outlives its track. One who steps out and back in goes on with it, and so does a new track that appears where
another has just vanished, as when someone walks past in front.
"""

from typing import Any

import numpy as np

from camloom.pipeline.results.json import DWELL
from camloom.runtime.cpu import inline

HIDDEN_S = 10.0  # the longest that one may be hidden; for a dwell under twice that, half the dwell
_NEAR = 0.75  # in heights of a box
_NEWBORN_S = 1.0


@inline
def watch_stays(
    camera: Any, shapes: Any, tracks: Any, marks: Any, stays: Any, time_s: float, picture: int, events: Any
) -> None:
    """After a picture's tracks have moved. Those with a stay go first, so that none is taken from one in sight."""
    for turn in range(2 * camera.shape_count):
        region, is_for_newcomers = turn // 2, turn % 2 == 1
        dwell_s = shapes[region].dwell_s
        for slot in range(camera.track_count if dwell_s else 0):
            track, mark = tracks[slot], marks[slot, region]
            stay = stays[mark.stay]
            has_stay = mark.is_staying and stay.track_id == track.id and stay.region == region
            if not mark.inside:
                stay.has_left |= has_stay
                mark.is_staying = False
            elif track.seen_s == time_s and has_stay != is_for_newcomers:
                if is_for_newcomers:
                    _begin(stays, track, mark, region, dwell_s, time_s)
                if not mark.has_alerted and mark.inside_s - mark.since_s >= dwell_s:
                    mark.has_alerted = True
                    events.append((picture, region, DWELL, track.id, np.int64(mark.class_id), time_s - mark.since_s))
                _note(stays[mark.stay], track, mark, region)


@inline
def _begin(stays: Any, track: Any, mark: Any, region: int, dwell_s: float, time_s: float) -> None:
    best, nearest, oldest = -1, _NEAR, 0
    hidden_s = max(min(dwell_s / 2, HIDDEN_S), track.memory_s + 1)
    for index in range(len(stays)):
        stay = stays[index]
        oldest, unseen_s = index if stay.seen_s < stays[oldest].seen_s else oldest, time_s - stay.seen_s
        # At the frame's edge, one leaves and the next comes in at the same place.
        if mark.is_staying or stay.region != region or unseen_s > (track.memory_s if stay.is_at_edge else hidden_s):
            continue
        if stay.track_id == track.id:
            best, nearest = index if not stay.has_left or unseen_s <= track.memory_s else best, 0.0
        elif not stay.has_left and stay.class_id == mark.class_id and time_s - track.born_s <= _NEWBORN_S:
            distance = np.hypot(stay.x - mark.x, stay.y - mark.y) / max(stay.height, mark.height)
            if stay.seen_s <= track.born_s and unseen_s > 0 and distance < nearest:
                best, nearest = index, distance
    if best >= 0:
        mark.since_s, mark.has_alerted = stays[best].since_s, stays[best].has_alerted
    elif not mark.is_staying:
        mark.since_s, mark.has_alerted = mark.entered_s, False
    mark.stay, mark.is_staying = best if best >= 0 else oldest, True


@inline
def _note(stay: Any, track: Any, mark: Any, region: int) -> None:
    stay.track_id, stay.region, stay.class_id, stay.seen_s = track.id, region, mark.class_id, track.seen_s
    stay.since_s, stay.has_alerted, stay.has_left = mark.since_s, mark.has_alerted, False
    stay.x, stay.y, stay.height, stay.is_at_edge = mark.x, mark.y, mark.height, mark.is_at_edge
