"""One stream of raw frames through the pipeline's own stages. It knows nothing of GStreamer."""

from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from camloom.config import Settings
from camloom.deepstream.gst.raw import RawFrame
from camloom.engine.file import is_engine_file
from camloom.ops.letterbox.pictures import Picture
from camloom.pipeline.annotate.fonts import check_font
from camloom.pipeline.execution.stages import Stages
from camloom.pipeline.hooks.probes import Probes
from camloom.pipeline.model.loading import CPU_BATCH, Models
from camloom.pipeline.results import Frame
from camloom.pipeline.results.pixels import Pixels
from camloom.video.camera import Camera
from camloom.video.decode.timestamps import Timeline
from camloom.video.frames import DecodedFrame, Frames
from camloom.video.limits import check_name
from camloom.video.source import Source

_FOR_EVER_S = 3600.0  # longer than any track's memory


class ElementStream:
    """The model is warm when the constructor returns. Any thread may call it, one at a time, until it raises."""

    def __init__(self, name: str, model: Any, settings: Settings) -> None:
        check_name(name)
        self.source = Source("url", (), name, zones=settings.zones, lines=settings.lines)
        self.font = check_font(settings.font) if settings.font else None
        self._camera = Camera(0, name, self.source, False)
        self._every, self._timeline = settings.interval + 1, Timeline()
        self._probes = Probes(settings)
        self._batches, self._uploaded = 0, None
        # Frames come one by one, so a GPU's usual batch would be waste. An engine file stays as it was built.
        is_built = isinstance(model, str | Path) and is_engine_file(model)
        settings = replace(settings, batch=None if is_built else CPU_BATCH)
        with ExitStack() as resources:
            models = Models(model, settings, resources)
            self._stages = Stages(models, settings)
            self._stages.check({}, settings)
            self._gpu = models.build().gpu
            with self._on_device():
                self._stages.prepare(1)
            self._pixels = resources.enter_context(closing(Pixels(self._gpu)))
            resources.callback(self._probes.close)
            self._resources = resources.pop_all()

    def count(self) -> int | None:
        """Call it for each frame that comes. Gives its number, or None if `interval` leaves it out."""
        number = self._camera.counters.received
        self._camera.counters.received += 1
        return None if number % self._every else number

    def analyse(self, raw: RawFrame, number: int, pts_s: float | None) -> Frame | None:
        """None if the user's head or probe raised. The frame's memory is not read after the return."""
        with self._on_device():
            picture = raw.picture() if self._gpu is None else self._upload(raw)
            time_s = self._timeline.advance(pts_s, 0, number / raw.video.fps)
            decoded = Frames.of([DecodedFrame(self._camera, number, pts_s, picture, time_s=time_s)])
            batch = self._stages.run(self._batches, decoded, self._stages.detectors[0])
            self._batches += 1
            if not batch:
                return None
            self._stages.finish(batch)
            self._pixels.lend(batch)
            is_fit = self._probes.run(batch, self._stages.labels)
            self._pixels.take_back()
        return batch.frames[0] if is_fit else None

    def interrupt(self) -> None:
        """The next frame does not follow the last. That is taken as a long outage: tracks end, ids and counts go on."""
        self._timeline.time_s += _FOR_EVER_S

    def _on_device(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._gpu is None else import_module("cupy").cuda.Device(self._gpu)

    def _upload(self, raw: RawFrame) -> Picture:
        cupy = import_module("cupy")
        runtime, size = cupy.cuda.runtime, sum(plane.size for plane in raw.planes)
        runtime.setDevice(self._gpu)  # gives a new thread its context
        memory: Any = self._uploaded
        if memory is None or memory.size < size:
            memory = self._uploaded = cupy.cuda.Memory(size)
        addresses, at, stream = [], memory.ptr, cupy.cuda.Stream.ptds
        for plane in raw.planes:
            runtime.memcpyAsync(at, plane.ctypes.data, plane.size, runtime.memcpyHostToDevice, stream.ptr)
            addresses.append(at)
            at += plane.size
        stream.synchronize()  # the engine reads it in a stream of its own
        return raw.picture(addresses)

    def close(self) -> None:
        self._resources.close()
        self._uploaded = None
