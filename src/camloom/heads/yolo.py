"""The YOLO families, told apart by how their number of rows follows from the input size."""

from typing import Any, ClassVar

from camloom.heads.head import Head, Limits, Sample
from camloom.heads.labels import names_in
from camloom.ops import Detections, decode_yolo
from camloom.ops.decode_yolo.layouts import grid_cells
from camloom.ops.letterbox.batch import Recipe


class _Yolo(Head):
    recipe = Recipe("rgb", "center", scale=1 / 255)
    plain = takes_class_ious = True
    row_axis: ClassVar[int] = 1
    leading: ClassVar[int] = 5  # columns before the class scores
    anchors: ClassVar[int] = 1  # rows for each grid cell

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._index, self._input_size, self._limits = self._position(sample), sample.input_size, limits
        self.class_count = columns = self._rows(sample).shape[1] - self.leading
        # Segmentation and pose models put further columns after their classes.
        prototypes = [array.shape[1] for array in sample.outputs.values() if array.ndim == 4]
        if sample.metadata.get("task") in ("segment", "pose") and 0 < len(names_in(sample.metadata)) < columns:
            self.class_count = len(names_in(sample.metadata))
        elif prototypes == [32] and columns > 32:
            self.class_count = columns - 32

    @staticmethod
    def _position(sample: Sample) -> int:
        floats = (array.ndim == 3 and array.dtype in ("f2", "f4") for array in sample.outputs.values())
        return next((index for index, fits in enumerate(floats) if fits), -1)

    @classmethod
    def _rows(cls, sample: Sample) -> Any:
        first_image = list(sample.outputs.values())[cls._position(sample)][0]
        return first_image if cls.row_axis == 1 else first_image.T

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        if sample.metadata.get("task") == "obb":
            return "it reads upright boxes, and this model's are rotated"
        if cls._position(sample) < 0 or cls._rows(sample).shape[1] <= cls.leading:
            return cls.needs
        # An unusual number of rows may be an unusual export, but then its first score must be a probability.
        scores = cls._rows(sample)[:, 4]
        if not cls.recognises(sample) and (scores < -0.01).any():
            return f"{cls.needs}, and these scores are negative"
        return None

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return len(cls._rows(sample)) in (cls.anchors * grid_cells(*sample.input_size, levels) for levels in (3, 4))

    def decode(self, outputs: list[Any], stream: int | None) -> Detections:
        return decode_yolo(
            outputs[self._index],
            self.name,
            input_size=self._input_size,
            **self._limits.of_decoding(),
            class_ious=self.class_ious,
            num_classes=self.class_count,
            stream=stream,
        )


class Yolov5(_Yolo):
    name = "yolov5"
    needs = "it needs [batch, boxes, 5+classes] with boxes in pixels"
    anchors = 3


class Yolov8(_Yolo):
    name = "yolov8"
    needs = "it needs [batch, 4+classes, boxes]"
    row_axis, leading = 2, 4


class Yolox(_Yolo):
    name = "yolox"
    needs = "it needs [batch, grid cells, 5+classes] with boxes relative to their cells"
    recipe = Recipe("bgr", "corner")

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        if misfit := super().misfit(sample):
            return misfit
        # YOLOv6, and YOLOX exported with its decoding, have this shape too, but their centres span the input.
        in_pixels = cls._rows(sample)[:, 0].max(initial=0) > sample.input_size[1] / 2
        return cls.needs if in_pixels or not cls.recognises(sample) else None
