"""Opening a source with FFmpeg: its options, its timeouts, and what it may reach."""

import errno
import os
import time
from typing import Any

import av
from av.container import InputContainer

from camloom.errors import SourceError
from camloom.video.messages import Source
from camloom.video.reader.watch import NEVER_S, Watch

# No list has a protocol that reads local data, so no playlist or redirect can name a file.
_PROTOCOLS = {
    "rtsp": "rtsp,rtsps,rtp,srtp,udp,tcp,tls",
    "rtmp": "rtmp,rtmps,tcp,tls",
    "http": "http,https,httpproxy,crypto,tcp,tls",
    "rtp": "rtp,udp",
    "udp": "udp",
    "tcp": "tcp",
}
# FFmpeg would study a stream for 5 s. All that camloom needs is in its first keyframe.
# For MPEG-TS it also keeps a buffer of the probe's size, whose 5 MB would fill for minutes and look like a leak.
# So would its 200 kB buffers for packets. A larger frame is put together from several.
_LIVE = {"analyzeduration": "500000", "fpsprobesize": "0", "probesize": "131072", "max_packet_size": "32768"}
# A keyframe comes as one burst of datagrams. The kernel grants at most net.core.rmem_max.
_DATAGRAMS = {"buffer_size": str(2 << 20)}
# The SDP names the codec, so one packet is enough. With a second track, FFmpeg would shift the times to match it.
_RTSP = {"probesize": "32", "allowed_media_types": "video", **_DATAGRAMS}
# A hung server may recover just after an attempt began. What is left of the timeout is for the next one to connect.
_RETRY_SHARE = 0.8
# How servers refuse TCP, other than by the status 461 at which FFmpeg turns to UDP by itself.
_REFUSALS = (av.HTTPBadRequestError, av.HTTPOtherClientError, av.HTTPServerError)
# Before version 19, PyAV raises at a title that is not UTF-8 unless told otherwise. Since then it has no such argument.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


def open_source(source: Source, watch: Watch) -> InputContainer:
    location = os.fsdecode(source.locations[0])
    if source.kind == "video":  # the prefix keeps a colon in the name from being read as a protocol
        return av.open(f"file:{location}", container_options={"pattern_type": "none"}, timeout=NEVER_S, **_LENIENT)
    if source.kind == "webcam":
        return _open_live(source, watch, _LIVE, "v4l2")
    scheme = location.partition(":")[0].removesuffix("s")
    options = {**_LIVE, "protocol_whitelist": _PROTOCOLS[scheme]}
    if scheme != "rtsp":
        return _open_live(source, watch, options | _DATAGRAMS | {"overrun_nonfatal": "1"})
    options |= _RTSP
    if source.transport != "auto":
        try:
            return _open_live(source, watch, options | {"rtsp_transport": source.transport}, "rtsp")
        except av.FFmpegError as error:
            if error.errno != errno.EPROTONOSUPPORT:
                raise
            other = "udp" if source.transport == "tcp" else "tcp"
            raise SourceError(f"its server refuses transport {source.transport}; try transport {other}") from None
    try:  # TCP comes first: it loses nothing, and passes firewalls
        return _open_live(source, watch, options | {"rtsp_transport": "tcp+udp", "rtsp_flags": "prefer_tcp"}, "rtsp")
    except _REFUSALS:
        if watch.reason:
            raise
    return _open_live(source, watch, options | {"rtsp_transport": "udp"}, "rtsp")


def _open_live(source: Source, watch: Watch, options: dict[str, str], demuxer: str | None = None) -> InputContainer:
    # PyAV allows its first timeout once to connect and once to probe. RTSP needs no probe, and FFmpeg would call
    # its timeout invalid data, so there the watch comes first, as it does between packets.
    backstop_s = source.timeout_s + 1
    connect_s = source.timeout_s * (_RETRY_SHARE if watch.after_silence else 1)
    watch.data_due_s = time.monotonic() + connect_s * (1 if demuxer == "rtsp" else 2)
    timeouts = backstop_s if demuxer == "rtsp" else connect_s, backstop_s
    location = os.fsdecode(source.locations[0])
    container = av.open(location, format=demuxer, container_options=options, timeout=timeouts, **_LENIENT)
    watch.data_due_s = time.monotonic() + source.timeout_s
    return container
