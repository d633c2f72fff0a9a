"""Tensors that hold no samples but were repeated to the exported batch: class tokens, anchor grids, first states."""

import numpy as np

from camloom.graph.dynamic.layout import Array, Layout
from camloom.graph.dynamic.step import Step


def broadcasting(step: Step, name: str, layout: Layout) -> str:
    """The tensor in a form that fits any batch in an operator that broadcasts."""
    if step.trace.shapes[name][layout.axis] == 1:
        return name
    sample = _one_sample(step, name, layout)
    first = sample.take([0], layout.axis)
    if not all_same([np.broadcast_to(first, sample.shape), sample]):
        return repeated(step, name, layout)
    if step.trace.is_constant(name):
        return step.constant(first)
    return step.emit("Gather", [name, step.vector([0])], axis=layout.axis)


def repeated(step: Step, name: str, layout: Layout) -> str:
    """The tensor with one copy for each sample of the batch at run time."""
    shape = step.trace.shapes[name]
    if layout.added:
        return step.emit("Expand", [name, step.vector([step.batch_times(), *[1] * len(shape)])])
    axis = layout.axis
    if step.trace.batch == 1:
        one = name
    elif step.trace.is_constant(name):
        one = step.constant(_one_sample(step, name, layout))
    else:
        _one_sample(step, name, layout)
        rows = layout.at(0).split(np.arange(shape[axis]), step.trace.batch)[0]
        one = step.emit("Gather", [name, step.vector(rows.tolist())], axis=axis)
    factors: list[int | str] = [1] * len(shape)
    factors[axis] = step.batch_times()
    if layout.outer == 1:
        return step.emit("Expand" if layout.inner == 1 else "Tile", [one, step.vector(factors)])
    before, after = shape[:axis], shape[axis + 1 :]
    blocks = step.emit("Reshape", [one, step.vector([*before, layout.outer, layout.inner, *after])])
    tiled = step.emit("Tile", [blocks, step.vector([1, *factors])])
    return step.emit("Reshape", [tiled, step.vector([*before, -1, *after])])


def is_tiled(step: Step, name: str, layout: Layout) -> bool:
    """Whether the tensor has room for the exported batch on that axis, with the same values for every sample."""
    shape = step.trace.shapes[name]
    if not 0 <= layout.axis < len(shape) or shape[layout.axis] != step.trace.batch * layout.per_sample or 0 in shape:
        return False
    return all_same(layout.split(step.trace.value(name), step.trace.batch))


def all_same(arrays: list[Array]) -> bool:
    return all(np.array_equal(array, arrays[0], equal_nan=array.dtype.kind == "f") for array in arrays[1:])


def _one_sample(step: Step, name: str, layout: Layout) -> Array:
    if not is_tiled(step, name, layout):
        raise step.refusal(f'uses "{name}", which has different values for each place in the batch')
    return layout.split(step.trace.value(name), step.trace.batch)[0]
