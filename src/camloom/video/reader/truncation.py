"""Whether a video file was cut short. FFmpeg mostly ends such a file quietly, but containers state their size."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_TS_PACKETS = ((0, 188), (4, 192))  # the sync byte's place, and the size; the second is M2TS
_ASF_HEADER, _ASF_PROPERTIES = bytes.fromhex("3026b2758e66cf11"), bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MP4_OPENINGS = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MAX_PARTS = 1_000_000


def missing_bytes(path: Path) -> int:
    """How many bytes the container promises beyond the end of the file. 0 where it promises nothing."""
    if not path.is_file():
        return 0
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(4096)
        if head[4:8] in _MP4_OPENINGS:
            promised = _mp4_end(file, size)
        elif head[:4] == b"RIFF":
            promised = _avi_end(file, size)
        elif head[:4] == b"\x1a\x45\xdf\xa3":
            promised = _matroska_end(head)
        elif head[:8] == _ASF_HEADER:
            promised = _asf_end(head)
        elif head[:3] == b"FLV":
            promised = _flv_end(file, size, int.from_bytes(head[5:9], "big"))
        else:
            packet = next((step for at, step in _TS_PACKETS if head[at::step][:3] == b"GGG"), 1)
            promised = size + -size % packet
    return max(promised - size, 0)


def lacks_index(path: Path) -> bool:
    """Whether it is an MP4 with data and no `moov`, which a recorder writes last."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if file.read(8)[4:] not in _MP4_OPENINGS:
            return False
        kinds = {kind for kind, _ in _mp4_boxes(file, path.stat().st_size) if kind in (b"mdat", b"moov")}
    return kinds == {b"mdat"}


def _asf_end(head: bytes) -> int:
    at = head.find(_ASF_PROPERTIES)
    broadcast = at < 0 or int.from_bytes(head[at + 88 : at + 89], "little") & 1  # then the size is not filled in
    return 0 if broadcast else int.from_bytes(head[at + 40 : at + 48], "little")


def _flv_end(file: BinaryIO, size: int, header_size: int) -> int:
    end = header_size + 4
    for _ in range(_MAX_PARTS):
        file.seek(min(end, size))
        tag = file.read(4)
        if not tag or tag[0] & 0x1F not in (8, 9, 18):  # audio, video, script
            break
        end += 11 + int.from_bytes(tag[1:], "big") + 4
    return end


def _mp4_end(file: BinaryIO, size: int) -> int:
    promised = 0
    for kind, end in _mp4_boxes(file, size):
        promised = end + 8 * (kind == b"moof")  # a fragment's data follows in a box of its own
    return promised


def _mp4_boxes(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int]]:
    """Each box's kind and end."""
    end = 0
    for _ in range(_MAX_PARTS):
        file.seek(min(end, size))
        header = file.read(16)
        length, kind = int.from_bytes(header[:4], "big"), header[4:8]
        length = int.from_bytes(header[8:], "big") if length == 1 else length
        if length < 8 and kind == b"mdat":  # its size is filled in last, and until then it runs to the end
            length = max(size - end, 8)
        # Phones append data of their own, which is no box and promises nothing.
        if length < 8 or (end + length > size and kind not in (b"mdat", b"moov", b"moof")):
            break
        end += length
        yield kind, end


def _avi_end(file: BinaryIO, size: int) -> int:
    end = 0
    for _ in range(_MAX_PARTS):
        file.seek(min(end + end % 2, size))
        header = file.read(8)
        length = int.from_bytes(header[4:], "little")
        if header[:4] != b"RIFF" or length in (0, 0xFFFFFFFF):  # a writer that cannot seek leaves one of those
            break
        end += end % 2 + 8 + length
    return end


def _matroska_end(head: bytes) -> int:
    at = head.find(b"\x18\x53\x80\x67") + 4  # the segment, which holds everything else
    if not 4 <= at < len(head) or not head[at]:
        return 0
    width = 9 - head[at].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(head[at : at + width], "big") & unknown
    return 0 if length == unknown else at + width + length
