"""The user's function as a head."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from camloom.errors import ArgumentError, quoted
from camloom.heads import Limits
from camloom.ops._core.arrays import Place, borrow
from camloom.ops.letterbox.batch import Recipe
from camloom.pipeline.usercode import UserCode

_FIELDS = {"counts": "int32", "boxes": "float32", "scores": "float32", "class_ids": "int32"}


class CustomHead:
    """It gets the outputs by name, on their device with the engine's stream current, and returns their detections."""

    recipe = Recipe("rgb", "center", scale=1 / 255)
    class_count = image_bytes = None
    gives, names = "objects", ()

    def __init__(self, given: Any, outputs: list[str], limits: Limits) -> None:
        self.code, self._outputs, self.limits = UserCode("head", given), outputs, limits

    def arrays(self, outputs: list[Any], count: int) -> list[Any]:
        """Counts, boxes, scores and class ids, all on one device. Raises Failed."""
        size = len(outputs[0])
        # An engine may have padded the batch.
        named = {
            name: x[:count] if x.shape[:1] == (size,) else x for name, x in zip(self._outputs, outputs, strict=True)
        }
        return self.code(named, count, partial(self._checked, count))

    def _checked(self, count: int, found: Any) -> list[Any]:
        given = {x: found.get(x) if isinstance(found, Mapping) else getattr(found, x, None) for x in _FIELDS}
        if any(array is None for array in given.values()):
            raise ArgumentError(
                f"it returned {quoted(found)}; it must give {', '.join(_FIELDS)}, as ops.decode_yolo does"
            )
        place = Place(borrow("boxes", given["boxes"]))
        tensors = [place.borrow(name, array) for name, array in given.items()]
        slots = (count, *tensors[2].shape[1:2])
        if [tensor.shape for tensor in tensors] != [(count,), (*slots, 4), slots, slots] or len(slots) < 2:
            shapes = ", ".join(f"{name} {tensor}" for name, tensor in zip(_FIELDS, tensors, strict=True))
            raise ArgumentError(
                f"it returned {shapes}; for this batch they must be [{count}], [{count},K,4] and [{count},K]"
            )
        cut = [tensors[0], *(borrow("", x.native[:, : self.limits.max_detections]) for x in tensors[1:])]
        arrays = [place.convert(tensor, dtype).native for tensor, dtype in zip(cut, _FIELDS.values(), strict=True)]
        return arrays if place.gpu is not None else list(map(np.asarray, arrays))
