"""Where results go. A sink checks its target when it is made, and touches it only when it first writes."""

from collections.abc import Sequence
from typing import Protocol

from camloom.pipeline.results import Frame
from camloom.video.camera import DecodedFrame


class Sink(Protocol):
    def write(self, frames: Sequence[Frame], decoded: Sequence[DecodedFrame]) -> None: ...

    def close(self) -> None: ...
