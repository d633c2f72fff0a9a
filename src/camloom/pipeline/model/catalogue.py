"""The classes of all of a pipeline's whole-frame models, and what a camera's settings make of them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from camloom.errors import ArgumentError, quoted, suggest
from camloom.heads.labels import Labels
from camloom.pipeline.results.json import MODEL_SHIFT
from camloom.video.source import Source


class ModelClasses(NamedTuple):
    labels: Labels
    class_count: int | None = None
    name: str = ""  # the pipeline's own model has none

    def named(self, label: str) -> list[int]:
        """By label only: an id would fit every model."""
        return [class_id for class_id, name in self.labels.items() if name == label]


class Catalogue(NamedTuple):
    """The pipeline's own model comes first. A joint id is a class id with its model's place above MODEL_SHIFT."""

    models: Sequence[ModelClasses]

    @classmethod
    def of(cls, labels: Labels, class_count: int | None = None) -> "Catalogue":
        return cls([ModelClasses(labels, class_count)])

    def places(self, source: Source) -> list[int]:
        """Of the models that a camera has."""
        names = [each.name for each in self.models]
        for name in source.models:
            if name not in names[1:]:
                advice = suggest(name, names[1:]) if names[1:] else "add it to the pipeline's models"
                raise ArgumentError(f"models names {quoted(name)}, which the pipeline lacks; {advice}")
        return [0, *(place for place, name in enumerate(names) if name in source.models)]

    def ids_of(self, label: str, source: Source, subject: str) -> list[int]:
        """Joint ids. A number is a class of the pipeline's own model."""
        first, further = self.models[0], self.places(source)[1:]
        ids = [place << MODEL_SHIFT | each for place in further for each in self.models[place].named(label)]
        if ids:
            return first.named(label) + ids
        with suppress(StopIteration):
            other = next(each.name for each in self.models[1:] if each.named(label) and not first.named(label))
            raise ArgumentError(f'{subject} names the class {quoted(label)} of "{other}"; add that to its models')
        return first.labels.ids_of(label, first.class_count, subject)

    def classes_of(self, source: Source) -> dict[int, list[int] | None]:
        """By place, the models whose objects a camera reports, each with the ids of its classes, or None for all."""
        if not source.classes:
            return dict.fromkeys(self.places(source))
        found: dict[int, list[int]] = {}
        for label in source.classes:
            # The pipeline's classes may have some of a model that this camera lacks.
            if "classes" in source.own or not any(each.named(label) for each in self.models[1:]):
                ids = self.ids_of(label, source, "classes")
            else:
                ids = [x << MODEL_SHIFT | each for x in self.places(source) for each in self.models[x].named(label)]
            for joint in ids:
                found.setdefault(joint >> MODEL_SHIFT, []).append(joint % (1 << MODEL_SHIFT))
        asked_for = self.places(source)[1:] if "models" in source.own or "classes" not in source.own else []
        return dict.fromkeys(asked_for) | found
