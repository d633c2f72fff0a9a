"""Crop models: which objects are due, their crops through each model in turn, and the votes on the answers.

A batch is planned in order, run beside other batches, and finished in order.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from camloom.errors import ArgumentError
from camloom.ops.letterbox.batch import Crops
from camloom.pipeline.crop_models.appearance import embed
from camloom.pipeline.crop_models.children import Families, Subjects
from camloom.pipeline.crop_models.schedule import Choice, Memories, Schedule
from camloom.pipeline.crop_models.slots import NONE
from camloom.pipeline.crop_models.votes import Ballots, Votes
from camloom.pipeline.model.objects import mean_scores
from camloom.pipeline.model.runner import Detector, Model
from camloom.pipeline.model.steps import CropStep
from camloom.pipeline.results.columns import Attributes, Children, Either, Readings, Sparse, Texts, layout_of
from camloom.pipeline.results.json import Happenings
from camloom.pipeline.results.masks import Masks
from camloom.pipeline.results.table import Table, concatenated
from camloom.pipeline.results.text import Text
from camloom.timing import Timer

__all__ = ["CropModels", "Memories"]
_UNIT_BOX = np.array([[0.0, 0.0, 1.0, 1.0]])


class Answers(NamedTuple):
    """One model's, for some rows of the table above it."""

    rows: Any
    pictures: Any
    boxes: Any
    said: Any  # a Table with a picture for each row, embeddings, or else lengths, tokens and scores


class CropPlan(NamedTuple):
    choice: Choice
    slot_count: int
    answers: dict[CropStep, Answers]


class _Candidates(NamedTuple):
    """Texts for zone events."""

    depth: int
    events: Any
    weights: Any
    readings: Readings


