"""The pad probe: reads a buffer's tensors, decodes them all at once, and attaches the objects."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from camloom.deepstream.binding import PASS, PATIENCE, USUAL_ID, Inferred, TensorLayout, Wanted, fitted_label
from camloom.deepstream.portable.config import ProbeFile
from camloom.deepstream.portable.layouts import HEAD_NAMES, choose_layout
from camloom.deepstream.portable.suppression import BOX, CLASS, PICTURE, SCORE, Suppressor, load_kernel, ranks
from camloom.deepstream.pyds_binding import Pyds
from camloom.errors import ArgumentError, CamloomError, ModelError, one_line, quoted, suggest

if TYPE_CHECKING:
    from camloom.deepstream.binding import Area, Row

log = logging.getLogger("camloom")
_MAX_REPORTS = 16


@dataclass
class ProbeTotals:
    """Totals since the start."""

    buffers: int = 0
    frames: int = 0  # or crops, that the model ran on
    objects: int = 0
    errors: int = 0  # buffers that went on without some or all of their objects
    last_error: str | None = None
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(("read", "decode", "attach"), 0.0))

    def __str__(self) -> str:
        times = ", ".join(f"{name} {1e6 * spent / max(self.frames, 1):.1f}" for name, spent in self.seconds.items())
        totals = f"{self.frames:,} frames, {self.objects:,} objects, {self.errors:,} errors"
        return f"{totals}; microseconds a frame: {times}" + (f"\n{self.last_error}" if self.last_error else "")


class PortableProbe:
    """Decodes what the nvinfer element of `config` attaches, and adds the objects to their frames.

    The keywords override the file. `frame_size` is the muxer's (height, width), for a pad that does not tell it, and
    `unique_id` is for an id that is set on the element. `osd=False` leaves out what only nvdsosd reads.
    """

    def __init__(
        self,
        config: str | os.PathLike[str],
        head: str | None = None,
        *,
        labels: str | Sequence[str] | None = None,
        remap: Mapping[str, str | None] | None = None,
        score: float | None = None,
        iou: float | None = None,
        max_detections: int = 1000,
        frame_size: tuple[int, int] | None = None,
        unique_id: int | None = None,
        osd: bool = True,
    ) -> None:
        if head is not None and head not in HEAD_NAMES:
            raise ArgumentError(f"head is {quoted(head)}; {suggest(str(head), HEAD_NAMES)}")
        for name, value in (("score", score), ("iou", iou)):
            _require(name, value, Real, 0, 1)
        _require("max_detections", max_detections, Integral, 1, 10_000)
        _require("unique_id", unique_id, Integral, 1, 1 << 31)
        if frame_size is not None and not (np.shape(frame_size) == (2,) and min(frame_size) > 0):
            raise ArgumentError(f"frame_size is {quoted(frame_size)}; use (height, width)")
        self._file = file = ProbeFile(Path(config), labels, remap or {}, score, iou)
        self._head, self._most, self._kernel = head, int(max_detections), load_kernel()
        self._labels = dict(enumerate(map(fitted_label, file.labels)))
        unique_id = unique_id or file.unique_id or USUAL_ID
        self._binding = Pyds(Wanted(unique_id, file.on_crops, True, file.input_size, frame_size, bool(osd)))
        self._layout: TensorLayout | None = None
        self._placed = lru_cache(64)(self._place)  # whole frames bring the same areas again and again
        self._totals, self._lock = ProbeTotals(), threading.Lock()
        self._reported: set[str] = set()

    def __call__(self, pad: Any, info: Any, *user_data: Any) -> int:
        """The pad probe. The buffer always goes on."""
        with self._lock:  # one probe may sit on several pads
            self._totals.buffers += 1
            try:
                self._work((pad, info))
            except Exception as error:  # GStreamer could not deal with it
                self._failed(error)
        return PASS

    def stats(self) -> ProbeTotals:
        """Any thread may ask. Printed, it is a short report."""
        return replace(self._totals, seconds=dict(self._totals.seconds))

    def _work(self, buffer: Any) -> None:
        totals, times = self._totals, [time.monotonic()]
        if (inferred := self._binding.read(buffer)) is None:
            if totals.buffers == PATIENCE and not totals.frames:
                self._binding.say_idle()
            return
        times.append(time.monotonic())
        found, boxes = self.decode(inferred)
        times.append(time.monotonic())
        self._binding.attach(buffer, inferred.targets, self._rows(found, boxes, len(inferred.areas)))
        times.append(time.monotonic())
        totals.frames += len(inferred.areas)
        totals.objects += len(found)
        for index, stage in enumerate(totals.seconds):
            totals.seconds[stage] += times[index + 1] - times[index]

    def _failed(self, error: Exception) -> None:
        text = str(error) if isinstance(error, CamloomError) else f"{type(error).__name__}: {one_line(error)}"
        self._totals.errors += 1
        self._totals.last_error = text
        if text not in self._reported and len(self._reported) < _MAX_REPORTS:
            self._reported.add(text)
            log.error("the probe lets buffers pass without their objects: %s", text)

    def decode(self, inferred: Inferred) -> tuple[Any, Any]:
        """The rows of `Suppressor` that are visible and wanted, and their boxes in the muxer's pixels."""
        if inferred.layout != self._layout:
            self._read_as, self._index, rows = choose_layout(inferred.layout, self._head)
            output, self._layout, self._is_proved = inferred.layout.outputs[self._index], inferred.layout, False
            self._suppress = Suppressor(self._kernel, output, rows, self._file.rules, self._most)
        found = self._suppress([addresses[self._index] for addresses in inferred.addresses])
        if len(found):
            self._check(found)
        placed = self._placed(tuple(inferred.areas), inferred.layout.input_size)
        padding, scale, size, origin = placed.take(found[:, PICTURE].astype(np.intp), 1)
        boxes = np.rint((np.minimum(np.maximum((found[:, BOX] - padding) * scale, 0), size) + origin) * 100) / 100
        wanted = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        if self._file.filters is not None:
            wanted &= self._filtered(found, boxes, wanted, origin[:, 1], size[:, 1])
        return (found, boxes) if wanted.all() else (found[wanted], boxes[wanted])

    def _check(self, found: Any) -> None:
        """Results that cannot be right are refused."""
        seen = "scores above 1" if found[:, SCORE].max() > 1.001 else None
        if not self._is_proved:
            boxes = found[:, BOX]
            if np.abs(boxes).max() <= 2:
                seen = "boxes that are fractions of the picture"
            elif 10 * (boxes[:, 2:] < boxes[:, :2] - 1).any(1).sum() > len(boxes):
                seen = "boxes that end before they begin"
            self._is_proved = not seen
        if seen:
            raise ModelError(f"the model, read as {self._read_as}, gives {seen}; check head and the preprocessing")

    def _place(self, areas: tuple[Area, ...], input_size: tuple[int, int]) -> Any:
        """For each picture and each of a box's four numbers: the padding, the scale, the size and the origin."""
        table, network = np.array(areas, np.int64), np.array(input_size[::-1])
        size, covered = table[:, :2], np.tile(network, (len(areas), 1))
        if self._file.keeps_aspect:  # nvinfer rounds down
            covered = np.clip(network[::-1] * size // size[:, ::-1], 1, network)
        padding = (network - covered) // 2 * self._file.is_centred
        return np.tile(np.array([padding, size / covered, size, table[:, 2:]]), 2)

    def _filtered(self, found: Any, boxes: Any, visible: Any, origin: Any, height: Any) -> Any:
        """Which objects pass their class's limits. Boxes are clipped in place."""
        class_ids, filters = found[:, CLASS].astype(np.int64), self._file.filters
        limits = filters[np.minimum(class_ids, len(filters) - 1)]
        groups = np.where(visible, found[:, PICTURE].astype(np.int64) << 24 | class_ids, -1)
        order, places = groups.argsort(kind="stable"), np.empty(len(found))
        places[order] = ranks(groups[order])
        top, bottom = origin + limits[:, 5], origin + height - limits[:, 6]
        if self._file.clips:
            boxes[:, 1], boxes[:, 3] = np.maximum(boxes[:, 1], top), np.minimum(boxes[:, 3], bottom)
        sizes, largest = (boxes[:, 2:] - boxes[:, :2]).round(2), limits[:, 3:5]
        fits = (sizes > 0) & (sizes >= limits[:, 1:3]) & ((sizes <= largest) | (largest == 0))
        return (places < limits[:, 0]) & fits.all(1) & (boxes[:, 1] >= top) & (boxes[:, 3] <= bottom)

    def _rows(self, found: Any, boxes: Any, pictures: int) -> list[list[Row]]:
        """Python values, so that nothing is left to work out under DeepStream's lock."""
        ids, sizes = found[:, CLASS].astype(np.int64).tolist(), boxes[:, 2:] - boxes[:, :2]
        labels = [self._labels.get(class_id) or str(class_id) for class_id in ids]
        rows = list(zip(*boxes.T[:2].tolist(), *sizes.T.tolist(), found[:, SCORE].tolist(), ids, labels))
        ends = found[:, PICTURE].searchsorted(np.arange(pictures + 1)).tolist()
        return [rows[start:end] for start, end in zip(ends, ends[1:])]


def _require(name: str, value: Any, kind: Any, low: int, high: int) -> None:
    if value is not None and not (isinstance(value, kind) and low <= value <= high):
        what = "a whole number" if kind is Integral else "a number"
        raise ArgumentError(f"{name} is {quoted(value)}; use {what} from {low} to {high}")
