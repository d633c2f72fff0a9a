"""A camera's name as part of a file's name or of a topic."""

import hashlib

CAMERA = "{camera}"
UNSAFE = '\\:*?"<>|~'  # on the file systems of Windows too; ~ marks a number of ours
_MAX_BYTES = 120


def escaped(name: str, unsafe: str) -> str:
    """Percent-encoded where needed, so that different names stay different. A long one ends in its hash instead."""
    parts = [
        "".join(f"%{byte:02X}" for byte in _utf8(char))
        if char in unsafe or char in "%/" or not char.isprintable() or (not index and char in ".$")
        else char
        for index, char in enumerate(name)
    ]
    if len((whole := "".join(parts)).encode()) <= _MAX_BYTES:
        return whole
    start = whole.encode()[: _MAX_BYTES - 18].decode(errors="ignore")
    return f"{start}%-{hashlib.sha256(_utf8(name)).hexdigest()[:16]}"


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
