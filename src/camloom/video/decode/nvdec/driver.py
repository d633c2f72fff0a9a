"""The NVIDIA driver's decoding library, and the parts of its structures that camloom uses. For 64-bit Linux."""

import ctypes
from ctypes import Structure, c_int16, c_int32, c_int64, c_uint8
from functools import cache
from typing import Any

from camloom.errors import DeviceError, one_line
from camloom.runtime.native import fields

CODECS = {"h264": 4, "hevc": 8}
CHROMA_420, DEVICE_MEMORY, USE_VIDEO_ENGINES = 1, 2, 4
END_OF_STREAM, END_OF_PICTURE = 1, 8
FIRST_BAD_STATUS = 8
MAX_SURFACES = 32
OUT_OF_MEMORY = 2  # also what a card says that has all the decoders that it allows


class Format(Structure):
    """The start of CUVIDEOFORMAT."""

    _fields_ = (
        *fields(c_int32, "codec rate_numerator rate_denominator"),
        *fields(c_uint8, "progressive extra_bits extra_chroma_bits surfaces"),
        *fields(c_int32, "coded_width coded_height left top right bottom chroma"),
    )


class ReferencePicture(Structure):
    """CUVIDH264DPBENTRY."""

    _fields_ = tuple(fields(c_int32, "surface frame_number is_long_term is_missing is_used top_order bottom_order"))


class PictureOptions(Structure):
    """The start of CUVIDPICPARAMS, with that of CUVIDH264PICPARAMS."""

    _fields_ = (
        *fields(c_int32, "width_mbs height_mbs surface is_field is_bottom is_second_field data_bytes"),
        ("data", c_int64),
        ("slices", c_int32),
        ("slice_offsets", c_int64),
        *fields(c_int32, "is_reference is_intra"),
        ("unused", c_int32 * 36),
        ("most_references", c_int32),
        ("others", c_int32 * 17),
        *fields(c_int32, "top_order bottom_order"),  # the references follow
    )


class ParserOptions(Structure):
    """CUVIDPARSERPARAMS."""

    _fields_ = (
        *fields(c_int32, "codec surfaces clock_rate error_threshold delay"),
        ("unused", c_int32 * 5),
        *fields(c_int64, "user_data on_sequence on_decode on_display"),
        ("tail", c_int64 * 8),
    )


class DecoderOptions(Structure):
    """CUVIDDECODECREATEINFO."""

    _fields_ = (
        *fields(c_int64, "coded_width coded_height surfaces"),
        *fields(c_int32, "codec chroma"),
        *fields(c_int64, "flags extra_bits intra_only max_width max_height unused"),
        *fields(c_int16, "left top right bottom"),
        *fields(c_int32, "sixteen_bits deinterlace"),
        *fields(c_int64, "width height outputs"),
        ("tail", c_int64 * 7),
    )


class MapOptions(Structure):
    """CUVIDPROCPARAMS."""

    _fields_ = (("progressive", c_int32), ("unused", c_int32 * 13), ("stream", c_int64), ("tail", c_int64 * 25))


class Copy(Structure):
    """CUDA_MEMCPY2D."""

    _fields_ = (
        *fields(c_int64, "source_x source_y source_kind source_host source source_array source_pitch"),
        *fields(c_int64, "target_x target_y target_kind target_host target target_array target_pitch"),
        *fields(c_int64, "row_bytes rows"),
    )


class Driver:
    """Every argument that these functions take is a handle, an address or a small number, so all go as int64."""

    def __init__(self, cuda: str = "libcuda.so.1", cuvid: str = "libnvcuvid.so.1") -> None:
        self._cuda, self._cuvid = ctypes.CDLL(cuda), ctypes.CDLL(cuvid)

    def _function(self, name: str) -> Any:
        return getattr(self._cuvid if name.startswith("cuvid") else self._cuda, name)

    def address(self, name: str) -> int:
        return ctypes.cast(self._function(name), ctypes.c_void_p).value or 0

    def call(self, name: str, *arguments: int) -> int:
        """The function's error code. The GIL is released meanwhile."""
        return self._function(name)(*map(c_int64, arguments))

    def describe(self, code: int) -> str:
        name = ctypes.c_char_p()
        self.call("cuGetErrorName", code, ctypes.addressof(name))
        return name.value.decode() if name.value else f"error {code}"


@cache
def load() -> Driver:
    try:
        return Driver()
    except OSError as error:
        advice = "a container needs video in NVIDIA_DRIVER_CAPABILITIES"
        raise DeviceError(f"the driver's decoding library does not load ({one_line(error, 120)}); {advice}") from None
