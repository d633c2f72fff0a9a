"""The user's function as a head."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from camloom.errors import ArgumentError, quoted
from camloom.heads import Limits
from camloom.ops.letterbox.batch import Preprocessing
from camloom.pipeline.hooks.user_code import UserCode
from camloom.runtime.arrays import Place, borrow

_FIELDS = {"counts": "int32", "boxes": "float32", "scores": "float32", "class_ids": "int32"}
_KNOWN = (*_FIELDS, "keypoints", "indices")  # the last are decode_yolo's rows of the output, and no result


class CustomHead:
    """It gets the outputs by name, on their device with the engine's stream current, and returns their detections."""

    preprocessing = Preprocessing("rgb", "center", scale=1 / 255)
    name = class_count = image_bytes = doubt = None
    gives, names, fields = "objects", (), (*_FIELDS, "keypoints")
    has_shown_boxes = has_raw_scores = False

    def __init__(self, given: Any, outputs: list[str], limits: Limits) -> None:
        self.code, self._outputs, self.limits = UserCode("head", given), outputs, limits

    def arrays(self, outputs: list[Any], count: int) -> list[Any]:
        """Counts, boxes, scores, class ids and perhaps keypoints, all on one device. Raises Failed."""
        size = len(outputs[0])
        # An engine may have padded the batch.
        named = {
            name: x[:count] if x.shape[:1] == (size,) else x for name, x in zip(self._outputs, outputs, strict=True)
        }
        arrays, others = self.code(named, count, lambda found: (self._checked(count, found), _other_fields(found)))
        if others:
            raise ArgumentError(
                f"{self.code.title} returns {', '.join(others)}, which an object has no place for; "
                f"return only {', '.join(_FIELDS)} and keypoints"
            )
        return arrays

    def _checked(self, count: int, found: Any) -> list[Any]:
        given = {x: _field(found, x) for x in _FIELDS}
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
        if (keypoints := _field(found, "keypoints")) is not None:
            points = place.borrow("keypoints", keypoints)
            if points.shape[:2] != slots or points.shape[3:] != (2,):
                raise ArgumentError(
                    f"it returned keypoints {points}; they must be [{count},{slots[1]},P,2], as x and y"
                )
            tensors += [points] * bool(points.shape[2])
        dtypes = [*_FIELDS.values(), "float32"][: len(tensors)]
        cut = [tensors[0], *(borrow("", x.native[:, : self.limits.max_detections]) for x in tensors[1:])]
        arrays = [place.convert(tensor, dtype).native for tensor, dtype in zip(cut, dtypes, strict=True)]
        return arrays if place.gpu is not None else list(map(np.asarray, arrays))


def _field(found: Any, name: str) -> Any:
    return found.get(name) if isinstance(found, Mapping) else getattr(found, name, None)


def _other_fields(found: Any) -> list[str]:
    """Of a dict, a named tuple, or an object with or without slots."""
    holders = ("_fields", "__dict__", "__slots__")
    names = found if isinstance(found, Mapping) else [name for x in holders for name in getattr(found, x, ())]
    public = (name for name in names if name not in _KNOWN and not str(name).startswith("_"))
    return [quoted(name) for name in public if _field(found, name) is not None]
