"""What one detector has found inside each object. Until its next run, a child is carried along with its parent."""

import math
from typing import Any, NamedTuple

import numpy as np

from camloom.pipeline.crop_models.slots import NONE, Slots, grown
from camloom.pipeline.model.objects import rounded_to
from camloom.pipeline.results.columns import Numbers, Sparse
from camloom.pipeline.results.table import BOX_PLACES, Column, Table
from camloom.runtime.cpu import inline, kernel

_MOST_HIDDEN = 8  # children that the last run did not find, and whose votes are kept in case they come back
_REACH = 0.5  # how far a child may move within its parent between two runs, as a fraction of the parent's box
# `next` is a slot + 1. `row` is its place among what the present batch has found, or else NONE.
_CHILD = np.dtype([("next", "i8"), ("row", "i8"), ("score", "f8"), ("class_id", "i4"), ("is_hidden", "i4")])
_POINTS, _LASTING = ("corners", "keypoints"), ("keypoint_scores", "data")  # any other column is shown only when found


class Subjects(NamedTuple):
    """Objects of one level, in the order of their pictures."""

    pictures: Any
    slots: Any
    boxes: Any
    events: Any  # for a row that stands for a zone event, its number; else NONE. Such a row has hidden children too


class Families:
    def __init__(self, has_votes: bool) -> None:
        self.slots, self._has_votes = Slots(), has_votes
        self._firsts, self._children = np.empty(0, np.int64), np.empty(0, _CHILD)  # a list for each parent's slot
        self._points: Any = None  # the corners of a child's parent at the time and its own, and its _POINTS
        self._widths: dict[str, int] = {}  # how many points each of those has
        self._lasting: dict[str, Any] = {}  # columns with a row for each slot
        self._ended: list[Any] = []

    def adopt(
        self, parent_count: int, parents: Subjects, found: Table, shown: Subjects, sizes: Any
    ) -> tuple[Any, Table, Subjects]:
        """`found` has a picture for each of `parents`. Gives its rows' slots, and the children of `shown`."""
        columns: Any = found.columns
        corners = parents.boxes[found.pictures].reshape(-1, 2, 2), found.boxes.reshape(-1, 2, 2)
        moving = {key: columns[key].values for key in _POINTS if key in columns}
        points = np.concatenate([*corners, *moving.values()], 1)
        if not self.slots.count:  # a head need not give its further columns until it finds something
            self._points, self._widths = points[:0], {key: x.shape[1] for key, x in moving.items()}
            self._lasting = {key: columns[key].take(slice(0)) for key in _LASTING if key in columns}
        points = points if len(points) else self._points[:0]
        slots = self.slots.take(len(points))
        self._firsts, self._children = grown(self._firsts, parent_count), grown(self._children, self.slots.count)
        self._points = grown(self._points, self.slots.count)
        memory = self._firsts, self._children, self._points, self._has_votes, self._widths.get("corners", 0)
        fresh = parents.pictures, parents.slots, found.ends, found.scores, found.class_ids, points, slots
        ends, numbers, ended = _adopt(*memory, *fresh, *shown, sizes)
        self._ended.append(ended)
        self._children["row"][slots] = NONE
        rows = numbers.reshape(-1, 2 * points.shape[1])
        boxes, (held, new) = rows[:, 4:8].copy(), rows[:, [0, 3]].T.astype(np.int64)
        table = Table(ends, sizes, boxes, rows[:, 1].copy(), rows[:, 2].astype(np.int32), names=found.names)
        above, carried, at = table.pictures, self._recalled(columns, slots, held, new), 8
        for key, width in self._widths.items():
            carried[key], at = Numbers(rows[:, at : at + 2 * width].reshape(-1, width, 2), BOX_PLACES), at + 2 * width
        if len(slots) and (others := [key for key in columns if key not in carried]):
            new = np.where(parents.pictures[found.pictures[new]] == shown.pictures[above], new, NONE)
            carried |= {key: Sparse(new, columns[key]) for key in others}
        return slots, table.with_columns(**carried), Subjects(shown.pictures[above], held, boxes, shown.events[above])

    def _recalled(self, columns: Any, slots: Any, held: Any, new: Any) -> dict[str, Column]:
        """The lasting columns of the shown children. Each is in the slot `held`, or in the row `new` of `columns`."""
        recalled = {}
        for key, column in self._lasting.items():
            self._lasting[key] = column = column._make([grown(column[0], self.slots.count), *column[1:]])
            recalled[key] = shown = column.take(held)
            if len(slots):
                shown[0][new != NONE] = columns[key][0][new[new != NONE]]
                column[0][slots] = columns[key][0]  # of two runs in one batch, the later stays
        return recalled

    def clear(self, parents: Any) -> Any:
        """At the end of a batch. Gives the slots of the children that have ended with them, or before."""
        ended, self._ended = np.concatenate([_disown(self._firsts, self._children, parents), *self._ended]), []
        self.slots.give_back(ended)
        return ended


