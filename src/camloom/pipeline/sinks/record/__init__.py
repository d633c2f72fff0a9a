"""Evidence for events: a snapshot, which is on the disk before its event is published, and a clip."""

import os
import threading
import time
from itertools import compress
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from camloom.config.record import Record
from camloom.errors import OutputError, one_line
from camloom.files import written_whole
from camloom.pipeline.annotate import annotate
from camloom.pipeline.results import Frame, ZoneEvent
from camloom.pipeline.results.batch import Batch
from camloom.pipeline.results.pixels import fitted, shown
from camloom.pipeline.sinks.delivery import Delivery, Losses
from camloom.pipeline.sinks.names import UNSAFE, escaped
from camloom.pipeline.sinks.record.clips import Clips
from camloom.pipeline.sinks.record.janitor import Janitor
from camloom.video.frames import DecodedFrame

_MAX_WIDTH = 1920
_SWEEP_S, _SWEEP_SHARE = 60.0, 0.05  # the folder is swept after this time, or this share of its limit


class EvidenceRecorder:
    """A failure costs an event its evidence, and nothing else. It is counted."""

    def __init__(self, record: Record, font: str | None) -> None:
        self._record, self._font, self._folder = record, font, Path(record.to).absolute()
        nearest = next(path for path in (self._folder, *self._folder.parents) if os.path.lexists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise OutputError(f'record cannot write to "{record.to}": "{nearest}" is no folder that can be written')
        self.losses, self._made, self._problem = Losses("the recording"), 0, ""
        self.clips, self._janitor = Clips(record, self._folder, self._written), Janitor(self._folder, record.keep)
        self._unswept, self._is_due, self._is_closed = 0, threading.Event(), False
        self._thread = threading.Thread(target=self._keep_sweeping, name="camloom-janitor", daemon=True)

    def start(self, gpu: int | None) -> None:
        self._gpu = gpu
        self.clips.start()
        self._thread.start()

    def write(self, batch: Batch) -> None:
        if batch.has_events:
            for index in compress(range(len(batch)), map(attrgetter("events"), batch.frames)):
                events = batch.frames[index].events
                events = [x for x in events if isinstance(x, ZoneEvent) and x.type in self._record.when]
                if events:
                    self._note(batch, index, events)
        self.clips.advance(batch.decoded)

    def _note(self, batch: Batch, index: int, events: list[ZoneEvent]) -> None:
        frame, decoded, clip = batch.edit()[index], batch.decoded[index], None
        moment, camera = time.strftime("%Y-%m-%d/%H%M%S", time.gmtime()), decoded.camera
        name = f"{escaped(camera.name, UNSAFE)}/{moment}_{camera.run}_{decoded.number}"
        try:
            self._snap(self._folder / f"{name}.jpg", frame, decoded, events)
        except (OSError, OutputError) as error:
            self._written(0, one_line(error), True)
            return
        if not decoded.file and not (clip := self.clips.include(batch.decoded, index, f"{name}.mp4")):
            self._written(0, "too many clips are under way", True)
        for event in events:
            event.snapshot, event.clip = f"{name}.jpg", clip

    def _snap(self, path: Path, frame: Frame, decoded: DecodedFrame, events: list[ZoneEvent]) -> None:
        """Only the events' objects get a box."""
        tracks = [event.track_id for event in events]
        frame = replace(frame, objects=[found for found in frame.objects if found.track_id in tracks])
        picture = shown(decoded, self._gpu, *fitted(decoded, _MAX_WIDTH))
        image = annotate(*picture, frame, source=decoded.camera.source, font=self._font)
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as partial:
            image.save(partial, "JPEG", quality=85)
        self._written(path.stat().st_size, None, True)

    def _written(self, size: int, problem: str | None, is_complete: bool) -> None:
        self._unswept, self._made = self._unswept + size, self._made + (is_complete and not problem)
        self._problem = problem or ("" if is_complete else self._problem)
        if problem:
            self.losses.add(1, f"a snapshot or clip cannot be made: {problem}")
        if problem or (isinstance(self._record.keep, int) and self._unswept > _SWEEP_SHARE * self._record.keep):
            self._is_due.set()

    def _keep_sweeping(self) -> None:
        while not self._is_closed:
            self._unswept = 0
            self._janitor.sweep(self.clips.unfinished)
            self._is_due.wait(_SWEEP_S)
            self._is_due.clear()
            time.sleep(0 if self._is_closed else 0.2)

    def delivery(self) -> Delivery:
        return Delivery(self._made, self.losses.count, len(self.clips.unfinished), self._problem or None)

    def close(self) -> None:
        """Complete the clips. It needs the cameras' reader processes."""
        if not self._is_closed:
            self.clips.close()
            self._is_closed = True
            self._is_due.set()
            if self._thread.ident:
                self._thread.join()
                self._janitor.sweep(())
