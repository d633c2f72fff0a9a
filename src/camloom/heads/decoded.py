"""A model to which the `decode_yolo` layer has been appended, so that the engine has done the head's work."""

from typing import Any

from camloom.heads.head import Head, Limits, Sample, not_scores
from camloom.heads.labels import names_in
from camloom.ops import Detections
from camloom.ops.letterbox.batch import Preprocessing
from camloom.runtime.arrays import Place, borrow

_RESULTS = ("boxes", "scores", "class_ids", "indices", "counts")


class Decoded(Head):
    name = "decoded"
    needs = "it needs the results of camloom.layers.decode_yolo as its outputs"
    preprocessing = Preprocessing("rgb", "center", scale=1 / 255)
    has_shown_boxes = False

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._places, self._limits = self._positions(sample), limits
        self.class_count = len(names_in(sample.metadata)) or sample.decoded_classes

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        found = [[i for i, name in enumerate(sample.outputs) if name.endswith(result)] for result in _RESULTS]
        return [places[-1] for places in found] if all(found) else []

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        shapes = [list(sample.outputs.values())[place].shape for place in cls._positions(sample)]
        return None if shapes and shapes[:3] == [(*shapes[1], 4), shapes[1], shapes[1]] else cls.needs

    def fault(self, sample: Sample) -> str | None:
        seen = not_scores(list(sample.outputs.values())[self._places[1]])
        return seen and f"{seen}; check the decode_yolo layer's layout and num_classes"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return True

    def decode(self, outputs: list[Any], stream: int | None) -> Detections:
        """The run's own limits can only narrow those that are in the engine."""
        arrays = [outputs[place][:, : self._limits.max_detections] for place in self._places[:4]]
        place = Place(borrow("boxes", arrays[0]), stream)
        with place.current():
            counts = ((arrays[1] >= self._limits.score) & (arrays[2] >= 0)).sum(1)
        kinds = zip([*arrays, counts], ("float32", "float32", "int32", "int32", "int32"), strict=True)
        return Detections(*(place.convert(borrow("", array), dtype).native for array, dtype in kinds))
