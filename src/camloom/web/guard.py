"""Who may ask: the Host, the site that a browser's request comes from, and the token."""

import hashlib
import hmac
import ipaddress
import os
import re
import socket

from aiohttp import web

from camloom.errors import quoted
from camloom.web.listening import Listener
from camloom.web.replies import Refusal

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "camloom",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::[0-9]{1,5})?")


class Guard:
    def __init__(self, listener: Listener, token: str | None) -> None:
        self._loopback = listener.loopback
        self._digest = _digest(token) if token else None
        listed = os.environ.get("CAMLOOM_HOSTS", "").lower().replace(",", " ").split()
        self._names = {"localhost", listener.host, *listed}
        if not listener.loopback:
            self._names.add(socket.gethostname().lower())

    def check(self, request: web.Request, public: bool) -> None:
        """A public route holds nothing of the pipeline's, and needs no token."""
        host = request.headers.get("Host", "").lower()
        if not self._is_ours(host):
            raise Refusal(403, f"the Host {quoted(host)} is not this server's; use its address, or set $CAMLOOM_HOSTS")
        if _is_cross_site(request, host):
            raise Refusal(403, "the request comes from another site; open the dashboard at its own address")
        if self._digest and not public:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            if not hmac.compare_digest(_digest(token.strip()), self._digest) or scheme.lower() != "bearer":
                raise Refusal(401, 'the token is missing or wrong; send the header "Authorization: Bearer TOKEN"')

    def _is_ours(self, host: str) -> bool:
        """Another site can point its own name at this machine, but not an address. Tunnels change the port."""
        if not (match := _HOST.fullmatch(host)):
            return False
        if (name := match[1] or match[2]) in self._names:
            return True
        try:
            return ipaddress.ip_address(name).is_loopback or not self._loopback
        except ValueError:
            return False


def _is_cross_site(request: web.Request, host: str) -> bool:
    origin = request.headers.get("Origin")
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return True
    follows_link = (request.method, request.path, request.headers.get("Sec-Fetch-Dest")) == ("GET", "/", "document")
    return request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none") and not follows_link


def _digest(token: str) -> bytes:
    """Digests are of one length, so comparing them does not give the token's away."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
