"""What a pipeline makes of its arguments, before it loads anything."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from camloom.config import Settings, model_and_settings, named_sources
from camloom.video.source import Source


def read_arguments(
    model: Any, head: Any, cameras: Any, values: Mapping[str, Any]
) -> tuple[Any, Settings, dict[str, Source]]:
    """The model, the settings and the cameras' sources. What needs tracks turns them on."""
    model, settings = model_and_settings(model, {"head": head, **values})
    sources = {} if cameras is None else named_sources(cameras, defaults=settings)
    has_regions = settings.zones or settings.lines or any(x.zones or x.lines for x in sources.values())
    if has_regions or settings.track_score or settings.track_memory:
        settings = replace(settings, track=True)
    return model, settings, sources


def inputs_of(sources: Iterable[Source], model: Any = None, settings: Settings | None = None) -> Iterator[Path]:
    """The files that no output may replace."""
    files = [model]
    if settings:
        files += [settings.labels, settings.font]
        files += [file for each in settings.crop_models for file in (each.model, each.settings.get("labels"))]
    yield from (Path(file) for file in files if isinstance(file, str | os.PathLike))
    yield from (Path(os.fsdecode(place)) for source in sources if not source.live for place in source.locations)


def open_server(settings: Settings, resources: ExitStack) -> Any:
    """Its port is taken now, before the slow part. The web package lies above this one, and needs an extra."""
    server = import_module("camloom.web").Server(settings.serve, settings.token) if settings.serve else None
    if server:
        resources.callback(server.close)
    return server
