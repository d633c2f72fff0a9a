"""All of a pipeline's cameras, spread over lanes."""

import itertools
import logging
import threading
from collections.abc import Callable
from typing import Any

from camloom.devices import cpu_count
from camloom.errors import ArgumentError, DeviceError, SourceError, one_line, quoted
from camloom.video.camera import Camera
from camloom.video.descriptors import raise_limit
from camloom.video.inbox import Inbox
from camloom.video.lane import Lane
from camloom.video.messages import Source
from camloom.video.spares import Spares

log = logging.getLogger("camloom")
MAX_CAMERAS, MAX_CLUSTER_CAMERAS = 1024, 65536
MAX_NAME_LENGTH = 256
_GPU_LANES = 6  # three fill an H100's seven engines from files, but live decoders hold no frame back
_MAX_NOTICES = 32
_MANY_CAMERAS = 64


def default_lanes(gpu: int | None) -> int:
    return max(2, min(cpu_count() // 4, 16) if gpu is None else min(cpu_count(), _GPU_LANES))


class Intake:
    def __init__(
        self,
        inbox: Inbox,
        gpu: int | None,
        lanes: int,
        max_frames: int | None,
        on_fault: Callable[[BaseException], None],
    ) -> None:
        self._inbox, self._gpu, self._max_lanes, self._max_frames = inbox, gpu, lanes, max_frames
        self._on_fault = on_fault
        self._lock = threading.RLock()
        self._ids = itertools.count()
        self._cameras: dict[str, Camera] = {}
        self._lanes: dict[Lane, set[Camera]] = {}
        self._noticed: set[str] = set()
        self._closed = False
        self._pool: Any = None
        self._spares = Spares()
        if gpu is not None:
            import cupy

            from camloom.video import nvdec

            self._pool = cupy.cuda.MemoryPool()
            nvdec.prepare()

    @property
    def cameras(self) -> list[Camera]:
        with self._lock:
            return list(self._cameras.values())

    def readers(self) -> list[int]:
        """The reader processes' ids."""
        with self._lock:
            return [lane.reader for lane in self._lanes]

    def add(self, name: str, source: Source) -> Camera:
        with self._lock:
            if self._closed:
                raise ArgumentError(f'camera "{name}" cannot be added, because the pipeline is closed')
            check_name(name)
            if name in self._cameras:
                raise ArgumentError(f'camera "{name}" already exists; remove it first, or use another name')
            check_count(len(self._cameras) + 1)
            if self._gpu is not None and len(self._cameras) == _MANY_CAMERAS:
                raise_limit()  # the driver may take descriptors for each decoder; readers raise their own
            if len(self._lanes) < self._max_lanes and all(self._lanes.values()):
                self._open_lane()
            camera = self._cameras[name] = Camera(next(self._ids), name, source, source.live or source.looped)
            lane = min(self._lanes, key=lambda lane: len(self._lanes[lane]))
            self._lanes[lane].add(camera)
            self._inbox.count_cameras(+1)
            lane.add(camera)
            return camera

    def remove(self, name: str) -> None:
        with self._lock:
            if (camera := self._cameras.pop(name, None)) is None:
                raise ArgumentError(f"camera {quoted(name)} does not exist; stats() lists those that do")
            for lane, cameras in self._lanes.items():
                if camera in cameras:
                    lane.remove(camera)

    def _open_lane(self) -> None:
        try:
            callbacks = self._notice, self._ended, self._fault
            lane = Lane(self._inbox, self._gpu, self._pool, self._spares, self._max_frames, *callbacks)
        except OSError as error:
            raise SourceError(f"a reader process cannot be started: {one_line(error)}") from error
        self._lanes[lane] = set()

    def _notice(self, camera: Camera, notice: str) -> None:
        with self._lock:
            if notice in self._noticed or len(self._noticed) >= _MAX_NOTICES:
                return
            self._noticed.add(notice)
        log.warning('camera "%s", like any other of its kind, %s', camera.name, notice)

    def _ended(self, camera: Camera) -> None:
        with self._lock:
            for cameras in self._lanes.values():
                cameras.discard(camera)
            if not any(self._lanes.values()):
                self._spares.clear()
            if camera.state == "failed" and any(other.live for other in self._cameras.values()):
                log.warning('camera "%s" failed: %s', camera.name, camera.problem)  # the run may not end for weeks
        self._inbox.count_cameras(-1)

    def _fault(self, error: BaseException) -> None:
        if isinstance(error, MemoryError):
            error = DeviceError(f"there is no memory left for decoded frames ({one_line(error)}); use fewer cameras")
        self._on_fault(error)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            lanes, self._lanes = list(self._lanes), {}
        for lane in lanes:
            lane.stop()
        for lane in lanes:
            lane.close()
        self._inbox.clear()
        self._spares.clear()
        self._pool = None


def check_name(name: Any) -> None:
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ArgumentError(f"a camera's name is {quoted(name)}; use 1 to {MAX_NAME_LENGTH} printable characters")
    if "://" in name:  # the arguments were swapped, and the URL may hold a password
        raise ArgumentError("a camera's name is a URL; give a name first and the source second")


def check_count(cameras: int, limit: int = MAX_CAMERAS) -> None:
    if cameras > limit:
        advice = "split them among pipelines" if limit == MAX_CLUSTER_CAMERAS else "spread them over more Ray workers"
        raise ArgumentError(f"there are {cameras} cameras, over the limit of {limit}; {advice}")
