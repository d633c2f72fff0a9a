"""One parser and decoder in the driver, for one stream of one size."""

import ctypes
import weakref
from array import array
from ctypes import addressof, c_int32, c_int64

from camloom.errors import DeviceError
from camloom.ops.letterbox.pictures import Picture, PixelFormat
from camloom.video.decoder import Decoded
from camloom.video.messages import Opened
from camloom.video.nvdec import driver, rounds
from camloom.video.surfaces import Lease, Surfaces

_NO_TIME, _LAST_TIME = -(1 << 63), (1 << 63) - 1
# Frames that a file's decoder holds back, so that the video engines have work between rounds. Live ones hold none.
_FILE_DELAY = 2
_ALIVE: "weakref.WeakValueDictionary[int, Hardware]" = weakref.WeakValueDictionary()


class Hardware:
    """`send`, a round and `receive` go in turn. A frame is packed luma, then interleaved chroma."""

    def __init__(self, stream: Opened, sample_bytes: int, surfaces: Surfaces) -> None:
        self._driver, self._stream = driver.load(), stream
        self._delay = 0 if stream.live else _FILE_DELAY
        self._options: driver.DecoderOptions | None = None
        self._problem = ""
        pitch, rows = stream.width * sample_bytes, stream.height * 3 // 2
        luma = pitch * stream.height
        self._offsets = sample_bytes - 1, luma + sample_bytes - 1, luma + 2 * sample_bytes - 1  # a sample's high byte
        self._leases: list[Lease] = []
        self._map = driver.MapOptions(progressive=1)
        kinds = {"source_kind": driver.DEVICE_MEMORY, "target_kind": driver.DEVICE_MEMORY}
        self._copy = driver.Copy(target_pitch=pitch, row_bytes=pitch, rows=rows, **kinds)
        self._state = state = rounds.State(
            map_options=addressof(self._map),
            copy_options=addressof(self._copy),
            more_memory=_address(_more_memory),
            opening=rounds.NO_KEYFRAME,
            **{field: self._driver.address(name) for field, name in rounds.FUNCTIONS.items()},
        )
        self._address, self._times = addressof(state), state.frame_pts
        self._data = ctypes.c_char_p.from_address(self._address + rounds.State.data.offset)  # it holds its bytes
        _ALIVE[self._address] = self
        self._join(surfaces)
        weakref.finalize(self, _destroy, self._driver, surfaces.context, state).atexit = False
        on_decode, on_display = rounds.callbacks()
        options = driver.ParserOptions(
            codec=driver.CODECS[stream.codec],
            surfaces=1,  # until the stream says how many it needs
            delay=self._delay,
            user_data=self._address,
            on_sequence=_address(_on_sequence),
            on_decode=on_decode.address,
            on_display=on_display.address,
        )
        state.error = self._driver.call(
            "cuvidCreateVideoParser", self._address + rounds.State.parser.offset, addressof(options)
        )

    def _join(self, surfaces: Surfaces) -> None:
        self._surfaces, self._shelf = surfaces, surfaces.shelf(self._copy.row_bytes * self._copy.rows)
        self._state.stream = self._map.stream = surfaces.stream
        self._shelf.stock_for(self)

    def rest(self) -> None:
        self._shelf.forget(self)

    def resume(self, surfaces: Surfaces, pixel_format: PixelFormat) -> None:
        """For another stream with the same headers, on any lane. What it still holds of the last one is never shown."""
        self._join(surfaces)
        self.send(b"", None, restart=True)
        alone = array("q", [surfaces.round.pop()])
        rounds.run_round(*alone.buffer_info())
        self.receive(pixel_format)

    def send(self, data: bytes, pts_us: int | None, restart: bool = False) -> None:
        """Join the next round. No data flushes. After that, `restart` comes with a keyframe and its headers."""
        state = self._state
        if state.error:
            return
        self._data.value, state.size = data, len(data)
        state.flags = driver.END_OF_PICTURE if data else driver.END_OF_STREAM
        state.pts = pts_us if pts_us is not None and _NO_TIME < pts_us <= _LAST_TIME else _NO_TIME
        if restart:
            state.opening = rounds.NO_KEYFRAME
        self._lease()
        self._surfaces.round.append(self._address)

    def receive(self, pixel_format: PixelFormat) -> tuple[list[Decoded], int]:
        """The round's frames, and how many were patched up. After a DeviceError, drop this object."""
        state, frames, (first, second, third) = self._state, [], self._offsets
        if state.error or self._problem:
            raise DeviceError(self._problem or self._driver.describe(state.error))
        for index in range(state.frames):
            time, lease = self._times[index], self._leases[index]
            planes = lease.address + first, lease.address + second, lease.address + third
            frames.append((None if time == _NO_TIME else time, Picture(planes, pixel_format, lease)))
        concealed, state.frames, state.concealed = state.concealed, 0, 0
        self._leases.clear()
        return frames, concealed

    def _lease(self) -> None:
        self._leases.append(lease := self._shelf.lend())
        self._state.target = lease.address

    def _begin(self, found: driver.Format) -> int:
        """Make the decoder at the stream's first headers. Returns its number of surfaces, or 0 to refuse."""
        stream, surfaces = self._stream, min(found.surfaces + self._delay + 1, driver.MAX_SURFACES)
        deep = self._copy.row_bytes > stream.width
        shape = found.right - found.left, found.bottom - found.top, found.chroma, bool(found.extra_bits)
        same = "coded_width", "coded_height", "codec", "chroma", "extra_bits", "left", "top", "right", "bottom"
        options = driver.DecoderOptions(
            surfaces=surfaces,
            flags=driver.USE_VIDEO_ENGINES,
            max_width=found.coded_width,
            max_height=found.coded_height,
            sixteen_bits=deep,
            width=stream.width,
            height=stream.height,
            outputs=1,
            **{name: getattr(found, name) for name in same},
        )
        if self._options is not None:
            self._problem = "" if bytes(options) == bytes(self._options) else "its format changed"
        elif shape != (stream.width, stream.height, driver.CHROMA_420, deep):
            self._problem = "its frames have an unexpected size"
        else:
            self._options = driver.DecoderOptions.from_buffer_copy(options)
            handle = self._address + rounds.State.decoder.offset
            self._state.error = self._driver.call("cuvidCreateDecoder", handle, addressof(options))
        return 0 if self._problem or self._state.error else surfaces


@ctypes.CFUNCTYPE(c_int32, c_int64, c_int64)
def _on_sequence(address: int, found: int) -> int:
    return _ALIVE[address]._begin(driver.Format.from_address(found))


@ctypes.CFUNCTYPE(c_int32, c_int64)
def _more_memory(address: int) -> int:
    try:
        _ALIVE[address]._lease()
    except Exception:  # nothing can be raised through the driver
        return 0
    return 1


def _address(callback: object) -> int:
    return ctypes.cast(callback, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _destroy(library: driver.Driver, context: int, state: rounds.State) -> None:
    """Any thread may drop the last reference, so the context is made current."""
    library.call("cuCtxPushCurrent_v2", context)
    if state.parser:
        library.call("cuvidDestroyVideoParser", state.parser)
    if state.decoder:
        library.call("cuvidDestroyDecoder", state.decoder)
    library.call("cuCtxPopCurrent_v2", 0)
