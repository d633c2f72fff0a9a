"""Warnings of probes and heads that raise or stall, which neither end the run nor count as drift."""

import logging
import threading
import time

from camloom.pipeline.hooks.user_code import UserCode
from camloom.timing import Timing

log = logging.getLogger("camloom")
SHOWN_S = 60.0  # how long a warning outlasts its cause
STALL_S = 0.25  # a live camera begins to drop frames after 0.2 s without room
_OUTLIER = 10  # times the median call


class Troubles:
    """Watches one function. Any thread may call `warnings`."""

    def __init__(self, code: UserCode) -> None:
        self._code, self._lock = code, threading.Lock()
        self._errors = code.timer.errors
        self._raised_at = self._stalled_at = -float("inf")
        self._stall_s = self._logged_stall_s = 0.0

    def warnings(self, live: bool) -> list[str]:
        """A steadily slow function holds up `live` cameras too. With files, only an outlier is a stall."""
        with self._lock:
            timing, now = self._code.timer.read(), time.monotonic()
            if timing.errors > self._errors:
                self._errors, self._raised_at = timing.errors, now
            longest_s = max(self._code.timer.take_longest(), self._code.running_s if timing.calls else 0)
            if longest_s > STALL_S and (live or longest_s > _OUTLIER * timing.quantile(0.5)):
                is_shown = now - self._stalled_at < SHOWN_S
                if not is_shown or longest_s > self._stall_s / 2:  # a small stall must not keep a large one shown
                    self._stall_s, self._stalled_at = max(longest_s, self._stall_s * is_shown), now
                if longest_s > 4 * self._logged_stall_s and not self._code.hang():  # so, a bounded number of times
                    self._logged_stall_s = longest_s
                    log.warning("%s", self._stall(timing))
            found = [self._failure(timing)] if now - self._raised_at < SHOWN_S else []
            if now - self._stalled_at < SHOWN_S and not self._code.hang():
                found.append(self._stall(timing))
            return found

    def _failure(self, timing: Timing) -> str:
        """The error's own text may quote what the function saw, so it stays in the log."""
        return f"{self._code.title} is failing: {timing.errors:,} of {timing.calls:,} calls raised; the log says where"

    def _stall(self, timing: Timing) -> str:
        times = f"a call has taken {self._stall_s:,.2f} s, and the median is {1000 * timing.quantile(0.5):,.2f} ms"
        return f"{self._code.title} stalls, which holds up every camera: {times}"
