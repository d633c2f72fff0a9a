"""From a batch's tensors to its objects in the muxer's pixels. Nothing here knows of a binding."""

from __future__ import annotations

import logging
import re
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from camloom import ops
from camloom.config import Settings
from camloom.deepstream.binding import Inferred, TensorLayout, fitted_label
from camloom.deepstream.tensors import GpuTensors, HostTensors
from camloom.errors import ArgumentError, ModelError
from camloom.heads import Head, Sample, choose_head, head_named
from camloom.heads.centers import CenterNet
from camloom.heads.head import OWN_HEAD
from camloom.heads.yolo.records import Tensorrtx
from camloom.ops.decode_centers import decode_centers
from camloom.ops.decode_yolo.layouts import RAW
from camloom.ops.letterbox.geometry import place
from camloom.pipeline.model.autodetect import limits_of
from camloom.pipeline.model.class_filter import ClassFilter
from camloom.pipeline.results.table import Table

if TYPE_CHECKING:
    from camloom.deepstream.binding import Area, Row

log = logging.getLogger("camloom")
_FIELDS = Head.fields  # DeepStream's objects have no place for keypoints


class TensorDecoder:
    """For one layout of outputs, and one thread at a time. The first batch tells it the head."""

    def __init__(self, layout: TensorLayout, settings: Settings, batch: int = 1) -> None:
        """`batch` is nvinfer's batch-size."""
        self.layout, self._settings, self._batch = layout, settings, batch
        self._memory = HostTensors(layout.outputs) if layout.gpu is None else GpuTensors(layout.outputs, layout.gpu)
        self._reading: tuple[Head, ClassFilter] | None = None
        self._refusal: str | None = None
        self._labels: dict[int, str] = {}
        self._placed = lru_cache(64)(self._place)  # whole frames bring the same areas again and again

    def decode(self, inferred: Inferred) -> list[Table]:
        """One `Table` for the whole batch, unless it is scattered and too large to gather."""
        placed, parts = self._placed(tuple(inferred.areas)), []
        with self._memory.working() as to_host:
            for outputs in self._memory.batches(inferred.addresses):
                head, classes = self._reading or self._recognise([to_host(array[:1]) for array in outputs])
                decoded, count = head.decode(outputs, None), len(outputs[0])
                arrays = [to_host(getattr(decoded, name)) for name in _FIELDS]
                try:
                    classes.monitor.check(arrays, count)
                except ModelError as error:
                    raise ModelError(_for_probe(error)) from None
                parts.append(classes.locate(placed[:count], arrays))
                placed = placed[count:]
        return parts

    def rows(self, parts: list[Table]) -> list[list[Row]]:
        """Each picture's objects as Python values, so that nothing is left to work out under DeepStream's lock."""
        objects = []
        for ends, _, boxes, scores, class_ids, *_ in parts:
            corners, sizes, ids = boxes[:, :2], boxes[:, 2:] - boxes[:, :2], class_ids.tolist()
            labels = [self._labels.get(class_id) or str(class_id) for class_id in ids]
            rows = list(zip(*corners.T.tolist(), *sizes.T.tolist(), scores.tolist(), ids, labels, strict=True))
            objects += [rows[start:end] for start, end in pairwise(ends.tolist())]
        return objects

    def _place(self, areas: tuple[Area, ...]) -> Any:
        (height, width), fit, rounding = self.layout.input_size, self._settings.fit, self._settings.rounding
        rows = {area: (*place(*area[:2], width, height, fit or "stretch", rounding), *area[2:]) for area in set(areas)}
        return np.array([rows[area] for area in areas], np.int32)

    def _recognise(self, first: list[Any]) -> tuple[Head, ClassFilter]:
        if not self._refusal:
            head = self._head(first)
            try:
                classes = ClassFilter(head, self._settings)
            except ArgumentError as error:  # the settings are wrong, so no later batch will do better
                self._refusal = str(error)
        if self._refusal:
            raise ArgumentError(self._refusal)
        log.info("the probe reads the tensors on %s with head %s", self._memory.device, head.name)
        self._labels = {class_id: fitted_label(label) for class_id, label in classes.labels.items()}
        self._reading = head, classes
        return self._reading

    def _head(self, first: list[Any]) -> Head:
        outputs = {output.name: array.copy() for output, array in zip(self.layout.outputs, first, strict=True)}
        sample = Sample(outputs, self.layout.input_size, {}, given_task=self._settings.task)
        try:
            kind = choose_head(self._settings.head, sample)
        except ModelError as error:
            raise ModelError(_for_probe(error)) from None
        if kind.gives != "objects":
            raise ModelError(f"the model gives {sample}, which is no detector's output; check gie-unique-id and head")
        if self._batch > 1 and not kind.takes_batches:
            raise ModelError(f"the plugin of {kind.name} fills in only a batch's first picture; set batch-size=1")
        return kind(sample, limits_of(self._settings))


def _for_probe(error: ModelError) -> str:
    """With the probe's keywords in place of flags. It takes no function as its head."""
    text = str(error).replace(OWN_HEAD, "decode it in a pad probe of your own, with camloom.ops")
    return re.sub(r"--task (\w+)", r'task="\1"', text).replace("--head", "head=")


def compile_kernels(head: str | None) -> None:
    """Those that the head will need on the CPU, or else the YOLO heads', so that the first buffer does not wait."""
    kind = head_named(head) if head else None
    for dtype in ("float32", "float16"):
        if kind and issubclass(kind, CenterNet):
            maps = (np.zeros((1, channels, 2, 2), dtype) for channels in (1, 2, 2))
            decode_centers(*maps, layout="centernet", input_size=(8, 8))
            continue
        if kind is None or kind.name in RAW:
            ops.decode_yolo(np.zeros((1, 1, 6), dtype), "yolov5")
        if kind is None or kind.name not in RAW:
            ops.decode_yolo(np.zeros((1, 1, 6), dtype), "deepstream-yolo")
    settings, empty = Settings(class_count=1), np.zeros((1, 1, 4), np.float32)
    stand_in = Tensorrtx(Sample({"prob": np.zeros((1, 6001), np.float32)}, (1, 1), {}), limits_of(settings))
    arrays = [np.zeros(1, np.int32), empty, np.zeros((1, 1), np.float32), np.zeros((1, 1), np.int32)]
    classes = ClassFilter(stand_in, settings)
    classes.monitor.check(arrays, 1)
    classes.locate(np.ones((1, 8), np.int32), arrays)
