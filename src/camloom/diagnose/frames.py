"""A file's frames as a pipeline would see them, read and decoded in this process."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any

from PIL import Image

from camloom.ops.letterbox.pictures import Picture
from camloom.pipeline.results.pixels import to_rgb
from camloom.video.camera import Counters
from camloom.video.decode.software import DamagedError, SoftwareDecoder, keep_on_host
from camloom.video.ipc.messages import Opened, Packet, Report
from camloom.video.reader.demux import demux
from camloom.video.reader.pictures import read_pictures
from camloom.video.source import Source

_MOST_REORDERED = 64


def rgb_frames(source: Source, step: int = 1) -> Iterator[Any]:
    """Every picture, or every `step`th frame of a video, as uint8 [height, width, 3]. Raises SourceError."""
    is_video = source.kind == "video"
    with closing(demux(0, source) if is_video else _pictures(source)) as reports:
        for picture in islice(_decoded(reports), 0, None, step if is_video else 1):
            yield to_rgb(picture, None, picture.format.width, picture.format.height)[0]


def _pictures(source: Source) -> Generator[Report, None, None]:
    limit = Image.MAX_IMAGE_PIXELS  # which the reader lifts, as it usually has a process to itself
    try:
        yield from read_pictures(0, source)
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def _decoded(reports: Iterator[Report]) -> Iterator[Picture]:
    decoder, hidden = None, deque[int | None](maxlen=_MOST_REORDERED)
    for report in chain(reports, [None]):
        if decoder and isinstance(report, Opened | Packet | None):
            packet = report if isinstance(report, Packet) else None
            if packet and packet.hidden:
                hidden.append(packet.pts_us)
            with suppress(DamagedError):
                frames = decoder.decode(packet.data, packet.pts_us, packet.key) if packet else decoder.flush()
                yield from (picture for pts_us, picture in frames if pts_us not in hidden)
        if isinstance(report, Opened):
            decoder = SoftwareDecoder(report, keep_on_host, Counters())
