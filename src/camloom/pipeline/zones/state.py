"""One camera's regions, tracks and counts, laid out for the kernel."""

from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np

from camloom.video.regions import Region

# In heights of a box. A line's margin only delays a count, but a zone's keeps an object in `inside` for longer.
ZONE_MARGIN, LINE_MARGIN = 0.1, 0.2


def _record(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


# The first five are addresses.
CAMERA = _record(
    **dict.fromkeys(("shapes", "points", "classes", "tracks", "marks"), "i8"),
    **dict.fromkeys(("shape_count", "point_count", "class_count", "capacity", "track_count", "width", "height"), "i8"),
)
SHAPE = _record(
    **dict.fromkeys(("start", "stop", "class_start", "class_stop"), "i8"),
    margin="f8",
    **dict.fromkeys(("is_line", "centered", "in_fractions"), "?"),
    has_rival="?",  # it and another zone count different classes, so one track could be counted in both
)
POINT = _record(given_x="f8", given_y="f8", x="f8", y="f8")
# In the order of their ids. `class_id` is the one that zones go by: it stands while one of them holds the track for it.
TRACK = _record(id="i8", seen_s="f8", class_id="i4", sightings="i4")
# Where one track stands with one region.
MARK = _record(
    x="f8",  # its last anchor, for a line
    y="f8",
    entered_s="f8",
    inside_s="f8",  # when its anchor was last within the outline
    class_id="i4",  # or -1 while the region does not count the track's
    crossings="i4",  # those inwards less those outwards, since it was last clear of the line
    inside="?",
    was_clear="?",  # it has been beyond the line's margin
)


class CameraZones:
    """`counts` is replaced and never changed, so any thread may read it."""

    def __init__(
        self, zones: Sequence[Region], lines: Sequence[Region], class_ids: Sequence[Sequence[int]], capacity: int
    ) -> None:
        regions = [*zones, *lines]
        self.names = [region.name for region in regions]
        self.counts = {zone.name: {"inside": 0, "entered": 0, "left": 0} for zone in zones}
        self.counts |= {line.name: {"in": 0, "out": 0} for line in lines}

        outlines = [(*zone.points, zone.points[0]) for zone in zones] + [line.points for line in lines]
        point_ends, class_ends = (list(accumulate(map(len, parts), initial=0)) for parts in (outlines, class_ids))
        kinds = {frozenset(ids) for ids in class_ids[: len(zones)] if ids}
        shapes = np.zeros(len(regions), SHAPE)
        for at, region in enumerate(regions):
            is_line = at >= len(zones)
            margin = (LINE_MARGIN if is_line else ZONE_MARGIN) if region.margin is None else region.margin
            has_rival = bool(class_ids[at]) and len(kinds) > 1
            spans = *point_ends[at : at + 2], *class_ends[at : at + 2]
            shapes[at] = *spans, margin, is_line, region.anchor == "center", region.in_fractions, has_rival
        points = np.array([(x, y, 0, 0) for x, y in chain(*outlines)], POINT)
        classes = np.array(list(chain(*class_ids)), np.int32)
        tracks, marks = np.zeros(capacity, TRACK), np.zeros((capacity, len(regions)), MARK)

        self._arrays = shapes, points, classes, tracks, marks  # the kernel has only their addresses
        sizes = len(shapes), len(points), len(classes), capacity
        self._camera = np.array([(*(array.ctypes.data for array in self._arrays), *sizes, 0, 0, 0)], CAMERA)
        self.address: int = self._camera.ctypes.data
