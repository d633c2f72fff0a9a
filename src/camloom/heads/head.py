"""What a head is given, and what it must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from camloom.ops import Detections
from camloom.ops.letterbox.batch import Recipe


@dataclass(frozen=True)
class Sample:
    """A model's outputs for a plain grey picture. Real outputs tell more than declared shapes, which may be free."""

    outputs: dict[str, Any]
    input_size: tuple[int, int]
    metadata: dict[str, str]
    decoded_classes: int | None = None  # how many a decoding layer in the model chooses from

    def __str__(self) -> str:
        shapes = [str(list(array.shape)) for array in self.outputs.values()]
        return " and ".join(shapes[:6]) + (" and more" if len(shapes) > 6 else "")


@dataclass(frozen=True)
class Limits:
    score: float
    iou: float
    max_detections: int


class Head(ABC):
    name: ClassVar[str]
    needs: ClassVar[str]  # its outputs, for messages
    recipe: ClassVar[Recipe]  # its family's preprocessing
    plain: ClassVar[bool] = False  # whether shapes alone tell it from other plain heads
    class_count: int | None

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
    def decode(self, outputs: list[Any], stream: int | None) -> Detections:
        """A batch's objects in the network's pixels, on the outputs' device, without waiting for it."""
