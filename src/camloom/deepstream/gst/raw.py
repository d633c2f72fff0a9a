"""A raw frame in somebody else's memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from camloom.deepstream.gst.layouts import PlaneLayout
from camloom.errors import SourceError
from camloom.ops.letterbox.pictures import Picture, PixelFormat


class Video(NamedTuple):
    """What the caps say."""

    layout: PlaneLayout
    width: int
    height: int
    matrix: str
    full_range: bool
    fps: float = 25.0

    def plane_bytes(self, strides: Sequence[int]) -> list[int]:
        """From each plane's first byte to the last that is read. The last row needs no padding."""
        sizes = []
        for (rows, row_bytes), stride in zip(self.layout.extents(self.width, self.height), strides, strict=False):
            if stride < row_bytes:
                raise SourceError(f"a frame's stride is {stride}; its caps need {row_bytes} or more, so check them")
            sizes.append((rows - 1) * stride + row_bytes)
        return sizes


class RawFrame(NamedTuple):
    video: Video
    planes: Sequence[Any]  # uint8 arrays of `plane_bytes`
    strides: Sequence[int]

    @property
    def format(self) -> PixelFormat:
        video, layout = self.video, self.video.layout
        x_strides: Any = tuple(step for _, _, step in layout.components)
        y_strides: Any = tuple(self.strides[plane] for plane, _, _ in layout.components)
        shifts = layout.shift_x, layout.shift_y
        return PixelFormat(video.width, video.height, x_strides, y_strides, *shifts, video.matrix, video.full_range)

    def picture(self, addresses: Sequence[int] | None = None) -> Picture:
        """Over the planes themselves, or over their copies at `addresses`. It keeps neither alive."""
        addresses = addresses or [plane.ctypes.data for plane in self.planes]
        return Picture([addresses[plane] + at for plane, at, _ in self.video.layout.components], self.format, None)

    def components(self) -> list[Any]:
        """Three two-dimensional views."""
        layout = self.video.layout
        return [
            np.ndarray(size, np.uint8, self.planes[plane], offset, (self.strides[plane], step))
            for (plane, offset, step), size in zip(layout.components, layout.sizes(*self.video[1:3]), strict=True)
        ]
