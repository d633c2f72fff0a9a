"""HTTP requests for one camera: its login, cookies, redirects and proxy.

urllib's own opener would follow a redirect out of TLS, and its connections cannot be pinned or interrupted.
"""

import http.client
import http.cookiejar
import re
import urllib.request
from contextlib import ExitStack
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from camloom.errors import SourceError
from camloom.version import __version__
from camloom.video.reader.network.dialer import Dialer, UntrustedError
from camloom.video.reader.network.gateway import CHUNK_BYTES
from camloom.video.reader.network.login import Login, basic
from camloom.video.urls import authority, endpoint

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REQUESTS = 16  # for one answer
_MOST_COOKIES = 64


class Response:
    """An answer whose body is yet to be read. It owns its connection."""

    def __init__(self, url: str, raw: http.client.HTTPResponse, connection: ExitStack) -> None:
        self.url, self.status, self.headers = url, raw.status, raw.headers
        self.start = bytearray()  # of the body: read already, and not yet handed on
        self._raw, self._connection = raw, connection
        self.is_multipart = raw.headers.get_content_maintype() == "multipart"
        if self.is_multipart:  # a length is that of the first part, whose headers ran on from the answer's own
            raw.length = None
            del raw.headers["Content-Length"]

    def read(self) -> bytes:
        """What comes after `start`, as soon as there is any. Empty at the end."""
        return self._raw.read1(CHUNK_BYTES)

    def fill(self, size: int) -> bool:
        """Read on until `start` has that size. False if the body ends before."""
        while len(self.start) < size:
            if not (data := self.read()):
                return False
            self.start += data
        return True

    def check(self) -> None:
        if self.status >= 300:
            phrase = http.client.responses.get(self.status, "")  # not the server's, which may quote the URL
            raise SourceError(f"Server returned {self.status} {phrase}".strip())

    def close(self) -> None:
        self._connection.close()


class Client:
    def __init__(self, url: SplitResult, dialer: Dialer) -> None:
        self._dialer, self._login = dialer, Login(url)
        self._needs_tls = url.scheme == "https" and dialer.tls.verify
        self._cookies = http.cookiejar.CookieJar()

    def get(self, location: str, byte_range: str | None = None) -> Response:
        challenged, login = False, self._login
        for _ in range(_MOST_REQUESTS):
            url = urlsplit(location)
            if url.scheme not in ("http", "https") or not url.hostname:
                raise SourceError("its server points to an address that is not HTTP")
            if self._needs_tls and url.scheme != "https":
                raise UntrustedError("its server points to an address without TLS; use an http URL if you trust it")
            if url.username is not None and not login.is_for(url):  # the server itself gave this one
                login = Login(url)
            response = self._request(url, login, byte_range)
            may_log_in = response.status == 401 and not challenged and login.is_for(url)
            if may_log_in and login.accept(response.headers.get_all("WWW-Authenticate", [])):
                challenged = True
            elif response.status in _REDIRECTS and (moved := response.headers["Location"]):
                location, challenged = urljoin(response.url, escaped(moved.strip().encode("latin-1"))), False
            else:
                return response
            response.close()
        raise SourceError("its server redirects in a circle")

    def _request(self, url: SplitResult, login: Login, byte_range: str | None) -> Response:
        target = escaped(((url.path or "/") + "?" * bool(url.query) + url.query).encode(errors="surrogateescape"))
        request = urllib.request.Request(f"{url.scheme}://{authority(url)}{target}")
        self._cookies.add_cookie_header(request)
        # A proxy reads all of plain HTTP, and the login is for the camera alone.
        proxy = None if url.scheme == "http" and login.is_for(url) else _proxy(url)
        is_relayed = proxy is not None and url.scheme == "http"
        headers = {
            "Host": authority(url),
            "User-Agent": f"camloom/{__version__}",
            "Accept": "*/*",
            "Connection": "close",
            "Range": byte_range,
            "Cookie": request.get_header("Cookie"),
            "Authorization": login.authorization("GET", target) if login.is_for(url) else None,
            "Proxy-Authorization": basic(proxy) if is_relayed and proxy and proxy.username else None,
        }
        with ExitStack() as stack:
            connection = http.client.HTTPConnection(*endpoint(url))
            stack.callback(connection.close)
            connection.sock = stack.enter_context(self._dialer.connect(url, proxy))
            given = {name: value for name, value in headers.items() if value}
            connection.request("GET", request.full_url if is_relayed else target, headers=given)
            raw = stack.enter_context(connection.getresponse())
            if len(self._cookies) > _MOST_COOKIES:
                self._cookies.clear()
            self._cookies.extract_cookies(raw, request)
            return Response(request.full_url, raw, stack.pop_all())


def escaped(address: bytes) -> str:
    """With only what a request cannot carry percent-encoded."""
    return re.sub(rb"[^!-~]+", lambda match: quote(match[0]).encode(), address).decode()


def _proxy(url: SplitResult) -> SplitResult | None:
    address = urllib.request.getproxies().get(url.scheme)
    if not address or urllib.request.proxy_bypass(authority(url)):
        return None
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    return proxy if proxy.scheme == "http" else None
