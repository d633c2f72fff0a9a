"""Joining a Ray cluster, or starting one that only this machine can reach and that contacts nothing."""

import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any
from unittest import mock

import psutil

from camloom.errors import ArgumentError, ClusterError, one_line, quoted
from camloom.installing import extra_advice

_ANSWER_S = 5.0
_STORE_BYTES = 512 << 20  # Ray would take 30% of the memory; only the model and a moment's events go there
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])  # and an empty SETTINGS frame
_LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray binds to 127.0.0.1, and looks for no other address
    "RAY_USAGE_STATS_ENABLED": "0",
}
_SWEEP = """import contextlib, sys, psutil
agents = [psutil.Process(int(pid)) for pid in sys.argv[1:]]
sys.stdin.read()
for agent in agents:
    with contextlib.suppress(psutil.Error):
        agent.kill()"""


def import_ray() -> Any:
    try:
        return import_module("ray")
    except ImportError:
        raise ClusterError(f"ray needs the package Ray, on Python 3.11 or later; {extra_advice('ray')}") from None


@contextmanager
def connected(address: str, show_prints: bool) -> Iterator[None]:
    """A connection that the program has made itself is used, and left open."""
    ray = import_ray()
    if ray.is_initialized():
        if address != "auto":
            raise ArgumentError(
                'this process is already connected to Ray; close its other pipeline, or pass ray="auto"'
            )
        yield
        return
    with ExitStack() as undo:
        options: dict[str, Any] = {"log_to_driver": show_prints, "logging_level": logging.ERROR}
        if address == "local":
            options |= {"include_dashboard": False, "object_store_memory": _STORE_BYTES}
        if address == "local" or _is_loopback_only(_found(address)):
            undo.enter_context(on_loopback())
        undo.callback(ray.shutdown)
        try:
            with _own_signals(hold=address == "local"):
                ray.init(address, **options)
        except Exception as error:  # Ray raises all kinds, and mostly the built-in ones
            verb = "started" if address == "local" else f"joined at {quoted(address)}"
            raise ClusterError(f"Ray cannot be {verb}: {one_line(error)}") from error
        if address == "local":
            undo.enter_context(_sweeper())
        yield


@contextmanager
def on_loopback() -> Iterator[None]:
    """For the nodes that this process starts meanwhile.

    Even with its dashboard and its statistics off, Ray starts a server that asks three clouds' metadata services
    where it is, and may report that the statistics are off. No setting prevents that, so that server is not started.
    """
    constants, node = import_module("ray._private.ray_constants"), import_module("ray._private.node")
    with ExitStack() as undo:
        for name, value in _LOCAL.items():
            undo.callback(_restore, name, os.environ.get(name))
            os.environ[name] = value
        try:
            undo.enter_context(mock.patch.object(constants, "ENABLE_RAY_CLUSTER", False))
            undo.enter_context(mock.patch.object(node.Node, "start_api_server", lambda *_, **__: None))
        except AttributeError:
            version = import_ray().__version__
            raise ClusterError(f"Ray {version} cannot be kept to this machine; install Ray 2.61") from None
        yield


def _restore(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


@contextmanager
def _own_signals(hold: bool) -> Iterator[None]:
    """Ray's handler of SIGTERM would exit in the middle of an event.

    With `hold`, a Ctrl-C waits for the block's end, since Ray cannot take down a cluster that is half started.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before, held = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}, []
    if hold:
        signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if held:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def _sweeper() -> Iterator[None]:
    """If this process is killed, Ray's two agents would go on trying to report that for a minute."""
    node = import_module("ray._private.worker").global_worker.node
    children = psutil.Process(node.all_processes["raylet"][0].process.pid).children()
    agents = []
    for child in children:
        with suppress(psutil.Error):
            agents += [str(child.pid)] * any(
                word.endswith(("Agent", "agent.py", "main.py")) for word in child.cmdline()[:3]
            )
    command = [sys.executable, "-c", _SWEEP, *agents]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd="/", start_new_session=True
    ) as sweeper:
        try:
            yield
        finally:
            sweeper.kill()  # Ray's own shutdown follows


def _found(address: str) -> tuple[str, int] | None:
    """The host and port, once something there has answered as Ray's would. Ray itself would retry for minutes."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or import_module("ray._private.utils").read_ray_address() or "auto"
        if address == "auto":
            raise ClusterError("ray is auto, but no cluster was started on this machine; use ray start, or local")
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise ArgumentError(f"ray is {quoted(address)}; use local, auto, or the head node's HOST:PORT")
    place = match[1] or match[2], int(match[3])
    if problem := _problem(place):
        raise ClusterError(f"no Ray cluster answers at {quoted(address)}: {problem}; check it with ray status")
    return place


def _problem(place: tuple[str, int]) -> str | None:
    try:
        with socket.create_connection(place, _ANSWER_S) as link:
            link.sendall(_PREFACE)
            return None if link.recv(9)[3:4] == b"\4" else "something else listens there"
    except (OSError, UnicodeError) as error:
        return one_line(error)


def _is_loopback_only(place: tuple[str, int] | None) -> bool:
    """A server that listens on all addresses answers at 127.0.0.2 too."""
    if not place or place[0] not in ("127.0.0.1", "localhost"):
        return False
    with suppress(OSError), socket.create_connection(("127.0.0.2", place[1]), _ANSWER_S):
        return False
    return True
