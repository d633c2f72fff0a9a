"""make_dynamic: trace the model, follow the batch through it, rewrite it, and check the result."""

from collections.abc import Sequence

import onnx

from camloom.errors import BatchError, LayerError
from camloom.graph.dynamic.assemble import forget_shapes, name_inputs, name_outputs, relabelled, rewritten
from camloom.graph.dynamic.equivalence import EquivalenceCheck
from camloom.graph.dynamic.follow import follow, input_options
from camloom.graph.dynamic.layout import Layout, Layouts
from camloom.graph.dynamic.resizing import with_input_size
from camloom.graph.dynamic.samples import find_samples
from camloom.graph.dynamic.stand_ins import StandIns
from camloom.graph.dynamic.step import BatchRefusal
from camloom.graph.dynamic.trace import Trace
from camloom.graph.functions import inlined
from camloom.graph.loading import ModelSource, describe_source, layers_of, load_model
from camloom.graph.runtime import CpuSession, RunFailure
from camloom.graph.signature import exported_batch, inputs_of
from camloom.graph.walk import bodies_of, in_running_order, needed_for, part_of, set_nodes
from camloom.layers import registry


def make_dynamic(path_or_model: ModelSource, *, input_size: int | tuple[int, int] | None = None) -> onnx.ModelProto:
    """A new model that runs at any batch size, checked against the original on the CPU.

    The batch axis is named "batch" on its inputs and outputs. Raises BatchError, naming the first node at fault,
    if the samples of a batch would not each get the result that they get alone. A custom node with no
    registered layer is worked around, and reported as unchecked. `input_size` is a new (height, width) for a
    fully convolutional model.
    """
    with registry.preferring(layers_of(path_or_model)):
        model, subject = load_model(path_or_model), describe_source(path_or_model)
        return dynamic_copy(model if input_size is None else with_input_size(model, input_size, subject), subject)


def dynamic_copy(model: onnx.ModelProto, subject: str) -> onnx.ModelProto:
    """`make_dynamic` for a model that has been loaded, and which is used up."""
    subject += " cannot be made dynamic"
    batch = exported_batch(model)
    as_it_is = f"run it at batch {batch}" if batch else "run it at the batch it was exported with"
    if not any(spec.shape for spec in inputs_of(model)):
        raise BatchError(f"{subject}: no input has an axis that could be the batch; export it with declared shapes")
    model = _tidied(model)
    stand_ins = StandIns(model)
    try:
        with stand_ins.registered():
            result = _convert(model)
    except BatchRefusal as refusal:
        reason = stand_ins.explain(" ".join(str(refusal).split()))
        raise BatchError(f"{subject}: {reason}; {as_it_is}, or export it again without that step") from None
    except RunFailure as failure:
        if isinstance(failure.__cause__, LayerError):
            raise LayerError(stand_ins.explain(str(failure.__cause__))) from failure.__cause__
        reason = stand_ins.explain(f"ONNX Runtime cannot run the original on the CPU ({failure})")
        raise BatchError(f"{subject}: {reason}; {as_it_is}, or export it again") from None
    stand_ins.restore(result)
    return result


def _convert(model: onnx.ModelProto) -> onnx.ModelProto:
    original = CpuSession(part_of(model, [value.name for value in model.graph.output]))
    samples = find_samples(model, original)
    declared = list(onnx.GraphProto(output=model.graph.output).output)
    forget_shapes(model.graph)
    batch = exported_batch(model)
    main = max((spec for spec in samples.specs if spec.shape[:1] == (batch,)), key=lambda spec: len(spec.shape))
    trace = Trace(model, samples, main.name)
    check = EquivalenceCheck(trace, original)
    result, layouts = _checked(trace, check, declared)
    name_outputs(result, declared, check.output_types, trace, layouts)
    return result


def _checked(
    trace: Trace, check: EquivalenceCheck, declared: Sequence[onnx.ValueInfoProto]
) -> tuple[onnx.ModelProto, Layouts]:
    for value in declared:
        if value.name not in trace.shapes:
            raise BatchRefusal(next(node for node in trace.nodes if value.name in node.output), "gives no plain tensor")
    try:
        steps, layouts = follow(trace)
    except BatchRefusal as refusal:
        # A graph that computes all it needs from shapes may be sound in ways that no rule can follow.
        if not refusal.mixes and (sound := _unedited(trace, check, declared, None)):
            return sound
        raise
    if exported_batch(trace.model) is None and (sound := _unedited(trace, check, declared, layouts)):
        return sound
    model, layouts = rewritten(trace, steps, layouts)
    name_inputs(model, layouts)
    flaw = check.flaw(model, layouts)
    if flaw is None:
        return model, layouts
    if sound := _unedited(trace, check, declared, None):
        return sound
    raise check.blame(model, layouts, flaw)


def _unedited(
    trace: Trace, check: EquivalenceCheck, declared: Sequence[onnx.ValueInfoProto], followed: Layouts | None
) -> tuple[onnx.ModelProto, Layouts] | None:
    """The graph as it is, if it passes the equivalence check with only its inputs relabelled."""
    specs = trace.samples.specs
    layouts = dict(followed or {spec.name: first for spec in specs if (first := input_options(trace, spec)[0])})
    symbol = next(spec.dim_names[0] for spec in specs if spec.name == trace.main_input)
    for value in declared:
        fitting = [axis for axis, size in enumerate(trace.shapes[value.name]) if size == trace.batch]
        named = [
            axis for axis, dim in enumerate(value.type.tensor_type.shape.dim) if symbol and dim.dim_param == symbol
        ]
        axes = [axis for axis in named if axis in fitting] or ([] if followed else fitting)
        if axes:
            layouts[value.name] = Layout(axes[0])
    model = relabelled(trace)
    name_inputs(model, layouts)
    return None if check.flaw(model, layouts, must_tell_apart=followed is None) else (model, layouts)


def _tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    """One flat list of nodes in running order, all of which the outputs need."""
    model = inlined(model)
    outputs = [value.name for value in model.graph.output]
    set_nodes(model.graph, needed_for(outputs, in_running_order(model.graph.node)))
    for node in model.graph.node:
        for body in bodies_of(node):
            forget_shapes(body)
    return model
