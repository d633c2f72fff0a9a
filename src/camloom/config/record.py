"""What is kept as evidence of an event, where, and for how long."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from camloom.errors import ArgumentError, unknown_key
from camloom.settings import kinds

_EVENT = kinds.choice("enter", "leave", "cross", "dwell")


class Record(msgspec.Struct, frozen=True):
    to: str
    when: tuple[str, ...] = ("cross", "dwell")
    before: float = 5.0
    after: float = 5.0
    keep: int | float = 10**10  # bytes as an int, seconds as a float


def _when(value: Any) -> tuple[str, ...]:
    if not (types := tuple(map(_EVENT.parse, value.split(",") if isinstance(value, str) else value))):
        raise ValueError
    return types


def _keep(value: Any) -> int | float:
    """It needs its unit, since a bare 30 that was meant as days would delete everything."""
    if not re.fullmatch(r"[0-9.]+ *(?:[kmgt]i?b|[hd])", word := value.strip().lower()):
        raise ValueError
    return (kinds.BYTES if word.endswith("b") else kinds.seconds(1)).parse(word)


_KEYS = {
    "to": kinds.FOLDER,
    "when": kinds.Kind("TYPE,...", f"a list of {_EVENT.allowed}", _when),
    "before": kinds.seconds(0, 120),
    "after": kinds.seconds(0, 120),
    "keep": kinds.Kind("LIMIT", "a size such as 50GB, or an age such as 12h or 30d", _keep),
}


def read_record(value: Any) -> Record:
    if isinstance(value, Record):
        return value
    if not isinstance(value, Mapping):
        flags = [str(each) for each in (value if isinstance(value, list | tuple) else [value])]
        value = dict((flag if re.match(r"\w+=", flag) else f"to={flag}").split("=", 1) for flag in flags)
    for key in value:
        if key not in _KEYS:
            raise ArgumentError(f"record: {unknown_key(key, _KEYS)}")
    if value.get("to") is None:
        raise ArgumentError("record names no folder; add one as its to")
    return Record(**{key: _KEYS[key].read(f"record's {key}", item) for key, item in value.items() if item is not None})
