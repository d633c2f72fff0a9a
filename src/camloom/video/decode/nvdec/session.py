"""The driver's objects: a decoder, and a stream's parser with its seat in one."""

import ctypes
from ctypes import addressof, c_int32, c_int64
from typing import Any, NamedTuple

import numpy as np

from camloom.errors import DeviceError
from camloom.ops.letterbox.pictures import PICTURE, PixelFormat, row_of
from camloom.video.decode.base import colour
from camloom.video.decode.nvdec import driver, parsing
from camloom.video.decode.nvdec.driver import Driver
from camloom.video.decode.nvdec.sharing import SHARED_SURFACES
from camloom.video.ipc.messages import Opened
from camloom.video.pool import Pool

_SAMPLE_BYTES = {"yuv420p": 1, "yuvj420p": 1, "yuv420p10le": 2}
_PROBLEMS = {
    0: "it gives no frame",
    parsing.CHANGED: "its format changed",
    parsing.UNSHAREABLE: "it cannot share a decoder",
    parsing.UNSOUND: "its first frame is damaged",
}
_CALLBACK = ctypes.CFUNCTYPE(c_int32, c_int64, c_int64)


class FullError(DeviceError):
    """The card has no memory left, or has all the decoders that it allows."""


def unfit_reason(stream: Opened) -> str | None:
    """Why NVDEC is not even asked."""
    if stream.file:
        return "NVDEC does not take pictures"
    if stream.codec not in driver.CODECS:
        return f"its codec is {stream.codec}, and NVDEC is used for H.264 and H.265"
    if stream.pixel_format not in _SAMPLE_BYTES:
        return f"its frames are {stream.pixel_format}, and NVDEC is used for 4:2:0 of 8 or 10 bits"
    if stream.width % 2 or stream.height % 2:
        return f"its frames are {stream.width}x{stream.height}, and NVDEC is used for even sizes"
    if stream.interlaced:  # a packet of two fields, marked as a picture's end, gives a wrong frame
        return "it is interlaced, and NVDEC is used for progressive video"
    if stream.turn:
        return "it is tagged as rotated or mirrored, and NVDEC is used for upright video"
    if stream.pixel_aspect != 1:
        return "it is anamorphic, and NVDEC is used for square pixels"
    return None


def frame_bytes(stream: Opened) -> int:
    """A frame is packed luma, and then interleaved chroma."""
    return _SAMPLE_BYTES[stream.pixel_format or ""] * stream.width * stream.height * 3 // 2


def picture_row(stream: Opened) -> Any:
    """Its planes are offsets into a frame's memory, at each sample's high byte."""
    sample = _SAMPLE_BYTES[stream.pixel_format or ""]
    pitch, tags = stream.width * sample, (stream.colorspace, stream.color_range, stream.height)
    strides = (sample, 2 * sample, 2 * sample), (pitch, pitch, pitch)
    form = PixelFormat(stream.width, stream.height, *strides, 1, 1, *colour(stream.pixel_format or "", *tags))
    luma = pitch * stream.height
    return np.array(row_of((sample - 1, luma + sample - 1, luma + 2 * sample - 1), form), PICTURE)


class Needs(NamedTuple):
    """What a stream asks of a decoder."""

    format: driver.Format
    seat_size: int | None  # None if it is of no kind that can share

    def options(self, is_shared: bool) -> bytes:
        """Decoders with the same are alike."""
        found, size = self.format, self.seat_size or SHARED_SURFACES
        same = "coded_width", "coded_height", "codec", "chroma", "extra_bits", "left", "top", "right", "bottom"
        options = driver.DecoderOptions(
            surfaces=SHARED_SURFACES // size * size if is_shared else found.surfaces,
            flags=driver.USE_VIDEO_ENGINES,
            max_width=found.coded_width,
            max_height=found.coded_height,
            sixteen_bits=bool(found.extra_bits),
            width=found.right - found.left,
            height=found.bottom - found.top,
            outputs=1,
            **{name: getattr(found, name) for name in same},
        )
        return bytes(options)


