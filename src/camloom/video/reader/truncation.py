"""Whether a video file was cut short. FFmpeg mostly ends such a file quietly, but containers state their size."""

from pathlib import Path
from typing import BinaryIO

_TS_PACKET = 188
_MAX_PARTS = 1_000_000


def missing_bytes(path: Path) -> int:
    """How many bytes the container promises beyond the end of the file. 0 where it promises nothing."""
    if not path.is_file():
        return 0
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(2 * _TS_PACKET)
        if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
            promised = _mp4_end(file, size)
        elif head[:4] == b"RIFF":
            promised = _avi_end(file, size)
        elif head[:4] == b"\x1a\x45\xdf\xa3":
            promised = _matroska_end(head)
        else:
            promised = size + -size % _TS_PACKET if head[::_TS_PACKET] == b"GG" else size
    return max(promised - size, 0)


def _mp4_end(file: BinaryIO, size: int) -> int:
    end = 0
    for _ in range(_MAX_PARTS):
        file.seek(min(end, size))
        header = file.read(16)
        length = int.from_bytes(header[:4], "big")
        length = int.from_bytes(header[8:], "big") if length == 1 else length
        # Phones append data of their own, which is no box and promises nothing.
        if length < 8 or (end + length > size and header[4:8] not in (b"mdat", b"moov", b"moof")):
            break
        end += length
    return end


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
