"""Rules for operators that compute: the batch passes as long as they do not work along its axis."""

from collections.abc import Sequence

import numpy as np

from camloom.graph.dynamic.layout import ADDED, Layout
from camloom.graph.dynamic.rules.probe import probe
from camloom.graph.dynamic.step import Step
from camloom.graph.dynamic.tiled import broadcasting, repeated

# For each axis of an operand, the axis of the result that it becomes, or None if it is summed over.
AxisMap = Sequence[int | None]

_DIFFERENT_PLACES = "combines tensors that hold the batch in different places"


def unchanged(step: Step) -> Layout:
    return step.data_layout()


def elementwise(step: Step) -> Layout:
    rank = len(step.output_shape())
    ranks = [len(step.shape(index)) for index in range(len(step.original.input))]
    added = [index for index in range(len(ranks)) if step.layout(index) == ADDED]
    layout = _join(step, [range(rank - each, rank) for each in ranks])
    for index in added:
        # Broadcasting pads shapes on the left, where the added axis now is.
        padding = rank - ranks[index] - (not layout.added)
        if padding < 0 or (not layout.added and layout != Layout(0)):
            raise step.refusal(_DIFFERENT_PLACES)
        step.set_input(index, step.unsqueezed(step.input(index), range(1, padding + 1)))
    return layout


def matmul(step: Step) -> Layout:
    left, right, rank = len(step.shape(0)), len(step.shape(1)), len(step.output_shape())
    stacked = max(left, right, 2) - 2
    rows = [*range(stacked - (left - 2), stacked), stacked, None] if left > 1 else [None]
    columns = [*range(stacked - (right - 2), stacked), None, rank - 1] if right > 1 else [None]
    layout = _join(step, [rows, columns])
    # An added axis must come out in front: as the first stacked axis, or as the rows of a former vector.
    left_fits = layout.added and (left >= right if step.layout(1) else left >= right or right == 2)
    right_fits = layout.added and right >= max(left, 2)
    if (step.layout(0) == ADDED and not left_fits) or (step.layout(1) == ADDED and not right_fits):
        raise step.refusal("gets a tensor that has lost its batch axis")
    return layout


def gemm(step: Step) -> Layout:
    if ADDED in map(step.layouts.get, step.original.input):
        raise step.refusal("gets a tensor that has lost its batch axis")
    maps: list[AxisMap] = [
        [None, 0] if step.attribute("transA", 0) else [0, None],
        [1, None] if step.attribute("transB", 0) else [None, 1],
    ]
    return _join(step, [*maps, range(2 - len(step.shape(2)), 2)] if step.input(2) else maps)


def per_picture(step: Step) -> Layout | list[Layout]:
    """Convolutions and their kin treat axis 0 as the batch, whatever else has been merged into it."""
    source = step.data_layout()
    if step.attribute("training_mode", 0):
        raise step.mixing("is in training mode, where it takes statistics over the batch")
    return source if source.axis == 0 else probe(step)


def pad(step: Step) -> Layout:
    source = step.data_layout()
    rank = len(step.shape(0))
    pads = step.integers("pads", 1) or []
    axes = [axis % rank for axis in step.integers("axes", 3) or range(rank)]
    if source.added:
        raise step.refusal("gets a tensor that has lost its batch axis")
    if source.axis in axes and any(pads[axes.index(source.axis) :: len(axes)]):
        raise step.mixing("pads the batch axis")
    return source


def along_axis(step: Step) -> Layout:
    source = step.data_layout()
    op_type = step.original.op_type
    # Before opset 13, Softmax took its input as a matrix, and so worked along all the later axes too.
    old_softmax = op_type.endswith(("Softmax", "Hardmax")) and step.trace.opset < 13
    axis = step.attribute("axis", 1 if old_softmax else -1) % len(step.shape(0))
    takes_the_rest = old_softmax or op_type.endswith("Normalization")
    if source.axis == axis or (takes_the_rest and source.axis > axis):
        raise step.mixing()
    if source.added:
        step.set_attribute("axis", axis + 1)
    return source


def cumulative(step: Step) -> Layout:
    source = step.data_layout()
    axis = step.trace.value(step.input(1)).item() % len(step.shape(0))
    if source.axis == axis:
        raise step.mixing()
    if source.added:
        step.set_input(1, step.constant(np.array(axis + 1, np.int64)))
    return source


def reduce(step: Step) -> Layout:
    source = step.data_layout()
    rank = len(step.shape(0))
    picks = step.original.op_type.startswith("Arg")
    named = [step.attribute("axis", 0)] if picks else step.integers("axes", 1)
    if not named and step.attribute("noop_with_empty_axes", 0):
        return source
    axes = [axis % rank for axis in named or range(rank)]
    if source.axis in axes:
        raise step.mixing()
    if source.added and picks:
        step.set_attribute("axis", axes[0] + 1)
    elif source.added:
        since = 13 if step.original.op_type == "ReduceSum" else 18
        step.set_integers("axes", 1, [axis + 1 for axis in axes], input_since=since)
    return source if step.attribute("keepdims", 1) else source.at(source.axis - sum(a < source.axis for a in axes))


def recurrent(step: Step) -> list[Layout]:
    """LSTM, GRU and RNN. Inputs 4 to 6 are the lengths and the first states, one for each sample."""
    source = step.layout(0)
    axis = 0 if step.attribute("layout", 0) else 1
    if source is None or any(step.layout(index) for index in (1, 2, 3, 7)):
        raise step.refusal("takes a weight or setting from the samples, and has only one for the whole batch")
    if source.axis != axis:
        raise step.mixing()
    for index, wanted in ((4, source.at(0)), (5, source), (6, source)):
        name = step.input(index)
        if not name or step.layout(index) == wanted:
            continue
        if step.layout(index) or any(name == spec.name for spec in step.trace.samples.specs):
            raise step.refusal(_DIFFERENT_PLACES)
        is_default = index > 4 and step.trace.is_constant(name) and not step.trace.value(name).any()
        step.set_input(index, "" if is_default else repeated(step, name, wanted))
    return [source.at(2 * axis), source, source]


def _join(step: Step, maps: Sequence[AxisMap]) -> Layout:
    """Checks that the operands agree on where the batch goes, and fits those that have none to any batch."""
    found = set()
    for index, axes in enumerate(maps):
        if (layout := step.layout(index)) and not layout.added:
            axis = axes[layout.axis]
            if axis is None:
                raise step.mixing("sums over the batch axis, so samples would influence each other")
            if step.output_shape()[axis] != step.shape(index)[layout.axis]:
                raise step.refusal("spreads one sample along the batch axis")
            found.add(layout.at(axis))
    if len(found) > 1:
        raise step.mixing("pairs every sample with every other")
    if not found:
        return ADDED
    result = found.pop()
    for index, axes in enumerate(maps):
        if step.layout(index) is None and result.axis in axes:
            step.set_input(index, broadcasting(step, step.input(index), result.at(axes.index(result.axis))))
    return result
