"""What each worker asks of Ray, and how many of them the cluster holds."""

import math
from typing import Any, NamedTuple

from camloom.cluster.connection import import_ray
from camloom.errors import ArgumentError, ClusterError


class Demand(NamedTuple):
    resource: str  # CPU or GPU
    amount: float
    workers: int

    def options(self) -> dict[str, Any]:
        # A GPU's worker reserves no cores, so that it fits on any node that has a card.
        wanted = {"num_cpus": 0, "num_gpus": 1} if self.resource == "GPU" else {"num_cpus": self.amount}
        return wanted | {"scheduling_strategy": "SPREAD"}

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
