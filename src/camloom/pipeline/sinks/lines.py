"""A batch of JSON Lines, for the sinks that want something else of it."""

from typing import Any

import msgspec

_EVENTS = b',"events":['
_OUTLINE: Any = msgspec.json.Decoder(msgspec.defstruct("Outline", [("events", msgspec.Raw, msgspec.Raw(b"[]"))]))


def with_events(lines: bytes) -> bytes:
    """The frames that have zone or line events. The others are passed over by a search, and cost no Python."""
    found, end = [], 0
    while (at := lines.find(_EVENTS, end)) >= 0:
        start, end = lines.rfind(b"\n", 0, at) + 1, lines.index(b"\n", at) + 1
        if _has_events(line := lines[start:end]):  # a probe's data may have such a key too
            found.append(line)
    return b"".join(found)


def _has_events(line: bytes) -> bool:
    try:
        return bytes(_OUTLINE.decode(line).events) not in (b"[]", b"null")
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return True


def as_list(lines: bytes) -> bytes:
    return b"[" + lines[:-1].replace(b"\n", b",") + b"]"
