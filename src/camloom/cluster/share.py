"""A worker's share of the cameras: an ordinary pipeline whose results wait for the driver."""

import threading
import time
from pathlib import Path
from typing import Any

from camloom.cluster.messages import Progress, Reply
from camloom.errors import ArgumentError, OutputError, one_line
from camloom.heads.labels import Labels
from camloom.pipeline import CameraStats, Pipeline
from camloom.pipeline.analysis import Batch
from camloom.pipeline.sinks.events import NOT_JSON, new_encoder, spelt_out
from camloom.pipeline.stats import is_over
from camloom.video.camera import Camera
from camloom.video.messages import Source

# Results that the driver has not fetched. Beyond either, the pipeline waits as it does for any slow reader.
_MAX_BYTES, _MAX_AGE_S = 8 << 20, 0.25
_SWEEP_S = 0.05


class Share(Pipeline):
    def __init__(self, **settings: Any) -> None:
        self.wants_events = True
        self.cameras: dict[int, Camera] = {}
        self._changed, self._encoder = threading.Condition(), new_encoder()
        self._lines: list[bytes] = []
        self._reached: dict[Camera, tuple[int, int, Any]] = {}  # its last frame, how many, and its zones' counts
        self._left: dict[int, CameraStats] = {}
        self._oldest_s = self._swept_s = 0.0
        super().__init__(keep_open=True, **settings)

    @property
    def classes(self) -> tuple[Labels, int | None]:
        return self._analysis.model.labels, self._analysis.model.head.class_count

    def take_on(self, token: int, name: str, source: Source) -> None:
        with self._changed:
            try:
                self.cameras[token] = self._intake.add(name, source)
            except ArgumentError as error:  # the next sweep reports it, unless the pipeline has just ended
                self.cameras[token] = refused = Camera(token, name, source, source.live)
                refused.state, refused.problem = "failed", str(error)

    def spare(self, inputs: list[Path]) -> None:
        self._sinks.protect(inputs)

    def let_go(self, token: int) -> None:
        with self._changed:
            if (camera := self.cameras.get(token)) in self._intake.cameras:
                self.remove_camera(camera.name)

    def fetch(self) -> Reply:
        """All that has gathered. Events and progress are taken together, which is what makes a move exact."""
        with self._changed:
            tokens = {camera: token for token, camera in self.cameras.items()}
            progress = {
                tokens[camera]: Progress(frame, count, camera.regular, _next_id(camera), counts, camera.live)
                for camera, (frame, count, counts) in self._reached.items()
            }
            reply = Reply(b"".join(self._lines), progress, self._left)
            for token in self._left:
                del self.cameras[token]
            self._lines, self._reached, self._left = [], {}, {}
            self._changed.notify()
        return reply

    def _writes_json(self) -> bool:
        return True

    def _publish(self, batch: Batch) -> bool:
        self._sinks.has_other_readers = self.wants_events
        if not super()._publish(batch):
            self._sweep()
            return False
        try:
            lines = self._encoder.encode_lines(spelt_out(batch.frames, batch.spelled)) if self.wants_events else b""
        except NOT_JSON as error:
            raise OutputError(f"a probe has put in what JSON cannot hold ({one_line(error)})") from None
        with self._changed:
            self._changed.wait_for(self._has_room)
            self._oldest_s = self._oldest_s if self._lines else time.monotonic()
            self._lines += [lines] if lines else []
            for decoded, frame in zip(batch.decoded, batch.frames, strict=True):
                before = self._reached.get(decoded.camera)
                self._reached[decoded.camera] = decoded.number, before[1] + 1 if before else 1, frame.counts
        self._sweep()
        return True

    def _has_room(self) -> bool:
        is_fresh = time.monotonic() - self._oldest_s < _MAX_AGE_S
        return not self._lines or (is_fresh and sum(map(len, self._lines)) < _MAX_BYTES)

    def _idle(self) -> None:
        super()._idle()
        self._sweep()

    def _sweep(self) -> None:
        """Note the cameras that are through. Only the thread that publishes knows that no event of theirs is due."""
        if (now := time.monotonic()) - self._swept_s < _SWEEP_S:
            return
        self._swept_s = now
        with self._changed:
            for token, camera in self.cameras.items():
                if is_over(camera):
                    self._left[token] = CameraStats.of(camera)
                    self.let_go(token)

    def _raise_failures(self) -> None:
        """The driver does."""


def _next_id(camera: Camera) -> int:
    return camera.past.tracks.next_id if camera.past and camera.past.tracks is not None else 0
