"""A pipeline's zones and lines: their settings, and each camera's state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from camloom.config import Settings
from camloom.errors import ArgumentError, quoted
from camloom.heads.labels import Labels
from camloom.pipeline.results.json import Happenings, compile_happenings
from camloom.pipeline.results.table import Table
from camloom.pipeline.zones.kernel import follow
from camloom.pipeline.zones.state import CameraZones
from camloom.video.source import Source

_NOTHING = Table(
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
            compile_happenings(self.update([], [], _NOTHING))

    def new_camera(self, source: Source) -> CameraZones:
        state = CameraZones(source.zones, source.lines, self._class_ids(source), self._capacity)
        state.resume(source.resume.counts or {})
        return state

    def _class_ids(self, source: Source) -> list[list[int]]:
        kinds = [("zone", zone) for zone in source.zones] + [("line", line) for line in source.lines]
        ids_of = self._labels.ids_of
        return [
            [each for name in x.classes for each in ids_of(name, self._class_count, f"{kind} {quoted(x.name)}")]
            for kind, x in kinds
        ]

    def update(self, addresses: Sequence[int], times_s: Any, table: Table) -> Happenings:
        """There is the address of a CameraZones for each picture, or 0. Calls must not overlap."""
        pictures = np.array(addresses, np.int64), np.asarray(times_s, np.float64)
        return Happenings(*follow(*pictures, *table[:6], self._lowest, self._memory_s))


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
