"""Where GStreamer's raw formats keep their three components."""

from typing import NamedTuple

Component = tuple[int, int, int]  # its plane, its offset and its step, in bytes


class PlaneLayout(NamedTuple):
    components: tuple[Component, ...]  # Y, U, V or R, G, B
    shift_x: int = 0
    shift_y: int = 0
    is_yuv: bool = True

    def sizes(self, width: int, height: int) -> list[tuple[int, int]]:
        """Each component's rows and columns. An odd side's last pixel has chroma too."""
        chroma = -(-height >> self.shift_y), -(-width >> self.shift_x)
        return [(height, width), chroma, chroma]

    def extents(self, width: int, height: int) -> list[tuple[int, int]]:
        """Each plane's rows, and the bytes of a row that are read."""
        planes: dict[int, tuple[int, int]] = {}
        for (plane, offset, step), (rows, columns) in zip(self.components, self.sizes(width, height), strict=True):
            planes[plane] = max(planes.get(plane, (0, 0)), (rows, offset + (columns - 1) * step + 1))
        return [planes[plane] for plane in sorted(planes)]


_PLANAR = (0, 0, 1), (1, 0, 1), (2, 0, 1)
_PACKED = ("RGB", "BGR", "RGBx", "BGRx", "xRGB", "xBGR", "RGBA", "BGRA", "ARGB", "ABGR")
LAYOUTS = {
    "I420": PlaneLayout(_PLANAR, 1, 1),
    "YV12": PlaneLayout(((0, 0, 1), (2, 0, 1), (1, 0, 1)), 1, 1),
    "NV12": PlaneLayout(((0, 0, 1), (1, 0, 2), (1, 1, 2)), 1, 1),
    "NV21": PlaneLayout(((0, 0, 1), (1, 1, 2), (1, 0, 2)), 1, 1),
    "Y42B": PlaneLayout(_PLANAR, 1),
    "Y444": PlaneLayout(_PLANAR),
    "YUY2": PlaneLayout(((0, 0, 2), (0, 1, 4), (0, 3, 4)), 1),
    "UYVY": PlaneLayout(((0, 1, 2), (0, 0, 4), (0, 2, 4)), 1),
    **{name: PlaneLayout(tuple((0, name.index(x), len(name)) for x in "RGB"), is_yuv=False) for name in _PACKED},
    "GRAY8": PlaneLayout(((0, 0, 1),) * 3, is_yuv=False),
}
