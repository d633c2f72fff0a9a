"""The clips that are under way. Their cameras' reader processes write them; this says how far."""

import math
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from camloom.config.record import Record
from camloom.pipeline.stats import is_over
from camloom.video.camera import Camera
from camloom.video.frames import Frames
from camloom.video.ipc.messages import ClipCut

LAG_S = 5.0  # that a live camera's buffer allows between a packet and the order for its clip
MAX_CLIP_S = 300.0  # from its first event to its last
_MAX_CLIPS, _MAX_FOR_FILES = 2048, 64
_TURN_S = 0.25
# Where frames are blurred, a clip keeps this far behind, since a frame needs the boxes of its neighbours too.
_BEHIND_S, _BEHIND_FRAMES = 0.75, 32


@dataclass(eq=False)
class OpenClip:
    camera: Camera
    name: str  # inside the folder
    stream: object  # what tells one connection of the camera from the next
    first: float  # marks, as a ClipCut has them
    began_s: float  # on the camera's timeline
    last: float = 0.0
    last_s: float = 0.0
    seen: float = 0.0
    heard_s: float = 0.0  # monotonic
    covers: deque[bytes] = field(default_factory=deque)
    cover_count: int = 0
    size: int = 0
    is_final: bool = False
    is_over: bool = False


class Clips:
    """All but `_run` is for the thread that publishes."""

    def __init__(self, record: Record, folder: Path, on_written: Callable[[int, str | None, bool], None]) -> None:
        """`on_written` gets the new bytes, what went wrong, and whether a clip is complete."""
        self._record, self._folder, self._on_written = record, folder, on_written
        self._open: dict[Camera, list[OpenClip]] = {}
        self.unfinished: dict[str, OpenClip] = {}  # by their paths
        self._due, self._is_closing, self._swept_s = threading.Event(), False, 0.0
        self._thread = threading.Thread(target=self._run, name="camloom-clips", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def include(self, decoded: Frames, index: int, name: str) -> str | None:
        """The clip that will show this frame: the camera's last if the two would overlap, or else one called `name`."""
        camera, row, record = decoded.cameras[index], decoded.rows[index], self._record
        stream = camera.counters.reconnects, int(row["picture"]["width"]), int(row["picture"]["height"])
        mark, time_s = float(row["packet_s"] or row["number"]), float(row["time_s"])
        clip = self._open[camera][-1] if camera in self._open else None
        if (
            not clip
            or clip.is_over
            or clip.stream != stream
            or time_s - clip.last_s > record.after + record.before
            or time_s - clip.began_s > MAX_CLIP_S
        ):
            while not decoded.has_live and len(self.unfinished) - len(self._open) > _MAX_FOR_FILES + len(decoded):
                self._hurry()
            if len(self.unfinished) >= _MAX_CLIPS:
                return None
            clip = OpenClip(camera, name, stream, mark, time_s, mark, seen=-math.inf, heard_s=time.monotonic())
            self._open.setdefault(camera, []).append(clip)
            self.unfinished[str(self._folder / name)] = clip
        clip.last, clip.last_s = mark, time_s
        return clip.name

    def _hurry(self) -> None:
        self._due.set()
        time.sleep(0.01)

    def advance(self, decoded: Frames) -> None:
        """After each batch."""
        if not self._open:
            return
        places, now_s = dict(zip(decoded.cameras, range(len(decoded)), strict=True)), time.monotonic()
        for camera in self._open.keys() & places.keys():
            number, time_s, packet_s = decoded.rows[["number", "time_s", "packet_s"]][places[camera]].item()
            for clip in self._open[camera].copy():
                if covers := camera.past.covers:
                    clip.covers.append(covers.since(clip.cover_count).tobytes())
                    clip.cover_count = covers.count
                clip.seen, clip.heard_s = packet_s or number, now_s
                if time_s - clip.last_s > self._record.after + max(self._record.before, 1):
                    self._end(clip)
        self.sweep()

    def sweep(self) -> None:
        """End the clips of cameras that give no more frames."""
        if (now_s := time.monotonic()) - self._swept_s < _TURN_S:
            return
        self._swept_s, silent_s = now_s, self._record.after + LAG_S / 2
        for clip in [clip for clips in self._open.values() for clip in clips]:
            if clip.is_over or is_over(clip.camera) or (clip.camera.live and now_s - clip.heard_s > silent_s):
                self._end(clip)

    def _end(self, clip: OpenClip) -> None:
        clip.is_final = True
        self._open[clip.camera].remove(clip)
        if not self._open[clip.camera]:
            del self._open[clip.camera]

    def _run(self) -> None:
        with ThreadPoolExecutor(16, "camloom-cut") as readers:
            while self.unfinished or not self._is_closing:
                self._due.wait(_TURN_S)
                self._due.clear()
                by_reader = defaultdict(list)
                for clip in list(self.unfinished.values()):
                    if clip.is_final or clip.seen > -math.inf:
                        by_reader[clip.camera.cut].append(clip)
                for clip, cut, done in (
                    each for answers in readers.map(self._cut, by_reader.items()) for each in answers
                ):
                    clip.is_over, is_complete = done.is_over, done.is_over or cut.is_final
                    self._on_written(max(done.size - clip.size, 0), done.error, is_complete)
                    clip.size = done.size
                    if is_complete:
                        del self.unfinished[os.fsdecode(cut.path)]

    def _cut(self, order: tuple[Any, list[OpenClip]]) -> list[tuple[OpenClip, ClipCut, Any]]:
        cuts = list(map(self._order, order[1]))
        return list(zip(order[1], cuts, order[0](cuts), strict=True))

    def _order(self, clip: OpenClip) -> ClipCut:
        camera, is_final, seen, covers = clip.camera, clip.is_final, clip.seen, None
        if camera.past.covers:
            covers = b"".join([clip.covers.popleft() for _ in range(len(clip.covers))])
            seen -= _BEHIND_S if camera.live else _BEHIND_FRAMES
        path, source = os.fsencode(self._folder / clip.name), None if camera.live else camera.source
        times = self._record.before, self._record.after, clip.first, clip.last, seen
        return ClipCut(camera.id, path, source, *times, covers, is_final)

    def close(self) -> None:
        """While the readers still run."""
        for clip in [clip for clips in self._open.values() for clip in clips]:
            self._end(clip)
        self._is_closing = True
        self._due.set()
        if self._thread.ident:
            self._thread.join()
