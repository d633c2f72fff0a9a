"""RTMP inside TLS. The gateway adds nothing but the TLS, so it needs no key."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import SplitResult

from camloom.errors import SourceError
from camloom.video.reader.network.dialer import Dialer
from camloom.video.reader.network.gateway import Gateway, exchange
from camloom.video.reader.watch import Watch
from camloom.video.urls import authority


@contextmanager
def serve_rtmps(url: SplitResult, dialer: Dialer, watch: Watch) -> Iterator[tuple[str, dict[str, str]]]:
    """The URL for FFmpeg, and the options that make it name the real server."""

    def serve(client: socket.socket) -> None:
        try:
            with dialer.connect(url) as server:
                exchange(client, server, server.sendall, client.sendall)
        except SourceError as error:
            watch.interrupt(str(error))

    folders = url.path.split("/")[1:-1]
    application = "/".join(folders[:2]) or url.path[1:] + (f"?{url.query}" if url.query else "")  # as FFmpeg takes it
    with Gateway(watch, serve) as gateway:
        local = url._replace(scheme="rtmp", netloc=url.netloc.removesuffix(authority(url)) + gateway.address)
        yield local.geturl(), {"rtmp_tcurl": f"rtmps://{authority(url)}/{application}"}
