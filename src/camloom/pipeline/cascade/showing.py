"""The crop models' answers, put into the objects of a batch's frames."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from camloom.ops._core.cpu import brief
from camloom.pipeline.cascade.memory import Child, Memory, Subject
from camloom.pipeline.cascade.step import Step
from camloom.pipeline.readings import Reading
from camloom.pipeline.results import Detection, Frame


def show_answers(subject: Subject) -> None:
    """For an object with no track, which has only this frame's."""
    found = subject.found
    for step, answer in subject.answers.items():
        if not isinstance(answer, Reading):
            for child in answer if step.then else ():
                show_answers(child)
            if answer:
                found.children = (found.children or []) + [child.found for child in answer]
        elif step.model.gives == "text":
            found.text, found.text_score = answer.text(step.model.labels), answer.score
        else:
            found.attributes = (found.attributes or {}) | {step.options.name: answer.attribute(step.model.labels)}


class _Rows:
    """One model's children. Flat lists, since a tuple for each would keep the garbage collector busy."""

    def __init__(self) -> None:
        self.children: list[Child] = []
        self.parents: list[Detection] = []
        self.frames: list[Frame] = []
        self.places: list[float] = []  # each parent's box, and its frame's size

    def carried(self) -> tuple[list[Any], list[Any] | Iterator[None]]:
        """Their boxes and keypoints, at the same place within their parents' present boxes."""
        count = len(self.children)
        points = np.frombuffer(bytearray().join([child.points for child in self.children])).reshape(count, -1, 2)
        move(points, np.frombuffer(array("d", self.places)).reshape(count, 6))
        return points[:, 2:4].reshape(-1, 4).tolist(), points[:, 4:].tolist() if points.shape[1] > 4 else repeat(None)


class Showing:
    """For tracked objects. Nothing that a probe can change is shared with their memories."""

    def __init__(self) -> None:
        self._rows: defaultdict[Step, _Rows] = defaultdict(_Rows)
        self._waiting: set[Memory] = set()

    def add(self, memory: Memory, found: Detection, frame: Frame) -> None:
        if memory.attributes:
            found.attributes = memory.attributes.copy()
        if memory.text:
            found.text, found.text_score, _ = memory.text
        for step in memory.children:
            rows = self._rows[step]
            if step.then:
                self._waiting.add(memory)
            for child in memory.children[step]:
                rows.children.append(child)
                rows.parents.append(found)
                rows.frames.append(frame)
                rows.places += found.box
                rows.places += frame.width, frame.height

    def release(self, memory: Memory) -> None:
        """Before it learns more, which its children in earlier frames must not show."""
        if memory in self._waiting:
            self.add_children()

    def add_children(self) -> None:
        while self._rows:
            rows = self._rows.pop(next(iter(self._rows)))
            columns = zip(rows.children, rows.parents, rows.frames, *rows.carried(), strict=False)
            for child, parent, frame, box, keypoints in columns:
                if box[0] < box[2] and box[1] < box[3]:
                    found = Detection(child.class_id, child.label, child.score, box, None, keypoints)
                    parent.children = [*parent.children, found] if parent.children else [found]
                    if child.memory:
                        self.add(child.memory, found, frame)
        self._waiting.clear()


@brief
def move(points: Any, parents: Any) -> None:
    """Each row's points, from the box that its first two span to its parent's, and then into the frame."""
    for row, parent in enumerate(parents):
        for axis in range(2):
            start = points[row, 0, axis]
            zoom = (parent[2 + axis] - parent[axis]) / (points[row, 1, axis] - start)
            for point in range(2, points.shape[1]):
                moved = parent[axis] + (points[row, point, axis] - start) * zoom
                points[row, point, axis] = np.rint(min(max(moved, 0.0), parent[4 + axis]) * 100) / 100
