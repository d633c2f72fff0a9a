"""A model that gives one score for each class."""

from typing import Any

from camloom.errors import ArgumentError
from camloom.heads.head import Head, Limits, Sample
from camloom.heads.records import Tensorrtx, TensorrtxYolov8
from camloom.ops import Sequences, ctc_decode
from camloom.ops.letterbox.batch import Recipe


class Classifier(Head):
    name = "classifier"
    needs = "it needs [batch, classes] with two classes or more"
    recipe = Recipe("rgb", "stretch", 0, 1 / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    usual_size = (224, 224)
    gives = "class"
    fields = ("lengths", "tokens", "token_scores")

    def __init__(self, sample: Sample, limits: Limits) -> None:
        positions = self._positions(sample)
        if (limits.output or 0) >= len(positions):
            raise ArgumentError(
                f"output is {limits.output}; the model's lists of classes are 0 to {len(positions) - 1}"
            )
        self._index = positions[limits.output or 0]
        self._is_logits = not sample.holds_probabilities(self._index, 1) if limits.softmax is None else limits.softmax
        self.class_count, self.image_bytes = list(sample.outputs.values())[self._index].shape[1], 12
        if sample.metadata.get("task") == "classify":  # Ultralytics' take no mean
            self.recipe = Recipe("rgb", "stretch", scale=1 / 255)

    @staticmethod
    def _positions(sample: Sample) -> list[int]:
        return [
            index
            for index, array in enumerate(sample.outputs.values())
            if array.dtype in ("f2", "f4") and array.shape[2:] in ((), (1,), (1, 1)) and array.shape[1:2] > (1,)
        ]

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        return None if cls._positions(sample) else cls.needs

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        first = next(iter(sample.outputs.values()))
        return len(sample.outputs) == 1 and first.shape[1] not in (*Tensorrtx.lengths, *TensorrtxYolov8.lengths)

    def decode(self, outputs: list[Any], stream: int | None) -> Sequences:
        """As a text of one step."""
        scores = outputs[self._index]
        steps = scores[(slice(None), None, slice(None), *[0] * (scores.ndim - 2))]
        return ctc_decode(steps, blank=None, softmax=self._is_logits, stream=stream)
