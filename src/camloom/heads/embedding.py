"""A model that gives a vector, by which pictures are compared."""

from typing import Any, NamedTuple

from camloom.heads.classifier import chosen_vector, vector_outputs, without_normalising
from camloom.heads.head import IMAGENET, Head, Limits, Sample
from camloom.ops.letterbox.batch import Preprocessing

_FACE_SIZE = (112, 112)  # of ArcFace and its kin


class Vectors(NamedTuple):
    vectors: Any


class Embedding(Head):
    name = "embedding"
    needs = "it needs [batch, values] with two values or more"
    preprocessing = IMAGENET
    usual_size = (256, 128)
    gives, names, fields, class_count = "embedding", ("picture",), ("vectors",), 1

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._index = chosen_vector(sample, limits)
        self.length = list(sample.outputs.values())[self._index].shape[1]
        self.image_bytes = 4 * self.length
        if sample.input_size == _FACE_SIZE:
            self.preprocessing = Preprocessing("rgb", "stretch", 0, 1.0, (127.5,) * 3, (127.5,) * 3)
        self.preprocessing = without_normalising(self.preprocessing, sample)

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        return None if vector_outputs(sample) else cls.needs

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        """Never: its output has the shape of a classifier's, which refuses what may be an embedding."""
        return False

    def decode(self, outputs: list[Any], stream: int | None) -> Vectors:
        """They go to the host as they are, and get their length of 1 there."""
        return Vectors(outputs[self._index])
