"""Putting the rewritten nodes together as a model, and naming the batch on its inputs and outputs."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from camloom.graph.dynamic.layout import Layout, Layouts
from camloom.graph.dynamic.step import Step
from camloom.graph.dynamic.tiled import is_tiled
from camloom.graph.dynamic.trace import Trace
from camloom.graph.walk import bodies_of, drop_unused, needed_for, reads_of, set_nodes

BATCH = "batch"


def rewritten(trace: Trace, steps: Sequence[Step], layouts: Layouts) -> tuple[onnx.ModelProto, Layouts]:
    """The model that the steps describe, and the layouts with any constant outputs that now follow the batch."""
    outputs = [value.name for value in trace.model.graph.output]
    read = {name for step in steps for name in reads_of(step.original)}
    layouts = dict(layouts)
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []
    for step in steps:
        name = step.original.output[0]
        is_last = name in outputs and name not in read and len(step.original.output) == 1
        if is_last and name not in layouts and trace.is_constant(name) and is_tiled(step, name, Layout(0)):
            _repeat_output(step)
            layouts[name] = Layout(0)
        nodes += [*step.before, step.node]
        constants += step.constants
    nodes, folded = _fold_sizes(trace, nodes, layouts)
    return _with_nodes(trace.model, needed_for(outputs, nodes), constants + folded), layouts


def relabelled(trace: Trace) -> onnx.ModelProto:
    return _with_nodes(trace.model, trace.nodes, [])


def name_inputs(model: onnx.ModelProto, layouts: Layouts) -> None:
    for value in model.graph.input:
        if layout := layouts.get(value.name):
            value.type.tensor_type.shape.dim[layout.axis].dim_param = BATCH


def name_outputs(
    model: onnx.ModelProto,
    declared: Iterable[onnx.ValueInfoProto],
    types: Mapping[str, np.dtype[Any]],
    trace: Trace,
    layouts: Layouts,
) -> None:
    """Declares the outputs as they were seen to be, since an edited model's own declarations are often stale."""
    del model.graph.output[:]
    for value in declared:
        layout = layouts.get(value.name)
        sizes: list[int | str | None] = list(trace.shapes[value.name])
        if trace.sizes_are_free:
            dims = value.type.tensor_type.shape.dim
            said = [dim.dim_param or dim.dim_value for dim in dims] if len(dims) == len(sizes) else [0] * len(sizes)
            sizes = [
                old if old == size or isinstance(old, str) else None for old, size in zip(said, sizes, strict=True)
            ]
        if layout and layout.added:
            sizes.insert(0, BATCH)
        elif layout and layout.per_sample == 1:
            sizes[layout.axis] = BATCH
        elif layout:
            sizes[layout.axis] = None if trace.sizes_are_free else f"{BATCH}*{layout.per_sample}"
        element_type = onnx.helper.np_dtype_to_tensor_dtype(types[value.name])
        model.graph.output.append(onnx.helper.make_tensor_value_info(value.name, element_type, sizes, value.doc_string))


def forget_shapes(graph: onnx.GraphProto) -> None:
    """Removes the shapes that were recorded inside a graph, which a runtime would hold it to."""
    del graph.value_info[:]
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for node in graph.node:
        for body in bodies_of(node):
            forget_shapes(body)


def _repeat_output(step: Step) -> None:
    name = step.original.output[0]
    one = step.constant(Layout(0).split(step.trace.value(name), step.trace.batch)[0])
    step.become("Expand", [one, step.vector([step.batch_times(), *[1] * (len(step.output_shape()) - 1)])])


def _fold_sizes(
    trace: Trace, nodes: list[onnx.NodeProto], layouts: Layouts
) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
    """Replaces what was computed from fixed shapes by its traced value, as the rules took it to be."""
    fixed = {name for name in trace.from_shapes if trace.is_constant(name) and name not in layouts}
    kept = [node for node in nodes if fixed.isdisjoint(node.output)]
    outputs = [value.name for value in trace.model.graph.output]
    used = dict.fromkeys(name for node in needed_for(outputs, kept) for name in reads_of(node))
    constants = [
        onnx.numpy_helper.from_array(np.asarray(trace.value(name)), name)
        for name in used | dict.fromkeys(outputs)
        if name in fixed
    ]
    return kept, constants


def _with_nodes(
    source: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], constants: Sequence[onnx.TensorProto]
) -> onnx.ModelProto:
    model = copy.deepcopy(source)
    set_nodes(model.graph, nodes)
    model.graph.initializer.extend(constants)
    drop_unused(model.graph)
    return model
