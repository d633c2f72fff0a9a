"""Where results go. A sink checks its target when it is made, and touches it only once it is started."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from msgspec import Raw

from camloom.config import Settings
from camloom.errors import ArgumentError, OutputError
from camloom.pipeline.annotate.fonts import check_font
from camloom.pipeline.results import Frame
from camloom.pipeline.sinks.delivery import Delivery
from camloom.pipeline.sinks.events import EventWriter, spelt_out
from camloom.pipeline.sinks.function import FunctionSink
from camloom.pipeline.sinks.mosaic import MosaicWriter
from camloom.pipeline.sinks.mqtt import MqttSink
from camloom.pipeline.sinks.names import CAMERA
from camloom.pipeline.sinks.recordings import Recordings
from camloom.pipeline.usercode import UserCode
from camloom.timing import Timer
from camloom.video.camera import Camera, DecodedFrame


class Sink(Protocol):
    def write(self, frames: Sequence[Frame], decoded: Sequence[DecodedFrame]) -> None: ...

    def close(self) -> None: ...


class Sinks:
    """All the outputs of a pipeline. Files are written by the caller's thread, the others by their own."""

    def __init__(self, settings: Settings) -> None:
        _check_combinations(settings)
        font = check_font(settings.font) if settings.font else None
        self._files = [Path(x).absolute() for x in (settings.out, settings.video) if x and x != "-"]
        if len({path.resolve() for path in self._files}) < len(self._files):
            raise OutputError(f'out and video are both "{settings.out}"; give each its own file')
        self._cameras: Callable[[], list[Camera]] = list
        self._live = False  # a frame of the last batch was
        self._sinks: dict[str, Sink] = {}
        self._buffered: dict[str, MqttSink | FunctionSink] = {}
        self._video: MosaicWriter | Recordings | None = None
        if settings.out:
            self._sinks["events"] = EventWriter(settings.out, settings)
        if settings.video:
            kind = Recordings if CAMERA in settings.video else MosaicWriter
            self._sinks["video"] = self._video = kind(settings.video, settings.overwrite, font)
        if settings.mqtt:
            self._sinks["mqtt"] = self._buffered["mqtt"] = MqttSink(settings.mqtt, settings.mqtt_send, self._may_wait)
        self._write_timers = {name: Timer() for name in self._sinks}
        self.user_code: list[UserCode] = []
        for function in settings.sink or ():
            self.user_code.append(code := UserCode("sink", function, self._sinks))
            self._sinks[code.stage] = self._buffered[code.stage] = FunctionSink(code, self._may_wait)
        self.timers = self._write_timers | {code.stage: code.timer for code in self.user_code}

    def protect(self, paths: Iterable[Path]) -> None:
        """Refuse an output that would replace one of these inputs. A camera's own video takes another name instead."""
        files = list(filter(os.path.isfile, self._files))
        if files or isinstance(self._video, Recordings):
            for path in filter(os.path.isfile, paths):
                if any(map(path.samefile, files)):
                    raise OutputError(f'the output "{path}" is also an input of this run; name another file')
                if isinstance(self._video, Recordings):
                    self._video.spare(path)

    def start(self, cameras: Callable[[], list[Camera]], gpu: int | None) -> None:
        self._cameras = cameras
        if isinstance(self._video, MosaicWriter):
            self._video.attach(cameras, gpu)
        elif self._video:
            self._video.attach(gpu)
        for sink in self._buffered.values():
            sink.start()

    def _may_wait(self) -> bool:
        """Only while there is no live camera to hold up."""
        return not self._live and not any(camera.live for camera in self._cameras())

    def write(self, frames: Sequence[Frame], decoded: Sequence[DecodedFrame], spelled: list[Raw] | None = None) -> None:
        """`spelled` is each frame's objects as JSON, which saves the events file the work."""
        if self._buffered:
            self._live = any(frame.camera.live for frame in decoded)
        for name, sink in self._sinks.items():
            start = Timer.start()
            sink.write(spelt_out(frames, spelled) if name == "events" else frames, decoded)
            if timer := self._write_timers.get(name):
                timer.stop(start, len(frames))

    def relay(self, lines: bytes, frames: Sequence[Frame]) -> None:
        """For events that were made elsewhere. Only functions need them as `frames` too."""
        for name, sink in self._sinks.items():
            if isinstance(sink, EventWriter):
                start = Timer.start()
                sink.write_lines(lines)
                self._write_timers[name].stop(start, len(frames) or lines.count(b"\n"))
            else:
                sink.write(frames, ())

    def idle(self) -> None:
        """While no batch comes, in the thread that writes: completes the videos of cameras that have ended."""
        if isinstance(self._video, Recordings):
            self._video.finish_ended()

    def deliveries(self) -> dict[str, Delivery]:
        return {name: sink.delivery() for name, sink in self._buffered.items()}

    def close(self) -> None:
        """The files first, so that an impatient second signal finds them complete."""
        with ExitStack() as closing:
            for sink in reversed(self._sinks.values()):
                closing.callback(sink.close)


def _check_combinations(settings: Settings) -> None:
    rotating = [key for key in ("rotate_bytes", "rotate_every") if getattr(settings, key) is not None]
    if settings.rotate_keep is not None and not rotating:
        raise ArgumentError("rotate_keep is set, but nothing rotates; add rotate_bytes or rotate_every")
    if rotating and not settings.out:
        raise ArgumentError(f"{rotating[0]} is set, but there is no events file to rotate; add out")
    if settings.mqtt_send != "all" and not settings.mqtt:
        raise ArgumentError("mqtt_send is set, but there is no broker; add mqtt")
