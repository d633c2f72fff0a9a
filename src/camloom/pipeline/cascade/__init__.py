"""Crop models: which objects are due, their crops through each model in turn, and the votes on the answers.

A batch is planned in order, run beside other batches, and finished in order.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from camloom.ops.letterbox.batch import Crops
from camloom.ops.letterbox.pictures import Picture
from camloom.pipeline.cascade.memory import Memory, Subject
from camloom.pipeline.cascade.showing import Showing, move, show_answers
from camloom.pipeline.cascade.step import Step, chain
from camloom.pipeline.detector import Detector
from camloom.pipeline.objects import objects_of
from camloom.pipeline.readings import readings_of
from camloom.pipeline.results import Frame, ZoneEvent
from camloom.timing import Timer

__all__ = ["Cascade", "Memories", "Plan", "Step", "chain"]
_LEAST_KEPT_S = 10.0  # a track may live on below the reporting threshold
_ROUNDING_S = 1e-4


class Memories(dict[int, Memory]):
    """One camera's, by track id."""

    swept_s = 0.0


class Plan(NamedTuple):
    memories: list[list[Memory | None]]  # for each object of each frame
    subjects: list[list[Subject]]  # each frame's objects that are due
    due: dict[Step, list[Subject]]
    events: dict[int, list[tuple[ZoneEvent, Memory]]]  # by frame


class Cascade:
    def __init__(self, steps: list[Step], track_memory_s: float) -> None:
        self.steps = steps
        self._first = [step for step in steps if step.options.of is None]
        self._kept_s = max(2 * track_memory_s, _LEAST_KEPT_S)
        filters = [step.class_ids for step in self._first if step.class_ids]
        self._class_ids = frozenset().union(*filters) if len(filters) == len(self._first) else None
        move(np.empty((0, 2, 2)), np.empty((0, 6)))  # compiled before a camera has to wait for it

    def plan(self, frames: Sequence[Frame], cameras: Sequence[Memories], times_s: Sequence[float]) -> Plan:
        plan = Plan([], [], {step: [] for step in self._first}, {})
        for picture, (frame, memories, now_s) in enumerate(zip(frames, cameras, times_s, strict=True)):
            known: list[Memory | None] = []
            plan.memories.append(known)
            plan.subjects.append([])
            for found in frame.objects:
                memory = memories.get(found.track_id or 0)  # whatever its class is in this frame
                if memory:
                    memory.seen_s = now_s
                    if now_s >= memory.next_s:
                        self._consider(plan, Subject(picture, found, memory), now_s)
                elif self._class_ids is None or found.class_id in self._class_ids:
                    if found.track_id:
                        memory = memories[found.track_id] = Memory()
                        memory.seen_s = now_s
                    self._consider(plan, Subject(picture, found, memory), now_s)
                known.append(memory)
            if frame.events:
                plan.events[picture] = [(x, memories[x.track_id]) for x in frame.events if x.track_id in memories]
            if now_s - memories.swept_s > 1:
                memories.swept_s = now_s
                for track_id in [key for key, each in memories.items() if now_s - each.seen_s > self._kept_s]:
                    del memories[track_id]
        return plan

    @staticmethod
    def _consider(plan: Plan, subject: Subject, now_s: float) -> None:
        memory, is_due = subject.memory, False
        for step, due in plan.due.items():
            if (memory is None or now_s >= memory.due_s.get(step, -math.inf)) and step.takes(subject.found):
                due.append(subject)
                is_due = True
                if memory:
                    memory.due_s[step] = now_s + step.options.every - _ROUNDING_S
        if is_due:
            plan.subjects[subject.picture].append(subject)
            if memory and len(memory.due_s) == len(plan.due):
                memory.next_s = min(memory.due_s.values())

    def run(self, plan: Plan, pictures: Sequence[Picture], detectors: Mapping[Step, Detector]) -> None:
        due = dict(plan.due)
        for step in self.steps:
            subjects, most = due.get(step, []), step.model.engine.batch.max
            for start in range(0, len(subjects), most):
                began, some = Timer.start(), subjects[start : start + most]
                children = _answer(step, detectors[step], some, pictures)
                step.timer.stop(began, len(some))
                for later in step.then:
                    due.setdefault(later, []).extend(child for child in children if later.takes(child.found))

    def finish(self, plan: Plan, frames: Sequence[Frame]) -> None:
        showing = Showing()
        for picture, frame in enumerate(frames):
            for subject in plan.subjects[picture]:
                if subject.memory is None:
                    show_answers(subject)
                else:
                    showing.release(subject.memory)
                    subject.memory.learn(subject)
            for known, found in zip(plan.memories[picture], frame.objects, strict=True):
                if known:
                    showing.add(known, found, frame)
            for event, memory in plan.events.get(picture, ()):
                event.text = (memory.best_text() or [None])[0]
        showing.add_children()


def _answer(step: Step, detector: Detector, subjects: list[Subject], pictures: Sequence[Picture]) -> list[Subject]:
    """Run one batch of crops. Gives the objects that were found in them."""
    boxes, model = [subject.found.box for subject in subjects], step.model
    if margin := step.options.margin:
        boxes = [_widened(box, margin) for box in boxes]
    used = {picture: index for index, picture in enumerate({subject.picture for subject in subjects})}
    image_ids = np.array([used[subject.picture] for subject in subjects], np.int32)
    placed, arrays = detector.detect(Crops([pictures[each] for each in used], image_ids, np.array(boxes, np.float32)))
    if arrays is None:  # the user's head raised
        return []
    if model.gives != "objects":
        dropped = model.labels.dropped if model.gives == "class" else ()  # a text only loses those symbols
        lowest = float(model.meaning.scores[-1])
        for subject, reading in zip(subjects, readings_of(arrays, len(subjects)), strict=True):
            if reading.tokens and reading.score >= lowest and reading.tokens[0] not in dropped:
                subject.answers[step] = reading
        return []
    inside = objects_of(model.meaning.locate(placed, arrays), model.labels)
    for subject, objects in zip(subjects, inside, strict=True):
        subject.answers[step] = [Subject(subject.picture, found) for found in objects]
    return [child for subject in subjects for child in subject.answers[step]]


def _widened(box: list[float], margin: float) -> list[float]:
    x1, y1, x2, y2 = box
    across, down = margin * (x2 - x1), margin * (y2 - y1)
    return [x1 - across, y1 - down, x2 + across, y2 + down]
