"""What a model's classes are called, and which of their objects are wanted."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from camloom.config import Settings
from camloom.config.filters import ALL, DEFAULTS
from camloom.errors import ArgumentError, ModelError, quoted
from camloom.heads import Head
from camloom.heads.labels import Labels, choose_labels, names_of, read_lines
from camloom.heads.monitor import ResultMonitor
from camloom.heads.ocr import Ctc
from camloom.ops.decode_yolo import MAX_CLASS_ID
from camloom.pipeline.model.custom_head import CustomHead
from camloom.pipeline.model.objects import embeddings, locate, mean_scores
from camloom.pipeline.model.rotated import are_apart, corners_of
from camloom.pipeline.results.columns import Readings, Texts
from camloom.pipeline.results.table import Table, of_class
from camloom.pipeline.results.text import Text
from camloom.pipeline.tracking import LOWEST_SCORE
from camloom.runtime.cpu import brief

log = logging.getLogger("camloom")
_TEXT = Text.quoted(["text"])


class ClassFilter:
    """It reads the labels, once, and tells the head of each class's overlap."""

    def __init__(self, head: Head | CustomHead, settings: Settings, metadata: Mapping[str, str] | None = None) -> None:
        self.labels = _labels(head, settings, metadata or {}).remapped(settings.remap or {}, head.class_count)
        self.names, self._head = names_for(self.labels), head
        self._gives, self._dropped = head.gives, np.fromiter(self.labels.dropped, np.int64)
        self.monitor = ResultMonitor(head.name, head.gives, head.has_shown_boxes, head.has_raw_scores)
        self._merged, self._iou = np.array(list(self.labels.merged.items()), np.int64), settings.iou
        self._class_count, self._has_warned = settings.class_count, False
        if head.gives != "objects" and (settings.filters or settings.class_count):
            log.warning("filters and class_count do nothing, since the model is no detector; remap can drop a class")
        output = None if head.gives == "embedding" else settings.output
        if head.gives != "class" and (output, settings.softmax) != (None, None):
            raise ArgumentError("output and softmax are for a classifier, and the model is none; leave them out")
        filters = self._by_id(settings, head.class_count) if head.gives == "objects" else {}
        usual = DEFAULTS | {"score": settings.score} | (settings.filters or {}).get(ALL, {})
        rules = [usual | filters.get(class_id, {}) for class_id in range(max(filters, default=-1) + 2)]
        self.scores = np.array([rule["score"] for rule in rules])  # the lowest to report, as `of_class` reads it
        self._has_own_score = np.array([("score" in filters.get(x, {})) for x in range(len(rules))])
        lowest = np.minimum(self.scores, LOWEST_SCORE) if settings.track else self.scores
        self._lowest = float(lowest.min())
        rows = [[x["top_k"], *x["min_size"], *x["max_size"], *x["bands"], x["clip"]] for x in rules]
        self._rules = np.column_stack([lowest, rows]) if settings.filters or settings.class_count else None
        if ious := {class_id: rule["iou"] for class_id, rule in filters.items() if "iou" in rule}:
            if not (isinstance(head, Head) and head.takes_class_ious):
                raise ArgumentError("a filter has iou, but this head has one overlap for all classes; use the setting")
            head.class_ious = ious

    def lower(self, score: float) -> None:
        self._lowest = min(self._lowest, score)
        if self._rules is not None:
            self._rules[:, 0] = np.minimum(self._rules[:, 0], score)

    def scores_for(self, score: float | None) -> Any:
        """`scores` on a camera that has its own. A class's filter still holds, where it asks for more."""
        return self.scores if score is None else np.maximum(self.scores * self._has_own_score, score)

    def _by_id(self, settings: Settings, class_count: int | None) -> dict[int, dict[str, Any]]:
        filters: dict[int, dict[str, Any]] = {}
        for name, options in (settings.filters or {}).items():
            for class_id in () if name == ALL else self.labels.ids_of(name, class_count, "filters"):
                if class_id > MAX_CLASS_ID:
                    raise ArgumentError(f"filters names the class {quoted(name)}; use ids up to {MAX_CLASS_ID}")
                filters[class_id] = filters.get(class_id, {}) | options
        return filters

    def table(self, placed: Any, arrays: list[Any] | None) -> Table:
        """A model that is no detector gives each picture one object, whatever its score, unless that is dropped."""
        if self._gives == "objects" or not arrays:
            return self.locate(placed, arrays)
        sizes, ends = placed[:, 4:6].astype(np.int64), np.arange(len(placed) + 1)
        frames = ends, sizes, np.pad(sizes, ((0, 0), (2, 0))).astype(float)
        if self._gives == "embedding":
            table = Table(*frames, np.ones(len(placed)), np.zeros(len(placed), np.int32), names=self.names)
            return table.with_columns(embedding=embeddings(arrays[0][: len(placed)]))
        lengths, tokens, scores = (array[: len(placed)].copy() for array in arrays)
        whole = *frames, mean_scores(lengths, scores)
        if self._gives == "text":
            column = Texts([Readings(lengths, tokens, np.empty(0), self.names)])
            return Table(*whole, np.zeros_like(lengths), names=_TEXT).with_columns(text=column)
        class_ids = np.where(lengths > 0, tokens[:, 0], 0).astype(np.int32)
        rows = np.flatnonzero(self.keeps(class_ids))
        return Table(*whole, self.merged(class_ids), names=self.names).take(rows.searchsorted(ends), rows)

    def keeps(self, class_ids: Any) -> Any:
        return ~np.isin(class_ids, self._dropped)

    def merged(self, class_ids: Any) -> Any:
        """They change in place."""
        for old, new in self.labels.merged.items():
            class_ids[class_ids == old] = new
        return class_ids

    def locate(self, placed: Any, arrays: list[Any] | None) -> Table:
        """The wanted objects in their pictures' pixels. With a tracker, also those that only it is to see."""
        return self.wanted(placed, self.candidates(placed, arrays))

    def candidates(self, placed: Any, arrays: list[Any] | None) -> Table:
        """With their final classes, but before the filters, which must not judge a tile's piece of an object."""
        table = locate(placed, arrays or _nothing(len(placed)), self._lowest, self._dropped, self._head.fields[4:])
        table = table._replace(names=self.names)
        if len(self._merged):
            found = table.ends, table.boxes, corners_of(table), table.class_ids
            table = table.take(*_merge(self._merged, self._iou, *found))
        return table

    def wanted(self, placed: Any, table: Table) -> Table:
        if self._rules is None:
            return table
        most = self._class_count or 1 << 31
        ends, rows, stray = _wanted(self._rules, most, placed, table.ends, table.boxes, table.scores, table.class_ids)
        if stray and not self._has_warned:
            self._has_warned = True
            log.warning("the model gives class %d, but the class count is %d; such objects are dropped", stray, most)
        return table.take(ends, rows)


