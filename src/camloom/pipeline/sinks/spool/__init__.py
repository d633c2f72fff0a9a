"""The queue on disk between a pipeline and a sink that has a thread of its own. It knows nothing of the sink."""

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from camloom.errors import OutputError, one_line
from camloom.pipeline.sinks.delivery import Delivery, Losses, frames_text
from camloom.pipeline.sinks.spool.segment import FileSegment, Segment, claim, sync

log = logging.getLogger("camloom")
MAX_BYTES = 1 << 30
MAX_MEMORY_BYTES = 32 << 20  # for what the disk does not take
FLUSH_S = 3.0  # how long the end of a run waits for a sink that is behind
FILES_FLUSH_S = 15.0  # the same with no live camera, when there may be no next run
SYNC_S = 1.0
_SEGMENTS = 64  # in a full spool
_MAX_SEGMENTS = 256  # each holds a descriptor
_DISK_RETRY_S = 10.0
_POLL_S = 0.05


@dataclass(eq=False, slots=True)
class Spooled:
    lines: bytes
    unsettled: int  # events
    segment: Segment
    end: int  # its offset there


class Spool:
    """A batch is put, taken once, and settled, whole or event by event. Until then a later run would take it again.

    When there is no room, the oldest batches that have not been taken are lost.
    """

    def __init__(self, title: str) -> None:
        self.problem: str | None = None  # set by the sink's thread
        self.ended_s: float | None = None  # when the run ended, if before `close`, so that sinks share one wait
        self.closed = threading.Event()
        self._title, self._losses = title, Losses(title)
        self.folder: Path | None = None
        self._changed = threading.Condition()
        self._segments: list[Segment] = []
        self._taken: deque[Spooled] = deque()  # from the oldest that is not settled
        self._sent = self._waiting = self._accepted = 0
        self._disk_problem, self._disk_failed_s = "it has no folder", -math.inf
        self._discarded_for = ""  # why a segment was last given up
        self._syncer = threading.Thread(target=self._sync_backlog, name="camloom-spool", daemon=True)

    def open(self, folder: Path) -> None:
        """Take over what earlier runs have left in the folder."""
        segments: list[FileSegment] = []
        try:
            for each in (folder.parent, folder):
                each.mkdir(0o700, parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):
                raise PermissionError("permission is denied")
            segments = claim(folder)
            damaged = sum(segment.recover() for segment in segments)
        except BaseException as error:
            for segment in segments:
                segment.close(delete=False)
            if isinstance(error, OSError):
                raise OutputError(
                    f'the spool "{folder}" cannot be used: {one_line(error)}; set state to a folder that can be written'
                ) from None
            raise
        with self._changed:
            self.folder = folder
            self._segments += segments
            self._waiting = self._accepted = sum(segment.unread for segment in segments)
            self._losses.add(damaged, f'an earlier run left a damaged file in "{folder}"')
            self._delete_delivered()
            self._make_room()
        if self._waiting:
            log.info("%s first gets %s that an earlier run has left", self._title, frames_text(self._waiting))
        self._syncer.start()

    def put(self, lines: bytes) -> None:
        """One batch of JSON lines. It is in the file when this returns, and the sink is never waited for."""
        if not (count := lines.count(b"\n")):
            return
        with self._changed:
            if self.closed.is_set():
                self._losses.add(count, "they came after the end of the run")
                return
            if not self._append_to_disk(lines, count):
                self._last_segment(Segment, MAX_MEMORY_BYTES // 8, Segment).append(lines, count)
            self._waiting, self._accepted = self._waiting + count, self._accepted + count
            self._make_room()
            self._changed.notify_all()

    def _append_to_disk(self, lines: bytes, count: int) -> bool:
        if not (folder := self.folder) or time.monotonic() - self._disk_failed_s < _DISK_RETRY_S:
            return False
        try:
            segment = self._last_segment(FileSegment, MAX_BYTES // _SEGMENTS, lambda: FileSegment.create(folder))
            segment.append(lines, count)
        except OSError as error:
            self._disk_problem = f'"{folder}" cannot be written: {one_line(error)}'
            if self._disk_failed_s == -math.inf:
                log.warning("frames for %s wait in memory while %s", self._title, self._disk_problem)
            self._disk_failed_s = time.monotonic()
            return False
        return True

    def _last_segment(self, kind: type[Segment], max_bytes: int, create: Callable[[], Segment]) -> Segment:
        if not self._segments or type(last := self._segments[-1]) is not kind or last.size >= max_bytes:
            self._segments.append(last := create())
            self._delete_delivered()
        return last

    def _make_room(self) -> None:
        while sum(segment.size for segment in self._segments) > MAX_BYTES or len(self._segments) > _MAX_SEGMENTS:
            why = f"its spool of {MAX_BYTES / 2**20:,g} MiB is full ({self.problem or 'it is too slow'})"
            self._discard(self._segments[0], why)
        while sum(segment.size for segment in self._segments if not segment.path) > MAX_MEMORY_BYTES:
            self._discard(next(segment for segment in self._segments if not segment.path), self._disk_problem)

    def _discard(self, segment: Segment, why: str) -> None:
        self._segments.remove(segment)
        self._discarded_for = why
        self._waiting -= segment.unread
        self._losses.add(segment.unread, why)
        segment.close(delete=True)

    def _delete_delivered(self) -> None:
        """All but the last segment, which is still being filled."""
        while len(self._segments) > 1 and not (first := self._segments[0]).unread:
            if self._taken and any(batch.segment is first for batch in self._taken):
                return
            self._segments.pop(0).close(delete=True)

    def lose(self, count: int, why: str) -> None:
        """Count events that could not even be serialized."""
        with self._changed:
            self._losses.add(count, why)

    def wait(self, backlog: int, worth_it: Callable[[], bool]) -> None:
        """Until no more than `backlog` events are unsettled, or it stops being worth it."""
        while self._waiting > backlog and worth_it():
            with self._changed:
                self._changed.wait_for(lambda: self._waiting <= backlog, _POLL_S)

    def take(self, timeout_s: float | None = 0) -> Spooled | None:
        """The next batch. None after the timeout, or once the spool is closed."""
        with self._changed:
            while self._changed.wait_for(lambda: self.closed.is_set() or self._next_segment(), timeout_s):
                if not (segment := self._next_segment()):
                    break
                lines, count = segment.read()
                self._taken.append(batch := Spooled(lines or b"", count, segment, segment.position))
                if lines:
                    return batch
                self.settle(batch, count, f'"{segment.path}" is damaged')
        return None

    def _next_segment(self) -> Segment | None:
        return next((segment for segment in self._segments if segment.unread), None)

    def settle(self, batch: Spooled, count: int, lost_because: str | None = None) -> None:
        """So many of the batch's events have been delivered, or never will be."""
        with self._changed:
            if self.closed.is_set():  # they have been left to the next run
                return
            batch.unsettled, self._waiting = batch.unsettled - count, self._waiting - count
            if lost_because:
                self._losses.add(count, lost_because)
            else:
                self._sent += count
            while self._taken and not self._taken[0].unsettled:
                if not (done := self._taken.popleft()).segment.is_closed:
                    done.segment.mark(done.end)
                self._delete_delivered()
            self._changed.notify_all()

    def _sync_backlog(self) -> None:
        """Only events that linger are forced to the disk, so a sink that keeps up costs no fsync."""
        accepted = 0
        while not self.closed.wait(SYNC_S):
            with self._changed:
                lingering, accepted = self._waiting > self._accepted - accepted, self._accepted
                files = [each for each in self._segments if isinstance(each, FileSegment)] if lingering else []
            for file in files:
                if file.synced < file.size:
                    file.synced = file.size
                    sync(file.path)

    def read(self) -> Delivery:
        with self._changed:
            return Delivery(self._sent, self._losses.count, self._waiting, self.problem)

    def close(self, only_files: bool, worth_it: Callable[[], bool]) -> None:
        """Wait a little for the sink, and on while it is worth it. What is unsettled then is left to the next run."""
        if self.closed.is_set():
            return
        deadline = (self.ended_s or time.monotonic()) + (FILES_FLUSH_S if only_files else FLUSH_S)
        try:
            self.wait(0, lambda: time.monotonic() < deadline or worth_it())
        finally:
            with self._changed:
                self.closed.set()
                self._leave()
                self._changed.notify_all()
            if self._syncer.ident:
                self._syncer.join(SYNC_S)

    def _leave(self) -> None:
        kept = 0
        self._losses.add(sum(batch.unsettled for batch in self._taken if batch.segment.is_closed), self._discarded_for)
        for segment in self._segments:
            left = segment.unread + sum(batch.unsettled for batch in self._taken if batch.segment is segment)
            if left and segment.path and segment.is_durable:
                kept += left
                sync(segment.path)
            else:
                self._losses.add(left, f'"{segment.path}" has been deleted' if segment.path else self._disk_problem)
            segment.close(delete=not left)
        self._waiting, self._segments = kept, []
        self._taken.clear()

    def shortfall(self) -> str | None:
        """Once it is closed: what the sink did not get, for the run's error."""
        parts = [self._losses.summary()]
        if self._waiting:
            parts.append(
                f"{self._title} has not taken {frames_text(self._waiting)} ({self.problem or 'it is too slow'}); "
                f'the next run delivers what waits in "{self.folder}"'
            )
        return "; ".join(filter(None, parts)) or None
