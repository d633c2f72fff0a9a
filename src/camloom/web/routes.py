"""The routes of docs/serving.md, and the way of every request to them.

aiohttp is an extra, so the functions that need it import it.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from camloom.errors import ArgumentError, CamloomError, one_line, quoted
from camloom.pipeline.runner import Runner
from camloom.web import metrics
from camloom.web.budget import Budget
from camloom.web.console import Console
from camloom.web.guard import HEADERS, Guard
from camloom.web.kept import KeptCameras
from camloom.web.messages import MAX_BODY_BYTES, camera_name, json_response, parameter, read_object, response
from camloom.web.pictures.thumbnails import Thumbnails
from camloom.web.readings import StatusCache
from camloom.web.replies import RequestError, without_urls

if TYPE_CHECKING:
    from aiohttp import web

log = logging.getLogger("camloom")
_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_MAX_NOTICES = 16
Handler = Callable[["web.Request"], Awaitable["web.StreamResponse"]]


def application(pipeline: Runner, kept: KeptCameras, guard: Guard) -> web.Application:
    """Call it in the server's thread."""
    from aiohttp import web

    routes, console = Routes(pipeline, kept, guard), Console(pipeline, kept)
    app = web.Application(middlewares=[web.middleware(partial(Routes.admit, routes))], client_max_size=MAX_BODY_BYTES)
    app.add_routes(
        [
            *(web.get(path, routes.file) for path in routes.files),
            web.get("/healthz", routes.healthz),
            web.get("/metrics", routes.metrics),
            web.get("/api/status", routes.status),
            web.get("/api/history", routes.history),
            web.get("/api/cameras", routes.cameras),
            web.post("/api/cameras", routes.add_camera),
            web.patch("/api/cameras", routes.change_camera),
            web.delete("/api/cameras", routes.remove_camera),
            web.get("/api/thumbnail", routes.thumbnail),
            web.get("/api/camera", console.camera),
            web.get("/api/live", console.live, allow_head=False),
            web.post("/api/try", console.try_source),
            web.get("/api/config", console.config),
            web.get("/api/events", console.events),
            web.get("/api/recording", console.recording),
            web.get("/api/counts", console.counts),
            web.put("/api/model", console.swap_model),
        ]
    )
    app.on_cleanup.extend([routes.close, console.close])
    return app


class Routes:
    """A camera's name travels in the query: in a path, clients would rewrite one such as "..", or "a//b"."""

    def __init__(self, pipeline: Runner, kept: KeptCameras, guard: Guard) -> None:
        self._kept, self._guard = kept, guard
        self._budget, self._readings = Budget(), StatusCache(pipeline, kept)
        self._thumbnails = Thumbnails(pipeline, self._readings)
        self._notices = 0
        # Read now, so that no request names a file and an upgrade cannot mix two versions of the page.
        self.files = {
            "/" if path.name == "index.html" else f"/static/{path.relative_to(_STATIC)}": (
                path.read_bytes(),
                _TYPES[path.suffix],
            )
            for path in _STATIC.rglob("*")
            if path.suffix in _TYPES
        }

    async def close(self, _: web.Application) -> None:
        """aiohttp keeps handlers in a cache of its own, which must not keep a pipeline and its pictures."""
        del self._kept, self._readings, self._thumbnails

    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._guard.check(request, public=request.path in self.files)
            if request.path != "/healthz":  # busy viewers must not get the process restarted
                await self._budget.wait()
            reply = await handler(request)
        except Exception as error:
            reply = self._failure(request, error)
        reply.headers.update(HEADERS)
        return reply

    def _failure(self, request: web.Request, error: Exception) -> web.Response:
        from aiohttp import web

        status, message, headers = 500, str(error), {}
        if isinstance(error, RequestError):
            status, headers = error.status, {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
        elif isinstance(error, web.HTTPMethodNotAllowed):
            status, headers = 405, {"Allow": ", ".join(sorted(error.allowed_methods))}
            message = f"the method is {request.method}; use {headers['Allow']}"
        elif isinstance(error, web.HTTPNotFound):
            status, message = 404, "there is no such route; docs/serving.md lists them"
        elif isinstance(error, ArgumentError):
            status = 400
        elif not isinstance(error, CamloomError):
            message = f"the server failed with {type(error).__name__}; see its log"
            if self._notices < _MAX_NOTICES:
                self._notices += 1
                log.warning("a request for %s failed: %s", quoted(request.path), without_urls(one_line(error)))
        reply = json_response({"error": without_urls(message)}, status)
        reply.headers.update(headers)
        return reply

    async def file(self, request: web.Request) -> web.Response:
        body, kind = self.files[request.path]
        return response(body=body, content_type=kind, charset="utf-8")

    async def healthz(self, _: web.Request) -> web.Response:
        faults = self._readings.status()["faults"]
        return json_response({"ok": not faults, "faults": faults}, 503 if faults else 200)

    async def metrics(self, _: web.Request) -> web.Response:
        return response(body=self._readings.metrics(), headers={"Content-Type": metrics.CONTENT_TYPE})

    async def status(self, request: web.Request) -> web.Response:
        return json_response(self._readings.status() | {"authorized": self._guard.is_authorized(request)})

    async def history(self, request: web.Request) -> web.Response:
        span = parameter(request, "span", "recent|whole", "recent or whole", "recent")
        after_s = parameter(request, "after", r"[0-9]{1,12}(\.[0-9]{1,24})?", "a sample's uptime_s", "0")
        return json_response(self._readings.history(span == "whole", float(after_s)))

    async def cameras(self, _: web.Request) -> web.Response:
        return json_response(self._readings.cameras())

    async def add_camera(self, request: web.Request) -> web.Response:
        # In the one thread that makes changes, since it waits for the disk and may start a reader process.
        name = await asyncio.to_thread(self._kept.add, await read_object(request))
        self._changed(name)
        return json_response({"name": name}, 201)

    async def change_camera(self, request: web.Request) -> web.Response:
        name = camera_name(request)
        await asyncio.to_thread(self._kept.change, name, await read_object(request))
        self._changed(name)
        return response(status=204)

    async def remove_camera(self, request: web.Request) -> web.Response:
        name = camera_name(request)
        await asyncio.to_thread(self._kept.remove, name)
        self._changed(name)
        return response(status=204)

    def _changed(self, name: str) -> None:
        self._readings.forget()
        self._thumbnails.forget(name)

    async def thumbnail(self, request: web.Request) -> web.Response:
        width = parameter(request, "width", "[1-9][0-9]{0,3}", "a whole number from 1 to 9999", "480")
        wait = parameter(request, "wait", "true|false", "true or false", "true") == "true"
        if (picture := await self._thumbnails.get(camera_name(request), int(width), wait)) is None:
            return response(status=204)
        headers = {"Age": str(int(time.monotonic() - picture.made_s)), "Camera-Id": picture.camera_id}
        return response(body=picture.jpeg, content_type="image/jpeg", headers=headers)
