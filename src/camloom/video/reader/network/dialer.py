"""Connections to a camera: verified before they are used, and ended at once when its watch is interrupted."""

import hashlib
import http.client
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from urllib.parse import SplitResult

from camloom.errors import SourceError, one_line
from camloom.video.reader.network.login import basic
from camloom.video.reader.watch import Watch
from camloom.video.source import Source, Tls
from camloom.video.urls import authority, endpoint


class UntrustedError(SourceError):
    """A server is not the one that the camera's `tls` setting allows."""


class Dialer:
    def __init__(self, source: Source, watch: Watch) -> None:
        self.tls, self._watch = source.tls, watch
        self._timeout_s = source.timeout_s + 1  # where the watch has a deadline, that comes first

    @contextmanager
    def connect(self, url: SplitResult, proxy: SplitResult | None = None) -> Iterator[socket.socket]:
        if url.scheme == "http":
            with self._tcp(*endpoint(proxy or url)) as plain:
                yield plain
            return
        with ExitStack() as stack:
            try:
                secure = self._handshake(stack, url, proxy, self.tls)
            except ssl.SSLCertVerificationError as error:
                stack.close()
                # Python shows no certificate that failed. This connection only fetches it, and carries nothing.
                seen = _fingerprint(self._handshake(stack, url, proxy, Tls(verify=False)))
                raise _untrusted(url, error.verify_message.partition(",")[0].rstrip("."), seen) from None
            if self.tls.fingerprint and (seen := _fingerprint(secure)) != self.tls.fingerprint:
                raise _untrusted(url, "it has another fingerprint", seen)
            yield secure

    def _handshake(self, stack: ExitStack, url: SplitResult, proxy: SplitResult | None, tls: Tls) -> ssl.SSLSocket:
        plain = stack.enter_context(self._tcp(*endpoint(proxy or url)))
        if proxy:
            _tunnel(plain, url, proxy)
        try:
            return stack.enter_context(_context(tls).wrap_socket(plain, server_hostname=url.hostname))
        except ssl.SSLCertVerificationError:
            raise
        except ssl.SSLError as error:
            cause = (error.reason or "no answer").replace("_", " ").lower()
            advice = f"check that this port serves {url.scheme}, with TLS 1.2 or later"
            raise SourceError(f"the TLS handshake failed ({cause}); {advice}") from None

    @contextmanager
    def _tcp(self, host: str, port: int) -> Iterator[socket.socket]:
        failure = OSError()
        for family, kind, protocol, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            with ExitStack() as stack:
                try:
                    plain = stack.enter_context(socket.socket(family, kind, protocol))
                    stack.enter_context(self._watch.guarding(plain))
                    plain.settimeout(self._timeout_s)
                    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    plain.connect(address)
                except OSError as error:
                    failure = error
                    continue
                yield plain
                return
        raise SourceError(one_line(failure))


@lru_cache(maxsize=32)  # loading the system's authorities takes longer than a handshake
def _context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ciphers("DEFAULT")  # OpenSSL's own list, since many cameras have none of Python's shorter one
    if tls.fingerprint or not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with suppress(ssl.SSLError):
            context.set_ciphers("DEFAULT:@SECLEVEL=1")  # cameras come with keys of 1,024 bits
    elif tls.ca_file:
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the file may hold the camera's own certificate
        context.load_verify_locations(None if tls.authorities else tls.ca_file, cadata=tls.authorities)
    else:
        context.load_default_certs()
    return context


def _tunnel(plain: socket.socket, url: SplitResult, proxy: SplitResult) -> None:
    host, port = endpoint(url)
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    login = f"Proxy-Authorization: {basic(proxy)}\r\n" if proxy.username else ""
    plain.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n".encode())
    with http.client.HTTPResponse(plain, method="CONNECT") as answer:
        answer.begin()
        if answer.status != 200:
            raise SourceError(f"the proxy in https_proxy returned {answer.status}; add the camera's host to no_proxy")


def _fingerprint(secure: ssl.SSLSocket) -> str:
    return hashlib.sha256(secure.getpeercert(binary_form=True) or b"").hexdigest()


def _untrusted(url: SplitResult, cause: str, fingerprint: str) -> UntrustedError:
    return UntrustedError(
        f"the certificate of {authority(url):.64} is not trusted ({cause:.60}); "
        f"if it is the camera's own, set tls: {{fingerprint: {fingerprint}}}"
    )
