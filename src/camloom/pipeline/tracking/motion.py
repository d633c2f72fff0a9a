"""One track: a Kalman filter in continuous time, and how well a box fits it.

Four values each have a speed: the centre's x and y, and the logarithms of width and height. They are independent,
so there are no matrices. Noise is in proportion to the box and to the seconds that passed, never to pixels or frames.
"""

from typing import Any

import numpy as np

from camloom.pipeline.tracking import looks, votes
from camloom.runtime.cpu import inline

# Standard deviations. The units are the box's size and the second.
_CENTRE_NOISE = 0.06
_SIZE_NOISE = 0.2
_FIRST_SPEED = 6.0
_SPEED_DRIFT = 0.35
_SIZE_DRIFT = 0.12
_BORDER_DRIFT = 2.0  # of a size that the picture's edge cuts
_WIDEST_GUESS = 1.8
# What is fast also turns, and comes nearer: drift of speed and of growth, for each unit of speed.
_SWERVE = 0.2
_APPROACH = 0.25

_DOUBT = 0.05  # the further off a box is, the less it is believed
_PART_HIDDEN = 0.5  # a box that shrinks on one side moves its centre by half as much
_LONGEST_MOVE_S = 4.0  # a hidden object is not thought to go on for longer
_LONGEST_GROWTH_S = 0.5
_BORDER = 0.03  # this share of its size from the edge, a box counts as cut
_GATE = 50.0  # in squared standard deviations
_TAIL = 3.0  # degrees of freedom of Student's t: boxes are far off more often than Gauss allows
_PERFECT_FIT = 13.0

_FILTER = [(name, "f4", 4) for name in ("value", "speed", "value_var", "shared_var", "speed_var")]
BOX = np.dtype(
    [
        ("value", "f4", 4),
        ("size", "f4", 2),
        ("score", "f8"),
        ("class_id", "i4"),
        ("row", "i4"),
        ("look", "i8"),
        ("cut", "u1", 2),
        ("taken", "?"),
    ],
    align=True,
)
# The filter as it was at `seen_s`. `id` is 0 until the track is confirmed.
TRACK = np.dtype(
    [
        *(("id", "i8"), ("seen_s", "f8"), *_FILTER),
        *(("class_id", "i4"), ("other_class_id", "i4"), ("cut", "u1", 2), *votes.FIELDS),  # those of its last boxes
        *looks.FIELDS,
    ],
    align=True,
)
# The filter moved on to the present.
GUESS = np.dtype([*_FILTER, ("weight", "f4", 4), ("size", "f4", 2), ("best_fit", "f4"), ("reach", "f4")], align=True)


@inline
def read_box(box: Any, corners: Any, row: int, width: int, height: int) -> None:
    for axis in range(2):
        low, high = corners[row, axis], corners[row, axis + 2]
        size = max(high - low, 0.01)
        box.value[axis], box.value[axis + 2], box.size[axis] = (low + high) / 2, np.log(size), size
        box.cut[axis] = min(low, (height if axis else width) - high) <= _BORDER * size


@inline
def _noise(box: Any, axis: int) -> float:
    return (_CENTRE_NOISE * box.size[axis]) ** 2 if axis < 2 else _SIZE_NOISE**2


@inline
def start(track: Any, box: Any, time_s: float) -> None:
    track.seen_s, track.class_id, track.other_class_id = time_s, box.class_id, box.class_id
    track.cut[0], track.cut[1] = box.cut[0], box.cut[1]
    for axis in range(4):
        track.value[axis], track.value_var[axis] = box.value[axis], _noise(box, axis)
        track.speed[axis] = track.shared_var[axis] = 0
        track.speed_var[axis] = _FIRST_SPEED**2 * box.size[0] * box.size[1] if axis < 2 else 0.0


@inline
def _advance(track: Any, guess: Any, axis: int, dt: float, drift: float, speed_drift: float) -> None:
    """The drifts are the variances that the value and its speed gain in `dt`."""
    shared, speed = track.shared_var[axis], track.speed_var[axis]
    guess.value[axis] = track.value[axis] + track.speed[axis] * dt
    guess.value_var[axis] = track.value_var[axis] + drift + (2 * shared + (speed + speed_drift / 3) * dt) * dt
    guess.shared_var[axis] = shared + (speed + speed_drift / 2) * dt
    guess.speed_var[axis] = speed + speed_drift


