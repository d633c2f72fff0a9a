"""What a head is given, and what it must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from camloom.ops.letterbox.batch import Recipe


@dataclass(frozen=True)
class Sample:
    """A model's outputs for a plain grey picture. Real outputs tell more than declared shapes, which may be free."""

    outputs: dict[str, Any]
    input_size: tuple[int, int]
    metadata: dict[str, str]
    decoded_classes: int | None = None  # how many a decoding layer in the model chooses from
    batch: int = 1
    squashed: frozenset[str] = frozenset()  # the outputs that come from a Sigmoid or a Softmax

    def holds_probabilities(self, index: int, axis: int | None = None) -> bool:
        """Rather than logits. With an `axis` of classes, they must add up to 1, unless the graph tells."""
        name, array = list(self.outputs.items())[index]
        sums = 1 if axis is None else array.sum(axis, np.float64)
        return name in self.squashed or bool(array.min() >= 0 and array.max() <= 1 and np.allclose(sums, 1, atol=0.01))

    def __str__(self) -> str:
        shapes = [str(list(array.shape)) for array in self.outputs.values()]
        return " and ".join(shapes[:6]) + (" and more" if len(shapes) > 6 else "")


@dataclass(frozen=True)
class Limits:
    score: float
    iou: float
    max_detections: int
    blank: int | None = None
    output: int | None = None  # which of a classifier's
    softmax: bool | None = None  # None, if its scores look like logits

    def of_decoding(self) -> dict[str, Any]:
        return {"score_threshold": self.score, "iou_threshold": self.iou, "max_detections": self.max_detections}


class Head(ABC):
    name: ClassVar[str]
    needs: ClassVar[str]  # its outputs, for messages
    recipe: Recipe  # its family's preprocessing
    plain: ClassVar[bool] = False  # whether shapes alone tell it from other plain heads
    usual_size: ClassVar[tuple[int, int]] = (640, 640)  # for a model that does not say
    names: ClassVar[tuple[str, ...]] = ()  # of its classes, if it has no others
    gives: ClassVar[Literal["objects", "class", "text"]] = "objects"
    fields: tuple[str, ...] = ("counts", "boxes", "scores", "class_ids")  # of `decode`'s result, for the host
    image_bytes: int | None = None  # what those take for each image; None for 24 a detection and a count
    class_count: int | None
    takes_class_ious: ClassVar[bool] = False
    class_ious: dict[int, float] | None = None  # set once the classes' names are known

    @abstractmethod
    def __init__(self, sample: Sample, limits: Limits) -> None: ...

    @classmethod
    @abstractmethod
    def misfit(cls, sample: Sample) -> str | None:
        """Why this head cannot read these outputs at all, or None."""

    @classmethod
    @abstractmethod
    def recognises(cls, sample: Sample) -> bool:
        """Whether outputs that it can read are unmistakably its family's."""

    @abstractmethod
    def decode(self, outputs: list[Any], stream: int | None) -> Any:
        """A batch's answers, with boxes in the network's pixels, on the outputs' device, without waiting for it."""
