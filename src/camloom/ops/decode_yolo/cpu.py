"""YOLO decoding in Numba."""

import ctypes
from typing import Any

import numpy as np

from camloom.ops.decode_yolo.layouts import Records, Rows
from camloom.ops.nms.cpu import Suppression, offer, suppress
from camloom.runtime.cpu import ELEMENT, F32, advance, finite, inline, kernel, pointer, spread, widen

_TILE = 2048  # rows whose running maxima stay in the first-level cache
_HALF = np.float32(0.5)


def decode_yolo(rows: Rows | Records, dtype: str, thresholds: bytes, arguments: dict[str, Any]) -> None:
    ctypes.memmove(arguments["thresholds"], thresholds, len(thresholds))
    limits = (
        arguments["thresholds"],
        arguments["listed"],
        np.float32(arguments["other_threshold"]),
        np.float32(arguments["lowest_threshold"]),
    )
    batch = arguments["batch"]
    decode = _decode if isinstance(rows, Rows) else _decode_records
    cost = rows.score_count if isinstance(rows, Rows) and not rows.objectness_data else 16
    spread(decode, batch, batch * rows.rows * cost, rows, ELEMENT[dtype], limits, Suppression.of(arguments))


@kernel
def _decode_records(start: int, stop: int, rows: Any, element: Any, limits: Any, job: Any) -> None:
    for image in range(start, stop):
        found = np.int64(0)
        count = widen(pointer(rows.count_data, element)[image * rows.box_image]) if rows.count_data else np.inf
        for row in range(rows.rows):
            if not row + 1 <= count:
                break
            at, step = image * rows.box_image + row * rows.box_row, rows.box_column
            score = ceiling = widen(pointer(rows.score_data, element)[image * rows.score_image + row * rows.score_row])
            if rows.objectness_data:
                ceiling = widen(pointer(rows.objectness_data, element)[at])
                score *= ceiling
            label = widen(pointer(rows.class_data, element)[image * rows.class_image + row * rows.class_row])
            if not (score >= limits[3] and 0 <= label < rows.class_count):
                continue
            threshold = pointer(limits[0], F32)[int(label)] if label < limits[1] else limits[2]
            if score >= threshold and ceiling >= threshold:
                fields = advance(pointer(rows.box_data, element), at)
                box = widen(fields[0]), widen(fields[step]), widen(fields[2 * step]), widen(fields[3 * step])
                found = offer(
                    job,
                    image,
                    found,
                    row,
                    score,
                    int(label),
                    box if rows.corners else _corners(box[0], box[1], box[2], box[3]),
                )
        suppress(job, image, found)


@inline
def _corners(x: Any, y: Any, width: Any, height: Any) -> Any:
    return x - width * _HALF, y - height * _HALF, x + width * _HALF, y + height * _HALF


@kernel
def _decode(start: int, stop: int, rows: Any, element: Any, limits: Any, job: Any) -> None:
    ceilings = np.empty(_TILE, np.float32)
    for image in range(start, stop):
        found = np.int64(0)
        for first in range(0, rows.rows, _TILE):
            count = min(_TILE, rows.rows - first)
            _bound_scores(rows, element, image * rows.image_step + first * rows.row_step, count, ceilings)
            for i in range(count):
                if ceilings[i] >= limits[3]:
                    found = _decode_row(rows, element, limits, job, image, first + i, found)
        suppress(job, image, found)


@inline
def _bound_scores(rows: Any, element: Any, at: int, count: int, ceilings: Any) -> None:
    """The quickest test that rules rows out: their objectness, or else their best class score."""
    if rows.objectness_data:
        objectness = advance(pointer(rows.objectness_data, element), at)
        for i in range(count):
            ceilings[i] = widen(objectness[i * rows.row_step])
        return
    for i in range(count):
        ceilings[i] = -np.inf if rows.row_step == 1 else np.inf
    if rows.row_step == 1:
        for column in range(rows.score_count):
            scores = advance(pointer(rows.score_data, element), at + column * rows.column_step)
            for i in range(count):
                score = widen(scores[i])
                ceilings[i] = score if score > ceilings[i] else ceilings[i]


@inline
def _decode_row(rows: Any, element: Any, limits: Any, job: Any, image: int, row: int, found: int) -> int:
    at, step = image * rows.image_step + row * rows.row_step, rows.column_step
    scores = advance(pointer(rows.score_data, element), at)
    score, label, sound = np.float32(-np.inf), 0, True
    for column in range(rows.score_count):
        value = widen(scores[column * step])
        sound &= finite(value)
        if value > score:
            score, label = value, column
    ceiling = score
    if rows.objectness_data:
        ceiling = widen(pointer(rows.objectness_data, element)[at])
        score *= ceiling
    threshold = pointer(limits[0], F32)[label] if label < limits[1] else limits[2]
    if not (sound and score >= threshold and ceiling >= threshold):
        return found
    box = advance(pointer(rows.box_data, element), at)
    x, y, width, height = widen(box[0]), widen(box[step]), widen(box[2 * step]), widen(box[3 * step])
    if rows.grid_width:
        column, line, stride = _cell(rows, row)
        x, y, width, height = (
            (x + column) * stride,
            (y + line) * stride,
            np.exp(width) * stride,
            np.exp(height) * stride,
        )
    return offer(job, image, found, row, score, label, _corners(x, y, width, height))


@inline
def _cell(rows: Any, row: int) -> tuple[Any, Any, Any]:
    stride = 8
    while True:
        across = (rows.grid_width + stride - 1) // stride
        cells = across * ((rows.grid_height + stride - 1) // stride)
        if row < cells:
            return np.float32(row % across), np.float32(row // across), np.float32(stride)
        row -= cells
        stride *= 2
