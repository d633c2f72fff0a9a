"""Users' arrays as pictures."""

from typing import Any

from camloom.errors import ArgumentError
from camloom.ops.letterbox.pictures import MATRICES, Picture, PixelFormat
from camloom.runtime import checks
from camloom.runtime.arrays import Place, Tensor, borrow

MAX_SIDE = 1 << 15
_AXES = {"rgb": "H,W,3", "bgr": "H,W,3", "gray": "H,W", "nv12": "H*3/2,W"}


def pictures_of(images: Any, source: str, matrix: str, full_range: bool, stream: Any) -> tuple[Place, list[Picture]]:
    rank = _AXES[checks.choice("source", source, _AXES)].count(",") + 1
    colours = checks.choice("matrix", matrix, MATRICES), bool(full_range)
    arrays = images if isinstance(images, list | tuple) else [images]
    if not arrays:
        raise ArgumentError("images is an empty list, which is on no device; pass an array with a batch of 0")
    place, pictures = Place(borrow("images", arrays[0]), stream), []
    for index, array in enumerate(arrays):
        name = f"images[{index}]" if arrays is images else "images"
        tensor = place.borrow(name, array, ("uint8",))
        has_channels = rank == 2 and len(tensor.shape) == 3 and tensor.shape[2] in (1, 3, 4)
        if has_channels or len(tensor.shape) - rank not in (0, 1) or not _fits(tensor.shape[-rank:], source):
            rule = "3 or 4 channels" if rank == 3 else "no channel axis" + ", an even H and W" * (source == "nv12")
            raise ArgumentError(
                f"{name} is {tensor}; as {source} it must be [{_AXES[source]}] or a batch of those, "
                f"with {rule} and sides from 1 to {MAX_SIDE}"
            )
        offsets, pixel_format = _layout(tensor, source, rank, colours)
        for image in range(tensor.shape[0] if len(tensor.shape) > rank else 1):
            start = tensor.address + image * tensor.strides[0]
            pictures.append(Picture([start + offset for offset in offsets], pixel_format, tensor))
    return place, pictures


def _fits(shape: tuple[int, ...], source: str) -> bool:
    if source == "nv12":
        return not (shape[0] % 3 or shape[1] % 2) and _fits((shape[0] // 3 * 2, shape[1]), "gray")
    return all(0 < side <= MAX_SIDE for side in shape[:2]) and shape[2:] in ((), (3,), (4,))


def _layout(tensor: Tensor, source: str, rank: int, colours: tuple[str, bool]) -> tuple[list[int], PixelFormat]:
    """Where an image's three planes start, and how they go on."""
    (height, width, *_), (down, across, *deep) = tensor.shape[-rank:], tensor.strides[-rank:]
    if source == "nv12":
        height = height // 3 * 2
        planes = PixelFormat(width, height, (across, 2 * across, 2 * across), (down, down, down), 1, 1, *colours)
        return [0, height * down, height * down + across], planes
    offsets = [channel * deep[0] if deep else 0 for channel in ((2, 1, 0) if source == "bgr" else (0, 1, 2))]
    return offsets, PixelFormat(width, height, (across, across, across), (down, down, down))
