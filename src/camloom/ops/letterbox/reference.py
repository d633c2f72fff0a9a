"""Letterboxing, slow and obvious."""

from typing import Any

import numpy as np

# Red from V, green from U and V, blue from U, as the standards print them.
_CHROMA = {
    "bt601": (1.402, 0.344136, 0.714136, 1.772),
    "bt709": (1.5748, 0.187324, 0.468124, 1.8556),
    "bt2020": (1.4746, 0.164553, 0.571353, 1.8814),
}


def yuv_to_rgb(y: Any, u: Any, v: Any, matrix: str, full_range: bool) -> Any:
    """Unclipped float RGB [H,W,3]. Chroma planes of half the size are repeated."""
    for axis in (0, 1):
        if u.shape[axis] < y.shape[axis]:
            u, v = (plane.repeat(2, axis).take(range(y.shape[axis]), axis) for plane in (u, v))
    y, u, v = y.astype(float), u - 128.0, v - 128.0
    if not full_range:
        y, u, v = (y - 16) * 255 / 219, u * 255 / 224, v * 255 / 224
    red_v, green_u, green_v, blue_u = _CHROMA[matrix]
    return np.stack([y + red_v * v, y - green_u * u - green_v * v, y + blue_u * u], axis=2)


def letterbox(
    image: Any,
    size: tuple[int, int],
    *,
    color: str = "rgb",
    fit: str = "center",
    interpolation: str = "linear",
    pad: float = 114,
    scale: float = 1,
    mean: Any = 0,
    std: Any = 1,
) -> Any:
    """One RGB image [H,W,3] as float64 [C,height,width]."""
    height, width = down, across = size
    if fit == "crop":
        down = min(max(height, int(width * image.shape[0] / image.shape[1])), 32768)
        across = min(max(width, int(height * image.shape[1] / image.shape[0])), 32768)
    elif fit != "stretch":
        ratio = min(height / image.shape[0], width / image.shape[1])
        down, across = (max(round(side * ratio), 1) for side in image.shape[:2])
    top, left = ((height - down) // 2, (width - across) // 2) if fit == "center" else (0, 0)
    resized = image.astype(float)
    for axis, count in enumerate((down, across)):
        known = np.arange(resized.shape[axis])
        wanted = (np.arange(count) + 0.5) * len(known) / count - 0.5
        if interpolation == "nearest":  # the pixel under each centre
            wanted = np.floor((2 * np.arange(count) + 1) * len(known) / (2 * count))
        weights = np.stack([np.interp(wanted, known, known == index) for index in known], axis=1)
        resized = np.moveaxis(np.tensordot(weights, resized, (1, axis)), 0, axis)
    if fit == "crop":
        resized = resized[round((down - height) / 2) :, round((across - width) / 2) :][:height, :width]
        down, across = size
    channels = {"rgb": resized, "bgr": resized[..., ::-1], "gray": resized @ [[0.299], [0.587], [0.114]]}[color]
    canvas = np.full((height, width, channels.shape[2]), float(pad))
    canvas[top : top + down, left : left + across] = channels.clip(0, 255)
    return ((canvas * scale - mean) / std).transpose(2, 0, 1)


def crop_and_resize(image: Any, box: Any, size: tuple[int, int], **preprocessing: Any) -> Any:
    """One box of one RGB image. A box that covers nothing gives a picture of padding."""
    x1, y1, x2, y2 = map(float, box)
    if np.isfinite(box).all() and x1 < x2 and y1 < y2:
        rows, columns = np.arange(image.shape[0]), np.arange(image.shape[1])
        crop = image[(rows + 1 > y1) & (rows < y2)][:, (columns + 1 > x1) & (columns < x2)]
        if crop.size:
            return letterbox(crop, size, **preprocessing)
    return letterbox(np.full((1, 1, 3), preprocessing.get("pad", 114)), size, **preprocessing)
