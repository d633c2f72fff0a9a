"""From the cameras that a user lists to sources with unique names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from camloom.config.settings import Settings
from camloom.errors import ArgumentError
from camloom.video.intake import check_count, check_name
from camloom.video.messages import Source
from camloom.video.sources import resolve


def named_sources(cameras: Any, base: Path | None = None, defaults: Settings | None = None) -> dict[str, Source]:
    """`cameras` is a list of sources, or maps names to sources. Names that repeat are numbered from the second on."""
    if isinstance(cameras, Mapping):
        entries = list(cameras.items())
    else:
        entries = [(None, source) for source in (cameras if isinstance(cameras, list | tuple) else [cameras])]
    check_count(len(entries))
    found: list[tuple[str, Source]] = []
    for name, entry in entries:
        entry = entry.get("source") if isinstance(entry, Mapping) else entry
        if isinstance(cameras, Mapping):
            check_name(name)
        if not isinstance(entry, str | int | os.PathLike | Source):  # its value is not shown: it may hold a password
            which = f'camera "{name}"' if name else "an entry of cameras"
            raise ArgumentError(f"{which} has no source; write cameras as NAME: SOURCE lines, or as a list of sources")
        sources = [entry] if isinstance(entry, Source) else resolve(entry, base)
        for source in sources:
            found.append((f"{name}/{source.name}" if name and len(sources) > 1 else name or source.name, source))
        check_count(len(found))
    named: dict[str, Source] = {}
    wanted = {name for name, _ in found}
    for name, source in found:
        unique, number = name, 1
        while unique in named or (number > 1 and unique in wanted):
            number += 1
            unique = f"{name}-{number}"
        named[unique] = source
    return named
