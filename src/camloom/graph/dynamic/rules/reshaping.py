"""Rules for operators that give a tensor another shape, which is where exporters write the batch size down."""

from fractions import Fraction

import numpy as np

from camloom.graph.dynamic.layout import ADDED, Layout
from camloom.graph.dynamic.step import Step


def reshape(step: Step) -> Layout:
    source = step.data_layout()
    layout = step.choose(_places(step, source))
    target = step.input(1)
    written = step.integers("shape", 1) or []
    # No tensor here is empty, so the attribute changes nothing, and without it 0 can stand for the batch.
    step.set_attribute("allowzero", None)
    if not step.trace.sizes_are_free:
        _reshape_to_traced(step, source, layout, keep_open=written.index(-1) if -1 in written else None)
    elif layout.added:
        step.set_input(1, step.vector([0 if source.axis <= 0 else step.batch_times(), target]))
    elif layout == source and (layout.per_sample == 1 or written[layout.axis] == 0):
        step.set_input(1, step.with_slot(target, layout.axis, 0))
    elif -1 not in written:
        step.set_input(1, step.with_slot(target, layout.axis, -1))
    elif written[layout.axis] != -1:
        step.set_input(1, step.rescaled_slot(target, layout.axis, layout))
    return layout


def flatten(step: Step) -> Layout:
    source = step.data_layout()
    cut = step.attribute("axis", 1)
    cut += len(step.shape(0)) if cut < 0 else 0
    layout = step.choose(_places(step, source))
    if source.added and layout.axis == 0:
        step.set_attribute("axis", cut + 1)
    elif cut == source.axis == layout.axis == 0 and source.per_sample == layout.per_sample:
        step.set_attribute("axis", 1)
    elif source.added or layout.axis != int(source.axis >= cut):
        _reshape_to_traced(step, source, layout)
    return layout


def squeeze(step: Step) -> Layout:
    source = step.data_layout()
    shape = step.shape(0)
    # With no axes named, the operator would drop the batch axis whenever the batch is 1.
    named = step.integers("axes", 1) or [axis for axis, size in enumerate(shape) if size == 1]
    axes = sorted(axis % len(shape) for axis in named)
    if source.axis not in axes:
        _set_axes(step, [source.moved(axis) for axis in axes])
        return source.at(source.axis - sum(axis < source.axis for axis in axes))
    layout = step.choose(list(dict.fromkeys([ADDED, *_places(step, source)])))
    if not layout.added:
        _reshape_to_traced(step, source, layout)
        return layout
    order = [source.axis, *(axis for axis in range(len(shape)) if axis != source.axis)]
    if source.axis:
        step.set_input(0, step.emit("Transpose", [step.input(0)], perm=order))
    _set_axes(step, [order.index(axis) for axis in axes if axis != source.axis])
    return ADDED


def unsqueeze(step: Step) -> Layout:
    source = step.data_layout()
    rank = len(step.output_shape())
    axes = sorted(axis % rank for axis in step.integers("axes", 1) or [])
    if not source.added:
        return source.at([axis for axis in range(rank) if axis not in axes][source.axis])
    layout = step.choose([Layout(0), ADDED] if 0 in axes else [ADDED])
    _set_axes(step, [layout.moved(axis) for axis in axes if axis != layout.axis])
    return layout


def transpose(step: Step) -> Layout:
    source = step.data_layout()
    order = step.attribute("perm") or list(reversed(range(len(step.shape(0)))))
    if source.added:
        step.set_attribute("perm", [0, *(axis + 1 for axis in order)])
        return ADDED
    return source.at(order.index(source.axis))


def expand(step: Step) -> Layout:
    source = step.data_layout()
    shape, result = step.shape(0), step.output_shape()
    gained = len(result) - len(shape)
    if source.added:
        step.set_input(0, step.unsqueezed(step.input(0), range(1, gained + 1)))
        return ADDED
    axis = source.axis + gained
    if result[axis] != shape[source.axis]:
        raise step.refusal("spreads one sample along the batch axis")
    slot = axis - len(result) + step.shape(1)[0]
    if slot >= 0:
        step.set_input(1, step.with_slot(step.input(1), slot, 1))
    return source.at(axis)


