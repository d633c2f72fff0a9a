"""A detector without the NMS at its end, whose sizes no CUDA graph can hold and whose batch is often baked in."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from camloom.graph.inference import infer_types, shape_of
from camloom.graph.signature import exported_batch, inputs_of
from camloom.graph.walk import computed_from, needed_for, part_of, stored_value, writes_of
from camloom.layers.sizes import Size

_SELECTING = ("NonMaxSuppression", "NonZero")
_MOST_TRIES = 6


def before_suppression(model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    """Models that end in a table which alone leads to the NMS, earliest first. Masks' prototypes stay an output."""
    nodes = list(model.graph.node)
    if not (selecting := [node for node in nodes if node.op_type in _SELECTING]):
        return
    pictures, types = [spec.name for spec in inputs_of(model)], infer_types(model)
    data, late = computed_from(pictures, nodes), computed_from((x.output[0] for x in selecting), nodes)
    others = [
        x.name for x in model.graph.output if x.name not in late and len(shape_of("", types.get(x.name)) or ()) == 4
    ]
    found = [node.output[0] for node in selecting if node.output[0] in data]
    if not found:
        return
    tries = 0
    for node in needed_for(found, nodes):
        name = next(iter(writes_of(node)))
        shape = shape_of(name, types.get(name)) or ()
        is_table = len(shape) == 3 and not any(isinstance(x, int) and x <= 4 for x in shape[1:])
        if name not in data or name in late or not is_table:
            continue
        if tries < _MOST_TRIES and computed_from(pictures, (x for x in nodes if x is not node)).isdisjoint(found):
            tries += 1
            for variant in (_ending_in, _with_centres):
                yield variant(model, [helper.make_value_info(x, types[x]) for x in (name, *others)])


def suppresses_any_batch(model: onnx.ModelProto) -> bool:
    """Whether it was exported with a free batch and an NMS of all its pictures, which no rewrite could improve on."""
    nodes = [node for node in model.graph.node if node.op_type in _SELECTING]
    if not nodes or exported_batch(model) or any(node.op_type == "NonZero" for node in nodes):
        return False
    types = infer_types(model)
    return all(isinstance((shape_of(x.input[0], types.get(x.input[0])) or (1,))[0], Size) for x in nodes)


def baked_iou(model: onnx.ModelProto) -> float | None:
    names = (name for node in model.graph.node if node.op_type == "NonMaxSuppression" for name in node.input[3:4])
    value = stored_value(model.graph, next(names, None))
    return None if value is None or value.size != 1 or not 0 <= value.item() <= 1 else round(value.item(), 6)


def _ending_in(model: onnx.ModelProto, outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
    part = part_of(model, [output.name for output in outputs])
    del part.graph.output[:]
    part.graph.output.extend(outputs)
    part.metadata_props.extend(model.metadata_props)
    return part


def _with_centres(model: onnx.ModelProto, outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
    """For a table [batch, columns, rows] that begins with corners, as Ultralytics' does when exported with NMS."""
    part, name = _ending_in(model, outputs), outputs[0].name
    graph, dtype = part.graph, helper.tensor_dtype_to_np_dtype(outputs[0].type.tensor_type.elem_type)

    def add(op_type: str, *inputs: str | np.ndarray, **attributes: int) -> str:
        made = f"{name}/centres_{len(graph.node)}"
        names = [x if isinstance(x, str) else f"{made}_{index}" for index, x in enumerate(inputs)]
        graph.initializer.extend(
            numpy_helper.from_array(x, y) for x, y in zip(inputs, names, strict=True) if not isinstance(x, str)
        )
        graph.node.append(helper.make_node(op_type, names, [made], None, None, None, None, **attributes))
        return made

    low, high, rest = (
        add("Slice", name, *np.array([[start], [end], [1]])) for start, end in ((0, 2), (2, 4), (4, 1 << 30))
    )
    middle = add("Mul", add("Add", low, high), np.array(0.5, dtype))
    graph.output[0].name = add("Concat", middle, add("Sub", high, low), rest, axis=1)
    return part