class CropModels:
    def __init__(self, steps: list[CropStep], track_memory_s: float) -> None:
        self.steps, self._first = steps, [step for step in steps if step.options.of is None]
        self._schedule = Schedule(self._first, track_memory_s)
        self._votes = {step: Votes(step.options.votes) for step in steps if step.model.gives in ("class", "text")}
        self._families = {step: Families(bool(step.then)) for step in steps if step.model.gives == "objects"}
        self._nothing: dict[CropStep, Any] = {}
        self._layouts: dict[CropStep, str] = {}

    def new_camera(self) -> Memories:
        return self._schedule.new_camera()

    def warm_up(self, step: CropStep, placed: Any, arrays: list[Any] | None) -> None:
        """Learn the shape of its answers."""
        if step in self._votes and arrays:
            self._nothing[step] = [array[:0].copy() for array in arrays]
        elif step in self._families:
            self._nothing[step] = step.model.classes.locate(placed[:0], arrays)

    def plan(self, cameras: Sequence[Memories], times_s: Any, table: Table, seen: Happenings) -> CropPlan:
        return CropPlan(self._schedule.choose(cameras, times_s, table, seen.events), self._schedule.slots.count, {})

    def run(self, plan: CropPlan, table: Table, sources: Any, detectors: Mapping[Model, Detector]) -> None:
        """`sources` are the batch's pictures."""
        pictures = table.pictures
        due = {step: (table, pictures, mask) for step, mask in zip(self._first, plan.choice.due, strict=True)}
        for step in self.steps:
            above, pictures, mask = due[step]
            rows = np.flatnonzero(mask)
            answers = plan.answers[step] = self._ask(step, detectors[step.model], sources, rows, pictures, above.boxes)
            for later in step.then:
                due[later] = answers.said, answers.pictures[answers.said.pictures], later.takes(answers.said)

    def _ask(self, step: CropStep, detector: Detector, sources: Any, rows: Any, pictures: Any, boxes: Any) -> Answers:
        if step.model.gives == "embedding":
            return Answers(rows, pictures[rows], None, embed(step, detector, sources, pictures[rows], boxes[rows]))
        parts: list[Any] = []
        model, most, answered = step.model, step.model.engine.batch.max, [rows[:0]]
        for start in range(0, len(rows), most):
            began, some = Timer.start(), rows[start : start + most]
            placed, arrays = detector.detect(Crops(sources, pictures[some].astype(np.int32), step.widened(boxes[some])))
            if arrays is not None:  # else the user's head raised
                answered.append(some)
                is_read = step in self._votes
                parts.append(
                    [x[: len(some)].copy() for x in arrays] if is_read else model.classes.locate(placed, arrays)
                )
            step.timer.stop(began, len(some))
        rows, parts = np.concatenate(answered), parts or [self._nothing[step]]
        if step not in self._votes:
            self._check_columns(step, parts)
            found = concatenated(parts)
            if len(rows) and isinstance(masks := found.columns.get("mask"), Masks):
                masks.set_frames(np.column_stack([sources["width"], sources["height"]])[pictures[rows][found.pictures]])
            return Answers(rows, pictures[rows], boxes[rows], found)
        lengths, tokens, scores = map(np.concatenate, zip(*parts, strict=True))
        is_kept = (lengths > 0) & (mean_scores(lengths, scores) >= model.classes.scores[-1])
        if model.gives == "class":  # a text only loses the symbols that are dropped
            is_kept &= model.classes.keeps(tokens[:, 0])
        rows = rows[is_kept]
        return Answers(rows, pictures[rows], None, (lengths[is_kept], tokens[is_kept], scores[is_kept]))

    def _check_columns(self, step: CropStep, tables: list[Any]) -> None:
        """Children are remembered in rows of one width. Only a user's head can change its own."""
        for table in (table for table in tables if len(table.scores)):
            if (layout := layout_of(table)) != (before := self._layouts.setdefault(step, layout)):
                raise ArgumentError(
                    f'crop model "{step.options.name}" gives {layout} for an object, after {before}; '
                    "have its head return the same number for all"
                )

    def finish(self, plan: CropPlan, table: Table, seen: Happenings) -> tuple[Table, Happenings]:
        """With the crop models' columns, and with the text that has been read on each event's object."""
        choice, count, event_count = plan.choice, len(table.scores), len(seen.events)
        shown, objects = Subjects(table.pictures, choice.slots, table.boxes, np.full(count, NONE)), np.arange(count)
        if event_count:
            asked = seen.events["picture"], choice.event_slots, _UNIT_BOX.repeat(event_count, 0), np.arange(event_count)
            both = list(map(np.concatenate, zip(shown, asked, strict=True)))
            order = both[0].argsort(kind="stable")
            shown, objects = Subjects(*(column[order] for column in both)), np.flatnonzero(order < count)
        texts: list[_Candidates] = []
        columns = self._learn(plan, self._first, plan.slot_count, choice.slots, shown, table.sizes, texts, 0)
        self._clear(self._first, choice.ended)
        if not event_count:
            return table.with_columns(**columns), seen
        table = table.with_columns(**{key: column.take(objects) for key, column in columns.items()})
        return table, seen._replace(texts=_best_texts(texts, event_count)) if texts else seen

    def _learn(
        self, plan: CropPlan, steps: list[CropStep], slot_count: int, slots: Any, shown: Subjects, sizes: Any,
        candidates: list[_Candidates], depth: int,
    ) -> dict[str, Any]:  # fmt: skip
        """One level. `slots` are those of the rows that its steps were asked about. Gives the columns of `shown`."""
        texts, attributes, children, vectors = [], {}, [], []
        for step in steps:
            rows, pictures, boxes, said = plan.answers[step]
            classes = step.model.classes
            if family := self._families.get(step):
                parents = Subjects(pictures, slots[rows], boxes, None)
                below, table, carried = family.adopt(slot_count, parents, said, shown, sizes)
                columns = self._learn(plan, step.then, family.slots.count, below, carried, sizes, candidates, depth + 1)
                children.append(table.with_columns(**columns))
                continue
            if step.model.gives == "embedding":
                vectors.append(Sparse(_places(pictures, slots[rows], shown, slot_count), said))
                continue
            ballots = Ballots(pictures, slots[rows], *said)
            lengths, tokens, scores, voters = self._votes[step].count(slot_count, ballots, shown.pictures, shown.slots)
            if step.model.gives == "class":
                attributes[step.options.name] = Readings(lengths, classes.merged(tokens), scores, classes.names)
            else:
                texts.append(Readings(lengths, tokens, scores, classes.names))
                candidates.append(_Candidates(depth, shown.events, scores * voters, texts[-1]))
        made = {
            "text": Texts(texts) if texts else None,
            "attributes": Attributes(attributes) if attributes else None,
            "embedding": Either(vectors) if vectors else None,
            "children": Children(children, np.arange(len(shown.slots))) if children else None,
        }
        return {key: column for key, column in made.items() if column}

    def _clear(self, steps: list[CropStep], slots: Any) -> None:
        for step in steps:
            if family := self._families.get(step):
                self._clear(step.then, family.clear(slots))
            elif step in self._votes:
                self._votes[step].clear(slots)


def _places(pictures: Any, slots: Any, shown: Subjects, slot_count: int) -> Any:
    """Where each shown object is among these, or NONE."""
    keys, wanted = pictures * slot_count + slots, shown.pictures * slot_count + shown.slots
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = keys.argsort()
    places = order.take(keys.searchsorted(wanted, sorter=order), mode="clip")
    return np.where(keys[places] == wanted, places, NONE)


def _best_texts(candidates: list[_Candidates], event_count: int) -> Text:
    """An object's own text, or else the best backed of its children's, hidden ones too.

    A neighbour's plate that drifts through the box gathers fewer votes than the vehicle's own.
    """
    texts, keys = [], []
    for depth, events, weights, readings in candidates:
        rows = np.flatnonzero((events != NONE) & (readings.lengths >= 0))
        texts.append(Texts([readings.take(rows)._replace(scores=np.empty(0))]).serialize("text"))
        keys.append([-weights[rows], np.full(len(rows), depth), events[rows]])
    ranked = np.concatenate(keys, 1)
    order, spans = np.lexsort(ranked), np.zeros((event_count, 2), np.int64)
    events, firsts = np.unique(ranked[2, order], return_index=True)
    spans[events.astype(np.int64)] = np.concatenate([text.spans for text in texts])[order[firsts]]
    return Text(spans, texts)
