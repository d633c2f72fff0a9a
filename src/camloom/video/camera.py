"""A camera's state and its counters."""

import ctypes
import secrets
import sys
from dataclasses import InitVar, dataclass, field
from typing import Any, Literal

from camloom.video.counters import Counters
from camloom.video.source import Source

State = Literal["connecting", "running", "reconnecting", "finished", "failed"]


@dataclass(eq=False, slots=True)
class Camera:
    id: int
    name: str
    source: Source
    starts_live: InitVar[bool]
    state: State = "connecting"
    problem: str | None = None  # why it is reconnecting, or why it failed
    reported: bool = False  # its failure has been raised
    video: str = ""  # codec and size
    fps: float | None = None  # after the cap
    source_fps: float = 25.0  # before it, for frames that have no timestamps
    total: int | None = None  # frames expected
    past: Any = None  # the pipeline's: tracks, counts and votes
    run: str = field(init=False)  # within which its frame numbers and track ids are unique
    counters: Counters = field(init=False)
    address: int = field(init=False)  # of the counters

    def __post_init__(self, starts_live: bool) -> None:
        self.run = self.source.resume.run or secrets.token_hex(8)
        self.counters = Counters(live=starts_live, regular=sys.maxsize)
        self.address = ctypes.addressof(self.counters)

    @property
    def live(self) -> bool:
        return bool(self.counters.live)

    @live.setter
    def live(self, live: bool) -> None:
        self.counters.live = live
