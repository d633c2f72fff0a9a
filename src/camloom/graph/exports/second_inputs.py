"""The inputs that some detectors take beside their pictures, computed from the pictures' shape instead.

Their values make a model answer in its input's pixels, as any other detector does. They follow the batch and the
input size, so the graph can still be given others.
"""

import copy
import logging
from typing import Any

import numpy as np
import onnx

from camloom.graph.dynamic.resizing import picture_axes
from camloom.graph.signature import TensorSpec, inputs_of
from camloom.graph.walk import set_nodes

log = logging.getLogger("camloom")
FED = "camloom.fed"  # in the metadata. Freeing such a model's batch fixes its size
_WIDTH_FIRST = ("orig_target_sizes", "orig_target_size")
_HEIGHT_FIRST = ("im_shape",)
_RANKS = dict.fromkeys((*_WIDTH_FIRST, *_HEIGHT_FIRST, "scale_factor"), 2) | {"pixel_mask": 3}


def with_second_inputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that takes only its pictures, or the model itself unless all its other inputs are known ones."""
    specs = inputs_of(model)
    known = [spec for spec in specs if len(spec.shape) == _RANKS.get(spec.name)]
    others = [spec for spec in specs if spec not in known]
    if not known or len(others) != 1 or not (axes := picture_axes(others[0])):
        return model
    fed = copy.deepcopy(model)
    set_nodes(fed.graph, [*(node for spec in known for node in _feed(spec, others[0].name, axes)), *model.graph.node])
    del fed.graph.input[:]
    fed.graph.input.extend(value for value in model.graph.input if value.name == others[0].name)
    names = fed.metadata_props.add(key=FED, value=" and ".join(spec.name for spec in known)).value
    log.info("the model is given its %s, so that it takes only pictures", names)
    return fed


def _feed(spec: TensorSpec, pictures: str, axes: tuple[int, int]) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{spec.name}/fed_{len(nodes)}"
        nodes.append(onnx.helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(value: Any, dtype: Any = np.int64) -> str:
        return add("Constant", value=onnx.numpy_helper.from_array(np.array([value], dtype)))

    def size_of(axis: int) -> str:
        return add("Gather", shape, constant(axis), axis=0)

    shape = add("Shape", pictures)
    if spec.name in _WIDTH_FIRST + _HEIGHT_FIRST:
        sides = add("Concat", *map(size_of, axes if spec.name in _HEIGHT_FIRST else axes[::-1]), axis=0)
        value = add("Cast", sides, to=onnx.helper.np_dtype_to_tensor_dtype(spec.dtype))
    else:  # a scale of 1, or a mask that hides nothing
        value = constant(1, spec.dtype)
    if spec.name == "pixel_mask":
        sizes = [constant(side) if side else size_of(axis) for side, axis in zip(spec.shape[1:], axes, strict=True)]
    else:
        sizes = [constant(2)]
    add("Expand", value, add("Concat", size_of(0), *sizes, axis=0))
    nodes[-1].output[0] = spec.name
    return nodes
