"""What a reader process and its parent say to each other: lists of messages, each list behind its length."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from camloom.video.regions import Region
from camloom.video.tls import Tls

MAX_SIDE = 16384
MAX_PIXELS = 8192 * 8192
MAX_PACKET_BYTES = 3 * MAX_PIXELS
# A camera may have this much on its way to the decoder. Each packet is charged extra, which bounds their number.
WINDOW_BYTES = 4 << 20
PACKET_CHARGE_BYTES = 16 << 10
_MAX_LIST_BYTES = 2 * MAX_PACKET_BYTES
_USUAL_BYTES, _KEPT_BYTES = 1 << 16, 4 << 20  # of an Unpacker's buffer
NO_FRAME = "it has no frame that can be decoded"
_ENCODER = msgspec.msgpack.Encoder()


class Resume(msgspec.Struct, frozen=True):
    """Where a camera goes on that another pipeline has had."""

    frame: int = 0  # the first to give
    live: bool = False  # then that is only the number to begin with
    skippable: int = 0  # of a file's first frames, each of which is known to be one packet
    processed: int = 0
    track_id: int = 1
    run: str = ""  # a new one is made if this is empty
    counts: dict[str, dict[str, int]] | None = None  # of its zones and lines


class Source(msgspec.Struct, frozen=True):
    """One camera's origin. A URL may hold a password, so it is never printed."""

    kind: Literal["video", "pictures", "url", "webcam"]
    locations: tuple[bytes, ...]  # absolute paths, or the URL
    name: str  # a default for the camera; safe to show
    loop: bool = False  # a video is played at its own pace, for ever, as a live camera
    max_fps: float | None = None
    transport: Literal["auto", "tcp", "udp"] = "auto"  # RTSP's
    timeout_s: float = 5.0  # to connect, and between packets
    zones: tuple[Region, ...] = ()
    lines: tuple[Region, ...] = ()
    interval: int = 0  # frames that are skipped after each one that is not
    tls: Tls = Tls()
    own: frozenset[str] = frozenset()  # which of those eight the camera set itself, whatever the pipeline's are
    resume: Resume = Resume()

    @property
    def live(self) -> bool:
        """It is no local file. A looped file is not, though its camera is live."""
        return self.kind in ("url", "webcam")

    @property
    def looped(self) -> bool:
        return self.loop and self.kind == "video"

    def wanted_share(self, fps: float) -> float:
        """Of frames that come at this rate, those that `interval` and `max_fps` let pass."""
        return min(1 / (self.interval + 1), (self.max_fps or fps) / fps)

    @property
    def patience_s(self) -> float:
        """How long data may come without a frame. Keyframes can be far apart, so it is well above the timeout."""
        return 6 * self.timeout_s

    def __repr__(self) -> str:
        return f"Source({self.kind}, {self.name!r})"


class Turn(msgspec.Struct, frozen=True):
    """From a stored picture to the upright one, in this order."""

    flip_x: bool = False
    flip_y: bool = False
    transpose: bool = False
    slanted: bool = False  # the tag's angle is no right angle, and this is only the nearest


class Message(msgspec.Struct, tag=True, array_like=True, gc=False):
    camera: int


class Start(Message):
    source: Source
    credit: int
    skip: int  # messages that an earlier reader of this file has delivered


class Credit(Message):
    amount: int


class Stop(Message):
    pass


class Reconnect(Message):
    """Drop a live camera's connection, and report it as down."""

    reason: str


