"""The server's life: a socket at once, a thread when there is a pipeline, and a prompt end."""

import asyncio
import logging
import threading
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

from camloom.errors import ArgumentError
from camloom.installing import extra_advice
from camloom.pipeline.runner import Runner
from camloom.web.guard import Guard
from camloom.web.kept import KeptCameras
from camloom.web.key import account_key, is_log_public
from camloom.web.listening import choose_token, listen
from camloom.web.routes import application

log = logging.getLogger("camloom")
MAX_CONNECTIONS = 128  # cameras need the process's other descriptors


class Server:
    """`serve` is [HOST:]PORT. Whatever can fail does so here, before a model is loaded."""

    def __init__(self, serve: str, token: str | None = None) -> None:
        try:
            import_module("aiohttp.web")
        except ImportError:
            raise ArgumentError(f"serve needs the package aiohttp; {extra_advice('serve')}") from None
        self._token = choose_token(token)
        self._listener = listen(serve, self._token is not None)
        self._secret = self._token or account_key()
        self.address = self._listener.url
        self._thread: threading.Thread | None = None
        self._closing: Future[None] = Future()

    def start(self, pipeline: Runner) -> None:
        kept = KeptCameras(pipeline)
        kept.restore()
        started: Future[None] = Future()

        def run() -> None:
            try:
                asyncio.run(self._serve(pipeline, kept, started))
            except Exception as error:
                if started.done():
                    raise
                started.set_exception(error)

        self._thread = threading.Thread(target=run, name="camloom-web", daemon=True)
        self._thread.start()
        started.result()
        log.info("the dashboard is at %s", self._link())

    def _link(self) -> str:
        if self._token:
            reach = "" if self._listener.loopback else f", listening on {self._listener.host}"
            return f"{self.address}{reach}; it needs the token"
        if is_log_public():
            where = "camloom/key under $XDG_STATE_HOME or ~/.local/state"
            return f"{self.address}; every account can read this log, so the key for its pictures is only in {where}"
        return f"{self.address}/#token={self._secret}"

    async def _serve(self, pipeline: Runner, kept: KeptCameras, started: Future[None]) -> None:
        from aiohttp import web

        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1, "camloom-web-change"))
        # aiohttp would log each malformed request with a traceback that quotes it, token and all.
        silent = logging.Logger("camloom.web", logging.CRITICAL + 1)
        runner = web.AppRunner(
            application(pipeline, kept, Guard(self._listener, self._secret, self._token is not None)),
            access_log=None,
            logger=silent,
            auto_decompress=False,
            keepalive_timeout=75,
            lingering_time=1,
            shutdown_timeout=0.1,
        )
        await runner.setup()
        handlers = runner.server
        assert handlers is not None

        def accept() -> asyncio.Protocol:
            # The oldest gives way. Refusing the newest would let a few silent connections lock everyone out.
            for old in [each for each in handlers.connections if each.transport][: 1 - MAX_CONNECTIONS]:
                if old.transport:
                    old.transport.abort()  # a close would wait for a peer that does not read
            return handlers()

        listening = await loop.create_server(accept, sock=self._listener.socket, backlog=64)
        started.set_result(None)
        await asyncio.wrap_future(self._closing)
        listening.close()
        for connection in handlers.connections:
            if connection.transport:
                connection.transport.abort()
        await runner.cleanup()

    def close(self) -> None:
        with suppress(InvalidStateError):  # closed before
            self._closing.set_result(None)
        if self._thread:
            self._thread.join()
        self._listener.socket.close()
