"""Rules for operators that pick parts of a tensor or put parts together."""

import numpy as np
import onnx

from camloom.graph.dynamic.layout import ADDED, Layout
from camloom.graph.dynamic.rules.probe import probe
from camloom.graph.dynamic.step import Step
from camloom.graph.dynamic.tiled import all_same, repeated

_TO_THE_END = np.iinfo(np.int64).max
_PICKS_SAMPLES = "picks samples by their place in the batch"


def concat(step: Step) -> Layout:
    axis = step.attribute("axis", 1) % len(step.output_shape())
    found = [step.layouts.get(name) for name in step.original.input]
    batched = [layout for layout in found if layout]
    first = batched[0]
    if first.axis == axis:
        if len(batched) < len(found) or any((each.axis, each.inner) != (axis, first.inner) for each in batched):
            raise step.refusal("adds rows to the batch axis that belong to no sample")
        return Layout(axis, sum(each.outer for each in batched), first.inner)
    if any(each != first for each in batched):
        raise step.refusal("joins tensors that hold the batch in different places")
    for index, layout in enumerate(found):
        if layout is None:
            step.set_input(index, repeated(step, step.input(index), first))
    step.set_attribute("axis", first.moved(axis))
    return first


def split(step: Step) -> list[Layout]:
    source = step.data_layout()
    axis = step.attribute("axis", 0) % len(step.shape(0))
    count = len(step.original.output)
    if axis != source.axis:
        step.set_attribute("axis", source.moved(axis))
        return [source] * count
    # Whole batches that were stacked along this axis, such as a picture and its mirror image, may part again.
    block = step.trace.batch * source.inner
    sizes = [step.output_shape(index)[axis] for index in range(count)]
    if any(size % block or not size for size in sizes):
        raise step.mixing(_PICKS_SAMPLES)
    if len(set(sizes)) == 1:
        step.become("Split", [step.input(0)], axis=axis, num_outputs=count if step.trace.opset >= 18 else None)
    elif step.trace.opset >= 13:
        each = step.vector([size // step.trace.batch for size in sizes])
        step.become("Split", [step.input(0), step.emit("Mul", [each, step.batch_times()])], axis=axis)
    else:
        raise step.refusal("has unequal sizes along the batch axis, which cannot vary before opset 13")
    return [Layout(axis, size // block, source.inner) for size in sizes]


def slice_(step: Step) -> Layout:
    source = step.data_layout()
    shape = step.shape(0)
    starts, ends = step.integers("starts", 1) or [], step.integers("ends", 2) or []
    axes = [axis % len(shape) for axis in step.integers("axes", 3) or range(len(starts))]
    if source.added:
        _use_int64(step)
        step.set_integers("axes", 3, [axis + 1 for axis in axes], input_since=10)
    if source.axis not in axes:
        return source
    slot = axes.index(source.axis)
    stride = (step.integers("steps", 4) or [1] * len(axes))[slot]
    start, end, _ = slice(starts[slot], ends[slot]).indices(shape[source.axis])
    block = step.trace.batch * source.inner
    if stride != 1 or start % block or end % block or end <= start:
        raise step.mixing(_PICKS_SAMPLES)
    if step.trace.opset < 10:
        if end - start < shape[source.axis]:
            raise step.refusal("has bounds along the batch axis, which cannot vary before opset 10")
        starts[slot], ends[slot] = 0, _TO_THE_END
        step.set_attribute("starts", starts)
        step.set_attribute("ends", ends)
        return source
    _use_int64(step)
    for index, bound in ((1, start), (2, end)):
        edge = {0: 0, shape[source.axis]: _TO_THE_END}.get(bound)
        value = step.batch_times(bound // step.trace.batch) if edge is None else edge
        step.set_input(index, step.with_slot(step.input(index), slot, value))
    return Layout(source.axis, (end - start) // block, source.inner)


def gather(step: Step) -> Layout:
    data, indices = step.layout(0), step.layout(1)
    axis = step.attribute("axis", 0) % len(step.shape(0))
    if data and indices == Layout(0) and (data.axis, data.outer) == (axis, 1) and _can_number_samples(step):
        # `x[arange(batch), best]`, as TorchScript exports it: the rows of all samples in one list.
        rows = step.constant(np.array(data.inner, np.int64))
        own = step.emit("Mod", [step.emit("Cast", [step.input(1)], to=onnx.TensorProto.INT64), rows])
        step.set_input(1, step.emit("Add", [own, step.emit("Mul", [_places(step, len(step.shape(1))), rows])]))
        return Layout(axis)
    if indices:
        if data or (indices.added and axis):
            raise step.refusal("applies each sample's indices to every sample")
        return ADDED if indices.added else indices.at(axis + indices.axis)
    source = step.data_layout()
    if source.axis == axis:
        raise step.mixing(_PICKS_SAMPLES)
    step.set_attribute("axis", source.moved(axis))
    return source if source.axis < axis else source.at(source.axis + len(step.shape(1)) - 1)


def by_coordinates(step: Step) -> Layout | list[Layout]:
    """ScatterND and GatherND. PyTorch exports `y[..., :2] = v` as a table of every coordinate, batch included."""
    name, front = step.input(1), Layout(0)
    shape = step.shape(1)
    held = {step.layouts[each] for each in step.original.input if each in step.layouts}
    is_table = step.trace.is_constant(name) and len(shape) > 1 and shape[0] == step.trace.batch
    # `x[arange(batch), best]` is such a table too, but with coordinates that each sample computes.
    is_computed = name in step.layouts and len(shape) > 1 and step.shape(0)[0] == 1 and _can_number_samples(step)
    if not (is_table or is_computed) or held != {front} or step.attribute("batch_dims", 0):
        return probe(step)
    first_coordinate = np.eye(1, shape[-1], dtype=np.int64).reshape(-1)
    if is_computed:
        own = step.emit("Mul", [name, step.constant(1 - first_coordinate)])
    else:
        tables = front.split(step.trace.value(name), step.trace.batch)
        if tables[0][..., 0].any() or not all_same([table - n * first_coordinate for n, table in enumerate(tables)]):
            raise step.mixing(_PICKS_SAMPLES)
        own = step.constant(tables[0])
    offsets = step.emit("Mul", [_places(step, len(shape)), step.constant(first_coordinate)])
    step.set_input(1, step.emit("Add", [own, offsets]))
    for index in (0, 2):
        if step.input(index) and not step.layout(index):
            step.set_input(index, repeated(step, step.input(index), front))
    return front


def _can_number_samples(step: Step) -> bool:
    """At batch 1 an index can mean only its own sample. The sizes must be fixed, and Range came with opset 11."""
    return step.trace.batch == 1 and not step.trace.sizes_are_free and step.trace.opset >= 11


def _places(step: Step, rank: int) -> str:
    """Each sample's place in the batch, along the first of so many axes."""
    zero, one = (step.constant(np.array(number, np.int64)) for number in (0, 1))
    places = step.emit("Range", [zero, step.emit("Reshape", [step.batch_times(), step.vector([])]), one])
    return step.unsqueezed(places, range(1, rank))


def _use_int64(step: Step) -> None:
    """Slice also takes int32, but all its bounds must be of one type."""
    for index, name in enumerate(step.original.input):
        if index and name and step.trace.is_constant(name) and step.trace.value(name).dtype != np.int64:
            step.set_input(index, step.vector(step.trace.value(name).tolist()))
