"""The pipeline: cameras in, frames with their objects out."""

import atexit
import gc
import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from camloom.config import named_sources, read_config
from camloom.config.state import default_state
from camloom.errors import ArgumentError, SourceError, quoted
from camloom.ops._core import checks
from camloom.pipeline.arguments import inputs_of, open_server, read_arguments
from camloom.pipeline.execution.stages import Stages
from camloom.pipeline.execution.workers import Workers
from camloom.pipeline.health import Health, Monitor
from camloom.pipeline.loading import Models
from camloom.pipeline.probes import Probes
from camloom.pipeline.results import Frame
from camloom.pipeline.results.batch import Batch
from camloom.pipeline.results.pixels import Pixels, Snapshot
from camloom.pipeline.sinks import Sinks
from camloom.pipeline.stats import CameraStats, Census, Ledger
from camloom.timing import Timer
from camloom.video.batcher import Batcher
from camloom.video.camera import Camera
from camloom.video.camera_set import CameraSet
from camloom.video.frames import PROCESSED, UNREAD
from camloom.video.limits import check_count

POLL_S = 0.05  # how soon a stop, the end of the duration or the end of the files is noticed


class Pipeline:
    """Runs a model on many cameras. Iterate over it for the results, or call `run`.

    The keyword arguments are the settings of docs/configuration.md. The model is loaded and warm when the
    constructor returns. One thread iterates; any may add and remove cameras, read `stats` and call `stop`.
    """

    def __new__(cls, *_: Any, **settings: Any) -> "Pipeline":
        # The cluster package lies above this one.
        kind = import_module("camloom.cluster").Cluster if cls is Pipeline and settings.get("ray") else cls
        return super().__new__(kind)

    def __init__(self, model: Any = None, head: Any = None, *, cameras: Any = None, **settings: Any) -> None:
        model, chosen, sources = read_arguments(model, head, cameras, settings)
        check_count(len(sources))
        self.settings = chosen
        self._sinks = Sinks(chosen)
        self._sinks.protect(inputs_of(sources.values(), model, chosen))
        self._probes = Probes(chosen)
        self._loop, self._ledger = Timer(), Ledger()
        self._ready: deque[Frame] = deque()
        self._started_s: float | None = None
        self._stopping = self._closed = self._is_entered = self._is_iterated = False
        with ExitStack() as resources:
            server = open_server(chosen, resources)
            models = Models(model, chosen, resources)
            self._stages = Stages(models.first, models.steps, chosen)
            self._stages.check(sources, chosen)
            self.engine = models.build()
            resources.callback(self._probes.close)
            resources.callback(self._sinks.close)
            gpu = self.engine.gpu
            self._batcher = Batcher(self.engine.batch.max, chosen.batch_wait_ms / 1000)
            # A frame that a camera has counted towards max_frames must come out.
            self._workers = Workers(self._stages, self._batcher, may_thin=chosen.max_frames is None)
            self._camera_set = CameraSet(
                self._batcher, gpu, chosen.decode_threads, chosen.max_frames, self._workers.fail
            )
            resources.callback(self._close_accounts)
            resources.callback(self._camera_set.close)
            resources.callback(self._workers.close)
            self._pixels = resources.enter_context(closing(Pixels(gpu)))
            self.user_code = [*self._stages.user_code, *self._probes.code, *self._sinks.user_code]
            self._monitor = resources.enter_context(closing(self._new_monitor()))
            if gpu is not None:
                # A full collection would walk all of PyTorch's objects, and stop every camera for half a second.
                gc.collect()
                gc.freeze()
                resources.callback(gc.unfreeze)
            self._sinks.start(self._cameras, gpu)
            for name, source in sources.items():
                self._camera_set.add(name, source)
            self._serve(server, resources)
            self._resources = resources.pop_all()
        atexit.register(self.close)  # threads that are inside CUDA or ONNX Runtime must not outlive the interpreter

    def _serve(self, server: Any, resources: ExitStack) -> None:
        if server:
            resources.callback(server.close)  # first of all, so that no request meets a closed pipeline
            server.start(self)
        self.address: str | None = server.address if server else None

    def _cameras(self) -> list[Camera]:
        return self._camera_set.cameras

    def _new_monitor(self) -> Monitor:
        stages = {"decode": self._batcher.decoding, **self._stages.timers}
        stages |= {probe.stage: probe.timer for probe in self._probes.code}
        stages |= self._sinks.timers | {"loop": self._loop}
        return Monitor(
            self.engine.gpu, stages, self.user_code, self._accounts, self._camera_set.readers, self._sinks.deliveries
        )

    def _accounts(self) -> Census:
        return self._ledger.read(self._camera_set.cameras)

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], **overrides: Any) -> "Pipeline":
        """A pipeline from a config file, camloom's or deepstream-app's. Overrides replace its values, unless None."""
        values = read_config(Path(path), overrides)
        if values.get("model") is None and values.get("nvinfer") is None:
            raise ArgumentError(f'"{path}" names no model; add a line such as model: yolox-nano')
        return cls(**values | {"state": values.get("state") or default_state(Path(path))})

    def add_camera(self, name: str, source: str | int | os.PathLike[str], **options: Any) -> None:
        """Start reading a source. A folder or glob of several videos gives cameras named NAME/VIDEO.

        `max_fps`, `interval`, `loop`, `transport`, `timeout`, `zones` and `lines` override the pipeline's.
        """
        sources = named_sources({name: {"source": source, **options}}, defaults=self.settings)
        check_count(len(self._camera_set) + len(sources))
        self._sinks.protect(inputs_of(sources.values()))
        self._stages.check(sources)
        for each, origin in sources.items():
            self._camera_set.add(each, origin)

    def remove_camera(self, name: str) -> None:
        """Stop reading a camera and forget it. Its frames that are already decoded still come out."""
        self._ledger.note(cameras := self._camera_set.cameras)
        self._camera_set.remove(name)
        for camera in cameras:
            if camera.name == name:
                self._pixels.forget(camera)

    def stats(self) -> dict[str, CameraStats]:
        return {camera.name: CameraStats.of(camera) for camera in self._camera_set.cameras}

    def health(self) -> Health:
        """Stage times, latency, totals, resources and warnings, as of now."""
        return self._monitor.read()

    def history(self, whole: bool = False) -> list[dict[str, float]]:
        """A sample for each second of the last ten minutes, or up to 512 that span the whole run."""
        return list(self._monitor.history.whole if whole else self._monitor.history.recent)

    def snapshot(self, name: str, width: int = 480) -> Future[Snapshot]:
        """A camera's next frame, with its picture scaled down. Callers who ask before it comes share one future."""
        width = checks.integer("width", width, 16, 4096)
        if (camera := next((each for each in self._camera_set.cameras if each.name == name), None)) is None:
            raise ArgumentError(f"camera {quoted(name)} does not exist; stats() lists those that do")
        future = self._pixels.request(camera, width)
        if camera not in self._camera_set.cameras:  # it was removed meanwhile
            self._pixels.forget(camera)
        return future

    def __iter__(self) -> Iterator[Frame]:
        """Frames, in order for each camera, until no camera is left, the duration passes or `stop` is called.

        A file that fails does not end the others. It raises SourceError once they are through.
        """
        self._sinks.has_other_readers = self._is_iterated = True
        with self._to_the_end():
            while self._ready or self._advance():
                start, count = self._loop.start(), len(self._ready)
                while self._ready:
                    yield self._ready.popleft()
                self._loop.stop(start, count)

    def run(self) -> None:
        """Like iterating, for when the results only go to the outputs."""
        self._is_iterated = False
        with self._to_the_end():
            while self._advance():
                self._ready.clear()

    @contextmanager
    def _to_the_end(self) -> Iterator[None]:
        """Without `with`, nobody may ever close the pipeline, so its outputs are completed when its run is over."""
        try:
            yield
        except Exception:
            self._complete_outputs()
            raise
        self._complete_outputs()

    def _complete_outputs(self) -> None:
        if not (self._is_entered or self._closed or self._sinks.pause()):
            self.close()

    def stop(self) -> None:
        """Take no more frames, and end the iteration after those under way. Safe in a signal handler."""
        self._stopping = True

    @property
    def stopping(self) -> bool:
        return self._stopping

    def _advance(self) -> bool:
        """Wait for the next batch and publish it. False at the end."""
        self._pixels.take_back()
        if self._closed:
            return False
        if self._started_s is None:
            self._started_s = time.monotonic()
            self._workers.start()
            self._monitor.start()
        duration = self.settings.duration
        while not self._closed:
            ending = self._stopping or (duration and time.monotonic() - self._started_s >= duration)
            if ending:
                self._batcher.close()
            if self._workers.drained and (ending or not self.settings.keep_open):
                self._raise_failures()
                break
            if batch := self._workers.next(POLL_S):
                self._publish(batch)
                return True
            self._idle()
        return False

    def _idle(self) -> None:
        self._sinks.idle()

    def _publish(self, batch: Batch) -> bool:
        """False if a probe raised, and the frames are skipped."""
        self._pixels.lend(batch)
        if not self._probes.run(batch, self._stages.labels):
            batch.decoded.count_as(UNREAD)
            return False
        self._sinks.write(batch)
        batch.decoded.count_as(PROCESSED)
        if (arrived_s := batch.decoded.rows["arrived_s"]).any():
            self._monitor.latency.count(time.monotonic() - arrived_s[arrived_s > 0])
        self._pixels.serve()
        if self._is_iterated:
            self._ready += batch.frames
        return True

    def _raise_failures(self) -> None:
        failed = [camera for camera in self._cameras() if camera.state == "failed" and not camera.reported]
        for camera in failed:
            camera.reported = True
        if failed:
            first = failed[0]
            origin = f' ("{os.fsdecode(first.source.locations[0])}")' if first.source.kind == "video" else ""
            others = f"; {len(failed) - 1} more failed too" if len(failed) > 1 else ""
            raise SourceError(f'camera "{first.name}"{origin} failed: {first.problem}{others}')

    def _close_accounts(self) -> None:
        for camera in self._camera_set.cameras:
            camera.counters.skipped += CameraStats.of(camera).in_flight

    def close(self) -> None:
        """End the readers and threads, and complete the output files. `stats` still works afterwards."""
        self._closed = True
        atexit.unregister(self.close)
        self._resources.close()

    def __enter__(self) -> "Pipeline":
        self._is_entered = True
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