def names_for(labels: Labels) -> Text:
    return Text.quoted(map(labels.__getitem__, range(max(labels, default=-1) + 1)))


def _nothing(pictures: int) -> list[Any]:
    """In place of the arrays of a user's head that raised while it was warmed up."""
    shape = pictures, 1
    return [np.zeros(pictures, "i4"), np.zeros((*shape, 4), "f4"), np.zeros(shape, "f4"), np.zeros(shape, "i4")]


def _labels(head: Head | CustomHead, settings: Settings, metadata: Mapping[str, str]) -> Labels:
    file = Path(settings.labels) if isinstance(settings.labels, str) else None
    lines = read_lines(file) if file else list(settings.labels or ())
    if isinstance(head, Ctc):
        return head.alphabet(lines)
    if settings.blank is not None:
        raise ArgumentError("blank is set, but it is no OCR model; leave it out")
    names = names_of(lines) if file else lines
    if head.doubt and head.class_count not in (len(names), sum(map(bool, names))):
        raise ModelError(head.doubt)
    count = len(names) if names and len(names) == settings.class_count else head.class_count
    return choose_labels(names, metadata, count, head.names)


@brief
def _merge(pairs: Any, iou: float, ends: Any, boxes: Any, corners: Any, class_ids: Any) -> tuple[Any, Any]:
    """Class ids change in place. NMS has left a box for each class that an object might be, of which the best stays."""
    rows, new_ends, count, before = np.empty(len(boxes), np.int64), np.zeros_like(ends), 0, class_ids.copy()
    for picture in range(len(ends) - 1):
        for row in range(ends[picture], ends[picture + 1]):
            for old, new in pairs:
                class_ids[row] = new if before[row] == old else class_ids[row]
            for other in rows[new_ends[picture] : count]:
                if class_ids[other] == class_ids[row] and before[other] != before[row]:
                    if are_apart(corners, other, row, iou):
                        continue
                    a, b = boxes[row], boxes[other]
                    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
                    if shared > iou * ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared):
                        break
            else:
                rows[count], count = row, count + 1
        new_ends[picture + 1] = count
    return new_ends, rows[:count]


@brief
def _wanted(
    rules: Any, class_count: int, placed: Any, ends: Any, boxes: Any, scores: Any, class_ids: Any
) -> tuple[Any, Any, int]:
    """New ends, the rows to keep, and a class beyond the count or 0. Boxes are clipped in place."""
    rows, new_ends, count, stray = np.empty(len(scores), np.int64), np.zeros_like(ends), 0, 0
    for picture, place in enumerate(placed):
        first, picture_height = ends[picture], place[5]
        origin = place[7] if len(place) > 6 else 0  # a crop's top
        for row in range(first, ends[picture + 1]):
            lowest, top_k, min_height, min_width, max_height, max_width, top, bottom, clip = of_class(
                rules, class_ids[row]
            )
            if scores[row] < lowest:
                continue
            if class_ids[row] >= class_count:
                stray = class_ids[row]
                continue
            if row - first >= top_k and (class_ids[first:row] == class_ids[row]).sum() >= top_k:
                continue
            top, bottom = origin + top, origin + picture_height - bottom
            if clip:
                boxes[row, 1], boxes[row, 3] = max(boxes[row, 1], top), min(boxes[row, 3], bottom)
            x1, y1, x2, y2 = boxes[row]
            height, width = np.rint(100 * (y2 - y1)) / 100, np.rint(100 * (x2 - x1)) / 100
            if top <= y1 < y2 <= bottom and min_height <= height <= max_height and min_width <= width <= max_width:
                rows[count], count = row, count + 1
        new_ends[picture + 1] = count
    return new_ends, rows[:count], stray
