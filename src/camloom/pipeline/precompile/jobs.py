"""The kernels that pipelines need, longest first, each with a call that compiles it as a pipeline would."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from camloom import ops
from camloom.heads import monitor
from camloom.heads.labels import Labels
from camloom.ops.decode_yolo import cpu as decoding
from camloom.ops.letterbox import cpu as letterboxing
from camloom.ops.letterbox.batch import Preprocessing, write_pictures
from camloom.ops.letterbox.job import ROW_BYTES
from camloom.ops.letterbox.pictures import Picture, PixelFormat, rows_of
from camloom.pipeline.execution import selection
from camloom.pipeline.model import objects
from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.results import json, table
from camloom.pipeline.tracking import Tracker, step
from camloom.pipeline.zones import Zones, kernel
from camloom.runtime.arrays import borrow
from camloom.runtime.cpu import compile_for
from camloom.runtime.native import make_calls
from camloom.video import batcher, pool
from camloom.video.decode import rounds
from camloom.video.decode.nvdec import parsing
from camloom.video.frames import FRAME

_NOTHING = table.empty_table(np.zeros((0, 2), np.int64))
_FOUND = [np.zeros(1, np.int32), np.zeros((1, 2, 4), "f4"), np.zeros((1, 2), "f4"), np.zeros((1, 2), np.int32)]


class Job(NamedTuple):
    tag: str  # what a pipeline must have to need it, if anything
    kernel: Any
    compile: Callable[[], object]


def _letterbox() -> Any:
    image, memory = borrow("", np.zeros((1, 3, 8, 8), np.float32)), borrow("", np.zeros(ROW_BYTES, np.uint8))
    pixel = Picture([image.address] * 3, PixelFormat(1, 1, (0, 0, 0), (0, 0, 0)), None)
    return write_pictures(rows_of([pixel]), Preprocessing(), image, False, 0, memory.address)


def _locate() -> None:
    objects.locate(np.ones((1, 6), np.int32), _FOUND, 0.5, np.empty(0, np.int64))


def _lines() -> None:
    ends = np.frombuffer(b"", np.int64).reshape(0, 2, 2)
    compile_for(json._lines, np.empty(0, FRAME), ends, 0.0, 0.0, _NOTHING.names.spans, _NOTHING.names.spans)


def _gpu_glue() -> None:
    parsing.callbacks()
    compile_for(make_calls, 0, 0)
    compile_for(pool._stock, 0, 0, 0, 0)
    compile_for(parsing.drop_frames, 0, 0, 0)


JOBS = {
    "tracker": Job("track", step.track_batch, lambda: Tracker(1).update([], [], _NOTHING)),
    "decoding": Job("", rounds.run, rounds.compile_now),
    "zones": Job("zones", kernel.follow, lambda: Zones(Catalogue.of(Labels()), 1, 1, 1).update([], [], _NOTHING)),
    "nvdec": Job("gpu", parsing.drop_frames, _gpu_glue),
    "batching": Job("", batcher._pop, lambda: batcher.Batcher(1, 0)),
    "yolo": Job("cpu", decoding._decode, lambda: ops.decode_yolo(np.zeros((1, 2, 6), np.float32), "yolov5")),
    "events": Job("zones", json._happenings, lambda: json.compile_happenings(json.Happenings())),
    "letterbox": Job("cpu", letterboxing._letterbox, _letterbox),
    "objects": Job("", table._objects, _NOTHING.serialize),
    "locating": Job("", objects._visible, _locate),
    "lines": Job("", json._lines, _lines),
    "extremes": Job("", monitor._extremes, lambda: monitor._extremes(_FOUND[0], _FOUND[2], 1)),
    "selection": Job("track", selection._judge, lambda: selection.selected(_NOTHING, np.empty(0, np.int64), 0)),
}
