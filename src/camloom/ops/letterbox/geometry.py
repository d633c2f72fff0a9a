"""Where a picture lands in a network's input, and the way back."""

from typing import Any, Literal, NamedTuple

import numpy as np

Fit = Literal["center", "corner", "stretch"]


class Placement(NamedTuple):
    """The whole pixels that a picture covers in the input, and the picture's own size."""

    left: int
    top: int
    width: int
    height: int
    source_width: int
    source_height: int


def place(source_width: int, source_height: int, width: int, height: int, fit: Fit) -> Placement:
    if fit == "stretch":
        return Placement(0, 0, width, height, source_width, source_height)
    ratio = min(width / source_width, height / source_height)
    across, down = max(round(source_width * ratio), 1), max(round(source_height * ratio), 1)
    left, top = ((width - across) // 2, (height - down) // 2) if fit == "center" else (0, 0)
    return Placement(left, top, across, down, source_width, source_height)


def back(position: Any, origin: Any, size: Any, source_size: Any) -> Any:
    """Along one axis, from the input to the picture, clipped to it."""
    return np.minimum(np.maximum((position - origin) * source_size / size, 0), source_size)
