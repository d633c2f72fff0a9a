"""The counters of an output."""

import logging
import math
import time
from typing import NamedTuple

from camloom.errors import without_secrets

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
