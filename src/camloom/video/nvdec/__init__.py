"""Decoding on the GPU's video engines, with software behind it for what they refuse."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from camloom.errors import DeviceError
from camloom.ops.letterbox.pictures import PixelFormat
from camloom.video.decoder import DamagedError, Decoded, Decoder, colour
from camloom.video.messages import Opened, Packet
from camloom.video.nvdec import driver, rounds
from camloom.video.nvdec.hardware import Hardware
from camloom.video.software import SoftwareDecoder
from camloom.video.surfaces import Surfaces

_SAMPLE_BYTES = {"yuv420p": 1, "yuvj420p": 1, "yuv420p10le": 2}
_PATIENCE = 48  # packets without a first frame, after which NVDEC is taken to have refused the stream


def open_decoder(stream: Opened, surfaces: Surfaces, notice: Callable[[str], None]) -> Decoder:
    """NVDEC if it may take the stream. Otherwise software, with the reason passed to `notice`."""
    if stream.file:
        reason = "NVDEC does not take pictures"
    elif stream.codec not in driver.CODECS:
        reason = f"its codec is {stream.codec}, and NVDEC is used for H.264 and H.265"
    elif stream.pixel_format not in _SAMPLE_BYTES:
        reason = f"its frames are {stream.pixel_format}, and NVDEC is used for 4:2:0 of 8 or 10 bits"
    elif stream.width % 2 or stream.height % 2:
        reason = f"its frames are {stream.width}x{stream.height}, and NVDEC is used for even sizes"
    elif stream.interlaced:  # a packet of two fields, marked as a picture's end, gives a wrong frame
        reason = "it is interlaced, and NVDEC is used for progressive video"
    elif stream.turn:
        reason = "it is tagged as rotated or mirrored, and NVDEC is used for upright video"
    elif stream.pixel_aspect != 1:
        reason = "it is anamorphic, and NVDEC is used for square pixels"
    else:
        try:
            return Nvdec(stream, surfaces, notice)
        except DeviceError as error:
            reason = str(error)
    notice(reason)
    return SoftwareDecoder(stream, surfaces.keep_host)


def prepare() -> None:
    """Compile what a round needs, before any camera has to wait for that."""
    rounds.callbacks()
    rounds.run_round(0, 0)


def decode_round(surfaces: Surfaces) -> None:
    """Decode every packet that was sent since the last round."""
    if surfaces.round:
        rounds.run_round(*surfaces.round.buffer_info())
        del surfaces.round[:]


@lru_cache(maxsize=64)  # cameras of one kind share the object, which a batch then has to look at only once
def _format(width: int, height: int, sample: int, matrix: str, full_range: bool) -> PixelFormat:
    pitch = width * sample
    return PixelFormat(width, height, (sample, 2 * sample, 2 * sample), (pitch, pitch, pitch), 1, 1, matrix, full_range)


class Nvdec:
    """One stream of one size. `decode_round` must come between `send` and `receive`."""

    def __init__(self, stream: Opened, surfaces: Surfaces, notice: Callable[[str], None]) -> None:
        self.concealed = 0
        self._stream, self._surfaces, self._notice = stream, surfaces, notice
        self._sample = sample = _SAMPLE_BYTES[stream.pixel_format or ""]
        self._format = _format(
            stream.width,
            stream.height,
            sample,
            *colour(stream.pixel_format or "", stream.colorspace, stream.color_range, stream.height),
        )
        self._software: SoftwareDecoder | None = None
        self._unproven: list[Packet | None] | None = []  # kept until the first frame, for software to start over with
        # A spare that fails costs the frames up to the next keyframe, which a file may not lose.
        self._kind = (stream.codec, stream.pixel_format, stream.headers) if stream.live and stream.headers else None
        self._hardware: Hardware | None = self._spare()
        self._is_reused = self._hardware is not None
        self._hardware = self._hardware or Hardware(stream, sample, surfaces)
        self._fresh = True

    def _spare(self) -> Hardware | None:
        if self._kind and (spare := self._surfaces.spares.take(self._kind)):
            with suppress(DeviceError):
                spare.resume(self._surfaces, self._format)
                return spare
        return None

    def __del__(self) -> None:
        if self._unproven is None and self._hardware and self._kind:
            self._hardware.rest()
            self._surfaces.spares.keep(self._kind, self._hardware)

    @property
    def in_software(self) -> bool:
        return self._software is not None

    def send(self, packet: Packet | None) -> None:
        if self._software:
            self._software.send(packet)
            return
        if self._hardware is None:
            if not (packet and packet.key):
                return
            self._hardware, self._unproven, self._fresh = Hardware(self._stream, self._sample, self._surfaces), [], True
        if self._unproven is not None:
            self._unproven.append(packet)
        if packet is None:
            self._hardware.send(b"", None)
        elif self._fresh:
            self._hardware.send(self._stream.headers + packet.data, packet.pts_us, restart=True)
        else:
            self._hardware.send(packet.data, packet.pts_us)
        self._fresh = packet is None

    def receive(self) -> list[Decoded]:
        if self._software:
            return self._software.receive()
        if self._hardware is None:
            raise DamagedError
        try:
            frames, concealed = self._hardware.receive(self._format)
        except DeviceError as error:
            # Spares count towards the driver's limit.
            made_room = "OUT_OF_MEMORY" in str(error) and self._surfaces.spares.clear() and self._stream.live
            if self._unproven is not None and not (self._is_reused or made_room):
                return self._fall_back(str(error))
            self._hardware, self._is_reused = None, False  # another starts at the next keyframe
            raise DamagedError from None
        if frames:
            self._unproven = None
        elif self._unproven and (self._fresh or len(self._unproven) > _PATIENCE):
            return self._fall_back("it gives no frame")
        self.concealed += concealed
        return frames

    def _fall_back(self, reason: str) -> list[Decoded]:
        """Software takes over, from the first packet that NVDEC was given."""
        hint = "; its memory is full, or it has all the decoders that it allows" * ("OUT_OF_MEMORY" in reason)
        self._notice(f"NVDEC refused it ({reason}{hint})")
        self._hardware, self._software = None, SoftwareDecoder(self._stream, self._surfaces.keep_host)
        packets, self._unproven = self._unproven, None
        frames = []
        for packet in packets or ():
            try:
                self._software.send(packet)
                frames += self._software.receive()
            except DamagedError:
                self.concealed += 1
        return frames
