"""From the cameras that a user lists to sources with unique names, each with its options."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from camloom.config.settings import convert
from camloom.config.tls import with_authorities
from camloom.errors import ArgumentError, unknown_key
from camloom.files import path_problem
from camloom.settings import CAMERA, Settings, keys_for, kinds
from camloom.video.limits import MAX_CLUSTER_CAMERAS, check_count, check_name
from camloom.video.source import Source
from camloom.video.sources import resolve

# The settings that a camera may have for itself, and their fields in Source, where a time's name may end in _s.
_FIELDS = {key: key if hasattr(Source, key) else f"{key}_s" for key in keys_for(CAMERA)}
CAMERA_KEYS = ("source", *_FIELDS, "models")
_PLAIN = Source("url", (), "")
_MODEL_NAMES = kinds.Kind(
    "NAME,...",
    "a list of names from the pipeline's models",
    lambda names: tuple(map(str.strip, names.split(",") if isinstance(names, str) else names)),
)


def named_sources(cameras: Any, base: Path | None = None, defaults: Settings | None = None) -> dict[str, Source]:
    """`cameras` is a list of cameras, or maps names to them. Names that repeat are numbered from the second on.

    A camera is a source, or a mapping with CAMERA_KEYS. The options that it leaves out come from `defaults`.
    """
    if isinstance(cameras, Mapping):
        entries = list(cameras.items())
    else:
        entries = [(None, source) for source in (cameras if isinstance(cameras, list | tuple) else [cameras])]
    check_count(len(entries), MAX_CLUSTER_CAMERAS)
    found: list[tuple[str, Source]] = []
    for name, entry in entries:
        if isinstance(cameras, Mapping):
            check_name(name)
        sources = _sources(f'camera "{name}"' if name else "an entry of cameras", entry, base)
        for source in sources:
            found.append((f"{name}/{source.name}" if name and len(sources) > 1 else name or source.name, source))
        check_count(len(found), MAX_CLUSTER_CAMERAS)
    named: dict[str, Source] = {}
    wanted = {name for name, _ in found}
    numbers = dict.fromkeys(wanted, 1)
    for name, source in found:
        unique = name
        while unique in named or (unique != name and unique in wanted):
            numbers[name] += 1
            unique = f"{name}-{numbers[name]}"
        named[unique] = _with_defaults(source, defaults) if defaults else source
    return named


def options_of(source: Source) -> dict[str, Any]:
    """Its settings by their keys, as they are in force."""
    return {key: getattr(source, field) for key, field in (_FIELDS | {"models": "models"}).items()}


def own_keys(source: Source) -> list[str]:
    return [key for key in CAMERA_KEYS[1:] if _FIELDS.get(key, key) in source.own]


def changed(name: str, source: Source, options: Mapping[str, Any], defaults: Settings) -> Source:
    """With other options, and perhaps another URL. An option that is None goes back to the pipeline's."""
    fields = {_FIELDS.get(key, key) for key in options if key != "source"}
    source = replace(source, **{field: getattr(_PLAIN, field) for field in fields}, own=source.own - fields)
    if url := options.get("source"):
        source = replace(source, kind="url", locations=resolve(url)[0].locations, loop=False, own=source.own - {"loop"})
    return named_sources({name: {**options, "source": source}}, defaults=defaults)[name]


def _sources(which: str, entry: Any, base: Path | None) -> list[Source]:
    own = _options(which, entry, base) if isinstance(entry, Mapping) else {}
    origin = entry.get("source") if isinstance(entry, Mapping) else entry
    # Its value is not shown: it may hold a password.
    if isinstance(origin, bool) or not isinstance(origin, str | int | os.PathLike | Source):
        raise ArgumentError(f"{which} has no source; write cameras as NAME: SOURCE lines, or as a list of sources")
    if isinstance(origin, str) and (problem := path_problem(origin, base or Path())):
        raise ArgumentError(f"the source of {which} {problem}")
    sources = [origin] if isinstance(origin, Source) else resolve(origin, base)
    if own.get("loop") and not any(source.kind == "video" for source in sources):
        raise ArgumentError(f"{which} has loop set, but only a video file can loop; leave loop out")
    return [replace(source, **own, own=source.own.union(own)) for source in sources] if own else sources


def _options(which: str, entry: Mapping[Any, Any], base: Path | None) -> dict[str, Any]:
    for key in entry:
        if key not in CAMERA_KEYS:
            subject = which if "source" in entry else f"{which} has no source"
            raise ArgumentError(f"{subject}: {unknown_key(key, CAMERA_KEYS)}")
    try:
        own = {field: convert(key, entry[key]) for key, field in _FIELDS.items() if entry.get(key) is not None}
        if (names := entry.get("models")) is not None:
            own["models"] = _MODEL_NAMES.read("models", names)
        if "tls" in own:
            own["tls"] = with_authorities(own["tls"], base)
        return own
    except ArgumentError as error:
        raise ArgumentError(f"{which}: {error}") from None


def _with_defaults(source: Source, defaults: Settings) -> Source:
    unset = {
        field: getattr(defaults, key)
        for key, field in _FIELDS.items()
        if field not in source.own and getattr(source, field) == getattr(_PLAIN, field)
    }
    unset.pop("score", None)  # each model has its own
    if (tls := unset.pop("tls", None)) and source.kind == "url":
        unset["tls"] = with_authorities(tls)
    return replace(source, **unset)
