"""What these heads share."""

from abc import abstractmethod
from typing import Any

import numpy as np

from camloom.heads.arrays import Arrays, to_pixels
from camloom.heads.head import ABOVE_PADDING, OWN_HEAD, Head, Limits, Sample, not_scores
from camloom.heads.labels import names_in
from camloom.ops import Detections
from camloom.ops.letterbox.batch import Preprocessing

STRETCHED = Preprocessing("rgb", "stretch", scale=1 / 255)


class SetHead(Head):
    """A subclass says which outputs are its own, and makes objects of them."""

    preprocessing = STRETCHED

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._indices, self._size = self._positions(sample), sample.input_size
        self._limits: dict[str, Any] = limits.of_decoding() | {
            "score_threshold": max(limits.score, ABOVE_PADDING),
            "iou_threshold": 1,
        }
        self.class_count = len(names_in(sample.metadata)) or None

    @classmethod
    @abstractmethod
    def _positions(cls, sample: Sample) -> list[int]:
        """Of the outputs to decode, in the order in which `_objects` takes them. Empty if the shapes do not fit."""

    @abstractmethod
    def _objects(self, arrays: Arrays, /, *outputs: Any) -> Any: ...

    @classmethod
    def _wrong(cls, *outputs: Any) -> str | None:
        """What is seen, if outputs of the right shapes hold impossible values."""
        return None

    @classmethod
    def _outputs(cls, sample: Sample) -> list[Any]:
        return [list(sample.outputs.values())[index] for index in cls._positions(sample)]

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        return cls._wrong(*outputs) if (outputs := cls._outputs(sample)) else cls.needs

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return True

    @classmethod
    def advice(cls, sample: Sample) -> str | None:
        return f"read as {cls.name}, {cls.misfit(sample)}; {OWN_HEAD}" if cls._positions(sample) else None

    def decode(self, outputs: list[Any], stream: int | None) -> Any:
        arrays = Arrays(outputs[self._indices[0]], stream)
        with arrays.place.current():
            return self._objects(arrays, *(outputs[index] for index in self._indices))

    def _to_pixels(self, boxes: Any) -> None:
        """From fractions of the input, in place."""
        to_pixels(boxes, self._size)


class RowHead(SetHead):
    """For rows that each have corners, a score and a class."""

    has_shown_boxes = False

    def _kept(self, arrays: Arrays, boxes: Any, scores: Any, classes: Any) -> Detections:
        return arrays.objects(boxes, scores, classes, **self._limits)

    @staticmethod
    def _wrong_rows(boxes: Any, scores: Any, classes: Any) -> str | None:
        used = (scores > 0) & (classes >= 0)
        if (classes[used] != np.floor(classes[used])).any():
            return "its classes would be fractions"
        return not_scores(scores[used]) or (None if are_corners(boxes[used]) else "its boxes are centres and sizes")


def are_corners(boxes: Any) -> bool:
    """Rather than centres and sizes. A few may end before they begin."""
    return bool(10 * (boxes[..., 2:4] < boxes[..., :2]).any(axis=-1).sum() <= boxes[..., 0].size)


def has_operator(sample: Sample, op_type: str) -> bool:
    return any(node.op_type == op_type for node in sample.graph.node)


def named(sample: Sample, *names: str) -> list[int]:
    """The positions of the outputs with these names, if the model has them all."""
    return [list(sample.outputs).index(name) for name in names] if set(names) <= set(sample.outputs) else []


def shaped(sample: Sample, *kinds: tuple[str, int, int | None]) -> list[int]:
    """The positions of the only outputs of these dtype kinds, ranks and last sizes, if the model has them all."""
    outputs = list(enumerate(sample.outputs.values()))
    found = [
        [i for i, x in outputs if x.dtype.kind in kind and x.ndim == rank and last in (None, x.shape[-1])]
        for kind, rank, last in kinds
    ]
    return [places[0] for places in found] if all(len(places) == 1 for places in found) else []
