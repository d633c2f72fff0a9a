"""The first picture of a source that is no camera yet. A reader process of its own fetches it."""

import io
import os
import select
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import av

from camloom.errors import SourceError
from camloom.video.covers import WHOLE, pixelate
from camloom.video.ffmpeg import decoder_for, padded_packet
from camloom.video.ipc.link import Link
from camloom.video.ipc.messages import NO_FRAME, WINDOW_BYTES, Down, Ended, Opened, Start
from camloom.video.ipc.wire import CONTROL, HEADER, PACKET, unpack_control
from camloom.video.reader.clips.writing import upright
from camloom.video.source import Source

LIMIT_S = 20.0
_SIDE = 960


def first_picture(source: Source, is_blurred: bool) -> tuple[bytes, Opened]:
    """A JPEG. No model has seen it, so if anything is to be blurred, all of it is."""
    stream = None
    with closing(Link()) as link:
        link.send([Start(0, source, WINDOW_BYTES, 0)])
        for kind, payload in _reports(link):
            report = unpack_control(payload) if kind == CONTROL else None
            if isinstance(report, Down | Ended):
                raise SourceError((report.reason if isinstance(report, Down) else report.error) or NO_FRAME)
            stream = report or stream
            if stream and kind == PACKET:
                with suppress(av.FFmpegError):
                    decoder = decoder_for(stream)
                    for frame in decoder.decode(padded_packet(payload)) or decoder.decode(None):
                        return _jpeg(upright(frame, stream), is_blurred), stream
    raise SourceError(f"it gave no picture within {LIMIT_S:g} s")


def _reports(link: Link) -> Iterator[tuple[int, bytes]]:
    data, end_s = bytearray(), time.monotonic() + LIMIT_S
    (waiting := select.poll()).register(link, select.POLLIN)
    while time.monotonic() < end_s:
        link.send([])
        if waiting.poll(100):
            if not (more := os.read(link.fileno(), 1 << 20)):
                raise SourceError("its reader process ended")
            data += more
        while len(data) >= HEADER.size and len(data) >= (end := HEADER.size + (header := HEADER.unpack_from(data))[3]):
            yield header[0], bytes(data[HEADER.size : end])
            del data[:end]


def _jpeg(image: Any, is_blurred: bool) -> bytes:
    image.thumbnail((_SIDE, _SIDE))
    if is_blurred:
        pixelate(image, WHOLE)
    image.save(file := io.BytesIO(), "JPEG", quality=82)
    return file.getvalue()
