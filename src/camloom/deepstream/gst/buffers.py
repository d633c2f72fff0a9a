"""From caps and buffers to raw frames."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from camloom.deepstream.gst.bindings import Gst, GstVideo
from camloom.deepstream.gst.layouts import LAYOUTS
from camloom.deepstream.gst.raw import RawFrame, Video
from camloom.errors import SourceError
from camloom.video.decode.base import untagged_matrix
from camloom.video.ipc.messages import size_problem

_MATRICES = {"bt601": "bt601", "fcc": "bt601", "bt709": "bt709", "smpte240m": "bt709", "bt2020": "bt2020"}


class Reader:
    """For the buffers of one set of caps."""

    def __init__(self, caps: Any) -> None:
        info = GstVideo.VideoInfo.new_from_caps(caps)
        if not info:
            raise SourceError(f'the caps "{caps.to_string()}" describe no video; give a format, width and height')
        if problem := size_problem(info.width, info.height):
            raise SourceError(f"the video is refused: {problem}; put videoscale before the element")
        layout, matrix, full_range = LAYOUTS[info.finfo.name], "rgb", True
        if layout.is_yuv:
            # GStreamer's own guess for untagged video changes at 576 lines, and camloom's at 720.
            is_tagged = caps.get_structure(0).has_field("colorimetry")
            tagged = _MATRICES.get(info.colorimetry.matrix.value_nick) if is_tagged else None
            matrix = tagged or untagged_matrix(info.height)
            full_range = info.colorimetry.range.value_nick == "0-255"
        fps = info.fps_n / info.fps_d if info.fps_n else 25.0
        self._video = Video(layout, info.width, info.height, matrix, full_range, fps)
        self._usual = list(info.offset), list(info.stride)

    @contextmanager
    def mapped(self, buffer: Any, write: bool = False) -> Iterator[RawFrame]:
        """Plane by plane, since mapping the whole would copy planes that lie in several memories into one."""
        meta = GstVideo.buffer_get_video_meta(buffer)
        offsets, strides = (meta.offset, meta.stride) if meta else self._usual
        flags = Gst.MapFlags.READ | Gst.MapFlags.WRITE if write else Gst.MapFlags.READ
        planes = []
        with ExitStack() as maps:
            for offset, size in zip(offsets, self._video.plane_bytes(strides), strict=False):
                if offset + size > buffer.get_size():
                    raise SourceError(
                        f"a buffer has {buffer.get_size()} bytes; a frame of {self._video.width}x{self._video.height} "
                        f"needs {offset + size} or more, so check the caps"
                    )
                _, first, count, skip = buffer.find_memory(offset, size)
                info = buffer.map_range(first, count, flags)
                if not info.__parent__:
                    raise SourceError("a buffer's memory cannot be mapped; put videoconvert before the element")
                maps.callback(buffer.unmap, info)
                planes.append(np.frombuffer(info.data, np.uint8, size, skip))
            try:
                yield RawFrame(self._video, planes, strides)
            finally:
                planes.clear()
