"""Who may ask: the Host, the site that a browser's request comes from, and the token or the account's key."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import os
import re
import socket
from typing import TYPE_CHECKING

from camloom.errors import quoted
from camloom.web.listening import Listener
from camloom.web.replies import RequestError

if TYPE_CHECKING:
    from aiohttp import web

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; media-src blob:; "
        "connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "camloom",
}
# What can be read without the key. A route that is not listed needs it.
_FIGURES = ("/healthz", "/metrics", "/api/status", "/api/cameras", "/api/history")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::[0-9]{1,5})?")


class Guard:
    def __init__(self, listener: Listener, secret: str, is_token: bool) -> None:
        """A token guards every route. The account's key guards the pictures and the changes."""
        self._loopback = listener.loopback
        self._digest, self._is_token = _digest(secret), is_token
        listed = os.environ.get("CAMLOOM_HOSTS", "").lower().replace(",", " ").split()
        self._names = {"localhost", listener.host, *listed}
        if not listener.loopback:
            self._names.add(socket.gethostname().lower())

    def check(self, request: web.Request, public: bool) -> None:
        """A public route holds nothing of the pipeline's, and needs no token."""
        host = request.headers.get("Host", "").lower()
        if not self._is_ours(host):
            raise RequestError(
                403, f"the Host {quoted(host)} is not this server's; use its address, or set $CAMLOOM_HOSTS"
            )
        if _is_cross_site(request, host):
            raise RequestError(403, "the request comes from another site; open the dashboard at its own address")
        if public or self.is_authorized(request):
            return
        if self._is_token:
            raise RequestError(401, 'the token is missing or wrong; send the header "Authorization: Bearer TOKEN"')
        if request.method not in ("GET", "HEAD") or request.path not in _FIGURES:
            raise RequestError(
                401,
                'the key is missing or wrong; send the header "Authorization: Bearer KEY", with the key '
                "from the link in camloom's log, or from ~/.local/state/camloom/key of the account that runs it",
            )

    def is_authorized(self, request: web.Request) -> bool:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        return hmac.compare_digest(_digest(secret.strip()), self._digest) and scheme.lower() == "bearer"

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
