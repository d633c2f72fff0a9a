"""The commands that a reader process gets, and the reports that it gives."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

from camloom.video.source import Source

MAX_SIDE = 16384
MAX_PIXELS = 8192 * 8192
MAX_PACKET_BYTES = 3 * MAX_PIXELS
# A camera may have this much on its way to the decoder. Each packet is charged extra, which bounds their number.
WINDOW_BYTES = 4 << 20
PACKET_CHARGE_BYTES = 16 << 10
NO_FRAME = "it has no frame that can be decoded"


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
    buffer_s: float | None = None  # for how long a live camera's packets are kept, for clips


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
    first_slice: bytes = b""  # its start, without which NVDEC's parser says nothing of the headers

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
    epoch_us: int = 0  # the Unix time of a pts of 0, by the camera's clock, if it has told that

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


class ClipCut(Message):
    """Begin a clip, or go on with it. A mark is a live packet's `arrived_s`, or the number of a file's frame."""

    path: bytes
    source: Source | None  # of a file, which is read again
    before_s: float
    after_s: float
    first: float  # the marks of its first and last event
    last: float
    seen: float  # the mark up to which frames have been analysed
    covers: bytes | None  # rows of COVER since the last cut, if anything is to be blurred
    is_final: bool


class CutDone(msgspec.Struct, array_like=True):
    size: int
    is_over: bool = False  # its stream has ended, so it can show no later event
    error: str | None = None


Command = Start | Credit | Stop | Reconnect
Report = Opened | Packet | Gap | Damaged | Orphans | Down | Ended


def size_problem(width: int, height: int) -> str | None:
    if max(width, height) <= MAX_SIDE and width * height <= MAX_PIXELS:
        return None
    return f"its frames are {width}x{height}, over the limit of {MAX_SIDE} a side and {MAX_PIXELS:,} pixels"


def undecodable(patience_s: float) -> str:
    return f"its data gave no frame for {patience_s:g} s"


def pack(messages: Sequence[object]) -> bytes:
    data = msgspec.msgpack.encode(messages)
    return len(data).to_bytes(4, "little") + data


def unpack(file: BinaryIO, kind: Any) -> Iterator[Any]:
    """The lists that were packed, until the other end closes."""
    while (size := int.from_bytes(file.read(4), "little")) and len(data := file.read(size)) == size:
        yield msgspec.msgpack.decode(data, type=kind)
