"""Which objects are kept, by class."""

from collections.abc import Mapping
from typing import Any

from camloom.errors import ArgumentError, quoted, unknown_key
from camloom.settings import SETTINGS, kinds
from camloom.settings.kinds import NO_LIMIT

ALL = "all"
MAX_FILTERS = 4096
_LIMITS = {
    "score": SETTINGS["score"].kind,
    "iou": SETTINGS["iou"].kind,
    "top_k": kinds.whole(0, int(NO_LIMIT)),
    "min_size": kinds.PIXELS,
    "max_size": kinds.PIXELS,
    "bands": kinds.PIXELS._replace(allowed="pixels, as one number or [top, bottom]"),
    "clip": kinds.SWITCH,
}
DEFAULTS = {"top_k": NO_LIMIT, "min_size": (0, 0), "max_size": (NO_LIMIT, NO_LIMIT), "bands": (0, 0), "clip": False}
Filters = dict[str, dict[str, Any]]  # by a label, a class id or ALL


def read_filters(value: Any) -> Filters:
    entries = value if isinstance(value, Mapping) else _from_flags(value)
    if len(entries) > MAX_FILTERS:
        raise ArgumentError(f"there are {len(entries)} filters; the limit is {MAX_FILTERS}")
    filters = {}
    for name, entry in entries.items():
        try:
            filters[str(name)] = _read(name, entry)
        except ArgumentError as error:
            raise ArgumentError(f"the filter {quoted(name)}: {error}") from None
    return filters


def _read(name: Any, entry: Any) -> dict[str, Any]:
    if not isinstance(entry, Mapping):
        raise ArgumentError(f"it is {quoted(entry)}; give it keys, as in {{top_k: 20}}")
    for key in entry:
        if key not in _LIMITS:
            raise ArgumentError(unknown_key(key, _LIMITS))
        if name == ALL and key in SETTINGS:
            raise ArgumentError(f"it has {key}; for all classes, use the setting {key}")
    return {key: _LIMITS[key].read(key, item) for key, item in entry.items() if item is not None}


def _from_flags(value: Any) -> dict[str, dict[str, str]]:
    entries: dict[str, dict[str, str]] = {}
    for text in value if isinstance(value, list | tuple) else [value]:
        path, _, given = text.rpartition("=") if isinstance(text, str) else ("", "", "")
        name, _, key = path.strip().rpartition(".")
        if not name:
            raise ArgumentError(
                f"filters has {quoted(text)}; map each class to its limits, or as a flag write CLASS.LIMIT=VALUE"
            )
        entries.setdefault(name, {})[key.replace("-", "_")] = given
    return entries
