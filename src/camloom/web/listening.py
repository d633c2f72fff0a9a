"""Where the server listens, and the token that it needs there."""

import ipaddress
import os
import re
import socket
from typing import NamedTuple

from camloom.errors import ArgumentError, OutputError, one_line, quoted

_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^\]\s]+)\]|(?P<host>[\w.-]*)):)?(?P<port>[0-9]{1,5})")


class Listener(NamedTuple):
    socket: socket.socket
    host: str  # as the user wrote it
    loopback: bool
    url: str


def choose_token(given: str | None) -> str | None:
    token = (given or os.environ.get("CAMLOOM_TOKEN", "")).strip()  # one that is read from a file ends with a newline
    if (given or token) and not re.fullmatch(r"[!-~]{1,1024}", token):
        raise ArgumentError("the token cannot travel in an HTTP header; use 1 to 1024 ASCII characters and no space")
    return token or None


def listen(serve: str, has_token: bool) -> Listener:
    match = _ADDRESS.fullmatch(serve.strip())
    if not match or int(match["port"]) > 65535:
        raise ArgumentError(f"serve is {quoted(serve)}; use PORT, HOST:PORT or [IPV6]:PORT, with a port up to 65535")
    host, port = (match["ipv6"] or match["host"] or "localhost").lower(), int(match["port"])
    try:
        found = socket.getaddrinfo("127.0.0.1" if host == "localhost" else host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ArgumentError(f"serve is {quoted(serve)}: {one_line(error)}; use an address of this machine") from None
    family, *_, place = found[0]
    address = ipaddress.ip_address(place[0])
    if not (loopback := address.is_loopback) and not has_token:
        raise ArgumentError(
            f"serve is {quoted(serve)}, which other machines can reach, and there is no token; "
            "set $CAMLOOM_TOKEN, or give only a port"
        )
    try:
        both = address.version == 6 and address.is_unspecified and socket.has_dualstack_ipv6()
        bound = socket.create_server(place, family=family, dualstack_ipv6=both)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else one_line(error)
        raise OutputError(
            f"serve is {quoted(serve)}, which cannot be bound: {reason}; use a free port and an address of this machine"
        ) from None
    if address.is_unspecified:  # no browser opens 0.0.0.0
        address = ipaddress.ip_address("127.0.0.1" if both or address.version == 4 else "::1")
    shown = f"[{address}]" if address.version == 6 else address
    return Listener(bound, host, loopback, f"http://{shown}:{bound.getsockname()[1]}")
