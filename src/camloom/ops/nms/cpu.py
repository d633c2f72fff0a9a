"""Non-maximum suppression in Numba. Candidates leave a heap best first, and meet only the boxes already kept."""

from typing import Any, NamedTuple

import numpy as np

from camloom.ops.ranking import key_index, key_score, make_heap, make_key, pop
from camloom.runtime.arrays import Tensor
from camloom.runtime.cpu import ELEMENT, F32, I32, I64, U64, advance, finite, inline, kernel, pointer, spread, widen

COST_PER_ROW = 100  # in elements read, for `spread`


class Suppression(NamedTuple):
    """The fields of `SuppressArgs` in nms.cu."""

    keys: int
    row_boxes: int
    row_classes: int
    kept: int
    indices: int
    counts: int
    boxes: int
    scores: int
    class_ids: int
    ious: int
    listed_ious: int
    rows: int
    capacity: int
    agnostic: bool
    iou_threshold: float

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> "Suppression":
        return cls(*[arguments[name] for name in cls._fields])


def nms(boxes: Tensor, scores: Tensor, classes: Tensor | None, threshold: float, arguments: dict[str, Any]) -> None:
    batch, rows = scores.shape
    labels = (classes.address, *classes.strides, classes.itemsize) if classes else (0, 0, 0, 0)
    views = (boxes.address, *boxes.strides), (scores.address, *scores.strides), labels
    job = Suppression.of(arguments)
    spread(_nms, batch, batch * rows * COST_PER_ROW, *views, ELEMENT[boxes.dtype], np.float32(threshold), job)


@kernel
def _nms(start: int, stop: int, boxes: Any, scores: Any, classes: Any, element: Any, threshold: Any, job: Any) -> None:
    for image in range(start, stop):
        found = np.int64(0)
        for row in range(job.rows):
            score = widen(pointer(scores[0], element)[image * scores[1] + row * scores[2]])
            if not score >= threshold:
                continue
            box, step = advance(pointer(boxes[0], element), image * boxes[1] + row * boxes[2]), boxes[3]
            at, label = image * classes[1] + row * classes[2], 0
            if classes[0]:
                label = pointer(classes[0], I64)[at] if classes[3] == 8 else pointer(classes[0], I32)[at]
            corners = widen(box[0]), widen(box[step]), widen(box[2 * step]), widen(box[3 * step])
            found = offer(job, image, found, row, score, label, corners)
        suppress(job, image, found)


@inline
def offer(job: Any, image: int, found: int, row: int, score: Any, label: int, box: Any) -> int:
    """Add a row to an image's candidates, unless it holds NaN or infinity. Returns the new count."""
    if not (finite(score) and finite(box[0]) and finite(box[1]) and finite(box[2]) and finite(box[3])):
        return found
    first = image * job.rows
    pointer(job.keys, U64)[first + found] = make_key(score, row)
    pointer(job.row_classes, I64)[first + row] = label
    for corner in range(4):
        pointer(job.row_boxes, F32)[4 * (first + row) + corner] = box[corner]
    return found + 1


@kernel
def suppress(job: Any, image: int, found: int) -> None:
    """Turn an image's candidates into its row of the result."""
    first, room = image * job.rows, min(job.rows, job.capacity)
    heap = advance(pointer(job.keys, U64), first)
    # The kept boxes are stored by column, so that a candidate meets several in each instruction.
    labels = pointer(job.kept + 32 * image * room, I64)
    columns = pointer(job.kept + (32 * image + 8) * room, F32)
    make_heap(heap, found)
    count = 0
    while found > 0 and count < job.capacity:
        key = pop(heap, found)
        found -= 1
        row = key_index(key)
        box, label = advance(pointer(job.row_boxes, F32), 4 * (first + row)), pointer(job.row_classes, I64)[first + row]
        group = 0 if job.agnostic else label
        area = (box[2] - box[0]) * (box[3] - box[1])
        limit = pointer(job.ious, F32)[label] if 0 <= label < job.listed_ious else np.float32(job.iou_threshold)
        if _is_covered(box, area, group, columns, labels, room, count, limit):
            continue
        labels[count], columns[4 * room + count] = group, area
        for corner in range(4):
            columns[corner * room + count] = box[corner]
        _report(job, image * job.capacity + count, row, key_score(key), label, (box[0], box[1], box[2], box[3]))
        count += 1
    pointer(job.counts, I32)[image] = count
    for slot in range(count, job.capacity):
        _report(job, image * job.capacity + slot, np.int64(-1), F32, np.int64(-1), (F32, F32, F32, F32))


@inline
def _is_covered(box: Any, area: Any, group: int, columns: Any, labels: Any, room: int, count: int, limit: Any) -> bool:
    x1, y1, x2, y2 = box[0], box[1], box[2], box[3]
    covered = False
    for i in range(count):
        width = max(min(x2, columns[2 * room + i]) - max(x1, columns[i]), F32)
        height = max(min(y2, columns[3 * room + i]) - max(y1, columns[room + i]), F32)
        shared = width * height
        covered |= (shared / (columns[4 * room + i] + area - shared) > limit) & (labels[i] == group)
    return covered


@inline
def _report(job: Any, slot: int, row: int, score: Any, label: int, box: Any) -> None:
    pointer(job.indices, I32)[slot] = row
    if job.boxes:
        pointer(job.scores, F32)[slot] = score
        pointer(job.class_ids, I32)[slot] = label
        for corner in range(4):
            pointer(job.boxes, F32)[4 * slot + corner] = box[corner]
