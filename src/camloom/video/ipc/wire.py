"""A reader's reports as bytes: each is a header of fixed size and a payload, so that compiled code can sort them."""

import struct
from collections.abc import Iterable

import msgspec

from camloom.video.ipc.messages import Damaged, Down, Ended, Gap, Opened, Orphans, Packet, Report

HEADER = struct.Struct("<6qd")  # kind, flags, camera, size, a gap's frames or a packet's epoch_us, pts_us, arrived_s
HEARTBEAT, PACKET, GAP, DAMAGED, ORPHANS, CONTROL = range(6)
KEY, HIDDEN, UNWANTED = 1, 2, 4  # the last is for a gap whose frames count as skipped
NO_TIME = -(1 << 63)
LAST_TIME = 1 << 61  # so that differences cannot overflow
Control = Opened | Down | Ended  # whose payload is MessagePack
_DECODER = msgspec.msgpack.Decoder(Control)
BEAT = HEADER.pack(HEARTBEAT, 0, 0, 0, 0, 0, 0)


def pack_reports(reports: Iterable[Report]) -> list[bytes]:
    parts: list[bytes] = []
    for report in reports:
        camera = report.camera
        if isinstance(report, Packet):
            flags, data = report.key | HIDDEN * report.hidden, report.data
            times = report.epoch_us, _time(report.pts_us), report.arrived_s
            parts += HEADER.pack(PACKET, flags, camera, len(data), *times), data
        elif isinstance(report, Damaged):
            parts.append(HEADER.pack(DAMAGED, 0, camera, 0, 0, _time(report.pts_us), 0))
        elif isinstance(report, Gap | Orphans):
            parts.append(HEADER.pack(GAP if isinstance(report, Gap) else ORPHANS, 0, camera, 0, report.count, 0, 0))
        else:
            data = msgspec.msgpack.encode(report)
            parts += HEADER.pack(CONTROL, 0, camera, len(data), 0, 0, 0), data
    return parts


def unpack_control(payload: bytes) -> Control:
    """Raises ValueError at anything else."""
    try:
        return _DECODER.decode(payload)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _time(pts_us: int | None) -> int:
    return pts_us if pts_us is not None and -LAST_TIME < pts_us < LAST_TIME else NO_TIME
