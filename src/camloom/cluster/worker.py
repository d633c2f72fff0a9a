"""The actor. It takes one call at a time, and runs its pipeline in a thread."""

import io
import logging
import re
import socket
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path

from PIL import Image

from camloom.cluster.bundle import Bundle
from camloom.cluster.messages import Orders, Reply, Started, Status
from camloom.cluster.share import Share, Swap
from camloom.devices import limit_cpus
from camloom.errors import ArgumentError, CamloomError, OutputError, one_line
from camloom.pipeline.results.batch import ENCODER
from camloom.pipeline.results.pixels import Snapshot
from camloom.pipeline.stats import CameraStats
from camloom.version import __version__

log = logging.getLogger("camloom")
# Between replies. A call costs each side about 2 ms of CPU, whatever it carries, which a model on the CPU would use.
GPU_PACE_S, _CPU_PACE_S = 0.05, 0.1
_STATUS_S = 1.0
_MAX_LINES = 256


class _LogLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[tuple[int, str]] = deque(maxlen=_MAX_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.levelno, record.getMessage()))

    def take(self) -> list[tuple[int, str]]:
        return [self.lines.popleft() for _ in range(len(self.lines))]


class Worker:
    def __init__(self) -> None:
        self._log, self._ended = _LogLines(), threading.Event()
        self._error: str | None = None
        self._is_fatal = False
        self._swap: Swap | None = None
        self._snapshots: dict[int, Future[Snapshot]] = {}
        self._replied_s = self._reported_s = 0.0
        log.addHandler(self._log)
        log.setLevel(logging.INFO)
        log.propagate = False

    def hello(self) -> tuple[str, str]:
        return __version__, socket.gethostname()

    def start(self, bundle: Bundle, name: str, cpus: int | None, is_first: bool) -> Started:
        limit_cpus(cpus)
        self._folder = tempfile.TemporaryDirectory(prefix="camloom-", dir=_scratch())
        settings = bundle.unpack(Path(self._folder.name))
        if settings["mqtt"]:  # a broker hangs up on a client when another comes with its id
            settings["mqtt"] = re.sub(r"([?&]client_id=[^&]+)", rf"\1-{name}", settings["mqtt"])
        settings["overwrite"] &= is_first  # a later worker would find this run's own videos
        self._share = Share(**settings)
        threading.Thread(target=self._run, name="camloom-share", daemon=True).start()
        return Started(str(self._share.engine), self._share.engine.reason, self._share.catalogue, self._log.take())

    def _run(self) -> None:
        try:
            with closing(self._share):
                self._share.run()
        except BaseException as error:
            self._is_fatal = isinstance(error, OutputError)
            self._error = (
                str(error) if isinstance(error, CamloomError) else f"{type(error).__name__}: {one_line(error)}"
            )
        finally:
            self._ended.set()

    def exchange(self, orders: Orders) -> Reply:
        share = self._share
        share.wants_events = orders.wants_events
        share.spare(orders.spare)
        for token in orders.remove:  # first, to make room
            share.let_go(token)
        for token, name, source in orders.add:
            share.take_on(token, name, source)
            if token in orders.remove:
                share.let_go(token)
        for token, source in orders.update:
            share.update(token, source)
        if self._swap and orders.install is not None and not self._swap.verdict.done():
            self._swap.verdict.set_result(orders.install)
        if orders.load:
            self._swap = Swap(share, *orders.load, self._folder.name)
        for token, width in orders.snapshots:
            with suppress(ArgumentError, KeyError):
                self._snapshots[token] = share.snapshot(share.by_token[token].name, width)
        if orders.stop:
            share.stopping = True
        pace_s = _CPU_PACE_S if share.engine.gpu is None else GPU_PACE_S
        time.sleep(max(self._replied_s + pace_s - time.monotonic(), 0))
        self._replied_s, ended = time.monotonic(), self._ended.is_set() and orders.has_room
        reply = share.fetch() if orders.has_room else Reply()
        if ended or self._replied_s - self._reported_s >= _STATUS_S:
            self._reported_s, reply.status = self._replied_s, self._status()
        for token in [token for token, future in self._snapshots.items() if future.done()]:
            if not (future := self._snapshots.pop(token)).cancelled():
                reply.snapshots[token] = _packed(future.result())
        if self._swap and self._swap.answer and not self._swap.verdict.done():
            reply.loaded = self._swap.number, self._swap.answer
        reply.log, reply.ended, reply.error, reply.is_fatal = self._log.take(), ended, self._error, self._is_fatal
        return reply

    def _status(self) -> Status:
        cameras = {token: (CameraStats.of(x), x.connection.source_fps) for token, x in self._share.by_token.items()}
        return Status(self._share.health(), (self._share.history() or [{}])[-1], cameras)


def _scratch() -> str | None:
    """Ray kills a worker without letting it tidy up, so its files go where Ray keeps its own."""
    import ray

    with suppress(AttributeError):
        return ray._private.worker._global_node.get_session_dir_path()
    return None


def _packed(snapshot: Snapshot) -> tuple[bytes, object, bytes]:
    Image.fromarray(snapshot.rgb).save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue(), snapshot.placement, ENCODER.encode(snapshot.frame)
