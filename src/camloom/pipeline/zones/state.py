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


# The first six are addresses.
CAMERA = _record(
    **dict.fromkeys(("shapes", "points", "classes", "tracks", "marks", "stays"), "i8"),
    **dict.fromkeys(("shape_count", "point_count", "class_count", "capacity", "track_count", "width", "height"), "i8"),
)
SHAPE = _record(
    **dict.fromkeys(("start", "stop", "class_start", "class_stop", "name_start", "name_stop"), "i8"),
    **dict.fromkeys(("inwards", "outwards"), "i8"),  # its counts
    margin="f8",
    dwell_s="f8",  # or 0
    **dict.fromkeys(("is_line", "centered", "in_fractions"), "?"),
    has_rival="?",  # it and another zone count different classes, so one track could be counted in both
)
POINT = _record(given_x="f8", given_y="f8", x="f8", y="f8")
# In the order of their ids. `class_id` is the one that zones go by: it stands while one of them holds the track for it.
TRACK = _record(id="i8", seen_s="f8", born_s="f8", memory_s="f8", class_id="i4", sightings="i4")
# Where one track stands with one region.
MARK = _record(
    x="f8",  # its last anchor
    y="f8",
    height="f8",  # of its last box
    since_s="f8",  # when its stay began, which may be before this track did
    stay="i4",  # its place among the stays
    is_staying="?",
    has_alerted="?",
    is_placed="?",  # it has an anchor
    is_at_edge="?",  # of the frame
    entered_s="f8",
    inside_s="f8",  # when its anchor was last within the outline
    class_id="i4",  # or -1 while the region does not count the track's
    crossings="i4",  # those inwards less those outwards, since it was last clear of the line
    inside="?",
    was_clear="?",  # it has been beyond the line's margin
)

# The last sighting of one who is in a zone with a dwell, or was. A track that enters may be going on with it.
STAY = _record(
    **dict.fromkeys(("track_id", "region", "class_id"), "i8"),
    **dict.fromkeys(("since_s", "seen_s", "x", "y", "height"), "f8"),
    **dict.fromkeys(("has_alerted", "has_left", "is_at_edge"), "?"),
)


class CameraZones:
    def __init__(
        self, zones: Sequence[Region], lines: Sequence[Region], class_ids: Sequence[Sequence[int]], capacity: int
    ) -> None:
        self._regions = regions = [*zones, *lines]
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
            shapes[at] = (
                *spans,
                margin,
                region.dwell or 0,
                is_line,
                region.anchor == "center",
                region.in_fractions,
                has_rival,
            )
        points = np.array([(x, y, 0, 0) for x, y in chain(*outlines)], POINT)
        classes = np.array(list(chain(*class_ids)), np.int32)
        tracks, marks = np.zeros(capacity, TRACK), np.zeros((capacity, len(regions)), MARK)

        stays = np.zeros(capacity * any(zone.dwell for zone in zones), STAY)
        stays["seen_s"] = -np.inf
        self._arrays = shapes, points, classes, tracks, marks, stays  # the kernel has only their addresses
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

    def take_over(self, old: "CameraZones") -> None:
        """The tracks of a camera's earlier regions. Those in a zone stay in it; a moved line starts anew."""
        shapes, points, _, tracks, marks, _ = self._arrays
        size = ["track_count", "width", "height"]
        tracks[:], self._camera[size] = old._arrays[3], old._camera[size]
        for at, (shape, region) in enumerate(zip(shapes, self._regions, strict=True)):
            own = points[shape["start"] : shape["stop"]]
            for axis, side in (("x", "width"), ("y", "height")):
                own[axis] = own[f"given_{axis}"] * (self._camera[side] if region.in_fractions else 1)
            if region.name in old.names:
                was, is_line = old.names.index(region.name), shape["is_line"]
                before, its = old._regions[was], old._arrays[0][was]
                if its["is_line"] == is_line and (before == region if is_line else before.classes == region.classes):
                    marks[:, at], shape["outwards"] = old._arrays[4][:, was], its["outwards"]

    def resume(self, before: Mapping[str, Mapping[str, int]]) -> None:
        """Those who were inside have lost their tracks, and so will enter again."""
        for shape, (name, now) in zip(self._counts, self.counts.items(), strict=True):
            if (then := before.get(name, {})).keys() == now.keys():
                shape["inwards"], shape["outwards"] = map(
                    then.__getitem__, ("in", "out") if "in" in now else ["entered"] * 2
                )
