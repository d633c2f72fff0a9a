"""An address that gives one picture for each request, as a live camera."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import closing

from camloom.errors import SourceError
from camloom.video.ipc.messages import Damaged, Packet, Report
from camloom.video.reader.formats import describe_picture
from camloom.video.reader.network.client import Client, Response
from camloom.video.reader.network.web import JPEG_START
from camloom.video.reader.watch import Watch
from camloom.video.source import Source

DEFAULT_FPS = 5.0
_MAX_PICTURE_BYTES = 64 << 20
_PNG_START = b"\x89PNG"
_NEXT_JPEG = re.compile(rb"\xff\xd9[\r\n\0]{0,8}\xff\xd8\xff")


def is_snapshot(response: Response) -> bool:
    """Whether the body is one picture, which is then in its `start`. Bare MJPEG begins alike, and goes on."""
    response.fill(len(_PNG_START))
    if response.is_multipart or not response.start.startswith((JPEG_START, _PNG_START)):
        return False
    searched = 0
    while response.fill(len(response.start) + 1):
        searched = searched or _end_of_headers(response.start)
        if len(response.start) > _MAX_PICTURE_BYTES or _is_followed(response, searched):
            return False
        searched = searched and max(searched, len(response.start) - 16)
    return not _is_followed(response, searched or _end_of_headers(response.start))


def _is_followed(response: Response, searched: int) -> bool:
    """By another JPEG. A picture that is declared as one may have more behind it, as phones append previews."""
    is_declared = response.headers.get_content_maintype() == "image" and "Content-Length" in response.headers
    return bool(searched and not is_declared and _NEXT_JPEG.search(response.start, searched))


def _end_of_headers(jpeg: bytearray) -> int:
    """Where its pixels begin, beyond any thumbnail. 0 if they have not arrived."""
    at = 2
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF:
        if jpeg[at + 1] == 0xDA:
            return at
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big")
    return 0


def poll(camera: int, source: Source, watch: Watch, client: Client, url: str, picture: bytes) -> Iterator[Report]:
    """A picture's time is that of its request, so that the cap on the rate passes every one."""
    fps = source.max_fps or DEFAULT_FPS
    yield describe_picture(camera, "png" if picture.startswith(_PNG_START) else "mjpeg", picture, fps)
    origin_s = due_s = time.monotonic()
    while True:
        pts_us = round(1e6 * (due_s - origin_s))
        yield Packet(camera, picture, pts_us) if picture else Damaged(camera, pts_us)
        watch.data_due_s = watch.frame_due_s = math.inf
        due_s = max(due_s + 1 / fps, time.monotonic())
        if watch.interrupted.wait(due_s - time.monotonic()):
            return
        watch.data_due_s = time.monotonic() + source.timeout_s
        with closing(client.get(url)) as response:
            response.check()
            if response.fill(_MAX_PICTURE_BYTES):
                raise SourceError(f"its picture is over the limit of {_MAX_PICTURE_BYTES >> 20} MiB")
            picture = bytes(response.start)
