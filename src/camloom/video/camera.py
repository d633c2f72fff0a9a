"""A camera: its settings, which are only ever replaced whole, its connection, and its counters."""

import ctypes
import secrets
import sys
from collections.abc import Callable
from ctypes import Structure, c_int64
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from camloom.runtime.native import fields
from camloom.video.ipc.messages import ClipCut, CutDone
from camloom.video.source import Source

State = Literal["connecting", "running", "reconnecting", "finished", "failed", "paused"]


@dataclass(slots=True)
class Connection:
    """What its source has said, and how that is doing. Only its decode thread writes this, or on Ray the scheduler."""

    state: State = "connecting"
    problem: str | None = None  # why it is reconnecting, or why it failed
    video: str = ""  # codec and size
    size: tuple[int, int] | None = None  # width and height
    fps: float | None = None  # after the cap
    source_fps: float = 25.0  # before it, for frames that have no timestamps
    total: int | None = None  # frames expected

    @property
    def has_ended(self) -> bool:
        return self.state in ("finished", "failed")


class Counters(Structure):
    """Compiled code shares them. Each has one thread that writes it, or the batcher's lock, and any may read it."""

    _fields_ = (
        *fields(c_int64, "live received processed errors reconnects"),
        ("skipped", c_int64),  # never decoded or never wanted: damaged, or left over at a stop
        ("unread", c_int64),  # skipped too, but because the user's head or probe raised
        ("shed", c_int64),  # dropped by a live camera before decoding, to stay current
        ("displaced", c_int64),  # likewise, but by a newer frame in the batcher
        ("superseded", c_int64),  # likewise, but after the model
        ("waiting", c_int64),  # in the batcher
        ("regular", c_int64),  # its first frames, as far as each has been one packet
    )


COUNTERS = np.dtype(Counters)


class Camera:
    __slots__ = ("address", "connection", "counters", "cut", "id", "name", "past", "run", "source")

    def __init__(self, number: int, name: str, source: Source, live: bool) -> None:
        self.id, self.name, self.source = number, name, source
        self.run = source.resume.run or secrets.token_hex(8)  # within which its frame numbers and track ids are unique
        self.connection, self.counters = Connection(), Counters(live=live, regular=sys.maxsize)
        self.address = ctypes.addressof(self.counters)
        self.cut: Callable[[list[ClipCut]], list[CutDone]] | None = None  # has its reader process write clips
        self.past: Any = None  # the pipeline's stages keep its tracks, counts and votes here

    @property
    def live(self) -> bool:
        return bool(self.counters.live)
