"""What the crop models have said of one tracked object."""

import math
from array import array
from collections import deque
from itertools import chain
from typing import Any

import msgspec

from camloom.pipeline.cascade.step import Step
from camloom.pipeline.cascade.votes import vote
from camloom.pipeline.readings import Reading
from camloom.pipeline.results import Attribute, Detection

_MOST_HIDDEN = 8  # children that the last run did not find, and whose votes are kept in case they come back
_REACH = 0.5  # how far a child may move within its parent between two runs, as a fraction of the parent's box


class Subject(msgspec.Struct, gc=False):
    """An object in one frame, with the answers that it has had there: a Reading, or the Subjects found inside it."""

    picture: int
    found: Detection
    memory: "Memory | None" = None
    answers: dict[Step, Any] = {}


class Child:
    __slots__ = ("centre", "class_id", "label", "memory", "points", "score")

    def __init__(self, found: Detection, within: list[float]) -> None:
        self.class_id, self.label, self.score = found.class_id, found.label, found.score
        (x1, y1, x2, y2), (left, top, right, bottom) = found.box, within
        self.centre = ((x1 + x2) / 2 - left) / (right - left), ((y1 + y2) / 2 - top) / (bottom - top)
        # The corners of its parent's box at the time and of its own, and its keypoints.
        self.points = array("d", chain(within, found.box, *found.keypoints or ()))
        self.memory: Memory | None = None


class Memory:
    """The times belong to the thread that plans a batch, and the rest to the one that finishes it."""

    __slots__ = ("_ballots", "_hidden", "attributes", "children", "due_s", "next_s", "seen_s", "text")

    def __init__(self) -> None:
        self.due_s: dict[Step, float] = {}
        self.next_s = -math.inf  # the first of those
        self.seen_s = 0.0
        self.attributes: dict[str, Attribute] = {}
        self.text: tuple[str, float, int] | None = None  # with its score, and the number of readings
        self.children: dict[Step, list[Child]] = {}
        self._hidden: dict[Step, list[Child]] = {}
        self._ballots: dict[Step, deque[Reading]] = {}

    def learn(self, subject: Subject) -> None:
        for step, answer in subject.answers.items():
            if isinstance(answer, Reading):
                self._count(step, answer)
            else:
                self._adopt(step, answer, subject.found.box)

    def _count(self, step: Step, reading: Reading) -> None:
        if step not in self._ballots:
            self._ballots[step] = deque(maxlen=step.options.votes)
        self._ballots[step].append(reading)
        winner = vote(self._ballots[step])
        if step.model.gives == "text":
            self.text = winner.text(step.model.labels), winner.score, len(self._ballots[step])
        else:
            self.attributes[step.options.name] = winner.attribute(step.model.labels)

    def _adopt(self, step: Step, fresh: list[Subject], within: list[float]) -> None:
        """Each new child takes over the votes of the nearest known one of its class."""
        known = dict(enumerate(self.children.pop(step, []) + self._hidden.get(step, [])))
        children = [Child(subject.found, within) for subject in fresh]
        if children:
            self.children[step] = children
        if not step.then:  # they have no votes
            return
        pairs = [
            (math.dist(child.centre, old.centre), index, old_index)
            for index, child in enumerate(children)
            for old_index, old in known.items()
            if old.class_id == child.class_id
        ]
        for distance, index, old_index in sorted(pairs):
            if distance <= _REACH and children[index].memory is None and old_index in known:
                children[index].memory = known.pop(old_index).memory
        for child, subject in zip(children, fresh, strict=True):
            child.memory = child.memory or Memory()
            child.memory.learn(subject)
        self._hidden[step] = list(known.values())[:_MOST_HIDDEN]

    def best_text(self) -> tuple[str, float] | None:
        """With the weight of its votes: its own, or else the best backed of its children's, hidden ones too.

        A neighbour's plate that drifts through the box gathers fewer votes than the vehicle's own.
        """
        if self.text:
            return self.text[0], self.text[1] * self.text[2]
        children = chain(*self.children.values(), *self._hidden.values())
        texts = (child.memory.best_text() for child in children if child.memory)
        return max(filter(None, texts), key=lambda text: text[1], default=None)
