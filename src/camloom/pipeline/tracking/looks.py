"""What a track looks like: a running mean of its boxes' embeddings, in a row of its camera's `looks`."""

from typing import Any, NamedTuple

import numpy as np

from camloom.runtime.cpu import inline

FIELDS = [("look_count", "i4"), ("row", "i4"), ("born_s", "f8")]  # `row` is its last box's
_REMEMBERED = 20  # embeddings; each new one weighs at least one part in so many
_NEUTRAL, _WEIGHT = 0.65, 20.0  # the cosine that says nothing, and what each unit from it adds to a fit
_SAME, _YOUNG_S = 0.75, 2.0  # the cosine from which a track of up to this age is taken for a lost one
_SPEED, _SLACK = 1.0, 1.0  # how far that may be: in its longer side for each second, and at once


class Looks(NamedTuple):
    places: Any  # int64 [N]: each object's row of `vectors`, or -1
    vectors: Any  # float32 [M,D], each of length 1 or else NaN


@inline
def _cosine(one: Any, other: Any) -> float:
    total = np.float32(0)
    for index in range(len(one)):
        total += one[index] * other[index]
    return float(total)


@inline
def _is_comparable(track: Any, box: Any, vectors: Any) -> bool:
    """Another class's embedding may come from another model."""
    return box.look >= 0 and box.class_id == track.candidates[0] and not np.isnan(vectors[box.look, 0])


@inline
def evidence(track: Any, look: Any, box: Any, vectors: Any) -> float:
    if not (track.look_count and _is_comparable(track, box, vectors)):
        return 0.0
    return _WEIGHT * (_cosine(look, vectors[box.look]) - _NEUTRAL)


@inline
def learn(track: Any, look: Any, box: Any, vectors: Any) -> None:
    if not _is_comparable(track, box, vectors):
        return
    track.look_count = min(track.look_count + 1, _REMEMBERED)
    squares = 0.0
    for index in range(len(look)):
        look[index] = (look[index] * (track.look_count - 1) if track.look_count > 1 else 0) + vectors[box.look, index]
        squares += look[index] ** 2
    for index in range(len(look)):
        look[index] /= max(np.sqrt(squares), 1e-9)


@inline
def recall(tracks: Any, looks: Any, time_s: float, ids: Any) -> None:
    """A young track takes the id of the one that it resembles most, among those that were lost before it began."""
    for index in range(len(tracks)):
        young, best, chosen = tracks[index], _SAME, -1
        if young.seen_s < time_s or not young.look_count or time_s - young.born_s > _YOUNG_S:
            continue
        for other in range(len(tracks)):
            lost = tracks[other]
            if lost.id and lost.look_count and -np.inf < lost.seen_s < young.born_s and _is_within_reach(lost, young):
                similarity = _cosine(looks[index], looks[other]) if lost.candidates[0] == young.candidates[0] else 0.0
                best, chosen = (similarity, other) if similarity > best else (best, chosen)
        if chosen >= 0:
            young.id = ids[young.row] = tracks[chosen].id
            young.born_s, tracks[chosen].seen_s = tracks[chosen].born_s, -np.inf


@inline
def _is_within_reach(lost: Any, young: Any) -> bool:
    distance = np.hypot(young.value[0] - lost.value[0], young.value[1] - lost.value[1])
    return distance <= np.exp(max(young.value[2], young.value[3])) * (_SLACK + _SPEED * (young.seen_s - lost.seen_s))
