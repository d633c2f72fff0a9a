"""A new height and width for a fully convolutional model."""

import copy
from typing import Any

import numpy as np
import onnx

from camloom.errors import LayerError, ModelError
from camloom.graph.dynamic.assemble import forget_shapes
from camloom.graph.dynamic.samples import Samples
from camloom.graph.dynamic.stand_ins import StandIns
from camloom.graph.inference import make_type
from camloom.graph.runtime import CpuSession, RunFailure
from camloom.graph.signature import TensorSpec, exported_batch, inputs_of
from camloom.graph.walk import part_of
from camloom.runtime import checks

MAX_SIDE = 8192


def picture_axes(spec: TensorSpec) -> tuple[int, int] | None:
    """Where an NCHW or NHWC input has its height and width."""
    channels = [axis for axis in (1, 3) if len(spec.shape) == 4 and spec.shape[axis] in (1, 2, 3, 4)]
    channels.sort(key=lambda axis: spec.shape[axis] not in (1, 3))
    return None if len(spec.shape) != 4 else (1, 2) if channels[:1] == [3] else (2, 3)


def with_input_size(model: onnx.ModelProto, size: Any, subject: str) -> onnx.ModelProto:
    """A copy that takes pictures of this (height, width). One run on the CPU shows that it can, and what it gives."""
    sides = checks.pair("input_size", size, 1, MAX_SIDE)
    subject = f"{subject} cannot take an input size of {sides[0]},{sides[1]}"
    resized = copy.deepcopy(model)
    pictures = [(value, picture_axes(spec)) for value, spec in zip(resized.graph.input, inputs_of(model), strict=True)]
    if not any(axes for _, axes in pictures):
        raise ModelError(f"{subject}: it takes {' and '.join(map(str, inputs_of(model)))}, and no picture")
    for value, axes in pictures:
        for axis, side in zip(axes or (), sides, strict=False):
            value.type.tensor_type.shape.dim[axis].dim_value = side
    if inputs_of(resized) == inputs_of(model):
        return resized
    declared = [value.type.tensor_type.shape.dim for value in model.graph.output]
    forget_shapes(resized.graph)
    try:
        results = _run(resized)
    except RunFailure as failure:
        if isinstance(failure.__cause__, LayerError):  # another size is unlikely to mend that
            raise LayerError(f"{failure}. Seen at an input size of {sides[0]},{sides[1]}") from failure.__cause__
        raise ModelError(
            f"{subject} ({failure}); try multiples of its stride, such as 32, or export it again at that size"
        ) from None
    batch = exported_batch(model) or 1
    for value, dims in zip(resized.graph.output, declared, strict=True):
        shape: list[Any] = list(np.shape(results[value.name]))
        if dims and shape and dims[0].dim_value == batch != shape[0]:
            raise ModelError(f'{subject}: "{value.name}" becomes {shape}, so its size is baked in; export it again')
        if exported_batch(model) is None:
            shape = [None if size == 1 else size for size in shape]  # any of these may be the batch
            shape[:1] = [(dims[0].dim_param if dims else "") or size for size in shape[:1]]
        value.type.CopyFrom(make_type(results[value.name].dtype, shape))
    return resized


def _run(model: onnx.ModelProto) -> dict[str, Any]:
    part = part_of(model, [value.name for value in model.graph.output])
    with StandIns(part).registered():
        return CpuSession(part).run(Samples(tuple(inputs_of(model)), exported_batch(model) or 1).whole())
