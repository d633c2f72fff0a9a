"""One camera's regions, tracks and counts, laid out for the kernel."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain

import msgspec
import numpy as np

from camloom.pipeline.results.text import Text
from camloom.video.source import Region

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
    **dict.fromkeys(("start", "stop", "class_start", "class_stop", "name_start", "name_stop"), "i8"),
    **dict.fromkeys(("inwards", "outwards"), "i8"),  # its counts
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
    def __init__(
        self, zones: Sequence[Region], lines: Sequence[Region], class_ids: Sequence[Sequence[int]], capacity: int
    ) -> None:
        regions = [*zones, *lines]
        self.names = [region.name for region in regions]
        self._quoted = Text.of(map(msgspec.json.encode, self.names))

        outlines = [(*zone.points, zone.points[0]) for zone in zones] + [line.points for line in lines]
        point_ends, class_ends = (list(accumulate(map(len, parts), initial=0)) for parts in (outlines, class_ids))
        kinds = {frozenset(ids) for ids in class_ids[: len(zones)] if ids}
        shapes = np.zeros(len(regions), SHAPE)
        for at, region in enumerate(regions):
            is_line = at >= len(zones)
            margin = (LINE_MARGIN if is_line else ZONE_MARGIN) if region.margin is None else region.margin
            has_rival = bool(class_ids[at]) and len(kinds) > 1
            spans = *point_ends[at : at + 2], *class_ends[at : at + 2], *self._quoted.spans[at], 0, 0
            shapes[at] = *spans, margin, is_line, region.anchor == "center", region.in_fractions, has_rival
        points = np.array([(x, y, 0, 0) for x, y in chain(*outlines)], POINT)
        classes = np.array(list(chain(*class_ids)), np.int32)
        tracks, marks = np.zeros(capacity, TRACK), np.zeros((capacity, len(regions)), MARK)

        self._arrays = shapes, points, classes, tracks, marks  # the kernel has only their addresses
        self._counts = shapes[["is_line", "inwards", "outwards"]]
        sizes = len(shapes), len(points), len(classes), capacity
        self._camera = np.array([(*(array.ctypes.data for array in self._arrays), *sizes, 0, 0, 0)], CAMERA)
        self.address: int = self._camera.ctypes.data

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """Any thread may read them."""
        rows = self._counts.tolist()
        return {
            name: {"in": came, "out": went} if is_line else {"inside": came - went, "entered": came, "left": went}
            for name, (is_line, came, went) in zip(self.names, rows, strict=True)
        }

    def resume(self, before: Mapping[str, Mapping[str, int]]) -> None:
        """Those who were inside have lost their tracks, and so will enter again."""
        for shape, (name, now) in zip(self._counts, self.counts.items(), strict=True):
            if (then := before.get(name, {})).keys() == now.keys():
                shape["inwards"], shape["outwards"] = map(
                    then.__getitem__, ("in", "out") if "in" in now else ["entered"] * 2
                )
