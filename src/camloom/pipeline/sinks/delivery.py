"""The counters of an output."""

import logging
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from camloom.errors import OutputError, without_secrets

log = logging.getLogger("camloom")
_LOG_EVERY_S = 60.0


class Delivery(NamedTuple):
    """In frames. Every frame that the output was given, or found in its spool, is in exactly one of the counts."""

    sent: int
    lost: int
    waiting: int  # after the run, those that are left to the next
    problem: str | None  # why it is failing now


class Losses:
    """The frames that an output will never get. They are logged once a minute at most."""

    def __init__(self, title: str) -> None:
        self.count, self.why = 0, ""
        self._title, self._logged_s = title, -math.inf

    def add(self, count: int, why: str, *, quietly: bool = False) -> None:
        if not count:
            return
        self.count, self.why = self.count + count, without_secrets(why)
        if not quietly and (now := time.monotonic()) - self._logged_s >= _LOG_EVERY_S:
            self._logged_s = now
            log.warning("%s is losing frames (%d so far): %s", self._title, self.count, self.why)

    def summary(self) -> str | None:
        return f"{self._title} lost {frames_text(self.count)}: {self.why}" if self.count else None


def frames_text(count: int) -> str:
    return f"{count:,} frame{'s' * (count != 1)}"


class DirectOutput:
    """One that the pipeline's own thread writes. Its failures are counted, so that the others can go on."""

    def __init__(self, title: str) -> None:
        self._title = title
        self.losses = Losses(title)
        self.problem: str | None = None  # of the last write
        self._sent = 0

    def write(
        self, count: int, write: Callable[[], None], unwritten: Callable[[], int], is_alone: Callable[[], bool]
    ) -> None:
        """`unwritten` says how many of the frames a failure has cost. If it is alone, the caller reports it."""
        try:
            write()
        except OutputError as error:
            self.problem, lost = str(error), unwritten()
            self._sent += count - lost
            self.losses.add(lost, self.problem, quietly=is_alone())
        else:
            self.problem, self._sent = None, self._sent + count

    def shortfall(self) -> str | None:
        """For the run's error. The reason comes first, since it names the file."""
        return f"{self.losses.why}; {self._title} lost {frames_text(self.losses.count)}" if self.losses.count else None

    def delivery(self) -> Delivery:
        return Delivery(self._sent, self.losses.count, 0, self.problem)
