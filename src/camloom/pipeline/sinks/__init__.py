"""Where results go. A sink checks its target when it is made, and touches it only once it is started."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from camloom.config import Settings
from camloom.errors import OutputError
from camloom.pipeline.results import Frame
from camloom.pipeline.sinks.delivery import Delivery
from camloom.pipeline.sinks.events import EventWriter
from camloom.pipeline.sinks.mosaic import MosaicWriter
from camloom.pipeline.usercode import UserCode
from camloom.timing import Timer
from camloom.video.camera import Camera, DecodedFrame


class Sink(Protocol):
    def write(self, frames: Sequence[Frame], decoded: Sequence[DecodedFrame]) -> None: ...

    def close(self) -> None: ...


class Sinks:
    """All the outputs of a pipeline."""

    def __init__(self, settings: Settings) -> None:
        self._outputs = [Path(target) for target in (settings.out, settings.video) if target and target != "-"]
        if len({path.resolve() for path in self._outputs}) < len(self._outputs):
            raise OutputError(f'out and video are both "{self._outputs[0]}"; give each its own file')
        events = EventWriter(settings.out, settings.overwrite, settings.append) if settings.out else None
        self._mosaic = MosaicWriter(settings.video, settings.overwrite) if settings.video else None
        self._sinks: dict[str, Sink] = {name: x for name, x in (("events", events), ("video", self._mosaic)) if x}
        self.timers = {name: Timer() for name in self._sinks}
        self.user_code: list[UserCode] = []

    def protect(self, paths: Iterable[Path]) -> None:
        """Refuse an output that would replace one of these inputs."""
        if outputs := list(filter(os.path.isfile, self._outputs)):
            for path in filter(os.path.isfile, paths):
                for output in filter(path.samefile, outputs):
                    raise OutputError(f'the output "{output}" is also an input of this run; name another file')

    def start(self, cameras: Callable[[], list[Camera]], gpu: int | None) -> None:
        if self._mosaic:
            self._mosaic.attach(cameras, gpu)

    def write(self, frames: Sequence[Frame], decoded: Sequence[DecodedFrame]) -> None:
        for name, sink in self._sinks.items():
            start = Timer.start()
            sink.write(frames, decoded)
            self.timers[name].stop(start, len(frames))

    def deliveries(self) -> dict[str, Delivery]:
        return {}

    def close(self) -> None:
        with ExitStack() as closing:
            for sink in self._sinks.values():
                closing.callback(sink.close)
