"""All of a pipeline's cameras, spread over decode threads."""

import itertools
import logging
import threading
from collections.abc import Callable
from typing import Any

from camloom.devices import cpu_count
from camloom.errors import ArgumentError, DeviceError, SourceError, one_line
from camloom.video.batcher import MAX_THREADS, Batcher
from camloom.video.camera import Camera
from camloom.video.decode import rounds
from camloom.video.decode.nvdec.decoders import Decoders
from camloom.video.decode.thread import DecodeThread, Shared
from camloom.video.descriptors import raise_limit
from camloom.video.limits import camera_named, check_count, check_name
from camloom.video.source import Source

log = logging.getLogger("camloom")
_GPU_THREADS = 12  # each spends most of its time waiting in the driver
_MAX_NOTICES = 32
_MANY_CAMERAS = 64


class CameraSet:
    def __init__(
        self,
        batcher: Batcher,
        gpu: int | None,
        threads: int | None,
        max_frames: int | None,
        on_fault: Callable[[BaseException], None],
        buffer_s: float | None = None,
    ) -> None:
        self._batcher, self._on_fault = batcher, on_fault
        self._lock = threading.RLock()
        self._ids = itertools.count()
        self._cameras: dict[str, Camera] = {}
        self._threads: dict[DecodeThread, set[Camera]] = {}
        self._noticed: set[str] = set()
        self._closed = False
        self._gpu = decoding_gpu(gpu)
        usual = min(cpu_count(), _GPU_THREADS) if self._gpu else min(cpu_count() // 4, 16)
        self._most_threads = min(threads or max(usual, 2), MAX_THREADS)
        rounds.compile_now()
        self._decoders = Decoders(self._gpu, batcher.state.batch, self._fault) if self._gpu else None
        batcher.pools = self._decoders and self._decoders.pools
        callbacks = self._notice, self._ended, self._fault
        self._shared = Shared(batcher, self._gpu, self._decoders, max_frames, *callbacks, buffer_s)

    @property
    def cameras(self) -> list[Camera]:
        with self._lock:
            return list(self._cameras.values())

    def get(self, name: str) -> Camera | None:
        return self._cameras.get(name)

    def named(self, name: str) -> Camera:
        return camera_named(self._cameras, name)

    def __len__(self) -> int:
        return len(self._cameras)

    def readers(self) -> list[int]:
        """The reader processes' ids."""
        with self._lock:
            return [thread.reader for thread in self._threads]

    def add(self, name: str, source: Source) -> Camera:
        with self._lock:
            if self._closed:
                raise ArgumentError(f'camera "{name}" cannot be added, because the pipeline is closed')
            check_name(name, self._cameras)
            check_count(len(self._cameras) + 1)
            if self._gpu and len(self._cameras) == _MANY_CAMERAS:
                raise_limit()  # the driver may take descriptors for each decoder; readers raise their own
            if len(self._threads) < self._most_threads and all(map(self._load, self._threads)):
                self._start_thread()
            camera = self._cameras[name] = Camera(next(self._ids), name, source, source.live or source.looped)
            thread = min(self._threads, key=self._load)
            self._threads[thread].add(camera)
            self._count()
            self._batcher.join(camera)
            thread.add(camera)
            return camera

    def remove(self, name: str) -> None:
        with self._lock:
            camera = self._cameras.pop(name, None)
            for thread, cameras in self._threads.items():
                if camera in cameras:
                    thread.remove(camera)

    def _load(self, thread: DecodeThread) -> int:
        """Without the cameras that are on their way out, or a replacement would start one more reader process."""
        return sum(self._cameras.get(camera.name) is camera for camera in self._threads[thread])

    def _start_thread(self) -> None:
        try:
            thread = DecodeThread(len(self._threads), self._shared)
        except OSError as error:
            raise SourceError(f"a reader process cannot be started: {one_line(error)}") from error
        self._threads[thread] = set()
        thread.start()

    def _count(self) -> None:
        if self._decoders:
            self._decoders.expect(sum(map(len, self._threads.values())))

    def _notice(self, camera: Camera, notice: str) -> None:
        with self._lock:
            if notice in self._noticed or len(self._noticed) >= _MAX_NOTICES:
                return
            self._noticed.add(notice)
        log.warning('camera "%s", like any other of its kind, %s', camera.name, notice)

    def _ended(self, camera: Camera) -> None:
        with self._lock:
            for cameras in self._threads.values():
                cameras.discard(camera)
            self._count()
            if camera.connection.state == "failed" and any(other.live for other in self._cameras.values()):
                # The run may not end for weeks.
                log.warning('camera "%s" failed: %s', camera.name, camera.connection.problem)
        self._batcher.leave(camera)

    def _fault(self, error: BaseException) -> None:
        if isinstance(error, MemoryError):
            error = DeviceError(f"there is no memory left for decoded frames ({one_line(error)}); use fewer cameras")
        self._on_fault(error)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            threads, self._threads = list(self._threads), {}
        for thread in threads:
            thread.stop()
        for thread in threads:
            thread.close()
        self._batcher.clear()
        if self._decoders:
            self._decoders.close()
            self._gpu.close()


def decoding_gpu(index: int | None) -> Any:
    if index is None:
        return None
    from camloom.video.decode.gpu import DecodingGpu  # which needs CuPy

    return DecodingGpu(index)
