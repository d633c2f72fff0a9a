"""What a classifier or a reader has said. A class is a text of one symbol."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from camloom.heads.labels import Labels
from camloom.ops.letterbox.geometry import Placement
from camloom.pipeline.results import Attribute, Detection


class Reading(NamedTuple):
    tokens: list[int]
    scores: list[float]  # one for each

    @property
    def score(self) -> float:
        return round(sum(self.scores) / (len(self.scores) or 1), 6)

    def text(self, alphabet: Labels) -> str:
        return "".join(map(alphabet.__getitem__, self.tokens))

    def attribute(self, labels: Labels) -> Attribute:
        class_id = self.tokens[0] if self.tokens else 0
        return Attribute(labels.merged.get(class_id, class_id), labels[class_id], self.score)


def readings_of(arrays: list[Any], count: int) -> list[Reading]:
    """`arrays` are lengths, tokens and their scores."""
    lengths = arrays[0][:count].tolist()
    tokens, scores = (array[:count, : max(lengths)].tolist() for array in arrays[1:])
    return [
        Reading(some[:length], theirs[:length]) for length, some, theirs in zip(lengths, tokens, scores, strict=True)
    ]


def whole_pictures(
    placed: Sequence[Placement], labels: Labels, arrays: list[Any], is_text: bool
) -> list[list[Detection]]:
    """One object for each picture, whatever its score, unless its class is one to drop."""
    objects = []
    for place, reading in zip(placed, readings_of(arrays, len(placed)), strict=True):
        box = [0.0, 0.0, float(place.source_width), float(place.source_height)]
        if is_text:
            objects.append([Detection(0, "text", reading.score, box, text=reading.text(labels))])
        else:
            best = reading.attribute(labels)
            objects.append(
                [] if best.class_id in labels.dropped else [Detection(best.class_id, best.label, best.score, box)]
            )
    return objects
