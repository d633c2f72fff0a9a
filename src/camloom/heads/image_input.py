"""How a model takes its pictures."""

import copy
import json
from typing import NamedTuple

import onnx

from camloom.errors import ModelError
from camloom.graph import inputs_of
from camloom.graph.dynamic.resizing import with_input_size
from camloom.heads.head import Head
from camloom.ops.decode_yolo.layouts import MAX_INPUT_SIDE


class ImageInput(NamedTuple):
    channels_last: bool
    channels: int
    size: tuple[int, int]
    is_uint8: bool
    is_guess: bool = False  # neither the input nor the user gave the size


def settle_input(
    model: onnx.ModelProto, size: tuple[int, int] | None, usual: tuple[int, int] = Head.usual_size
) -> tuple[onnx.ModelProto, ImageInput]:
    """The model with a fixed height and width, which are `size` if that is given, and its one input."""
    specs = inputs_of(model)
    shape = specs[0].shape if len(specs) == 1 else ()
    channel_axes = [axis for axis in (1, 3) if len(shape) == 4 and shape[axis] in (3, 1)]
    if len(shape) == 4 and shape[1:] == (None, None, None):  # Hugging Face leaves the channels free too
        model, shape, channel_axes = copy.deepcopy(model), (shape[0], 3, None, None), [1]
        next(x for x in model.graph.input if x.name == specs[0].name).type.tensor_type.shape.dim[1].dim_value = 3
    if not channel_axes or specs[0].dtype not in ("f4", "f2", "u1"):
        raise ModelError(
            f"the model takes {' and '.join(map(str, specs)) or 'nothing'}; a pipeline needs one input of pictures, "
            "NCHW or NHWC with 1 or 3 channels, as float32, float16 or uint8"
        )
    axes = (2, 3) if channel_axes[0] == 1 else (1, 2)
    declared = shape[axes[0]], shape[axes[1]]
    if size and any(fixed not in (None, wanted) for fixed, wanted in zip(declared, size, strict=True)):
        model, declared = with_input_size(model, size, f"the model, which takes {specs[0]},"), size
    height, width = (
        fixed or free for fixed, free in zip(declared, size or _exported_size(model) or usual, strict=True)
    )
    if max(height, width) > MAX_INPUT_SIDE:
        raise ModelError(f"the model takes {specs[0]}; the limit is {MAX_INPUT_SIDE} pixels a side")
    is_guess = None in declared and not size
    if None in declared:
        model = copy.deepcopy(model)
        dims = next(x for x in model.graph.input if x.name == specs[0].name).type.tensor_type.shape.dim
        dims[axes[0]].dim_value, dims[axes[1]].dim_value = height, width
    return model, ImageInput(
        channel_axes[0] == 3, shape[channel_axes[0]] or 3, (height, width), specs[0].dtype == "u1", is_guess
    )


def _exported_size(model: onnx.ModelProto) -> tuple[int, int] | None:
    try:
        height, width = json.loads(next(entry.value for entry in model.metadata_props if entry.key == "imgsz"))
        return max(int(height), 1), max(int(width), 1)
    except (OverflowError, RecursionError, StopIteration, TypeError, ValueError):
        return None
