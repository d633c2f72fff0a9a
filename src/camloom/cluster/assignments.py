"""All of a cluster's cameras: which worker has each, and their way from one to the next."""

import io
import itertools
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

import numpy as np
from PIL import Image

from camloom.cluster import placement as balance
from camloom.cluster.messages import Reply
from camloom.cluster.remote_camera import RemoteCamera
from camloom.cluster.worker_handle import WorkerHandle, shares
from camloom.pipeline.results.decoding import frames_of
from camloom.pipeline.results.pixels import Snapshot
from camloom.video.limits import MAX_CAMERAS, camera_named, check_name
from camloom.video.source import Source

_DEATHS = 3  # in a row without a frame, after which a file is taken to be what kills its workers
# Of the mean load. A move costs a live camera a gap and its tracks, so only a worker's joining is worth a fine one.
_JOINING, _DRIFT = 0.05, 0.25
_EVEN_OUT_S = 30.0
_DOUBT_S = 2.0  # of silence, after which a worker gets no more cameras


class Assignments:
    def __init__(self) -> None:
        self.cameras: dict[str, RemoteCamera] = {}
        # By name, the first whose events may still come; a removed one too.
        self.unfinished: dict[str, RemoteCamera] = {}
        self._homeless: dict[RemoteCamera, None] = {}
        self._snapshots: dict[RemoteCamera, Future[Snapshot]] = {}
        self._tokens = itertools.count()
        self._evened_s = 0.0

    def add(self, name: str, source: Source) -> None:
        check_name(name, self.cameras)
        camera = self.cameras[name] = RemoteCamera(next(self._tokens), name, source, source.live or source.looped)
        self.unfinished.setdefault(name, camera)
        self._homeless[camera] = None

    def remove(self, name: str) -> None:
        camera = camera_named(self.cameras, name)
        del self.cameras[name]
        camera.removed = True
        if camera.member:
            camera.member.orders.remove.append(camera.id)
        elif not camera.connection.has_ended:
            self._end(camera)

    def snapshot(self, name: str, width: int) -> Future[Snapshot]:
        camera = camera_named(self.cameras, name)
        if camera not in self._snapshots or self._snapshots[camera].cancelled():
            self._snapshots[camera] = Future()
            if not camera.member:
                self._snapshots[camera].cancel()
                return self._snapshots.pop(camera)
            camera.member.orders.snapshots.append((camera.id, width))
        return self._snapshots[camera]

    def take(self, member: WorkerHandle, reply: Reply, now_s: float) -> None:
        for token, progress in reply.progress.items():
            member.cameras[token].advance(progress, now_s)
        for token, (jpeg, placement, event) in reply.snapshots.items():
            if (camera := member.cameras.get(token)) and (future := self._snapshots.pop(camera, None)):
                with suppress(InvalidStateError):
                    rgb = np.array(Image.open(io.BytesIO(jpeg)))
                    future.set_result(Snapshot(rgb, placement, frames_of(event)[0], camera.source))
        for token, reading in reply.status.cameras.items() if reply.status else ():
            if (camera := member.cameras[token]).live or not camera.bound_for:  # see below
                camera.note(*reading)
                if camera.connection.state == "reconnecting":  # from here on, the outage is its own
                    camera.close_gap(now_s)
        for token, stats in reply.left.items():
            camera = member.cameras.pop(token)
            if camera.bound_for and not camera.removed and not stats.problem:
                if camera.live:  # a file's counters would count as skipped what the next worker is to process
                    camera.note(stats)
                self._unhouse(camera, "it is moving to another worker")
            else:
                camera.note(stats)
                self._end(camera, stats.problem)

    def evict(self, member: WorkerHandle, why: str) -> None:
        unsent = {token for token, _, _ in member.orders.add}
        for camera in member.cameras.values():
            camera.deaths += camera.id not in unsent
            if camera.removed:
                self._end(camera)
            elif not camera.live and camera.deaths >= _DEATHS:
                self._end(camera, f"{camera.deaths} workers in a row were lost at its frame {camera.next_frame}: {why}")
            else:
                self._unhouse(camera, f"its worker was lost: {why}")

    def abandon(self, member: WorkerHandle) -> None:
        """The run is over. As in one process, the cameras keep their states."""
        for camera in member.cameras.values():
            camera.counters.skipped += camera.stats().in_flight
            self._forget_snapshot(camera)

    def _unhouse(self, camera: RemoteCamera, why: str) -> None:
        camera.depart(why)
        self._homeless[camera] = None
        self._forget_snapshot(camera)

    def _end(self, camera: RemoteCamera, problem: str | None = None) -> None:
        camera.end(problem)
        self._homeless.pop(camera, None)
        self._forget_snapshot(camera)
        if self.unfinished.get(camera.name) is camera:
            del self.unfinished[camera.name]
            if (successor := self.cameras.get(camera.name)) and not successor.connection.has_ended:
                self.unfinished[camera.name] = successor

    def _forget_snapshot(self, camera: RemoteCamera) -> None:
        if future := self._snapshots.pop(camera, None):
            future.cancel()

    def tend(self, members: list[WorkerHandle], now_s: float) -> None:
        hosts = [x for x in members if x.state == "running" and x.silent_s < _DOUBT_S and len(x.cameras) < MAX_CAMERAS]
        if hosts and self._homeless:
            self._place(hosts, now_s)
        self._evened_s = self._evened_s or now_s
        if now_s - self._evened_s > _EVEN_OUT_S:
            self._evened_s = now_s
            self.even_out(members, after_joining=False)

    def _place(self, hosts: list[WorkerHandle], now_s: float) -> None:
        # One that has taken a removed camera's name waits for that one's last event.
        due = [camera for camera in self._homeless if self.unfinished.get(camera.name) is camera]
        for camera in (camera for camera in due if camera.bound_for in hosts):
            self._house(camera, camera.bound_for, now_s)
        # A file that the next death would fail gets a worker without another such, so that the right one is blamed.
        if suspects := [camera for camera in due if not camera.member and _is_suspect(camera)]:
            clear = [member for member in hosts if not any(map(_is_suspect, member.cameras.values()))]
            for camera, member in zip(suspects, clear, strict=False):
                self._house(camera, member, now_s)
        if loads := {camera: camera.load for camera in due if not (camera.member or _is_suspect(camera))}:
            for camera, member in balance.place(loads, shares(hosts)).items():
                self._house(camera, member, now_s)

    def _house(self, camera: RemoteCamera, member: WorkerHandle, now_s: float) -> None:
        del self._homeless[camera]
        member.cameras[camera.id] = camera
        member.orders.add.append((camera.id, camera.name, camera.arrive(member, now_s)))

    def even_out(self, members: list[WorkerHandle], after_joining: bool) -> None:
        """Files take all that a worker gives, so they move only to one that has joined."""
        loads = shares(members)
        if not after_joining:
            loads = {member: {x: load for x, load in share.items() if x.live} for member, share in loads.items()}
        for camera, target in balance.moves(loads, _JOINING if after_joining else _DRIFT).items():
            if not camera.bound_for:
                camera.member.orders.remove.append(camera.id)
            camera.bound_for = target


def _is_suspect(camera: RemoteCamera) -> bool:
    return not camera.live and camera.deaths >= _DEATHS - 1
