"""JSON replies, and text that is safe to put in them."""

import re
from typing import Any

import msgspec
from aiohttp import web

from camloom.errors import quoted, without_secrets


class Refusal(Exception):
    """Ends a request with a status and one line."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def missing(name: str) -> Refusal:
    return Refusal(404, f"camera {quoted(name)} does not exist; /api/cameras lists those that do")


def reply(content: Any, status: int = 200) -> web.Response:
    """Bytes are taken as JSON that is already encoded."""
    body = content if isinstance(content, bytes) else msgspec.json.encode(content)
    return web.Response(body=body, status=status, content_type="application/json")


def without_urls(text: str) -> str:
    """Another part's message. A URL goes whole, since some cameras take their secret in the path."""
    text = re.sub(r"[A-Za-z][A-Za-z0-9+.-]{0,15}://\S+", "(a URL)", text)
    return without_secrets(text).encode(errors="replace").decode()  # a file's name may hold a lone surrogate
