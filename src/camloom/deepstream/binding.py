"""What passes between the probe and either of DeepStream's Python bindings, and the rules that they share.

The exported probe has a copy, so this must run on Python 3.8.
"""

from __future__ import annotations

import logging
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from camloom.errors import ArgumentError

log = logging.getLogger("camloom")
USUAL_ID = 15  # nvinfer's own default
PATIENCE = 300  # buffers without the model's tensors, before that is said
PASS = 1  # Gst.PadProbeReturn.OK, which spares importing it
LABEL_BYTES = 127  # DeepStream's field holds 128, and neither binding keeps a longer text out of what follows it
UNTRACKED = 2**64 - 1
# How nvinfer draws its own objects.
RED, WHITE, BLACK = (1.0, 0.0, 0.0, 1.0), (1.0, 1.0, 1.0, 1.0), (0.0, 0.0, 0.0, 1.0)
BORDER, FONT_SIZE, TEXT_RISE = 3, 11, 10
_MAX_IDS = 16

if TYPE_CHECKING:
    Area = tuple[int, int, int, int]  # the width, height, left and top of the pixels that the model saw
    Row = tuple[float, float, float, float, float, int, str]  # left, top, width, height, score, class id, label


class Output(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of one picture
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class TensorLayout(NamedTuple):
    outputs: tuple[Output, ...]
    gpu: int | None
    input_size: tuple[int, int]


@dataclass
class Inferred:
    """The frames or crops of one buffer that carry the model's tensors. It must not outlive the buffer."""

    layout: TensorLayout
    addresses: list[list[int]] = field(default_factory=list)
    areas: list[Area] = field(default_factory=list)
    targets: list[Any] = field(default_factory=list)  # where the binding attaches each one's objects


class Wanted(NamedTuple):
    unique_id: int
    on_crops: bool
    host_copy: bool
    input_size: tuple[int, int] | None
    frame_size: tuple[int, int] | None
    osd: bool


class Binding(ABC):
    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted
        self.other_ids: set[int] = set()  # of the tensors that were passed over, for the message if none are ours
        self._is_scaled = os.environ.get("USE_NEW_NVSTREAMMUX") != "yes"  # the new muxer keeps each source's size

    @abstractmethod
    def read(self, buffer: Any) -> Inferred | None:
        """None if the model did not run on any of it."""

    @abstractmethod
    def attach(self, buffer: Any, targets: list[Any], objects: list[list[Row]]) -> None: ...

    def say_idle(self) -> None:
        where, others = "objects" if self.wanted.on_crops else "frames", sorted(self.other_ids)
        log.warning(
            "in %d buffers, no %s had tensors with gie-unique-id %d%s; check that the probe is behind that nvinfer",
            *(PATIENCE, where, self.wanted.unique_id, f", only with {others}" if others else ""),
        )

    def _ours(self, tensor_metas: Iterable[Any]) -> Any:
        found = None
        for meta in tensor_metas:
            if (unique_id := meta.unique_id) != self.wanted.unique_id:
                if len(self.other_ids) < _MAX_IDS:
                    self.other_ids.add(unique_id)
            elif found is None:
                found = meta
            else:
                raise self._shared_id()
        return found

    def _shared_id(self) -> ArgumentError:
        return ArgumentError(f"two models have gie-unique-id {self.wanted.unique_id}; give each its own")

    def _frame_area(self, muxed: tuple[int, int], source: tuple[int, int]) -> Area:
        """Both sizes are (height, width)."""
        height, width = self.wanted.frame_size or (muxed if self._is_scaled else source)
        if min(height, width) < 1:
            raise ArgumentError("the buffer does not say how large its frames are; pass frame_size=(height, width)")
        return _even(width), _even(height), 0, 0


def crop_area(rect: Any) -> Area:
    """nvinfer cuts on even pixels."""
    left, top = max(int(rect.left), 0), max(int(rect.top), 0)
    return _even(int(rect.width)), _even(int(rect.height)), left + left % 2, top + top % 2


def fitted_label(label: str) -> str:
    return label.partition("\0")[0].encode(errors="replace")[:LABEL_BYTES].decode(errors="ignore")


def _even(side: int) -> int:
    return max(side - side % 2, 1)
