"""A crop model that is ready to run, and the objects that it takes."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from camloom.config import CropModel
from camloom.config.crop_models import EVERY_S, blamed
from camloom.errors import ArgumentError
from camloom.pipeline.model.runner import Model
from camloom.pipeline.results.table import Table
from camloom.runtime.cpu import brief
from camloom.timing import Timer


@dataclass(eq=False)
class CropStep:
    options: CropModel
    model: Model
    class_ids: frozenset[int] | None  # None takes all
    then: "list[CropStep]" = field(default_factory=list)  # those that run on the objects that this one finds
    timer: Timer = field(default_factory=Timer)

    @property
    def every_s(self) -> float:
        usual = 0.0 if self.model.gives == "embedding" else EVERY_S
        return usual if self.options.every is None else self.options.every

    @property
    def precedes_tracker(self) -> bool:
        return self.model.gives == "embedding" and self.options.of is None

    def takes(self, table: Table) -> Any:
        """For each row."""
        limits = np.array([*self.options.min_size, *self.options.max_size], float)
        return _takes(table.boxes, table.class_ids, np.fromiter(self.class_ids or (), np.int32), limits)

    def widened(self, boxes: Any) -> Any:
        """By its margin, as float32."""
        if margin := self.options.margin:
            across = margin * (boxes[:, 2:] - boxes[:, :2])
            boxes = boxes + np.concatenate([-across, across], 1)
        return boxes.astype(np.float32)


@brief
def _takes(boxes: Any, class_ids: Any, wanted: Any, limits: Any) -> Any:
    taken = np.empty(len(boxes), np.bool_)
    for row in range(len(boxes)):
        height, width = boxes[row, 3] - boxes[row, 1], boxes[row, 2] - boxes[row, 0]
        fits = limits[0] <= height <= limits[2] and limits[1] <= width <= limits[3]
        taken[row] = fits and (not len(wanted) or class_ids[row] in wanted)
    return taken


def chain(first: Model, crop_models: list[tuple[CropModel, Model]]) -> list[CropStep]:
    """Link the models, each of which comes after the one that it is `of`. Their engines need not be built yet."""
    steps: dict[Any, CropStep] = {}
    for options, model in crop_models:
        earlier = steps[options.of].model if options.of else first
        with blamed(options.name):
            if options.of and earlier.gives != "objects":
                raise ArgumentError(
                    f'of is "{options.of}", which finds no objects; give both the same "of", or name a detector'
                )
            ids = options.classes and frozenset(
                class_id
                for name in options.classes
                for class_id in earlier.labels.ids_of(name, earlier.head.class_count, "classes")
            )
        steps[options.name] = CropStep(options, model, ids or None)
        if options.of:
            steps[options.of].then.append(steps[options.name])
    for one, other in combinations((step for step in steps.values() if step.model.gives in ("text", "embedding")), 2):
        if (one.options.of, one.model.gives) == (other.options.of, other.model.gives) and _overlap(one, other):
            raise ArgumentError(
                f'crop models "{one.options.name}" and "{other.options.name}" would both set the {one.model.gives} of '
                "one object; give them different classes"
            )
    return list(steps.values())


def _overlap(one: CropStep, other: CropStep) -> bool:
    return one.class_ids is None or other.class_ids is None or bool(one.class_ids & other.class_ids)
