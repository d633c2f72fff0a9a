"""NVIDIA's DetectNet_v2 grids, as TrafficCamNet and PeopleNet give them and as nvinfer reads by default."""

from typing import Any

import numpy as np

from camloom.heads.head import Head, Limits, Sample, not_scores
from camloom.ops import Detections, decode_yolo
from camloom.ops.letterbox.batch import Preprocessing
from camloom.runtime.arrays import Place, borrow
from camloom.runtime.transport import deliver

_UNIT = 35  # pixels; a box is its four distances from its cell's origin


class DetectNet(Head):
    name = "detectnet"
    needs = "it needs a coverage grid [batch, classes, H, W] and a box grid [batch, 4*classes, H, W]"
    preprocessing = Preprocessing("rgb", "stretch", 0, 1 / 255)
    usual_size = (544, 960)
    takes_class_ious = True

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._indices, self._limits, self._input_size = self._positions(sample), limits, sample.input_size
        classes, rows, columns = list(sample.outputs.values())[self._indices[0]].shape[1:]
        self.class_count: int = classes
        class_ids, y, x = np.indices((classes, rows, columns))
        down, across = (-(-side // cells) for side, cells in zip(sample.input_size, (rows, columns), strict=True))
        self._host_origins = np.stack([x * across + 0.5, y * down + 0.5, class_ids]).astype(np.float32)
        self._origins: dict[Any, Any] = {}  # by library and device

    @staticmethod
    def _positions(sample: Sample) -> list[int]:
        """Of the coverage and the boxes."""
        arrays = enumerate(sample.outputs.values())
        grids = {x.shape[1:]: index for index, x in arrays if x.ndim == 4 and x.size and x.dtype in ("f2", "f4")}
        pairs = ([index, grids.get((4 * shape[0], *shape[1:]), -1)] for shape, index in grids.items())
        return next((pair for pair in pairs if pair[1] >= 0), [])

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        positions = cls._positions(sample)
        return not_scores(list(sample.outputs.values())[positions[0]], "coverage") if positions else cls.needs

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        coverage, boxes = (list(sample.outputs)[index] for index in cls._positions(sample))
        return "cov" in coverage and "bbox" in boxes

    def decode(self, outputs: list[Any], stream: int | None) -> Detections:
        coverage, distances = (outputs[index] for index in self._indices)
        place = Place(borrow("coverage", coverage), stream)
        with place.current():
            if (key := (place.library, place.gpu)) not in self._origins:
                self._origins[key] = deliver(borrow("origins", self._host_origins), *key)
            origins = self._origins[key]
            table = place.empty((*coverage.shape, 6), "float32").native
            for side in range(4):
                column = table[..., side]
                column[...] = distances[:, side::4]
                moved = origins[side % 2] + column * (_UNIT if side > 1 else -_UNIT)
                column[...] = moved.clip(0, self._input_size[1 - side % 2])
            table[..., 4], table[..., 5] = coverage, origins[2]
        rows = table.reshape(len(table), self._host_origins[0].size, 6)
        return decode_yolo(
            rows, "deepstream-yolo", **self._limits.of_decoding(), class_ious=self.class_ious, stream=stream
        )