@inline
def predict(track: Any, guess: Any, time_s: float) -> None:
    dt = min(time_s - track.seen_s, _LONGEST_MOVE_S)
    growing_s, area = min(dt, _LONGEST_GROWTH_S), np.exp(np.float64(track.value[2] + track.value[3]))
    pace = (track.speed[0] ** 2 + track.speed[1] ** 2) / area
    for axis in range(2):
        _advance(track, guess, axis, dt, 0.0, (_SPEED_DRIFT**2 + _SWERVE**2 * pace) * area * dt)
        drift = (_BORDER_DRIFT if track.cut[axis] else _SIZE_DRIFT) ** 2 * dt
        _advance(track, guess, axis + 2, growing_s, drift, _APPROACH**2 * pace * growing_s)
        guess.size[axis] = np.exp(guess.value[axis + 2])
    spread = 1.0
    for axis in range(4):
        noise = _noise(guess, axis)
        total = min(guess.value_var[axis], _WIDEST_GUESS**2 * (area if axis < 2 else 1.0)) + noise
        guess.weight[axis] = 1 / total
        spread *= total / noise
    guess.best_fit = _PERFECT_FIT - np.log(spread) / 2  # a vague guess yields to a sharp one
    guess.reach = np.sqrt(_GATE / guess.weight[0])


@inline
def _distance(guess: Any, box: Any) -> float:
    distance = 0.0
    for axis in range(4):
        distance += (box.value[axis] - guess.value[axis]) ** 2 * guess.weight[axis]
    return distance


@inline
def fit(guess: Any, box: Any) -> float:
    """The log likelihood that the box is this track's rather than a new object's."""
    distance = _distance(guess, box)
    return guess.best_fit - (_TAIL + 4) / 2 * np.log(1 + distance / _TAIL) if distance < _GATE else -np.inf


@inline
def correct(track: Any, guess: Any, box: Any, time_s: float) -> None:
    doubt = 1 + _DOUBT * _distance(guess, box)
    for axis in range(4):
        noise = _noise(guess, axis)
        if axis < 2:
            noise += (_PART_HIDDEN * (box.size[axis] - guess.size[axis])) ** 2
        noise *= doubt
        total = guess.value_var[axis] + noise
        kept, miss, shared = noise / total, box.value[axis] - guess.value[axis], np.float64(guess.shared_var[axis])
        track.value[axis] = box.value[axis] - kept * miss
        track.speed[axis] += shared / total * miss
        track.value_var[axis], track.shared_var[axis] = kept * guess.value_var[axis], kept * shared
        track.speed_var[axis] = max(guess.speed_var[axis] - shared * shared / total, 0.0)
    track.seen_s, track.cut[0], track.cut[1] = time_s, box.cut[0], box.cut[1]
    if box.class_id != track.class_id:
        track.class_id, track.other_class_id = box.class_id, track.class_id


@inline
def rescale(track: Any, axis: int, factor: float) -> None:
    track.value[axis] *= factor
    track.speed[axis] *= factor
    track.value[axis + 2] += np.log(factor)
    track.value_var[axis] *= factor**2
    track.shared_var[axis] *= factor**2
    track.speed_var[axis] *= factor**2


@inline
def has_left(track: Any, time_s: float, width: int, height: int) -> bool:
    """Whether its course has taken the whole box out of the picture."""
    dt = min(time_s - track.seen_s, _LONGEST_MOVE_S)
    for axis in range(2):
        side = height if axis else width
        if abs(2 * (track.value[axis] + track.speed[axis] * dt) - side) > side + np.exp(track.value[axis + 2]):
            return True
    return False


@inline
def overlap(a: Any, b: Any) -> float:
    """The IoU of two boxes or guesses."""
    shared = 1.0
    for axis in range(2):
        side = (a.size[axis] + b.size[axis]) / 2 - abs(a.value[axis] - b.value[axis])
        shared *= max(min(side, a.size[axis], b.size[axis]), 0.0)
    return shared / (a.size[0] * a.size[1] + b.size[0] * b.size[1] - shared)