@kernel
def _disown(firsts: Any, children: Any, parents: Any) -> Any:
    ended = [0][:0]
    for parent in parents:
        _list(firsts[parent], children, ended)
        firsts[parent] = 0
    return np.array(ended)


@inline
def _list(link: int, children: Any, slots: Any) -> None:
    while link:
        slots.append(link - 1)
        link = children[link - 1].next


@kernel
def _adopt(
    firsts: Any, children: Any, points: Any, has_votes: bool, corner_count: int,
    fresh_pictures: Any, parents: Any, fresh_ends: Any, scores: Any, class_ids: Any, fresh_points: Any, slots: Any,
    pictures: Any, shown: Any, boxes: Any, events: Any, sizes: Any,
) -> tuple[Any, Any, Any]:  # fmt: skip
    """The shown children come as numbers: a slot, a score, a class, a row and the points of each."""
    ends, numbers, ended, fresh = np.zeros(len(shown) + 1, np.int64), [0.0][:0], [0][:0], 0
    for row in range(len(shown) + 1):
        while fresh < len(parents) and (row == len(shown) or fresh_pictures[fresh] <= pictures[row]):
            low, high, known, link, hidden = fresh_ends[fresh], fresh_ends[fresh + 1], [0][:0], 0, [0][:0]
            _list(firsts[parents[fresh]], children, known)
            if has_votes:
                _inherit(children, points, known, class_ids[low:high], fresh_points[low:high], slots[low:high], ended)
            for slot in known:
                if slot != NONE:
                    (hidden if has_votes and len(hidden) < _MOST_HIDDEN else ended).append(slot)
            for slot in hidden[::-1]:
                children[slot].next, children[slot].is_hidden, link = link, True, slot + 1
            for index in range(high - 1, low - 1, -1):
                child = children[slots[index]]
                child.next, child.is_hidden, child.score, child.class_id = link, False, scores[index], class_ids[index]
                child.row = index
                for point in range(points.shape[1]):
                    for axis in range(2):
                        points[slots[index], point, axis] = fresh_points[index, point, axis]
                link = slots[index] + 1
            firsts[parents[fresh]], fresh = link, fresh + 1
        if row == len(shown):
            break
        link, ends[row + 1] = firsts[shown[row]] if shown[row] != NONE else 0, ends[row]
        while link:
            child, start = children[link - 1], len(numbers)
            numbers.extend((float(link - 1), child.score, float(child.class_id), float(child.row)))
            for point in range(2, points.shape[1]):
                for axis in range(2):
                    position = _carried(points[link - 1], point, axis, boxes[row])
                    if not 4 <= point < 4 + corner_count:
                        position = min(max(position, 0.0), sizes[pictures[row], axis])
                    numbers.append(rounded_to(position, BOX_PLACES))
            is_empty = numbers[start + 4] >= numbers[start + 6] or numbers[start + 5] >= numbers[start + 7]
            if events[row] == NONE and (is_empty or child.is_hidden):
                del numbers[start:]
            link, ends[row + 1] = child.next, ends[row + 1] + (len(numbers) > start)
    return ends, np.array(numbers), np.array(ended)


@inline
def _carried(points: Any, point: int, axis: int, parent: Any) -> float:
    """At the same place within its parent's present box."""
    zoom = (parent[2 + axis] - parent[axis]) / (points[1, axis] - points[0, axis])
    return parent[axis] + (points[point, axis] - points[0, axis]) * zoom


@inline
def _centre(points: Any, axis: int) -> float:
    return ((points[2, axis] + points[3, axis]) / 2 - points[0, axis]) / (points[1, axis] - points[0, axis])


@inline
def _inherit(children: Any, points: Any, known: Any, class_ids: Any, fresh: Any, slots: Any, ended: Any) -> None:
    """Each new child takes over the slot, and so the votes, of the nearest known one of its class."""
    distances = np.full(len(slots) * len(known), math.inf)
    for pair in range(len(distances)):
        new, old = fresh[pair // len(known)], known[pair % len(known)]
        if children[old].class_id == class_ids[pair // len(known)]:
            distances[pair] = math.hypot(
                _centre(new, 0) - _centre(points[old], 0), _centre(new, 1) - _centre(points[old], 1)
            )
    has_inherited = np.zeros(len(slots), np.bool_)
    for pair in np.argsort(distances, kind="mergesort"):
        index, place = pair // len(known), pair % len(known)
        if distances[pair] <= _REACH and not has_inherited[index] and known[place] != NONE:
            ended.append(slots[index])
            slots[index], known[place], has_inherited[index] = known[place], NONE, True
