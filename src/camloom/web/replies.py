"""Failed requests, and text that is safe to put in a reply."""

import re

from camloom.errors import quoted, without_secrets


class RequestError(Exception):
    """Ends a request with a status and one line."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def missing(name: str) -> RequestError:
    return RequestError(404, f"camera {quoted(name)} does not exist; /api/cameras lists those that do")


def without_urls(text: str) -> str:
    """Another part's message. A URL goes whole, since some cameras take their secret in the path."""
    text = re.sub(r"[A-Za-z][A-Za-z0-9+.-]{0,15}://\S+", "(a URL)", text)
    return without_secrets(text).encode(errors="replace").decode()  # a file's name may hold a lone surrogate
