"""Which objects are kept, by class."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from msgspec import Meta

from camloom.errors import ArgumentError, quoted, unknown_key

ALL = "all"
MAX_FILTERS = 4096
NO_LIMIT = 1e9
_Pixels = Annotated[float, Meta(ge=0, le=NO_LIMIT)]
_Size = Annotated[tuple[_Pixels, _Pixels], "pixels, as one number or [height, width]"]
OPTIONS = {
    "top_k": Annotated[int, Meta(ge=0, le=int(NO_LIMIT)), "a whole number, 0 or more"],
    "min_size": _Size,
    "max_size": _Size,
    "bands": Annotated[tuple[_Pixels, _Pixels], "pixels, as one number or [top, bottom]"],
    "clip": Annotated[bool, "true or false"],
}
DEFAULTS = {"top_k": NO_LIMIT, "min_size": (0, 0), "max_size": (NO_LIMIT, NO_LIMIT), "bands": (0, 0), "clip": False}
_KEYS = ("score", "iou", *OPTIONS)
Filters = dict[str, dict[str, Any]]  # by a label, a class id or ALL


def read_filters(value: Any, convert: Callable[[str, Any], Any]) -> Filters:
    entries = value if isinstance(value, Mapping) else _from_flags(value)
    if len(entries) > MAX_FILTERS:
        raise ArgumentError(f"there are {len(entries)} filters; the limit is {MAX_FILTERS}")
    filters = {}
    for name, entry in entries.items():
        try:
            filters[str(name)] = _read(name, entry, convert)
        except ArgumentError as error:
            raise ArgumentError(f"the filter {quoted(name)}: {error}") from None
    return filters


def _read(name: Any, entry: Any, convert: Callable[[str, Any], Any]) -> dict[str, Any]:
    if not isinstance(entry, Mapping):
        raise ArgumentError(f"it is {quoted(entry)}; give it keys, as in {{top_k: 20}}")
    for key in entry:
        if key not in _KEYS:
            raise ArgumentError(unknown_key(key, _KEYS))
        if name == ALL and key not in OPTIONS:
            raise ArgumentError(f"it has {key}; for all classes, use the setting {key}")
    return {key: convert(key, item) for key, item in entry.items() if item is not None}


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
