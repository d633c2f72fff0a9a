"""Decoding on the GPU's video engines, with software behind it for what they refuse."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from camloom.errors import one_line
from camloom.ops.letterbox.pictures import Picture, PixelFormat
from camloom.video import annexb
from camloom.video.decoder import DamagedError, Decoded, Decoder, colour
from camloom.video.messages import Opened, Packet
from camloom.video.software import SoftwareDecoder
from camloom.video.surfaces import Surfaces

_SAMPLE_BYTES = {"yuv420p": 1, "yuvj420p": 1, "yuv420p10le": 2}
_PTS_BIAS = 1 << 52  # NVDEC's timestamps are unsigned, and ours may be negative
_PATIENCE = 48  # packets without a first frame, after which NVDEC is taken to have refused the stream


@cache
def _library() -> tuple[Any, str]:
    try:
        import PyNvVideoCodec
    except (ImportError, OSError, RuntimeError) as error:
        return None, f"PyNvVideoCodec does not load ({one_line(error, 120)})"
    return PyNvVideoCodec, ""


def open_decoder(stream: Opened, surfaces: Surfaces, notice: Callable[[str], None]) -> Decoder:
    """NVDEC if it may take the stream. Otherwise software, with the reason passed to `notice`."""
    if stream.file:
        reason = "NVDEC does not take pictures"
    elif stream.codec not in annexb.CODECS:
        reason = f"its codec is {stream.codec}, and NVDEC is used for H.264 and H.265"
    elif stream.pixel_format not in _SAMPLE_BYTES or stream.width % 2 or stream.height % 2:
        reason = f"its frames are {stream.width}x{stream.height} {stream.pixel_format}, and NVDEC is used for 4:2:0"
    elif not (reason := _library()[1]):
        return Nvdec(stream, surfaces, notice)
    notice(reason)
    return SoftwareDecoder(stream, surfaces.keep_host)


class Nvdec:
    """One stream of one size. Its frames are valid after `Surfaces.finish`, which must precede the next call."""

    def __init__(self, stream: Opened, surfaces: Surfaces, notice: Callable[[str], None]) -> None:
        self.concealed = 0
        self._stream, self._surfaces, self._notice = stream, surfaces, notice
        self._nvc = _library()[0]
        self._decoder: Any = None
        self._software: SoftwareDecoder | None = None
        self._unproven: list[Packet] | None = []  # kept until the first frame, for software to start over with
        self._fresh = True
        self._broken = False
        self._first_pts_us: int | None = None
        self._timed = True
        # NVDEC holds four frames back unless told that none is reordered. Files gain from that overlap.
        self._prompt = stream.live and not stream.reordered
        self._packet = self._nvc.PacketData()
        if self._prompt:
            self._packet.decode_flag = self._nvc.VideoPacketFlag.ENDOFPICTURE
        # Luma, then interleaved chroma. Of a 16-bit sample, the high byte is read.
        sample = _SAMPLE_BYTES[stream.pixel_format or ""]
        pitch, luma = stream.width * sample, stream.width * stream.height * sample
        self._size, self._offsets = luma * 3 // 2, (sample - 1, luma + sample - 1, luma + 2 * sample - 1)
        levels = colour(stream.pixel_format or "", stream.colorspace, stream.color_range)
        steps = (sample, 2 * sample, 2 * sample)
        self._format = PixelFormat(stream.width, stream.height, steps, (pitch, pitch, pitch), 1, 1, *levels)

    def decode(self, packet: Packet) -> list[Decoded]:
        if self._software:
            return self._software.decode(packet)
        if self._broken and not packet.key:
            raise DamagedError
        data, self._broken = packet.data, False
        if self._fresh:
            # Frames shown before an open GOP's keyframe refer to one that we never had.
            self._first_pts_us = None if annexb.is_idr(self._stream.codec, data) else packet.pts_us
            data, self._fresh = self._stream.headers + data, False
        elif packet.key:
            self._first_pts_us = None
        if self._unproven is not None:
            self._unproven.append(packet)
            if len(self._unproven) > _PATIENCE:
                return self._fall_back("it gives no frame")
        self._timed = packet.pts_us is not None
        self._packet.bsl_data = ctypes.c_void_p.from_buffer(ctypes.c_char_p(data)).value
        self._packet.bsl = len(data)
        self._packet.pts = _PTS_BIAS + (packet.pts_us or 0)
        return self._run(self._packet)

    def flush(self) -> list[Decoded]:
        frames = []
        if self._decoder:
            self._fresh = True
            with suppress(DamagedError):
                frames = self._run(self._nvc.PacketData())
            if self._unproven:
                frames = self._fall_back("it gives no frame")
        return frames + self._software.flush() if self._software else frames

    def _run(self, packet: Any) -> list[Decoded]:
        try:
            self._decoder = self._decoder or self._create()
            frames = self._decoder.Decode(packet)
        except Exception as error:  # its exceptions share no narrower base
            if self._unproven is not None:
                return self._fall_back(one_line(error, 160))
            # It has worked, so the fault is in the data. A new decoder starts at the next keyframe.
            self._decoder, self._unproven, self._fresh, self._broken = None, [], True, True
            raise DamagedError from error
        if frames and self._unproven is not None:
            if frames[0].framesize() != self._size:
                return self._fall_back("its frames have an unexpected size")
            self._unproven = None
        decoded: list[Decoded] = []
        first, second, third = self._offsets
        for frame in frames:
            pts_us = frame.getPTS() - _PTS_BIAS if self._timed else None
            if self._first_pts_us is None or pts_us is None or pts_us >= self._first_pts_us:
                memory = self._surfaces.keep_device(frame.GetPtrToPlane(0), self._size)
                at = memory.ptr
                decoded.append((pts_us, Picture((at + first, at + second, at + third), self._format, memory)))
        return decoded

    def _create(self) -> Any:
        nvc, latency = self._nvc, self._nvc.DisplayDecodeLatencyType
        return nvc.CreateDecoder(
            gpuid=self._surfaces.gpu,
            codec=nvc.cudaVideoCodec.H264 if self._stream.codec == "h264" else nvc.cudaVideoCodec.HEVC,
            cudacontext=self._surfaces.context,
            cudastream=self._surfaces.stream,
            usedevicememory=True,
            latency=latency.LOW if self._prompt else latency.NATIVE,
        )

    def _fall_back(self, reason: str) -> list[Decoded]:
        """Software takes over, from the first packet that NVDEC was given."""
        self._notice(f"NVDEC refused it ({reason})")
        self._software = SoftwareDecoder(self._stream, self._surfaces.keep_host)
        self._decoder = None
        packets, self._unproven = self._unproven, None
        frames = []
        for packet in packets or ():
            try:
                frames += self._software.decode(packet)
            except DamagedError:
                self.concealed += 1
        return frames
