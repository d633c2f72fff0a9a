"""FFmpeg's decoders, and bytes as a packet that they can read safely."""

from typing import Any

import av

from camloom.video.ipc.messages import MAX_PIXELS, Opened


def padded_packet(data: bytes) -> Any:
    """Decoders read past a packet's end, into a zeroed tail that `av.Packet(data)` would lack."""
    packet: Any = av.Packet(len(data))
    packet.update(data)
    return packet


def decoder_for(stream: Opened) -> Any:
    context: Any = av.CodecContext.create(stream.codec, "r")
    context.thread_count = 1  # cameras run side by side, and frame threads would add delay
    context.options = {"max_pixels": str(2 * MAX_PIXELS)}
    context.width, context.height, context.bits_per_coded_sample = stream.width, stream.height, stream.coded_bits
    context.colorspace, context.color_range = stream.colorspace, stream.color_range
    if stream.pixel_format:
        context.pix_fmt = stream.pixel_format
    if stream.headers:
        context.extradata = stream.headers
    if len(stream.codec_tag) == 4:
        context.codec_tag = stream.codec_tag
    return context
