"""Thousands of RTSP cameras on loopback, which replay one H.264 file over TCP. Each starts at a moment of its own."""

import asyncio
import base64
import heapq
import itertools
import multiprocessing
import random
import re
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from camloom.video.descriptors import raise_limit
from camloom.video.reader.demux import demux
from camloom.video.sources import resolve

_PAYLOAD_BYTES = 1400
_FRAGMENT = 28  # FU-A, in RFC 6184


def _units(data: bytes) -> list[bytes]:
    return [unit.rstrip(b"\0") for unit in data.split(b"\0\0\1")[1:]]


def _payloads(frame: bytes) -> Iterator[bytes]:
    for unit in _units(frame):
        if len(unit) <= _PAYLOAD_BYTES:
            yield unit
        for start in range(1, len(unit), _PAYLOAD_BYTES) if len(unit) > _PAYLOAD_BYTES else ():
            marks = 0x80 * (start == 1) | 0x40 * (start + _PAYLOAD_BYTES >= len(unit))
            yield bytes([unit[0] & 0xE0 | _FRAGMENT, marks | unit[0] & 0x1F]) + unit[start : start + _PAYLOAD_BYTES]


class Server:
    def __init__(self, clip: Path) -> None:
        stream: Any
        stream, *packets = demux(0, resolve(clip)[0])
        self._fps, self._frames = stream.fps, [list(_payloads(packet.data)) for packet in packets]
        self._sequences = list(itertools.accumulate(map(len, self._frames), initial=0))
        sets = ",".join(base64.b64encode(unit).decode() for unit in _units(stream.headers))
        self._description = (
            "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=replay\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
            f"a=fmtp:96 packetization-mode=1;sprop-parameter-sets={sets}\r\na=control:video\r\n"
        )
        self._playing: list[tuple[float, int, Any]] = []
        self._interleaved = lru_cache(4096)(self._interleave)

    def _interleave(self, number: int) -> bytes:
        turn, index = divmod(number, len(self._frames))
        payloads, first = self._frames[index], turn * self._sequences[-1] + self._sequences[index]
        ticks = round(number * 90_000 / self._fps) % (1 << 32)
        return b"".join(
            struct.pack(
                "!cBHBBHII",
                b"$",
                0,
                len(x) + 12,
                0x80,
                96 | 0x80 * (at == len(payloads) - 1),
                (first + at) % 65536,
                ticks,
                1,
            )
            + x
            for at, x in enumerate(payloads)
        )

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError):
            while first := await reader.read(1):
                if first == b"$":  # a receiver's report
                    await reader.readexactly(int.from_bytes((await reader.readexactly(3))[1:], "big"))
                    continue
                request = (first + await reader.readuntil(b"\r\n\r\n")).decode()
                status, body = "461 Unsupported Transport" if re.search("client_port", request) else "200 OK", ""
                lines = [f"RTSP/1.0 {status}", *re.findall(r"CSeq: \d+", request), "Session: 1"]
                if request.startswith("DESCRIBE"):
                    body = self._description
                    lines += ["Content-Type: application/sdp", f"Content-Length: {len(body)}"]
                elif request.startswith("SETUP"):
                    lines.append("Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
                writer.write(("\r\n".join(lines) + "\r\n\r\n" + body).encode())
                if request.startswith("PLAY"):
                    due_s = time.monotonic() + random.random() / self._fps
                    heapq.heappush(self._playing, (due_s, random.randrange(len(self._frames)), writer))
        writer.close()

    async def run(self, listener: socket.socket) -> None:
        await asyncio.start_server(self._talk, sock=listener, backlog=4096)
        while True:
            await asyncio.sleep(0.002)
            now_s = time.monotonic()
            while self._playing and self._playing[0][0] <= now_s:
                due_s, number, writer = heapq.heappop(self._playing)
                if not writer.is_closing():
                    writer.write(self._interleaved(number))
                    heapq.heappush(self._playing, (due_s + 1 / self._fps, number + 1, writer))


def _serve(clip: Path, listener: socket.socket) -> None:
    raise_limit()
    asyncio.run(Server(clip).run(listener))


@contextmanager
def cameras_of(clip: Path, processes: int = 2) -> Iterator[list[str]]:
    """An address for each process. Every connection to one is another camera."""
    listeners = [socket.create_server(("127.0.0.1", 0), backlog=4096) for _ in range(processes)]
    servers = [multiprocessing.get_context("spawn").Process(target=_serve, args=(clip, x)) for x in listeners]
    try:
        for server in servers:
            server.start()
        yield [f"rtsp://127.0.0.1:{listener.getsockname()[1]}/camera" for listener in listeners]
    finally:
        for server, listener in zip(servers, listeners, strict=True):
            server.kill()
            listener.close()
