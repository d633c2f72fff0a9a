"""A port on loopback from which FFmpeg reads one camera."""

import http.client
import secrets
import select
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress

from camloom.errors import SourceError, one_line
from camloom.video.reader.watch import Watch

CHUNK_BYTES = 1 << 16
# What a connection raises. Only `explain` may put these into words, as some quote the request.
FAULTS = (OSError, ValueError, http.client.HTTPException, SourceError)
_MOST_CLIENTS = 16  # HLS keeps up to two open for each variant that it studies


def explain(fault: Exception) -> str:
    if isinstance(fault, ssl.SSLError):
        return f"its TLS connection failed ({(fault.reason or 'it was cut').replace('_', ' ').lower()})"
    return one_line(fault) if isinstance(fault, OSError | SourceError) else "its answer is cut short or malformed"


class Gateway:
    """Runs `serve(client)` in a thread for each connection.

    Other accounts can reach the port too. So whatever adds the camera's login must first ask for `key`.
    """

    def __init__(self, watch: Watch, serve: Callable[[socket.socket], None]) -> None:
        self.key = secrets.token_hex(16)
        self._watch, self._serve = watch, serve
        self._places = threading.Semaphore(_MOST_CLIENTS)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._thread = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self) -> "Gateway":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if self._places.acquire(blocking=False):
                    threading.Thread(target=self._attend, args=(client,), daemon=True).start()
                else:
                    client.close()

    def _attend(self, client: socket.socket) -> None:
        try:
            with client, suppress(*FAULTS), self._watch.guarding(client):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._serve(client)
        finally:
            self._places.release()


def exchange(
    client: socket.socket, server: socket.socket, ask: Callable[[bytes], None], answer: Callable[[bytes], bool | None]
) -> None:
    """Hand on what FFmpeg and the camera send, until one hangs up or `answer` returns True."""
    poller, timeout_s = select.poll(), server.gettimeout()
    poller.register(client, select.POLLIN)
    poller.register(server, select.POLLIN)
    while True:
        for descriptor, _ in poller.poll():
            if descriptor == client.fileno():
                if not (data := client.recv(CHUNK_BYTES)):
                    return
                server.settimeout(timeout_s)
                ask(data)
                continue
            server.setblocking(False)  # a TLS record may hold no data, and then the client must still be heard
            try:
                data = server.recv(CHUNK_BYTES)  # more than a record holds, so none stays behind unseen
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                continue
            if not data or answer(data):
                return
