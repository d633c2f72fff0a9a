"""Whether this card and driver give the same pixels from a shared decoder as from one of a stream's own."""

from contextlib import ExitStack, closing
from fractions import Fraction
from typing import Any

import av
import numpy as np

from camloom.errors import DeviceError, one_line
from camloom.video import annexb
from camloom.video.decode.nvdec.driver import Driver
from camloom.video.decode.nvdec.session import Decoder, DecodeSession, frame_bytes, needs_of
from camloom.video.decode.nvdec.sharing import SHARED_SURFACES
from camloom.video.ipc.messages import Opened
from camloom.video.pool import Allocate, Pool

_SIDE, _FRAMES = 192, 10


def made_up_video(seed: int, references: int = 1, side: int = _SIDE) -> tuple[Opened, list[bytes]]:
    """H.264 of a pattern that slides, so that each frame is built from the last ones."""
    encoder: Any = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = side, side, "yuv420p", Fraction(1, 25)
    encoder.options = {
        "preset": "superfast",
        "x264-params": f"ref={references}:bframes=0:keyint=6:scenecut=0:threads=1",
    }
    pattern = np.random.default_rng(seed).integers(0, 256, (side // 4, side // 8), np.uint8)
    pattern, packets = pattern.repeat(8, 0).repeat(8, 1)[: side * 3 // 2], []
    for index in range(_FRAMES):
        packets += encoder.encode(av.VideoFrame.from_ndarray(np.roll(pattern, 3 * index, 1), "yuv420p"))
    data = list(map(bytes, packets + encoder.encode(None)))
    headers, first_slice = annexb.parameter_sets("h264", data[0]), annexb.first_slice("h264", data[0])
    return Opened(0, "h264", side, side, "yuv420p", headers, first_slice=first_slice), data


def sharing_problem(library: Driver, allocate: Allocate, cuda_stream: int) -> str | None:
    """Fills every seat of a decoder with another video. It needs one decoder at a time. May raise DeviceError."""
    try:
        videos = [made_up_video(seed) for seed in range(SHARED_SURFACES // 2)]
    except (av.FFmpegError, ValueError) as error:
        return f"it cannot be checked without libx264 ({one_line(error)})"
    stream, size = videos[0][0], frame_bytes(videos[0][0])
    needs = needs_of(library, stream)
    if needs.seat_size != 2:
        raise DeviceError("the driver's parser reads a known video in an unexpected way")
    results = []
    for is_shared in (False, True):
        with ExitStack() as made:
            pool = made.enter_context(closing(Pool(size, 1, allocate)))
            seat_size = needs.seat_size if is_shared else None
            decoder = made.enter_context(closing(Decoder(library, needs.options(is_shared), seat_size)))
            sessions = [made.enter_context(closing(DecodeSession(stream, needs, decoder, pool, cuda_stream)))]
            sessions += [
                made.enter_context(closing(DecodeSession(stream, needs, decoder, pool, cuda_stream)))
                for _ in decoder.free[:]
            ]
            turns = [(video, packet) for video in range(len(videos)) for packet in range(_FRAMES + 1)]
            frames: list[list[bytes]] = [[] for _ in videos]
            for video, packet in sorted(turns, key=lambda turn: turn[is_shared]):
                frames[video] += sessions[video * is_shared].decode([*videos[video][1], b""][packet], size)
            results.append(frames)
    is_exact = results[0] == results[1] and all(len(frames) == _FRAMES for frames in results[0])
    return None if is_exact else "a shared decoder gives other pixels on this card"
