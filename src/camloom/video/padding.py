"""Bytes as a packet that FFmpeg's decoders can read safely."""

from typing import Any

import av


def padded_packet(data: bytes) -> Any:
    """Decoders read past a packet's end, into a zeroed tail that `av.Packet(data)` would lack."""
    packet: Any = av.Packet(len(data))
    packet.update(data)
    return packet
