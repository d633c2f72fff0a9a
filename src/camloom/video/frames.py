"""A batch of decoded frames, as the rows of one array."""

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from camloom.ops.letterbox.pictures import PICTURE, Picture, picture_of, row_of
from camloom.runtime.cpu import brief
from camloom.runtime.native import at
from camloom.video.camera import COUNTERS, Camera
from camloom.video.ipc.wire import NO_TIME

FRAME = np.dtype(
    [
        ("counters", "i8"),  # the address of its camera's
        ("number", "i8"),
        ("pts_s", "f8"),  # NaN for none
        ("time_s", "f8"),  # on its camera's timeline
        ("arrived_s", "f8"),  # when the packet that made it due reached the reader (monotonic); 0 for a file
        ("packet_s", "f8"),  # the same, but also for a frame that a decoder gave up at a break, which has no latency
        ("captured", "f8"),  # the Unix time by the camera's clock, or 0
        ("stamp_us", "i8"),  # its packet's own pts, or NO_TIME
        ("queued_s", "f8"),  # when its place in the batcher was taken
        ("pool", "i8"),  # the address of the pool that has lent `memory`; without one, that is a key to its owner
        ("memory", "i8"),
        ("picture", PICTURE),
    ],
    align=True,
)
PROCESSED, UNREAD = range(2)


class DecodedFrame(msgspec.Struct, gc=False):
    """One row, for code that works on one picture at a time."""

    camera: Camera
    number: int
    pts_s: float | None
    picture: Picture
    file: str | None = None
    arrived_s: float = 0.0
    time_s: float = 0.0


class Frames(Sequence[DecodedFrame]):
    """It keeps its pictures' memory and its cameras alive. `files` has the names of pictures, if there are any."""

    def __init__(self, rows: Any, cameras: list[Camera], owner: Any, files: list[str | None] | None = None) -> None:
        self.rows, self.cameras, self._owner, self.files = rows, cameras, owner, files

    @classmethod
    def of(cls, frames: Sequence[DecodedFrame]) -> "Frames":
        """For pictures that come from elsewhere."""
        rows = [
            (
                *(x.camera.address, x.number, math.nan if x.pts_s is None else x.pts_s),
                *(
                    x.time_s,
                    x.arrived_s,
                    x.arrived_s,
                    0.0,
                    NO_TIME,
                    0.0,
                    0,
                    0,
                    row_of(x.picture.planes, x.picture.format),
                ),
            )
            for x in frames
        ]
        files = [frame.file for frame in frames]
        return cls(np.array(rows, FRAME), [x.camera for x in frames], frames, files if any(files) else None)

    def copy(self) -> "Frames":
        """It keeps the pictures' memory by itself."""
        return Frames(self.rows, self.cameras, self._owner, self.files)

    def let_go(self) -> None:
        """From now on, only the pictures that were taken from it before keep their memory.

        An error that the user's code keeps holds this batch through its traceback, and cameras wait for the memory.
        """
        self._owner = None

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: Any) -> Any:
        row, camera = self.rows[index], self.cameras[index]
        number, pts_s, time_s, arrived_s = row.item()[1:5]
        picture, file = picture_of(row["picture"], self._owner), self.files[index] if self.files else None
        return DecodedFrame(camera, number, None if math.isnan(pts_s) else pts_s, picture, file, arrived_s, time_s)

    def __iter__(self) -> Iterator[DecodedFrame]:
        return map(self.__getitem__, range(len(self)))

    @property
    def has_live(self) -> bool:
        return any(map(attrgetter("counters.live"), self.cameras))

    def count_as(self, outcome: int) -> None:
        """Settle each frame in its camera's counters. Only the thread that publishes may."""
        _count(self.rows, outcome)


@brief
def _count(rows: Any, outcome: int) -> None:
    for row in rows:
        counters = at(row.counters, COUNTERS)
        counters.processed += outcome == PROCESSED
        counters.unread += outcome == UNREAD
