"""Where a picture lands in a network's input, and the way back."""

from typing import Any, Literal, NamedTuple

import numpy as np

Fit = Literal["center", "corner", "stretch", "crop"]
Rounding = Literal["nearest", "down"]
MAX_COVER = 1 << 15  # pixels a side, within which the CUDA kernel's 32-bit arithmetic is exact


class Placement(NamedTuple):
    """The whole pixels that a picture covers in the input, and the picture's own size.

    With the fit "crop" the picture reaches beyond the input, so `left` or `top` may be negative.
    """

    left: int
    top: int
    width: int
    height: int
    source_width: int
    source_height: int


def fitted(source_width: int, source_height: int, width: int, height: int, round_down: bool) -> tuple[int, int]:
    """The largest size of the picture's shape within the input's."""
    ratio = min(width / source_width, height / source_height)
    if round_down:
        across = min(width, height * source_width // source_height)
        down = min(height, width * source_height // source_width)
    else:
        across, down = round(source_width * ratio), round(source_height * ratio)
    return max(across, 1), max(down, 1)


def covering(source_width: int, source_height: int, width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, width and height of a centred picture that just fills the input, rounded as torchvision does."""
    across = min(max(width, height * source_width // source_height), MAX_COVER)
    down = min(max(height, width * source_height // source_width), MAX_COVER)
    return round((width - across) / 2), round((height - down) / 2), across, down


def place(
    source_width: int, source_height: int, width: int, height: int, fit: Fit, rounding: Rounding | None = None
) -> Placement:
    if fit == "stretch":
        return Placement(0, 0, width, height, source_width, source_height)
    if fit == "crop":
        return Placement(*covering(source_width, source_height, width, height), source_width, source_height)
    across, down = fitted(source_width, source_height, width, height, rounding == "down")
    left, top = ((width - across) // 2, (height - down) // 2) if fit == "center" else (0, 0)
    return Placement(left, top, across, down, source_width, source_height)


def back(position: Any, origin: Any, size: Any, source_size: Any) -> Any:
    """Along one axis, from the input to the picture, clipped to it."""
    return np.minimum(np.maximum((position - origin) * source_size / size, 0), source_size)
