"""The `tls` setting."""

from collections.abc import Mapping
from typing import Any

import msgspec

from camloom.errors import ArgumentError, quoted
from camloom.video.tls import Tls


def read_tls(value: Any) -> Tls:
    """From a mapping, or from flags of the form KEY=VALUE."""
    if isinstance(value, Tls):
        return value
    try:
        flags = [value] if isinstance(value, str) else value
        given = value if isinstance(value, Mapping) else dict(flag.split("=", 1) for flag in flags)
        return msgspec.convert(given, Tls, strict=False)
    except (msgspec.ValidationError, AttributeError, TypeError, ValueError):
        raise ArgumentError(f"tls is {quoted(value)}; give it ca_file, fingerprint or verify: false") from None
