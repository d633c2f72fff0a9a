"""A camera as the driver knows it: its counters over all the workers that it has been on, and where to go on."""

import math
import re
from dataclasses import replace
from typing import Any

import msgspec

from camloom.cluster.messages import Progress
from camloom.pipeline.model.tiling import view_count
from camloom.pipeline.stats import CameraStats
from camloom.video.camera import Camera
from camloom.video.source import Resume, Source

# A worker that dies may have given out ids that the driver has not heard of, though never this many.
_ID_STEP = 1_000_000
_UNSETTLED = 128  # frames, within which a worker may not yet have noticed that a stream is irregular
_USUAL_SIZE = 1280, 720
_SUMMED = ("received", "skipped", "dropped", "errors", "reconnects")


class RemoteCamera(Camera):
    """`processed` counts the events that have reached the driver. The other counts are up to a second old."""

    member: Any = None  # the worker that has it
    bound_for: Any = None  # the one that will, once that has let it go
    removed: bool = False
    moves: int = 0
    gap_s: float = 0.0
    deaths: int = 0  # of its workers, since its last frame
    queued: int = 0
    counts: Any = None
    next_frame: int = 0
    next_id: int = 0
    heard_s: float = 0.0  # when its last event came
    silent_since_s: float | None = None  # it was running when it lost its worker
    lost: int = 0  # frames that were on their way then
    before: CameraStats | None = None  # its counters when it came to this worker

    @property
    def load(self) -> float:
        """In frames of 720p a second. Half of such a frame's cost is taken to be its decoding. A tile is inferred."""
        fps = self.connection.source_fps if self.live else 30.0
        inferred = min(fps / (self.source.interval + 1), self.source.max_fps or fps)
        size = self.connection.size or _USUAL_SIZE
        views = view_count(*size, self.source.tile)
        return (inferred * views + fps * math.prod(size) / math.prod(_USUAL_SIZE)) / 2

    def stats(self) -> CameraStats:
        worker, stats = self.member.name if self.member else None, CameraStats.of(self)
        return replace(
            stats, waiting=self.queued, counts=self.counts, worker=worker, moves=self.moves, gap_s=self.gap_s
        )

    def arrive(self, member: Any, now_s: float) -> Source:
        """The source that takes it on from its last event."""
        self.member, self.bound_for, self.before = member, None, CameraStats.of(self)
        if not self.moves:
            return msgspec.structs.replace(self.source, resume=Resume(run=self.run, counts=self.source.resume.counts))
        if self.live and self.heard_s:  # beyond any number that a dead worker may have sent to a broker
            self.next_frame += math.ceil((now_s - self.heard_s) * self.connection.source_fps)
        first_id = self.next_id = (self.next_id // _ID_STEP + 1 + (self.next_id % _ID_STEP > _ID_STEP // 2)) * _ID_STEP
        skippable = 0 if self.live else max(min(self.counters.regular, self.next_frame - _UNSETTLED), 0)
        counts = (self.source.resume.counts or {}) | _whole(self.counts)
        resume = Resume(self.next_frame, self.live, skippable, self.counters.processed, first_id + 1, self.run, counts)
        return msgspec.structs.replace(self.source, resume=resume)

    def close_gap(self, now_s: float, fresh: int = 0) -> None:
        """A live camera has lost what it sent meanwhile, but for the `fresh` frames that end the gap."""
        if self.silent_since_s is None:
            return
        gap_s, self.silent_since_s = now_s - self.silent_since_s, None
        self.gap_s += gap_s
        if self.live and (before := self.before):
            missed = max(round(gap_s * self.connection.source_fps) - self.lost - fresh, 0)
            dropped = round(missed * self.source.wanted_share(self.connection.source_fps))
            self.counters.received, self.counters.shed = self.counters.received + missed, self.counters.shed + dropped
            self.counters.skipped += missed - dropped
            counts = {"received": missed, "dropped": dropped, "skipped": missed - dropped}
            sums: dict[str, Any] = {key: getattr(before, key) + count for key, count in counts.items()}
            self.before = replace(before, **sums)

    def advance(self, progress: Progress, now_s: float) -> None:
        self.counters.live = progress.live
        self.close_gap(now_s, progress.count)
        self.counters.received = max(
            self.counters.received,
            self.counters.processed + progress.count + self.counters.skipped + self.counters.shed,
        )
        self.counters.processed += progress.count
        self.next_frame, self.next_id = progress.frame + 1, max(self.next_id, progress.next_id)
        self.counters.regular, self.counts, self.heard_s, self.deaths = progress.regular, progress.counts, now_s, 0
        if self.connection.state == "connecting":
            self.connection.state, self.connection.problem = "running", None

    def note(self, stats: CameraStats, source_fps: float | None = None) -> None:
        """Its present worker's counters. That it has ended counts only once its last event is here."""
        before = self.before or stats
        if stats.video:
            self.counters.live, self.connection.video, self.connection.total = stats.live, stats.video, stats.total
            size = re.search(r"(\d+)x(\d+)", stats.video)
            self.connection.size = (int(size[1]), int(size[2])) if size else None
            self.connection.source_fps = min(source_fps or self.connection.source_fps, 240)
        if stats.state in ("running", "reconnecting"):
            self.connection.state, self.connection.problem = stats.state, stats.problem
        if self.live:
            values = {key: getattr(before, key) + getattr(stats, key) for key in _SUMMED}
        else:  # the worker counts from the file's start, and has skipped what was processed before
            values = {key: getattr(stats, key) for key in _SUMMED} | {"skipped": stats.skipped - before.processed}
        for key, value in values.items():
            name = "shed" if key == "dropped" else key
            setattr(self.counters, name, max(getattr(self.counters, name), value))
        self.counters.received = max(
            self.counters.received, self.counters.processed + self.counters.skipped + self.counters.shed
        )
        self.queued = stats.waiting

    def depart(self, why: str) -> None:
        """A file's frames that were on their way will come again. A live camera's are lost."""
        if self.connection.state == "running" and self.heard_s and self.silent_since_s is None:
            self.silent_since_s, self.lost = self.heard_s, 0
        if self.live:
            lost = CameraStats.of(self).in_flight
            self.counters.shed, self.lost = self.counters.shed + lost, self.lost + lost
        self.member, self.queued, self.moves = None, 0, self.moves + 1
        self.connection.state, self.connection.problem = "connecting", why

    def end(self, problem: str | None = None) -> None:
        self.counters.skipped += CameraStats.of(self).in_flight
        self.member, self.queued = None, 0
        self.connection.state, self.connection.problem = "failed" if problem else "finished", problem


def _whole(counts: Any) -> dict[str, dict[str, int]]:
    """Those that are still counts, whatever a probe has done to them."""
    try:
        return msgspec.convert(counts or {}, dict[str, dict[str, int]])
    except msgspec.ValidationError:
        return {}
