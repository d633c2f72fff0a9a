"""The tracker's settings, and the owner of each camera's memory."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from camloom.errors import ArgumentError
from camloom.pipeline.results.table import Table
from camloom.pipeline.tracking.looks import Looks
from camloom.pipeline.tracking.motion import TRACK
from camloom.pipeline.tracking.step import CAMERA, track_batch

START_SCORE = 0.4
MEMORY_S = 2.0
RECALL_S = 10.0  # for a track that has an embedding
_FIRST_ROOM = 8  # tracks
_LEAST_LIMIT = 64
_ADDRESS = attrgetter("address")
_NO_LOOKS = Looks(np.empty(0, np.int64), np.empty((0, 0), np.float32))


class Tracks:
    """One camera's state. It starts small and grows with the scene, up to `limit` tracks."""

    __slots__ = ("_camera", "_first", "_looks", "_tracks", "address")

    def __init__(self, limit: int, first: "int | Tracks", look_length: int) -> None:
        """`first` is the first id, or the same camera's tracks of another model, whose ids these then share."""
        self._camera, self._tracks, self._first = np.zeros(1, CAMERA), np.empty(_FIRST_ROOM, TRACK), first
        self._looks = np.empty((_FIRST_ROOM, look_length), np.float32)
        self.address: int = self._camera.ctypes.data
        first_id, ids = (0, first.address) if isinstance(first, Tracks) else (first, self.address)
        tracks, looks = self._tracks.ctypes.data, self._looks.ctypes.data
        self._camera[0] = tracks, _FIRST_ROOM, limit, 0, first_id, 0, 0, looks, -np.inf, ids

    def __len__(self) -> int:
        return int(self._camera["count"][0])

    def __reduce__(self) -> Any:
        raise TypeError("Tracks cannot be copied or pickled: a copy would point at the original's memory")

    @property
    def next_id(self) -> int:
        return int(self._camera["next_id"][0])

    @property
    def nbytes(self) -> int:
        return self._camera.nbytes + self._tracks.nbytes + self._looks.nbytes

    def _grow(self) -> None:
        self._tracks = np.resize(self._tracks, min(2 * len(self._tracks), int(self._camera["limit"][0])))
        self._camera["address"], self._camera["room"] = self._tracks.ctypes.data, len(self._tracks)
        self._looks = np.resize(self._looks, (len(self._tracks), self._looks.shape[1]))
        self._camera["looks"] = self._looks.ctypes.data


class Tracker:
    """A box of `start_score` or more can start a track, and a track ends when unseen for more than `memory_s`."""

    def __init__(
        self, max_detections: int, start_score: float | None = None, memory_s: float | None = None, look_length: int = 0
    ) -> None:
        self._recall_s, self._look_length = RECALL_S if memory_s is None else float(memory_s), look_length
        self.start_score = START_SCORE if start_score is None else float(start_score)
        self.memory_s = MEMORY_S if memory_s is None else float(memory_s)
        self.limit = max(2 * max_detections, _LEAST_LIMIT)  # tracks for each camera

    def new_camera(self, first: int | Tracks = 1) -> Tracks:
        return Tracks(self.limit, first, self._look_length)

    def update(self, cameras: Sequence[Tracks], times_s: Any, found: Table, looks: Looks | None = None) -> Any:
        """Each row's id as a new int64 [N], or 0. There is a camera and a time for each picture.

        The class ids of tracked rows become their tracks'. A camera may come several times. Its times must rise,
        and two calls must not hold it at once.
        """
        count = len(found.sizes)
        if not len(cameras) == len(times_s) == count:
            raise ArgumentError(f"tracker: {len(cameras)} cameras and {len(times_s)} times for {count} pictures")
        addresses, times = np.fromiter(map(_ADDRESS, cameras), np.int64), np.asarray(times_s, np.float64)
        ids, done = np.empty(len(found.scores), np.int64), 0
        limits, looks = (self.start_score, self.memory_s, self._recall_s), looks or _NO_LOOKS
        while (done := track_batch(done, addresses, times, *found[:5], *looks, *limits, ids)) < count:
            cameras[done]._grow()
        return ids
