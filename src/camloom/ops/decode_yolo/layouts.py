"""Where each YOLO layout keeps its numbers. Both kernels read any of them through the same description."""

import math
from typing import Any, NamedTuple

from camloom.errors import ArgumentError, suggest
from camloom.ops._core import checks
from camloom.ops._core.arrays import FLOATS, Tensor, borrow

LAYOUTS = ("yolov5", "yolov8", "yolox")
MAX_INPUT_SIDE = 1 << 15


class Rows(NamedTuple):
    """Addresses of the first row's fields, 0 where there is none, and strides in elements."""

    rows: int
    image_step: int
    row_step: int
    column_step: int
    box_data: int
    score_data: int
    score_count: int
    objectness_data: int = 0
    grid_height: int = 0  # the input size, if boxes are still relative to their grid cells
    grid_width: int = 0


def grid_cells(height: int, width: int, levels: int = 3) -> int:
    """How many cells the feature maps of stride 8, 16, 32 and so on have together."""
    return sum(math.ceil(height / (8 << level)) * math.ceil(width / (8 << level)) for level in range(levels))


def describe(output: Any, layout: str, input_size: Any, num_classes: Any) -> tuple[Tensor, Rows]:
    if layout not in LAYOUTS:
        raise ArgumentError(f"layout is {layout!r}; {suggest(str(layout), LAYOUTS)}")
    by_column = layout == "yolov8"
    axes = "B,4+classes,N" if by_column else "B,N,5+classes"
    tensor = borrow(f"the {layout} output", output, FLOATS, axes)
    row_axis, column_axis = (2, 1) if by_column else (1, 2)
    leading = 4 if by_column else 5
    available = tensor.shape[column_axis] - leading
    if available < 1:
        raise ArgumentError(f"the {layout} output is {tensor}; its shape must be [{axes}], with at least one class")
    classes = available if num_classes is None else checks.integer("num_classes", num_classes, 1, available)
    count, column = tensor.shape[row_axis], tensor.strides[column_axis] * tensor.itemsize
    return tensor, Rows(
        count,
        tensor.strides[0],
        tensor.strides[row_axis],
        tensor.strides[column_axis],
        tensor.address,
        tensor.address + leading * column,
        classes,
        0 if by_column else tensor.address + 4 * column,
        *(_grid(input_size, count) if layout == "yolox" else (0, 0)),
    )


def _grid(input_size: Any, rows: int) -> tuple[int, int]:
    if input_size is None:
        raise ArgumentError("input_size is None; the yolox layout needs the network's (height, width)")
    height, width = checks.pair("input_size", input_size, 1, MAX_INPUT_SIDE)
    if rows not in (grid_cells(height, width), grid_cells(height, width, 4)):
        raise ArgumentError(
            f"the yolox output has {rows} rows, but input_size {(height, width)} gives {grid_cells(height, width)}; "
            "pass the network's (height, width)"
        )
    return height, width
