"""The routes with which an operator looks closer and looks back, and the swap of the model."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from camloom.config.cameras import named_sources, options_of, own_keys
from camloom.config.export import as_yaml, plain
from camloom.errors import CamloomError, SourceError, quoted, unknown_key
from camloom.heads import HEADS
from camloom.heads.zoo import KNOWN
from camloom.pipeline.runner import MODEL_KEYS, Runner
from camloom.pipeline.sinks.record.janitor import DAY, FILE
from camloom.settings import SETTINGS
from camloom.web.guard import HEADERS
from camloom.web.kept import KeptCameras, check_fields
from camloom.web.messages import camera_name, json_response, parameter, read_object, response
from camloom.web.pictures.live import LiveViews
from camloom.web.pictures.trying import first_picture
from camloom.web.replies import RequestError, missing

if TYPE_CHECKING:
    from aiohttp import web

_MAX_TRIES = 2  # at once; each has a process
# A request names no code, and no file but the model.
_MODEL_KEYS = ("model", "head", "labels", *(x for x in MODEL_KEYS if not SETTINGS[x].kind.path and x != "trust"))
_NUMBER = r"[0-9]{1,15}(\.[0-9]{1,24})?|"
T = TypeVar("T")


class Console:
    def __init__(self, pipeline: Runner, kept: KeptCameras) -> None:
        self._pipeline, self._kept, self._tries = pipeline, kept, 0
        self._workers = ThreadPoolExecutor(8, "camloom-web-work")
        self._views = LiveViews(pipeline, self._workers)

    async def close(self, _: web.Application) -> None:
        self._workers.shutdown(wait=False, cancel_futures=True)
        del self._pipeline, self._kept, self._views

    async def _apart(self, work: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._workers, partial(work, *arguments, **keywords))

    async def camera(self, request: web.Request) -> web.Response:
        if not (source := self._kept.sources().get(name := camera_name(request))):
            raise missing(name)
        options, models = options_of(source), self._pipeline.catalogue.models
        url = urlsplit(os.fsdecode(source.locations[0])) if source.kind == "url" else None
        labels = (label for place in self._pipeline.catalogue.places(source) for label in models[place].labels.values())
        described = {
            "name": name,
            "host": url and f"{url.scheme}://{url.netloc.rpartition('@')[2]}",
            "paused": name in self._kept.paused,
            "settings": {key: plain(options[key]) for key in own_keys(source)},
            **{key: plain(options[key]) or {} for key in ("zones", "lines")},
            "labels": list(dict.fromkeys(filter(None, labels))),
        }
        return json_response(described)

    async def live(self, request: web.Request) -> web.StreamResponse:
        from aiohttp import web

        if (name := camera_name(request)) not in self._kept.sources():
            raise missing(name)
        reply = web.StreamResponse(headers=HEADERS | {"Content-Type": "application/octet-stream"})
        reply.headers["X-Accel-Buffering"] = "no"  # for nginx
        async with aclosing(self._views.watch(name)) as parts:
            with suppress(ConnectionError):
                async for part in parts:
                    await reply.prepare(request)
                    await reply.write(part)
        return reply

    async def try_source(self, request: web.Request) -> web.Response:
        check_fields(fields := {"source": None} | await read_object(request))
        (source,) = named_sources([fields], defaults=self._pipeline.settings).values()
        if self._tries >= _MAX_TRIES:
            raise RequestError(429, f"{_MAX_TRIES} addresses are being tried, which is the limit; wait for them")
        self._tries += 1
        try:
            jpeg, stream = await self._apart(first_picture, source, bool(self._pipeline.settings.blur))
        except SourceError as error:
            raise RequestError(422, str(error)) from None
        finally:
            self._tries -= 1
        if problem := source.misfit(*stream.shown_size):
            raise RequestError(422, problem)
        video = "{} {}x{}".format(stream.codec, *stream.shown_size)
        return response(body=jpeg, content_type="image/jpeg", headers={"Video": video})

    async def config(self, _: web.Request) -> web.Response:
        text = await self._apart(as_yaml, self._pipeline.model, self._pipeline.settings, self._kept.sources())
        return response(body=text.encode(errors="replace"), content_type="application/yaml", charset="utf-8")

    async def events(self, request: web.Request) -> web.Response:
        assert self._pipeline.ledger
        limit = int(parameter(request, "limit", "[1-9][0-9]{0,2}|1000", "a whole number from 1 to 1000", "100"))
        kind = parameter(request, "type", "enter|leave|cross|dwell|", "enter, leave, cross or dwell", "") or None
        filters = _filters(request) | {key: _number(request, key, "an event's id") for key in ("after", "before")}
        return json_response({"events": await self._apart(self._pipeline.ledger.events, limit, type=kind, **filters)})

    async def counts(self, request: web.Request) -> web.Response:
        assert self._pipeline.ledger
        is_summed = parameter(request, "sum", "true|false", "true or false", "false") == "true"
        as_csv = parameter(request, "format", "json|csv", "json or csv", "json") == "csv"
        filters = _filters(request) | {"name": request.query.get("name") or None}
        data = await self._apart(self._pipeline.ledger.counts, is_summed, as_csv, **filters)
        if as_csv:
            return response(body=data, content_type="text/csv", charset="utf-8")
        return json_response(b'{"hours":' + data + b"}")

    async def recording(self, request: web.Request) -> web.StreamResponse:
        from aiohttp import web

        name = parameter(request, "path", rf"[^/.\0][^/\0]{{0,199}}/{DAY}/{FILE}", "an event's snapshot or clip", "")
        record = self._pipeline.settings.record
        if not record or not os.path.isfile(path := Path(record.to) / name):  # noqa: PTH113 - it never raises
            raise RequestError(404, f"{quoted(name)} is not there; it is yet to be written, or keep has deleted it")
        return web.FileResponse(path)

    async def swap_model(self, request: web.Request) -> web.Response:
        for key in (fields := await read_object(request)):
            if key not in _MODEL_KEYS:
                raise RequestError(400, unknown_key(key, _MODEL_KEYS))
        model = fields.pop("model", None)
        if not isinstance(model, str) or not (model in KNOWN or re.fullmatch(r"(?i)[^\0]+\.(onnx|loom)", model)):
            raise RequestError(400, 'model is no .onnx or .loom file; send {"model": PATH}, with a path on the server')
        if fields.get("head") not in (None, *HEADS) or isinstance(fields.get("labels"), str):
            raise RequestError(400, "a request names no code or label file; give a head's name, and labels as a list")
        try:
            await self._apart(self._pipeline.swap_model, model, **fields)
        except CamloomError as error:
            raise RequestError(422, f"the old model runs on: {error}") from None
        return json_response({"engine": str(self._pipeline.engine)})


def _number(request: web.Request, key: str, allowed: str) -> float | None:
    return float(text) if (text := parameter(request, key, _NUMBER, allowed, "")) else None


def _filters(request: web.Request) -> dict[str, Any]:
    times = {key: _number(request, key, "a Unix time") for key in ("since", "until")}
    return times | {"camera": request.query.get("camera") or None}
