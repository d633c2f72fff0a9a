"""Opening a source with FFmpeg: its options, its timeouts, and what it may reach."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from camloom.errors import SourceError
from camloom.video.ipc.messages import Report
from camloom.video.reader.network.client import Client
from camloom.video.reader.network.dialer import Dialer
from camloom.video.reader.network.gateway import FAULTS, explain
from camloom.video.reader.network.rtmps import serve_rtmps
from camloom.video.reader.network.rtsps import serve_rtsps
from camloom.video.reader.network.snapshots import is_snapshot, poll
from camloom.video.reader.network.web import serve_web
from camloom.video.reader.watch import NEVER_S, Watch
from camloom.video.source import Source

# No list has a protocol that reads local data, so no playlist or redirect can name a file.
# None has TLS either, which is left to the gateways in `network`.
_PROTOCOLS = {
    "rtsp": "rtsp,rtp,srtp,udp,tcp",
    "rtmp": "rtmp,tcp",
    "http": "http,crypto,tcp",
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
# The gateway is reached directly, whatever http_proxy says, and answers one request on each connection.
_GATEWAY = {"http_proxy": "none", "http_persistent": "0"}
# A hung server may recover just after an attempt began. What is left of the timeout is for the next one to connect.
_RETRY_SHARE = 0.8
# How servers refuse TCP, other than by the status 461 at which FFmpeg turns to UDP by itself.
_REFUSALS = (av.HTTPBadRequestError, av.HTTPOtherClientError, av.HTTPServerError)
# Before version 19, PyAV raises at a title that is not UTF-8 unless told otherwise. Since then it has no such argument.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


@contextmanager
def open_source(camera: int, source: Source, watch: Watch) -> Iterator[InputContainer | Iterator[Report]]:
    """A container to demux. A snapshot address needs none, and gives its reports."""
    location = os.fsdecode(source.locations[0])
    with ExitStack() as stack:
        if source.kind == "video":  # the prefix keeps a colon in the name from being read as a protocol
            options = {"pattern_type": "none"}
            container = av.open(f"file:{location}", container_options=options, timeout=NEVER_S, **_LENIENT)
        elif source.kind == "webcam":
            container = _open_live(location, source, watch, _LIVE, "v4l2")
        elif location.startswith("http"):
            client = Client(urlsplit(location), Dialer(source, watch))
            watch.data_due_s = time.monotonic() + _connect_s(source, watch)
            with _explained(), ExitStack() as unclaimed:
                first = unclaimed.enter_context(closing(client.get(location, "bytes=0-")))
                first.check()
                watch.data_due_s = time.monotonic() + source.timeout_s
                if is_snapshot(first):
                    first.close()
                    yield poll(camera, source, watch, client, location, bytes(first.start))
                    return
                unclaimed.pop_all()
                local, demuxer = stack.enter_context(serve_web(client, first, watch))
            container = _open_live(local, source, watch, _options("http") | _GATEWAY, demuxer)
        else:
            container = _open_stream(location, source, watch, stack)
        with container:
            yield container


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError:
        raise
    except FAULTS as fault:
        raise SourceError(explain(fault)) from None


def _options(scheme: str) -> dict[str, str]:
    return {**_LIVE, "protocol_whitelist": _PROTOCOLS[scheme]}


def _open_stream(location: str, source: Source, watch: Watch, stack: ExitStack) -> InputContainer:
    scheme = location.partition(":")[0]
    if scheme == "rtsps":  # always over TCP, so that the video is inside the verified connection
        local = stack.enter_context(serve_rtsps(urlsplit(location), Dialer(source, watch), watch))
        return _open_live(local, source, watch, _options("rtsp") | _RTSP | {"rtsp_transport": "tcp"}, "rtsp")
    if scheme == "rtmps":
        local, options = stack.enter_context(serve_rtmps(urlsplit(location), Dialer(source, watch), watch))
        return _open_live(local, source, watch, _options("rtmp") | options)
    if scheme == "rtsp":
        return _open_rtsp(location, source, watch)
    return _open_live(location, source, watch, _options(scheme) | _DATAGRAMS | {"overrun_nonfatal": "1"})


def _open_rtsp(location: str, source: Source, watch: Watch) -> InputContainer:
    def attempt(**transport: str) -> InputContainer:
        return _open_live(location, source, watch, _options("rtsp") | _RTSP | transport, "rtsp")

    if source.transport != "auto":
        try:
            return attempt(rtsp_transport=source.transport)
        except av.FFmpegError as error:
            if error.errno != errno.EPROTONOSUPPORT:
                raise
            other = "udp" if source.transport == "tcp" else "tcp"
            raise SourceError(f"its server refuses transport {source.transport}; try transport {other}") from None
    try:  # TCP comes first: it loses nothing, and passes firewalls
        return attempt(rtsp_transport="tcp+udp", rtsp_flags="prefer_tcp")
    except _REFUSALS:
        if watch.reason:
            raise
    return attempt(rtsp_transport="udp")


def _connect_s(source: Source, watch: Watch) -> float:
    return source.timeout_s * (_RETRY_SHARE if watch.after_silence else 1)


def _open_live(
    location: str, source: Source, watch: Watch, options: dict[str, str], demuxer: str | None = None
) -> InputContainer:
    # PyAV allows its first timeout once to connect and once to probe. RTSP needs no probe, and FFmpeg would call
    # its timeout invalid data, so there the watch comes first, as it does between packets.
    backstop_s = source.timeout_s + 1
    connect_s = _connect_s(source, watch)
    watch.data_due_s = time.monotonic() + connect_s * (1 if demuxer == "rtsp" else 2)
    timeouts = backstop_s if demuxer == "rtsp" else connect_s, backstop_s
    container = av.open(location, format=demuxer, container_options=options, timeout=timeouts, **_LENIENT)
    watch.data_due_s = time.monotonic() + source.timeout_s
    return container
