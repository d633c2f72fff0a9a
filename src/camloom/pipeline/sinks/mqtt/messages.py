"""From batches of events to single messages."""

import bisect
import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from camloom.errors import one_line
from camloom.pipeline.sinks.lines import with_events
from camloom.pipeline.sinks.names import CAMERA, escaped
from camloom.pipeline.sinks.spool import Spool, Spooled

# A broker hangs up on a message that it will not have, such as one too large. To find which, a message that was under
# way at SUSPECT hang-ups is sent alone. At _GUILTY it is set aside, and it is given up only if the broker takes another
# message and then hangs up on it again: a broker that hangs up on everything is down.
SUSPECT, _GUILTY = 2, 4
_MAX_ASIDE = 256
_EMPTY = msgspec.Raw(b"[]")
_NOTHING = (_EMPTY, msgspec.Raw(b"null"))
_UNREADABLE = msgspec.DecodeError, RecursionError, UnicodeError


class _Outline(msgspec.Struct, gc=False):
    """As much of an event as decides whether it is sent, and where."""

    camera: Any = ""
    objects: msgspec.Raw = _EMPTY
    events: msgspec.Raw = _EMPTY


_outline = msgspec.json.Decoder(_Outline).decode


def selected(lines: bytes, send: str) -> bytes:
    """The lines that `mqtt_send` asks for."""
    if send == "all":
        return lines
    if send == "events":
        return with_events(lines)
    return b"".join(line for line in lines.splitlines(keepends=True) if _has_anything(line))


def _has_anything(line: bytes) -> bool:
    try:
        outline = _outline(line)
    except _UNREADABLE:
        return True
    return outline.events not in _NOTHING or outline.objects not in _NOTHING


@dataclass(eq=False, slots=True)
class MqttMessage:
    number: int
    topic: str
    payload: bytes
    batch: Spooled
    hang_ups: int = 0


class Messages:
    """What has been taken from the spool and is not under way. It outlives a connection, and has one thread."""

    def __init__(self, spool: Spool, topic: str) -> None:
        self.spool, self._topic = spool, topic
        self._queue: deque[MqttMessage] = deque()
        self._numbers = itertools.count()
        self._aside: list[MqttMessage] = []

    def take(self, timeout_s: float) -> MqttMessage | None:
        """With a timeout only while no other message is under way."""
        if len(self._aside) >= _MAX_ASIDE:
            return self._aside.pop(0)
        if not self._queue and (batch := self.spool.take(timeout_s)):
            self._split(batch)
        if timeout_s and self._aside and not self._queue:
            return self._aside.pop(0)  # there is no other to try the broker with
        return self._queue.popleft() if self._queue else None

    def _split(self, batch: Spooled) -> None:
        for line in batch.lines.split(b"\n")[:-1]:
            try:
                topic = _topic(self._topic, str(_outline(line).camera)) if CAMERA in self._topic else self._topic
            except _UNREADABLE as error:
                self.spool.settle(batch, 1, f"a probe has put in what JSON cannot hold ({one_line(error)})")
            else:
                self._queue.append(MqttMessage(next(self._numbers), topic, line, batch))

    def give_back(self, messages: Sequence[MqttMessage]) -> None:
        self._queue.extendleft(reversed(messages))

    def settle(self, message: MqttMessage, lost_because: str | None = None) -> None:
        """The broker has answered to it."""
        self.spool.settle(message.batch, 1, lost_because)
        if self._aside:
            for each in self._aside:
                each.hang_ups = _GUILTY
            self.give_back(self._aside)
            self._aside = []

    def hung_up(self, messages: Sequence[MqttMessage]) -> None:
        """The broker closed the connection while these were under way."""
        for message in reversed(messages):
            if message.hang_ups == _GUILTY:
                why = f'the connection ends at a message of {len(message.payload):,} bytes on "{message.topic}"'
                self.spool.settle(message.batch, 1, why)
            elif message.hang_ups == _GUILTY - 1:
                bisect.insort(self._aside, message, key=attrgetter("number"))
            else:
                message.hang_ups += 1
                self._queue.appendleft(message)


@lru_cache(maxsize=4096)
def _topic(pattern: str, camera: str) -> str:
    return pattern.replace(CAMERA, escaped(camera, "+#"))
