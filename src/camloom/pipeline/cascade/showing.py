"""The crop models' answers, put into the objects of a batch's frames."""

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


class Showing:
    """For tracked objects. Nothing that a probe can change is shared with their memories."""

    def __init__(self) -> None:
        self._children: defaultdict[Step, list[tuple[Child, Detection, Frame]]] = defaultdict(list)
        self._waiting: set[Memory] = set()

    def add(self, memory: Memory, found: Detection, frame: Frame) -> None:
        if memory.attributes:
            found.attributes = memory.attributes.copy()
        if memory.text:
            found.text, found.text_score, _ = memory.text
        for step, children in memory.children.items():
            if step.then:
                self._waiting.add(memory)
            for child in children:
                self._children[step].append((child, found, frame))

    def release(self, memory: Memory) -> None:
        """Before it learns more, which its children in earlier frames must not show."""
        if memory in self._waiting:
            self.add_children()

    def add_children(self) -> None:
        """Those of one model together, each at the same place within its parent's present box."""
        while self._children:
            rows = self._children.pop(next(iter(self._children)))
            for (child, parent, frame), box, keypoints in zip(rows, *_carried(rows), strict=False):
                if box[0] < box[2] and box[1] < box[3]:
                    found = Detection(child.class_id, child.label, child.score, box, None, keypoints)
                    parent.children = [*parent.children, found] if parent.children else [found]
                    if child.memory:
                        self.add(child.memory, found, frame)
        self._waiting.clear()


def _carried(rows: list[tuple[Child, Detection, Frame]]) -> tuple[list[Any], list[Any] | Iterator[None]]:
    points = np.frombuffer(bytearray().join([child.points for child, _, _ in rows])).reshape(len(rows), -1, 2)
    move(points, np.array([(*parent.box, frame.width, frame.height) for _, parent, frame in rows], np.float64))
    return points[:, 2:4].reshape(-1, 4).tolist(), points[:, 4:].tolist() if points.shape[1] > 4 else repeat(None)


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
