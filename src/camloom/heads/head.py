"""What a head is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import onnx

from camloom.ops.letterbox.batch import Preprocessing

SLACK = 0.001  # by which rounding may take a probability beyond 0 or 1
LARGEST_FRACTION = 2.0  # a box that is given as fractions of the picture may overhang it
ABOVE_PADDING = 1e-30  # a score of 0 marks an unused row, which no threshold may let through
IMAGENET = Preprocessing("rgb", "stretch", 0, 1 / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
OWN_HEAD = "decode it with a function of your own, given as --head FILE.py:FUNCTION"


def not_scores(values: Any, what: str = "scores") -> str | None:
    """What is seen, if these cannot be probabilities. NaN and infinity tell nothing, since decoding ignores them."""
    values = values.astype(np.float32, copy=False)  # NumPy compares float16 slowly
    if not values.size or (values.min() >= -SLACK and values.max() <= 1 + SLACK):
        return None
    finite = values[np.isfinite(values)]
    low, high = float(finite.min(initial=1)), float(finite.max(initial=0))
    if low >= -SLACK and high <= 1 + SLACK:
        return None
    return f"its {what} would run from {finite.min():.3g} to {finite.max():.3g}, not from 0 to 1"


def are_fractions(boxes: Any) -> bool:
    """Whether the boxes, read as pixels, would all be specks in the top left corner."""
    return bool(0 < np.abs(boxes[np.isfinite(boxes)]).max(initial=0) <= LARGEST_FRACTION)


@dataclass(frozen=True)
class Sample:
    """A model's outputs for one picture. Real outputs tell more than declared shapes, which may be free."""

    outputs: dict[str, Any]
    input_size: tuple[int, int]
    metadata: dict[str, str]
    decoded_classes: int | None = None  # how many a decoding layer in the model chooses from
    batch: int = 1
    squashed: frozenset[str] = frozenset()  # the outputs that come from a Sigmoid or a Softmax
    given_task: str | None = None  # the user's word, which overrides the file's
    graph: onnx.GraphProto = field(default_factory=onnx.GraphProto, repr=False)  # a plan's has no nodes

    @property
    def task(self) -> str | None:
        return self.given_task or self.metadata.get("task")

    @property
    def prototypes(self) -> int | None:
        """The position of the output with masks' prototypes, whose channels come first or last."""
        return next((i for i, x in enumerate(self.outputs.values()) if x.ndim == 4 and 32 in x.shape[1::2]), None)

    @property
    def has_prototypes(self) -> bool:
        return self.prototypes is not None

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


HEADS: dict[str, type["Head"]] = {}


class Head(ABC):
    """A subclass that sets a `name` is registered under it."""

    name: ClassVar[str]
    needs: ClassVar[str]  # its outputs, for messages
    preprocessing: Preprocessing  # its family's
    plain: ClassVar[bool] = False  # whether shapes alone tell it from other plain heads
    usual_size: ClassVar[tuple[int, int]] = (640, 640)  # for a model that does not say
    names: tuple[str, ...] = ()  # of its classes, if it has no others
    gives: ClassVar[Literal["objects", "class", "text", "embedding"]] = "objects"
    fields: tuple[str, ...] = ("counts", "boxes", "scores", "class_ids")  # of `decode`'s result, for the host
    image_bytes: int | None = None  # what those take for each image; None for 24 a detection and a count
    class_count: int | None
    takes_class_ious = False
    takes_rotated: ClassVar[bool] = False  # whether it reads the task obb
    class_ious: dict[int, float] | None = None  # set once the classes' names are known
    has_shown_boxes = True  # whether the sample had boxes that proved their units and their order
    doubt: str | None = None  # a refusal, which a name for each class would lift
    has_raw_scores = False  # whether the model's own numbers were asked for, in place of probabilities
    takes_batches: ClassVar[bool] = True
    largest_batch = 1  # set once the engine is built, for outputs that do not show how many pictures they are of

    remake: Callable[[Limits], "Head"]  # set once it is chosen

    def _add_fields(self, limits: Limits, **floats: int) -> None:
        """Further fields of its result, with the number of float32 values that each has for an object."""
        self.fields += tuple(floats)
        self.image_bytes = 4 + limits.max_detections * (24 + 4 * sum(floats.values()))

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            HEADS[cls.name] = cls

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

    @classmethod
    def advice(cls, sample: Sample) -> str | None:
        """For outputs that it cannot read but that look like its family's: what is seen, and the next step."""
        return None

    def fault(self, sample: Sample) -> str | None:
        """Why the outputs for another picture cannot be what this head has taken them for, or None."""
        return self.misfit(sample)

    @abstractmethod
    def decode(self, outputs: list[Any], stream: int | None) -> Any:
        """A batch's answers, with boxes in the network's pixels, on the outputs' device, without waiting for it."""
