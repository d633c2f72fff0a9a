"""One track: a Kalman filter in continuous time, and how well a box fits it.

The centre has a velocity, and the logarithms of width and height wander. The axes are independent, so there
are no matrices. Noise is in proportion to the box and to the seconds since it was seen, never to frames or pixels.
"""

from typing import Any

import numpy as np

from camloom.ops._core.cpu import inline

# Standard deviations, in box sizes and seconds.
_CENTRE_NOISE = 0.08
_SIZE_NOISE = 0.12
_FIRST_SPEED = 1.5
_SPEED_DRIFT = 0.4
_SIZE_DRIFT = 0.15
_BORDER_DRIFT = 1.0  # of the size of a box that the picture's edge cuts
_WIDEST_GUESS = 1.5

_LONGEST_GUESS_S = 4.0  # a hidden object is not thought to go on for longer
_BORDER = 0.03  # of a box's size: as near as this to the edge, it counts as cut
_GATE = 25.0  # in squared standard deviations
_TAIL = 6.0  # degrees of freedom of Student's t: a half-hidden object's box is far off more often than Gauss allows
_PERFECT_FIT = 14.0

_PAIR = ("f4", 2)  # x and y
BOX = np.dtype(
    [
        *((name, *_PAIR) for name in ("centre", "size", "log_size")),
        ("score", "f8"),
        ("class_id", "i4"),
        ("row", "i4"),
        ("cut", "u1", 2),
        ("taken", "?"),
    ],
    align=True,
)
# The filter as it was at `seen_s`. `id` is 0 until the track is confirmed.
TRACK = np.dtype(
    [
        ("id", "i8"),
        ("seen_s", "f8"),
        *(
            (name, *_PAIR)
            for name in ("centre", "speed", "log_size", "centre_var", "shared_var", "speed_var", "size_var")
        ),
        ("class_id", "i4"),
        ("other_class_id", "i4"),
        ("cut", "u1", 2),
    ],
    align=True,
)
# The filter moved on to the present.
GUESS = np.dtype(
    [
        *((name, *_PAIR) for name in ("centre", "size", "centre_var", "shared_var", "speed_var", "size_var")),
        *((name, *_PAIR) for name in ("centre_weight", "size_weight")),
        ("best_fit", "f4"),
        ("reach", "f4"),
    ],
    align=True,
)


@inline
def read_box(box: Any, corners: Any, row: int, width: int, height: int) -> None:
    for axis in range(2):
        low, high = corners[row, axis], corners[row, axis + 2]
        size = max(high - low, 0.01)
        box.centre[axis], box.size[axis], box.log_size[axis] = (low + high) / 2, size, np.log(size)
        box.cut[axis] = min(low, (height if axis else width) - high) <= _BORDER * size


@inline
def start(track: Any, box: Any, time_s: float) -> None:
    track.id, track.seen_s, track.class_id, track.other_class_id = 0, time_s, box.class_id, box.class_id
    for axis in range(2):
        track.centre[axis], track.log_size[axis], track.cut[axis] = box.centre[axis], box.log_size[axis], box.cut[axis]
        track.speed[axis] = track.shared_var[axis] = 0
        track.centre_var[axis] = (_CENTRE_NOISE * box.size[axis]) ** 2
        track.speed_var[axis] = _FIRST_SPEED**2 * box.size[0] * box.size[1]
        track.size_var[axis] = _SIZE_NOISE**2


@inline
def predict(track: Any, guess: Any, time_s: float) -> None:
    dt = min(time_s - track.seen_s, _LONGEST_GUESS_S)
    guess.size[0], guess.size[1] = np.exp(track.log_size[0]), np.exp(track.log_size[1])
    area = np.float64(guess.size[0]) * guess.size[1]
    drift, spread = _SPEED_DRIFT**2 * area * dt, 1.0
    for axis in range(2):
        shared, speed = track.shared_var[axis], track.speed_var[axis]
        guess.centre[axis] = track.centre[axis] + track.speed[axis] * dt
        guess.centre_var[axis] = track.centre_var[axis] + (2 * shared + (speed + drift / 3) * dt) * dt
        guess.shared_var[axis] = shared + (speed + drift / 2) * dt
        guess.speed_var[axis] = speed + drift
        guess.size_var[axis] = track.size_var[axis] + (_BORDER_DRIFT if track.cut[axis] else _SIZE_DRIFT) ** 2 * dt
        noise = (_CENTRE_NOISE * guess.size[axis]) ** 2
        centre_var = min(guess.centre_var[axis], _WIDEST_GUESS**2 * area) + noise
        size_var = guess.size_var[axis] + _SIZE_NOISE**2
        guess.centre_weight[axis], guess.size_weight[axis] = 1 / centre_var, 1 / size_var
        spread *= centre_var / noise * size_var / _SIZE_NOISE**2
    guess.best_fit = _PERFECT_FIT - np.log(spread) / 2  # a vague guess yields to a sharp one
    guess.reach = np.sqrt(_GATE / guess.centre_weight[0])


@inline
def fit(track: Any, guess: Any, box: Any) -> float:
    """The log likelihood that the box is this track's rather than a new object's."""
    distance = 0.0
    for axis in range(2):
        distance += (box.centre[axis] - guess.centre[axis]) ** 2 * guess.centre_weight[axis]
        distance += (box.log_size[axis] - track.log_size[axis]) ** 2 * guess.size_weight[axis]
    return guess.best_fit - (_TAIL + 4) / 2 * np.log(1 + distance / _TAIL) if distance < _GATE else -np.inf


@inline
def correct(track: Any, guess: Any, box: Any, time_s: float) -> None:
    for axis in range(2):
        total = guess.centre_var[axis] + (_CENTRE_NOISE * guess.size[axis]) ** 2
        kept = (_CENTRE_NOISE * guess.size[axis]) ** 2 / total
        miss, shared = box.centre[axis] - guess.centre[axis], np.float64(guess.shared_var[axis])
        track.centre[axis] = box.centre[axis] - kept * miss
        track.speed[axis] += shared / total * miss
        track.centre_var[axis], track.shared_var[axis] = kept * guess.centre_var[axis], kept * shared
        track.speed_var[axis] = max(guess.speed_var[axis] - shared * shared / total, 0.0)
        share = guess.size_var[axis] * guess.size_weight[axis]
        track.log_size[axis] += share * (box.log_size[axis] - track.log_size[axis])
        track.size_var[axis], track.cut[axis] = share * _SIZE_NOISE**2, box.cut[axis]
    track.seen_s = time_s
    if box.class_id != track.class_id:
        track.class_id, track.other_class_id = box.class_id, track.class_id


@inline
def rescale(track: Any, axis: int, factor: float) -> None:
    track.centre[axis] *= factor
    track.speed[axis] *= factor
    track.log_size[axis] += np.log(factor)
    track.centre_var[axis] *= factor**2
    track.shared_var[axis] *= factor**2
    track.speed_var[axis] *= factor**2


@inline
def overlap(a: Any, b: Any) -> float:
    """The IoU of two boxes or guesses."""
    shared = 1.0
    for axis in range(2):
        side = (a.size[axis] + b.size[axis]) / 2 - abs(a.centre[axis] - b.centre[axis])
        shared *= max(min(side, a.size[axis], b.size[axis]), 0.0)
    return shared / (a.size[0] * a.size[1] + b.size[0] * b.size[1] - shared)
