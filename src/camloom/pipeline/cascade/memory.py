"""What the crop models have said of one object, and how that shows in its results."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

from camloom.pipeline.cascade.step import Step
from camloom.pipeline.cascade.votes import vote
from camloom.pipeline.readings import Reading
from camloom.pipeline.results import Attribute, Detection, Frame

_MOST_HIDDEN = 8  # children that the last run did not find, and whose votes are kept in case they come back
_REACH = 0.5  # how far a child may move within its parent between two runs, as a fraction of the parent's box


class Subject:
    """An object in one frame, with the answers that it has had there: a Reading, or the Subjects found inside it."""

    __slots__ = ("answers", "found", "memory", "picture")

    def __init__(self, picture: int, found: Detection, memory: "Memory | None" = None) -> None:
        self.picture, self.found, self.memory = picture, found, memory
        self.answers: dict[Step, Any] = {}


@dataclass(slots=True, eq=False)
class _Child:
    found: Detection
    within: list[float]  # its parent's box at the time
    memory: "Memory"
    is_shown: bool = True


class Memory:
    """`due_s` and `seen_s` belong to the thread that plans a batch, and the rest to the one that finishes it."""

    __slots__ = ("_attributes", "_ballots", "_children", "_text", "due_s", "seen_s")

    def __init__(self) -> None:
        self.due_s: dict[Step, float] = {}
        self.seen_s = 0.0
        self._ballots: dict[Step, deque[Reading]] = {}
        self._attributes: dict[str, Attribute] = {}
        self._text: tuple[str, float, int] | None = None  # with its score, and the number of readings
        self._children: dict[Step, list[_Child]] = {}

    def learn(self, subject: Subject) -> None:
        for step, answer in subject.answers.items():
            if not isinstance(answer, Reading):
                self._children[step] = _matched(self._children.get(step, []), answer, subject.found.box)
                continue
            if step not in self._ballots:
                self._ballots[step] = deque(maxlen=step.options.votes)
            self._ballots[step].append(answer)
            winner = vote(self._ballots[step])
            if step.model.gives == "text":
                self._text = winner.text(step.model.labels), winner.score, len(self._ballots[step])
            else:
                self._attributes[step.options.name] = winner.attribute(step.model.labels)

    def show(self, found: Detection, frame: Frame) -> Detection:
        """Nothing that a probe can change is shared with the memory."""
        if self._attributes:
            found.attributes = self._attributes.copy()
        if self._text:
            found.text, found.text_score, _ = self._text
        if self._children:
            moved = ((x, _carried(x, found.box, frame)) for some in self._children.values() for x in some if x.is_shown)
            found.children = [child.memory.show(copy, frame) for child, copy in moved if copy] or None
        return found

    def best_text(self) -> tuple[str, float] | None:
        """With the weight of its votes: its own, or else the best backed of its children's, hidden ones too.

        A neighbour's plate that drifts through the box gathers fewer votes than the vehicle's own.
        """
        if self._text:
            return self._text[0], self._text[1] * self._text[2]
        texts = (child.memory.best_text() for some in self._children.values() for child in some)
        return max(filter(None, texts), key=lambda text: text[1], default=None)


def _matched(known: list[_Child], fresh: list[Subject], within: list[float]) -> list[_Child]:
    """Each new child takes over the votes of the nearest known one of its class."""
    children = [_Child(subject.found, within.copy(), Memory()) for subject in fresh]
    pairs = [
        (math.dist(_centre(child), _centre(old)), index, old_index)
        for index, child in enumerate(children)
        for old_index, old in enumerate(known)
        if old.found.class_id == child.found.class_id
    ]
    new, hidden = set(range(len(children))), dict(enumerate(known))
    for distance, index, old_index in sorted(pairs):
        if distance <= _REACH and index in new and old_index in hidden:
            children[index].memory = hidden.pop(old_index).memory
            new.remove(index)
    for child, subject in zip(children, fresh, strict=True):
        child.memory.learn(subject)
    for old in hidden.values():
        old.is_shown = False
    return children + list(hidden.values())[:_MOST_HIDDEN]


def _centre(child: _Child) -> tuple[float, float]:
    (x1, y1, x2, y2), (left, top, right, bottom) = child.found.box, child.within
    return ((x1 + x2) / 2 - left) / (right - left), ((y1 + y2) / 2 - top) / (bottom - top)


def _carried(child: _Child, box: list[float], frame: Frame) -> Detection | None:
    """A copy, at the same place within its parent's present box. None if that is outside the frame."""
    found, (left, top, right, bottom) = child.found, child.within
    across, down = (box[2] - box[0]) / (right - left), (box[3] - box[1]) / (bottom - top)

    def moved(x: float, y: float) -> list[float]:
        x, y = box[0] + (x - left) * across, box[1] + (y - top) * down
        return [round(min(max(x, 0.0), float(frame.width)), 2), round(min(max(y, 0.0), float(frame.height)), 2)]

    x1, y1, x2, y2 = corners = moved(*found.box[:2]) + moved(*found.box[2:])
    keypoints = found.keypoints and [moved(*point) for point in found.keypoints]
    return (
        Detection(found.class_id, found.label, found.score, corners, None, keypoints) if x1 < x2 and y1 < y2 else None
    )
