"""A model that gives one score for each class."""

from typing import Any

import numpy as np

from camloom.errors import ArgumentError
from camloom.graph.walk import stored_value
from camloom.heads.head import IMAGENET, Head, Limits, Sample, not_scores
from camloom.heads.labels import names_in
from camloom.heads.yolo.records import TENSORRTX_LENGTHS
from camloom.ops import Sequences, ctc_decode
from camloom.ops.letterbox.batch import Preprocessing

_EMBEDDING_STEP = 64  # embeddings are 128, 192, 256, 512 ... long, and few models have such a number of classes


class Classifier(Head):
    name = "classifier"
    needs = "it needs [batch, classes] with two classes or more"
    preprocessing = IMAGENET
    usual_size = (224, 224)
    gives = "class"
    fields = ("lengths", "tokens", "token_scores")

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._index = chosen_vector(sample, limits)
        self._is_logits = not sample.holds_probabilities(self._index, 1) if limits.softmax is None else limits.softmax
        self.has_raw_scores = limits.softmax is False
        self.class_count, self.image_bytes = list(sample.outputs.values())[self._index].shape[1], 12
        if sample.metadata.get("task") == "classify":  # Ultralytics' take no mean, and the centre if they are square
            self.preprocessing = Preprocessing(
                "rgb", "crop" if len(set(sample.input_size)) == 1 else "stretch", scale=1 / 255
            )
        self.preprocessing = without_normalising(self.preprocessing, sample)
        if not sample.holds_probabilities(self._index, 1) and len(names_in(sample.metadata)) != self.class_count:
            self.doubt = _as_embedding(self._values(sample), sample.task == "classify")

    def _values(self, sample: Sample) -> Any:
        return list(sample.outputs.values())[self._index][0].ravel().astype(np.float32)

    def fault(self, sample: Sample) -> str | None:
        seen = None if self._is_logits or self.has_raw_scores else not_scores(self._values(sample))
        return seen and f"{seen}; if they are logits, pass --softmax"

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        return None if vector_outputs(sample) else cls.needs

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        first = next(iter(sample.outputs.values()))
        return len(sample.outputs) == 1 and first.shape[1] not in TENSORRTX_LENGTHS

    def decode(self, outputs: list[Any], stream: int | None) -> Sequences:
        """As a text of one step."""
        scores = outputs[self._index]
        steps = scores[(slice(None), None, slice(None), *[0] * (scores.ndim - 2))]
        return ctc_decode(steps, blank=None, softmax=self._is_logits, stream=stream)


def vector_outputs(sample: Sample) -> list[int]:
    return [
        index
        for index, array in enumerate(sample.outputs.values())
        if array.dtype in ("f2", "f4")
        and array.shape[2:] in ((), (1,), (1, 1))
        and array.shape[1:2] > (1,)
        and len(array) == sample.batch
    ]


def chosen_vector(sample: Sample, limits: Limits) -> int:
    positions = vector_outputs(sample)
    if (limits.output or 0) >= len(positions):
        raise ArgumentError(f"output is {limits.output}; the model's lists of values are 0 to {len(positions) - 1}")
    return positions[limits.output or 0]


def without_normalising(usual: Preprocessing, sample: Sample) -> Preprocessing:
    """Plain pixels, if the graph begins by subtracting a mean of pixels itself, as FastReID's and MXNet's do."""
    names = {value.name for value in sample.graph.input[:1]}
    for node in sample.graph.node:
        if node.input[:1] and node.input[0] in names:
            if node.op_type in ("Cast", "Identity"):
                names.update(node.output)
            elif node.op_type == "Sub":
                mean = stored_value(sample.graph, node.input[1])
                if mean is not None and 0 < mean.size <= 3 and mean.min() > 1:
                    return Preprocessing(usual.color, usual.fit, usual.pad)
    return usual


def _as_embedding(values: Any, is_said_to_classify: bool) -> str | None:
    """The refusal, if these values may be an embedding rather than logits."""
    count, has_usual_length = len(values), len(values) % _EMBEDDING_STEP == 0
    if count >= 16 and abs(np.linalg.norm(values) - 1) < 0.002:
        seen = "of length 1"
    elif has_usual_length and values.min() == 0 and values.max() > 0:
        seen = "that a ReLU has cut off at 0"
    elif has_usual_length and not is_said_to_classify:
        return (
            f"the model gives {count} values that are no probabilities, and may be logits or an embedding; "
            "pass --task classify for a classifier, or else --head embedding"
        )
    else:
        return None
    return (
        f"the model gives a vector of {count} values {seen}: an embedding; "
        f"pass --head embedding, or if they are class scores, name all {count} with --labels"
    )
