"""Picture files as messages: each is a stream of one RGB frame, upright."""

import os
from collections.abc import Generator
from pathlib import Path

from camloom.errors import SourceError, one_line
from camloom.video.ipc.messages import Damaged, Opened, Packet, Report, size_problem
from camloom.video.source import Source
from camloom.video.sources import printable

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF", "AVIF")


def read_pictures(camera: int, source: Source) -> Generator[Report, None, None]:
    """A bad picture keeps its frame number, and is reported once the others are through."""
    first_failure, failures = "", 0
    for location in source.locations:
        path = Path(os.fsdecode(location))
        name = printable(path.name)
        try:
            (width, height), pixels = _decode(path)
        except Exception as error:  # Pillow's decoders raise many kinds
            first_failure = first_failure or f'the picture "{name}" cannot be read: {one_line(error)}'
            failures += 1
            yield Damaged(camera)
        else:
            yield Opened(camera, "rawvideo", width, height, "rgb24", frames=len(source.locations), file=name)
            yield Packet(camera, pixels)
    if failures:
        raise SourceError(first_failure + (f"; nor can {failures - 1} more" if failures > 1 else ""))


def _decode(path: Path) -> tuple[tuple[int, int], bytes]:
    from PIL import Image, ImageOps

    Image.MAX_IMAGE_PIXELS = None  # camloom's own limit is lower, and has a clearer message
    Image.init()
    with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as file:
        if problem := size_problem(*file.size):
            raise SourceError(problem)
        image = ImageOps.exif_transpose(file) or file
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
            image = image.convert("I").point(lambda value: value / 257 + 0.5)
        return image.size, image.convert("RGB").tobytes()
