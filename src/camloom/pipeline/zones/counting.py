"""A pipeline's zones and lines: their settings, and each camera's state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from camloom.config import Settings
from camloom.errors import ArgumentError, quoted
from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.results.json import MODEL_SHIFT, Happenings, compile_happenings
from camloom.pipeline.results.table import Table, empty_table
from camloom.pipeline.zones.kernel import follow
from camloom.pipeline.zones.state import CameraZones
from camloom.video.source import Source


class Zones:
    """A track ends once it is unseen for over `memory_s`, and takes part from its first score of `lowest` or more.

    The first is one number or one for each model, and the second one number or a table by class.
    """

    def __init__(self, catalogue: Catalogue, memory_s: Any, lowest: Any, max_detections: int) -> None:
        self._catalogue = catalogue
        self._memories_s, self._lowest = (np.array(each, np.float64, ndmin=1) for each in (memory_s, lowest))
        self._capacity = 2 * max_detections + 64  # a frame's tracks, and those that are missed for a moment

    def check(self, source: Source) -> None:
        """Raises if the models cannot serve the source's regions."""
        zone_names = {zone.name for zone in source.zones}
        for line in source.lines:
            if line.name in zone_names:
                raise ArgumentError(f"{quoted(line.name)} is both a zone and a line; give each its own name")
        self._class_ids(source)

    def compile(self) -> None:
        compile_happenings(self.update([], [], empty_table(np.zeros((0, 2), np.int64))))

    def new_camera(self, source: Source, counts: Mapping[str, Mapping[str, int]] | None = None) -> CameraZones:
        state = CameraZones(source.zones, source.lines, self._class_ids(source), self._capacity)
        state.resume({**(source.resume.counts or {}), **(counts or {})})
        return state

    def _class_ids(self, source: Source) -> list[list[int]]:
        kinds = [("zone", zone) for zone in source.zones] + [("line", line) for line in source.lines]
        ids_of = self._catalogue.ids_of
        return [
            [each for name in x.classes for each in ids_of(name, source, f"{kind} {quoted(x.name)}")]
            for kind, x in kinds
        ]

    def update(self, addresses: Sequence[int], times_s: Any, table: Table, *further: Table) -> Happenings:
        """There is the address of a CameraZones for each picture, or 0. Calls must not overlap."""
        pictures = np.array(addresses, np.int64), np.asarray(times_s, np.float64)
        rows = _joint([table, *further]) if further else table[:6]
        return Happenings(*follow(*pictures, *rows, self._lowest, self._memories_s))


def _joint(tables: list[Table]) -> list[Any]:
    order = np.concatenate([table.pictures for table in tables]).argsort(kind="stable")
    parts = [(x.boxes, x.scores, x.class_ids + (place << MODEL_SHIFT), x.track_ids) for place, x in enumerate(tables)]
    columns = (np.concatenate(column)[order] for column in zip(*parts, strict=True))
    return [sum(table.ends for table in tables), tables[0].sizes, *columns]


def check_sources(
    catalogue: Catalogue, zones: Zones | None, sources: Mapping[str, Source], defaults: Settings | None = None
) -> None:
    """Raises for classes, models, zones or lines that a pipeline cannot serve. Without a tracker it has no `zones`."""
    if defaults:
        shared = Source("url", (), "", zones=defaults.zones, lines=defaults.lines, classes=defaults.classes)
        catalogue.classes_of(shared := replace(shared, models=tuple(each.name for each in defaults.models)))
        if zones:
            zones.check(shared)
    for name, source in sources.items():
        try:
            catalogue.classes_of(source)
            if zones:
                zones.check(source)
            elif source.zones or source.lines:
                raise ArgumentError("zones and lines count tracks, and this pipeline has none; set its track")
        except ArgumentError as error:
            raise ArgumentError(f'camera "{name}": {error}') from None
