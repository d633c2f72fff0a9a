"""RTSP inside TLS. FFmpeg speaks plain RTSP to the gateway, which puts in the camera's address and login."""

import itertools
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import SplitResult, urljoin, urlsplit

from camloom.errors import SourceError
from camloom.video.reader.network.dialer import Dialer, UntrustedError
from camloom.video.reader.network.gateway import CHUNK_BYTES, FAULTS, Gateway, exchange, explain
from camloom.video.reader.network.login import Login
from camloom.video.reader.watch import Watch
from camloom.video.urls import authority

_MAX_MESSAGE_BYTES = 1 << 18
_MOST_REDIRECTS = 8
_INTERLEAVED = ord("$")
_HEAD_END = re.compile(rb"\r?\n\r?\n")


@contextmanager
def serve_rtsps(url: SplitResult, dialer: Dialer, watch: Watch) -> Iterator[str]:
    """The URL for FFmpeg."""

    def serve(client: socket.socket) -> None:
        first = client.recv(CHUNK_BYTES)
        if first.startswith(f"OPTIONS {local} ".encode()):
            try:
                _Session(client, url, local).run(first, dialer)
            except (ConnectionError, TimeoutError):
                pass  # FFmpeg sees the end too, after the frames that are still on their way to it
            except FAULTS as fault:
                watch.interrupt(explain(fault))

    gateway = Gateway(watch, serve)
    local = f"rtsp://{gateway.address}/{gateway.key}"
    with gateway:
        yield local


class _Session:
    def __init__(self, client: socket.socket, url: SplitResult, local: str) -> None:
        self._client, self._url, self._local, self._login = client, url, local, Login(url)
        self._server: socket.socket
        self._requests, self._answers = _Splitter(), _Splitter()
        self._request = ""  # the last one, as FFmpeg wrote it
        self._challenged = self._moved = False
        self._numbers = itertools.count(1)

    def run(self, first: bytes, dialer: Dialer) -> None:
        for _ in range(_MOST_REDIRECTS):
            with dialer.connect(self._url) as self._server:
                if self._moved:
                    self._answers, self._challenged, self._moved = _Splitter(), False, False
                    self._send()
                else:
                    self._ask(first)
                exchange(self._client, self._server, self._ask, self._answer)
            if not self._moved:
                return
        raise SourceError("its server redirects in a circle")

    def _ask(self, data: bytes) -> None:
        for part in self._requests.feed(data):
            if part[0] == _INTERLEAVED or part.startswith(b"RTSP/"):
                self._server.sendall(part)
            else:
                self._request, self._challenged = part.decode("latin-1"), False
                self._send()

    def _send(self) -> None:
        url = self._url
        address = url._replace(netloc=authority(url), fragment="").geturl().encode(errors="surrogateescape")
        method, target, rest = self._request.split(" ", 2)
        target = target.replace(self._local, address.decode("latin-1"))
        headers = f"CSeq: {next(self._numbers)}"
        if self._login.is_for(url) and (login := self._login.authorization(method, target)):
            headers += f"\r\nAuthorization: {login}"
        rest = re.sub(r"CSeq: [0-9]+", lambda _: headers, rest, count=1)
        self._server.sendall(f"{method} {target} {rest}".encode("latin-1"))

    def _answer(self, data: bytes) -> bool:
        for part in self._answers.feed(data):
            if not part.startswith(b"RTSP/"):
                self._client.sendall(part)
                continue
            text = part.decode("latin-1")
            status = "".join(text.split(maxsplit=2)[1:2])
            if status.startswith("3"):
                self._move("".join(_header(text, "Location")[:1]))
                return True
            may_log_in = status == "401" and not self._challenged and self._login.is_for(self._url)
            if may_log_in and self._login.accept(_header(text, "WWW-Authenticate")):
                self._challenged = True
                self._send()
            else:
                number = "".join(_header(self._request, "CSeq")[:1])
                self._client.sendall(re.sub(r"(?im)^CSeq: *[0-9]+", f"CSeq: {number}", text, count=1).encode("latin-1"))
        return False

    def _move(self, location: str) -> None:
        moved = urlsplit(urljoin(f"https://{authority(self._url)}{self._url.path}", location))
        self._url, self._moved = moved._replace(scheme="rtsps"), True
        if urlsplit(location).scheme not in ("rtsps", ""):
            raise UntrustedError("its server redirects to an address without TLS; use that address if you trust it")
        if moved.username is not None:
            self._login = Login(self._url)


def _header(message: str, name: str) -> list[str]:
    return [value.strip() for value in re.findall(rf"(?im)^{name}:(.*)$", message)]


class _Splitter:
    """Cuts one direction of a connection into whole messages, and whole runs of interleaved RTP packets."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._rest += data
        while (rest := self._rest.lstrip(b"\r\n")) and (end := _end_of_part(rest)):
            self._rest = rest[end:]
            yield rest[:end]
        if len(self._rest) > _MAX_MESSAGE_BYTES:
            raise SourceError("its server does not speak RTSP; check the port")


def _end_of_part(data: bytes) -> int:
    """0 while the first part is incomplete."""
    end, size = 0, len(data)
    if data[0] == _INTERLEAVED:
        while end + 4 <= size and data[end] == _INTERLEAVED:
            if (following := end + 4 + (data[end + 2] << 8 | data[end + 3])) > size:
                break
            end = following
    elif head := _HEAD_END.search(data):
        length = re.search(rb"(?im)^Content-Length: *([0-9]{1,9})", data[: head.end()])
        end = head.end() + (int(length[1]) if length else 0)
    return end if end <= size else 0
