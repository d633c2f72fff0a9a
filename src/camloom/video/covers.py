"""What is to be blurred in a camera's frames, and the blurring."""

import math
from typing import Any

import numpy as np
from PIL import Image

# A frame that was analysed has a row with an empty box, and then one for each of its boxes, in fractions of the frame.
# `key` tells a reader which packet it came from: its pts; without one, a live packet's arrival or a file's frame.
COVER = np.dtype([("time_s", "f8"), ("key", "i8"), ("box", "f4", 4)])
HOLD_S = 0.3  # a box also covers its place for this long before and after, in case the model misses a frame
WHOLE = np.array([[0, 0, 1, 1]], np.float32)
_MARGIN = 0.15  # of a box, on each side
_CELLS, _WHOLE_CELLS = 5, 12  # along the longer side


def boxes_at(covers: Any, time_s: float) -> Any:
    """The whole frame, unless it is known what is in it."""
    near = covers[np.abs(covers["time_s"] - time_s) <= HOLD_S]
    is_box = near["box"][:, 2] > 0
    return near["box"][is_box] if (near["time_s"][~is_box] == time_s).any() else WHOLE


def pixelate(image: Image.Image, boxes: Any, area: tuple[int, int, int, int] | None = None) -> None:
    """In place. `area` is the frame's left, top, width and height in the image. Only each cell's mean is left."""
    left, top, width, height = area or (0, 0, *image.size)
    margins = _MARGIN * (boxes[:, 2:] - boxes[:, :2])
    widened = (boxes + np.hstack([-margins, margins])).clip(0, 1) * [width, height, width, height]
    for x1, y1, x2, y2 in np.unique(widened, axis=0).tolist():
        box = left + int(x1), top + int(y1), left + math.ceil(x2), top + math.ceil(y2)
        size = box[2] - box[0], box[3] - box[1]
        if min(size) > 0:
            cell = max(size) / (_WHOLE_CELLS if size == (width, height) else _CELLS)
            means = image.resize([max(round(side / cell), 1) for side in size], Image.Resampling.BOX, box)
            image.paste(means.resize(size, Image.Resampling.NEAREST), box)
