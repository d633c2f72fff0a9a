"""An HTTP camera's streams, recordings and playlists, as the gateway serves them to FFmpeg."""

import base64
import http.client
import re
import socket
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urljoin, urlsplit

from camloom.errors import SourceError
from camloom.video.reader.network.client import Client, Response, escaped
from camloom.video.reader.network.dialer import UntrustedError
from camloom.video.reader.network.gateway import FAULTS, Gateway
from camloom.video.reader.watch import Watch

JPEG_START = b"\xff\xd8\xff"
_PLAYLIST_START = b"#EXTM3U"
_MAX_PLAYLIST_BYTES = 16 << 20
_MAX_LINE_BYTES = 8192
_ADDRESS = re.compile(rb'(?m)^[ \t]*([^#\s][^\r\n]*)|(?<=[:,]URI=")([^"\r\n]*)')
_PASSED_ON = ("Content-Type", "Content-Length", "Content-Range", "Accept-Ranges")
_PART_HEADER = re.compile(rb"(?i)content-(type|length) *:|x-[\w-]+ *:")
_SNIFFED_BYTES = 32


@contextmanager
def serve_web(client: Client, first: Response, watch: Watch) -> Iterator[tuple[str, str | None]]:
    """The URL for FFmpeg, and its demuxer if that is known. FFmpeg's first request gets the `first` response."""
    ready = {first.url: first}  # whichever thread takes it out also closes it
    try:
        demuxer = "mpjpeg" if _mend_mjpeg(first) else None
        site = _Site(client, ready, watch)
        with site.gateway:
            yield site.local(first.url), demuxer
    finally:
        if ready.pop(first.url, None):
            first.close()


def _mend_mjpeg(response: Response) -> bool:
    """Whether it is MJPEG in parts. Small boards send the boundary after each part, so the first then gets one."""
    response.fill(_SNIFFED_BYTES)
    start = response.start.lstrip()
    if _PART_HEADER.match(start):
        response.start = bytearray(b"--frame\r\n") + start
    elif response.is_multipart and start.startswith(JPEG_START):
        response.start = bytearray(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n") + start
    else:
        return False
    del response.headers["Content-Length"]
    return True


class _Site:
    def __init__(self, client: Client, ready: dict[str, Response], watch: Watch) -> None:
        self._client, self._watch, self._ready = client, watch, ready
        self.gateway = Gateway(watch, self._serve)

    def local(self, url: str) -> str:
        """The gateway's address for a URL. It keeps the suffix, by which FFmpeg judges a playlist or a segment."""
        suffix = re.search(r"\.\w{1,8}$", urlsplit(url).path) or re.search(r"\.\w{1,8}$|$", url)
        code = base64.urlsafe_b64encode(url.encode()).decode()
        return f"http://{self.gateway.address}/{self.gateway.key}/{code}/media{suffix[0] if suffix else ''}"

    def _serve(self, ffmpeg: socket.socket) -> None:
        with ffmpeg.makefile("rb") as file:
            request = file.readline(_MAX_LINE_BYTES).decode()
            if not request.startswith(f"GET /{self.gateway.key}/"):
                return
            byte_range = http.client.parse_headers(file)["Range"]
        url = base64.urlsafe_b64decode(request.split("/")[2]).decode()
        try:
            response = self._ready.pop(url, None) or self._client.get(url, byte_range)
        except UntrustedError as error:  # FFmpeg would pass over the segment without a word
            self._watch.interrupt(str(error))
        except FAULTS:
            ffmpeg.sendall(_head(502, {}))
        else:
            with closing(response):
                self._answer(ffmpeg, response)

    def _answer(self, ffmpeg: socket.socket, response: Response) -> None:
        headers = {name: value for name in _PASSED_ON if (value := response.headers[name])}
        if response.status >= 300:
            ffmpeg.sendall(_head(max(response.status, 400), {}))
            return
        response.fill(len(_PLAYLIST_START))
        if response.start.startswith(_PLAYLIST_START) or response.headers["Content-Encoding"] == "gzip":
            body = self._whole(response)
            kind = "application/vnd.apple.mpegurl" if body.startswith(_PLAYLIST_START) else "application/octet-stream"
            ffmpeg.sendall(_head(200, {"Content-Type": kind, "Content-Length": str(len(body))}) + body)
            return
        # Without a length, chunks tell FFmpeg a body that has ended from one that was cut.
        is_chunked = "Content-Length" not in headers
        ffmpeg.sendall(_head(response.status, headers | ({"Transfer-Encoding": "chunked"} if is_chunked else {})))
        data, response.start = bytes(response.start), bytearray()
        while data:
            ffmpeg.sendall(b"%x\r\n%s\r\n" % (len(data), data) if is_chunked else data)
            data = response.read()
        if is_chunked:
            ffmpeg.sendall(b"0\r\n\r\n")

    def _whole(self, response: Response) -> bytes:
        """A playlist with each of its addresses led through the gateway."""
        is_long, body = response.fill(_MAX_PLAYLIST_BYTES), bytes(response.start)
        if response.headers["Content-Encoding"] == "gzip":
            try:
                body = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(body, _MAX_PLAYLIST_BYTES)
            except zlib.error:
                raise SourceError("its playlist is damaged") from None
        if is_long or len(body) >= _MAX_PLAYLIST_BYTES:
            self._watch.interrupt(f"its playlist is over the limit of {_MAX_PLAYLIST_BYTES >> 20} MiB")
            return b""
        if not body.startswith(_PLAYLIST_START):
            return body
        body = re.sub(rb"[\r\0]+\n?", b"\n", body)  # FFmpeg ends a line at any of the three
        return _ADDRESS.sub(lambda match: self.local(urljoin(response.url, escaped(match[0].strip()))).encode(), body)


def _head(status: int, headers: dict[str, str]) -> bytes:
    lines = "".join(f"{name}: {' '.join(value.split())}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} -\r\n{lines}Connection: close\r\n\r\n".encode("latin-1")
