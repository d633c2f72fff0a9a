"""The `tls` setting."""

import os
import re
import ssl
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from camloom.errors import ArgumentError, one_line, quoted, unknown_key
from camloom.settings import kinds
from camloom.video.source import Tls

_MAX_CA_BYTES = 1 << 20
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def _fingerprint(value: Any) -> str:
    digits = re.sub(r"^sha-?256( fingerprint=)?|[:\s]", "", str(value).strip().lower())
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError
    return digits


_KEYS = {
    "ca_file": kinds.INPUT_FILE._replace(allowed="the path of a PEM file"),
    "fingerprint": kinds.Kind(
        "HEX", "the certificate's SHA-256, as the 64 hexadecimal digits that a refusal prints", _fingerprint
    ),
    "verify": kinds.SWITCH,
}


def read_tls(value: Any) -> Tls:
    """From a mapping, or from flags of the form KEY=VALUE."""
    if isinstance(value, Tls):
        return value
    try:
        flags = [value] if isinstance(value, str) else value
        given = value if isinstance(value, Mapping) else dict(flag.split("=", 1) for flag in flags)
    except (AttributeError, TypeError, ValueError):
        raise ArgumentError(f"tls is {quoted(value)}; give it ca_file, fingerprint or verify: false") from None
    for key in given:
        if key not in _KEYS:
            raise ArgumentError(f"tls: {unknown_key(key, _KEYS)}")
    tls = Tls(**{key: _KEYS[key].read(f"tls: {key}", item) for key, item in given.items() if item is not None})
    if bool(tls.ca_file) + bool(tls.fingerprint) + (not tls.verify) > 1:
        raise ArgumentError("tls has more than one of ca_file, fingerprint and verify: false; keep one")
    return tls


def with_authorities(tls: Tls, base: Path | None = None) -> Tls:
    """With the certificates of its `ca_file` read, so that they travel with the camera. A path starts at `base`."""
    if not tls.ca_file or tls.authorities:
        return tls
    path = (base or Path()).absolute() / os.path.expanduser(tls.ca_file)  # noqa: PTH111 - pathlib's raises at "~name"
    try:
        if path.exists() and not path.is_file():
            raise OSError("it is not a file")
        with path.open("rb") as file:
            data = file.read(_MAX_CA_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f'tls: ca_file "{path}" cannot be read ({one_line(error)}); check the path') from None
    if len(data) > _MAX_CA_BYTES or not (authorities := _certificates(data)):
        raise ArgumentError(f'tls: ca_file "{path}" is not a certificate; give a PEM or DER file of up to 1 MiB')
    return replace(tls, ca_file=str(path), authorities=authorities)


@lru_cache(maxsize=8)  # a site's cameras share one file, and then one copy of it
def _certificates(data: bytes) -> str | None:
    """As PEM, without any private key that lies in the same file."""
    text = b"\n".join(_CERTIFICATE.findall(data)).decode() or ssl.DER_cert_to_PEM_cert(data)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except ssl.SSLError:
        return None
    return text
