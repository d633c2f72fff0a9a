"""A camera's state and its account of frames."""

import secrets
import sys
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from camloom.ops.letterbox.pictures import Picture
from camloom.video.messages import Source

State = Literal["connecting", "running", "reconnecting", "finished", "failed"]


@dataclass(eq=False, slots=True)
class Camera:
    """Each counter has one thread that writes it, so none needs a lock."""

    id: int
    name: str
    source: Source
    live: bool
    state: State = "connecting"
    problem: str | None = None  # why it is reconnecting, or why it failed
    reported: bool = False  # its failure has been raised
    video: str = ""  # codec and size
    fps: float | None = None  # after the cap
    source_fps: float = 25.0  # before it, for frames that have no timestamps
    total: int | None = None  # frames expected
    received: int = 0
    skipped: int = 0  # never decoded or never wanted: damaged, or left over at a stop
    dropped: int = 0  # lost by a live camera to stay current
    superseded: int = 0  # likewise, but after the model
    unread: int = 0  # skipped too, but because the user's head raised
    regular: int = sys.maxsize  # its first frames, as far as each has been one packet
    processed: int = 0
    errors: int = 0
    reconnects: int = 0
    waiting: "deque[DecodedFrame]" = field(default_factory=deque)  # the inbox's
    past: Any = None  # the pipeline's: tracks, counts and votes
    run: str = field(init=False)  # within which its frame numbers and track ids are unique

    def __post_init__(self) -> None:
        self.run = self.source.resume.run or secrets.token_hex(8)


class DecodedFrame(msgspec.Struct, gc=False):
    camera: Camera
    number: int
    pts_s: float | None
    picture: Picture
    file: str | None
    arrived_s: float  # when the packet that made it due reached the reader, on the monotonic clock; 0 for a file
