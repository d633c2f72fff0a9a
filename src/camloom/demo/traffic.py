"""Who is where at a given time.

Nothing is simulated step by step. Traffic comes in streams, each cut into cycles of the crossing's lights, and a
cycle's members follow from its number alone. So any moment costs the same, however late it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from random import Random

from camloom.demo.street import CROSSING_M, LANE_M, REACH_M, Street

LABELS = ("person", "car", "bus")
PERSON, CAR, BUS = range(3)
LENGTH_M = {CAR: 4.3, BUS: 9.0}

_CYCLE_S = 20.0
_RED_S = 7.5
_PULL_AWAY_S = 2.0
_VEHICLES_PER_CYCLE = 5
_WALKERS_PER_CYCLE = 2
_CROSSERS_PER_CYCLE = 2
# Three lanes, four streams along the pavements and two over the crossing.
_STREAMS = 9
# The slowest walker takes under two cycles from the middle of the street to either end.
_CYCLES_IN_REACH = 2


@dataclass(frozen=True)
class Actor:
    """A person or vehicle at one moment. `heading` is a unit step along x or y."""

    track_id: int
    class_id: int
    x: float
    y: float
    heading: tuple[int, int]
    walked_m: float = 0.0


def actors_at(street: Street, time_s: float) -> list[Actor]:
    """Everyone within reach of the camera, farthest first."""
    # Starting some cycles in fills the street from the first frame, and keeps cycle numbers and ids positive.
    clock_s = time_s + (_CYCLES_IN_REACH + _chance(street.seed, "start", 0)[0]) * _CYCLE_S
    now = int(clock_s // _CYCLE_S)
    actors: list[Actor] = []
    for cycle in range(now - _CYCLES_IN_REACH, now + _CYCLES_IN_REACH + 1):
        since_s = clock_s - cycle * _CYCLE_S
        if -0.25 * _CYCLE_S < since_s < 1.5 * _CYCLE_S:  # Vehicles are out of reach long before the walkers are.
            for lane in range(street.lanes):
                actors += _vehicles(street, lane, cycle, since_s)
        for stream in range(3, 7):
            actors += _walkers(street, stream, cycle, since_s)
        for stream in range(7, _STREAMS):
            actors += _crossers(street, stream, cycle, since_s)
    return sorted((actor for actor in actors if abs(actor.x) < REACH_M), key=lambda actor: -actor.y)


@lru_cache(maxsize=8192)
def _chance(seed: int, subject: str, number: int) -> tuple[float, float, float]:
    """Three fixed numbers in [0, 1). Cached because seeding a generator costs more than moving an actor."""
    rng = Random(f"{subject} {seed} {number}")
    return rng.random(), rng.random(), rng.random()


def _track_id(stream: int, cycle: int, member: int) -> int:
    return (cycle * _VEHICLES_PER_CYCLE + member) * _STREAMS + stream + 1


def _vehicles(street: Street, lane: int, cycle: int, since_s: float) -> Iterator[Actor]:
    """Each follows the slower of two timetables: driving freely, and waiting in the queue until the light changes.

    Vehicles keep their distance in both, so they also do in the minimum.
    """
    direction = 1 if lane == 0 else -1
    speed = 7.0 + 1.5 * _chance(street.seed, "lane", lane)[0]
    stop_x = street.crossing_x - direction * (CROSSING_M / 2 + 1.2)
    queue_m = 0.0
    for member in range(_VEHICLES_PER_CYCLE):
        track_id = _track_id(lane, cycle, member)
        kind, delay, _ = _chance(street.seed, "actor", track_id)
        # Two buses in a cycle at most, so that the queue always clears before the next red light.
        class_id = BUS if member % 2 and kind < 0.4 else CAR
        free_m = speed * (since_s - 3.0 - member * 3.3 - delay * 1.4)
        moving_s = max(0.0, since_s - _RED_S - member * 0.35)
        accelerating_s = min(moving_s, _PULL_AWAY_S)
        queued_m = speed * (accelerating_s**2 / (2 * _PULL_AWAY_S) + moving_s - accelerating_s) - queue_m
        braking_m = max(0.0, 6.0 - abs(free_m - queued_m)) ** 2 / 24
        front_m = min(free_m, queued_m) - braking_m
        x = stop_x + direction * (front_m - LENGTH_M[class_id] / 2)
        yield Actor(track_id, class_id, x, (lane + 0.5) * LANE_M, (direction, 0))
        queue_m += LENGTH_M[class_id] + 1.8


def _walkers(street: Street, stream: int, cycle: int, since_s: float) -> Iterator[Actor]:
    direction = 1 if stream % 2 else -1
    for member in range(_WALKERS_PER_CYCLE):
        track_id = _track_id(stream, cycle, member)
        pace, delay, drift = _chance(street.seed, "actor", track_id)
        walked_m = (1.1 + 0.5 * pace) * (since_s - (member + 0.7 * delay) * _CYCLE_S / _WALKERS_PER_CYCLE)
        from_kerb_m = 1.3 + 0.8 * (stream % 2) + 0.5 * drift
        y = -from_kerb_m if stream < 5 else street.road_m + from_kerb_m
        yield Actor(track_id, PERSON, direction * walked_m, y, (direction, 0), walked_m)


def _crossers(street: Street, stream: int, cycle: int, since_s: float) -> Iterator[Actor]:
    """They come along one pavement, cross while the light is red, and go on along the other."""
    away = 1 if stream % 2 else -1
    for member in range(_CROSSERS_PER_CYCLE):
        track_id = _track_id(stream, cycle, member)
        present, delay, side = _chance(street.seed, "actor", track_id)
        if present < 0.35:
            continue
        direction = 1 if side < 0.5 else -1
        across_m = street.road_m + 2 * (0.55 + 0.3 * member)
        walked_m = (1.4 + 0.2 * (street.lanes - 2) + 0.2 * present) * (since_s - delay * 1.2 + 0.3)
        crossed_m = min(max(walked_m, 0.0), across_m)
        x = street.crossing_x + away * (0.45 + 0.85 * member) + direction * (walked_m - crossed_m)
        y = street.road_m / 2 + away * (crossed_m - across_m / 2)
        heading = (0, away) if 0 < walked_m < across_m else (direction, 0)
        yield Actor(track_id, PERSON, x, y, heading, walked_m)