def needs_of(library: Driver, stream: Opened) -> Needs:
    """Asks a parser, which reads the headers and the start of the first keyframe."""
    formats: list[driver.Format] = []
    references: list[int] = []

    def on_sequence(_: int, found: int) -> int:
        formats.append(driver.Format.from_buffer_copy(driver.Format.from_address(found)))
        return formats[-1].surfaces

    def on_decode(_: int, picture: int) -> int:
        references.append(driver.PictureOptions.from_address(picture).most_references)
        return 1

    callbacks = {"on_sequence": _CALLBACK(on_sequence), "on_decode": _CALLBACK(on_decode)}
    parser = _new_parser(library, stream, 0, {x: ctypes.cast(y, ctypes.c_void_p).value for x, y in callbacks.items()})
    data = ctypes.create_string_buffer(stream.headers + stream.first_slice)
    packet = (c_int64 * 4)(driver.END_OF_PICTURE, len(data) - 1, addressof(data), 0)
    library.call("cuvidParseVideoData", parser, addressof(packet))
    library.call("cuvidDestroyVideoParser", parser)
    if not formats:
        raise DeviceError("its headers cannot be read")
    found, is_deep = formats[-1], _SAMPLE_BYTES[stream.pixel_format or ""] > 1
    shape = found.right - found.left, found.bottom - found.top, found.chroma, bool(found.extra_bits)
    if shape != (stream.width, stream.height, driver.CHROMA_420, is_deep) or found.surfaces > driver.MAX_SURFACES:
        raise DeviceError("its frames have an unexpected size")
    found.surfaces = max(found.surfaces, 2)  # as a sequence callback's answer, 1 would mean only "go on"
    size = max(references[0], 1) + 1 if references else SHARED_SURFACES
    is_plain = stream.codec == "h264" and found.progressive and not (stream.reordered or is_deep)
    return Needs(found, size if is_plain and size <= SHARED_SURFACES // 2 else None)


def _new_parser(library: Driver, stream: Opened, user_data: int, callbacks: dict[str, Any]) -> int:
    options = driver.ParserOptions(codec=driver.CODECS[stream.codec], surfaces=1, user_data=user_data, **callbacks)
    parser = c_int64()
    _check(library, library.call("cuvidCreateVideoParser", addressof(parser), addressof(options)))
    return parser.value


def _check(library: Driver, error: int) -> None:
    if error == driver.OUT_OF_MEMORY:
        raise FullError("its memory is full, or it has all the decoders that it allows")
    if error:
        raise DeviceError(library.describe(error))


class Decoder:
    """It has one seat for all of its surfaces, unless it is shared. The thread that makes it needs a context."""

    def __init__(self, library: Driver, options: bytes, seat_size: int | None = None) -> None:
        self.library, self.options, self.is_shared = library, options, seat_size is not None
        wanted, handle = driver.DecoderOptions.from_buffer_copy(options), c_int64()
        _check(library, library.call("cuvidCreateDecoder", addressof(handle), addressof(wanted)))
        self.handle, self.seat_size = handle.value, seat_size or wanted.surfaces
        self.free = list(range(0, wanted.surfaces, self.seat_size))  # each seat's first surface
        self.seats, self.is_used = len(self.free), False
        self.cuda_stream = 0  # of the one thread that drives it

    def close(self) -> None:
        self.library.call("cuvidDestroyDecoder", self.handle)


class DecodeSession:
    """One stream of one size, in a free seat of a decoder."""

    def __init__(self, stream: Opened, needs: Needs, decoder: Decoder, pool: Pool, cuda_stream: int) -> None:
        library, found = decoder.library, needs.format
        self.stream, self.decoder, self.pool = stream, decoder, pool
        self.is_secondhand = decoder.is_used or decoder.is_shared
        self._headers = ctypes.create_string_buffer(stream.headers)
        pitch = stream.width * _SAMPLE_BYTES[stream.pixel_format or ""]
        kinds = {"source_kind": driver.DEVICE_MEMORY, "target_kind": driver.DEVICE_MEMORY}
        self.state = state = parsing.SessionState(
            decoder=decoder.handle,
            stream=cuda_stream,
            pool=pool.address,
            headers=addressof(self._headers),
            headers_bytes=len(stream.headers),
            is_fresh=True,
            is_shared=decoder.is_shared,
            is_dirty=self.is_secondhand,
            is_wary=self.is_secondhand,
            format=found,
            map_options=driver.MapOptions(progressive=1, stream=cuda_stream),
            copy_options=driver.Copy(target_pitch=pitch, row_bytes=pitch, rows=stream.height * 3 // 2, **kinds),
            **{field: library.address(name) for field, name in parsing.FUNCTIONS.items()},
        )
        self.address = addressof(state)
        callbacks = {name: compiled.address for name, compiled in parsing.callbacks().items()}
        state.parser = _new_parser(library, stream, self.address, callbacks)
        seat = state.seat
        seat.first, seat.size = decoder.free.pop(), decoder.seat_size
        seat.width_mbs, seat.height_mbs = found.coded_width // 16, found.coded_height // 16
        decoder.is_used, decoder.cuda_stream = True, cuda_stream

    @property
    def problem(self) -> str:
        return _PROBLEMS.get(self.state.error) or self.decoder.library.describe(self.state.error)

    def decode(self, data: bytes, size: int) -> list[bytes]:
        """A packet's frames of `size` bytes each, on the host. For checks: the rounds do without Python."""
        memories, library = np.zeros(len(self.state.queue), np.int64), self.decoder.library
        start = ctypes.cast(data, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
        count = parsing.decode_alone(self.address, start, len(data), memories.ctypes.data)
        frames = np.empty((count, size), np.uint8)
        for frame, memory in zip(frames, memories.tolist(), strict=False):
            _check(library, library.call("cuMemcpyDtoH_v2", frame.ctypes.data, memory, size))
        parsing.drop_frames(self.address, memories.ctypes.data, count)
        self.state.refused = self.state.concealed = 0
        return list(map(bytes, frames))

    def close(self) -> None:
        parsing.drop_frames(self.address, 0, 0)
        self.decoder.library.call("cuvidDestroyVideoParser", self.state.parser)
        self.decoder.free.append(self.state.seat.first)
