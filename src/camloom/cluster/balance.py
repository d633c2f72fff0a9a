"""Which worker a camera should be on. Workers count as equally strong."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

from camloom.video.limits import MAX_CAMERAS

_Camera = TypeVar("_Camera", bound=Hashable)
_Worker = TypeVar("_Worker", bound=Hashable)


def place(
    cameras: Mapping[_Camera, float], shares: Mapping[_Worker, Mapping[_Camera, float]]
) -> dict[_Camera, _Worker]:
    """The heaviest first, each on the lightest worker that has room. Those for which none has are left out."""
    loads = {worker: sum(share.values()) for worker, share in shares.items()}
    room, placed = {worker: MAX_CAMERAS - len(share) for worker, share in shares.items()}, {}
    for camera in sorted(cameras, key=cameras.__getitem__, reverse=True):
        if free := [worker for worker in loads if room[worker] > 0]:
            placed[camera] = worker = min(free, key=loads.__getitem__)
            loads[worker] += cameras[camera]
            room[worker] -= 1
    return placed


def moves(shares: Mapping[_Worker, Mapping[_Camera, float]], tolerance: float) -> dict[_Camera, _Worker]:
    """Few moves that bring every worker within `tolerance` of the mean load, as far as whole cameras allow.

    Each takes the camera that best evens out the heaviest and the lightest worker. None moves twice.
    """
    movable = {worker: dict(share) for worker, share in shares.items()}
    loads = {worker: sum(share.values()) for worker, share in shares.items()}
    counts, chosen = {worker: len(share) for worker, share in shares.items()}, {}
    mean = sum(loads.values()) / max(len(loads), 1)
    while len(loads) > 1:
        heavy, light = max(loads, key=loads.__getitem__), min(loads, key=loads.__getitem__)
        gap = loads[heavy] - loads[light]
        if loads[heavy] <= (1 + tolerance) * mean and loads[light] >= (1 - tolerance) * mean:
            break
        # One that is nearly as large as the gap would only swap the two workers' places.
        helpful = {camera: abs(gap - 2 * load) for camera, load in movable[heavy].items() if load < 0.8 * gap}
        if not helpful or counts[light] >= MAX_CAMERAS:
            del loads[heavy if not helpful else light]
            continue
        camera = min(helpful, key=helpful.__getitem__)
        chosen[camera], load = light, movable[heavy].pop(camera)
        loads[heavy], loads[light], counts[light] = loads[heavy] - load, loads[light] + load, counts[light] + 1
    return chosen
