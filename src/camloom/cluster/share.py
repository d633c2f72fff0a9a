"""A worker's share of the cameras: an ordinary pipeline whose results wait for the driver."""

import dataclasses
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from camloom.cluster.bundle import Bundle
from camloom.cluster.messages import Progress, Reply, Started
from camloom.config import Settings
from camloom.config.settings import convert
from camloom.errors import ArgumentError, CamloomError, OutputError, one_line
from camloom.pipeline.local import LocalRunner
from camloom.pipeline.results.batch import Batch
from camloom.pipeline.runner import MODEL_KEYS, read_arguments
from camloom.pipeline.sinks.lines import with_events
from camloom.pipeline.stats import CameraStats, is_over
from camloom.video.camera import Camera
from camloom.video.source import Source

# Results that the driver has not fetched. Beyond either, the pipeline waits as it does for any slow reader.
_MAX_BYTES, _MAX_AGE_S = 8 << 20, 0.25
_SWEEP_S = 0.05
_COUNTS: Any = msgspec.json.Decoder(msgspec.defstruct("Counts", [("counts", Any, None)]))


class Share(LocalRunner):
    def __init__(self, model: Any, head: Any = None, **settings: Any) -> None:
        self.wants_events = True
        self.by_token: dict[int, Camera] = {}
        self._changed = threading.Condition()
        self._lines: list[bytes] = []
        self._counted: Counter[Camera] = Counter()
        self._last: dict[Camera, tuple[int, bytes]] = {}  # its frame's number and event
        self._left: dict[int, CameraStats] = {}
        self._oldest_s = self._swept_s = 0.0
        super().__init__(*read_arguments(model, head, None, settings | {"keep_open": True}))

    def _keeps_history(self, settings: Settings) -> bool:
        """The driver does."""
        return False

    def update(self, token: int, source: Source) -> None:
        with self._changing, suppress(ArgumentError, KeyError):  # it has ended meanwhile
            camera = self.by_token[token]
            resume = replace(camera.source.resume, counts=source.resume.counts)
            self._update(camera.name, replace(source, resume=resume))

    def take_on(self, token: int, name: str, source: Source) -> None:
        with self._changing, self._changed:
            try:
                self._stages.check({name: source})
                self.by_token[token] = self._camera_set.add(name, source)
            except ArgumentError as error:  # the next sweep reports it, unless the pipeline has just ended
                self.by_token[token] = refused = Camera(token, name, source, source.live)
                refused.connection.state, refused.connection.problem = "failed", str(error)

    def spare(self, inputs: list[Path]) -> None:
        self._sinks.protect(inputs)

    def let_go(self, token: int) -> None:
        with self._changed:
            if (camera := self.by_token.get(token)) and self._camera_set.get(camera.name) is camera:
                self.remove_camera(camera.name)

    def fetch(self) -> Reply:
        """All that has gathered. Events and progress are taken together, which is what makes a move exact."""
        with self._changed:
            tokens = {camera: token for token, camera in self.by_token.items()}
            progress = {
                tokens[camera]: Progress(
                    frame,
                    self._counted[camera],
                    camera.counters.regular,
                    camera.past.next_id,
                    _COUNTS.decode(line).counts,
                    camera.live,
                )
                for camera, (frame, line) in self._last.items()
            }
            reply = Reply(b"".join(self._lines), progress, self._left)
            for token in self._left:
                del self.by_token[token]
            self._lines, self._counted, self._last, self._left = [], Counter(), {}, {}
            self._changed.notify()
        return reply

    def _publish(self, batch: Batch) -> bool:
        self._sinks.has_other_readers = self.wants_events
        if not super()._publish(batch):
            self._sweep()
            return False
        lines, left_out, why = batch.serialize()
        if left_out:
            raise OutputError(why)
        cameras, numbers = batch.decoded.cameras, batch.decoded.rows["number"].tolist()
        with self._changed:
            self._changed.wait_for(self._has_room)
            self._oldest_s = self._oldest_s if self._lines else time.monotonic()
            self._lines += [lines] if self.wants_events else [with_events(lines)] * batch.has_events
            self._counted.update(cameras)
            self._last.update(zip(cameras, zip(numbers, lines.splitlines(), strict=True), strict=True))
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
            over = {token: camera for token, camera in self.by_token.items() if is_over(camera)}
        if not over:
            return
        self._sinks.idle()  # completes their videos, before the driver hears that they have ended
        with self._changed:
            for token, camera in over.items():
                if self.by_token.get(token) is camera:  # or the driver has heard it meanwhile
                    self._left[token] = CameraStats.of(camera)
                    self.let_go(token)

    def _raise_failures(self) -> None:
        """The driver does."""


class Swap:
    """A worker's part in a swap of the model. None installs the new one before all have loaded it."""

    def __init__(self, share: Share, number: int, bundle: Bundle, scratch: str) -> None:
        self.number, self.verdict = number, Future[bool]()
        self.answer: Started | str | None = None
        self._folder = tempfile.TemporaryDirectory(dir=scratch)
        threading.Thread(target=self._run, args=(share, bundle), name="camloom-swap", daemon=True).start()

    def _run(self, share: Share, bundle: Bundle) -> None:
        try:
            values = bundle.unpack(Path(self._folder.name))
            settings = dataclasses.replace(share.settings, **{key: convert(key, values[key]) for key in MODEL_KEYS})
            with share.loaded(values["model"], settings) as new:
                self.answer = Started(str(new.engine), new.engine.reason, new.catalogue, [])
                if self.verdict.result():
                    new.install()
        except Exception as error:
            self.answer = (
                str(error) if isinstance(error, CamloomError) else f"{type(error).__name__}: {one_line(error)}"
            )
