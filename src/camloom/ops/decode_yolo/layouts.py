"""Where each YOLO layout keeps its numbers. Both kernels read any of them through one of two descriptions."""

import math
from typing import Any, NamedTuple

from camloom.errors import ArgumentError, quoted
from camloom.runtime import checks
from camloom.runtime.arrays import FLOATS, Place, Tensor, borrow

RAW = ("yolov5", "yolov8", "yolox")
# The number of columns, and whether boxes are corners rather than centre and size.
TABLES = {
    "end2end": (6, True),
    "deepstream-yolo": (6, True),
    "deepstream-yolo-centers": (6, False),
    "deepstream-yolo-objectness": (7, False),
}
BUFFERS = {"tensorrtx": False, "tensorrtx-yolov8": True}
LAYOUTS = (*RAW, *TABLES, *BUFFERS)
MAX_INPUT_SIDE = 1 << 15
MAX_CLASSES = 1 << 24  # float32 holds every whole number up to here
_BUFFER_RECORDS = 1000
_RECORD_SIZES = {76001: 38, 27001: 90}  # by length: YOLOv9 has 2000 records, and YOLO26 has 300


class Rows(NamedTuple):
    """Rows with a score for each class. Addresses are the first row's, 0 for none, and strides count elements."""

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


class Records(NamedTuple):
    """Rows that already have one score and one class id. The objectness and the count step like the boxes."""

    rows: int
    box_data: int
    box_image: int
    box_row: int
    box_column: int
    score_data: int
    score_image: int
    score_row: int
    class_data: int
    class_image: int
    class_row: int
    objectness_data: int
    count_data: int
    corners: int
    class_count: int


class Described(NamedTuple):
    place: Place
    tensors: list[Tensor]  # whose memory `rows` points into
    rows: Rows | Records


def grid_cells(height: int, width: int, levels: int = 3) -> int:
    """How many cells the feature maps of stride 8, 16, 32 and so on have together."""
    return sum(math.ceil(height / (8 << level)) * math.ceil(width / (8 << level)) for level in range(levels))


def describe(output: Any, layout: str, input_size: Any, num_classes: Any, record_size: Any, stream: Any) -> Described:
    name = f"the {checks.choice('layout', layout, LAYOUTS)} output"
    if record_size is not None and layout in RAW:
        raise ArgumentError(f"record_size is {quoted(record_size)}, but {layout} has no records; use num_classes")
    if isinstance(output, list | tuple) and len(output) == 1:
        output = output[0]
    if layout in RAW:
        tensor = borrow(name, output, FLOATS, "B,4+classes,N" if layout == "yolov8" else "B,N,5+classes")
        return Described(Place(tensor, stream), [tensor], _raw(tensor, layout, input_size, num_classes))
    classes = MAX_CLASSES if num_classes is None else checks.integer("num_classes", num_classes, 1, MAX_CLASSES)
    if layout == "deepstream-yolo" and isinstance(output, list | tuple):
        return _three_arrays(output, classes, stream)
    if layout in TABLES:
        columns, corners = TABLES[layout]
        width = columns if record_size is None else checks.integer("record_size", record_size, columns)
        tensor = borrow(name, output, FLOATS, f"B,N,{width}")
        records = _records(tensor.address, tensor.shape[1], tensor.strides, tensor.itemsize, corners, classes)
        if columns == 7:
            records = records._replace(objectness_data=tensor.address + 6 * tensor.strides[2] * tensor.itemsize)
    else:
        tensor = borrow(name, output, FLOATS)
        records = _buffer(name, tensor, record_size, BUFFERS[layout], classes)
    return Described(Place(tensor, stream), [tensor], records)


def _raw(tensor: Tensor, layout: str, input_size: Any, num_classes: Any) -> Rows:
    by_column = layout == "yolov8"
    row_axis, column_axis = (2, 1) if by_column else (1, 2)
    leading = 4 if by_column else 5
    available = tensor.shape[column_axis] - leading
    if not 1 <= available <= MAX_CLASSES:
        raise ArgumentError(
            f"the {layout} output is {tensor}; axis {column_axis} must hold {leading} numbers and at least one class"
        )
    classes = available if num_classes is None else checks.integer("num_classes", num_classes, 1, available)
    count, column = tensor.shape[row_axis], tensor.strides[column_axis] * tensor.itemsize
    return Rows(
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


def _records(address: int, rows: int, strides: tuple[int, ...], itemsize: int, corners: bool, classes: int) -> Records:
    """Records that begin with a box, a score and a class id."""
    score, label = ((address + column * strides[2] * itemsize, *strides[:2]) for column in (4, 5))
    return Records._make((rows, address, *strides, *score, *label, 0, 0, int(corners), classes))


def usual_record_size(length: int) -> int | None:
    """The record size of a tensorrtx buffer of this length, if it was built for its model's usual number of records."""
    size, rest = divmod(length - 1, _BUFFER_RECORDS)
    return _RECORD_SIZES.get(length, size) if size >= 6 and not rest else None


def _buffer(name: str, tensor: Tensor, record_size: Any, corners: bool, classes: int) -> Records:
    if len(tensor.shape) < 2 or tensor.shape[1] < 2 or any(size != 1 for size in tensor.shape[2:]):
        raise ArgumentError(f"{name} is {tensor}; its shape must be [B,L] or [B,L,1,1], with L such as 6001 or 38001")
    length, (image, step) = tensor.shape[1], tensor.strides[:2]
    size = usual_record_size(length) if record_size is None else checks.integer("record_size", record_size, 6)
    if size is None or (length - 1) % size:
        raise ArgumentError(
            f"{name} is {tensor}; it must be a count and then {_BUFFER_RECORDS} records, as in 6001 or 38001 floats, "
            "or any number of records of record_size"
        )
    first, strides = tensor.address + step * tensor.itemsize, (image, size * step, step)
    records = _records(first, (length - 1) // size, strides, tensor.itemsize, corners, classes)
    return records._replace(count_data=tensor.address)


def _three_arrays(arrays: Any, classes: int, stream: Any) -> Described:
    if len(arrays) != 3:
        raise ArgumentError(f"the deepstream-yolo output is {len(arrays)} arrays; give one, or boxes, scores, classes")
    tensors = [boxes := borrow("boxes", arrays[0], FLOATS, "B,N,4")]
    place = Place(boxes, stream)
    for name, array, dtypes in (("scores", arrays[1], FLOATS), ("classes", arrays[2], (*FLOATS, "int64", "int32"))):
        tensors.append(tensor := place.borrow(name, array, dtypes))
        if tensor.shape not in (boxes.shape[:2], (*boxes.shape[:2], 1)):
            raise ArgumentError(f"{name} is {tensor}; its shape must be {[*boxes.shape[:2], 1]}, one for each box")
    if len({tensor.dtype for tensor in tensors}) > 1:
        tensors = [tensor if tensor.dtype == "float32" else place.convert(tensor, "float32") for tensor in tensors]
    box, score, label = ((tensor.address, *tensor.strides) for tensor in tensors)
    return Described(place, tensors, Records._make((boxes.shape[1], *box, *score[:3], *label[:3], 0, 0, 0, classes)))
