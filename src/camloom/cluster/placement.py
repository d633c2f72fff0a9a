"""What each worker asks of Ray, and which worker a camera should be on. Workers count as equally strong."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

from camloom.cluster.connection import import_ray
from camloom.errors import ArgumentError, ClusterError
from camloom.video.limits import MAX_CAMERAS

_Camera = TypeVar("_Camera", bound=Hashable)
_Worker = TypeVar("_Worker", bound=Hashable)


class Demand(NamedTuple):
    resource: str  # CPU or GPU
    amount: float
    workers: int

    def options(self) -> dict[str, Any]:
        # A GPU's worker reserves no cores, so that it fits on any node that has a card.
        wanted = {"num_cpus": 0, "num_gpus": 1} if self.resource == "GPU" else {"num_cpus": self.amount}
        # Ray would lower the worker's priority by 15, and any busy neighbour would then starve its cameras.
        return wanted | {"scheduling_strategy": "SPREAD", "runtime_env": {"env_vars": {"RAY_worker_niceness": "0"}}}

    @property
    def cpus(self) -> int | None:
        return None if self.resource == "GPU" else math.ceil(self.amount)

    def has_room(self) -> bool:
        return import_ray().available_resources().get(self.resource, 0) >= self.amount


def demand_for(device: str, workers: int | None) -> Demand:
    """A GPU each. Without any, one for each node, or else the largest equal shares of the cores."""
    ray = import_ray()
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if device == "cuda" or (device == "auto" and gpus):
        free = int(ray.available_resources().get("GPU", 0))
        if free < (workers or 1):
            state = f"has {gpus}" if free == gpus else f"has {gpus}, of which {free} are free"
            raise ClusterError(
                f"{workers or 1} worker(s) need a GPU each, and the cluster {state}; "
                "lower workers, add a node, or set device to cpu"
            )
        return Demand("GPU", 1, workers or free)
    if not (cores := [node["CPU"] for node in nodes if node.get("CPU", 0) >= 1]):
        raise ClusterError("the cluster offers no CPU; start a node with --num-cpus")
    workers = workers or len(cores)
    # Above one core, Ray takes only whole numbers.
    shares = [*range(int(max(cores)), 1, -1), *(math.floor(1000 / parts) / 1000 for parts in range(1, 5))]
    for share in shares:
        if sum(int(each / share) for each in cores) >= workers:
            return Demand("CPU", share, workers)
    raise ClusterError(f"workers is {workers}, for {sum(cores):g} cores; use at most four for each core")


def check_device(device: str) -> None:
    if device not in ("auto", "cpu", "cuda"):
        raise ArgumentError(f"device is {device!r}, but Ray gives each worker its GPU; use auto, cpu or cuda")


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