class Opened(Message):
    """The packets that follow are a new stream, which begins with a keyframe."""

    codec: str
    width: int
    height: int
    pixel_format: str | None
    headers: bytes = b""  # Annex B for H.264 and H.265, like their packets
    colorspace: int = 2  # FFmpeg's numbers; these two mean "unspecified"
    color_range: int = 0
    codec_tag: str = ""
    coded_bits: int = 0
    reordered: bool = False
    decode_times: bool = False  # the packets' times are in decoding order, as in AVI
    live: bool = False
    fps: float | None = None
    frames: int | None = None  # in the whole source, if that is known
    file: str | None = None  # a picture's name
    turn: Turn | None = None
    pixel_aspect: float = 1.0  # a stored pixel's width over its height
    transfer: int = 2  # FFmpeg's number of the transfer curve
    interlaced: bool = False

    @property
    def shown_size(self) -> tuple[int, int]:
        """With square pixels, and upright."""
        width = self.stretched(self.width)
        return (self.height, width) if self.turn and self.turn.transpose else (width, self.height)

    def stretched(self, width: int) -> int:
        return max(round(width * self.pixel_aspect), 1)


class Packet(Message):
    data: bytes
    pts_us: int | None = None
    key: bool = True
    hidden: bool = False  # later frames need it, but the file's edit list does not show it
    arrived_s: float = 0  # on the monotonic clock

    @property
    def charge(self) -> int:
        return len(self.data) + PACKET_CHARGE_BYTES


class Gap(Message):
    """Packets were dropped or passed over, or none were and a looped file starts over. The next one is a keyframe."""

    count: int


class Damaged(Message):
    """A packet or picture could not be used."""

    pts_us: int | None = None


class Orphans(Message):
    """Packets that cannot be decoded for want of a keyframe. The next one is a keyframe."""

    count: int


class Down(Message):
    """A live camera failed, and will be tried again."""

    reason: str


class Ended(Message):
    error: str | None


Command = Start | Credit | Stop | Reconnect
Report = Opened | Packet | Gap | Damaged | Orphans | Down | Ended


def size_problem(width: int, height: int) -> str | None:
    if max(width, height) <= MAX_SIDE and width * height <= MAX_PIXELS:
        return None
    return f"its frames are {width}x{height}, over the limit of {MAX_SIDE} a side and {MAX_PIXELS:,} pixels"


def undecodable(patience_s: float) -> str:
    return f"its data gave no frame for {patience_s:g} s"


def pack(messages: Sequence[Message]) -> bytearray:
    data = bytearray(4)
    _ENCODER.encode_into(messages, data, 4)
    data[:4] = (len(data) - 4).to_bytes(4, "little")
    return data


class Unpacker:
    """Turns a byte stream, cut anywhere, back into messages. Raises ValueError at anything else."""

    def __init__(self, kinds: Any) -> None:
        self._decoder = msgspec.msgpack.Decoder(list[kinds])
        # Kept from call to call: growing and shrinking it would cost a page fault for every 4 KiB.
        self._buffer, self._filled = memoryview(bytearray(_USUAL_BYTES)), 0

    def feed(self, data: bytes | memoryview) -> list[Any]:
        self.room(len(data))[:] = data
        return self.take(len(data))

    def room(self, size: int) -> memoryview:
        """Where the next bytes go, for a caller that can receive them there and then call `take`."""
        if self._filled + size > len(self._buffer):
            self._resize(max(self._filled + size, 2 * len(self._buffer)))
        return self._buffer[self._filled : self._filled + size]

    def take(self, count: int) -> list[Any]:
        buffer, filled, start, messages = self._buffer, self._filled + count, 0, []
        while filled - start >= 4:
            size = int.from_bytes(buffer[start : start + 4], "little")
            if size > _MAX_LIST_BYTES:
                raise ValueError(f"a list of messages claims {size} bytes")
            if filled - start - 4 < size:
                break
            try:
                messages += self._decoder.decode(buffer[start + 4 : start + 4 + size])
            except (msgspec.MsgspecError, RecursionError) as error:
                raise ValueError(str(error)) from None
            start += 4 + size
        self._filled = filled - start
        if start:
            buffer[: self._filled] = buffer[start:filled]
            if len(buffer) > _KEPT_BYTES > self._filled:
                self._resize(_KEPT_BYTES)
        return messages

    def _resize(self, size: int) -> None:
        old, self._buffer = self._buffer, memoryview(bytearray(size))
        self._buffer[: self._filled] = old[: self._filled]
