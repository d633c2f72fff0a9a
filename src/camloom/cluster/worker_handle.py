"""One worker as the driver sees it: an actor with one call under way."""

import time
from collections.abc import Iterable
from typing import Any, Literal

from camloom.cluster.connection import import_ray
from camloom.cluster.messages import Orders, Started, Status
from camloom.cluster.placement import Demand
from camloom.cluster.remote_camera import RemoteCamera
from camloom.cluster.worker import Worker
from camloom.errors import CamloomError, one_line
from camloom.pipeline.health import WorkerStats

NODE_LOST = "its node was lost"


class WorkerHandle:
    def __init__(self, name: str, demand: Demand) -> None:
        self.name, self.node, self.engine = name, "", ""
        self.state: Literal["waiting", "starting", "running"] = "waiting"  # for resources; for its model
        self.cameras: dict[int, RemoteCamera] = {}
        self.orders = Orders()  # for the next call
        self.status: Status | None = None
        self.loaded: tuple[int, Started | str] | None = None
        self.is_outdated = False  # the model was swapped while it started
        self.born_s, self.silent_s = time.monotonic(), 0.0
        self.lingering_s = 0.0  # since it was told to stop, or gave its last event after that
        self.queued = 0  # replies that wait for the driver's reader
        self.actor = import_ray().remote(Worker).options(**demand.options()).remote()
        self.call = self.actor.hello.remote()

    def send(self, wants_events: bool, stop: bool) -> None:
        orders, self.orders = self.orders, Orders()
        orders.wants_events, orders.has_room, orders.stop = wants_events, self.queued < 2, stop
        self.call = self.actor.exchange.remote(orders)

    def kill(self) -> None:
        import_ray().kill(self.actor)

    def stats(self) -> WorkerStats:
        return WorkerStats(self.name, self.node, self.state, self.engine, len(self.cameras))

    def __str__(self) -> str:
        return f"{self.name} on {self.node}" if self.node else self.name


def shares(members: Iterable[WorkerHandle]) -> dict[WorkerHandle, dict[RemoteCamera, float]]:
    """The running workers' cameras with their loads. One that is moving counts where it is bound for."""
    found: dict[WorkerHandle, dict[RemoteCamera, float]] = {
        member: {} for member in members if member.state == "running"
    }
    for member in found:
        for camera in member.cameras.values():
            if not camera.removed:
                found.get(camera.bound_for, found[member])[camera] = camera.load
    return found


def cause_of(error: Any) -> tuple[type[CamloomError] | None, str]:
    """The kind of our own error that a call raised, if it was one, and what happened in one line."""
    errors = import_ray().exceptions
    if isinstance(error, errors.RayTaskError) and isinstance(error.cause, CamloomError):
        return type(error.cause), str(error.cause)
    if isinstance(error, errors.RayTaskError):
        return None, f"it raised {type(error.cause).__name__}: {one_line(error.cause)}"
    if "No module named 'camloom" in str(error):
        return None, "its node lacks camloom; install it on every node"
    if isinstance(error, errors.OutOfMemoryError) or "low on memory" in str(error):
        return None, "its node ran out of memory"
    return None, NODE_LOST if "node has died" in str(error) else "its process ended"
