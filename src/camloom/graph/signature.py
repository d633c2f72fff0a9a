"""What a model takes and gives."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from camloom.errors import ModelError
from camloom.graph.inference import infer_types


@dataclass(frozen=True)
class TensorSpec:
    """One input or output. A size of None is symbolic or unknown; `dim_names` only serves to print it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    dim_names: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        names = self.dim_names if len(self.dim_names) == len(self.shape) else ("",) * len(self.shape)
        sizes = (name or "?" if size is None else str(size) for size, name in zip(self.shape, names, strict=True))
        return f"{self.name} {np.dtype(self.dtype).name}[{','.join(sizes)}]"


def inputs_of(model: onnx.ModelProto) -> list[TensorSpec]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [_spec(value, "input") for value in model.graph.input if value.name not in weights]


def outputs_of(model: onnx.ModelProto) -> list[TensorSpec]:
    """The outputs as declared, with shape inference filling in the types and sizes that the exporter left out."""
    outputs = list(model.graph.output)
    if not all(map(_is_fully_declared, outputs)):
        types = infer_types(model)
        outputs = [onnx.ValueInfoProto(name=value.name, type=types.get(value.name, value.type)) for value in outputs]
    return [_spec(value, "output") for value in outputs]


def exported_batch(model: onnx.ModelProto) -> int | None:
    """The fixed leading size of the inputs, or None if it is symbolic.

    Where inputs differ, those with the most axes decide: they are the pictures, and the rest may be settings.
    """
    shapes = [spec.shape for spec in inputs_of(model) if spec.shape]
    if not shapes:
        return None
    rank = max(map(len, shapes))
    return Counter(shape[0] for shape in shapes if len(shape) == rank).most_common(1)[0][0]


def _is_fully_declared(value: onnx.ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    sizes_known = all(dim.dim_value > 0 or dim.dim_param == "batch" for dim in tensor.shape.dim)
    return bool(tensor.elem_type) and tensor.HasField("shape") and sizes_known


def _spec(value: onnx.ValueInfoProto, role: str) -> TensorSpec:
    tensor = value.type.tensor_type
    try:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    except KeyError:
        raise ModelError(
            f'{role} "{value.name}" is not a tensor of a known type; export the model with tensors as its {role}s'
        ) from None
    # Some exporters write -1 or 0 for a free size.
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    return TensorSpec(value.name, dtype, shape, tuple(dim.dim_param for dim in tensor.shape.dim))