def tile(step: Step) -> Layout:
    source = step.data_layout()
    if source.added:
        step.set_input(1, step.vector([1, step.input(1)]))
        return ADDED
    return Layout(source.axis, source.outer * int(step.trace.value(step.input(1))[source.axis]), source.inner)


def resize(step: Step) -> Layout:
    source = step.data_layout()
    shape, result = step.shape(0), step.output_shape()
    if source.added:
        raise step.refusal("gets a tensor that has lost its batch axis")
    if result[source.axis] != shape[source.axis]:
        raise step.mixing()
    axes = [axis % len(shape) for axis in step.attribute("axes", range(len(shape)))]
    sizes = step.input(3)
    if not sizes or step.shape(3) == (0,) or source.axis not in axes:
        return source
    if step.trace.sizes_are_free:
        step.set_input(3, step.rescaled_slot(sizes, axes.index(source.axis), source))
        return source
    step.set_attribute("keep_aspect_ratio_policy", None)
    scales = np.array([result[axis] / shape[axis] for axis in axes], np.float32)
    # Runtimes round size * scale down, so a scale that float32 cannot hold may lose a row.
    if all(Fraction(float(scale)) * shape[axis] == result[axis] for scale, axis in zip(scales, axes, strict=True)):
        step.set_input(2, step.constant(scales))
        step.set_input(3, "")
    else:
        batch = step.batch_times(source.per_sample)
        step.set_input(3, step.vector([batch if axis == source.axis else result[axis] for axis in axes]))
    return source


def measure(step: Step) -> None:
    """Shape and Size go on giving what they gave at the exported batch.

    All arithmetic on sizes then stays as it was traced, baked in or not, and the rules put the real batch in
    at the few places where it belongs. This rule is reached only where other sizes are free.
    """
    source = step.data_layout()
    exported = step.trace.batch
    if step.original.op_type == "Size":
        batch = step.emit("Reshape", [step.batch_times(), step.vector([])])
        each = step.emit("Div", [step.emit("Size", [step.input(0)]), batch])
        step.become("Mul", [each, step.constant(np.array(exported, np.int64))])
        return
    rank = len(step.shape(0))
    axes = range(rank)[step.attribute("start", 0) : step.attribute("end", rank)]
    sizes = step.emit("Shape", [step.input(0)])
    if source.axis in axes:
        size: int | str = exported
        if source.per_sample > 1:
            each = step.emit("Div", [step.emit("Gather", [sizes, step.vector([source.axis])]), step.batch_times()])
            size = step.emit("Mul", [each, step.vector([exported])])
        sizes = step.vector([sizes, size])
    step.become("Gather", [sizes, step.vector([rank if axis == source.axis else source.moved(axis) for axis in axes])])


def _places(step: Step, source: Layout) -> list[Layout]:
    shape, result = step.shape(0), step.output_shape()
    places = source.after_reshape(shape, result, step.trace.batch)
    if not places:
        raise step.mixing(f"turns {list(shape)} into {list(result)}, which cuts the batch across several axes")
    return places


def _reshape_to_traced(step: Step, source: Layout, layout: Layout, keep_open: int | None = None) -> None:
    """A constant target: 0 for a batch axis that stays as it is, since shape inference follows that, or else -1."""
    sizes = list(step.output_shape())
    if layout.added:
        sizes.insert(0, -1)
    elif (max(source.axis, 0), source.per_sample) == (layout.axis, layout.per_sample):
        if keep_open is not None:
            sizes[keep_open] = -1
        sizes[layout.axis] = 0
    else:
        sizes[layout.axis] = -1
    step.become("Reshape", [step.input(0), step.vector(sizes)])


def _set_axes(step: Step, axes: list[int]) -> None:
    if axes:
        step.set_integers("axes", 1, sorted(axes), input_since=13)
    else:
        step.become("Identity", step.node.input[:1])
