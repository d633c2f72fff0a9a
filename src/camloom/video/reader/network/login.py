"""Basic and Digest authentication, which HTTP and RTSP share."""

import base64
import hashlib
import itertools
import os
import re
import secrets
from collections.abc import Iterable
from urllib.parse import SplitResult, unquote_to_bytes

from camloom.video.urls import endpoint

_HASHES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}
_FIELD = re.compile(r'([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))')


def _credentials(url: SplitResult) -> list[str]:
    """User and password, with one character for each byte, as headers have them."""
    return [unquote_to_bytes(os.fsencode(part or "")).decode("latin-1") for part in (url.username, url.password)]


def basic(url: SplitResult) -> str:
    return "Basic " + base64.b64encode(":".join(_credentials(url)).encode("latin-1")).decode()


class Login:
    """The user and password of a camera's URL. They answer a challenge, and are not offered before one."""

    def __init__(self, url: SplitResult) -> None:
        self._url = url
        self._challenge: dict[str, str] | None = None  # Digest's fields; empty for Basic
        self._count = itertools.count(1)

    def is_for(self, url: SplitResult) -> bool:
        """Whether that is the camera itself, or its own host's step up to TLS."""
        own = self._url
        is_same = url.scheme == own.scheme and endpoint(url) == endpoint(own)
        is_step_up = (own.scheme, url.scheme) == ("http", "https") and url.hostname == own.hostname
        return own.username is not None and (is_same or is_step_up)

    def accept(self, challenges: Iterable[str]) -> bool:
        """Take the WWW-Authenticate headers of a refusal. False if none of them can be answered."""
        _, *offers = re.split(r"(?i)(?:^|,)\s*(basic|digest)(?=\s|$)", ",".join(challenges))
        found: dict[str, str] | None = None
        for scheme, text in zip(offers[::2], offers[1::2], strict=True):
            fields = {name.lower(): in_quotes or bare for name, in_quotes, bare in _FIELD.findall(text)}
            if scheme.lower() == "basic":
                found = found or {}
            elif not found and "nonce" in fields and _hash_name(fields):
                found = fields
        self._challenge, self._count = found, itertools.count(1)
        return found is not None

    def authorization(self, method: str, target: str) -> str | None:
        if not (challenge := self._challenge):
            return None if challenge is None else basic(self._url)

        def digest(*parts: str) -> str:
            return hashlib.new(_hash_name(challenge), ":".join(parts).encode("latin-1")).hexdigest()

        user, password = _credentials(self._url)
        realm, nonce, client_nonce = challenge.get("realm", ""), challenge["nonce"], secrets.token_hex(8)
        secret, count = digest(user, realm, password), f"{next(self._count):08x}"
        if challenge.get("algorithm", "").lower().endswith("-sess"):
            secret = digest(secret, nonce, client_nonce)
        protection = (count, client_nonce, "auth") if "qop" in challenge else ()
        response = digest(secret, nonce, *protection, digest(method, target))
        name = re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\r\n]", "", user))
        header = f'Digest username="{name}", realm="{realm}", nonce="{nonce}", uri="{target}", response="{response}"'
        if "algorithm" in challenge:
            header += f", algorithm={challenge['algorithm']}"
        if "opaque" in challenge:
            header += f', opaque="{challenge["opaque"]}"'
        return header + (f', qop=auth, nc={count}, cnonce="{client_nonce}"' if protection else "")


def _hash_name(challenge: dict[str, str]) -> str:
    return _HASHES.get(challenge.get("algorithm", "MD5").upper().removesuffix("-SESS"), "")
