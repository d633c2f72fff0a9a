"""A scene as a video file."""

import os
from fractions import Fraction
from pathlib import Path

import av
from av.video.reformatter import VideoReformatter

from camloom.demo.scene import Scene
from camloom.errors import ArgumentError, OutputError, one_line
from camloom.files import written_whole

_CODECS = ("libx264", "libx265")
# FFmpeg's numbers: BT.709 as matrix, primaries and transfer, and the limited range of 16 to 235.
_BT709 = 1
_LIMITED_RANGE = 1


def write_clip(
    scene: Scene,
    path: str | os.PathLike[str],
    frames: int,
    *,
    codec: str = "libx264",
    gop: int = 30,
    crf: int = 23,
    start: int = 0,
) -> None:
    """Encode `frames` frames of a scene, from frame `start`, into the container that the suffix names.

    The stream is like a camera's: yuv420p in limited-range BT.709, a keyframe every `gop` frames and no B-frames.
    A higher `crf` gives a smaller and coarser file. The file appears only once it is complete.
    """
    if codec not in _CODECS:
        raise ArgumentError(f'clip: codec is "{codec}"; use {" or ".join(_CODECS)}')
    if frames < 1 or gop < 1:
        raise ArgumentError(f"clip: frames is {frames} and gop is {gop}; both must be 1 or more")
    if not 1 <= crf <= 51:
        raise ArgumentError(f"clip: crf is {crf}; use 1 to 51")
    target = Path(path)
    try:
        # Absolute, or FFmpeg would take what comes before a colon for a protocol.
        with written_whole(target.absolute()) as draft:
            _encode(scene, draft, range(start, start + frames), codec, _options(codec, gop, crf))
    except (OSError, av.FFmpegError) as error:
        raise OutputError(f'clip "{target}" cannot be written: {one_line(error)}') from error


def _options(codec: str, gop: int, crf: int) -> dict[str, str]:
    # One thread, so that the same call gives the same stream whatever the number of cores.
    shared = f"keyint={gop}:min-keyint={gop}:scenecut=0:bframes=0"
    if codec == "libx264":
        return {"preset": "ultrafast", "crf": str(crf), "x264-params": f"{shared}:threads=1:deblock=0,0"}
    x265 = f"{shared}:open-gop=0:pools=none:frame-threads=1:log-level=error"
    return {"preset": "ultrafast", "crf": str(crf), "x265-params": x265}


def _encode(scene: Scene, path: Path, frames: range, codec: str, options: dict[str, str]) -> None:
    rate = Fraction(scene.fps).limit_denominator(1001)
    try:
        container = av.open(str(path), "w")
        stream = container.add_stream(codec, rate=rate, options=options)
    except ValueError as error:
        raise ArgumentError(f'clip: the suffix "{path.suffix}" names no container for {codec}; use .mp4') from error
    with container:
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = scene.width, scene.height, "yuv420p"
        context.colorspace = context.color_primaries = context.color_trc = _BT709
        context.color_range = _LIMITED_RANGE
        # One converter for the whole clip: setting it up costs more than converting a frame.
        converter = VideoReformatter()
        for index, frame in enumerate(frames):
            rgb = av.VideoFrame.from_numpy_buffer(scene.render(frame), "rgb24")
            yuv = converter.reformat(rgb, format="yuv420p", dst_colorspace=_BT709, dst_color_range=_LIMITED_RANGE)
            yuv.pts, yuv.time_base = index, 1 / rate
            container.mux(stream.encode(yuv))
        container.mux(stream.encode(None))
