"""The user's function as a head."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from camloom.errors import ArgumentError, quoted
from camloom.heads import Limits
from camloom.ops.letterbox.batch import Preprocessing
from camloom.pipeline.hooks.user_code import UserCode
from camloom.runtime.arrays import Place, Tensor, borrow

_FIELDS = {"counts": "int32", "boxes": "float32", "scores": "float32", "class_ids": "int32"}
# Each one's axes after the batch and the slot.
_SHAPES = {"keypoints": "P,2", "keypoint_scores": "P", "corners": "4,2", "embedding": "D"}
_IGNORED = (*_FIELDS, "indices")  # the last are decode_yolo's rows of the output, and no result
_MOST_FIELDS = 64


class CustomHead:
    """It gets the outputs by name, on their device with the engine's stream current, and returns their detections."""

    preprocessing = Preprocessing("rgb", "center", scale=1 / 255)
    name = class_count = image_bytes = doubt = None
    gives, names = "objects", ()
    has_shown_boxes = has_raw_scores = False

    def __init__(self, given: Any, outputs: list[str], limits: Limits) -> None:
        self.code, self._outputs, self.limits = UserCode("head", given), outputs, limits
        self.fields: tuple[str, ...] = tuple(_FIELDS)  # it grows, but a name never changes its place

    def arrays(self, outputs: list[Any], count: int) -> list[Any]:
        """Those of `fields`, all on one device, with the counts in place of any that it has left out. Raises Failed."""
        size = len(outputs[0])
        # An engine may have padded the batch.
        named = {
            name: x[:count] if x.shape[:1] == (size,) else x for name, x in zip(self._outputs, outputs, strict=True)
        }
        arrays, refusal = self.code(named, count, partial(self._checked, count))
        if refusal:
            raise ArgumentError(f"{self.code.title} returns {refusal}")
        return arrays

    def _checked(self, count: int, found: Any) -> tuple[list[Any], str | None]:
        """The arrays, or else why the run cannot go on."""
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
        kept = {name: (tensor, _FIELDS[name]) for name, tensor in zip(_FIELDS, tensors, strict=True)}
        for name in _further_fields(found):
            try:
                tensor, dtype = _column(place, name, _field(found, name), slots)
            except ArgumentError as error:
                return [], f"{quoted(name)}, which an object has no place for: {error}"
            if all(tensor.shape[2:]):
                kept[name] = tensor, dtype
        points, scores = (kept[x][0].shape[2] if x in kept else 0 for x in ("keypoints", "keypoint_scores"))
        if scores not in (0, points):
            return [], f"{scores} keypoint_scores for {points} keypoints; return one for each"
        self.fields += tuple(name for name in kept if name not in self.fields)
        if len(self.fields) > _MOST_FIELDS:
            return [], f"more than {_MOST_FIELDS} different fields; use the same names in each call"
        arrays = []
        for name in self.fields:
            tensor, dtype = kept.get(name, kept["counts"])
            if len(tensor.shape) > 1:
                tensor = borrow("", tensor.native[:, : self.limits.max_detections])
            arrays.append(place.convert(tensor, dtype).native)
        return arrays if place.gpu is not None else list(map(np.asarray, arrays)), None


def _column(place: Place, name: Any, array: Any, slots: tuple[int, ...]) -> tuple[Tensor, str]:
    """A further field, and the dtype in which it goes to the host."""
    if name in ("mask", "masks"):
        raise ArgumentError("masks come from camloom's own heads, or from a probe")
    if not (isinstance(name, str) and name.isprintable() and name):
        raise ArgumentError("a field's name must be text")
    tensor, axes = place.borrow(name, array), f"{slots[0]},{slots[1]}"
    if name in _SHAPES:
        borrow(name, array, axes=f"{axes},{_SHAPES[name]}")
    if tensor.shape[:2] != slots or not tensor.dtype.startswith(("bool", "int", "uint", "float", "bfloat")):
        raise ArgumentError(f"it is {tensor}, and must be numbers in the shape [{axes}] or [{axes},...]")
    is_exact = name not in _SHAPES and ("float" not in tensor.dtype or tensor.dtype == "float64")
    return tensor, tensor.dtype if is_exact else "float32"


def _field(found: Any, name: str) -> Any:
    return found.get(name) if isinstance(found, Mapping) else getattr(found, name, None)


def _further_fields(found: Any) -> list[Any]:
    """Of a dict, a named tuple, or an object with or without slots."""
    holders = ("_fields", "__dict__", "__slots__")
    names = found if isinstance(found, Mapping) else [name for x in holders for name in getattr(found, x, ())]
    public = (name for name in names if name not in _IGNORED and not str(name).startswith("_"))
    return [name for name in public if _field(found, name) is not None]
