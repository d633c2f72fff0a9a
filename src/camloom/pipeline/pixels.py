"""A decoded frame's pixels on the host, for those who ask."""

from contextlib import nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from camloom.ops._core.arrays import borrow
from camloom.ops.letterbox.batch import ROW_BYTES, Recipe, write_pictures
from camloom.ops.letterbox.geometry import Placement
from camloom.ops.letterbox.pictures import Picture


def to_rgb(picture: Picture, gpu: int | None, width: int, height: int) -> tuple[Any, Placement]:
    """A new uint8 [height, width, 3] array with the picture fitted into it. Scaling happens on the picture's device."""
    library = np if gpu is None else import_module("cupy")
    with nullcontext() if gpu is None else library.cuda.Device(gpu):
        image, table = library.empty((1, height, width, 3), np.uint8), library.empty(ROW_BYTES, np.uint8)
        stream = 0 if gpu is None else library.cuda.get_current_stream().ptr
        (placement,) = write_pictures(
            [picture], Recipe(pad=0), borrow("image", image), True, stream, borrow("table", table).address
        )
        return (image if gpu is None else image.get())[0], placement
