"""Where a YOLO output keeps its numbers, and which layout a model's outputs have."""

from __future__ import annotations

import math
from typing import NamedTuple

from camloom.deepstream.binding import Output, TensorLayout
from camloom.errors import ModelError

HEAD_NAMES = ("tensorrtx", "tensorrtx-yolov8", "yolov5", "yolov8", "deepstream-yolo")
_RECORD_SIZES = {6001: 6, 38001: 38, 76001: 38, 90001: 90}  # by a tensorrtx buffer's length


class RowLayout(NamedTuple):
    """As `Layout` in suppress.c. Steps count elements."""

    rows: int
    row_step: int
    column_step: int = 1
    counted: bool = False  # the first number says how many rows are filled
    corners: bool = False  # rather than centre and size
    first_score: int = 0  # the column of the class scores: 4, or 5 behind an objectness
    score_count: int = 0  # 0 for rows that hold one score and a class id


def choose_layout(tensors: TensorLayout, head: str | None) -> tuple[str, int, RowLayout]:
    """The head, the index of the output that it reads, and that output's layout."""
    has_masks = any(len(x.shape) == 3 and x.shape[0] == 32 for x in tensors.outputs)
    found = [
        (name, index, layout)
        for index, output in enumerate(tensors.outputs)
        for name, layout in _readings(output, tensors.input_size).items()
        if not (has_masks and layout.score_count)  # mask coefficients would pass for class scores
    ]
    if len(named := [x for x in found if head in (None, x[0])]) == 1:
        return named[0]
    shapes = " and ".join(f'"{x.name}" {x.dtype}{list(x.shape)}' for x in tensors.outputs)
    if found:
        advice = " or ".join(f'head="{name}"' for name in dict.fromkeys(x[0] for x in found))
        raise ModelError(f"the model gives {shapes}; pass {advice}")
    raise ModelError(
        f"the model gives {shapes}, and this probe reads only {', '.join(HEAD_NAMES)}; "
        "check gie-unique-id, or use camloom.deepstream.Probe, which has more heads"
    )


def _readings(output: Output, size: tuple[int, int]) -> dict[str, RowLayout]:
    if output.dtype.kind != "f":
        return {}
    shape = [side for side in output.shape if side != 1]
    if len(shape) == 1 and (step := _RECORD_SIZES.get(shape[0])):
        centres = RowLayout((shape[0] - 1) // step, step, counted=True)
        is_shared = shape[0] in (6001, 38001)  # YOLOv5 calls its output "prob", and the later models "output"
        readings = {"tensorrtx": centres} if is_shared and output.name != "output" else {}
        if not is_shared or output.name != "prob":
            readings["tensorrtx-yolov8"] = centres._replace(corners=True)
        return readings
    if len(shape) != 2:
        return {}
    cells = [math.ceil(size[0] / stride) * math.ceil(size[1] / stride) for stride in (8, 16, 32, 64)]
    grids, (rows, columns), readings = (sum(cells[:3]), sum(cells)), shape, {}
    if columns in grids and rows > 4:
        readings["yolov8"] = RowLayout(columns, 1, columns, first_score=4, score_count=rows - 4)
    if rows / 3 in grids and columns > 5:
        readings["yolov5"] = RowLayout(rows, columns, first_score=5, score_count=columns - 5)
    if (rows in grids or rows / 3 in grids) and columns == 6:
        readings["deepstream-yolo"] = RowLayout(rows, 6, corners=True)
    return readings
