"""From the kernel's list of what happened to each frame's events and counts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from camloom.config import Settings
from camloom.errors import ArgumentError, quoted
from camloom.heads.labels import Labels
from camloom.pipeline.found import Found
from camloom.pipeline.results import Frame, ZoneEvent
from camloom.pipeline.zones.kernel import CROSS_IN, ENTER, LEAVE, follow
from camloom.pipeline.zones.state import CameraZones
from camloom.video.messages import Source

_NOTHING = Found(
    np.zeros(1, np.int64), np.zeros((0, 2), np.int64), np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int32)
)


class Zones:
    """A track ends once it is unseen for over `memory_s`, and takes part from its first score of `lowest` or more.

    That is one number, or a table by class.
    """

    def __init__(
        self, labels: Labels, memory_s: float, lowest: Any, max_detections: int, class_count: int | None = None
    ) -> None:
        self._labels, self._class_count = labels, class_count
        self._memory_s, self._lowest = float(memory_s), np.array(lowest, np.float64, ndmin=1)
        self._capacity = 2 * max_detections + 64  # a frame's tracks, and those that are missed for a moment

    def check(self, source: Source) -> None:
        """Raises if the model cannot serve the source's regions. Compiles the kernel, so that no frame waits for it."""
        zone_names = {zone.name for zone in source.zones}
        for line in source.lines:
            if line.name in zone_names:
                raise ArgumentError(f"{quoted(line.name)} is both a zone and a line; give each its own name")
        if self._class_ids(source):
            self._follow([], [], _NOTHING, np.zeros(0, np.int64))

    def new_camera(self, source: Source) -> CameraZones:
        state = CameraZones(source.zones, source.lines, self._class_ids(source), self._capacity)
        for name, before in (source.resume.counts or {}).items():
            if state.counts.get(name, {}).keys() == before.keys():
                # Those who were inside have lost their tracks, and so will enter again.
                state.counts[name] = before | ({"inside": 0, "left": before["entered"]} if "inside" in before else {})
        return state

    def _class_ids(self, source: Source) -> list[list[int]]:
        kinds = [("zone", zone) for zone in source.zones] + [("line", line) for line in source.lines]
        ids_of = self._labels.ids_of
        return [
            [each for name in x.classes for each in ids_of(name, self._class_count, f"{kind} {quoted(x.name)}")]
            for kind, x in kinds
        ]

    def update(
        self,
        states: Sequence[CameraZones | None],
        times_s: Sequence[float],
        found: Found,
        track_ids: Any,
        frames: Sequence[Frame],
    ) -> None:
        """Set the counts and events of each frame that has a state. Calls must not overlap."""
        happened: dict[int, list[Any]] = {}
        for picture, *event in self._follow([x.address if x else 0 for x in states], times_s, found, track_ids):
            happened.setdefault(picture, []).append(event)
        for picture, state in enumerate(states):
            if state:
                frame = frames[picture]
                if picture in happened:
                    frame.events = [self._count(state, *event) for event in happened[picture]]
                frame.counts = counts = state.counts.copy()  # a probe may change it
                for name in counts:
                    counts[name] = counts[name].copy()

    def _follow(self, addresses: list[int], times_s: Sequence[float], found: Found, track_ids: Any) -> Any:
        pictures = np.array(addresses, np.int64), np.array(times_s, np.float64), found.ends, found.sizes
        return follow(*pictures, found.boxes, found.scores, found.class_ids, track_ids, self._lowest, self._memory_s)

    def _count(
        self, state: CameraZones, region: int, kind: int, track_id: int, class_id: int, dwell_s: float
    ) -> ZoneEvent:
        name = state.names[region]
        event, counts = ZoneEvent("cross", name, track_id, class_id, self._labels[class_id]), state.counts[name].copy()
        if kind == ENTER:
            event.type = "enter"
            counts["entered"] += 1
            counts["inside"] += 1
        elif kind == LEAVE:
            event.type, event.dwell_s = "leave", round(dwell_s, 3)
            counts["left"] += 1
            counts["inside"] -= 1
        else:
            event.direction = "in" if kind == CROSS_IN else "out"
            counts[event.direction] += 1
        state.counts = state.counts | {name: counts}
        return event


def check_regions(zones: Zones | None, sources: Mapping[str, Source], defaults: Settings | None = None) -> None:
    """Raises for zones or lines that a pipeline cannot serve. One that has no tracker has no `zones`."""
    if defaults and zones:
        zones.check(Source("url", (), "", zones=defaults.zones, lines=defaults.lines))
    for name, source in sources.items():
        try:
            if zones:
                zones.check(source)
            elif source.zones or source.lines:
                raise ArgumentError("zones and lines count tracks, and this pipeline has none; set its track")
        except ArgumentError as error:
            raise ArgumentError(f'camera "{name}": {error}') from None
