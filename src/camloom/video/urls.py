"""A camera's URL as people write it: where its login ends, and which parts of it are safe to show."""

import re
from urllib.parse import SplitResult, quote

from camloom.errors import SourceError

_PORTS = {"http": 80, "https": 443, "rtsp": 554, "rtsps": 322, "rtmps": 443}
_HOST = re.compile(r"(?:\[[\w:.%]+\]|[\w.~%-]*)(?::(?P<port>[0-9]{0,5}))?(?=[/?#]|\Z)")
_RESERVED = re.compile(r"[/?#@\[\]\\\s\0-\x1f\x7f]")
# A key looks like any other word, so a name takes a path only if it consists of the words that cameras ship with.
_STOCK_WORDS = (
    "amp api avc axis bin cam camera capture cgi ch channel channels current feed h264 h265 hd hevc high hls http "
    "image index isapi jpeg jpg live low m3u8 main media mjpeg mjpg mp4 onvif picture playlist preview profile "
    "realmonitor rtsp sd sdp snap snapshot stream streaming sub track ts unicast video"
)
_STOCK_PART = re.compile("|".join(sorted(_STOCK_WORDS.split(), key=len, reverse=True)) + "|[/_.-]", re.IGNORECASE)
_MOST_DIGITS = 3


def read_url(scheme: str, rest: str) -> tuple[str, str]:
    """The URL with its login percent-encoded, and a name for its camera. `rest` is what follows the ://."""
    login, address = _split(scheme, rest)
    if login is None:
        return f"{scheme}://{address}", _name(address)
    if re.search(r"%(?![0-9A-Fa-f]{2})", login):  # it was not encoded, so none of its % begins an escape
        login = login.replace("%", "%25")
    return f"{scheme}://{_RESERVED.sub(lambda match: quote(match[0], safe=''), login)}@{address}", _name(address)


def endpoint(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or _PORTS[url.scheme]


def authority(url: SplitResult) -> str:
    """Host and port as they were written, without the login."""
    return url.netloc.rpartition("@")[2]


def _split(scheme: str, rest: str) -> tuple[str | None, str]:
    """The login may end at any @, or there may be none. A wrong guess would send a part of it to another host."""
    readings: list[tuple[str | None, str]] = [(None, rest)]
    readings += [(rest[: at.start()], rest[at.end() :]) for at in re.finditer("@", rest)]
    possible = [
        (login, address)
        for login, address in readings
        if _has_host(address, optional=scheme in ("udp", "rtp")) and (login is None or _is_login(login, address))
    ]
    if len(possible) == 1:
        return possible[0]
    # Neither message shows any of the URL, since it is not known which part is the password.
    if possible:
        raise SourceError(
            f"a camera's {scheme} URL can be read in two ways, because an @ follows a /, ? or #; "
            "in the user and password write those as %2F, %3F and %23, and in the path and query write @ as %40"
        )
    raise SourceError(
        f"a camera's {scheme} URL has no valid host and port; write {scheme}://USER:PASSWORD@HOST:PORT/PATH"
    )


def _has_host(address: str, optional: bool) -> bool:
    match = _HOST.match(address)
    return bool(match and int(match["port"] or 0) < 1 << 16 and (optional or match[0].partition(":")[0]))


def _is_login(login: str, address: str) -> bool:
    if re.match(r"[^/?]*#.*@", address):  # no camera takes a fragment, so the password goes on
        return False
    user, colon, _ = login.partition(":")
    return not re.search(r"[/?].*=", user) if colon else not re.search(r"[/?]", user)


def _name(address: str) -> str:
    host, slash, path = re.split(r"[?#]", address)[0].partition("/")
    is_stock = re.fullmatch(f"[0-9]{{0,{_MOST_DIGITS}}}", _STOCK_PART.sub("", path)) and len(path) <= 64
    return (host + (slash + path if is_stock else "")).rstrip("/") or "camera"
