"""Where results go. A sink checks its target when it is made, and touches it only once it is started."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Protocol

from camloom.config import Settings
from camloom.config.state import state_folder
from camloom.errors import ArgumentError, OutputError, without_secrets
from camloom.pipeline.annotate.fonts import check_font
from camloom.pipeline.hooks.user_code import UserCode
from camloom.pipeline.results.batch import Batch
from camloom.pipeline.sinks.delivery import Delivery, DirectOutput
from camloom.pipeline.sinks.events import EventWriter
from camloom.pipeline.sinks.function import FunctionSink
from camloom.pipeline.sinks.mqtt import MqttSink
from camloom.pipeline.sinks.names import CAMERA
from camloom.pipeline.sinks.record import EvidenceRecorder
from camloom.pipeline.sinks.spool import Spool
from camloom.pipeline.sinks.tables.csv import CsvWriter
from camloom.pipeline.sinks.tables.ledger import Ledger
from camloom.pipeline.sinks.tables.sqlite import SqliteWriter
from camloom.pipeline.sinks.video.mosaic import MosaicWriter
from camloom.pipeline.sinks.video.recordings import Recordings
from camloom.pipeline.sinks.webhook import WebhookSink
from camloom.timing import Start, Timer
from camloom.video.camera import Camera

log = logging.getLogger("camloom")


class SpooledSink(Protocol):
    """It puts batches of JSON lines into its spool, and a thread of its own takes them out."""

    spool: Spool
    identity: str  # of the destination, without secrets; it chooses the state folder when none is set
    folder_name: str  # of its spool in the state folder

    def start(self) -> None: ...

    def write(self, lines: bytes) -> None: ...

    def delivery(self) -> Delivery: ...

    def close(self) -> None: ...


# By the setting that turns each on. Each gets the settings, and a function that says whether files may wait for it.
SPOOLED: dict[str, Callable[[Settings, Callable[[], bool]], SpooledSink]] = {"mqtt": MqttSink, "webhook": WebhookSink}
# By the suffix of `out`. Any other gets JSON Lines, unless it is among those that people would take for something else.
WRITERS: dict[str, Callable[[str, Settings], EventWriter | SqliteWriter]] = {".csv": CsvWriter}
WRITERS |= dict.fromkeys((".sqlite", ".sqlite3", ".db"), SqliteWriter)
_OTHER_FORMATS = (
    ".parquet .arrow .feather .orc .avro .h5 .hdf5 .npy .npz .pkl .pickle .pt .duckdb .sql .xlsx .xls .ods .tsv .xml "
    ".html .yaml .yml .toml .msgpack .pb .pdf .gz .zip .zst .bz2 .xz .tar .mp4 .mkv .mov .avi .webm .jpg .jpeg .png"
)


class Sinks:
    """All the outputs of a pipeline. Files are written by the caller's thread, the others by their own.

    An output that fails does not stop the others. `close` raises OutputError for whatever was not delivered.
    """

    def __init__(self, settings: Settings) -> None:
        _check_combinations(settings)
        font = check_font(settings.font) if settings.font else None
        self._files = [Path(x).absolute() for x in (settings.out, settings.video) if x and x != "-"]
        if len({path.resolve() for path in self._files}) < len(self._files):
            raise OutputError(f'out and video are both "{settings.out}"; give each its own file')
        self._cameras: Callable[[], list[Camera]] = list
        self._live = False  # a frame of the last batch was
        self._settings = settings
        # Whether the results also go elsewhere, so that the run has a purpose when every output has failed.
        self.has_other_readers = bool(settings.serve)
        self._events = _writer_for(settings.out, settings) if settings.out else None
        self.recorder = EvidenceRecorder(settings.record, font) if settings.record else None
        self.ledger: Ledger | None = None  # its runner's
        self._video: MosaicWriter | Recordings | None = None
        self._direct: dict[str, DirectOutput] = {"events": DirectOutput("the events file")} if self._events else {}
        self._spooled: dict[str, SpooledSink] = {}
        self._failures: dict[str, str] = {}  # to complete a file
        self._closed = self._has_raised = False
        self._outer_error: BaseException | None = None
        if settings.video:
            kind = Recordings if CAMERA in settings.video else MosaicWriter
            self._video = kind(settings.video, settings.overwrite, font)
            self._direct["video"] = DirectOutput("the video")
        self._spooled |= {
            key: kind(settings, self._may_wait) for key, kind in SPOOLED.items() if getattr(settings, key)
        }
        self._write_timers = {name: Timer() for name in (*self._direct, *self._spooled)}
        self._write_timers |= {"record": Timer()} if self.recorder else {}
        self.user_code: list[UserCode] = []
        for function in settings.sink or ():
            self.user_code.append(code := UserCode("sink", function, self._spooled))
            self._spooled[code.stage] = FunctionSink(code, self._may_wait)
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
        self._cameras, self._outer_error = cameras, sys.exc_info()[1]
        if self._video:
            self._video.attach(cameras, gpu)
        if self.ledger:
            self.ledger.start()
        if self.recorder:
            self.recorder.start(gpu)
        for sink in self._spooled.values():
            sink.spool.open(state_folder(self._settings, sink.identity) / "spool" / sink.folder_name)
            sink.start()

    def _may_wait(self) -> bool:
        """Only while there is no live camera to hold up."""
        return not self._live and not any(camera.live for camera in self._cameras())

    def write(self, batch: Batch) -> None:
        if self._spooled:
            self._live = batch.decoded.has_live
        if self.recorder:  # first, since it names its files in the events
            start = Timer.start()
            self.recorder.write(batch)
            self._write_timers["record"].stop(start, len(batch))
        if self._events or self._spooled or (self.ledger and batch.has_events):
            start = Timer.start()
            lines, left_out, why = batch.serialize()
            if left_out:
                self._lose(left_out, why)
            self._write_lines(lines, len(batch) - left_out, start)
        if self._video:
            start, count = Timer.start(), len(batch)
            self._direct["video"].write(
                count, partial(self._video.write, batch.frames, list(batch.decoded)), lambda: count, self._is_alone
            )
            self._write_timers["video"].stop(start, count)
        self._check_purpose()

    def relay(self, lines: bytes) -> None:
        """For events that were serialized elsewhere."""
        self._write_lines(lines, lines.count(b"\n"), Timer.start())
        self._check_purpose()

    def _write_lines(self, lines: bytes, count: int, start: Start) -> None:
        """Spools first, so that no kill leaves an event in the file that a sink never gets.

        The first timer includes what has passed since `start`, which is the serializing.
        """
        if not count:
            return
        if self.ledger:
            self.ledger.write(lines)
        for name, sink in self._spooled.items():
            sink.write(lines)
            start = timer.stop(start, count) if (timer := self._write_timers.get(name)) else Timer.start()
        if events := self._events:
            self._direct["events"].write(count, partial(events.write, lines), lambda: events.unwritten, self._is_alone)
            self._write_timers["events"].stop(start, count)

    def _lose(self, count: int, why: str) -> None:
        if self._events:
            self._direct["events"].losses.add(count, why)
        for sink in self._spooled.values():
            sink.spool.lose(count, why)

    def _may_go_on(self) -> bool:
        """Whether the results still go somewhere when every file has failed. Each camera's video fails on its own."""
        has_several_videos = isinstance(self._video, Recordings) and len(self._cameras()) > 1
        return bool(self._spooled or self.recorder) or self.has_other_readers or has_several_videos

    def _is_alone(self) -> bool:
        return len(self._direct) == 1 and not self._may_go_on()

    def _check_purpose(self) -> None:
        """End a run whose results no longer go anywhere."""
        problems = [output.problem or "" for output in self._direct.values()]
        if problems and all(problems) and not self._may_go_on():
            self._has_raised = True
            raise OutputError("; ".join(problems))

    def idle(self) -> None:
        """Between batches, in the thread that writes."""
        if self.recorder:
            self.recorder.clips.sweep()
        had_failed = bool(self._failures)
        self.complete_videos()
        if self._failures and not had_failed:
            log.warning("%s; the run goes on", self._failures["video"])

    def complete_videos(self) -> None:
        """Those of cameras that have ended. `close` raises a failure."""
        if isinstance(self._video, Recordings):
            try:
                self._video.finish_ended()
            except OutputError as error:
                self._failures["video"] = str(error)

    def pause(self) -> bool:
        """Let go of the events file until the next batch. False if an output can only be completed by `close`."""
        has_lost = any(x.losses.count for x in self._direct.values())
        if self._video or self._spooled or self.recorder or self._settings.ray or has_lost:
            return False
        if self.ledger:
            self.ledger.flush()
        if self._events:
            self._events.close()
        return True

    def deliveries(self) -> dict[str, Delivery]:
        """A file is listed once it has lost frames."""
        failed = {name: output.delivery() for name, output in self._direct.items() if output.losses.count}
        failed |= {"record": self.recorder.delivery()} if self.recorder else {}
        return failed | {name: sink.delivery() for name, sink in self._spooled.items()}

    def close(self) -> None:
        """The files first, so that an impatient second signal finds them complete."""
        if self._closed:
            return
        self._closed, ending = True, sys.exc_info()[1]
        with ExitStack() as closing:
            for sink in reversed(self._spooled.values()):
                sink.spool.ended_s = time.monotonic()
                closing.callback(sink.close)
            for each in (keepers := [x for x in (self.recorder, self.ledger) if x is not None]):
                closing.callback(each.close)
            for name, file in (("video", self._video), ("events", self._events)):
                if file:
                    closing.callback(self._close_file, name, file)
        losses = [] if self._has_raised else [output.shortfall() for output in self._direct.values()]
        shortfalls = [sink.spool.shortfall() for sink in self._spooled.values()]
        shortfalls += [each.losses.summary() for each in keepers]
        if text := "; ".join(filter(None, [*losses, *self._failures.values(), *shortfalls])):
            if isinstance(ending, Exception) and ending is not self._outer_error:  # which must not be hidden
                log.warning("%s", without_secrets(text))
            else:
                raise OutputError(text)

    def _close_file(self, name: str, file: EventWriter | SqliteWriter | MosaicWriter | Recordings) -> None:
        try:
            file.close()
        except OutputError as error:
            if str(error) != self._direct[name].problem:
                self._failures[name] = str(error)


def _writer_for(out: str, settings: Settings) -> EventWriter | SqliteWriter:
    if (suffix := Path(out).suffix.lower()) in _OTHER_FORMATS.split():
        raise OutputError(f'out is "{out}", but camloom writes no {suffix} files; use .jsonl, .csv or .sqlite')
    return WRITERS.get(suffix, EventWriter)(out, settings)


def _check_combinations(settings: Settings) -> None:
    rotating = [key for key in ("rotate_bytes", "rotate_every") if getattr(settings, key) is not None]
    if settings.rotate_keep is not None and not rotating:
        raise ArgumentError("rotate_keep is set, but nothing rotates; add rotate_bytes or rotate_every")
    if rotating and not settings.out:
        raise ArgumentError(f"{rotating[0]} is set, but there is no events file to rotate; add out")
    if settings.webhook_secret and not settings.webhook:
        raise ArgumentError("webhook_secret is set, but there is no webhook; add one")
    if settings.mqtt_send != "all" and not settings.mqtt:
        raise ArgumentError("mqtt_send is set, but there is no broker; add mqtt")
